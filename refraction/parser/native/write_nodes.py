"""Writing calls back into a plan of objects. All that is not a call stays as it was."""

import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import yaml

from refraction.errors import FileError
from refraction.files.reading import parse_data
from refraction.messages.fields import field_at, with_field
from refraction.messages.provider import json_text
from refraction.model.calls import Call, Step
from refraction.model.values import Json, Path, canonical, get_at, grouped
from refraction.parser.faults import Note
from refraction.parser.native.write_plan import Speller, kept_calls
from refraction.parser.parsed import Parsed
from refraction.parser.plans.elements import from_xml, to_xml
from refraction.parser.plans.nodes import KEYED, as_object, is_dressed
from refraction.parser.plans.notation import Node, Notation
from refraction.parser.show import show_arguments
from refraction.parser.values.literals import read_values

_DEPTH = 200


def write_nodes(parsed: Parsed, notation: Notation, calls: Sequence[Call]) -> Any:
    """Every step must have come from one plan. Gives None if its text cannot be read by itself."""
    source, place = parsed.origin.source(), parsed.origin.place(0)
    held = field_at(source, place.path)
    if not any(call.runnable for call in calls):
        return source
    if not isinstance(held, str | bytes | bytearray):
        return _Writer(parsed, notation, calls, held).write()
    text = held if isinstance(held, str) else held.decode()
    written = text[slice(*place.span)]
    try:
        (plan,), notes = _read(written)
    except (ValueError, FileError):
        return None
    if not isinstance(plan, dict | list):
        return None
    repaired = _Writer(parsed, notation, calls, plan).write()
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
    """In the format of the text that it replaces, and indented as that is."""
    if like.startswith("<"):
        return to_xml(value, like)
    if not _is_json(like):
        return yaml.safe_dump(json.loads(json_text(value)), sort_keys=False, allow_unicode=True).rstrip("\n")
    second = like.partition("\n")[2].partition("\n")[0]
    return json.dumps(value, ensure_ascii=False, indent=len(second) - len(second.lstrip()) or None)


class _Writer:
    def __init__(self, parsed: Parsed, notation: Notation, calls: Sequence[Call], plan: Json) -> None:
        self.plan = plan
        self.written = parsed.steps
        self.nodes = [entry.node for entry in notation.entries if entry.node]
        self.kept = kept_calls(parsed, calls)
        self.blocked = {call.step for call in calls if not call.runnable}
        self.before = Speller(notation, dict(enumerate(parsed.steps)), parsed.steps)
        self.after = Speller(notation, self.kept, parsed.steps)

    def write(self) -> Json:
        """The places of the steps are filled in the running order, unless links give that order."""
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
        """A step waits for those that it has come to read."""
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


def _with_arguments(node: Json, where: Node, arguments: dict[str, Json], old: Step, order: list[str]) -> Json:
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
        dressed = {key: value for key, value in given.items() if is_dressed(value)} if isinstance(given, dict) else {}
        new = {
            key: dressed[key] | {"value": value} if key in dressed and not isinstance(value, dict) else value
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
