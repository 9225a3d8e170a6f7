"""The resolver: which result could feed a parameter. Repairs, plans and the executor all ask `Resolver.sources`.

It has three kinds of evidence. The plan's structure may point to a step (`rewiring`). A reference that is wrong still
names a label (`labels`) and a key (`keys`). For a parameter with no value there are the mappings and the names.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from refraction.catalog import Tool
from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import OutputField, Shape
from refraction.checker import Use
from refraction.gate.signals import Signal, Signals, is_certain, is_doubtful, reason_of, share
from refraction.model.lazy import cached_property
from refraction.model.lexicon import OPPOSITES, opposed
from refraction.model.memory import as_data, has_value
from refraction.model.names import fold, stems
from refraction.model.questions import confirm_id
from refraction.model.references import split_label
from refraction.model.values import Path, show_path
from refraction.optimizer.keys import Need, content_words, found_nothing, supports
from refraction.optimizer.labels import Labels
from refraction.optimizer.likeness import likeness
from refraction.optimizer.moves import Insertion, Offer, Output, Source, decision_name
from refraction.optimizer.task import Fact, weigh
from refraction.optimizer.workspace import Workspace

NEAR = 10
"""How many steps around a call count as its neighbours."""
OTHER_SOURCES = 3
"""How many sources are weighed against the one that a reference names."""
_SURE = 0.8
_MAX_TOOLS = 50


class Resolver:
    """Proposes the feeds of one workspace."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self.flow = space.flow

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.space)

    def sources(self, need: Need | Use) -> list[Offer]:
        """Return the outputs that could feed a parameter that has no value, or replace a reference that is in doubt."""
        if self.space.rewirings and (offers := self._by_plan(need)):
            return offers
        if isinstance(need, Need):
            return self.by_name(need)
        if need.source is not None:
            return [*self._rereadings(need, need.source)]
        bindings = () if need in self.flow.placeholders else self.labels.bindings(need.reference.label)
        return [offer for bind in bindings for offer in self._readings(need, bind.move.source, bind.gives)]

    def in_doubt(self, use: Use) -> bool:
        """Whether a reference lacks its source or its key, or may mean an earlier step with the same label."""
        if use.source is None or (self.space.rewirings and use in self.space.rewirings):
            return True
        for shape, _ in self.space.shapes(use.source):
            if shape.types_at(use.reference.keys) is None:
                return True
        return bool(self.labels.uses and self.hidden(use))

    def hidden(self, use: Use) -> list[int]:
        """Return the step that had a reused label first. With a label dangling too, the reuse was probably the slip."""
        if not self.labels.uses or not isinstance(source := use.source, int):
            return []
        steps = self.flow.definitions[use.reference.label]
        place = bisect_left(steps, source)
        earlier = steps[max(0, place - 1) : place]
        return [] if earlier and earlier[0] in self.space.read and not self._is_mislabelled(source) else earlier

    def fitting(self, need: Need, source: Source) -> Iterator[Offer]:
        """Yield the outputs of one source that a mapping or their name speaks for."""
        space = self.space
        for shape, (tool, facts) in space.shapes(source):
            found = [*_mapped(space, need, source, shape, tool)] if space.mappings else []
            for keys, signals in (*found, *_named(space, need, source, shape)):
                if _is_usable(space, need, source, shape, keys):
                    yield _offer(space, Output(source, keys), signals, facts)

    def _by_plan(self, need: Need | Use) -> list[Offer]:
        """Return what the plan points to. Once all of that is refused, other evidence is heard, if there is any."""
        space = self.space
        offers = space.rewirings.get(need if isinstance(need, Use) else (need.step, need.name), [])
        if space.refused and (isinstance(need, Need) or need.source is not None):
            asked = (confirm_id(decision_name(need), space.origin(offer.output)) for offer in offers)
            return [] if space.refused.issuperset(asked) else offers
        return offers

    def _readings(self, use: Use, source: Source, needs: tuple[Fact, ...] = ()) -> Iterator[Offer]:
        """Yield the key paths of one source that a reference may mean."""
        for (keys, score, signals), variant in self.labels.keys(use, source):
            cost = 0 if keys == use.reference.keys else weigh(self.space.costs.key, score)
            reason = f"{show_path(keys) or 'the whole result'}: {reason_of(signals)}" if cost else ""
            yield Offer(Output(source, keys), signals, cost, reason, (*needs, *variant.needs))

    def _rereadings(self, use: Use, named: int | str) -> Iterator[Offer]:
        """Yield another key of the source that is named, or the same key of another source."""
        space, keys, hidden = self.space, use.reference.keys, self.hidden(use)
        own = [*self._readings(use, named)]
        for offer in own:
            if hidden and is_certain(offer.signals):
                reason = offer.reason or "of two steps with this label, it reads the later"
                offer = offer._replace(signals=(Signal.LABEL_REUSED,), reason=reason)
            yield offer
        if named in space.results:  # a plan that has begun to run keeps its data flow
            return
        others: list[int | str] = [*hidden]
        # Another source is worth looking for only if it could win, or come within the margin.
        nearest = min((offer.cost for offer in own), default=space.costs.ask)
        could_rival = nearest + space.costs.margin > weigh(space.costs.source, share(Signal.UNREAD))
        if nearest and (space.refused or could_rival):
            nearby = space.nearby(use.step, [key for key in keys[-1:] if isinstance(key, str)])
            others += (one for one in nearby if one not in (named, *hidden) and self.labels.declares(one, keys))
        failed = isinstance(named, str) and found_nothing(self.flow.memory[named])
        for source in others[:OTHER_SOURCES]:
            if isinstance(source, int) and self.flow.labels[source] == use.reference.label:
                # If the later step should have had a dangling label, one slip explains every such use.
                signals = (Signal.LABEL_REUSED, *[Signal.IN_ITS_SLOT] * self._is_mislabelled(named))
                evidence = share(*signals)
            else:  # the model named another source, which cancels what the keys say
                signals, evidence = (Signal.HAS_THE_KEYS,), share(Signal.UNREAD) * (source not in self.space.read)
            signals += (Signal.NAMED_OTHERWISE,) * failed
            cost, reason = weigh(space.costs.source, evidence), f"{space.describe(source)}: {reason_of(signals)}"
            for offer in self._readings(use, source):
                if not offer.cost:
                    yield offer._replace(signals=signals, cost=cost, reason=reason)

    def _is_mislabelled(self, source: int | str) -> bool:
        """Whether a step stands where a dangling label belongs."""
        dangling = islice(self.labels.uses, OTHER_SOURCES)
        return isinstance(source, int) and any(self.space.numbering.fits_slot(label, source) for label in dangling)

    def by_name(self, need: Need) -> list[Offer]:
        """Return the outputs that fit a parameter with no value, best first."""
        space, flow = self.space, self.flow
        if space.policy.references is False:
            return []
        if need.is_planned:
            return [fit for source in self._for_plan(need) for fit in self.fitting(need, source)]
        offers = []
        for source, binding in self._within_reach(need):
            fits = self.fitting(need, source)
            # Unlabelled calls run side by side, and are not chained on a guess.
            if not (flow.references_on and (binding or not isinstance(source, int) or flow.definitions)):
                fits = (fit for fit in fits if Signal.MAPPED in fit.signals)
            else:
                fits = _in_context(space, need, source, fits, is_read=bool(binding))
            for fit in fits:
                if share(*fit.signals) >= share(Signal.SHARES_A_WORD):
                    offers.append(fit._replace(needs=fit.needs + binding) if binding else fit)
        if len(offers) < 2:
            return offers
        offers.sort(key=lambda offer: -share(*offer.signals))
        # What the caller has declared, or else the model has shown, is not in doubt for what names suggest.
        for signal in () if space.refused else (Signal.MAPPED, Signal.PRECEDENT):
            offers = [one for one in offers if signal in one.signals and one.convinces and not one.needs] or offers
        return offers

    def _for_plan(self, need: Need) -> Iterator[Source]:
        """Yield what a call that is to be inserted could read, in running order, and then the tools that could run."""
        space, catalog, keys = self.space, self.flow.catalog, [*self.space.keys_for(need)]
        mappings = space.mappings_to(need.tool, need.name)
        tools = [catalog[name] for mapping in mappings if (name := mapping.from_tool) and name in catalog]
        steps = [step for step in range(need.step) if self.flow.tools[step] in tools] if tools else []
        yield from dict.fromkeys((*reversed(space.nearby(need.step, keys)), *steps))
        for key in keys:
            # Thousands of tools may return an `id`. Those named for the parameter come first.
            returning, own = catalog.index.by_output_key.get(fold(key), []), set(stems(need.name))
            if len(returning) > _MAX_TOOLS:
                returning = sorted(returning, key=lambda tool: own.isdisjoint(stems(tool.name)))
            tools += returning[:_MAX_TOOLS]
        yield from (Insertion(tool, need.step, "") for tool in dict.fromkeys(tools))

    def _within_reach(self, need: Need) -> Iterator[tuple[Source, tuple[Fact, ...]]]:
        """Yield what comes before a step, and what would if one of its labels were bound, with that binding's facts."""
        space = self.space
        for source in space.nearby(need.step, space.keys_for(need)):
            yield source, ()
        for option in space.bindings.get(need.step, [])[:NEAR]:
            bound = option.move.source
            if isinstance(bound, Insertion) or (isinstance(bound, int) and bound > need.step):
                yield bound, option.gives


def _mapped(
    space: Workspace, need: Need, source: Source, shape: Shape, tool: Tool | None
) -> Iterator[tuple[Path, Signals]]:
    """Yield the key paths that a mapping declares. Where the outputs are unknown, the mapping must name the tool."""
    for keys in space.mapped(source, need.tool, need.name):
        named = tool and any(mapping.from_tool == tool.name for mapping in space.mappings_to(need.tool, need.name))
        if shape.fields or named:
            yield keys, (Signal.MAPPED,)


def _named(space: Workspace, need: Need, source: Source, shape: Shape) -> Iterator[tuple[Path, Signals]]:
    """Yield the key paths whose name or description fits the parameter. A memory entry's own name counts too."""
    if isinstance(source, str) and split_label(source)[1] is None:
        entry = OutputField((source,), shape.types_at(()) or frozenset(), ANYTHING, in_list=False)
        for _, signals in supports(need, (entry,), ""):
            # The caller chose the entry's name, so even a common word means what it says.
            yield (), (Signal.ENTRY_NAMED,) if fold(source) == fold(need.name) else signals
    owner = tool.name if (tool := space.tool(source)) else str(source)
    asked = need.name, need.schema, shape, owner
    if asked not in space.supports:
        space.supports[asked] = dict(supports(need, shape.fields, owner))
    yield from space.supports[asked].items()


def _is_usable(space: Workspace, need: Need, source: Source, shape: Shape, keys: Path) -> bool:
    """Whether the key is there, and the parameter takes its value if that is known already."""
    is_there = shape.types_at(keys) is not None
    return is_there and (not isinstance(source, str) or has_value(space.flow.memory[source], keys, need.schema.accepts))


def _offer(space: Workspace, output: Output, signals: Signals, facts: tuple[Fact, ...]) -> Offer:
    total = share(*signals)
    score = total if total < _SURE else 1 - (1 - _SURE) * _SURE / total  # near certainty, more evidence adds less
    return Offer(output, signals, weigh(space.costs.binding, score), needs=facts)


def _in_context(
    space: Workspace, need: Need, source: Source, fits: Iterator[Offer], *, is_read: bool
) -> Iterator[Offer]:
    """Add what the call's own arguments and the other calls say for or against a source."""
    inferred: dict[tuple[Path, tuple[Fact, ...]], Signals] = {}
    for fit in fits:
        if Signal.MAPPED in fit.signals or not fit.output.keys:
            yield fit
        else:
            inferred[fit.output.keys, fit.needs] = fit.signals
    precedent = space.precedent(need.name)
    if precedent and space.standing(source, need.name) > 0 and not _repeats(space, need):
        for shape, (_, facts) in space.shapes(source):
            if _is_usable(space, need, source, shape, precedent.keys):
                own = inferred.get((precedent.keys, facts), ())
                inferred[precedent.keys, facts] = (*(() if is_doubtful(own) else own), Signal.PRECEDENT)
    if not inferred:
        return
    is_read = is_read or source in space.reads(need.step)
    context, ends = _placement(space, need, source, is_read=is_read), _other_ends(space, need)
    # An unrelated call's echo of its own argument is no better than a literal copied from it.
    is_unrelated = isinstance(source, int) and not (is_read or _are_related(space.tool(source), need.tool))
    echoed = space.flow.steps[source].arguments if is_unrelated and isinstance(source, int) else ()
    for (keys, facts), signals in inferred.items():
        output = Output(source, keys)
        signals += (Signal.OTHER_SUBJECT,) if any(_differs(space, end, output) for end in ends) else context
        yield _offer(space, output, signals + (Signal.UNLINKED,) * (len(keys) == 1 and keys[0] in echoed), facts)


def _placement(space: Workspace, need: Need, source: Source, *, is_read: bool) -> Signals:
    """Return what the place of a source in the sequence says, whatever its keys."""
    if space.tool(source) is need.tool:
        return (Signal.OTHER_SUBJECT,)
    if isinstance(source, Insertion):
        return (Signal.LINKED,)
    standing = space.standing(source, need.name)
    links = is_read + _are_related(space.tool(source), need.tool) + (source not in space.read and standing >= 0)
    apart = isinstance(source, int) and not links and standing <= 0
    apart |= not is_read and space.numbering.skips_before(need.step)
    placed = (Signal.LINKED,) * max(0, links - (standing < 0)) + (Signal.UNLINKED,) * apart
    return placed + _disagreement(space, need, source)


def _are_related(tool: Tool | None, other: Tool) -> bool:
    return tool is not None and not content_words(tool.name).isdisjoint(content_words(other.name))


def _other_ends(space: Workspace, need: Need) -> list[Use | None]:
    """Return the reference that each opposite of a parameter is given in its call, or None for a literal."""
    if OPPOSITES.keys().isdisjoint(stems(need.name)):
        return []
    uses = {use.path[0]: use for use in space.flow.uses[need.step]}
    return [uses.get(name) for name in space.flow.steps[need.step].arguments if _is_other_end(name, need.name)]


def _differs(space: Workspace, end: Use | None, output: Output) -> bool:
    """Whether the other end of a pair comes in another way: as a literal, or by another tool and key."""
    if end is None or end.source is None:
        return end is None
    return space.tool(end.source) is not space.tool(output.source) and end.reference.keys[-1:] != output.keys[-1:]


@lru_cache(maxsize=4096)
def _is_other_end(name: str, parameter: str) -> bool:
    """Whether two names form a pair, such as `from_id` and `to_id`, or `pick_up_id` and `drop_off_id`."""
    alike = likeness(name, parameter)
    is_role = set(alike.lacking) <= OPPOSITES.keys() or (alike.matched and len(alike.extra) == len(alike.lacking))
    return opposed(alike.extra, alike.lacking) and bool(is_role)


def _repeats(space: Workspace, need: Need) -> bool:
    """Whether taking another call's value would make this call its duplicate."""
    steps, name, index = space.flow.steps, need.name, need.step
    others = (step.arguments for step in steps[max(0, index - NEAR) : index + NEAR] if step.name == need.tool.name)
    return any(other == steps[index].arguments | {name: other.get(name)} for other in others)


def _disagreement(space: Workspace, need: Need, source: int | str) -> Signals:
    """Return a doubt if the source has other values than the call: one about Paris says nothing of London."""
    flow = space.flow
    known = as_data(flow.memory[source]) if isinstance(source, str) else flow.steps[source].arguments
    mine = flow.steps[need.step].arguments
    differs = [
        mine[name].casefold() != known[name].casefold()
        for name in (mine if isinstance(known, dict) else ())
        if all(isinstance(side, str) and side not in flow.deferred for side in (mine[name], known.get(name)))
    ]
    if not any(differs):
        return ()
    return (Signal.OTHER_SUBJECT if isinstance(source, str) or 2 * sum(differs) > len(differs) else Signal.UNLINKED,)
