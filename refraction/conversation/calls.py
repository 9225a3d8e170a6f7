"""The calls of an earlier reply, each with its result."""

import json
from collections.abc import Iterable, Sequence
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
_HIDING_KEYS = frozenset(declared("passed_keys"))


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
    calls: list[PastCall] = []
    for part in reply.parts:  # a rule may read every call of a history, so a plain dict is spared `fields_of`
        for node in _call_nodes(part if type(part) is dict else fields_of(part)):
            if call := _call(node if type(node) is dict else fields_of(node), catalog):
                calls.append(call)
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
    for part in map(fields_of, reply.parts):
        if _is_hiding(part) or any(map(_is_hiding, map(fields_of, _listed_blocks(part)))):
            return True
    return False


def _is_hiding(node: Fields) -> bool:
    return kind_of(node) in _HIDING_TYPES or any(map(node.get, _HIDING_KEYS))


def _call_for(result: Returned, waiting: Sequence[PastCall]) -> PastCall | None:
    call_id = result.id
    for call in waiting:
        is_its = call.id == call_id if call.id and call_id else result.tool in (None, call.tool)
        if is_its:
            return call
    return None


def _listed_blocks(message: Fields) -> Sequence[Any]:
    blocks = message.get("content") or message.get("parts")
    return blocks if isinstance(blocks, list | tuple) else ()


def _call_nodes(message: Fields) -> Sequence[Any]:
    """What may be a call: the items of a message's list of calls, or its blocks, or else the message itself."""
    listed, invalid = message.get("tool_calls"), message.get("invalid_tool_calls")
    if isinstance(listed, list | tuple) and (listed or invalid):  # the content may repeat them
        return [*listed, *invalid] if invalid else listed
    is_only_text = len(message) == 2 and "content" in message
    return _listed_blocks(message) or (() if is_only_text else (message,))


def _call(node: Fields, catalog: Catalog) -> PastCall | None:
    """The usual keys are tried before `_first` goes through every provider's, for speed."""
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
    if name not in catalog:
        name = _as_it_ran(name, node.get("namespace"), catalog)
    arguments = inner.get("arguments") or _first(inner, _ARGUMENT_KEYS)
    call_id = node.get("call_id") or node.get("id") or _first(inner, _ID_KEYS)
    return PastCall(name, arguments, call_id if isinstance(call_id, str) else None)


def _as_it_ran(name: str, namespace: Any, catalog: Catalog) -> str:
    """A history has a tool's name as the model wrote it, before any repair."""
    if namespace and namespace != name:
        name = f"{namespace}.{name}"
    tools = () if name in catalog else catalog.index.by_name.get(fold(name.removeprefix("functions.")), ())
    return tools[0].name if len(tools) == 1 else name


def _first(fields: Fields, keys: Iterable[str]) -> Any:
    for key in keys:
        if value := fields.get(key):
            return value
    return None
