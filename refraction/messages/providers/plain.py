"""A model's own form of a call, and the words of the SDKs and data sets that have no module."""

from collections.abc import Mapping

from refraction.messages import parts
from refraction.messages.fields import Fields
from refraction.messages.parts import PartReader
from refraction.messages.provider import Holds, Provider, SpecKeys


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
    keys = dict.fromkeys(("toolCalls", "function_calls", "tool_uses", "calls"), Holds.CALLS)
    takes_stray_keys = True
    checks_history = False

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {"tool-result": parts.result}  # Vercel's

    def speaker(self, message: Fields) -> str:
        """A tool's message whose role was left off."""
        is_result = (
            "content" in message and "type" not in message and ("tool_call_id" in message or "tool_use_id" in message)
        )
        return "tool" if is_result and message.keys().isdisjoint(("part_kind", *parts.ARGUMENT_KEYS)) else ""


PLAIN = Plain()
