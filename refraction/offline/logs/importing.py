"""Turns a log's rows into traces. A row that is one already passes through, and the others are joined.

A form maps each row to events, which wait in a `Store`. When all are read, the `Joiner` links them, and each
conversation becomes one row. That is a JSON list of whose it is, its lists of tools (false for a coding agent), the
messages that another conversation has counted, and its own messages in parts, each a time and a list.
"""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from refraction.errors import FileError
from refraction.model.values import Json
from refraction.offline.logs.fingerprints import last_reply, reply_fingerprints, role
from refraction.offline.logs.forms import FORMS, HOLDERS, form_of
from refraction.offline.logs.forms.form import BadRowError, LogEvent, LogForm, decoded
from refraction.offline.logs.joining import Joiner, first_uncounted
from refraction.offline.logs.rows import LogFiles, LogRow, ScannedRow
from refraction.offline.logs.store import Store, dumps, items, listed, loads

_TOOL_DELAY = 3600
"""Seconds within which a tool's run is taken to answer a call of that tool in another trace."""
_PROGRESS_BYTES = 1 << 24
_SHAPE_ERRORS = (AttributeError, TypeError, LookupError, ValueError, OverflowError, RecursionError)


class _StoredRun(NamedTuple):
    about: Json
    tool: str
    arguments: Json
    call_id: Json
    result: Json
    is_error: bool

    def message(self, call_id: Json) -> Json:
        status = {"status": "error"} if self.is_error else {}
        return {"role": "tool", "tool_call_id": call_id, "name": self.tool, "content": self.result, **status}


class _LinkedExchange(NamedTuple):
    """An exchange with its link and its body. Messages are JSON without the brackets of their list, or 0 for none."""

    conversation: int
    file: int
    line: int
    about: bytes
    earlier: bytes
    lead: bytes
    instructions: bytes
    tools: int
    tail: bytes
    reply: bytes
    start: float
    end: float
    trace: int


def imported(source: LogFiles, on_progress: Callable[[], None] = lambda: None) -> Generator[LogRow, None, None]:
    """The rows that are traces in their order, and then the conversations by when they began.

    `on_progress` is called now and then while it reads rows that must wait for the others.
    """
    try:
        with closing(Store()) as store:
            yield from _Import(source, store).rows(on_progress)
    except sqlite3.OperationalError as error:
        raise FileError(f"the logs cannot be sorted in the temporary folder (TMPDIR): {error}") from None


class _Import:
    def __init__(self, source: LogFiles, store: Store) -> None:
        self._source, self._store = source, store
        self._files = {file: number for number, file in reversed([*enumerate(source.files)])}
        self._forms = {kind: (number, kind()) for number, kind in enumerate(FORMS)}
        self._latest: LogForm | None = None
        self._first: LogRow | None = None
        """The first row of a known form, with the fault that it has if no such row gives anything."""
        self._has_records = False
        self._tools = lru_cache(16)(self._tools)  # type: ignore[method-assign]

    def rows(self, on_progress: Callable[[], None]) -> Iterator[LogRow]:
        told = 0
        for file, found in self._source.scanned():
            if self._first and self._source.position > told + _PROGRESS_BYTES:
                told = self._source.position
                on_progress()
            faults: list[str] = []
            if found.fault or not self._read(found.value, file, found, faults):
                yield LogRow(file, found.line, found.text, fault=found.fault)
            for fault in faults:
                yield LogRow(file, found.line, "", fault=fault)
        if self._first is None:
            return
        yield from self._assemble_fragments()
        if not self._has_records:
            yield self._first
        joiner = Joiner(self._store)
        joiner.join()
        self._store.query("CREATE INDEX runs_by_trace ON runs (trace, start)")
        yield from self._conversation_rows()
        yield from self._transcript_rows()
        yield from self._tool_run_rows(joiner)
        yield from self._empty_traces()

    def _read(self, value: Json, file: str, found: ScannedRow, faults: list[str]) -> bool:
        """Store the events of a row of a known form, or of a document's rows. Returns False for anything else."""
        if type(value) is list:
            if not value or not _holds_rows(value[0]):
                return False
            if False in [self._read(item, file, found, faults) for item in value]:
                faults.append("lists an item that is not of the same form as the first")
            return True
        if type(value) is not dict:
            return False
        if kind := form_of(value):
            number, self._latest = self._forms[kind]
        elif self._latest and self._latest.adopts(value):
            number = self._forms[type(self._latest)][0]
        elif not _holds_rows(value):
            return False
        else:
            number = -1
        if number >= 0 and (form := self._latest):
            if self._first is None:
                fault = f"is one of {form.title}, but no row holds a request to a model or the run of a tool"
                self._first = LogRow(file, found.line, "", fault=fault)
            try:
                self._add(form.read(value, file), number, self._files[file], found.line)
            except (BadRowError, *_SHAPE_ERRORS) as error:
                faults.append(_fault(form, error))
        if number < 0 or (self._latest and self._latest.is_envelope(value)):
            for key in filter(HOLDERS.__contains__, value):
                for item in value[key] if type(value[key]) is list else [value[key]]:
                    self._read(item, file, found, faults)
        return True

    def _add(self, records: Iterable[LogEvent], form: int, file: int, line: int) -> None:
        for record in records:
            self._store.add(record, form, file, line)
            self._has_records = True

    def _assemble_fragments(self) -> Iterator[LogRow]:
        faults = []
        forms = [form for _, form in self._forms.values()]
        for number, fragments in self._store.fragments():
            try:
                self._add(forms[number].assemble(iter(fragments)), number, *fragments.first)
            except (BadRowError, *_SHAPE_ERRORS) as error:
                faults.append((fragments.current, _fault(forms[number], error)))
        return (LogRow(self._source.files[file], line, "", fault=fault) for (file, line), fault in sorted(faults))

    def _row(self, file: int, line: int, about: bytes, tools: bytes, earlier: Json, parts: list[bytes]) -> LogRow:
        text = listed(about, tools, listed(earlier), listed(*parts))
        return LogRow(self._source.files[file], line, text.decode(), is_joined=True)

    def _conversation_rows(self) -> Iterator[LogRow]:
        rows = self._store.query(
            """SELECT conversation, file, line, about, earlier, lead, instructions, tools, tail, reply, start, end,
            trace FROM links JOIN exchanges ON exchanges.id = exchange JOIN bodies USING (id)
            ORDER BY conversation, place"""
        )
        for _, group in groupby(rows, itemgetter(0)):
            exchanges, parts = [*map(_LinkedExchange._make, group)], list[bytes]()
            first, last = exchanges[0], exchanges[-1]
            opening, instructions = b"".join(filter(None, (first.earlier, first.lead, first.tail))), b""
            for one in exchanges:
                if one.lead:
                    parts += _lead_parts(one.lead, one.start)
                if one.reply or one is last:  # or a later one has sent these again
                    parts.append(_part(None, one.tail))
                if (
                    one.instructions
                    and one.reply
                    and not (one.instructions in opening or one.instructions in instructions)
                ):
                    parts.append(_part(None, instructions := one.instructions))
                if one.reply:
                    parts.append(_part(one.end, one.reply))
            if last.reply:
                parts += self._results(last.reply, last.start, last.trace)
            tools = listed(*map(self._tools, dict.fromkeys(one.tools for one in exchanges if one.tools)))
            yield self._row(first.file, first.line, listed(first.about), tools, first.earlier, parts)

    def _tools(self, number: int) -> bytes:
        return bytes(self._store.peek("SELECT specs FROM tools WHERE id = ?", number)[0])

    def _results(self, reply: bytes, start: float, trace: int) -> list[bytes]:
        """The results of a conversation's last calls. No later request holds them, but the tools' spans may."""
        sql = "SELECT run FROM runs WHERE trace = ? AND start >= ? ORDER BY start LIMIT 1000"
        if not (rows := self._store.query(sql, trace, start).fetchall()):
            return []
        runs, results = [_StoredRun(*loads(run)) for (run,) in dict.fromkeys(rows)], []
        for call in reply_fingerprints(loads(listed(reply))):
            own = [run for run in runs if run.tool == call.tool and run.call_id in (None, call.text)]
            same = [run for run in own if run.call_id or decoded(run.arguments) == decoded(call.arguments)]
            if run := next(iter(same or own), None):
                runs.remove(run)
                if run.result is not None or run.is_error:
                    results.append(run.message(call.text or None))
        return [_part(None, items(results))]

    def _transcript_rows(self) -> Iterator[LogRow]:
        """Yield each transcript. A resumed or forked one may begin with a copy of another, which counts once."""
        for (number,) in self._store.query("SELECT rowid FROM transcripts ORDER BY start, file, line"):
            file, line, data = self._store.peek(
                "SELECT file, line, transcript FROM transcripts WHERE rowid = ?", number
            )
            about, messages, times, is_coding_agent = loads(data)
            times += [None] * (len(messages) - len(times))
            seed = next(filter(None, times), about.get("session")) or number
            start = first_uncounted(self._store, messages, seed=seed)
            parts, is_models = [], [role(message) == "model" for message in messages]
            for _, group in groupby(range(start, len(messages)), is_models.__getitem__):
                places = [*group]
                parts.append(_part(times[places[0]], items(messages[places[0] : places[-1] + 1])))
            yield self._row(
                file, line, dumps(about), b"false" if is_coding_agent else b"null", items(messages[:start]), parts
            )

    def _tool_run_rows(self, joiner: Joiner) -> Iterator[LogRow]:
        """Make conversations from the runs of tools, where the model's side was not recorded."""
        rows = self._store.query(
            """SELECT coalesce(session, trace), own, file, line, start, run FROM runs
            WHERE trace NOT IN (SELECT trace FROM exchanges)
            ORDER BY min(start) OVER (PARTITION BY coalesce(session, trace)),
                min(rowid) OVER (PARTITION BY coalesce(session, trace)), start, rowid"""
        )
        for _, group in groupby(rows, itemgetter(0)):
            parts, place = list[bytes](), None
            for _, _, file, line, start, data in {(row[1], row[4]): row for row in group}.values():
                run = _StoredRun(*loads(data))
                if not joiner.was_called(run.tool, start - _TOOL_DELAY, start):
                    place, call_id = place or (file, line, dumps(run.about)), run.call_id or f"call_{len(parts) // 2}"
                    arguments = run.arguments if isinstance(run.arguments, str) else dumps(run.arguments).decode()
                    call = {"id": call_id, "type": "function", "function": {"name": run.tool, "arguments": arguments}}
                    parts.append(_part(start or None, dumps({"role": "assistant", "tool_calls": [call]})))
                    parts.append(_part(None, dumps(run.message(call_id))))
            if place:
                yield self._row(*place, b"null", None, parts)

    def _empty_traces(self) -> Iterator[LogRow]:
        rows = self._store.query(
            """SELECT file, line, advice, min(rowid) FROM blanks
            WHERE trace NOT IN (SELECT trace FROM exchanges UNION SELECT trace FROM runs) GROUP BY trace ORDER BY 4"""
        )
        for file, line, advice, _ in rows:
            yield LogRow(self._source.files[file], line, "", fault=f"was recorded without its messages: {advice}")


def _holds_rows(value: Json) -> bool:
    """Whether it is of a known form, or is a document whose first row is."""
    if type(value) is list:
        return bool(value) and _holds_rows(value[0])
    if type(value) is not dict:
        return False
    return form_of(value) is not None or any(_holds_rows(value[key]) for key in HOLDERS.intersection(value))


def _fault(form: LogForm, error: Exception) -> str:
    if isinstance(error, BadRowError):
        return str(error)
    return f"is like {form.title}, but a field is missing or has the wrong type ({error!r})"


def _part(time: float | None, messages: Json) -> bytes:
    return b"[%r,[%b]]" % (time, messages) if time else b"[null,[%b]]" % messages


def _lead_parts(lead: bytes, start: float) -> list[bytes]:
    """Split the messages that only a later request shows. Their last reply gets a time if its results follow."""
    messages = loads(listed(lead))
    last, _ = last_reply(messages)
    is_calling = any(one.kind == "call" for one in reply_fingerprints(messages[last:]))
    return [_part(None, items(messages[:last])), _part(is_calling and start, items(messages[last:]))]
