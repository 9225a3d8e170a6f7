"""Which values of a call name something that must exist already."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.model.lexicon import FREE_TEXT, IDENTIFIERS, VERB_SYNONYMS, verb_of
from refraction.model.names import remembered, segments, stems
from refraction.model.values import Json, Path

_LABELS = frozenset({"number", "no", "code", "key", "ref", "reference", "identifier", "handle", "arn", "sha"})
"""These end the names of ids, but also those of counts and of public codes, so the value must look like an id."""
_LOOKS_LIKE_ID = re.compile(r"(?=(?:\D*\d){4})#?[\w-]{6,}")
_IS_ID = re.compile(
    r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)+(?:[,;] ?[\w.+'-]+@[\w.-]+)*"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|@\w{2,30}|[a-z]{2,6}_(?=(?:[A-Za-z]*\d){3})[A-Za-z0-9]{8,}"
)
"""A mail address, a UUID, a handle or a prefixed key, whatever its parameter is called."""
_CALLED_ID = re.compile(r"(?:(?:the|an?|unique) )*(?:id|identifier|e-?mail(?: address)?) (?:of|for) (?!.* or )", re.I)
_MADE_BY_CALLER = frozenset({"idempotency", "correlation", "trace", "nonce", "dedup", "deduplication", "client"})
_PUBLIC = frozenset(
    {"timezone", "tz", "zone", "locale", "language", "currency", "country", "region", "model", "zip", "postal", "color"}
)
"""The model knows these things' ids from the world."""
_KEYWORDS = frozenset({"", "me", "self", "primary", "default", "root", "current", "all", "main"})
_MAKING = frozenset(
    {"register", "insert", "upsert", "new", "put", "upload", *VERB_SYNONYMS["create"], *VERB_SYNONYMS["save"]}
)
_SAYS_NEW = re.compile(
    r"\b(?:new|generated? by (?:the )?(?:client|caller)|(?:client|caller|user)[- ](?:generated|chosen|defined)"
    r"|to (?:be )?(?:create|assign)d?|of your (?:own )?choice|you choose|make up|any (?:unique )?string|arbitrary)\b",
    re.IGNORECASE,
)
_MAX_LENGTH = 200


class Value(NamedTuple):
    """One text or number of a call's arguments."""

    path: Path
    value: str | int | float
    name: str
    """The innermost key on its path."""
    schema: Schema
    described: str
    """The description of it, or of the list that holds it."""


def values_of(value: Json, schema: Schema, path: Path = (), name: str = "", described: str = "") -> Iterator[Value]:
    """Those that the schema neither lists nor has as its default."""
    if isinstance(value, dict):
        for key, item in value.items():
            if inner := schema.properties.get(key) or schema.extras or (schema.at((key,)) if path else None):
                yield from values_of(item, inner, (*path, key), key, inner.description)
    elif isinstance(value, list):
        for place, item in enumerate(value) if value not in schema.defaults else ():
            inner = schema.at((place,))
            yield from values_of(item, inner, (*path, place), name, inner.description or described)
    elif value is not None and not isinstance(value, bool) and not schema.choices and value not in schema.defaults:
        yield Value(path, value, name, schema, described)


def is_identifier(one: Value) -> bool:
    """By its parameter's name, by what its description calls it, or by its shape."""
    kind, value = _kind(one.name), one.value
    if kind in ("any", "label") and _CALLED_ID.match(one.described):
        kind = "id"
    if not isinstance(value, str):
        return isinstance(value, int) and value > (0 if kind == "id" else 9_999) and kind in ("id", "label")
    if kind == "other" or len(value) > _MAX_LENGTH or value.casefold() in _KEYWORDS:
        return False
    return kind == "id" or bool(_IS_ID.fullmatch(value) or (kind == "label" and _LOOKS_LIKE_ID.fullmatch(value)))


def is_new(one: Value, tool: Tool) -> bool:
    """Whether the call makes the thing that it names."""
    if not makes(tool):
        return _kind(one.name) == "id" and "unique" in one.described and bool(_SAYS_NEW.search(one.described))
    subject = set(stems(one.name)) - IDENTIFIERS - _LABELS - {"new"}
    made = stems(segments(tool.name)[-1])
    made = made[: next((place for place, word in enumerate(made) if word in ("to", "for", "in", "on")), None)]
    is_own = len(one.path) == 1 and (not subject or subject <= {made[-1]} or subject == set(made[1:]))
    return is_own or bool(_kind(one.name) != "any" and _SAYS_NEW.search(one.described))


def makes(tool: Tool) -> bool:
    return verb_of(tool.name) in _MAKING or not _MAKING.isdisjoint(stems(segments(tool.name)[-1])[:1])


@remembered
def _kind(name: str) -> str:
    """`id`, `label`, `any` if only its value can tell, or `other` if it never names what must have been seen."""
    words = stems(name)
    if not words or not _MADE_BY_CALLER.isdisjoint(words[:-1]) or not _PUBLIC.isdisjoint(words[-2:-1]):
        return "other"
    if words[-1] in IDENTIFIERS:
        is_count = words[-1] == "token" and not name.casefold().endswith("token")  # `max_tokens`
        return "other" if is_count or words == ("request", "id") else "id"
    return "label" if words[-1] in _LABELS else "other" if words[-1] in FREE_TEXT - {"value"} else "any"
