"""Going on from a reply that the upstream has stored, when the client was given another."""

import asyncio
from collections import OrderedDict
from contextlib import AsyncExitStack

import httpx2

from refraction.messages.api import Api
from refraction.model.values import Json
from refraction.serving.gateway.bodies import dump
from refraction.serving.gateway.route import Route, whole
from refraction.serving.gateway.settings import MIB

_MAX_BYTES = 16 * MIB
_MAX_COMPLETIONS = 32
"""A refusal may name only one of the things that are missing."""
_NO_RESULT = "No result was sent for this call. If Refraction blocked it, it did not run."


class StoredReplies:
    """The latest replies that gave a client a call which the upstream's copy of them lacks. For one event loop.

    A first request does not say that the next will name its reply, so it may be given a call that is not stored.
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
        """Send a refused request again with the results and calls that the upstream misses. Gives the last of each."""
        assert route.api
        for _ in range(_MAX_COMPLETIONS):
            if response.status_code != 400:
                break
            refusal, given = await whole(response), self._unstored.get(previous, (None, 0))[0]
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
