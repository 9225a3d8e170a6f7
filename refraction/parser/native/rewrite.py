"""The output calls, and the error replies to blocked ones, in the input's own shape."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from refraction.messages.dispatch import form_of
from refraction.messages.fields import field_at, text_at, with_field
from refraction.messages.provider import Blocked, Provider
from refraction.model.calls import Call
from refraction.model.references import Syntax, bare
from refraction.model.values import Path, grouped, strings
from refraction.parser.native.outputs import Output, outputs_by_slot
from refraction.parser.native.write_objects import UNNAMED, append_calls, write_object
from refraction.parser.native.write_text import without_calls, write_text
from refraction.parser.origin import Place
from refraction.parser.parsed import Parsed


def to_native(parsed: Parsed, calls: Sequence[Call]) -> Any:
    """A new object like the input, with these calls in it. A blocked call stays as the model wrote it."""
    if (notation := parsed.notation) and not _can_be_lifted(parsed, calls):
        from refraction.parser.native import write_nodes, write_plan  # late, since few inputs are plans

        places = {parsed.origin.place(number).slot for number in range(len(parsed.steps))}
        is_one_plan = len(places) == 1 and all(entry.node for entry in notation.entries)
        if is_one_plan and (plan := write_nodes.write_nodes(parsed, notation, calls)) is not None:
            return plan
        if not any(entry.node for entry in notation.entries) and write_plan.numbers_hold(notation, calls):
            parsed, calls = write_plan.in_own_notation(parsed, notation, calls)
    source = parsed.origin.source()
    slots = outputs_by_slot(parsed, calls)
    outputs = [output for _, group in slots for output in group]
    if slots and slots[0][0].host:
        return _lifted(source, [place for place, _ in slots], outputs)
    by_path = groupby(slots, key=lambda slot: slot[0].path)
    written = {path: _written(source, path, list(group)) for path, group in by_path}
    native = source
    for parent in dict.fromkeys(path[:-1] for path in written if path and isinstance(path[-1], int)):
        items = field_at(source, parent)
        changed = [new for index, item in enumerate(items) for new in written.pop((*parent, index), [item])]
        native = with_field(native, parent, tuple(changed) if isinstance(items, tuple) else changed)
    for path, items in written.items():  # where the input has room for only one call, several make a list
        native = with_field(native, path, items[0] if len(items) == 1 else items)
    copied = [place for place, _ in slots if place.form and len(place.path) > 1]
    for message, provider in {place.message_path: place.provider for place in copied}.items():
        native = with_field(native, message, _settled(field_at(native, message), provider, outputs))
    return native


def _can_be_lifted(parsed: Parsed, calls: Sequence[Call]) -> bool:
    """Steps in a message's text become its calls, unless one reads another, which its client could not run."""
    syntax = Syntax((bare(call.label) for call in calls if call.label), guess=False)
    texts = (text for call in calls for _, text in strings(call.arguments))
    return parsed.origin.place(0).host is not None and not any(map(syntax.find, texts))


def tool_errors(parsed: Parsed, errors: Sequence[tuple[Call, str]]) -> list[Any]:
    """One reply for each of these calls that the model made. An inserted call has nothing to answer."""
    source, replies = parsed.origin.source() if errors else None, []
    for call, error in errors:
        if call.step < len(parsed.steps):
            step, place = parsed.steps[call.step], parsed.origin.place(call.step)
            blocked = Blocked(step.id, step.name or UNNAMED, error, source, place.path, place.message_path, place.form)
            replies.append(place.provider.error_reply(blocked))
    return replies


def _written(source: Any, path: Path, slots: list[tuple[Place, list[Output]]]) -> list[Any]:
    node = field_at(source, path)
    if isinstance(node, bytes | bytearray) and not path:
        return [write_text(source, slots).encode()]
    nodes = [field_at(source, output.place.path) for _, group in slots for output in group]
    if all(isinstance(each, str) for each in (node, *nodes)):
        text = write_text(source, slots)
        is_line = path and "\n" not in node.strip() and text != node
        return list(filter(str.strip, text.split("\n"))) if is_line else [text]
    return [_written_item(source, output) for _, group in slots for output in group]


def _written_item(source: Any, output: Output) -> Any:
    node = field_at(source, output.place.path)
    if output.place.form:
        return write_object(node, output.place.form, output)
    return write_text(source, [(output.place, [output])]) if isinstance(node, str) else node


def _settled(message: Any, provider: Provider, outputs: list[Output]) -> Any:
    """A framework may keep copies of a message's calls, and send those back to the model."""
    message, paths = provider.settled(message)
    by_id = grouped((output.written_id, output) for output in outputs)
    for path in paths:
        if isinstance(copies := field_at(message, path), list):
            message = with_field(message, path, [new for item in copies for new in _copies(item, by_id)])
    return message


def _copies(item: Any, by_id: dict[str | None, list[Output]]) -> list[Any]:
    form = form_of(item)
    if form and form.id and (outputs := by_id.get(text_at(item, *map(str, form.id)))):
        return [write_object(item, form, output) for output in outputs]
    return [item]


def _lifted(source: Any, places: list[Place], outputs: list[Output]) -> Any:
    """Calls that were written in a message's text become calls of that message."""
    native = source
    for path, group in groupby(places, key=lambda place: place.path):
        if spans := [place.span for place in group if place.span[0] < place.span[1]]:
            native = with_field(native, path, without_calls(field_at(source, path), spans))
    return append_calls(native, places[0], outputs)
