"""From what a repair found to what a mode lets run."""

from collections.abc import Collection, Mapping, Sequence

from refraction.api.request import Request
from refraction.api.result import Result, deliverable, request_of, with_request, with_statuses
from refraction.checker import Flow
from refraction.model.calls import RESULT_STEP, Call, Step, as_call
from refraction.model.issues import Issue
from refraction.model.statuses import decide
from refraction.model.values import Json, canonical
from refraction.parser.call_objects import fragments
from refraction.runtime.conversations import memory_name
from refraction.runtime.python_values import has_json_form, json_view
from refraction.runtime.resolution import UnfitError, real_arguments

_FAULT = "The call was not run, because it could not be checked. The fault is not in the call."


def echoes(steps: Sequence[Step]) -> dict[int, str]:
    """By step, why a call that the reply holds twice under one id, whole or in part, does not run the second time."""
    if len({step.id for step in steps}) == len(steps):
        return {}
    first: dict[str, int] = {}
    copies = {
        number: original
        for number, step in enumerate(steps)
        if step.id and (original := first.setdefault(canonical([step.id, step.name, step.arguments]), number)) != number
    }
    return {
        number: f"Call {number + 1} was not run: it is call {original + 1} again, under the same id."
        for number, original in (copies | fragments(steps)).items()
    }


def as_written(steps: Sequence[Step]) -> list[Call]:
    return [as_call(step, "valid", number) for number, step in enumerate(steps)]


def faulted(request: Request | None) -> Result:
    """The result that stands in for one that could not be made."""
    steps = [*request.parsed.steps] if request else []
    status, calls = decide(as_written(steps), refused=[None])
    result = Result(
        status=status,
        calls=calls,
        issues=[Issue(code="internal-error", message=_FAULT)],
        edits=[],
        questions=[],
        cost=0,
        optimal=False,
        parsed=steps,
    )
    return with_request(result, request)


def observed(result: Result) -> Result:
    """`probe`: every call that could be read runs as it was written."""
    issues = request.parsed.issues if (request := request_of(result)) else ()
    unreadable = (issue for issue in issues if issue.step is not None and issue.step < len(result.parsed))
    return with_statuses(result, decide(as_written(result.parsed), issues=unreadable), questions=[])


def unedited(result: Result, request: Request) -> Result:
    """`validate`: a call runs only if it was right as it was read."""
    if result.status == "valid":
        return result
    faulty: set[int | None] = {*request.unreadable_steps()}
    faulty |= {issue.step for issue in result.issues if issue.severity == "error"}
    faulty |= {call.step for call in result.calls if not call.runnable}
    reread = {edit.step for edit in result.edits if edit.kind == "parse"}
    refused = faulty.intersection(range(len(result.parsed)))
    at_best = "valid" if result.parsed else result.status
    decided = decide(as_written(result.parsed), repaired=reread, refused=refused, at_best=at_best)
    return with_statuses(result, decided, questions=[])


def resolved(result: Result, request: Request) -> tuple[dict[int, Json], dict[int, str]]:
    """By step, the real arguments of the calls that read only the memory, and why others cannot run yet.

    These calls may go straight to the tools, with no executor to check their real values. Nor does anything put
    unlabelled calls in order.
    """
    is_sequence = any(step.label for step in result.parsed)
    closing = () if is_sequence or RESULT_STEP in request.catalog else (RESULT_STEP,)
    notes = {call.step: f'There is no tool "{call.name}".' for call in result.calls if call.name in closing}
    if not (request.memory or request.policy.ordering or result.edits or request.policy.references):
        return {}, notes
    flow = Flow(result.calls, request)
    arguments = {}
    renewed: dict[int | str | None, int] = {}  # what the memory holds under these names is about to be replaced
    for place, (call, needs) in enumerate(zip(result.calls, flow.prerequisites(), strict=True)):
        sources = {use.source for use in flow.uses[place]}
        needs |= {renewed[source] for source in sources & renewed.keys()}
        if not is_sequence:
            renewed[memory_name(call.name)] = place
        if not call.runnable or (is_sequence and not (sources and sources <= request.memory.keys())):
            continue
        if needs and not is_sequence:
            first = result.calls[min(needs)].name
            notes[call.step] = (
                f"The call to {call.name} was not run: it must wait for {first}. Send it again after that."
            )
        elif flow.references_on:
            try:
                real = real_arguments(flow, place, request.memory)
                arguments[call.step] = json_view(real) if has_json_form(real) else real
            except UnfitError as error:
                notes[call.step] = f"The call to {call.name} was not run. {error}"
    return arguments, notes


def blocking(result: Result, request: Request, steps: Collection[int]) -> Result:
    """The result with these steps blocked too, and with everything that depends on a blocked call."""
    if not steps and result.runnable:
        return result
    refused = [call.step for call in result.calls if call.runnable and call.step in steps]
    needs = Flow(result.calls, request).prerequisites
    return with_statuses(result, decide(result.calls, refused=refused, prerequisites=needs, at_best=result.status))


def delivered(result: Result, request: Request, real: Mapping[int, Json]) -> list[Call]:
    """The calls with their references to the memory resolved."""
    is_sequence = any(step.label for step in result.parsed)
    return [
        call.model_copy(update={"arguments": real[call.step]}) if call.runnable and call.step in real else call
        for call in (deliverable(request, result.calls) if request.memory and is_sequence else result.calls)
    ]
