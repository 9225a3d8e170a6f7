"""A model's own form of a call, and the words of the SDKs and data sets that have no module."""

from refraction.providers.provider import Provider

PLAIN = Provider(
    "plain",
    tool_holders=("apis", "result"),
    input_keys=(
        *("params_json_schema", "parameter_definitions", "input_parameters", "args_schema"),
        *("inputs", "params", "args", "schema"),
    ),
    output_keys=("output_parameters", "output_json_schema", "return_schema", "response", "returns", "outputs"),
    other_spec_keys=("title", "type", "method", "tags", "metadata", "examples", "sample_responses"),
    call_lists=("toolCalls", "function_calls", "tool_uses", "calls"),
    text_types=("", "text"),
    other_blocks=("text",),
    tool_roles=("ipython", "observation"),
    result_blocks=("tool-result",),
    result_id_keys=("toolCallId",),
    result_name_keys=("toolName",),
    result_keys=("result",),
    id_keys=("tool_call_id", "toolCallId", "tool_id", "id"),
    has_stray_keys=True,
    checks_history=False,
)
