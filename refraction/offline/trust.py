"""Which repairs a log vouches for. A repair that merely looked likely teaches nothing: it may be our own mistake."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.offline.logs.judged_replies import JudgedReply
from refraction.offline.replay import Replay


class Verdict(NamedTuple):
    call: Call
    turn: JudgedReply
    edits: list[Edit]
    confirmed: bool
    """Whether the ground truth has the repaired call, or the model's next try was that call and it did not fail."""
    contradicted: bool
    """Whether there is a ground truth, and it lacks the call."""
    retries: list[Call]
    """The calls of the model's next reply that were valid and did not fail."""

    def trusts(self, edit: Edit) -> bool:
        return self.confirmed or edit in self.turn.confirmed or (edit.grade == "safe" and not self.contradicted)

    @property
    def is_sound(self) -> bool:
        """Whether the call is right as a whole, as far as the log can tell."""
        outcome = self.turn.returned.get(self.call.step)
        failed = self.call.status == "valid" and outcome is not None and outcome.is_amiss
        stands = self.confirmed or (self.call.runnable and not self.contradicted and not failed)
        return stands and all(map(self.trusts, self.edits))


def verdicts(replay: Replay) -> Iterator[Verdict]:
    """One for each of `replay.calls`."""
    if replay.truth is None:
        in_truth = [False] * len(replay.calls)
    else:
        truths = {call.key for call in replay.grounded(replay.truth, replay.trace.memory)}
        in_truth = [call.key in truths for call in replay.grounded(replay.proposed, replay.trace.memory)]
    following = {id(turn): after for turn, after in zip(replay.turns, replay.turns[1:], strict=False)}
    for (_, call, turn), step, is_true in zip(replay.calls, replay.proposed, in_truth, strict=True):
        edits = [edit for edit in turn.result.edits if edit.step in (call.step, None)]
        contradicted = replay.truth is not None and not is_true
        retries = [] if call.status == "valid" else _worked(following.get(id(turn)))
        retried = not contradicted and any((one.name, one.arguments) == (step.name, step.arguments) for one in retries)
        yield Verdict(call, turn, edits, is_true or retried, contradicted, retries)


def meant(replay: Replay, verdict: Verdict) -> list[Step] | None:
    """The calls that the model should have made, if the log says: the ground truth, or its try after a failure."""
    if replay.truth is not None:
        return replay.truth
    outcome = verdict.turn.returned.get(verdict.call.step)
    return [*verdict.retries] if verdict.retries and outcome and outcome.is_amiss else None


def _worked(turn: JudgedReply | None) -> list[Call]:
    if turn is None:
        return []
    failed = {step for step, outcome in turn.returned.items() if outcome.is_amiss}
    return [call for call in turn.result.calls if call.status == "valid" and call.step not in failed]
