"""The messages of OpenTelemetry's GenAI conventions. Each has a role and typed `parts`, whoever the provider was."""

from collections.abc import Mapping

from refraction.messages import parts
from refraction.messages.events import Event
from refraction.messages.fields import text_at
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Provider, endings


class OpenTelemetry(Provider):
    name = "opentelemetry"
    endings = endings(calling="tool_call")
    answers_by_id = True
    checks_history = False

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {
            "tool_call": self._call,
            "tool_call_response": parts.result,
            **dict.fromkeys(("server_tool_call", "server_tool_call_response"), parts.opaque),
        }

    def _call(self, part: Part) -> list[Event] | None:
        """Read a call. LangChain's calls have the same type, but do not stand in `parts`."""
        if part.at.path[-2:-1] != ("parts",) or not text_at(part.fields, "name"):
            return None
        return [parts.call_in(part, parts.find_form(part.fields, self.name))]


OPENTELEMETRY = OpenTelemetry()
