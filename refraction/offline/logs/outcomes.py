"""Which of a log's results belongs to which judged call."""

from refraction.history.calls import PastCall, answer
from refraction.history.results import Returned
from refraction.model.calls import Call
from refraction.offline.logs.judged_replies import JudgedReply


class Outcomes:
    """Give it the replies of one trace in their order."""

    def __init__(self) -> None:
        self._unanswered: dict[str | None, tuple[JudgedReply, Call]] = {}

    def give(self, turn: JudgedReply, results: list[Returned]) -> list[tuple[Call, Returned]]:
        """Note the results that follow a reply. Returns each that has a call, with that call, in their order."""
        written, owners, left = turn.result.parsed, dict[Returned, tuple[JudgedReply, Call]](), results
        calls = {call.step: call for call in turn.result.calls if call.step < len(written)}
        for names in (written, calls):  # behind a guard, a result has the name of the repaired call
            waiting = {step: PastCall(names[step].name, None, calls[step].id) for step in sorted(calls)}
            left = answer([*waiting.values()], left) if left else left
            owners |= {one.returned: (turn, calls.pop(step)) for step, one in waiting.items() if one.returned}
        owners |= {late: self._unanswered.pop(late.id) for late in left if late.id in self._unanswered}
        self._unanswered |= {call.id: (turn, call) for call in calls.values() if call.id}
        answered = [(*owners[result], result) for result in results if result in owners]
        for its_turn, call, result in answered:
            its_turn.returned[call.step] = result
        return [(call, result) for _, call, result in answered]
