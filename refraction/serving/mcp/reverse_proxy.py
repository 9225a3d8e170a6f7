"""The proxy on streamable HTTP, as an ASGI application, and the server that runs it."""

import asyncio
import logging
import socket
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import httpx2
import uvicorn

from refraction.model.questions import Question
from refraction.runtime.conversations import put
from refraction.serving.http import (
    JSON_HEADERS,
    Access,
    Client,
    GoneError,
    Headers,
    Receive,
    Scope,
    Send,
    TooLargeError,
    end_to_end,
    event_field,
    get_header,
    is_loopback,
    read_all,
    read_events,
    with_event_data,
)
from refraction.serving.mcp import elicitation, raw_json
from refraction.serving.mcp.exchange import CallJudge, Forwarding, ProxyExchange, Session, calls_in
from refraction.serving.mcp.listing import Listing, ListingError, ServerTools, is_own
from refraction.serving.mcp.messages import Message, Packet, RequestId, error_reply, read_message, read_packet
from refraction.serving.mcp.remote import SESSION, Endpoint, caller_of, for_listing, for_repaired, host_of, packets
from refraction.serving.network import UnreachableError, bind, is_stream, origin_of, run_server, server_config

PATH = "/mcp"
MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_CALLERS = 256

_MAX_HANDSHAKES = 10_000
_SECONDS_BETWEEN_PINGS = 15
_EVENTS: Headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
_NO_REQUEST = Message(b"{}", {})


class _AnswerError(Exception):
    """Ends the handling of a request with this response."""

    def __init__(self, status: int, body: bytes, headers: Headers = JSON_HEADERS) -> None:
        self.status, self.body, self.headers = status, body, headers


@dataclass(slots=True)
class _ProxyRequest:
    method: str
    headers: Headers
    query: bytes
    packet: Packet
    client: Client
    is_own_stream: bool = False
    """Whether the proxy has begun the response itself, to ask the user, and no event of the server's has followed."""

    def failure(self, text: str) -> bytes:
        single = self.packet.messages[0] if self.packet.messages and not self.packet.batch else _NO_REQUEST
        return error_reply(single if single.is_request else _NO_REQUEST, text)


class _PendingApproval(NamedTuple):
    """A call that waits for the host's user. Its `reply` is the host's answer, or its cancellation of the call."""

    exchange: ProxyExchange
    call: RequestId | None
    reply: "asyncio.Future[Message]"


class ReverseProxy:
    """The ASGI application. It keeps a session for each caller."""

    def __init__(self, upstream: Endpoint, judge: CallJudge, access: Access, list_timeout: float) -> None:
        self.stopping = asyncio.Event()
        """Setting it ends the open streams, which would otherwise keep the listener from stopping."""
        self._upstream = upstream
        self._judge = judge
        self._access = access
        self._list_timeout = list_timeout
        self._paths = {"", PATH, upstream.url.path.rstrip("/")}
        self._callers: OrderedDict[bytes, ProxyExchange] = OrderedDict()
        self._offers_forms: OrderedDict[bytes, bool] = OrderedDict()
        """By `host_of`, what its handshake said."""
        self._asked: dict[RequestId | None, _PendingApproval] = {}
        """By the id of the proxy's request."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = end_to_end(scope["headers"])
        client = Client(receive, send)
        request = _ProxyRequest(scope["method"], headers, scope["query_string"], Packet(b"", []), client)
        try:
            self._admit(scope)
            request.packet = read_packet(await read_all(client.chunks(), MAX_BODY_BYTES))
            # When the host hangs up so does the proxy, since without a session that is how a call is cancelled.
            if not await client.run_while_connected(self._relay(request), self.stopping):
                raise UnreachableError("The proxy stopped before the server answered.")
        except GoneError:
            return
        except TooLargeError:
            text = f"The request is larger than the proxy's limit of {MAX_BODY_BYTES:,} bytes."
            await client.answer(413, error_reply(_NO_REQUEST, text), JSON_HEADERS)
        except _AnswerError as answer:
            if not client.is_streaming:
                await client.answer(answer.status, answer.body, answer.headers)
            elif answer.status == 200 or read_message(answer.body).id == request.packet.messages[0].id:
                await client.write(with_event_data(b"", answer.body))
            elif answer.body or answer.status != 202:
                text = f"The server answered with the status {answer.status}."
                await client.write(with_event_data(b"", request.failure(text)))
        except UnreachableError as error:
            if not client.is_streaming:
                await client.answer(502, request.failure(str(error)), JSON_HEADERS)
            elif request.is_own_stream:
                await client.write(with_event_data(b"", request.failure(str(error))))
        if client.is_streaming:
            await client.end()

    def _admit(self, scope: Scope) -> None:
        objection = self._access.objection(scope["headers"])
        if not objection and scope["path"].rstrip("/") not in self._paths:
            objection = 404, f"The MCP endpoint is {PATH}."
        if not objection and get_header(scope["headers"], b"content-encoding") not in (None, b"identity"):
            objection = 415, "A compressed request cannot be checked."
        if objection:
            raise _AnswerError(objection[0], error_reply(_NO_REQUEST, objection[1]))

    async def _relay(self, request: _ProxyRequest) -> None:
        caller = caller_of(request.headers, request.query)
        in_session = get_header(request.headers, SESSION) is not None
        exchange = self._exchange(caller, in_session=in_session)
        self._wake(request.packet.messages, exchange)
        forwarding, headers = await self._check(request, exchange)
        if forwarding.to_server is None:
            raise _AnswerError(200, forwarding.to_host) if forwarding.to_host else _AnswerError(202, b"", [])
        async with self._upstream.open(request.method, headers, forwarding.to_server, request.query) as response:
            status, headers = response.status_code, end_to_end(response.headers.raw)
            if in_session and (status == 404 or (request.method == "DELETE" and response.is_success)):
                self._callers.pop(caller, None)
                self._judge.end(exchange.session.name)
            for greeting in (message for message in request.packet.messages if message.method == "initialize"):
                session = [(SESSION, name)] if (name := get_header(headers, SESSION)) else []
                host = host_of([*request.headers, *session], request.query)
                put(self._offers_forms, host, elicitation.offers_forms(greeting), _MAX_HANDSHAKES)
            if is_stream(response):
                if not request.is_own_stream:
                    await request.client.start(status, headers)
                async for event in _relayed_events(response, exchange):
                    request.is_own_stream = False
                    await request.client.write(event)
                return
            parts = await _inbound(exchange, await response.aread())
        if forwarding.to_host and status == 202:  # the rest of the batch asked for no answer
            raise _AnswerError(200, forwarding.to_host)
        raise _AnswerError(status, parts[0] if len(parts) == 1 else raw_json.array(parts), headers)

    def _exchange(self, caller: bytes, *, in_session: bool) -> ProxyExchange:
        if caller not in self._callers:
            self._callers[caller] = ProxyExchange(Session(self._judge, self._judge.conversation_of(caller)))
            if len(self._callers) > MAX_CALLERS:
                self._callers.popitem(last=False)
        self._callers.move_to_end(caller)
        # A session's answer may come on a later stream. Without one, hosts that share a credential reuse ids.
        return self._callers[caller] if in_session else ProxyExchange(self._callers[caller].session)

    async def _check(self, request: _ProxyRequest, exchange: ProxyExchange) -> tuple[Forwarding, Headers]:
        packet, headers = request.packet, request.headers
        calls = calls_in(packet)
        if not calls:
            return exchange.outbound(packet), headers
        with exchange.holding(packet):
            known = await asyncio.to_thread(exchange.session.tools_for, packet)
            tools = known or await self._list_tools(request, calls[0], exchange.session)
            exchange.session.offers_forms = self._offers_forms.get(host_of(headers, request.query), False)
            forwarding = await asyncio.to_thread(exchange.outbound, packet, tools)
            while (question := forwarding.question) and (
                verdict := await self._ask(request, exchange, question)
            ) is not None:
                forwarding = await asyncio.to_thread(exchange.outbound, packet, tools, {question.id: verdict})
        if (repair := forwarding.repair) and isinstance(tools, ServerTools):
            schema = tools.specs.get(repair.name, {}).get("inputSchema")
            headers = for_repaired(headers, calls[0].params["name"], repair.name, repair.arguments, schema)
        return forwarding, headers

    async def _ask(self, request: _ProxyRequest, exchange: ProxyExchange, question: Question) -> bool | None:
        """Ask the user. The question goes out on the call's own response, and the answer comes in a new request."""
        client, asking = request.client, elicitation.request_for(question)
        reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._asked[asking.id] = _PendingApproval(exchange, request.packet.messages[0].id, reply)
        try:
            if not request.is_own_stream:
                request.is_own_stream = True
                await client.start(200, _EVENTS)
            await client.write(with_event_data(b"", asking.raw))
            while not (await asyncio.wait([reply], timeout=_SECONDS_BETWEEN_PINGS))[0]:
                await client.write(b": waiting\n\n")
        finally:
            del self._asked[asking.id]
        if not reply.result().is_response:
            await client.write(with_event_data(b"", elicitation.cancellation(asking)))
            raise _AnswerError(202, b"", [])
        return elicitation.verdict_in(reply.result().body.get("result"))

    def _wake(self, messages: Iterable[Message], exchange: ProxyExchange) -> None:
        """Go on with the calls that these messages answer or cancel, if they wait for the user."""
        for message in messages if self._asked else ():
            for name, asked in self._asked.items():
                is_cancelled = asked.exchange is exchange and message.cancels == asked.call
                if is_cancelled or (message.is_response and message.id == name):
                    with suppress(asyncio.InvalidStateError):
                        asked.reply.set_result(message)

    async def _list_tools(self, request: _ProxyRequest, call: Message, session: Session) -> ServerTools | ListingError:
        listing, tools = Listing(call, session.tools), None
        try:
            async with asyncio.timeout(self._list_timeout):
                while tools is None:
                    tools = listing.take(await self._page(request, call, listing.request()))
        except TimeoutError:
            return ListingError(f"it did not answer in {self._list_timeout:g} seconds")
        except ListingError as error:
            return error
        session.tools = tools
        return tools

    async def _page(self, request: _ProxyRequest, call: Message, question: Message) -> Message:
        headers = for_listing(request.headers, stateless=call.stateless)
        async with self._upstream.open("POST", headers, question.raw, request.query) as response:
            if not response.is_success:
                if self._judge.only_observes:
                    raise ListingError(f"it answered with the status {response.status_code}")
                # An expired token or session is for the host to mend, so it gets what its own call would have got.
                body = _under_id_of(call, await response.aread())
                raise _AnswerError(response.status_code, body, end_to_end(response.headers.raw))
            async for packet in packets(response):
                for message in packet.messages:
                    if message.is_response and message.id == question.id:
                        return message
        raise ListingError("its answer ended early")


async def _inbound(exchange: ProxyExchange, data: bytes) -> list[bytes]:
    """Handle a packet from the server: in a thread if there is a ledger, so that other sessions do not wait for it."""
    packet = read_packet(data)
    return (
        await asyncio.to_thread(exchange.inbound, packet)
        if exchange.session.judge.has_ledger
        else exchange.inbound(packet)
    )


async def _relayed_events(response: httpx2.Response, exchange: ProxyExchange) -> AsyncIterator[bytes]:
    async for event in read_events(response.aiter_bytes()):
        data = event_field(event, b"data")
        first, *others = await _inbound(exchange, data)
        for other in others:
            yield with_event_data(b"", other)
        yield event if first == data else with_event_data(event, first)


def _under_id_of(call: Message, body: bytes) -> bytes:
    if not is_own(read_message(body).id):
        return body
    return raw_json.with_member(body, "id", raw_json.member(call.raw, "id") or b"null")


_log = logging.getLogger("refraction.mcp")


def listen(host: str, port: int, upstream: Endpoint, judge: CallJudge, access: Access, list_timeout: float) -> None:
    """Serve the proxy until a signal says to stop."""
    proxy = ReverseProxy(upstream, judge, access, list_timeout)
    config = server_config(proxy, lifespan="off", timeout_graceful_shutdown=2)
    with bind(host, port, upstream.url, "--url") as bound:
        if not is_loopback(bound.getsockname()[0]):
            _log.warning("other machines can reach this proxy, and it has no login of its own")
        ready = f"listening on {origin_of(bound)}{PATH}, in front of {upstream.shown}"
        run_server(_Server(config, proxy, upstream), bound, lambda: _log.info("%s", ready))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, proxy: ReverseProxy, upstream: Endpoint) -> None:
        super().__init__(config)
        self._proxy, self._upstream = proxy, upstream

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._proxy.stopping.set()
        await super().shutdown(sockets)
        await self._upstream.close()
