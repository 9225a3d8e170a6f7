"""What the earlier steps and the memory can offer a parameter that has no value."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import OutputField, Shape
from refraction.gate.signals import Signal, Signals, is_doubtful, share
from refraction.model.lexicon import OPPOSITES, opposed
from refraction.model.memory import as_data, has_value
from refraction.model.names import fold, stems
from refraction.model.references import split_label
from refraction.model.values import Json, Path
from refraction.optimizer.keys import Need, content_words, supports
from refraction.optimizer.likeness import likeness
from refraction.optimizer.moves import Insertion, Output, Source
from refraction.optimizer.task import Fact
from refraction.optimizer.workspace import Workspace

_NEAR = 10
_SURE = 0.8


class Offer(NamedTuple):
    output: Output
    signals: Signals
    needs: tuple[Fact, ...] = ()

    @property
    def score(self) -> float:
        """Near certainty, more evidence adds less, so that it still ranks."""
        total = share(*self.signals)
        return total if total < _SURE else 1 - (1 - _SURE) * _SURE / total

    @property
    def convinces(self) -> bool:
        return not is_doubtful(self.signals)


def offers(space: Workspace, index: int, need: Need) -> list[Offer]:
    """Best first."""
    if space.policy.references is False:
        return []
    found: list[Offer] = []
    least = share(Signal.SHARES_A_WORD)
    for source, binding in _sources(space, index, need):
        # Unlabelled calls run side by side, and are not chained on a guess.
        may_infer = space.flow.references_on and (binding or not isinstance(source, int) or space.flow.definitions)
        for shape, (tool, needs) in space.shapes(source):
            supported = [*_declared(space, need, source, shape, tool)] if space.mappings else []
            if may_infer:
                supported += _inferred(space, index, need, source, shape, read_here=bool(binding))
            for keys, signals in supported:
                if share(*signals) >= least and _is_usable(space, need, source, shape, keys):
                    found.append(Offer(Output(source, keys), signals, needs + binding))
    if len(found) < 2:
        return found
    # What the caller has declared, or else the model has shown, is not in doubt for what names suggest.
    for signal in () if space.refused else (Signal.MAPPED, Signal.PRECEDENT):
        found = [offer for offer in found if signal in offer.signals and offer.convinces and not offer.needs] or found
    return sorted(found, key=lambda offer: -offer.score)


def copies(space: Workspace, index: int, need: Need, *, connected: bool = False) -> list[tuple[int, Json]]:
    """The literals that nearby calls pass to a parameter of the same name.

    With `connected`, only those of other tools' calls that this one reads, or that read it.
    """
    flow = space.flow
    found = []
    near = range(max(0, index - _NEAR), min(len(flow.steps), index + _NEAR))
    for other in sorted(near, key=lambda step: abs(step - index)):
        arguments = flow.steps[other].arguments
        if need.name not in arguments or any(use.path[0] == need.name for use in flow.uses[other]):
            continue
        given = arguments[need.name]
        linked = any(use.source == min(index, other) for use in flow.uses[max(index, other)])
        if (not connected or (linked and space.tool(other) is not need.tool)) and need.schema.accepts(given):
            found.append((other, given))
    return found


def _sources(space: Workspace, index: int, need: Need) -> Iterator[tuple[Source, tuple[Fact, ...]]]:
    """What comes before a step, and what would if one of its labels were bound, with the facts of that binding."""
    mapped_keys = [mapping.key.rpartition(".")[2] for mapping in space.mappings_to(need.tool, need.name)]
    for source in space.nearby(index, [need.name, "_".join(stems(need.name)[1:]), *mapped_keys]):
        yield source, ()
    for option in space.bindings.get(index, [])[:_NEAR]:
        bound = option.move.source
        if isinstance(bound, Insertion) or (isinstance(bound, int) and bound > index):
            yield bound, option.gives


def _declared(
    space: Workspace, need: Need, source: Source, shape: Shape, tool: Tool | None
) -> Iterator[tuple[Path, Signals]]:
    """A tool with no output schema admits any key, so there only a mapping that names the tool counts."""
    for keys in space.mapped(source, need.tool, need.name):
        named = tool and any(mapping.from_tool == tool.name for mapping in space.mappings_to(need.tool, need.name))
        if shape.types_at(keys) is not None and (shape.fields or named):
            yield keys, (Signal.MAPPED,)


def _inferred(
    space: Workspace, index: int, need: Need, source: Source, shape: Shape, *, read_here: bool
) -> Iterator[tuple[Path, Signals]]:
    tool = space.tool(source)
    if isinstance(source, str) and split_label(source)[1] is None:
        entry = OutputField((source,), shape.types_at(()) or frozenset(), ANYTHING, in_list=False)
        for _, signals in supports(need, (entry,), ""):
            # The caller chose the entry's name, so even a common word means what it says.
            yield (), (Signal.ENTRY_NAMED,) if fold(source) == fold(need.name) else signals
    asked = need, shape, tool.name if tool else str(source)
    if asked not in space.supports:
        space.supports[asked] = dict(supports(need, shape.fields, asked[2]))
    found = space.supports[asked].copy()
    for keys in _mirrors(space, index, need, source):
        found[keys] = (Signal.OTHER_END,)
    precedent = space.precedent(need.name)
    if precedent and space.standing(source, need.name) > 0 and not _repeats(space, index, need):
        own = found.get(precedent.keys, ())
        found[precedent.keys] = (*(() if is_doubtful(own) else own), Signal.PRECEDENT)
    if not found:
        return
    read_here = read_here or any(use.source == source for use in space.flow.uses[index])
    context = _context(space, index, need, source, read_here=read_here)
    # An unrelated call's echo of its own argument is no better than a literal copied from it.
    is_stranger = isinstance(source, int) and not (read_here or _are_related(tool, need.tool))
    echoed = space.flow.steps[source].arguments if is_stranger and isinstance(source, int) else ()
    for keys, signals in found.items():
        yield keys, signals + context + (Signal.UNLINKED,) * (len(keys) == 1 and keys[0] in echoed)


def _are_related(tool: Tool | None, other: Tool) -> bool:
    return tool is not None and not content_words(tool.name).isdisjoint(content_words(other.name))


def _mirrors(space: Workspace, index: int, need: Need, source: Source) -> Iterator[Path]:
    """If `from_id` reads a key of one look-up, then `to_id` reads that key of another."""
    for use in space.flow.uses[index][:_NEAR]:
        if use.whole and _are_twins(space, use.source, source) and _is_other_end(str(use.path[0]), need.name):
            yield use.reference.keys


def _are_twins(space: Workspace, first: Source | None, second: Source) -> bool:
    """Two calls to one tool, or two memory entries with the same keys."""
    if first is None or first == second:
        return False
    if isinstance(first, str) and isinstance(second, str):
        return space.flow.shape(first).by_key.keys() == space.flow.shape(second).by_key.keys()
    return space.tool(first) is space.tool(second) is not None


def _is_other_end(name: str, parameter: str) -> bool:
    """`from_id` and `to_id`, `latitude` and `longitude`, or `pick_up_id` and `drop_off_id`."""
    alike = likeness(name, parameter)
    is_role = set(alike.lacking) <= OPPOSITES.keys() or (alike.matched and len(alike.extra) == len(alike.lacking))
    return opposed(alike.extra, alike.lacking) and bool(is_role)


def _has_literal_end(space: Workspace, index: int, need: Need) -> bool:
    """A model that spells out one end of a pair knew the other too, and did not mean to look it up."""
    if OPPOSITES.keys().isdisjoint(stems(need.name)):
        return False
    read = {use.path[0] for use in space.flow.uses[index]}
    return any(name not in read and _is_other_end(name, need.name) for name in space.flow.steps[index].arguments)


def _repeats(space: Workspace, index: int, need: Need) -> bool:
    """Whether taking another call's value would make this call its duplicate."""
    steps, name = space.flow.steps, need.name
    others = (step.arguments for step in steps[max(0, index - _NEAR) : index + _NEAR] if step.name == need.tool.name)
    return any(other == steps[index].arguments | {name: other.get(name)} for other in others)


def _context(space: Workspace, index: int, need: Need, source: Source, *, read_here: bool) -> Signals:
    """What the place of a source in the sequence says, whatever its keys."""
    if _has_literal_end(space, index, need) or space.tool(source) is need.tool:
        return (Signal.OTHER_SUBJECT,)
    if isinstance(source, Insertion):
        return (Signal.LINKED,)
    standing = space.standing(source, need.name)
    links = read_here + _are_related(space.tool(source), need.tool) + (source not in space.flow.read and standing >= 0)
    apart = isinstance(source, int) and not links and standing <= 0
    apart |= not read_here and space.numbering.skips_before(index)
    placed = (Signal.LINKED,) * max(0, links - (standing < 0)) + (Signal.UNLINKED,) * apart
    return placed + _agreement(space, index, need, source)


def _agreement(space: Workspace, index: int, need: Need, source: int | str) -> Signals:
    """A source about Paris says nothing of a call about London."""
    flow, remembered = space.flow, isinstance(source, str)
    known = as_data(flow.memory[source]) if isinstance(source, str) else flow.steps[source].arguments
    mine = flow.steps[index].arguments
    agrees = {
        name: mine[name].casefold() == known[name].casefold()
        for name in (mine if isinstance(known, dict) else ())
        if all(isinstance(side, str) and side not in flow.deferred for side in (mine[name], known.get(name)))
    }
    if differing := len(agrees) - sum(agrees.values()):
        return (Signal.OTHER_SUBJECT if remembered or 2 * differing > len(agrees) else Signal.UNLINKED,)
    # Two calls often pick the same member of an enum by chance.
    return (Signal.SAME_SUBJECT,) * (remembered and any(not need.tool.input.at((name,)).choices for name in agrees))


def _is_usable(space: Workspace, need: Need, source: Source, shape: Shape, keys: Path) -> bool:
    """The key must be there, and a value that is known already must be one that the parameter takes."""
    is_there = shape.types_at(keys) is not None
    return is_there and (not isinstance(source, str) or has_value(space.flow.memory[source], keys, need.schema.accepts))
