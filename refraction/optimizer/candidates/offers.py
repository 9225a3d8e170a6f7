"""What the earlier steps and the memory can offer a parameter that has no value."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.catalog.shape import Field, Shape
from refraction.model.lexicon import OPPOSITES, opposed
from refraction.model.memory import as_data, look_up
from refraction.model.names import stems
from refraction.model.references import split_label
from refraction.model.values import Json, Path, show_path
from refraction.optimizer.evidence.likeness import likeness
from refraction.optimizer.evidence.sources import Need, Support, content_words, supports
from refraction.optimizer.moves import Insertion, Output, Source
from refraction.optimizer.task import Fact
from refraction.optimizer.workspace import Workspace

CONVINCING = 0.6
_BEST_INFERENCE = 0.92
"""Only a declared mapping scores more."""
_WORTH_OFFERING = 0.25
_NEAR = 10


class Offer(NamedTuple):
    output: Output
    score: float
    reason: str
    needs: tuple[Fact, ...] = ()


def offers(space: Workspace, index: int, need: Need) -> list[Offer]:
    """Best first."""
    if space.policy.references is False:
        return []
    found = []
    for source, binding in _sources(space, index, need):
        for shape, (tool, needs) in space.shapes(source):
            supported = [*_declared(space, need, source, shape, tool)]
            # Unlabelled calls run side by side, and are not chained on a guess.
            if space.flow.references_on and (binding or not isinstance(source, int) or space.flow.definitions):
                supported += _inferred(space, index, need, source, shape, read_here=bool(binding))
            for keys, score, reason in supported:
                if score >= _WORTH_OFFERING and _is_usable(space, need, source, shape, keys):
                    place = f"{show_path(keys)} of " if keys else ""
                    reason = f"{place}{space.describe(source)}: {reason}"
                    found.append(Offer(Output(source, keys), score, reason, (*needs, *binding)))
    return sorted(found, key=lambda offer: -offer.score)


def convinces(space: Workspace, index: int, need: Need, offer: Offer) -> bool:
    """An unrelated call's echo of its own argument is no better than a literal copied from it."""
    source, keys = offer.output
    if not isinstance(source, int) or offer.needs or offer.score > _BEST_INFERENCE:
        return offer.score >= CONVINCING
    echoes = len(keys) == 1 and keys[0] in space.flow.steps[source].arguments
    linked = any(use.source == source for use in space.flow.uses[index]) or _are_related(space.tool(source), need.tool)
    return offer.score >= CONVINCING and (linked or not echoes)


def copies(space: Workspace, index: int, need: Need, *, connected: bool = False) -> list[tuple[int, Json]]:
    """The literals that nearby calls pass to a parameter of the same name.

    With `connected`, only those of other tools' calls that this one reads, or that read it.
    """
    flow = space.flow
    found = []
    for other in sorted(
        range(max(0, index - _NEAR), min(len(flow.steps), index + _NEAR)), key=lambda step: abs(step - index)
    ):
        arguments = flow.steps[other].arguments
        if need.name not in arguments or any(use.path[0] == need.name for use in flow.uses[other]):
            continue
        linked = any(use.source == min(index, other) for use in flow.uses[max(index, other)])
        if need.schema.accepts(arguments[need.name]) and (
            not connected or (linked and space.tool(other) is not need.tool)
        ):
            found.append((other, arguments[need.name]))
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


def _declared(space: Workspace, need: Need, source: Source, shape: Shape, tool: Tool | None) -> Iterator[Support]:
    """A tool with no output schema admits any key, so there only a mapping that names the tool counts."""
    for keys in space.mapped(source, need.tool, need.name):
        named = tool and any(mapping.from_tool == tool.name for mapping in space.mappings_to(need.tool, need.name))
        if shape.types_at(keys) is not None and (shape.fields or named):
            yield Support(keys, 0.95, "a mapping declares it")


def _inferred(
    space: Workspace, index: int, need: Need, source: Source, shape: Shape, *, read_here: bool
) -> Iterator[Support]:
    tool = space.tool(source)
    if isinstance(source, str) and split_label(source)[1] is None:
        entry = Field((source,), shape.types_at(()) or frozenset(), frozenset(), in_list=False)
        for _, score, reason in supports(need, (entry,), ""):
            # The caller chose the entry's name, so even a common word means what it says.
            yield Support((), 0.9 if stems(source) == stems(need.name) else min(score, 0.65), reason)
    read_here = read_here or any(use.source == source for use in space.flow.uses[index])
    context = _context(space, index, need, source, read_here=read_here) - 0.55 * _has_literal_end(space, index, need)
    found = {support.keys: support for support in supports(need, shape.fields, tool.name if tool else str(source))}
    for keys in _mirrors(space, index, need, source):
        found[keys] = Support(keys, 0.72, "the opposite parameter takes this key from a call like it")
    precedent = space.precedent(need.name)
    if precedent and precedent.source == source and not _repeats(space, index, need):
        own = found.get(precedent.keys, Support((), 0, "")).score
        score = min(max(own + 0.15, 0.45), 0.8)
        found[precedent.keys] = Support(precedent.keys, score, "another call takes this parameter from it")
    for keys, score, reason in found.values():
        yield Support(keys, min(score + context, _BEST_INFERENCE), reason)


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
    """`from_id` and `to_id`, or `latitude` and `longitude`."""
    alike = likeness(name, parameter)
    return opposed(alike.extra, alike.lacking) and set(alike.lacking) <= OPPOSITES.keys()


def _has_literal_end(space: Workspace, index: int, need: Need) -> bool:
    """A model that spells out one end of a pair knew the other too, and did not mean to look it up."""
    if OPPOSITES.keys().isdisjoint(stems(need.name)):
        return False
    read = {use.path[0] for use in space.flow.uses[index]}
    return any(name not in read and _is_other_end(name, need.name) for name in space.flow.steps[index].arguments)


def _repeats(space: Workspace, index: int, need: Need) -> bool:
    """Whether taking another call's value would make this call its duplicate."""
    steps = space.flow.steps
    return any(
        other.name == need.tool.name
        and other.arguments == steps[index].arguments | {need.name: other.arguments.get(need.name)}
        for other in steps[max(0, index - _NEAR) : index + _NEAR]
    )


def _context(space: Workspace, index: int, need: Need, source: Source, *, read_here: bool) -> float:
    """What the place of a source in the sequence says, whatever its keys."""
    if isinstance(source, Insertion):
        return 0.1
    tool, standing = space.tool(source), space.standing(source, need.name)
    doubt = _disagreement(space, index, need, source) + 0.25 * (not read_here and space.numbering.skips_before(index))
    if isinstance(source, str):
        return 0.1 * read_here + 0.04 * (source not in space.flow.read) - doubt
    related = _are_related(tool, need.tool)
    unread = source not in space.flow.read and standing >= 0
    if tool is need.tool:
        return -0.45
    if not (read_here or related or unread or standing > 0):
        return -0.2 - doubt
    return (
        0.08 * read_here + 0.06 * related + 0.08 * unread + 0.03 * (source == index - 1) - 0.1 * (standing < 0) - doubt
    )


def _disagreement(space: Workspace, index: int, need: Need, source: int | str) -> float:
    """A source about Paris says nothing of a call about London. Below zero if a known value is about Paris too."""
    flow, remembered = space.flow, isinstance(source, str)
    known = as_data(flow.memory[source]) if isinstance(source, str) else flow.steps[source].arguments
    mine = flow.steps[index].arguments
    agrees = {
        name: mine[name].casefold() == known[name].casefold()
        for name in (mine if isinstance(known, dict) else ())
        if all(isinstance(side, str) and side not in flow.deferred for side in (mine[name], known.get(name)))
    }
    if differing := len(agrees) - sum(agrees.values()):
        return 0.5 if remembered or 2 * differing > len(agrees) else 0.25
    # Two calls often pick the same member of an enum by chance.
    return -0.18 * (remembered and any(not need.tool.input.at((name,)).choices for name in agrees))


def _is_usable(space: Workspace, need: Need, source: Source, shape: Shape, keys: Path) -> bool:
    """The key must be there, and a value that is known already must be one that the parameter takes."""
    if shape.types_at(keys) is None:
        return False
    if not isinstance(source, str):
        return True
    value = look_up(space.flow.memory[source], keys)
    try:
        return value is not None and need.schema.accepts(as_data(value))
    except ValueError:  # not JSON
        return False
