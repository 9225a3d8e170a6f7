"""A date in another format than its parameter's description states."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

_FIELD = r"(?:YYYY|MM|DD)"
_STATED = re.compile(
    rf"(?<![A-Z])(?P<day>{_FIELD}(?P<gap>[-/.]?){_FIELD}(?P=gap){_FIELD})(?:'?(?P<joint>[ T])'?HH|(?![A-Z]))",
    re.IGNORECASE,
)
_ISO = re.compile(r"\b(?:ISO[ -]?8601|RFC[ -]?3339|ISO (?:date|format))", re.IGNORECASE)
_DATE = re.compile(
    r"(?:[A-Za-z]{3,6}day,? )?(?P<day>\d{1,4}(?P<gap>[-/.])\d{1,2}(?P=gap)\d{1,4}|\d{8}|"
    r"(?:[A-Za-z]{3,9}\.?|\d{1,4}(?:st|nd|rd|th)?)"
    r"(?:(?:,? | of |-)(?:[A-Za-z]{3,9}\.?|\d{1,4}(?:st|nd|rd|th)?)){1,2})"
    r"(?:(?P<joint>[ T])(?P<time>\d\d:\d\d[\d:.+Z-]*))?"
)
_STRFTIME = {"%Y": "YYYY", "%m": "MM", "%d": "DD", "%H": "HH"}
_OPEN_ENDED = re.compile(r"natural language|any (?:\w+ )?format|\bquery\b|\btitle\b", re.IGNORECASE)
_SPEAKS_OF_TIME = re.compile(r"time|HH|%H|ISO|RFC|hour|\d:\d", re.IGNORECASE)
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
    match = _DATE.fullmatch(text) if formats and len(text) <= _MAX_LENGTH and text not in description else None
    days = _readings(match["day"]) if match else None
    if match is None or days is None:
        return None
    joint, time = match["joint"] or "", match["time"] or ""
    fitting = [one for one in formats if any(one.show(day) == match["day"] for day in days)]
    if time and not _SPEAKS_OF_TIME.search(description):  # only midnight can be left out with no loss
        day = match["day"] if fitting else formats[0].show(days.pop()) if len(days) == 1 else None
        return Misdated(formats[0].pattern, None if time.strip("0:.Z") else day)
    if any(not joint or one.joint in ("", joint) for one in fitting):
        return None
    wanted = (fitting or formats)[0]
    written = match["day"] if fitting else wanted.show(days.pop()) if len(days) == 1 else None
    stated = wanted.pattern + (wanted.joint and f"{wanted.joint}HH:MM")
    return Misdated(stated, written and written + (time and (wanted.joint or joint) + time))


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
