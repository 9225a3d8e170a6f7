"""Judges one choice of a reply: reads its calls, asks the guard, and gives a verdict."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from refraction.api.functions import refract
from refraction.catalog import Catalog
from refraction.errors import HistoryError
from refraction.history.failures import NOT_RUN
from refraction.history.history import History, framework_history, read_history
from refraction.messages.api import Api, RequestOptions, SchemalessCall
from refraction.messages.events import Gap
from refraction.messages.provider import fit_name
from refraction.model.calls import Call, Step
from refraction.model.policy import Policy
from refraction.model.values import Json
from refraction.parser import Parsed, parse
from refraction.runtime import Decision, Guard
from refraction.runtime.audit import Redaction
from refraction.runtime.decision import withdraw
from refraction.runtime.modes import mode_of, only_observes
from refraction.runtime.tracking import Caller
from refraction.serving.context import ContextFile, objecting
from refraction.serving.gateway.delivery import (
    Delivery,
    ReplyChoice,
    ReplyVerdict,
    RetryFeedback,
    involves_a_person,
    is_judged,
    new_id,
    only_shows_calls,
)
from refraction.serving.gateway.tools import NO_TOOLS, RequestTools
from refraction.serving.gateway.unchecked import PolicyCoverage, UncheckedTraffic

_NO_CALL = "The reply holds no tool call, and one is required."
_QUICK_REQUEST, _QUICK_REPLY, _QUICK_TOOLS, _QUICK_CALLS = 128 * 1024, 2048, 100, 4
_DROPPED = "The model server dropped the reply, as it does a call that is ill-formed or names no tool."
_SHORTEST_CALL = 10
"""In tokens. A model that means to say nothing spends two or three."""
_MAX_NAMED = 20
"""The first few names of a longer list would only mislead."""
_NO_CATALOG = Catalog(())
_log = logging.getLogger("refraction.gateway")


def warm_up() -> None:
    """Run one repair, to load the dictionary and compile the patterns before any request waits for them."""
    tool = {"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    refract('<tool_call>{"name": "get_wether", "arguments": {"cty": "Oslo"}}</tool_call>', [tool])


def history_in(request: Json, policy: Policy) -> History | None:
    """Read a request's history, or return None if it is faulty. Each check applies its own catalog to it."""
    try:
        return read_history(request, _NO_CATALOG, policy)
    except HistoryError:
        return None


class SharedState(NamedTuple):
    """What the judges of all requests share."""

    guard: Guard
    context: ContextFile
    coverage: PolicyCoverage
    unchecked: UncheckedTraffic
    has_ledger: bool


@dataclass(frozen=True, slots=True)
class ReplyJudge:
    """Judges the replies to one request. It keeps nothing from one reply to the next."""

    shared: SharedState
    api: Api
    tools: RequestTools
    options: RequestOptions
    name: str
    """The request's, in the audit log."""
    size: int
    """The request's, in bytes."""
    history: History | None
    """The request's, read while the upstream worked."""
    context: Mapping[str, Json] = field(default_factory=dict)
    """What the request adds to the rules' context. The operator's file has the last word."""
    conversation: str | None = None
    """As the client names it."""
    answers: Mapping[str, bool] = field(default_factory=dict)
    """What a person has said, by the id of each approval."""
    blocked_tools: Mapping[str, str] = field(default_factory=dict)
    """By tool, why its call without a schema must not run."""

    @property
    def guard(self) -> Guard:
        return self.shared.guard

    @property
    def has_no_tools(self) -> bool:
        return self.tools is NO_TOOLS

    @property
    def has_nothing_to_check(self) -> bool:
        """Whether neither a schema nor the policy could have anything against a call."""
        return self.has_no_tools and not self.shared.coverage.has_restrictions

    def is_quick(self, choice: ReplyChoice) -> bool:
        """Whether the check is so small that handing it to a thread would be much of its cost."""
        if self.size > _QUICK_REQUEST or len(self.tools.catalog) > _QUICK_TOOLS or self.guard.audit:
            return False
        if self.shared.has_ledger or self.shared.coverage.has_checks:
            return False
        if not 0 < len(choice.calls) <= _QUICK_CALLS:
            return False
        # Reasoning and its signature may be long, and cost little.
        return len(repr(choice.trimmed)) <= _QUICK_REPLY or len(repr((choice.calls, choice.texts))) <= _QUICK_REPLY

    def decide(self, choice: ReplyChoice, request: Json) -> ReplyVerdict:
        api, body = self.api, choice.body
        if blocks := [(call, bar) for call in api.schemaless_calls(body) if (bar := self._block_reason(call, choice))]:
            # As calls to functions they take the usual way of a blocked call: feedback, retries, notice and log.
            for call, (name, _) in blocks:
                body = api.as_function(body, call, name)
            blocked_tools = dict(bar for _, bar in blocks)
            opened = self.tools.with_open((None, name) for name in blocked_tools)
            return replace(self, tools=opened, blocked_tools=blocked_tools).decide(ReplyChoice(api, body), request)
        if self.tools.is_partial and (tools := self.tools.with_unlisted(choice.tool_calls)):
            return replace(self, tools=tools).decide(choice, request)
        written = None if choice.calls else self._written_calls(choice)
        if not choice.calls and written is None:
            if self.shared.has_ledger:  # the request may hold the result of a reserved call
                self._check(None, request, lambda call: None)
            return self._without_call(choice)
        ids = [api.id_of(call) for call in choice.calls if is_judged(call)]
        turn = f"{body.get('id')} {len(request.get(api.history_key) or ())}"
        keeps_ids = only_observes(self.guard.mode, self.guard.policy)

        def delivered_id(call: Call) -> str | None:
            return call.id if keeps_ids or (call.id and call.id in ids) else new_id(turn, call)

        decision = self._check(choice.trimmed, request, delivered_id)
        if written and decision.result.status == "valid" and not decision.calls:  # they were quotations
            return self._without_call(choice)
        if decision.mode == "probe":
            return ReplyVerdict("valid" if decision.result.status == "valid" else "observed", body, decision=decision)
        if decision.result.status == "valid" and decision.runnable and ids == [call.id for call in decision.calls]:
            return ReplyVerdict("valid", body, decision=decision)
        try:
            delivery = Delivery(self.options, self.tools.catalog, choice, decision, turn)
            verdict = delivery.verdict()
        except Exception:
            withdraw(decision)
            raise
        is_prose = written and written.steps and written.has_prose and choice.texts and not self.options.needs_call
        if is_prose and verdict.status == "blocked" and not involves_a_person(decision):
            withdraw(decision)
            return verdict._replace(status="valid", choice=body, notice="", may_be_answer=True)
        withdraw(decision, but=[*map(delivered_id, delivery.delivered())])
        return verdict

    def _without_call(self, choice: ReplyChoice) -> ReplyVerdict:
        if not (fault := self._missing_call_fault(choice)):
            return ReplyVerdict("valid", choice.body)
        names = [tool.name for tool in self.tools.catalog if not self.guard.policy.for_tool(tool.name).withheld]
        offer = (
            f" The tools are: {', '.join(sorted(self.options.only or names))}." if 0 < len(names) <= _MAX_NAMED else ""
        )
        notice, feedback = f"Refraction: {fault}", RetryFeedback(choice.body, [], f"{NOT_RUN} {fault}{offer}")
        return ReplyVerdict("blocked", choice.rebuilt([], {}, notice), {}, notice, feedback)

    def has_calls(self, reply: Json) -> bool:
        """Whether the reply holds a call in any provider's form."""
        return bool(parse(reply, self.tools.catalog, self.guard.policy.limits).steps)

    def schemaless_tools(self, choice: Json) -> list[Json]:
        """The names, for the audit log, of the tools whose calls in this choice have no schema."""
        redaction = Redaction(self.tools.catalog, self.guard.policy)
        calls = self.api.schemaless_calls(choice)
        return [call.names[0] if call.is_named_by_type else redaction.name(call.names[0]) for call in calls]

    def _block_reason(self, call: SchemalessCall, choice: ReplyChoice) -> tuple[str, str] | None:
        """The tool under which a call without a schema is blocked, and why. None if it passes unread."""
        coverage, own = self.shared.coverage, fit_name(call.names[0]) or "unnamed"
        is_observed = mode_of(own, self.guard.mode, self.guard.policy) == "probe"
        if covered := coverage.among(call.names):
            form = "to a built-in tool" if call.text is None else "in free text"
            reason = f"The policy covers {covered}, and this call is {form}, so it cannot be checked."
        elif covered := coverage.named_in(call.text or ""):
            reason = f"This call's text names {covered}, which the policy covers, and free text cannot be checked."
        elif call.text is not None and choice.ending != "finished" and not is_observed:
            return own, "This call is in free text, and may be only half."
        else:
            return None
        return covered if is_observed else own, reason

    def _has_rule(self, name: str) -> bool:
        return any(rule.is_enforced and name in rule.tools for rule in self.guard.policy.rules)

    def _missing_call_fault(self, choice: ReplyChoice) -> str | None:
        """What is wrong with a reply that has no call to judge."""
        if self.guard.mode == "probe" or choice.has_any_call or choice.ending != "finished":
            return None
        if self.api.schemaless_calls(choice.body):  # of a type that is newer than the reader
            return None
        # Ollama drops a call that it cannot read, or whose tool it does not know.
        if self.options.reads_text and choice.is_blank and self.api.output_tokens(choice.body) >= _SHORTEST_CALL:
            return _DROPPED
        return _NO_CALL if self.options.needs_call else None

    def _written_calls(self, choice: ReplyChoice) -> Parsed | None:
        """Parse the text of a choice that has no native calls. Returns None if it is plainly an answer."""
        ended_in_thought = choice.ending != "finished" and not any(choice.texts)
        if ended_in_thought or not self.options.reads_text:
            return None
        parsed = parse(choice.trimmed, self.tools.catalog, self.guard.policy.limits)
        if not parsed.steps:  # to be cut off, or very long, is no fault in an answer
            return parsed if any(issue.code == "unreadable" for issue in parsed.issues) else None
        return None if not self.options.needs_call and only_shows_calls(choice.trimmed, parsed) else parsed

    def _check(self, choice: Json, request: Json, delivered_id: Callable[[Call], str | None]) -> Decision:
        is_read = self.history and self.history.messages is request  # a retry's is longer
        if not (history := self.history if is_read else history_in(request, self.guard.policy)):
            _log.warning("a request's history cannot be read, so its calls are judged without it")
        # Other workers see its other requests, so only a ledger can keep a conversation.
        conversation = self.conversation if self.shared.has_ledger else None
        caller = Caller(conversation, self.name, delivered_id=delivered_id, keeps_ids=self.api.keeps_ids)
        filed = self.shared.context.current()  # only now, since the model may have taken minutes
        with objecting(partial(self._objections, history is not None), partial(filed.objections, self.guard.policy)):
            return self.guard.check(
                choice,
                catalog=self.tools.catalog,
                conversation=caller,
                messages=history or framework_history([], gap=Gap("turns")),
                context={**self.context, **filed.values},
                answers=self.answers or None,
            )

    def _objections(self, has_history: bool, call: Step) -> Iterator[str]:
        """The gateway's own reasons to block a call, besides the policy's."""
        policy, only, tool = self.guard.policy, self.options.only, self.tools.catalog.get(call.name)
        if only and tool and only.isdisjoint((tool.name, tool.bare_name)):
            yield f"This request allows only a call to {', '.join(sorted(only)[:20])}."
        if call.name in self.blocked_tools:
            yield self.blocked_tools[call.name]
        has_rule = self._has_rule(call.name)
        if call.name in self.tools.unread and (has_rule or policy.for_tool(call.name).withheld_parameters):
            yield "A rule covers this tool, but its schema cannot be loaded, so no call to it can be checked."
        if has_rule and not has_history:
            yield "A rule covers this tool, but the conversation cannot be read, so no call to it can be checked."
        elif policy.untrusted == "ask" and not has_history:
            yield "The conversation cannot be read, so it is not known where this call's values came from."
