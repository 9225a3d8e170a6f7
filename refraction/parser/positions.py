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

    misfits = {name: values[place] for name, place in declared.items() if not fits(name, place)}
    # A wrong medium, or a reference of another type, is the checker's to judge unless another order fits.
    is_typed = all(_is_typed(value, tool.input.properties[name]) for name, value in misfits.items())
    if not misfits or max(len(values), len(parameters)) > _MAX_ORDERED or all(map(_is_number, misfits.values())):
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
