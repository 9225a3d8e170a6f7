"""Telling the audit log, `logging` and OpenTelemetry of each decision. Only the first can be given values."""

import errno
import logging
import os
import time
import traceback
from collections.abc import Hashable, Sequence
from typing import Any

from refraction.errors import FileError, OptionError
from refraction.model.values import Json
from refraction.runtime.audit import AuditLog, AuditTarget, conversation_field
from refraction.runtime.decision import Decision, approval_states
from refraction.runtime.rows import Answered, describe

logger = logging.getLogger("refraction.guard")

_CAUSES, _FRAMES = 5, 4


class Reporter:
    def __init__(self, audit: "AuditTarget | None", tracer: Any) -> None:
        self.audit = None if audit is None else AuditLog.of(audit)
        self._tracer = _tracer(tracer)

    def report(self, decision: Decision, conversation: Hashable, answered: Sequence[Answered], started: int) -> None:
        """`started` is by `time.perf_counter_ns`."""
        level = _level(decision)
        logged = logger.isEnabledFor(level)
        if not (logged or self.audit or self._tracer):
            return
        elapsed = time.perf_counter_ns() - started
        values = bool(self.audit and self.audit.values)
        row = _row(decision, conversation, answered, elapsed, values=values)
        if self.audit:
            self.audit.write("decision", **row)
        if values and (logged or self._tracer):
            row = _row(decision, conversation, answered, elapsed, values=False)
        if logged:
            fault = f": {trace_fault(decision.fault)}" if decision.fault else ""
            logger.log(level, "%s%s", _sentence(row), fault, extra={"refraction": row})
        if self._tracer:
            now = time.time_ns()
            span = self._tracer.start_span("refraction.check", start_time=now - elapsed, attributes=_attributes(row))
            if decision.fault:
                from opentelemetry.trace import StatusCode

                span.set_status(StatusCode.ERROR)
            span.end(now)


def name_fault(fault: BaseException) -> str:
    """Its type, with the system's words for its error number. Only the audit log's own error is told in full.

    Any other message may hold an argument's value.
    """
    frames = traceback.walk_tb(fault.__traceback__)
    if isinstance(fault, FileError) and any(frame.f_code is AuditLog.write.__code__ for frame, _ in frames):
        return f"FileError: {fault}"
    number = fault.errno if isinstance(fault, OSError) and isinstance(fault.errno, int) else 0
    return type(fault).__name__ + (f" ({os.strerror(number)})" if number in errno.errorcode else "")


def trace_fault(fault: BaseException) -> str:
    """For a log, in place of `exc_info`: the type of the exception and of each cause, and where each was raised."""
    chain: list[BaseException] = []
    link: BaseException | None = fault
    while link is not None and len(chain) < _CAUSES:
        chain.append(link)
        first = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else None
        link = first or link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return ", from ".join(name_fault(one) + _place_of(one) for one in chain)


def _place_of(fault: BaseException) -> str:
    frames = [*traceback.walk_tb(fault.__traceback__)][: -_FRAMES - 1 : -1]
    places = (f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames)
    return f" at {' < '.join(places)}" if frames else ""


def _tracer(tracer: Any) -> Any:
    if tracer is True:
        try:
            from opentelemetry import trace
        except ImportError as error:
            raise OptionError('tracer=True needs OpenTelemetry: install the extra "otel"') from error
        return trace.get_tracer("refraction")
    if tracer and not hasattr(tracer, "start_span"):
        raise OptionError(f"tracer must be true or an OpenTelemetry tracer, not {type(tracer).__name__}")
    return tracer or None


def _level(decision: Decision) -> int:
    if decision.fault:
        return logging.ERROR
    if decision.stopped:
        return logging.WARNING
    return logging.DEBUG if decision.result.status == "valid" and decision.runnable else logging.INFO


def _row(
    decision: Decision, conversation: Hashable, answered: Sequence[Answered], elapsed: int, *, values: bool
) -> dict[str, Json]:
    row = describe(decision.result, values=values, answered=answered)
    allowed = {call.step for call in decision.allowed}
    approvals = approval_states(decision)
    for call in row["calls"]:
        call["allowed"] = call["step"] in allowed
        if call["step"] in approvals:
            call["approval"] = approvals[call["step"]]
    return {
        "conversation": conversation_field(conversation),
        "mode": decision.mode,
        "stopped": decision.stopped,
        "fault": type(decision.fault).__name__ if decision.fault else None,
        "duration_ms": round(elapsed / 1e6, 3),
        **row,
    }


def _sentence(row: dict[str, Json]) -> str:
    calls = ", ".join(f"{call['tool']!r} {'allowed' if call['allowed'] else 'blocked'}" for call in row["calls"][:10])
    codes = ", ".join(_distinct(row["issues"], "code"))
    verdict = "stopped after repeats" if row["stopped"] else row["status"]
    return f"{row['mode']}: {verdict}: {calls or 'no readable call'}{f' ({codes})' if codes else ''}"


def _attributes(row: dict[str, Json]) -> dict[str, Json]:
    attributes = {
        "refraction.mode": row["mode"],
        "refraction.status": row["status"],
        "refraction.stopped": row["stopped"],
        "refraction.calls": len(row["calls"]),
        "refraction.blocked": sum(not call["allowed"] for call in row["calls"]),
        "refraction.tools": _distinct(row["calls"], "tool"),
        "refraction.issues": _distinct(row["issues"], "code"),
        "refraction.edits": _distinct(row["edits"], "kind"),
        "refraction.approvals": [call["approval"] for call in row["calls"] if "approval" in call] or None,
        "gen_ai.conversation.id": None if row["conversation"] is None else str(row["conversation"]),
        "error.type": row["fault"],
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _distinct(rows: list[dict[str, Json]], key: str) -> list[str]:
    return list(dict.fromkeys(row[key] for row in rows))
