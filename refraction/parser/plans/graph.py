"""What a plan of objects says besides its calls: the names of its steps and results, and which waits for which."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from refraction.gate.signals import Signal
from refraction.model.lexicon import OPPOSITES, REMARKS
from refraction.model.names import stems
from refraction.model.references import is_label, parse_keys, show_reference
from refraction.model.values import Json, Path, strings
from refraction.parser.faults import ambiguous, excerpt
from refraction.parser.lookup import is_parameter
from refraction.parser.plans.marks import STRONG
from refraction.parser.plans.nodes import AWAITING, NAMING, YIELDING, StepReader, has_word
from refraction.parser.structured.objects import NARROWING

CONTROL = NARROWING | {"if", "when", "unless", "else", "each", "foreach", "loop", "repeat", "while", "until", "map"}
CONTROL |= {"skip", "disabled", "branch", "delay", "approval", "confirm", "confirmation", "fallback"}
"""A key with such a word decides whether or how often a step runs, which a sequence of calls cannot say."""

_ONWARD = OPPOSITES["from"] | {"next", "then", "downstream", "child", "children", "before"}
_REPORTING = frozenset({"result", "response", "observation", "output", "error", "timestamp", "duration"})
_OUTCOMES = frozenset({"done", "ok", "success", "succeeded", "complete", "completed", "finished", "failed", "error"})
_OUTPUT_NAME = re.compile(r"[^\w\s]{0,3}+([^\W\d][\w-]{0,60}+)[^\w\s]{0,3}+")
_MAX_NAME = 60
_MAX_DEPTH = 5


class Graph:
    def __init__(self, readers: Sequence[StepReader]) -> None:
        self.readers = readers
        self._by_name: dict[str, StepReader] = {}
        tools = Counter(reader.draft.name for reader in readers)
        self._by_tool = {reader.draft.name: reader for reader in readers if tools[reader.draft.name] == 1}
        self._ordered: list[tuple[StepReader, StepReader]] = []
        """The links between steps that have names, which say in what order those run."""
        self._read_names()
        for reader in readers:
            for path, value in reader.rest.items():
                if not self._read_links(reader, path, value) and not _read_outputs(reader, path, value):
                    _weigh_leftover(reader, path, value)

    def _read_names(self) -> None:
        readers = self.readers
        for reader in readers:
            node = reader.entry.node
            if node and node.path and isinstance(key := node.path[-1], str):
                self._name(reader, key, None)
            if node and node.tool and stems(str(node.tool[-1]))[-1:] == ("id",):
                self._name(reader, reader.draft.name, None)
        columns = [
            path for path in dict.fromkeys(path for one in readers for path in one.rest) if self._are_names(path)
        ]
        naming = [path for path in columns if NAMING.issuperset(stems(str(path[-1]))[-1:])]
        whole = [path for path in columns if all(_is_word(one.rest.get(path)) for one in readers) and len(readers) > 1]
        for path in sorted(naming, key=lambda path: path[-1] not in ("label", "id")) or whole[:1]:
            for reader in (reader for reader in readers if path in reader.rest):
                self._name(reader, reader.rest.pop(path), path)

    def _are_names(self, path: Path) -> bool:
        values = [reader.rest[path] for reader in self.readers if path in reader.rest]
        is_short = all(type(value) in (str, int) and 0 < len(str(value)) <= _MAX_NAME for value in values)
        is_other = has_word(path, AWAITING | _ONWARD | YIELDING | CONTROL) or path[-1] in REMARKS - {"title"}
        is_other |= not NAMING.issuperset(stems(str(path[-1]))) and self._is_parameter(path)  # as `order_id` is
        return is_short and not is_other and (len(set(values)) == len(values) or path[-1] in ("id", "label"))

    def _is_parameter(self, path: Path) -> bool:
        return any(reader.tool and path[-1] in reader.tool.input.properties for reader in self.readers)

    def _name(self, reader: StepReader, name: str | int, path: Path | None) -> None:
        entry, text = reader.entry, str(name)
        self._by_name.setdefault(text, reader)
        if (bare := text.strip("$#@")).isdecimal() and len(bare) < 20:
            entry.number = int(bare) if entry.number is None else entry.number
            entry.names += [bare] * (len(bare) > 4)
        else:
            entry.names.append(bare)
        if path and entry.node:
            entry.node = entry.node._replace(names=(*entry.node.names, path))

    def _step(self, value: Json) -> StepReader | None:
        return (self._by_name.get(str(value)) or self._by_tool.get(str(value))) if type(value) in (str, int) else None

    def _link(self, first: Json, then: Json) -> None:
        if (source := self._step(first)) and (target := self._step(then)):
            self._join(source, target, is_named=str(first) in self._by_name and str(then) in self._by_name)

    def _join(self, source: StepReader, target: StepReader, *, is_named: bool) -> None:
        if source is not target:
            target.entry.waits_for.append(source.entry)
            self._ordered += [(source, target)] * is_named

    def _read_links(self, reader: StepReader, path: Path, value: Json) -> bool:
        names = value if isinstance(value, list) else [value]
        others = [(name, other) for name in names if (other := self._step(name)) and other is not reader]
        is_declared = has_word(path, AWAITING | _ONWARD) and all(not isinstance(name, dict | list) for name in names)
        is_found = len(others) == len(names) > 0 and isinstance(value, list | str)
        if has_word(path, CONTROL | {"error", "failure"}) or not (
            is_declared or (is_found and not has_word(path, YIELDING) and path[-1] != "position")
        ):
            return False
        is_onward = has_word(path, _ONWARD)
        for name, other in others:
            self._join(
                *((reader, other) if is_onward else (other, reader)),
                is_named=is_declared and str(name) in self._by_name,
            )
        if not is_onward and isinstance(value, list) and reader.entry.node:
            reader.entry.node = reader.entry.node._replace(waits=path)
        return True

    def read_edges(self, value: Json, depth: int = 0) -> None:
        """Anywhere outside the steps: two steps in one object or pair, or steps under the name of another."""
        if depth > _MAX_DEPTH or not isinstance(value, dict | list):
            return
        items = [*value.items()] if isinstance(value, dict) else [("", item) for item in value]
        ends = [(key, item) for key, item in items if self._step(item) or self._port(item)]
        if len(ends) > 2 and isinstance(value, dict):
            ends = [end for end in ends if has_word(end[:1], _ONWARD | OPPOSITES["to"])][:2]
        if len(ends) == 2 and depth and not any(self._step(key) for key, _ in ends):
            self._read_edge(sorted(ends, key=lambda end: has_word(end[:1], _ONWARD)), dict(items))
            return
        for key, item in items:
            if key and self._step(key):
                for _, name in strings(item):
                    self._link(key, name)
            elif key and has_word((key,), AWAITING) and isinstance(item, dict):
                for then, first in ((then, name) for then, names in item.items() for _, name in strings(names)):
                    self._link(first, then)
            else:
                self.read_edges(item, depth + 1)

    def _port(self, value: Json) -> tuple[StepReader, str] | None:
        name, _, key = value.partition(".") if isinstance(value, str) else ("", "", "")
        return (self._by_name[name], key) if key and name in self._by_name else None

    def _read_edge(self, ends: list[tuple[str, Json]], edge: dict[str, Json]) -> None:
        (_, first), (_, then) = ends
        source, key = self._port(first) or (self._step(first), "")
        target, parameter = self._port(then) or (self._step(then), "")
        if not source or not target:
            return
        self._join(source, target, is_named=bool(self._by_name) and str(first).partition(".")[0] in self._by_name)
        if any(value and has_word((name,), CONTROL) for name, value in edge.items()):
            target.draft.note(Signal.TWO_READINGS, "the link to this step has a condition, which is not kept")
        others = {name: value for name, value in edge.items() if isinstance(value, str) and value not in (first, then)}
        taken = target.tool.input.properties if target.tool else {}
        parameter = parameter or next(
            (v for n, v in others.items() if v in taken and not has_word((n,), OPPOSITES["to"] | {"output"})), ""
        )
        given = source.tool.output.properties if source.tool and source.tool.output else {}
        key = key or next((value for value in others.values() if value in given), "")
        if parameter and parameter not in target.draft.arguments:
            if label := next(filter(is_label, source.entry.names), None):
                keys = parse_keys(f".{key}") if key in given or key not in YIELDING else ()
                target.draft.arguments[parameter] = show_reference(label, keys)
                target.entry.linked.append(parameter)
            else:
                target.draft.note(Signal.TWO_READINGS, f"a link feeds {excerpt(parameter, 60)}, and is not kept")

    def in_order(self) -> list[StepReader]:
        """As written, but each step after those that it waits for."""
        places = {reader: place for place, reader in enumerate(self.readers)}
        sorter = TopologicalSorter[int](dict.fromkeys(places.values(), ()))
        for source, target in self._ordered:
            sorter.add(places[target], places[source])
        try:
            sorter.prepare()
        except CycleError as cycle:
            for place in cycle.args[1]:
                self.readers[place].draft.block(ambiguous("the plan's links go round in a circle"))
            return [*self.readers]
        ready: list[int] = []
        ordered = []
        while sorter.is_active():
            for place in sorter.get_ready():
                heappush(ready, place)
            sorter.done(place := heappop(ready))
            ordered.append(self.readers[place])
        return ordered


def _is_word(value: Json) -> bool:
    return type(value) is int or (isinstance(value, str) and " " not in value)


def _read_outputs(reader: StepReader, path: Path, value: Json) -> bool:
    """One name is the whole result's. Several are those of its keys, by their own names or in the declared order."""
    is_named = has_word(path, YIELDING) and not (isinstance(value, str) and value.lower() in _OUTCOMES)
    names = [*_output_names(reader, value)] if is_named else []
    reader.entry.outputs.update(names)
    return bool(names)


def _output_names(reader: StepReader, value: Json) -> Iterator[tuple[str, Path]]:
    declared = [*reader.tool.output.properties] if reader.tool and reader.tool.output else []
    if isinstance(value, dict):
        for key, name in value.items():
            key, name = (key, name) if key in declared else (name, key)
            if key in declared and isinstance(name, str) and (match := _OUTPUT_NAME.fullmatch(name)):
                yield match[1], (key,)
        return
    names = value if isinstance(value, list) else [value]
    matches = [_OUTPUT_NAME.fullmatch(name) if isinstance(name, str) else None for name in names]
    for place, name in enumerate(match[1] for match in matches if match and all(matches)):
        if name in declared:
            yield name, (name,)
        elif len(names) == 1:
            yield name, ()
        else:
            yield name, (declared[place] if place < len(declared) else place,)


def _weigh_leftover(reader: StepReader, path: Path, value: Json) -> None:
    """A remark or a position on a canvas may go. What could change the call, or shows it to be past, may not."""
    key, tool = str(path[-1]), reader.tool
    if value in (None, "", [], {}) or (value is False and key != "enabled") or key in REMARKS:
        return
    inner = [*value][:_MAX_NAME] if isinstance(value, dict) else []
    is_argument = tool is not None and any(is_parameter(name, tool) for name in (key, *inner) if name not in NAMING)
    is_stray = (
        reader.entry.node is not None and reader.entry.node.style == "flat" and not isinstance(value, dict | list)
    )
    is_control = any(has_word((name,), CONTROL) for name in (key, *inner)) or value is False
    if is_stray and not is_control and not has_word(path, NAMING | _REPORTING | {"type", "status", "version"}):
        reader.draft.arguments[key] = value
    elif is_argument or is_control or any(STRONG.search(text) for _, text in strings(value)):
        reader.draft.note(Signal.TWO_READINGS, f"`{excerpt(key, 60)}` may change what the step does, and is not kept")
    is_result = key in _REPORTING and not (key == "output" and isinstance(value, str))
    if is_result or (isinstance(value, str) and value.lower() in _OUTCOMES):
        reader.has_outcome = True
        reader.draft.note(Signal.MAY_NOT_BE_MEANT, "the step has an outcome, so it may be a record of a past call")
