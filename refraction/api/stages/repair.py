"""Repairs each call: propose, solve, apply."""

from collections.abc import Hashable, Mapping, Sequence

from refraction.api.stages.revision import Revision
from refraction.checker import Flow
from refraction.differ.changes import changes, confirm
from refraction.model.issues import Issue
from refraction.model.values import canonical
from refraction.optimizer import choices, propose, solve
from refraction.optimizer.grading import caution
from refraction.optimizer.workspace import confirm_id


def repair_calls(
    revision: Revision,
    flow: Flow,
    issues: Sequence[Issue],
    unreadable: set[int],
    first_ids: Mapping[Hashable, str] | None,
) -> None:
    """`first_ids` are the ids of the asks with nothing refused, if something is."""
    request, offset = revision.request, len(revision.edits)
    confirmed = {name for name, verdict in revision.verdicts.items() if verdict}
    space = propose(flow, issues, unreadable, request.mappings, revision.verdicts.keys() - confirmed)
    solution = solve(space.task, request.policy, request.engine)
    chosen = list(choices(space, solution, confirmed))
    made = changes(flow.steps, space, chosen, request.answers, request.query, first_ids)
    revision.edits += made.edits
    revision.questions += (
        question.model_copy(update={"edit": question.edit + offset})
        if offset and question.edit is not None
        else question
        for question in made.questions
    )
    revision.issues += made.issues
    revision.rejected |= made.stuck
    revision.optimal &= solution.optimal
    revision.ask_ids, revision.solved = made.ask_ids, (space.task, solution)


def confirm_readings(revision: Revision) -> None:
    """The confirms about how the text was read. A reading has no next best, so refusing one rejects its call."""
    request = revision.request
    if not request.parsed.edits:
        return
    questions, refusals = [], []
    steps = request.parsed.steps
    renamed = {edit.step: edit.after for edit in revision.edits if edit.kind == "rename_tool"}
    for place, edit in enumerate(request.parsed.edits):
        touched = range(len(steps)) if edit.step is None else [edit.step]
        tools = (request.catalog.get(renamed.get(index, steps[index].name)) for index in touched)
        if edit.grade == "unsure" or (
            edit.grade == "likely" and caution(filter(None, tools), request.policy) is not None
        ):
            name = confirm_id(("parse", place), canonical([steps[index].model_dump() for index in touched]))
            if name not in revision.verdicts:
                questions.append(confirm(name, edit, place))
            elif not revision.verdicts[name]:
                message = f"This reading was refused: {edit.reason}."
                refusals.append(Issue(code="refused-reading", step=edit.step, path=edit.path, message=message))
    revision.questions[:0] = questions
    revision.issues[:0] = refusals
    revision.rejected.update(issue.step for issue in refusals)
