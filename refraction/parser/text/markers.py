"""The tags and control tokens with which model families wrap calls, reasoning and tool results."""

BAR = "[|\uff5c]"  # DeepSeek's tokens use the full-width bar, and a low block for the underscore
LOW = "[_\u2581]"
NAMESPACE = rf"(?:\w{{1,20}}:|{BAR}DSML{BAR})?"

_THOUGHTS = "(?:think|thinking|thoughts?|reasoning|reflection|analysis|scratch_?pad|inner_monologue)"
REASONING = (
    rf"<{NAMESPACE}{_THOUGHTS}>|\[THINK\]|<\|(?:START_THINKING|begin_of_thought)\|>|\u25c1think\u25b7"
    r"|<\|channel\|>analysis<\|message\|>"
)
REASONING_END = rf"</{NAMESPACE}{_THOUGHTS}>|\[/THINK\]|<\|(?:END_THINKING|end_of_thought)\|>|\u25c1/think\u25b7"

_CALLS = "(?i:tool_?calls?|tool-call|function_?calls?|tool_use|use_mcp_tool|tool_code|tool|invoke)"
OPEN = (
    rf"<{NAMESPACE}{_CALLS}>|\[TOOL_(?:CALLS?|REQUEST)\]|<{BAR}tool{LOW}calls?(?:{LOW}section)?{LOW}(?:begin|start){BAR}>"
    r"|<\|(?:python_tag|python_start|tool_calls?|START_ACTION|action_start)\|>|<\|tool_call>|<start_function_call>"
)
CLOSE = (
    rf"</{NAMESPACE}{_CALLS}>|\[(?:/TOOL_CALLS?|END_TOOL_REQUEST)\]|<{BAR}tool{LOW}calls?(?:{LOW}section)?{LOW}end{BAR}>"
    r"|<\|(?:python_end|/tool_calls?|END_ACTION|action_end|eom_id|call)\|>|<tool_call\|>|<end_function_call>"
)

_RESULTS = "(?:tool|function)_(?:response|results?|outputs?)"
RESULT = rf"<{_RESULTS}>|\[TOOL_RESULTS\]|<\|start\|>functions\."
RESULT_END = rf"</{_RESULTS}>|\[/TOOL_RESULTS\]|<\|end\|>"

CONTROL = (
    r"<\|start_header_id\|>assistant<\|end_header_id\|>|<\|(?:im_)?start\|>assistant|<\|channel\|>\w*+"
    rf"|<{BAR}[\w\u2581]{{1,40}}{BAR}>|</?(?:s|answer|action)>|<end_of_turn>"
)

HARMONY = r"to=(?=functions\.|[\w.]{1,200}+\s?(?:<\||\w{1,10}<\|))"
NEXT_HARMONY_CALL = "<|call|><|start|>assistant<|channel|>commentary "
