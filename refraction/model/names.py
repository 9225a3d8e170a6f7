"""Names taken apart: their words, and their letters without case or separators."""

import re
from functools import lru_cache

MAX_NAME = 200
"""Only this much of a name is compared, which bounds the work and the caches."""

_RUN = re.compile(r"[^\W\d_]+|\d+")
_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")
_NAMESPACE_BREAK = re.compile(r"__+|[.:/]+")


def words(name: str) -> tuple[str, ...]:
    """`getHTTPStatus_v2` is `("get", "http", "status", "v", "2")`."""
    return _words(name[:MAX_NAME])


@lru_cache(maxsize=16_384)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.casefold() for run in _RUN.findall(name) for word in _CASE_BREAK.split(run))


def fold(name: str) -> str:
    """A name without case or separators."""
    return _fold(name) if len(name) <= MAX_NAME else _fold(name[:MAX_NAME]) + name[MAX_NAME:]


@lru_cache(maxsize=16_384)
def _fold(name: str) -> str:
    return "".join(_words(name))


def stem(word: str) -> str:
    """A word without its plural ending."""
    if len(word) > 4 and word.endswith("ies"):
        return f"{word[:-3]}y"
    if word.endswith(("sses", "ches", "shes", "xes")):
        return word[:-2]
    return word[:-1] if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us")) else word


def stems(name: str) -> tuple[str, ...]:
    return _stems(name[:MAX_NAME])


@lru_cache(maxsize=16_384)
def _stems(name: str) -> tuple[str, ...]:
    return tuple(map(stem, _words(name)))


def text_stems(text: str) -> frozenset[str]:
    """The words of a description or a request."""
    return frozenset(stem(word.casefold()) for run in _RUN.findall(text[:2000]) for word in _CASE_BREAK.split(run))


def segments(name: str) -> list[str]:
    """A tool's namespaces, then its own name: `mcp__git__log` is `["mcp", "git", "log"]`."""
    return [segment for segment in _NAMESPACE_BREAK.split(name) if segment] or [name]
