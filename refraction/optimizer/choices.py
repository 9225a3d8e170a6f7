"""Turns a solution into choices, each with what the repair as a whole says of it."""

from collections.abc import Collection, Sequence

from refraction.checker import Flow, Use
from refraction.gate.signals import Signal, grade, is_certain
from refraction.model.values import canonical, grouped, with_value
from refraction.optimizer.keys import Need
from refraction.optimizer.moves import Bind, Choice, Constant, Insert, Insertion, Output, Pass, Read, Supply
from refraction.optimizer.sources import Resolver
from refraction.optimizer.task import Decision, Option, Solution
from refraction.optimizer.workspace import Workspace


def rival(decision: Decision, chosen: Option, solution: Solution) -> tuple[Option, int] | None:
    """Return the best option that means something else, and how much more the whole repair costs with it."""
    regrets, best = solution.regrets, None
    for option in decision.options:
        if option.meaning != chosen.meaning and option in regrets and (not best or regrets[option] < regrets[best]):
            best = option
    return (best, regrets[best] - regrets.get(chosen, 0)) if best else None


def choices(space: Workspace, solution: Solution) -> list[Choice]:
    """Return the chosen moves, each with its cost, its margin, and the doubts that the other choices raise."""
    merged = _merging(space, solution.chosen)
    costs, chosen = space.task.costs_of(solution.chosen), []
    for decision, option, cost in zip(space.task.decisions, solution.chosen, costs, strict=True):
        if (move := option.move) is None:
            continue
        signals, reason, margin = move.signals, move.reason, None
        doubt = Signal.ROLES_CLASH if cost > option.cost or option in space.clashing else None
        if option in merged:
            doubt = Signal.MERGES_TWO
        elif not doubt and grade(signals) == "likely":
            doubt = _doubt_of_inference(space, decision, option, solution)
        if doubt:
            signals, reason = (*signals, doubt), f"{reason}; {doubt.words}" if reason else doubt.words
        if found := rival(decision, option, solution):
            margin = found[1]
        chosen.append(Choice(move, signals, cost, reason, decision.name, option.meaning, margin))
        if isinstance(move, Insert):
            _fill(space, move.insertion)
        elif isinstance(move, Bind) and isinstance(move.source, Insertion):
            _fill(space, move.source)
    return chosen


def _merging(space: Workspace, chosen: list[Option]) -> Collection[Option]:
    """Return the guesses that would make a reference read the same as another."""
    reads = {option: option.move for option in chosen if isinstance(option.move, Read)}
    if not reads:
        return ()
    binds = (option.move for option in chosen if isinstance(option.move, Bind))
    guessed = {bind.label for bind in binds if Signal.HAS_THE_KEYS in bind.signals}
    guesses = [
        one for one, read in reads.items() if not is_certain(read.signals) or read.use.reference.label in guessed
    ]
    collapsed = collapsing(space.flow, [*reads.values()]) if guesses else ()
    return {option for option in guesses if reads[option].use in collapsed} if collapsed else ()


def _doubt_of_inference(space: Workspace, decision: Decision, option: Option, solution: Solution) -> Signal | None:
    if option in space.second_tries:
        return Signal.SECOND_TRY
    if not solution.optimal:
        return Signal.SEARCH_CUT_SHORT
    is_unnamed = isinstance(option.move, Pass) and not option.move.by_name
    return Signal.CLOSE_RIVAL if is_unnamed and _fits_a_supplied(space, decision, option, solution) else None


def _fits_a_supplied(space: Workspace, decision: Decision, option: Option, solution: Solution) -> bool:
    """Whether a stray argument also fits a parameter that the repair supplies, so that it may be meant for that."""
    rivals = (one.move for one in decision.options if one is not option and one.cost < option.cost + space.costs.margin)
    close = {(move.step, move.parameter) for move in rivals if isinstance(move, Pass)}
    supplies = (chosen.move for chosen in solution.chosen if isinstance(chosen.move, Supply))
    return bool(close) and any((supply.step, supply.parameter) in close for supply in supplies)


def _fill(space: Workspace, insertion: Insertion) -> None:
    """Give an inserted call each required argument that has one convincing source, and leave the rest to be asked."""
    tool = insertion.tool
    signature = tool.signature({})
    for name in signature.required:
        if name in space.policy.for_tool(tool.name).withheld_parameters:
            continue
        need = Need(tool, name, signature.at((name,)), insertion.before)
        sure = [offer for offer in Resolver(space).by_name(need) if offer.convinces and not offer.needs]
        value: Output | Constant | None = sure[0].output if len(sure) == 1 else None
        insertion.arguments[name] = Constant(need.schema.choices[0]) if len(need.schema.choices) == 1 else value


def collapsing(flow: Flow, reads: Sequence[Read]) -> set[Use]:
    """Return the uses that come to read what another does: in one text (`$a.x$ - $a.x$`), or in two equal calls."""
    changed = {read.use: read.output for read in reads if read.use.reference.label}
    alike = grouped(((flow.steps[use.step].name, use.path, output), use) for use, output in changed.items())
    found: set[Use] = set()
    for (name, path, (source, keys)), uses in alike.items():
        others = (use for use in flow.readers.get(source, ()) if use.path == path and use.reference.keys == keys)
        uses += (use for use in others if use not in changed and flow.steps[use.step].name == name)
        if uses[1:] and len({use.reference[:2] for use in uses}) > 1:
            found.update(use for use in _kept_apart(flow, uses) if use in changed)
    return found


def _kept_apart(flow: Flow, uses: list[Use]) -> list[Use]:
    """Return the uses that are the only difference between their calls."""
    rests = {use.step: use.path for use in uses}
    settings = {step: canonical(with_value(flow.steps[step].arguments, path, None)) for step, path in rests.items()}
    alike = grouped((settings[use.step], use) for use in uses)
    return [use for group in alike.values() if len({one.reference[:2] for one in group}) > 1 for use in group]
