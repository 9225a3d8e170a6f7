"""Runs a job from the command line, with its progress bar, bad rows, interrupts and output files."""

import hashlib
import json
import signal
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from refraction.errors import OptionError
from refraction.files.reading import FileAction, file_error
from refraction.model.values import Json, printable
from refraction.offline.jobs import UNCHECKED, LogJob, Tally
from refraction.offline.logs.forms import KNOWN
from refraction.offline.logs.importing import imported
from refraction.offline.logs.rows import LogFiles, LogRow, with_truths
from refraction.offline.logs.traces import UNKNOWN_FORM
from refraction.offline.replayer import KeyedCallSearch, Replayer
from refraction.offline.runner import Observer, Runner, check_writable, core_count

_BAD_ROWS_SHOWN = 100
_TOOLS_SHOWN = 8
_NO_JSON = ("is not JSON", "byte 0x")
_INTERRUPTED = 130


class _Terminal(Observer):
    """Shows a run's progress and its bad rows on standard error."""

    def __init__(self, rows: LogFiles | Sequence[LogRow], *, shows_bad_rows: bool = True) -> None:
        self._shows_bad_rows = shows_bad_rows
        self._console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._rows = rows
        self._task = self._bar.add_task("", total=rows.size if isinstance(rows, LogFiles) else len(rows))
        self._bad = 0
        self._met_unknown_form = False

    def say(self, text: str) -> None:
        self._console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def resumed(self, rows: int) -> None:
        self.say(f"Resuming after {rows:,} rows.")

    def reading(self) -> None:
        if isinstance(rows := self._rows, LogFiles) and rows.size and self._console.is_terminal:
            self._console.print(f"Reading the logs: {rows.position / rows.size:.0%}", end="\r", highlight=False)

    def advanced(self, rows: int) -> None:
        done = self._rows.position if isinstance(self._rows, LogFiles) else rows
        self._bar.update(self._task, completed=done, description=f"{rows:,} rows")
        self._bar.start()  # no sooner, since its thread would keep the workers from being forked

    def close(self) -> None:
        self._bar.stop()
        if self._met_unknown_form:
            self.say(KNOWN)

    def bad_row(self, bad_row: Json) -> None:
        if not self._shows_bad_rows:
            return
        self._bad += 1
        error = bad_row["error"]
        self._met_unknown_form |= error == UNKNOWN_FORM or (bad_row["line"] == 1 and error.startswith(_NO_JSON))
        if self._bad <= _BAD_ROWS_SHOWN:
            self.say(f"bad row: {bad_row['file']}, line {bad_row['line']}: {bad_row['error']}")
        elif self._bad == _BAD_ROWS_SHOWN + 1:
            self.say("Further bad rows are counted, but not shown here.")


class RunOptions(NamedTuple):
    workers: int | None
    scheduler: str | None
    restart: bool


def run_on_logs(job: LogJob, logs: Sequence[str], truth: str | None, output: Path | None, options: RunOptions) -> Tally:
    if [*logs, truth].count("-") > 1:
        raise OptionError("only one file can be -")
    source, truths = LogFiles(logs), LogFiles([truth] if truth else [])
    identity = source.identity() and truths.identity() and [source.identity(), truths.identity()]
    terminal = _Terminal(source)
    with closing(imported(source, terminal.reading)) as rows:
        tally = _run(job, with_truths(rows, truths) if truth else rows, terminal, identity, output, options)
    if tools := [*tally.flat(UNCHECKED)]:
        named = ", ".join(tools[:_TOOLS_SHOWN]) + (
            f" and {len(tools) - _TOOLS_SHOWN:,} more" * (len(tools) > _TOOLS_SHOWN)
        )
        terminal.say(
            f"No schema is known for {named}. Only a policy was applied to their calls. "
            "To check their names and arguments too, give them with --catalog."
        )
    return tally


def with_keyed_calls(replayer: Replayer, logs: Sequence[str], options: RunOptions) -> Replayer:
    """If a limit has `per`, read the logs once beforehand, so that it counts the calls of all their traces."""
    if not any(rule.per for rule in replayer.policy.rules):
        return replayer
    if (source := LogFiles(logs)).size is None:
        raise OptionError("a rule has `per`, so the logs are read twice and cannot come from a pipe: save them first")
    search = KeyedCallSearch(replayer)
    terminal = _Terminal(source, shows_bad_rows=False)  # the second pass shows them
    with closing(imported(source, terminal.reading)) as rows:
        return search.replayer_with(_run(search, rows, terminal, None, None, options), source.files)


def run_on_rows(job: LogJob, rows: Sequence[LogRow], output: Path | None, options: RunOptions) -> Tally:
    identity = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    return _run(job, rows, _Terminal(rows), identity, output, options)


def _run(
    job: LogJob, rows: Iterable[LogRow], terminal: _Terminal, identity: Json, output: Path | None, options: RunOptions
) -> Tally:
    runner = Runner(options.workers or core_count(), options.scheduler, not options.restart, terminal)
    is_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        with closing(terminal):
            return runner.run(job, rows, identity=identity, output=output)
    except KeyboardInterrupt:
        terminal.say("Interrupted." + (" Run the same command to go on from here." if identity else ""))
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        if is_main:
            signal.signal(signal.SIGTERM, previous)


def output_paths(names: Sequence[str | None], inputs: Iterable[str | None]) -> list[Path | None]:
    """Resolve and check the outputs before the run starts. None may replace an input or another output."""
    taken = {_resolved(name, "read") for name in inputs if name}
    paths: list[Path | None] = []
    for name in names:
        path = None if name is None else _resolved(name, "written")
        if path in taken or name == "-":
            raise OptionError(f"{name}: an output needs a file of its own")
        if path:
            check_writable(path)
            taken.add(path)
        paths.append(path)
    return paths


def _resolved(name: str, action: FileAction) -> Path:
    try:
        return Path(name).expanduser().resolve()
    except (OSError, RuntimeError) as error:  # such as a loop of links, or `~name` for no user
        raise file_error(name, action, error) from error
