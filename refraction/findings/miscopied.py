"""A path, a link or an id that is nearly one which the conversation gave."""

import re
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.gate.harm import may_act
from refraction.history.identifiers import Value, identifier_in, makes
from refraction.history.origins import Source, describe_place
from refraction.history.spelling import squeezed
from refraction.model.fuzzy import OSA
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import LOCATIONS, is_compound, is_english
from refraction.model.names import stems
from refraction.model.values import show_value, strings

_LOCATED = lazy_pattern(r"(?:[a-z]+://|~?/|[A-Za-z]:[\\/])[^\n]*")
_WORD = lazy_pattern(r"[A-Za-z0-9]+")
_UUID_START = lazy_pattern(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){0,3}")
_UUID_END = lazy_pattern(r"(?:-[0-9a-fA-F]{4}){0,3}-[0-9a-fA-F]{12}\b")
_TAKES_PREFIX = lazy_pattern(r"prefix|short|abbreviat|partial|first (?:\w+ )?char", re.IGNORECASE)
_MAX_LENGTH = 2000
_SHORTEST_NAME = 6
"""Shorter words, such as `en` and `es`, differ by a letter on purpose."""
_SHORTEST_KEY = 12
"""A run of letters and digits this long is a key or a signature, which has no siblings."""
_ANCHOR = 16
"""So many characters beside the word must be the same."""


class Miscopied(ValueFinder):
    codes: ClassVar = {
        "miscopied-value": "A path or a link is a slip away from a given one, or an id is only the start of one. That "
        "one is in `expected`, and is never put in."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        value = one.value
        if not isinstance(value, str) or not _SHORTEST_NAME <= len(value) <= _MAX_LENGTH:
            return None
        if _UUID_START.fullmatch(value):
            meant = self._whole_id(value, one, tool)
        elif _is_location(one, value) and not self._tracer.copy_of(value):
            meant = self._with_other_word(value, acts=may_act(tool, self._flow.policy)) or (
                None if makes(tool) else self._with_other_spaces(value)
            )
        else:
            return None
        # A call that has both, as one that renames a file, tells them apart.
        others = (text for path, text in strings(self._flow.steps[index].arguments) if path != one.path)
        if meant is None or meant[0] in others:
            return None
        whole, part, source = meant
        place = self._tracer.place_in(source)
        fact = f"{about(one)}, but {show_value(part)} is what stood in {describe_place(place)}."
        advice = f"If you meant that, send {show_value(whole, _MAX_LENGTH)}."
        return Finding("miscopied-value", fact, advice, True, one.path, value, whole, is_doubt=True)

    def _whole_id(self, value: str, one: Value, tool: Tool) -> tuple[str, str, Source] | None:
        """The UUID that it is the start of, if it never stands alone and the tool does not say that this will do."""
        if identifier_in(one, tool) is None or _TAKES_PREFIX.search(f"{one.described} {tool.description}"):
            return None
        meant = None
        for source in self._sources_with(value):
            for found in re.finditer(value, source.text):
                if (rest := _UUID_END.match(source.text, found.end())) is None:
                    return None
                meant = value + rest[0], value + rest[0], source
        return None if self._history.has_sent(value) else meant

    def _with_other_word(self, value: str, *, acts: bool) -> tuple[str, str, Source] | None:
        """The value with the given word in place of one that nothing gave."""
        for found in _WORD.finditer(value):
            word = found[0]
            if len(word) < _SHORTEST_NAME - 1 or word.isdecimal():
                continue
            before, after = value[: found.start()], value[found.end() :]
            if acts and "/" not in after and "\\" not in after and not _is_key(word):
                continue  # a new file is often a letter away from its sibling: `UserDao`, `UserDto`
            left, right = (before[-_ANCHOR:], "") if squeezed(before) else ("", after[:_ANCHOR])
            whole_word = re.compile(rf"(?<![A-Za-z0-9]){word}(?![A-Za-z0-9])", re.IGNORECASE)
            if not (left or right) or any(whole_word.search(one.text) for one in self._sources_with(word)):
                continue
            between = re.compile(rf"{_either_slash(left)}(?<![A-Za-z0-9])([A-Za-z0-9]++){_either_slash(right)}")
            for source in reversed(self._sources_with(left + right)):
                given = next((other for other in between.findall(source.text) if _is_slip(word, other)), None)
                if given and not self._history.has_sent(before + word):
                    return before + given + after, given, source
        return None

    def _with_other_spaces(self, value: str) -> tuple[str, str, Source] | None:
        """Find a given file name that differs only in its spaces.

        Models put spaces between scripts, and write a plain one for the narrow one in a screenshot's name.
        """
        name = re.split(r"[/\\]", value)[-1]
        sources = self._sources_with(name) if " " in name and "." in name else []
        if not sources or any(name in source.text for source in sources) or self._history.has_sent(name):
            return None
        spaced = re.compile(r"[^\S\n]?".join(map(re.escape, name.split())))
        found = ((given[0], source) for source in reversed(sources) if (given := spaced.search(source.text)))
        return next(((value.removesuffix(name) + given, given, source) for given, source in found), None)

    def _sources_with(self, text: str) -> list[Source]:
        """Return the sources that may hold a text. Errors and the model's own words only echo a slip."""
        sources = self._tracer.sources_with(squeezed(text))
        return [one for one in sources if one.kind != "shown" and not (one.result and one.result.looks_failed)]


def _is_location(one: Value, value: str) -> bool:
    is_named = not (LOCATIONS | {"dir", "directory", "folder", "link"}).isdisjoint(stems(one.name)[-1:])
    return "\n" not in value and (is_named or (" " not in value and _LOCATED.fullmatch(value) is not None))


def _either_slash(text: str) -> str:
    """Return a pattern for a text whose backslashes JSON may have doubled."""
    return re.escape(text).replace("\\\\", r"\\{1,2}")


def _is_key(word: str) -> bool:
    return len(word) >= _SHORTEST_KEY and len(re.findall(r"\d+", word)) > 2


def _is_slip(word: str, given: str) -> bool:
    """Whether a word is a slip for the given one, and no sibling with another number, a plural or another real word."""
    if _is_key(given):
        return OSA.distance(word, given, score_cutoff=3) <= min(3, len(given) // 8)
    word, given = word.lower(), given.lower()
    if len(given) < _SHORTEST_NAME or OSA.distance(word, given, score_cutoff=1) != 1:
        return False
    is_numbered = re.sub(r"\d", "", word) == re.sub(r"\d", "", given)
    # `parta` and `partb`, or `test` and `tests`. A doubled last letter is still a slip.
    rest, last = word[:-1], word[-1]
    is_lettered = rest in (given, given[:-1]) and last != rest[-1] and (last == "s" or is_english(rest))
    return not (is_numbered or is_lettered or given == f"{word}s" or is_english(word) or is_compound(word))
