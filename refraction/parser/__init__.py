"""Text and provider messages to calls, and back."""

from refraction.parser.literals import read_literal
from refraction.parser.native import to_native
from refraction.parser.parsed import Parsed
from refraction.parser.replies import tool_errors
from refraction.parser.show import show_call
from refraction.parser.sources import parse

__all__ = ["Parsed", "parse", "read_literal", "show_call", "to_native", "tool_errors"]
