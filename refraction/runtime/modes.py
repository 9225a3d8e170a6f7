"""Turns the result of a repair into the calls that may run, by the mode of the guard and of each tool."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, get_args

from refraction.api.request import Request
from refraction.api.result import Result, deliverable, request_of, with_request, with_statuses
from refraction.checker import Flow
from refraction.model.calls import RESULT_STEP, Call, Step, as_call
from refraction.model.issues import Issue
from refraction.model.policy import Mode, Policy
from refraction.model.statuses import decide
from refraction.model.values import Json, canonical
from refraction.parser.call_objects import fragments
from refraction.runtime.arguments import UnfitError, has_json_form, json_view, real_arguments
from refraction.runtime.conversations import memory_name


class Enforced(NamedTuple):
    """A result with the modes applied."""

    mode: Mode
    """Of the calls' modes, the one that does most."""
    result: Result
    """With the statuses that the modes give its calls."""
    real: dict[int, Json]
    """By step, the arguments with the memory's values in them."""
    notes: dict[int, str]
    """By step, why the guard itself blocks a call."""


def mode_of(tool: str, usual: Mode, policy: Policy) -> Mode:
    """Return a tool's own mode, or else the guard's."""
    return policy.for_tool(tool).mode or usual


def only_observes(usual: Mode, policy: Policy) -> bool:
    """Whether the guard and all its tools are in `probe`."""
    return usual == "probe" and all(one.mode in (None, "probe") for one in policy.tools.values())


def modes_of(result: Result, usual: Mode, policy: Policy) -> dict[int, Mode]:
    """Return each call's mode, by step. A misspelt call has the mode of the tool that it seems to mean."""
    written = (call for call in result.calls if call.step < len(result.parsed))
    return {call.step: mode_of(call.name, usual, policy) for call in written}


def strongest_mode(modes: Mapping[int, Mode], usual: Mode) -> Mode:
    """Return the mode that does most."""
    return max(modes.values(), key=get_args(Mode).index, default=usual)


def enforce(result: Result, request: Request, usual: Mode, duplicates: Mapping[int, str]) -> Enforced:
    """Apply the modes to a result, resolve its references to the memory, and block the calls that cannot run yet."""
    modes = modes_of(result, usual, request.policy) if request.policy.tools else {}
    mode, enforced = strongest_mode(modes, usual), in_modes(result, request, modes, usual)
    if mode == "probe":
        return Enforced(mode, enforced, {}, {})
    real, notes = resolved(enforced, request)
    notes = _unless_probed(notes | dict(duplicates), modes)
    return Enforced(mode, blocking(enforced, request, notes), real, notes)


def in_modes(result: Result, request: Request | None, modes: Mapping[int, Mode], usual: Mode) -> Result:
    """Give each call the status that its own mode leaves it. There is no `request` after a fault."""
    mode = strongest_mode(modes, usual)
    whole = _in_mode(result, request, mode)
    others: dict[int, Call] = {}
    for other in set(modes.values()) - {mode}:
        others |= {call.step: call for call in _in_mode(result, request, other).calls if modes.get(call.step) == other}
    if not others:
        return whole
    calls = [others.get(call.step, call) for call in whole.calls]
    return with_statuses(whole, decide(calls))


def _in_mode(result: Result, request: Request | None, mode: Mode) -> Result:
    if mode == "probe":
        return observed(result)
    return unedited(result, request) if mode == "validate" and request else result


def _unless_probed(notes: Mapping[int, str], modes: Mapping[int, Mode]) -> dict[int, str]:
    return {step: note for step, note in notes.items() if modes.get(step) != "probe"}


_FAULT = "The call was not run, because it could not be checked. The fault is not in the call."


def duplicates(steps: Sequence[Step]) -> dict[int, str]:
    """Find the calls that the reply holds twice under one id, whole or in part. Returns their feedback, by step."""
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
    """Return a result that rejects every call, for a check that has raised."""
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
    """Apply `probe`: every call that could be read runs as it was written."""
    issues = request.parsed.issues if (request := request_of(result)) else ()
    unreadable = (issue for issue in issues if issue.step is not None and issue.step < len(result.parsed))
    return with_statuses(result, decide(as_written(result.parsed), issues=unreadable), questions=[])


def unedited(result: Result, request: Request) -> Result:
    """Apply `validate`: a call runs only if it was right as it was read."""
    if result.status == "valid":
        return result
    faulty: set[int | None] = {*request.parsed.unreadable_steps()}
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
    """Return the result with these steps blocked too, and every call that depends on a blocked one."""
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
