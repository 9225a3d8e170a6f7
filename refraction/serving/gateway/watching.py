"""A reply that passes as it comes, in `probe` or with nothing to judge it by. A copy is read for logs and metrics."""

import asyncio
import logging
from contextlib import AsyncExitStack

import httpx2

from refraction.model.calls import worst
from refraction.model.values import Json
from refraction.runtime.reporting import trace_fault
from refraction.serving.gateway.bodies import read_object
from refraction.serving.gateway.choice import Choice
from refraction.serving.gateway.judge import Judge
from refraction.serving.gateway.metrics import Metrics
from refraction.serving.gateway.reader import Reader
from refraction.serving.gateway.route import OWN_PREFIX, Route
from refraction.serving.gateway.settings import MAX_HELD_BYTES
from refraction.serving.gateway.unchecked import Cause

_log = logging.getLogger("refraction.gateway")


class Watch:
    def __init__(self, route: Route, judge: Judge, request: Json, metrics: Metrics) -> None:
        self._route, self._judge, self._request, self._metrics = route, judge, request, metrics
        self._copy = bytearray()

    async def run(self, response: httpx2.Response, opened: AsyncExitStack) -> None:
        route, is_wanted = self._route, response.is_success
        route.status = "passed" if self._judge.has_no_tools else "observed"
        try:
            async with opened:
                answer = await route.pass_on(response, self._keep)
        finally:
            # Not awaited: a client may hang up as soon as it has the last event, and its reply still counts.
            if is_wanted and route.client.is_streaming:
                asyncio.get_running_loop().run_in_executor(None, self._observe, bytes(self._copy), True)
        if answer is not None:
            found = await asyncio.to_thread(self._observe, answer, False) if is_wanted else None
            told = [(OWN_PREFIX + b"observed", found.encode())] if found else []
            await route.answer(response.status_code, answer, [*route.headers_of(response), *told])

    def _keep(self, chunk: bytes) -> None:
        if len(self._copy) <= MAX_HELD_BYTES:
            self._copy += chunk

    def _observe(self, body: bytes, is_stream: bool) -> str | None:
        """The status of the reply's calls."""
        judge, note = self._judge, self._judge.bench.unchecked.note
        try:
            if is_stream:
                reader = Reader(judge.api, self._route.framing, None)
                reader.feed(body)
                reader.finish()
            reply = reader.reply() if is_stream else read_object(body) or {}
            choices = [Choice(judge.api, choice) for choice in judge.api.choices(reply)]
            if not choices and not reply.get("error"):
                note(self._route, Cause.REPLY)
            if tools := [name for choice in choices for name in judge.schemaless_tools(choice.body)]:
                note(self._route, Cause.NO_SCHEMA, tools)
            if judge.is_idle and any(choice.tool_calls for choice in choices):
                note(self._route, Cause.NO_TOOLS)
            verdicts = [] if judge.is_idle else [judge.decide(choice, self._request) for choice in choices]
        except Exception as fault:  # whatever it is, the client must not feel it
            _log.info("a reply was not judged: %s", trace_fault(fault))
            note(self._route, Cause.REPLY)
            return None
        decisions = [verdict.decision for verdict in verdicts if verdict.decision]
        for decision in decisions:
            self._metrics.count(decision)
        return worst(decision.result.status for decision in decisions) if decisions or not judge.has_no_tools else None
