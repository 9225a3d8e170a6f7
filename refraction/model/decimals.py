"""Pydantic writes a `Decimal` as a text. To a rule it is a number."""

from decimal import Decimal
from typing import Any

from refraction.model.values import Json


def with_decimals(as_json: Json, as_python: Any) -> Any:
    """A value's JSON, with each `Decimal` put back from the same value in Python's dicts and lists."""
    if isinstance(as_json, dict) and isinstance(as_python, dict) and len(as_json) == len(as_python):
        return dict(zip(as_json, map(with_decimals, as_json.values(), as_python.values()), strict=True))
    if isinstance(as_json, list) and isinstance(as_python, list | tuple) and len(as_json) == len(as_python):
        return [*map(with_decimals, as_json, as_python)]
    return as_python if isinstance(as_python, Decimal) and as_json == str(as_python) else as_json
