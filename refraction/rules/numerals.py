"""A parameter that takes a number or a text, as a `Decimal` does, gives a rule the number in either case."""

import re
from decimal import Decimal

from refraction.catalog import Schema
from refraction.model.values import Json, Path

_NUMERAL = re.compile(r"[+-]?[0-9]{1,60}(?:\.[0-9]{1,60})?")
_EITHER = frozenset({"number", "string"})


def with_numbers(value: Json, schema: Schema, path: Path = ()) -> Json:
    """A copy of a call's arguments, with a `Decimal` for each such text."""
    if isinstance(value, dict):
        return {key: with_numbers(item, schema, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, schema, (*path, place)) for place, item in enumerate(value)]
    is_numeral = isinstance(value, str) and _NUMERAL.fullmatch(value)
    return Decimal(value) if is_numeral and schema.at(path).types - {"null", "integer"} == _EITHER else value
