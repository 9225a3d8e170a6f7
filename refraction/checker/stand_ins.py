"""Finds values that fit their schema, and that the plan around them shows to be wrong."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from refraction.catalog import Schema
from refraction.catalog.media import (
    FILE_MEDIA,
    MediaType,
    named_media_type,
    output_media_type,
    output_path,
    output_suits,
    split_file,
    value_suits,
)
from refraction.catalog.schema import ANYTHING
from refraction.checker.flow import Flow, Use
from refraction.checker.placeholders import (
    FILLERS,
    IN_TEXT,
    Description,
    description_of,
    is_about,
    is_participle,
    key_described,
    may_describe,
    unaccounted,
)
from refraction.gate.harm import seems_harmless
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.lexicon import FREE_TEXT, IDENTIFIERS, LOCATIONS, OPPOSITES
from refraction.model.names import stems
from refraction.model.values import Path, get_at, show_path, show_value, strings
from refraction.parser.plans.marks import HEADING_TAG, Marked, MarkShape, marked_number, marked_spans

NEARBY = 10
"""How many steps back a source is looked for."""
_DESTINATIONS = OPPOSITES["from"] | {"output", "out", "new", "save"}
_TAG = re.compile(r"<(?!/|https?:)[^<>=@]++(?<!/)>")
"""Planners put what they do not know yet in angle brackets."""
_MAX_SENTENCE = 120
_MAX_PASSAGE = 2000
_QUOTES = (("'", "'"), ('"', '"'), ("\u201c", "\u201d"))


class Slot(NamedTuple):
    """One place in a call's arguments."""

    step: int
    path: Path
    name: str
    schema: Schema

    @property
    def media_type(self) -> MediaType | None:
        return named_media_type(self.name, self.schema)


def is_plan(flow: Flow) -> bool:
    """Whether a sequence's steps can read each other."""
    return not flow.is_batch and flow.policy.references is not False


class Connections:
    """Which step reads which, and which could."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.is_planners = flow.context.links is not None
        self.read = set(flow.read)
        """The steps that some call reads."""

    def signature(self, step: int) -> Schema:
        return tool.input if (tool := self.flow.tools[step]) else ANYTHING

    def slot(self, step: int, path: Path) -> Slot:
        tool, signature = self.flow.tools[step], self.signature(step)
        meant = (tool.meant_parameter(str(path[0]), self.flow.steps[step].arguments), *path[1:]) if tool else path
        return Slot(step, path, next(key for key in reversed(meant) if isinstance(key, str)), signature.at(meant))

    def suits(self, source: int, slot: Slot, keys: Path = ()) -> bool:
        """Whether nothing that is declared speaks against feeding a slot from a step."""
        tool = self.flow.tools[source]
        return tool is not None and output_suits(tool, keys, slot.name, slot.schema)

    def earlier(self, slot: Slot, keys: Path = ()) -> list[int]:
        """Return the earlier steps that could feed a slot, nearest first."""
        places = reversed(range(max(slot.step - NEARBY, 0), slot.step))
        return [source for source in places if self.suits(source, slot, keys)]

    def is_linked(self, source: int, reader: int) -> bool:
        return (self.flow.labels[source], self.flow.labels[reader]) in (self.flow.context.links or ())

    def passed_over(self, step: int) -> list[int]:
        """Return the steps that the plan links to this one, and that it does not read."""
        places = reversed(range(max(step - NEARBY, 0), step))
        return [source for source in places if self.is_linked(source, step) and source not in self.sources[step]]

    def awaited(self, slot: Slot) -> list[int]:
        """Return the steps that a slot seems to wait for: linked ones that it passes over, or else unread ones."""
        earlier = [source for source in self.earlier(slot) if source not in self.sources[slot.step]]
        linked = [source for source in earlier if self.is_linked(source, slot.step)]
        return linked or [source for source in earlier if source not in self.read]

    def misfed(self) -> Iterator[tuple[Use, Slot]]:
        """Yield the references that read what their parameter cannot take."""
        tools = self.flow.tools
        for use in (use for uses in self.flow.uses for use in uses if use.whole and tools[use.step]):
            if isinstance(use.source, int) and tools[use.source]:
                slot = self.slot(use.step, use.path)
                if not self.suits(use.source, slot, use.reference.keys):
                    yield use, slot

    @cached_property
    def sources(self) -> list[set[int | str | None]]:
        """For each step, the sources that it reads."""
        return [{use.source for use in uses} for uses in self.flow.uses]

    @cached_property
    def given(self) -> set[str]:
        """The texts that the caller has vouched for, in an answer or in the memory."""
        remembered = (value for value in self.flow.memory.values() if isinstance(value, str))
        return {*remembered, *(text for _, text in strings(self.flow.context.answers))}


class Clue(Enum):
    """How clearly a text stands for a result."""

    NAMED = auto()
    """It names a step, and says nothing else."""
    DESCRIBED = auto()
    """Its words are those of one tool's result."""
    EMPTY = auto()
    """It is no value, but does not say what it stands for."""
    DOUBTFUL = auto()
    """It may be meant as it is."""
    REPEATED = auto()
    """It is the input of a linked step whose result nothing reads, and may be meant as it is."""


class StandIn(NamedTuple):
    """What a text that is no real value stands for."""

    clue: Clue
    sources: list[int]
    """The steps that it may stand for, nearest first."""
    keys: Path = ()
    """Set if it says which key it means."""
    span: tuple[int, int] | None = None
    """Set if it is only a part of the text."""


def unwired_values(flow: Flow) -> Iterator[Issue]:
    """Yield an issue for each stand-in, and for each value of the wrong media type in a planner's notation."""
    if not is_plan(flow):
        return
    plan, found = Connections(flow), set()
    for slot, text, stand_in in stand_ins(plan):
        found.add((slot.step, slot.path))
        sources = [flow.steps[source].name for source in stand_in.sources]
        what = f"the result of {sources[0]}" if len(sources) == 1 else "a result or a value"
        message = f"{show_path(slot.path)} is {show_value(text)}, which only stands for {what}."
        yield Issue(code="stand-in", step=slot.step, path=slot.path, found=text, message=message)
    if plan.is_planners:
        yield from (issue for issue in _wrong_media(plan) if (issue.step, issue.path) not in found)


def _wrong_media(plan: Connections) -> Iterator[Issue]:
    flow, issue = plan.flow, partial(Issue, code="wrong-medium")
    for use, slot in plan.misfed():
        given = output_media_type(flow.tools[int(use.source or 0)], use.reference.keys)
        text = get_at(flow.steps[use.step].arguments, use.path)
        if given and slot.media_type not in (None, given) and text not in plan.given:
            message = (
                f"{show_path(use.path)} reads {given} from {use.reference.label}, where {slot.media_type} is wanted."
            )
            yield issue(step=use.step, path=use.path, expected=slot.media_type, found=text, message=message)
    for step, call in enumerate(flow.steps):
        for name, schema in plan.signature(step).properties.items():
            value = call.arguments.get(name)
            if not value_suits(value, name, schema) and value not in flow.deferred and value not in plan.given:
                wanted = plan.slot(step, (name,)).media_type
                message = f"{name} is {show_value(value)}, where {wanted} is wanted."
                yield issue(step=step, path=(name,), expected=wanted, found=value, message=message)


def stand_ins(plan: Connections) -> Iterator[tuple[Slot, str, StandIn]]:
    """Yield each text that only stands for a result, with the steps that it may mean."""
    flow, reader = plan.flow, _StandInReader(plan)
    for step in (step for step, tool in enumerate(flow.tools) if tool):
        found = []
        for path, text in strings(flow.steps[step].arguments):
            if text not in flow.deferred and (plan.is_planners or may_describe(text)) and text not in plan.given:
                slot = plan.slot(step, path)
                if not slot.schema.choices and (stand_in := reader.read(slot, text)):
                    found.append((slot, text, stand_in))
        # A repeated input is suspect only while nothing else accounts for the plan's link.
        meant = {source for *_, one in found if one.clue is not Clue.REPEATED for source in one.sources}
        yield from (one for one in found if one[2].clue is not Clue.REPEATED or not meant.issuperset(one[2].sources))


class _StandInReader:
    """Decides whether one text is a stand-in."""

    def __init__(self, plan: Connections) -> None:
        self.plan = plan
        self.flow = plan.flow
        self.has_said = plan.flow.context.has_said

    def read(self, slot: Slot, text: str) -> StandIn | None:
        if HEADING_TAG.fullmatch(text):
            return None
        found = self._by_wording(slot, text) if slot.step or self.plan.is_planners else None
        return found or self._as_mark(slot, text) or self._with_mark(slot, text)

    def _as_mark(self, slot: Slot, text: str) -> StandIn | None:
        """Read a value that is wholly a reference, in a form that the parser does not know."""
        plan = self.plan
        if plan.is_planners and _TAG.fullmatch(text):
            return None if self.has_said(text) else StandIn(Clue.EMPTY, plan.awaited(slot))
        if marked := marked_number(text):
            is_mark = self._points(marked, slot)
        else:  # `{{answer}}`, unlike `${HOME}`
            description = description_of(text) if plan.is_planners and plan.passed_over(slot.step) else None
            is_mark = description is not None and description.is_marked and not text.isupper()
        return StandIn(Clue.DOUBTFUL, self._sources(marked, slot)) if is_mark and not self.has_said(text) else None

    def _with_mark(self, slot: Slot, text: str) -> StandIn | None:
        """Read such a reference inside a text. Documents have marks too, so an unread step must have its number."""
        if not slot.step or len(text) > (_MAX_PASSAGE if self.plan.is_planners else _MAX_SENTENCE):
            return None
        for start, end in marked_spans(text, (0, len(text)), frozenset()):
            marked = marked_number(part := text[start:end])
            if not marked or not (marked.words or part[0] == "%") or self.has_said(part):
                continue  # `{1}` is a format's field, or a regex's count
            is_label = marked.shape is MarkShape.LABEL and part[0] == "[" and " " not in part  # unlike `[Figure 1]`
            sources = self.plan.awaited(slot) if marked.is_odd else self.plan.passed_over(slot.step) * is_label
            if _counted(marked, sources) or marked.shape is MarkShape.SUFFIXED:
                return StandIn(Clue.DOUBTFUL, self._sources(marked, slot), span=(start, end))
        return None

    def _points(self, marked: Marked, slot: Slot) -> bool:
        """Whether a mark stands for a result. The more everyday it looks, the more evidence the plan must give."""
        plan = self.plan
        linked = plan.passed_over(slot.step)
        if marked.is_odd:
            reach = len(self.flow.steps) + NEARBY if plan.is_planners else slot.step + 1 if slot.step else -1
            return marked.needs_no_plan or marked.number <= reach or bool(linked)
        is_code = all(len(word) == 1 and word.isascii() for word in marked.words)  # `[v1]`, `$A1`
        if marked.shape is MarkShape.LABEL and not is_code:
            return bool(linked or _counted(marked, plan.awaited(slot)))
        return bool(_counted(marked, linked)) and (marked.shape is not MarkShape.NAME or slot.media_type is not None)

    def _sources(self, marked: Marked | None, slot: Slot) -> list[int]:
        awaited = self.plan.awaited(slot)
        return (_counted(marked, awaited) if marked else []) or awaited

    def _by_wording(self, slot: Slot, text: str) -> StandIn | None:
        plan, description = self.plan, description_of(text)
        if description and (named := self._as_named(slot, text, description)):
            return named
        if not self.flow.references_on:
            return None
        if (phrase := IN_TEXT.search(text)) and not self.has_said(text):
            source = int(phrase[1]) - 1
            if 0 <= source < slot.step and source not in plan.read:
                return StandIn(Clue.DOUBTFUL, [source], span=phrase.span())
        if not _DESTINATIONS.isdisjoint(stems(slot.name)):
            return None
        if not text.strip():
            is_needed = slot.media_type and len(slot.path) == 1 and slot.name in plan.signature(slot.step).required
            awaited = plan.awaited(slot) if is_needed else []
            return StandIn(Clue.EMPTY, awaited) if awaited or (is_needed and slot.media_type != "text") else None
        if text in FILLERS:
            return None if self.has_said(text) else _unless_none(Clue.DOUBTFUL, plan.awaited(slot))
        if description and description.is_file:
            return self._as_file(slot, text, description)
        found = self._as_words(slot, text, description) if description and not self._is_said(text) else None
        return found or self._as_input_again(slot, text)

    def _is_said(self, text: str) -> bool:
        """Whether the user gave this text as a value.

        Plain words count only in quotes, since a request describes too.
        """
        text = text.strip("'\"")
        is_own = split_file(text) or not text[:1].isalnum()
        return self.has_said(text) if is_own else any(self.has_said(left + text + right) for left, right in _QUOTES)

    def _as_named(self, slot: Slot, text: str, description: Description) -> StandIn | None:
        named = description.step(slot.step, self.flow.tools, self.flow.labels)
        if not named or not 0 <= named[0] <= slot.step:
            return None
        source, words = named
        tool = self.flow.tools[source] if source < slot.step else None
        others = unaccounted(words, tool, slot.name)
        is_clear = description.is_marked or (description.speaks_of_result(words) and not others)
        # `node-1` may be a machine, and `Step 1` a heading.
        is_bare = self.plan.is_planners and not words and slot.media_type and not self.has_said(text)
        if not (is_clear or is_bare) or self._is_said(text):
            return None
        if tool and self.plan.suits(source, slot, keys := key_described(words, tool)):
            return StandIn(Clue.NAMED if is_clear and not others else Clue.DOUBTFUL, [source], keys)
        return StandIn(Clue.EMPTY, self.plan.awaited(slot))

    def _as_file(self, slot: Slot, text: str, description: Description) -> StandIn | None:
        """Read a file's name as a stand-in, if the request shows that the user has no such file."""
        flow, awaited = self.flow, self.plan.awaited(slot)
        sources = [source for source in awaited if self._gives_file(source, slot)]
        is_input = self.plan.is_planners and slot.media_type in FILE_MEDIA and self._names_files
        if not (sources or is_input) or self._is_said(text) or self._written_at.get(text, slot.step) < slot.step:
            return self._as_input_again(slot, text)
        is_unknown = bool(flow.context.query or flow.context.history)
        described = [one for one in sources if any(is_about(word, flow.tools[one]) for word in description.words)]
        if described and (is_unknown or self.plan.is_planners):
            return StandIn(Clue.DESCRIBED if is_unknown else Clue.DOUBTFUL, described)
        return StandIn(Clue.EMPTY, sources) if is_unknown else None

    def _gives_file(self, source: int, slot: Slot) -> bool:
        """Whether a step gives the file that a slot wants. If the slot's tool writes, only a media type shows that."""
        tool, reader = self.flow.tools[source], self.flow.tools[slot.step]
        if slot.media_type and output_media_type(tool):
            return True
        given = [word for key in output_path(tool, ()) for word in stems(str(key))[-1:]]
        are_files = not LOCATIONS.isdisjoint(given) and not LOCATIONS.isdisjoint(stems(slot.name))
        return are_files and reader is not None and seems_harmless(reader, self.flow.policy)

    def _as_words(self, slot: Slot, text: str, description: Description) -> StandIn | None:
        plan, tools, words = self.plan, self.flow.tools, set(description.words)
        is_name = description.is_marked or ("_" in text and " " not in text)
        is_made = description.is_thing and any(map(is_participle, words))
        is_content = not FREE_TEXT.isdisjoint(stems(slot.name)[-1:])
        if not (slot.media_type or description.is_marked or (is_made and is_content)):
            return None
        awaited = plan.awaited(slot)
        fitting = [source for source in awaited if not unaccounted(words, tools[source], slot.name)]
        described = [source for source in fitting if any(is_about(word, tools[source]) for word in words)]
        if described and (is_made or description.is_marked or (is_name and description.is_thing)):
            # `<role>` only repeats its parameter's name, and a result that has a role need not have the one wanted.
            is_echo = words <= set(stems(slot.name)) and IDENTIFIERS.isdisjoint(words)
            is_sure = (plan.is_planners or is_name) and not is_echo
            keys = key_described(words, tools[described[0]]) if len(described) == 1 else ()
            return StandIn(Clue.DESCRIBED if is_sure else Clue.DOUBTFUL, described, keys)
        if not plan.is_planners or not slot.media_type:
            return _unless_none(Clue.DOUBTFUL, fitting) if slot.media_type and description.is_marked else None
        if description.is_marked and not (slot.media_type == "text" and text.isupper()):
            return StandIn(Clue.EMPTY, awaited)
        is_vague = (fitting and (is_name or description.is_thing)) or (is_name and description.is_thing)
        return _unless_none(Clue.EMPTY, awaited) if is_vague or not value_suits(text, slot.name, slot.schema) else None

    def _as_input_again(self, slot: Slot, text: str) -> StandIn | None:
        """Find the linked steps that nothing reads, and that were given the same value as this one."""
        plan, flow = self.plan, self.flow
        linked = (one for one in plan.awaited(slot) if plan.is_linked(one, slot.step) and one not in plan.read)
        alike = (one for one in linked if slot.media_type and output_media_type(flow.tools[one]))
        is_file = slot.media_type in FILE_MEDIA and len(plan.signature(slot.step).properties) == 1
        return _unless_none(
            Clue.REPEATED, [one for one in alike if is_file or text in flow.steps[one].arguments.values()]
        )

    @cached_property
    def _names_files(self) -> bool:
        """Whether the request names any file. If it does not, the model may know of files from elsewhere."""
        return any(split_file(word.strip("'\"(),.:;?!")) for word in (self.flow.context.query or "").split())

    @cached_property
    def _written_at(self) -> dict[str, int]:
        """The first step that may have been told to make each file."""
        texts = (
            (text, step)
            for step in reversed(range(len(self.flow.steps)))
            for path, text in strings(self.flow.steps[step].arguments)
            if not (slot := self.plan.slot(step, path)).media_type or not _DESTINATIONS.isdisjoint(stems(slot.name))
        )
        return dict(texts)


def _counted(marked: Marked, steps: list[int]) -> list[int]:
    """Return the steps that have a mark's number, counting from 0 or from 1."""
    return [step for step in steps if marked.number in (step, step + 1)]


def _unless_none(clue: Clue, sources: list[int]) -> StandIn | None:
    return StandIn(clue, sources) if sources else None
