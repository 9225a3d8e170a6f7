"""What `untrusted: ask` would ask about in a log. It is counted whatever the policy says, to show the cost first."""

from typing import NamedTuple

from refraction.checker.origins import whereabouts
from refraction.findings.untrusted import untrusted_values
from refraction.model.names import MAX_NAME
from refraction.model.policy import Policy
from refraction.model.values import Json, show_value
from refraction.offline.graph import calls_in_context, is_told
from refraction.offline.replay import Replay
from refraction.offline.running.jobs import Tally

_TOTALS, _BY_PARAMETER = "untrusted", "untrusted parameters"
_MAX_VALUE = 200


class UntrustedValue(NamedTuple):
    step: int
    tool: str
    parameter: str
    value: str
    """As shortened JSON."""
    source: str | None
    """Where it stood, in words. None if nothing gave it."""


def untrusted_in(replay: Replay) -> list[UntrustedValue] | None:
    """None for a trace that does not show what the model was told, such as a plan or a row of the audit log."""
    if not is_told(replay):
        return None
    found = []
    for (step, _, _), (call, context) in zip(replay.calls, calls_in_context(replay), strict=True):
        if step is not None and (tool := replay.catalog.get(call.name)):
            for path, value, place in untrusted_values(context, tool, call.arguments):
                source = whereabouts(place) if place else None
                found.append(UntrustedValue(step, tool.name, str(path[0]), show_value(value, _MAX_VALUE), source))
    return found


def count(replay: Replay, found: list[UntrustedValue], tally: Tally) -> None:
    """A call counts once in all, and once for each of its parameters."""
    tally.count(_TOTALS, "conversations")
    tally.count(_TOTALS, "calls", by=len(replay.written))
    tally.count(_TOTALS, "asked_conversations", by=bool(found))
    tally.count(_TOTALS, "asked_calls", by=len({one.step for one in found}))
    calls = dict.fromkeys((one.tool[:MAX_NAME], one.parameter[:MAX_NAME], one.step) for one in found)
    for tool, parameter, _ in calls:
        tally.count(_BY_PARAMETER, tool, parameter, "calls")
    for tool, parameter in dict.fromkeys(one[:2] for one in calls):
        tally.count(_BY_PARAMETER, tool, parameter, "conversations")


def totals(tally: Tally, policy: Policy) -> Json:
    """None if the log holds no conversation."""
    if not tally.total(_TOTALS, "conversations"):
        return None
    rows: list[dict[str, Json]] = [
        {"tool": tool, "parameter": parameter}
        | {name: tally.total(_BY_PARAMETER, tool, parameter, name) for name in ("calls", "conversations")}
        for tool, parameter in sorted({key[:2] for key in tally.counts[_BY_PARAMETER]})
    ]
    names = ("conversations", "calls", "asked_conversations", "asked_calls")
    return {
        "setting": policy.untrusted,
        **{name: tally.total(_TOTALS, name) for name in names},
        "by_parameter": sorted(rows, key=lambda row: -row["calls"]),
    }
