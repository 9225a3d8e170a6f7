"""Everything in a text at which the scanner stops. It has a method `_at_NAME` for each but `WHOLE_PIECES`."""

import re

from refraction.parser.syntax import KEY, NAME, QUOTED, WRITTEN_LABEL
from refraction.parser.text import markers, markup
from refraction.parser.text.pieces import Kind

HASHED = r"#[A-Za-z]{0,8}[0-9]{1,4}+[ \t]*+(?::?=(?!=)|:(?= ?\w++\[))"
"""Opens a step of a ReWOO plan."""

_LANGUAGE = r"(?:[\w+#-]++(?=[ \t\r]*+$)|(?:json|python)(?=[\s\[{]))?"
_LINE_STARTS = {
    "comment": rf"(?!{HASHED})(?:#(?!#*+\s*+<)|//)[^\n]*+",
    "thought": r"Thought ?[0-9]*+:[^\n]*+",
    "observation": r"Observation ?[0-9]*+:[^\n]*+",
    "imports": r"(?:from [\w.]++ import |import (?=[\w.]++(?: as \w++)?(?:, ?[\w.]++)*+[ \t\r;]*+$))[^\n]*+",
    "definition": rf"(?:async )?(?:def|function|func|fn|class) {NAME}(?=\()",
    "captioned": r"\**+(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+\**+:",
    # Compilers and tracebacks point at a fault with `~~~^^^`.
    "tilde_fence": rf"(?:[>*-][ \t]*+){{0,9}}+~{{3,}}+(?!\^){_LANGUAGE}",
    "docstring": r"\"{3}|'{3}|/\*",
    "quoted": rf"(?=(?:{QUOTED}|{WRITTEN_LABEL}[ \t]*+=[ \t]*+{QUOTED})\(|{QUOTED}[ \t]*+=)",
    "assignment": rf"(?!{markers.HARMONY}){WRITTEN_LABEL}[ \t]*+=[ \t]*+(?!=|(?:await )?{NAME} ?\()",
}
_ANYWHERE = {
    "reasoning": markers.REASONING,
    "reasoning_end": markers.REASONING_END,
    "result": markers.RESULT,
    "open": markers.OPEN,
    "close": markers.CLOSE,
    "control": markers.CONTROL,
    "function": markup.FUNCTION,
    "quotation": "<!--",
    "hashed": rf"(?<![\w#]){HASHED}[ \t]*+",
    "element": r"<(?=[\w.-]++[\s/>])",
    "fence": rf"`{{3,}}+{_LANGUAGE}",
    "object": r"\{(?=\s*+(?:[\"'\u201c/]|\{\"|\w++\s*+:|\Z))",
}
_WORDS = {
    "harmony": markers.HARMONY,
    "python": rf"(?<!\w[./:\\-])(?<!\w::){NAME}(?:(?=\()|(?= \({KEY}=))",
    "square": r"(?<=[ :=.)])\w[\w.-]{0,80}+(?=\[)",
}
WHOLE_PIECES: dict[str, Kind] = {
    "comment": "comment",
    "control": "envelope",
    "observation": "result",
    "close": "close",
}


def _any_of(patterns: dict[str, str]) -> str:
    return "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())


ANCHOR = re.compile(
    rf"(?:^|(?<=\A\ufeff))[ \t]*+(?:{_any_of(_LINE_STARTS)})"
    rf"|(?=[{markers.FIRST_CHARACTERS}`{{#])(?:{_any_of(_ANYWHERE)})|(?<!\w)(?:{_any_of(_WORDS)})",
    re.MULTILINE,
)
