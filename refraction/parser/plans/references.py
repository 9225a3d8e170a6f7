"""Finds the references in a plan's values, in any notation, and rates how surely each is one."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

from refraction.catalog.media import output_suits, split_file
from refraction.catalog.schema import ANYTHING, Schema
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OUTPUT_WORDS, PREVIOUS, STEP_WORDS, is_identifier
from refraction.model.names import fold, stems
from refraction.model.references import parse_keys, split_label
from refraction.model.values import Json, Path, grouped
from refraction.parser.lookup import is_identifier_like
from refraction.parser.parsed import PlanEntry
from refraction.parser.plans.marks import (
    ACCESS,
    BARE_PREVIOUS,
    MAX_REFERENCE,
    STRONG,
    MarkShape,
    holds_ours,
    is_ours,
    marked_number,
    marked_spans,
)

# 1. Taking a candidate apart


POINTING = STEP_WORDS | OUTPUT_WORDS | PREVIOUS | {"ref", "from", "source", "var", "variable", "context", "state"}
"""Words that may stand before a step's name in a reference."""

_TOKEN = lazy_pattern(r"[^\W\d_]++|[0-9]{1,9}+")
_KEY = lazy_pattern(r"""(?P<keyword>\w++=)|"([^"]*+)"|'([^']*+)'(?=[\])])|(\w(?:[\w-]*\w)?|(?<=\[)\*(?=\]))""")
_JOINT = lazy_pattern(r"""[\s'")\]}>]*+(?:\??[.\[(]{1,2}|::?|/|#|->|,\s?|_|(?<=[)\]>]))['"$]?""")
_END = lazy_pattern(r"""[^\w+*|=!,]*+""")
_BRACKET = lazy_pattern(r"[\[\]{}()'\"]")
_MAX_LEAD = 5
_MAX_NAME_TOKENS = 8


class Key(NamedTuple):
    key: str | int
    start: int
    """Where the punctuation before it starts."""
    end: int


class Pointer(NamedTuple):
    text: str
    start: int
    """Of the name or the number."""
    end: int
    is_named: bool
    keys: Sequence[Key] | None
    """None if an expression follows."""

    @property
    def head(self) -> str:
        return self.text[: self.start]

    @property
    def name(self) -> str:
        return self.text[self.start : self.end]

    @property
    def is_number(self) -> bool:
        return not self.is_named and self.name.isdecimal()

    @property
    def lead(self) -> tuple[str, ...]:
        """The words before the name."""
        return stems(self.head)

    @property
    def is_marked(self) -> bool:
        return not self.text[0].isalnum() or self.head.endswith(("[", ":", "(", "'", '"', "#", "@"))

    @property
    def is_strong(self) -> bool:
        is_tag = self.text.startswith("<") and self.says_step
        return is_tag or STRONG.search(self.head) is not None

    @property
    def says_step(self) -> bool:
        return not POINTING.isdisjoint(self.lead)


def pointer_in(text: str, names: frozenset[str]) -> Pointer | None:
    """Split a text into its marks, a step's name or number, and the keys after that.

    `names` are folded. With no name in it, a text may point by a number, or at the step before.
    """
    if len(text) > MAX_REFERENCE:
        return None
    tokens = [*_TOKEN.finditer(text)][: _MAX_LEAD + _MAX_NAME_TOKENS]
    for first, token in enumerate(tokens[: _MAX_LEAD + 1] if names else ()):
        for last in reversed(tokens[first : first + _MAX_NAME_TOKENS]):
            name = text[token.start() : last.end()]
            if fold(name) in names and _is_apart(text, token.start(), last.end()) and not _BRACKET.search(name):
                return _pointer(text, token.start(), last.end(), is_named=True)
    for token in tokens[:_MAX_LEAD]:
        if token[0].isdecimal() and not text[token.end() : token.end() + 1].isalpha():
            is_index = token.start() and "." in text[: token.start()] and _is_previous(tokens[0])
            return None if is_index else _pointer(text, *token.span(), is_named=False)
        if _is_previous(token) and text[token.end() : token.end() + 1] != "[":
            return _pointer(text, *token.span(), is_named=False)
    return None


def _is_previous(token: re.Match[str]) -> bool:
    return token[0].lower() in PREVIOUS or token.string[max(token.start() - 1, 0) : token.end()] == "$json"


def _is_apart(text: str, start: int, end: int) -> bool:
    return not text[max(start - 1, 0) : start].isalnum() and not text[end : end + 1].isalnum()


def _pointer(text: str, start: int, end: int, *, is_named: bool) -> Pointer:
    return Pointer(text, start, end, is_named, keys_after(text, end))


def keys_after(text: str, position: int) -> list[Key] | None:
    """The path that follows a name, in any punctuation: `.a[0]`, `['a']`, `/a`, `, key='a'`."""
    keys: list[Key] = []
    position += text[position : position + 1] in ("'", '"')
    end = len(text.rstrip("_")) if text.startswith("_") else len(text)
    while match := _KEY.search(text, position + text.startswith("_", position), end):
        joint = text[position : match.start()]
        follows_keyword = not joint and text[position - 1] == "="
        if not follows_keyword and (not _JOINT.fullmatch(text, position, match.start()) or _lists(joint, match)):
            return None
        if not match["keyword"] and not text.startswith("(", match.end()):  # `.get(` and `.first()` are no keys
            written = match[match.lastindex or 0]
            (key,) = parse_keys(f"[{written}]") if match[4] else (written,)
            keys.append(Key(key, position + len(joint) - len(joint.lstrip("'\")]}>")), match.end()))
        position = match.end()
    return keys if _END.fullmatch(text[position:].rstrip(text[0])) else None


def _lists(joint: str, match: re.Match[str]) -> bool:
    return "," in joint and not match["keyword"] and not match[2]


def path_of(keys: Sequence[Key]) -> Path:
    return tuple(key.key for key in keys)


# 2. Finding its step


_WRAPPERS = OUTPUT_WORDS | STEP_WORDS | {"item", "value", "body", "parameter"}


class Target(NamedTuple):
    step: int
    keys: Path
    """Those that the name itself stands for."""


class StepIndex:
    """The steps of one plan, by all that they are called."""

    def __init__(self, entries: Sequence[PlanEntry], tools: Sequence[Tool | None]) -> None:
        self.entries = entries
        self.tools = tools
        self.is_foreign = any(entry.is_foreign for entry in entries)
        own = ((fold(name), Target(step, ())) for step, entry in enumerate(entries) for name in entry.names)
        given = [(name, Target(step, keys)) for step, one in enumerate(entries) for name, keys in one.outputs.items()]
        self._named = grouped(sorted((*own, *((fold(name), to) for name, to in given)), key=lambda pair: pair[1].step))
        self.is_nameless = not self._named
        by_tool = grouped((fold(tool.name), Target(step, ())) for step, tool in enumerate(tools) if tool)
        self.by_tool = {name: found for name, found in by_tool.items() if len(found) == 1 and name not in self._named}
        self._named |= self.by_tool
        self.names = frozenset(self._named)
        self.output_keys = OUTPUT_WORDS.union(*(tool.shape.by_key for tool in set(tools) if tool))
        self.written = frozenset(name for entry in entries for name in (*entry.names, *entry.outputs))
        self.outputs = frozenset(name for name, _ in given if is_identifier_like(name))
        """Names that are made up to be used again, and so need no marks."""
        numbered = [(entry.number, step) for step, entry in enumerate(entries) if entry.number is not None]
        self.numbers = dict(sorted(dict(reversed(numbered)).items(), key=lambda pair: pair[1]))
        self.is_numbered = bool(numbered)
        self.repeats_numbers = len(self.numbers) < len(numbered)
        self.stems: dict[str, set[str]] = {}
        """Of names such as `#E1` and `#E2`, each with the signs that are written before it."""
        for entry in entries:
            for stem, number in map(split_label, (*entry.names, *entry.outputs)):
                if number is not None:
                    signs = self.stems.setdefault(stem, {""} if entry.outputs else set())
                    signs.update((entry.line.before,) if entry.line and entry.line.before else ())

    def named(self, name: str, reader: int) -> Target:
        """Return the step that a name means. A later step hides an earlier one of the same name."""
        targets = self._named[fold(name)]
        earlier = bisect_left(targets, reader, key=lambda target: target.step)
        return targets[max(earlier - 1, 0)]

    def tool(self, step: int) -> Tool | None:
        return self.tools[step] if 0 <= step < len(self.tools) else None

    def unwrapped(self, step: int, keys: Sequence[Key]) -> Sequence[Key]:
        """Drop the planner's own words for a result from the keys, such as `.output` and `.item.json`."""
        declared = tool.shape.by_key if (tool := self.tool(step)) else {}
        start = 0
        for place, key in enumerate(keys[:3]):
            words = stems(str(key.key))
            if not words or fold(str(key.key)) in declared or not _WRAPPERS.issuperset(words):
                break
            if not OUTPUT_WORDS.isdisjoint(words) or (declared and (start or words == ("step",))):
                start = place + 1
        return keys[start:]

    def has_keys(self, step: int, keys: Sequence[Key]) -> bool:
        """Whether these are keys that the step is known to give, or a word for its whole result."""
        return self.declares(step, keys) or len(self.unwrapped(step, keys)) < len(keys)

    def declares(self, step: int, keys: Sequence[Key]) -> bool:
        tool, own = self.tool(step), self.unwrapped(step, keys)
        return bool(own and tool and tool.shape.fields and tool.shape.types_at(path_of(own)) is not None)


# 3. Rating it alone


_EVERYDAY = frozenset("([-+*./'\"\u201c\u2018")


class Confidence(IntEnum):
    TEXT = 0
    POSSIBLE = 1
    """It is text, unless the plan shows that it writes its references so."""
    PLAUSIBLE = 2
    """It stands in a text, and nothing around it says that it is a price."""
    PROBABLE = 3
    SURE = 4


def of_name(pointer: Pointer, steps: StepIndex, reader: int, *, is_whole: bool) -> Confidence:
    """Rate a reference to a step by its name. `reader` is the place of the step whose argument it is."""
    step, name = steps.named(pointer.name, reader).step, pointer.name
    is_numbered, is_quoted = split_label(name)[1] is not None, pointer.head.endswith(("'", '"'))
    is_declared = is_whole and step < reader and steps.declares(step, pointer.keys or ())
    if is_declared and name in steps.written and _follows_operator(pointer):
        return Confidence.SURE
    if not POINTING.issuperset(pointer.lead) and not (pointer.is_strong and (is_numbered or is_quoted)):
        return Confidence.TEXT
    has_keys = steps.has_keys(step, pointer.keys or ())
    if fold(name) in steps.by_tool and is_whole and pointer.is_strong and pointer.keys and step < reader:
        return Confidence.SURE  # `{{find_town.id}}`, whether or not the tool declares its result
    if fold(name) in steps.by_tool and not (has_keys or steps.is_foreign):
        return Confidence.TEXT
    if fold(name) in steps.by_tool and has_keys and is_whole and (pointer.is_marked or is_declared):
        return Confidence.SURE
    if pointer.is_strong:  # `{{who}}`, `${who}`
        is_template = bool(pointer.keys) and "{{" in pointer.head
        if is_numbered or has_keys or steps.is_foreign or pointer.lead or is_template:
            return Confidence.SURE
        return Confidence.POSSIBLE if name.isupper() else Confidence.PROBABLE
    is_spelt = name in steps.written or (is_numbered and pointer.head in ("#", "$"))  # `#E1` for `#e1`
    if not is_spelt or pointer.keys is None or (not has_keys and _is_file_or_word(pointer)):
        return Confidence.TEXT
    if pointer.is_marked:  # `@who`, `#E1`
        is_named = is_numbered or has_keys or pointer.lead or name in steps.outputs
        return Confidence.SURE if is_named or (is_whole and steps.is_foreign) else Confidence.POSSIBLE
    if step >= reader or " " in pointer.head:
        return Confidence.TEXT
    if has_keys or name in steps.outputs or (is_numbered and steps.is_foreign):
        return Confidence.SURE
    return Confidence.PROBABLE if name in steps.entries[step].outputs else Confidence.TEXT


def _follows_operator(pointer: Pointer) -> bool:
    """Whether the name follows an operator, as in `FROM(who.id)`, and is no part of a path or a sentence."""
    head = pointer.head
    is_operator = head.rstrip("'\"").endswith(("(", "[", "://")) or (pointer.is_marked and head[:1] not in _EVERYDAY)
    return is_operator and " " not in head.strip() and not head.startswith(("http", "~"))


def _is_file_or_word(pointer: Pointer) -> bool:
    """Whether the text only begins with a step's name, as `who.png`, `who_else` and `who/what` do."""
    goes_on = pointer.text.startswith(("_", "/", ":"), pointer.end) and not pointer.is_marked
    return goes_on or split_file(pointer.text) is not None


def of_previous(pointer: Pointer, steps: StepIndex, reader: int, *, is_whole: bool) -> Confidence:
    """Rate a reference to the step before, such as `{{previous.id}}`, `$PREV` or `previous_step.id`."""
    has_key = steps.is_foreign and steps.declares(reader - 1, pointer.keys or ())
    is_marked = pointer.is_strong or (is_whole and (has_key or pointer.head.strip() == "$"))
    if is_marked and POINTING.issuperset(pointer.lead):
        return Confidence.SURE
    return Confidence.POSSIBLE if is_whole and pointer.text in BARE_PREVIOUS else Confidence.TEXT


def of_number(pointer: Pointer, steps: StepIndex, *, is_whole: bool) -> Confidence:
    lead, marks, keys = pointer.lead, pointer.head.strip(), pointer.keys or ()
    if pointer.keys is None and not pointer.is_strong:
        return Confidence.TEXT
    if len(lead) > 3 or "of" in lead or (keys and isinstance(keys[0].key, int) and not lead):
        return Confidence.TEXT  # prose is the checker's, and `$1.50` is a price
    has_output = is_whole and any(fold(str(key.key)) in steps.output_keys for key in keys)
    if pointer.says_step and POINTING.issuperset(lead):
        return Confidence.SURE if has_output else _of_step_number(pointer, steps, is_whole=is_whole)
    is_dollar = is_whole and marks in ("$", "${")
    if not pointer.is_marked or not (steps.is_numbered or steps.is_nameless or steps.is_foreign or is_dollar):
        return Confidence.TEXT
    if has_output and not lead and not pointer.is_strong:  # `$1.singer_id`, unlike `./1.json`
        is_path = marks.endswith("/") and marks[0] in _EVERYDAY
        is_plan = steps.is_foreign or steps.is_numbered or marks == "$"
        return Confidence.TEXT if is_path else Confidence.SURE if is_plan else Confidence.POSSIBLE
    if pointer.is_strong:
        return Confidence.SURE if steps.is_foreign or (steps.is_numbered and not lead) else Confidence.POSSIBLE
    is_counted = steps.is_numbered or (steps.is_foreign and steps.is_nameless)
    if marks == "#E" or (marks == "$" and (is_whole or steps.is_numbered)):
        return Confidence.PROBABLE if is_counted else Confidence.POSSIBLE
    is_odd = is_whole and steps.is_foreign and is_counted and _has_odd_marks(pointer.text)
    return Confidence.PROBABLE if is_odd else Confidence.POSSIBLE


def _of_step_number(pointer: Pointer, steps: StepIndex, *, is_whole: bool) -> Confidence:
    """Rate a number that a word marks as a step's, as in `<node-0>`, `steps[1]` or `@step1`."""
    if pointer.is_strong or (is_whole and pointer.head.endswith("[")):
        return Confidence.SURE
    if is_whole and pointer.head.endswith("://") and not pointer.keys:  # `task://1` may also be a real resource
        return Confidence.POSSIBLE
    is_caption = pointer.lead == ("step",) and steps.is_foreign and steps.is_numbered
    if " " in pointer.text or not (pointer.is_marked or is_caption):
        return Confidence.TEXT
    return Confidence.PROBABLE if is_whole else Confidence.POSSIBLE


def _has_odd_marks(text: str) -> bool:
    """Whether its marks have no everyday use, as in `<res-0>`, `@@1` and `OUT[0]`.

    Words with spaces, or a number after the marks, may be a blank to fill in.
    """
    marked = marked_number(text)
    return marked is not None and marked.shape in (MarkShape.ENCLOSED, MarkShape.INDEXED) and " " not in text


# 4. Rating it beside the others


_MAX_PARTS = 4
_MAX_NESTING = 2
_KEYS_AFTER = lazy_pattern(rf"{ACCESS}[%#$]?")
_FIRST_WORD = lazy_pattern(r"[^\W\d][\w-]*+")
_BEFORE_PRICE = lazy_pattern(r"(?i:\b(?:under|over|than|below|above|between|for|at|is|are|costs?|only|to|a|the)) \Z")
_MONEY = frozenset({"price", "amount", "cost", "fee", "budget"})


@dataclass(slots=True, eq=False)
class ReferenceMatch:
    reader: int
    path: Path
    """An argument that has no name yet has its position here."""
    span: tuple[int, int] | None
    """None if it is the whole value."""
    pointer: Pointer
    confidence: Confidence
    form: Literal["text", "bare", "json"] = "text"
    is_unknown_name: bool = False
    """Whether it has a name that no step has."""
    is_priced: bool = False
    """Whether the word before it is one that goes before a price."""
    parameter: str = ""
    is_needed: bool = False
    """Whether it is the whole value of a parameter that takes no text."""

    @property
    def shape(self) -> str:
        """A key that is equal for the references of one notation."""
        head = self.pointer.head.strip().removeprefix("=")
        if self.pointer.is_named:
            head += self.pointer.name.rstrip("0123456789") * (not STRONG.search(head))
        return head.replace("_", "-").lower()


class ReferenceFinder:
    """Finds the references of one plan. `values` are each step's arguments, by name or by position."""

    def __init__(self, steps: StepIndex, values: Sequence[dict[str | int, Json]], *, is_closed: bool) -> None:
        self._steps = steps
        self._is_closed = is_closed
        self._all: list[ReferenceMatch] = []
        for reader, given in enumerate(values):
            tool = steps.tools[reader]
            parameters = [*tool.input.properties] if tool else []
            for key, value in given.items():
                name = key if isinstance(key, str) else parameters[key] if key < len(parameters) else ""
                for one in self._in_value(value, reader, (key,), tool.input.at((name,)) if tool else ANYTHING):
                    one.parameter = next((inner for inner in one.path[:0:-1] if isinstance(inner, str)), name)
                    self._all.append(one)

    def references(self) -> list[ReferenceMatch]:
        """Return the sure references, and those written like them. Others of one shape are kept or dropped together."""
        found: list[ReferenceMatch] = []
        groups = grouped((one.shape, one) for one in self._all if not one.is_unknown_name)
        has_own_marks = any(one.confidence is Confidence.SURE for group in groups.values() for one in group)
        for shape, group in groups.items():
            best = max(one.confidence for one in group)
            if best is Confidence.SURE or (self._is_closed and shape == "$"):
                found += filter(None, map(self._beside_sure, group))
            elif best is Confidence.PROBABLE and all(map(self._points_back, group)):
                is_plain = any(one.span is None and not self._may_be_text(one) for one in group)
                doubt = Confidence.POSSIBLE if any(map(self._may_be_text, group)) else Confidence.PLAUSIBLE
                for one in group:
                    one.confidence = Confidence.PROBABLE if is_plain else doubt
                found += group
            elif best is Confidence.PROBABLE:
                found += (one for one in group if one.span is None and self._is_in_reach(one))
            elif shape == "$":
                found += (one for one in group if self._is_place(one, has_own_marks=has_own_marks))
            else:
                found += filter(None, map(self._alone, group))
        marks = {mark[0] for one in found if (mark := STRONG.search(one.pointer.head))}
        for one in (one for one in self._all if one.is_unknown_name):
            is_alike = (mark := STRONG.search(one.pointer.head)) and mark[0] in marks
            if is_alike or one.confidence is Confidence.SURE:
                found.append(one)
        return found

    def _beside_sure(self, one: ReferenceMatch) -> ReferenceMatch | None:
        if one.shape == "$" and one.span and not self._points_back(one):
            one.confidence = Confidence.POSSIBLE
            return one if self._is_in_reach(one) else None
        one.confidence = Confidence.SURE
        return one

    def _alone(self, one: ReferenceMatch) -> ReferenceMatch | None:
        """Keep a match that no other one supports, if it is too like a reference to run as text.

        A whole `${1}` is, and so is `#1` where a planner has numbered its steps.

        So is `<res>-1` or `#res1` in a step that says that it waits for the step of that number.
        """
        steps, pointer = self._steps, one.pointer
        if one.span or pointer.is_named or not self._points_back(one):
            return None
        if not pointer.is_number:  # `PREV` may also be a direction
            waits = steps.entries[one.reader - 1] in steps.entries[one.reader].waits_for
            return one if waits or is_identifier(one.parameter) else None
        entry, source = steps.entries[one.reader], steps.numbers.get(int(pointer.name))
        is_linked = source is not None and steps.entries[source] in entry.waits_for
        is_ruled_out = not is_linked and entry.node is not None and bool(entry.node.waits)
        is_signed = one.shape in ("#", "@", "%", "&", "^") and not pointer.text.endswith("$")  # as a regex does
        is_odd = is_linked and (marked := marked_number(pointer.text)) is not None and marked.is_odd
        if pointer.says_step and pointer.head.endswith("://") and not is_ruled_out:
            return one
        if pointer.is_strong or is_odd or (is_signed and steps.is_foreign and steps.is_numbered and not is_ruled_out):
            one.confidence = Confidence.PROBABLE if is_linked else one.confidence
            return one
        return one if is_linked and pointer.lead and pointer.head.startswith("#") else None

    def _is_place(self, one: ReferenceMatch, *, has_own_marks: bool) -> bool:
        """Whether a whole `$1` means a step, where steps have no numbers. Only its parameter can show that it is no
        price.
        """
        steps = self._steps
        if one.span or not one.pointer.is_number or self._may_be_text(one):
            return False
        if is_identifier(one.parameter):
            number = int(one.pointer.name)
            sources = [step for step in (number - 1, number) if 0 <= step < one.reader]
            if steps.is_foreign and any(self._is_source(step, one) for step in sources):
                one.confidence = Confidence.PROBABLE
            return one.reader > 0 and number <= one.reader + 1
        if one.is_needed:
            one.confidence = Confidence.PLAUSIBLE
        return self._points_back(one) and (one.is_needed or (steps.is_foreign and not has_own_marks))

    def _is_source(self, step: int, one: ReferenceMatch) -> bool:
        """Whether the plan links the step to the reader, or the step gives a key of the parameter's name."""
        entries, tool = self._steps.entries, self._steps.tools[step]
        is_giver = tool is not None and tool.output is not None and one.parameter in tool.output.properties
        return is_giver or entries[step] in entries[one.reader].waits_for

    def _is_in_reach(self, one: ReferenceMatch) -> bool:
        """Whether it can be a miscount. `$20` in a plan of three steps is a price."""
        steps, name = self._steps, one.pointer.name
        is_counted = one.pointer.is_number and int(name) <= max(steps.numbers, default=len(steps.entries)) + (
            not one.span
        )
        return (is_counted or one.pointer.says_step) and not (one.span is None and self._may_be_text(one))

    def _points_back(self, one: ReferenceMatch) -> bool:
        steps, name = self._steps, one.pointer.name
        if one.pointer.is_named:
            return steps.named(name, one.reader).step < one.reader
        if steps.is_numbered and one.pointer.is_number:
            return steps.numbers.get(int(name), one.reader) < one.reader
        return one.reader > 0 and (not one.pointer.is_number or int(name) <= one.reader)

    def _may_be_text(self, one: ReferenceMatch) -> bool:
        is_price = one.shape == "$" and (one.is_priced or not _MONEY.isdisjoint(stems(one.parameter)))
        return is_price or (one.pointer.is_named and not one.pointer.is_marked)

    def _in_value(self, value: Json, reader: int, path: Path, schema: Schema) -> Iterator[ReferenceMatch]:
        if isinstance(value, str):
            yield from self._in_text(value, reader, path, schema)
        elif isinstance(value, dict | list):
            if found := self._as_object(value, reader, path, schema):
                yield found
                return
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, str | dict | list):
                    yield from self._in_value(item, reader, (*path, key), schema.at((key,)))

    def _in_text(self, text: str, reader: int, path: Path, schema: Schema) -> Iterator[ReferenceMatch]:
        if not text.strip() or is_ours(text) or text in schema.choices:
            return
        is_bare = text in self._steps.entries[reader].unquoted
        parts = [*self._in_span(text, (0, len(text)), reader, path, 0)]
        whole = (
            None
            if holds_ours(text) or not _may_be_whole(text, parts)
            else self._match(text.strip(), reader, path, None)
        )
        for one in [whole] if whole and (whole.pointer.keys is not None or not parts) else parts:
            one.is_needed = one.span is None and bool(schema.types) and "string" not in schema.types
            may_be_price = one.shape == "$" and one.pointer.is_number and not one.pointer.keys
            is_shown = one.is_needed and one.pointer.is_marked and not may_be_price
            if not one.is_unknown_name and (is_bare or (is_shown and self._points_back(one))):
                one.confidence = Confidence.SURE
            one.form = "bare" if is_bare else "text"
            yield one

    def _in_span(
        self, text: str, within: tuple[int, int], reader: int, path: Path, depth: int
    ) -> Iterator[ReferenceMatch]:
        """Yield the references in a part of a text.

        Marks that hold no reference may be brackets around some: `[#E1, #E2]`.
        """
        for start, end in marked_spans(text, within, self._steps.outputs):
            marked = text[start:end]
            span = None if len(text) <= MAX_REFERENCE and marked == text.strip().removeprefix("=") else (start, end)
            found = self._match(marked, reader, path, span)
            if found and not _is_list(found.pointer):
                found.is_priced = _BEFORE_PRICE.search(text, max(start - 20, 0), start) is not None
                yield found
            elif unknown := self._unknown_name(marked, reader, path, span):
                yield unknown
            elif depth < _MAX_NESTING and marked[0] not in "[{<" and split_file(marked):  # `#E1.png`
                yield from self._in_span(text, (start, start + marked.rindex(".")), reader, path, depth + 1)
            elif depth < _MAX_NESTING and marked[0] in "[{<":
                yield from self._in_span(text, (start + 1, end - 1), reader, path, depth + 1)

    def _match(self, text: str, reader: int, path: Path, span: tuple[int, int] | None) -> ReferenceMatch | None:
        steps = self._steps
        if not (pointer := pointer_in(text, steps.names)):
            return None
        if pointer.is_named:
            confidence = of_name(pointer, steps, reader, is_whole=span is None)
        elif self._is_next_in_run(pointer):
            return None
        elif pointer.is_number:
            confidence = of_number(pointer, steps, is_whole=span is None)
        else:
            confidence = of_previous(pointer, steps, reader, is_whole=span is None)
        if not confidence and text in steps.entries[reader].unquoted and pointer.keys is not None:
            confidence = Confidence.POSSIBLE
        return ReferenceMatch(reader, path, span, pointer, confidence) if confidence else None

    def _is_next_in_run(self, pointer: Pointer) -> bool:
        """Whether it continues the steps' names, as `#E6` does beside `#E1`. It is then a name, and no place."""
        return bool(pointer.lead) and pointer.is_number and pointer.lead[-1] in self._steps.stems

    def _unknown_name(self, text: str, reader: int, path: Path, span: tuple[int, int] | None) -> ReferenceMatch | None:
        """Match what is marked as a reference but has a name that no step has. `${HOME}` is left to the shell."""
        word = next((word for word in _FIRST_WORD.finditer(text) if not POINTING.issuperset(stems(word[0]))), None)
        if word is None or fold(word[0]) in self._steps.names:
            return None
        pointer = Pointer(text, *word.span(), True, keys_after(text, word.end()))
        stem, number = split_label(word[0])
        signs = self._steps.stems.get(stem) if number is not None else None
        if signs is not None and (pointer.is_strong or pointer.head.strip() in signs):
            return ReferenceMatch(reader, path, span, pointer, Confidence.SURE, is_unknown_name=True)
        is_marked = pointer.is_strong and not word[0].isupper()
        is_path = bool(pointer.keys) or (pointer.head.endswith(".") and not OUTPUT_WORDS.issuperset(pointer.lead))
        is_whole = span is None and is_path and self._steps.is_foreign
        confidence = Confidence.SURE if is_whole else Confidence.POSSIBLE
        return ReferenceMatch(reader, path, span, pointer, confidence, is_unknown_name=True) if is_marked else None

    def _as_object(self, value: Json, reader: int, path: Path, schema: Schema) -> ReferenceMatch | None:
        """Match a reference such as `{"step": 1, "field": "id"}`, where the parameter takes no such value."""
        kind = "object" if isinstance(value, dict) else "array"
        is_unwanted = bool(schema.types) and kind not in schema.types
        if not 0 < len(value) <= _MAX_PARTS or (not is_unwanted and (kind == "array" or schema.properties)):
            return None
        parts = [*_parts(value)]
        keys = [key for key, _ in parts if key]
        if not parts or not (is_unwanted or "$ref" in keys or (self._steps.is_foreign and _all_point(keys[:1]))):
            return None
        text = json.dumps(value, ensure_ascii=False)
        for key, part in parts:
            written = json.dumps(part, ensure_ascii=False)
            inner = pointer_in(str(part), self._steps.names)
            if not inner or inner.keys is None or not (inner.is_named or self._is_step_number(key, inner)):
                continue
            start = text.index(written, text.index(json.dumps(key)) + len(key) + 2 if key else 0) + (written[0] == '"')
            own = [Key(one.key, start + one.start, start + one.end) for one in inner.keys]
            others = [other for _, other in parts if other is not part and isinstance(other, str)]
            own += (Key(one.key, len(text), len(text)) for other in others for one in keys_after(f".{other}", 0) or ())
            pointer = Pointer(text, start + inner.start, start + inner.end, inner.is_named, own)
            if pointer.name == inner.name:  # else an escape has shifted it
                return ReferenceMatch(reader, path, None, pointer, Confidence.SURE, "json")
        return None

    def _is_step_number(self, key: str, inner: Pointer) -> bool:
        is_own = inner.is_number and int(inner.name) in self._steps.numbers and not key and inner.text.isdecimal()
        return inner.is_number and POINTING.issuperset(inner.lead) and (_all_point([key]) or is_own)


def _is_list(pointer: Pointer) -> bool:
    """Whether its brackets are the text's own, as in `[#E1]` and `{"a": 1}`, and not marks, as in `{#E1}`."""
    text = pointer.text
    is_field = text.startswith("{#") and pointer.is_named and pointer.keys is not None
    return text.startswith(("[", "{")) and not (pointer.is_strong or text[1].isalnum() or is_field)


def _may_be_whole(text: str, parts: Sequence[ReferenceMatch]) -> bool:
    """Whether the whole text may be one reference.

    `<node-0>.id` is one reference. `out/${1}` and `${1}.png` are texts with a reference in them.
    """
    marked = [one for one in parts if one.pointer.is_strong or one.pointer.is_named or one.pointer.text[0] != "["]
    if not marked or len(text) > MAX_REFERENCE:
        return len(text) <= MAX_REFERENCE
    first = marked[0]
    if first.span is None or first.is_unknown_name or len(marked) > 1 or text[: first.span[0]].strip("= "):
        return first.pointer.text[0] == "[" and len(marked) == 1 and first.span is not None and " " not in text
    rest = text[first.span[1] :].rstrip()
    return (
        _KEYS_AFTER.fullmatch(rest) is not None
        and not split_file(f"_{rest}")
        and (not first.pointer.keys or len(rest) < 2 or rest[0] == "[")
    )


def _all_point(keys: Sequence[str]) -> bool:
    return bool(keys) and all(not POINTING.isdisjoint(stems(key)) for key in keys)


def _parts(value: Json) -> Iterator[tuple[str, str | int]]:
    """The scalars of a small object, each with its key. A `type` only says that it is a reference."""
    if isinstance(value, list):
        if len(value) > 1 and isinstance(value[0], str) and all(type(item) in (str, int) for item in value):
            yield from (("", item) for item in value)
        return
    for key, item in value.items():
        if isinstance(item, list) and len(item) <= _MAX_PARTS:
            yield from _parts(item)
        elif type(item) in (str, int) and key not in ("type", "kind"):
            yield key, item


# 5. Counting from 0 or from 1


_FROM_ZERO = frozenset({"node", "generated", "prev", "index"})


class Count(NamedTuple):
    first: int
    usual: int
    """What this notation's planner counts from, as far as is known."""
    signal: Signal | None = None


def count_of(group: Sequence[ReferenceMatch], steps: StepIndex) -> Count:
    """Decide whether the references of one shape count steps from 0 or from 1.

    A count holds if each reference then reads an earlier step that can feed it.
    """
    usual = _usual(group[0])
    possible = [first for first in (0, 1) if all(0 <= _place(one, first) < one.reader for one in group)]
    fitting = [first for first in possible if all(_feeds(one, first, steps) for one in group)]
    linked = [first for first in fitting if all(_is_linked(one, first, steps) for one in group)]
    if steps.entries[0].has_idle_siblings:
        first = (linked or fitting or possible or [0])[0]
        return Count(first, first, Signal.TWO_READINGS)
    if usual in fitting:
        return Count(usual, usual)
    if len(best := linked or fitting) == 1:
        return Count(best[0], best[0] if usual is None else usual, None if usual is None else Signal.COUNTED_OTHERWISE)
    if usual is not None:
        return Count(usual, usual)
    first = int(1 in (best or possible) or not any(int(one.pointer.name) == 0 for one in group))
    return Count(first, first, Signal.TWO_READINGS if len(possible) > 1 else None)


def _usual(one: ReferenceMatch) -> int | None:
    pointer = one.pointer
    if one.form == "json":
        return None
    if pointer.head.endswith("[") or not _FROM_ZERO.isdisjoint(pointer.lead):
        return 0
    return 1 if pointer.lead[-1:] == ("step",) and not pointer.head.endswith((".", "/")) else None


def _place(one: ReferenceMatch, first: int) -> int:
    return int(one.pointer.name) - first


def _feeds(one: ReferenceMatch, first: int, steps: StepIndex) -> bool:
    step, reader = _place(one, first), steps.tools[one.reader]
    source, keys = steps.tools[step], steps.unwrapped(step, one.pointer.keys or ())
    if keys and source and source.shape.fields:
        return steps.has_keys(step, keys) or len(source.shape.fields) == 1
    if not reader or one.span or len(one.path) > 1:
        return True
    parameters = reader.input.properties
    names = [one.path[0]] if one.path[0] in parameters else [*parameters]
    return any(output_suits(source, (), str(name), parameters[str(name)]) for name in names)


def _is_linked(one: ReferenceMatch, first: int, steps: StepIndex) -> bool:
    return steps.entries[_place(one, first)] in steps.entries[one.reader].waits_for
