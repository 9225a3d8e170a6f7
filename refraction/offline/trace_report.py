"""Works out what a report says of one trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from refraction.history.calls import Returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt
from refraction.model.edits import describe_edit
from refraction.model.values import Json, show_value
from refraction.offline.graph import graph_of
from refraction.offline.metrics import same_calls
from refraction.offline.policy_effects import CallFinding, UntrustedValue, findings_in, untrusted_in
from refraction.offline.quality import Quality, quality_of
from refraction.offline.replay import JudgedReply, Replay
from refraction.offline.tags import PlacedIssue, Tag, placed_issues, tags
from refraction.parser import show_call

if TYPE_CHECKING:
    from refraction.api.graph import Graph

FORMAT_VERSION = 1
_MAX_ENTRIES = 120
_MAX_CHARACTERS = 40_000
_MAX_TEXT = 4_000


@dataclass(slots=True)
class TraceReport:
    """What the totals need to know of one trace. `record` adds the costlier details that a reader sees."""

    replay: Replay
    issues: list[PlacedIssue]
    tags: list[Tag]
    quality: Quality | None
    is_truth: tuple[bool, bool] | None
    """Whether it is the ground truth as written, and after an unattended repair."""
    findings: list[CallFinding]
    untrusted: list[UntrustedValue] | None

    @classmethod
    def of(cls, replay: Replay) -> "TraceReport":
        untrusted = untrusted_in(replay)
        if replay.true_plan is None and not (replay.issues or replay.edits):
            return cls(replay, [], [], quality_of(replay), None, [], untrusted)
        issues = list(placed_issues(replay))
        is_truth = None
        if (truth := replay.truth) is not None:
            gold = replay.canonical_calls(truth)
            before = same_calls(replay.canonical_calls(replay.written), gold)
            after = before if replay.status == "valid" else same_calls(replay.canonical_calls(replay.unattended), gold)
            is_truth = before, after
        return cls(replay, issues, tags(replay, issues), quality_of(replay), is_truth, findings_in(replay), untrusted)

    @property
    def is_faulty(self) -> bool:
        return self.replay.status != "valid" or bool(self.tags)

    def record(self) -> dict[str, Json]:
        replay, trace = self.replay, self.replay.trace
        marked = {one.step for one in self.findings} | {one.step for one in self.untrusted or ()}
        return {
            "format_version": FORMAT_VERSION,
            "file": trace.file,
            "line": trace.line,
            "id": trace.id,
            "request": trace.request,
            "mode": replay.mode,
            "status": replay.status,
            "repairable": None if replay.status == "valid" else replay.status != "rejected",
            "tags": [tag._asdict() for tag in self.tags],
            "issues": [
                {"code": issue.code, "severity": issue.severity, "message": issue.message}
                | {"step": step, "tool": tool, "parameter": parameter}
                for issue, step, tool, parameter in self.issues
            ],
            "edits": [
                {"kind": edit.kind, "grade": edit.grade, "text": describe_edit(edit), "reason": edit.reason}
                | {"step": None if edit.step is None or edit.step >= len(turn.result.parsed) else first + edit.step}
                for first, turn in replay.numbered_turns
                for edit in turn.result.edits
            ],
            "questions": [
                {"kind": question.kind, "id": question.id, "message": question.message}
                for turn in replay.turns
                for question in turn.result.questions
            ],
            "truth": self.is_truth and {"before": self.is_truth[0], "after": self.is_truth[1]},
            "plan": self.quality and self.quality.plan(),
            "compression": self.quality and self.quality.compression(),
            "diff": [line for turn in replay.turns for line in turn.result.diff],
            "flow": _flow(graph_of(replay)),
            "findings": [one._asdict() for one in self.findings],
            "untrusted": self.untrusted and [one._asdict() for one in self.untrusted],
            "conversation": excerpt(replay, marked),
        }


# As much of the conversation as a reader needs to judge a trace's findings


def _flow(graph: "Graph") -> dict[str, Json]:
    """The graph as a report's JSON has it. An edge starts at a call's place among the nodes, or at a name."""
    calls = {node: data for node, data in graph.nodes(data=True) if data["kind"] == "call"}
    places = {node: place for place, node in enumerate(calls)}
    nodes = [
        {"tool": data["name"], "label": data["label"], "status": data["status"]}
        | {"step": None if data["inserted"] else node}
        for node, data in calls.items()
    ]
    edges = [
        {
            "from": places.get(source, graph.nodes[source]["name"] or source),
            "source": graph.nodes[source]["kind"],
            "to": places[node],
            "edited": data["repaired"],
        }
        | {name: data[name] for name in ("kind", "key", "parameter", "untrusted")}
        | {"value": None if data["value"] is None else show_value(data["value"])}
        for node in calls
        for source, _, data in graph.in_edges(node, data=True)
    ]
    return {"nodes": nodes, "edges": edges}


def excerpt(replay: Replay, steps: set[int]) -> list[dict[str, Json]] | None:
    """The part of the conversation around these steps, or None if there are no steps or only an audit row."""
    if not steps or replay.mode == "recorded":
        return None
    entries = [*_entries(replay)]
    marked = [place for place, entry in enumerate(entries) if entry["step"] in steps]
    shown: list[dict[str, Json]] = []
    expected = 0
    for place in (*_around(marked, len(entries)), len(entries)):
        if place > expected:
            shown.append(_entry("gap", f"{place - expected:,} more"))
        shown += entries[place : place + 1]
        expected = place + 1
    return shortened(shown, min(_MAX_TEXT, fair_length([len(entry["text"]) for entry in shown], _MAX_CHARACTERS)))


def fair_length(lengths: Sequence[int], room: int) -> int:
    """The most that each text may keep, so that all fit the room and the short ones stay whole."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - place)):
            return share
        room -= length
    return max(lengths, default=0)


def shortened(entries: list[dict[str, Json]], most: int) -> list[dict[str, Json]]:
    """Cut each long text to `most` characters. It loses its middle, since a record's state often comes last."""
    half = max(most - 3, 2) // 2
    return [
        entry | {"text": f"{text[:half]} … {text[-half:]}"} if len(text := entry["text"]) > most else entry
        for entry in entries
    ]


def _around(marked: list[int], count: int) -> list[int]:
    """Choose the entries near the marked ones. More are taken from before a call than from after it."""
    kept = dict.fromkeys(marked := marked[: _MAX_ENTRIES // 2])
    for distance in range(1, _MAX_ENTRIES):
        for near in (near for place in marked for near in (place - distance, place + (distance + 2) // 3)):
            if 0 <= near < count and len(kept) < _MAX_ENTRIES:
                kept[near] = None
    return sorted(kept) if count > _MAX_ENTRIES else [*range(count)]


def _entries(replay: Replay) -> Iterator[dict[str, Json]]:
    trace, turns = replay.trace, replay.numbered_turns
    if not (trace.is_conversation and replay.mode == "steps"):
        yield from [_entry("user", trace.request)] if trace.request else ()
        for first, turn in turns:
            for step, call in enumerate(_calls(first, turn)):
                yield call
                yield from [_result(turn.returned[step], first + step)] if step in turn.returned else ()
        return
    replies = {turn.event: (first, turn) for first, turn in turns}
    earlier = {one.event: [_entry("call", show_call(call)) for call in one.result.parsed] for one in replay.earlier}
    steps = {result: first + step for first, turn in turns for step, result in turn.returned.items()}
    for place, event in enumerate(trace.events):
        if isinstance(event, Prompt):
            yield _entry(event.role, event.text)
        elif isinstance(event, Reply):
            yield from [_entry("assistant", text)] if (text := event.text) else ()
            yield from _calls(*replies[place]) if place in replies else earlier[place]
        elif isinstance(event, Returned):
            yield _result(event, steps.get(event))
        elif isinstance(event, Gap):
            yield _entry("unseen", "")


def _calls(first: int, turn: JudgedReply) -> Iterator[dict[str, Json]]:
    return (_entry("call", show_call(call), step) for step, call in enumerate(turn.result.parsed, first))


def _result(result: Returned, step: int | None) -> dict[str, Json]:
    return _entry("failure" if result.looks_failed else "result", result.text, step)


def _entry(role: str, text: str, step: int | None = None) -> dict[str, Json]:
    return {"role": role, "text": text, "step": step}
