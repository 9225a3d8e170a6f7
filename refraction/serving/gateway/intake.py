"""Reading a request to one of the APIs, to learn whether its reply is to be judged, and by which tools."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial

from refraction.errors import CatalogError
from refraction.messages.api import Api
from refraction.model.questions import APPROVAL_PREFIX
from refraction.model.values import Json
from refraction.runtime.modes import only_observes
from refraction.serving import headers as header_rules
from refraction.serving.asgi import TooLargeError, read_all
from refraction.serving.gateway import bodies
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.judge import Bench, Judge, history_in
from refraction.serving.gateway.route import OWN_PREFIX, Route
from refraction.serving.gateway.settings import MAX_BODY_BYTES, MAX_BODY_VALUES
from refraction.serving.gateway.tools import NO_TOOLS, Offer, Tools, as_plain, cached_tools, offer_of
from refraction.serving.gateway.unchecked import Cause
from refraction.serving.headers import Headers


class Intake:
    """An ordinary request is sent first and read while the upstream works, so the reading costs the client nothing."""

    def __init__(self, route: Route, api: Api, bench: Bench) -> None:
        self._route, self._api, self._bench = route, api, bench
        self._is_read = False
        self._coding: bytes | None = None
        self._context: dict[str, Json] = {}
        self._conversation: str | None = None
        self._answers: dict[str, bool] = {}
        self._refusal: Exception | None = None
        self.only_observes = only_observes(bench.guard.mode, bench.guard.policy)
        self.body = b""
        self.request: dict[str, Json] = {}
        self.judge: Judge | None = None
        self.seconds = 0.0

    async def receive(self, sent: Headers) -> Headers:
        """Gives the headers that describe the body. A request that may be refused or changed is read at once."""
        if int(header_rules.get(sent, b"content-length") or 0) > MAX_BODY_BYTES:
            raise TooLargeError
        self._context, self._conversation = _setting_in(sent)
        self._answers = _answers_in(sent)
        if self._conversation is not None and not self._bench.has_ledger:
            self._bench.unchecked.note_unused_conversation()
        self.body = body = await read_all(self._route.client.chunks(), MAX_BODY_BYTES)
        self._coding = header_rules.get(sent, b"content-encoding")
        is_marked = any(mark and mark in body for mark in (self._api.background_key, self._api.id_marker))
        if self._coding or len(body) > MAX_BODY_VALUES or is_marked:
            await self.read()
            self.refuse_if_unfit()
        coding = [(b"content-encoding", self._coding)] if self._coding else []
        return [(b"content-length", b"%d" % len(self.body)), *coding]

    async def sending(self) -> AsyncIterator[bytes]:
        yield self.body
        await self.read()

    async def read(self) -> None:
        if self._is_read:
            return
        self._is_read, started = True, time.perf_counter()
        try:
            await self._read()
        except (RefusalError, TooLargeError) as refusal:
            if self.only_observes:
                await self._bench.unchecked.admit(self._route, Cause.REQUEST)
            else:
                self._route.status, self._refusal = "unchecked", refusal
        self.seconds = time.perf_counter() - started

    def refuse_if_unfit(self) -> None:
        if self._refusal:
            raise self._refusal

    async def _read(self) -> None:
        api, body = self._api, self.body
        if self._coding:
            body = await asyncio.to_thread(bodies.decompressed, body, self._coding)
        if (request := await bodies.sized(len(body), lambda: bodies.read_object(body or b"{}"))) is None:
            raise RefusalError(400, "The request's body is no JSON object, so its reply cannot be checked.")
        is_marked = api.id_marker and api.id_marker in body
        if (
            is_marked
            and (restored := await bodies.sized(len(body), partial(api.without_own_ids, request))) is not request
        ):
            request, body = restored, await bodies.sized(len(body), partial(bodies.dump, restored))
            self.body, self._coding = body, None
        history = await bodies.sized(len(body), partial(history_in, request, self._bench.guard.policy))
        offer = await bodies.sized(len(body), partial(offer_of, request, history))
        self._route.asks_for_stream = api.streams(self._route.path, request)
        options = api.options(request)
        if options.is_background or (tools := await self._tools_of(offer)) is None:
            await self._bench.unchecked.admit(
                self._route, Cause.BACKGROUND if options.is_background else Cause.TOOL_LIST
            )
            return
        options = options if len(tools.catalog) else options._replace(reads_text=False)  # the provider runs them all
        self._route.name = name = f"gateway-{secrets.token_hex(6)}"
        self._route.notes.append((OWN_PREFIX + b"id", name.encode()))
        if tools.unread:
            self._route.notes.append((OWN_PREFIX + b"unchecked-tools", b"%d" % len(tools.unread)))
        self.body, self._coding, self.request = body, None, request
        self.judge = Judge(
            self._bench, api, tools, options, name, len(body), history, self._context, self._conversation, self._answers
        )

    async def _tools_of(self, offer: Offer) -> Tools | None:
        """None if they cannot be loaded."""
        if not offer.specs and not offer.changes:
            return NO_TOOLS
        plain = as_plain(offer)
        try:
            kept = await bodies.sized(len(self.body), partial(cached_tools.get, plain))
            return kept or await asyncio.to_thread(cached_tools, plain)
        except (CatalogError, ValueError):
            return None


async def restored_body(api: Api, body: bytes, framing: Headers) -> tuple[bytes, Headers]:
    """The body of a request that sends a conversation but gets no reply to judge, and the headers that describe it."""
    coding = header_rules.get(framing, b"content-encoding")
    plain = await asyncio.to_thread(bodies.decompressed, body, coding) if coding else body
    if api.id_marker not in plain or (request := await asyncio.to_thread(bodies.read_object, plain)) is None:
        return body, framing
    return await asyncio.to_thread(lambda: bodies.dump(api.without_own_ids(request))), []


def _answers_in(sent: Headers) -> dict[str, bool]:
    """By the id of each approval that the client answers, whether it is given. A refusal wins."""
    answers = {}
    for own, answer in (("approved", True), ("refused", False)):
        listed = (header_rules.get(sent, OWN_PREFIX + own.encode()) or b"").decode("latin-1")
        for question in filter(None, map(str.strip, listed.split(","))):
            if not question.startswith(APPROVAL_PREFIX):  # any other question is the model's to answer
                raise RefusalError(
                    400, f"x-refraction-{own} takes ids of approvals, which begin with {APPROVAL_PREFIX}"
                )
            answers[question] = answer
    return answers


def _setting_in(sent: Headers) -> tuple[dict[str, Json], str | None]:
    """The context and the conversation that the client names."""
    contexts, names = (
        {value for name, value in sent if name == OWN_PREFIX + own} for own in (b"context", b"conversation")
    )
    if len(contexts) > 1 or len(names) > 1:  # a proxy's word and its client's cannot be told apart
        raise RefusalError(400, "The request has x-refraction-context or x-refraction-conversation more than once.")
    if (context := bodies.read_object(contexts.pop() if contexts else b"{}")) is None:
        raise RefusalError(400, 'x-refraction-context must be a JSON object, such as {"user": "u-17"}.')
    return context, names.pop().decode(errors="backslashreplace") or None if names else None
