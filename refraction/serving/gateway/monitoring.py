"""Prometheus metrics and the readiness probe. No label of a metric comes from a client or a model."""

import asyncio
import os
import time

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from refraction.runtime import AuditLog, Decision
from refraction.runtime.decision import approval_states
from refraction.serving.network import UnreachableError, Upstream

METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
METRICS_CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The gateway's counters. Workers each write to a shared folder, so any of them can report the totals."""

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self.requests = Counter("refraction_requests", "By API and outcome.", ["api", "status"], registry=own)
        self._decisions = Counter("refraction_decisions", "Replies with calls, by status.", ["status"], registry=own)
        self._issues = Counter("refraction_issues", "Issues found, by code.", ["code", "severity"], registry=own)
        self._approvals = Counter("refraction_approvals", "Calls that need a person.", ["state"], registry=own)
        self.retries = Counter("refraction_retries", "Requests sent upstream again.", registry=own)
        self.unread_tools = Counter("refraction_unchecked_tool_requests", "With a schema not loaded.", registry=own)
        self.unchecked = Counter(
            "refraction_unchecked", "Requests and replies not judged.", ["cause", "outcome"], registry=own
        )
        self.added = Histogram(
            "refraction_added_seconds",
            "Spent on reading a request and judging.",
            buckets=_LATENCY_BUCKETS,
            registry=own,
        )
        if os.environ.get(METRICS_FOLDER_VARIABLE):
            self._registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def count(self, decision: Decision) -> None:
        self._decisions.labels(decision.result.status).inc()
        for issue in decision.result.issues:
            self._issues.labels(issue.code, issue.severity).inc()
        for state in approval_states(decision).values() if decision.result.issues else ():
            self._approvals.labels(state).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)


READY = "ok"
_CACHE_SECONDS = 1
"""Seconds for which an answer holds. The route needs no token, so it must not be a way to flood the upstream."""
_PROBE_TIMEOUT = 3


class Readiness:
    """Whether calls can get through: the upstream answers, and the audit log can be written."""

    def __init__(self, upstream: Upstream, audit: AuditLog | None) -> None:
        self._upstream, self._audit = upstream, audit
        self._lock = asyncio.Lock()
        self._status, self._until = READY, 0.0

    async def check(self) -> str:
        """`READY`, or a text that says what is wrong."""
        async with self._lock:
            if time.monotonic() >= self._until:
                self._status = READY if await self._ask() else "the upstream does not answer"
                if self._audit and not await asyncio.to_thread(self._audit.is_writable):
                    self._status = "the audit log cannot be written"
                self._until = time.monotonic() + _CACHE_SECONDS
            return self._status

    async def _ask(self) -> bool:
        """Whether the upstream is up. A refusal for lack of a credential counts, but a 503 while it loads does not."""
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT), self._upstream.send("HEAD", self._upstream.url, []) as response:
                return response.status_code not in (502, 503, 504)
        except (UnreachableError, TimeoutError):
            return False
