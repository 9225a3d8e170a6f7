"""What changed, and how to replay it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NewType, TypeAlias, cast

from refraction.model.base import FrozenModel, fast_constructor
from refraction.model.calls import Step, new_step
from refraction.model.values import Json, Path, get_at, show_path, show_value, with_value

StepNumber = NewType("StepNumber", int)
"""How edits and results name a step. It never changes, unlike the step's place, which is its index in a sequence."""

Grade: TypeAlias = Literal["safe", "likely", "unsure"]

EditKind: TypeAlias = Literal[
    "parse",
    "rename_tool",
    "set_label",
    "set_arguments",
    "rename_argument",
    "add_argument",
    "drop_argument",
    "set_value",
    "set_reference",
    "insert_call",
    "drop_call",
    "move_call",
]


def weakest(*grades: Grade) -> Grade:
    return "unsure" if "unsure" in grades else "likely" if "likely" in grades else "safe"


class Edit(FrozenModel):
    """One difference between the input and the output. Each applies to what the edits before it left."""

    kind: EditKind
    step: int | None
    """None only for an edit of kind `parse` that concerns every call."""
    path: Path = ()
    before: Json = None
    after: Json = None
    grade: Grade
    cost: int = 0
    reason: str


_new_edit = fast_constructor(Edit)


@dataclass(slots=True, eq=False)
class Change:
    """An edit that has not passed the gate yet, and so has no grade."""

    kind: EditKind
    step: StepNumber
    path: Path = ()
    before: Json = None
    after: Json = None
    cost: int = 0
    reason: str = ""

    def as_edit(self, grade: Grade, reason: str) -> Edit:
        return _new_edit(
            {
                "kind": self.kind,
                "step": self.step,
                "path": self.path,
                "before": self.before,
                "after": self.after,
                "grade": grade,
                "cost": self.cost,
                "reason": reason,
            }
        )


def replay(steps: Sequence[Step], edits: Iterable[Edit | Change]) -> dict[StepNumber, Step]:
    """Apply edits to the input. Returns the steps by their numbers, in running order."""
    edited = cast("dict[StepNumber, Step]", dict(enumerate(steps)))
    order = [*edited]
    for edit in edits:
        if edit.kind == "parse" or edit.step is None:
            continue
        number = StepNumber(edit.step)
        if edit.kind == "insert_call":
            edited[number] = Step(**edit.after["call"])
            order.insert(edit.after["position"], number)
        elif edit.kind == "move_call":
            order.insert(edit.after, order.pop(edit.before))
        elif edit.kind == "drop_call":
            order.remove(number)
        else:
            edited[number] = apply_to_step(edited[number], edit)
    return edited if order == [*edited] else {number: edited[number] for number in order}


def apply_to_step(step: Step, edit: Edit | Change) -> Step:
    name, label, arguments = step.name, step.label, step.arguments
    if edit.kind == "rename_tool":
        name = edit.after
    elif edit.kind == "set_label":
        label = edit.after
    elif edit.kind in ("rename_argument", "drop_argument"):
        parent, old = edit.path[:-1], edit.path[-1]
        entries = get_at(arguments, parent).items()
        if edit.kind == "rename_argument":
            changed = {edit.after if key == old else key: value for key, value in entries}
        else:
            changed = {key: value for key, value in entries if key != old}
        arguments = with_value(arguments, parent, changed)
    else:
        arguments = with_value(arguments, edit.path, edit.after)
    return new_step({"name": name, "arguments": arguments, "label": label, "id": step.id})


def describe_edit(edit: Edit) -> str:
    """Describe an edit as a short imperative, with no full stop."""
    place, before, after = show_path(edit.path), show_value(edit.before), show_value(edit.after)
    match edit.kind:
        case "parse":
            return f"Read {place or 'the call'} as shown"
        case "rename_tool":
            return f"Call {edit.after} in place of {before}"
        case "set_label":
            return f"Label step {edit.step} {edit.after}"
        case "set_arguments":
            return f"Pass the arguments as {after}"
        case "rename_argument":
            return f"Pass {before} as {edit.after}"
        case "add_argument":
            return f"Add {place}={after}"
        case "drop_argument":
            return f"Drop {place}={before}"
        case "set_value" | "set_reference":
            return f"Change {place} from {before} to {after}"
        case "insert_call":
            return f"Insert a call to {edit.after['call']['name']}"
        case "drop_call":
            return f"Drop step {edit.step}"
        case "move_call":
            return f"Move step {edit.step} to position {edit.after}"
