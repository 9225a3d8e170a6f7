"""The calls of an earlier reply, each with its result."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from refraction.catalog import Catalog
from refraction.conversation.results import Returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Flaw, OpaqueCall, ToolCall
from refraction.messages.results import ToolResult
from refraction.model.lazy import cached_property
from refraction.model.names import fold
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json, canonical
from refraction.parser import parse

UNREADABLE = "unreadable_arguments"
"""The one key of arguments that are no JSON object."""
_HIDING = frozenset({OpaqueCall, ToolResult, Flaw})
_NO_TOOLS = Catalog(())


class PastCall:
    """A call that the model made earlier."""

    def __init__(self, tool: str, given: Any, call_id: str | None = None, outcome: Returned | None = None) -> None:
        self.tool = tool
        self.id = call_id
        self.outcome = outcome
        """None if the history has no result for it."""
        self._given = given

    @cached_property
    def args(self) -> dict[str, Json]:
        given = self._given or {}
        with suppress(ValueError, RecursionError):
            read = json.loads(given) if isinstance(given, str) else to_jsonable_python(given, fallback=str)
            if isinstance(read, dict):
                return read
        parsed = parse({"name": "tool", "arguments": given}, _NO_TOOLS, DEFAULT_POLICY.limits)  # as a reply is read
        if len(parsed.steps) == 1 and not parsed.issues:
            return parsed.steps[0].arguments
        return {UNREADABLE: given if isinstance(given, str) else ""}

    @property
    def result(self) -> Json:
        return self.outcome and self.outcome.value

    @property
    def failed(self) -> bool:
        """A call that was blocked has failed too."""
        return self.outcome is not None and self.outcome.failed

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and not self.outcome.failed

    @property
    def was_blocked(self) -> bool:
        """By Refraction, so that it never reached its tool."""
        return self.outcome is not None and self.outcome.is_refusal

    def is_same(self, tool: str, arguments: dict[str, Json]) -> bool:
        """`==` is quick, but takes `1` for `true`."""
        return self.tool == tool and self.args == arguments and canonical(self.args) == canonical(arguments)

    def __repr__(self) -> str:
        return f"PastCall({self.tool!r}, {self.args!r}, failed={self.failed})"


def calls_of(reply: Reply, catalog: Catalog, *, is_answered: bool) -> list[PastCall]:
    """Calls in a reply's text count only if something answers them."""
    calls = [
        PastCall(_as_it_ran(event, catalog), event.arguments, event.id if isinstance(event.id, str) else None)
        for event in reply.events
        if type(event) is ToolCall and isinstance(event.name, str)
    ]
    if calls or not is_answered:
        return calls
    steps = parse(reply.parts, catalog, DEFAULT_POLICY.limits).steps
    return [PastCall(step.name, step.arguments, step.id) for step in steps]


def answer(calls: Sequence[PastCall], results: Sequence[Returned]) -> list[Returned]:
    """Give each result to its call: by id, or else to the first of its tool that has none. Returns those left over."""
    if len(calls) == 1 == len(results) and results[0].id == calls[0].id:  # the usual case, for speed
        calls[0].outcome = results[0]
        return []
    left = []
    waiting = [call for call in calls if call.outcome is None]
    for result in results:
        if call := _call_for(result, waiting):
            call.outcome = result
            waiting.remove(call)
        else:
            left.append(result)
    return left


def hides_results(reply: Reply) -> bool:
    """Whether the provider ran a tool itself, such as a web search. The model then knows more than the history says."""
    return not _HIDING.isdisjoint(map(type, reply.events))


def _call_for(result: Returned, waiting: Sequence[PastCall]) -> PastCall | None:
    return next((call for call in waiting if result.answers(call.id, call.tool)), None)


def _as_it_ran(call: ToolCall, catalog: Catalog) -> str:
    """A history has a tool's name as the model wrote it, before any repair."""
    name: str = call.name
    if name in catalog:
        return name
    if call.namespace not in ("", name):
        name = f"{call.namespace}.{name}"
    tools = () if name in catalog else catalog.index.by_name.get(fold(name.removeprefix("functions.")), ())
    return tools[0].name if len(tools) == 1 else name
