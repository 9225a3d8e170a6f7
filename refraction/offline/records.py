"""What is said of one trace."""

from dataclasses import dataclass

from refraction.gate.wording import describe
from refraction.model.values import Json
from refraction.offline.conduct import Objection, objections
from refraction.offline.excerpts import excerpt
from refraction.offline.graph import as_flow, graph_of
from refraction.offline.metrics import same_calls
from refraction.offline.quality import Quality, quality_of
from refraction.offline.replay import Replay
from refraction.offline.tags import PlacedIssue, Tag, placed_issues, tags
from refraction.offline.untrusted import UntrustedValue, untrusted_in

FORMAT_VERSION = 1


@dataclass(slots=True)
class Study:
    """What the totals need. `record` adds what only a reader does, which costs more."""

    replay: Replay
    issues: list[PlacedIssue]
    tags: list[Tag]
    quality: Quality | None
    is_truth: tuple[bool, bool] | None
    """Whether it is the ground truth as written, and after an unattended repair."""
    objections: list[Objection]
    untrusted: list[UntrustedValue] | None

    @classmethod
    def of(cls, replay: Replay) -> "Study":
        untrusted = untrusted_in(replay)
        if replay.true_plan is None and not (replay.issues or replay.edits):
            return cls(replay, [], [], quality_of(replay), None, [], untrusted)
        issues = list(placed_issues(replay))
        is_truth = None
        if (truth := replay.truth) is not None:
            gold = replay.grounded(truth)
            before = same_calls(replay.grounded(replay.written), gold)
            after = before if replay.status == "valid" else same_calls(replay.grounded(replay.unattended), gold)
            is_truth = before, after
        return cls(replay, issues, tags(replay, issues), quality_of(replay), is_truth, objections(replay), untrusted)

    @property
    def is_faulty(self) -> bool:
        return self.replay.status != "valid" or bool(self.tags)

    def record(self) -> dict[str, Json]:
        replay, trace = self.replay, self.replay.trace
        marked = {one.step for one in self.objections} | {one.step for one in self.untrusted or ()}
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
                {"kind": edit.kind, "grade": edit.grade, "text": describe(edit), "reason": edit.reason}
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
            "flow": as_flow(graph_of(replay)),
            "findings": [one._asdict() for one in self.objections],
            "untrusted": self.untrusted and [one._asdict() for one in self.untrusted],
            "conversation": excerpt(replay, marked),
        }
