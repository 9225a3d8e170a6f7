"""Whether the model visibly knows more than a history shows, so that a value's absence from it proves nothing."""

import re
from typing import Literal

from refraction.history.calls import hides_results
from refraction.history.history import History
from refraction.history.results import Returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt

_TALK = r"(?:conversation|chat|history|messages?|dialog(?:ue)?|session|context|turns?|interactions?|exchanges?)"
_CUT = ("omitted", "removed", "truncated", "trimmed", "dropped", "compacted", "summari")
_CUES = (*_CUT, "summary", "recap", "so far", "continued from", "earlier", "previous")
"""Each match of `_SUMMARY` and `_BARE` holds one of these, and to look for them is much quicker."""
_SUMMARY = re.compile(
    rf"summary of (?:\w+ ){{0,3}}(?:{_TALK}|work|progress)|{_TALK}[ _](?:summary|so far)"
    rf"|(?:earlier|previous)(?: \w+){{0,2}} {_TALK}\W{{0,2}}:|previously:|continued from|produced a summary"
    rf"|{_TALK} (?:\w+ ){{0,3}}(?:{'|'.join(_CUT)})"
)
"""`Summary of the conversation`, `Earlier messages:`, `The history was truncated`."""
_BARE = re.compile(r"\W*(?:summary|recap)\b(?! (?:of|for|on) [\w ,']{1,60}[.?!]?\s*\Z)")
"""It opens a text, unless that is only a request: `Summary of my account, please`."""
_HEADING = re.compile(r"^[\W\d]*(?:here is |the |an? |earlier |previous |prior |older )*")
"""What may stand before those words in a heading."""
_MAX_LINE = 200
_CLEARED = re.compile(r"[\[<(][^\n]{0,60}\b(?:cleared|omitted|removed|pruned|redacted)\b[^\n]{0,60}[\]>)]\Z", re.I)
"""A result that the app has replaced, as with `[Old tool result cleared]`."""


def is_partial(history: History) -> bool:
    prompts = [event for event in history.events if type(event) is Prompt]
    replies = [event for event in history.events if type(event) is Reply]
    roles = {prompt.role for prompt in prompts}
    return (
        "user" not in roles
        or Gap in map(type, history.events)
        or _opens_with_calls(history)
        or _has_unread_result(history)
        or any(map(hides_results, replies))
        or _has_summary(prompts, replies)
    )


def missing_calls(history: History) -> Literal["turns", "conversation"] | None:
    """What the history may lack that holds calls: earlier turns, or only a conversation that is kept by its name."""
    if history.messages is None:
        return None
    hidden = {event.hides for event in history.events if type(event) is Gap}
    prompts = [event for event in history.events if type(event) is Prompt]
    replies = [event for event in history.events if type(event) is Reply]
    is_cut = any(prompt.role == "user" for prompt in prompts) and _opens_with_calls(history)
    if "turns" in hidden or is_cut or history.lone_results or _has_summary(prompts, replies):
        return "turns"
    return "conversation" if "conversation" in hidden else None


def _opens_with_calls(history: History) -> bool:
    """The request that led to them has been cut off."""
    opening = next(
        place for place, event in enumerate(history.events) if type(event) is Prompt and event.role == "user"
    )
    return any(history.calls_at(place) for place in range(opening))


def _has_unread_result(history: History) -> bool:
    """One whose call is gone, that holds a picture or a file, or that has been cleared."""
    results = (event for event in history.events if type(event) is Returned)
    return bool(history.lone_results) or any(one.has_media or _CLEARED.match(one.text) for one in results)


def _has_summary(prompts: list[Prompt], replies: list[Reply]) -> bool:
    # A summary that stands as the model's own message comes before its first real reply.
    said = [*(one.text for one in prompts if one.role == "user"), *(reply.text for reply in replies[:1])]
    # Instructions often speak of summaries, so their first line counts as any other does.
    texts = [*said, *(f"\n{prompt.text}" for prompt in prompts if prompt.role == "system")]
    whole = "\n".join(texts).lower()
    cues = [cue for cue in _CUES if cue in whole]
    return bool(cues) and any(_is_summary(text.lower(), cues) for text in texts)


def is_summary(text: str) -> bool:
    """Whether a prompt is an app's summary of earlier turns, and so no words of the user's own."""
    return _is_summary(text.lower(), [*_CUES])


def _is_summary(text: str, cues: list[str]) -> bool:
    """The words stand anywhere in its first line, or open a later one."""
    if not any(cue in text for cue in cues):
        return False
    for number, whole_line in enumerate(text.split("\n")):
        line = whole_line.strip()[:_MAX_LINE]
        if not any(cue in line for cue in cues):
            continue
        is_opening = number == 0 and (_SUMMARY.search(line) or _BARE.match(text))
        if is_opening or _SUMMARY.match(line.lstrip("#<[(*- ")) or _SUMMARY.match(_HEADING.sub("", line)):
            return True
    return False
