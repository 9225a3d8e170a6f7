"""Refraction inside a running agent: the guard, the executor, the decorator and the audit log."""

from refraction.runtime.audit import AuditLog, read_audit
from refraction.runtime.decision import Decision
from refraction.runtime.errors import BlockedCallError, RepeatedCallError
from refraction.runtime.guard import Guard

__all__ = ["AuditLog", "BlockedCallError", "Decision", "Guard", "RepeatedCallError", "read_audit"]
