"""What feeds one call. Parameters of one role tend to share a producer, and opposite roles do not."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, filterfalse, islice
from typing import Any, NamedTuple

from refraction.catalog import Tool
from refraction.checker import Use
from refraction.gate.harm import seems_harmless
from refraction.gate.signals import Signal, is_certain, is_doubtful, reason_of, share
from refraction.model import lexicon
from refraction.model.lazy import cached_property
from refraction.model.lexicon import is_identifier
from refraction.model.memory import as_data, unwrap_result
from refraction.model.names import fold, stems, text_stems
from refraction.model.references import split_label
from refraction.model.values import Json, Path, canonical, show_path
from refraction.optimizer.insertions import producers_of
from refraction.optimizer.keys import Need, is_specific, supports
from refraction.optimizer.labels import Labels
from refraction.optimizer.moves import Ask, Constant, Insert, Insertion, Output, Read, Source, Supply
from refraction.optimizer.sources import Offer, copies, offers
from refraction.optimizer.task import Fact, Option, Pair, weigh
from refraction.optimizer.workspace import Workspace

_NEIGHBOURS = 6
_MAX_SETTLED = 24
_OTHER_SOURCES = 3
_BEST = 4
_MOST = 5
_MOST_CHOICES = 20


class Feed(NamedTuple):
    """An output, and the parameter that it feeds."""

    parameter: str
    output: Output
    label: str | None = None
    """The label that the model wrote, if the output's source is what that label means."""


def clash(first: Feed, second: Feed) -> int:
    """How much speaks against two feeds of one call, from 0 to 2."""
    # What the model itself feeds from one label belongs together, as a round trip's two ends do.
    if first.parameter == second.parameter or (first.label and first.label == second.label):
        return 0
    mine, theirs = _role(first.parameter, first.output.keys), _role(second.parameter, second.output.keys)
    opposed = lexicon.opposed(mine, theirs)
    if first.output.source == second.output.source:
        return 2 if opposed else int(first.output.keys == second.output.keys)
    shared = bool(mine) and mine[:1] == theirs[:1]
    return int(shared and not opposed and (mine[0] in lexicon.OPPOSITES or mine == theirs))


@lru_cache(maxsize=4096)
def _role(parameter: str, keys: Path) -> tuple[str, ...]:
    """The words of the parameter that its key does not account for: `origin` in `originId` fed from `id`."""
    key = {word for name in keys if isinstance(name, str) for word in stems(name)}
    return tuple(word for word in stems(parameter) if word not in key)


class Feeds:
    """The feeds of one step: those that the model wrote well, and those still being decided."""

    def __init__(self, space: Workspace, uses: list[Use], doubtful: list[Use]) -> None:
        self.space = space
        self._uses, self._doubtful = uses, doubtful
        self._earlier: list[list[tuple[Option, Feed]]] = []

    @cached_property
    def _settled(self) -> list[Feed]:
        sound = islice(filterfalse(set(self._doubtful).__contains__, self._uses), _MAX_SETTLED)
        return [
            Feed(self.space.parameter(use)[0], Output(use.source, use.reference.keys), use.reference.label)
            for use in sound
            if use.source is not None
        ]

    def clashes(self, feed: Feed) -> int:
        if len(self._uses) == len(self._doubtful):
            return 0
        return max([clash(other, feed) for other in self._settled], default=0)

    def weigh(self, options: list[tuple[Option, Feed]]) -> None:
        """Charge the options of one decision for their clashes with the step's other feeds."""
        role = self.space.costs.role
        for option, feed in options:
            if weight := self.clashes(feed):
                option.cost += weight * role
                self.space.clashing.add(option)
            for earlier in self._earlier[-_NEIGHBOURS:]:
                for other_option, other in earlier:
                    if weight := clash(other, feed):
                        self.space.task.pairs.append(Pair(other_option, option, weight * role))
        self._earlier.append(options)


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


class MissingArguments:
    """The decisions for one step."""

    def __init__(self, space: Workspace, index: int, feeds: Feeds) -> None:
        self.space = space
        self.index = index
        self.feeds = feeds
        self._inserted: dict[tuple[str, str], list[Option]] = {}

    def propose(self, fillers: dict[str, list[Option]]) -> None:
        """`fillers` are the options that give a stray argument to each parameter."""
        variants, costs = self.space.variants(self.index), self.space.costs
        needs = [self._needs(variant.tool) for variant in variants]
        for name in dict.fromkeys(chain.from_iterable(needs)):
            slot = (("argument", self.index, name),)
            options = [Option(0, needs=slot)] if name in fillers else []
            # A stray that has the parameter's name leaves no source a chance, since the stray would have to be dropped.
            spelt = any(
                option.cost + costs.margin <= costs.drop and option.move.by_name for option in fillers.get(name, ())
            )
            for variant, missing in zip(variants, needs, strict=True):
                if name not in missing:
                    options.append(Option(0, needs=variant.needs))
                    continue
                ask = Option(costs.ask, "ask", move=Ask(self.index, (Signal.ASKED,), "nothing gives its value", name))
                for option in [ask] if spelt and not self.space.refused else [*self._supplies(missing[name]), ask]:
                    option.needs += variant.needs
                    option.claims = slot
                    options.append(option)
            supplies = [option for option in options if isinstance(option.move, Supply)]
            self.feeds.weigh([(o, Feed(name, o.move.value)) for o in supplies if isinstance(o.move.value, Output)])
            self.space.decide(("missing", self.index, name), options)

    def _needs(self, tool: Tool | None) -> dict[str, Need]:
        if tool is None:
            return {}
        arguments = self.space.flow.steps[self.index].arguments
        signature, missing = tool.signature(arguments), {}
        for name in signature.required:
            if name not in arguments and name not in self.space.policy.for_tool(tool.name).withheld_parameters:
                missing[name] = Need(tool, name, signature.at((name,)))
        return missing

    def _supplies(self, need: Need) -> Iterator[Option]:
        space, index = self.space, self.index
        if len(need.schema.choices) == 1:
            yield self._constant(need, Signal.ONLY_CHOICE, need.schema.choices[0])
            return
        # Offers that clash with the call's roles would crowd out the ones that do not.
        clashing = {offer: self.feeds.clashes(Feed(need.name, offer.output)) for offer in offers(space, index, need)}
        convincing = [offer for offer, clashes in clashing.items() if offer.convinces and not clashes]
        mirrored = [offer for offer in convincing if Signal.OTHER_END in offer.signals]
        sources = {space.origin(offer.output) for offer in convincing}
        for offer in sorted(clashing, key=clashing.__getitem__)[:_BEST]:
            output, signals, needs = offer
            if offer in convincing and len(sources) == 1 and _identifies(need, output) and Signal.MAPPED not in signals:
                signals = (Signal.SOLE_IDENTIFIER,)
            signals += (Signal.TWO_READINGS,) * _has_namesake(offer, mirrored or convincing)
            place = f"{show_path(output.keys)} of " if output.keys else ""
            reason = f"{place}{space.describe(output.source)}: {reason_of(signals)}"
            move = Supply(index, signals, reason, need.name, output)
            yield Option(weigh(space.costs.binding, offer.score), space.origin(output), needs, move=move)
        for _, value in copies(space, index, need, connected=True)[:1]:
            yield self._constant(need, Signal.COPIED, value)
        if space.policy.insert_calls and space.policy.references is not False and not convincing:
            yield from self._from_insertions(need)

    def _constant(self, need: Need, signal: Signal, value: Json) -> Option:
        move = Supply(self.index, (signal,), signal.words, need.name, Constant(value))
        return Option(weigh(self.space.costs.binding, share(signal)), canonical(value), move=move)

    def _from_insertions(self, need: Need) -> Iterator[Option]:
        role = " ".join(word for word in stems(need.name) if word in lexicon.OPPOSITES)
        for tool, cost, keys in self._producers(need, role):
            if (role, tool.name) not in self._inserted:
                insertion = Insertion(tool, self.index, f"{self.index} {role}")
                move = Insert(self.index, (Signal.NEW_CALL,), f"{tool.name} returns what {need.name} needs", insertion)
                option = Option(cost, tool.name, gives=(("inserts", self.index, role, tool.name),), move=move)
                name = ("insert", self.index, role, tool.name)
                self._inserted[role, tool.name] = self.space.decide(name, [Option(0), option])[1:]
            for option in self._inserted[role, tool.name]:
                output = Output(option.move.insertion, keys)
                reason = f"the inserted {tool.name} returns {show_path(keys)}"
                supply = Supply(self.index, (Signal.AS_WRITTEN,), reason, need.name, output)
                yield Option(1, (tool.name, keys), option.gives, move=supply)

    def _producers(self, need: Need, role: str) -> Iterator[tuple[Tool, int, tuple[str | int, ...]]]:
        """A call is inserted for a declared mapping, or to look up an identifier, which nobody can be asked for."""
        space = self.space
        mappings = space.mappings_to(need.tool, need.name)
        for mapping in mappings[:_BEST]:
            for tool, cost in producers_of(space, mapping.key.rpartition(".")[2], [self.index], need.name, need.schema):
                mapped = space.mapped(Insertion(tool, self.index, ""), need.tool, need.name)
                if keys := next((keys for keys in mapped if tool.shape.types_at(keys) is not None), None):
                    yield tool, cost, keys
        key = "_".join(word for word in stems(need.name) if word not in role.split())
        if mappings or not space.flow.references_on or not is_specific(key) or not is_identifier(key):
            return
        for tool, cost in producers_of(space, key, [self.index], need.name, need.schema):
            named = [found for found in supports(need, tool.shape.fields, tool.name) if not is_doubtful(found[1])]
            needs_it = any(stems(name) == stems(key) for name in tool.input.required)
            if named and seems_harmless(tool, space.policy) and not needs_it:
                yield tool, cost, max(named, key=lambda found: share(*found[1]))[0]


def _identifies(need: Need, output: Output) -> bool:
    """An id, or the name by which a step has found the very thing that the tool is about: a hotel's, to book one."""
    *thing, kind = stems(need.name) or ("",)
    is_subject = kind == "name" and bool(thing) and set(thing) <= set(stems(need.tool.name))
    is_result = not isinstance(output.source, str) or split_label(output.source)[1] is not None
    return is_identifier(need.name) or (is_subject and is_result)


def _has_namesake(offer: Offer, found: list[Offer]) -> bool:
    """Whether its source has a second convincing key of the same name, at another depth."""
    source, keys = offer.output
    others = (other.output for other in found if other.output != offer.output)
    return bool(keys) and any(
        other.source == source and other.keys and fold(str(other.keys[-1])) == fold(str(keys[-1])) for other in others
    )


def suggestions(space: Workspace, index: int, need: Need) -> list[Output | Constant]:
    """Best first. A value whose words the user's request holds comes before the rest."""
    schema = need.schema
    examples = schema.node.get("examples")
    values = [value for _, value in copies(space, index, need)]
    values += (*schema.defaults, *schema.choices, *(examples if isinstance(examples, list) else ()))
    distinct = {canonical(value): value for value in values if value is not None and schema.accepts(value)}
    asked = text_stems(space.flow.context.query or "")

    def mentioned(value: Json) -> bool:
        words = text_stems(str(value))
        return bool(words) and words <= asked

    constants = sorted(distinct.values(), key=lambda value: not mentioned(value))[:_MOST_CHOICES]
    outputs = [offer.output for offer in offers(space, index, need) if not offer.needs]
    return [*map(Constant, constants), *list(dict.fromkeys(outputs))[: max(0, _MOST - len(constants))]]
