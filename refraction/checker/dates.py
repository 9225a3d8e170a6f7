"""A date in another format than its parameter's description states."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from refraction.model.lazy import lazy_pattern

_FIELD = r"(?:YYYY|MM|DD)"
_STATED = lazy_pattern(
    rf"(?<![A-Z])(?P<day>{_FIELD}(?P<gap>[-/.]?){_FIELD}(?P=gap){_FIELD})(?:'?(?P<joint>[ T])'?HH|(?![A-Z]))",
    re.IGNORECASE,
)
"""A format in a description: `DD.MM.YYYY`, `yyyy-MM-dd'T'HH:mm`."""
_ISO = lazy_pattern(r"\b(?:ISO[ -]?8601|RFC[ -]?3339|ISO (?:date|format))", re.IGNORECASE)
_PART = r"(?:[A-Za-z]{3,9}\.?|\d{1,4}(?:st|nd|rd|th)?)"
_DATE = lazy_pattern(
    r"(?:[A-Za-z]{3,6}day,? )?"
    r"(?P<day>\d{1,4}(?P<gap>[-/.])\d{1,2}(?P=gap)\d{1,4}|\d{8}"  # 5/3/2024, 20240305
    rf"|{_PART}(?:(?:,? | of |-){_PART}){{1,2}})"  # 5th of March, 2024
    r"(?:(?P<joint>[ T])(?P<time>\d\d:\d\d[\d:.+Z-]*))?"
)
_STRFTIME = {"%Y": "YYYY", "%m": "MM", "%d": "DD", "%H": "HH"}
_OPEN_ENDED = lazy_pattern(r"natural language|any (?:\w+ )?format|\bquery\b|\btitle\b", re.IGNORECASE)
_SPEAKS_OF_TIME = lazy_pattern(r"time|HH|%H|ISO|RFC|hour|\d:\d", re.IGNORECASE)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MAX_LENGTH = 50


class Format(NamedTuple):
    pattern: str
    """Such as `DD.MM.YYYY`."""
    joint: str
    """What stands before the time. Empty if that is not said."""

    def show(self, day: date) -> str:
        return self.pattern.replace("YYYY", f"{day:%Y}").replace("MM", f"{day:%m}").replace("DD", f"{day:%d}")


class Misdated(NamedTuple):
    stated: str
    rewritten: str | None
    """None unless the date has exactly one reading."""


@lru_cache(maxsize=4096)
def stated_formats(description: str) -> tuple[Format, ...]:
    for code, field in _STRFTIME.items():
        description = description.replace(code, field)
    if _OPEN_ENDED.search(description):
        return ()
    found = [Format(one["day"].upper(), (one["joint"] or "").upper()) for one in _STATED.finditer(description)]
    whole = tuple(one for one in found if all(field in one.pattern for field in ("YYYY", "MM", "DD")))
    return whole or ((Format("YYYY-MM-DD", ""), Format("YYYYMMDD", "")) if _ISO.search(description) else ())


def misdated(text: str, description: str) -> Misdated | None:
    """A time that may be meant is left as it is. So is a text that is no date."""
    formats = stated_formats(description)
    if not formats or len(text) > _MAX_LENGTH or text in description or not (match := _DATE.fullmatch(text)):
        return None
    if (days := _readings(match["day"])) is None:
        return None
    joint, time = match["joint"] or "", match["time"] or ""
    fitting = [one for one in formats if any(one.show(day) == match["day"] for day in days)]
    wanted = (fitting or formats)[0]
    day = match["day"] if fitting else _only_one(days, wanted)
    if time and not _SPEAKS_OF_TIME.search(description):
        is_midnight = not time.strip("0:.Z")  # no other time can be left out with no loss
        return Misdated(formats[0].pattern, day if is_midnight else None)
    if any(not joint or one.joint in ("", joint) for one in fitting):
        return None
    stated = f"{wanted.pattern}{wanted.joint}HH:MM" if wanted.joint else wanted.pattern
    return Misdated(stated, f"{day}{wanted.joint or joint}{time}" if day and time else day)


def _only_one(days: set[date], wanted: Format) -> str | None:
    return wanted.show(*days) if len(days) == 1 else None


def _readings(text: str) -> set[date] | None:
    """None if it is no date at all, and empty if it is none in full."""
    if text.isdecimal():
        return _days([(text[:4], text[4:6], text[6:]), *_either_order(text[:2], text[2:4], text[4:])]) or None
    numbers = re.findall(r"\d+", text)
    words = re.findall(r"(?<![\da-z])(?!of )[a-z]+", text.casefold())
    if not words:
        if len(numbers) < 3:
            return None
        return _days([(numbers[0], numbers[1], numbers[2])] if len(numbers[0]) == 4 else _either_order(*numbers))
    month = next((str(place) for place, name in enumerate(_MONTHS, 1) if name.startswith(words[0])), None)
    if month is None or len(words) > 1:
        return None
    return _days([(year, month, day) for year in numbers for day in numbers if len(day) <= 2])


def _either_order(first: str, second: str, year: str) -> list[tuple[str, str, str]]:
    return [(year, first, second), (year, second, first)]


def _days(candidates: list[tuple[str, str, str]]) -> set[date]:
    days = set()
    for year, month, day in candidates:
        with suppress(ValueError):
            if len(year) == 4 and year[0] in "12":
                days.add(date(int(year), int(month), int(day)))
    return days
