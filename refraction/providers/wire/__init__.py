"""The HTTP APIs that the gateway speaks, as JSON: requests, whole replies, stream events and errors."""

from refraction.providers.wire.api import Api
from refraction.providers.wire.chat import Chat
from refraction.providers.wire.messages import Messages
from refraction.providers.wire.responses import Responses

CHAT, RESPONSES, MESSAGES = _APIS = Chat(), Responses(), Messages()


def api_at(path: str) -> Api | None:
    """Lenient, since a path that the upstream would take must not get past the gateway."""
    route = "".join(f"/{segment}" for segment in path.lower().split("/") if segment)
    return next((api for api in _APIS if route.endswith(api.route)), None)
