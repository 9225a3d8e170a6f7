"""The values to which a parameter's description limits it, where its schema has no `enum`."""

import re
from functools import lru_cache

_ITEM = r"""["'`]([^"'`\n]{1,60})["'`]"""
_LIST = re.compile(
    r"\b(?:one of(?: the following)?|(?:available|allowed|valid|possible|supported|accepted) (?:values|options)"
    rf"(?: are)?)\W{{0,4}}?(?P<items>{_ITEM}(?:,? ?(?:or |and |\| )?{_ITEM})+)[\])}}]?\.?\s*\Z",
    re.IGNORECASE,
)
"""`One of 'a', 'b' or 'c'.`"""
_PATTERN = re.compile(r"[<{*]|\.\.\.")
"""An item such as `user:<name>` stands for many values."""


@lru_cache(maxsize=4096)
def stated_choices(description: str) -> tuple[str, ...]:
    """Only a list of quoted values that ends the description, since whatever follows one may widen it."""
    found = _LIST.search(description[-2000:])
    return tuple(re.findall(_ITEM, found["items"])) if found and not _PATTERN.search(found["items"]) else ()
