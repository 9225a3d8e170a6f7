"""Reading a call's arguments, however they were given: as an object, as the text of one, or by position."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations, permutations
from typing import Any, NamedTuple, TypeAlias

from refraction.catalog.media import output_suits, value_suits
from refraction.catalog.schema import ANYTHING, Schema
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.names import fold
from refraction.model.values import Json, Path, canonical, type_name
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, ambiguous, duplicate_key, unreadable
from refraction.parser.literals import NUMBER, SLIPPED_BRACKET, Copier, read_values, unescaped_json
from refraction.parser.syntaxes import BARRED

EMPTY_ARGUMENTS = Note(Signal.TWO_READINGS, "the arguments are empty: either none were meant, or they were lost")

_MAX_ENCODINGS = 4
_MAX_SURPLUS = 3
_FENCED = lazy_pattern(r"```\w*+\s(.*)```", re.DOTALL)
_TOKEN = rf"(?:{BARRED}|</?\|?[\w:|]{{1,30}}>|\[/?[A-Z_]{{4,20}}\])"
_IN_TOKENS = lazy_pattern(rf"(?:{_TOKEN}\s*+){{0,4}}+(\{{.*\}})(?:\s*+{_TOKEN}){{0,4}}+", re.DOTALL)


def read_arguments(draft: Draft, given: Any, state: ParseState) -> None:
    """Fill a draft from an object, or from the text of one."""
    try:
        if isinstance(given, Mapping):
            draft.arguments = given if type(given) is dict else dict(given)
        elif isinstance(given, str):
            draft.arguments = _decode(draft, given, state)
            check_slip(draft, state)
        elif isinstance(given, list | tuple):
            if values := Copier(state.limits).copy(given):
                bind_positional(draft, values, state)
            else:
                _note_empty(draft, state)
        elif given is not None:
            raise unreadable(f"the arguments are of type {type(given).__name__}, not an object")
    except Fault as fault:
        draft.block(fault, given if isinstance(given, str) else "")


def _decode(draft: Draft, text: str, state: ParseState) -> dict[str, Json]:
    for _ in range(_MAX_ENCODINGS):
        text = _unwrap(draft, text.strip())
        if text in ("", "null", "None", "[]"):
            _note_empty(draft, state)
            return {}
        if text[0] not in "{[\"'":
            break
        values, notes = read_values(text, state.limits.depth)
        draft.notes += notes
        value = _one_of(draft, values, state) if len(values) > 1 else values[0]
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


def _one_of(draft: Draft, values: list[Json], state: ParseState) -> Json:
    """Return the one object among several values. Streaming can echo the object, or put an empty one before it."""
    values = Copier(state.limits).copy(values, 0)
    filled = values[1:] if values[0] == {} else values
    if len(set(map(canonical, filled))) > 1:
        raise ambiguous("the arguments are several different objects in a row")
    draft.note(Signal.OTHER_NOTATION, "the arguments were sent as several objects that say the same, and are read once")
    return filled[0]


def _note_empty(draft: Draft, state: ParseState) -> None:
    tool = state.lookup.near(draft.name)
    if tool and not tool.input.properties and not tool.input.extras:
        draft.note(Signal.OTHER_NOTATION, "the arguments are empty, and the tool takes none")
    else:
        draft.notes.append(EMPTY_ARGUMENTS)


def check_slip(draft: Draft, state: ParseState) -> None:
    """Refuse a supplied bracket if the schema suggests that it belongs earlier."""
    if SLIPPED_BRACKET not in draft.notes or not (tool := state.lookup.near(draft.name)):
        return
    value: Json = draft.arguments
    schema, free = tool.input, set[str]()
    while isinstance(value, dict) and value:
        last = next(reversed(value))
        if last in free:
            raise ambiguous(f"a bracket is missing, and `{last}` could stand inside or outside it")
        free |= schema.properties.keys() - value.keys()
        value, schema = value[last], schema.properties.get(last, ANYTHING)


# Values without names


Sources: TypeAlias = Mapping[str, tuple[Tool | None, Path]]
"""The texts that are references, each with the tool and the keys that it reads, as far as those are known."""
_NO_SOURCES: Sources = {}

_MAX_ORDERED = 5


class Binding(NamedTuple):
    places: dict[str, int]
    """For each parameter that gets a value, that value's place."""
    fits: bool
    is_reordered: bool = False


def bind_positional(
    draft: Draft, values: list[Json], state: ParseState, sources: Sources = _NO_SOURCES, *, is_step: bool = False
) -> None:
    """Put values that have no names in front of the draft's named arguments, or in a plan's step around them."""
    tool = state.lookup.near(draft.name)
    if len(values) == 1 and isinstance(values[0], dict) and _is_argument_map(values[0], tool, draft):
        named = values[0]
        draft.note(Signal.OTHER_NOTATION, "the one object passed was read as the arguments")
    elif tool is None and is_step:
        named = {f"arg{place}": value for place, value in enumerate(values)}
    elif tool is None:
        raise unreadable("the arguments have no names, and no tool of this name gives their order")
    else:
        parameters = [name for name in tool.input.properties if not (is_step and name in draft.arguments)]
        # A value that is left over gets a name that the tool refuses, so that dropping it is an edit of its own.
        if len(values) > len(parameters) + (0 if tool.input.extras or not parameters else _MAX_SURPLUS):
            raise unreadable(f"{len(values)} arguments have no names, and the tool takes {len(parameters)}")
        values = Copier(state.limits).copy(values)
        binding = binding_of(values, parameters, tool, sources)
        named = {name: values[place] for name, place in binding.places.items()}
        is_named_tool = state.lookup.known(draft.name) is tool
        draft.notes.append(_positional_note(binding, tool, is_named_tool, draft))
        named |= {
            f"surplus{place + 1}": one for place, one in enumerate(values) if place not in binding.places.values()
        }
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


def _positional_note(binding: Binding, tool: Tool, is_named_tool: bool, draft: Draft) -> Note:
    named, order = binding.places.keys(), "by their types" if binding.is_reordered else "in the declared order"
    reason = f"arguments without names were given to {', '.join(f'`{key}`' for key in named)}, {order}"
    # A signature puts its required parameters first, so the model may have had another order in mind.
    lacks_required = not named | draft.arguments.keys() >= {*tool.input.required}
    skips_required = lacks_required and any(key not in tool.input.required for key in named)
    if not is_named_tool or skips_required or not binding.fits:
        return Note(Signal.TWO_READINGS, reason)
    if binding.is_reordered:
        return Note(Signal.ORDER_BY_TYPE, reason)
    return Note(Signal.OTHER_NOTATION if len(tool.input.properties) == 1 else Signal.PLAIN_IN_CONTEXT, reason)


def binding_of(values: Sequence[Json], parameters: Sequence[str], tool: Tool, sources: Sources) -> Binding:
    """Match positional values to parameters.

    They go in the declared order, unless their types rule that out and leave one other.
    """
    declared = dict(zip(parameters, range(len(values)), strict=False))

    def fits(name: str, place: int) -> bool:
        return _fits(values[place], name, tool.input.properties[name], sources)

    mismatches = {name: values[place] for name, place in declared.items() if not fits(name, place)}
    # A wrong media type, or a reference of another type, is the checker's to judge unless another order fits.
    is_typed = all(_is_typed(value, tool.input.properties[name]) for name, value in mismatches.items())
    if not mismatches or max(len(values), len(parameters)) > _MAX_ORDERED or all(map(_is_number, mismatches.values())):
        return Binding(declared, is_typed)
    fitting = {(name, place) for name in parameters for place in range(len(values)) if fits(name, place)}
    needed = {name for name in parameters if name in tool.input.required}
    for names in combinations(parameters, len(declared)):
        orders = [dict(zip(names, places, strict=True)) for places in permutations(range(len(values)), len(names))]
        orders = [order for order in orders if fitting.issuperset(order.items())]
        if orders and (needed <= {*names} or {*names} <= needed):
            return Binding(orders[0], len(orders) == 1 and ({*names} <= needed or names == (*declared,)), True)
    return Binding(declared, is_typed)


def _is_number(value: Json) -> bool:
    """A number and its text stand for each other, so neither shows that it is in the wrong place."""
    return type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value) is not None)


def _is_typed(value: Json, schema: Schema) -> bool:
    kind = type_name(value)
    if not schema.types or value is None or (kind == "string" and value.startswith("$") and value.endswith("$")):
        return True
    return kind in schema.types or (kind == "integer" and "number" in schema.types) or schema.accepts(value)


def _fits(value: Json, name: str, schema: Schema, sources: Sources) -> bool:
    if isinstance(value, str) and value[:1] == "$" == value[-1:]:
        return value not in sources or output_suits(*sources[value], name, schema)
    return _is_typed(value, schema) and value_suits(value, name, schema)
