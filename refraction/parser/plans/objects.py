"""A plan in an object or a list of any form: the part of it whose items each name a tool and give it values."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from refraction.gate.signals import Signal
from refraction.messages.dispatch import form_of, has_arguments, is_message
from refraction.messages.fields import text_at
from refraction.messages.parts import ARGUMENT_KEYS
from refraction.messages.replies import PLAN_LISTS
from refraction.model.lexicon import STEP_WORDS
from refraction.model.values import Json, Path, get_at, strings
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.plans.answers import ASIDE, Standing, standing_of
from refraction.parser.plans.graph import Graph
from refraction.parser.plans.made_up import made_up_tool_path
from refraction.parser.plans.marks import STEP_SPOKEN_OF, STRONG, may_refer
from refraction.parser.plans.nodes import StepReader, as_object, has_word, read_steps, tool_path
from refraction.parser.plans.notation import Entry, Node
from refraction.parser.plans.shapes import marked_number
from refraction.parser.structured.objects import is_definition, is_ordinary, says_only_a_call
from refraction.parser.structured.unknown_forms import Search
from refraction.parser.text.python_calls import read_plain_line
from refraction.parser.values.literals import ENVELOPE_DEPTH
from refraction.parser.values.plain import Copier

_MAX_DEPTH = 5
_STEP_KEY = re.compile(r"(?:[#$]\w?|(?i:step|task|node)[ _]?)?[0-9]++")
_NO_TOOL = ("", "null", "None", "none")
_ENDS = frozenset({"start", "end", "trigger", "begin", "finish", "join"})


class _Group(NamedTuple):
    """A list or an object whose items are steps."""

    path: Path
    nodes: dict[Path, Json]
    """All its items, by their paths."""
    readers: dict[Path, StepReader]
    """For those of them that call a tool."""
    is_made_up: bool
    """Whether none of their tools exists."""


class Plan(NamedTuple):
    """What a value holds. Without steps it is no plan, or only calls in a usual form."""

    steps: list[Draft]
    is_answer: bool = False
    """Whether it only tells of actions, so that nothing in it is a call."""


def read_plan(source: object, reading: Reading, *, may_be_calls: bool = True) -> list[Draft]:
    """The steps of a value that is given as a plan. With `may_be_calls`, calls in a usual form give none."""
    return plan_in(source, reading, may_be_calls=may_be_calls, may_be_answer=False).steps


def plan_in(source: object, reading: Reading, *, may_be_calls: bool = True, may_be_answer: bool = True) -> Plan:
    """The plan in a value that a model wrote in its reply, where it may as well be the answer."""
    if not isinstance(source, list | tuple | dict) or _is_call(source, reading):
        return Plan([])
    try:
        value = Copier(reading.limits).copy(source, -ENVELOPE_DEPTH)
    except Fault:
        return Plan([])  # the reader of calls names the fault
    found = [group for group in _groups(value, (), reading) if group.readers]
    groups = [group for group in found if any(one.has_values for one in group.readers.values())] or found
    if not (readers := [reader for group in groups for reader in group.readers.values()]):
        return Plan([])
    if has_values := any(reader.has_values for reader in readers):
        reading.check_count(len(readers))
    elif not may_be_answer or len(readers) > reading.limits.steps:
        return Plan([])
    rest = _without(value, {path for group in groups for path in group.nodes}, ())
    are_texts = any(isinstance(get_at(value, path), str) for group in groups for path in group.nodes)
    if are_texts and any(Search(reading).calls(rest)):
        return Plan([])  # they only announce the call beside them
    hidden = [inner for reader in readers for inner in reader.hidden()]
    graph = Graph(readers)
    graph.read_edges(rest)
    standing = standing_of(readers, {key for place in _places(groups) for key in place}, rest, reading)
    if standing is Standing.ANSWER and may_be_answer and not _holds_call(rest, reading):
        return Plan([], is_answer=True)
    if are_texts and len(readers) == 1:
        standing = Standing.DOUBTFUL  # one call in a string may only be quoted
    is_plain = may_be_calls and standing is Standing.PLAN and len(groups) == 1
    if groups[0].is_made_up and (reading.is_in_message or not _is_list_of_objects(value)):
        is_plain = False  # as mere calls to no tool, they would be taken for data
    if not has_values or (is_plain and _are_only_calls(groups[0])):
        return Plan([])
    drafts = _steps_of(groups, graph, standing)
    _hold_for_others([rest, *hidden], drafts, reading)
    return Plan(drafts)


def _is_list_of_objects(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _places(groups: list[_Group]) -> set[tuple[str, ...]]:
    """The keys that lead to each group."""
    return {tuple(key for key in group.path if isinstance(key, str)) for group in groups}


def _holds_call(rest: Json, reading: Reading) -> bool:
    """Whether a call stands beside what was taken for an answer, with a key that declares its arguments."""
    return any(Search(reading).calls(rest, is_report=True))


def _steps_of(groups: list[_Group], graph: Graph, standing: Standing) -> list[Draft]:
    drafts = [reader.draft for reader in graph.in_order()]
    others = {path: node for one in groups for path, node in one.nodes.items() if path not in one.readers}
    drafts += (_nameless(path) for path, node in others.items() if not _calls_nothing(node))
    for reader in graph.readers:
        reader.entry.has_idle_siblings = bool(others)
    places = _places(groups)
    is_aside = len(places) > 1 or any(has_word((key,), ASIDE) for place in places for key in place)
    for draft in drafts:
        draft.note(Signal.OTHER_NOTATION, "the object was read as a step of a plan")
        if is_aside:
            draft.note(Signal.MAY_NOT_BE_MEANT, "the step may belong to an example, a record or another plan")
        elif standing is not Standing.PLAN:
            draft.note(Signal.MAY_NOT_BE_MEANT, "the object may be an answer, which only tells of this action")
    return drafts


def _groups(value: Json, path: Path, reading: Reading) -> Iterator[_Group]:
    if len(path) > _MAX_DEPTH or not isinstance(value, dict | list) or _is_call(value, reading):
        return
    nodes = dict(islice(_items(value, path, reading), 2 * reading.limits.steps + 1))
    if any(is_definition(node) or is_message(node) for node in nodes.values()):
        return
    active = [node for node in nodes.values() if not _calls_nothing(node)]
    tool_at, hits = tool_path([*nodes.values()], reading.lookup) or ((), 0)
    is_most = 2 * hits >= len(active) and hits > isinstance(value, dict)
    is_listed = isinstance(value, list) or (bool(path) and len(nodes) == len(value))
    made_up = () if hits or not is_listed else made_up_tool_path(active, path, reading.lookup)
    are_called = isinstance(value, list) and tool_at and all(_is_called(node, tool_at) for node in nodes.values())
    if is_most or are_called or made_up:
        readers = read_steps(nodes, made_up or tool_at, reading)
        calling = {at: one for at, one in readers.items() if one.tool or not _calls_nothing(nodes[at])}
        for reader in calling.values() if made_up else ():
            reader.has_values = True  # no tool is there for them to fit
        yield _Group(path, nodes, calling, bool(made_up))
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list) and item:
            yield from _groups(item, (*path, key), reading)


def _is_called(node: dict[str, Json], tool_at: Path) -> bool:
    has_holder = any(isinstance(node.get(key), dict | list) for key in ("arguments", "args"))
    return has_holder and isinstance(node.get(str(tool_at[0])), str)


def _items(value: Json, path: Path, reading: Reading) -> Iterator[tuple[Path, Json]]:
    """Lists within a list are stages, whose steps may run side by side."""
    are_texts = are_text_steps(value, path[-1] if path else "")
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if are_texts:
            yield (*path, key), as_object(item)
        elif isinstance(item, dict):
            yield (*path, key), item
        elif isinstance(item, list) and _is_listed_step(item, reading):
            yield (*path, key), as_object(item)
        elif isinstance(item, list) and isinstance(value, list) and len(path) < _MAX_DEPTH:
            yield from _items(item, (*path, key), reading)


def are_text_steps(value: Json, under: str | int = "") -> bool:
    """Calls and nothing else. The key that they are under, or a name for each, must show them to be steps."""
    if not isinstance(value, dict | list) or not value:
        return False
    items = value.items() if isinstance(value, dict) else (("", item) for item in value)
    return all(
        isinstance(item, str)
        and (step := as_object(item))
        and (under in PLAN_LISTS or "id" in step or _STEP_KEY.fullmatch(key))
        for key, item in items
    )


def _is_listed_step(item: list[Json], reading: Reading) -> bool:
    """`["get_time", {"zone": "UTC"}]`, perhaps after a name of its own."""
    is_named = 1 < len(item) < 4 and isinstance(item[-2], str) and isinstance(item[-1], dict)
    return is_named and (reading.lookup.spelt(item[-2]) is not None or reading.lookup.takes(item[-1]))


def _is_call(value: Json, reading: Reading) -> bool:
    """A plan among a call's arguments is only a value."""
    if not isinstance(value, dict) or is_message(value):
        return isinstance(value, dict)
    form = form_of(value)
    if form is None or not has_arguments(value, form):
        return form is not None and text_at(value, *map(str, form.name)) in reading.lookup.catalog
    return (form.name[-1], form.arguments[-1]) != ("name", "inputs")  # which a workflow has too


def _calls_nothing(node: dict[str, Json]) -> bool:
    """A workflow's first or last node, or a heading that says that it has no tool."""
    is_toolless = any(key in STEP_WORDS and node[key] in (None, *_NO_TOOL) for key in node)
    if is_toolless and not any(value and isinstance(value, dict | list) for value in node.values()):
        return True
    parts = (node, *(part for part in node.values() if isinstance(part, dict)))
    kinds = (part[key] for part in parts for key in ("type", "kind") if isinstance(part.get(key), str))
    words = (kind.rpartition(".")[2].lower() for kind in kinds)
    return any(word in _ENDS or word.endswith("trigger") for word in words)


def _nameless(path: Path) -> Draft:
    entry = Entry(node=Node(path, (), ()), is_foreign=True)
    return Draft(entry=entry).block(unreadable("a step of the plan names no tool"))


def _are_only_calls(group: _Group) -> bool:
    """Those keep the reading that they have outside a plan, and their references are read all the same."""
    path, nodes, readers = group.path, group.nodes, [*group.readers.values()]
    if not all(isinstance(at[-1], int) and is_ordinary(node) for at, node in nodes.items()) or len(path) > 1:
        return False
    if any(one.entry.waits_for or one.entry.outputs or _is_unusual(one) for one in readers):
        return False
    if any("label" in node for node in nodes.values()) or (not path and all(map(says_only_a_call, nodes.values()))):
        return True
    calls = [Draft(arguments=one.draft.arguments, id=next(iter(one.entry.names), None)) for one in readers]
    is_named = any(one.entry.names or one.entry.number is not None for one in readers)
    first = [text for _, text in strings(calls[0].arguments)]
    is_reading_ahead = is_named and bool(calls[1:]) and any(map(STRONG.search, first))
    if may_refer(calls) or is_reading_ahead:
        return False
    has_mark = any(marked and marked.is_odd for marked in map(marked_number, first))
    return not (bool(is_named or path) and (has_mark or _says_more(readers, calls)))


def _says_more(readers: list[StepReader], calls: list[Draft]) -> bool:
    """Whether a step has a part that no call has, or a value that names a step."""
    if any(note.is_doubt for one in readers for note in one.draft.notes) or any(one.hidden() for one in readers):
        return True
    ids, tools = {call.id for call in calls}, tuple(f"{one.draft.name}." for one in readers)
    texts = (text for call in calls for _, text in strings(call.arguments))
    return any(
        text.rpartition(":")[2] in ids or text.startswith(tools) or STEP_SPOKEN_OF.search(text) for text in texts
    )


def _is_unusual(reader: StepReader) -> bool:
    """Whether it keeps its arguments where no call object does."""
    node = reader.entry.node
    return node is not None and node.style != "flat" and node.arguments[-1:] not in [(key,) for key in ARGUMENT_KEYS]


def _without(value: Json, taken: set[Path], path: Path) -> Json:
    if isinstance(value, dict) and len(path) <= _MAX_DEPTH:
        return {key: _without(item, taken, (*path, key)) for key, item in value.items() if (*path, key) not in taken}
    if isinstance(value, list) and len(path) <= _MAX_DEPTH:
        return [_without(item, taken, (*path, key)) for key, item in enumerate(value) if (*path, key) not in taken]
    return value


def _hold_for_others(parts: list[Json], drafts: list[Draft], reading: Reading) -> None:
    """A call in any other part of the plan would be lost."""
    search, copier = Search(reading), Copier(reading.limits)
    others = [*islice((draft for part in parts for draft in search.calls(part)), reading.limits.steps)]
    written = (text for text in search.texts[: reading.limits.steps] if text.endswith(")"))
    calls = (draft for text in written for draft in read_plain_line(text, reading)[-1:])
    others += (draft for draft in calls if draft.arguments and reading.lookup.known(draft.name))
    read = {draft.identity(copier) for draft in drafts if others}
    called = {reading.lookup.near(draft.name) for draft in drafts if others}
    for other in others:
        if other.identity(copier) not in read and (other.arguments or reading.lookup.near(other.name) not in called):
            reason = f"the plan holds a call to {excerpt(other.name, 80)} outside its steps, so none was run"
            reading.faults.append(unreadable(reason))
            return
