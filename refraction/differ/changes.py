"""A solved task as edits and questions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from refraction.differ.asking import Asker
from refraction.differ.drafts import Draft
from refraction.differ.editor import draft_edits
from refraction.differ.wiring import Wiring
from refraction.differ.wording import describe
from refraction.model.calls import Step
from refraction.model.edits import Edit, weakest
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.optimizer.moves import Bind, Choice, Read
from refraction.optimizer.workspace import Workspace


@dataclass(slots=True)
class Changes:
    edits: list[Edit]
    questions: list[Question]
    """A confirm's `edit` counts from the first of these edits."""
    issues: list[Issue]
    stuck: set[int]
    ask_ids: dict[Hashable, str]


def changes(
    written: Sequence[Step],
    space: Workspace,
    choices: Sequence[Choice],
    answers: Mapping[str, Json],
    query: str | None,
    first_ids: Mapping[Hashable, str] | None = None,
) -> Changes:
    wiring = Wiring(space.flow, choices)
    asker = Asker(space, wiring, answers, query, first_ids)
    drafts = draft_edits(written, space, choices, wiring, asker)
    _attach_silent(drafts, choices, wiring)
    edits: list[Edit] = []
    confirms: list[Question] = []
    charged: set[int] = set()
    held: dict[str, list[int]] = {}
    for draft in drafts:
        fresh = list({id(choice): choice for choice in draft.choices if id(choice) not in charged}.values())
        charged.update(map(id, fresh))
        reasons = dict.fromkeys(choice.reason for choice in draft.choices if choice.reason)
        edit = Edit(
            kind=draft.kind,
            step=draft.step,
            path=draft.path,
            before=draft.before,
            after=draft.after,
            grade=weakest(*(choice.grade for choice in draft.choices)),
            cost=sum(choice.cost for choice in fresh),
            reason=draft.reason or "; ".join(reasons),
        )
        for choice in draft.choices:
            if choice.confirm and not _is_held(
                choice, draft.step, steps := held.setdefault(choice.confirm, []), wiring
            ):
                confirms.append(
                    confirm(f"{choice.confirm}_{draft.step}" if steps else choice.confirm, edit, len(edits))
                )
                steps.append(draft.step)
        edits.append(edit)
    return Changes(edits, [*confirms, *asker.questions], asker.issues, wiring.stuck, asker.ids)


def confirm(name: str, edit: Edit, place: int) -> Question:
    message = f"{describe(edit)}? ({edit.reason})"
    return Question(kind="confirm", id=name, message=message, step=edit.step, path=edit.path, edit=place)


def _is_held(choice: Choice, step: int, held: list[int], wiring: Wiring) -> bool:
    """Whether a choice's confirms already stop a step: one on the step itself, or on a producer that it reads."""
    if not held or not isinstance(choice.move, Bind):
        return held[-1:] == [step]
    return held[-1] == step or (held[0] == wiring.number(choice.move.source) and wiring.depends(step, held[0]))


def _attach_silent(drafts: list[Draft], choices: Sequence[Choice], wiring: Wiring) -> None:
    """A choice can get its way through another's edit, such as a new label. Its cost and doubt go to that edit."""
    owners = {id(choice): draft for draft in reversed(drafts) for choice in draft.choices}
    silent = [choice for choice in choices if id(choice) not in owners and (choice.cost or choice.confirm)]
    for choice in silent if drafts else ():
        causes = wiring.reads.get(choice.move.use, (None, []))[1] if isinstance(choice.move, Read) else []
        related = [*causes, *wiring.relabelled.values()]
        next((owners[id(cause)] for cause in related if id(cause) in owners), drafts[0]).choices.append(choice)
