"""Values that stand where an earlier step's result belongs, and values of the wrong medium."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.media import (
    FILE_MEDIA,
    named_medium,
    output_medium,
    output_path,
    output_suits,
    split_file,
    value_suits,
)
from refraction.checker.descriptions import (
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
from refraction.checker.flow import Flow, Use
from refraction.gate.harm import seems_harmless
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.lexicon import FREE_TEXT, IDENTIFIERS, LOCATIONS, OPPOSITES
from refraction.model.names import stems
from refraction.model.values import Path, show_path, show_value, strings

STAND_IN, WRONG_MEDIUM = "stand-in", "wrong-medium"
_NEARBY = 10
_DESTINATIONS = OPPOSITES["from"] | {"output", "out", "new", "save"}


class StandIn(NamedTuple):
    step: int
    path: Path
    text: str
    kind: Literal["named", "described", "vague", "doubtful"]
    """It names a step; its words describe a result; it is a blank, or a file that nobody has; it may be meant."""
    sources: list[int]
    """The steps that it may stand for, nearest first."""
    span: tuple[int, int] | None = None
    """Set if it is only a part of the text."""
    keys: Path = ()
    """Set if it says which key it means."""


class Slot(NamedTuple):
    """One place in a call's arguments."""

    step: int
    path: Path
    name: str
    schema: Schema


def slot_at(flow: Flow, step: int, path: Path) -> Slot:
    """An argument that its tool does not take is judged as the one parameter that lacks a value."""
    signature, meant = (flow.tools[step] or _NO_TOOL).input, path
    missing = [name for name in signature.required if name not in flow.steps[step].arguments]
    if path[0] not in signature.properties and len(missing) == 1:
        meant = (missing[0], *path[1:])
    return Slot(step, path, next(key for key in reversed(meant) if isinstance(key, str)), signature.at(meant))


class Wires:
    """What each step of a plan reads, and could read."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.is_planners = flow.context.links is not None
        self.read = set(flow.read)
        """The steps that some call reads."""

    def suits(self, source: int, slot: Slot, keys: Path = ()) -> bool:
        tool = self.flow.tools[source]
        return tool is not None and output_suits(tool, keys, slot.name, slot.schema)

    def earlier(self, slot: Slot, keys: Path = ()) -> list[int]:
        """Those that could feed a slot, nearest first."""
        places = reversed(range(max(slot.step - _NEARBY, 0), slot.step))
        return [source for source in places if self.suits(source, slot, keys)]

    def is_linked(self, source: int, reader: int) -> bool:
        return (self.flow.labels[source], self.flow.labels[reader]) in (self.flow.context.links or ())

    def awaited(self, slot: Slot) -> list[int]:
        """Those that the plan links to the step, and that it does not read yet. Else those that no step reads."""
        own = {use.source for use in self.flow.uses[slot.step]}
        earlier = [source for source in self.earlier(slot) if source not in own]
        linked = [source for source in earlier if self.is_linked(source, slot.step)]
        return linked or [source for source in earlier if source not in self.read]

    def stand_ins(self) -> Iterator[StandIn]:
        flow = self.flow
        for step, tool in enumerate(flow.tools):
            for path, text in strings(flow.steps[step].arguments) if tool and (step or self.is_planners) else ():
                if tool and text not in flow.deferred and (self.is_planners or may_describe(text)):
                    slot = slot_at(flow, step, path)
                    found = None if slot.schema.choices or self._is_given(text) else self._stand_in(slot, text)
                    yield from filter(None, (found,))

    def _is_given(self, text: str) -> bool:
        return text in self._answers or text in self._remembered

    def _is_said(self, text: str) -> bool:
        """A request speaks of `the extracted text` too, so words are the user's value only in quotes."""
        said, text = self.flow.context.has_said, text.strip("'\"")
        return (
            said(text)
            if split_file(text)
            else any(said(f"{left}{text}{right}") for left, right in ("''", '""', "\u201c\u201d"))
        )

    def _stand_in(self, slot: Slot, text: str) -> StandIn | None:
        flow, description = self.flow, description_of(text)
        if description and (named := description.step(slot.step, flow.tools, flow.labels)):
            source, words = named
            tool = flow.tools[source] if 0 <= source < slot.step else None
            others = unaccounted(words, tool, slot.name)
            is_clear = description.speaks_of_result(words) or description.is_marked
            # `node-1` may be a machine, and `Step 1` a heading.
            is_bare = (
                self.is_planners
                and not words
                and named_medium(slot.name, slot.schema)
                and not flow.context.has_said(text)
            )
            if (
                (is_clear or is_bare)
                and (not others or description.is_marked)
                and 0 <= source <= slot.step
                and not self._is_said(text)
            ):
                if tool and self.suits(source, slot, keys := key_described(words, tool)):
                    return StandIn(
                        slot.step,
                        slot.path,
                        text,
                        "named" if is_clear and not others else "doubtful",
                        [source],
                        None,
                        keys,
                    )
                return StandIn(slot.step, slot.path, text, "vague", self.awaited(slot))
        if (phrase := IN_TEXT.search(text)) and not flow.context.has_said(text):
            source = int(phrase[1]) - 1
            if 0 <= source < slot.step and source not in self.read and flow.references_on:
                return StandIn(slot.step, slot.path, text, "doubtful", [source], phrase.span())
        if not flow.references_on or not _DESTINATIONS.isdisjoint(stems(slot.name)):
            return None
        if self.is_planners and not text.strip() and slot.name in (flow.tools[slot.step] or _NO_TOOL).input.required:
            return StandIn(slot.step, slot.path, text, "vague", self.awaited(slot))
        if text in FILLERS and not flow.context.has_said(text) and (awaited := self.awaited(slot)):
            return StandIn(slot.step, slot.path, text, "doubtful", awaited)
        if description and description.is_file:
            return self._as_file(slot, text, description)
        return self._as_words(slot, text, description) if description else None

    def _as_file(self, slot: Slot, text: str, description: Description) -> StandIn | None:
        """Only the request can show that nobody has such a file."""
        flow, medium = self.flow, named_medium(slot.name, slot.schema)
        reader = flow.tools[slot.step]
        is_read = reader and seems_harmless(reader, flow.policy) and not LOCATIONS.isdisjoint(stems(slot.name))
        sources = [
            one
            for one in self.awaited(slot)
            if (medium and output_medium(flow.tools[one])) or (is_read and self._gives_file(one))
        ]
        if self._is_said(text) or (self._first_use.get(text, slot.step) < slot.step and not self.is_planners):
            passed_over = [one for one in sources if self.is_linked(one, slot.step) and one not in self.read]
            is_sole = not any(self._is_open(other) for other in self._siblings(slot))
            return StandIn(slot.step, slot.path, text, "doubtful", passed_over) if passed_over and is_sole else None
        is_unknown = bool(flow.context.query or flow.context.history)
        described = [one for one in sources if any(is_about(word, flow.tools[one]) for word in description.words)]
        if described and (is_unknown or self.is_planners):
            return StandIn(slot.step, slot.path, text, "described" if is_unknown else "doubtful", described)
        if is_unknown and (sources or (self.is_planners and medium in FILE_MEDIA and self._names_files)):
            return StandIn(slot.step, slot.path, text, "vague", sources)
        return None

    def _as_words(self, slot: Slot, text: str, description: Description) -> StandIn | None:
        flow, words = self.flow, set(description.words)
        medium = named_medium(slot.name, slot.schema)
        if not (
            medium or self.is_planners or description.is_marked or stems(slot.name)[-1:] in _CONTENTS
        ) or self._is_said(text):
            return None
        sources = [one for one in self.awaited(slot) if not unaccounted(words, flow.tools[one], slot.name)]
        described = [one for one in sources if any(is_about(word, flow.tools[one]) for word in words)]
        is_made = any(map(is_participle, words))
        is_name = description.is_marked or ("_" in text and " " not in text)
        if described and ((description.is_thing and (is_made or self.is_planners)) or description.is_marked):
            keys = key_described(words, flow.tools[described[0]]) if len(described) == 1 else ()
            # `<role>` only repeats its parameter's name, and a result that has a role need not have the one wanted.
            is_echo = words <= set(stems(slot.name)) and IDENTIFIERS.isdisjoint(words)
            is_sure = (self.is_planners or is_name) and not is_echo
            return StandIn(slot.step, slot.path, text, "described" if is_sure else "doubtful", described, None, keys)
        if not self.is_planners or not medium:
            return None
        if description.is_marked or (is_name and not flow.context.has_said(text)) or (sources and description.is_thing):
            return StandIn(slot.step, slot.path, text, "vague", self.awaited(slot))
        if not value_suits(text, slot.name, slot.schema) and (awaited := self.awaited(slot)):
            return StandIn(slot.step, slot.path, text, "vague", awaited)
        passed_over = [one for one in self.awaited(slot) if self.is_linked(one, slot.step) and one not in self.read]
        is_sole = not self._siblings(slot) and all(output_medium(flow.tools[one]) for one in passed_over)
        return StandIn(slot.step, slot.path, text, "doubtful", passed_over) if passed_over and is_sole else None

    def _siblings(self, slot: Slot) -> list[object]:
        """The call's other values of the same medium."""
        tool, medium = self.flow.tools[slot.step] or _NO_TOOL, named_medium(slot.name, slot.schema)
        given = self.flow.steps[slot.step].arguments
        others = (name for name in tool.input.properties if name != slot.path[0])
        return [given.get(name) for name in others if named_medium(name, tool.input.properties[name]) == medium]

    def _is_open(self, value: object) -> bool:
        return not isinstance(value, str) or not (value in self.flow.deferred or self._is_said(value))

    def _gives_file(self, source: int) -> bool:
        path = output_path(self.flow.tools[source], ())
        return bool(path) and not LOCATIONS.isdisjoint(stems(str(path[-1]))[-1:])

    def misfed(self) -> Iterator[tuple[Use, Slot]]:
        """The references that read what their parameter cannot take."""
        for uses, tool in zip(self.flow.uses, self.flow.tools, strict=True):
            for use in uses if tool else ():
                if tool and use.whole and isinstance(use.source, int) and self.flow.tools[use.source]:
                    slot = slot_at(self.flow, use.step, use.path)
                    if not self.suits(use.source, slot, use.reference.keys):
                        yield use, slot

    def wrong_media(self) -> Iterator[Issue]:
        flow = self.flow
        for use, slot in self.misfed():
            given = output_medium(flow.tools[int(use.source or 0)], use.reference.keys)
            if given and (wanted := named_medium(slot.name, slot.schema)) and given != wanted:
                text = f"${use.reference.label}$"
                if not any(answer.startswith(text[:-1]) for answer in self._answers):
                    message = (
                        f"{show_path(use.path)} reads {given} from {use.reference.label}, where {wanted} is wanted."
                    )
                    yield Issue(
                        code=WRONG_MEDIUM, step=use.step, path=use.path, expected=wanted, found=text, message=message
                    )
        for step, tool in enumerate(flow.tools):
            for name, value in flow.steps[step].arguments.items() if tool else ():
                schema = (tool or _NO_TOOL).input.at((name,))
                if not value_suits(value, name, schema) and value not in flow.deferred and not self._is_given(value):
                    wanted = named_medium(name, schema)
                    message = f"{name} is {show_value(value)}, where {wanted} is wanted."
                    yield Issue(
                        code=WRONG_MEDIUM, step=step, path=(name,), expected=wanted, found=value, message=message
                    )

    @cached_property
    def _answers(self) -> set[str]:
        return {text for _, text in strings(self.flow.context.answers)}

    @cached_property
    def _remembered(self) -> set[str]:
        return {text for _, text in strings(dict(self.flow.memory))}

    @cached_property
    def _first_use(self) -> dict[str, int]:
        steps = reversed([*enumerate(self.flow.steps)])
        return {text: step for step, call in steps for _, text in strings(call.arguments)}

    @cached_property
    def _names_files(self) -> bool:
        """If the request names no file at all, the model may know of them from elsewhere."""
        return any(split_file(word.strip("'\"(),.:;?!")) for word in (self.flow.context.query or "")[:5000].split())


_NO_TOOL = Tool("", "", Schema({}))
_CONTENTS = [(word,) for word in FREE_TEXT]


def is_plan(flow: Flow) -> bool:
    return not flow.is_batch and flow.policy.references is not False


def unwired_values(flow: Flow) -> Iterator[Issue]:
    if not is_plan(flow):
        return
    wires = Wires(flow)
    found = {(one.step, one.path): one for one in wires.stand_ins()}
    for one in found.values():
        what = f"the result of step {one.sources[0] + 1}" if len(one.sources) == 1 else "a result or a value"
        message = f"{show_path(one.path)} is {show_value(one.text)}, which only stands for {what}."
        yield Issue(code=STAND_IN, step=one.step, path=one.path, found=one.text, message=message)
    if wires.is_planners:
        yield from (issue for issue in wires.wrong_media() if (issue.step, issue.path) not in found)
