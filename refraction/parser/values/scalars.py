"""Numbers and strings as JSON and Python write them."""

import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.faults import Note, ambiguous, lossy_number
from refraction.parser.syntaxes import tokens

_MAX_DIGITS = 4000  # Python refuses to print an integer much longer than this
MAX_INTEGER: int = 10**_MAX_DIGITS

_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
NUMBER = lazy_pattern(
    r"[-+]?(?:0[xX][0-9a-fA-F]++|0[oO][0-7]++|0[bB][01]++"
    rf"|(?!0[0-9_])(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]++)?)"
)

NOT_JSON = Note(Signal.OTHER_NOTATION, "Python or JavaScript syntax was read as the JSON that it stands for")
MARKDOWN = Note(Signal.OTHER_NOTATION, "Markdown escapes were removed from names")

_QUOTES = tokens("quotes")
_QUOTE_TOKEN = "|".join(map(re.escape, _QUOTES))
STRING_START = lazy_pattern(f"([rRuUfF]?)(\"\"\"|'''|[\"'\u201c\u201d\u201e\u2018\u2019]|{_QUOTE_TOKEN})")
_CURLY_DOUBLE = lazy_pattern('((?:[^\u201c\u201d"\\\\]++|\\\\.|"(?!\\s*+[,:)\\]}]))*+)[\u201c\u201d"]', re.DOTALL)
_CURLY_SINGLE = lazy_pattern("((?:[^\u2018\u2019\\\\]++|\\\\.|(?<=\\w)\u2019(?=\\w))*+)[\u2018\u2019]", re.DOTALL)
STRING_REST = {
    '"': re.compile(r'((?:[^"\\]++|\\.)*+)"', re.DOTALL),
    # A quote between two letters cannot close the string, since no letter may follow one.
    "'": re.compile(r"((?:[^'\\]++|\\.|(?<=[^\W_])'(?=[^\W\d_]))*+)'", re.DOTALL),
    '"""': re.compile(r'((?:[^"\\]++|\\.|"(?!""))*+)"""', re.DOTALL),
    "'''": re.compile(r"((?:[^'\\]++|\\.|'(?!''))*+)'''", re.DOTALL),
    **dict.fromkeys("\u201c\u201d\u201e", _CURLY_DOUBLE),
    **dict.fromkeys("\u2018\u2019", _CURLY_SINGLE),
    **{token: re.compile(f"(.*?){re.escape(token)}", re.DOTALL) for token in _QUOTES},
}

_HEX = "[0-9a-fA-F]"
_ESCAPE = lazy_pattern(
    rf"\\(u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|x{_HEX}{{2}}|U00(?:0{_HEX}|10){_HEX}{{4}}"
    r"|0[0-7]{0,2}|N\{[A-Za-z0-9 -]{1,90}\}|.)",
    re.DOTALL,
)
_JSON_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_BARE_APOSTROPHE = lazy_pattern(r"(?<!\\)'")
_CONTROL = lazy_pattern(r"[\x00-\x1f]")
_ESCAPED_NAME = lazy_pattern(r"(?:[\w.$-]|\\_)++")
_DRIVE = lazy_pattern(r"\b[A-Za-z]:\\(?!\\)")


def read_number(text: str) -> int | float:
    """The value of a token that `NUMBER` matches, if no digit is lost."""
    if len(text) > _MAX_DIGITS // 2 and (len(text) > _MAX_DIGITS or not text.lstrip("-").isdigit()):
        raise lossy_number(text)
    try:
        return int(text, 0)
    except ValueError:
        return read_float(text)


def read_float(text: str) -> float:
    value = float(text)
    if len(text) <= 15 and "e" not in text and "E" not in text:
        return value
    digits = text.lower().partition("e")[0].replace(".", "").replace("_", "").lstrip("+-").strip("0")
    if not digits or repr(value) == text:
        return value
    if value and math.isfinite(value):
        shortest, as_written = repr(value), f"{value:.{min(len(digits), 800) - 1}e}"
        if Decimal(text) in (Decimal(shortest), Decimal(as_written)):
            return value
    raise lossy_number(text)


def decode_string(body: str, prefix: str, quote: str, note: Callable[[Note], None]) -> str:
    """The value of a string, given what stands between its quotes."""
    if quote[0] == "<":
        note(Note(Signal.OTHER_NOTATION, "quote tokens were read as quotes"))
        return body
    if quote != '"' or prefix:
        note(NOT_JSON if quote.isascii() else Note(Signal.OTHER_NOTATION, "curly quotes were read as straight ones"))
    if quote == "'" and _BARE_APOSTROPHE.search(body):
        note(Note(Signal.SYNTAX_SLIP, "a quote between two letters was read as an apostrophe"))
    if _CONTROL.search(body):
        body = body.replace("\r\n", "\n")
        if len(quote) == 1:
            note(Note(Signal.OTHER_NOTATION, "a raw line break or control character was kept in its string"))
    if "\\" not in body or prefix in ("r", "R"):
        return body
    if _ESCAPED_NAME.fullmatch(body):
        note(MARKDOWN)
        return body.replace("\\_", "_")
    return _unescape(body, note)


def _unescape(body: str, note: Callable[[Note], None]) -> str:
    known: set[str] = set()
    unknown: set[str] = set()

    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        value = _escaped(escape)
        (unknown if value is None else known).add(escape[0])
        return match[0] if value is None else value

    decoded = _ESCAPE.sub(replace, body)
    python_only = known - _JSON_ESCAPES.keys() - {"u"}
    # `\a`, `\v` and `\1` are escapes to Python, but a model far more often means a path or a pattern.
    in_doubt = unknown & set("av1234567") or (python_only - {"'"} and _DRIVE.search(body))
    if in_doubt or (unknown and known - {'"', "'"}):
        raise ambiguous("a string's backslashes are not all escaped, so each may be an escape or a backslash")
    if unknown & {"_", "u"} and not _DRIVE.search(body):
        note(Note(Signal.TWO_READINGS, "a backslash that may be Markdown or a broken escape was kept"))
    elif unknown:
        note(Note(Signal.SYNTAX_SLIP, "a backslash that starts no escape was kept"))
    if python_only:
        note(NOT_JSON)
    return decoded


def _escaped(escape: str) -> str | None:
    kind = escape[0]
    if kind == "0":
        return chr(int(escape, 8))
    if len(escape) == 1:
        return {"'": "'", "\n": ""}.get(kind, _JSON_ESCAPES.get(kind))
    if kind == "N":
        try:
            return unicodedata.lookup(escape[2:-1])
        except KeyError:
            return None
    if kind == "u" and len(escape) > 5:
        return bytes.fromhex(escape[1:5] + escape[7:]).decode("utf-16-be")
    return chr(int(escape[1:], 16))
