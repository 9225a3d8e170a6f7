"""Names taken apart: their words, and their letters without case or separators."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from typing import TypeVar

from refraction.model.fuzzy import OSA, process

T = TypeVar("T")

MAX_NAME = 200
"""Only this much of a name is compared, which bounds the work and the caches."""

_REMEMBERED = 16_384
_VOWELS = frozenset("aeiouy")
_RUN = re.compile(r"[^\W\d_]+|\d+")
_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")
_NAMESPACE_BREAK = re.compile(r"__+|[.:/]+")


class _Memo(dict[str, T]):
    """A bounded cache whose hits cost no Python call. Every repair looks names up hundreds of times."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, name: str) -> T:
        value = self._compute(name)
        if len(name) <= MAX_NAME:
            if len(self) >= _REMEMBERED:
                self.clear()
            self[name] = value
        return value


def memoized(compute: Callable[[str], T]) -> Callable[[str], T]:
    return _Memo(compute).__getitem__


@memoized
def words(name: str) -> tuple[str, ...]:
    """Split a name into words: `getHTTPStatus_v2` gives `("get", "http", "status", "v", "2")`."""
    runs = _RUN.findall(name[:MAX_NAME])
    if not name.islower():
        runs = _CASE_BREAK.sub(" ", " ".join(runs)).split()
    return tuple(map(str.casefold, runs))


@memoized
def fold(name: str) -> str:
    """Strip a name of case and separators."""
    return "".join(words(name)) + name[MAX_NAME:]


@memoized
def stem(word: str) -> str:
    """Strip a word of its plural ending. One with no vowel has none: `https`, `sms`."""
    if len(word) > 4 and word.endswith("ies"):
        return f"{word[:-3]}y"
    if word.endswith(("sses", "ches", "shes", "xes")):
        return word[:-2]
    is_plural = len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us"))
    return word[:-1] if is_plural and not _VOWELS.isdisjoint(word) else word


@memoized
def stems(name: str) -> tuple[str, ...]:
    """Split a name into words without their plural endings."""
    return tuple(map(stem, words(name)))


def text_stems(text: str) -> frozenset[str]:
    """Return the stems of a description or a request."""
    return frozenset(chain.from_iterable(map(stems, _RUN.findall(text[:2000]))))


def segments(name: str) -> list[str]:
    """Split a tool's name into its namespaces and its own name: `mcp__git__log` gives `["mcp", "git", "log"]`."""
    return [segment for segment in _NAMESPACE_BREAK.split(name) if segment] or [name]


def nearest_hint(name: str, names: Iterable[str]) -> str:
    """Suggest the nearest name, for the end of a message about one that does not exist."""
    found = process.extractOne(name, [*names], scorer=OSA.normalized_similarity, processor=fold)
    return f"; the nearest is {found[0]!r}" if found else ""


class ToolNames(tuple[str, ...]):
    """Names and patterns, as they were written. A tool is `in` them if one of them matches its name."""

    @cached_property
    def exact(self) -> tuple[str, ...]:
        return tuple(name for name in self if not is_pattern(name))

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        return tuple(filter(is_pattern, self))

    def __contains__(self, tool: object) -> bool:
        if tool in self.exact:
            return True
        return bool(self.patterns) and isinstance(tool, str) and any(matches(one, tool) for one in self.patterns)


def is_pattern(name: str) -> bool:
    return "*" in name


def matches(pattern: str, tool: str) -> bool:
    """Whether a pattern matches a name. Only `*` is special."""
    return fnmatchcase(tool, pattern.replace("[", "[[]").replace("?", "[?]"))
