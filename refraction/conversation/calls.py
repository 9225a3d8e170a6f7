"""The calls of an earlier reply, each with its result."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from refraction.catalog import Catalog
from refraction.conversation.events import Reply, kind_of
from refraction.conversation.results import Returned
from refraction.model.lazy import cached_property
from refraction.model.names import fold
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json, canonical
from refraction.parser import parse
from refraction.providers import declared
from refraction.providers.fields import Fields, fields_of

UNREADABLE = "unreadable_arguments"
"""The one key of arguments that are no JSON object."""

_HOLDERS = tuple(key for key, provider in declared("call_holders").items() if not provider.method)
_CALL_TYPES = frozenset({"", "function", "tool-call", *declared("call_types"), *declared("invalid_types")})
_ID_KEYS, _ARGUMENT_KEYS = declared("id_keys"), declared("argument_keys")
_NAME_KEYS = ("name", *declared("result_name_keys"))
_HIDING_TYPES = frozenset({*declared("passed_through"), *declared("unseen_types")})
_HIDING_KEYS = declared("passed_keys").keys()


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

    def is_same(self, tool: str, arguments: dict[str, Json]) -> bool:
        return self.tool == tool and self.args == arguments and canonical(self.args) == canonical(arguments)

    def __repr__(self) -> str:
        return f"PastCall({self.tool!r}, {self.args!r}, failed={self.failed})"


def calls_of(reply: Reply, catalog: Catalog, *, is_answered: bool) -> list[PastCall]:
    """Calls in a reply's text count only if something answers them."""
    calls: list[PastCall] = []
    for part in reply.parts:
        for node in _call_nodes(part if type(part) is dict else fields_of(part)):
            if call := _call(node if type(node) is dict else fields_of(node), catalog):
                calls.append(call)
    if calls or not is_answered:
        return calls
    steps = parse(reply.parts, catalog, DEFAULT_POLICY.limits).steps
    return [PastCall(step.name, step.arguments, step.id) for step in steps]


def answer(calls: Sequence[PastCall], results: Sequence[Returned]) -> list[Returned]:
    """Give each result to its call: by id, or else to the first of its tool that has none. Returns those left over."""
    if len(calls) == 1 == len(results) and results[0].id == calls[0].id:
        calls[0].outcome = results[0]
        return []
    left = []
    waiting = [call for call in calls if call.outcome is None]
    for result in results:
        call_id = result.id
        for call in waiting:
            if call.id == call_id if call.id and call_id else result.tool in (None, call.tool):
                call.outcome = result
                waiting.remove(call)
                break
        else:
            left.append(result)
    return left


def hides_results(reply: Reply) -> bool:
    """Whether the provider ran a tool itself, such as a web search. The model then knows more than the history says."""
    for part in map(fields_of, reply.parts):
        for node in (part, *map(fields_of, _blocks(part))):
            if kind_of(node) in _HIDING_TYPES or any(map(node.get, _HIDING_KEYS & node.keys())):
                return True
    return False


def _blocks(message: Fields) -> Sequence[Any]:
    blocks = message.get("content") or message.get("parts")
    return blocks if isinstance(blocks, list | tuple) else ()


def _call_nodes(message: Fields) -> Sequence[Any]:
    listed, invalid = message.get("tool_calls"), message.get("invalid_tool_calls")
    if isinstance(listed, list | tuple) and (listed or invalid):  # the content may repeat them
        return [*listed, *invalid] if invalid else listed
    return _blocks(message) or (() if len(message) == 2 and "content" in message else (message,))


def _call(node: Fields, catalog: Catalog) -> PastCall | None:
    for key in _HOLDERS:
        if inner := node.get(key):
            inner = fields_of(inner)
            break
    else:
        if kind_of(node) not in _CALL_TYPES or "role" in node:
            return None
        inner = node
    name = inner.get("name") or _first(inner, _NAME_KEYS)
    if not isinstance(name, str):
        return None
    if (namespace := node.get("namespace")) and namespace != name and name not in catalog:
        name = f"{namespace}.{name}"
    if name not in catalog and len(tools := catalog.index.by_name.get(fold(name.removeprefix("functions.")), [])) == 1:
        name = tools[0].name  # the history has it as it was written, and not as it ran
    call_id = node.get("call_id") or node.get("id") or _first(inner, _ID_KEYS)
    return PastCall(
        name, inner.get("arguments") or _first(inner, _ARGUMENT_KEYS), call_id if isinstance(call_id, str) else None
    )


def _first(fields: Fields, keys: Any) -> Any:
    for key in keys:
        if value := fields.get(key):
            return value
    return None
