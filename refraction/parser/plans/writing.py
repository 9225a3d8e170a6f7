"""Writing the output calls back in the notation of the plan that they came from."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any

import yaml

from refraction.errors import FileError
from refraction.files.reading import parse_data
from refraction.messages.fields import field_at, with_field
from refraction.messages.provider import json_text
from refraction.model.calls import Call, Step
from refraction.model.references import Syntax, bare, split_label
from refraction.model.values import Json, Path, canonical, get_at, grouped, map_strings, strings
from refraction.parser.faults import Note
from refraction.parser.literals import read_values
from refraction.parser.parsed import (
    BRACES,
    CallPlace,
    Notation,
    Parsed,
    PlanEntry,
    Spelling,
    StepObject,
    Wording,
    are_lines,
)
from refraction.parser.plans.elements import from_xml, to_xml
from refraction.parser.plans.steps import KEYED, as_object, is_wrapped_value
from refraction.parser.show import Bare, show_arguments


class Speller:
    """Names the steps of one sequence, and writes its references, as the plan does. Steps are by their numbers."""

    def __init__(self, notation: Notation, steps: dict[int, Step], written: Sequence[Step]) -> None:
        self.notation = notation
        self.steps = steps
        self._written = written
        self._places = {number: place for place, number in enumerate(steps)}
        self._by_label = {bare(step.label): number for number, step in steps.items() if step.label}
        self._syntax = Syntax(self._by_label, guess=False)
        numbers = [entry.number for entry in notation.entries if entry.number is not None]
        spare = count(max(numbers, default=0) + 1)
        self._new_numbers = {number: next(spare) for number in steps if number >= len(written)}
        self._first = min(numbers, default=1)
        self._is_run = are_lines(notation.entries)

    def entry(self, step: int) -> PlanEntry:
        """Return the entry that a step is written from. An inserted step is written like the plan's first."""
        return self.notation.entries[step if step < len(self._written) else 0]

    def number(self, step: int) -> int:
        own = self._new_numbers.get(step, self.entry(step).number)
        return self._first + self._places[step] if self._is_run or own is None else own

    def is_relabelled(self, step: int) -> bool:
        return step >= len(self._written) or self.steps[step].label != self._written[step].label

    def name(self, step: int) -> str:
        entry, call = self.entry(step), self.steps[step]
        if not entry.names:
            return call.name if entry.number is None else str(self.number(step))
        return bare(call.label or f"step{step + 1}") if self.is_relabelled(step) else entry.names[0]

    def sources(self, step: int) -> list[int]:
        found = (one for _, text in strings(self.steps[step].arguments) for one in self._syntax.find(text))
        return [*dict.fromkeys(self._by_label[one.label] for one in found)]

    def arguments(self, step: int) -> dict[str, Json]:
        arguments = self.steps[step].arguments
        return map_strings(arguments, self._text) if self.notation.usual else arguments

    def _text(self, text: str) -> Json:
        pieces, position = [], 0
        for reference in self._syntax.find(text):
            is_whole = reference.is_whole(text)
            written = self._reference(self._by_label[reference.label], reference.keys, is_whole=is_whole)
            if is_whole:
                return written
            pieces += [text[position : reference.start], written]
            position = reference.end
        return "".join(pieces) + text[position:]

    def _reference(self, step: int, keys: Path, *, is_whole: bool) -> Json:
        notation, is_own = self.notation, step < len(self._written)
        known = notation.spellings.get((bare(self._written[step].label or ""), keys)) if is_own else None
        known = None if known and known.form == "json" and not is_whole else known
        aliases = [name for name, path in self.entry(step).outputs.items() if path == keys and is_own]
        if not known and aliases and is_whole and not any(one.head for one in notation.spellings.values()):
            return aliases[0]
        spelling = known or notation.usual
        assert spelling is not None
        entry = self.entry(step)
        if not known and spelling.first is None and not entry.names and entry.number is None:
            spelling = BRACES  # which can hold a tool's name, and the step has no other
        if spelling.first is not None:
            name = str(spelling.first + self._places[step])
        else:
            name = known.name if known and known.name and not self.is_relabelled(step) else self.name(step)
        is_implied = not known and keys == self.entry(step).only_key and not spelling.tail.count(".") and is_own
        return spelt(spelling, name, None if known else () if is_implied else keys, is_whole=is_whole)

    def label(self, step: int) -> str | None:
        """What stands for the step on its line, or under its key `label`."""
        entry, labels = self.entry(step), self.notation.labels
        written = labels[step if step < len(labels) else 0]
        if entry.line:
            is_named = (
                entry.names and written and (entry.line.is_named_last or (entry.number is None and not self._is_run))
            )
            return self.name(step) if is_named else str(self.number(step))
        if written and split_label(bare(written))[0] == "":
            return written.rstrip("0123456789") + str(self.number(step))
        is_by_place = self.notation.usual is not None and self.notation.usual.first is not None
        return (
            None
            if not written and (is_by_place or entry.names or not self.is_relabelled(step))
            else self.steps[step].label
        )

    def respelt(self, step: int) -> dict[str, Json]:
        return {"arguments": self.arguments(step), "label": self.label(step)}


def numbers_hold(notation: Notation, calls: Sequence[Call]) -> bool:
    """Whether the steps keep their numbers.

    Numbers in the prose around the calls are wrong once a step comes, goes or moves.
    """
    is_in_place = [call.step for call in calls] == [*range(len(notation.entries))]
    return is_in_place or not any(entry.is_in_item for entry in notation.entries)


def in_own_notation(parsed: Parsed, notation: Notation, calls: Sequence[Call]) -> tuple[Parsed, list[Call]]:
    """The steps and the calls as the plan would write them, for the writers of lines and of call objects."""
    before = Speller(notation, dict(enumerate(parsed.steps)), parsed.steps)
    after = Speller(notation, kept_calls(parsed, calls), parsed.steps)
    steps = [step.model_copy(update=before.respelt(number)) for number, step in enumerate(parsed.steps)]
    places = tuple(
        _place(parsed.origin.place(number), entry, notation.labels[number])
        for number, entry in enumerate(notation.entries)
    )
    calls = [call.model_copy(update=after.respelt(call.step)) for call in calls if call.step in after.steps]
    return replace(parsed, steps=steps, origin=parsed.origin._replace(places=places)), calls


def kept_calls(parsed: Parsed, calls: Sequence[Call]) -> dict[int, Step]:
    """Return the calls to write. A blocked call stays as it was read, and a blocked insertion was never made."""
    kept = (call for call in calls if call.runnable or call.step < len(parsed.steps))
    return {call.step: call if call.runnable else parsed.steps[call.step] for call in kept}


def _place(place: CallPlace, entry: PlanEntry, label: str | None) -> CallPlace:
    place = place._replace(host=None, as_written=entry.is_sound)
    if not (line := entry.line):
        return place
    named = f"{line.before}{{label}}{line.after}"
    own = f"{label} = " if label and not line.is_named_last and entry.number is not None else ""
    head, tail = ("", line.brackets[1] + named) if line.is_named_last else (named + own, line.brackets[1])
    wording = Wording("step", head, line.brackets[0], tail, "{value}" * line.is_positional, place.wording.separator)
    return place._replace(span=(place.span[0] - line.lead, place.span[1]), wording=wording)


def spelt(spelling: Spelling, name: str, keys: Path | None, *, is_whole: bool) -> Json:
    """Write a reference in a spelling.

    With None for the keys, they are those of the reference that the spelling was learnt from.
    """
    if keys is None:
        text = f"{spelling.head}{name}{spelling.tail}"
    else:
        path = "".join(f"[{key}]" if isinstance(key, int) else spelling.key.replace("{}", key) for key in keys)
        text = f"{spelling.head}{name}{spelling.inner}{path}{spelling.closer}"
    if spelling.form == "json" and is_whole:
        return json.loads(text)
    if spelling.form == "bare" and not is_whole and not spelling.head:
        return f"${{{text}}}"
    return Bare(text) if spelling.form == "bare" and is_whole else text if is_whole else text.removeprefix("=")


# Plans of objects, in JSON, YAML or XML. Whatever is not a call stays as it was.


_DEPTH = 200


def write_nodes(parsed: Parsed, notation: Notation, calls: Sequence[Call]) -> Any:
    """Write the calls as the objects of their plan.

    Every step must have come from one plan. Gives None if its text cannot be read by itself.
    """
    source, place = parsed.origin.source(), parsed.origin.place(0)
    held = field_at(source, place.path)
    if not any(call.runnable for call in calls):
        return source
    if not isinstance(held, str | bytes | bytearray):
        return _ObjectPlanWriter(parsed, notation, calls, held).write()
    text = held if isinstance(held, str) else held.decode()
    written = text[slice(*place.span)]
    try:
        (plan,), notes = _read(written)
    except (ValueError, FileError):
        return None
    if not isinstance(plan, dict | list):
        return None
    repaired = _ObjectPlanWriter(parsed, notation, calls, plan).write()
    if not notes and canonical(repaired) == canonical(plan):
        return source
    text = text[: place.span[0]] + _as_text(repaired, written) + text[place.span[1] :]
    return with_field(source, place.path, text if isinstance(held, str) else text.encode())


def _is_json(text: str) -> bool:
    return text.startswith(("{", "[", '"'))


def _read(text: str) -> tuple[list[Json], list[Note]]:
    if text.startswith("<"):
        return [from_xml(text)], []
    return read_values(text, _DEPTH) if _is_json(text) else ([parse_data(text, "reply.yaml")], [])


def _as_text(value: Json, like: str) -> str:
    """Write a value in the format of the text that it replaces, and with the same indentation."""
    if like.startswith("<"):
        return to_xml(value, like)
    if not _is_json(like):
        return yaml.safe_dump(json.loads(json_text(value)), sort_keys=False, allow_unicode=True).rstrip("\n")
    second = like.partition("\n")[2].partition("\n")[0]
    return json.dumps(value, ensure_ascii=False, indent=len(second) - len(second.lstrip()) or None)


class _ObjectPlanWriter:
    def __init__(self, parsed: Parsed, notation: Notation, calls: Sequence[Call], plan: Json) -> None:
        self.plan = plan
        self.written = parsed.steps
        self.nodes = [entry.node for entry in notation.entries if entry.node]
        self.kept = kept_calls(parsed, calls)
        self.blocked = {call.step for call in calls if not call.runnable}
        self.before = Speller(notation, dict(enumerate(parsed.steps)), parsed.steps)
        self.after = Speller(notation, self.kept, parsed.steps)

    def write(self) -> Json:
        """Write the plan. The places of the steps are filled in the running order, unless links give that order."""
        survivors = [number for number in range(len(self.nodes)) if number in self.kept]
        free = iter(survivors)
        placed: dict[int, list[int]] = {number: [] for number in range(len(self.nodes))}
        waiting: list[int] = []
        for step in self.kept:
            waiting.append(step)
            if step < len(self.nodes):
                placed[next(free)], waiting = waiting, []
        placed[survivors[-1] if survivors else 0] += waiting
        plan = self.plan
        for parent, numbers in grouped((node.path[:-1], number) for number, node in enumerate(self.nodes)).items():
            slots = {self.nodes[number].path[-1]: placed[number] for number in numbers}
            plan = with_field(plan, parent, self._collection(get_at(plan, parent), slots))
        renamed = {self.written[n].name: call.name for n, call in self.kept.items() if n < len(self.nodes)}
        renamed = {old: new for old, new in renamed.items() if old != new}
        steps = {node.path[:-1] for node in self.nodes}
        return _renamed(plan, renamed, steps, ()) if renamed else plan

    def _collection(self, items: Json, slots: dict[str | int, list[int]]) -> Json:
        if not isinstance(items, dict):
            return type(items)(
                new
                for key, item in enumerate(items)
                for new in (map(self._node, slots[key]) if key in slots else [item])
            )
        entries = (
            [(self._key(step), self._node(step)) for step in slots[key]] if key in slots else [(key, item)]
            for key, item in items.items()
        )
        return {key: item for group in entries for key, item in group}

    def _key(self, step: int) -> str | int:
        return self.after.name(step) if self.after.is_relabelled(step) else self.nodes[step].path[-1]

    def _node(self, step: int) -> Json:
        written = get_at(self.plan, self.nodes[step if step < len(self.nodes) else 0].path)
        if step in self.blocked:
            return written
        if isinstance(written, dict):
            return self._object(step, deepcopy(written))
        if isinstance(written, str):
            return _as_step_text(self._object(step, as_object(written)), written)
        return type(written)(self._object(step, as_object([*written])).values())

    def _object(self, step: int, node: dict[str, Json]) -> Json:
        is_new = step >= len(self.nodes)
        where, call = self.nodes[0 if is_new else step], self.kept[step]
        arguments = self.after.arguments(step)
        if is_new:
            own = {path[0] for path in (where.tool, where.arguments, where.waits, *where.names) if path}
            node = {key: value for key, value in node.items() if key in own}
        old = self.written[0 if is_new else step]
        entry = self.after.entry(step)
        is_changed = is_new or not entry.is_sound or canonical(arguments) != canonical(self.before.arguments(step))
        if is_changed and where.style != "call":
            given = {key: value for key, value in arguments.items() if is_new or key not in entry.linked}
            node = _with_arguments(node, where, given, old, entry.order if not is_new else [])
        if where.tool == KEYED:
            node = {call.name if key == old.name else key: value for key, value in node.items()}
        elif where.style != "call":
            node = with_field(node, where.tool, call.name)
        else:
            rest = f"({show_arguments(arguments)})" if is_changed else get_at(node, where.tool).removeprefix(old.name)
            node = with_field(node, where.tool, call.name + rest)
        for path in where.names if self.after.is_relabelled(step) else ():
            is_number = str(get_at(node, path)).isdecimal()
            node = with_field(
                node, path, type(get_at(node, path))(self.after.number(step)) if is_number else self.after.name(step)
            )
        return with_field(node, where.waits, self._waits(step, get_at(node, where.waits))) if where.waits else node

    def _waits(self, step: int, listed: list[Json]) -> list[Json]:
        """Update a step's own dependencies. A step waits for those that it has come to read."""
        is_new = step >= len(self.nodes)
        read = [] if is_new else self.before.sources(step)
        gone = [self._id(number) for number in range(len(self.nodes)) if number not in self.kept]
        new = (source for source in self.after.sources(step) if source not in read and source != step)
        added = [
            self._id(one) for one in new if self.after.entry(one).names or self.after.entry(one).number is not None
        ]
        kept = [name for name in listed if name not in gone and (name == -1 or not is_new)]
        return [*(name for name in kept if name != -1 or not added), *(name for name in added if name not in kept)]

    def _id(self, step: int) -> Json:
        speller = self.after if step in self.kept else self.before
        return speller.name(step) if speller.entry(step).names else speller.number(step)


def _as_step_text(parts: dict[str, str], like: str) -> str:
    old = as_object(like)
    head = like.removesuffix(old["call"])
    return (head.replace(old["id"], parts["id"]) if "id" in old else head) + parts["call"]


def _with_arguments(node: Json, where: StepObject, arguments: dict[str, Json], old: Step, order: list[str]) -> Json:
    if where.style == "flat":
        is_positional = not old.arguments and where.tool[:1] == ("task",)
        rest = {key: value for key, value in node.items() if key not in old.arguments}
        return rest | ({"arguments": [*arguments.values()]} if is_positional else arguments)
    given: Json = get_at(node, where.arguments)
    node = {
        key: value
        for key, value in node.items()
        if key not in old.arguments
        or key == where.arguments[0]
        or (key,) in (where.tool[:1], *where.names)
        or (isinstance(given, dict) and key in given)
    }
    names = [name for name in order if name in arguments] + [name for name in arguments if name not in order]
    has_gap = bool(order) and names != order[: len(names)]
    if where.style == "pairs":
        new: Json = [dict(zip(where.pair, (name, arguments[name]), strict=True)) for name in names]
    elif where.style == "values" and not has_gap:
        new = [arguments[name] for name in names]
    elif where.style == "value" and len(arguments) == 1:
        new = arguments[names[0]]
    elif where.style == "encoded":
        new = json_text(arguments)
    else:
        wrapped = (
            {key: value for key, value in given.items() if is_wrapped_value(value)} if isinstance(given, dict) else {}
        )
        new = {
            key: wrapped[key] | {"value": value} if key in wrapped and not isinstance(value, dict) else value
            for key, value in arguments.items()
        }
    return with_field(node, where.arguments, new)


def _renamed(value: Json, names: dict[str, str], steps: set[Path], path: Path) -> Json:
    """Links may name a step by its tool."""
    if path in steps or not isinstance(value, str | dict | list):
        return value
    if isinstance(value, str):
        return names.get(value, value)
    if isinstance(value, list):
        return [_renamed(item, names, steps, (*path, index)) for index, item in enumerate(value)]
    return {key: _renamed(item, names, steps, (*path, key)) for key, item in value.items()}
