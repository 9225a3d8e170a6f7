"""The analysis of predictions as a job that also takes the official figures."""

import dataclasses
import json
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from refraction.api.result import live_request
from refraction.model.calls import Step
from refraction.model.values import Json
from refraction.offline.analysis import STAGES, Analysis
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.lines import Row
from refraction.offline.nestful import Sample, read_sample
from refraction.offline.official import matching
from refraction.offline.official.functions import Functions, Play, Player
from refraction.offline.records import Study
from refraction.offline.replay import Replay
from refraction.offline.running.jobs import Job, Tally
from refraction.parser import show_call

_TASKS, _MISSING = "official tasks", "missing for functions"
_MISSING_SHOWN = 10


@dataclass(frozen=True)
class Scoring(Job):
    analysis: Analysis
    functions: Functions | None = None
    player: Player | None = None
    """Set while a chunk is worked on."""

    chunk_rows: ClassVar[int] = 100

    @property
    def room(self) -> Mapping[str, int]:
        """A macro F1 needs every item by name, and counts keep only so many names."""
        return {**self.analysis.room, _TASKS: sys.maxsize}

    def identity(self) -> Json:
        return [self.analysis.identity(), self.functions and self.functions.identity()]

    def process(self, rows: Sequence[Row], room: Mapping[str, int]) -> Tally:
        if self.functions is None:
            return super().process(rows, room)
        with closing(Player(self.functions)) as player:
            player.start()
            return Job.process(dataclasses.replace(self, player=player), rows, room)

    def add(self, row: Row, tally: Tally) -> None:
        sample = read_sample(row)
        try:
            replay = self.analysis.replayer(row)
            study = Study.of(replay) if replay else None
        except BadRowError:
            if sample and sample.gold is not None:  # NESTFUL scores it, though we cannot read its tools or its gold
                self._score(sample, sample.gold, [sample.reply] * len(STAGES), tally)
            raise
        if study is None:
            tally.count("rows", "skipped")
        elif sample is None or (truth := study.replay.true_plan) is None:
            self.analysis.add_study(study, tally)
        else:
            gold = _entries(truth) if sample.gold is None else sample.gold
            official = self._score(sample, gold, _replies(sample.reply, study.replay), tally)
            self.analysis.add_study(study, tally, official=official)

    def bad_row_lines(self, bad_row: Json) -> Iterable[str]:
        return self.analysis.bad_row_lines(bad_row)

    def report(self, tally: Tally) -> dict[str, Json]:
        report, tasks = self.analysis.report(tally), tally.samples[_TASKS]
        stages = {stage: self._figures(tasks, stage) for stage in STAGES if tasks}
        report["totals"]["official"] = {"scored": len(tasks), **stages} if tasks else None
        if missing := list(tally.flat(_MISSING)):
            names = ", ".join(missing[:_MISSING_SHOWN]) + ", ..." * (len(missing) > _MISSING_SHOWN)
            warnings.warn(f"the win rate is too low, since functions need what is not there: {names}", stacklevel=1)
        return report

    def _figures(self, tasks: list[Json], stage: str) -> dict[str, float | None]:
        def calls(task: Json, side: str) -> list[matching.Scored]:
            return [matching.Scored(*call) for call in task[side]]  # a checkpoint gives lists back

        figures = matching.figures([(calls(task, "gold"), calls(task, stage)) for task in tasks])
        return {**figures, "win_rate": fmean(task["won"][stage] for task in tasks) if self.functions else None}

    def _score(self, sample: Sample, gold: list[Json], replies: Sequence[str], tally: Tally) -> dict[str, Json]:
        """Keeps the task for the totals, and gives what its trace says of it."""
        wanted = matching.gold_calls(gold)
        task: dict[str, Json] = {"gold": wanted, "won": {}}
        shown: dict[str, Json] = {"gold": [*map(_line, gold)], "gold_answer": sample.answer if self.player else None}
        plays: dict[str, Play] = {}
        for stage, reply in zip(STAGES, replies, strict=True):
            entries, calls = matching.listed(reply), matching.predicted_calls(reply)
            if self.player and reply not in plays:
                plays[reply] = self.player.play(entries, sample.tools, sample.answer)
            play = plays.get(reply)
            task[stage], task["won"][stage] = calls, play and play.won
            shown[stage] = {
                "calls": [*map(_line, entries)],
                "matched": [call.place for call in matching.matches(wanted, calls)],
                "partial_match": matching.partial_match(wanted, calls),
                "won": play and play.won,
                "answer": play and play.answer,
            }
        for name in {play.missing for play in plays.values() if play.missing}:
            tally.count(_MISSING, name)
        tally.keep(_TASKS, task)
        return shown | {"reply": None if matching.listed(sample.reply) else sample.reply}


def _replies(written: str, replay: Replay) -> tuple[str, str, str]:
    """What the scorer is given at each stage. A reply gains nothing from a reading that would not be acted on."""
    results = [turn.result for turn in replay.turns]
    is_unread = any(live_request(result).unreadable_steps() for result in results)
    if is_unread or (matching.listed(written) and not any(result.edits for result in results)):
        return written, written, written
    is_doubted = any(
        one.edit is not None and result.edits[one.edit].kind == "parse"
        for result in results
        for one in result.questions
    )
    after, confirmed = (json.dumps(_entries(steps)) for steps in (replay.unattended, replay.proposed))
    return written, written if is_doubted else after, confirmed


def _entries(steps: Sequence[Step]) -> list[Json]:
    return [
        {"name": step.name, "arguments": step.arguments} | ({"label": step.label} if step.label else {})
        for step in steps
    ]


def _line(entry: Json) -> str:
    try:
        return show_call(Step(name=entry["name"], arguments=entry["arguments"], label=entry.get("label")))
    except (LookupError, TypeError, ValueError):
        return json.dumps(entry, ensure_ascii=False)
