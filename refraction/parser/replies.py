"""The error reply to a blocked call, in its provider's form."""

from collections.abc import Sequence
from typing import Any

from refraction.model.calls import Call
from refraction.parser.parsed import Parsed


def tool_errors(parsed: Parsed, errors: Sequence[tuple[Call, str]]) -> list[Any]:
    raise NotImplementedError
