"""JSON as people edit it: with comments, trailing commas, curly quotes, or one value a line."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from refraction.errors import FileError

BuildObject: TypeAlias = Callable[[list[tuple[str, Any]]], Any]

_COMMENT = r"(?://|\#)[^\n]*+|/\*.*?(?:\*/|\Z)"
_OPENING = re.compile(rf"(?:\s++|(?>{_COMMENT}))*+(?:[\[{{]|\Z)", re.DOTALL)
_LOOSE = re.compile(
    rf"""
    (?P<string>"(?:[^"\\]++|\\.)*+"?)
    | '(?P<single>(?:[^'\\\n]++|\\.)*+)'
    | \u201c(?P<curly>[^"\u201c\u201d\n]*+)\u201d
    | (?P<word>\b(?:True|False|None)\b)
    | {_COMMENT}
    | ,(?=\s*+[\]}}])
    | [\u00a0\u200b\ufeff]
    """,
    re.DOTALL | re.VERBOSE,
)
_IN_SINGLE_QUOTES = re.compile(r'\\.|"')
_REQUOTED = {"\\'": "'", '"': '\\"'}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_SPACE = re.compile(r"\s*")
_VISIBLE = re.compile(r"[^\n]")


def looks_like_json(text: str) -> bool:
    return _OPENING.match(text) is not None


def parse_json(text: str, place: str, build_object: BuildObject) -> list[Any]:
    """Return each top-level value of a text. Nothing unfinished is ever completed."""
    decoder = json.JSONDecoder(object_pairs_hook=build_object, strict=False)
    try:
        try:
            return _values(text, decoder)
        except json.JSONDecodeError:
            # Twice, since a comment can stand between a trailing comma and its bracket.
            return _values(_LOOSE.sub(_tidy, _LOOSE.sub(_tidy, text)), decoder)
    except json.JSONDecodeError as error:
        raise FileError(f"{place}, line {error.lineno}, column {error.colno}: {_cause(error)}") from None
    except RecursionError:
        raise FileError(f"{place}: is nested too deeply to read") from None
    except ValueError:
        raise FileError(f"{place}: holds a number with too many digits to read") from None


def _values(text: str, decoder: json.JSONDecoder) -> list[Any]:
    values, position = [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        values.append(value)
    return values


def _tidy(match: re.Match[str]) -> str:
    """Rewrite a text as strict JSON of about the same length, so that an error's line and column stay right."""
    if match["string"]:
        return match[0]
    if match["word"]:
        return _PYTHON_WORDS[match[0]]
    if match["single"] is not None:
        return '"' + _IN_SINGLE_QUOTES.sub(lambda part: _REQUOTED.get(part[0], part[0]), match["single"]) + '"'
    if match["curly"] is not None:
        return f'"{match["curly"]}"'
    return _VISIBLE.sub(" ", match[0])


def _cause(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        return "the JSON ends before it is complete"
    return f"not valid JSON: {error.msg.removesuffix(' at').lower()} at {rest[:30].splitlines()[0]!r}"
