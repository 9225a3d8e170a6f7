"""NESTFUL's tasks as rows: the gold sequences alone, or a model's predictions paired with them."""

import json
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from refraction.api.functions import check
from refraction.catalog import Catalog
from refraction.model.errors import FileError, OptionError
from refraction.model.values import Json
from refraction.offline.datasets import Folder, get_nestful_catalog, get_nestful_data
from refraction.offline.logs.lines import Row, Source
from refraction.offline.logs.traces import BadRowError, catalog_of, id_of, load, request_of, truth_of

V1_SETS = ("executable", "glaive", "sgd")


class Task(NamedTuple):
    row: Row
    """For a set, `file` is its name and `line` the index of the example."""
    id: str | None
    request: str


class Benchmark:
    """Some of the v1 sets, or a v2 file, whose rows bring their own tools."""

    def __init__(self, sets: Sequence[str] = (), data: str | None = None, folder: Folder = None) -> None:
        if sets and data:
            raise OptionError("give --set or --data, not both")
        self.sets = () if data else tuple(dict.fromkeys(name.lower() for name in sets or V1_SETS))
        self.source = Source([data]) if data else None
        self._folder = folder

    @cached_property
    def catalogs(self) -> dict[str, Catalog]:
        return {name: get_nestful_catalog(name=name, folder=self._folder) for name in self.sets}

    @cached_property
    def tasks(self) -> list[Task]:
        if self.source:
            return [_task(row) for row in self.source]
        return [
            Task(
                Row(name, index, json.dumps({"input": one.request, "output": one.calls}), catalog=name),
                None,
                one.request,
            )
            for name in self.sets
            for index, one in enumerate(get_nestful_data(name=name, folder=self._folder))
        ]

    def rows(self) -> list[Row]:
        return [task.row for task in self.tasks]

    def is_sound(self, row: Row) -> bool:
        """Whether the gold sequence of a paired row passes the checker."""
        try:
            data = load(row.truth or row.text)
            catalog = self.catalogs.get(row.catalog) or catalog_of(data.get("tools") or load(row.text).get("tools"))
            issues = check(truth_of(data) or data.get("output"), catalog)
        except (BadRowError, AttributeError):
            return True  # it is reported when it is scored
        return all(issue.severity != "error" for issue in issues)


def _task(row: Row) -> Task:
    data = _object(row)
    return Task(row, id_of(data), request_of(data))


def _object(row: Row) -> dict[str, Json]:
    try:
        data = load(row.text)
    except BadRowError:
        return {}
    return data if isinstance(data, dict) else {}


class Predictions:
    """Each row is paired with its task by `sample_id`, by `index`, by `input`, or else by its place in the file."""

    def __init__(self, file: str, benchmark: Benchmark) -> None:
        self.source = Source([file])
        self.benchmark = benchmark

    @cached_property
    def stand_alone(self) -> bool:
        """Whether the rows bring their own gold and tools, as those of NESTFUL v2's scripts do."""
        first = next((data for data in map(_object, self._rows[:20]) if data), {})
        return bool(first.get("tools") and truth_of(first))

    @cached_property
    def _rows(self) -> list[Row]:
        return list(self.source)

    def rows(self) -> Iterator[Row]:
        if self.stand_alone:
            yield from self._rows
            return
        tasks = self.benchmark.tasks
        if not tasks:
            raise FileError("the gold data has no rows")
        by_id = {task.id: task for task in tasks if task.id}
        by_request: dict[str, list[Task]] = {}
        for task in tasks:
            by_request.setdefault(task.request.strip(), []).append(task)
        by_place = 0
        for place, row in enumerate(self._rows):
            data = _object(row)
            index, name, request = data.get("index"), id_of(data), request_of(data).strip()
            if name and by_id:
                found = by_id.get(name)
            elif type(index) is int:
                found = tasks[index] if 0 <= index < len(tasks) else None
            elif request and (alike := by_request.get(request)):
                found = alike[0]
                alike.append(alike.pop(0))  # some requests occur twice, with different sequences
            else:
                found, by_place = tasks[place] if place < len(tasks) else None, by_place + 1
            if found is None:
                yield row._replace(fault="the gold data has no task for it")
            elif truth_of(data):
                yield row._replace(catalog=found.row.catalog, truth=found.row.text if self.benchmark.source else None)
            else:
                yield row._replace(catalog=found.row.catalog, truth=found.row.text)
        if by_place and len(self._rows) != len(tasks):
            counts = f"{len(self._rows):,} rows and {len(tasks):,} tasks"
            warnings.warn(f"{by_place:,} predictions were paired by their place, but there are {counts}", stacklevel=1)
