"""Text that fits its schema and is no value: a placeholder, null's name, or the markup of the call itself."""

import re
from functools import cache

from refraction.catalog import Schema
from refraction.model.lexicon import FREE_TEXT, is_identifier
from refraction.model.names import stems
from refraction.parser.syntaxes import BARRED, pattern_of, tokens

NULL_TEXTS = ("null", "None", "undefined")
_MAX_PLACEHOLDER = 80
_PROMPT = r"(?:your|insert|enter|replace)"
_SPELT_OUT = rf"(?i:{_PROMPT}[_-][\w-]++|placeholder(?:[_-][\w-]++)?)|[A-Z_]+_(?:HERE|PLACEHOLDER)"
_PLACEHOLDER = re.compile(rf"(?P<open><<?|\[|\$?\{{\{{?) ?(?P<words>[^\W\d][\w '-]*+)(?:>>?|\]|\}}\}}?)|{_SPELT_OUT}")
_PROMPTS = re.compile(rf"(?i:{_PROMPT}[ _-]|placeholder)|.*(?i:[ _-](?:here|placeholder))\Z")
_ABOUT_TEXT = FREE_TEXT | {"pattern", "regex", "template", "format", "word", "string", "find", "replace", "old", "new"}
"""A parameter with such a name may be given any text, also one that looks like a blank."""
_ABOUT_TYPES = frozenset({"type", "kind", "dtype", "datatype", "name"})

MAY_BE_BLANK = re.compile(rf"[<\[{{]|\$\{{|(?:{'|'.join(NULL_TEXTS)}|string|{_SPELT_OUT})\Z")
"""A quick test for the start of a text. The description of its parameter, and markup, are not covered."""


def _takes_any_text(name: str) -> bool:
    return not _ABOUT_TEXT.isdisjoint(stems(name)[-1:])


def is_placeholder(text: str, name: str, schema: Schema, *, string_count: int) -> bool:
    """`string_count` is how many of the call's arguments are the word `string`."""
    if text == "string":
        is_type = not _ABOUT_TYPES.isdisjoint((*stems(name), *(schema.description_stems - {"name"})))
        return not is_type and (string_count > 1 or not _takes_any_text(name))
    if text == schema.description:
        return text.count(" ") > 1
    if len(text) > _MAX_PLACEHOLDER or not (match := _PLACEHOLDER.fullmatch(text)):
        return False
    words = (match["words"] or text).strip()
    names_parameter = not set(stems(words)).isdisjoint(stems(name))
    if _takes_any_text(name):
        return names_parameter and bool(_PROMPTS.match(words))
    is_prompt = bool(_PROMPTS.match(words)) and (bool(match["open"]) or text.isupper())
    is_phrase = match["open"] == "<" and (" " in words or "_" in words)
    return names_parameter or is_prompt or is_phrase or is_identifier(name)


def is_null_text(text: str, name: str, schema: Schema, *, required: bool) -> bool:
    """Whether the word stands for no value, where the parameter can be without one or is an id."""
    if text not in NULL_TEXTS or _takes_any_text(name):
        return False
    return "null" in schema.types or (text not in schema.description and (not required or is_identifier(name)))


@cache
def _edges() -> tuple[re.Pattern[str], re.Pattern[str]]:
    opening = pattern_of((*tokens("quotes"), *tokens("values", 0)))
    closing = pattern_of((*tokens("quotes"), *tokens("values", 1), *tokens("calls", 1), "</function>"))
    return re.compile(rf"(?:{opening}\n?)++"), re.compile(rf"(?:{closing}|{BARRED})\Z")


def without_markup(text: str, name: str) -> str:
    """The text without a chat template's tokens at its ends. A text that is about them has them elsewhere too."""
    opening, closing = _edges()
    start = opening.match(text)
    body = text[start.end() :] if start and "</parameter>" not in text else text  # which is a document's element too
    for _ in range(4):  # of a value, a function, a call and a turn
        stripped = body.rstrip()
        end = closing.search(stripped, max(len(stripped) - 60, 0))
        token = end[0] if end else f"</{name}>" if stripped.endswith(f"</{name}>") and stripped.count("<") == 1 else ""
        rest = stripped.removesuffix(token)
        if not token or token.strip("</>") in re.findall(r"</?([^\s<>=]{1,60}+)", rest):
            break
        body = rest.rstrip("\n")
    return body if body.strip() and not opening.search(body) else text
