"""Which repairs a log vouches for. A repair that merely looked likely teaches nothing: it may be our own mistake."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.offline.logs.turns import Turn
from refraction.offline.metrics import ground
from refraction.offline.replay import Replay


class Verdict(NamedTuple):
    call: Call
    turn: Turn
    edits: list[Edit]
    confirmed: bool
    """Whether the ground truth has the repaired call, or the model's next try was that call and it did not fail."""
    contradicted: bool
    """Whether there is a ground truth, and it lacks the call."""

    def trusts(self, edit: Edit) -> bool:
        return self.confirmed or edit in self.turn.confirmed or (edit.grade == "safe" and not self.contradicted)

    @property
    def is_sound(self) -> bool:
        """Whether the call is right as a whole, as far as the log can tell."""
        outcome = self.turn.returned.get(self.call.step)
        failed = self.call.status == "valid" and outcome is not None and outcome.failed
        stands = self.confirmed or (self.call.runnable and not self.contradicted and not failed)
        return stands and all(map(self.trusts, self.edits))


def verdicts(replay: Replay) -> Iterator[Verdict]:
    """One for each of `replay.calls`."""
    if replay.truth is None:
        in_truth = [False] * len(replay.calls)
    else:
        truths = {call.key for call in ground(replay.truth, replay.trace.memory)}
        in_truth = [call.key in truths for call in ground(replay.proposed, replay.trace.memory)]
    following = {id(turn): after for turn, after in zip(replay.turns, replay.turns[1:], strict=False)}
    for (_, call, turn), is_true in zip(replay.calls, in_truth, strict=True):
        edits = [edit for edit in turn.result.edits if edit.step in (call.step, None)]
        contradicted = replay.truth is not None and not is_true
        retried = bool(edits) and not contradicted and _is_retried(call, following.get(id(turn)))
        yield Verdict(call, turn, edits, is_true or retried, contradicted)


def _is_retried(call: Call, turn: Turn | None) -> bool:
    return turn is not None and any(
        (retry.status, retry.name, retry.arguments) == ("valid", call.name, call.arguments)
        and not ((outcome := turn.returned.get(retry.step)) and outcome.failed)
        for retry in turn.result.calls
    )
