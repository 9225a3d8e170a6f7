"""Repairs each call: propose, solve, apply."""

from refraction.api.stages.revision import Revision
from refraction.checker import Flow
from refraction.differ.editor import Editor
from refraction.gate.signals import is_doubtful
from refraction.model.issues import Issue, any_error
from refraction.optimizer.candidates.tools import nearest_tools
from refraction.optimizer.choosing import choices
from refraction.optimizer.proposal import propose
from refraction.optimizer.solving import solve
from refraction.optimizer.workspace import Workspace


def repair_calls(revision: Revision, flow: Flow, issues: list[Issue]) -> None:
    if not any_error(issues):
        return
    first_ids = revision.first.ask_ids if revision.first and revision.refused else None
    space = propose(flow, issues, revision.request.unreadable_steps())
    solution = solve(space.task, flow.policy, flow.context.engine)
    editor = Editor(flow.steps, space, choices(space, solution), first_ids)
    revision.add(*editor.fixes(), changes=editor.causes)
    revision.ask(editor.asker.questions)
    if space.tools:
        revision.issues = [_with_nearest(issue, space) for issue in revision.issues]
    revision.issues += editor.asker.issues
    revision.rejected |= editor.wiring.stuck
    revision.optimal &= solution.optimal
    revision.ask_ids, revision.solved = editor.asker.ids, (space.task, solution)


def _with_nearest(issue: Issue, space: Workspace) -> Issue:
    """Where no tool is surely the one that was meant, the model is better placed to choose."""
    if issue.code != "unknown-tool" or issue.step not in space.tools:
        return issue
    if any(not is_doubtful(option.move.signals) for option in space.tools[issue.step]):
        return issue
    return issue.model_copy(update={"expected": nearest_tools(space, space.flow.steps[issue.step])})
