"""What the gateway cannot judge: whether it may pass, and the trace that it leaves."""

import asyncio
import logging
from collections.abc import Sequence
from enum import Enum

from refraction.errors import FileError
from refraction.model.values import Json
from refraction.runtime import Guard
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.coverage import Coverage
from refraction.serving.gateway.metrics import Metrics
from refraction.serving.gateway.route import Route

_log = logging.getLogger("refraction.gateway")


class Cause(Enum):
    """The name goes into the audit log and the metrics, and the value into messages."""

    ROUTE = "the answer on this route may carry a tool call, and the gateway does not judge it"
    BACKGROUND = "its reply is fetched later, with `background`"
    TOOL_LIST = "its list of tools cannot be loaded"
    REQUEST = "the request cannot be read"
    REPLY = "the reply cannot be read as one of its API"
    NO_TOOLS = "the reply has a call, and the request lists no tools"
    NO_SCHEMA = "a call is in free text, or to a built-in tool"


_MENDS = {
    Cause.ROUTE: " Use a route that it judges, such as a chat's, or start the gateway with --allow-route.",
    Cause.BACKGROUND: " Send it with `stream`, or without `background`.",
}


class Unchecked:
    def __init__(self, guard: Guard, coverage: Coverage, metrics: Metrics) -> None:
        self._guard, self._coverage, self._metrics = guard, coverage, metrics
        self._has_told_of_conversation = False

    def note_unused_conversation(self) -> None:
        if not self._has_told_of_conversation:
            self._has_told_of_conversation = True
            _log.warning("x-refraction-conversation is ignored, since only a gateway with --ledger keeps conversations")

    async def admit(self, route: Route, cause: Cause, *, is_exempt: bool = False) -> None:
        """Let a request pass unjudged. Raises `RefusalError` if the policy may forbid a call of its reply."""
        passes = is_exempt or not self._coverage.may_forbid
        await asyncio.to_thread(self.note, route, cause, passes=passes)
        if not passes:
            reason = f"The gateway's policy cannot be held for {route.shown}, because {cause.value}."
            raise RefusalError(502 if cause is Cause.REPLY else 400, reason + _MENDS.get(cause, ""))
        route.status = "unchecked"

    def note(self, route: Route, cause: Cause, tools: Sequence[Json] = (), *, passes: bool = True) -> None:
        """Tell the log, the metrics and the audit log. It may wait for a file."""
        guard, code = self._guard, cause.name.lower()
        level, outcome = (logging.INFO, "passed") if passes else (logging.WARNING, "refused")
        _log.log(level, "%s was %s unchecked, because %s", route.shown, outcome, cause.value)
        self._metrics.unchecked.labels(code, outcome).inc()
        if guard.audit:
            row = {"conversation": route.name, "mode": guard.mode, "allowed": passes}
            try:
                guard.audit.write("unchecked", **row, cause=code, route=route.shown, tools=[*tools])
            except FileError as error:
                _log.warning("%s", error)
