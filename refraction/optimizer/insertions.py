"""Which tool an inserted call could use to produce a key."""

from collections.abc import Collection, Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

from refraction.catalog import Schema, Tool
from refraction.gate.harm import seems_harmless, seems_risky
from refraction.gate.signals import Signal, share
from refraction.model.lexicon import OPPOSITES, VERB_SYNONYMS, verb_of
from refraction.model.names import MAX_NAME, fold, stems, words
from refraction.optimizer.keys import content_words, is_specific
from refraction.optimizer.workspace import Workspace

_BEST = 3
_MAX_WEIGHED = 100


def producers_of(
    space: Workspace, key: str, readers: Sequence[int], parameter: str, schema: Schema
) -> list[tuple[Tool, int]]:
    """Return the best few tools that give a key, with the cost of inserting each.

    The first reader feeds `parameter`.
    """
    catalog = space.flow.catalog
    folded = _known_key(key, parameter, catalog.index.by_output_key)
    declared = {mapping.from_tool for mapping in space.mappings_to(space.tool(readers[0]), parameter)}
    tools = [
        *catalog.index.by_output_key.get(folded, ())[:_MAX_WEIGHED],
        *map(catalog.get, sorted(filter(None, declared))),
    ]
    doubts = {
        tool: 0 if tool.name in declared else _doubt(space, tool, folded, readers, parameter, schema)
        for tool in dict.fromkeys(tools)
        if tool and _may_insert(space, tool)
    }
    costs = [(tool, round(space.costs.insert * (1 + doubt))) for tool, doubt in doubts.items()]
    vague = 0 if is_specific(key) else -round(space.costs.insert * share(Signal.UNRELATED_PRODUCER))
    return [(tool, cost + vague) for tool, cost in sorted(costs, key=lambda entry: entry[1])[:_BEST]]


def _known_key(key: str, parameter: str, known: Collection[str]) -> str:
    """Return the output key that is meant: the key, a slip of it, the parameter, or the one key that it shortens."""
    folded = fold(key)[:MAX_NAME]
    if folded in known:
        return folded
    if len(folded) > 3 and (near := process.extractOne(folded, list(known), scorer=OSA.distance, score_cutoff=1)):
        return near[0]
    roleless = fold("_".join(word for word in words(parameter) if word not in OPPOSITES))
    if named := next((name for name in (fold(parameter), roleless) if name in known and is_specific(name)), None):
        return named
    longer = [name for name in known if name.startswith(folded) or name.endswith(folded)] if len(folded) > 3 else []
    return longer[0] if len(longer) == 1 else fold(parameter)


def _may_insert(space: Workspace, tool: Tool) -> bool:
    return not space.policy.for_tool(tool.name).withheld and not seems_risky(tool, space.policy)


def _doubt(space: Workspace, tool: Tool, key: str, readers: Sequence[int], parameter: str, schema: Schema) -> float:
    """Rate how unlikely a tool is as the missing producer. It is 0 for a look-up that is named like its reader."""
    consumer, subject = space.tool(readers[0]), content_words(tool.name)
    given = set(map(fold, space.flow.steps[readers[0]].arguments))
    inputs = set(map(fold, tool.input.properties))
    related = {*stems(consumer.name if consumer else ""), *stems(parameter), *schema.description_stems}
    depth = min((len(field.keys) for field in tool.shape.by_key.get(key, ())), default=1)
    flaws = (
        1
        - len(inputs & given - {key}) / max(1, len(inputs))
        + (not seems_harmless(tool, space.policy))
        + (depth - 1)
        + min(len(tool.input.required), _BEST) / (2 * _BEST)
        + bool(inputs and not tool.input.required)  # it would be told nothing of what is sought
        + 2 * (key in inputs)
        + (verb_of(tool.name) not in VERB_SYNONYMS["search"])
    )
    # It is the reader's own tool, or needs the very value that it is to give.
    circular = (tool in map(space.tool, readers)) + any(key in fold(name) for name in tool.input.required)
    distance = 1 - min(len(subject & related), 2) / max(1, min(len(subject), 2))
    return -share(Signal.UNRELATED_PRODUCER) * (distance + circular) - share(Signal.POOR_PRODUCER) * flaws
