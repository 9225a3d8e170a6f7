"""What the proposers of candidates share while they build one task."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import UNKNOWN_SHAPE, Shape, ValueShape
from refraction.checker import Flow, Use
from refraction.checker.flow import UNKNOWN_VALUE
from refraction.gate.decision import may_offer
from refraction.gate.harm import harm
from refraction.gate.signals import Signals, is_doubtful
from refraction.model.lazy import cached_property
from refraction.model.names import fold, stems
from refraction.model.policy import Mapping
from refraction.model.questions import confirm_id, refused_confirms
from refraction.model.references import is_label, parse_keys, split_label
from refraction.model.values import EACH, Json, Path, canonical, grouped, with_value
from refraction.optimizer.keys import Need, Wanted, match_keys
from refraction.optimizer.moves import Insertion, Output, Rewirings, Source
from refraction.optimizer.task import Decision, Fact, Option, Task

_NEARBY = 10
_HOLDERS = 6
_REACH = 2
"""Labels whose numbers are at most this far apart belong to one run."""


class Variant(NamedTuple):
    """A tool that a step may turn out to call, and the facts that say so."""

    tool: Tool | None
    needs: tuple[Fact, ...] = ()


class Numbering:
    """What the numbers in a sequence's labels say about a label that nothing has."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._labels = [split_label(label) if label else ("", None) for label in flow.labels]
        self._counts: dict[tuple[str, int | None], int] = {}
        entries = [*map(split_label, flow.memory)]
        for label in self._labels + entries:
            self._counts[label] = self._counts.get(label, 0) + 1
        self._offset = sum(number is not None for _, number in entries) if entries else 0

    def fits_slot(self, label: str, step: int) -> bool:
        """Whether a step stands where `label` belongs in the run, and its own label does not belong there."""
        stem, number = split_label(label)
        if number is None or self._in_run(step, (stem, number)):
            return False
        neighbours = [place for place in (step - 1, step + 1) if 0 <= place < len(self._labels)]
        numbered = [place for place in neighbours if self._in_run(place, (stem, number))]
        if not numbered:
            return number == self._offset + step + 1
        return any(self._labels[place] == (stem, number + place - step) for place in numbered)

    def is_gap(self, label: str) -> bool:
        """Whether the run skips this label, as it does when a step has been left out."""
        stem, number = split_label(label)
        if not number or (stem, number) in self._counts:
            return False
        return any((stem, number + ahead) in self._counts for ahead in range(1, _REACH + 1))

    def is_another(self, label: str, source: int | str) -> bool:
        """Whether `label` is a gap in the very run in which the source has a place of its own."""
        return self.is_gap(label) and self._in_run(source, split_label(label))

    def skips_before(self, step: int) -> bool:
        """Whether a step's number says that more steps came before it than there are."""
        stem, number = self._labels[step]
        fewer = number is not None and 0 < number - (self._offset + step + 1) <= _REACH
        return fewer and any((stem, earlier) not in self._counts for earlier in range(1, min(number or 0, 20)))

    def _in_run(self, source: int | str, dangling: tuple[str, int | None]) -> bool:
        """Whether a source's label belongs to a numbered run, by its position, its neighbours or its readers."""
        stem, number = split_label(source) if isinstance(source, str) else self._labels[source]
        if number is None:
            return False
        near = [(stem, other) for other in range(number - _REACH, number + _REACH + 1) if other != number]
        if dangling not in near and not any(other in self._counts for other in near):
            return False
        if isinstance(source, str) or number == self._offset + source + 1:
            return True
        if self._counts[stem, number] > 1:
            return False
        before, after = self._labels[source - 1 : source], self._labels[source + 1 : source + 2]
        if before == [(stem, number - 1)] or after == [(stem, number + 1)] or source in self._flow.readers:
            return True
        # A step that uses the dangling label is not the one that should carry it.
        return any(split_label(use.reference.label) == dangling for use in self._flow.uses[source])


class Workspace:
    """One task under construction. `results` are the real results of the sources that have run."""

    def __init__(self, flow: Flow, results: dict[int | str, Any] | None = None) -> None:
        self.flow = flow
        self.results = results or {}
        self.policy = flow.policy
        self.costs = flow.policy.costs
        self.mappings = flow.context.mappings
        self.refused = refused_confirms(flow.context.answers)
        self.task = Task()
        self.tools: dict[int, list[Option]] = {}
        """The options of each step whose tool is in doubt."""
        self.meant: dict[tuple[int, str], tuple[str, Schema]] = {}
        """The likeliest parameter for each stray argument."""
        self.second_tries: set[Option] = set()
        """The options of decisions in which the user has refused one."""
        self.clashing: set[Option] = set()
        """Options that go against the roles of their call's other arguments."""
        self.unfounded: dict[tuple[int, str], list[Path]] = {}
        """The places within each argument whose values the plan shows to be wrong, though they fit."""
        self.rewirings: Rewirings = {}
        self.stand_ins: dict[int, list[Use]] = {}
        """By step, the texts that stand for a result and have a decision of their own."""
        self.droppable: set[tuple[int, str]] = set()
        self.bindings: dict[int, list[Option]] = {}
        """For each step, the options that bind a label which it uses."""
        self.first_readers: dict[int, int] = {}
        """For each step that may be moved up, the step before which it would go."""
        self.supports: dict[Hashable, dict[Path, Signals]] = {}
        """What one shape's fields say for one parameter. A repair and its suggestions both ask."""
        self._variants: dict[int, list[Variant]] = {}
        self._shapes: dict[Source, list[tuple[Shape, Variant]]] = {}

    def may_offer(self, signals: Signals, tool: Tool) -> bool:
        return may_offer(signals, harm(tool, self.policy))

    def decide(self, name: tuple[Hashable, ...], options: list[Option]) -> list[Option]:
        """Add a decision, without the options that the user has refused."""
        if self.refused:
            kept = [one for one in options if not one.move or confirm_id(name, one.meaning) not in self.refused]
            if len(kept) < len(options):
                self.second_tries.update(kept)
            options = kept
        if options:
            self.task.decisions.append(Decision(name, options))
        return options

    def variants(self, step: int) -> list[Variant]:
        """Return the tools that a step may call.

        The first call adds its decision to the task, next to what needs it.
        """
        if step not in self.tools:
            return [Variant(self.flow.tools[step])]
        if step not in self._variants:
            options = self.decide(("tool", step), self.tools[step])
            rivals = len(options) > 1
            for option in options:
                option.gives = (("calls", step, option.meaning),) if rivals else ()
            found = [Variant(self.flow.catalog.get(option.move.name), option.gives) for option in options]
            self._variants[step] = found or [Variant(self.flow.tools[step])]
        return self._variants[step]

    def tool(self, source: Source) -> Tool | None:
        """Return the likeliest tool behind a source."""
        if isinstance(source, int):
            options = self.tools.get(source)
            return self.flow.catalog.get(options[0].move.name) if options else self.flow.tools[source]
        return None if isinstance(source, str) else source.tool

    def shapes(self, source: Source) -> list[tuple[Shape, Variant]]:
        """Return what a source may give, for each tool that it may call."""
        if source not in self._shapes:
            if not isinstance(source, Insertion) and source in self.results:
                self._shapes[source] = [(ValueShape(self.results[source]), Variant(None))]
            elif isinstance(source, str):
                self._shapes[source] = [(self.flow.shape(source), Variant(None))]
            else:
                variants = [Variant(source.tool)] if isinstance(source, Insertion) else self.variants(source)
                self._shapes[source] = [(one.tool.shape if one.tool else UNKNOWN_SHAPE, one) for one in variants]
        return self._shapes[source]

    def reads(self, step: int) -> list[Source | None]:
        """Return the sources that a step reads if each rewiring takes its likeliest offer."""
        if not self.rewirings:
            return [use.source for use in self.flow.uses[step]]
        written = (use.source for use in self.flow.uses[step] if use not in self.rewirings)
        return [*written, *self._rewired.get(step, ())]

    def value(self, step: int, name: str) -> Json:
        """Return an argument's value, with each stand-in masked, so that it is judged as a reference would be."""
        value = self.flow.steps[step].arguments[name]
        for use in self.stand_ins.get(step, ()):
            if use.path[0] == name:
                value = with_value(value, use.path[1:], UNKNOWN_VALUE)
        return value

    def keys_for(self, need: Need) -> Iterator[str]:
        """Yield the output keys to look up for a parameter: its name, that less its first words, and mapped ones."""
        own = stems(need.name)
        yield need.name
        yield from ("_".join(own[start:]) for start in range(1, len(own)))
        yield from (mapping.key.rpartition(".")[2] for mapping in self.mappings_to(need.tool, need.name))

    def parameter(self, use: Use) -> tuple[str, Schema]:
        """Return the name and the schema of what a reference feeds, as far as they are known."""
        name, inner = str(use.path[0]), use.path[1:]
        if meant := self.meant.get((use.step, name)):
            name, schema = meant
        else:
            schema = tool.input.at((name,)) if (tool := self.tool(use.step)) else ANYTHING
        if inner:
            name, schema = next((key for key in reversed(inner) if isinstance(key, str)), name), schema.at(inner)
        if not use.whole:
            return name, ANYTHING
        gathers = EACH in use.reference.keys and "array" in schema.types
        return name, (schema.items or ANYTHING) if gathers else schema

    def nearby(self, step: int, keys: Iterable[str]) -> list[int | str]:
        """Return what a step could read, nearest first: the last few sources, and the last few with one of the keys."""
        entries = self._entries if self.flow.memory else ()
        end = len(entries) + step
        places: Iterable[int] = range(end - 1, max(0, end - _NEARBY) - 1, -1)
        if end > _NEARBY:
            found = set(places)
            for key in keys:
                holders = self._holders.get(fold(key), [])
                last = bisect_left(holders, end)
                found.update(holders[max(0, last - _HOLDERS) : last])
            places = sorted(found, reverse=True)
        sources: list[int | str] = []
        for place in places:
            source = entries[place] if place < len(entries) else place - len(entries)
            if self._is_readable(source, step):
                sources.append(source)
        return sources

    def mapped(self, source: Source, consumer: Tool | None, parameter: str) -> list[Path]:
        """Return the key paths of a source that a mapping declares to feed a parameter."""
        if not self.mappings:
            return []
        producer, mappings = self.tool(source), self.mappings_to(consumer, parameter)
        return [parse_keys(f".{one.key}") for one in mappings if not producer or one.from_tool in (None, producer.name)]

    def mappings_to(self, consumer: Tool | None, parameter: str) -> list[Mapping]:
        found = self._mappings_by_parameter.get(parameter, ()) if self.mappings else ()
        return [mapping for mapping in found if mapping.to_tool in (None, consumer and consumer.name)]

    def origin(self, output: Output) -> Hashable:
        """Trace an output to what it means.

        One that only echoes its call's argument means the same as that argument.
        """
        source, keys = output
        if isinstance(source, Insertion):
            return source.tool.name, keys
        for _ in range(_NEARBY):
            if isinstance(source, str) or len(keys) != 1 or keys[0] not in self.flow.steps[source].arguments:
                break
            uses = [use for use in self.flow.uses[source] if use.path[0] == keys[0]]
            if not uses:
                return canonical(self.flow.steps[source].arguments[str(keys[0])])
            if not uses[0].whole or uses[0].path != keys or uses[0].source is None:
                break
            source, keys = uses[0].source, uses[0].reference.keys
        return source, keys

    def precedent(self, parameter: str) -> Output | None:
        """Return the output that the model itself feeds to parameters of this name, if there is just one."""
        return self._precedents.get(fold(parameter))

    def standing(self, source: Source, parameter: str) -> int:
        """Return 1 if a source gives a parameter's precedent, -1 if it only takes that value in, and else 0."""
        precedent = self.precedent(parameter)
        if precedent is None:
            return 0
        if source == precedent.source:
            # An unread call to the same tool was made for something, and this may be it.
            return int(self.tool(source) not in self._unread_tools)
        uses = self.flow.uses[source] if isinstance(source, int) else ()
        return -any((use.source, use.reference.keys) == precedent for use in uses)

    @cached_property
    def read(self) -> Collection[Source | None]:
        """The sources that some call reads, in the sense of `reads`."""
        if not self.rewirings:
            return self.flow.read
        return {
            one for step in range(len(self.flow.steps)) if not self.flow.is_result(step) for one in self.reads(step)
        }

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.flow)

    def describe(self, source: Source) -> str:
        if isinstance(source, str):
            return f"the memory entry {source}"
        tool = self.tool(source)
        return f"step {source}{f' ({tool.name})' if tool else ''}" if isinstance(source, int) else source.tool.name

    def _keys_meant(self, use: Use, source: int | str) -> Path:
        best = match_keys(use.reference.keys, self.flow.shape(source), Wanted(str(use.path[0])))[:1]
        return best[0].keys if best and not is_doubtful(best[0].signals) else use.reference.keys

    def _is_readable(self, source: int | str, step: int) -> bool:
        if isinstance(source, int):
            is_earlier = source < self.first_readers.get(step, step)
            return is_earlier and not (self.flow.is_batch or self.flow.is_result(source))
        return is_label(source) and self.flow.definitions.get(source, [step])[0] >= step

    @cached_property
    def _rewired(self) -> dict[int, list[Source]]:
        return grouped((target[0], offers[0].output.source) for target, offers in self.rewirings.items())

    @cached_property
    def _entries(self) -> list[str]:
        return list(self.flow.memory)

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        """For each folded key, the places that have it: memory entries first, then steps."""
        sources: list[int | str] = [*self._entries, *range(len(self.flow.steps))]
        return grouped((key, place) for place, source in enumerate(sources) for key in self._keys_of(source))

    def _keys_of(self, source: int | str) -> Iterable[str]:
        if isinstance(source, str):
            return {fold(source), *self.flow.shape(source).by_key}
        return tool.shape.by_key if (tool := self.tool(source)) else ()

    @cached_property
    def _unread_tools(self) -> set[Tool]:
        return set(filter(None, map(self.tool, set(range(len(self.flow.steps))).difference(self.read))))

    @cached_property
    def _precedents(self) -> dict[str, Output]:
        found: dict[str, list[Output]] = {}
        for index, uses in enumerate(self.flow.uses):
            for use in uses if not self.flow.is_result(index) else ():
                if use.source is not None and use.whole and len(use.path) == 1:
                    output = Output(use.source, self._keys_meant(use, use.source))
                    found.setdefault(fold(str(use.path[0])), []).append(output)
        # A name that is fed from several places is a name for several things.
        return {name: outputs[0] for name, outputs in found.items() if len(set(outputs)) == 1}

    @cached_property
    def _mappings_by_parameter(self) -> dict[str, list[Mapping]]:
        return grouped((mapping.parameter, mapping) for mapping in self.mappings)
