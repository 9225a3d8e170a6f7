"""The output calls in the input's own shape."""

from collections.abc import Sequence
from typing import Any

from refraction.model.calls import Call
from refraction.parser.parsed import Parsed


def to_native(parsed: Parsed, calls: Sequence[Call]) -> Any:
    raise NotImplementedError
