"""Decides whether a history lacks turns or content, as it does after a summary."""

import re
from typing import Literal, cast

from refraction.history.calls import Returned, hides_results
from refraction.history.history import Event, History
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt
from refraction.model.lazy import lazy_pattern

_TALK = r"(?:conversation|chat|history|messages?|dialog(?:ue)?|session|context|turns?|interactions?|exchanges?)"
_CUT = ("omitted", "removed", "truncated", "trimmed", "dropped", "compacted", "summari")
_CUES = (*_CUT, "summary", "recap", "so far", "continued from", "earlier", "previous")
"""Each match of `_SUMMARY` and `_BARE` holds one of these, and to look for them is much quicker."""
_SUMMARY = lazy_pattern(
    rf"summary of (?:\w+ ){{0,3}}(?:{_TALK}|work|progress)|{_TALK}[ _](?:summary|so far)"
    rf"|(?:earlier|previous)(?: \w+){{0,2}} {_TALK}\W{{0,2}}:|previously:|continued from|produced a summary"
    rf"|{_TALK} (?:\w+ ){{0,3}}(?:{'|'.join(_CUT)})"
)
"""`Summary of the conversation`, `Earlier messages:`, `The history was truncated`."""
_BARE = lazy_pattern(r"\W*(?:summary|recap)\b(?! (?:of|for|on) [\w ,']{1,60}[.?!]?\s*\Z)")
"""It opens a text, unless that is only a request: `Summary of my account, please`."""
_HEADING = lazy_pattern(r"^[\W\d]*(?:here is |the |an? |earlier |previous |prior |older )*")
"""What may stand before those words in a heading."""
_MAX_LINE = 200
_CLEARED = lazy_pattern(r"[\[<(][^\n]{0,60}\b(?:cleared|omitted|removed|pruned|redacted)\b[^\n]{0,60}[\]>)]\Z", re.I)
"""A result that the app has replaced, as with `[Old tool result cleared]`."""


def is_partial(history: History) -> bool:
    """Whether the model may have seen something that the history does not show."""
    return (
        not history.any_event(_is_users)
        or bool(history.events_of(Gap) or history.lone_results)
        or _opens_with_calls(history)
        or history.any_event(_hides_content)
        or _has_summary(history)
    )


def missing_calls(history: History) -> Literal["turns", "conversation"] | None:
    """What the history may lack that holds calls: earlier turns, or only a conversation that is kept by its name."""
    if history.messages is None:
        return None
    hidden = {gap.hides for gap in history.events_of(Gap)}
    is_cut = history.any_event(_is_users) and _opens_with_calls(history)
    if "turns" in hidden or is_cut or history.lone_results or _has_summary(history):
        return "turns"
    return "conversation" if "conversation" in hidden else None


def _is_users(event: Event) -> bool:
    return type(event) is Prompt and event.role == "user"


def _opens_with_calls(history: History) -> bool:
    """Whether calls come before the user's first message, which means that the request for them was cut off."""
    opening = next(place for place, event in enumerate(history.events) if _is_users(event))
    return any(history.calls_at(place) for place in range(opening))


def _hides_content(event: Event) -> bool:
    """Whether it is a result with a picture or a file, a cleared one, or a reply in which the provider ran a tool."""
    if type(event) is Returned:
        return event.has_media or _CLEARED.match(event.text) is not None
    return type(event) is Reply and hides_results(event)


def _has_summary(history: History) -> bool:
    def extend(found: bool, start: int) -> bool:
        prompts = [event for event in history.events[start:] if type(event) is Prompt]
        # Instructions often speak of summaries, so their first line counts as any other does.
        texts = [one.text if one.role == "user" else f"\n{one.text}" for one in prompts]
        # A summary that stands as the model's own message comes before its first real reply.
        first = next((place for place, event in enumerate(history.events) if type(event) is Reply), -1)
        texts += [cast(Reply, history.events[first]).text] if first >= start else []
        whole = "\n".join(texts).lower()
        cues = [cue for cue in _CUES if cue in whole]
        return found or (bool(cues) and any(_is_summary(text.lower(), cues) for text in texts))

    return history.fold("summary", False, extend)


def is_summary(text: str) -> bool:
    """Whether a prompt is an app's summary of earlier turns, and so no words of the user's own."""
    return _is_summary(text.lower(), [*_CUES])


def _is_summary(text: str, cues: list[str]) -> bool:
    """Whether words for a summary stand anywhere in the text's first line, or open a later one."""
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
