"""From a result to what may run, where each tool can have a mode of its own."""

from collections.abc import Mapping
from typing import NamedTuple, get_args

from refraction.api.request import Request
from refraction.api.result import Result, with_statuses
from refraction.model.calls import Call
from refraction.model.policy import Mode, Policy
from refraction.model.statuses import decide
from refraction.model.values import Json
from refraction.runtime import enforcement


class Enforced(NamedTuple):
    mode: Mode
    """Of the calls' modes, the one that does most."""
    result: Result
    """With the statuses that the modes give its calls."""
    real: dict[int, Json]
    """By step, the arguments with the memory's values in them."""
    notes: dict[int, str]
    """By step, why the guard itself blocks a call."""


def mode_of(tool: str, usual: Mode, policy: Policy) -> Mode:
    return policy.for_tool(tool).mode or usual


def only_observes(usual: Mode, policy: Policy) -> bool:
    return usual == "probe" and all(one.mode in (None, "probe") for one in policy.tools.values())


def modes_of(result: Result, usual: Mode, policy: Policy) -> dict[int, Mode]:
    """By step. A misspelt call has the mode of the tool that it seems to mean."""
    written = (call for call in result.calls if call.step < len(result.parsed))
    return {call.step: mode_of(call.name, usual, policy) for call in written}


def leading(modes: Mapping[int, Mode], usual: Mode) -> Mode:
    """The mode that does most."""
    return max(modes.values(), key=get_args(Mode).index, default=usual)


def enforce(result: Result, request: Request, usual: Mode, echoes: Mapping[int, str]) -> Enforced:
    modes = modes_of(result, usual, request.policy) if request.policy.tools else {}
    mode, enforced = leading(modes, usual), in_modes(result, request, modes, usual)
    if mode == "probe":
        return Enforced(mode, enforced, {}, {})
    real, notes = enforcement.resolved(enforced, request)
    notes = _unless_probed(notes | dict(echoes), modes)
    return Enforced(mode, enforcement.blocking(enforced, request, notes), real, notes)


def in_modes(result: Result, request: Request | None, modes: Mapping[int, Mode], usual: Mode) -> Result:
    """Each call as its own mode leaves it. There is no `request` after a fault."""
    mode = leading(modes, usual)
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
        return enforcement.observed(result)
    return enforcement.unedited(result, request) if mode == "validate" and request else result


def _unless_probed(notes: Mapping[int, str], modes: Mapping[int, Mode]) -> dict[int, str]:
    return {step: note for step, note in notes.items() if modes.get(step) != "probe"}
