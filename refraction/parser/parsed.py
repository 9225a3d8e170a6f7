"""What the parser hands on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.parser.faults import Note
from refraction.parser.origin import Origin
from refraction.parser.plans.notation import Links, Notation


@dataclass(slots=True)
class Parsed:
    """The calls that an input holds. It shares nothing mutable with that input."""

    steps: Sequence[Step]
    notes: Sequence[tuple[int, Note]] = ()
    """The liberties taken in reading, each with its step."""
    issues: Sequence[Issue] = ()
    """What could not be read. An error rejects its step, or every step if it names none."""
    origin: Origin = field(default=Origin(), repr=False, compare=False)
    """What `to_native` and `tool_errors` need to know of the input."""
    notation: Notation | None = field(default=None, repr=False, compare=False)
    links: Links | None = None
    """None unless the input is in a planner's notation."""
    are_parallel: bool = False
    """Whether the steps are a provider's own calls, which its client runs side by side."""
    has_prose: bool = False
    """Whether they stand in a message's text that is more than calls, and so may be an answer that shows them."""


def is_batch(steps: Sequence[Step], are_parallel: bool) -> bool:
    """Whether nobody runs these in order, so that none can read another. Ids without labels show that too."""
    return not any(step.label for step in steps) and (are_parallel or all(step.id is not None for step in steps))
