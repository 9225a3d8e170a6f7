"""Recognises text that fits its schema and is no value: a placeholder, null's name, or a description of a result."""

from collections.abc import Sequence
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.media import MEDIA_WORDS, split_file
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import (
    FREE_TEXT,
    LOCATIONS,
    OUTPUT_WORDS,
    PREVIOUS,
    STEP_WORDS,
    STOP_WORDS,
    is_identifier,
    word_set,
)
from refraction.model.names import fold, stems
from refraction.model.values import Path

NULL_TEXTS = ("null", "None", "undefined")
_MAX_PLACEHOLDER = 80
_PROMPT = r"(?:your|insert|enter|replace)"
_SPELT_OUT = rf"(?i:{_PROMPT}[_-][\w-]++|placeholder(?:[_-][\w-]++)?)|[A-Z_]+_(?:HERE|PLACEHOLDER)"
_PLACEHOLDER_TEXT = lazy_pattern(
    rf"(?P<open><<?|\[|\$?\{{\{{?) ?(?P<words>[^\W\d][\w '-]*+)(?:>>?|\]|\}}\}}?)|{_SPELT_OUT}"
)
_PROMPTS = lazy_pattern(rf"(?i:{_PROMPT}[ _-]|placeholder)|.*(?i:[ _-](?:here|placeholder))\Z")
_ABOUT_TEXT = FREE_TEXT | word_set("pattern regex template format word string str find replace old new")
"""A parameter with such a name may be given any text, also one that looks like a blank."""
_ABOUT_TYPES = frozenset({"type", "kind", "dtype", "datatype", "name"})

MAY_BE_BLANK = lazy_pattern(rf"[<\[{{]|\$\{{|(?:{'|'.join(NULL_TEXTS)}|string|{_SPELT_OUT})\Z")
"""A quick test for the start of a text. The description of its parameter, and markup, are not covered."""


def takes_any_text(name: str) -> bool:
    """Whether a parameter is named for free text, so that what looks like a placeholder may be meant."""
    return not _ABOUT_TEXT.isdisjoint(stems(name)[-1:])


def is_placeholder_text(text: str, name: str, schema: Schema, *, string_count: int) -> bool:
    """Whether a text is a placeholder. `string_count` is how many of the call's arguments are the word `string`."""
    if text == "string":
        is_type = not _ABOUT_TYPES.isdisjoint((*stems(name), *(schema.description_stems - {"name"})))
        return not is_type and (string_count > 1 or not takes_any_text(name))
    if text == schema.description:
        return text.count(" ") > 1
    if len(text) > _MAX_PLACEHOLDER or not (match := _PLACEHOLDER_TEXT.fullmatch(text)):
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
    """Whether a word such as `None` means no value. It does if the parameter can do without one, or is an id."""
    if text not in NULL_TEXTS or takes_any_text(name):
        return False
    return "null" in schema.types or (text not in schema.description and (not required or is_identifier(name)))


_RESULTS = (OUTPUT_WORDS | {"content", "data", "value", "answer"}) - {"out"}
_THINGS = _RESULTS | LOCATIONS | MEDIA_WORDS.keys()
_GLUE = STOP_WORDS | {"from", "in", "above", "current", "here", "to"}
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
_MAX_WORDS = 12
_MAX_TEXT = 2000
_MAX_PHRASE = 120
_ROOT = 5
"""Words that share this many letters at the start are forms of one: `transcribed`, `Transcriber`."""

_CLOSED_EARLY = r"\[[^\[\]]*+\][^\]]|\{[^{}]*+\}[^}]"
"""As in `[a-z]{2}` and `{a} of {b}`."""
_MARKED = lazy_pattern(
    rf"""(?!{_CLOSED_EARLY})(?:[$%]?[<\[{{]++|[%#$])[^<>:,"=]*[^\W\d][^<>:,"=]*[>\]}}%#$]|\$(?:\.|[a-z]++_)\w++"""
)
_SIGNED_NUMBER = lazy_pattern(r"(?:[^\w\s#+./-]|__)\D{0,50}+\d")
FILLERS = frozenset({"...", "\u2026", "placeholder", "PLACEHOLDER", "TBD", "TODO"})
IN_TEXT = lazy_pattern(r"(?i:(?:the )?(?:output|result)s? (?:of|from) (?:step|task) #?([0-9]{1,3})\b)")


def may_describe(text: str) -> bool:
    """Whether a text may describe a result. It is a quick test that rules out most values."""
    if text in FILLERS or text.startswith(("<", "[", "{", "%")) or _SIGNED_NUMBER.match(text):
        return True
    if " " in text or "_" in text:
        text = text[:_MAX_TEXT].lower()
        if "step" in text or "output" in text or "result" in text or "previous" in text or "_from_" in text:
            return True
        if ("ed " in text or "ed_" in text or "}}" in text or ">-" in text) and len(text) < _MAX_PHRASE:
            return True
    return "." in text and "@" not in text and split_file(text) is not None


class Description(NamedTuple):
    """The words of a short text that may describe a result."""

    words: tuple[str, ...]
    is_marked: bool
    """Whether brackets or signs show that it is no ordinary value."""
    is_file: bool

    def step(
        self, reader: int, tools: Sequence[Tool | None], labels: Sequence[str | None]
    ) -> tuple[int, set[str]] | None:
        """Return the place of the step that it names, and its other words."""
        words = self.words
        for place, (word, following) in enumerate(zip(words, (*words[1:], ""), strict=True)):
            rest = {*words[:place], *words[place + 2 :]}
            if following.isdecimal() and len(following) < 5:
                own = (step for step, label in enumerate(labels[:reader]) if label and fold(label) == word + following)
                if (step := next(own, None)) is not None:
                    return step, rest
                if word in STEP_WORDS:
                    return int(following) - (word != "node"), rest
            if word in _ORDINALS and following in STEP_WORDS:
                return _ORDINALS[word] - 1, rest
            if word in PREVIOUS and following in STEP_WORDS | _RESULTS:
                return reader - 1, rest | {following}
        if _RESULTS.isdisjoint(words) and "from" not in words and not self.is_marked:
            return None
        spaced = f" {' '.join(words)} "
        for step in reversed(range(max(reader - 50, 0), reader)):
            for name in filter(None, (tool.name if (tool := tools[step]) else None, labels[step])):
                if (own_words := f" {' '.join(stems(name))} ") in spaced and _says_whose(spaced, own_words, self):
                    return step, set(spaced.replace(own_words, " ", 1).split())
        return None

    def speaks_of_result(self, words: set[str]) -> bool:
        """Whether these words are about a result. `Step 1` alone is a heading."""
        is_part = "from" in words and bool(words - _GLUE)
        return not _THINGS.isdisjoint(words) or is_part or any(map(is_participle, words))

    @property
    def is_thing(self) -> bool:
        """Whether it ends in a word for a result or a medium, as `extracted text` does."""
        return self.is_file or self.words[-1] in _THINGS


def _says_whose(spaced: str, name: str, description: Description) -> bool:
    """Whether a text says that it is this tool's result: `output of search` does, and `search results` does not."""
    return description.is_marked or name.count(" ") > 2 or f" of{name}" in spaced or f" from{name}" in spaced


def description_of(text: str) -> Description | None:
    if len(text) > _MAX_PHRASE or "://" in text:
        return None
    bare = text.strip(" '\"")
    file = split_file(bare)
    words = stems(file[0] if file else bare)
    if not 0 < len(words) <= _MAX_WORDS:
        return None
    return Description(words, _MARKED.fullmatch(bare) is not None, file is not None)


def is_participle(word: str) -> bool:
    return (len(word) > 4 and word.endswith("ed") and not word.endswith("eed")) or word in ("found", "resulting")


def unaccounted(words: set[str], source: Tool | None, parameter: str) -> set[str]:
    """Return the words that say anything more than that this is a result of that tool."""
    left = words - _THINGS - _GLUE - STEP_WORDS - PREVIOUS - set(stems(parameter))
    return {word for word in left if not is_participle(word) and not is_about(word, source)}


def key_described(words: set[str], source: Tool | None) -> Path:
    """Return the one key of a result that these words name, if there is just one."""
    keys = [field.keys for field in (source.shape.fields if source else ()) if words.issuperset(stems(field.keys[-1]))]
    keys = [path for path in keys if not _THINGS.issuperset(stems(path[-1]))]
    return keys[0] if len(keys) == 1 else ()


def is_about(word: str, tool: Tool | None) -> bool:
    """Whether a tool's name, its description or a key of its result has a form of this word."""
    if tool is None or word in _THINGS or word in _GLUE or word.isdigit():
        return False
    own = (
        *stems(tool.name),
        *tool.description_stems,
        *(key for field in tool.shape.fields[:20] for key in stems(field.keys[-1])),
    )
    return any(
        other == word or (len(word) >= _ROOT and other.startswith(word[:_ROOT])) or word in (f"{other}ed", f"{other}d")
        for other in own
    )
