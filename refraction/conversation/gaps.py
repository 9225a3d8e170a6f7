"""Whether the model visibly knows more than a history shows, so that a value's absence from it proves nothing."""

import re

from refraction.conversation.calls import hides_results
from refraction.conversation.events import UNSEEN, Prompt, Reply, text_of
from refraction.conversation.history import History
from refraction.conversation.results import Returned

_TALK = r"(?:conversation|chat|history|messages?|dialog(?:ue)?|session|context|turns?|interactions?|exchanges?)"
_CUT = ("omitted", "removed", "truncated", "trimmed", "dropped", "compacted", "summari")
_CUES = (*_CUT, "summary", "recap", "so far", "continued from", "earlier", "previous")
_SUMMARY = re.compile(
    rf"summary of (?:\w+ ){{0,3}}(?:{_TALK}|work|progress)|{_TALK}[ _](?:summary|so far)"
    rf"|(?:earlier|previous)(?: \w+){{0,2}} {_TALK}\W{{0,2}}:|previously:|continued from|produced a summary"
    rf"|{_TALK} (?:\w+ ){{0,3}}(?:{'|'.join(_CUT)})"
)
_BARE = re.compile(r"\W*(?:summary|recap)\b")
_HEADING = re.compile(r"^[\W\d]*(?:here is |the |an? |earlier |previous |prior |older )*")
_MAX_LINE = 200
_CLEARED = re.compile(r"[\[<(][^\n]{0,60}\b(?:cleared|omitted|removed|pruned|redacted)\b[^\n]{0,60}[\]>)]\Z", re.I)


def is_partial(history: History) -> bool:
    events = history.events
    prompts = [event for event in events if type(event) is Prompt]
    roles = {prompt.role for prompt in prompts}
    if "user" not in roles or UNSEEN in roles:
        return True
    opening = next(place for place, event in enumerate(events) if type(event) is Prompt and event.role == "user")
    if any(history.calls_at(place) for place in range(opening)):
        return True
    answered = {id(call.outcome) for call in history.calls}
    for event in events:
        if type(event) is Returned and (id(event) not in answered or event.has_media or _CLEARED.match(event.text)):
            return True
    replies = [event for event in events if type(event) is Reply]
    # A summary that stands as the model's own message comes before its first real reply.
    said = [*(one.text for one in prompts if one.role == "user"), *(text_of(reply.parts) for reply in replies[:1])]
    texts = [*said, *(f"\n{prompt.text}" for prompt in prompts if prompt.role == "system")]
    return any(map(hides_results, replies)) or _has_summary(texts)


def _has_summary(texts: list[str]) -> bool:
    """It opens a message or a line. Elsewhere, instructions may only speak of summaries."""
    whole = "\n".join(texts).lower()
    cues = [cue for cue in _CUES if cue in whole]
    for text in map(str.lower, texts) if cues else ():
        for number, line in enumerate(text.split("\n")) if any(cue in text for cue in cues) else ():
            line = line.strip()[:_MAX_LINE]
            if not any(cue in line for cue in cues):
                continue
            is_opening = number == 0 and (_SUMMARY.search(line) or _BARE.match(line))
            if is_opening or _SUMMARY.match(line.lstrip("#<[(*- ")) or _SUMMARY.match(_HEADING.sub("", line)):
                return True
    return False
