"""Turns a solution into choices: how sure each is, and which must be confirmed."""

from collections.abc import Collection, Iterable, Iterator

from refraction.catalog import Tool
from refraction.model.edits import Grade
from refraction.model.policy import Policy
from refraction.optimizer.candidates.offers import CONVINCING, offers
from refraction.optimizer.evidence.effects import effects, seems_risky, seems_to_overwrite
from refraction.optimizer.evidence.sources import Need
from refraction.optimizer.merged_references import collapsing
from refraction.optimizer.moves import (
    Bind,
    CallTool,
    Choice,
    Constant,
    Insert,
    Insertion,
    Move,
    Output,
    Pass,
    Read,
    Supply,
)
from refraction.optimizer.task import Decision, Option, Solution
from refraction.optimizer.workspace import Workspace, confirm_id, decisions_answered


def rival(decision: Decision, chosen: Option, solution: Solution) -> tuple[Option, int] | None:
    """The best option that means something else, and how much dearer the whole repair is with it."""
    rivals = [option for option in decision.options if option.meaning != chosen.meaning and option in solution.regrets]
    best = min(rivals, key=solution.regrets.__getitem__, default=None)
    return (best, solution.regrets[best] - solution.regrets.get(chosen, 0)) if best else None


def choices(space: Workspace, solution: Solution, confirmed: Collection[str]) -> Iterator[Choice]:
    renamed = {option.move.step: option.move.name for option in solution.chosen if isinstance(option.move, CallTool)}
    confirmed = decisions_answered(confirmed)
    reads = [option.move for option in solution.chosen if isinstance(option.move, Read)]
    collapsed = collapsing(space.flow, reads) if reads else ()
    guessed = {option.move.label for option in solution.chosen if isinstance(option.move, Bind) and option.move.guessed}
    doubted_tools: set[int] = set()
    costs = space.task.costs_of(solution.chosen)
    for decision, option, cost in zip(space.task.decisions, solution.chosen, costs, strict=True):
        move = option.move
        if move is None:
            continue
        doubt = _doubt(space, decision, option, solution, paired=cost > option.cost)
        if (
            isinstance(move, Read)
            and move.use in collapsed
            and (move.grade != "safe" or move.use.reference.label in guessed)
        ):
            doubt = "it would then read the same as another reference, which is written otherwise"
        grade: Grade = "unsure" if doubt else move.grade
        risk = _risk(space, move, renamed) if grade == "likely" else None
        question = confirm_id(decision.name, option.meaning) if grade == "unsure" or risk is not None else None
        reason = "; ".join(filter(None, (move.reason, doubt, risk)))
        if grade == "unsure" and isinstance(move, CallTool):
            doubted_tools.add(move.step)
        # It is as doubtful as the edit that it rests on, whose confirm holds it back.
        if _reads_insertion(move) or (isinstance(move, Pass | Supply) and move.step in doubted_tools):
            grade = "unsure"
        yield Choice(move, grade, cost, reason, None if question in confirmed else question)
        if isinstance(
            insertion := move.insertion if isinstance(move, Insert) else getattr(move, "source", None), Insertion
        ):
            _fill(space, insertion)


def _reads_insertion(move: Move) -> bool:
    read = move.output if isinstance(move, Read) else move.value if isinstance(move, Supply) else None
    return isinstance(read, Output) and isinstance(read.source, Insertion)


def _doubt(space: Workspace, decision: Decision, option: Option, solution: Solution, *, paired: bool) -> str | None:
    """Why a move is unsure here, whatever its own evidence."""
    if paired or option in space.clashing:
        return "it goes against the roles of the call's other arguments"
    if option.move.grade != "likely":
        return None
    if option in space.second_tries:
        return "it is the next best after a refusal"
    if not solution.optimal:
        return "the search was cut short"
    if isinstance(option.move, Pass) and option.move.guessed and _fits_a_supplied(space, decision, option, solution):
        return "it fits another missing parameter as well"
    found = rival(decision, option, solution)
    return "another reading is nearly as good" if found and found[1] < space.costs.margin else None


def _fits_a_supplied(space: Workspace, decision: Decision, option: Option, solution: Solution) -> bool:
    """That an output could feed the other parameter does not show which of the two the model's value was for."""
    close = {
        (other.move.step, other.move.parameter)
        for other in decision.options
        if isinstance(other.move, Pass) and other is not option and other.cost < option.cost + space.costs.margin
    }
    supplies = (chosen.move for chosen in solution.chosen if isinstance(chosen.move, Supply))
    return bool(close) and any((supply.step, supply.parameter) in close for supply in supplies)


def _risk(space: Workspace, move: Move, renamed: dict[int, str]) -> str | None:
    flow = space.flow
    steps = dict.fromkeys(use.step for use in move.uses) if isinstance(move, Bind) else [move.step]
    tools = [flow.catalog[renamed[step]] if step in renamed else flow.tools[step] for step in steps]
    if isinstance(move, Supply) and tools[0] and seems_to_overwrite(tools[0], space.policy):
        return f"{tools[0].name} may overwrite something"
    supplies = isinstance(move, Supply) or (isinstance(move, Pass | Bind | Read) and move.guessed)
    return caution(filter(None, tools), space.policy, supplies=supplies)


def caution(tools: Iterable[Tool], policy: Policy, *, supplies: bool = False) -> str | None:
    """Why a likely edit of these tools' calls must be confirmed. The text is empty if the policy alone asks for it."""
    for tool in tools:
        if effects(tool, policy) == "destructive":
            return f"{tool.name} is destructive"
        if supplies and seems_risky(tool, policy):
            return f"{tool.name} may destroy something or move money"
    return "" if policy.defensive else None


def _fill(space: Workspace, insertion: Insertion) -> None:
    """Give an inserted call each required argument that has one convincing source, and leave the rest to be asked."""
    tool = insertion.tool
    signature = tool.signature({})
    for name in signature.required:
        if name in space.policy.for_tool(tool.name).withheld_parameters:
            continue
        need = Need(tool, name, signature.at((name,)))
        sure = [
            offer for offer in offers(space, insertion.before, need) if offer.score >= CONVINCING and not offer.needs
        ]
        value: Output | Constant | None = sure[0].output if len(sure) == 1 else None
        insertion.arguments[name] = Constant(need.schema.choices[0]) if len(need.schema.choices) == 1 else value
