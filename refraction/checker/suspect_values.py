"""Values that a schema admits, and that no tool would understand as they were meant."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.checker.flow import Flow
from refraction.checker.markup import leak_in
from refraction.checker.placeholders import MAY_BE_BLANK, asks_for_value, is_null_text, is_placeholder_text
from refraction.checker.validation import MAX_FAULTS, ValueChecker, is_default
from refraction.history.identifiers import values_of
from refraction.model.fuzzy import OSA
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import is_identifier
from refraction.model.names import fold
from refraction.model.values import Json, Path, show_path, show_value, strings

_YEAR_OR_DAY = r"\d{4}|\d[-/.]\d"
_LEAST_MARKS = {
    **dict.fromkeys(("date", "date-time"), _YEAR_OR_DAY),
    **dict.fromkeys(("time", "duration"), r"\d"),
    **dict.fromkeys(("email", "idn-email"), "@"),
    **dict.fromkeys(("uri", "iri"), r"\S[.:/]\S|/"),
    "ipv4": r"\d\.\d",
    "ipv6": r":|\d\.\d",
    "uuid": r"[0-9a-fA-F-]{32}",
}
"""What a value has in any notation that a lenient server might take for a format."""
_DIGIT = re.compile(r"\d")
_MIN_SLIPPED = 5
"""Shorter keys are often a letter apart by chance."""


def suspect_values(flow: Flow) -> list[Issue]:
    issues: list[Issue] = []
    is_marked = flow.may_be_blank or flow.context.history
    for index, tool in enumerate(flow.tools):
        if tool is None or not (is_marked or tool.nesting_parameters or tool.input.format_validator):
            continue
        given, formats = flow.steps[index].arguments, tool.input.format_validator
        is_doubtful = (formats and not formats.is_valid(given)) or (flow.context.history and _has_dates(tool, given))
        names = given.keys() if is_doubtful else flow.may_be_blank.get(index, ())
        for name in given if names or tool.nesting_parameters else ():
            if name in names or name in tool.nesting_parameters:
                signature = tool.signature(given)
                if schema := signature.properties.get(name) or signature.extras:
                    issues += suspect_value_issues(
                        flow, index, name, given[name], schema, required=name in signature.required
                    )
    return issues


def suspect_value_issues(
    flow: Flow, index: int, name: str, value: Json, schema: Schema, *, required: bool
) -> list[Issue]:
    """Return what is suspect about one parameter's value. `expected` holds a replacement, if there is one."""
    may_be_blank = isinstance(value, str) and ("<" in value or value == schema.description or MAY_BE_BLANK.match(value))
    may_be_suspect = may_be_blank or isinstance(value, (dict, list)) or schema.format_validator or flow.context.history
    if not may_be_suspect or is_default(schema, value):
        return []
    blanks = [*islice(_blanks(flow, index, name, value, schema, required), MAX_FAULTS)]
    formats = _wrong_formats(flow, index, name, value, schema) if schema.format_validator else ()
    blanks += islice(_wrong_dates(flow, index, name, value, schema), MAX_FAULTS) if flow.context.history else ()
    others = (issue for issue in islice(formats, MAX_FAULTS) if all(issue.path != blank.path for blank in blanks))
    return [*blanks, *others, *islice(_near_misses(index, (name,), value, schema), MAX_FAULTS)]


def _blanks(flow: Flow, index: int, name: str, value: Json, outer: Schema, required: bool) -> Iterator[Issue]:
    string_count = [*flow.steps[index].arguments.values()].count("string")
    miswritten = {use.path for use in flow.miswritten if use.step == index}
    for inner, text in strings(value):
        path, schema = (name, *inner), outer.at(inner)
        if text in flow.deferred or path in miswritten or schema.choices or is_default(schema, text):
            continue
        key = next(key for key in reversed(path) if isinstance(key, str))
        needed = (isinstance(inner[-1], int) or inner[-1] in outer.at(inner[:-1]).required) if inner else required
        if "<" in text and (leak := leak_in(flow, index, path, text, key)):
            yield leak
            continue
        if is_placeholder_text(text, key, schema, string_count=string_count) and not _is_copied_markup(flow, text, key):
            code, remark = "placeholder", "which is a placeholder and no value"
        elif is_null_text(text, key, schema, required=needed) and schema.accepts(text):
            code, remark = "null-as-text", "which is text and not the absence of a value"
        else:
            continue
        if not flow.context.has_said(text):
            message = f"{show_path(path)} is {show_value(text)}, {remark}."
            yield Issue(code=code, step=index, path=path, found=text, message=message)


def _is_copied_markup(flow: Flow, text: str, name: str) -> bool:
    """Whether a text in brackets is a tag or a token from a result. A manual's `<order_id>` is still a placeholder."""
    is_blank = asks_for_value(text) or is_identifier(text) or fold(text) == fold(name)
    return not text[0].isalnum() and not is_blank and flow.context.holds(text)


def _has_dates(tool: Tool, arguments: dict[str, Json]) -> bool:
    paths = (path for path, text in strings(arguments) if _DIGIT.search(text, 0, 30))
    return any(stated_formats(tool.input.at(path[: end + 1]).description) for path in paths for end in range(len(path)))


def _wrong_dates(flow: Flow, index: int, name: str, value: Json, schema: Schema) -> Iterator[Issue]:
    """Report dates that go against their description. That is no contract, so the policy's `grounding` decides."""
    if (mode := flow.context.grounding(flow.steps[index].name)) == "off":
        return
    for path, text, _, own, description in values_of(value, schema, (name,), name, schema.description):
        if isinstance(text, str) and (fault := date_mismatch(text, description)):
            expected = fault.rewritten if fault.rewritten and own.accepts(fault.rewritten) else None
            message = f"{show_path(path)} is {show_value(text)}, but its description asks for {fault.stated}."
            issue = partial(Issue, code="wrong-date-format", severity="error" if mode == "block" else "warning")
            yield issue(step=index, path=path, expected=expected, found=text, message=message)


def _wrong_formats(flow: Flow, index: int, name: str, value: Json, schema: Schema) -> Iterator[Issue]:
    """Report values that break their `format`. Servers are lenient, so only a blatant one is an error."""
    for inner, error in ValueChecker(flow.deferred, formats=True).faults(schema, value):
        if (expected := error.kind.as_dict().get("format")) and isinstance(text := error.instance, str):
            own, path = schema.at(inner), (name, *inner)
            is_offered = is_default(own, text) or (text.strip() and text.casefold() in own.description.casefold())
            is_blatant = not is_offered and not re.search(_LEAST_MARKS.get(str(expected), ""), text)
            message = f"{show_path(path)} is {show_value(text)}, which is not in the format {expected}."
            issue = partial(Issue, code="wrong-format", severity="error" if is_blatant else "warning")
            yield issue(step=index, path=path, expected=expected, found=text, message=message)


def _near_misses(index: int, path: Path, value: Json, schema: Schema) -> Iterator[Issue]:
    """Report a key such as `Qty` where `qty` is declared. An open object admits it, and its tool will ignore it."""
    if isinstance(value, dict) and not value.keys() <= schema.properties.keys():
        unused = [name for name in schema.properties if name not in value and name not in schema.required]
        is_open = schema.node.get("additionalProperties") is not False
        for key in (key for key in value if key not in schema.properties) if unused and is_open else ():
            if meant := _nearest(key, unused):
                unused.remove(meant)
                message = f"{show_path(path)} has the key {show_value(key)}, where its schema declares {meant}."
                yield Issue(
                    code="near-miss-key", step=index, path=(*path, key), expected=meant, found=key, message=message
                )
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if isinstance(child, dict | list) and (inner := schema.at((key,))).node:
            yield from _near_misses(index, (*path, key), child, inner)


def _nearest(key: str, names: list[str]) -> str | None:
    """Return the name that differs from a key in style, or by one slip. `line3` is no slip for `line2`."""
    letters = fold(key)
    if same := [name for name in names if fold(name) == letters]:
        return same[0]
    if len(letters) < _MIN_SLIPPED or any(map(str.isdigit, letters)):
        return None
    return next((name for name in names if OSA.distance(letters, fold(name), score_cutoff=1) == 1), None)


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


class DateFormat(NamedTuple):
    pattern: str
    """Such as `DD.MM.YYYY`."""
    joint: str
    """What stands before the time. Empty if that is not said."""

    def show(self, day: date) -> str:
        return self.pattern.replace("YYYY", f"{day:%Y}").replace("MM", f"{day:%m}").replace("DD", f"{day:%d}")


class DateMismatch(NamedTuple):
    stated: str
    rewritten: str | None
    """None unless the date has exactly one reading."""


@lru_cache(maxsize=4096)
def stated_formats(description: str) -> tuple[DateFormat, ...]:
    """Return the date formats that a description asks for."""
    for code, field in _STRFTIME.items():
        description = description.replace(code, field)
    if _OPEN_ENDED.search(description):
        return ()
    found = [DateFormat(one["day"].upper(), (one["joint"] or "").upper()) for one in _STATED.finditer(description)]
    whole = tuple(one for one in found if all(field in one.pattern for field in ("YYYY", "MM", "DD")))
    return whole or ((DateFormat("YYYY-MM-DD", ""), DateFormat("YYYYMMDD", "")) if _ISO.search(description) else ())


def date_mismatch(text: str, description: str) -> DateMismatch | None:
    """Return how a date differs from the format in its description, or None. A time that may be meant is kept."""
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
        return DateMismatch(formats[0].pattern, day if is_midnight else None)
    if any(not joint or one.joint in ("", joint) for one in fitting):
        return None
    stated = f"{wanted.pattern}{wanted.joint}HH:MM" if wanted.joint else wanted.pattern
    return DateMismatch(stated, f"{day}{wanted.joint or joint}{time}" if day and time else day)


def _only_one(days: set[date], wanted: DateFormat) -> str | None:
    return wanted.show(*days) if len(days) == 1 else None


def _readings(text: str) -> set[date] | None:
    """Return the days that a text may mean: None if it is no date, and an empty set if it is an incomplete one."""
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
