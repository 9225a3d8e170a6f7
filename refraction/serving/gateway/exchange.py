"""Takes the upstream's reply to the client: judged and retried, or only observed."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NamedTuple

import httpx2

from refraction.messages.api import Api, FinalChoice
from refraction.messages.fields import as_object
from refraction.model.calls import worst
from refraction.model.values import Json
from refraction.runtime.audit import trace_fault
from refraction.runtime.decision import Decision, internals_of, withdraw
from refraction.runtime.refine import Refine
from refraction.serving.gateway.delivery import ReplyChoice, ReplyVerdict, worst_outcome
from refraction.serving.gateway.judge import ReplyJudge
from refraction.serving.gateway.monitoring import Metrics
from refraction.serving.gateway.route import (
    OWN_PREFIX,
    KeepAliveWriter,
    Route,
    read_announced,
    read_body,
    release_later,
)
from refraction.serving.gateway.stream import StreamFailedError, StreamReader
from refraction.serving.gateway.unchecked import UncheckedCause
from refraction.serving.gateway.wire import (
    MAX_BODY_BYTES,
    MAX_HELD_BYTES,
    MIB,
    RefusalError,
    dump,
    read_object,
    run_by_size,
)
from refraction.serving.http import Headers, TooLargeError, read_all

_MAX_BYTES = 16 * MIB
_MAX_COMPLETIONS = 32
"""A refusal may name only one of the things that are missing."""
_NO_RESULT = "No result was sent for this call. If Refraction blocked it, it did not run."


class StoredReplies:
    """Remembers the replies that gave a client a call which the upstream's stored copy lacks. For one event loop.

    A first request does not say that the next will refer to its reply, so it may be given a call that is not stored.
    """

    def __init__(self) -> None:
        self._unstored: OrderedDict[str, tuple[Json, int]] = OrderedDict()
        self._size = 0

    def note(self, api: Api, reply_id: str, stored: Json, delivered: Json) -> None:
        if _call_ids(api, delivered) <= _call_ids(api, stored):
            return
        size = len(dump(kept := api.trimmed(delivered)))
        self._size += size - self._unstored.pop(reply_id, (None, 0))[1]
        self._unstored[reply_id] = kept, size
        while self._size > _MAX_BYTES:
            self._size -= self._unstored.popitem(last=False)[1][1]

    async def resent(
        self, route: Route, request: Json, previous: str, response: httpx2.Response, opened: AsyncExitStack
    ) -> tuple[Json, httpx2.Response]:
        """Send a refused request again with the calls and results that the upstream misses.

        Returns the last request and its response.
        """
        assert route.api
        for _ in range(_MAX_COMPLETIONS):
            if response.status_code != 400:
                break
            refusal, given = await read_body(response), self._unstored.get(previous, (None, 0))[0]
            if not (
                completed := route.api.with_missing_pairs(request, refusal.decode(errors="replace"), _NO_RESULT, given)
            ):
                return request, httpx2.Response(400, headers=route.headers_of(response), content=refusal)
            await opened.aclose()
            request = completed
            response = await opened.enter_async_context(route.open_again(await asyncio.to_thread(dump, request)))
        return request, response


def _call_ids(api: Api, choice: Json) -> set[str]:
    calls = (*api.calls(choice), *(call.node for call in api.schemaless_calls(choice)))
    return {repr(api.id_of(call)) for call in calls}


_UNCHANGED = ("passed", "unchecked", "valid", "observed")
_LINGER = 1
"""Seconds to wait for a finished stream to close, so that its connection can be used again."""
_SEARCH_COST = 8
"""Of searching a text for calls, against reading it as JSON."""
_RETRY_REFUSALS = (400, 404, 409, 413, 422)
"""The client's own request was taken, so these are about what the gateway added to it."""
_log = logging.getLogger("refraction.gateway")


class _Attempt(NamedTuple):
    verdict: ReplyVerdict
    request: Json
    history: Json
    """The request as the checker is to see it."""
    reader: StreamReader | None
    written: tuple[Json, ...]
    """The upstream's own choice in each attempt so far."""
    usage: Json
    is_retry: bool = False


class _UpstreamError(Exception):
    """The upstream's error response to a retry."""

    def __init__(self, status: int, body: bytes, headers: Headers) -> None:
        self.status, self.body, self.headers = status, body, headers


async def _decide_in_thread(decide: Callable[[], ReplyVerdict]) -> ReplyVerdict:
    """Judge in a thread. If the client leaves, the thread goes on, and what it reserves is given back."""

    def give_back(done: "asyncio.Future[ReplyVerdict]") -> None:
        if not (done.cancelled() or done.exception()) and (decision := done.result().decision):
            done.get_loop().run_in_executor(None, withdraw, decision)

    deciding = asyncio.ensure_future(asyncio.to_thread(decide))
    try:
        return await asyncio.shield(deciding)
    except asyncio.CancelledError:
        deciding.add_done_callback(give_back)
        raise


def _approvals(attempts: list[tuple[_Attempt, _Attempt]]) -> Json:
    """The approvals that are waiting, under a key of the reply. A model could imitate the notice, but not this key."""
    held = (last.verdict.decision for _, last in attempts if last.verdict.status == "held")
    asked = {question.id: question.message for decision in held if decision for question in decision.approvals}
    return {"refraction_approvals": [{"id": key, "message": text} for key, text in asked.items()]} if asked else {}


class JudgedExchange:
    """Reads the upstream's reply, judges it, asks again if that may help, and gives the client one answer.

    `request` is what the upstream was sent, and `history` is the request as the calls are judged by it.
    """

    def __init__(
        self,
        route: Route,
        judge: ReplyJudge,
        request: Json,
        history: Json,
        retries: int,
        metrics: Metrics,
        stored: StoredReplies,
    ) -> None:
        self._route, self._judge, self._request, self._metrics = route, judge, request, metrics
        self._api, self._history, self._retries, self._stored = judge.api, history, retries, stored
        self._usages: list[Json] = []
        self._retried = 0
        self._reserving: list[Decision] = []
        """Those with reserved or approved calls that have yet to go out."""
        self._reader: StreamReader | None = None
        self.seconds = 0.0
        """Spent on judging."""

    async def run(self, response: httpx2.Response, opened: AsyncExitStack) -> None:
        """Answer the client. Leaving `opened` hangs up on the upstream's response."""
        route, pulse = self._route, None
        try:
            async with opened:
                headers = route.headers_of(response)
                chunks, has_events = await self._body_of(response)
                if response.is_success and has_events:
                    await route.client.start(response.status_code, headers)
                    pulse, self._reader = KeepAliveWriter(route), self._new_reader()
                    await self._read(chunks, self._reader, pulse.write)
                else:
                    body = await read_announced(response, chunks)
                    reply = await self._reply_in(body) if response.is_success else None
                    release_later(chunks, opened.pop_all())
            if self._reader:
                route.last_bytes = await self._ending(self._reader)
            else:
                await self._answer(response.status_code, body, headers, reply)
        except (RefusalError, StreamFailedError, _UpstreamError) as error:
            await self._fail(error)
        finally:
            if self._reserving:  # not awaited, since the task may have been cancelled
                asyncio.get_running_loop().run_in_executor(None, lambda: [*map(withdraw, self._reserving)])
            if pulse:
                pulse.stop()

    async def _body_of(self, response: httpx2.Response) -> tuple[AsyncIterator[bytes], bool]:
        """The response's chunks, and whether they are events. A stream may be labelled as something else."""
        chunks, is_stream = response.aiter_bytes(), self._route.is_stream(response)
        if is_stream or not self._route.asks_for_stream:
            return chunks, is_stream
        first = await anext(chunks, b"")

        async def from_the_start() -> AsyncIterator[bytes]:
            yield first
            async for chunk in chunks:
                yield chunk

        return from_the_start(), not first.lstrip().startswith(b"{")

    def _new_reader(self) -> StreamReader:
        judge = self._judge
        catalog = judge.tools.catalog if judge.options.reads_text else None
        return StreamReader(
            self._api, self._route.framing, catalog, holds_unrecognised=judge.shared.coverage.may_forbid
        )

    async def _read(
        self, chunks: AsyncIterator[bytes], reader: StreamReader, write: Callable[[bytes], Awaitable[None]] | None
    ) -> None:
        async def passing() -> None:
            if write:
                await write(reader.passing())

        try:
            async with asyncio.timeout(None) as closing:
                async for chunk in chunks:
                    try:
                        await run_by_size(_SEARCH_COST * (reader.unfinished + len(chunk)), partial(reader.feed, chunk))
                    except (RefusalError, StreamFailedError):  # the text before a fault is the client's still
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
        if (reply := await run_by_size(len(body), lambda: read_object(body))) is None:
            raise RefusalError(502, "The upstream's reply is no JSON object, so it cannot be checked.")
        return reply

    async def _answer(self, status: int, body: bytes, headers: Headers, reply: Json) -> None:
        attempts = [] if reply is None else await self._judge_choices(reply, None)
        if self._route.status not in _UNCHANGED:
            joined = self._api.with_choices(self._request, reply, [last.verdict.choice for _, last in attempts])
            joined = joined | _approvals(attempts)
            usage = self._usage(attempts)
            body = await run_by_size(len(body), lambda: dump(self._api.with_usage(joined, usage) if usage else joined))
            headers = [header for header in headers if header[0] not in (b"etag", b"content-md5", b"content-digest")]
        retries = [(OWN_PREFIX + b"retries", b"%d" % self._retried)] if self._retried else []
        await self._route.answer(status, body, [*headers, *retries])

    async def _ending(self, reader: StreamReader) -> bytes:
        reply = await run_by_size(reader.size, reader.reply)
        attempts = await self._judge_choices(reply, reader)
        if self._route.status in _UNCHANGED and not (reader.stream.is_irregular and attempts):
            return reader.unsent_bytes()
        return await run_by_size(reader.size, lambda: b"".join(self._rewritten(reader, reply, attempts)))

    def _rewritten(
        self, reader: StreamReader, reply: Json, attempts: list[tuple[_Attempt, _Attempt]]
    ) -> Iterator[bytes]:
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
        return reported_usage(standing or self._usages[0], self._usages)

    async def _judge_choices(self, reply: Json, reader: StreamReader | None) -> list[tuple[_Attempt, _Attempt]]:
        """Judge each choice, with retries. Returns the first and the last attempt of each."""
        self._usages.append(self._api.usage(reply))
        judge, attempts, statuses = self._judge, [], set[str]()
        choices = self._api.choices(reply)
        if not choices and not reply.get("error"):
            if await asyncio.to_thread(judge.has_calls, reply):
                raise RefusalError(502, "The upstream's reply holds a call, but has the form of another API.")
            await judge.shared.unchecked.admit(self._route, UncheckedCause.REPLY)
            return []
        # The client would go on from the id that the stream has shown, under which no retry is stored.
        may_retry = self._retries and not (judge.options.is_chained and reader and reader.is_open)
        for choice in choices:
            verdict = await self._decide(choice, self._history)
            first = _Attempt(verdict, self._request, self._history, reader, (choice,), self._usages[0])
            last = await self._refined(first) if verdict.for_model and may_retry else first
            if last.verdict.may_be_answer:  # no call came, so its text stays whole
                last = last._replace(verdict=ReplyVerdict("valid", last.verdict.choice))
            if last.verdict.choice is not choice:
                last = self._replayable(last)
            attempts.append((last if last.verdict.choice is choice else first, last))
            is_fixed = last.is_retry and last.verdict.status in ("valid", "observed", "repaired")
            is_plain_answer = last.verdict.status == "valid" and not (last.verdict.decision or last.is_retry)
            if not (judge.has_no_tools and is_plain_answer):
                statuses.add("retried" if is_fixed else last.verdict.status)
            if tools := judge.schemaless_tools(last.verdict.choice):
                await asyncio.to_thread(judge.shared.unchecked.note, self._route, UncheckedCause.NO_SCHEMA, tools)
        self._route.status = worst_outcome(statuses)
        self._reserving = []
        return attempts

    def _replayable(self, last: _Attempt) -> _Attempt:
        """Make a changed choice one that the upstream will accept in the client's next request."""
        api, choice = self._api, self._api.replayable(last.verdict.choice, last.written)
        stored = last.written[0 if self._reader and self._reader.is_open else -1]
        if reply_id := api.stored_id(self._request, stored):
            self._stored.note(api, reply_id, stored, choice)
        return last._replace(verdict=last.verdict._replace(choice=choice))

    async def _decide(self, body: Json, history: Json) -> ReplyVerdict:
        started, choice = time.perf_counter(), ReplyChoice(self._api, body)
        decide = partial(self._judge.decide, choice, history)
        verdict = decide() if self._judge.is_quick(choice) else await _decide_in_thread(decide)
        self.seconds += time.perf_counter() - started
        if verdict.decision:
            self._metrics.count(verdict.decision)
            internals = internals_of(verdict.decision)
            self._reserving += [verdict.decision] if internals.reserved or internals.approving.used else []
        return verdict

    async def _refined(self, first: _Attempt) -> _Attempt:
        """Retry until the choice passes. The last attempt is kept, not the best, as the upstream goes on from it."""

        async def settled(_: Json, attempt: _Attempt) -> float:
            return float(attempt.verdict.for_model is None)

        refine = Refine(self._again, self._retries + 1, settled, fail_count=0, strategy="self_reflection")
        last: _Attempt = (await refine.aimprove(first)).attempts[-1].output
        return last

    async def _again(self, previous: _Attempt) -> _Attempt:
        """Make the next attempt. A text that may be an answer is asked about once, and stays unless a call comes."""
        if not previous.verdict.may_be_answer:
            return await self._retry(previous)
        with suppress(RefusalError, StreamFailedError, _UpstreamError, httpx2.TransportError):
            attempt = await self._retry(previous)
            is_blocked = attempt.verdict.status in ("held", "blocked") and attempt.verdict.decision
            if is_blocked or ReplyChoice(self._api, attempt.verdict.choice).has_any_call:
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
            if response.status_code in _RETRY_REFUSALS:
                _log.warning("the upstream refused a retry with the status %d", response.status_code)
                return previous._replace(verdict=verdict._replace(for_model=None))
            if not response.is_success:
                raise _UpstreamError(response.status_code, await read_body(response), route.headers_of(response))
            chunks, has_events = await self._body_of(response)
            if has_events:
                await self._read(chunks, reader := self._new_reader(), None)
                reply = await run_by_size(reader.size, reader.reply)
            else:
                reply = await self._reply_in(await read_all(chunks, MAX_BODY_BYTES))
        self._usages.append(self._api.usage(reply))
        for choice in api.choices(reply)[:1]:
            if verdict.decision and verdict.decision in self._reserving:  # the new attempt takes its place
                await asyncio.to_thread(withdraw, verdict.decision)
            verdict, written = await self._decide(choice, history), (*previous.written, choice)
            return _Attempt(verdict, request, history, reader, written, self._usages[-1], is_retry=True)
        return previous._replace(verdict=verdict._replace(for_model=None))

    async def _fail(self, error: RefusalError | StreamFailedError | _UpstreamError) -> None:
        route, reader, api = self._route, self._reader, self._api
        route.status = "error"
        if reader is None and isinstance(error, _UpstreamError):
            await route.answer(error.status, error.body, error.headers)
        elif reader is None:
            raise error if isinstance(error, RefusalError) else RefusalError(502, "The upstream failed in a retry.")
        else:
            opening = reader.opening()
            if isinstance(error, StreamFailedError):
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


def reported_usage(standing: Json, usages: Sequence[Json]) -> Json:
    """The usage of the attempt that was kept, with the sums of all attempts beside it.

    Agents take a reply's input tokens for the size of their context, and would compact it early after a sum.
    """
    return standing | {"refraction_total": _summed(usages)} if isinstance(standing, dict) and usages[1:] else standing


def _summed(usages: Iterable[Json]) -> Json:
    """Merge usages: counts add up at any depth, lists are joined, and of anything else the last is kept."""
    given = [usage for usage in usages if usage is not None]
    if given and all(isinstance(usage, dict) for usage in given):
        keys = dict.fromkeys(key for usage in given for key in usage)
        return {key: _summed(usage.get(key) for usage in given) for key in keys}
    if given and all(type(usage) in (int, float) for usage in given):
        return sum(given)
    if given and all(isinstance(usage, list) for usage in given):
        return [item for usage in given for item in usage]
    return given[-1] if given else None


class ObservedExchange:
    """Relays a reply unchanged, in `probe` or with nothing to check it by. A copy is judged for logs and metrics."""

    def __init__(self, route: Route, judge: ReplyJudge, request: Json, metrics: Metrics) -> None:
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
        """Judge and count the reply's calls, and return their status."""
        judge, note = self._judge, self._judge.shared.unchecked.note
        try:
            if is_stream:
                reader = StreamReader(judge.api, self._route.framing, None)
                reader.feed(body)
                reader.finish()
            reply = reader.reply() if is_stream else read_object(body) or {}
            choices = [ReplyChoice(judge.api, choice) for choice in judge.api.choices(reply)]
            if not choices and not reply.get("error"):
                note(self._route, UncheckedCause.REPLY)
            if tools := [name for choice in choices for name in judge.schemaless_tools(choice.body)]:
                note(self._route, UncheckedCause.NO_SCHEMA, tools)
            if judge.has_nothing_to_check and any(choice.tool_calls for choice in choices):
                note(self._route, UncheckedCause.NO_TOOLS)
            verdicts = [] if judge.has_nothing_to_check else [judge.decide(choice, self._request) for choice in choices]
        except Exception as fault:  # whatever it is, the client must not feel it
            _log.info("a reply was not judged: %s", trace_fault(fault))
            note(self._route, UncheckedCause.REPLY)
            return None
        decisions = [verdict.decision for verdict in verdicts if verdict.decision]
        for decision in decisions:
            self._metrics.count(decision)
        return worst(decision.result.status for decision in decisions) if decisions or not judge.has_no_tools else None
