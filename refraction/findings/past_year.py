"""A booking in a year that has passed, which models take from the data that they were trained on."""

from collections.abc import Iterator
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.gate.harm import may_act
from refraction.history.identifiers import Value
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import word_set
from refraction.model.names import stems

_DATE = lazy_pattern(r"(20\d\d)-(\d\d)-\d\d")
_STATED = lazy_pattern(
    r"(20\d\d)[-/\u5e74](\d\d?)[-/\u6708]\d|\b\d\d?\.(\d\d?)\.(20\d\d)"
    r"|\b(?:\d\d?(?:\w\w|\.)? (?:de |of )?([^\W\d]{3,9})(?: de)?|([^\W\d]{3,9}) \d\d?(?:\w\w)?),? (20\d\d)"
)
"""A date with its day. A mere year or month may be a copyright or a model's cut-off."""
_MONTHS = {
    name: number
    for number, name in enumerate(
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1
    )
}
_AHEAD = word_set("book booking reserve reservation schedule reschedule appointment event meeting reminder")
"""A tool that acts, and has one of these in its name, arranges something that is yet to come."""
_MONTHS_AGO = range(5, 72)
"""A more recent date may be entered after the fact, and an older one, such as a birthday, is meant."""


class PastYear(ValueFinder):
    codes: ClassVar = {
        "past-year": "A booking is for a year that nothing gave, well before the date in the instructions."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        dated = _DATE.match(one.value) if isinstance(one.value, str) else None
        if not dated or _AHEAD.isdisjoint(stems(tool.name)) or not may_act(tool, self._flow.policy):
            return None
        if not {"birth", "dob", "born"}.isdisjoint(stems(one.name)):
            return None
        stated = (source.text for source in self._tracer.sources if source.kind == "system")
        year, month = min((date for text in stated for date in _dates_in(text)), default=(0, 0))
        if year <= int(dated[1]) or 12 * (year - int(dated[1])) + month - int(dated[2]) not in _MONTHS_AGO:
            return None
        if any(dated[1] in it.text for it in self._tracer.sources_with(dated[1].encode()) if it.kind != "shown"):
            return None
        fact = f"{about(one)}, but nothing gave that year, and the instructions speak of {year}."
        return Finding("past-year", fact, "Check the year, or ask the user.", True, one.path, one.value)


def _dates_in(text: str) -> Iterator[tuple[int, int]]:
    """Yield the year and month of each date. A month's name in another language counts as January."""
    for year, month, dotted_month, dotted_year, name, name_first, named_year in _STATED.findall(text):
        number = int(month or dotted_month or _MONTHS.get((name or name_first)[:3].lower(), 1))
        yield int(year or dotted_year or named_year), number
