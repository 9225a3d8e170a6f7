"""Text and provider messages to calls, and back."""

from typing import TYPE_CHECKING

from refraction.model.lazy import lazy_names
from refraction.parser.literals import read_literal
from refraction.parser.parsed import Parsed
from refraction.parser.show import show_call
from refraction.parser.sources import parse

if TYPE_CHECKING:
    from refraction.parser.writing import to_native, tool_errors
else:
    __getattr__, __dir__ = lazy_names(__name__, {"writing": ("to_native", "tool_errors")})

__all__ = ["Parsed", "parse", "read_literal", "show_call", "to_native", "tool_errors"]
