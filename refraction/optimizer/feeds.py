"""Turns what the resolver offers into decisions of the task: one for each wrong reference and missing argument.

The decisions are tied together by costs on pairs. Parameters of one role tend to share a producer, opposite roles
do not, and a result that was offered for being unread feeds only one step.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, filterfalse, islice
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker import Use
from refraction.gate.harm import seems_harmless
from refraction.gate.signals import Signal, is_certain, reason_of, share
from refraction.model import lexicon
from refraction.model.lexicon import is_identifier
from refraction.model.names import stems, text_stems
from refraction.model.references import split_label
from refraction.model.values import Json, Path, canonical, show_path
from refraction.optimizer.insertions import producers_of
from refraction.optimizer.keys import Need, is_specific
from refraction.optimizer.moves import (
    Ask,
    Constant,
    Insert,
    Insertion,
    Offer,
    Output,
    Read,
    Source,
    Supply,
    decision_name,
)
from refraction.optimizer.sources import NEAR, OTHER_SOURCES, Resolver
from refraction.optimizer.task import Option, Pair, weigh
from refraction.optimizer.workspace import Workspace

_NEIGHBOURS = 6
_MAX_SETTLED = 24
_BEST = 4
_MOST_SUGGESTIONS = 5
_MOST_CHOICES = 20


class Feed(NamedTuple):
    """An output, and the parameter that it feeds."""

    parameter: str
    output: Output
    label: str | None = None
    """The label that the model wrote, if the output's source is what that label means."""


def clash(first: Feed, second: Feed) -> int:
    """Rate from 0 to 2 how much speaks against two feeds of one call."""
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
    """Return the parameter's words that its key does not account for: `origin` in `originId` fed from `id`."""
    key = {word for name in keys if isinstance(name, str) for word in stems(name)}
    return tuple(word for word in stems(parameter) if word not in key)


class Feeds:
    """Adds the decisions about feeds to a workspace's task, one step after another."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self.flow = space.flow
        self.resolver = Resolver(space)
        self._takers: dict[Source, list[Option]] = {}
        """The options so far that would use up each unread source."""
        self._step, self._doubtful = 0, list[Use]()
        self._settled: list[Feed] | None = None
        """The current step's feeds that the model wrote well, once they are needed."""
        self._open: list[list[tuple[Option, Feed]]] = []
        """The options of the current step's decisions so far."""
        self._inserted: dict[tuple[int, str, str], list[Option]] = {}

    def propose(self, step: int, doubtful: list[Use], fillers: dict[str, list[Option]] | None = None) -> None:
        """Decide a step's doubtful references and, given `fillers`, its missing arguments.

        `fillers` are the options that give a stray argument to each parameter.
        """
        self._step, self._doubtful, self._settled, self._open = step, doubtful, None, []
        for use in doubtful:
            self._propose_reference(use)
        if fillers is not None:
            self._propose_missing(step, fillers)

    def _propose_reference(self, use: Use) -> None:
        space, offers = self.space, self.resolver.sources(use)
        is_rewired = bool(space.rewirings) and offers is space.rewirings.get(use)
        is_dangling = use.source is None and not is_rewired
        options = []
        for output, signals, cost, reason, needs, claims, _ in offers:
            # Under a dangling label, the source is that label's own decision.
            meaning = output.keys if is_dangling else space.origin(output)
            options.append(Option(cost, meaning, needs, (), claims, Read(use.step, signals, reason, use, output)))
        if is_rewired:
            self._share_out(offers, options)
        else:
            hidden = self.resolver.hidden(use)
            if hidden:
                self._keep_labels_apart(use, options)
            # Where the label is as the model wrote it, its roles are the model's own word.
            bindings = self.resolver.labels.bindings(use.reference.label) if is_dangling and options else ()
            if not (bindings and is_certain(bindings[0].move.signals)) and not self.flow.is_result(use.step):
                self._weigh_roles([(option, self._feed(use, option.move.output, hidden)) for option in options])
        ask = Ask(use.step, (Signal.ASKED,), "nothing gives what this reference reads", use)
        options.append(Option(space.costs.ask + is_dangling * space.costs.source, "ask", move=ask))
        if (use.step, use.path[0]) in space.droppable:
            options.insert(0, Option(0, needs=(("dropped", use.step, use.path[0]),)))
        space.decide(decision_name(use), options)

    def _feed(self, use: Use, output: Output, hidden: list[int]) -> Feed:
        as_labelled = use.source in (None, output.source) or output.source in hidden
        return Feed(self.space.parameter(use)[0], output, use.reference.label if as_labelled else None)

    def _propose_missing(self, step: int, fillers: dict[str, list[Option]]) -> None:
        variants, costs = self.space.variants(step), self.space.costs
        needs = [self._needs(step, variant.tool) for variant in variants]
        for name in dict.fromkeys(chain.from_iterable(needs)):
            slot = (("argument", step, name),)
            options = [Option(0, needs=slot)] if name in fillers else []
            # A stray that has the parameter's name leaves no source a chance, since the stray would have to be dropped.
            spelt = any(
                option.cost + costs.margin <= costs.drop and option.move.by_name for option in fillers.get(name, ())
            )
            for variant, missing in zip(variants, needs, strict=True):
                if name not in missing:
                    options.append(Option(0, needs=variant.needs))
                    continue
                need = missing[name]
                ask = Option(costs.ask, "ask", move=Ask(step, (Signal.ASKED,), "nothing gives its value", name))
                for option in [ask] if spelt and not self.space.refused else [*self._supplies(need), ask]:
                    option.needs += variant.needs
                    option.claims += slot
                    options.append(option)
            if supplies := [option for option in options if isinstance(option.move, Supply)]:
                self._weigh_roles([(o, Feed(name, o.move.value)) for o in supplies if isinstance(o.move.value, Output)])
            self.space.decide(decision_name(need), options)

    def _needs(self, step: int, tool: Tool | None) -> dict[str, Need]:
        if tool is None:
            return {}
        arguments = self.flow.steps[step].arguments
        signature, missing = tool.signature(arguments), {}
        for name in signature.required:
            if name not in arguments and name not in self.space.policy.for_tool(tool.name).withheld_parameters:
                missing[name] = Need(tool, name, signature.at((name,)), step)
        return missing

    def _supplies(self, need: Need) -> Iterator[Option]:
        space = self.space
        if len(need.schema.choices) == 1:
            yield self._constant(need, Signal.ONLY_CHOICE, need.schema.choices[0])
            return
        offers = self.resolver.sources(need)
        if offers is space.rewirings.get((need.step, need.name)):
            options = [self._supply(need, offer) for offer in offers]
            self._share_out(offers, options)
            yield from options
            return
        # Offers that clash with the call's roles would crowd out the ones that do not.
        clashing = {offer: self._clash(Feed(need.name, offer.output)) for offer in offers}
        convincing = [offer for offer, clashes in clashing.items() if offer.convinces and not clashes]
        sources = {space.origin(offer.output) for offer in convincing}
        for offer in sorted(clashing, key=clashing.__getitem__)[:_BEST]:
            output, signals = offer.output, offer.signals
            if offer in convincing and len(sources) == 1 and _identifies(need, output) and Signal.MAPPED not in signals:
                signals = (Signal.SOLE_IDENTIFIER,)
            place = f"{show_path(output.keys)} of " if output.keys else ""
            reason = f"{place}{space.describe(output.source)}: {reason_of(signals)}"
            yield self._supply(need, offer._replace(signals=signals, reason=reason))
        for value in _literals(space, need, connected=True)[:1]:
            yield self._constant(need, Signal.COPIED, value)
        if space.policy.insert_calls and space.policy.references is not False and not convincing:
            yield from self._from_insertions(need)

    def _supply(self, need: Need, offer: Offer) -> Option:
        move = Supply(need.step, offer.signals, offer.reason, need.name, offer.output)
        return Option(offer.cost, self.space.origin(offer.output), offer.needs, (), offer.claims, move)

    def _constant(self, need: Need, signal: Signal, value: Json) -> Option:
        move = Supply(need.step, (signal,), signal.words, need.name, Constant(value))
        return Option(weigh(self.space.costs.binding, share(signal)), canonical(value), move=move)

    def _from_insertions(self, need: Need) -> Iterator[Option]:
        step, role = need.step, " ".join(word for word in stems(need.name) if word in lexicon.OPPOSITES)
        for tool, cost, keys in self._producers(need, role):
            if (key := (step, role, tool.name)) not in self._inserted:
                insertion = Insertion(tool, step, f"{step} {role}")
                move = Insert(step, (Signal.NEW_CALL,), f"{tool.name} returns what {need.name} needs", insertion)
                option = Option(cost, tool.name, gives=(("inserts", *key),), move=move)
                self._inserted[key] = self.space.decide(("insert", *key), [Option(0), option])[1:]
            for option in self._inserted[key]:
                output = Output(option.move.insertion, keys)
                reason = f"the inserted {tool.name} returns {show_path(keys)}"
                supply = Supply(step, (Signal.AS_WRITTEN,), reason, need.name, output)
                yield Option(1, (tool.name, keys), option.gives, move=supply)

    def _producers(self, need: Need, role: str) -> Iterator[tuple[Tool, int, Path]]:
        """Yield the tools worth inserting: for a declared mapping, or to look up an id, which no user knows."""
        space = self.space
        keys = [mapping.key.rpartition(".")[2] for mapping in space.mappings_to(need.tool, need.name)[:_BEST]]
        name = "_".join(word for word in stems(need.name) if word not in role.split())
        if not keys and not (self.flow.references_on and is_specific(name) and is_identifier(name)):
            return
        for key in keys or [name]:
            for tool, cost in producers_of(space, key, [need.step], need.name, need.schema):
                fits = [fit for fit in self.resolver.fitting(need, Insertion(tool, need.step, "")) if fit.convinces]
                needs_it = any(stems(other) == stems(key) for other in tool.input.required)
                if keys or needs_it or not seems_harmless(tool, space.policy):
                    fits = [fit for fit in fits if Signal.MAPPED in fit.signals]
                if fits:
                    yield tool, cost, min(fits, key=lambda fit: fit.cost).output.keys

    def _clash(self, feed: Feed) -> int:
        """Rate how much speaks against a feed, beside those of the current step that the model wrote well."""
        if self._settled is None:
            sound = islice(filterfalse(set(self._doubtful).__contains__, self.flow.uses[self._step]), _MAX_SETTLED)
            self._settled = [
                Feed(self.space.parameter(use)[0], Output(use.source, use.reference.keys), use.reference.label)
                for use in sound
                if use.source is not None
            ]
        return max([clash(other, feed) for other in self._settled]) if self._settled else 0

    def _weigh_roles(self, options: list[tuple[Option, Feed]]) -> None:
        """Charge the options of one decision for their clashes with the step's other feeds."""
        role = self.space.costs.role
        for option, feed in options:
            if weight := self._clash(feed):
                option.cost += weight * role
                self.space.clashing.add(option)
            for earlier in self._open[-_NEIGHBOURS:]:
                for other_option, other in earlier:
                    if weight := clash(other, feed):
                        self.space.task.pairs.append(Pair(other_option, option, weight * role))
        self._open.append(options)

    def _share_out(self, offers: list[Offer], options: list[Option]) -> None:
        """Charge for an unread source that an earlier repair takes too, by just enough to settle the choice."""
        for offer, option in zip(offers, options, strict=True):
            if offer.wants_unread and offers[1:]:
                takers = self._takers.get(offer.output.source, [])[-_NEIGHBOURS:]
                self.space.task.pairs += (Pair(taker, option, self.space.costs.margin) for taker in takers)
        for offer, option in zip(offers, options, strict=True):
            self._takers.setdefault(offer.output.source, []).append(option)

    def _keep_labels_apart(self, use: Use, options: list[Option]) -> None:
        """Charge for reading a step that a dangling label is bound to, since two labels rarely mean one step."""
        labels, readings = self.resolver.labels, [one for one in options if one.move.output.source == use.source]
        for label in islice(labels.uses, OTHER_SOURCES):
            for binding in labels.bindings(label):
                if binding.move.source == use.source:
                    self.space.task.pairs += (Pair(binding, option, self.space.costs.role) for option in readings)


def _identifies(need: Need, output: Output) -> bool:
    """Whether it is an id, or the name by which a step found the tool's own subject: a hotel's, to book one."""
    *thing, kind = stems(need.name) or ("",)
    is_subject = kind == "name" and bool(thing) and set(thing) <= set(stems(need.tool.name))
    is_result = not isinstance(output.source, str) or split_label(output.source)[1] is not None
    return is_identifier(need.name) or (is_subject and is_result)


def _literals(space: Workspace, need: Need, *, connected: bool = False) -> list[Json]:
    """Return the literals that nearby calls pass to a parameter of the same name, nearest first.

    With `connected`, only those of other tools' calls that this one reads, or that read it.
    """
    flow, index, found = space.flow, need.step, []
    near = range(max(0, index - NEAR), min(len(flow.steps), index + NEAR))
    for other in sorted(near, key=lambda step: abs(step - index)):
        arguments = flow.steps[other].arguments
        uses = (*flow.uses[other], *space.stand_ins.get(other, ()))
        if need.name not in arguments or any(use.path[0] == need.name for use in uses):
            continue
        linked = min(index, other) in space.reads(max(index, other))
        is_wanted = not connected or (linked and space.tool(other) is not need.tool)
        if is_wanted and need.schema.accepts(arguments[need.name]):
            found.append(arguments[need.name])
    return found


def suggestions(space: Workspace, need: Need) -> list[Output | Constant]:
    """Return the values to suggest with a question, best first. Those that the user's request mentions lead."""
    schema = need.schema
    examples = schema.node.get("examples")
    values = [*_literals(space, need), *schema.defaults, *schema.choices]
    values += examples if isinstance(examples, list) else ()
    distinct = {canonical(value): value for value in values if value is not None and schema.accepts(value)}
    asked = text_stems(space.flow.context.query or "") if len(distinct) > 1 else frozenset()

    def mentioned(value: Json) -> bool:
        words = text_stems(str(value))
        return bool(words) and words <= asked

    constants = sorted(distinct.values(), key=lambda value: not mentioned(value))[:_MOST_CHOICES]
    outputs = dict.fromkeys(offer.output for offer in Resolver(space).by_name(need) if not offer.needs)
    return [*map(Constant, constants), *islice(outputs, max(0, _MOST_SUGGESTIONS - len(constants)))]
