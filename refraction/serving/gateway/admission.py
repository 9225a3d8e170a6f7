"""Who may use the gateway, and where on the upstream a request goes."""

import hmac
import re
from functools import lru_cache, partial
from urllib.parse import unquote_to_bytes

import httpx2

from refraction.serving import headers as header_rules
from refraction.serving.access import Access
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.route import OWN_PREFIX
from refraction.serving.gateway.settings import Settings
from refraction.serving.headers import Headers
from refraction.serving.upstream import read_url

_TOKEN_HEADERS = (OWN_PREFIX + b"token", b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_VERSIONED = re.compile(rb"/v[0-9]\w*(?:/openai|/projects/.*/openapi)?\Z")
"""The end of a base URL that takes the place of `/v1`, such as Gemini's `/v1beta/openai`."""


def read_upstream(text: str) -> httpx2.URL:
    return read_url(text, "--upstream", "http://127.0.0.1:11434")


class Admission:
    def __init__(self, settings: Settings, upstream: httpx2.URL) -> None:
        self._token = settings.token.encode() if settings.token else None
        # A page that reaches us under a name of its own still lacks the token.
        self._access = Access(None if self._token else settings.hosts, settings.origins)
        self._upstream = upstream
        self._plain_url = lru_cache(64)(partial(self._url, query=b""))  # a query may hold a credential
        self._prefix = upstream.raw_path.partition(b"?")[0].rstrip(b"/")

    def admitted(self, sent: Headers, query: bytes) -> tuple[Headers, bytes]:
        """The headers and the query for the upstream, which never sees the token. Raises `RefusalError`."""
        if objection := self._access.objection(sent):
            raise RefusalError(*objection)
        others = [header for header in sent if not self._is_token(*header)] if self._token else sent
        rest = b"&".join(one for one in query.split(b"&") if not self._is_token_in_query(one)) if self._token else query
        if self._token and len(others) == len(sent) and rest == query:
            raise RefusalError(401, "The gateway needs its token, as the API key or in the header x-refraction-token.")
        return [header for header in header_rules.end_to_end(others) if not header[0].startswith(OWN_PREFIX)], rest

    def _is_token(self, name: bytes, value: bytes) -> bool:
        return name in _TOKEN_HEADERS and hmac.compare_digest(value.rpartition(b" ")[2], self._token or b"")

    def _is_token_in_query(self, parameter: bytes) -> bool:
        """Gemini takes its key there too."""
        name, _, value = parameter.partition(b"=")
        return name == b"key" and hmac.compare_digest(unquote_to_bytes(value), self._token or b"")

    def url(self, path: bytes, query: bytes) -> httpx2.URL:
        return self._url(path, query) if query else self._plain_url(path)

    def _url(self, path: bytes, query: bytes) -> httpx2.URL:
        """Raises `RefusalError` for a path that could lead out of the upstream's, or hide which route it is."""
        plain = unquote_to_bytes(path)
        if not path.startswith(b"/") or {b".", b".."} & {*plain.split(b"/")} or any(map(plain.count, b"\\;#")):
            raise RefusalError(400, "The gateway does not pass on this path.")
        is_doubled = _VERSIONED.search(self._prefix) is not None and (path + b"/").startswith(b"/v1/")
        query = b"&".join(filter(None, (self._upstream.query, query)))
        try:
            return self._upstream.copy_with(raw_path=self._prefix + path[3 * is_doubled :] + (query and b"?" + query))
        except (httpx2.InvalidURL, UnicodeError):
            raise RefusalError(400, "The gateway does not pass on this path.") from None
