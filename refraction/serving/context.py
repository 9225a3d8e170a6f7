"""The `--context` file, which is read again whenever it changes, and a server's own reasons to block a call."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeAlias

from refraction.api.request import checked_context
from refraction.errors import FileError, OptionError
from refraction.files.reading import parse_data, read_text
from refraction.model.calls import Step
from refraction.model.policy import Policy
from refraction.model.values import Json

_TICK = 2 * 10**9
"""In nanoseconds. On the coarsest file systems, two writes this close together can leave the same times."""
_log = logging.getLogger("refraction.context")


class ContextSnapshot(NamedTuple):
    """What the file held at one moment."""

    values: dict[str, Json]
    is_faulty: bool = False

    def objections(self, policy: Policy, call: Step) -> Iterator[str]:
        """Block a call whose rules read the context, while the file cannot be read.

        An empty context would not be enough, since a rule such as `!has(context.frozen)` passes on it.
        """
        rules = (rule for rule in policy.rules if self.is_faulty and rule.judges(call.name, policy.records))
        if any(rule.is_enforced and "context" in rule.reads for rule in rules):
            yield "A rule needs the context, and the operator's file of it cannot be read at present."


_FAULTY = ContextSnapshot({}, is_faulty=True)


class _CachedRead(NamedTuple):
    context: ContextSnapshot
    stamp: tuple[int, ...] | None = None
    """None if the file may change without a change to its stamp."""
    text: str | None = None


class ContextFile:
    """The `--context` file. Threads may share one, and a copy can be sent to a worker.

    `values` were read from `path` at the start. They never change if it is no regular file, such as a pipe.
    """

    def __init__(self, path: str | None = None, values: dict[str, Json] | None = None) -> None:
        file = None if path in (None, "-") else Path(str(path)).expanduser().absolute()
        # Standard input, or another descriptor, may be a different file in a worker.
        self._path = file if file and file.is_file() and not str(file).startswith(("/dev/fd/", "/dev/stdin")) else None
        self._last = _CachedRead(ContextSnapshot(checked_context(values or {})))

    def current(self) -> ContextSnapshot:
        """The file's present content. It costs one `stat`, unless the file has just changed."""
        last = self._last
        if self._path is None:
            return last.context
        try:
            status = self._path.stat()
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if stamp == last.stamp:
                return last.context
            is_settled = abs(time.time_ns() - max(stamp[2:])) > _TICK
            text = read_text(self._path)
            new = _CachedRead(
                last.context if text == last.text else self._parsed(text), stamp if is_settled else None, text
            )
        except (OSError, FileError):
            new = _CachedRead(_FAULTY)
        self._last = new
        if new.context.is_faulty and not last.context.is_faulty:  # the parser's own words would quote the file
            _log.warning("%s is missing or faulty, so calls whose rules read `context` are blocked", self._path)
        elif new.context != last.context:
            _log.info("%s has changed, and was read again", self._path)
        return new.context

    def _parsed(self, text: str) -> ContextSnapshot:
        try:
            values = parse_data(text, str(self._path))
            return ContextSnapshot(checked_context(values)) if isinstance(values, dict) else _FAULTY
        except (FileError, OptionError):
            return _FAULTY


Objector: TypeAlias = Callable[[Step], Iterable[str]]
"""Gives the reasons why a call must not run."""

_objectors: ContextVar[tuple[Objector, ...]] = ContextVar("objectors", default=())


def open_to_objections(policy: Policy) -> Policy:
    """The policy with one more check, which asks the objectors that `objecting` has set."""
    return policy.model_copy(update={"checks": (*policy.checks, _objections)})


@contextmanager
def objecting(*objectors: Objector) -> Iterator[None]:
    """Within the block, ask these objectors about each call that this thread or task checks."""
    token = _objectors.set(objectors)
    try:
        yield
    finally:
        _objectors.reset(token)


def _objections(call: Step) -> list[str]:
    return [reason for objector in _objectors.get() for reason in objector(call)]
