"""Writing the output calls, and the error replies to blocked calls, in the input's own shape."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from refraction.messages.dispatch import form_of
from refraction.messages.events import Form
from refraction.messages.fields import field_at, fields_of, text_at, with_field
from refraction.messages.provider import Blocked, Provider, derived_id, json_text
from refraction.messages.providers import PROVIDERS
from refraction.model.calls import Call, Step
from refraction.model.references import Syntax, bare
from refraction.model.values import Path, canonical, grouped, strings
from refraction.parser.faults import Fault
from refraction.parser.literals import read_literal
from refraction.parser.parsed import CallPlace, Parsed, Wording
from refraction.parser.show import show_arguments, show_call, show_literal
from refraction.parser.syntaxes import CALL_CLOSE, CALL_OPEN


class OutputCall(NamedTuple):
    """A call to write, and the call of the input that it is written after: its own, or for an inserted one the next."""

    call: Step
    step: Step
    place: CallPlace
    keeps_its_bytes: bool
    is_blocked: bool = False
    namespaces: Mapping[str, str] = {}

    @property
    def written_id(self) -> str | None:
        """The id that the call at its place has in the input."""
        return self.place.pack_id or self.step.id


def outputs_by_slot(parsed: Parsed, calls: Sequence[Call]) -> list[tuple[CallPlace, list[OutputCall]]]:
    """Each place that held calls, with what it holds now. The places are filled in the running order."""
    count = len(parsed.steps)
    places = [parsed.origin.place(number) for number in range(count)]
    kept = [call for call in calls if call.step < count or call.runnable]  # a blocked insertion was never made
    survivors = {call.step for call in kept}
    slots = [list(numbers) for _, numbers in groupby(range(count), key=lambda number: places[number].slot)]
    shared = {number for numbers in slots if len(numbers) > 1 for number in numbers}
    queue = _outputs(parsed, kept, places, shared)
    filled, namespaces = [], parsed.origin.namespaces
    for numbers in slots:
        batches = [queue.pop() for number in numbers if number in survivors]
        filled.append((places[numbers[0]], [one._replace(namespaces=namespaces) for batch in batches for one in batch]))
    return filled


def _outputs(parsed: Parsed, calls: list[Call], places: list[CallPlace], shared: set[int]) -> list[list[OutputCall]]:
    """For each of the input's calls, last first: the calls inserted before it, and itself."""
    batches: list[list[OutputCall]] = []
    inserted: list[Call] = []
    for call in calls:
        if call.step >= len(places):
            inserted.append(call)
            continue
        step, place = parsed.steps[call.step], places[call.step]
        is_alone = call.step not in shared and place.pack_id is None
        if call.runnable:
            own = OutputCall(call, step, place, is_alone and place.as_written and _is_same(call, step))
        else:
            own = OutputCall(step, step, place, is_alone, is_blocked=True)
        batches.append([*(_beside(new, own) for new in inserted), own])
        inserted = []
    if batches:
        batches[-1] += [_beside(new, batches[-1][-1]) for new in inserted]
    return batches[::-1]


def _beside(call: Call, neighbour: OutputCall) -> OutputCall:
    call_id = call.id or (neighbour.step.id and derived_id(neighbour.step.id, f"_added{call.step}"))
    return OutputCall(call.model_copy(update={"id": call_id}), neighbour.step, neighbour.place, keeps_its_bytes=False)


def _is_same(call: Step, step: Step) -> bool:
    if (call.name, call.label, call.arguments) != (step.name, step.label, step.arguments):
        return False
    return canonical(call.arguments) == canonical(step.arguments)  # to Python, 1 and True are equal


# The whole input


def to_native(parsed: Parsed, calls: Sequence[Call]) -> Any:
    """A new object like the input, with these calls in it. A blocked call stays as the model wrote it."""
    if (notation := parsed.notation) and not _can_be_lifted(parsed, calls):
        from refraction.parser.plans import writing as plans  # late, since few inputs are plans

        places = {parsed.origin.place(number).slot for number in range(len(parsed.steps))}
        is_one_plan = len(places) == 1 and all(entry.node for entry in notation.entries)
        if is_one_plan and (plan := plans.write_nodes(parsed, notation, calls)) is not None:
            return plan
        if not any(entry.node for entry in notation.entries) and plans.numbers_hold(notation, calls):
            parsed, calls = plans.in_own_notation(parsed, notation, calls)
    source = parsed.origin.source()
    slots = outputs_by_slot(parsed, calls)
    outputs = [output for _, group in slots for output in group]
    if slots and slots[0][0].host:
        return _lifted(source, [place for place, _ in slots], outputs)
    by_path = groupby(slots, key=lambda slot: slot[0].path)
    written = {path: _written_at(source, path, list(group)) for path, group in by_path}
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
    """Whether the steps can become native calls.

    Steps in a message's text become its calls, unless one reads another, which its client could not run.
    """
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


def _written_at(source: Any, path: Path, slots: list[tuple[CallPlace, list[OutputCall]]]) -> list[Any]:
    node = field_at(source, path)
    if isinstance(node, bytes | bytearray) and not path:
        return [write_text(source, slots).encode()]
    nodes = [field_at(source, output.place.path) for _, group in slots for output in group]
    if all(isinstance(each, str) for each in (node, *nodes)):
        text = write_text(source, slots)
        is_line = path and "\n" not in node.strip() and text != node
        return list(filter(str.strip, text.split("\n"))) if is_line else [text]
    return [_written_item(source, output) for _, group in slots for output in group]


def _written_item(source: Any, output: OutputCall) -> Any:
    node = field_at(source, output.place.path)
    if output.place.form:
        return write_object(node, output.place.form, output)
    return write_text(source, [(output.place, [output])]) if isinstance(node, str) else node


def _settled(message: Any, provider: Provider, outputs: list[OutputCall]) -> Any:
    """Bring a message's other fields in line with its calls.

    A framework may keep copies of a message's calls, and send those back to the model.
    """
    message, paths = provider.settled(message)
    by_id = grouped((output.written_id, output) for output in outputs)
    for path in paths:
        if isinstance(copies := field_at(message, path), list):
            message = with_field(message, path, [new for item in copies for new in _copies(item, by_id)])
    return message


def _copies(item: Any, by_id: dict[str | None, list[OutputCall]]) -> list[Any]:
    form = form_of(item)
    if form and form.id and (outputs := by_id.get(text_at(item, *map(str, form.id)))):
        return [write_object(item, form, output) for output in outputs]
    return [item]


def _lifted(source: Any, places: list[CallPlace], outputs: list[OutputCall]) -> Any:
    """Turn the calls that were written in a message's text into calls of that message."""
    native = source
    for path, group in groupby(places, key=lambda place: place.path):
        if spans := [place.span for place in group if place.span[0] < place.span[1]]:
            native = with_field(native, path, without_calls(field_at(source, path), spans))
    return append_calls(native, places[0], outputs)


# Call objects


UNNAMED = "unknown"
"""Providers refuse a call with no name in their history."""


def write_object(node: Any, form: Form, output: OutputCall) -> Any:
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


def _in_namespace(node: Any, provider: Provider, output: OutputCall) -> Any:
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


def append_calls(native: Any, place: CallPlace, outputs: list[OutputCall]) -> Any:
    """Add calls to the message whose text is at this place."""
    provider = place.provider
    calls = [_in_namespace(_new_call(output.call, provider), provider, output) for output in outputs]
    return provider.add_calls(native, place.message, place.path, calls)


def _new_call(call: Step, provider: Provider) -> Any:
    return provider.new_call(call.id, call.name or UNNAMED, provider.written(call.arguments))


# Calls in text, each in the style that it was written in


_GONE = "\0"
_AROUND = rf"(?:{CALL_OPEN}|```\w*+|\[)\s*+\0[\s\0,;]*+(?:{CALL_CLOSE}|```|\])?"
_MARKUP = re.compile(r"</|<(?:\w++:)?(?:param|arg)|<!\[|\A\s|\s\Z")
_PLACEHOLDER = re.compile(r"\{(key|value)\}")


def write_text(source: Any, slots: list[tuple[CallPlace, list[OutputCall]]]) -> str:
    """Rewrite one text of the input, given all its slots."""
    text = _text_of(source, slots[0][0])
    parts, position = [], 0
    for place, outputs in slots:
        start, end = place.span
        if outputs and all(output.is_blocked and output.place.slot == place.slot for output in outputs):
            continue
        written = [_call_text(_text_of(source, output.place), output) for output in outputs]
        parts += [text[position:start], place.wording.separator.join(written)]
        position = end
    return "".join(parts) + text[position:]


def _text_of(source: Any, place: CallPlace) -> str:
    text = field_at(source, place.path)
    return text if isinstance(text, str) else str(text.decode())


def _call_text(text: str, output: OutputCall) -> str:
    call, wording = output.call, output.place.wording
    original = text[slice(*output.place.span)]
    if output.keeps_its_bytes and original:
        return original
    if wording.style == "python":
        return show_call(call)
    if wording.style == "step":
        return _as_step(call, wording)
    if wording.style == "object":
        return json_text(_as_object(original, output))
    if wording.style == "json":
        arguments = json_text(call.arguments)
    else:
        arguments = "".join(_parameter(wording.parameter, key, value) for key, value in call.arguments.items())
    return f"{wording.head}{call.name}{wording.middle}{arguments}{wording.tail.replace('{name}', call.name)}"


def _as_step(call: Step, wording: Wording) -> str:
    values = [*call.arguments.values()]
    if wording.parameter and wording.middle == "[" and len(values) == 1 and isinstance(values[0], str):
        arguments = values[0]
    else:
        arguments = ", ".join(map(show_literal, values)) if wording.parameter else show_arguments(call.arguments)
    head, tail = (part.replace("{label}", call.label or "") for part in (wording.head, wording.tail))
    return f"{head}{call.name}{wording.middle}{arguments}{tail}"


def _as_object(original: str, output: OutputCall) -> object:
    node = None
    with suppress(Fault):
        node = read_literal(original)
    if form := form_of(node):
        return write_object(node, form, output)
    named = output.call.model_dump(include={"name", "label", "id"}, exclude_none=True)
    return named | {"arguments": output.call.arguments}


def _parameter(template: str, key: str, value: object) -> str:
    text = value if isinstance(value, str) else json_text(value)
    if _MARKUP.search(text) and "]]>" not in text:
        text = f"<![CDATA[{text}]]>"
    return _PLACEHOLDER.sub(lambda match: key if match[1] == "key" else text, template)


def without_calls(text: str, spans: list[tuple[int, int]]) -> str:
    """The prose that is left when the calls, and the tags or fences around them, are taken out."""
    from refraction.parser.text.pieces import is_punctuation  # late, since its patterns are slow to compile

    edges = [0, *(edge for span in spans for edge in span), len(text)]
    text = _GONE.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    for _ in range(3):  # a list, in a fence, in a tag
        text = re.sub(_AROUND, _GONE, text)
    text = text.replace(_GONE, "").strip()
    return "" if is_punctuation(text) else text
