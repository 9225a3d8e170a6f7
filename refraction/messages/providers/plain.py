"""The forms that models make up for a call, and the keys of SDKs and data sets that have no module of their own."""

from collections.abc import Mapping

from refraction.messages import parts
from refraction.messages.fields import Fields, text_at
from refraction.messages.parts import PartReader
from refraction.messages.provider import KeyKind, Provider, SpecKeys


class Plain(Provider):
    name = "plain"
    spec_keys = SpecKeys(
        holders=("apis", "result"),
        inputs=(
            *("params_json_schema", "parameter_definitions", "input_parameters", "args_schema"),
            *("inputs", "params", "args", "schema"),
        ),
        outputs=("output_parameters", "output_json_schema", "return_schema", "response", "returns", "outputs"),
        others=("title", "type", "method", "tags", "metadata", "examples", "sample_responses"),
    )
    roles = {"ipython": "tool", "observation": "tool"}
    keys = dict.fromkeys(("toolCalls", "function_calls", "tool_uses", "calls"), KeyKind.CALLS)
    takes_stray_keys = True
    checks_history = False

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {"tool-result": parts.result}  # Vercel's

    def speaker(self, message: Fields) -> str:
        """Recognise a tool's message whose role is missing, or stands under `author` as in Harmony."""
        if "author" in message and "tool" in (text_at(message, "author"), text_at(message, "author", "role")):
            return "tool"
        if "type" in message or message.keys().isdisjoint(("tool_call_id", "tool_use_id")):
            return ""
        has_result = not message.keys().isdisjoint(("content", "output", "result"))
        return "tool" if has_result and message.keys().isdisjoint(("part_kind", *parts.ARGUMENT_KEYS)) else ""


PLAIN = Plain()
