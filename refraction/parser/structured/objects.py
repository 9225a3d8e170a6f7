"""A call object as a draft: its arguments read, and its stray keys and packed calls accounted for."""

from collections.abc import Mapping
from typing import Any

from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.messages.dispatch import read_call
from refraction.messages.events import Form, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of
from refraction.messages.parts import ARGUMENT_KEYS, ID_KEYS, USUAL_ARGUMENT_KEYS
from refraction.messages.provider import derived_id
from refraction.messages.providers import PROVIDERS
from refraction.model.lexicon import REMARKS
from refraction.model.names import fold, words
from refraction.parser.arguments import read_arguments
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, Note, ambiguous, truncated, unreadable
from refraction.parser.origin import Place
from refraction.parser.values.literals import read_values

_OTHER_KEYS = ("label", "type", "index", "status", "step", "error", "meta", "_meta", "namespace")
ENVELOPE_KEYS = frozenset((*ID_KEYS, *_OTHER_KEYS))
_CALL_KEYS = frozenset({"name", "arguments", "args", "parameters", "id", "label", "type"})
NARROWING = frozenset({"filter", "filters", "where", "condition", "only", "except", "exclude", "limit", "dry"})
_PARALLEL = frozenset({"multi_tool_use.parallel", "multi_tool_use_parallel", "multi_tool_use", "parallel"})


def says_only_a_call(node: Fields) -> bool:
    given = node.get("arguments") if "arguments" in node else node.get("args") or node.get("parameters")
    return "name" in node and node.keys() <= _CALL_KEYS and type(given) is not list


def is_ordinary(node: Any) -> bool:
    """Whether it is a call that needs no plan around it to be understood."""
    given = call.arguments if (call := read_call(node)) else []
    return isinstance(given, dict | None) or (isinstance(given, str) and ("{" in given[:20] or not given.strip()))


def is_definition(fields: Fields) -> bool:
    """Whether the object that holds a tool's name describes the tool instead of calling it."""
    if "input_schema" in fields or "inputSchema" in fields:
        return True
    return "description" in fields and "properties" in fields_of(fields.get("parameters"))


def holder_of(node: Any, form: Form) -> Fields:
    return fields_of(field_at(node, form.name[:-1]))


def read_object(call: ToolCall, reading: Reading) -> list[Draft]:
    """The call that an object holds, or the several that it packs."""
    draft = _read_call(call, reading)
    draft.place = Place(call.path, call.form, as_written=not draft.notes)
    draft.is_parallel = call.is_parallel
    uses = draft.arguments.get("tool_uses")
    if draft.name.removeprefix("functions.") not in _PARALLEL or draft.name in reading.lookup.catalog or not uses:
        return [draft]
    if not isinstance(uses, list) or len(draft.arguments) > 1:
        return [draft.block(unreadable("a parallel call holds something other than a list of calls"))]
    reading.check_count(len(uses))
    return [_unpacked(use, number, draft, reading) for number, use in enumerate(uses, 1)]


def stub_of(call: ToolCall, reading: Reading) -> Draft:
    """A call's name and id alone."""
    draft = Draft(_as_text(call.name) or "", id=_as_text(call.id), place=Place(call.path, call.form))
    return _qualified(draft, call, reading)


def _unpacked(use: Any, number: int, pack: Draft, reading: Reading) -> Draft:
    call = read_call(use)
    draft = _read_call(call, reading) if call else Draft().block(unreadable("a packed call names no tool"))
    draft.id = pack.id and derived_id(pack.id, f"_{number}")
    draft.notes += [*pack.notes, Note(Signal.OTHER_NOTATION, f"the call was unpacked from `{pack.name}`")]
    draft.place = pack.place._replace(as_written=False, pack_id=pack.id or "")
    return draft.block(pack.fault, pack.raw)


def _read_call(call: ToolCall, reading: Reading) -> Draft:
    return _qualified(_read_bare_call(call, reading), call, reading)


def _qualified(draft: Draft, call: ToolCall, reading: Reading) -> Draft:
    if draft.name and call.namespace:
        draft.name = reading.lookup.qualified(call.namespace, draft.name)
    return draft


def _read_bare_call(call: ToolCall, reading: Reading) -> Draft:
    form, label = call.form, fields_of(call.node).get("label")
    draft = Draft(_as_text(call.name) or "", label=_as_text(label), id=_as_text(call.id), has_name_field=True)
    raw = call.arguments if isinstance(call.arguments, str) else ""
    if not draft.name:
        return draft.block(unreadable("the call names no tool"), raw)
    holder = field_at(call.node, form.name[:-1])
    if is_definition(fields_of(holder)):
        return draft.block(unreadable("this is a tool's definition, not a call to it"))
    if call.is_unfinished:
        return draft.block(truncated("the provider marks the call as unfinished"), raw)
    read_arguments(draft, call.arguments, reading)
    if call.taken_from:
        draft.note(Signal.OTHER_NOTATION, f"the call was taken from `{call.taken_from}`")
    provider = PROVIDERS[form.provider]
    usual_keys = (*USUAL_ARGUMENT_KEYS, provider.argument_key)
    if form.name[-1] not in ("name", "tool_name") or form.arguments[-1] not in usual_keys:
        draft.note(Signal.OTHER_NOTATION, f"`{form.name[-1]}` and `{form.arguments[-1]}` were read as a call")
    if isinstance(holder, dict) and len(holder) > 1 and not draft.fault and provider.takes_stray_keys:
        _read_stray_keys(draft, holder, form, reading)
    for text in call.raw_arguments:
        try:
            read_values(text, reading.limits.depth)
        except Fault as fault:
            draft.block(fault, text)
    return draft


def _read_stray_keys(draft: Draft, holder: Mapping[Any, Any], form: Form, reading: Reading) -> None:
    """Arguments that stand beside the name must not be lost."""
    flat = form.arguments[-1] not in holder
    others = [key for key in holder if key not in (form.name[-1], form.arguments[-1])]
    if not flat and ENVELOPE_KEYS.issuperset(others):
        return
    tool = reading.lookup.near(draft.name)
    taken = tool.input.properties if tool else {}
    if any(key in ARGUMENT_KEYS and key not in taken and holder[key] for key in others):
        draft.block(ambiguous("the call has two sets of arguments"))
        return
    if flat:
        stray = {key: holder[key] for key in others if key in taken or key not in ENVELOPE_KEYS}
    else:
        unused = (key for key in others if key not in ENVELOPE_KEYS and key not in draft.arguments)
        stray = {key: holder[key] for key in unused if key in taken or _may_narrow(key, holder[key], tool)}
    if stray:
        draft.arguments = {**draft.arguments, **stray}
        clear = stray.keys() <= taken.keys() and ENVELOPE_KEYS.isdisjoint(stray) and REMARKS.isdisjoint(stray)
        signal = Signal.PLAIN_IN_CONTEXT if clear else Signal.TWO_READINGS
        draft.note(signal, "keys beside the tool's name were read as arguments")


def _may_narrow(key: Any, value: Any, tool: Tool | None) -> bool:
    """Whether a key that is no parameter could still limit what the call does. Any other is the host's own."""
    if not isinstance(key, str) or key in REMARKS or value is None:
        return False
    return not NARROWING.isdisjoint(words(key)) or bool(tool and fold(key) in map(fold, tool.input.properties))


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)
    return str(value) if type(value) is int and value.bit_length() < 200 else None
