"""Writing a call into an object of a provider's form."""

import json
from collections.abc import Mapping
from typing import Any

from refraction.messages.events import Form
from refraction.messages.fields import field_at, fields_of, with_field
from refraction.messages.provider import Provider, json_text
from refraction.messages.providers import PROVIDERS
from refraction.model.calls import Step
from refraction.parser.native.outputs import Output
from refraction.parser.origin import Place

UNNAMED = "unknown"
"""Providers refuse a call with no name in their history."""


def write_object(node: Any, form: Form, output: Output) -> Any:
    """A copy of a call object that says what the output does."""
    call, given = output.call, field_at(node, form.arguments)
    provider = PROVIDERS[form.provider]
    if provider.is_set_aside(node):
        return _new_call(call, provider)
    takes_object = provider.holds_object(node)
    if output.keeps_its_bytes and not (takes_object and given is not None and not isinstance(given, Mapping)):
        return node
    as_text = not takes_object and (isinstance(given, str) or (given is None and form.provider != "plain"))
    node = _without_moved_keys(node, form, output.step)
    is_packed = output.place.pack_id is not None  # there a name has a namespace, which a call's own may not
    node = with_field(node, form.name, (call.name.removeprefix("functions.") if is_packed else call.name) or UNNAMED)
    node = _in_namespace(node, provider, output)
    if output.is_blocked or not as_text or not _says(given, call):
        node = with_field(node, form.arguments, json_text(call.arguments) if as_text else call.arguments)
    holder = fields_of(field_at(node, form.arguments[:-1]))
    for stale, value in (("parsed_arguments", None), ("partial_json", json_text(call.arguments) if as_text else "")):
        if stale in holder:
            node = with_field(node, (*form.arguments[:-1], stale), value)
    if call.label != output.step.label and (form.provider == "plain" or "label" in fields_of(node)):
        node = with_field(node, ("label",), call.label)
    if form.id and call.id and call.id != output.written_id:
        node = provider.with_id(node, form, call.id, output.written_id)
    return node


def _in_namespace(node: Any, provider: Provider, output: Output) -> Any:
    name = output.call.name
    return provider.with_namespace(node, name, output.namespaces, is_renamed=name != output.step.name)


def _says(given: Any, call: Step) -> bool:
    """Whether the text of the arguments needs no change, as when only the name was repaired."""
    try:
        return json_text(json.loads(given)) == json_text(call.arguments)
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
    provider = place.provider
    calls = [_in_namespace(_new_call(output.call, provider), provider, output) for output in outputs]
    return provider.add_calls(native, place.message, place.path, calls)


def _new_call(call: Step, provider: Provider) -> Any:
    return provider.new_call(call.id, call.name or UNNAMED, provider.written(call.arguments))
