"""Cohere's Chat API, whose calls have the form of Chat Completions."""

from collections.abc import Iterable

from refraction.messages.events import Event, Gap
from refraction.messages.fields import Fields
from refraction.messages.provider import KeyKind, Provider, endings


class Cohere(Provider):
    name = "cohere"
    roles = {"chatbot": "model"}
    keys = {"tool_plan": KeyKind.REASONING, "documents": KeyKind.ATTACHMENTS}
    endings = endings(
        calling="tool_call", out_of_room="max_tokens error_limit timeout", interrupted="error error_toxic user_cancel"
    )

    def opening(self, request: Fields) -> Iterable[Event]:
        return [Gap()] if request.get("documents") else ()


COHERE = Cohere()
