"""Which tool an inserted call could use to produce a key."""

from rapidfuzz import process
from rapidfuzz.distance import OSA

from refraction.catalog import Schema, Tool
from refraction.model.names import MAX_NAME, fold, stems
from refraction.optimizer.evidence.effects import seems_harmless, seems_risky
from refraction.optimizer.evidence.lexicon import verb_of
from refraction.optimizer.evidence.sources import content_words, is_specific
from refraction.optimizer.workspace import Workspace

_BEST = 3
_MAX_WEIGHED = 100


def producers_of(space: Workspace, key: str, reader: int, parameter: str, schema: Schema) -> list[tuple[Tool, int]]:
    """The best few tools that return a key, with the cost of inserting each."""
    by_key, consumer = space.flow.catalog.index.by_output_key, space.tool(reader)
    folded = fold(key)[:MAX_NAME]
    if folded not in by_key:
        near = (
            process.extractOne(folded, by_key.keys(), scorer=OSA.distance, score_cutoff=1) if len(folded) > 3 else None
        )
        folded = near[0] if near else fold(parameter)
    declared = {mapping.from_tool for mapping in space.mappings_to(consumer, parameter)}
    tools = [
        *by_key.get(folded, ())[:_MAX_WEIGHED],
        *(space.flow.catalog.get(name) for name in sorted(filter(None, declared))),
    ]
    ranked = [
        (
            tool,
            round(
                space.costs.insert
                * (1 + (0 if tool.name in declared else _doubt(space, tool, folded, reader, parameter, schema)))
            ),
        )
        for tool in dict.fromkeys(tools)
        if tool and _may_insert(space, tool)
    ]
    vague = 0 if is_specific(key) else space.costs.insert // 5
    return [(tool, cost + vague) for tool, cost in sorted(ranked, key=lambda entry: entry[1])[:_BEST]]


def _may_insert(space: Workspace, tool: Tool) -> bool:
    return not space.policy.for_tool(tool.name).withheld and not seems_risky(tool, space.policy)


def _doubt(space: Workspace, tool: Tool, key: str, reader: int, parameter: str, schema: Schema) -> float:
    """From 0 for a look-up of the reader's own family, upwards."""
    consumer, words = space.tool(reader), content_words(tool.name)
    given = set(map(fold, space.flow.steps[reader].arguments))
    inputs = set(map(fold, tool.input.properties))
    related = {*stems(consumer.name if consumer else ""), *stems(parameter), *schema.description_stems}
    depth = min((len(field.keys) for field in tool.shape.by_key.get(key, ())), default=1)
    return (
        0.2 * (1 - min(len(words & related), 2) / max(1, min(len(words), 2)))
        + 0.06 * (1 - len(inputs & given - {key}) / max(1, len(inputs)))
        + 0.06 * (not seems_harmless(tool, space.policy))
        + 0.04 * (depth - 1)
        + 0.01 * min(len(tool.input.required), 4)
        + 0.3 * (tool is consumer)
        + 0.15 * any(key in fold(name) for name in tool.input.required)  # it needs the very value that it is to give
        + 0.04 * (verb_of(tool.name) not in ("search", "find", "lookup"))
    )
