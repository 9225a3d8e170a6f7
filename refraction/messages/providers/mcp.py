"""The Model Context Protocol."""

from collections.abc import Mapping

from refraction.messages import parts
from refraction.messages.events import Form, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Provider, SpecKeys
from refraction.model.values import Json

_RESULT_KEYS = frozenset({"isError", "is_error", "structuredContent", "structured_content"})


class Mcp(Provider):
    name = "mcp"
    spec_keys = SpecKeys(
        inputs=("inputSchema", "input_schema"),
        outputs=("outputSchema", "output_schema"),
        others=("annotations", "icons", "execution", "_meta", "meta"),
    )
    takes_object = True
    checks_history = False

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {"params": self._call}

    def _call(self, part: Part) -> list[ToolCall] | None:
        return parts.held_call(part, self.name, "params") if part.fields.get("method") == "tools/call" else None

    def speaker(self, message: Fields) -> str:
        is_result = "content" in message and "type" not in message and not _RESULT_KEYS.isdisjoint(message)
        return "tool" if is_result or ("jsonrpc" in message and "result" in message) else ""

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        is_own = type(part.node).__module__.startswith("mcp")
        return parts.call_in(part, form._replace(provider=self.name)) if is_own else None

    def error_reply(self, call: Blocked) -> Json:
        request = fields_of(field_at(call.source, call.path))
        result = {"content": [{"type": "text", "text": call.error}], "isError": True}
        return {"jsonrpc": "2.0", "id": request.get("id"), "result": result} if "jsonrpc" in request else result


MCP = Mcp()
