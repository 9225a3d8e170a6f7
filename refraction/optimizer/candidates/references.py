"""What each reference in doubt should read."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import Any

from refraction.checker import Use
from refraction.gate.signals import Signal, is_certain, reason_of, share
from refraction.model.memory import as_data, unwrap_result
from refraction.model.values import show_path
from refraction.optimizer.candidates.feeds import Feed, Feeds
from refraction.optimizer.candidates.labels import Labels
from refraction.optimizer.moves import Ask, Output, Read, Source
from refraction.optimizer.task import Fact, Option, Pair
from refraction.optimizer.workspace import Workspace, weigh

_OTHER_SOURCES = 3


class References:
    def __init__(self, space: Workspace) -> None:
        self.space = space
        self.flow = space.flow
        self.labels = Labels(space)

    def in_doubt(self, use: Use) -> bool:
        if use.source is None:
            return True
        for shape, _ in self.space.shapes(use.source):
            if shape.types_at(use.reference.keys) is None:
                return True
        return bool(self.labels.uses and self._hidden(use))

    def propose(self, use: Use, feeds: Feeds) -> None:
        costs, dangling = self.space.costs, use.source is None
        if use in self.flow.placeholders:
            options = []
        elif dangling:
            bindings = self.labels.bindings(use.reference.label)
            options = [option for bind in bindings for option in self._readings(use, bind.move.source, bind.gives)]
        else:
            options = list(self._alternatives(use))
        # Where the label is as the model wrote it, its roles are the model's own word.
        asserted = dangling and options and is_certain(bindings[0].move.signals)
        if not asserted and not self.flow.is_result(use.step):
            feeds.weigh([(option, self._feed(use, option.move.output)) for option in options])
        ask = Ask(use.step, (Signal.ASKED,), "nothing gives what this reference reads", use)
        options.append(Option(costs.ask + dangling * costs.source, "ask", move=ask))
        if (use.step, use.path[0]) in self.space.droppable:
            options.insert(0, Option(0, needs=(("dropped", use.step, use.path[0]),)))
        self.space.decide(("reference", use.step, use.path, use.reference.start), options)

    def _feed(self, use: Use, output: Output) -> Feed:
        as_labelled = use.source in (None, output.source) or output.source in self._hidden(use)
        return Feed(self.space.parameter(use)[0], output, use.reference.label if as_labelled else None)

    def _readings(self, use: Use, source: Source, needs: tuple[Fact, ...] = ()) -> Iterator[Option]:
        for (keys, score, signals), variant in self.labels.keys(use, source):
            cost = 0 if keys == use.reference.keys else weigh(self.space.costs.key, score)
            output = Output(source, keys)
            reason = f"{show_path(keys) or 'the whole result'}: {reason_of(signals)}" if cost else ""
            # Under a dangling label, the source is that label's own decision.
            meaning = keys if use.source is None else self.space.origin(output)
            yield Option(cost, meaning, (*needs, *variant.needs), move=Read(use.step, signals, reason, use, output))

    def _alternatives(self, use: Use) -> Iterator[Option]:
        """Another key of the source that is named, or the same key of another source."""
        assert use.source is not None
        space, keys, hidden = self.space, use.reference.keys, self._hidden(use)
        own = list(self._readings(use, use.source))
        for move in (option.move for option in own if hidden and is_certain(option.move.signals)):
            move.signals = (Signal.LABEL_REUSED,)
            move.reason = move.reason or "of two steps with this label, it reads the later"
        yield from own
        if hidden:
            self._keep_labels_apart(use.source, own)
        others: list[int | str] = [*hidden]
        # Another source is worth looking for only if it could win, or come within the margin.
        nearest = min((option.cost for option in own), default=space.costs.ask)
        could_rival = nearest + space.costs.margin > weigh(space.costs.source, share(Signal.UNREAD))
        if nearest and (space.refused or could_rival):
            nearby = space.nearby(use.step, [key for key in keys[-1:] if isinstance(key, str)])
            others += (one for one in nearby if one not in (use.source, *hidden) and self.labels.declares(one, keys))
        failed = isinstance(use.source, str) and found_nothing(self.flow.memory[use.source])
        for source in others[:_OTHER_SOURCES]:
            if isinstance(source, int) and self.flow.labels[source] == use.reference.label:
                # If the later step should have had a dangling label, one slip explains every such use.
                signals = (Signal.LABEL_REUSED, *[Signal.IN_ITS_SLOT] * self._is_mislabelled(use.source))
                evidence = share(*signals)
            else:  # the model named another source, which cancels what the keys say
                signals, evidence = (Signal.HAS_THE_KEYS,), share(Signal.UNREAD) * (source not in self.flow.read)
            signals += (Signal.NAMED_OTHERWISE,) * failed
            for option in self._readings(use, source):
                if not option.cost:
                    option.cost = weigh(space.costs.source, evidence)
                    option.move.signals, option.move.reason = signals, f"{space.describe(source)}: {reason_of(signals)}"
                    yield option

    def _hidden(self, use: Use) -> list[int]:
        """The step that had a reused label first. With a label dangling too, the reuse was probably the slip."""
        if not self.labels.uses or not isinstance(source := use.source, int):
            return []
        steps = self.flow.definitions[use.reference.label]
        place = bisect_left(steps, source)
        earlier = steps[max(0, place - 1) : place]
        return [] if earlier and earlier[0] in self.flow.read and not self._is_mislabelled(source) else earlier

    def _is_mislabelled(self, source: int | str) -> bool:
        """Whether a step stands where a dangling label belongs."""
        dangling = islice(self.labels.uses, _OTHER_SOURCES)
        return isinstance(source, int) and any(self.space.numbering.fits_slot(label, source) for label in dangling)

    def _keep_labels_apart(self, source: int | str, readings: list[Option]) -> None:
        """Two labels rarely mean one step."""
        for label in islice(self.labels.uses, _OTHER_SOURCES):
            for binding in self.labels.bindings(label):
                if binding.move.source == source:
                    self.space.task.pairs += (Pair(binding, option, self.space.costs.role) for option in readings)


def found_nothing(result: Any) -> bool:
    """A look-up that found nothing lacks the key, and yet it is the one that was meant."""
    data = as_data(unwrap_result(result))
    if isinstance(data, dict) and data:
        return any(str(key).lower() in ("error", "errors", "exception") and data[key] for key in data)
    return not isinstance(data, list) or not data
