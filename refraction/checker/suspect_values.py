"""Values that a schema admits, and that no tool would understand as they were meant."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from refraction.catalog import Schema, Tool
from refraction.checker.blanks import MAY_BE_BLANK, asks_for_value, is_null_text, is_placeholder
from refraction.checker.dates import misdated, stated_formats
from refraction.checker.flow import Flow
from refraction.checker.markup import leak_in
from refraction.checker.values import MAX_FAULTS, Judge, is_default
from refraction.history.identifiers import values_of
from refraction.model.fuzzy import OSA
from refraction.model.issues import Issue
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
                    issues += suspicions(flow, index, name, given[name], schema, required=name in signature.required)
    return issues


def suspicions(flow: Flow, index: int, name: str, value: Json, schema: Schema, *, required: bool) -> list[Issue]:
    """About a value for one parameter. Where there is a value or a key to put in its place, that is `expected`."""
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
        if is_placeholder(text, key, schema, string_count=string_count) and not _is_copied_markup(flow, text, key):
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
    """A description is no contract, so this goes by the policy's `grounding`."""
    if (mode := flow.context.grounding(flow.steps[index].name)) == "off":
        return
    for path, text, _, own, description in values_of(value, schema, (name,), name, schema.description):
        if isinstance(text, str) and (fault := misdated(text, description)):
            expected = fault.rewritten if fault.rewritten and own.accepts(fault.rewritten) else None
            message = f"{show_path(path)} is {show_value(text)}, but its description asks for {fault.stated}."
            issue = partial(Issue, code="wrong-date-format", severity="error" if mode == "block" else "warning")
            yield issue(step=index, path=path, expected=expected, found=text, message=message)


def _wrong_formats(flow: Flow, index: int, name: str, value: Json, schema: Schema) -> Iterator[Issue]:
    """Servers are lenient about a format's notation, so only a value that is not of that kind at all is an error."""
    for inner, error in Judge(flow.deferred, formats=True).faults(schema, value):
        if (expected := error.kind.as_dict().get("format")) and isinstance(text := error.instance, str):
            own, path = schema.at(inner), (name, *inner)
            is_offered = is_default(own, text) or (text.strip() and text.casefold() in own.description.casefold())
            is_blatant = not is_offered and not re.search(_LEAST_MARKS.get(str(expected), ""), text)
            message = f"{show_path(path)} is {show_value(text)}, which is not in the format {expected}."
            issue = partial(Issue, code="wrong-format", severity="error" if is_blatant else "warning")
            yield issue(step=index, path=path, expected=expected, found=text, message=message)


def _near_misses(index: int, path: Path, value: Json, schema: Schema) -> Iterator[Issue]:
    """An open object admits `Qty` where `qty` is declared, and its tool will probably ignore it."""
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
    """A name that differs in style, or by one slip. Keys that differ in a digit, such as `line3`, make a series."""
    letters = fold(key)
    if same := [name for name in names if fold(name) == letters]:
        return same[0]
    if len(letters) < _MIN_SLIPPED or any(map(str.isdigit, letters)):
        return None
    return next((name for name in names if OSA.distance(letters, fold(name), score_cutoff=1) == 1), None)
