"""Who may use the listener. A web page can send requests to loopback, so being there is not enough."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from refraction.serving import headers as header_rules
from refraction.serving.headers import Headers
from refraction.serving.upstream import is_loopback


class Access:
    """With None for `hosts`, any name will do."""

    def __init__(self, hosts: Iterable[str] | None, origins: Iterable[str]) -> None:
        self._hosts = None if hosts is None else {"localhost", *(_host_of(f"//{host}") for host in hosts)} - {""}
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    def objection(self, headers: Headers) -> tuple[int, str] | None:
        """The status and the text with which to refuse a request."""
        host = _host_of("//" + (header_rules.get(headers, b"host") or b"").decode("latin-1"))
        # DNS rebinding needs a name, so any address will do.
        if self._hosts is not None and host not in self._hosts and not _is_address(host):
            return 421, "This Host is not allowed. The proxy's --allow-host adds one."
        if (sent := header_rules.get(headers, b"origin")) is not None:
            origin = sent.decode("latin-1").lower()
            if origin not in self._origins and not is_loopback(_host_of(origin)):
                return 403, "This Origin is not allowed. The proxy's --allow-origin adds one."
        elif header_rules.get(headers, b"sec-fetch-site") == b"cross-site":  # an image or a link sends no Origin
            return 403, "Another site may not send requests here."
        return None


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises if what follows the host is no port)
    except ValueError:
        return ""
    return "" if parts.path or parts.username is not None else parts.hostname or ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
