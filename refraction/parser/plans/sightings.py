"""The places in a plan's arguments that hold a reference in the plan's own notation."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from refraction.catalog.media import split_file
from refraction.catalog.schema import ANYTHING, Schema
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OUTPUT_WORDS, is_identifier
from refraction.model.names import fold, stems
from refraction.model.references import split_label
from refraction.model.values import Json, Path, grouped
from refraction.parser.plans.marks import ACCESS, MAX_REFERENCE, STRONG, holds_ours, is_ours, marked_spans
from refraction.parser.plans.pointers import POINTING, Key, Pointer, keys_after, pointer_in
from refraction.parser.plans.shapes import marked_number
from refraction.parser.plans.sureness import Sureness, of_name, of_number, of_previous
from refraction.parser.plans.targets import Steps

_MAX_PARTS = 4
_MAX_NESTING = 2
_KEYS_AFTER = lazy_pattern(rf"{ACCESS}[%#$]?")
_FIRST_WORD = lazy_pattern(r"[^\W\d][\w-]*+")
_BEFORE_PRICE = lazy_pattern(r"(?i:\b(?:under|over|than|below|above|between|for|at|is|are|costs?|only|to|a|the)) \Z")
_MONEY = frozenset({"price", "amount", "cost", "fee", "budget"})


@dataclass(slots=True, eq=False)
class Sighting:
    reader: int
    path: Path
    """An argument that has no name yet has its position here."""
    span: tuple[int, int] | None
    """None if it is the whole value."""
    pointer: Pointer
    sureness: Sureness
    form: Literal["text", "bare", "json"] = "text"
    is_stranger: bool = False
    """Whether it has a name that no step has."""
    is_priced: bool = False
    """Whether the word before it is one that goes before a price."""
    parameter: str = ""
    is_needed: bool = False
    """Whether it is the whole value of a parameter that takes no text."""

    @property
    def shape(self) -> str:
        """What is equal for the references of one notation."""
        head = self.pointer.head.strip().removeprefix("=")
        if self.pointer.is_named:
            head += self.pointer.name.rstrip("0123456789") * (not STRONG.search(head))
        return head.replace("_", "-").lower()


class Sightings:
    """`values` are each step's arguments, by name or by position."""

    def __init__(self, steps: Steps, values: Sequence[dict[str | int, Json]], *, is_closed: bool) -> None:
        self._steps = steps
        self._is_closed = is_closed
        self._all: list[Sighting] = []
        for reader, given in enumerate(values):
            tool = steps.tools[reader]
            parameters = [*tool.input.properties] if tool else []
            for key, value in given.items():
                name = key if isinstance(key, str) else parameters[key] if key < len(parameters) else ""
                for one in self._in_value(value, reader, (key,), tool.input.at((name,)) if tool else ANYTHING):
                    one.parameter = next((inner for inner in one.path[:0:-1] if isinstance(inner, str)), name)
                    self._all.append(one)

    def references(self) -> list[Sighting]:
        """What is sure, and what is written like that. The rest stands or falls together."""
        found: list[Sighting] = []
        groups = grouped((one.shape, one) for one in self._all if not one.is_stranger)
        has_own_marks = any(one.sureness is Sureness.SURE for group in groups.values() for one in group)
        for shape, group in groups.items():
            best = max(one.sureness for one in group)
            if best is Sureness.SURE or (self._is_closed and shape == "$"):
                found += filter(None, map(self._beside_sure, group))
            elif best is Sureness.PROBABLE and all(map(self._points_back, group)):
                is_plain = any(one.span is None and not self._may_be_text(one) for one in group)
                doubt = Sureness.POSSIBLE if any(map(self._may_be_text, group)) else Sureness.PLAUSIBLE
                for one in group:
                    one.sureness = Sureness.PROBABLE if is_plain else doubt
                found += group
            elif best is Sureness.PROBABLE:
                found += (one for one in group if one.span is None and self._is_in_reach(one))
            elif shape == "$":
                found += (one for one in group if self._is_place(one, has_own_marks=has_own_marks))
            else:
                found += filter(None, map(self._alone, group))
        marks = {mark[0] for one in found if (mark := STRONG.search(one.pointer.head))}
        for one in (one for one in self._all if one.is_stranger):
            is_alike = (mark := STRONG.search(one.pointer.head)) and mark[0] in marks
            if is_alike or one.sureness is Sureness.SURE:
                found.append(one)
        return found

    def _beside_sure(self, one: Sighting) -> Sighting | None:
        if one.shape == "$" and one.span and not self._points_back(one):
            one.sureness = Sureness.POSSIBLE
            return one if self._is_in_reach(one) else None
        one.sureness = Sureness.SURE
        return one

    def _alone(self, one: Sighting) -> Sighting | None:
        """A whole `${1}`, or `#1` where a planner has numbered its steps, is too like a reference to run as text.

        So is `<res>-1` or `#res1` in a step that says that it waits for the step of that number.
        """
        steps, pointer = self._steps, one.pointer
        if one.span or not pointer.is_number or not self._points_back(one):
            return None
        entry, source = steps.entries[one.reader], steps.numbers.get(int(pointer.name))
        is_linked = source is not None and steps.entries[source] in entry.waits_for
        is_ruled_out = not is_linked and entry.node is not None and bool(entry.node.waits)
        is_signed = one.shape in ("#", "@", "%", "&", "^") and not pointer.text.endswith("$")  # as a regex does
        is_odd = is_linked and (marked := marked_number(pointer.text)) is not None and marked.is_odd
        if pointer.is_strong or is_odd or (is_signed and steps.is_foreign and steps.is_numbered and not is_ruled_out):
            one.sureness = Sureness.PROBABLE if is_linked else one.sureness
            return one
        return one if is_linked and pointer.lead and pointer.head.startswith("#") else None

    def _is_place(self, one: Sighting, *, has_own_marks: bool) -> bool:
        """A whole `$1` among steps that have no numbers. Only its parameter can show that it is no price."""
        steps = self._steps
        if one.span or not one.pointer.is_number or self._may_be_text(one):
            return False
        if is_identifier(one.parameter):
            number = int(one.pointer.name)
            sources = [step for step in (number - 1, number) if 0 <= step < one.reader]
            if steps.is_foreign and any(self._is_source(step, one) for step in sources):
                one.sureness = Sureness.PROBABLE
            return one.reader > 0 and number <= one.reader + 1
        if one.is_needed:
            one.sureness = Sureness.PLAUSIBLE
        return self._points_back(one) and (one.is_needed or (steps.is_foreign and not has_own_marks))

    def _is_source(self, step: int, one: Sighting) -> bool:
        """Whether the plan links the step to the reader, or the step gives a key of the parameter's name."""
        entries, tool = self._steps.entries, self._steps.tools[step]
        is_giver = tool is not None and tool.output is not None and one.parameter in tool.output.properties
        return is_giver or entries[step] in entries[one.reader].waits_for

    def _is_in_reach(self, one: Sighting) -> bool:
        """Whether it can be a miscount. `$20` in a plan of three steps is a price."""
        steps, name = self._steps, one.pointer.name
        is_counted = one.pointer.is_number and int(name) <= max(steps.numbers, default=len(steps.entries)) + (
            not one.span
        )
        return (is_counted or one.pointer.says_step) and not (one.span is None and self._may_be_text(one))

    def _points_back(self, one: Sighting) -> bool:
        steps, name = self._steps, one.pointer.name
        if one.pointer.is_named:
            return steps.named(name, one.reader).step < one.reader
        if steps.is_numbered and one.pointer.is_number:
            return steps.numbers.get(int(name), one.reader) < one.reader
        return one.reader > 0 and (not one.pointer.is_number or int(name) <= one.reader)

    def _may_be_text(self, one: Sighting) -> bool:
        is_price = one.shape == "$" and (one.is_priced or not _MONEY.isdisjoint(stems(one.parameter)))
        return is_price or (one.pointer.is_named and not one.pointer.is_marked)

    def _in_value(self, value: Json, reader: int, path: Path, schema: Schema) -> Iterator[Sighting]:
        if isinstance(value, str):
            yield from self._in_text(value, reader, path, schema)
        elif isinstance(value, dict | list):
            if found := self._as_object(value, reader, path, schema):
                yield found
                return
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, str | dict | list):
                    yield from self._in_value(item, reader, (*path, key), schema.at((key,)))

    def _in_text(self, text: str, reader: int, path: Path, schema: Schema) -> Iterator[Sighting]:
        if not text.strip() or is_ours(text) or text in schema.choices:
            return
        is_bare = text in self._steps.entries[reader].unquoted
        parts = [*self._in_span(text, (0, len(text)), reader, path, 0)]
        whole = (
            None
            if holds_ours(text) or not _may_be_whole(text, parts)
            else self._sighting(text.strip(), reader, path, None)
        )
        for one in [whole] if whole and (whole.pointer.keys is not None or not parts) else parts:
            one.is_needed = one.span is None and bool(schema.types) and "string" not in schema.types
            may_be_price = one.shape == "$" and one.pointer.is_number and not one.pointer.keys
            is_shown = one.is_needed and one.pointer.is_marked and not may_be_price
            if not one.is_stranger and (is_bare or (is_shown and self._points_back(one))):
                one.sureness = Sureness.SURE
            one.form = "bare" if is_bare else "text"
            yield one

    def _in_span(self, text: str, within: tuple[int, int], reader: int, path: Path, depth: int) -> Iterator[Sighting]:
        """Marks that hold no reference may be brackets around some: `[#E1, #E2]`."""
        for start, end in marked_spans(text, within, self._steps.outputs):
            marked = text[start:end]
            span = None if len(text) <= MAX_REFERENCE and marked == text.strip().removeprefix("=") else (start, end)
            found = self._sighting(marked, reader, path, span)
            if found and not _is_list(found.pointer):
                found.is_priced = _BEFORE_PRICE.search(text, max(start - 20, 0), start) is not None
                yield found
            elif stranger := self._stranger(marked, reader, path, span):
                yield stranger
            elif depth < _MAX_NESTING and marked[0] not in "[{<" and split_file(marked):  # `#E1.png`
                yield from self._in_span(text, (start, start + marked.rindex(".")), reader, path, depth + 1)
            elif depth < _MAX_NESTING and marked[0] in "[{<":
                yield from self._in_span(text, (start + 1, end - 1), reader, path, depth + 1)

    def _sighting(self, text: str, reader: int, path: Path, span: tuple[int, int] | None) -> Sighting | None:
        steps = self._steps
        if not (pointer := pointer_in(text, steps.names)):
            return None
        if pointer.is_named:
            sureness = of_name(pointer, steps, reader, is_whole=span is None)
        elif self._is_next_in_run(pointer):
            return None
        elif pointer.is_number:
            sureness = of_number(pointer, steps, is_whole=span is None)
        else:
            sureness = of_previous(pointer, steps, reader, is_whole=span is None)
        if not sureness and text in steps.entries[reader].unquoted and pointer.keys is not None:
            sureness = Sureness.POSSIBLE
        return Sighting(reader, path, span, pointer, sureness) if sureness else None

    def _is_next_in_run(self, pointer: Pointer) -> bool:
        """`#E6` beside `#E1` is a name, and no place."""
        return bool(pointer.lead) and pointer.is_number and pointer.lead[-1] in self._steps.stems

    def _stranger(self, text: str, reader: int, path: Path, span: tuple[int, int] | None) -> Sighting | None:
        """Marked as a reference, with a name that no step has. `${HOME}` is the shell's."""
        word = next((word for word in _FIRST_WORD.finditer(text) if not POINTING.issuperset(stems(word[0]))), None)
        if word is None or fold(word[0]) in self._steps.names:
            return None
        pointer = Pointer(text, *word.span(), True, keys_after(text, word.end()))
        stem, number = split_label(word[0])
        signs = self._steps.stems.get(stem) if number is not None else None
        if signs is not None and (pointer.is_strong or pointer.head.strip() in signs):
            return Sighting(reader, path, span, pointer, Sureness.SURE, is_stranger=True)
        is_marked = pointer.is_strong and not word[0].isupper()
        is_path = bool(pointer.keys) or (pointer.head.endswith(".") and not OUTPUT_WORDS.issuperset(pointer.lead))
        is_whole = span is None and is_path and self._steps.is_foreign
        sureness = Sureness.SURE if is_whole else Sureness.POSSIBLE
        return Sighting(reader, path, span, pointer, sureness, is_stranger=True) if is_marked else None

    def _as_object(self, value: Json, reader: int, path: Path, schema: Schema) -> Sighting | None:
        """`{"step": 1, "field": "id"}` or `["s1", "id"]`, where the parameter does not take such a thing."""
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
                return Sighting(reader, path, None, pointer, Sureness.SURE, "json")
        return None

    def _is_step_number(self, key: str, inner: Pointer) -> bool:
        is_own = inner.is_number and int(inner.name) in self._steps.numbers and not key and inner.text.isdecimal()
        return inner.is_number and POINTING.issuperset(inner.lead) and (_all_point([key]) or is_own)


def _is_list(pointer: Pointer) -> bool:
    """Whether its brackets are the text's own, as in `[#E1]` and `{"a": 1}`, and not marks, as in `{#E1}`."""
    text = pointer.text
    is_field = text.startswith("{#") and pointer.is_named and pointer.keys is not None
    return text.startswith(("[", "{")) and not (pointer.is_strong or text[1].isalnum() or is_field)


def _may_be_whole(text: str, parts: Sequence[Sighting]) -> bool:
    """`<node-0>.id` is one reference. `out/${1}` and `${1}.png` are texts with a reference in them."""
    marked = [one for one in parts if one.pointer.is_strong or one.pointer.is_named or one.pointer.text[0] != "["]
    if not marked or len(text) > MAX_REFERENCE:
        return len(text) <= MAX_REFERENCE
    first = marked[0]
    if first.span is None or first.is_stranger or len(marked) > 1 or text[: first.span[0]].strip("= "):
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
