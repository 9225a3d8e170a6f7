"""One judged request: the upstream's reply, the verdicts and retries, and the one answer that the client gets."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NamedTuple

import httpx2

from refraction.messages.api import FinalChoice
from refraction.messages.fields import as_object
from refraction.model.values import Json
from refraction.runtime.decision import Decision, withdraw, workings_of
from refraction.runtime.refine import Refine
from refraction.serving.asgi import TooLargeError, read_all
from refraction.serving.gateway.bodies import RefusalError, dump, read_object, sized
from refraction.serving.gateway.choice import Choice
from refraction.serving.gateway.judge import Judge
from refraction.serving.gateway.metrics import Metrics
from refraction.serving.gateway.reader import FailedError, Reader
from refraction.serving.gateway.route import OWN_PREFIX, Pulse, Route, read_announced, release_later, whole
from refraction.serving.gateway.settings import MAX_BODY_BYTES
from refraction.serving.gateway.unchecked import Cause
from refraction.serving.gateway.usage import reported
from refraction.serving.gateway.verdicts import Verdict, worst
from refraction.serving.headers import Headers

_UNCHANGED = ("passed", "unchecked", "valid", "observed")
_LINGER = 1
"""Seconds to wait for a finished stream to close, so that its connection can be used again."""
_SEARCH_COST = 8
"""Of searching a text for calls, against reading it as JSON."""
_OF_THE_RETRY = (400, 404, 409, 413, 422)
"""The client's own request was taken, so these are about what the gateway added to it."""
_log = logging.getLogger("refraction.gateway")


class _Attempt(NamedTuple):
    verdict: Verdict
    request: Json
    history: Json
    """The request as the checker is to see it."""
    reader: Reader | None
    written: tuple[Json, ...]
    """The upstream's own choice in each attempt so far."""
    usage: Json
    is_retry: bool = False


class _UpstreamError(Exception):
    """Its answer to a retry."""

    def __init__(self, status: int, body: bytes, headers: Headers) -> None:
        self.status, self.body, self.headers = status, body, headers


async def _off_the_loop(decide: Callable[[], Verdict]) -> Verdict:
    """The thread goes on if the client leaves, and what it then reserves must be given back."""

    def give_back(done: "asyncio.Future[Verdict]") -> None:
        if not (done.cancelled() or done.exception()) and (decision := done.result().decision):
            done.get_loop().run_in_executor(None, withdraw, decision)

    deciding = asyncio.ensure_future(asyncio.to_thread(decide))
    try:
        return await asyncio.shield(deciding)
    except asyncio.CancelledError:
        deciding.add_done_callback(give_back)
        raise


def _approvals(attempts: list[tuple[_Attempt, _Attempt]]) -> Json:
    """What waits for a person, under a key of the reply where no model can write. It could imitate the notice."""
    held = (last.verdict.decision for _, last in attempts if last.verdict.status == "held")
    asked = {question.id: question.message for decision in held if decision for question in decision.approvals}
    return {"refraction_approvals": [{"id": key, "message": text} for key, text in asked.items()]} if asked else {}


class Exchange:
    """`request` is what the upstream was sent, and `history` the request as the client's calls are judged by it."""

    def __init__(
        self, route: Route, judge: Judge, request: Json, history: Json, retries: int, metrics: Metrics
    ) -> None:
        self._route, self._judge, self._request, self._metrics = route, judge, request, metrics
        self._api, self._history, self._retries = judge.api, history, retries
        self._usages: list[Json] = []
        self._retried = 0
        self._reserving: list[Decision] = []
        """Those with reserved or approved calls that have yet to go out."""
        self._reader: Reader | None = None
        self.seconds = 0.0
        """Spent on judging."""

    async def run(self, response: httpx2.Response, opened: AsyncExitStack) -> None:
        """Leaving `opened` hangs up on the response."""
        route, pulse = self._route, None
        try:
            async with opened:
                headers = route.headers_of(response)
                chunks, has_events = await self._body_of(response)
                if response.is_success and has_events:
                    await route.client.start(response.status_code, headers)
                    pulse, self._reader = Pulse(route), self._new_reader()
                    await self._read(chunks, self._reader, pulse.write)
                else:
                    body = await read_announced(response, chunks)
                    reply = await self._reply_in(body) if response.is_success else None
                    release_later(chunks, opened.pop_all())
            if self._reader:
                route.last_bytes = await self._ending(self._reader)
            else:
                await self._answer(response.status_code, body, headers, reply)
        except (RefusalError, FailedError, _UpstreamError) as error:
            await self._fail(error)
        finally:
            if self._reserving:  # not awaited, since the task may have been cancelled
                asyncio.get_running_loop().run_in_executor(None, lambda: [*map(withdraw, self._reserving)])
            if pulse:
                pulse.stop()

    async def _body_of(self, response: httpx2.Response) -> tuple[AsyncIterator[bytes], bool]:
        """And whether it is events. A client that asked for a stream reads one, whatever it is labelled."""
        chunks, is_stream = response.aiter_bytes(), self._route.is_stream(response)
        if is_stream or not self._route.asks_for_stream:
            return chunks, is_stream
        first = await anext(chunks, b"")

        async def from_the_start() -> AsyncIterator[bytes]:
            yield first
            async for chunk in chunks:
                yield chunk

        return from_the_start(), not first.lstrip().startswith(b"{")

    def _new_reader(self) -> Reader:
        judge = self._judge
        catalog = judge.tools.catalog if judge.options.reads_text else None
        return Reader(self._api, self._route.framing, catalog, is_wary=judge.bench.coverage.may_forbid)

    async def _read(
        self, chunks: AsyncIterator[bytes], reader: Reader, write: Callable[[bytes], Awaitable[None]] | None
    ) -> None:
        async def passing() -> None:
            if write:
                await write(reader.passing())

        try:
            async with asyncio.timeout(None) as closing:
                async for chunk in chunks:
                    try:
                        await sized(_SEARCH_COST * (reader.unfinished + len(chunk)), partial(reader.feed, chunk))
                    except (RefusalError, FailedError):  # the text before a fault is the client's still
                        await passing()
                        raise
                    await passing()
                    if reader.stream.is_over and closing.when() is None:
                        closing.reschedule(asyncio.get_running_loop().time() + _LINGER)
        except (TimeoutError, httpx2.TransportError):
            if not reader.stream.is_over:
                raise
        reader.finish()

    async def _reply_in(self, body: bytes) -> Json:
        if (reply := await sized(len(body), lambda: read_object(body))) is None:
            raise RefusalError(502, "The upstream's reply is no JSON object, so it cannot be checked.")
        return reply

    async def _answer(self, status: int, body: bytes, headers: Headers, reply: Json) -> None:
        attempts = [] if reply is None else await self._settle(reply, None)
        if self._route.status not in _UNCHANGED:
            joined = self._api.with_choices(self._request, reply, [last.verdict.choice for _, last in attempts])
            joined = joined | _approvals(attempts)
            usage = self._usage(attempts)
            body = await sized(len(body), lambda: dump(self._api.with_usage(joined, usage) if usage else joined))
            headers = [header for header in headers if header[0] not in (b"etag", b"content-md5", b"content-digest")]
        retries = [(OWN_PREFIX + b"retries", b"%d" % self._retried)] if self._retried else []
        await self._route.answer(status, body, [*headers, *retries])

    async def _ending(self, reader: Reader) -> bytes:
        reply = await sized(reader.size, reader.reply)
        attempts = await self._settle(reply, reader)
        if self._route.status in _UNCHANGED and not (reader.stream.is_irregular and attempts):
            return reader.unsent_bytes()
        return await sized(reader.size, lambda: b"".join(self._rewritten(reader, reply, attempts)))

    def _rewritten(self, reader: Reader, reply: Json, attempts: list[tuple[_Attempt, _Attempt]]) -> Iterator[bytes]:
        joined = self._api.with_choices(self._request, reply, [last.verdict.choice for _, last in attempts])
        finals = [
            FinalChoice(
                choice,
                last.reader.stream if last.reader else None,
                last.reader.unsent() if last.reader else (),
                first.verdict.texts,
                last.verdict.notice,
            )
            for choice, (first, last) in zip(joined.get(self._api.choices_key) or [joined], attempts, strict=True)
        ]
        *events, closing = reader.stream.ending(reader.unsent(), finals, self._usage(attempts))
        yield from map(self._route.framing.framed, [*events, closing | _approvals(attempts)])
        if reader.stream.terminator:
            yield b"data: %s\n\n" % reader.stream.terminator

    def _usage(self, attempts: list[tuple[_Attempt, _Attempt]]) -> Json:
        standing = attempts[0][1].usage if len(attempts) == 1 else None
        return reported(standing or self._usages[0], self._usages)

    async def _settle(self, reply: Json, reader: Reader | None) -> list[tuple[_Attempt, _Attempt]]:
        """The first and the last attempt of each choice."""
        self._usages.append(self._api.usage(reply))
        judge, attempts, statuses = self._judge, [], set[str]()
        choices = self._api.choices(reply)
        if not choices and not reply.get("error"):
            if await asyncio.to_thread(judge.has_calls, reply):
                raise RefusalError(502, "The upstream's reply holds a call, but has the form of another API.")
            await judge.bench.unchecked.admit(self._route, Cause.REPLY)
            return []
        # The client would go on from the id that the stream has shown, under which no retry is stored.
        may_retry = self._retries and not (judge.options.is_chained and reader and reader.is_open)
        for choice in choices:
            verdict = await self._decide(choice, self._history)
            first = _Attempt(verdict, self._request, self._history, reader, (choice,), self._usages[0])
            last = await self._refined(first) if verdict.for_model and may_retry else first
            if last.verdict.may_be_answer:  # no call came, so its text stays whole
                last = last._replace(verdict=Verdict("valid", last.verdict.choice))
            if last.verdict.choice is not choice:
                last = self._replayable(last)
            attempts.append((last if last.verdict.choice is choice else first, last))
            is_mended = last.is_retry and last.verdict.status in ("valid", "observed", "repaired")
            is_plain_answer = last.verdict.status == "valid" and not (last.verdict.decision or last.is_retry)
            if not (judge.has_no_tools and is_plain_answer):
                statuses.add("retried" if is_mended else last.verdict.status)
            if tools := judge.schemaless_tools(last.verdict.choice):
                await asyncio.to_thread(judge.bench.unchecked.note, self._route, Cause.NO_SCHEMA, tools)
        self._route.status = worst(statuses)
        self._reserving = []
        return attempts

    def _replayable(self, last: _Attempt) -> _Attempt:
        """Every changed choice passes here, so that the upstream takes the client's next request."""
        api, choice = self._api, self._api.replayable(last.verdict.choice, last.written)
        stored = last.written[0 if self._reader and self._reader.is_open else -1]
        if reply_id := api.stored_id(self._request, stored):
            self._judge.bench.stored.note(api, reply_id, stored, choice)
        return last._replace(verdict=last.verdict._replace(choice=choice))

    async def _decide(self, body: Json, history: Json) -> Verdict:
        started, choice = time.perf_counter(), Choice(self._api, body)
        decide = partial(self._judge.decide, choice, history)
        verdict = decide() if self._judge.is_quick(choice) else await _off_the_loop(decide)
        self.seconds += time.perf_counter() - started
        if verdict.decision:
            self._metrics.count(verdict.decision)
            workings = workings_of(verdict.decision)
            self._reserving += [verdict.decision] if workings.reserved or workings.approving.used else []
        return verdict

    async def _refined(self, first: _Attempt) -> _Attempt:
        """The last attempt stands, and not the best: it is the one that the upstream would go on from."""

        async def settled(_: Json, attempt: _Attempt) -> float:
            return float(attempt.verdict.for_model is None)

        refine = Refine(self._again, self._retries + 1, settled, fail_count=0, strategy="self_reflection")
        last: _Attempt = (await refine.aimprove(first)).attempts[-1].output
        return last

    async def _again(self, previous: _Attempt) -> _Attempt:
        """The next attempt. A text that may be an answer is asked about once, and stands unless that brings a call."""
        if not previous.verdict.may_be_answer:
            return await self._retry(previous)
        with suppress(RefusalError, FailedError, _UpstreamError, httpx2.TransportError):
            attempt = await self._retry(previous)
            is_blocked = attempt.verdict.status in ("held", "blocked") and attempt.verdict.decision
            if is_blocked or Choice(self._api, attempt.verdict.choice).has_any_call:
                return attempt
        return previous._replace(verdict=previous.verdict._replace(for_model=None), is_retry=True)

    async def _retry(self, previous: _Attempt) -> _Attempt:
        api, verdict, route = self._api, previous.verdict, self._route
        assert verdict.for_model is not None
        said = api.replayable(verdict.for_model.choice, previous.written[-1:])
        request = api.retry_request(previous.request, *verdict.for_model._replace(choice=said))
        history = api.retry_request(previous.history, *verdict.for_history) if verdict.for_history else previous.history
        self._retried += 1
        self._metrics.retries.inc()
        reader = None
        async with route.open_again(await asyncio.to_thread(dump, request)) as response:
            if response.status_code in _OF_THE_RETRY:
                _log.warning("the upstream refused a retry with the status %d", response.status_code)
                return previous._replace(verdict=verdict._replace(for_model=None))
            if not response.is_success:
                raise _UpstreamError(response.status_code, await whole(response), route.headers_of(response))
            chunks, has_events = await self._body_of(response)
            if has_events:
                await self._read(chunks, reader := self._new_reader(), None)
                reply = await sized(reader.size, reader.reply)
            else:
                reply = await self._reply_in(await read_all(chunks, MAX_BODY_BYTES))
        self._usages.append(self._api.usage(reply))
        for choice in api.choices(reply)[:1]:
            if verdict.decision and verdict.decision in self._reserving:  # the new attempt takes its place
                await asyncio.to_thread(withdraw, verdict.decision)
            verdict, written = await self._decide(choice, history), (*previous.written, choice)
            return _Attempt(verdict, request, history, reader, written, self._usages[-1], is_retry=True)
        return previous._replace(verdict=verdict._replace(for_model=None))

    async def _fail(self, error: RefusalError | FailedError | _UpstreamError) -> None:
        route, reader, api = self._route, self._reader, self._api
        route.status = "error"
        if reader is None and isinstance(error, _UpstreamError):
            await route.answer(error.status, error.body, error.headers)
        elif reader is None:
            raise error if isinstance(error, RefusalError) else RefusalError(502, "The upstream failed in a retry.")
        else:
            opening = reader.opening()
            if isinstance(error, FailedError):
                event = reader.stream.without_calls(error.event)
                route.last_bytes = opening + (error.raw if event == error.event else route.framing.framed(event))
                return
            if isinstance(error, RefusalError):
                _log.warning("%s", error)
                body = api.error(error.status, str(error))
            else:
                body = api.error(error.status, f"The upstream answered a retry with the status {error.status}.")
                with suppress(TooLargeError):
                    told = as_object(read_object(error.body)).get("error")
                    if isinstance(body["error"], dict):
                        body["error"] |= as_object(told)
                    elif told and isinstance(told, str):
                        body["error"] = told
            route.last_bytes = opening + route.framing.framed(reader.stream.failure(body))
