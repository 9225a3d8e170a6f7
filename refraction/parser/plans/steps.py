"""Reading a list of objects as steps. Each key is recognised by what it holds, in this step and in the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from refraction.catalog.media import named_media_type, split_file
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.messages.parts import ARGUMENT_KEYS, NAME_KEYS
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OPPOSITES, OUTPUT_WORDS, REMARKS, STEP_WORDS, WRAPPERS
from refraction.model.names import MAX_NAME, stems
from refraction.model.references import is_label, parse_keys, show_reference
from refraction.model.values import Json, Path, get_at, strings
from refraction.parser.arguments import read_arguments
from refraction.parser.call_objects import NARROWING
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, ambiguous, duplicate_key, excerpt, unreadable
from refraction.parser.lookup import Lookup, is_parameter
from refraction.parser.parsed import PlanEntry, StepObject
from refraction.parser.plans.lines import closing_of, read_square_arguments
from refraction.parser.plans.marks import STRONG
from refraction.parser.syntaxes import NAME
from refraction.parser.text.python_calls import CallReader
from refraction.parser.unknown_forms import describes

KEYED: Path = ()
"""The path of a tool's name that is itself a key."""
NAMING = STEP_WORDS | {"id", "label", "name", "key", "title", "number", "no", "index", "idx"}
AWAITING = frozenset({"dep", "depend", "dependency", "after", "need", "require", "upstream", "wait", "parent"})
YIELDING = OUTPUT_WORDS | {"save", "store", "as", "into", "assign", "produce", "var", "variable", "bind", "register"}
PASSING = frozenset({"argument", "arg", "kwarg"})
"""Only a call has these, where a recipe or a pipeline has `inputs` and `parameters` too."""
_MAX_KEYS = 50
_CALL = lazy_pattern(rf"({NAME})(?=[(\[])")
_TEXT_STEP = lazy_pattern(
    rf"(?:(?i:step )?[#$]?(?P<id>[A-Za-z_]{{0,8}}+[0-9]{{1,4}}+|\w{{1,40}}+(?= ?=)) ?[.):=] ?)?"
    rf"(?P<call>{NAME}[(\[].*[)\]])",
    re.DOTALL,
)
"""A step that is one text: `1. f()`, `#E1 = f[a]`."""


def tool_path(nodes: Sequence[Json], lookup: Lookup) -> tuple[Path, int] | None:
    """Where most of these objects have a tool's name, and how many do."""
    hits, exact = Counter[Path](), Counter[Path]()
    for node in nodes:
        for path, name in dict(_names_in(node, lookup)).items():
            hits[path] += 1
            exact[path] += name in lookup.catalog

    def rank(path: Path) -> tuple[int, int, bool, bool]:
        key = str(path[-1]) if path else ""
        return hits[path], exact[path], stems(key)[-1:] != ("id",), key in NAME_KEYS[1:]

    return (best := max(hits, key=rank), hits[best]) if hits else None


def _names_in(node: dict[str, Json], lookup: Lookup) -> Iterator[tuple[Path, str]]:
    for key, value in [*node.items()][:_MAX_KEYS]:
        if isinstance(value, str):
            if len(name := _tool_in(value, lookup)) <= MAX_NAME and lookup.spelt(name):
                yield (key,), name
        elif lookup.is_name(key) and key not in ARGUMENT_KEYS:
            yield KEYED, key
        elif isinstance(value, dict) and key not in ARGUMENT_KEYS:
            for inner, name in [*value.items()][:_MAX_KEYS]:
                if isinstance(name, str) and len(name) <= MAX_NAME and lookup.spelt(name):
                    yield (key, inner), name


def _name_at(node: dict[str, Json], path: Path, lookup: Lookup) -> str:
    if path == KEYED:
        return next((key for key in node if lookup.is_name(key) and not isinstance(node[key], str)), "")
    name = node.get(str(path[0]))
    name = name.get(path[1]) if path[1:] and isinstance(name, dict) else None if path[1:] else name
    return _tool_in(name, lookup) if isinstance(name, str) else ""


def _tool_in(text: str, lookup: Lookup) -> str:
    """Find the tool that a value names. A text may be the whole call."""
    head = _CALL.match(text) if text.endswith((")", "]")) and text not in lookup.catalog else None
    return head[1] if head else text


def as_object(step: list[Json] | str) -> dict[str, Json]:
    """Turn a step that is a list or a text into an object, with the keys that its parts would have."""
    if isinstance(step, str):
        match = _TEXT_STEP.fullmatch(step)
        return {key: part for key, part in match.groupdict().items() if part} if match else {}
    return dict(zip(("id", "tool", "arguments")[-len(step) :], step, strict=True))


def _fields_in(node: dict[str, Json], tool: Path) -> dict[Path, Json]:
    """The fields of the step, and of the object within it that has the tool's name."""
    own: dict[Path, Json] = {(key,): value for key, value in node.items() if (key,) != tool[:1]}
    inner = node[str(tool[0])] if tool[1:] else {}
    return own | {(tool[0], key): value for key, value in inner.items() if key != tool[1]}


def has_word(path: Path, words: frozenset[str]) -> bool:
    return not words.isdisjoint(stems(str(path[-1])))


class StepReader:
    """Reads one object as a step. Each key that it uses is removed from `rest`."""

    def __init__(self, node: dict[str, Json], path: Path, tool_at: Path, state: ParseState) -> None:
        self.node = node
        self.state = state
        self.entry = PlanEntry(node=StepObject(path, tool_at, ()), is_foreign=True)
        self.draft = Draft(_name_at(node, tool_at, state.lookup), entry=self.entry)
        self.tool = state.lookup.near(self.draft.name)
        self.rest = _fields_in(node, tool_at)
        self.has_values = False
        """Whether it gives its tool values that fit, as no mere list of tools does."""
        self.has_outcome = False
        """Whether it says how it went, as the record of a past call does."""

    def hidden(self) -> list[Json]:
        """The lists and objects that it has besides its arguments."""
        return [inner for inner in self.rest.values() if inner and isinstance(inner, dict | list)]

    def holders(self) -> list[Path]:
        """The keys that hold the arguments, by their content or else by their name."""
        taken = self.tool.input.properties if self.tool else {}
        if (self.draft.name,) in self.rest and self.entry.node and self.entry.node.tool == KEYED:
            return [(self.draft.name,)]
        free = {path: value for path, value in self.rest.items() if not has_word(path, AWAITING | YIELDING)}
        fitting = [path for path, value in free.items() if self._are_arguments(value) and path[-1] not in taken]
        usual = [
            path
            for path in free
            if path[-1] in ARGUMENT_KEYS and (path[-1] not in taken or self._are_arguments(free[path]))
        ]
        filled = [path for path in dict.fromkeys((*usual, *fitting)) if free[path] not in (None, {}, [], "")]
        return filled or usual[:1] or [path for path in free if has_word(path, WRAPPERS) and path[-1] not in taken][:1]

    def _are_arguments(self, value: Json) -> bool:
        if self.tool is None or not value or not isinstance(value, dict | list):
            return False
        if isinstance(value, list):
            return all(_pair_keys(item, self.tool) and _has_parameter(item, self.tool) for item in value[:_MAX_KEYS])
        keys = [*value][:_MAX_KEYS]
        return 2 * sum(is_parameter(key, self.tool) and not describes(value[key]) for key in keys) > len(keys)

    def read(self, holders: list[Path]) -> None:
        draft, taken = self.draft, self.tool.input.properties if self.tool else {}
        written = get_at(self.node, self.entry.node.tool) if self.entry.node and self.entry.node.tool else draft.name
        if written != draft.name:
            self._read_call(written, has_others=any(self.rest[path] for path in holders))
            return
        if len(holders) > 1:
            draft.block(ambiguous("the step has two sets of arguments"))
        if holders:
            given = self.rest.pop(holders[0])
            is_keyed = self.entry.node is not None and self.entry.node.tool == KEYED
            self._place(arguments=holders[0], style="keyed" if is_keyed else "object")
            self._read_held(given)
            is_described = isinstance(given, dict) and ("properties" in given or any(map(describes, given.values())))
            self.has_values = not is_described and (bool(given) or not (self.tool and self.tool.input.required))
        beside = [path for path in self.rest if path[-1] in taken and path[-1] not in draft.arguments]
        if holders:  # beside the arguments, `id` and `description` are the step's own
            beside = [path for path in beside if not has_word(path, NAMING | {"description", "type", "reason"})]
        else:
            self._place(style="flat")
            self.has_values = any(path[-1] not in NAMING | {"description"} for path in beside) or not (
                self.rest or (self.tool and self.tool.input.required)
            )
            beside = [path for path in beside if self.tool and (path[-1] != "id" or "id" in self.tool.input.required)]
        draft.arguments = draft.arguments | {str(path[-1]): self.rest.pop(path) for path in beside}

    def _read_call(self, text: str, *, has_others: bool) -> None:
        draft, bracket = self.draft, len(self.draft.name)
        self._place(style="call")
        self.has_values, draft.entry = True, PlanEntry()
        if text[bracket] == "[":
            read_square_arguments(draft, text[bracket + 1 : -1].strip(), self.state)
            has_others |= closing_of(text, bracket) != len(text)
        else:
            reader = CallReader(text, bracket, self.state)
            try:
                reader.read_call(draft)
            except Fault as fault:
                draft.block(fault, text)
            has_others |= len(reader.drafts) > 1 or reader.position < len(text)
        if has_others:
            draft.block(unreadable("the step holds more than one call and its arguments"), text)
        self.entry.unquoted, self.entry.unnamed = draft.entry.unquoted, draft.entry.unnamed
        self.entry.variables, draft.entry = draft.entry.variables, self.entry
        if isinstance(name := self.node.get("id"), str) and is_label(name):
            self.state.labels.add(name)

    def _place(self, **parts: Json) -> None:
        self.entry.node = self.entry.node and self.entry.node._replace(**parts)

    def _read_held(self, given: Json) -> None:
        if isinstance(given, list):
            self._place(style="values")
            for item in given:
                self._read_item(item)
        elif isinstance(given, dict):
            self.draft.arguments = {key: self._unwrapped(key, value) for key, value in given.items()}
        elif isinstance(given, str) and given.lstrip().startswith('{"'):
            self._place(style="encoded")
            read_arguments(self.draft, given, self.state)
        elif given is not None and (given != "" or (self.tool and self.tool.input.required)):
            self._place(style="value")
            self.entry.unnamed.append(given)

    def _unwrapped(self, key: str, value: Json) -> Json:
        """Take a value out of its wrapper. A workflow editor wraps each value as `{"type": "constant", "value": 3}`."""
        types = self.tool.input.at((key,)).types if self.tool else frozenset()
        return value["value"] if is_wrapped_value(value) and types and "object" not in types else value

    def _read_item(self, item: Json) -> None:
        draft, tool = self.draft, self.tool
        if not (keys := _pair_keys(item, tool)):
            if isinstance(item, dict) and len(item) == 1 and tool and not _takes_objects(tool):
                ((key, value),) = item.items()
                if key in tool.input.properties:
                    return self._put(key, value)
                if "ref" not in stems(key):
                    item = value
                    draft.note(Signal.TWO_READINGS, "the one value of an object was read as the argument")
            return self.entry.unnamed.append(self._unquoted(item))
        name, value = item[keys[0]], item[keys[1]]
        self._place(style="pairs", pair=keys)
        # A parameter that is only named for its media type has no meaning that a made-up name could go against.
        if tool and name not in tool.input.properties and _has_only_media(tool):
            draft.note(Signal.PLAIN_IN_CONTEXT, "arguments under made-up names were read by their position")
            self.entry.is_sound = False
            return self.entry.unnamed.append(self._unquoted(value))
        return self._put(name, value)

    def _unquoted(self, value: Json) -> Json:
        if not (isinstance(value, str) and value[:1] == value[-1:] in ("'", '"') and split_file(value[1:-1])):
            return value
        self.draft.note(Signal.SYNTAX_SLIP, "the quotes within a file's name were left out")
        return value[1:-1]

    def _put(self, name: str, value: Json) -> None:
        if name in self.draft.arguments:
            self.draft.block(duplicate_key(name))
        self.draft.arguments[name] = value


def is_wrapped_value(value: Json) -> bool:
    return isinstance(value, dict) and value.keys() == {"type", "value"} and value["type"] != "variable"


def _has_only_media(tool: Tool) -> bool:
    return all(
        len([word for word in stems(name) if not word.isdigit()]) == 1 and named_media_type(name, schema)
        for name, schema in tool.input.properties.items()
    )


def _takes_objects(tool: Tool) -> bool:
    return any(not schema.types or "object" in schema.types for schema in tool.input.properties.values())


def _has_parameter(item: dict[str, Json], tool: Tool) -> bool:
    return any(isinstance(value, str) and value in tool.input.properties for value in item.values())


def _pair_keys(item: Json, tool: Tool | None) -> tuple[str, str] | None:
    """The keys of the name and of the value, if this object is one argument."""
    if not isinstance(item, dict) or len(keys := [key for key in item if key != "type"]) != 2:
        return None
    for name, value in (keys, keys[::-1]):
        if isinstance(item[name], str) and not has_word((name,), frozenset({"value"})):
            is_named = has_word((value,), frozenset({"value"})) and not (tool and _takes_objects(tool))
            if is_named or (tool and item[name] in tool.input.properties):
                return name, value
    return None


def read_steps(nodes: dict[Path, Json], tool_at: Path, state: ParseState) -> dict[Path, StepReader]:
    """Read the steps of one group.

    Where a step's arguments are misspelt, or have no names, its siblings show which key holds them.
    """
    named = {path: node for path, node in nodes.items() if _name_at(node, tool_at, state.lookup)}
    readers = {path: StepReader(node, path, tool_at, state) for path, node in named.items()}
    holders = {path: reader.holders() for path, reader in readers.items()}
    usual = Counter(found[0] for found in holders.values() if found) or _unexplained(readers)
    for path, reader in readers.items():
        reader.read(holders[path] or [key for key, _ in usual.most_common(1) if key in reader.rest])
    return readers


def _unexplained(readers: dict[Path, StepReader]) -> Counter[Path]:
    """Find a list that every step with parameters has, with one item for each parameter."""
    needy = [(reader, reader.tool) for reader in readers.values() if reader.tool and reader.tool.input.required]
    lists = Counter(
        path
        for reader, tool in needy
        for path in reader.rest
        if isinstance(value := get_at(reader.node, path), list)
        and len(tool.input.required) <= len(value) <= len(tool.input.properties)
        and not has_word(path, AWAITING | YIELDING)
        and reader.rest.keys().isdisjoint((name,) for name in tool.input.properties)
    )
    return Counter(path for path, count in lists.items() if count == len(needy) > 1)


# What the objects say besides their calls: the names of steps and results, and which step waits for which


CONTROL = NARROWING | {"if", "when", "unless", "else", "each", "foreach", "loop", "repeat", "while", "until", "map"}
CONTROL |= {"skip", "disabled", "branch", "delay", "approval", "confirm", "confirmation", "fallback"}
"""A key with such a word decides whether or how often a step runs, which a sequence of calls cannot say."""

_ONWARD = OPPOSITES["from"] | {"next", "then", "downstream", "child", "children", "before"}
_REPORTING = frozenset({"result", "response", "observation", "output", "error", "timestamp", "duration"})
_OUTCOMES = frozenset({"done", "ok", "success", "succeeded", "complete", "completed", "finished", "failed", "error"})
_OUTPUT_NAME = re.compile(r"[^\w\s]{0,3}+([^\W\d][\w-]{0,60}+)[^\w\s]{0,3}+")
_MAX_NAME = 60
_MAX_DEPTH = 5


class PlanGraph:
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
        """Read the links outside the steps: two steps in one object or pair, or steps under the name of another."""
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
        """Return the steps as written, except that each comes after those that it waits for."""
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
    """Read the names that a step gives its result.

    One name is the whole result's. Several are those of its keys, by their own names or in the declared order.
    """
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
    """Doubt the step if an unused key could change the call or shows that it has run. A remark does neither."""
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
