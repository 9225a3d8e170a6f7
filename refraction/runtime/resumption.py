"""What earlier executions of a sequence have started, so that nothing starts twice."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

from refraction.errors import OptionError
from refraction.model.calls import Call
from refraction.model.values import canonical
from refraction.runtime.execution import Execution, Outcome, Started
from refraction.runtime.python_values import json_view


class Resumption:
    def __init__(self, previous: Execution | None, retry: Iterable[Outcome]) -> None:
        if previous is not None and not isinstance(previous, Execution):
            raise OptionError(f"previous must be what execute returned, not a {type(previous).__name__}")
        before = previous._started if previous else ()
        again = _to_retry(retry, before)
        self._before = [one for one in before if id(one.outcome.arguments) not in again]
        retried = (one.outcome for one in before if id(one.outcome.arguments) in again)
        self.retried = (*(previous._retried if previous else ()), *retried)
        """The earlier tries of the calls that were started again."""
        self._now: list[Started] = []
        self.confirmed = set(previous._confirmed if previous else ())
        """The late repairs that were confirmed, by their questions' ids."""

    @property
    def started(self) -> tuple[Started, ...]:
        return (*self._now, *self._before)

    def note(self, outcome: Outcome, likeness: str) -> None:
        self._now.append(Started(outcome, likeness))

    def take(self, call: Call, likeness: str) -> Outcome | None:
        """The outcome that this very call had in an earlier execution. Answers can renumber inserted calls."""
        same_tool = (
            (place, one)
            for own_step in (True, False)
            for place, one in enumerate(self._before)
            if one.outcome.call.name == call.name and (one.outcome.call.step == call.step) == own_step
        )
        for place, one in same_tool:
            # An argument that is another call's output is the same object now, with whatever the tool did to it.
            if likeness == one.likeness or likeness == likeness_of(one.outcome.arguments):
                self._now.append(self._before.pop(place))
                return dataclasses.replace(one.outcome, call=call)
        return None


def likeness_of(arguments: dict[str, Any] | None) -> str:
    return hashlib.blake2b(canonical(json_view(arguments)).encode(), digest_size=16).hexdigest()


def _to_retry(retry: Iterable[Outcome], started: Iterable[Started]) -> set[int]:
    """Every copy of an outcome has the very arguments that its tool got, so these tell equal calls apart."""
    outcomes = list(retry) if isinstance(retry, Iterable) else [None]
    failed = {id(one.outcome.arguments) for one in started if one.outcome.status != "done"}
    again = {id(outcome.arguments) if isinstance(outcome, Outcome) else 0 for outcome in outcomes}
    if not again <= failed:
        raise OptionError("retry must be a list of outcomes from previous.failed; nothing was run")
    return again
