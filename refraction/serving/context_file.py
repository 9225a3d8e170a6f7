"""The file of `--context`, read again whenever it changes."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from refraction.api.request import checked_context
from refraction.errors import FileError, OptionError
from refraction.files.reading import parse_data, read_text
from refraction.model.calls import Step
from refraction.model.policy import Policy
from refraction.model.values import Json

_TICK = 2 * 10**9
"""In nanoseconds. On the coarsest file systems, two writes this close together can leave the same times."""
_log = logging.getLogger("refraction.context")


class Context(NamedTuple):
    """What the file held at one moment."""

    values: dict[str, Json]
    is_faulty: bool = False

    def objections(self, policy: Policy, call: Step) -> Iterator[str]:
        """Having no values is not enough, since a rule such as `!has(context.frozen)` passes on none."""
        rules = (rule for rule in policy.rules if self.is_faulty and rule.judges(call.name, policy.records))
        if any(rule.is_enforced and "context" in rule.reads for rule in rules):
            yield "A rule needs the context, and the operator's file of it cannot be read at present."


_FAULTY = Context({}, is_faulty=True)


class _Reading(NamedTuple):
    context: Context
    stamp: tuple[int, ...] | None = None
    """None if the file may change without a change to its stamp."""
    text: str | None = None


class ContextFile:
    """Threads may share one, and a copy can be sent to a worker.

    `values` were read from `path` at the start. They stay if it is no regular file, such as a pipe.
    """

    def __init__(self, path: str | None = None, values: dict[str, Json] | None = None) -> None:
        file = None if path in (None, "-") else Path(str(path)).expanduser().absolute()
        # Standard input, or another descriptor, may be a different file in a worker.
        self._path = file if file and file.is_file() and not str(file).startswith(("/dev/fd/", "/dev/stdin")) else None
        self._last = _Reading(Context(checked_context(values or {})))

    def current(self) -> Context:
        """It costs one `stat`, unless the file has just changed."""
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
            new = _Reading(
                last.context if text == last.text else self._parsed(text), stamp if is_settled else None, text
            )
        except (OSError, FileError):
            new = _Reading(_FAULTY)
        self._last = new
        if new.context.is_faulty and not last.context.is_faulty:  # the parser's own words would quote the file
            _log.warning("%s is missing or faulty, so calls whose rules read `context` are blocked", self._path)
        elif new.context != last.context:
            _log.info("%s has changed, and was read again", self._path)
        return new.context

    def _parsed(self, text: str) -> Context:
        try:
            values = parse_data(text, str(self._path))
            return Context(checked_context(values)) if isinstance(values, dict) else _FAULTY
        except (FileError, OptionError):
            return _FAULTY
