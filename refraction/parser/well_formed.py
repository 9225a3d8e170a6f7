"""The two commonest inputs, read directly when nothing in them needs a second look.

Each reader gives what the general one would, or None to leave the input to it.
"""

from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.model.calls import Step, new_step
from refraction.model.policy import Limits
from refraction.model.values import Path
from refraction.parser.faults import Fault
from refraction.parser.origin import Form, Origin, Place, snapshot_of
from refraction.parser.parsed import Parsed
from refraction.parser.plans.marks import may_refer
from refraction.parser.structured.entries import fragments
from refraction.parser.structured.names import may_hold_more
from refraction.parser.values.literals import read_values
from refraction.parser.values.plain import Copier
from refraction.providers import USUAL

_PLAIN_KEYS = frozenset({"name", "arguments", "label", "id", "status", "step"})
_ALONE = (Place((), Form()),)

_RESPONSE_KEYS = frozenset(
    {"choices", "id", "object", "created", "model", "usage", "system_fingerprint", "service_tier"}
)
_CHOICE_KEYS = frozenset({"message", "finish_reason", "index", "logprobs"})
_FINISHED = (*USUAL.finished, *USUAL.calling)
_MESSAGE_KEYS = frozenset({"role", "tool_calls", "finish_reason"})
_MAY_BE_EMPTY = frozenset({"content", "refusal", "annotations", "audio", "function_call"})
_ENTRY_KEYS = frozenset({"id", "type", "function", "index"})
_CHAT_FORM = Form(USUAL.name, ("function", "name"), ("function", "arguments"), ("id",))


def read_well_formed(source: Any, catalog: Catalog, limits: Limits) -> Parsed | None:
    if type(items := [source] if type(source) is dict else source) is not list:
        return None
    copier = Copier(limits)
    copies: list[Any] = []
    if steps := _plain_steps(items, catalog, copier, copies):
        # Flat arguments have been copied exactly, which is all that a snapshot would do.
        snapshot = snapshot_of(source) if not copier.is_flat else copies if items is source else copies[0]
        return Parsed(steps, (), (), Origin(snapshot, None if items is source else _ALONE))
    if len(items) != 1:
        return None
    inside, message = _message_in(items[0])
    calls = _chat_calls(message, limits)
    if not calls or not (steps := _plain_steps(calls, catalog, Copier(limits), [])):
        return None
    holder = (0, *inside, "tool_calls") if items is source else (*inside, "tool_calls")
    places = tuple(Place((*holder, number), _CHAT_FORM) for number in range(len(steps)))
    return Parsed(steps, [], [], Origin(snapshot_of(source), places, catalog.index.declared_namespaces))


def _plain_steps(calls: list[Any], catalog: Catalog, copier: Copier, copies: list[Any]) -> list[Step] | None:
    """From `{name, arguments, label}` dicts, each of which is added to `copies` with its step's arguments."""
    if len(calls) > copier.limits.steps:
        return None
    copy, tools, steps, call_id = copier.copy_object, catalog.index.by_exact_name, [], None
    for call in calls:
        if type(call) is not dict or not _PLAIN_KEYS.issuperset(call):
            return None
        name, arguments, label, call_id = call.get("name"), call.get("arguments"), call.get("label"), call.get("id")
        if not (
            type(name) is str
            and type(arguments) is dict
            and 0 < len(name) < 1000
            and name.isascii()
            and (name in tools or not may_hold_more(name))
            and "tool_uses" not in arguments
            and (label is None or (type(label) is str and label.isascii()))
            and (call_id is None or (type(call_id) is str and call_id.isascii()))
        ):
            return None
        try:
            arguments = copy(arguments)
        except Fault:
            return None
        steps.append(new_step({"name": name, "arguments": arguments, "label": label, "id": call_id}))
        copies.append({**call, "arguments": arguments})
    return None if len(steps) > 1 and (may_refer(steps) or (call_id and fragments(steps))) else steps


def _message_in(reply: Any) -> tuple[Path, Any]:
    """The message of a response that has one finished choice, with its path. Anything else stands for itself."""
    choices = reply.get("choices") if type(reply) is dict and reply.keys() <= _RESPONSE_KEYS else None
    choice = choices[0] if type(choices) is list and len(choices) == 1 else None
    if type(choice) is dict and choice.keys() <= _CHOICE_KEYS and choice.get("finish_reason") in _FINISHED:
        return ("choices", 0, "message"), choice.get("message")
    return (), reply


def _chat_calls(message: Any, limits: Limits) -> list[dict[str, Any]] | None:
    """The calls of a Chat Completions message that has no text, as plain dicts."""
    if type(message) is not dict or type(entries := message.get("tool_calls")) is not list:
        return None
    others = message.keys() - _MESSAGE_KEYS
    if message.get("role") != "assistant" or not others <= _MAY_BE_EMPTY or any(map(message.get, others)):
        return None
    if "finish_reason" in message and message["finish_reason"] not in _FINISHED:
        return None
    calls, room = [], limits.input_bytes
    for entry in entries[: limits.steps + 1]:
        if type(entry) is not dict or not entry.keys() <= _ENTRY_KEYS or entry.get("type") != "function":
            return None
        function, call_id = entry.get("function"), entry.get("id")
        if type(function) is not dict or len(function) != 2 or type(text := function.get("arguments")) is not str:
            return None
        room -= len(text) * (1 if text.isascii() else 4)
        if room < 0 or not call_id or not text.startswith("{"):
            return None
        try:
            values, notes = read_values(text, limits.depth)
        except Fault:
            return None
        if notes or len(values) > 1:
            return None
        calls.append({"name": function.get("name"), "arguments": values[0], "id": call_id})
    return calls
