"""Which parameter each value without a name is for."""

from collections.abc import Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, TypeAlias

from refraction.catalog.media import output_suits, value_suits
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool
from refraction.model.values import Json, Path, type_name
from refraction.parser.values.scalars import NUMBER

Sources: TypeAlias = Mapping[str, tuple[Tool | None, Path]]
"""The texts that are references, each with the tool and the keys that it reads, as far as those are known."""

_MAX_ORDERED = 5


class Binding(NamedTuple):
    places: dict[str, int]
    """For each parameter that gets a value, that value's place."""
    fits: bool
    is_reordered: bool = False


def binding_of(values: Sequence[Json], parameters: Sequence[str], tool: Tool, sources: Sources) -> Binding:
    """The declared order, unless the values' types rule that out and leave another."""
    declared = dict(zip(parameters, range(len(values)), strict=False))

    def fits(name: str, place: int) -> bool:
        return _fits(values[place], name, tool.input.properties[name], sources)

    misfits = [values[place] for name, place in declared.items() if not fits(name, place)]
    if len(parameters) == len(values) == 1:  # a value of the wrong medium has no other reading, and is the checker's
        return Binding(
            declared, not misfits or (isinstance(values[0], str) and "string" in tool.input.at((*declared,)).types)
        )
    if not misfits or max(len(values), len(parameters)) > _MAX_ORDERED or all(map(_is_number, misfits)):
        return Binding(declared, not misfits)
    fitting = {(name, place) for name in parameters for place in range(len(values)) if fits(name, place)}
    needed = [name for name in parameters if name in tool.input.required]
    orders = [
        dict(zip(names, places, strict=True))
        for names in combinations(parameters if len(needed) < len(declared) else needed, len(declared))
        for places in permutations(range(len(values)), len(declared))
        if len(needed) >= len(declared) or set(needed) <= set(names)
        if fitting.issuperset(zip(names, places, strict=True))
    ]
    return Binding(orders[0], len(orders) == 1, True) if orders else Binding(declared, False)


def _is_number(value: Json) -> bool:
    """A number and its text stand for each other, so neither shows that it is in the wrong place."""
    return type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value) is not None)


def _fits(value: Json, name: str, schema: Schema, sources: Sources) -> bool:
    kind = type_name(value)
    if kind == "string" and value in sources:
        return output_suits(*sources[value], name, schema)
    if not schema.types or value is None or (kind == "string" and value.startswith("$") and value.endswith("$")):
        return True
    is_typed = kind in schema.types or (kind == "integer" and "number" in schema.types) or schema.accepts(value)
    return is_typed and value_suits(value, name, schema)
