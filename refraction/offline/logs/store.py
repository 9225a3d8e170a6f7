"""Keeps a log's events in a temporary database, so that memory does not grow with the log."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from pydantic_core import from_json, to_json

from refraction.model.values import Json
from refraction.offline.logs.fingerprints import instructions_end, last_reply, opens_with_result
from refraction.offline.logs.forms.form import EmptySpan, Fragment, LogEvent, LoggedExchange, Span, ToolRun, Transcript

_SCHEMA = """
PRAGMA page_size = 4096; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
PRAGMA temp_store = FILE; PRAGMA cache_size = -32768;
CREATE TABLE exchanges (id INTEGER PRIMARY KEY, start, end, depth, own, trace, session, key, link, name, is_stored);
CREATE TABLE bodies (id INTEGER PRIMARY KEY, file, line, about, tools, head, echo, tail, reply);
CREATE TABLE tools (id INTEGER PRIMARY KEY, specs);
CREATE TABLE runs (trace, start, own, session, file, line, run);
CREATE TABLE blanks (trace, file, line, advice);
CREATE TABLE pieces (form, key, place, file, line, data);
CREATE TABLE transcripts (start, file, line, transcript);
CREATE TABLE links (place INTEGER PRIMARY KEY, conversation, exchange, earlier, lead, instructions);
CREATE TABLE marks (mark, start, place, PRIMARY KEY (mark, start, place)) WITHOUT ROWID;
CREATE TABLE counted (mark INTEGER PRIMARY KEY);
"""
"""Ids are held as their hashes, and 0 stands for none.

An exchange's messages are split where its last reply starts and ends, into `head`,
`echo` and `tail`. Its `key` is the hash of them all, and its `link` that of the head, which is what the exchange
before it sent."""
_BATCH_ROWS, _BATCH_BYTES = 1000, 1 << 22
_KNOWN_TOOLS = 64
_NOTHING = bytearray()


def dumps(value: Json) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # half of a character, or deep nesting
        return json.dumps(value, separators=(",", ":")).encode()


def items(values: Sequence[Json]) -> bytearray:
    """The values as JSON without the list's brackets. SQLite's driver takes a bytearray much faster than bytes."""
    return bytearray(dumps(values)[1:-1])


def loads(data: bytes) -> Json:
    try:
        return from_json(data)
    except ValueError:
        return json.loads(data)


def listed(*runs: bytes | bytearray | None) -> bytes:
    """Join the results of `items` into one JSON list."""
    return b"[" + b",".join(filter(None, runs)) + b"]"


class Store:
    """The database. SQLite keeps it in a file that has no name, so nothing is left behind, however the run ends."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._pending: dict[str, list[Sequence[Any]]] = {}
        self._size = self._exchanges = self._tool_lists = 0
        self._tools: dict[str | bytes, int] = {}

    def close(self) -> None:
        self._db.close()

    def insert(self, table: str, row: Sequence[Any], size: int = 0) -> None:
        (self._pending.get(table) or self._pending.setdefault(table, [])).append(row)
        self._size += size + _BATCH_BYTES // _BATCH_ROWS
        if self._size > _BATCH_BYTES:
            self._flush()

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        if self._size:
            self._flush()
        return self._db.execute(sql, values)

    def peek(self, sql: str, *values: Any) -> Any:
        """Read one row of a table that is complete, without first writing the pending rows of the others."""
        return self._db.execute(sql, values).fetchone()

    def _flush(self) -> None:
        for table, rows in self._pending.items():
            self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)
        self._pending, self._size = {}, 0

    def add(self, record: LogEvent, form: int, file: int, line: int) -> None:
        if type(record) is LoggedExchange:
            self._add_exchange(record, file, line)
        elif type(record) is ToolRun:
            span, data = record.span, dumps(((record.span.trace, *record.span[4:]), *record[1:]))
            session = span.session and hash(span.session)
            self.insert("runs", (_trace(span), span.start or 0, hash(span.id), session, file, line, data), len(data))
        elif type(record) is Fragment:
            data = dumps(record.data)
            self.insert("pieces", (form, dumps(record.key), record.order, file, line, data), len(data))
        elif type(record) is EmptySpan:
            self.insert("blanks", (_trace(record.span), file, line, record.advice))
        elif type(record) is Transcript:
            data = dumps(record)
            self.insert("transcripts", (next(filter(None, record.times), 0), file, line, data), len(data))

    def _add_exchange(self, exchange: LoggedExchange, file: int, line: int) -> None:
        span, (messages, tools, follows), reply, name = exchange
        start, end = last_reply(messages)
        is_stored = not end and (bool(follows) or opens_with_result(messages))
        if is_stored:
            start = end = instructions_end(messages)
        if not (reply or follows or end > start):
            return  # a first request that failed tells nothing
        head = items(messages[:start]) if start else _NOTHING
        echo = items(messages[start:end]) if end > start else _NOTHING
        tail = items(messages[end:])
        link = hash(follows) if is_stored and follows else hash(bytes(head)) if echo else 0
        # With no reply, it stands in for the one before it, so that a retry can follow it.
        key = hash(b",".join(filter(None, (head, echo, tail)))) if reply else link
        self._exchanges = number = self._exchanges + 1
        trace, own, started, ended, session, user = span
        self.insert(
            "exchanges",
            (
                number,
                started or ended or 0,
                ended or started or 0,
                len(messages) if reply else -len(messages),
                hash((trace, own, name)) if own else 0,
                hash(trace or own),
                hash(session) if session else 0,
                key,
                link,
                hash(name) if name else 0,
                int(is_stored),
            ),
        )
        about = items((trace, session, user))
        body = number, file, line, about, self._tools_id(tools), head, echo, tail, items(reply)
        self.insert("bodies", body, len(head) + len(tail))

    def _tools_id(self, tools: Json) -> int:
        """Store a list of tools once, and return its id. Nearly every request repeats the same few lists."""
        if not tools:
            return 0
        text = tools if type(tools) is str else dumps(tools)
        if (known := self._tools.get(text)) is None:
            if len(self._tools) == _KNOWN_TOOLS:
                self._tools.clear()
            self._tool_lists = self._tools[text] = known = self._tool_lists + 1
            self.insert("tools", (known, dumps(tools)), len(text))
        return known

    def fragments(self) -> Iterator[tuple[int, "Fragments"]]:
        """Yield the fragments of each key, after their form."""
        self.query("CREATE INDEX pieces_in_order ON pieces (form, key, place)")
        rows = self.query("SELECT form, key, file, line, data FROM pieces ORDER BY form, key, place, rowid")
        for (form, _), group in groupby(rows, lambda row: row[:2]):
            yield form, Fragments(group)


class Fragments:
    """The fragments that have one key. It follows their reading, so that a fault can be given its row."""

    def __init__(self, rows: Iterator[Any]) -> None:
        first = next(rows)
        self._rows = chain([first], rows)
        self.first: tuple[int, int] = first[2:4]
        """The file and line of the first."""
        self.current: tuple[int, int] = self.first
        """Those of the one that is being read, or of the first when all are read."""

    def __iter__(self) -> Iterator[Json]:
        for row in self._rows:
            self.current = row[2:4]
            yield loads(row[4])
        self.current = self.first


def _trace(span: Span) -> int:
    """The hash of a step's trace. A step that names no trace is one by itself."""
    return hash(span.trace or span.id)
