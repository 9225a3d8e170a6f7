"""NESTFUL's tasks as rows: the gold sequences alone, or a model's predictions paired with them."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from refraction.api.functions import check
from refraction.catalog import Catalog
from refraction.errors import FileError, OptionError
from refraction.model.values import Json
from refraction.offline.datasets import copy_in_use, get_nestful_catalog, get_nestful_data
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.rows import LogFiles, LogRow
from refraction.offline.logs.traces import has_prediction, id_of, id_text, load, prediction_of, request_of, truth_of
from refraction.offline.replayer import catalog_of

V1_SETS = ("executable", "glaive", "sgd")
_ANSWER = "gold_answer"


class NestfulTask(NamedTuple):
    row: LogRow
    """For a set, `file` is its name and `line` the index of the example."""
    id: str | None
    request: str


class Sample(NamedTuple):
    """A prediction and its task, exactly as they were written."""

    reply: str
    gold: list[Json] | None
    """None if it is no list in JSON."""
    tools: list[Json]
    answer: Json
    has_answer: bool


def read_sample(row: LogRow) -> Sample | None:
    """Read a paired row, or return None if it cannot be used at all."""
    try:
        data, task = load(row.text), load(row.truth or "{}")
    except BadRowError:
        return None
    if row.fault:
        return None
    own, task = data if isinstance(data, dict) else {}, task if isinstance(task, dict) else {}
    reply = prediction_of(data) if isinstance(data, dict) else data
    gold, tools = truth_of(task) or task.get("output") or truth_of(own), _decoded(own.get("tools") or task.get("tools"))
    holder = task if _ANSWER in task else own
    # NESTFUL's result files hold `output` and the answer as JSON text. In its data, an answer "72" is a string.
    answer = _decoded(holder.get(_ANSWER)) if isinstance(holder.get("output"), str) else holder.get(_ANSWER)
    return Sample(
        reply if isinstance(reply, str) else json.dumps(reply),
        calls if isinstance(calls := _decoded(gold), list) else None,
        [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else [],
        answer,
        _ANSWER in holder,
    )


def _decoded(value: Json) -> Json:
    try:
        return load(value) if isinstance(value, str) else value
    except BadRowError:
        return value


def require_answers(rows: Sequence[LogRow]) -> None:
    for row in rows:
        if (sample := read_sample(row)) and not sample.has_answer:
            fault = f"its task has no `{_ANSWER}`, which --functions needs. NESTFUL v2 has it; see --data."
            raise FileError(f"{row.file}, line {row.line}: {fault}")


class Benchmark:
    """Some of the v1 sets, or a v2 file, whose rows bring their own tools."""

    def __init__(self, sets: Sequence[str] = (), data: str | None = None) -> None:
        if sets and data:
            raise OptionError("give --set or --data, not both")
        self.sets = () if data else tuple(dict.fromkeys(name.lower() for name in sets or V1_SETS))
        self.source = LogFiles([data]) if data else None

    @property
    def gold_source(self) -> str:
        """Which copy of NESTFUL it is, for a reader."""
        return self.source.files[0] if self.source else copy_in_use()

    @cached_property
    def catalogs(self) -> dict[str, Catalog]:
        return {name: get_nestful_catalog(name=name) for name in self.sets}

    @cached_property
    def tasks(self) -> list[NestfulTask]:
        if self.source:
            return [_task(row) for row in self.source]
        return [
            NestfulTask(
                LogRow(name, index, json.dumps({"input": one.request, "output": one.calls}), catalog=name),
                None,
                one.request,
            )
            for name in self.sets
            for index, one in enumerate(get_nestful_data(name=name))
        ]

    def rows(self) -> list[LogRow]:
        return [task.row for task in self.tasks]

    def is_sound(self, row: LogRow) -> bool:
        """Whether the gold sequence of a paired row passes the checker."""
        try:
            data = load(row.truth or row.text)
            catalog = self.catalogs.get(row.catalog) or catalog_of(data.get("tools") or load(row.text).get("tools"))
            issues = check(truth_of(data) or data.get("output"), catalog)
        except (BadRowError, AttributeError):
            return True  # it is reported when it is scored
        return all(issue.severity != "error" for issue in issues)


def _task(row: LogRow) -> NestfulTask:
    data = _object(row)
    return NestfulTask(row, id_of(data), request_of(data))


def _object(row: LogRow) -> dict[str, Json]:
    try:
        data = load(row.text)
    except BadRowError:
        return {}
    return data if isinstance(data, dict) else {}


class Predictions:
    """A file of predictions. Each finds its task by `sample_id`, `input` or `index`, or else by its place."""

    def __init__(self, file: str, benchmark: Benchmark, *, with_answers: bool = False) -> None:
        self._rows = [(row, _object(row)) for row in LogFiles([file])]
        self._benchmark = benchmark
        whole = [data for _, data in self._rows if data.get("tools") and truth_of(data)]
        seeks_answers = with_answers and benchmark.source and not any(_ANSWER in data for data in whole)
        self.stand_alone = bool(whole) and not seeks_answers
        """Whether the rows bring their own tasks."""

    def rows(self) -> Iterator[LogRow]:
        objects = [data for _, data in self._rows if data]
        # Else a row's `output` would be taken for its prediction, and be a perfect one.
        needs_prediction = any(map(has_prediction, objects))
        rows = (row for row, _ in self._rows) if self.stand_alone else self._paired()
        for row, (_, data) in zip(list(rows), self._rows, strict=True):
            lacks = needs_prediction and data and not has_prediction(data)
            yield row._replace(fault="has no prediction, though other rows have") if lacks else row

    def _paired(self) -> Iterator[LogRow]:
        tasks = self._benchmark.tasks
        if not tasks:
            raise FileError("the gold data has no rows")
        by_id = {task.id: place for place, task in enumerate(tasks) if task.id}
        by_request: dict[str, list[int]] = {}
        for place, task in enumerate(tasks):
            by_request.setdefault(task.request.strip(), []).append(place)
        by_request.pop("", None)
        uses: Counter[int] = Counter()

        def named(data: dict[str, Json]) -> int | None:
            """The place of the task that a row names: -1 if there is no such task, and None if it names none."""
            text = id_text(data.get("index"))
            index = int(text) if text.isdecimal() and len(text) < 10 and int(text) < len(tasks) else -1
            if by_id and (name := id_of(data)):
                return by_id.get(name, -1)
            if alike := by_request.get(request_of(data).strip()):  # some requests occur twice, with other sequences
                return index if index in alike else min(alike, key=uses.__getitem__)
            return index if "index" in data else None

        by_place = all(named(data) is None for _, data in self._rows)
        for place, (row, data) in enumerate(self._rows):
            found = place if by_place else named(data)
            if found is None or not 0 <= found < len(tasks):
                yield row._replace(fault=_fault(row) or "the gold data has no task for it")
                continue
            uses[found] += 1
            gold = tasks[found].row
            has_own = truth_of(data) and not self._benchmark.source
            yield row._replace(catalog=gold.catalog, truth=None if has_own else gold.text)
        self._warn(uses, by_place=by_place)

    def _warn(self, uses: Counter[int], *, by_place: bool) -> None:
        rows, tasks = len(self._rows), len(self._benchmark.tasks)
        if by_place and rows != tasks:
            text = f"predictions were paired by their place, but there are {rows:,} rows and {tasks:,} tasks"
            warnings.warn(f"{text}; is the set the right one?", stacklevel=1)
        elif missing := tasks - len(uses):
            warnings.warn(f"{missing:,} of {tasks:,} tasks have no prediction, and are not scored", stacklevel=1)
        if repeated := sum(count > 1 for count in uses.values()):
            warnings.warn(f"{repeated:,} tasks have several predictions, and each is scored", stacklevel=1)


def _fault(row: LogRow) -> str:
    try:
        load(row.text)
    except BadRowError as error:
        return row.fault or str(error)
    return ""
