"""`refract` and `check`."""

from collections import abc
from typing import Any

from refraction.api.pipeline import input_issues
from refraction.api.request import PolicySource, make_request
from refraction.api.result import Result, run
from refraction.model.issues import Issue
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Mapping
from refraction.model.values import Json
from refraction.planning.goals import Goals


def refract(
    sequence: Any,
    catalog: Any,
    *,
    memory: Memory | None = None,
    query: str | None = None,
    mappings: abc.Iterable[Mapping] = (),
    goals: Goals = (),
    called: abc.Iterable[str] = (),
    answers: abc.Mapping[str, Json] | None = None,
    messages: Any = None,
    context: abc.Mapping[str, Any] | None = None,
    policy: PolicySource = DEFAULT_POLICY,
    engine: str = "search",
) -> Result:
    """Check tool calls, repair what the evidence settles, and ask about the rest.

    Args:
        sequence: What the model wrote: text, lines, call objects, or a provider's message.
        catalog: A `Catalog`, or anything that `Catalog.load` takes. Load it once if you use it often.
        memory: Values already known, by label or name.
        query: The user's request. It only ranks suggestions.
        mappings: Output keys that are known to feed parameters.
        goals: Tools that must be called and keys that must be known: each a `Goal`, a name or a call as text.
        called: The names of the tools that have run already, for the policy's ordering rules.
        answers: Answers to the questions of an earlier result, by id.
        messages: What came before this reply, in any provider's form: a list of messages, or the whole request.
        context: What only the caller knows, such as the user's role, for the policy's rules and checks.
        policy: What may be repaired, and what may run unattended. A path is read with `Policy.load`.
        engine: What solves the repair task.

    Raises:
        RefractionError: For a caller's mistake. Nothing that a model writes raises.
    """
    return run(
        make_request(
            sequence, catalog, memory, policy, query, mappings, answers, engine, goals, called, messages, context
        )
    )


def check(
    sequence: Any,
    catalog: Any,
    *,
    memory: Memory | None = None,
    goals: Goals = (),
    called: abc.Iterable[str] = (),
    messages: Any = None,
    context: abc.Mapping[str, Any] | None = None,
    policy: PolicySource = DEFAULT_POLICY,
) -> list[Issue]:
    """Return what is wrong with tool calls, and repair nothing. The arguments are those of `refract`."""
    request = make_request(
        sequence, catalog, memory, policy, goals=goals, called=called, messages=messages, context=context
    )
    return [*request.parsed.issues, *input_issues(request, request.flow())]
