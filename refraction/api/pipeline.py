"""Check, propose, solve, apply, recheck."""

from collections.abc import Hashable, Mapping, Sequence

from refraction.api.request import Request
from refraction.api.result import Result
from refraction.api.verdicts import judge, plan_issues
from refraction.checker import Flow, find_issues
from refraction.differ.changes import Changes, changes, confirm
from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.model.errors import OptionError
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.model.values import canonical
from refraction.optimizer import choices, propose, solve
from refraction.optimizer.grading import caution
from refraction.optimizer.workspace import confirm_id, is_confirm_id


def run(request: Request) -> Result:
    parsed, flow = request.parsed, request.flow()
    unreadable = unreadable_steps(request)
    issues = [issue for issue in find_issues(flow) if issue.step not in unreadable]
    faulty = any(issue.severity == "error" for issue in issues)
    issues += plan_issues(request, flow)
    if faulty or request.policy.ordering or parsed.edits or parsed.issues:
        result = _repair(request, flow, issues, unreadable, faulty=faulty)
    else:
        calls = [
            Call(name=step.name, arguments=step.arguments, label=step.label, id=step.id, status="valid", step=index)
            for index, step in enumerate(parsed.steps)
        ]
        result = Result(
            status="valid",
            calls=calls,
            issues=issues,
            edits=[],
            questions=[],
            cost=0,
            optimal=True,
            parsed=[*parsed.steps],
        )
    result._request = request
    return result


def unreadable_steps(request: Request) -> set[int]:
    steps = {issue.step for issue in request.parsed.issues if issue.severity == "error"}
    return set(range(len(request.parsed.steps))) if None in steps else {step for step in steps if step is not None}


def _repair(request: Request, flow: Flow, issues: list[Issue], unreadable: set[int], *, faulty: bool) -> Result:
    parsed = request.parsed
    verdicts = _verdicts(request)
    edits, optimal = list(parsed.edits), True
    asked: list[Question] = []
    stuck: set[int] = set()
    if faulty:
        first_ids = None
        if not all(verdicts.values()):
            first_ids = _solve(request, flow, issues, unreadable, {}, None)[0].ask_ids
        made, optimal = _solve(request, flow, issues, unreadable, verdicts, first_ids)
        asked = [_shifted(question, len(edits)) for question in made.questions]
        edits += made.edits
        issues += made.issues
        stuck = made.stuck
    questions, refusals = _reading_questions(request, edits, verdicts)
    questions += asked
    issues = [*parsed.issues, *refusals, *issues]
    rejected = {*stuck, *(issue.step for issue in (*parsed.issues, *refusals) if issue.severity == "error")}
    status, calls, late_issues = judge(request, edits, questions, rejected, recheck=faulty)
    seen = {(issue.code, issue.step, issue.path) for issue in issues}
    issues += (issue for issue in late_issues if (issue.code, issue.step, issue.path) not in seen)
    return Result(
        status=status,
        calls=calls,
        issues=issues,
        edits=edits,
        questions=questions,
        cost=sum(edit.cost for edit in edits),
        optimal=optimal,
        parsed=[*parsed.steps],
    )


def _solve(
    request: Request,
    flow: Flow,
    issues: Sequence[Issue],
    unreadable: set[int],
    verdicts: Mapping[str, bool],
    first_ids: Mapping[Hashable, str] | None,
) -> tuple[Changes, bool]:
    confirmed = {name for name, verdict in verdicts.items() if verdict}
    space = propose(flow, issues, unreadable, request.mappings, verdicts.keys() - confirmed)
    solution = solve(space.task, request.policy, request.engine)
    chosen = list(choices(space, solution, confirmed))
    return changes(request.parsed.steps, space, chosen, request.answers, request.query, first_ids), solution.optimal


def _verdicts(request: Request) -> dict[str, bool]:
    """The answers to confirms. Only a boolean will do: "no" is true to Python."""
    verdicts = {name: answer for name, answer in request.answers.items() if is_confirm_id(name)}
    for name, verdict in verdicts.items():
        if not isinstance(verdict, bool):
            raise OptionError(f"the answer to {name} must be true or false, not {verdict!r}")
    return verdicts


def _reading_questions(
    request: Request, edits: Sequence[Edit], verdicts: Mapping[str, bool]
) -> tuple[list[Question], list[Issue]]:
    """The confirms about how the text was read. A reading has no next best, so refusing one rejects its call."""
    questions, refusals = [], []
    steps = request.parsed.steps
    renamed = {edit.step: edit.after for edit in edits if edit.kind == "rename_tool"}
    for place, edit in enumerate(request.parsed.edits):
        touched = range(len(steps)) if edit.step is None else [edit.step]
        tools = (request.catalog.get(renamed.get(index, steps[index].name)) for index in touched)
        if edit.grade == "unsure" or (
            edit.grade == "likely" and caution(filter(None, tools), request.policy) is not None
        ):
            name = confirm_id(("parse", place), canonical([steps[index].model_dump() for index in touched]))
            if name not in verdicts:
                questions.append(confirm(name, edit, place))
            elif not verdicts[name]:
                message = f"This reading was refused: {edit.reason}."
                refusals.append(Issue(code="refused-reading", step=edit.step, path=edit.path, message=message))
    return questions, refusals


def _shifted(question: Question, offset: int) -> Question:
    return (
        question.model_copy(update={"edit": question.edit + offset})
        if offset and question.edit is not None
        else question
    )
