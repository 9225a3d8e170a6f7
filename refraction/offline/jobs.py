"""Defines a job, which works through a log row by row, and the tally in which it gathers its results."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, TypeAlias

from refraction.errors import RefractionError
from refraction.model.names import MAX_NAME
from refraction.model.values import Json
from refraction.offline.logs.rows import LogRow
from refraction.offline.logs.traces import Trace

CountKey: TypeAlias = tuple[str, ...]

BAD_ROWS = "bad rows"
UNCHECKED = "unchecked tools"
OTHER = "(other)"
_MAX_BAD_ROWS = 1000
_MAX_KEYS = 50_000


class Tally:
    """Counts, the first few of several kinds of sample, and lines for the output file.

    Its size is bounded, whatever the log's. Tallies are merged in the order of the rows, so the result does not
    depend on who worked on which chunk.
    """

    def __init__(self, room: Mapping[str, int]) -> None:
        self.room = {BAD_ROWS: _MAX_BAD_ROWS, **room}
        self.counts: defaultdict[str, Counter[CountKey]] = defaultdict(Counter)
        self.samples: defaultdict[str, list[Json]] = defaultdict(list)
        self.lines: list[str] = []

    def count(self, table: str, *key: str, by: int = 1) -> None:
        self.counts[table][key] += by

    def total(self, table: str, *key: str) -> int:
        return self.counts[table][key]

    def flat(self, table: str) -> dict[str, int]:
        """A table with one-part keys, largest first."""
        return {key[0]: count for key, count in sorted(self.counts[table].items(), key=lambda one: (-one[1], one[0]))}

    def has_room(self, kind: str) -> bool:
        return len(self.samples[kind]) < self.room.get(kind, 0)

    def keep(self, kind: str, sample: Json) -> None:
        if self.has_room(kind):
            self.samples[kind].append(sample)

    def room_left(self) -> dict[str, int]:
        return {kind: room - len(self.samples[kind]) for kind, room in self.room.items()}

    def merge(self, other: "Tally") -> None:
        for table, counts in other.counts.items():
            ours = self.counts[table]
            for key, count in counts.items():
                # A model can make up new names for ever.
                ours[key if key in ours or len(ours) < _MAX_KEYS else (OTHER,) * len(key)] += count
        for kind, samples in other.samples.items():
            for sample in samples:
                self.keep(kind, sample)

    def dump(self) -> Json:
        return {
            "counts": {table: list(counts.items()) for table, counts in self.counts.items()},
            "samples": self.samples,
        }

    def restore(self, data: Json) -> None:
        for table, counts in data["counts"].items():
            self.counts[table] = Counter({tuple(key): count for key, count in counts})
        self.samples.update(data["samples"])


def count_unchecked(trace: Trace, tally: Tally) -> None:
    for tool in trace.unchecked:
        tally.count(UNCHECKED, tool[:MAX_NAME])


class LogJob(ABC):
    """Work that is done row by row. It must pickle, and give the same for the same row."""

    chunk_rows: ClassVar[int] = 250

    @property
    def room(self) -> Mapping[str, int]:
        """How many samples of each kind to keep."""
        return {}

    @abstractmethod
    def identity(self) -> Json:
        """Everything that decides the job's results. A run resumes only if this is unchanged."""

    @abstractmethod
    def add(self, row: LogRow, tally: Tally) -> None:
        """Count one row. Raises `RefractionError` for a row that cannot be used, before any of it is counted."""

    def bad_row_lines(self, bad_row: Json) -> Iterable[str]:
        """What the output file says of a row that cannot be used."""
        return ()

    def process(self, rows: Sequence[LogRow], room: Mapping[str, int]) -> Tally:
        """Work through a chunk of rows. A row that fails is counted as bad, and the others go on."""
        tally = Tally(room)
        tally.count("rows", "read", by=len(rows))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the tools of single rows, and by the thousand
            for row in rows:
                try:
                    self.add(row, tally)
                except Exception as error:  # a fault of our own on one row must not cost a run of hours either
                    cause = str(error) if isinstance(error, RefractionError) else f"a fault in Refraction: {error!r}"
                    bad_row = {"file": row.file, "line": row.line, "error": cause[:500]}
                    tally.count("rows", "bad")
                    tally.keep(BAD_ROWS, bad_row)
                    tally.lines += self.bad_row_lines(bad_row)
        return tally
