"""The tokens with which model families write calls, reasoning and results. A new family is one more row.

What stands between the tokens needs no entry: JSON, a Python call, a name and then JSON, or tags for the parameters.
A plain tag also stands for itself in any case and under any namespace, as in `<seed:tool_call>`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from refraction.model.lazy import lazy_pattern

NAME = r"\w++(?:(?:::|[./:-]|\\(?=_))\w++)*+"
WRITTEN_LABEL = r"\$?\w(?:[\w-]|\\_)*+\$?"
KEY = r"[\w$@](?:[\w$@.-]|\\_|\[\w*+\])*+"
QUOTED = r'"(?:[^"\\\n]++|\\.)*+"'

Tokens: TypeAlias = tuple[str, ...]
Pairs: TypeAlias = tuple[tuple[str, str], ...]
"""Each opens something and closes it. Either may be empty."""


class ModelFamily(NamedTuple):
    calls: Pairs = ()
    separators: Tokens = ()
    """Between a call's name and its arguments."""
    reasoning: Pairs = ()
    results: Pairs = ()
    values: Pairs = ()
    """Around one argument's key or value."""
    quotes: Tokens = ()
    """Each both opens and closes a string."""
    turns: Tokens = ()
    """Around a turn. Any other token in bars counts as one too."""
    noise: Tokens = ()
    """May stand anywhere, and says nothing."""


def _tags(names: str) -> Pairs:
    return tuple((f"<{name}>", f"</{name}>") for name in names.split())


SYNTAXES = {
    "Hermes, Qwen, Seed": ModelFamily(
        calls=_tags("tool_call"), reasoning=_tags("think"), results=_tags("tool_response"), values=_tags("parameter")
    ),
    "GLM": ModelFamily(values=_tags("arg_key arg_value")),
    "Kimi": ModelFamily(
        calls=(
            ("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
            ("<|tool_call_begin|>", "<|tool_call_end|>"),
        ),
        separators=("<|tool_call_argument_begin|>",),
        reasoning=(("\u25c1think\u25b7", "\u25c1/think\u25b7"),),
    ),
    "DeepSeek": ModelFamily(
        calls=(("<|tool_calls_begin|>", "<|tool_calls_end|>"), *_tags("tool_calls")), separators=("<|tool_sep|>",)
    ),
    "Claude": ModelFamily(
        calls=_tags("function_calls invoke tool_use"), reasoning=_tags("thinking"), results=_tags("function_results")
    ),
    "MiniMax": ModelFamily(noise=("]<]minimax[>[",)),
    "Gemma": ModelFamily(calls=(("<|tool_call>", "<tool_call|>"),), quotes=('<|"|>',), turns=("<end_of_turn>",)),
    "FunctionGemma": ModelFamily(calls=(("<start_function_call>", "<end_function_call>"),), quotes=("<escape>",)),
    "Gemini": ModelFamily(calls=_tags("tool_code"), results=_tags("tool_outputs")),
    "Granite, Phi": ModelFamily(calls=(("<|tool_call|>", "<|/tool_call|>"), ("<|tool_calls|>", "<|/tool_calls|>"))),
    "Mistral": ModelFamily(
        calls=(("[TOOL_CALLS]", "[/TOOL_CALLS]"),),
        separators=("[ARGS]",),
        reasoning=(("[THINK]", "[/THINK]"),),
        results=(("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),),
        turns=("<s>", "</s>"),
    ),
    "Harmony": ModelFamily(
        calls=(("", "<|call|>"),),
        reasoning=(("<|channel|>analysis<|message|>", ""),),
        results=(("<|start|>functions.", "<|end|>"),),
        turns=("<|start|>assistant",),
    ),
    "Llama": ModelFamily(
        calls=(("<|python_tag|>", "<|eom_id|>"), ("<|python_start|>", "<|python_end|>")),
        turns=("<|start_header_id|>assistant<|end_header_id|>",),
    ),
    "LFM": ModelFamily(calls=(("<|tool_call_start|>", "<|tool_call_end|>"),), turns=("<|im_start|>assistant",)),
    "Cohere": ModelFamily(
        calls=(("<|START_ACTION|>", "<|END_ACTION|>"),), reasoning=(("<|START_THINKING|>", "<|END_THINKING|>"),)
    ),
    "InternLM": ModelFamily(calls=(("<|action_start|>", "<|action_end|>"),)),
    "LLMCompiler": ModelFamily(turns=("<END_OF_PLAN>",)),
    "Conventions of prompts": ModelFamily(
        calls=(
            *_tags("tool toolcall toolcalls tool-call function_call functioncall functioncalls use_mcp_tool"),
            ("[TOOL_CALL]", "[/TOOL_CALL]"),
            ("[TOOL_REQUEST]", "[END_TOOL_REQUEST]"),
        ),
        reasoning=(
            *_tags("thought thoughts reasoning reflection analysis scratchpad scratch_pad inner_monologue"),
            ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ),
        results=_tags(
            "tool_result tool_results tool_output function_response function_result function_output function_outputs"
        ),
        turns=("<answer>", "</answer>", "<action>", "</action>"),
    ),
}

# DeepSeek writes a full-width bar, which also arrives doubled or as a look-alike, and a low block for the underscore.
BAR = "[|\uff5c\u2016]{1,2}"
_LOW = "[_\u2581]"
NAMESPACE = rf"(?:\w{{1,20}}:|{BAR}DSML{BAR})?"
BARRED = rf"<{BAR}[\w\u2581]{{1,40}}{BAR}>"
_TAG = re.compile(r"(</?)([\w-]+)>")
_BETWEEN_BARS = re.compile(r"<\|([\w/]+)\|>")


def tokens(field: str, side: int | None = None) -> list[str]:
    """Every family's tokens of one field. Of pairs, those that open are side 0 and those that close side 1."""
    entries = (entry for syntax in SYNTAXES.values() for entry in getattr(syntax, field))
    return [*filter(None, dict.fromkeys(entry if side is None else entry[side] for entry in entries))]


def pattern_of(written: Iterable[str]) -> str:
    """A pattern for any of these tokens, as they really arrive."""
    tags: dict[str, list[str]] = {}
    patterns, barred = [], []
    for token in written:
        if tag := _TAG.fullmatch(token):
            tags.setdefault(tag[1], []).append(tag[2])
        elif name := _BETWEEN_BARS.fullmatch(token):
            barred.append(name[1].replace("_", _LOW))
        else:
            patterns.append(re.escape(token).replace(r"\|", BAR).replace("_", _LOW))
    if barred:  # they share their bars, since each `BAR` is slow to compile
        patterns.append(f"<{BAR}(?:{'|'.join(barred)}){BAR}>")
    patterns += (f"{start}{NAMESPACE}(?i:{'|'.join(names)})>" for start, names in tags.items())
    return f"(?:{'|'.join(patterns)})"


NOISE = lazy_pattern(rf"\x1b\[[0-9;]{{0,40}}+[A-Za-z]|{pattern_of(tokens('noise'))}")


# Patterns for the tokens of all families together


CALL_OPEN, CALL_CLOSE = (pattern_of(tokens("calls", side)) for side in (0, 1))
REASONING_OPEN, REASONING_CLOSE = (pattern_of(tokens("reasoning", side)) for side in (0, 1))
RESULT_OPEN, RESULT_CLOSE = (pattern_of(tokens("results", side)) for side in (0, 1))
SEPARATOR = pattern_of(tokens("separators"))
CONTROL_TOKEN = rf"{pattern_of(tokens('turns'))}|<\|channel\|>\w*+|{BARRED}"

_PAIRED = [token for field in ("calls", "reasoning", "results") for side in (0, 1) for token in tokens(field, side)]
FIRST_CHARACTERS = re.escape("".join(sorted({token[0] for token in (*_PAIRED, *tokens("turns"))})))


def by_first_character(pattern: str) -> str:
    """Matches the first character of a token that the pattern matches.

    Each alternative starts with a plain character, which lets a search skip to it. That is many times quicker.
    """
    return "|".join(f"{re.escape(first)}(?<=(?={pattern}).)" for first in sorted({token[0] for token in _PAIRED}))


HARMONY = r"to=(?=functions\.|[\w.]{1,200}+\s?(?:<\||\w{1,10}<\|))"
NEXT_HARMONY_CALL = "<|call|><|start|>assistant<|channel|>commentary "
