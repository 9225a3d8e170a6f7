"""From what a repair found to what a mode lets run."""

from collections.abc import Collection, Mapping, Sequence

from refraction.api.pipeline import unreadable_steps
from refraction.api.request import Request
from refraction.api.result import Result
from refraction.checker import Flow
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.issues import Issue
from refraction.runtime.dependencies import prerequisites

_FAULT = "The call was not run, because it could not be checked. The fault is not in the call."


def is_batch(steps: Sequence[Step]) -> bool:
    """Whether these are a provider's parallel calls, which no one runs in order or resolves references in."""
    return all(step.id is not None and step.label is None for step in steps)


def as_written(steps: Sequence[Step], status: Status, blocked: Collection[int | None] = ()) -> list[Call]:
    return [
        Call(**dict(step), status="rejected" if number in blocked else status, step=number)
        for number, step in enumerate(steps)
    ]


def faulted(request: Request | None) -> Result:
    """The result that stands in for one that could not be made."""
    steps = [*request.parsed.steps] if request else []
    result = Result(
        status="rejected",
        calls=as_written(steps, "rejected"),
        issues=[Issue(code="internal-error", message=_FAULT)],
        edits=[],
        questions=[],
        cost=0,
        optimal=False,
        parsed=steps,
    )
    result._request = request
    return result


def observed(result: Result) -> Result:
    """`probe`: every call that could be read runs as it was written."""
    issues = result._request.parsed.issues if result._request else ()
    calls = as_written(result.parsed, "valid", {issue.step for issue in issues if issue.severity == "error"})
    return result.model_copy(update={"calls": calls, "status": worst(call.status for call in calls), "questions": []})


def unedited(result: Result, request: Request) -> Result:
    """`validate`: a call runs only if it was right as it was read."""
    if result.status == "valid":
        return result
    faulty: set[int | None] = {*unreadable_steps(request)}
    faulty |= {issue.step for issue in result.issues if issue.severity == "error"}
    faulty |= {call.step for call in result.calls if not call.runnable}
    reread = {edit.step for edit in result.edits if edit.kind == "parse"}
    calls = [
        call.model_copy(update={"status": "repaired"}) if call.runnable and reread & {None, call.step} else call
        for call in as_written(result.parsed, "valid", faulty)
    ]
    status = worst(call.status for call in calls) if calls else result.status
    return result.model_copy(update={"calls": calls, "status": status, "questions": []})


def held_back(result: Result, request: Request, called: Collection[str]) -> dict[int, str]:
    """The calls of a batch that would run side by side with one that the policy puts before them."""
    if not request.policy.ordering or not is_batch(result.parsed):
        return {}
    calls = result.calls
    return {
        call.step: f"{call.name} was not run: it must wait for {calls[min(needs)].name}. Send it again after that."
        for call, needs in zip(calls, _needs(result, request, called), strict=True)
        if call.runnable and needs
    }


def blocking(result: Result, request: Request, steps: Mapping[int, str], called: Collection[str]) -> Result:
    """The result with these steps blocked too, and with everything that depends on a blocked call."""
    if not steps and result.runnable:
        return result
    calls: list[Call] = []
    for call, needs in zip(result.calls, _needs(result, request, called), strict=True):
        blocked = call.runnable and (call.step in steps or not all(calls[place].runnable for place in needs))
        calls.append(call.model_copy(update={"status": "rejected"}) if blocked else call)
    return result.model_copy(update={"calls": calls, "status": worst((result.status, *(c.status for c in calls)))})


def _needs(result: Result, request: Request, called: Collection[str]) -> list[set[int]]:
    return prerequisites(Flow(result.calls, request.catalog, request.memory, request.policy), called)
