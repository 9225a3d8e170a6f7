"""An earlier call, its result, and what that shows of how the call went."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from pydantic_core import from_json, to_jsonable_python

from refraction.catalog import Catalog
from refraction.history.failures import (
    is_declined,
    is_error_object,
    is_only_refusal,
    is_refusal,
    is_skipped,
    is_timeout,
    may_say_failure,
    opens_as_error,
    says_failure,
    statement_of,
)
from refraction.history.fields import read_printed
from refraction.messages.conversations import Reply
from refraction.messages.events import Flaw, Mark, OpaqueCall, ToolCall, ToolResult
from refraction.messages.fields import fields_of, text_at
from refraction.model.expressions import as_data, compiled
from refraction.model.expressions.values import UnevaluableError
from refraction.model.lazy import cached_property
from refraction.model.names import fold
from refraction.model.policy import DEFAULT_POLICY, RESULT_VARIABLES, Policy
from refraction.model.values import Json, canonical, with_decimals
from refraction.parser import parse, read_literal

Outcome: TypeAlias = Literal["done", "failed", "not_run", "unknown"]
"""A call `failed` only if it surely did nothing. Whatever else is not plainly `done` is `unknown`."""

_MAX_KEPT_ERROR = 2000
_MAX_ACKNOWLEDGEMENT = 80


class Returned(ToolResult):
    """A tool's result, with what it says of the call."""

    @cached_property
    def value(self) -> Json:
        """The result, with JSON in a text decoded."""
        return _decoded(self.content)

    @cached_property
    def data(self) -> Json:
        """Its value as rules read it, in which a Python object keeps its types, even if it came as its `str`."""
        if not isinstance(self.value, str):
            return self.value if isinstance(self.given, str) else with_decimals(self.value, as_data(self.given))
        printed = read_printed(self.value.strip())
        return self.value if printed is None else printed

    @cached_property
    def outcome(self) -> Outcome:
        given = self.fields.get("content") or self.given
        if type(given) is str and len(given) <= _MAX_ACKNOWLEDGEMENT:
            return _outcome_of_text(given, self.mark)
        return self._read_outcome()

    def _read_outcome(self) -> Outcome:
        if self._mark == "running":
            return "unknown"
        if not self.looks_failed:
            return "done"
        if self._mark in ("declined", "skipped") or self.is_refusal or self.is_declined or self._is_skipped:
            return "not_run"
        return "failed" if self.is_error and is_only_refusal(self.error) else "unknown"

    @cached_property
    def looks_failed(self) -> bool:
        """Whether anything marks or suggests that the call did not do its work."""
        if self._mark in ("error", "declined", "skipped"):
            return True
        given = self.given
        # Most results are JSON objects, and to decode them all would cost more than the rest of a check.
        if isinstance(given, str) and given.startswith('{"') and not may_say_failure(given):
            return False
        value = self.value
        return says_failure(value) or (isinstance(value, str) and (is_refusal(value) or self.is_declined))

    @cached_property
    def is_error(self) -> bool:
        """Whether it is marked as an error, and does not only sound like one.

        A flag that says "no error" outweighs any text. A host sets it on whatever a tool returns without raising, so
        an object that reports an error and nothing else still counts.
        """
        if self._mark == "error" or not self.looks_failed:
            return self.looks_failed
        value = self.value
        return self._mark != "no_error" and opens_as_error(value) if isinstance(value, str) else is_error_object(value)

    @property
    def is_content(self) -> bool:
        """Whether the host vouches that it is no error, whatever it sounds like."""
        return self._mark == "no_error" and not self.is_error

    @cached_property
    def error(self) -> str:
        """What the result says, if it looks like a failure."""
        return statement_of(self.value) if self.looks_failed else ""

    @cached_property
    def is_refusal(self) -> bool:
        """Whether it is Refraction's own answer to a call that it blocked."""
        value = self.value if " was not run" in self.text else None
        said = value.get("error") if isinstance(value, dict) else value
        return isinstance(said, str) and is_refusal(said)

    @property
    def is_declined(self) -> bool:
        """Whether a person would not let the call run."""
        return self._mark == "declined" or (self._mark != "no_error" and is_declined(statement_of(self.value)))

    @property
    def _is_skipped(self) -> bool:
        return self.is_error and is_skipped(self.error)

    @cached_property
    def _mark(self) -> Mark | None:
        given = self.given
        if isinstance(given, str):
            given = self.value if "rror" in given[:200] + given[-200:] and given.startswith("{") else None
        own = _mark_in(given)
        return own if own and self.mark in (None, "no_error") else self.mark

    def kept(self, outcome: Outcome, *, with_value: bool) -> "Returned":
        """Return a copy to store, with this outcome. Without the value, it holds at most the start of an error."""
        value = self.value if with_value else self.error[:_MAX_KEPT_ERROR] or None
        copy = Returned.of(value, mark=self._mark)
        vars(copy).update(
            value=value, outcome=outcome, looks_failed=self.looks_failed or outcome != "done", is_error=self.is_error
        )
        if with_value and not isinstance(self.given, str):
            vars(copy).update(data=self.data)
        return copy


@lru_cache(maxsize=256)
def _outcome_of_text(text: str, mark: Mark | None) -> Outcome:
    """A tool that acts mostly answers with the same few words, so these are read once."""
    return Returned.of(text, mark=mark)._read_outcome()


def returned(content: Any, call_id: str | None = None, *, is_error: bool = False) -> Returned:
    return Returned.of(content, call_id, mark="error" if is_error else None)


def raised(error: BaseException | str) -> Returned:
    """An exception as a result. Its class, its status code and a timeout behind it say as much as its text."""
    if not isinstance(error, BaseException):
        return returned(str(error), is_error=True)
    statuses = (getattr(holder, "status_code", None) for holder in (error, getattr(error, "response", None)))
    status = next((f"HTTP {code}: " for code in statuses if isinstance(code, int)), "")
    cause = type(error.__cause__ or error.__context__).__name__
    behind = f" ({cause})" if is_timeout(cause) else ""
    return returned(f"{type(error).__name__}: {status}{error}{behind}", is_error=True)


def known_as(outcome: Outcome, content: Any = None) -> Returned:
    """A result whose outcome is given, and not read from it."""
    result = returned(content)
    vars(result).update(value=content, outcome=outcome, looks_failed=outcome != "done", is_error=outcome == "failed")
    return result


def _loads(text: str) -> Json:
    """Pydantic's parser is several times quicker on a short text, but refuses deep nesting and half an emoji."""
    try:
        return from_json(text)
    except (ValueError, TypeError):
        return json.loads(text)


def _decoded(content: Json) -> Json:
    """The list or object in a text. Some frameworks pass on a function's result as Python prints it."""
    if isinstance(content, str) and content.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError, RecursionError):
            if content.startswith('"'):  # encoded twice
                return json.loads(json.loads(content))
            return read_literal(content) if content.startswith(("{'", "[{'")) else _loads(content)
    return content


def _mark_in(result: Any) -> Mark | None:
    """Return the status that a result holds itself, as those of MCP and Vercel's SDK do."""
    fields = fields_of(result)
    kind, flag = text_at(fields, "type"), fields.get("isError", fields.get("is_error"))
    if kind == "execution-denied":
        return "declined"
    if flag is True or kind.startswith("error-"):
        return "error"
    return "no_error" if flag is False else None


UNREADABLE = "unreadable_arguments"
"""The one key of arguments that are no JSON object."""
_HIDING = frozenset({OpaqueCall, ToolResult, Flaw})
_NO_TOOLS = Catalog(())


CallRepair: TypeAlias = Callable[[str, dict[str, Json]], tuple[str, dict[str, Json]] | None]
"""Gives a faulty call as a guard would have let it run, or None if it needs no repair or has none."""


class PastCall:
    """A call that the model made earlier. Its `tool` and `args` are those that it ran with.

    A history has a call as the model wrote it. If it may have acted and `repair` repairs it, it is taken as repaired.
    """

    time: float | None = None
    """When it ran, in seconds since 1970, if that is known."""
    is_time_late = False
    """Whether `time` is only when a guard first saw it in messages. It may have run long before."""
    turns_ago = 0
    """For one that no messages hold, how many turns of the user have ended since."""
    entries: tuple[tuple[dict[str, Json], object, Returned | None, float | None], ...] | None = None
    """The forms in which rules have read it, each with its shape, result and time. None until a rule has read it."""

    def __init__(
        self,
        name: str,
        given: Any,
        call_id: str | None = None,
        returned: Returned | None = None,
        policy: Policy = DEFAULT_POLICY,
        repair: CallRepair | None = None,
    ) -> None:
        self.name, self.id = name, call_id
        self.returned = returned
        """None if it has no result."""
        self._given, self._policy, self._repair = given, policy, repair

    @cached_property
    def written(self) -> dict[str, Json]:
        """Its arguments, before any repair."""
        given = self._given or {}
        try:
            read = _loads(given) if isinstance(given, str) else to_jsonable_python(given, fallback=str)
        except (ValueError, RecursionError):
            read = None
        if isinstance(read, dict):
            return read
        parsed = parse({"name": "tool", "arguments": given}, _NO_TOOLS, DEFAULT_POLICY.limits)  # as a reply is read
        if len(parsed.steps) == 1 and not parsed.issues:
            return parsed.steps[0].arguments
        return {UNREADABLE: given if isinstance(given, str) else ""}

    @cached_property
    def tool(self) -> str:
        return self._as_it_ran()[0]

    @cached_property
    def args(self) -> dict[str, Json]:
        return self._as_it_ran()[1]

    def _as_it_ran(self) -> tuple[str, dict[str, Json]]:
        repaired = self._repair(self.name, self.written) if self._repair else None
        has_not_acted = repaired and self.returned is not None and self.returned.outcome in ("failed", "not_run")
        self.tool, self.args = ran = (self.name, self.written) if repaired is None or has_not_acted else repaired
        return ran

    @property
    def result(self) -> Json:
        return self.returned and self.returned.value

    @property
    def data(self) -> Json:
        """Its result as rules read it."""
        return self.returned and self.returned.data

    @property
    def outcome(self) -> Outcome:
        if self.returned is None:
            return "unknown"
        if self._policy.tools and (source := self._policy.for_tool(self.tool).fails_when):
            return _declared_outcome(source, self.args, self.returned)
        return self.returned.outcome

    @property
    def failed(self) -> bool:
        """Whether it surely did nothing: it was refused, or never ran."""
        return self.outcome in ("failed", "not_run")

    @property
    def succeeded(self) -> bool:
        return self.outcome == "done"

    @property
    def was_blocked(self) -> bool:
        """Whether Refraction blocked it, so that it never reached its tool."""
        return self.returned is not None and self.returned.is_refusal

    def is_same(self, tool: str, arguments: dict[str, Json]) -> bool:
        """Whether it was written so. `==` is quick, but takes `1` for `true`."""
        return self.name == tool and self.written == arguments and canonical(self.written) == canonical(arguments)

    def __repr__(self) -> str:
        return f"PastCall({self.tool!r}, {self.args!r}, {self.outcome})"


def _declared_outcome(fails_when: str, args: Json, result: Returned) -> Outcome:
    """Return the outcome by the tool's `fails_when`, or the usual one where that cannot be evaluated."""
    if result.outcome == "not_run" or result.mark == "running":
        return result.outcome
    try:
        fails = compiled(fails_when, RESULT_VARIABLES).evaluate({"args": as_data(args), "result": as_data(result.data)})
    except UnevaluableError:
        return result.outcome
    return "failed" if fails is True else "unknown" if result.outcome == "failed" else result.outcome


def calls_of(
    reply: Reply,
    catalog: Catalog,
    policy: Policy = DEFAULT_POLICY,
    repair: CallRepair | None = None,
    *,
    is_answered: bool,
) -> list[PastCall]:
    """Return the calls of a reply. Calls in a reply's text count only if something answers them."""
    calls, tools = [], catalog.index.by_exact_name
    for event in reply.read():
        if type(event) is ToolCall and isinstance(name := event.name, str):
            call_id = event.id if isinstance(event.id, str) else None
            calls.append(call := PastCall(name, event.arguments, call_id, None, policy, repair))
            if name in tools or (name := _in_catalog(event, catalog)) in tools:
                call.tool = name  # so its arguments need not be read to know its tool
            call.name = name
    if is_answered and not calls:
        steps = parse(reply.parts, catalog, DEFAULT_POLICY.limits).steps
        calls = [PastCall(step.name, step.arguments, step.id, None, policy, repair) for step in steps]
    if reply.time is not None:
        for call in calls:
            call.time = reply.time
    return calls


def answer(calls: Sequence[PastCall], results: Sequence[Returned]) -> list[Returned]:
    """Give each result to its call: by id, or else to the first of its tool that has none. Returns those left over."""
    if len(calls) == 1 == len(results) and results[0].id == calls[0].id:  # the usual case, for speed
        calls[0].returned = results[0]
        return []
    left = []
    waiting = [call for call in calls if call.returned is None]
    for result in results:
        if call := _call_for(result, waiting):
            call.returned = result
            if result.mark != "running":  # which leaves it open for more
                waiting.remove(call)
        else:
            left.append(result)
    return left


def hides_results(reply: Reply) -> bool:
    """Whether the provider ran a tool itself, such as a web search. The model then knows more than the history says."""
    return not _HIDING.isdisjoint(map(type, reply.events))


def _call_for(result: Returned, waiting: Sequence[PastCall]) -> PastCall | None:
    return next((call for call in waiting if result.answers(call.id, call.name)), None)


def _in_catalog(call: ToolCall, catalog: Catalog) -> str:
    """The tool that a name is, but for its namespace, case and separators. Any other name stays."""
    name: str = call.name
    if call.namespace not in ("", name):
        name = f"{call.namespace}.{name}"
    tools = () if name in catalog else catalog.index.by_name.get(fold(name.removeprefix("functions.")), ())
    return tools[0].name if len(tools) == 1 else name
