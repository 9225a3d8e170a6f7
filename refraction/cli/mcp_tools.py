"""The tools of an MCP server, for a catalog that is given as `mcp:URL` or `mcp:COMMAND`."""

import os
import queue
import shlex
import threading
import time
from importlib import metadata

from refraction.errors import CatalogError, OptionError
from refraction.model.values import Json, show_value
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.listing import Listing, ListingError
from refraction.serving.mcp.messages import VERSION_KEY, Message, error_reply, read_packet, reply
from refraction.serving.mcp.stdio import Child, Server

_PATIENCE = 60
"""In seconds, for the whole list. A server may have to install itself first."""
_WITH_HANDSHAKE, _STATELESS = "2025-11-25", "2026-07-28"
_METHOD_NOT_FOUND = -32601


def server_tools(target: str) -> Json:
    """List a server's tools, and stop the server if it was started here. Raises `CatalogError` or `OptionError`."""
    server = _reach(target)
    try:
        return {"tools": _Client(server).tools()}
    except ListingError as error:
        raise CatalogError(f"the MCP server's tools could not be listed: {error}") from None
    finally:
        server.close_input()
        server.stop()


def _reach(target: str) -> Server:
    if not target.startswith(("http://", "https://")):
        try:
            command = shlex.split(target, posix=os.name == "posix")
        except ValueError as error:
            raise OptionError(f"the command after mcp: cannot be read: {error}") from None
        if not command:
            raise OptionError("mcp: needs a URL or a command after it")
        return Child(command)
    try:
        from refraction.serving.mcp.remote import Bridge, Endpoint
    except ImportError as error:
        raise OptionError(f'mcp:URL needs the extra "mcp" ({error}). In a clone, run: pip install ".[mcp]"') from None
    return Bridge(Endpoint(target, []))


class _Client:
    def __init__(self, server: Server) -> None:
        self._server, self._deadline = server, time.monotonic() + _PATIENCE
        self._received: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        threading.Thread(target=self._receive, daemon=True).start()

    def tools(self) -> list[Json]:
        client = {"name": "refraction", "version": metadata.version("refraction-core")}
        opening = {"protocolVersion": _WITH_HANDSHAKE, "capabilities": {}, "clientInfo": client}
        meta: dict[str, Json] = {}
        if "error" in self._ask(_message(id=0, method="initialize", params=opening)).body:  # it may have no handshake
            space = VERSION_KEY.rpartition("/")[0]
            meta = {VERSION_KEY: _STATELESS, f"{space}/clientCapabilities": {}, f"{space}/clientInfo": client}
        else:
            self._server.send(_message(method="notifications/initialized").raw + b"\n")
        listing = Listing(_message(params={"_meta": meta}))
        while (tools := listing.take(self._ask(listing.request()))) is None:
            pass
        return [*tools.specs.values()]

    def _ask(self, request: Message) -> Message:
        self._server.send(request.raw + b"\n")
        while True:
            try:
                message = self._received.get(timeout=max(0, self._deadline - time.monotonic()))
            except queue.Empty:
                raise ListingError(f"it did not answer {show_value(request.method)} in {_PATIENCE} s") from None
            if message is None:
                raise ListingError(f"it ended before it answered {show_value(request.method)}")
            if message.is_response and message.id == request.id:
                return message
            if message.is_request:
                is_ping = message.method == "ping"
                answer = (
                    reply(message, result={}) if is_ping else error_reply(message, "Not offered.", _METHOD_NOT_FOUND)
                )
                self._server.send(answer + b"\n")

    def _receive(self) -> None:
        for line in self._server.lines():
            for message in read_packet(line).messages:
                self._received.put(message)
        self._received.put(None)


def _message(**fields: Json) -> Message:
    body = {"jsonrpc": "2.0", **fields}
    return Message(raw_json.dump(body), body)
