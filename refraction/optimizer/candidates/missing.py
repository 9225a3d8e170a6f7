"""Where a missing argument comes from: a source, an inserted call, or a question.

A call is inserted only for a mapping or an identifier. If one end of a pair such as `origin` and `destination` is a
literal, the other is asked for and not looked up.
"""

from collections.abc import Iterator
from itertools import chain

from refraction.catalog import Tool
from refraction.gate.harm import seems_harmless
from refraction.gate.signals import Signal, is_doubtful, reason_of, share
from refraction.model import lexicon
from refraction.model.lexicon import is_identifier
from refraction.model.names import fold, stems
from refraction.model.references import split_label
from refraction.model.values import Json, canonical, show_path
from refraction.optimizer.candidates.feeds import Feed, Feeds
from refraction.optimizer.candidates.insertions import producers_of
from refraction.optimizer.candidates.offers import Offer, copies, offers
from refraction.optimizer.evidence.sources import Need, is_specific, supports
from refraction.optimizer.moves import Ask, Constant, Insert, Insertion, Output, Supply
from refraction.optimizer.task import Option
from refraction.optimizer.workspace import Workspace, weigh

_BEST = 4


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
