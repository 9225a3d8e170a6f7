"""A server's log: one line for each record, on standard error."""

import logging

from refraction.model.values import printable
from refraction.runtime.audit import trace_fault


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage().strip()
        if record.exc_info and record.exc_info[1]:  # from a library. asyncio's later lines quote the exception
            text = text.partition("\n")[0] + f": {trace_fault(record.exc_info[1])}"
        return printable(f"refraction: {text}")


def log_to_stderr(*, quiet: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("refraction").setLevel(logging.WARNING if quiet else logging.INFO)
