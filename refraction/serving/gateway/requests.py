"""Admits a client's request, and reads from it the tools and the history that its reply is judged by."""

import asyncio
import hmac
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import httpx2

from refraction.errors import CatalogError
from refraction.history.history import History
from refraction.messages.api import Api
from refraction.model.questions import APPROVAL_PREFIX
from refraction.model.values import Json
from refraction.runtime.modes import only_observes
from refraction.serving.gateway.judge import ReplyJudge, SharedState, history_in
from refraction.serving.gateway.route import OWN_PREFIX, Route
from refraction.serving.gateway.tools import (
    NO_TOOLS,
    RequestTools,
    ToolListing,
    as_plain,
    cached_tools,
    tool_listing_of,
)
from refraction.serving.gateway.unchecked import UncheckedCause
from refraction.serving.gateway.wire import (
    MAX_BODY_BYTES,
    MAX_BODY_VALUES,
    RefusalError,
    decompressed,
    dump,
    read_object,
    run_by_size,
)
from refraction.serving.http import Access, Headers, TooLargeError, end_to_end, get_header, read_all
from refraction.serving.network import read_url

_TOKEN_HEADERS = (OWN_PREFIX + b"token", b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_VERSIONED = re.compile(rb"/v[0-9]\w*(?:/openai|/projects/.*/openapi)?\Z")
"""The end of a base URL that takes the place of `/v1`, such as Gemini's `/v1beta/openai`."""


def read_upstream(text: str) -> httpx2.URL:
    return read_url(text, "--upstream", "http://127.0.0.1:11434")


class Gatekeeper:
    """Decides who may use the gateway, and where on the upstream a request goes."""

    def __init__(self, upstream: httpx2.URL, token: str | None, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._token = token.encode() if token else None
        # A page that reaches us under a name of its own still lacks the token.
        self._access = Access(None if self._token else hosts, origins)
        self._upstream = upstream
        self._plain_url = lru_cache(64)(partial(self._url, query=b""))  # a query may hold a credential
        self._prefix = upstream.raw_path.partition(b"?")[0].rstrip(b"/")

    def admitted(self, sent: Headers, query: bytes) -> tuple[Headers, bytes]:
        """Check the token, and return the headers and the query without it. Raises `RefusalError`."""
        if objection := self._access.objection(sent):
            raise RefusalError(*objection)
        others = [header for header in sent if not self._is_token(*header)] if self._token else sent
        rest = b"&".join(one for one in query.split(b"&") if not self._is_token_in_query(one)) if self._token else query
        if self._token and len(others) == len(sent) and rest == query:
            raise RefusalError(401, "The gateway needs its token, as the API key or in the header x-refraction-token.")
        return [header for header in end_to_end(others) if not header[0].startswith(OWN_PREFIX)], rest

    def _is_token(self, name: bytes, value: bytes) -> bool:
        return name in _TOKEN_HEADERS and hmac.compare_digest(value.rpartition(b" ")[2], self._token or b"")

    def _is_token_in_query(self, parameter: bytes) -> bool:
        """Whether a query's parameter is the token, since Gemini's clients may send their key there."""
        name, _, value = parameter.partition(b"=")
        return name == b"key" and hmac.compare_digest(unquote_to_bytes(value), self._token or b"")

    def url(self, path: bytes, query: bytes) -> httpx2.URL:
        return self._url(path, query) if query else self._plain_url(path)

    def _url(self, path: bytes, query: bytes) -> httpx2.URL:
        """The upstream's URL for a path.

        Raises `RefusalError` for a path that could lead out of the upstream's, or hide which route it is.
        """
        plain = unquote_to_bytes(path)
        if not path.startswith(b"/") or {b".", b".."} & {*plain.split(b"/")} or any(map(plain.count, b"\\;#")):
            raise RefusalError(400, "The gateway does not pass on this path.")
        is_doubled = _VERSIONED.search(self._prefix) is not None and (path + b"/").startswith(b"/v1/")
        query = b"&".join(filter(None, (self._upstream.query, query)))
        try:
            return self._upstream.copy_with(raw_path=self._prefix + path[3 * is_doubled :] + (query and b"?" + query))
        except (httpx2.InvalidURL, UnicodeError):
            raise RefusalError(400, "The gateway does not pass on this path.") from None


class _ParsedRequest(NamedTuple):
    request: dict[str, Json]
    restored: bytes | None
    """Its body without the gateway's own ids, if it had any."""
    history: History | None
    listing: ToolListing
    tools: RequestTools | None
    """None if they are not in the cache."""


class RequestReader:
    """Reads a request to one of the APIs, and sets up the judge of its reply.

    An ordinary request is sent first and read while the upstream works, so the reading costs the client no time.
    """

    def __init__(self, route: Route, api: Api, shared: SharedState) -> None:
        self._route, self._api, self._shared = route, api, shared
        self._is_read = False
        self._coding: bytes | None = None
        self._context: dict[str, Json] = {}
        self._conversation: str | None = None
        self._answers: dict[str, bool] = {}
        self._refusal: Exception | None = None
        self.only_observes = only_observes(shared.guard.mode, shared.guard.policy)
        self.body = b""
        self.request: dict[str, Json] = {}
        self.judge: ReplyJudge | None = None
        self.seconds = 0.0

    async def receive(self, sent: Headers) -> Headers:
        """Receive the body, and return the headers that describe it.

        A request that may be refused or changed is read at once, before it is sent.
        """
        if int(get_header(sent, b"content-length") or 0) > MAX_BODY_BYTES:
            raise TooLargeError
        self._context, self._conversation = _context_and_conversation(sent)
        self._answers = _answers_in(sent)
        if self._conversation is not None and not self._shared.has_ledger:
            self._shared.unchecked.note_unused_conversation()
        self.body = body = await read_all(self._route.client.chunks(), MAX_BODY_BYTES)
        self._coding = get_header(sent, b"content-encoding")
        is_marked = any(mark and mark in body for mark in (self._api.background_key, self._api.id_marker))
        if self._coding or len(body) > MAX_BODY_VALUES or is_marked:
            await self.read()
            self.raise_if_unreadable()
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
                await self._shared.unchecked.admit(self._route, UncheckedCause.REQUEST)
            else:
                self._route.status, self._refusal = "unchecked", refusal
        self.seconds = time.perf_counter() - started

    def raise_if_unreadable(self) -> None:
        if self._refusal:
            raise self._refusal

    async def _read(self) -> None:
        api, body = self._api, self.body
        if self._coding:
            body = await asyncio.to_thread(decompressed, body, self._coding)
        request, restored, history, listing, tools = await run_by_size(len(body), partial(self._parsed, body))
        if restored is not None:
            self.body, self._coding = (body := restored), None
        self._route.asks_for_stream = api.streams(self._route.path, request)
        options = api.options(request)
        if options.is_background or (tools := tools or await _loaded(listing)) is None:
            await self._shared.unchecked.admit(
                self._route, UncheckedCause.BACKGROUND if options.is_background else UncheckedCause.TOOL_LIST
            )
            return
        options = options if len(tools.catalog) else options._replace(reads_text=False)  # the provider runs them all
        self._route.name = name = f"gateway-{secrets.token_hex(6)}"
        self._route.notes.append((OWN_PREFIX + b"id", name.encode()))
        if tools.unread:
            self._route.notes.append((OWN_PREFIX + b"unchecked-tools", b"%d" % len(tools.unread)))
        self.body, self._coding, self.request = body, None, request
        self.judge = ReplyJudge(
            self._shared,
            api,
            tools,
            options,
            name,
            len(body),
            history,
            self._context,
            self._conversation,
            self._answers,
        )

    def _parsed(self, body: bytes) -> _ParsedRequest:
        """Do all the reading at once, so that a large request is handed to a thread only once."""
        api, restored = self._api, None
        if (request := read_object(body or b"{}")) is None:
            raise RefusalError(400, "The request's body is no JSON object, so its reply cannot be checked.")
        if api.id_marker and api.id_marker in body and (original := api.without_own_ids(request)) is not request:
            request, restored = original, dump(original)
        history = history_in(request, self._shared.guard.policy)
        listing = tool_listing_of(request, history)
        tools = cached_tools.get(as_plain(listing)) if listing.specs or listing.changes else NO_TOOLS
        return _ParsedRequest(request, restored, history, listing, tools)


async def _loaded(listing: ToolListing) -> RequestTools | None:
    """Load tools that are not in the cache yet, or return None if they cannot be loaded."""
    try:
        return await asyncio.to_thread(cached_tools, as_plain(listing))
    except (CatalogError, ValueError):
        return None


async def restored_body(api: Api, body: bytes, framing: Headers) -> tuple[bytes, Headers]:
    """Take the gateway's own ids out of a conversation that is sent to a route with no reply to judge.

    Returns the body and the headers that describe it.
    """
    coding = get_header(framing, b"content-encoding")
    plain = await asyncio.to_thread(decompressed, body, coding) if coding else body
    if api.id_marker not in plain or (request := await asyncio.to_thread(read_object, plain)) is None:
        return body, framing
    return await asyncio.to_thread(lambda: dump(api.without_own_ids(request))), []


def _answers_in(sent: Headers) -> dict[str, bool]:
    """The client's answer to each approval, by its id. A refusal wins over an approval."""
    answers = {}
    for own, answer in (("approved", True), ("refused", False)):
        listed = (get_header(sent, OWN_PREFIX + own.encode()) or b"").decode("latin-1")
        for question in filter(None, map(str.strip, listed.split(","))):
            if not question.startswith(APPROVAL_PREFIX):  # any other question is the model's to answer
                raise RefusalError(
                    400, f"x-refraction-{own} takes ids of approvals, which begin with {APPROVAL_PREFIX}"
                )
            answers[question] = answer
    return answers


def _context_and_conversation(sent: Headers) -> tuple[dict[str, Json], str | None]:
    """The context and the conversation that the client names."""
    contexts, names = (
        {value for name, value in sent if name == OWN_PREFIX + own} for own in (b"context", b"conversation")
    )
    if len(contexts) > 1 or len(names) > 1:  # a proxy's word and its client's cannot be told apart
        raise RefusalError(400, "The request has x-refraction-context or x-refraction-conversation more than once.")
    if (context := read_object(contexts.pop() if contexts else b"{}")) is None:
        raise RefusalError(400, 'x-refraction-context must be a JSON object, such as {"user": "u-17"}.')
    return context, names.pop().decode(errors="backslashreplace") or None if names else None
