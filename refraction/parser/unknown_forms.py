"""Calls in objects of a form that no provider has. They are told from data by a tool's name beside its arguments."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.messages.fields import fields_of
from refraction.messages.parts import ARGUMENT_KEYS, NAME_KEYS
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import REMARKS
from refraction.model.names import MAX_NAME
from refraction.parser.arguments import read_arguments
from refraction.parser.call_objects import ENVELOPE_KEYS, is_definition
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note
from refraction.parser.literals import read_values
from refraction.parser.lookup import is_identifier_like, is_parameter

CAPTION = r"(?i:tool|func(?:tion)?|fn|action|invo(?:ke|king|cation)|call(?:ing)?|us(?:e|ing)|command|method|run)"
"""Says that the name after it is to be called."""
TYPE_NAMES = frozenset({"string", "str", "integer", "int", "number", "float", "boolean", "bool", "array", "object"})

_CAPTIONED = lazy_pattern(rf"\W*+{CAPTION}(?:[ _-]?(?:{CAPTION}|(?i:name|id)))?")
_HOSTS_OWN = frozenset((*ENVELOPE_KEYS, *NAME_KEYS, *ARGUMENT_KEYS, *REMARKS))
_MAX_DEPTH = 12
_MAX_KEYS = 50
"""An object is judged by this many of its keys."""


class NamedTool(NamedTuple):
    written: str
    tool: Tool
    is_captioned: bool = False


class _Around(NamedTuple):
    named: NamedTool | None
    key: str = ""
    depth: int = 0
    is_report: bool = False
    """Whether it is one of several things that an object says. There only a key such as `args` makes a call."""


def is_hosts_own(key: str) -> bool:
    """Whether a key belongs to an envelope, and so says nothing for or against a call."""
    return key in _HOSTS_OWN or _CAPTIONED.fullmatch(key) is not None


class ObjectSearch:
    """Searches any value for calls. It collects the strings that it passes in `texts`."""

    def __init__(self, state: ParseState) -> None:
        self._reading = state
        self._room = state.limits.input_bytes
        self.texts: list[str] = []

    def calls(self, node: Any, named: NamedTool | None = None, *, is_report: bool = False) -> Iterator[Draft]:
        """Yield the calls in a value. `named` is the tool that the text around the value names."""
        return self._in_value(node, _Around(named, is_report=is_report))

    def _in_value(self, node: Any, around: _Around) -> Iterator[Draft]:
        self._room -= 1 + len(node) if isinstance(node, str) else 10
        if around.depth > _MAX_DEPTH or self._room < 0:
            return
        if isinstance(node, str):
            text, node = node, self._decoded(node)
            if around.named and around.key in ARGUMENT_KEYS and node is None and ("{" in text or "}" in text):
                yield self._draft(around.named.written, text)
            self.texts.append(text)
        if around.named and around.key in ARGUMENT_KEYS and _are_values(node, around.named.tool):
            yield self._draft(around.named.written, node)
        elif isinstance(node, list | tuple):
            around = around._replace(depth=around.depth + 1)
            for item in node:
                if named := self._named(item, around.key):
                    around = around._replace(named=named)
                yield from self._in_value(item, around)
        elif ((fields := fields_of(node)) or node == {}) and not is_definition(fields):
            yield from self._in_object({key: value for key, value in fields.items() if isinstance(key, str)}, around)

    def _in_object(self, entries: dict[str, Any], around: _Around) -> Iterator[Draft]:
        outer, is_declared = around.named, around.key in ARGUMENT_KEYS
        if outer and (is_declared or not around.is_report) and _are_arguments(entries, outer, is_declared=is_declared):
            yield self._draft(outer.written, entries)
            return
        names = [*filter(None, (self._named(value, key) for key, value in islice(entries.items(), _MAX_KEYS)))]
        own = max(names, key=lambda named: named.is_captioned, default=None)
        if own and not around.is_report and (own.is_captioned or is_identifier_like(own.written)):
            beside = {key: value for key, value in entries.items() if _is_beside(key, value, own)}
            if beside and _are_arguments(beside, own._replace(is_captioned=False), is_declared=False):
                yield self._draft(own.written, beside)
                return
        is_report = around.is_report or (not own and sum(not is_hosts_own(key) for key in entries) > 1)
        for key, value in entries.items():
            named = own or self._named(key, around.key) or outer
            yield from self._in_value(value, _Around(named, key, around.depth + 1, is_report))

    def _draft(self, name: str, arguments: Any) -> Draft:
        draft = Draft(name, notes=[Note(Signal.MAY_NOT_BE_MEANT, "the call is in no known form, and may be only data")])
        read_arguments(draft, arguments, self._reading)
        return draft

    def _named(self, value: Any, key: str) -> NamedTool | None:
        """A tool's name, bare or as `{"name": ...}`."""
        if isinstance(value, dict) and len(value) <= 2 and all(isinstance(part, str) for part in value.values()):
            value = value.get("name")
        if not isinstance(value, str) or len(value) > MAX_NAME:
            return None
        tool = self._reading.lookup.spelt(value)
        return NamedTool(value, tool, _CAPTIONED.fullmatch(key) is not None) if tool else None

    def _decoded(self, text: str) -> Any:
        if text.lstrip()[:1] in ("{", "["):
            with suppress(Fault):
                return read_values(text, self._reading.limits.depth)[0]
        return None


def _is_beside(key: str, value: Any, named: NamedTool) -> bool:
    return value != named.written and (key in named.tool.input.properties or not is_hosts_own(key))


def _are_arguments(entries: dict[str, Any], named: NamedTool, *, is_declared: bool) -> bool:
    """Whether an object's entries are the tool's arguments.

    A result may repeat an argument or two, but most of its keys are its own. A manual describes them.
    """
    tool, judged = named.tool, [*islice(entries.items(), _MAX_KEYS)]
    if any(describes(value) for _, value in judged):
        return False
    if is_declared or not judged:
        return is_declared or named.is_captioned or not tool.input.properties
    own = sum(is_parameter(key, tool) for key, _ in judged)
    return 2 * own + named.is_captioned > len(judged)


def _are_values(node: Any, tool: Tool) -> bool:
    """Whether a list is arguments without names, and not a manual's list of the parameters."""
    if not isinstance(node, list) or not node:
        return False
    return not any(describes(item) or (isinstance(item, str) and is_parameter(item, tool)) for item in node[:_MAX_KEYS])


def describes(value: Any) -> bool:
    """Whether it is a parameter's type or schema, and not its value."""
    kind = value.get("type") if isinstance(value, dict) else value
    return isinstance(kind, str) and kind.partition(" ")[0].rstrip(",") in TYPE_NAMES
