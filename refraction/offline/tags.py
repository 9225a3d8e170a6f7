"""Tags what went wrong in a trace, in the terms of NESTFUL's error analysis."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from refraction.findings import finding_codes
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.issues import Issue
from refraction.offline.metrics import CanonicalCall
from refraction.offline.replay import Replay
from refraction.rules.evaluation import RULE_CODES

_BY_CODE = {
    "unknown-tool": "made_up_api",
    "unknown-argument": "made_up_parameter",
    "missing-argument": "missing_parameter",
    "unknown-key": "made_up_assignment",
    "unknown-label": "missing_memory",
    "forward-reference": "missing_memory",
    "malformed-reference": "wrong_assignment",
    "record-as-text": "wrong_assignment",
    "ambiguous-index": "wrong_assignment",
    "wrong-type": "wrong_assignment",
    "not-in-enum": "wrong_assignment",
    "invalid-value": "wrong_assignment",
    "unreadable": "unreadable",
    "truncated": "unreadable",
    "ambiguous": "unreadable",
    "duplicate-key": "unreadable",
    "swallowed-argument": "unreadable",
    "untrusted-value": "untrusted",
    **dict.fromkeys(finding_codes(), "ungrounded"),
    **dict.fromkeys((*RULE_CODES, "failed-check", "approval-refused"), "against_rule"),
}
_BY_EDIT = {
    "rename_argument": "made_up_parameter",
    "drop_argument": "made_up_parameter",
    "add_argument": "missing_parameter",
    "set_value": "wrong_assignment",
}


class Tag(NamedTuple):
    tag: str
    step: int | None
    tool: str | None
    parameter: str | None = None


class PlacedIssue(NamedTuple):
    """An issue with its step in the whole trace, and the tool and parameter that were meant, if known."""

    issue: Issue
    step: int | None
    tool: str | None
    parameter: str | None


def placed_issues(replay: Replay) -> Iterator[PlacedIssue]:
    for first, turn in replay.numbered_turns:
        result = turn.result
        if not result.issues:
            continue
        tools = {call.step: call.name for call in result.calls}
        renamed = {(edit.step, edit.path): edit.after for edit in result.edits if edit.kind == "rename_argument"}
        for issue in result.issues:
            if issue.step is None:
                yield PlacedIssue(issue, None, None, None)
                continue
            parameter = renamed.get((issue.step, issue.path[:1]), issue.path[0]) if issue.path else None
            step = first + issue.step if issue.step < len(result.parsed) else None
            yield PlacedIssue(issue, step, tools.get(issue.step) or None, None if parameter is None else str(parameter))


def tags(replay: Replay, issues: list[PlacedIssue]) -> list[Tag]:
    """The trace's tags: those that the catalog shows, and then those that only the ground truth does."""
    listed = [
        Tag(_BY_CODE.get(issue.code, "other"), step, tool, parameter)
        for issue, step, tool, parameter in issues
        if issue.severity == "error"
    ]
    listed += _from_edits(replay) if replay.edits else ()
    # A misspelt parameter is one mistake, though its real name is missing as well.
    misnamed = {tag[1:] for tag in listed if tag.tag == "made_up_parameter"}
    listed = [tag for tag in listed if tag.tag != "missing_parameter" or tag[1:] not in misnamed]
    if replay.truth is not None:
        explained = {(tag.step, tag.parameter) for tag in listed if tag.parameter}
        listed += (tag for tag in _against_truth(replay) if (tag.step, tag.parameter) not in explained)
    return list(dict.fromkeys(listed))


def _from_edits(replay: Replay) -> Iterator[Tag]:
    """Tag the faults that have no issue: the form of a call, and the arguments of a misnamed tool."""
    for first, turn in replay.numbered_turns:
        edits = turn.result.edits
        tools = {call.step: call.name for call in turn.result.calls} if edits else {}
        renamed = {edit.step for edit in edits if edit.kind == "rename_tool"}
        for edit in edits:
            if edit.step is None:
                yield Tag("loose_form", None, None)
            elif edit.kind == "parse":
                yield Tag("loose_form", first + edit.step, tools.get(edit.step))
            elif edit.step in renamed and edit.kind in _BY_EDIT and edit.path:
                parameter = edit.after if edit.kind == "rename_argument" and len(edit.path) == 1 else edit.path[0]
                yield Tag(_BY_EDIT[edit.kind], first + edit.step, tools.get(edit.step), str(parameter))


def _against_truth(replay: Replay) -> Iterator[Tag]:
    """Tag the differences from the ground truth. The repaired calls are compared, so no mistake counts twice."""
    numbers = [number for number, _, _ in replay.calls]
    calls = replay.canonical_calls(_with_meant_tools(replay), replay.trace.memory)
    ours = [(n, call) for n, call in zip(numbers, calls, strict=True) if n is not None and call.name != RESULT_STEP]
    truths = [
        call for call in replay.canonical_calls(replay.truth or (), replay.trace.memory) if call.name != RESULT_STEP
    ]
    wanted = {call.name for call in truths}
    waiting: dict[str, list[CanonicalCall]] = {}
    for truth in truths:
        waiting.setdefault(truth.name, []).append(truth)
    unpaired = []
    for number, call in ours:
        if call in waiting.get(call.name, ()):
            waiting[call.name].remove(call)
        else:
            unpaired.append((number, call))
    for number, call in unpaired:
        if rivals := waiting.get(call.name):
            truth = max(rivals, key=lambda rival: len(rival.arguments.items() & call.arguments.items()))
            rivals.remove(truth)
            yield from _argument_tags(number, call, truth)
        elif call.name in replay.catalog:
            yield Tag("bad_repeat" if call.name in wanted else "new_call", number, call.name)
    yield from (Tag("missing_call", None, truth.name) for rivals in waiting.values() for truth in rivals)


def _with_meant_tools(replay: Replay) -> list[Step]:
    """The calls, with each made-up tool taken for the truth's tool at its place, if that one is missing."""
    steps = [*replay.proposed]
    if all(step.name in replay.catalog for step in steps):
        return steps
    truth = replay.truth or ()
    missing = Counter(step.name for step in truth) - Counter(step.name for step in steps)
    for place, (step, meant) in enumerate(zip(steps, truth, strict=False)):
        if step.name and step.name not in replay.catalog and missing[meant.name] > 0:
            missing[meant.name] -= 1
            steps[place] = step.model_copy(update={"name": meant.name})
    return steps


def _argument_tags(number: int, call: CanonicalCall, truth: CanonicalCall) -> Iterator[Tag]:
    for name in {**truth.arguments, **call.arguments}:
        if name not in call.arguments:
            yield Tag("missing_parameter", number, call.name, name)
        elif name not in truth.arguments:
            yield Tag("new_parameter", number, call.name, name)
        elif call.arguments[name] != truth.arguments[name]:
            yield Tag("wrong_assignment", number, call.name, name)
