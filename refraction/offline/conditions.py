"""Lists the conditions that a proposed rule can put to a call, and writes them in CEL and in words."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import combinations, islice, permutations
from typing import NamedTuple, TypeAlias

from refraction.model.expressions.values import surely, time_in
from refraction.model.lexicon import IDENTIFIERS
from refraction.model.names import stems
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


class RecordSource(NamedTuple):
    """A record, and what gives its key: an argument, or else a field of the record before it."""

    lookup: str
    key: str
    given_by: str


class Condition(NamedTuple):
    """One condition on a call. All its fields are text, so that it can be a key in a count."""

    sources: str
    """The `RecordSource`s that lead to its record, as JSON."""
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
        """The condition under which this one applies: its record is known, and its arguments are given."""
        return Condition(self.sources, KNOWN, *sorted(self.arguments))

    def worded(self, record: str, values: tuple[Json, ...]) -> tuple[str, str]:
        """Write the condition as CEL, and as a message."""
        code, words = _ONLY_VALUE if self.form == ONE_OF and len(values) == 1 else WORDINGS[self.form]
        value = ", ".join(map(literal, values))
        field = record + self.other if record else f"args{selection(self.other)}"
        items = f"{field}.map(item, item{selection(self.inner)})" if self.inner else field
        named_values = (f"the {self.inner} of " if self.inner else "") + (field if record else self.other)
        return (
            code.format(a=f"args{selection(self.argument)}", b=items, value=value),
            words.format(a=self.argument, b=named_values, value=value),
        )


def is_word(name: str) -> bool:
    return name not in _RESERVED and _WORD.fullmatch(name) is not None


def selection(name: str) -> str:
    return f".{name}" if is_word(name) else f"[{literal(name)}]"


def presence(holder: str, name: str) -> str:
    return f"has({holder}.{name})" if is_word(name) else f"{literal(name)} in {holder}"


def literal(value: str | float | None) -> str:
    """Write a value in CEL. No text can end its own quotes, and a number is finite and within CEL's range."""
    if not isinstance(value, str):
        return "null" if value is None else repr(value).lower()
    escaped = (
        f"\\{char}" if char in "'\\" else char if char.isprintable() else f"\\U{ord(char):08x}" for char in value
    )
    return f"'{''.join(escaped)}'"


# Each condition that can be put to one call, with its value there


Observation: TypeAlias = tuple[Condition, bool | str]
"""Whether the condition holds, or else the value that it is about, as JSON."""

UNLISTABLE = ""
"""The value of what no rule should list, such as an id or a sentence."""

_MAX_ARGUMENTS, _MAX_FIELDS, _MAX_DEPTH, _MAX_TEXT = 12, 60, 3, 40
_NAME = re.compile(r"(?!.*\d{3})[\w -]{1,60}")
"""Any other key is data, as in a map of things by their ids."""
_NO_CATEGORY = re.compile(r"^\d|\d{3}|@")
_PERSONAL = IDENTIFIERS | {"key", "password", "passphrase", "pin", "secret", "username"}
"""A test account's are in every call that succeeds, and must not end up in a policy."""


class _Field(NamedTuple):
    other: str
    name: str
    value: Json
    inner: str = ""


def named_values(values: Mapping[str, Json], most: int = _MAX_ARGUMENTS) -> dict[str, Json]:
    return dict(islice(((name, value) for name, value in values.items() if _NAME.fullmatch(name)), most))


def observe_arguments(arguments: dict[str, Json]) -> Iterator[Observation]:
    yield Condition("", KNOWN), True
    for name, value in arguments.items():
        yield Condition("", KNOWN, name), True
        yield Condition("", ONE_OF, other=name), _listable(name, value)
        if _is_number(value) and not _is_personal(name):
            yield Condition("", "positive", other=name), value > 0
            # Rounded outwards, amounts have few values, and a limit is mostly a round one.
            yield Condition("", AT_MOST, name), rounded(value, 2, 1)
            yield Condition("", AT_LEAST, name), rounded(value, 2, -1)
    yield from ((Condition("", KNOWN, *pair), True) for pair in combinations(sorted(arguments), 2))
    for name, other in permutations(arguments, 2):
        for form, holds in _relations(arguments[name], arguments[other], are_related=True):
            if name < other or form.endswith("within") or form == "outside":  # the others read the same both ways
                yield Condition("", form, name, other), holds


def observe_record(sources: str, record: dict[str, Json], arguments: dict[str, Json]) -> Iterator[Observation]:
    yield Condition(sources, KNOWN), True
    yield from ((Condition(sources, KNOWN, name), True) for name in arguments)
    for field in islice(_fields(record), _MAX_FIELDS):
        if not isinstance(field.value, list | dict):
            yield Condition(sources, ONE_OF, other=field.other), _listable(field.name, field.value)
        if _is_number(field.value):
            yield Condition(sources, "positive", other=field.other), field.value > 0
        words = {*stems(field.name), *stems(field.inner)} - IDENTIFIERS
        for name, value in arguments.items():
            for form, holds in _relations(value, field.value, are_related=not words.isdisjoint(stems(name))):
                yield Condition(sources, form, name, field.other, field.inner), holds


def _fields(record: dict[str, Json]) -> Iterator[_Field]:
    """Yield a record's fields, shallowest first. A list of objects gives a list for each field that they all have."""
    level = [("", record)]
    for _ in range(_MAX_DEPTH):
        holders, level = level, []
        for path, holder in holders:
            for name, value in named_values(holder, _MAX_FIELDS).items():
                yield _Field(other := path + selection(name), name, value)
                if isinstance(value, dict):
                    level.append((other, value))
                elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
                    shared = (inner for inner in named_values(value[0]) if all(inner in item for item in value))
                    yield from (_Field(other, name, [item[inner] for item in value], inner) for inner in shared)


def _relations(value: Json, other: Json, *, are_related: bool) -> Iterator[tuple[str, bool]]:
    """Yield how two values compare. That they differ is yielded only for related names, as nearly any two do."""
    are_numbers = _is_number(value) and _is_number(other)
    are_texts = isinstance(value, str) and isinstance(other, str)
    if are_numbers or (are_texts and time_in(value) and time_in(other)):
        yield "not above", surely("<=", value, other)
        yield "not below", surely(">=", value, other)
    if are_numbers or are_texts:
        yield "equal", surely("==", value, other)
        yield from [("unequal", surely("!=", value, other))] if are_related else ()
    if isinstance(value, list) and isinstance(other, list) and are_related:
        yield "same size", len(value) == len(other)
    items, prefix = (value, "all ") if isinstance(value, list) else ([value], "")
    if isinstance(other, list | dict) and all(type(one) in (str, int) for one in (*items, *other)):
        members = set(other)
        yield f"{prefix}within", members.issuperset(items)
        are_comparable = not (items and members) or len({*map(type, (*items, *members))}) == 1
        yield from [(f"{prefix}outside", are_comparable and members.isdisjoint(items))] if are_related else ()


def _listable(name: str, value: Json) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if _is_personal(name):
        return UNLISTABLE
    if isinstance(value, str) and len(value) <= _MAX_TEXT and value.isprintable() and not _NO_CATEGORY.search(value):
        return json.dumps(value)
    return json.dumps(int(value)) if _is_number(value) and value == int(value) and abs(value) < 1000 else UNLISTABLE


def _is_personal(name: str) -> bool:
    return not _PERSONAL.isdisjoint(stems(name)[-1:])


def _is_number(value: Json) -> bool:
    return type(value) in (int, float) and abs(value) < 2**53


def rounded(number: float, digits: int, sign: int) -> str:
    """Round a number up or down, by `sign`, and write it as JSON."""
    result = float(Context(digits, ROUND_CEILING if sign > 0 else ROUND_FLOOR).plus(Decimal(str(number))))
    return json.dumps(int(result) if result.is_integer() else result)
