"""`explain`: the optimisation behind a result, with the candidates that lost."""

import dataclasses
import os
from collections.abc import Hashable, Iterator
from pathlib import Path

from refraction.api.pipeline import needs_revision, plan_issues, revise
from refraction.api.request import Request
from refraction.api.result import Result, live_request
from refraction.checker import find_issues
from refraction.differ.tokens import Token
from refraction.errors import FileError, OptionError
from refraction.gate.decision import grade_of
from refraction.gate.signals import reason_of
from refraction.model.base import FrozenModel
from refraction.model.calls import Status
from refraction.model.edits import Grade
from refraction.model.values import printable, show_path, show_value
from refraction.optimizer import moves
from refraction.optimizer.choices import choices, rival
from refraction.optimizer.nl2flow.engine import export
from refraction.optimizer.nl2flow.planner import Deadline, require_installed
from refraction.optimizer.task import UNREPAIRED, Decision, Option, Solution
from refraction.optimizer.workspace import Workspace

FORMAT_VERSION = 1

_IDLE = {
    "argument": "keep it",
    "insert": "insert nothing",
    "label": "bind it to nothing",
    "missing": "nothing to add",
    "reference": "drop it with its argument",
}
"""What an option with no move of its own stands for, by the kind of its decision."""


class Candidate(FrozenModel):
    """One way to settle a decision."""

    action: str
    reason: str
    cost: int
    extra: int | None
    """How much dearer the best whole repair with it is. None if no repair can use it, or that is not known."""


class Weighing(FrozenModel):
    """One decision. In the PDDL, candidate `j` of decision `i` is the action `decision{i}_option{j}`."""

    subject: str
    candidates: list[Candidate]
    chosen: int
    """A place in `candidates`."""
    rival: int | None
    """The place of the best candidate that means something else."""
    margin: int | None
    """How much dearer the repair is with the rival."""
    grade: Grade | None
    """None if the chosen candidate changes nothing."""


class Explanation(FrozenModel):
    """Printing it shows the tokens, then each decision with its candidates."""

    format_version: int = FORMAT_VERSION
    engine: str
    status: Status
    cost: int
    optimal: bool
    tokens: list[Token]
    decisions: list[Weighing]

    def __str__(self) -> str:
        verdict = f"status: {self.status}; cost: {self.cost}{'' if self.optimal else ' (not proved the least)'}"
        lines = (*_token_lines(self.tokens), "", *_decision_lines(self.decisions), f"{verdict}; engine: {self.engine}")
        return "\n".join(map(printable, lines))


def explain(result: Result) -> Explanation:
    """Show why a repair won. It solves the result's task again, with the same engine."""
    request = _request_of(result)
    space, solution = _solved(request)
    grades = {id(choice.move): grade_of(choice.fix(()), request.policy) for choice in choices(space, solution)}
    return Explanation(
        engine=request.engine,
        status=result.status,
        cost=result.cost,
        optimal=result.optimal,
        tokens=result.tokens,
        decisions=[
            _weighing(space, decision, chosen, solution, grades.get(id(chosen.move)))
            for decision, chosen in zip(space.task.decisions, solution.chosen, strict=True)
        ],
    )


def write_pddl(result: Result, folder: str | os.PathLike[str]) -> list[Path]:
    """Write the result's task as NL2Flow compiles it, and return the files. With nothing to decide there are none."""
    request = _request_of(result)
    require_installed()
    try:
        return export(
            _solved(dataclasses.replace(request, engine="search"))[0].task,
            Path(folder),
            Deadline(request.policy.timeout),
        )
    except OSError as error:
        raise FileError(f"{folder}: cannot write the PDDL there: {error.strerror or error}") from None


def _request_of(result: Result) -> Request:
    if not isinstance(result, Result):
        raise OptionError(f"only the Result of refract can be explained, not a {type(result).__name__}")
    request = live_request(result)
    if request.tidying:
        raise OptionError("only the Result of refract can be explained, not that of compress or assess")
    return request


def _solved(request: Request) -> tuple[Workspace, Solution]:
    """Run the very stages that made the result, and return their task with its solution."""
    flow = request.flow()
    issues = find_issues(flow) + plan_issues(flow)
    solved = revise(request, flow, request.readable(issues)).solved if needs_revision(request, issues) else None
    return solved or (Workspace(flow), Solution([]))


def _weighing(
    space: Workspace, decision: Decision, chosen: Option, solution: Solution, grade: Grade | None
) -> Weighing:
    options = list(decision.options)
    other, margin = rival(decision, chosen, solution) or (None, None)
    candidates = [
        Candidate(
            action=_action(space, str(decision.name[0]), option),
            reason=reason_of(option.move.signals) if option.move else "",
            cost=option.cost,
            extra=solution.regrets.get(option),
        )
        for option in options
    ]
    return Weighing(
        subject=_subject(space, decision.name),
        candidates=candidates,
        chosen=options.index(chosen),
        rival=options.index(other) if other else None,
        margin=margin,
        grade=grade,
    )


def _subject(space: Workspace, name: tuple[Hashable, ...]) -> str:
    match name:
        case ("tool", int(step)):
            return f"step {step}: the tool {space.flow.steps[step].name}"
        case ("argument", step, argument):
            return f"step {step}: the argument {argument}"
        case ("missing", step, parameter):
            return f"step {step}: the missing {parameter}"
        case ("reference", step, tuple(path), _):
            is_stand_in = any(use.path == path for uses in space.stand_ins.values() for use in uses if use.step == step)
            return f"step {step}: the {'stand-in' if is_stand_in else 'reference'} in {show_path(path)}"
        case ("form", step, tuple(path)):
            return f"step {step}: the form of {show_path(path) or 'the arguments'}"
        case ("insert", step, _, tool):
            return f"step {step}: a call to {tool} before it"
        case ("label", label):
            return f"the label {label}"
    return " ".join(map(str, name))


def _action(space: Workspace, kind: str, option: Option) -> str:
    match move := option.move:
        case None:
            return "leave it unrepaired" if option.cost >= UNREPAIRED else _IDLE.get(kind, "change nothing")
        case moves.Rewrite():
            return f"write {show_value(move.after)}"
        case moves.CallTool():
            return f"call {move.name}"
        case moves.Pass():
            return "mend its value" if move.parameter == move.argument else f"pass it as {move.parameter}"
        case moves.Drop():
            return "drop it"
        case moves.Bind():
            return f"bind it to {space.describe(move.source)}"
        case moves.Insert():
            return f"insert {move.insertion.tool.name}"
        case moves.Supply(value=moves.Constant(value)):
            return f"pass {show_value(value)}"
        case moves.Read(output=moves.Output(source, keys)) | moves.Supply(value=moves.Output(source, keys)):
            label = space.flow.labels[source] if isinstance(source, int) else None
            return f"read {show_path(keys) or 'all'} of {f'{label}, ' if label else ''}{space.describe(source)}"
    return type(move).__name__.lower()


def _token_lines(tokens: list[Token]) -> Iterator[str]:
    yield f"Tokens: {sum(token.enforced for token in tokens)} of {len(tokens)} enforced, ! marks the broken"
    steps: dict[int, list[str]] = {}
    for token in tokens:
        value = show_value(token.value) if token.kind == "value" else token.value
        steps.setdefault(token.step, []).append(f"{'' if token.enforced else '!'}{token.kind}={value}")
    for step, shown in steps.items():
        yield f"  step {step}: {' '.join(shown)}"


def _decision_lines(decisions: list[Weighing]) -> Iterator[str]:
    if not decisions:
        yield from ("There were no candidates to weigh.", "")
    for number, decision in enumerate(decisions):
        margin = "no rival" if decision.margin is None else f"margin {decision.margin}"
        yield f"Decision {number}, {decision.subject} [{', '.join(filter(None, (decision.grade, margin)))}]"
        yield f"  {'':6} {'cost':>6} {'extra':>6}"
        for place, candidate in enumerate(decision.candidates):
            role = {decision.rival: "rival", decision.chosen: "chosen"}.get(place, "")
            extra = "-" if candidate.extra is None else candidate.extra
            reason = f": {candidate.reason}" if candidate.reason else ""
            yield f"  {role:6} {candidate.cost:>6} {extra:>6}  {candidate.action}{reason}"
        yield ""
