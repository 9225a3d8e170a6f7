"""Where a text may hold a reference. Any punctuation can mark one, so what it points at must decide."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from refraction.model.calls import Step
from refraction.model.lazy import lazy_pattern
from refraction.model.references import KEYS, LABEL, whole_reference
from refraction.model.values import strings
from refraction.parser.drafts import Draft

MAX_REFERENCE = 200
STRONG = lazy_pattern(r"\{[{%]|[$%@#]\{|[$@]\(|\$[$.\[]|<<|\[\[")
"""These marks have no everyday use but to stand for something else."""
STEP_SPOKEN_OF = lazy_pattern(r"(?i:(?:of|from)[ _](?:step[ _][0-9]|(?:the )?previous step)|\Aprev(?:ious)?_)")

ACCESS = r"""(?:\.[^\W\d][\w-]*+|\[(?:-?[0-9]{1,9}|\*|"[^"\n]{1,80}"|'[^'\n]{1,80}')\])*+"""
_BRACKETED = (
    r"[$%@#]?(?:\{\{\{[^{}\n]{1,200}+\}\}\}|\{\{[^{}\n]{1,200}+\}\}|\{[^{}\n]{1,200}+\})"
    r"|<<[^<>\n]{1,80}+>>|<[^<>\n]{1,80}+>(?:-[0-9]{1,4}+)?|\[\[[^\[\]\n]{1,80}+\]\]|[$@]\([^()\n]{1,80}+\)"
)
_SIGNED = (
    r"(?<![^\W_])(?<![$#@%&^\\])(?P<sign>[$#@%&^\u00a7])(?P=sign)?"
    rf"\.?\w++(?![.,][0-9])(?:(?<![0-9])[:-][0-9]++)?{ACCESS}(?:(?P=sign){{1,2}}(?!\w))?"
)
UNQUOTED = rf"(?:{_BRACKETED}){ACCESS}|{_SIGNED}"

_MAX_IDS = 100
_MARKS = frozenset("{<>[($#@%&^\u00a7.:/")
_KEY_FOLLOWS = lazy_pattern(r"""['")]*+(?:[./]|->)[^\W\d]|\$""")
_OURS = lazy_pattern(rf"\${LABEL}{KEYS}\$")
_HINT = lazy_pattern(r"""[{<\[$]|\A[^\w\s/+.'"(-]|\s[#@%&^\u00a7]\w|\A[\w.:-]{1,40}[0-9][.:/][^\W\d]""")


@cache
def _marked() -> re.Pattern[str]:
    return re.compile(rf"(?P<ours>{_OURS.pattern})|{_BRACKETED}|{_SIGNED}|\$?\[[^\[\]\n]{{1,80}}+\]|(?P<word>\w++)")


def marked_spans(text: str, within: tuple[int, int], words: frozenset[str]) -> Iterator[tuple[int, int]]:
    """The parts of a text that marks set apart, and those of its `words` that need none."""
    if words or within[0] or _HINT.search(text) or "#" in text:
        for match in _marked().finditer(text, *within):
            if not match["ours"] and (not match["word"] or match[0] in words):
                yield match.span()


def is_ours(text: str) -> bool:
    return _OURS.fullmatch(text) is not None


def holds_ours(text: str) -> bool:
    return _OURS.search(text) is not None


def may_refer(steps: Sequence[Step | Draft]) -> bool:
    """A quick test for references in another notation than `$label.key$`."""
    for step in steps[1:]:
        for value in step.arguments.values():
            if type(value) is str:
                if "$" in value:
                    if not step.id and whole_reference(value):
                        continue
                elif value.isalnum() or (value[:1].isalnum() and _MARKS.isdisjoint(value)):
                    continue
                if _hints(value) or (step.id and _is_keyed_id(value, steps)):
                    return True
            elif type(value) in (dict, list) and value and _may_hold(value, steps[0]):
                return True
    return False


def _is_keyed_id(text: str, steps: Sequence[Step | Draft]) -> bool:
    """Whether it has the id of a step, with a key or a closing `$` after that."""
    for step in steps[:_MAX_IDS] if len(text) <= MAX_REFERENCE else ():
        if step.id and step.id in text:
            before, _, after = text.partition(step.id)
            is_path = before.endswith("/") and not before.endswith("://")
            if not (is_path or before[-1:].isalnum()) and _KEY_FOLLOWS.match(after):
                return True
    return False


def _hints(text: str) -> bool:
    return bool(_HINT.search(text) and ("$" not in text or _HINT.search(_OURS.sub("_", text))))


def _may_hold(value: object, first: Step | Draft) -> bool:
    return (type(value) is dict and "$ref" in value) or any(
        _hints(text) or text in (first.id, first.label) or _is_keyed_id(text, (first,)) for _, text in strings(value)
    )
