"""The job behind `refraction analyze`: a report on each trace, and the totals."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from refraction.model.calls import STATUSES
from refraction.model.names import MAX_NAME
from refraction.model.values import Json
from refraction.offline import metrics, quality
from refraction.offline.jobs import BAD_ROWS, UNCHECKED, LogJob, Tally, count_unchecked
from refraction.offline.logs.rows import LogRow
from refraction.offline.policy_effects import count_findings, count_untrusted, policy_totals, untrusted_totals
from refraction.offline.replay import Replay
from refraction.offline.replayer import Replayer
from refraction.offline.trace_report import FORMAT_VERSION, TraceReport

STAGES = ("before", "after", "confirmed")
"""As written, after the repairs that run unattended, and with every confirm accepted."""

_KINDS = _STOPPED, _FAULTY, _WARNED, _SOUND = "stopped traces", "faulty traces", "warned traces", "sound traces"
"""In the order in which they get the report's room."""


@dataclass(frozen=True)
class Analysis(LogJob):
    replayer: Replayer
    cases: int = 1000
    """How many traces the report shows."""
    every_trace: bool = False
    """Whether each trace gives a line of output."""

    @property
    def room(self) -> Mapping[str, int]:
        return dict.fromkeys(_KINDS, self.cases)

    def identity(self) -> Json:
        return [self.replayer.identity(), self.cases, self.every_trace]

    def add(self, row: LogRow, tally: Tally) -> None:
        if (replay := self.replayer(row)) is None:
            tally.count("rows", "skipped")
        else:
            self.add_report(TraceReport.of(replay), tally)

    def add_report(self, trace_report: TraceReport, tally: Tally, **more: Json) -> None:
        kind = _kind(trace_report)
        if self.every_trace or tally.has_room(kind):
            record = trace_report.record() | more
            tally.keep(kind, record)
            if self.every_trace:
                tally.lines.append(json.dumps(record))
        _count(trace_report, tally)
        if trace_report.untrusted is not None:
            count_untrusted(trace_report.replay, trace_report.untrusted, tally)
        if self.replayer.with_history or trace_report.replay.mode == "recorded":
            count_findings(trace_report.replay, trace_report.findings, tally)

    def bad_row_lines(self, bad_row: Json) -> Iterable[str]:
        return [json.dumps({"format_version": FORMAT_VERSION, **bad_row})] if self.every_trace else []

    def report(self, tally: Tally) -> dict[str, Json]:
        """The totals, and as many traces as there is room for. Faulty ones get the room first."""
        traces = [trace for kind in _KINDS for trace in tally.samples[kind]][: self.cases]
        files = {file: place for place, file in enumerate(dict.fromkeys(trace["file"] for trace in traces))}
        return {
            "format_version": FORMAT_VERSION,
            "totals": _totals(tally)
            | {
                "policy": policy_totals(tally, self.replayer),
                "untrusted": untrusted_totals(tally, self.replayer.policy),
            },
            "bad_rows": tally.samples[BAD_ROWS],
            "traces": sorted(traces, key=lambda trace: (files[trace["file"]], trace["line"])),
        }


def _kind(trace_report: TraceReport) -> str:
    if trace_report.findings and any(one.effect != "warned" for one in trace_report.findings):
        return _STOPPED
    return _FAULTY if trace_report.is_faulty else _WARNED if trace_report.findings or trace_report.untrusted else _SOUND


def _count(trace_report: TraceReport, tally: Tally) -> None:
    replay = trace_report.replay
    tally.count("status", replay.status)
    tally.count("modes", replay.mode)
    count_unchecked(replay.trace, tally)
    for edit in replay.edits:
        tally.count("edits", edit.grade)
    if trace_report.is_faulty:
        tally.count("rows", "faulty")
    if not replay.calls:
        tally.count("rows", "without calls")
    for _, call, _ in replay.calls:
        if call.name:
            tally.count("tools", call.name[:MAX_NAME], "calls")
    if trace_report.quality:
        trace_report.quality.count(tally)
    if trace_report.tags or trace_report.issues:
        _count_faults(trace_report, tally)
    if replay.true_plan is not None:
        _count_truth(replay, tally)


def _count_faults(trace_report: TraceReport, tally: Tally) -> None:
    for tool, _ in dict.fromkeys((tag.tool, tag.step) for tag in trace_report.tags if tag.step is not None):
        if tool:
            tally.count("tools", tool[:MAX_NAME], "faulty")
    for tag in trace_report.tags:
        tally.count("tags", tag.tag)
        if tag.tool and tag.parameter:
            tally.count("parameters", tag.tool[:MAX_NAME], tag.parameter[:MAX_NAME], tag.tag)
    for issue in trace_report.replay.issues:
        tally.count("issues", issue.code[:MAX_NAME], issue.severity)


def _count_truth(replay: Replay, tally: Tally) -> None:
    truth, calls = replay.canonical_calls(replay.truth or ()), replay.canonical_calls(replay.written)
    counts, full = metrics.compare(calls, truth), []
    later = (None, None) if replay.status == "valid" else (replay.unattended, replay.proposed)
    for stage, steps in zip(STAGES, (None, *later), strict=True):
        if steps is not None and (changed := replay.canonical_calls(steps)) != calls:
            counts = metrics.compare(calls := changed, truth)
        full.append(counts["full"])
        for name, count in counts.items():
            tally.count(stage, name, by=count)
    if full[0] != full[1]:
        tally.count("changes", "fixed" if full[1] else "spoiled")


def _totals(tally: Tally) -> dict[str, Json]:
    tools = sorted({key[0] for key in tally.counts["tools"]})
    by_tool = [
        {"tool": tool, "calls": tally.total("tools", tool, "calls"), "faulty": tally.total("tools", tool, "faulty")}
        for tool in tools
    ]
    parameters: dict[tuple[str, str], dict[str, int]] = {}
    for (tool, parameter, tag), count in sorted(tally.counts["parameters"].items()):
        parameters.setdefault((tool, parameter), {})[tag] = count
    by_parameter = [
        {"tool": tool, "parameter": parameter, "count": sum(tags.values()), "tags": tags}
        for (tool, parameter), tags in parameters.items()
    ]
    by_code = [
        {"code": code, "severity": severity, "count": count}
        for (code, severity), count in sorted(tally.counts["issues"].items())
    ]
    return {
        "traces": tally.counts["status"].total(),
        "faulty": tally.total("rows", "faulty"),
        "without_calls": tally.total("rows", "without calls"),
        "bad_rows": tally.total("rows", "bad"),
        "skipped_rows": tally.total("rows", "skipped"),
        "unchecked_tools": [*tally.flat(UNCHECKED)],
        "status": {status: tally.total("status", status) for status in STATUSES},
        "modes": tally.flat("modes"),
        "edits": tally.flat("edits"),
        "by_tag": tally.flat("tags"),
        "by_code": _largest_first(by_code, "count"),
        "by_tool": _largest_first(by_tool, "faulty"),
        "by_parameter": _largest_first(by_parameter, "count"),
        "plans": quality.totals(tally),
        "metrics": _metrics(tally),
    }


def _largest_first(rows: list[dict[str, Json]], key: str) -> list[dict[str, Json]]:
    return sorted(rows, key=lambda row: -row[key])


def _metrics(tally: Tally) -> Json:
    if not tally.total("before", "pairs"):
        return None
    return {
        "scored": tally.total("before", "pairs"),
        **{stage: metrics.scores(tally.flat(stage)) for stage in STAGES},
        "fixed": tally.total("changes", "fixed"),
        "spoiled": tally.total("changes", "spoiled"),
    }
