"""The earlier tries of a call since the user's last word. All that judges repeats reads them from here."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refraction.history.calls import PastCall
from refraction.history.history import History
from refraction.model.calls import Step


class Try(NamedTuple):
    call: PastCall
    reply: int
    """How many replies ago it was made."""
    has_looked: bool
    """Whether another call has succeeded in a later reply."""
    has_changed: bool
    """Whether one that may change something has succeeded later, or beside it."""


def tries_of(
    history: History, forms: Sequence[Step], may_act: Callable[[str], bool], *, patience: int | None = None
) -> Iterator[Try]:
    """Newest first. `forms` are the ways in which the call may stand in the history.

    With `patience`, it stops after that many replies in a row in which only other calls succeeded.
    """
    has_looked = has_changed = False
    idle = 0
    for reply, calls in enumerate(history.replies_since_user()):
        same = [call for call in calls if any(call.is_same(form.name, form.arguments) for form in forms)]
        others = [call for call in calls if call not in same and call.succeeded]
        has_changed = has_changed or any(may_act(call.tool) for call in others)
        yield from (Try(call, reply, has_looked, has_changed) for call in reversed(same))
        has_looked = has_looked or bool(others)
        idle = 0 if same else idle + bool(others)
        if idle == patience:
            return
