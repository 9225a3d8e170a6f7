"""From whatever stands for a call's arguments to one object of them."""

import re
from collections.abc import Mapping
from typing import Any

from refraction.catalog.schema import ANYTHING, Schema
from refraction.catalog.tool import Tool
from refraction.model.fixes import Signal
from refraction.model.names import fold
from refraction.model.values import Json, canonical, type_name
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, Note, ambiguous, duplicate_key, unreadable
from refraction.parser.syntaxes import BARRED
from refraction.parser.values.literals import SLIPPED_BRACKET, read_values, unescaped_json
from refraction.parser.values.plain import Copier

_MAX_ENCODINGS = 4
_FENCED = re.compile(r"```\w*+\s(.*)```", re.DOTALL)
_TOKEN = rf"(?:{BARRED}|</?\|?[\w:|]{{1,30}}>|\[/?[A-Z_]{{4,20}}\])"
_IN_TOKENS = re.compile(rf"(?:{_TOKEN}\s*+){{0,4}}+(\{{.*\}})(?:\s*+{_TOKEN}){{0,4}}+", re.DOTALL)


def read_arguments(draft: Draft, given: Any, reading: Reading) -> None:
    """Fill a draft from an object, or from the text of one."""
    try:
        if isinstance(given, Mapping):
            draft.arguments = given if type(given) is dict else dict(given)
        elif isinstance(given, str):
            draft.arguments = _decode(draft, given, reading)
            check_slip(draft, reading)
        elif isinstance(given, list | tuple):
            if values := Copier(reading.limits).copy(given):
                bind_positional(draft, values, reading)
            else:
                _note_empty(draft, reading)
        elif given is not None:
            raise unreadable(f"the arguments are of type {type(given).__name__}, not an object")
    except Fault as fault:
        draft.block(fault, given if isinstance(given, str) else "")


def _decode(draft: Draft, text: str, reading: Reading) -> dict[str, Json]:
    for _ in range(_MAX_ENCODINGS):
        text = _unwrap(draft, text.strip())
        if text in ("", "null", "None", "[]"):
            _note_empty(draft, reading)
            return {}
        if text[0] not in "{[\"'":
            break
        values, notes = read_values(text, reading.limits.depth)
        draft.notes += notes
        value = _one_of(draft, values, reading) if len(values) > 1 else values[0]
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            draft.note(Signal.PLAIN_IN_CONTEXT, "the arguments were taken out of a list of one")
            return value[0]
        if isinstance(value, dict):
            return value
        if not isinstance(value, str):
            break
        draft.note(Signal.OTHER_NOTATION, "the arguments were encoded as JSON more than once")
        text = value
    raise unreadable("the arguments are not a JSON object")


def _unwrap(draft: Draft, text: str) -> str:
    if unescaped := unescaped_json(text):
        draft.note(Signal.OTHER_NOTATION, "the arguments' quotes were all escaped once too often")
        return unescaped
    if fenced := _FENCED.fullmatch(text):
        draft.note(Signal.OTHER_NOTATION, "the arguments were taken out of a code fence")
        return fenced[1].strip()
    if (text[:1], text[-1:]) != ("{", "}") and (wrapped := _IN_TOKENS.fullmatch(text)):
        draft.note(Signal.OTHER_NOTATION, "a control token around the arguments was left out")
        return wrapped[1]
    return text


def _one_of(draft: Draft, values: list[Json], reading: Reading) -> Json:
    """Streaming can echo the object, or put an empty one before it."""
    values = Copier(reading.limits).copy(values, 0)
    filled = values[1:] if values[0] == {} else values
    if len(set(map(canonical, filled))) > 1:
        raise ambiguous("the arguments are several different objects in a row")
    draft.note(Signal.OTHER_NOTATION, "the arguments were sent as several objects that say the same, and are read once")
    return filled[0]


def _note_empty(draft: Draft, reading: Reading) -> None:
    tool = reading.lookup.near(draft.name)
    if tool and not tool.input.properties and not tool.input.extras:
        draft.note(Signal.OTHER_NOTATION, "the arguments are empty, and the tool takes none")
    else:
        draft.note(Signal.TWO_READINGS, "the arguments are empty: either none were meant, or they were lost")


def check_slip(draft: Draft, reading: Reading) -> None:
    """Refuse a supplied bracket if the schema suggests that it belongs earlier."""
    if SLIPPED_BRACKET not in draft.notes or not (tool := reading.lookup.near(draft.name)):
        return
    value: Json = draft.arguments
    schema, free = tool.input, set[str]()
    while isinstance(value, dict) and value:
        last = next(reversed(value))
        if last in free:
            raise ambiguous(f"a bracket is missing, and `{last}` could stand inside or outside it")
        free |= schema.properties.keys() - value.keys()
        value, schema = value[last], schema.properties.get(last, ANYTHING)


def bind_positional(draft: Draft, values: list[Json], reading: Reading) -> None:
    """Put values that have no names in front of the draft's named arguments."""
    tool = reading.lookup.near(draft.name)
    if len(values) == 1 and isinstance(values[0], dict) and _is_argument_map(values[0], tool, draft):
        named = values[0]
        draft.note(Signal.OTHER_NOTATION, "the one object passed was read as the arguments")
    elif tool is None:
        raise unreadable("the arguments have no names, and no tool of this name gives their order")
    else:
        parameters = tool.input.properties
        if len(values) > len(parameters):
            raise unreadable(f"{len(values)} arguments have no names, and the tool takes {len(parameters)}")
        named = dict(zip(parameters, Copier(reading.limits).copy(values), strict=False))
        draft.notes.append(_positional_note(named, tool, reading.lookup.known(draft.name) is tool))
    for key in named:
        if key in draft.arguments:
            raise duplicate_key(key)
    draft.arguments = {**named, **draft.arguments}


def _is_argument_map(value: dict[str, Json], tool: Tool | None, draft: Draft) -> bool:
    first = next(iter(tool.input.properties.values()), None) if tool else None
    if tool is None or first is None or (first.types and "object" not in first.types):
        return True
    declared = set(map(fold, tool.input.properties))
    if not value or not all(fold(key) in declared for key in value):
        return False
    if next(iter(tool.input.properties)) not in value or value.keys() <= first.properties.keys():
        draft.note(Signal.TWO_READINGS, "the one object passed could also be the value of the first parameter")
    return True


def _positional_note(named: dict[str, Json], tool: Tool, is_named_tool: bool) -> Note:
    parameters = tool.input.properties
    reason = f"arguments without names were given to {', '.join(f'`{key}`' for key in named)}, in the declared order"
    # A signature puts its required parameters first, so the model may have had another order in mind.
    skips_required = any(key not in tool.input.required for key in named) and not named.keys() >= {*tool.input.required}
    if not is_named_tool or skips_required or not all(_fits(parameters[key], named[key]) for key in named):
        return Note(Signal.TWO_READINGS, reason)
    return Note(Signal.OTHER_NOTATION if len(parameters) == 1 else Signal.PLAIN_IN_CONTEXT, reason)


def _fits(schema: Schema, value: Json) -> bool:
    kind = type_name(value)
    if not schema.types or value is None or (kind == "string" and value.startswith("$") and value.endswith("$")):
        return True
    return kind in schema.types or (kind == "integer" and "number" in schema.types) or schema.accepts(value)
