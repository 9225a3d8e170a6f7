"""Computes NESTFUL's own five figures, with the quirks of its scorer, so that they compare with published ones."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import ClassVar, NamedTuple, TypeAlias

from refraction.api.result import live_request
from refraction.errors import FileError
from refraction.files.reading import as_file_errors, read_data, read_text
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.values import Json
from refraction.offline.analysis import STAGES, Analysis
from refraction.offline.jobs import LogJob, Tally
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.rows import LogRow
from refraction.offline.nestful import Sample, read_sample
from refraction.offline.replay import Replay
from refraction.offline.trace_report import TraceReport
from refraction.parser import show_call

_TASKS, _MISSING = "official tasks", "missing for functions"
_MISSING_SHOWN = 10
SECONDS = 10.0
"""For all the calls of one prediction, as in NESTFUL's scorer."""
_BASIC, _MAP = "basic_functions.py", "func_file_map.json"
_DEFINITION = re.compile(r"^def (\w+)\(", re.MULTILINE)
_PLAYER = Path(__file__).with_name("nestful_player.py")


@dataclass(frozen=True)
class Scoring(LogJob):
    """The job that scores predictions, by NESTFUL's figures and by Refraction's own."""

    analysis: Analysis
    functions: "Functions | None" = None
    player: "Player | None" = None
    """Set while a chunk is worked on."""

    chunk_rows: ClassVar[int] = 100

    @property
    def room(self) -> Mapping[str, int]:
        """Keep every task as a sample, since a macro F1 needs each name, and counts keep only so many."""
        return {**self.analysis.room, _TASKS: sys.maxsize}

    def identity(self) -> Json:
        return [self.analysis.identity(), self.functions and self.functions.identity()]

    def process(self, rows: Sequence[LogRow], room: Mapping[str, int]) -> Tally:
        if self.functions is None:
            return super().process(rows, room)
        with closing(Player(self.functions)) as player:
            player.start()
            return LogJob.process(dataclasses.replace(self, player=player), rows, room)

    def add(self, row: LogRow, tally: Tally) -> None:
        sample = read_sample(row)
        try:
            replay = self.analysis.replayer(row)
            trace_report = TraceReport.of(replay) if replay else None
        except BadRowError:
            if sample and sample.gold is not None:  # NESTFUL scores it, though we cannot read its tools or its gold
                self._score(sample, sample.gold, [sample.reply] * len(STAGES), tally)
            raise
        if trace_report is None:
            tally.count("rows", "skipped")
        elif sample is None or (truth := trace_report.replay.true_plan) is None:
            self.analysis.add_report(trace_report, tally)
        else:
            gold = _entries(truth) if sample.gold is None else sample.gold
            official = self._score(sample, gold, _replies(sample.reply, trace_report.replay), tally)
            self.analysis.add_report(trace_report, tally, official=official)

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
        def calls(task: Json, side: str) -> list[Scored]:
            return [Scored(*call) for call in task[side]]  # a checkpoint gives lists back

        found = figures([(calls(task, "gold"), calls(task, stage)) for task in tasks])
        return {**found, "win_rate": fmean(task["won"][stage] for task in tasks) if self.functions else None}

    def _score(self, sample: Sample, gold: list[Json], replies: Sequence[str], tally: Tally) -> dict[str, Json]:
        """Keep the task for the totals, and return the `official` entry of its trace."""
        wanted = gold_calls(gold)
        task: dict[str, Json] = {"gold": wanted, "won": {}}
        shown: dict[str, Json] = {"gold": [*map(_line, gold)], "gold_answer": sample.answer if self.player else None}
        plays: dict[str, Play] = {}
        for stage, reply in zip(STAGES, replies, strict=True):
            entries, calls = listed(reply), predicted_calls(reply)
            if self.player and reply not in plays:
                plays[reply] = self.player.play(entries, sample.tools, sample.answer)
            play = plays.get(reply)
            task[stage], task["won"][stage] = calls, play and play.won
            shown[stage] = {
                "calls": [*map(_line, entries)],
                "matched": [call.place for call in matches(wanted, calls)],
                "partial_match": partial_match(wanted, calls),
                "won": play and play.won,
                "answer": play and play.answer,
            }
        for name in {play.missing for play in plays.values() if play.missing}:
            tally.count(_MISSING, name)
        tally.keep(_TASKS, task)
        return shown | {"reply": None if listed(sample.reply) else sample.reply}


def _replies(written: str, replay: Replay) -> tuple[str, str, str]:
    """The reply that is scored at each stage. A reading that would not be acted on gains it nothing."""
    results = [turn.result for turn in replay.turns]
    is_unread = any(live_request(result).parsed.unreadable_steps() for result in results)
    if is_unread or (listed(written) and not any(result.edits for result in results)):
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


# The four figures that compare a prediction's text with the gold's


class Scored(NamedTuple):
    """A call as the scorer sees it."""

    name: str
    slots: list[str] | None
    """Each argument as `name = value`, sorted. None if it has no object of arguments, and so matches nothing."""
    place: int
    """Where it stands in the list as written."""


_Sides: TypeAlias = tuple[Sequence[Scored], Sequence[Scored]]
"""The gold calls, and the predicted ones."""


def listed(text: str) -> list[Json]:
    """The entries of a reply that is a list in strict JSON. Any other reply has none."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return entries if isinstance(entries, list) else []


def gold_calls(entries: list[Json]) -> list[Scored]:
    return _with_names(entries, predicted=False)


def predicted_calls(text: str) -> list[Scored]:
    entries = listed(text)
    if "label" in text:
        return _with_names(entries, predicted=True)
    return [
        Scored(str(entry["name"]), _slots(entry.get("arguments"), predicted=True), place)
        for place, entry in enumerate(entries)
        if _is_named(entry)
    ]


def _with_names(entries: list[Json], *, predicted: bool) -> list[Scored]:
    """The calls with each label replaced by its tool's name. One malformed call voids them all."""
    if not all(map(_is_named, entries)):
        return []
    calls = {place: entry for place, entry in enumerate(entries) if entry["name"] != RESULT_STEP}
    given = {place: call.get("arguments", call.get("parameters", {})) for place, call in calls.items()}
    if not all(isinstance(given[at], dict) and isinstance(call.get("label", ""), str) for at, call in calls.items()):
        return []
    names = {call["label"].replace("$", ""): str(call["name"]) for call in calls.values() if "label" in call}

    def named(value: Json) -> Json:
        if not isinstance(value, str) or not value.startswith("$var") or "." not in value:
            return value
        label = value.partition(".")[0].replace("$", "")
        return value.replace(label, names.get(label, label))

    def with_names(arguments: dict[str, Json]) -> dict[str, Json]:
        return {key: [*map(named, one)] if isinstance(one, list) else named(one) for key, one in arguments.items()}

    return [
        Scored(str(call["name"]), _slots(with_names(given[place]), predicted=predicted), place)
        for place, call in calls.items()
    ]


def _is_named(entry: Json) -> bool:
    return isinstance(entry, dict) and "name" in entry


def _slots(arguments: Json, *, predicted: bool) -> list[str] | None:
    def closed(value: Json) -> Json:
        is_open = predicted and isinstance(value, str) and value.startswith("$") and not value.endswith("$")
        return f"{value}$" if is_open else value

    return sorted(f"{key} = {closed(one)}" for key, one in arguments.items()) if isinstance(arguments, dict) else None


def pairs(gold: Sequence[Scored], predicted: Sequence[Scored]) -> list[tuple[Scored | None, Scored | None]]:
    """Pair calls by position if the lists are equally long. Else a gold call takes the next, if it has its name."""
    if len(gold) == len(predicted):
        return list(zip(gold, predicted, strict=True))
    found: list[tuple[Scored | None, Scored | None]] = []
    taken = 0
    for call in gold:
        agrees = taken < len(predicted) and predicted[taken].name == call.name
        found.append((call, predicted[taken] if agrees else None))
        taken += agrees
    return found + [(None, call) for call in predicted[taken:]]


def matches(gold: Sequence[Scored], predicted: Sequence[Scored]) -> list[Scored]:
    """The predicted calls that equal the gold ones with which they are paired."""
    return [ours for theirs, ours in pairs(gold, predicted) if ours and theirs and ours[:2] == theirs[:2]]


def partial_match(gold: Sequence[Scored], predicted: Sequence[Scored]) -> float:
    return len(matches(gold, predicted)) / (len(pairs(gold, predicted)) or 1)


def figures(tasks: Sequence[_Sides]) -> dict[str, float]:
    shares = [partial_match(*task) for task in tasks]
    return {
        "f1_intent": _macro_f1(({call.name for call in gold}, {call.name for call in ours}) for gold, ours in tasks),
        "f1_slot": _macro_f1(pair for task in tasks for pair in _slots_by_tool(task)),
        "partial_match": fmean(shares),
        "full_match": fmean(share == 1 for share in shares),
    }


def _slots_by_tool(task: _Sides) -> list[tuple[set[str], set[str]]]:
    """The gold and the predicted slots of each tool. Only each side's last call to a tool counts."""
    gold, predicted = ({call.name: set(call.slots or ()) for call in side} for side in task)
    return [(gold.get(name, set()), predicted.get(name, set())) for name in gold | predicted]


def _macro_f1(sets: Iterable[tuple[set[str], set[str]]]) -> float:
    """The mean F1 over the items of the gold sets. An item that no gold set has costs nothing."""
    wanted, given, shared = Counter[str](), Counter[str](), Counter[str]()
    for gold, predicted in sets:
        wanted.update(gold)
        given.update(predicted)
        shared.update(gold & predicted)
    return fmean(2 * shared[item] / (count + given[item]) for item, count in wanted.items()) if wanted else 0.0


# The win rate, which runs each prediction with the user's copy of NESTFUL's functions


@dataclass(frozen=True)
class Functions:
    """The user's copy of NESTFUL's executable functions."""

    folder: Path
    files: Mapping[str, str]
    """By a function's name, its file in the folder."""
    seconds: float

    @classmethod
    def load(cls, folder: str) -> "Functions":
        """Read the functions' names without running any. Raises `FileError`."""
        with as_file_errors(folder, "read"):
            root = Path(folder).expanduser().resolve()
            if lacking := [name for name in (_BASIC, _MAP) if not (root / name).is_file()]:
                raise FileError(f"{folder}: has no {lacking[0]}. Name NESTFUL's folder data_v2/executable_functions.")
        mapped = read_data(root / _MAP, warn=lambda _: None)
        if not isinstance(mapped, dict) or not all(isinstance(file, str) for file in mapped.values()):
            raise FileError(f"{root / _MAP}: expected an object of function names and their files")
        return cls(root, mapped | dict.fromkeys(_DEFINITION.findall(read_text(root / _BASIC)), _BASIC), SECONDS)

    def identity(self) -> Json:
        with as_file_errors(self.folder, "read"):
            return [str(self.folder), self.seconds, max(file.stat().st_mtime_ns for file in self.folder.iterdir())]


class Play(NamedTuple):
    won: bool
    answer: str
    """What the last call returned, or why there is no such value, for a reader."""
    missing: str | None = None
    """A module or a file that a function needs, and that is not there."""


class Player:
    """Runs predictions in a separate process, which is replaced if it runs out of time or dies."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._process: subprocess.Popen[str] | None = None
        self._held = ExitStack()

    def play(self, calls: list[Json], tools: list[Json], gold: Json) -> Play:
        if not calls:
            return Play(False, "no calls")
        names = {str(call.get("name")) for call in calls if isinstance(call, dict)}
        known = self._functions.files
        files = {name: self._functions.folder / known[name] for name in sorted(names) if name in known}
        outputs = {str(tool.get("name")): list(tool.get("output_parameters") or ()) for tool in reversed(tools)}
        task = {"calls": calls, "outputs": outputs, "files": files, "gold": gold, "seconds": self._functions.seconds}
        reply = self._exchange(json.dumps(task, default=str))
        if "failure" not in reply:
            return Play(reply["won"], f"returned {reply['answer']}")
        missing = reply.get("missing") or next((file.name for file in files.values() if not file.is_file()), None)
        return Play(gold == 0, f"failed: {reply['failure']}", missing)  # the scorer's failure is False, which is 0

    def start(self) -> subprocess.Popen[str]:
        """Start the process. Raises `FileError` if that fails, which must not count as lost tasks."""
        if self._process is None:
            if not (self._functions.folder / _BASIC).is_file():
                raise FileError(f"{self._functions.folder}: is not on this worker's disk")
            with as_file_errors(_PLAYER, "read"):
                # The functions write files, and what they do with a set should be the same in each run.
                scratch = self._held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                command, settings = [sys.executable, "-P", "-B", str(_PLAYER)], os.environ | {"PYTHONHASHSEED": "0"}
                pipe = subprocess.PIPE
                process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=scratch, env=settings)
            self._process = self._held.enter_context(process)
            if not process.stdout or "ready\n" not in iter(process.stdout.readline, ""):
                raise FileError("the process that runs the functions did not start")
        return self._process

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None
        with suppress(BrokenPipeError):
            self._held.close()

    def _exchange(self, task: str) -> dict[str, Json]:
        process = self.start()
        assert process.stdout is not None
        with suppress(BrokenPipeError, ValueError):
            print(task, file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline()))
        self.close()
        return {"failure": f"it ran for over {self._functions.seconds:g} s, or ended its process"}
