"""Where a missing argument comes from: a source, an inserted call, or a question."""

from collections.abc import Iterator

from refraction.catalog import Tool
from refraction.gate.harm import seems_harmless
from refraction.model import lexicon
from refraction.model.fixes import Signal, Signals
from refraction.model.names import fold, stems
from refraction.model.values import canonical, show_path
from refraction.optimizer.candidates.feeds import Feeds
from refraction.optimizer.candidates.insertions import producers_of
from refraction.optimizer.candidates.offers import CONVINCING, Offer, convinces, copies, offers
from refraction.optimizer.evidence.roles import Feed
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
        for name in dict.fromkeys(name for missing in needs for name in missing):
            slot = (("argument", self.index, name),)
            options = [Option(0, needs=slot)] if name in fillers else []
            # A stray that has the parameter's name leaves no source a chance, since the stray would have to be dropped.
            spelt = any(
                option.cost + costs.margin <= costs.drop and not option.move.guessed for option in fillers.get(name, ())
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
        signature, withheld = tool.signature(arguments), self.space.policy.for_tool(tool.name).withheld_parameters
        missing = [name for name in signature.required if name not in arguments and name not in withheld]
        return {name: Need(tool, name, signature.at((name,))) for name in missing}

    def _supplies(self, need: Need) -> Iterator[Option]:
        space, index = self.space, self.index
        if len(need.schema.choices) == 1:
            move = Supply(
                index, (Signal.SUPPLIED,), "its schema allows one value", need.name, Constant(need.schema.choices[0])
            )
            yield Option(weigh(space.costs.binding, 0.9), canonical(need.schema.choices[0]), move=move)
            return
        found = offers(space, index, need)
        # Offers that clash with the call's roles would crowd out the ones that do not.
        found.sort(key=lambda offer: self.feeds.clashes(Feed(need.name, offer.output)) * 0.3 - offer.score)
        for offer in found[:_BEST]:
            output, score, reason, needs = offer
            is_sure = convinces(space, index, need, offer) and not _has_namesake(offer, found)
            signals: Signals = (Signal.SUPPLIED,) if is_sure else (Signal.WORD_UNACCOUNTED,)
            move = Supply(index, signals, reason, need.name, output)
            yield Option(weigh(space.costs.binding, score), space.origin(output), needs, move=move)
        for step, value in copies(space, index, need, connected=True)[:1]:
            move = Supply(
                index,
                (Signal.WORD_UNACCOUNTED,),
                f"{space.describe(step)} is given this value",
                need.name,
                Constant(value),
            )
            yield Option(weigh(space.costs.binding, 0.4), canonical(value), move=move)
        usable = any(
            offer.score >= CONVINCING and not self.feeds.clashes(Feed(need.name, offer.output)) for offer in found
        )
        if space.policy.insert_calls and space.policy.references is not False and not usable:
            yield from self._from_insertions(need)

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
                supply = Supply(
                    self.index,
                    (Signal.FOR_NEW_CALL,),
                    f"the inserted {tool.name} returns {show_path(keys)}",
                    need.name,
                    output,
                )
                yield Option(1, (tool.name, keys), option.gives, move=supply)

    def _producers(self, need: Need, role: str) -> Iterator[tuple[Tool, int, tuple[str | int, ...]]]:
        """A call is inserted for a declared mapping, or to look up an identifier, which nobody can be asked for."""
        space = self.space
        mappings = space.mappings_to(need.tool, need.name)
        for mapping in mappings[:_BEST]:
            for tool, cost in producers_of(space, mapping.key.rpartition(".")[2], [self.index], need.name, need.schema):
                mapped = space.mapped(Insertion(tool, self.index, ""), need.tool, need.name)
                if keys := next((keys for keys in mapped if tool.shape.types_at(keys) is not None), None):
                    yield tool, min(cost, space.costs.insert + 5), keys
        key = "_".join(word for word in stems(need.name) if word not in role.split())
        if (
            mappings
            or not space.flow.references_on
            or not is_specific(key)
            or stems(key)[-1] not in lexicon.IDENTIFIERS
        ):
            return
        for tool, cost in producers_of(space, key, [self.index], need.name, need.schema):
            best = max(supports(need, tool.shape.fields, tool.name), key=lambda support: support.score, default=None)
            needs_it = any(stems(name) == stems(key) for name in tool.input.required)
            if best and best.score >= CONVINCING and seems_harmless(tool, space.policy) and not needs_it:
                yield tool, cost, best.keys


def _has_namesake(offer: Offer, found: list[Offer]) -> bool:
    """Whether its source has a second convincing key of the same name, at another depth."""
    source, keys = offer.output
    others = (other.output for other in found if other.score >= CONVINCING and other.output != offer.output)
    return bool(keys) and any(
        other.source == source and other.keys and fold(str(other.keys[-1])) == fold(str(keys[-1])) for other in others
    )
