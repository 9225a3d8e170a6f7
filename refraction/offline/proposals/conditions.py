"""What a proposal can say of a call, and how that is written in CEL and in words."""

import re
from typing import NamedTuple

from refraction.model.values import Json

KNOWN, AFTER, ONE_OF, AT_MOST, AT_LEAST = "known", "after", "one of", "at most", "at least"

WORDINGS = {
    "positive": ("{b} > 0", "{b} must be above 0."),
    AT_MOST: ("{a} <= {value}", "{a} must be at most {value}."),
    AT_LEAST: ("{a} >= {value}", "{a} must be at least {value}."),
    "not above": ("{a} <= {b}", "{a} must not exceed {b}."),
    "not below": ("{a} >= {b}", "{a} must not fall short of {b}."),
    "equal": ("{a} == {b}", "{a} must be {b}."),
    "unequal": ("{a} != {b}", "{a} must differ from {b}."),
    "same size": ("size({a}) == size({b})", "{a} must have as many items as {b}."),
    "within": ("{a} in {b}", "{a} must be one of {b}."),
    "outside": ("!({a} in {b})", "{a} must not be one of {b}."),
    "all within": ("{a}.all(each, each in {b})", "Each of {a} must be one of {b}."),
    "all outside": ("{a}.all(each, !(each in {b}))", "None of {a} may be one of {b}."),
    ONE_OF: ("{b} in [{value}]", "{b} must be one of {value}."),
}
"""Among conditions that a log supports alike, an earlier one wins."""
_ONLY_VALUE = ("{b} == {value}", "{b} must be {value}.")

_RESERVED = frozenset(
    {"as", "break", "const", "continue", "else", "false", "for", "function", "if", "import", "in", "let", "loop"}
    | {"namespace", "null", "package", "return", "true", "var", "void", "while"}
)
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Source(NamedTuple):
    """A record, and what gives its key: an argument, or else a field of the record before it."""

    lookup: str
    key: str
    given_by: str


class Condition(NamedTuple):
    """All text, so that it can be counted."""

    sources: str
    """The `Source`s that lead to its record, as JSON."""
    form: str
    argument: str = ""
    other: str = ""
    """A field of the record, as a selection. With no record, a second argument, or the tool that comes first."""
    inner: str = ""
    """A field of each item of that list."""

    @property
    def arguments(self) -> tuple[str, ...]:
        second = "" if self.sources or self.form == AFTER else self.other
        return tuple(name for name in (self.argument, second) if name)

    @property
    def scope(self) -> "Condition":
        """That its record is known and its arguments are given, without which it says nothing of a call."""
        return Condition(self.sources, KNOWN, *sorted(self.arguments))

    def worded(self, record: str, values: tuple[Json, ...]) -> tuple[str, str]:
        """As CEL, and as a message."""
        code, words = _ONLY_VALUE if self.form == ONE_OF and len(values) == 1 else WORDINGS[self.form]
        value = ", ".join(map(literal, values))
        field = record + self.other if record else f"args{selection(self.other)}"
        items = f"{field}.map(item, item{selection(self.inner)})" if self.inner else field
        named = (f"the {self.inner} of " if self.inner else "") + (field if record else self.other)
        return (
            code.format(a=f"args{selection(self.argument)}", b=items, value=value),
            words.format(a=self.argument, b=named, value=value),
        )


def is_word(name: str) -> bool:
    return name not in _RESERVED and _WORD.fullmatch(name) is not None


def selection(name: str) -> str:
    return f".{name}" if is_word(name) else f"[{literal(name)}]"


def presence(holder: str, name: str) -> str:
    return f"has({holder}.{name})" if is_word(name) else f"{literal(name)} in {holder}"


def literal(value: str | float | None) -> str:
    """No text can end its quotes. A number is finite, and within CEL's range."""
    if not isinstance(value, str):
        return "null" if value is None else repr(value).lower()
    escaped = (
        f"\\{char}" if char in "'\\" else char if char.isprintable() else f"\\U{ord(char):08x}" for char in value
    )
    return f"'{''.join(escaped)}'"
