"""Refraction inside a running agent: the guard, the executor, the decorator and the audit log."""

from typing import TYPE_CHECKING

from refraction.model.lazy import lazy_names

if TYPE_CHECKING:
    from refraction.runtime.audit import AuditLog, read_audit
    from refraction.runtime.decision import BlockedCallError, Decision, RepeatedCallError
    from refraction.runtime.decorator import guarded
    from refraction.runtime.execution import Execution, Outcome
    from refraction.runtime.executor import aexecute, execute
    from refraction.runtime.guard import Guard
else:
    _LAZY = {
        "audit": ("AuditLog", "read_audit"),
        "decision": ("BlockedCallError", "Decision", "RepeatedCallError"),
        "execution": ("Execution", "Outcome"),
        "executor": ("aexecute", "execute"),
        "decorator": ("guarded",),
        "guard": ("Guard",),
    }
    __getattr__, __dir__ = lazy_names(__name__, _LAZY)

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
