"""Which result fed which argument: by a reference, or because the model copied the value."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog.shape import ValueShape
from refraction.errors import UnresolvedError
from refraction.model.memory import look_up
from refraction.model.references import show_keys
from refraction.model.values import Json, Path
from refraction.offline.metrics import link_calls, references_in, whole_reference_in
from refraction.offline.replay import Replay


class Feed(NamedTuple):
    source: int | str
    """A place in `Replay.calls`, or a name from outside the trace."""
    keys: Path
    target: int
    parameter: str
    whole: bool
    """Whether the value is the whole argument."""

    @property
    def key(self) -> str:
        return show_keys(self.keys)


def feeds(replay: Replay) -> Iterator[Feed]:
    asks = [question.id for turn in replay.turns for question in turn.result.questions if question.kind == "ask"]
    seen: dict[Json, tuple[int, Path]] = {}
    for target, call in enumerate(link_calls(replay.labelled, [*replay.trace.memory, *asks])):
        for parameter, value in call.arguments.items():
            for found in references_in(value):
                yield Feed(found.source, found.keys, target, parameter, whole_reference_in(value) is not None)
            if _is_distinctive(value) and value in seen and not replay.trace.says(value):
                yield Feed(*seen[value], target, parameter, True)
        _, made, turn = replay.calls[target]
        if (outcome := turn.returned.get(made.step)) and not outcome.is_amiss:
            # A result that only repeats its call's argument is not where the value came from.
            echoed = [*made.arguments.values()]
            seen |= {value: (target, keys) for value, keys in _values(outcome.value).items() if value not in echoed}


def _values(result: Json) -> dict[Json, Path]:
    """Each with its shallowest key. An item of a list is the model's choice, which no mapping can make for it."""
    values: dict[Json, Path] = {}
    for field in ValueShape(result).fields:
        try:
            value = look_up(result, field.keys)
        except UnresolvedError:
            continue
        if _is_distinctive(value):
            values.setdefault(value, field.keys)
    return values


def _is_distinctive(value: Json) -> bool:
    """Small numbers and short words are equal by chance."""
    return type(value) in (str, int, float) and len(str(value)) >= 4
