"""Text and provider messages to calls, and back."""

from refraction.parser.native.rewrite import to_native, tool_errors
from refraction.parser.parsed import Parsed
from refraction.parser.show import show_call
from refraction.parser.sources import parse
from refraction.parser.values.literals import read_literal

__all__ = ["Parsed", "parse", "read_literal", "show_call", "to_native", "tool_errors"]
