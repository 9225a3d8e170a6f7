"""The Model Context Protocol."""

from refraction.model.values import Json
from refraction.providers.fields import field_at, fields_of
from refraction.providers.provider import Blocked, Provider


def _error_reply(call: Blocked) -> Json:
    request = fields_of(field_at(call.source, call.path))
    result = {"content": [{"type": "text", "text": call.error}], "isError": True}
    return {"jsonrpc": "2.0", "id": request.get("id"), "result": result} if "jsonrpc" in request else result


MCP = Provider(
    "mcp",
    input_keys=("inputSchema", "input_schema"),
    output_keys=("outputSchema", "output_schema"),
    other_spec_keys=("annotations", "icons", "execution", "_meta", "meta"),
    error_flags=("isError",),
    call_holders=("params",),
    method="tools/call",
    modules=("mcp",),
    takes_object=True,
    error_reply=_error_reply,
    checks_history=False,
)
