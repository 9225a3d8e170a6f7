"""The fields of a tool's result, whether it is written in JSON, in YAML or as Python prints it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from refraction.history.printed import read_printed
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

_MAX_DEPTH = 32
_MAX_CAPTION = 200
"""So much text may stand around a result's JSON. With more it is a document, which may quote anything."""
_OPENING = lazy_pattern(r"[\[{]")
_LABEL = lazy_pattern(r"(?:[\w-]+ ){0,3}[\w-]+:")
"""What a tool itself puts before its data, such as `Found 3 orders:`."""
_YAML_OPENING = lazy_pattern(r"(?:---\s+)?(?:- |[\w.-]+:\s|[^\n:]{1,80}:\n\s*[-\w])")


class Field(NamedTuple):
    key: Path
    text: str
    is_key: bool = False
    """Whether it is the key of an object, as an id or an address may be."""
    is_quoted: bool = False
    """Whether it is from JSON that stands inside a field or a sentence, as it may in a mail's body."""

    @property
    def name(self) -> str:
        """The innermost key above it."""
        return "" if self.is_key else next((key for key in reversed(self.key) if isinstance(key, str)), "")


def fields_in(value: Json, key: Path = ()) -> list[Field]:
    """Each text and number. A result with no structure is one field."""
    if isinstance(value, dict | list) and len(key) < _MAX_DEPTH:
        found = [Field((*key, name), str(name), is_key=True) for name in value] if isinstance(value, dict) else []
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            found += fields_in(item, (*key, name))
        return found
    if not isinstance(value, str):
        return [Field(key, str(value))] if value is not None and not isinstance(value, bool | dict | list) else []
    inner, caption = _structure_of(value.strip(), is_whole_result=not key)
    if not isinstance(inner, dict | list):
        return [Field(key, value)]
    found = fields_in(inner, key)
    is_block = len(key) == 3 and key[::2] == ("content", "text")  # as MCP wraps a result
    if (key and not is_block) or (caption and not (_LABEL.fullmatch(caption) and value.lstrip().startswith(caption))):
        found = [field._replace(is_quoted=True) for field in found]
    return [Field(key, caption), *found] if caption else found


def _structure_of(text: str, *, is_whole_result: bool) -> tuple[Json, str]:
    """The data that a text holds, or None, and the words around it. Inside a field only JSON counts."""
    if is_whole_result and (data := _yaml(text)):
        return data, ""
    with suppress(ValueError, RecursionError):
        if is_whole_result and text.startswith("{") and "}\n{" in text:  # JSON Lines
            return [*map(json.loads, text.splitlines())], ""
    opening = _OPENING.search(text, 0, _MAX_CAPTION if is_whole_result else 1)
    with suppress(ValueError, RecursionError):
        if opening:
            data, end = json.JSONDecoder().raw_decode(text, opening.start())
            caption = f"{text[: opening.start()]} {text[end:]}".strip()
            if len(caption) <= (_MAX_CAPTION if is_whole_result else 0):
                return data, caption
    return (read_printed(text) if is_whole_result else None), ""


def _yaml(text: str) -> Json:
    """Prose with colons is YAML too. A sentence as the key of a text gives it away."""
    if not _YAML_OPENING.match(text):
        return None
    import yaml

    with suppress(yaml.YAMLError, ValueError, StopIteration):
        events = yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        start = next(event for event in events if isinstance(event, yaml.NodeEvent))
        data = _yaml_node(start, events, 0)
        return None if any(isinstance(event, yaml.NodeEvent) for event in events) else data
    return None


def _yaml_node(event: object, events: Iterator[object], depth: int) -> Json:
    """From its events, so that neither an alias nor deep nesting can make much work of a small text."""
    import yaml

    if isinstance(event, yaml.ScalarEvent) or not isinstance(event, yaml.CollectionStartEvent):
        return getattr(event, "value", None)
    if depth > _MAX_DEPTH:
        raise ValueError
    items = []
    while not isinstance(item := next(events), yaml.CollectionEndEvent):
        items.append(_yaml_node(item, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    pairs = [*zip(map(str, items[::2]), items[1::2], strict=True)]
    if any(" " in name and isinstance(item, str) for name, item in pairs):
        raise ValueError
    return dict(pairs)
