"""Prometheus metrics. No label comes from a client or a model."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from refraction.runtime import Decision
from refraction.runtime.decision import approval_states

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """Workers that share a folder each write there, and any of them can add up all."""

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
            "refraction_added_seconds", "Spent on reading a request and judging.", buckets=_SECONDS, registry=own
        )
        if os.environ.get(FOLDER_VARIABLE):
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
