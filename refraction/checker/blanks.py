"""Text that fits its schema and is no value: a placeholder, or null's name."""

from refraction.catalog import Schema
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, is_identifier, word_set
from refraction.model.names import stems

NULL_TEXTS = ("null", "None", "undefined")
_MAX_PLACEHOLDER = 80
_PROMPT = r"(?:your|insert|enter|replace)"
_SPELT_OUT = rf"(?i:{_PROMPT}[_-][\w-]++|placeholder(?:[_-][\w-]++)?)|[A-Z_]+_(?:HERE|PLACEHOLDER)"
_PLACEHOLDER = lazy_pattern(rf"(?P<open><<?|\[|\$?\{{\{{?) ?(?P<words>[^\W\d][\w '-]*+)(?:>>?|\]|\}}\}}?)|{_SPELT_OUT}")
_PROMPTS = lazy_pattern(rf"(?i:{_PROMPT}[ _-]|placeholder)|.*(?i:[ _-](?:here|placeholder))\Z")
_ABOUT_TEXT = FREE_TEXT | word_set("pattern regex template format word string str find replace old new")
"""A parameter with such a name may be given any text, also one that looks like a blank."""
_ABOUT_TYPES = frozenset({"type", "kind", "dtype", "datatype", "name"})

MAY_BE_BLANK = lazy_pattern(rf"[<\[{{]|\$\{{|(?:{'|'.join(NULL_TEXTS)}|string|{_SPELT_OUT})\Z")
"""A quick test for the start of a text. The description of its parameter, and markup, are not covered."""


def takes_any_text(name: str) -> bool:
    return not _ABOUT_TEXT.isdisjoint(stems(name)[-1:])


def is_placeholder(text: str, name: str, schema: Schema, *, string_count: int) -> bool:
    """`string_count` is how many of the call's arguments are the word `string`."""
    if text == "string":
        is_type = not _ABOUT_TYPES.isdisjoint((*stems(name), *(schema.description_stems - {"name"})))
        return not is_type and (string_count > 1 or not takes_any_text(name))
    if text == schema.description:
        return text.count(" ") > 1
    if len(text) > _MAX_PLACEHOLDER or not (match := _PLACEHOLDER.fullmatch(text)):
        return False
    words = (match["words"] or text).strip()
    names_parameter = not set(stems(words)).isdisjoint(stems(name))
    if takes_any_text(name):
        return names_parameter and bool(_PROMPTS.match(words))
    is_prompt = bool(_PROMPTS.match(words)) and (bool(match["open"]) or text.isupper())
    is_phrase = match["open"] == "<" and (" " in words or "_" in words)
    return names_parameter or is_prompt or is_phrase or is_identifier(name)


def asks_for_value(text: str) -> bool:
    """Whether a placeholder speaks to its reader, as `<your name>` does. Any other may be a document's own tag."""
    return bool(_PROMPTS.match(text.strip("<>[]${} ")))


def is_null_text(text: str, name: str, schema: Schema, *, required: bool) -> bool:
    """Whether the word stands for no value, where the parameter can be without one or is an id."""
    if text not in NULL_TEXTS or takes_any_text(name):
        return False
    return "null" in schema.types or (text not in schema.description and (not required or is_identifier(name)))
