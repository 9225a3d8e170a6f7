"""What CEL's operators and functions mean on a tool's data.

They differ from standard CEL where that would give a business a wrong answer. There is one kind of number, and it is
decimal. A text in ISO 8601 is a time. Values that cannot be compared raise, where CEL would call them unequal.
"""

import decimal
import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from refraction.errors import RefractionError

Relation: TypeAlias = Callable[[Any, Any], bool]

_DIGITS = decimal.Context(prec=60)
_QUOTIENT_DIGITS = decimal.Context(prec=80)
"""More than `_DIGITS`, so that `200 / 3 * 3` rounds back to 200."""
_NUMBERS = frozenset({int, float, Decimal})
_FARTHEST_ZONES = timezone(timedelta(hours=14)), timezone(timedelta(hours=-12))
_MAX_TIME_LENGTH = 40
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?"
_ISO_FORMS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"\d{4}-\d\d-\d\d"), date.fromisoformat),
    (re.compile(rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}"), datetime.fromisoformat),
    (re.compile(_CLOCK), time.fromisoformat),
    (re.compile(r"\d{4}-(?:0[1-9]|1[0-2])"), str),  # months are in order as they are written
]


class UnevaluableError(RefractionError):
    """An expression has no value on these data. The message names types, and never a value."""


class MissingValueError(UnevaluableError):
    """It has none because it reads `MISSING`."""


class _Missing:
    """An item of a list that is not known. `all` and `exists` have a value if another item settles them."""


MISSING = _Missing()


@dataclass(frozen=True, slots=True)
class Maybe:
    """CEL's optional value."""

    has_value: bool
    value: Any = None


@dataclass(frozen=True, slots=True)
class Type:
    name: str


NOTHING = Maybe(False)
TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    float: "double",
    Decimal: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    type(None): "null_type",
    datetime: "google.protobuf.Timestamp",
    timedelta: "google.protobuf.Duration",
    Maybe: "optional_type",
    Type: "type",
}
_KINDS = TYPE_NAMES | dict.fromkeys(_NUMBERS, "number")
_KINDS |= {str: "text", type(None): "null", datetime: "timestamp", timedelta: "duration", Maybe: "optional"}


def kind(value: Any) -> str:
    return _KINDS.get(type(value), "unknown")


def wrong_types(action: str, *values: Any) -> UnevaluableError:
    return fault_in(values, f"cannot {action} {' and '.join(map(kind, values))}")


def fault_in(values: Iterable[Any], message: str) -> UnevaluableError:
    return (MissingValueError if any(value is MISSING for value in values) else UnevaluableError)(message)


# Numbers


@lru_cache(maxsize=4096)
def _as_written(value: float) -> Decimal:
    return Decimal(repr(value))


def exact(value: Any) -> int | Decimal:
    """A number as it was written: the float 0.1 is one tenth."""
    if type(value) is int:
        return value
    if type(value) not in _NUMBERS:
        raise wrong_types("calculate with", value)
    number: Decimal = _as_written(value) if type(value) is float else value
    if number.is_nan():
        raise UnevaluableError("a value is not a number")
    return number


def _arithmetic(whole: Callable[[int, int], int], fractional: Callable[[Any, Any], Decimal]) -> Callable[..., Any]:
    def calculate(left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return whole(left, right)
        return fractional(exact(left), exact(right))

    return calculate


_plus = _arithmetic(operator.add, _DIGITS.add)
_minus = _arithmetic(operator.sub, _DIGITS.subtract)


def _add(left: Any, right: Any) -> Any:
    if type(left) is type(right) and type(left) in (str, bytes, list, timedelta):
        return left + right
    if timedelta in (type(left), type(right)):
        return _shifted(left, right) if type(right) is timedelta else _shifted(right, left)
    return _plus(left, right)


def _subtract(left: Any, right: Any) -> Any:
    if type(right) is timedelta:
        return left - right if type(left) is timedelta else _shifted(left, -right)
    first, second = time_in(left), time_in(right)
    if not (isinstance(first, date) and isinstance(second, date)):
        return _minus(left, right)
    if not isinstance(first, datetime) or not isinstance(second, datetime):
        return _wall_clock(first) - _wall_clock(second)
    if (first.tzinfo is None) != (second.tzinfo is None):
        raise UnevaluableError("cannot subtract times of which only one has a time zone")
    return first - second


def _divide(left: Any, right: Any) -> Any:
    """Divide exactly. A model may write 599 or 599.0, so the two must give the same quotient."""
    if not (divisor := exact(right)):
        raise UnevaluableError("division by zero")
    if type(left) is int and type(divisor) is int and not left % divisor:
        return left // divisor
    return _QUOTIENT_DIGITS.divide(exact(left), divisor)


def _remainder(left: Any, right: Any) -> Any:
    rest = _DIGITS.remainder(exact(left), exact(right))
    return int(rest) if type(left) is int and type(right) is int else rest


def _sum(values: Any) -> Any:
    if type(values) is not list:
        raise wrong_types("sum", values)
    read = _as_written if {*map(type, values)} <= {int, float} else exact
    with decimal.localcontext(_DIGITS):
        return exact(sum(map(read, values), Decimal(0)))


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: choose(values[0] if len(values) == 1 and type(values[0]) is list else values, key=exact)


def _double(value: Any) -> Decimal:
    number = Decimal(value if type(value) is str else exact(value))
    if type(value) is str and not math.isfinite(number):
        raise UnevaluableError("a text is not a number")
    return number


def _int(value: Any) -> int:
    if type(value) is datetime:
        return int(value.replace(tzinfo=value.tzinfo or UTC).timestamp())
    return int(value if type(value) is str else exact(value))


# Times


def time_in(value: Any) -> Any:
    """A timestamp as it is, or the date, time or month that a text gives in ISO 8601. Else None."""
    if type(value) is str:
        return _read_time(value) if len(value) <= _MAX_TIME_LENGTH else None
    return value if type(value) is datetime else None


@lru_cache(maxsize=4096)
def _read_time(text: str) -> Any:
    try:
        return next((read(text) for form, read in _ISO_FORMS if form.fullmatch(text)), None)
    except ValueError:
        return None


def timestamp(value: Any) -> datetime:
    """Convert a value to a timestamp. A date is its midnight in UTC, and a whole number counts seconds since 1970."""
    if type(value) is int:
        return datetime.fromtimestamp(value, UTC)
    if not isinstance(moment := time_in(value), date):
        raise UnevaluableError(f"a {kind(value)} is no date or time in ISO 8601")
    return moment if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)


def _wall_clock(moment: date) -> datetime:
    return moment.replace(tzinfo=None) if isinstance(moment, datetime) else datetime.combine(moment, time())


def _shifted(value: Any, by: timedelta) -> Any:
    """Move a time by a duration. A date that moves by whole days stays a date."""
    if not isinstance(moment := time_in(value), date):
        raise wrong_types("add", value, by)
    if type(moment) is date and not by % timedelta(days=1):
        return (moment + by).isoformat()
    return (moment if isinstance(moment, datetime) else _wall_clock(moment)) + by


def _readings(moment: Any, other: Any) -> list[tuple[Any, Any]]:
    """Two times as comparable pairs, one for each way to read what they leave open."""
    if type(moment) is date and type(other) is datetime:  # its midnight, or the whole day
        return [(_wall_clock(moment), _wall_clock(other)), (moment, other.date())]
    if type(moment) is type(other) is datetime and moment.tzinfo is None and other.tzinfo is not None:
        return [(moment.replace(tzinfo=zone), other) for zone in _FARTHEST_ZONES]
    return []


def _compare_times(holds: Relation, left: Any, right: Any) -> bool:
    pairs = _readings(left, right) or [pair[::-1] for pair in _readings(right, left)]
    if not pairs and type(left) is not type(right):
        raise UnevaluableError("cannot compare times of different kinds")
    first, *others = (holds(*pair) for pair in pairs or [(left, right)])
    if any(other != first for other in others):
        raise UnevaluableError("the answer depends on a time of day or a time zone that one side lacks")
    return first


# Comparisons


def equal(left: Any, right: Any) -> bool:
    """Compare two values. Anything may be compared with null. Other values must be of one kind."""
    if left is None or right is None:
        return left is right
    if type(left) is type(right) is str:
        # Two spellings of one instant are equal. Only a text that starts with a digit can be one.
        if left == right or not (left[:1].isdigit() and right[:1].isdigit()):
            return bool(left == right)
        first, second = time_in(left), time_in(right)
        if not (isinstance(first, date) and isinstance(second, date)):
            return first is not None and bool(first == second)
        return _same_time(first, second)
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return exact(left) == exact(right)
    if datetime in (type(left), type(right)) and time_in(left) and time_in(right):
        return _same_time(time_in(left), time_in(right))
    if type(left) is not type(right):
        raise wrong_types("compare", left, right)
    if type(left) is list:
        return len(left) == len(right) and not _any(_unequal, zip(left, right, strict=True))
    if type(left) is dict:
        return left.keys() == right.keys() and not _any(_unequal, ((left[key], right[key]) for key in left))
    if type(left) is Maybe:
        return left.has_value == right.has_value and equal(left.value, right.value)
    return bool(left == right)


def _same_time(left: Any, right: Any) -> bool:
    if _compare_times(operator.eq, left, right):
        return True
    # A time with no zone may lie between its farthest readings, and then it could be the same.
    _compare_times(operator.le, left, right)
    return False


def _unequal(left: Any, right: Any) -> bool:
    return not equal(left, right)


def _any(holds: Relation, pairs: Iterable[tuple[Any, Any]]) -> bool:
    """One pair for which it holds settles it, even if another cannot be compared."""
    fault = None
    for left, right in pairs:
        try:
            if holds(left, right):
                return True
        except UnevaluableError as error:
            fault = error
    if fault:
        raise fault
    return False


def _ordering(holds: Relation) -> Relation:
    def compare(left: Any, right: Any) -> bool:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return holds(exact(left), exact(right))
        if type(left) is type(right) and type(left) in (bool, bytes, timedelta):
            return holds(left, right)
        if (first := time_in(left)) is not None and (second := time_in(right)) is not None:
            return _compare_times(holds, first, second)
        if type(left) is type(right) is str:
            raise UnevaluableError("texts have an order only if both are dates or times in ISO 8601")
        raise wrong_types("order", left, right)

    return compare


def _contains(value: Any, holder: Any) -> bool:
    if type(holder) is dict:
        return entry(holder, value).has_value
    if type(holder) is not list:
        raise wrong_types("look for a value in", holder)
    if type(value) in (str, int) and not time_in(value) and {*map(type, holder)} == {type(value)}:
        return value in holder
    return _any(equal, ((value, item) for item in holder))


# Lists, maps and optional values


def entry(holder: Any, key: Any) -> Maybe:
    """`holder[?key]`."""
    if type(holder) is Maybe:
        return entry(holder.value, key) if holder.has_value else NOTHING
    if type(holder) is list and type(key) in _NUMBERS and (place := exact(key)) == int(place):
        return Maybe(True, holder[int(place)]) if 0 <= place < len(holder) else NOTHING
    if type(holder) is not dict or type(key) in (list, dict):
        raise fault_in([holder], f"cannot look up a {kind(key)} in a {kind(holder)}")
    # The first key stands for all, since a search would make each look-up linear. JSON's keys are all texts.
    if key is not None and holder and kind(first := next(iter(holder))) != kind(key) and key not in holder:
        raise wrong_types("compare", key, first)
    return Maybe(True, holder[key]) if key in holder else NOTHING


def _index(holder: Any, key: Any) -> Any:
    found = entry(holder, key)
    if type(holder) is Maybe:
        return found
    if not found.has_value:
        raise UnevaluableError("Key not found in map" if type(holder) is dict else "an index is out of range")
    return found.value


def _value_of(maybe: Any) -> Any:
    if not as_maybe(maybe).has_value:
        raise UnevaluableError("an optional value is empty")
    return maybe.value


def as_maybe(value: Any) -> Maybe:
    if type(value) is not Maybe:
        raise UnevaluableError(f"a {kind(value)} is not an optional value")
    return value


def _size(value: Any) -> int:
    if type(value) not in (str, bytes, list, dict):
        raise wrong_types("take the size of", value)
    return len(value)


def surely(relation: str, left: Any, right: Any) -> bool:
    """Whether a rule with this comparison, such as `<=`, would pass."""
    try:
        return bool(FUNCTIONS[f"_{relation}_"](left, right))
    except UnevaluableError:
        return False


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_+_": _add,
    "_-_": _subtract,
    "_*_": _arithmetic(operator.mul, _DIGITS.multiply),
    "_/_": _divide,
    "_%_": _remainder,
    "-_": lambda value: -value if type(value) is timedelta else _minus(0, value),
    "_==_": equal,
    "_!=_": _unequal,
    "_<_": _ordering(operator.lt),
    "_<=_": _ordering(operator.le),
    "_>_": _ordering(operator.gt),
    "_>=_": _ordering(operator.ge),
    "@in": _contains,
    "_[_]": _index,
    "_[?_]": entry,
    "size": _size,
    "sum": _sum,
    "math.@max": _extreme(max),
    "math.@min": _extreme(min),
    "dyn": lambda value: value,
    "type": lambda value: Type(TYPE_NAMES[type(value)]),
    "double": _double,
    "int": _int,
    "timestamp": timestamp,
    "hasValue": lambda maybe: as_maybe(maybe).has_value,
    "value": _value_of,
    "optional.of": lambda value: Maybe(True, value),
    "optional.ofNonZeroValue": lambda value: Maybe(True, value) if value else NOTHING,
    "optional.none": lambda: NOTHING,
}
"""By their names in CEL. CEL's own library has the other functions, such as those on texts."""
