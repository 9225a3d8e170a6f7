"""Which values of a call name something that must exist already."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, IDENTIFIERS, VERB_SYNONYMS, WRAPPERS, verb_of, word_set
from refraction.model.names import segments, stems
from refraction.model.values import Json, Path

_IDS = IDENTIFIERS - {"token"} | word_set("uid sid pid arn iban pnr identifier sha")
_LABELS = word_set("number no code key ref reference handle token")
"""These end the names of ids, but also those of counts and of public codes, so the value must look like an id."""
_LOOKS_LIKE_ID = lazy_pattern(r"(?=.*\d)#?[\w+-]{5,}|[A-Z]{6,}|\d{4}(?: \d{4})+")
ADDRESS = r"[\w.+'-]+@(?:[\w-]+\.)+[A-Za-z]{2,}"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PREFIXED_KEY = r"[a-z]{1,6}[_-](?=(?:\d*[A-Za-z]+\d){2})[A-Za-z0-9]{8,}"  # cus_N4x7Qa2b
_IS_ID = lazy_pattern(rf"{ADDRESS}(?:[,;] ?{ADDRESS})*|{_UUID}|{_PREFIXED_KEY}")
"""An id by its shape alone, unless its parameter takes text or a file."""
_NAMED_ADDRESS = lazy_pattern(rf"[^<>@]{{0,99}}<({ADDRESS})>")
_CALLED_ID = lazy_pattern(r"(?:(?:the|an?|unique) )*(?:id|identifier|e-?mail(?: address)?) (?:of|for) (?!.* or )", re.I)
"""A description that opens as `The id of the order` does, and offers no other form."""
_NOT_LOOKED_UP = word_set(
    "idempotency correlation trace nonce dedup deduplication client request external session statement since "
    "timezone tz zone locale language currency country region model zip postal color sort page line status error"
)
"""The caller invents, works out or knows these things' ids, unless the tool is about that thing."""
_TEXTS = FREE_TEXT - {"value"} | word_set("pattern regex string file filename path package host unit")
_KEYWORDS = word_set("me self primary default root current all main latest none") | {""}
_MAKING = word_set("register insert upsert new put upload") | VERB_SYNONYMS["create"] | VERB_SYNONYMS["save"]
_COPYING = word_set("rename clone copy duplicate restore fork")
_SAYS_NEW = lazy_pattern(
    r"\b(?:(?:id|identifier|name|slug) (?:for|of) (?:the|a|this) new|new (?:unique )?(?:id|identifier|slug)"
    r"|generated? by (?:the )?(?:client|caller)|(?:client|caller|user)[- ](?:generated|chosen|defined)"
    r"|id to (?:use for|assign|give)|of your (?:own )?choice|you choose|make up|any (?:unique )?string|arbitrary)\b",
    re.IGNORECASE,
)
_DATE = lazy_pattern(r"\d{4}-\d\d-\d\d")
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


def values_of(
    value: Json, schema: Schema, path: Path = (), name: str = "", described: str = "", *, with_listed: bool = False
) -> Iterator[Value]:
    """Yield each text and number. The schema's own choices and defaults come only `with_listed`."""
    if isinstance(value, dict):
        for key, item in value.items():
            if inner := schema.properties.get(key) or schema.extras or (schema.at((key,)) if path else None):
                yield from values_of(item, inner, (*path, key), key, inner.description, with_listed=with_listed)
    elif value is None or isinstance(value, bool) or (not with_listed and value in schema.defaults):
        return
    elif isinstance(value, list):
        for place, item in enumerate(value):
            inner = schema.at((place,))
            text = inner.description or described
            yield from values_of(item, inner, (*path, place), name, text, with_listed=with_listed)
    elif with_listed or not schema.choices:
        yield Value(path, value, name, schema, described)


def identifier_in(one: Value, tool: Tool) -> str | None:
    """Return the id that a value is, judging by its parameter's name, its description or its shape."""
    words, text = stems(one.name), str(one.value)
    if not words or isinstance(one.value, float) or len(text) > _MAX_LENGTH or text.casefold().strip("@") in _KEYWORDS:
        return None
    topics, subject = stems(tool.name), words[-2] if words[1:] else ""
    if words[-1] == "cursor" or words[-2:] == ("page", "token"):  # the first page's may be a word or a number
        return text if isinstance(one.value, str) and len(text) > 7 and not _DATE.match(text) else None
    if subject in _NOT_LOOKED_UP and subject not in topics:
        return None
    if isinstance(one.value, int):
        is_number = words[-1] in _LABELS - {"token"} and subject and (subject in topics or one.value > 9_999)
        return text if one.value > 0 and (words[-1] in _IDS or is_number) else None
    if named := _NAMED_ADDRESS.fullmatch(text):
        text = named[1]
    if words[-1] in _IDS or _CALLED_ID.match(one.described):
        return text
    is_topic = words[-1:] == topics[-1:] and not text.replace("-", "").isdecimal()  # `order` in `cancel_order`
    is_label = (words[-1] in _LABELS and subject) or is_topic
    if is_label and _LOOKS_LIKE_ID.fullmatch(text):
        return text
    return text if words[-1] not in _TEXTS and _IS_ID.fullmatch(text) else None


def is_new(one: Value, tool: Tool) -> bool:
    """Whether the call makes the thing that it names."""
    words, own = stems(one.name), stems(segments(tool.name)[-1])
    subject = set(words) - _IDS - _LABELS
    if _SAYS_NEW.search(one.described) or subject == {"new"}:
        return True
    if not _COPYING.isdisjoint(own):
        return not subject.isdisjoint(("new", "target", "destination", "dest"))
    if not makes(tool) or "@" in str(one.value):
        return False
    # `add_user_to_group` joins two things that exist. `create_rule_for_user` makes the first.
    end = next((place for place, word in enumerate(own) if word in ("to", "for", "in", "on")), None)
    made = [word for word in own[:end] if word not in _MAKING]
    holders = {word for key in one.path[:-1] for word in stems(str(key))}
    if (end is not None and own[end] == "to") or not holders <= {*made} | WRAPPERS:  # `product.sku`, not `lines[0].sku`
        return False
    if words[-1] in ("sku", "sha") and not {words[-1], *(("product", "variant") if words[-1] == "sku" else ())} & {
        *made
    }:
        return False
    return subject - {"new"} in (set(), set(made), set(made[-1:]))


def makes(tool: Tool) -> bool:
    return verb_of(tool.name) in _MAKING or not _MAKING.isdisjoint(stems(segments(tool.name)[-1])[:1])
