"""What a ledger adds to a check and to a record, as a ratio to a bare transaction on the same database.

usage: ledger.py

It makes its own databases in the temporary folder. PostgreSQL is left out if its server is not installed.
"""

import itertools
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg

from refraction import Policy
from refraction.runtime import Guard

sys.path.append(str(Path(__file__).parent.parent))

from tests.runtime.ledger import postgres

STORED = (1_000, 100_000, 1_000_000)
READ = (10, 100, 1_000)
PAY = {"name": "pay", "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}}}
TOTAL = "sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount <= 1000000"
PER_USER = Policy(rules=[{"tools": ["pay"], "per": "context.user", "within": "24h", "require": TOTAL}])
PER_CONVERSATION = Policy(rules=[{"tools": ["pay"], "require": TOTAL}])
COLUMNS = "scope, subject, token, address, mark, ordinal, position, tool, args, outcome, time, expires"
NAMES = (f"{number:032x}" for number in itertools.count())


class Database:
    """As its driver gives it, with nothing between."""

    def __init__(self, url):
        self.url, self._is_sqlite = url, url.startswith("sqlite")
        self.name = "SQLite" if self._is_sqlite else "PostgreSQL"
        self.guard = Guard([PAY], policy=PER_USER, ledger=url)
        if self._is_sqlite:
            self._connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        else:
            self._connection = psycopg.connect(url, autocommit=True)

    def close(self):
        self._connection.close()

    def run(self, statement, *values):
        return self._connection.execute(statement if self._is_sqlite else statement.replace("?", "%s"), values)

    def fill(self, size):
        """With settled calls, ten for each user, whose keys lie all over the index as digests do."""
        (stored,), now = self.run("SELECT count(*) FROM refraction_calls").fetchone(), time.time()
        key = (
            "CAST(n / 10 * 2654435761 - n / 10 * 2654435761 / 4294967296 * 4294967296 AS TEXT) || 'abcdefabcdefabcdef'"
        )
        self.run(
            f"WITH RECURSIVE numbers(n) AS (SELECT CAST({stored} AS BIGINT) UNION ALL "
            f"SELECT n + 1 FROM numbers WHERE n < {size}) INSERT INTO refraction_calls ({COLUMNS}) "
            f"SELECT {key}, 'context.user = other', CAST(n AS TEXT), {key}, {key}, 0, {key}, 'pay', "
            f"""'{{"amount": 1}}', 'done', {now}, {now + 86_400} FROM numbers"""
        )
        if self._is_sqlite:
            self.run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def bare_settling(self, key):
        self.run("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
        if not self._is_sqlite:
            self.run("SELECT pg_advisory_xact_lock(?)", int(key, 16))
        now = time.time()
        self.run(
            "UPDATE refraction_calls SET outcome = 'done', time = ?, expires = ? WHERE scope = ?",
            now,
            now + 86_400,
            key,
        )
        self.run("COMMIT")

    def bare_transaction(self):
        """The least that a cap needs: lock a key, read its rows, add one and commit."""
        key, now = next(NAMES), time.time()
        self.run("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
        if not self._is_sqlite:
            self.run("SELECT pg_advisory_xact_lock(?)", int(key, 16))
        self.run("SELECT * FROM refraction_calls WHERE scope = ?", key).fetchall()
        row = (key, key, key, key, key, 0, key, "pay", '{"amount": 1}', None, now, now + 86_400)
        self.run(f"INSERT INTO refraction_calls ({COLUMNS}) VALUES ({', '.join('?' * len(row))})", *row)
        self.run("COMMIT")
        return key


def check(guard, user=None):
    name = next(NAMES)
    reply = {"name": "pay", "arguments": {"amount": 1}, "id": name}
    (call,) = guard.check(reply, conversation=name, context={"user": user or name}).allowed
    return call, name


def medians(works, rounds):
    """They take turns, so that a busy machine slows all."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return [*map(statistics.median, times)]


def added(database, rounds):
    """For the check of a new user's call and for its record: seconds that the ledger adds, and a bare transaction's."""
    guards, waiting = (database.guard, Guard([PAY], policy=PER_CONVERSATION)), []

    def record(guard):
        call, name = waiting.pop(0)
        guard.record(call, "sent", conversation=name, context={"user": name})

    works = [
        *(lambda guard=guard: waiting.append(check(guard)) for guard in guards),
        lambda: waiting.append(database.bare_transaction()),
        *(partial(record, guard) for guard in guards),
        lambda: database.bare_settling(waiting.pop()),
    ]
    times = medians(works, rounds)
    return [(with_ledger - without, bare) for with_ledger, without, bare in (times[:3], times[3:])]


def reading(database, sizes, rounds):
    """Seconds for the check of a user with each number of calls."""
    guard, users = database.guard, [next(NAMES) for _ in sizes]
    for user, size in zip(users, sizes, strict=True):
        call, name = check(guard, user)
        guard.record(call, "sent", conversation=name)
        (number,) = database.run("SELECT max(number) FROM refraction_calls").fetchone()
        for _ in range(size - 1):
            copy = f"INSERT INTO refraction_calls ({COLUMNS}) SELECT {COLUMNS} FROM refraction_calls WHERE number = ?"
            database.run(copy, number)

    def refused(user):
        """So that the user's calls stay as many."""
        reply = {"name": "pay", "arguments": {"amount": 1_000_000}}
        assert not guard.check(reply, context={"user": user}).allowed

    return medians([lambda user=user: refused(user) for user in users], rounds)


def tables(urls, stored=STORED, read=READ, rounds=400):
    flat = [
        "| Database | Calls of others | Added to `check`, ms | / bare | Added to `record`, ms | / bare |",
        "|---|" + "--:|" * 5,
    ]
    linear = [f"| Calls read | {' | '.join(f'{size:,}' for size in read)} |", "|---|" + "--:|" * len(read)]
    for url in urls:
        with closing(Database(url)) as database:
            for size in stored:
                database.fill(size)
                cells = (f"{ours * 1e3:.2f} | {ours / bare:.1f}" for ours, bare in added(database, rounds))
                flat.append(f"| {database.name} | {size:,} | {' | '.join(cells)} |")
            times = reading(database, read, max(rounds // 10, 1))
            linear.append(f"| {database.name}, ms | {' | '.join(f'{one * 1e3:.1f}' for one in times)} |")
    return "\n".join([*flat, "", *linear])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if postgres.programs():
            with postgres.running() as server:
                print(tables([f"sqlite:///{folder}/ledger.db", server.new_url()]))
        else:
            print(tables([f"sqlite:///{folder}/ledger.db"]))
