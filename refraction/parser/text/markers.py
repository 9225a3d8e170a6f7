"""Patterns for the tags and control tokens that wrap calls, reasoning and tool results."""

import re

from refraction.parser.syntaxes import BARRED, pattern_of, tokens

OPEN, CLOSE = (pattern_of(tokens("calls", side)) for side in (0, 1))
REASONING, REASONING_END = (pattern_of(tokens("reasoning", side)) for side in (0, 1))
RESULT, RESULT_END = (pattern_of(tokens("results", side)) for side in (0, 1))
SEPARATOR = pattern_of(tokens("separators"))
CONTROL = rf"{pattern_of(tokens('turns'))}|<\|channel\|>\w*+|{BARRED}"

_PAIRED = [token for field in ("calls", "reasoning", "results") for side in (0, 1) for token in tokens(field, side)]
FIRST_CHARACTERS = re.escape("".join(sorted({token[0] for token in (*_PAIRED, *tokens("turns"))})))

HARMONY = r"to=(?=functions\.|[\w.]{1,200}+\s?(?:<\||\w{1,10}<\|))"
NEXT_HARMONY_CALL = "<|call|><|start|>assistant<|channel|>commentary "
