"""What `refract` returns."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import Field, computed_field
from pydantic_core import to_jsonable_python

from refraction import parser
from refraction.api.pipeline import Verdict, verdict_of
from refraction.api.request import Request, checked_answers
from refraction.checker import Flow
from refraction.differ.feedback import Feedbacks
from refraction.differ.tokens import Token, enforced_tokens
from refraction.errors import OptionError
from refraction.history.failures import as_refusal
from refraction.model.base import FrozenModel, fast_constructor
from refraction.model.calls import RUNNABLE, Call, Status, Step, Tracing
from refraction.model.edits import Edit
from refraction.model.issues import UNMET_GOAL, Issue
from refraction.model.memory import resolve
from refraction.model.questions import Question
from refraction.model.references import Syntax, bare
from refraction.model.statuses import decide, status_for
from refraction.model.values import Json, printable

if TYPE_CHECKING:
    from networkx import MultiDiGraph

FORMAT_VERSION = 1


class Result(FrozenModel):
    """A checked and, as far as the evidence goes, repaired sequence. Printing it shows the diff."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    status: Status
    """The worst of the calls' statuses."""
    calls: list[Call]
    issues: list[Issue]
    edits: list[Edit]
    questions: list[Question]
    cost: int
    optimal: bool
    """False if the search was cut short, so that a cheaper repair may exist."""
    parsed: list[Step]
    """The input as it was read. Replaying the edits on it gives `calls`."""

    @cached_property
    def _request(self) -> Request | None:
        """The request behind this result. It is no private attribute of pydantic's, since those slow a valid check."""
        return None

    @property
    def runnable(self) -> bool:
        """Whether every call may run as it stands in `calls`."""
        return self.status in RUNNABLE

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @cached_property
    def diff(self) -> list[str]:
        """Lines in the form of `difflib.ndiff`, with no line ends."""
        from refraction.differ.view import diff_lines

        return diff_lines(self.parsed, self.calls, self.edits, self.questions)

    @cached_property
    def tokens(self) -> list[Token]:
        """The separate things that the input asserts, and which of them the output enforces."""
        labels = [bare(step.label) for step in (*self.parsed, *self.calls) if step.label]
        flow = self._request and self._request.flow()
        syntax = Syntax((*labels, *(flow.memory if flow else ())), guess=bool(flow.references_on if flow else labels))
        return list(enforced_tokens(self.parsed, self.calls, self.edits, syntax))

    def answer(self, answers: Mapping[str, Json] | None = None, /, **named: Json) -> "Result":
        """Return the next result, given answers by question id: a value for an ask, true or false for a confirm."""
        request = live_request(self)
        given = checked_answers({} if answers is None else answers) | checked_answers(named)
        known = [question.id for question in self.questions]
        for name in given:
            if name not in known and name not in request.answers:
                raise OptionError(f"there is no question {name!r}; open are: {', '.join(known) or 'none'}")
        return run(dataclasses.replace(request, answers=request.answers | given))

    def alternatives(self, k: int = 3) -> list["Result"]:
        """Return up to `k` other repairs, cheapest first. No two of them, nor this one, do the same."""
        from refraction.api.alternatives import alternatives

        return [_as_result(*found) for found in alternatives(live_request(self), k)]

    def graph(self) -> "MultiDiGraph[int | str]":
        """Return the data flow as a new networkx graph. A call's node is its `step`.

        An edge is a reference or a copied value, with the `parameter` that it feeds and the `key` that it reads.
        Earlier calls, the user and the instructions are nodes too.
        """
        from refraction.api.graph import graph_of

        return graph_of(self.calls, self.edits, self.questions, self._request)

    def feedback(self) -> str:
        """Return a short message from which a model can correct itself. It is empty for valid input."""
        missed = [issue.message for issue in self.issues if issue.code == UNMET_GOAL]
        return "\n".join(filter(None, (*missed, self._feedbacks().on(*self.calls))))

    def to_native(self) -> Any:
        """Return the input in its own shape, repaired, with references to the memory resolved.

        A blocked call stays in it as the model wrote it. Do not run that one: answer it from `tool_errors`.
        """
        request = live_request(self)
        return parser.to_native(request.parsed, deliverable(request, self.calls))

    def tool_errors(self) -> list[Any]:
        """Return an error reply for each blocked call, in the form of the provider whose message was the input."""
        request = live_request(self)
        calls, feedbacks = deliverable(request, self.calls), self._feedbacks()
        blocked = (call for call in calls if not call.runnable and call.step < len(self.parsed))
        return parser.tool_errors(request.parsed, [(call, as_refusal(feedbacks.on(call))) for call in blocked])

    def _feedbacks(self) -> Feedbacks:
        """Group the issues by call. An unmet goal is left out, since it is no call's fault."""
        issues = (issue for issue in self.issues if issue.code != UNMET_GOAL)
        return Feedbacks(self.parsed, issues, self.questions, self.edits)

    def __eq__(self, other: object) -> bool:
        fields = type(self).model_fields
        return isinstance(other, Result) and all(getattr(self, name) == getattr(other, name) for name in fields)

    def __str__(self) -> str:
        from refraction.differ.view import coloured

        lines = self.diff
        if self.status == "rejected":
            rejected = {None, *(call.step for call in self.calls if call.status == "rejected")}
            faults = (
                issue
                for issue in self.issues
                if issue.severity == "error" and issue.step in rejected and status_for(issue) == "rejected"
            )
            lines = [*lines, *(f"? rejected: {printable(issue.message)}" for issue in faults)]
        held = (issue for issue in self.issues if issue.severity == "error" and status_for(issue) == "needs_input")
        lines = [*lines, *(f"? held: {printable(issue.message)}" for issue in held)]
        on_terminal = sys.stdout is not None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        return "\n".join(coloured(lines) if on_terminal else lines)


def request_of(result: Result) -> Request | None:
    """Return the request that a result was made from, or None if it was loaded from JSON."""
    return result._request


def live_request(result: Result) -> Request:
    """Return the request that a result was made from. Raises `OptionError` if it was loaded from JSON."""
    if result._request is None:
        raise OptionError("this result was loaded from JSON, and has no catalog: pass its input to refract again")
    return result._request


def with_request(result: Result, request: Request | None) -> Result:
    copy = result.model_copy()
    copy._request = request
    return copy


def with_statuses(result: Result, decided: tuple[Status, list[Call]], **changes: Any) -> Result:
    """Copy a result with what `decide` has returned, and with any other changes to its fields."""
    return result.model_copy(update={"status": decided[0], "calls": decided[1], **changes})


_new_result = fast_constructor(Result)


def run(request: Request) -> Result:
    return _as_result(request, verdict_of(request))


def _as_result(request: Request, verdict: Verdict) -> Result:
    tracing = Tracing(request.origins)
    for call in verdict.calls:
        call.__dict__["_tracing"] = tracing
    return _new_result(
        {
            "format_version": FORMAT_VERSION,
            "status": verdict.status,
            "calls": verdict.calls,
            "issues": verdict.issues,
            "edits": verdict.edits,
            "questions": verdict.questions,
            "cost": verdict.cost,
            "optimal": verdict.optimal,
            "parsed": [*request.parsed.steps],
            "_request": request,
        }
    )


def deliverable(request: Request, calls: Sequence[Call]) -> list[Call]:
    """Return the calls as they can go to tools that know nothing of references, with those to the memory resolved.

    References between steps stay in a labelled sequence, whose runner resolves them. In a plain batch of calls
    nothing would, so there a call that reads another is held back until that one has run.
    """
    flow = Flow(calls, request)
    sequenced = not request.parsed.steps or any(step.label for step in request.parsed.steps)
    delivered, waiting = [], []
    for call, uses in zip(calls, flow.uses, strict=True):
        if call.runnable and flow.references_on:
            reads_steps = any(isinstance(use.source, int) for use in uses)
            if reads_steps and not sequenced:
                waiting.append(call.step)
            else:
                remembered = Syntax((use.source for use in uses if isinstance(use.source, str)), guess=False)
                arguments = resolve(call.arguments, request.memory, remembered if sequenced else flow.syntax)
                call = call.model_copy(update={"arguments": to_jsonable_python(arguments, fallback=str)})
        delivered.append(call)
    return decide(delivered, waiting=waiting)[1] if waiting else delivered
