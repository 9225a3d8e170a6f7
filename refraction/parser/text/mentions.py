"""Telling a call that a sentence only talks about from one that it tries to make. The cues are English."""

import re

from refraction.model.lazy import lazy_pattern

_PAST = r"(?:\w+[^\We]ed|ran|made|sent|got|found|gave|said|wrote|took|shows)"
_BEFORE = lazy_pattern(
    rf"\b(?:I|we)(?:['\u2019]ve| have| had)?(?: \w+ly| already| just| also)? {_PAST}\b(?:[^\w.,;:]++\w++){{0,6}}\W*+\Z"
    r"|\byou (?:can|could|would|may|might)\b|\b(?:for (?:example|instance)|example|e\.g|such as|like)\W*+\Z"
    r"|\b(?:results?|output|response) (?:of|from)\W*+\Z"
    r"|(?:\b(?:not|never|cannot)|n['\u2019]t)(?: \w++){1,3}\W*+\Z",
    re.IGNORECASE,
)
_AFTER = lazy_pattern(
    rf"[`*)]*+(?:,? (?:which|that|call|function|tool|and it))? (?:{_PAST}|was|is|has|takes|returns)\b"
)
_INTENDS = lazy_pattern(r"\b(?:I|we)(?:['\u2019]ll| will| need| am going| should)\b|\blet(?: me|['\u2019]s)\b", re.I)
_QUOTED_AND_MORE = lazy_pattern(r"[^`\n]{0,300}+`[^\w\n]*+\w++(?:[^\w\n]++\w++){2}")
_SENTENCE_START = lazy_pattern(r"[.!?](?<!e\.g\.)\s")
_REACH = 200


def is_mention(text: str, start: int, end: int) -> bool:
    """Whether the sentence around this span reports it, explains it, or quotes it as code and goes on."""
    line = text[max(start - _REACH, 0) : start].rpartition("\n")[2]
    before = _SENTENCE_START.split(line)[-1]
    if _INTENDS.search(before):
        return False
    is_quoted = line.count("`") % 2 == 1 and _QUOTED_AND_MORE.match(text, end)
    return bool(is_quoted or _BEFORE.search(before) or _AFTER.match(text, end))
