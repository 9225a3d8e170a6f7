"""A value that is not among those to which its description limits it, where the schema has no `enum`."""

import re
from functools import lru_cache
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.history.identifiers import Value
from refraction.model.lazy import lazy_pattern
from refraction.model.values import show_value

_ITEM = r"""["'`]([^"'`\n]{1,60})["'`]"""
_LIST = lazy_pattern(
    r"\b(?:one of(?: the following)?|(?:available|allowed|valid|possible|supported|accepted) (?:values|options)"
    rf"(?: are)?)\W{{0,4}}?(?P<items>{_ITEM}(?:,? ?(?:or |and |\| )?{_ITEM})+)[\])}}]?\.?\s*\Z",
    re.IGNORECASE,
)
"""`One of 'a', 'b' or 'c'.`"""
_PATTERN = lazy_pattern(r"[<{*]|\.\.\.")
"""An item such as `user:<name>` stands for many values."""


class Unlisted(ValueFinder):
    codes: ClassVar = {
        "unlisted-value": "The parameter's description ends in a quoted list of values, which lacks this one."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        choices, value = one.described and _stated_choices(one.described), one.value
        if not choices or not isinstance(value, str) or not value:
            return None
        if all(part.casefold() in one.described.casefold() for part in re.split("[,;] ?", value)):
            return None
        if self._tracer.gives_as_data(value):  # the description may be out of date
            return None
        fact, advice = f"{about(one)}, which its description does not list.", f"It lists {show_value(choices, 800)}."
        return Finding("unlisted-value", fact, advice, blocks=True, path=one.path, found=value, expected=[*choices])


@lru_cache(maxsize=4096)
def _stated_choices(description: str) -> tuple[str, ...]:
    """Return the quoted values that end a description. A list with more text after it may be incomplete."""
    found = _LIST.search(description[-2000:])
    return tuple(re.findall(_ITEM, found["items"])) if found and not _PATTERN.search(found["items"]) else ()
