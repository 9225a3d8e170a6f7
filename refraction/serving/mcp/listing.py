"""A server's tools: asking for them page by page, and reading them as a catalog."""

import copy
import json
import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count

from refraction.catalog import Catalog
from refraction.catalog.cache import CachedLoader
from refraction.catalog.collector import MAX_TOOLS
from refraction.errors import CatalogError
from refraction.messages.fields import as_object
from refraction.model.values import Json, show_value
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.messages import VERSION_KEY, Message, RequestId

MAX_PAGES = 10_000

_OWN_PREFIX = f"refraction-{secrets.token_hex(8)}-"
_own_numbers = count(1)
_ENVELOPE = (VERSION_KEY, "io.modelcontextprotocol/clientCapabilities", "io.modelcontextprotocol/clientInfo")
_FIELDS = ("name", "description", "inputSchema", "outputSchema", "annotations")
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


class ListingError(Exception):
    """The server did not give its tools. The text completes "The server's tools could not be listed: "."""


class ServerTools:
    """One complete tool list."""

    def __init__(self, entries: Iterable[Json], pages: Sequence[Message] = ()) -> None:
        self.pages = pages
        """The responses that it was read from, if the proxy asked for them."""
        named = (entry for entry in entries if isinstance(as_object(entry).get("name"), str))
        self.specs = {entry["name"]: {key: entry[key] for key in _FIELDS if key in entry} for entry in named}

    @cached_property
    def catalog(self) -> Catalog:
        return _catalog(raw_json.dump(list(self.specs.values())))


@CachedLoader
def _catalog(listed: bytes) -> Catalog:
    """Load a list of tools. It is cached, since most lists equal the last one, or another session's."""
    specs = json.loads(listed)
    try:
        catalog = Catalog.load({"tools": specs})
    except CatalogError:
        catalog = Catalog(())
    # A tool whose schema cannot be read worked without the proxy, and has to go on working.
    unread = [
        {"name": spec["name"], "inputSchema": _ANY_ARGUMENTS, "annotations": spec.get("annotations")}
        for spec in specs
        if spec["name"] not in catalog and spec["name"].strip()
    ]
    return Catalog.load([catalog, {"tools": unread}]) if unread else catalog


def is_own(request_id: RequestId | None) -> bool:
    """Whether this is the id of a request that the proxy made, whose response no host may see."""
    return isinstance(request_id, str) and request_id.startswith(_OWN_PREFIX)


class Listing:
    """Walks the pages of `tools/list`: send `request()` and `take` its response, until that returns the tools."""

    def __init__(self, call: Message, known: ServerTools | None = None) -> None:
        # Without a handshake each request says who asks, so the list is asked for in the caller's name.
        envelope = {key: call.meta[key] for key in _ENVELOPE if key in call.meta}
        self._params: dict[str, Json] = {"_meta": envelope} if call.stateless else {}
        self._entries: list[Json] = []
        self._cursors: set[str] = set()
        self._pages: list[Message] = []
        self._known = known
        """The list so far, for as long as each page is as it was."""
        self.expected: Message | None = None
        """The response to the last request if nothing has changed. A line of the same bytes need not be parsed."""

    def request(self) -> Message:
        request_id = f"{_OWN_PREFIX}{next(_own_numbers)}"
        body = {"jsonrpc": "2.0", "id": request_id, "method": "tools/list", "params": self._params}
        earlier = self._known.pages[len(self._pages) :] if self._known else ()
        self.expected = _under_id(earlier[0], request_id) if earlier else None
        return Message(raw_json.dump(body), body)

    def take(self, response: Message) -> ServerTools | None:
        if "error" in response.body:
            complaint = as_object(response.body["error"]).get("message")
            raise ListingError(f"it answered with the error {show_value(complaint, 300)}")
        entries, cursor = read_page(response)
        if entries is None:
            raise ListingError("its answer holds no list of tools")
        self._entries += entries
        self._pages.append(response)
        if self.expected is None or response.raw != self.expected.raw:
            self._known = None
        if len(self._entries) > MAX_TOOLS:
            raise ListingError(f"they are more than the limit of {MAX_TOOLS:,}")
        # An empty cursor is a cursor, but some servers mean "no more" by it, and then start again.
        if cursor is None or (cursor == "" and "" in self._cursors):
            # A new object even so, since a waiting call tells by that whether a list has come.
            return copy.copy(self._known) if self._known else ServerTools(self._entries, self._pages)
        if cursor in self._cursors or len(self._cursors) >= MAX_PAGES:
            raise ListingError("its pages do not end")
        self._cursors.add(cursor)
        self._params = self._params | {"cursor": cursor}
        return None


def _under_id(page: Message, request_id: str) -> Message | None:
    parts = page.raw.split(str(page.id).encode())
    return Message(request_id.encode().join(parts), page.body | {"id": request_id}) if len(parts) == 2 else None


def read_page(response: Message) -> tuple[list[Json] | None, str | None]:
    """The tools of a `tools/list` response, and the cursor of the next page."""
    result = as_object(response.body.get("result"))
    entries, cursor = result.get("tools"), result.get("nextCursor")
    return entries if isinstance(entries, list) else None, cursor if isinstance(cursor, str) else None
