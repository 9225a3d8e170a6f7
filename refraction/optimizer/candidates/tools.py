"""Which tool a step meant."""

from collections.abc import Sequence
from itertools import filterfalse

from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from refraction.catalog import Tool
from refraction.gate.harm import seems_harmless
from refraction.gate.signals import Signal, is_doubtful, reason_of, share
from refraction.model.calls import Step
from refraction.model.names import MAX_NAME, fold
from refraction.model.values import Json, Path
from refraction.optimizer.evidence import tool_names
from refraction.optimizer.evidence.likeness import likeness
from refraction.optimizer.evidence.tool_names import NameMatch, undecorate
from refraction.optimizer.moves import CallTool
from refraction.optimizer.task import Option
from refraction.optimizer.workspace import Workspace, weigh

_BEST = 3
_MAX_NAMESAKES = 20
_MAX_DESCRIPTION = 120


def tool_options(space: Workspace, index: int, keys_read: Sequence[Path]) -> list[Option]:
    """Best first. `keys_read` are the key paths that later steps read from this one."""
    step = space.flow.steps[index]
    matches = _matches(space, step, keys_read)
    if (history := space.flow.context.history) and history.may_lack_tools:
        matches = [(tool, _doubted(match)) for tool, match in matches]
    matches = [(tool, match) for tool, match in matches if space.may_offer(match.signals, tool)]
    if len(matches) > 1:
        matches.sort(key=lambda one: (_fit(step, one, keys_read), _kinship(space, index, one[0])), reverse=True)
    return [
        Option(weigh(space.costs.tool, score), tool.name, move=CallTool(index, signals, reason_of(signals), tool.name))
        for tool, (score, signals) in matches[:_BEST]
    ]


def nearest_tools(space: Workspace, step: Step) -> list[Json]:
    """What a model may choose from, each with the first line of its description."""
    plain = undecorate(step.name)
    tools = sorted(_similar(space, step, plain), key=lambda tool: -_fit(step, (tool, _match(space, plain, tool)), ()))
    return [
        {"name": tool.name, "description": tool.description.strip().partition("\n")[0].strip()[:_MAX_DESCRIPTION]}
        for tool in tools[:_BEST]
    ]


def _fit(step: Step, candidate: tuple[Tool, NameMatch], keys_read: Sequence[Path]) -> float:
    tool, match = candidate
    return match.score + share(Signal.CALL_MISFITS) * min(_misfits(step, tool, keys_read), _BEST)


def _misfits(step: Step, tool: Tool, keys_read: Sequence[Path]) -> int:
    return _misfit(step.arguments, tool) + [*map(tool.shape.types_at, set(keys_read))].count(None)


def _kinship(space: Workspace, index: int, tool: Tool) -> tuple[int, float]:
    """Of tools that fit alike, the first is named like one that the step reads, or styled like its own name."""
    sources = (use.source for use in space.flow.uses[index] if isinstance(use.source, int))
    shared = max((Prefix.similarity(tool.name, space.flow.steps[source].name) for source in sources), default=0)
    return shared, fuzz.ratio(tool.name.lower(), space.flow.steps[index].name[:MAX_NAME].lower())


def _matches(space: Workspace, step: Step, keys_read: Sequence[Path]) -> list[tuple[Tool, NameMatch]]:
    catalog, policy = space.flow.catalog, space.policy
    plain = tool_names.without_prefix(step.name, policy.prefixes)
    if any(_means(plain, name) for name in catalog.left_out):
        return []
    for name, overrides in policy.tools.items():
        aliased = not {fold(step.name), fold(plain)}.isdisjoint(map(fold, overrides.aliases))
        if overrides.withheld and (aliased or _means(plain, name)):
            return []
        if aliased and name in catalog:
            return [(catalog[name], NameMatch(share(Signal.ALIAS), (Signal.ALIAS,)))]

    namesakes, signal = tool_names.same_names(step.name, plain, catalog.index)
    if namesakes:
        # Which of several is meant is an inference, and with too many not all can be weighed.
        doubts = (Signal.NAMESPACE_LEFT_OFF,) * bool(namesakes[1:])
        doubts += (Signal.SEARCH_CUT_SHORT,) * bool(namesakes[_MAX_NAMESAKES:])
        match = NameMatch(share(signal), (signal, *doubts))
        return [(tool, match) for tool in namesakes[:_MAX_NAMESAKES] if not policy.for_tool(tool.name).withheld]

    similar = _similar(space, step, plain)
    # A slip of one letter beats every other likeness, so the others need not be worked out.
    near = ((tool, _match(space, plain, tool)) for tool in similar if tool_names.is_one_letter_off(plain, tool))
    if slips := [entry for entry in near if entry[1].signals == (Signal.ONE_SLIP,)]:
        return slips
    matches = [(tool, _match(space, plain, tool)) for tool in similar]
    # `search_place` lacks a word of `taxi_search_place` no less than it does of `search_hotel_place`.
    fuller = (tool for tool, (_, found) in matches if Signal.WORD_LACKING in found and Signal.WORD_EXTRA not in found)
    if any(not _misfits(step, tool, keys_read) for tool in fuller):
        matches = [(tool, _as_lacking(match)) for tool, match in matches]
    # A name that is all of one tool's is not a part of another's, however well the arguments fit that.
    whole = [entry for entry in matches if {Signal.WORD_EXTRA, Signal.WORD_LACKING}.isdisjoint(entry[1].signals)]
    whole = [entry for entry in whole if not is_doubtful(entry[1].signals)] or whole
    return whole or [entry for entry in matches if 2 * _misfit(step.arguments, entry[0]) <= max(len(step.arguments), 2)]


def _doubted(match: NameMatch) -> NameMatch:
    """The name may be that of a tool which the catalog lacks. Only the policy's word settles that."""
    return match if Signal.ALIAS in match.signals else NameMatch(match.score, (*match.signals, Signal.MAY_BE_UNLISTED))


def _as_lacking(match: NameMatch) -> NameMatch:
    lacking = (Signal.WORD_LACKING,) * (Signal.NAMESPACE_LEFT_OFF in match.signals)
    return NameMatch(match.score, match.signals + lacking)


def _match(space: Workspace, plain: str, tool: Tool) -> NameMatch:
    return tool_names.match_name(plain, tool, reads=seems_harmless(tool, space.policy))


def _similar(space: Workspace, step: Step, plain: str) -> list[Tool]:
    tools = tool_names.similar_tools(plain, step.arguments, space.flow.catalog.index)
    return [tool for tool in tools if not space.policy.for_tool(tool.name).withheld]


def _means(written: str, unavailable: str) -> bool:
    """A call that meant a withheld tool, or one that could not be loaded, must not be repaired into its neighbour."""
    alike = likeness(written, undecorate(unavailable))
    return alike.score > 0 and not alike.extra and len(alike.lacking) <= 1


def _misfit(arguments: dict[str, Json], tool: Tool) -> int:
    """How many arguments find no parameter, or required parameters no argument. A pair of those may be one fault."""
    signature, unplaced = tool.signature(arguments), 0
    declared, missing = signature.properties, [*filterfalse(arguments.__contains__, signature.required)]
    for stray in filterfalse(declared.__contains__, arguments):
        for name in declared:
            if likeness(stray, name).is_whole:
                if name in missing:
                    missing.remove(name)
                break
        else:
            unplaced += not signature.extras
    return max(unplaced, len(missing))
