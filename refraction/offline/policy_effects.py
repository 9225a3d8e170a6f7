"""Finds the calls of a log that a policy would have stopped, and counts them by what really became of them."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.findings import finding_codes
from refraction.findings.untrusted import untrusted_values
from refraction.history.origins import describe_place
from refraction.model.calls import Call
from refraction.model.issues import Issue
from refraction.model.names import MAX_NAME, ToolNames
from refraction.model.policy import Policy
from refraction.model.rules import title_of
from refraction.model.values import Json, grouped, show_value
from refraction.offline.graph import calls_in_context, shows_what_model_saw
from refraction.offline.jobs import Tally
from refraction.offline.replay import JudgedReply, Replay
from refraction.offline.replayer import Replayer
from refraction.rules.evaluation import HOLDING, RULE_CODES

_EFFECTS = ("blocked", "held", "repaired", "warned")
"""The gravest first."""
_OUTCOMES = ("succeeded", "failed", "no_result")

_ORDERING_CODES = ("missing-prerequisite", "out-of-order")
_UNTRUSTED = "untrusted-value"
_CODES = frozenset({*finding_codes(), _UNTRUSTED, *_ORDERING_CODES, *RULE_CODES, "failed-check"})
_ALL, _BY_NAME = "judged calls", "objections"
_UNNAMED = "(unnamed)"
_TOTALS, _BY_PARAMETER = "untrusted", "untrusted parameters"
_MAX_VALUE = 200


class CallFinding(NamedTuple):
    """What one rule, ordering or grounding code has against one call."""

    kind: str
    name: str
    code: str
    effect: str
    outcome: str
    step: int
    tool: str
    message: str


def findings_in(replay: Replay) -> list[CallFinding]:
    """List what the rules, the orderings and the findings have against each call of a trace."""
    found: list[CallFinding] = []
    for first, turn in replay.numbered_turns:
        issues = [issue for issue in turn.result.issues if issue.code in _CODES]
        calls = {call.step: call for call in _written_calls(turn)} if issues else {}
        for issue in issues:
            if issue.step is not None and (call := calls.get(issue.step)):
                rest = _effect(issue, call), _outcome_of(turn, call.step), first + call.step, call.name, issue.message
                found += (CallFinding(kind, name, issue.code, *rest) for kind, name in _sources(issue, call))
    return found


def _outcome_of(turn: JudgedReply, step: int) -> str:
    """What the tool made of a call. One that a guard stopped never reached it, whatever the model was told."""
    if step not in turn.returned or turn.was_stopped(step):
        return "no_result"
    return "failed" if turn.returned[step].looks_failed else "succeeded"


def _written_calls(turn: JudgedReply) -> Iterator[Call]:
    return (call for call in turn.result.calls if call.step < len(turn.result.parsed))


def _sources(issue: Issue, call: Call) -> list[tuple[str, str]]:
    """The kind and the name of each thing that raised the issue. An audit row may not say which rule it was."""
    if issue.code in finding_codes():
        return [("grounding", issue.code)]
    if issue.code == _UNTRUSTED:
        return [("untrusted", issue.code)]
    if issue.code in _ORDERING_CODES:
        return [("ordering", ordering_title(issue.expected, call.name) if issue.expected else _UNNAMED)]
    if issue.code == "failed-check":
        return [("rule", "(your checks)")]
    titles = issue.expected.get("rules") if isinstance(issue.expected, dict) else None
    return [("rule", str(title)) for title in titles or [_UNNAMED]]


def ordering_title(first: str, second: str) -> str:
    return f"{first} before {second}"


def _effect(issue: Issue, call: Call) -> str:
    if issue.severity == "warning":
        return "warned"
    if issue.code in HOLDING or (issue.code in _ORDERING_CODES and call.status != "rejected"):
        return "held"
    if issue.code == "wrong-date-format" and call.runnable:
        return "repaired"
    return "held" if call.status == "needs_input" else "blocked"


def count_findings(replay: Replay, found: list[CallFinding], tally: Tally) -> None:
    """Count each call once for every rule or code against it, with the gravest effect, and once in all."""
    against = grouped((one.step, one) for one in found)
    for first, turn in replay.numbered_turns:
        for call in _written_calls(turn):
            own, outcome = against.get(first + call.step, []), _outcome_of(turn, call.step)
            tally.count(_ALL, "calls", outcome)
            tally.count("written tools", call.name[:MAX_NAME])
            if own:
                effect = min((one.effect for one in own), key=_EFFECTS.index)
                tally.count(_ALL, effect, outcome)
                tally.count(_ALL, "enforced", by=effect in ("blocked", "held") and turn.was_stopped(call.step))
            for (kind, name), effects in grouped((one[:2], one.effect) for one in own).items():
                tally.count(_BY_NAME, kind, name, min(effects, key=_EFFECTS.index), outcome)


def policy_totals(tally: Tally, replayer: Replayer) -> Json:
    """The report's `policy`, or None if no policy was replayed and no audit row has a rule's or a finding's issue."""
    seen = sorted({(key[0], key[1]) for key in tally.counts[_BY_NAME]})
    if not replayer.with_history and all(kind == "ordering" for kind, _ in seen):
        return None

    def effects(table: str, *key: str) -> dict[str, Json]:
        return {effect: {end: tally.total(table, *key, effect, end) for end in _OUTCOMES} for effect in _EFFECTS}

    stated = _stated(replayer.policy)
    named = [*stated, *(one for one in seen if one[0] in ("rule", "ordering") and one not in stated)]
    rules = []
    for kind, name in named:
        tools, message = stated.get((kind, name), ([], ""))
        judged, written = ToolNames(tools), tally.counts["written tools"]
        calls = sum(count for (tool,), count in written.items() if tool in judged) if tools else None
        about = {"kind": kind, "name": name, "tools": tools, "message": message, "calls": calls}
        rules.append(about | effects(_BY_NAME, kind, name))
    return {
        "calls": {end: tally.total(_ALL, "calls", end) for end in _OUTCOMES},
        **effects(_ALL),
        "enforced": tally.total(_ALL, "enforced"),
        "rules": rules,
        "grounding": [{"code": code} | effects(_BY_NAME, "grounding", code) for code in finding_codes()],
    }


def _stated(policy: Policy) -> dict[tuple[str, str], tuple[list[str], str]]:
    """The tools and the message of each rule and ordering. Rules that share a name are one."""
    titled = grouped((title_of(rule, number), rule) for number, rule in enumerate(policy.rules))
    stated = {
        ("rule", title): (
            [*dict.fromkeys(tool for rule in rules for tool in rule.tools)],
            " ".join(dict.fromkeys(rule.message or rule.require for rule in rules)),
        )
        for title, rules in titled.items()
    }
    return stated | {("ordering", ordering_title(first, then)): ([then], "") for first, then in policy.ordering}


# What `untrusted: ask` would ask about. It is counted whatever the policy says, to show the cost first.


class UntrustedValue(NamedTuple):
    step: int
    tool: str
    parameter: str
    value: str
    """As shortened JSON."""
    source: str | None
    """Where it stood, in words. None if nothing gave it."""


def untrusted_in(replay: Replay) -> list[UntrustedValue] | None:
    """List a trace's untrusted values, or return None if it does not show what the model saw."""
    if not shows_what_model_saw(replay):
        return None
    found = []
    for (step, _, _), (call, context) in zip(replay.calls, calls_in_context(replay), strict=True):
        if step is not None and (tool := replay.catalog.get(call.name)):
            for path, value, place in untrusted_values(context, tool, call.arguments):
                source = describe_place(place) if place else None
                found.append(UntrustedValue(step, tool.name, str(path[0]), show_value(value, _MAX_VALUE), source))
    return found


def count_untrusted(replay: Replay, found: list[UntrustedValue], tally: Tally) -> None:
    """Count each call with an untrusted value once in all, and once for each such parameter."""
    tally.count(_TOTALS, "conversations")
    tally.count(_TOTALS, "calls", by=len(replay.written))
    tally.count(_TOTALS, "asked_conversations", by=bool(found))
    tally.count(_TOTALS, "asked_calls", by=len({one.step for one in found}))
    calls = dict.fromkeys((one.tool[:MAX_NAME], one.parameter[:MAX_NAME], one.step) for one in found)
    for tool, parameter, _ in calls:
        tally.count(_BY_PARAMETER, tool, parameter, "calls")
    for tool, parameter in dict.fromkeys(one[:2] for one in calls):
        tally.count(_BY_PARAMETER, tool, parameter, "conversations")


def untrusted_totals(tally: Tally, policy: Policy) -> Json:
    """The report's `untrusted`, or None if the log holds no conversation."""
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
