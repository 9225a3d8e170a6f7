"""The ways in which one value gets written: an id, an address, a link or a number."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from typing import TypeAlias
from urllib.parse import unquote

from refraction.model.lazy import cached_property, lazy_pattern

Scalar: TypeAlias = str | int | float

_SEPARATORS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_LOWER = bytes(range(256)).lower()
_BREAKS = bytes(32 if byte in _SEPARATORS and byte not in b"#@._+-" else byte for byte in range(256))
"""For `bytes.translate`, which is much quicker than a pattern: a space for each sign that stands in no id."""
_ESCAPE = lazy_pattern(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_COLOUR = lazy_pattern(r"\x1b\[[0-9;]*m")
_BEYOND_ASCII = lazy_pattern(r"[\u0300-\u036f]|(?![0-9])\d")
"""An accent, or a digit of another script."""
_APART = frozenset(("", " ", "\n", '"'))
_ENDS_CLAUSE = frozenset((".", ". ", ", ", "?"))
_MAX_GAP = 6
_GAP = rf"(?:[\W_]|\b(?:dot|at)\b){{0,{_MAX_GAP}}}?"
"""What may stand between two characters of an id."""
_PREFIX = lazy_pattern(
    r"\W*(?:[^\W\d_]+[\W_]+(?=[^\W_]*\d|[^\W_]+[\W_]+\d)){0,2}"  # up to two words before a digit: `gift_card_`
    r"(?:[^\W\d_]{1,4}(?=[\d\W_]+\Z))?"  # a few letters before a number: `w`
    r"0*(?=[^\W0])"
)
_MAX_ID = 200
"""A longer value is a text, which must stand as it is."""
_LEADS = lazy_pattern(r"\w[.@-]?\Z")
_FOLLOWS = lazy_pattern(r"[.@-]?\w")
_SHORT_HASH = lazy_pattern(r"(?=.*[a-f])(?=.*[0-9])[0-9a-f]{5,}")
_SPOKEN = {".": "dot", "@": "at", "-": "dash|hyphen", "_": "underscore", "+": "plus"}
_UNSPACED = lazy_pattern(r"\.(?=[A-Z][a-z]{2,} )")
"""The end of a sentence that lacks its space, which must not make a link longer."""
_TOKEN = lazy_pattern(r"[\w#@.+-]*")
_SCHEME = lazy_pattern(r"\A(?:[a-z][a-z0-9+]*://)?(?:www\.)?")
LINK = lazy_pattern(
    r"(?<![\w@./-])(?:[a-zA-Z][a-zA-Z0-9+]{1,9}://|www\.|(?=(?:[\w-]{1,63}\.){1,6}(?:[a-z]{2,9}/|(?:com|org|net|io)\b)))"
    r"[^\s<>\"'`\\|)\]}]*[\w/=]"
)
"""A link within a text. One with no scheme must have a path or a common ending, to tell it from a file's name."""
_RANGE = lazy_pattern(r"(?<!\d)(\d{1,12})(?: (?:to|through|thru|until) |\.\.|\u2013)(?:[a-z]*\W)?(\d{1,12})(?!\d)")


def plain(text: str) -> str:
    """Remove case, accents, escapes and colour codes from a text, and give it one kind of digit."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(code, 16)) if (code := escape[1] or escape[2]) else " ", text)
    text = unescape(unquote(_COLOUR.sub("", text) if "\x1b" in text else text))
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        text = _BEYOND_ASCII.sub(lambda char: str(unicodedata.digit(char[0], "")), text)
    return text.casefold()


def split_prefix(value: str) -> tuple[str, str]:
    """Split an id into its prefix and its core: `#w0042` is `#w00` and `42`."""
    end = prefix.end() if "@" not in value and (prefix := _PREFIX.match(value)) else 0
    return value[:end], value[end:]


def squeezed(text: str) -> bytes:
    """Keep only a text's ASCII letters and digits, in lower case."""
    return text.encode("ascii", "ignore").translate(_LOWER, _SEPARATORS)


def tokens(text: str) -> list[str]:
    """The words, with the signs that stand inside ids."""
    words = text.replace("\\n", " ").encode(errors="replace").translate(_BREAKS).decode(errors="replace").split()
    return [word.strip(".-") for word in dict.fromkeys(words)]


def token_at(text: str, at: int) -> str:
    """The word around this place, with the signs that stand inside ids."""
    before = _TOKEN.match(text[max(at - _MAX_ID, 0) : at][::-1])
    after = _TOKEN.match(text, at, at + _MAX_ID)
    start, end = at - (before.end() if before else 0), after.end() if after else at
    return text[start + (text[start - 1 : start + 1] == "\\n") : end].strip(".-")


def is_link(text: str) -> bool:
    return LINK.fullmatch(text) is not None


def find_whole(value: str, text: str) -> int:
    """Where a value first stands as no part of a longer id, or -1."""
    at = text.find(value)
    while at >= 0 and (_LEADS.search(text, max(at - 2, 0), at) or _FOLLOWS.match(text, at + len(value))):
        at = text.find(value, at + 1)
    return at


class ValueMatcher:
    """Finds one value in texts, in any spelling that leaves it the same value.

    An id may have other separators. An address, a link or a number may not, since that would make it another.
    """

    def __init__(self, value: Scalar, *, is_link: bool = False) -> None:
        self._is_number, self._is_link = not isinstance(value, str), is_link
        written = value if isinstance(value, str) else str(abs(value)).removesuffix(".0")
        self._value = _SCHEME.sub("", plain(written).strip()).rstrip("/") if is_link else plain(written).strip()
        self.is_address = is_address = "@" in self._value and len(self._value) <= _MAX_ID
        # `plain` drops accents, and an address with one is not the address without it.
        self._accented = [char for char in written.casefold() if not char.isascii()] if is_address or is_link else []
        self.is_traceable = any(map(str.isalnum, self._value))
        self.letters = squeezed(max(re.split(r"[\W_]", self._value), key=len) if is_address else self._value)
        """What `squeezed` leaves of any text that holds it."""

    def is_in(self, text: str, plain_text: str) -> bool:
        """Whether it stands in a text, as no part of a longer value."""
        if not self.is_traceable or self.letters not in squeezed(plain_text):
            return False
        if self._accented and not all(char in text.casefold() for char in self._accented):
            return False
        if len(self._value) > _MAX_ID:
            return self._value in plain_text
        if self._stands_apart(plain_text):
            return True
        if self._is_link and f"{self._value}." in plain_text:
            plain_text = plain(_UNSPACED.sub(". ", text))
        return self._pattern.search(plain_text) is not None

    def is_all_of(self, plain_text: str) -> bool:
        """Whether a text that holds it says nothing more. A link's scheme and path, and an id's prefix, are nothing."""
        text = plain_text.strip()
        if self._is_link:
            return len(text.split()) == 1 and _SCHEME.sub("", text).startswith(self._value)
        if text == self._value or len(self._value) > _MAX_ID:
            return text == self._value
        found = self._pattern.search(text)
        before, after = (text[: found.start()], text[found.end() :]) if found else (text, text)
        has_prefix = len(before.split()) == 1 and before == split_prefix(text)[0]
        return not any(map(str.isalnum, after if has_prefix else before + after))

    def _stands_apart(self, plain_text: str) -> bool:
        """Whether it first stands between spaces or quotes. That spares compiling its pattern, which is slow."""
        before, found, after = plain_text.partition(self._value)
        return bool(found) and before[-1:] in _APART and (after[:1] in _APART or after[:2] in _ENDS_CLAUSE)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        if self._is_link:
            return re.compile(rf"(?<![\w-])(?<!\w\.)(?:www\.)?{re.escape(self._value)}(?![\w@-]|\.\w)")
        return _number_pattern(self._value) if self._is_number else pattern(self._value, alone=False)


def _number_pattern(number: str) -> re.Pattern[str]:
    """Match a number in any notation: `1200.5` may be written `1,200.50` or `1.200,5`."""
    whole, _, fraction = number.partition(".")
    grouped = re.sub(r"(?<=\d)(?=(?:\d{3})+\Z)", "[,.' ]?", re.escape(whole))
    rest = f"[.,]{re.escape(fraction)}0*" if fraction else "(?:[.,]00?)?"
    return re.compile(rf"(?<!\d)(?<!\d[.,])0*{grouped}{rest}(?![.,]?\d)")


@lru_cache(maxsize=256)
def pattern(value: str, *, alone: bool) -> re.Pattern[str]:
    """Match an id with any separators. `alone` rules out another prefix: `gift_card_12` is not `credit_card_12`."""
    first, *rest = [char for char in value if char.isalnum()] or [""]
    # The first letter stands before what looks behind it, since only then does the search skip ahead to it.
    bounded = "".join(f"(?<!{one}.)" for one in _not_before(value, first, alone)) if first.isascii() else ""
    padded = r"|(?<=000.)" if first.isdigit() and first != "0" and not alone else ""
    opening = f"{first}(?:{bounded}{padded})" if first else ""
    after = _not_after(value, rest[-1] if rest else first)
    gaps = map(_address_gap if "@" in value else _id_gap, re.split(r"[^\W_]", value)[1:])
    return re.compile(f"{opening}{''.join(gap + char for gap, char in zip(gaps, rest, strict=False))}(?!{after})")


def _id_gap(signs: str) -> str:
    return _GAP if len(signs) <= _MAX_GAP else rf"[\W_]{{0,{len(signs)}}}"


def _address_gap(signs: str) -> str:
    """Match the signs of an address as they are, or spoken: `ann dot lee [at] example dot org`."""
    spoken = (rf"(?:{re.escape(sign)}|[\[(]?(?:{_SPOKEN.get(sign, '(?!)')})[\])]?)" for sign in signs)
    return rf"\s?{''.join(one + ' ?' for one in spoken)}"


def _not_before(value: str, first: str, alone: bool) -> tuple[str, ...]:
    """What would make it the end of a longer id. There is one for each width, since a look-behind has only one."""
    if "@" in value:
        return "[a-z0-9]", "[a-z0-9][._+-]"
    if alone:
        return "[a-z0-9]", "[a-z0-9][_-]"
    return ("[0-9]", "[0-9]-") if first.isdigit() else ("[a-z]",)


def _not_after(value: str, last: str) -> str:
    """What would make it the start of a longer id. A version may follow, and a hash may be cut short."""
    if "@" in value:
        return r"[.-]?[a-z0-9]"
    if not last.isascii() or _SHORT_HASH.fullmatch(value):
        return "(?!)"
    return r"(?!v[0-9]{1,3}\b)_?[a-z0-9]|-[a-z]*[0-9]"


def ranges(text: str) -> Iterator[range]:
    """Yield the ranges of numbers in a text, such as `4101 through 4105`."""
    return (range(int(first), int(last) + 1) for first, last in _RANGE.findall(text) if len(first) == len(last))
