"""What the earlier steps and the memory can offer a parameter that has no value."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.catalog.shape import Field, Shape
from refraction.model.memory import as_data, look_up
from refraction.model.names import stems
from refraction.model.references import split_label
from refraction.model.values import Json, show_path
from refraction.optimizer.evidence.sources import Need, Support, content_words, supports
from refraction.optimizer.moves import Output
from refraction.optimizer.task import Fact
from refraction.optimizer.workspace import Workspace

CONVINCING = 0.6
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
    mapped_keys = [mapping.key.rpartition(".")[2] for mapping in space.mappings_to(need.tool, need.name)]
    found = []
    for source in space.nearby(index, [need.name, "_".join(stems(need.name)[1:]), *mapped_keys]):
        if not space.flow.references_on and not space.mapped(source, need.tool, need.name):
            continue  # unlabelled calls run side by side, and are not chained on a guess
        for shape, (tool, needs) in space.shapes(source):
            for keys, score, reason in _supports(space, index, need, source, shape, tool):
                if score >= _WORTH_OFFERING and _is_usable(space, need, source, shape, keys):
                    place = f"{show_path(keys)} of " if keys else ""
                    found.append(
                        Offer(Output(source, keys), score, f"{place}{space.describe(source)}: {reason}", needs)
                    )
    return sorted(found, key=lambda offer: -offer.score)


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


def _supports(
    space: Workspace, index: int, need: Need, source: int | str, shape: Shape, tool: Tool | None
) -> Iterator[Support]:
    for keys in space.mapped(source, need.tool, need.name):
        if shape.types_at(keys) is not None and (
            shape.fields or (any(m.from_tool for m in space.mappings_to(need.tool, need.name)) and tool)
        ):
            yield Support(keys, 0.95, "a mapping declares it")
    if not space.flow.references_on:
        return
    name = source if isinstance(source, str) else tool.name if tool else ""
    if isinstance(source, str) and split_label(source)[1] is None:
        entry = Field((source,), shape.types_at(()) or frozenset(), frozenset(), in_list=False)
        for _, score, reason in supports(need, (entry,), ""):
            # The caller chose the entry's name, so even a common word means what it says.
            yield Support((), 0.9 if stems(source) == stems(need.name) else score, reason)
    context = _context(space, index, need, source, tool)
    for keys, score, reason in supports(need, shape.fields, name):
        yield Support(keys, min(score + context, 0.9), reason)


def _context(space: Workspace, index: int, need: Need, source: int | str, tool: Tool | None) -> float:
    """What the place of a source in the sequence says, whatever its keys."""
    flow = space.flow
    if tool is need.tool or _contradicts(space, index, source):
        return -0.45
    read_here = any(use.source == source for use in flow.uses[index])
    if isinstance(source, str):
        return 0.1 * read_here
    related = tool is not None and not content_words(tool.name).isdisjoint(content_words(need.tool.name))
    unread = source not in flow.read
    if not (read_here or related or unread):
        return -0.2
    return 0.08 * read_here + 0.06 * related + 0.12 * unread + 0.04 * (source == index - 1)


def _contradicts(space: Workspace, index: int, source: int | str) -> bool:
    """A source about Paris says nothing of a call about London."""
    flow = space.flow
    known = as_data(flow.memory[source]) if isinstance(source, str) else flow.steps[source].arguments
    mine = flow.steps[index].arguments
    shared = [name for name in mine if name in known] if isinstance(known, dict) else []
    pairs = [
        (mine[name], known[name]) for name in shared if isinstance(mine[name], str) and isinstance(known[name], str)
    ]
    literal = [pair for pair in pairs if flow.deferred.isdisjoint(pair)]
    return 2 * sum(first.casefold() != second.casefold() for first, second in literal) > len(literal)


def _is_usable(space: Workspace, need: Need, source: int | str, shape: Shape, keys: tuple[str | int, ...]) -> bool:
    """A value that is known already must be there, and must not be one that the parameter refuses outright."""
    if isinstance(source, int):
        return True
    if shape.types_at(keys) is None:
        return False
    value = look_up(space.flow.memory[source], keys)
    try:
        return value is not None and need.schema.accepts(as_data(value))
    except ValueError:  # not JSON
        return False
