"""The policy's rules, put to each call as it starts: on its real values, and on what has run by then."""

import dataclasses
from collections.abc import Callable
from functools import partial

from refraction.api.result import Result, live_request, run
from refraction.checker import Context
from refraction.history import PastCall
from refraction.history.calls import Returned, known_as, raised
from refraction.history.history import known_calls
from refraction.history.kept import KeptCall
from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.model.names import ToolNames
from refraction.model.questions import Question
from refraction.rules.approvals import REFUSED, waits_for_person
from refraction.rules.evaluation import HOLDING
from refraction.runtime.approving import NO_LEDGER
from refraction.runtime.decision import Workings
from refraction.runtime.execution import Outcome
from refraction.runtime.late_approvals import LateApprovals
from refraction.runtime.modes import mode_of
from refraction.runtime.preparation import Job
from refraction.runtime.resolution import real_flow
from refraction.runtime.resumption import Resumption
from refraction.runtime.tracking import Caller, Keeper, Tracking, result_of


def released(result: Result) -> Result:
    """Without the holds on calls that only wait for an earlier one's result."""
    if not any(issue.code in HOLDING and issue.severity == "error" for issue in result.issues):
        return result
    return run(dataclasses.replace(live_request(result), judged_again=True, defers_limits=True))


class LateRules:
    """There are no `workings` without a guard."""

    def __init__(self, result: Result, context: Context, resumption: Resumption, workings: Workings | None) -> None:
        policy, self._context = context.policy, dataclasses.replace(context, judged_again=False)
        self._ruled = ToolNames(name for rule in policy.rules for name in rule.tools)
        self._mode_of: Callable[[str], str] = (
            partial(mode_of, usual=workings.usual, policy=policy) if workings else lambda tool: "repair"
        )
        enforced = ToolNames(name for rule in policy.rules if rule.is_enforced for name in rule.tools)
        names = (tool.name for tool in context.catalog) if enforced.patterns else enforced
        self.tools = {name for name in names if name in enforced and self._mode_of(name) != "probe"}
        """Those whose calls a rule can block."""
        given = (
            workings.tracking if workings else Tracking(Keeper(policy), Caller(), None, context.host, context.history)
        )
        self.tracking = given.with_own_state()
        earlier = [one.outcome for one in resumption.started]
        self.approvals = LateApprovals(result, context, map(_as_step, (*earlier, *resumption.retried)), workings)
        self._unstarted = [*workings.reserved.values()] if workings else []
        self._running: dict[tuple[int, int], KeptCall] = {}
        self._ran: list[PastCall] = []
        """The calls that the messages lack."""
        if given.state is None:  # a ledger has them already
            alone = dataclasses.replace(self.tracking, keeper=Keeper(policy))
            self._ran += (alone.settle(_as_step(one), _result_of(one)) for one in earlier if policy.rules)
        elif given.messages is not None:
            self._ran += (PastCall(one.call.name, one.arguments, None, _result_of(one), policy) for one in earlier)

    def start(self, job: Job) -> str | Question:
        """Reserve a call, or say why it may not start. A question is about one that only lacks an approval."""
        tracking, call = self.tracking, job.call
        if call.name not in self._ruled and not tracking.concerns(call.name) and not self.approvals.concern(call):
            return ""
        history = (tracking.messages or known_calls(())).with_known(self._ran)
        flow = real_flow(dataclasses.replace(self._context, history=history), call, job.arguments)
        real = call.model_copy(update={"arguments": flow.steps[0].arguments})
        observed = [0] if self._mode_of(call.name) == "probe" else []
        self._unstarted = [one for one in self._unstarted if one.is_open]
        review = self.approvals.review(real)
        issues, reserved = tracking.admit(flow, [real], observed, own=self._unstarted, review=review.issues)
        errors = [] if observed else [issue for issue in issues if issue.severity == "error"]
        if errors:
            return review.question(errors) or " ".join(dict.fromkeys(map(_without_values, errors)))
        if not review.use():  # another run was quicker
            tracking.release(reserved.values())
            return self.start(job)
        if kept := reserved.get(0):
            self._unstarted = [one for one in self._unstarted if one is not kept]
            self._running[job.place, job.item] = kept
            self._ran.append(kept)
        return ""

    def finish(self, job: Job, outcome: Outcome) -> PastCall:
        reserved = self._running.pop((job.place, job.item), None)
        past = self.tracking.settle(_as_step(outcome), _result_of(outcome), reserved)
        if not reserved and self._ruled:
            self._ran.append(past)
        return past

    def close(self) -> None:
        """Give back what the guard reserved for calls that never started."""
        self.tracking.release(self._unstarted)


def _as_step(outcome: Outcome) -> Step:
    return outcome.call.model_copy(update={"arguments": outcome.arguments or {}})


def _result_of(outcome: Outcome) -> Returned:
    if outcome.status == "timed_out":
        return raised(TimeoutError())
    if outcome.status == "cancelled":
        return known_as("unknown")
    return result_of(outcome.output, outcome.error)


def _without_values(issue: Issue) -> str:
    """It is feedback, so it holds none of the real values."""
    if issue.code in ("broken-rule", REFUSED) or waits_for_person(issue) or issue.message == NO_LEDGER:
        return issue.message
    if "lookup" in issue.expected:
        return f"A rule needs the result of {issue.expected['lookup']['name']} first."
    return f"The policy's {' and '.join(issue.expected['rules']) or 'rules'} cannot be evaluated on its real values."
