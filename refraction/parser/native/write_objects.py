"""Writing a call into an object of a provider's form."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter

from refraction.model.calls import Step
from refraction.model.memory import as_data
from refraction.model.values import Path
from refraction.parser.native.outputs import Output
from refraction.parser.origin import Form, Place
from refraction.parser.structured.objects import INVALID_TYPES
from refraction.providers import PROVIDERS, declared
from refraction.providers.fields import field_at, fields_of, text_at, with_field
from refraction.providers.provider import Provider

UNNAMED = "unknown"
"""Providers refuse a call with no name in their history."""

_CHUNK_TYPES, _FINISHED = declared("chunk_types"), tuple(declared("finished"))
_STOPS_FOR_CALLS = {key: owner.stop_for_calls for key, owner in declared("stop_keys").items() if owner.stop_for_calls}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_serialisable)


def _serialisable(value: Any) -> Any:
    """A value resolved from the memory may be a record, a date or the like."""
    data = as_data(value)
    return str(value) if data is value else data


def write_object(node: Any, form: Form, output: Output) -> Any:
    """A copy of a call object that says what the output does."""
    call, given = output.call, field_at(node, form.arguments)
    provider, kind = PROVIDERS[form.provider], text_at(node, "type")
    takes_object = provider.takes_object and kind not in _CHUNK_TYPES
    is_invalid = any(key in fields_of(node) for key in provider.invalid_keys)
    is_refused = is_invalid or (takes_object and given is not None and not isinstance(given, Mapping))
    if output.keeps_its_bytes and not is_refused:
        return node
    if is_invalid or kind in INVALID_TYPES:
        return _new_call(call, INVALID_TYPES.get(kind, provider))
    as_text = not takes_object and (isinstance(given, str) or (given is None and form.provider != "plain"))
    node = _without_moved_keys(node, form, output.step)
    is_packed = output.place.pack_id is not None  # there a name has a namespace, which a call's own may not
    node = with_field(node, form.name, (call.name.removeprefix("functions.") if is_packed else call.name) or UNNAMED)
    node = _in_namespace(node, provider, output)
    if output.is_blocked or not as_text or not _says(given, call):
        node = with_field(node, form.arguments, as_json(call.arguments) if as_text else call.arguments)
    holder = fields_of(field_at(node, form.arguments[:-1]))
    for stale, value in (("parsed_arguments", None), ("partial_json", as_json(call.arguments) if as_text else "")):
        if stale in holder:
            node = with_field(node, (*form.arguments[:-1], stale), value)
    if call.label != output.step.label and (form.provider == "plain" or "label" in fields_of(node)):
        node = with_field(node, ("label",), call.label)
    if form.id and call.id and call.id != output.written_id:
        node = with_field(node, form.id, call.id)
        if (key := provider.item_id) and form.id != (key,) and (item_id := text_at(node, key)):
            node = with_field(node, (key,), f"{item_id}_{call.id.removeprefix(f'{output.written_id}_')}")
    return node


def _in_namespace(node: Any, provider: Provider, output: Output) -> Any:
    """A provider that has namespaces takes a call's apart from its name."""
    if not (key := provider.namespace_key):
        return node
    name, written = output.call.name, text_at(node, key)
    stays = name.startswith(f"{written}.") or not output.namespaces or name == output.step.name
    namespace = output.namespaces.get(name) or (written if stays else "")
    if namespace != written:
        node = with_field(node, (key,), namespace or None)
    return with_field(node, ("name",), name.removeprefix(f"{namespace}.")) if namespace and name else node


def _says(given: Any, call: Step) -> bool:
    """Whether the text of the arguments needs no change, as when only the name was repaired."""
    try:
        return as_json(json.loads(given)) == as_json(call.arguments)
    except (TypeError, ValueError, RecursionError):
        return False


def _without_moved_keys(node: Any, form: Form, step: Step) -> Any:
    holder, given = field_at(node, form.name[:-1]), field_at(node, form.arguments)
    if not isinstance(holder, dict) or isinstance(given, str):
        return node
    moved = step.arguments.keys() - fields_of(given).keys() - {form.name[-1], form.arguments[-1], "id", "type"}
    return with_field(node, form.name[:-1], {key: value for key, value in holder.items() if key not in moved})


def append_calls(native: Any, place: Place, outputs: list[Output]) -> Any:
    """Add calls to the message whose text is at this place."""
    message, provider = place.message, place.provider
    path = provider.new_calls_at(message, place.path)
    if provider.nulls_empty_text and field_at(native, (*message, "content")) == "":
        native = with_field(native, (*message, "content"), None)
    owner, items = field_at(native, path[:-1]), field_at(native, path) or []
    if isinstance(items, str):
        items = [{"type": "text", "text": items}]
    gone = next((fields for fields in map(fields_of, items) if fields.get("text") == ""), {})
    items = [item for item in items if fields_of(item).get("text") != ""]
    calls = [_in_namespace(_new_call(output.call, provider), provider, output) for output in outputs]
    calls[:1] = [provider.lifted(call, gone) for call in calls[:1]]
    added = [_typed_like(owner, path[-1:], call) for call in calls]
    native = with_field(native, path, [*items, *added])
    for end in range(len(message) + 1):
        for key, reason in _STOPS_FOR_CALLS.items():
            if field_at(native, (*message[:end], key)) in _FINISHED:
                native = with_field(native, (*message[:end], key), reason)
    return native


def _new_call(call: Step, provider: Provider) -> Any:
    arguments = call.arguments if provider.takes_object else as_json(call.arguments)
    return provider.new_call(call.id, call.name or UNNAMED, arguments)


def _typed_like(owner: Any, field: Path, item: dict[str, Any]) -> Any:
    """The item as the SDK's own class, if its list belongs to an SDK object."""
    if isinstance(owner, BaseModel) and field and (declared := type(owner).model_fields.get(str(field[0]))):
        annotation: Any = declared.annotation
        with suppress(ValueError, TypeError):
            return TypeAdapter(annotation).validate_python([item])[0]
    return item
