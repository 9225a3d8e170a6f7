"""A booking in a year that has passed, which models take from the data that they were trained on."""

from typing import ClassVar

from refraction.catalog import Tool
from refraction.checker.findings import Finding, ValueFinder, about
from refraction.checker.identifiers import Value
from refraction.gate.harm import may_act
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import word_set
from refraction.model.names import stems

_DATE = lazy_pattern(r"(20\d\d)-\d\d-\d\d")
_YEAR = lazy_pattern(r"(?<![\w.])20\d\d(?!\d)")
_AHEAD = word_set("book booking reserve reservation schedule reschedule appointment event meeting reminder")
"""A tool that acts, and has one of these in its name, arranges something that is yet to come."""
_NEAR = 5
"""A date longer ago than so many years, such as a birthday, is meant."""


class PastYear(ValueFinder):
    codes: ClassVar = {
        "past-year": "A booking is for a year that nothing gave, and that lies before the year in the instructions."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        dated = _DATE.match(one.value) if isinstance(one.value, str) else None
        if not dated or _AHEAD.isdisjoint(stems(tool.name)) or not may_act(tool, self._flow.policy):
            return None
        if not {"birth", "dob", "born"}.isdisjoint(stems(one.name)):
            return None
        stated = (source.text for source in self._tracer.sources if source.kind == "system")
        years = [int(year) for text in stated for year in _YEAR.findall(text)]
        if not years or not 0 < min(years) - int(dated[1]) <= _NEAR:
            return None
        if any(dated[1] in it.text for it in self._tracer.sources_with(dated[1].encode()) if it.kind != "shown"):
            return None
        fact = f"{about(one)}, but nothing gave that year, and the instructions speak of {min(years)}."
        return Finding("past-year", fact, "Check the year, or ask the user.", True, one.path, one.value)
