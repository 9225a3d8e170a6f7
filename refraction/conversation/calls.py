"""The calls of an earlier reply, each with its result."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from refraction.catalog import Catalog
from refraction.conversation.events import Reply, kind_of
from refraction.conversation.results import Returned
from refraction.model.lazy import cached_property
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json, canonical
from refraction.parser import parse
from refraction.providers import declared
from refraction.providers.fields import Fields, fields_of

UNREADABLE = "unreadable_arguments"
"""The one key of arguments that are no JSON object."""

_LISTS = (*declared("call_lists"), "content", "parts")
_HOLDERS = tuple(key for key, provider in declared("call_holders").items() if not provider.method)
_CALL_TYPES = frozenset({"", "function", "tool-call", *declared("call_types"), *declared("invalid_types")})
_ID_KEYS, _ARGUMENT_KEYS = declared("id_keys"), declared("argument_keys")
_NAME_KEYS = ("name", *declared("result_name_keys"))
_HIDING_TYPES = frozenset({*declared("passed_through"), *declared("unseen_types")})
_HIDING_KEYS = declared("passed_keys")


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
    calls = [call for part in reply.parts for call in _structured(fields_of(part), catalog)]
    if calls or not is_answered:
        return calls
    steps = parse(reply.parts, catalog, DEFAULT_POLICY.limits).steps
    return [PastCall(step.name, step.arguments, step.id) for step in steps]


def answer(calls: Sequence[PastCall], results: Sequence[Returned]) -> list[Returned]:
    """Give each result to its call: by id, or else to the first of its tool that has none. Returns those left over."""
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
    parts = [fields_of(part) for part in reply.parts]
    nodes = (*parts, *(node for part in parts for node in _listed(part)))
    return any(kind_of(node) in _HIDING_TYPES or any(node.get(key) for key in _HIDING_KEYS) for node in nodes)


def _listed(message: Fields) -> Iterator[Fields]:
    return (fields_of(one) for key in _LISTS if isinstance(message.get(key), list | tuple) for one in message[key])


def _structured(message: Fields, catalog: Catalog) -> list[PastCall]:
    if listed := message.get("tool_calls"):  # the content may repeat them
        nodes = [*map(fields_of, listed)] if isinstance(listed, list | tuple) else []
        if invalid := message.get("invalid_tool_calls"):
            nodes += map(fields_of, invalid)
    else:
        nodes = [*_listed(message), message]
    return [call for node in nodes if (call := _call(node, catalog))]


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
    call_id = node.get("call_id") or node.get("id") or _first(inner, _ID_KEYS)
    return PastCall(name, _first(inner, _ARGUMENT_KEYS), call_id if isinstance(call_id, str) else None)


def _first(fields: Fields, keys: Any) -> Any:
    for key in keys:
        if value := fields.get(key):
            return value
    return None
