"""Finding the plan in an object or a list of any form, and telling it from data and from an answer."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, IntEnum, auto
from itertools import islice
from typing import NamedTuple

from refraction.gate.signals import Signal
from refraction.messages.dispatch import form_of, has_arguments, is_message
from refraction.messages.fields import text_at
from refraction.messages.parts import ARGUMENT_KEYS
from refraction.messages.replies import PLAN_LISTS
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import REMARKS, STEP_WORDS, WRAPPERS
from refraction.model.names import stems
from refraction.model.values import Json, Path, get_at, strings
from refraction.parser.call_objects import ENVELOPE_KEYS, is_definition, is_ordinary, says_only_a_call
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.literals import ENVELOPE_DEPTH, Copier
from refraction.parser.lookup import Lookup, is_identifier_like, is_parameter
from refraction.parser.parsed import PlanEntry, StepObject
from refraction.parser.plans.marks import STEP_SPOKEN_OF, STRONG, holds_ours, marked_number, may_refer
from refraction.parser.plans.references import ReferenceFinder, StepIndex
from refraction.parser.plans.steps import (
    AWAITING,
    CONTROL,
    NAMING,
    PASSING,
    YIELDING,
    PlanGraph,
    StepReader,
    as_object,
    has_word,
    read_steps,
    tool_path,
)
from refraction.parser.syntaxes import NAME
from refraction.parser.text.python_calls import read_plain_line
from refraction.parser.unknown_forms import ObjectSearch, describes

_MAX_DEPTH = 5
_STEP_KEY = re.compile(r"(?:[#$]\w?|(?i:step|task|node)[ _]?)?[0-9]++")
_NO_TOOL = ("", "null", "None", "none")
_ENDS = frozenset({"start", "end", "trigger", "begin", "finish", "join"})


class Intention(Enum):
    PLAN = auto()
    DOUBTFUL = auto()
    ANSWER = auto()


class _StepGroup(NamedTuple):
    """A list or an object whose items are steps."""

    path: Path
    nodes: dict[Path, Json]
    """All its items, by their paths."""
    readers: dict[Path, StepReader]
    """For those of them that call a tool."""
    is_made_up: bool
    """Whether none of their tools exists."""


class Plan(NamedTuple):
    """The steps that a value holds. There are none if it is no plan, or only calls in a usual form."""

    steps: list[Draft]
    is_answer: bool = False
    """Whether it only tells of actions, so that nothing in it is a call."""


def read_plan(source: object, state: ParseState, *, may_be_calls: bool = True) -> list[Draft]:
    """The steps of a value that is given as a plan. With `may_be_calls`, calls in a usual form give none."""
    return plan_in(source, state, may_be_calls=may_be_calls, may_be_answer=False).steps


def plan_in(source: object, state: ParseState, *, may_be_calls: bool = True, may_be_answer: bool = True) -> Plan:
    """The plan in a value that a model wrote in its reply, where it may as well be the answer."""
    if not isinstance(source, list | tuple | dict) or _is_call(source, state):
        return Plan([])
    try:
        value = Copier(state.limits).copy(source, -ENVELOPE_DEPTH)
    except Fault:
        return Plan([])  # the reader of calls names the fault
    found = [group for group in _groups(value, (), state) if group.readers]
    groups = [group for group in found if any(one.has_values for one in group.readers.values())] or found
    if not (readers := [reader for group in groups for reader in group.readers.values()]):
        return Plan([])
    if has_values := any(reader.has_values for reader in readers):
        state.check_count(len(readers))
    elif not may_be_answer or len(readers) > state.limits.steps:
        return Plan([])
    rest = _without(value, {path for group in groups for path in group.nodes}, ())
    are_texts = any(isinstance(get_at(value, path), str) for group in groups for path in group.nodes)
    if are_texts and any(ObjectSearch(state).calls(rest)):
        return Plan([])  # they only announce the call beside them
    hidden = [inner for reader in readers for inner in reader.hidden()]
    graph = PlanGraph(readers)
    graph.read_edges(rest)
    intention = intention_of(readers, {key for place in _places(groups) for key in place}, rest, state)
    if intention is Intention.ANSWER and may_be_answer and not _holds_call(rest, state):
        return Plan([], is_answer=True)
    if are_texts and len(readers) == 1:
        intention = Intention.DOUBTFUL  # one call in a string may only be quoted
    is_plain = may_be_calls and intention is Intention.PLAN and len(groups) == 1
    if groups[0].is_made_up and (state.is_in_message or not _is_list_of_objects(value)):
        is_plain = False  # as mere calls to no tool, they would be taken for data
    if not has_values or (is_plain and _are_only_calls(groups[0])):
        return Plan([])
    drafts = _steps_of(groups, graph, intention)
    _hold_for_others([rest, *hidden], drafts, state)
    return Plan(drafts)


def _is_list_of_objects(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _places(groups: list[_StepGroup]) -> set[tuple[str, ...]]:
    """The keys that lead to each group."""
    return {tuple(key for key in group.path if isinstance(key, str)) for group in groups}


def _holds_call(rest: Json, state: ParseState) -> bool:
    """Whether a call stands beside what was taken for an answer, with a key that declares its arguments."""
    return any(ObjectSearch(state).calls(rest, is_report=True))


def _steps_of(groups: list[_StepGroup], graph: PlanGraph, intention: Intention) -> list[Draft]:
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
        elif intention is not Intention.PLAN:
            draft.note(Signal.MAY_NOT_BE_MEANT, "the object may be an answer, which only tells of this action")
    return drafts


def _groups(value: Json, path: Path, state: ParseState) -> Iterator[_StepGroup]:
    if len(path) > _MAX_DEPTH or not isinstance(value, dict | list) or _is_call(value, state):
        return
    nodes = dict(islice(_items(value, path, state), 2 * state.limits.steps + 1))
    if any(is_definition(node) or is_message(node) for node in nodes.values()):
        return
    active = [node for node in nodes.values() if not _calls_nothing(node)]
    tool_at, hits = tool_path([*nodes.values()], state.lookup) or ((), 0)
    is_most = 2 * hits >= len(active) and hits > isinstance(value, dict)
    is_listed = isinstance(value, list) or (bool(path) and len(nodes) == len(value))
    made_up = () if hits or not is_listed else made_up_tool_path(active, path, state.lookup)
    are_called = isinstance(value, list) and tool_at and all(_is_called(node, tool_at) for node in nodes.values())
    if is_most or are_called or made_up:
        readers = read_steps(nodes, made_up or tool_at, state)
        calling = {at: one for at, one in readers.items() if one.tool or not _calls_nothing(nodes[at])}
        for reader in calling.values() if made_up else ():
            reader.has_values = True  # no tool is there for them to fit
        yield _StepGroup(path, nodes, calling, bool(made_up))
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list) and item:
            yield from _groups(item, (*path, key), state)


def _is_called(node: dict[str, Json], tool_at: Path) -> bool:
    has_holder = any(isinstance(node.get(key), dict | list) for key in ("arguments", "args"))
    return has_holder and isinstance(node.get(str(tool_at[0])), str)


def _items(value: Json, path: Path, state: ParseState) -> Iterator[tuple[Path, Json]]:
    """List the items of a group of steps. Lists within a list are stages, whose steps may run side by side."""
    are_texts = are_text_steps(value, path[-1] if path else "")
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if are_texts:
            yield (*path, key), as_object(item)
        elif isinstance(item, dict):
            yield (*path, key), item
        elif isinstance(item, list) and _is_listed_step(item, state):
            yield (*path, key), as_object(item)
        elif isinstance(item, list) and isinstance(value, list) and len(path) < _MAX_DEPTH:
            yield from _items(item, (*path, key), state)


def are_text_steps(value: Json, under: str | int = "") -> bool:
    """Whether a value is only calls written as text, which their key or their names show to be steps."""
    if not isinstance(value, dict | list) or not value:
        return False
    items = value.items() if isinstance(value, dict) else (("", item) for item in value)
    return all(
        isinstance(item, str)
        and (step := as_object(item))
        and (under in PLAN_LISTS or "id" in step or _STEP_KEY.fullmatch(key))
        for key, item in items
    )


def _is_listed_step(item: list[Json], state: ParseState) -> bool:
    """Whether a list is a step, such as `["get_time", {"zone": "UTC"}]`, perhaps after a name of its own."""
    is_named = 1 < len(item) < 4 and isinstance(item[-2], str) and isinstance(item[-1], dict)
    return is_named and (state.lookup.spelt(item[-2]) is not None or state.lookup.takes(item[-1]))


def _is_call(value: Json, state: ParseState) -> bool:
    """Whether the value is itself a call. A plan among a call's arguments is only a value."""
    if not isinstance(value, dict) or is_message(value):
        return isinstance(value, dict)
    form = form_of(value)
    if form is None or not has_arguments(value, form):
        return form is not None and text_at(value, *map(str, form.name)) in state.lookup.catalog
    return (form.name[-1], form.arguments[-1]) != ("name", "inputs")  # which a workflow has too


def _calls_nothing(node: dict[str, Json]) -> bool:
    """Whether it is a workflow's first or last node, or a heading that says that it has no tool."""
    is_toolless = any(key in STEP_WORDS and node[key] in (None, *_NO_TOOL) for key in node)
    if is_toolless and not any(value and isinstance(value, dict | list) for value in node.values()):
        return True
    parts = (node, *(part for part in node.values() if isinstance(part, dict)))
    kinds = (part[key] for part in parts for key in ("type", "kind") if isinstance(part.get(key), str))
    words = (kind.rpartition(".")[2].lower() for kind in kinds)
    return any(word in _ENDS or word.endswith("trigger") for word in words)


def _nameless(path: Path) -> Draft:
    entry = PlanEntry(node=StepObject(path, (), ()), is_foreign=True)
    return Draft(entry=entry).block(unreadable("a step of the plan names no tool"))


def _are_only_calls(group: _StepGroup) -> bool:
    """Whether the steps are ordinary calls.

    Those keep the reading that they have outside a plan, and their references are read all the same.
    """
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


def _hold_for_others(parts: list[Json], drafts: list[Draft], state: ParseState) -> None:
    """Reject the plan if another part of the value holds a call, which would otherwise be lost."""
    search, copier = ObjectSearch(state), Copier(state.limits)
    others = [*islice((draft for part in parts for draft in search.calls(part)), state.limits.steps)]
    written = (text for text in search.texts[: state.limits.steps] if text.endswith(")"))
    calls = (draft for text in written for draft in read_plain_line(text, state)[-1:])
    others += (draft for draft in calls if draft.arguments and state.lookup.known(draft.name))
    read = {draft.identity(copier) for draft in drafts if others}
    called = {state.lookup.near(draft.name) for draft in drafts if others}
    for other in others:
        if other.identity(copier) not in read and (other.arguments or state.lookup.near(other.name) not in called):
            reason = f"the plan holds a call to {excerpt(other.name, 80)} outside its steps, so none was run"
            state.faults.append(unreadable(reason))
            return


# Steps none of whose tools exist. Only their keys and their arguments can tell them from data.


_CALLED = frozenset({"tool", "function", "func", "fn", "api", "callable"})
_TOOL_NAME = lazy_pattern(r"[^\W\d][\w./:-]*+(?: [\w.&/-]++){0,4}")
_CALL_WITH_LITERAL = lazy_pattern(rf"""({NAME})(?:\([^"'=$#]*+["'=$#]|\[)""")
"""Unlike pseudocode, such as `train(data)`."""
_MAX_KEYS = 50
_MAX_NAME = 80


def made_up_tool_path(nodes: Sequence[dict[str, Json]], under: Path, lookup: Lookup) -> Path:
    """Where each of these objects names a tool to call, if they do. `under` is the path of their list."""
    is_listed = any(isinstance(key, str) and not PLAN_WORDS.isdisjoint(stems(key)[-1:]) for key in under)
    paths = sorted(_texts_in(nodes[0]), key=lambda path: not _names_tool(path)) if nodes else []
    return next(
        (path for path in paths if all(_calls_made_up_tool(node, path, lookup, is_listed) for node in nodes)), ()
    )


def _texts_in(node: dict[str, Json]) -> Iterator[Path]:
    """List the texts that may be a tool's name.

    A tool's name may stand one level down, but only under a key that says so.
    """
    for key, value in [*node.items()][:_MAX_KEYS]:
        if isinstance(value, str):
            yield (key,)
        elif isinstance(value, dict) and not has_word((key,), PASSING):
            yield from ((key, inner) for inner in [*value][:_MAX_KEYS] if _names_tool((inner,)))


def _names_tool(path: Path) -> bool:
    words = stems(str(path[-1]))
    return path[-1] == "#tag" or (not _CALLED.isdisjoint(words) and WRAPPERS.isdisjoint(words))


def _calls_made_up_tool(node: dict[str, Json], path: Path, lookup: Lookup, is_listed: bool) -> bool:
    """Whether an object calls a tool that does not exist.

    The less the name's key says that it is a tool's, the more the arguments and the step's setting must show.
    """
    holder = node.get(str(path[0])) if path[1:] else node
    if not isinstance(holder, dict) or not isinstance(name := holder.get(key := str(path[-1])), str):
        return False
    is_listed |= any(has_word((other,), AWAITING | YIELDING) for other in [*node][:_MAX_KEYS])
    if call := _CALL_WITH_LITERAL.match(name):
        is_like_tool = is_identifier_like(call[1]) or call[1][0].isupper()
        return is_like_tool and (is_listed or "id" in node) and key in ("call", "#text")
    if len(name) > _MAX_NAME or not _TOOL_NAME.fullmatch(name):
        return False
    others = {other: value for other, value in [*holder.items()][:_MAX_KEYS] if other != key}
    given = {other: value for other, value in others.items() if _may_hold_arguments(other, value)}
    is_passed = any(has_word((other,), PASSING) for other in given)
    objects = [value for value in given.values() if isinstance(value, dict)]
    if _names_tool(path) and (is_listed or "tool" in stems(key)):  # a `function` may be one in a listing of code
        flat = [other for other in others if other not in ("id", "step") and not has_word((other,), YIELDING)]
        is_flat = is_listed and is_identifier_like(name) and lookup.takes(flat)
        return is_passed or bool(objects) or is_flat or key == "#function"  # `<function.f/>` in XML
    fits = is_listed and any(map(lookup.takes, objects))
    if key in STEP_WORDS:
        return is_passed or (fits and " " not in name)
    return fits and is_identifier_like(name) and not has_word(path, NAMING | YIELDING | AWAITING)


def _may_hold_arguments(key: str, value: Json) -> bool:
    """Whether a value can be a call's arguments. A manual has such keys too, with types in place of the values."""
    if isinstance(value, dict):
        return has_word((key,), WRAPPERS) and not any(map(describes, value.values()))
    return has_word((key,), PASSING) and (isinstance(value, list) or key in ARGUMENT_KEYS)


# Plans, and answers that only tell the user about actions


ASIDE = CONTROL | {"example", "history", "log", "trace", "previous", "past", "alternative", "option", "rejected"}
ASIDE |= {"completed", "done", "executed", "error", "rollback", "undo", "sample", "result"}
"""Steps under a key with such a word are not simply to be run."""
PLAN_WORDS = STEP_WORDS | {"plan", "sequence", "workflow"}
_PLANS_OWN = PLAN_WORDS | REMARKS | {"name"}


class _StepForm(IntEnum):
    """How a step is written. Its value is how many signs make an answer of such steps. One fewer raises a doubt."""

    DESCRIPTION = 1
    """It says things that its tool does not take."""
    FIELDS = 2
    """It has its tool's parameters, but as any record could."""
    CALL = 3
    """It sets its arguments apart, as a call does."""


def intention_of(readers: Sequence[StepReader], keys: set[str], rest: Json, state: ParseState) -> Intention:
    """Decide whether steps are a plan or an answer.

    `keys` are those that the steps stand under, and `rest` is all that the value says besides them.
    """
    weight = 1 if any(reader.tool for reader in readers) else 2  # with no tool to go by, the key says more
    signs = _has_prose(rest) + weight * any(map(_qualifies, keys)) + all(reader.has_outcome for reader in readers)
    if not (signs or state.is_in_message):
        return Intention.PLAN
    lacking = max(_form_of(reader, state) for reader in readers) - signs - state.is_in_message
    if lacking > bool(signs) or _are_wired(readers):
        return Intention.PLAN
    if lacking <= 0:
        return Intention.ANSWER
    only_read = all(reader.tool and reader.tool.effects == "read_only" for reader in readers)
    return Intention.PLAN if only_read else Intention.DOUBTFUL


def _has_prose(rest: Json) -> bool:
    """Whether it has something to say, besides a planner's thoughts and its outline of the steps."""
    return any(_is_prose(text) and not any(map(_is_plans_own, path)) for path, text in strings(rest))


def _is_prose(text: str) -> bool:
    """Whether a text is a sentence. Many scripts have no spaces between their words."""
    return " " in text.strip() or not text.isascii()


def _is_plans_own(key: str | int) -> bool:
    return isinstance(key, str) and _PLANS_OWN.issuperset(stems(key))


def _qualifies(key: str) -> bool:
    """Whether it says something about the steps, as `actions_taken` does, and does not only name them."""
    words = stems(key)
    is_phrase = len(words) > 1 and not PLAN_WORDS.issuperset(words) and words[-1] not in ("plan", "call")
    return (is_phrase and not words[-1].isdecimal()) or has_word((key,), ASIDE)


def _form_of(reader: StepReader, state: ParseState) -> _StepForm:
    tool, node, given = reader.tool, reader.entry.node, reader.draft.arguments
    if node is None or node.style in ("keyed", "call") or (node.arguments and node.arguments[-1] in ARGUMENT_KEYS):
        return _StepForm.CALL
    if not reader.has_values:
        is_told = any(_is_prose(text) for _, text in strings(reader.node) if text != reader.draft.name)
        says_more = any(path[-1] not in REMARKS | ENVELOPE_KEYS for path in reader.rest) or reader.has_outcome
        return (
            _StepForm.DESCRIPTION if says_more or (is_told and (not tool or tool.input.required)) else _StepForm.FIELDS
        )
    if tool is None:
        is_passed = bool(node.arguments) and has_word(node.arguments, PASSING | {"parameter", "param"})
        fits = is_passed or state.lookup.takes(given)
        return _StepForm.DESCRIPTION if not fits else _StepForm.CALL if node.arguments else _StepForm.FIELDS
    held = get_at(reader.node, node.arguments) if node.arguments else None
    are_names = isinstance(held, list) and any(isinstance(item, str) and is_parameter(item, tool) for item in held)
    if are_names or reader.has_outcome or not all(is_parameter(key, tool) for key in given):
        return _StepForm.DESCRIPTION
    is_whole = len(given) + len(reader.entry.unnamed) >= len(tool.input.required)
    if not is_whole and reader.rest:
        return _StepForm.DESCRIPTION
    return _StepForm.CALL if node.arguments and is_whole else _StepForm.FIELDS


def _are_wired(readers: Sequence[StepReader]) -> bool:
    entries = [reader.entry for reader in readers]
    if not any(reader.has_values for reader in readers):
        return False
    values: list[dict[str | int, Json]] = [
        dict([*enumerate(reader.entry.unnamed), *reader.draft.arguments.items()]) for reader in readers
    ]
    if any(entry.waits_for for entry in entries) or any(holds_ours(text) for _, text in strings(values)):
        return True
    return bool(
        ReferenceFinder(StepIndex(entries, [reader.tool for reader in readers]), values, is_closed=False).references()
    )
