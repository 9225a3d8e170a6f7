"""The ways in which one id gets written."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from urllib.parse import unquote

_SEPARATORS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_LOWER = bytes(range(256)).lower()
_BREAKS = bytes(32 if byte in _SEPARATORS and byte not in b"#@._+-" else byte for byte in range(256))
"""For `bytes.translate`, which is much quicker than a pattern: a space for each sign that stands in no id."""
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BEYOND_ASCII = re.compile(r"[\u0300-\u036f]|(?![0-9])\d")
"""An accent, or a digit of another script."""
_GAP = r"(?:[\W_]|\b(?:dot|at)\b){0,6}?"
"""What may stand between two characters of an id."""
_PREFIX = re.compile(
    r"\W*(?:[^\W\d_]+[\W_]+(?=[^\W_]*\d|[^\W_]+[\W_]+\d)){0,2}"  # up to two words before a digit: `gift_card_`
    r"(?:[^\W\d_]{1,4}(?=[\d\W_]+\Z))?"  # a few letters before a number: `w`
    r"0*(?=[^\W0])"
)
_MAX_ID = 200
"""A longer value is a text, which must stand as it is."""
_LEADS = re.compile(r"\w[.@-]?\Z")
_FOLLOWS = re.compile(r"[.@-]?\w")
_SHORT_HASH = re.compile(r"(?=.*[a-f])(?=.*[0-9])[0-9a-f]{5,}")
_RANGE = re.compile(r"(?<!\d)(\d{1,12})(?: (?:to|through|thru|until) |\.\.|\u2013)(?:[a-z]*\W)?(\d{1,12})(?!\d)")


def plain(text: str) -> str:
    """Without case, accents, escapes and colour codes, and with one kind of digit."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    text = unescape(unquote(_COLOUR.sub("", text) if "\x1b" in text else text))
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        text = _BEYOND_ASCII.sub(lambda char: str(unicodedata.digit(char[0], "")), text)
    return text.casefold()


def split_prefix(value: str) -> tuple[str, str]:
    """`#w0042` is `#w00` and `42`."""
    end = prefix.end() if "@" not in value and (prefix := _PREFIX.match(value)) else 0
    return value[:end], value[end:]


def squeezed(text: str) -> bytes:
    """Only its ASCII letters and digits, in lower case."""
    return text.encode("ascii", "ignore").translate(_LOWER, _SEPARATORS)


def tokens(text: str) -> list[str]:
    """The words, with the signs that stand inside ids."""
    words = text.replace("\\n", " ").encode(errors="replace").translate(_BREAKS).decode(errors="replace").split()
    return [word.strip(".-") for word in dict.fromkeys(words)]


def is_whole(text: str, start: int, end: int) -> bool:
    """Whether a span is no part of a longer id."""
    return not (_LEADS.search(text, max(start - 2, 0), start) or _FOLLOWS.match(text, end))


def is_in(value: str, text: str) -> bool:
    """Whether a value stands in a text, with any separators, and as no part of a longer id. Both are `plain`."""
    if len(value) > _MAX_ID or not any(map(str.isalnum, value)):
        return bool(value) and value in text
    return pattern(value, alone=False).search(text) is not None


@lru_cache(maxsize=256)
def pattern(value: str, *, alone: bool) -> re.Pattern[str]:
    """It allows other separators. `alone` rules out another prefix: `gift_card_12` does not give `credit_card_12`."""
    first, *rest = [char for char in value if char.isalnum()] or [""]
    # The first letter stands before what looks behind it, since only then does the search skip ahead to it.
    bounded = "".join(f"(?<!{one}.)" for one in _not_before(value, first, alone)) if first.isascii() else ""
    padded = r"|(?<=000.)" if first.isdigit() and first != "0" and not alone else ""
    opening = f"{first}(?:{bounded}{padded})" if first else ""
    after = _not_after(value, rest[-1] if rest else first)
    return re.compile(f"{opening}{''.join(_GAP + char for char in rest)}(?!{after})")


def _not_before(value: str, first: str, alone: bool) -> tuple[str, ...]:
    """What would make it the end of a longer id. There is one for each width, since a look-behind has only one."""
    if "@" in value:
        return "[a-z0-9]", "[a-z0-9][._+-]"
    if alone:
        return "[a-z0-9]", "[a-z0-9][_-]"
    return ("[0-9]", "[0-9]-") if first.isdigit() else ("[a-z]",)


def _not_after(value: str, last: str) -> str:
    """What would make it the start of a longer id. A hash may be cut short, and some scripts have no spaces."""
    if "@" in value:
        return r"\.?[a-z0-9]"
    return r"_?[a-z0-9]|-[a-z]*[0-9]" if last.isascii() and not _SHORT_HASH.fullmatch(value) else "(?!)"


def ranges(text: str) -> Iterator[range]:
    """The numbers in `4101 through 4105`."""
    return (range(int(first), int(last) + 1) for first, last in _RANGE.findall(text) if len(first) == len(last))
