"""Which producer a dangling label means. It is decided once for the label, not for each use.

A producer has the keys that are read, stands where the label's number belongs, is read by nothing else, or feeds the
same parameter elsewhere. A gap in the numbering points to a call that was left out.
"""

from collections.abc import Iterator

from refraction.catalog.shape import ValueShape
from refraction.checker import Use
from refraction.gate.harm import seems_harmless, seems_risky
from refraction.gate.signals import Signal, Signals, is_certain, reason_of, share
from refraction.model.lazy import cached_property
from refraction.model.names import fold, stems
from refraction.model.references import is_label, split_label
from refraction.model.values import Path, grouped
from refraction.optimizer.insertions import producers_of
from refraction.optimizer.keys import KeyMatch, Wanted, as_written, content_words, match_keys, match_real_keys
from refraction.optimizer.likeness import likeness
from refraction.optimizer.moves import Bind, Insertion, Output, Source
from refraction.optimizer.task import Option, weigh
from refraction.optimizer.workspace import Variant, Workspace

_BEST = 4
_LATER = 6
_USES_WEIGHED = 6
_MAX_VISITS = 200


class Labels:
    """Proposes a source for each label that no earlier step or memory entry has."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self.flow = space.flow
        self.uses: dict[str, list[Use]] = {}
        """Of each dangling label."""
        for use in self.flow.readers.get(None, ()):
            if use not in self.flow.placeholders and use not in space.rewirings:
                self.uses.setdefault(use.reference.label, []).append(use)
        self._readers = {label: {use.step for use in uses} for label, uses in self.uses.items()}
        self._decided: dict[str, list[Option]] = {}
        self._matches: dict[tuple[Use, Source], list[tuple[KeyMatch, Variant]]] = {}

    def bindings(self, label: str) -> list[Option]:
        """Return the options that bind a label. The first call adds its decision to the task."""
        if label not in self._decided:
            options = self._options(label)
            for number, option in enumerate(options):
                option.gives = (("binds", label, number),)
            kept = self.space.decide(("label", label), [*options, Option(0)])
            self._decided[label] = bindings = [option for option in kept if option.move]
            for step in self._readers[label]:
                self.space.bindings.setdefault(step, []).extend(bindings)
            for move in (option.move for option in bindings[:1]):
                if isinstance(move.source, int) and move.source > move.step:
                    self.space.first_readers.setdefault(move.source, move.step)
        return self._decided[label]

    def keys(self, use: Use, source: Source) -> list[tuple[KeyMatch, Variant]]:
        """Return what a use's key path may mean in a source, for each tool that the source may call."""
        if (use, source) not in self._matches:
            space = self.space
            shapes, written = space.shapes(source), use.reference.keys
            if len(shapes) == 1 and shapes[0][0].types_at(written) is not None:
                return [(as_written(written), shapes[0][1])]
            parameter, schema = space.parameter(use)
            reader = space.tool(use.step)
            wanted = Wanted(
                parameter if use.whole else "",  # inside text, the parameter says nothing of what is read
                schema.types,
                space.mapped(source, reader, parameter),
                stems(producer.name) if (producer := space.tool(source)) else stems(str(source)),
            )
            self._matches[use, source] = [
                (match, variant)
                for shape, variant in shapes
                for match in (
                    match_real_keys(written, shape.value, wanted)
                    if isinstance(shape, ValueShape)
                    else match_keys(written, shape, wanted)
                )
            ]
        return self._matches[use, source]

    def declares(self, source: Source, keys: Path) -> bool:
        """Whether a source is known to have a key path. One with unknown outputs admits any, and declares none."""
        last = next((key for key in reversed(keys) if isinstance(key, str)), "")
        return any(
            fold(last) in shape.by_key and shape.types_at(keys) is not None for shape, _ in self.space.shapes(source)
        )

    def _options(self, label: str) -> list[Option]:
        uses = self.uses[label]
        if (option := self._forward(label, uses)) and is_certain(option.move.signals):
            return [option]
        sources = self._sources(label, uses)
        paths = [use.reference.keys for use in uses[:_USES_WEIGHED]]
        exact = [source for source in sources if all(self.declares(source, keys) for keys in paths)]
        ranked = [(option.cost, option)] if option else []
        for source in sources:
            option = self._rebinding(label, source, uses)
            # Near keys are worth the search only where nothing has the very keys, or the label points here.
            is_named = option.cost <= self.space.costs.source // 2
            if not exact or source in exact or is_named or not self.space.shapes(source)[0][0].fields:
                ranked += self._ranked(option, uses)
        # Another dangling label may claim the best source.
        settled = len(self.uses) == 1 and any(cost <= self.space.costs.insert // 2 for cost, _ in ranked)
        if self.space.policy.insert_calls and (self.space.refused or not settled):
            ranked += (entry for option in self._insertions(label, uses) for entry in self._ranked(option, uses))
        return [option for _, option in sorted(ranked, key=lambda entry: entry[0])[:_BEST]]

    def _ranked(self, option: Option, uses: list[Use]) -> list[tuple[int, Option]]:
        """Return the option with an estimate of its whole cost, or nothing if no use can read from its source."""
        source, costs = option.move.source, self.space.costs
        best = [
            max((match for match, _ in self.keys(use, source)), key=lambda match: match.score, default=None)
            for use in uses[:_USES_WEIGHED]
        ]
        if not any(best):
            return []
        option.meaning = tuple(match and self.space.origin(Output(source, match.keys)) for match in best)
        reading = sum(round(costs.key * (1 - match.score)) if match else costs.ask for match in best)
        return [(option.cost + reading, option)]

    def _forward(self, label: str, uses: list[Use]) -> Option | None:
        """Return the option of moving up the later step that has this label, if it can move."""
        reader = uses[0].step
        later = [step for step in self.flow.definitions.get(label, ()) if step > reader]
        if not later or not self._can_hoist(later[0], reader, label):
            return None
        shapes = [shape for shape, _ in self.space.shapes(later[0])]
        sound = all(shape.types_at(use.reference.keys) is not None for shape in shapes for use in uses)
        signals = (Signal.REQUIRED_ORDER if sound else Signal.IN_ITS_SLOT, *self._crossing(later[0], reader))
        move = Bind(reader, signals, f"{label} must be known before step {reader} reads it", label, later[0], uses)
        return Option(self.space.costs.order, ("forward", later[0]), move=move)

    def _sources(self, label: str, uses: list[Use]) -> list[int | str]:
        reader = uses[0].step
        keys = [key for use in uses[:_USES_WEIGHED] for key in use.reference.keys[-1:] if isinstance(key, str)]
        sources = self.space.nearby(reader, [*keys, label])
        namesakes = self._namesakes.get(fold(label), [])
        sources += (step for step in namesakes[:_BEST] if step < reader and step not in sources)
        later = range(reader + 1, min(reader + 1 + _LATER, len(self.flow.steps)))
        unnamed = (step for step in later if self.flow.labels[step] != label)
        return sources + [step for step in unnamed if self._can_hoist(step, reader, label)]

    def _rebinding(self, label: str, source: int | str, uses: list[Use]) -> Option:
        costs, reader = self.space.costs, uses[0].step
        own = source if isinstance(source, str) else self.flow.labels[source]
        slot = isinstance(source, int) and self.space.numbering.fits_slot(label, source)
        numbers = split_label(label)[1], split_label(own or "")[1]
        alike = likeness(label, own) if own and numbers[0] == numbers[1] else None
        if alike and alike.same_words:
            signals, evidence = alike.signals, alike.score
        else:
            signals = (Signal.IN_ITS_SLOT,) if slot else self._by_keys(label, source, uses)
            if alike and numbers[0] is None and not slot:  # `alice` and `bob` were chosen to tell two things apart
                signals += (Signal.NAMED_OTHERWISE,)
            evidence = max(share(*signals), alike.score if alike and numbers[0] is None else -1)
        cost = weigh(costs.source, evidence)
        if isinstance(source, int):
            cost += min(reader - source - 1, _BEST - 1) if source < reader else 2 * costs.order
            signals += self._crossing(source, reader)
        # A plan's links name steps by their labels, so there the labels stay.
        adopt = isinstance(source, int) and ((slot and not self.flow.context.links) or not is_label(own or ""))
        reason = f"{label} is taken to be {self.space.describe(source)}: {reason_of(signals)}"
        return Option(cost, move=Bind(reader, signals, reason, label, source, uses, adopt))

    def _by_keys(self, label: str, source: int | str, uses: list[Use]) -> Signals:
        """Return the evidence for a source when nothing in the label itself speaks for it."""
        space = self.space
        standing = space.standing(source, space.parameter(uses[0])[0])
        signals = [Signal.HAS_THE_KEYS]
        signals += [Signal.UNREAD] * (source not in space.read and standing == 0)
        signals += [Signal.FEEDS_IT_ELSEWHERE] * (standing > 0)
        signals += [Signal.LINKED] * (isinstance(source, int) and not self.flow.labels[source])
        keyed = any(use.reference.keys for use in uses[:_USES_WEIGHED])
        # Where a reference was miscounted, the types would have pointed to a source that fits.
        is_miscounted = self.flow.context.links is not None or self.flow.labels[uses[0].step] == label
        is_step = (isinstance(source, int) or split_label(source)[1]) and not is_miscounted
        if not (any(shape.fields for shape, _ in space.shapes(source)) if keyed else is_step):
            signals.append(Signal.NOTHING_TO_MATCH)
        return (*signals, *[Signal.STEP_LEFT_OUT] * space.numbering.is_another(label, source))

    def _insertions(self, label: str, uses: list[Use]) -> Iterator[Option]:
        keyed = next((use for use in uses if any(isinstance(key, str) for key in use.reference.keys)), None)
        if keyed is None:
            return
        key = next(key for key in reversed(keyed.reference.keys) if isinstance(key, str))
        surcharge = 0 if self.space.numbering.is_gap(label) else self.space.costs.insert // 2
        readers = list(dict.fromkeys([keyed.step, *(use.step for use in uses[:_USES_WEIGHED])]))
        for tool, cost in producers_of(self.space, key, readers, *self.space.parameter(keyed)):
            reason = f"no step gives {label}, and {tool.name} returns {key}"
            insertion = Insertion(tool, uses[0].step, label)
            move = Bind(uses[0].step, (Signal.NEW_CALL,), reason, label, insertion, uses, adopt=True)
            yield Option(cost + surcharge, move=move)

    def _can_hoist(self, step: int, reader: int, label: str) -> bool:
        """Whether a later step can move before a reader. It must depend neither on that reader nor on the label."""
        if not self.space.policy.reorder or self.flow.is_result(step) or self.flow.is_batch:
            return False
        waiting, seen = [step], {step}
        while waiting and len(seen) < _MAX_VISITS:
            current = waiting.pop()
            sources = self.space.reads(current)
            if reader in sources or current in self._readers[label]:
                return False
            for source in sources:
                if isinstance(source, int) and source > reader and source not in seen:
                    seen.add(source)
                    waiting.append(source)
        return True

    def _crossing(self, step: int, reader: int) -> Signals:
        """Return a doubt if moving a step up passes a call that it may affect, or be affected by."""
        if step <= reader + 1:
            return ()
        policy, own = self.space.policy, self.space.tool(step)
        passed = list(filter(None, map(self.space.tool, range(reader + 1, min(step, reader + _MAX_VISITS)))))
        risky = any(tool and seems_risky(tool, policy) for tool in (own, *passed))
        subject = content_words(own.name) if own and seems_harmless(own, policy) else frozenset()
        stale = any(not seems_harmless(tool, policy) and subject & content_words(tool.name) for tool in passed)
        return (Signal.PASSES_EFFECTS,) * (risky or stale)

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        return grouped((fold(label), steps[-1]) for label, steps in self.flow.definitions.items())
