"""The history in a database, for limits that outlast a conversation or a process."""

import json
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from refraction.errors import FormatError, LedgerError, OptionError
from refraction.history.calls import Outcome, PastCall, known_as
from refraction.history.tracked import CallLog, LedgerScope, StoredPart, TrackedCall, digest
from refraction.model.values import Json, grouped, printable

try:
    import sqlalchemy as sql
    from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
except ImportError:
    raise OptionError("a ledger needs the extra `rules`: install refraction-core[rules]") from None

FORMAT_VERSION = 1
MAX_CONNECTIONS = 15

_IDLE_CONNECTIONS = 5
_PATIENCE = 10
"""Seconds to wait for a connection or a lock."""
_PURGE_EVERY = 60
_PURGED_AT_ONCE = 10_000
_FORGOTTEN_AT_ONCE = 100
"""Scopes in one transaction, which checks must wait for."""
_CACHED_ROWS = 10_000
_NOTE = ""
"""The tool of a row that is no call. Its `mark` is one of these two."""
_WHOLE = ""
"""The scope has had its conversation's calls from the start."""
_JOINED = "joined"
"""The guard that the row's `token` names has served the conversation."""

_SCHEMA = sql.MetaData()
_ABOUT = sql.Table(
    "refraction_ledger",
    _SCHEMA,
    sql.Column("format_version", sql.Integer, nullable=False),
    sql.Column("created", sql.Double, nullable=False),
)
_CALLS = sql.Table(
    "refraction_calls",
    _SCHEMA,
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("scope", sql.Text, nullable=False, index=True),
    sql.Column("subject", sql.Text, nullable=False),
    sql.Column("token", sql.Text, nullable=False),
    sql.Column("address", sql.Text, nullable=False),
    sql.Column("mark", sql.Text, nullable=False),  # the call's fingerprint
    sql.Column("ordinal", sql.Integer, nullable=False),
    sql.Column("position", sql.Text, nullable=False),
    sql.Column("tool", sql.Text, nullable=False),
    sql.Column("args", sql.Text, nullable=False),
    sql.Column("result", sql.Text),
    sql.Column("outcome", sql.Text),  # null while the call is reserved
    sql.Column("started", sql.Double),  # null if it was first seen in messages
    sql.Column("time", sql.Double, nullable=False),  # of its result, or until then of its start
    sql.Column("expires", sql.Double),
)
_APPROVALS = sql.Table(
    "refraction_approvals",
    _SCHEMA,
    sql.Column("subject", sql.Text, primary_key=True),  # a digest of the conversation, the tool and the values
    sql.Column("used", sql.Integer, nullable=False),
)
_C = _CALLS.c
_IS_OPEN, _EXPIRES = _C.outcome.is_(None), _C.expires.is_not(None)
sql.Index("refraction_calls_open", _C.mark, sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN)
sql.Index("refraction_calls_expiring", _C.expires, sqlite_where=_EXPIRES, postgresql_where=_EXPIRES)

_NOW = sql.bindparam("now", type_=sql.Double)
_IS_LIVE = sql.or_(_C.expires.is_(None), _C.expires > _NOW)
_READ = (
    sql.select(_C.tool, _C.args, _C.mark, _C.ordinal, _C.position, _C.address, _C.token)
    .add_columns(_C.started, _C.time, _C.outcome, _C.result)
    .where(_C.scope == sql.bindparam("scope"), _IS_LIVE)
    .order_by(_C.number)
)
_ADD = sql.insert(_CALLS).values({one: sql.bindparam(one.name) for one in _C if one is not _C.number}).inline()
_RESERVED = sql.select(_C.token, _C.scope).where(_C.mark == sql.bindparam("its_mark"), _IS_OPEN).order_by(_C.number)
# A call acts at some time before it is settled, so its window starts anew.
_ENDING = (
    sql.update(_CALLS)
    .where(_C.mark == sql.bindparam("its_mark"), _C.token == sql.bindparam("its_token"))
    .values(time=_NOW, expires=_C.expires - _C.time + _NOW)
)
_SETTLE = _ENDING.where(_IS_OPEN)
_SETTLE_IN_SCOPE = _SETTLE.where(_C.scope == sql.bindparam("its_scope"))
_START = sql.update(_CALLS).where(
    _C.mark == sql.bindparam("its_mark"), _C.token == sql.bindparam("its_token"), _IS_OPEN
)
_GUARDS = sql.select(_C.token).where(_C.scope == sql.bindparam("scope"), _C.tool == _NOTE, _C.mark == _JOINED)
_EXPIRED = sql.select(_C.number).where(_C.expires <= _NOW).limit(_PURGED_AT_ONCE).with_for_update(skip_locked=True)
_PURGE = sql.delete(_CALLS).where(_C.number.in_(_EXPIRED))
_LOCK = sql.text("SELECT pg_advisory_xact_lock(:key)")


class UnknownCall(NamedTuple):
    """A call that counts against a limit, though it may not have acted."""

    token: str
    time: float
    subjects: list[str]
    tool: str
    args: dict[str, Json]
    is_reserved: bool
    """Whether it has no result at all."""


class Forgotten(NamedTuple):
    """How much `Ledger.forget` has deleted."""

    keys: int
    calls: int


_SHARED: "weakref.WeakValueDictionary[sql.URL, Ledger]" = weakref.WeakValueDictionary()
_SHARED_LOCK = threading.Lock()


def shared_ledger(url: str | os.PathLike[str]) -> "Ledger":
    """The one ledger that all guards of this process use for a URL, so that they share its pool of connections."""
    key = _checked_url(url)
    with _SHARED_LOCK:
        if (ledger := _SHARED.get(key)) is None:
            ledger = _SHARED[key] = Ledger(url)
        return ledger


class Ledger:
    """The calls and used approvals in one database. Threads and processes may share it.

    It connects when it is first used, and closes its connections as soon as nothing refers to it.
    Raises `OptionError` for a URL that it cannot use. Its methods raise `LedgerError`.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self._url = _checked_url(url)
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self._file = Path(self._url.database or "")
        self._engine = self._new_engine()
        # Every call runs these. Through SQLAlchemy's own `execute` they would cost as much again as the commit.
        self._read, self._add = (str(one.compile(self._engine)) for one in (_READ, _ADD))
        self._settle = str(_SETTLE.compile(self._engine, column_keys=["outcome", "result"]))
        self._start = str(_START.compile(self._engine, column_keys=["position"]))
        self._own_the_connections()
        self._ended_call = lru_cache(_CACHED_ROWS)(_call)
        """Each check reads all rows of its scopes again, and most have not changed."""
        self._next_purge = 0.0
        self._may_create = True
        self._created: float | None = None
        self._inode: int | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def open(self, *, may_create: bool = True) -> None:
        """Make its tables if they are not there, and check its format."""
        self._may_create = may_create
        self._leave_inherited_connections()
        with self._errors_named():
            self._created = self._prepared()

    @contextmanager
    def locked(
        self, scopes: Collection[LedgerScope], stored: Callable[[LedgerScope, PastCall], StoredPart]
    ) -> Iterator[dict[LedgerScope, CallLog]]:
        """Lock these scopes, give their calls, and save the changes."""
        names = {scope: scope.digest for scope in scopes}
        with self._transaction(*sorted(names.values())) as connection:
            now, cursor, logs = time.time(), connection.connection.cursor(), {}
            for scope, name in names.items():
                cursor.execute(self._read, {"scope": name, "now": now})
                logs[scope] = self._log(cursor.fetchall(), partial(stored, scope), now)
            were_whole = {scope for scope, log in logs.items() if log.is_whole}
            yield logs
            for scope, log in logs.items():
                rows = [_row(call, stored(scope, call)) for call in log.added]
                if log.is_whole and scope not in were_whole:
                    rows.append(_note(_WHOLE))
                for row in rows:
                    cursor.execute(self._add, row | {"scope": names[scope], "subject": str(scope)})
                for call in log.started:
                    cursor.execute(self._start, {"its_mark": call.fingerprint, "its_token": call.token, "position": ""})
                for call in log.settled:
                    which = {
                        "its_scope": names[scope],
                        "its_mark": call.fingerprint,
                        "its_token": call.token,
                        "now": now,
                    }
                    connection.execute(_SETTLE_IN_SCOPE, which | _ending(call.outcome, stored(scope, call).result))
            if now >= self._next_purge:
                is_done = connection.execute(_PURGE, {"now": now}).rowcount < _PURGED_AT_ONCE
                self._next_purge = now + _PURGE_EVERY * is_done

    def settle(
        self, fingerprint: str, outcome: Outcome, result: Json, token: str | None, scopes: list[LedgerScope]
    ) -> bool:
        """Give a reserved call its outcome. Says whether it has the call.

        With no token, only their `scopes` tell equal calls of different users apart. Failing that, all stay reserved.
        """
        with self._transaction(fingerprint) as connection:  # two equal results must not pick the same call
            if token is None:
                rows = connection.execute(_RESERVED, {"its_mark": fingerprint})
                owners = {one: frozenset(own) for one, own in grouped((row.token, row.scope) for row in rows).items()}
                wanted = {scope.digest for scope in scopes}
                owners = {one: own for one, own in owners.items() if own >= wanted}
                if len({*owners.values()}) != 1:
                    return bool(owners)
                token = next(iter(owners))
            given = {"its_mark": fingerprint, "its_token": token, "now": time.time()} | _ending(outcome, result)
            (cursor := connection.connection.cursor()).execute(self._settle, given)
            if cursor.rowcount:
                return True
            its = _C.scope.in_([scope.digest for scope in scopes]), _C.token == token
            if outcome in ("done", "unknown"):  # it has run, though a person had given it up
                connection.execute(_ENDING.where(*its, _C.outcome.in_(("failed", "not_run"))), given)
            return connection.execute(sql.select(_C.number).where(*its)).first() is not None

    def release(self, call: TrackedCall) -> None:
        """Give back a reservation, unless another check of the same call has started on it."""
        which = {"its_mark": call.fingerprint, "its_token": call.token, "now": time.time()}
        with self._transaction(call.fingerprint) as connection:
            connection.execute(_SETTLE.where(_C.position == call.position), which | _ending("not_run", None))

    def join(self, scope: LedgerScope, guard: str) -> bool:
        """Note that a guard serves a conversation, and return whether any other guard has served it."""
        name = scope.digest
        with self._transaction() as connection:
            guards = {*connection.scalars(_GUARDS, {"scope": name})}
        if guard not in guards and len(guards) < 2:  # with two, each guard has another
            with self._transaction(name) as connection:
                connection.execute(_ADD, _note(_JOINED) | {"token": guard, "scope": name, "subject": str(scope)})
                guards = {*connection.scalars(_GUARDS, {"scope": name})}
        return bool(guards - {guard})

    def forget(self, per: str, key: str | None = None, idle: float = 0, *, only_counts: bool = False) -> Forgotten:
        """Delete the calls of one key of a `per`, or of all its keys. The `per` of conversations is "".

        With `idle`, a key that has had a call in so many seconds stays whole.
        """
        self._ended_call.cache_clear()
        start = str(LedgerScope(per, ""))
        whose = (
            sql.func.substr(_C.subject, 1, len(start)) == start
            if key is None
            else _C.scope == LedgerScope(per, key).digest
        )
        is_idle = sql.func.max(_C.time) < time.time() - idle if idle else sql.true()
        calls = sql.func.count(sql.func.nullif(_C.tool, _NOTE)).label("calls")
        query = sql.select(_C.scope, calls).group_by(_C.scope).having(is_idle)
        with self._transaction() as connection:
            found = {row.scope: row.calls for row in connection.execute(query.where(whose))}
        names = [] if only_counts else sorted(found)
        for place in range(0, len(names), _FORGOTTEN_AT_ONCE):
            some = names[place : place + _FORGOTTEN_AT_ONCE]
            with self._transaction(*some) as connection:  # one of them may have had a call since
                still = {row.scope: row.calls for row in connection.execute(query.where(_C.scope.in_(some)))}
                connection.execute(sql.delete(_CALLS).where(_C.scope.in_(still)))
            for name in some:
                del found[name]
            found |= still
        return Forgotten(len(found), sum(found.values()))

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which holds deleted rows until they happen to be written over."""
        if self._is_sqlite:
            with self._errors_named(), self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def approvals_used(self, subjects: Collection[str]) -> dict[str, int]:
        """For those of these calls that have run on an approval, how many such approvals are used up."""
        with self._transaction() as connection:
            return _approvals_used(connection, subjects)

    def use_approvals(self, before: Mapping[str, int], after: Mapping[str, int]) -> bool:
        """Change the counts, all or none, unless another process has changed one since. Says whether it did."""
        with self._transaction(*sorted(after)) as connection:
            stored = _approvals_used(connection, after)
            if any(stored.get(subject, 0) != before.get(subject, 0) for subject in after):
                return False
            connection.execute(sql.delete(_APPROVALS).where(_APPROVALS.c.subject.in_([*after])))
            if rows := [{"subject": subject, "used": used} for subject, used in after.items() if used]:
                connection.execute(sql.insert(_APPROVALS), rows)
            return True

    def unknown_calls(self) -> list[UnknownCall]:
        """The calls that count against a limit, though they may not have acted. Oldest first."""
        query = sql.select(_CALLS).where(sql.or_(_IS_OPEN, _C.outcome == "unknown"), _IS_LIVE).order_by(_C.number)
        with self._transaction() as connection:
            rows = grouped((row.token, row) for row in connection.execute(query, {"now": time.time()}))
        return [
            UnknownCall(
                token,
                own[0].time,
                [row.subject for row in own],
                own[0].tool,
                {name: value for row in own for name, value in json.loads(row.args).items()},
                own[0].outcome is None,
            )
            for token, own in rows.items()
        ]

    def decide(self, token: str, outcome: Outcome) -> bool:
        """Settle an unknown call on a person's word. Says whether there was one."""
        is_unknown = sql.or_(_IS_OPEN, _C.outcome == "unknown")
        with self._transaction() as connection:
            statement = sql.update(_CALLS).where(_C.token == token, is_unknown).values(outcome=outcome)
            return connection.execute(statement).rowcount > 0

    def _log(self, rows: Sequence[Any], stored: Callable[[PastCall], StoredPart], now: float) -> CallLog:
        # Once the ledger is older than a call's lifetime, a call that it lacks is one that has expired.
        age = now - (self._created or now)
        log = CallLog(wants=lambda one: age < (stored(one.call).lifetime or math.inf))
        log.calls = [self._ended_call(row) if _is_cacheable(row) else _call(row) for row in rows if row[0] != _NOTE]
        log.is_whole = any(row[0] == _NOTE and row[2] == _WHOLE for row in rows)
        return log

    @contextmanager
    def _transaction(self, *locks: str) -> Iterator[sql.Connection]:
        """Open a transaction that holds these locks. With none, it may only read, or be one statement."""
        self._leave_inherited_connections()
        with self._errors_named():
            # SQLite would go on with a file that is gone, and that no other process sees.
            if self._created is None or (self._is_sqlite and self._inode != self._file.stat().st_ino):
                self._created = self._prepared()
            with self._locked(locks) as connection:
                yield connection

    def _own_the_connections(self) -> None:
        self._process = os.getpid()
        weakref.finalize(self, _close, self._engine, self._process)

    def _leave_inherited_connections(self) -> None:
        """In a forked worker, drop the parent's connections without using or closing them."""
        if self._process != os.getpid():
            self._engine.dispose(close=False)
            self._own_the_connections()

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError, self._engine.dialect.loaded_dbapi.Error) as error:
            # Not the driver's message, which may quote a row.
            cause = error.orig if isinstance(error, DBAPIError) else error
            code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "strerror", None)
            raise LedgerError(f"the ledger {self} cannot be used: {code or type(cause).__name__}") from None

    @contextmanager
    def _locked(self, locks: tuple[str, ...]) -> Iterator[sql.Connection]:
        """Begin a transaction and take the locks.

        SQLite has one writer at a time, and PostgreSQL locks each key alone.
        """
        with ExitStack() as stack:
            for is_last in (False, True):
                connection = stack.enter_context(self._engine.connect())
                try:
                    if self._is_sqlite:
                        connection.begin()
                        connection.connection.cursor().execute("BEGIN IMMEDIATE" if locks else "BEGIN")
                    for lock in () if self._is_sqlite else locks or ("",):
                        connection.execute(_LOCK if lock else sql.select(1), {"key": int(lock[:15] or "0", 16)})
                    break
                except DBAPIError as error:  # a connection from before the server's restart fails once
                    if is_last or not error.connection_invalidated:
                        raise
            yield connection
            connection.commit()

    def _prepared(self) -> float:
        """Make the tables if they are missing, check the format, and return when the ledger was made."""
        absent = f"there is no ledger at {self}"
        if self._is_sqlite:
            with self._opening:
                if not self._file.exists():
                    if not self._may_create:
                        raise LedgerError(absent)
                    self._file.touch(0o600)
                if (inode := self._file.stat().st_ino) != self._inode:
                    self._created = None
                    self._engine.dispose()
                    self._use_write_ahead_log()
                    self._inode = inode
        with self._locked((digest(_ABOUT.name),)) as connection:
            if not (self._may_create or sql.inspect(connection).has_table(_ABOUT.name)):
                raise LedgerError(absent)
            _ABOUT.create(connection, checkfirst=True)
            about = connection.execute(sql.select(_ABOUT)).first()
            if about is None:
                _SCHEMA.create_all(connection)
                connection.execute(
                    sql.insert(_ABOUT).values(format_version=FORMAT_VERSION, created=(now := time.time()))
                )
                return now
        if about.format_version != FORMAT_VERSION:
            raise FormatError(
                f"the ledger {self} has format version {about.format_version}, and only {FORMAT_VERSION} is known"
            )
        return float(about.created)

    def _use_write_ahead_log(self) -> None:
        """Turn on SQLite's write-ahead log. That waits for no lock, so processes that start together must try again."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except DBAPIError as error:
                if "BUSY" not in getattr(error.orig, "sqlite_errorname", "") or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _new_engine(self) -> sql.Engine:
        options: dict[str, Any]
        if self._is_sqlite:
            options = {"connect_args": {"timeout": _PATIENCE, "isolation_level": None}, "paramstyle": "named"}
        else:
            waits = f"-c lock_timeout={_PATIENCE}s -c idle_in_transaction_session_timeout={3 * _PATIENCE}s"
            given = {"connect_timeout": _PATIENCE, "tcp_user_timeout": 3000 * _PATIENCE, "options": waits}
            connect_args = {name: value for name, value in given.items() if name not in self._url.query}
            options = {"connect_args": connect_args, "isolation_level": "READ COMMITTED"}
        options |= {"pool_size": _IDLE_CONNECTIONS, "max_overflow": MAX_CONNECTIONS - _IDLE_CONNECTIONS}
        try:
            engine = sql.create_engine(self._url, hide_parameters=True, pool_timeout=_PATIENCE, **options)
        except ImportError:
            raise OptionError(
                "a ledger in PostgreSQL needs the extra `postgres`: install refraction-core[postgres]"
            ) from None
        if self._is_sqlite:  # builds of SQLite differ in these defaults
            settings = "PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"
            sql.event.listen(engine, "connect", lambda connection, _: connection.executescript(settings))
        return engine


def _close(engine: sql.Engine, owner: int) -> None:
    if os.getpid() == owner:
        engine.dispose()


def _checked_url(given: str | os.PathLike[str]) -> sql.URL:
    forms = "ledger must be a URL such as sqlite:///refraction.db or postgresql://user@host/database"
    try:
        url = (
            sql.URL.create("sqlite", database=os.fspath(given))
            if isinstance(given, os.PathLike)
            else sql.make_url(given)
        )
    except (ArgumentError, ValueError):
        raise OptionError(forms) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite":
        raise OptionError(forms)
    if url.database in (None, "", ":memory:") or url.host or url.query:
        raise OptionError("a ledger in SQLite needs a file to outlast a restart, as in sqlite:///refraction.db")
    return url.set(database=str(Path(url.database or "").expanduser().absolute()))


def _approvals_used(connection: sql.Connection, subjects: Collection[str]) -> dict[str, int]:
    rows = connection.execute(sql.select(_APPROVALS).where(_APPROVALS.c.subject.in_([*subjects])))
    return {row.subject: row.used for row in rows}


def _text(value: Json) -> str:
    return json.dumps(value, default=float)


def _ending(outcome: Outcome, result: Json) -> dict[str, Any]:
    return {"outcome": outcome, "result": None if result is None else _text(result)}


def _row(call: TrackedCall, stored: StoredPart) -> dict[str, Any]:
    return {
        "token": call.token,
        "address": call.address,
        "mark": call.fingerprint,
        "ordinal": call.ordinal,
        "position": call.position,
        "tool": printable(call.tool),
        "args": _text(stored.args),
        "started": None if call.is_time_late else call.time,
        "time": call.last_active,
        "expires": None if stored.lifetime is None else call.last_active + stored.lifetime,
    } | ({"outcome": None, "result": None} if call.is_open else _ending(call.outcome, stored.result))


def _note(mark: str) -> dict[str, Any]:
    return _row(TrackedCall(_NOTE, {}, None, mark), StoredPart({}, None, None)) | {"outcome": "done"}


def _is_cacheable(row: Any) -> bool:
    """Whether the call has ended, so that no check changes it, and holds no result, which may be large."""
    return row[-2] is not None and row[-1] is None


def _call(row: Any) -> TrackedCall:
    tool, args, mark, ordinal, position, address, token, started, last_active, outcome, result = row
    call = TrackedCall(tool, json.loads(args), None, mark, ordinal)
    call.position, call.address, call.token = position, address, token
    call.time, call.is_time_late, call.last_active = started or last_active, started is None, last_active
    if outcome is not None:
        call.returned = known_as(outcome, result and json.loads(result))
    return call
