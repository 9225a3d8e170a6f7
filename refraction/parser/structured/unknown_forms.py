"""Calls in objects of a form that no provider has. They are told from data by a tool's name beside its arguments."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from refraction.catalog.tool import Tool
from refraction.model.fixes import Signal
from refraction.model.lexicon import REMARKS
from refraction.model.names import MAX_NAME
from refraction.parser.arguments import read_arguments
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, Note
from refraction.parser.lookup import is_identifier_like, is_parameter
from refraction.parser.structured.objects import ARGUMENT_KEYS, ENVELOPE_KEYS, NAME_KEYS, is_definition
from refraction.parser.values.literals import read_values
from refraction.providers.fields import Fields, fields_of

CAPTION = r"(?i:tool|func(?:tion)?|fn|action|invo(?:ke|king|cation)|call(?:ing)?|us(?:e|ing)|command|method|run)"
"""Says that the name after it is to be called."""
TYPE_NAMES = frozenset({"string", "str", "integer", "int", "number", "float", "boolean", "bool", "array", "object"})

_CAPTIONED = re.compile(rf"\W*+{CAPTION}(?:[ _-]?(?:{CAPTION}|(?i:name|id)))?")
_HOSTS_OWN = frozenset((*ENVELOPE_KEYS, *NAME_KEYS, *ARGUMENT_KEYS, *REMARKS))
_MAX_DEPTH = 12
_MAX_KEYS = 50
"""An object is judged by this many of its keys."""


class Named(NamedTuple):
    written: str
    tool: Tool
    is_captioned: bool = False


def is_hosts_own(key: str) -> bool:
    """Whether a key belongs to an envelope, and so says nothing for or against a call."""
    return key in _HOSTS_OWN or _CAPTIONED.fullmatch(key) is not None


class Search:
    """Walks any value. `texts` gets the strings that it passes."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._room = reading.limits.input_bytes
        self.texts: list[str] = []

    def calls(self, node: Any, named: Named | None = None, key: str = "", depth: int = 0) -> Iterator[Draft]:
        """`named` is the tool that something around the value names, and `key` the one that it stands under."""
        self._room -= 1 + len(node) if isinstance(node, str) else 10
        if depth > _MAX_DEPTH or self._room < 0:
            return
        if isinstance(node, str):
            text, node = node, self._decoded(node)
            if named and key in ARGUMENT_KEYS and node is None and "{" in text:
                yield self._draft(named.written, text)
            self.texts.append(text)
        if isinstance(node, list | tuple):
            for item in node:
                named = self._named(item, key) or named
                yield from self.calls(item, named, key, depth + 1)
        elif (fields := fields_of(node)) or node == {}:
            yield from self._in_object(fields, named, key, depth)

    def _in_object(self, fields: Fields, outer: Named | None, key: str, depth: int) -> Iterator[Draft]:
        if is_definition(fields):
            return
        entries = {name: value for name, value in fields.items() if isinstance(name, str)}
        if outer and _are_arguments(entries, outer, is_declared=key in ARGUMENT_KEYS):
            yield self._draft(outer.written, entries)
            return
        names = [*filter(None, (self._named(value, name) for name, value in islice(entries.items(), _MAX_KEYS)))]
        own = max(names, key=lambda named: named.is_captioned, default=None)
        if own and (own.is_captioned or is_identifier_like(own.written)):
            beside = {name: value for name, value in entries.items() if _is_beside(name, value, own)}
            if beside and _are_arguments(beside, own._replace(is_captioned=False), is_declared=False):
                yield self._draft(own.written, beside)
                return
        for name, value in entries.items():
            yield from self.calls(value, own or self._named(name, key) or outer, name, depth + 1)

    def _draft(self, name: str, arguments: Any) -> Draft:
        draft = Draft(name, notes=[Note(Signal.MAY_NOT_BE_MEANT, "the call is in no known form, and may be only data")])
        read_arguments(draft, arguments, self._reading)
        return draft

    def _named(self, value: Any, key: str) -> Named | None:
        """A tool's name, bare or as `{"name": ...}`."""
        if isinstance(value, dict) and len(value) <= 2 and all(isinstance(part, str) for part in value.values()):
            value = value.get("name")
        if not isinstance(value, str) or len(value) > MAX_NAME:
            return None
        tool = self._reading.lookup.spelt(value)
        return Named(value, tool, _CAPTIONED.fullmatch(key) is not None) if tool else None

    def _decoded(self, text: str) -> Any:
        if text.lstrip()[:1] in ("{", "["):
            with suppress(Fault):
                return read_values(text, self._reading.limits.depth)[0]
        return None


def _is_beside(key: str, value: Any, named: Named) -> bool:
    return value != named.written and (key in named.tool.input.properties or not is_hosts_own(key))


def _are_arguments(entries: dict[str, Any], named: Named, *, is_declared: bool) -> bool:
    """A result may repeat an argument or two, but most of its keys are its own. A manual describes them."""
    tool, judged = named.tool, [*islice(entries.items(), _MAX_KEYS)]
    if any(describes(value) for _, value in judged):
        return False
    if is_declared or not judged:
        return is_declared or named.is_captioned or not tool.input.properties
    own = sum(is_parameter(key, tool) for key, _ in judged)
    return 2 * own + named.is_captioned > len(judged)


def describes(value: Any) -> bool:
    """Whether it is a parameter's type or schema, and not its value."""
    kind = value.get("type") if isinstance(value, dict) else value
    return isinstance(kind, str) and kind.partition(" ")[0].rstrip(",") in TYPE_NAMES
