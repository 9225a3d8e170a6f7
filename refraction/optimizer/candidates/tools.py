"""Which tool a step meant."""

from collections.abc import Sequence

from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from refraction.catalog import Tool
from refraction.gate.harm import effects
from refraction.model.calls import Step
from refraction.model.fixes import Signal
from refraction.model.names import MAX_NAME, fold
from refraction.model.values import Json, Path
from refraction.optimizer.evidence.likeness import likeness
from refraction.optimizer.evidence.tool_names import NameMatch, match_name, same_names, similar_tools, undecorate
from refraction.optimizer.moves import CallTool
from refraction.optimizer.task import Option
from refraction.optimizer.workspace import Workspace, weigh

_BEST = 3
_MAX_NAMESAKES = 20
_HOPELESS = 0.3
_A_SLIP = 0.9
_WINDOW = 0.45
"""Tools that trail the best by more than this, in name and fit together, are not proposed."""


def tool_options(space: Workspace, index: int, keys_read: Sequence[Path]) -> list[Option]:
    """Best first. `keys_read` are the key paths that later steps read from this one."""
    step = space.flow.steps[index]
    ranked = []
    for tool, match in _matches(space, step):
        unread = sum(tool.shape.types_at(keys) is None for keys in set(keys_read))
        ranked.append((match.score - 0.3 * min(_misfit(step.arguments, tool), 3) - 0.2 * min(unread, 2), tool, match))
    if len({rank for rank, _, _ in ranked}) < len(ranked):
        ranked.sort(key=lambda entry: _kinship(space, index, entry[1]), reverse=True)
    ranked.sort(key=lambda entry: -entry[0])
    best_name = max((match.score for _, _, match in ranked), default=0)
    options = []
    for rank, tool, (score, signals, reason) in ranked[:_BEST]:
        if rank < ranked[0][0] - _WINDOW:
            break
        if best_name >= _A_SLIP > score + 0.05:
            score, signals, reason = (
                score / 4,
                (Signal.WORD_UNACCOUNTED,),
                "the arguments fit it, though the name is a slip of another's",
            )
        elif signals == (Signal.SAME_WORDS,) and score < best_name - 0.15:
            signals, reason = (
                (Signal.WORD_UNACCOUNTED,),
                "the arguments fit it, though the name is closer to another tool's",
            )
        elif (
            signals == (Signal.SAME_WORDS,)
            and score < 0.8
            and _misfit(step.arguments, tool) > max(1, len(step.arguments))
        ):
            signals, reason = (Signal.WORD_UNACCOUNTED,), "the name is similar, but the arguments do not fit"
        elif signals == (Signal.SAME_WORDS,) and score < 0.7 and not step.arguments and tool.input.properties:
            signals, reason = (
                (Signal.WORD_UNACCOUNTED,),
                "the name is only partly the tool's, and no argument bears it out",
            )
        options.append(
            Option(weigh(space.costs.tool, score), tool.name, move=CallTool(index, signals, reason, tool.name))
        )
    return sorted(options, key=lambda option: option.cost) if best_name >= _A_SLIP else options


def _kinship(space: Workspace, index: int, tool: Tool) -> tuple[int, float]:
    """Of tools that fit alike, the first is named like one that the step reads, or styled like its own name."""
    sources = (use.source for use in space.flow.uses[index] if isinstance(use.source, int))
    shared = max((Prefix.similarity(tool.name, space.flow.steps[source].name) for source in sources), default=0)
    return shared, fuzz.ratio(tool.name.lower(), space.flow.steps[index].name[:MAX_NAME].lower())


def _matches(space: Workspace, step: Step) -> list[tuple[Tool, NameMatch]]:
    catalog, policy = space.flow.catalog, space.policy
    spellings = {fold(step.name), fold(undecorate(step.name))}
    if any(_means(step.name, name) for name in catalog.left_out):
        return []
    for name, overrides in policy.tools.items():
        aliased = not spellings.isdisjoint(map(fold, overrides.aliases))
        if overrides.withheld and (aliased or _means(step.name, name)):
            return []
        if aliased and name in catalog:
            return [(catalog[name], NameMatch(1, (Signal.SAME_LETTERS,), "the policy declares this alias"))]

    if namesakes := same_names(step.name, catalog.index):
        reason = "the name is the same but for its namespace, case or separators"
        match = NameMatch(
            1,
            (Signal.SAME_LETTERS,)
            if len(namesakes) == 1
            else (Signal.SAME_WORDS,)
            if len(namesakes) <= _MAX_NAMESAKES
            else (Signal.WORD_UNACCOUNTED,),
            reason,
        )
        plain, index = fold(undecorate(step.name)), catalog.index
        is_foreign = index.by_name.keys().isdisjoint(spellings) and plain not in index.by_short_name
        if is_foreign and match.signals == (Signal.SAME_LETTERS,) and effects(namesakes[0], policy) == "destructive":
            match = match._replace(signals=(Signal.SAME_WORDS,))  # `staging.drop_table` may not mean this one
        return [(tool, match) for tool in namesakes[:_MAX_NAMESAKES] if not policy.for_tool(tool.name).withheld]

    pool = [
        tool
        for tool in similar_tools(step.name, step.arguments, catalog.index)
        if not policy.for_tool(tool.name).withheld
    ]
    matches = [(tool, match_name(step.name, tool, catalog.index, policy)) for tool in pool]
    fitting = [tool for tool in pool if step.arguments and not _misfit(step.arguments, tool)]
    plausible = [
        (tool, match)
        for tool, match in matches
        if match.score >= 0.55
        or (match.score >= _HOPELESS and _misfit(step.arguments, tool) <= len(step.arguments) / 2)
    ]
    if len(fitting) == 1 and all(tool is not fitting[0] for tool, _ in plausible):
        plausible.append((fitting[0], NameMatch(0.1, (Signal.WORD_UNACCOUNTED,), "the arguments fit no other tool")))
    return plausible


def _means(written: str, unavailable: str) -> bool:
    """A call that meant a withheld tool, or one that could not be loaded, must not be repaired into its neighbour."""
    alike = likeness(undecorate(written), undecorate(unavailable))
    return alike.score > 0 and not alike.extra and not alike.loose and len(alike.lacking) <= 1


def _misfit(arguments: dict[str, Json], tool: Tool) -> float:
    """How many arguments find no parameter, and how many required parameters find no argument."""
    signature = tool.signature(arguments)
    strays = [name for name in arguments if name not in signature.properties]
    missing = [name for name in signature.required if name not in arguments]
    unplaced = 0
    for stray in strays:
        match = next((name for name in signature.properties if likeness(stray, name).score >= 0.6), None)
        if match in missing:
            missing.remove(match)
        unplaced += match is None and not signature.extras
    # A stray argument and a missing one may well be one fault.
    return max(unplaced, len(missing)) + 0.25 * min(unplaced, len(missing))
