"""Repairs each call: propose, solve, apply."""

from collections.abc import Hashable, Mapping, Sequence

from refraction.api.stages.revision import Revision
from refraction.checker import Flow
from refraction.differ.editor import Editor
from refraction.model.issues import Issue
from refraction.optimizer import choices, propose, solve


def repair_calls(
    revision: Revision, flow: Flow, issues: Sequence[Issue], first_ids: Mapping[Hashable, str] | None
) -> None:
    """`first_ids` are the ids of the asks with nothing refused, if something is."""
    space = propose(flow, issues, revision.request.unreadable_steps())
    solution = solve(space.task, flow.policy, flow.context.engine)
    editor = Editor(flow.steps, space, choices(space, solution), first_ids)
    revision.add(*editor.fixes(), changes=editor.causes)
    revision.ask(editor.asker.questions)
    revision.issues += editor.asker.issues
    revision.rejected |= editor.wiring.stuck
    revision.optimal &= solution.optimal
    revision.ask_ids, revision.solved = editor.asker.ids, (space.task, solution)
