"""A server's log: one line for each record, on standard error."""

import logging

from refraction.model.values import printable
from refraction.runtime.reporting import name_fault


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fault = f" ({name_fault(record.exc_info[1])})" if record.exc_info and record.exc_info[1] else ""
        return printable(f"refraction: {record.getMessage().strip()}{fault}")


def log_to_stderr(*, quiet: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("refraction").setLevel(logging.WARNING if quiet else logging.INFO)
