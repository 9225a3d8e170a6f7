"""As much of a trace's conversation as a reader needs to judge its findings."""

from collections.abc import Iterator, Sequence

from refraction.history.results import Returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt
from refraction.model.values import Json
from refraction.offline.logs.judged_replies import JudgedReply
from refraction.offline.replay import Replay
from refraction.parser import show_call

_MAX_ENTRIES = 120
_MAX_CHARACTERS = 40_000
_MAX_TEXT = 4_000


def excerpt(replay: Replay, steps: set[int]) -> list[dict[str, Json]] | None:
    """The entries nearest to these steps. None if there are none, or an audit row is all there is."""
    if not steps or replay.mode == "recorded":
        return None
    entries = [*_entries(replay)]
    marked = [place for place, entry in enumerate(entries) if entry["step"] in steps]
    shown: list[dict[str, Json]] = []
    expected = 0
    for place in (*_around(marked, len(entries)), len(entries)):
        if place > expected:
            shown.append(_entry("gap", f"{place - expected:,} more"))
        shown += entries[place : place + 1]
        expected = place + 1
    return shortened(shown, min(_MAX_TEXT, fair_length([len(entry["text"]) for entry in shown], _MAX_CHARACTERS)))


def fair_length(lengths: Sequence[int], room: int) -> int:
    """The most that each text may keep, so that all fit the room and the short ones stay whole."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - place)):
            return share
        room -= length
    return max(lengths, default=0)


def shortened(entries: list[dict[str, Json]], most: int) -> list[dict[str, Json]]:
    """A long text loses its middle, since a record's state often comes last."""
    half = max(most - 3, 2) // 2
    return [
        entry | {"text": f"{text[:half]} … {text[-half:]}"} if len(text := entry["text"]) > most else entry
        for entry in entries
    ]


def _around(marked: list[int], count: int) -> list[int]:
    """What led to a call says more than what followed it."""
    kept = dict.fromkeys(marked := marked[: _MAX_ENTRIES // 2])
    for distance in range(1, _MAX_ENTRIES):
        for near in (near for place in marked for near in (place - distance, place + (distance + 2) // 3)):
            if 0 <= near < count and len(kept) < _MAX_ENTRIES:
                kept[near] = None
    return sorted(kept) if count > _MAX_ENTRIES else [*range(count)]


def _entries(replay: Replay) -> Iterator[dict[str, Json]]:
    trace, turns = replay.trace, replay.numbered_turns
    if not (trace.is_conversation and replay.mode == "steps"):
        yield from [_entry("user", trace.request)] if trace.request else ()
        for first, turn in turns:
            for step, call in enumerate(_calls(first, turn)):
                yield call
                yield from [_result(turn.returned[step], first + step)] if step in turn.returned else ()
        return
    replies = {turn.event: (first, turn) for first, turn in turns}
    earlier = {one.event: [_entry("call", show_call(call)) for call in one.result.parsed] for one in replay.earlier}
    steps = {result: first + step for first, turn in turns for step, result in turn.returned.items()}
    for place, event in enumerate(trace.events):
        if isinstance(event, Prompt):
            yield _entry(event.role, event.text)
        elif isinstance(event, Reply):
            yield from [_entry("assistant", text)] if (text := event.text) else ()
            yield from _calls(*replies[place]) if place in replies else earlier[place]
        elif isinstance(event, Returned):
            yield _result(event, steps.get(event))
        elif isinstance(event, Gap):
            yield _entry("unseen", "")


def _calls(first: int, turn: JudgedReply) -> Iterator[dict[str, Json]]:
    return (_entry("call", show_call(call), step) for step, call in enumerate(turn.result.parsed, first))


def _result(result: Returned, step: int | None) -> dict[str, Json]:
    return _entry("failure" if result.is_amiss else "result", result.text, step)


def _entry(role: str, text: str, step: int | None = None) -> dict[str, Json]:
    return {"role": role, "text": text, "step": step}
