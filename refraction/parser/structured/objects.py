"""One call object, in any provider's form or a model's own."""

from collections.abc import Iterable, Mapping
from typing import Any

from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.lexicon import REMARKS
from refraction.model.names import fold, words
from refraction.model.values import Path
from refraction.parser.arguments import read_arguments
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Note, ambiguous, truncated, unreadable
from refraction.parser.origin import Form, Place
from refraction.parser.structured.names import settle_name
from refraction.providers import PROVIDERS, USUAL, declared
from refraction.providers.fields import Fields, field_at, fields_of, text_at
from refraction.providers.mistral import derived_id

NAME_KEYS = (
    *("name", "tool", "tool_name", "toolName", "function", "function_name", "functionName", "recipient_name"),
    *("func_name", "action", "api", "api_name"),
)
_USUAL_ARGUMENTS, _ID_KEYS = declared("argument_keys"), declared("id_keys")
_BESIDE_HOLDERS = (*_USUAL_ARGUMENTS, "parameters")
ARGUMENT_KEYS = (
    *(*_BESIDE_HOLDERS, "params", "tool_input", "tool_args", "tool_arguments", "tool_kwargs"),
    *("action_input", "function_args", "kwargs", "inputs"),
)
_OTHER_KEYS = ("label", "type", "index", "status", "step", "error", "meta", "_meta", "namespace")
ENVELOPE_KEYS = frozenset((*_ID_KEYS, *_OTHER_KEYS))
_CALL_KEYS = frozenset({"name", "arguments", "args", "parameters", "id", "label", "type"})
NARROWING = frozenset({"filter", "filters", "where", "condition", "only", "except", "exclude", "limit", "dry"})

_HOLDERS, _MODULES, _BARE_KEYS = declared("call_holders"), declared("modules"), declared("bare_keys")
_SHARERS = [provider for provider in PROVIDERS.values() if provider.owns_call is not USUAL.owns_call]
INVALID_TYPES = declared("invalid_types")
_TYPES = declared("call_types") | INVALID_TYPES
_PARALLEL = frozenset({"multi_tool_use.parallel", "multi_tool_use_parallel", "multi_tool_use", "parallel"})


def form_of(node: Any, provider: str = "plain") -> Form | None:
    """Where this object keeps a call's parts, if it is a call. `provider` is that of the message around it."""
    if not (fields := fields_of(node)):
        return None
    kind = text_at(fields, "type")
    inside: Path = ()
    inner = fields
    for key in filter(fields.__contains__, _HOLDERS):
        owner = _HOLDERS[key]
        if (not owner.method or fields.get("method") == owner.method) and (held := fields_of(fields[key])):
            inside, inner = (key,), held
            provider = next((one for one in _SHARERS if one.owns_call(fields)), owner).name
            break
    else:
        if kind in _TYPES:
            provider = _TYPES[kind].name
        elif type(node) is not dict:
            module = type(node).__module__
            provider = next((owner.name for prefix, owner in _MODULES.items() if module.startswith(prefix)), provider)
    for name in filter(inner.__contains__, NAME_KEYS):
        if isinstance(inner[name], str):
            break
    else:
        if not inside and kind not in _TYPES:
            return None
        name = "name"
    arguments = _first_key(inner, ARGUMENT_KEYS)
    if provider == "plain" and arguments in _BARE_KEYS and "id" in fields:
        provider = _BARE_KEYS[arguments].name
    beside = _first_key(fields, _BESIDE_HOLDERS) if inside and arguments is None else None
    at = (beside,) if beside else (*inside, arguments or PROVIDERS[provider].argument_keys[0])
    if id_key := _first_key(inner, _ID_KEYS):
        return Form(provider, (*inside, name), at, (*inside, id_key))
    outer_key = _first_key(fields, _ID_KEYS) if inside else None
    return Form(provider, (*inside, name), at, (outer_key,) if outer_key else ())


def _first_key(fields: Fields, keys: Iterable[str]) -> str | None:
    return next(filter(fields.__contains__, keys), None)


def has_arguments(node: Any, form: Form) -> bool:
    return form.arguments[-1] in fields_of(field_at(node, form.arguments[:-1]))


def says_only_a_call(node: Fields) -> bool:
    given = node.get("arguments") if "arguments" in node else node.get("args") or node.get("parameters")
    return "name" in node and node.keys() <= _CALL_KEYS and type(given) is not list


def is_ordinary(node: Any) -> bool:
    """Whether it is a call that needs no plan around it to be understood."""
    form = form_of(node)
    given = field_at(node, form.arguments) if form else []
    return isinstance(given, dict | None) or (isinstance(given, str) and ("{" in given[:20] or not given.strip()))


def is_definition(fields: Fields) -> bool:
    """Whether the object that holds a tool's name describes the tool instead of calling it."""
    if "input_schema" in fields or "inputSchema" in fields:
        return True
    return "description" in fields and "properties" in fields_of(fields.get("parameters"))


def holder_of(node: Any, form: Form) -> Fields:
    return fields_of(field_at(node, form.name[:-1]))


def read_object(node: Any, form: Form, path: Path, reading: Reading) -> list[Draft]:
    """The call that an object holds, or the several that it packs."""
    draft = _read_call(node, form, reading)
    draft.place = Place(path, form, as_written=not draft.notes)
    draft.is_parallel = form.provider != "plain" and (len(form.name) > 1 or len(path) > 1 or "type" in fields_of(node))
    uses = draft.arguments.get("tool_uses")
    if draft.name.removeprefix("functions.") not in _PARALLEL or draft.name in reading.lookup.catalog or not uses:
        return [draft]
    if not isinstance(uses, list) or len(draft.arguments) > 1:
        return [draft.block(unreadable("a parallel call holds something other than a list of calls"))]
    reading.check_count(len(uses))
    return [_unpacked(use, number, draft, reading) for number, use in enumerate(uses, 1)]


def stub_of(node: Any, form: Form, path: Path, reading: Reading) -> Draft:
    """A call's name and id alone."""
    name, call_id = _as_text(field_at(node, form.name)), _as_text(field_at(node, form.id)) if form.id else None
    return _qualified(Draft(name or "", id=call_id, place=Place(path, form)), node, form, reading)


def _unpacked(use: Any, number: int, pack: Draft, reading: Reading) -> Draft:
    form = form_of(use)
    draft = _read_call(use, form, reading) if form else Draft().block(unreadable("a packed call names no tool"))
    draft.id = pack.id and derived_id(pack.id, f"_{number}")
    draft.notes += [*pack.notes, Note(Signal.OTHER_NOTATION, f"the call was unpacked from `{pack.name}`")]
    draft.place = pack.place._replace(as_written=False, pack_id=pack.id or "")
    return draft.block(pack.fault, pack.raw)


def _read_call(node: Any, form: Form, reading: Reading) -> Draft:
    return _qualified(_read_bare_call(node, form, reading), node, form, reading)


def _qualified(draft: Draft, node: Any, form: Form, reading: Reading) -> Draft:
    key = PROVIDERS[form.provider].namespace_key
    if key and draft.name and (namespace := text_at(node, key)):
        draft.name = reading.lookup.qualified(namespace, draft.name)
    return draft


def _read_bare_call(node: Any, form: Form, reading: Reading) -> Draft:
    fields, provider = fields_of(node), PROVIDERS[form.provider]
    name, given = field_at(fields, form.name), field_at(fields, form.arguments)
    draft = Draft(_as_text(name) or "", label=_as_text(fields.get("label")))
    draft.id = _as_text(field_at(fields, form.id)) if form.id else None
    raw = given if isinstance(given, str) else ""
    if not draft.name:
        return draft.block(unreadable("the call names no tool"), raw)
    holder = field_at(node, form.name[:-1])
    inner = fields_of(holder)
    if is_definition(inner):
        return draft.block(unreadable("this is a tool's definition, not a call to it"))
    if any(map(inner.get, provider.unfinished_keys)) or text_at(fields, "status") in provider.unfinished:
        return draft.block(truncated("the provider marks the call as unfinished"), raw)
    read_arguments(draft, given, reading)
    if (kind := text_at(fields, "type")) in INVALID_TYPES:
        draft.note(Signal.OTHER_NOTATION, f"the call was taken from `{kind}s`")
    if form.name[-1] not in ("name", "tool_name") or form.arguments[-1] not in _USUAL_ARGUMENTS:
        draft.note(Signal.OTHER_NOTATION, f"`{form.name[-1]}` and `{form.arguments[-1]}` were read as a call")
    if isinstance(holder, dict) and len(holder) > 1 and not draft.fault and provider.has_stray_keys:
        _read_stray_keys(draft, holder, form, reading)
    if draft.name not in reading.lookup.catalog and not draft.fault:
        settle_name(draft, reading)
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
