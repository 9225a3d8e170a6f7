"""Refraction inside a running agent: the guard, the executor, the decorator and the audit log."""

from refraction.runtime.audit import AuditLog, read_audit
from refraction.runtime.decision import Decision
from refraction.runtime.decorator import guarded
from refraction.runtime.errors import BlockedCallError, RepeatedCallError
from refraction.runtime.execution import Execution, Outcome
from refraction.runtime.executor import aexecute, execute
from refraction.runtime.guard import Guard

__all__ = [
    "AuditLog",
    "BlockedCallError",
    "Decision",
    "Execution",
    "Guard",
    "Outcome",
    "RepeatedCallError",
    "aexecute",
    "execute",
    "guarded",
    "read_audit",
]
