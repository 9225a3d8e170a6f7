"""Writing calls back into the text that held them, each in its own style."""

import re
from contextlib import suppress
from typing import Any

from refraction.messages.dispatch import form_of
from refraction.messages.fields import field_at
from refraction.messages.provider import json_text
from refraction.model.calls import Step
from refraction.parser.faults import Fault
from refraction.parser.native.outputs import Output
from refraction.parser.native.write_objects import write_object
from refraction.parser.origin import Place, Wording
from refraction.parser.show import show_arguments, show_call, show_literal
from refraction.parser.text import markers
from refraction.parser.values.literals import read_literal

_GONE = "\0"
_AROUND = rf"(?:{markers.OPEN}|```\w*+|\[)\s*+\0[\s\0,;]*+(?:{markers.CLOSE}|```|\])?"
_MARKUP = re.compile(r"</|<(?:\w++:)?(?:param|arg)|<!\[|\A\s|\s\Z")
_PLACEHOLDER = re.compile(r"\{(key|value)\}")


def write_text(source: Any, slots: list[tuple[Place, list[Output]]]) -> str:
    """One text of the source, given all its slots."""
    text = _text_of(source, slots[0][0])
    parts, position = [], 0
    for place, outputs in slots:
        start, end = place.span
        if outputs and all(output.is_blocked and output.place.slot == place.slot for output in outputs):
            continue
        written = [_written(_text_of(source, output.place), output) for output in outputs]
        parts += [text[position:start], place.wording.separator.join(written)]
        position = end
    return "".join(parts) + text[position:]


def _text_of(source: Any, place: Place) -> str:
    text = field_at(source, place.path)
    return text if isinstance(text, str) else str(text.decode())


def _written(text: str, output: Output) -> str:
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


def _as_object(original: str, output: Output) -> object:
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
    from refraction.parser.text.pieces import is_glue  # late, since its patterns are slow to compile

    edges = [0, *(edge for span in spans for edge in span), len(text)]
    text = _GONE.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    for _ in range(3):  # a list, in a fence, in a tag
        text = re.sub(_AROUND, _GONE, text)
    text = text.replace(_GONE, "").strip()
    return "" if is_glue(text) else text
