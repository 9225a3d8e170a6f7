"""Writes repairs as training pairs, in the conversational formats that TRL reads.

Calls are `tool_calls`, except that a sequence with labels is JSON text, as in NESTFUL. A trace with no request gets one
that asks to correct the calls. A `safe` reading makes no preference pair, since a chat template may write both alike.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from refraction.catalog import Catalog
from refraction.history.calls import Returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.calls import Step
from refraction.model.memory import as_text
from refraction.model.values import Json, grouped
from refraction.offline.jobs import LogJob, Tally, count_unchecked
from refraction.offline.logs.rows import LogRow
from refraction.offline.metrics import canonical_calls, same_calls
from refraction.offline.replay import CallEvidence, JudgedReply, Replay, call_evidence, intended_calls
from refraction.offline.replayer import Replayer
from refraction.parser import parse, show_call

FORMAT_VERSION = 1
_MAX_TOOLS = 64

Message = dict[str, Json]


@dataclass(frozen=True)
class Export(LogJob):
    """Writes one pair for each reply that was repaired."""

    replayer: Replayer
    preference: bool = False
    """Whether a pair also has the reply as it was written, as the rejected one."""
    safe_only: bool = False

    def identity(self) -> Json:
        return [self.replayer.identity(), self.preference, self.safe_only]

    def add(self, row: LogRow, tally: Tally) -> None:
        if (replay := self.replayer(row)) is None:
            return
        count_unchecked(replay.trace, tally)
        judged = grouped((id(one.turn), one) for one in call_evidence(replay))
        outcomes = [self._outcome(replay, turn, judged.get(id(turn), [])) for turn in replay.turns]
        taught = [turn for turn, outcome in zip(replay.turns, outcomes, strict=True) if outcome == "written"]
        tally.lines += [json.dumps(self._pair(replay, turn, taught)) for turn in taught]
        for outcome in outcomes:
            tally.count("replies", outcome)

    def _outcome(self, replay: Replay, turn: JudgedReply, judged: list[CallEvidence]) -> str:
        if turn.result.status == "valid":
            return "needed no repair"
        if turn.redacted:
            return "redacted"
        is_sound = bool(judged) and all(judged_call.is_sound for judged_call in judged)
        if turn.result.status == "rejected" or not (is_sound or turn.result.runnable):
            return "not repaired"
        is_short = (
            replay.mode == "whole"
            and replay.truth
            and not same_calls(canonical_calls(replay.proposed), canonical_calls(replay.truth))
        )
        if is_short or any(judged_call.contradicted for judged_call in judged):
            return "not the ground truth"
        if not is_sound and _is_contradicted_by_retry(replay, judged):
            return "not what worked next"
        if self.safe_only and not is_sound:
            return "not safe"
        if (
            self.preference
            and all(edit.kind == "parse" for edit in turn.result.edits)
            and not _malformed_text(replay, turn)
        ):
            return "different only in form"
        return "written"

    def _pair(self, replay: Replay, turn: JudgedReply, taught: list[JudgedReply]) -> Json:
        result = turn.result
        calls = [step for step, (*_, its) in zip(replay.proposed, replay.calls, strict=True) if its is turn]
        labelled = any(call.label for call in calls)
        prompt, asking = list(_history(replay, turn)), []
        chosen, rejected = _message(calls, labelled=labelled), _message(result.parsed, labelled=labelled)
        if text := _malformed_text(replay, turn):
            rejected = {"role": "assistant", "content": text}
        if not any(message["role"] == "user" for message in prompt):
            faulty = rejected["content"] or "\n".join(map(show_call, result.parsed))
            asking.append({"role": "user", "content": f"Correct these tool calls:\n{faulty}"})
        shared = {"tools": _tools(replay.catalog, calls), "format_version": FORMAT_VERSION}
        if self.preference:
            return {"prompt": prompt + asking, "chosen": [chosen], "rejected": [rejected], **shared}
        # TRL takes `prompt` and `completion` first, and learns the completion alone. Of `messages`, all is learnt.
        faultless = _history(replay, turn, lambda earlier: _without_mistakes(replay, earlier, taught))
        return {"prompt": prompt + asking, "completion": [chosen], "messages": [*faultless, *asking, chosen], **shared}


def _is_contradicted_by_retry(replay: Replay, judged: list[CallEvidence]) -> bool:
    """Whether a call failed, and the model's next try worked and was not our repair of it."""
    return any(not judged_call.is_sound and intended_calls(replay, judged_call) is not None for judged_call in judged)


def _without_mistakes(replay: Replay, turn: JudgedReply, taught: list[JudgedReply]) -> dict[int, Step] | None:
    """The calls of a reply that are fit to be learned, by step, or None if it has no mistake.

    A repaired call replaces a faulty one that ran, unless that one failed: its result is not the repaired call's.
    """
    result = turn.result
    faulty_steps = {edit.step for edit in result.edits if edit.kind != "parse" or edit.grade != "safe"}
    if result.runnable and not faulty_steps:
        return None
    if any(turn is one for one in replay.earlier):
        return {call.step: call for call in result.calls if call.status == "valid"}
    kept = {}
    for (number, call, its), step in zip(replay.calls, replay.proposed, strict=True):
        if its is turn and number is not None:
            is_right = call.runnable and faulty_steps.isdisjoint((None, call.step))
            has_failed = call.step in turn.returned and turn.returned[call.step].looks_failed
            if is_right or (any(turn is one for one in taught) and not has_failed):
                kept[call.step] = step
    return kept


def _history(
    replay: Replay, turn: JudgedReply, replacements: Callable[[JudgedReply], dict[int, Step] | None] = lambda _: None
) -> Iterator[Message]:
    """Yield the messages before a turn.

    `replacements` gives the calls that take the place of a reply's own. A call that is left out loses its result too.
    """
    trace = replay.trace
    if not trace.is_conversation:
        if trace.request:
            yield {"role": "user", "content": trace.request}
        for earlier in replay.turns:
            if earlier is turn:
                return
            kept = replacements(earlier)
            if steps := earlier.result.parsed if kept is None else [*kept.values()]:
                yield _message(steps, labelled=any(step.label for step in steps))
            yield from (one for outcome in earlier.returned.values() for one in _results(earlier, outcome, kept))
        return
    turns = {earlier.event: earlier for earlier in (*replay.earlier, *replay.turns)}
    latest, kept = None, None
    for place, event in enumerate(trace.events[: turn.event]):
        if isinstance(event, Prompt):
            yield {"role": event.role, "content": event.text}
        elif isinstance(event, Reply):
            latest = turns[place]
            kept, in_text = replacements(latest), _text_with_calls(replay, latest)
            if kept is None:
                native = latest.result.parsed and not in_text
                yield (_message(latest.result.parsed) if native else {"role": "assistant"}) | {"content": event.text}
            elif kept:
                yield _message([*kept.values()]) | {"content": "" if in_text else event.text}
        elif latest and isinstance(event, Returned):
            yield from _results(latest, event, kept)


def _results(turn: JudgedReply, outcome: Returned, kept: dict[int, Step] | None) -> list[Message]:
    """The tool's message, unless its call is left out."""
    steps = dict(enumerate(turn.result.parsed)) if kept is None else kept
    names = [steps[step].name for step, known in turn.returned.items() if known is outcome and step in steps]
    names += [outcome.tool or ""] if kept is None else []
    return [{"role": "tool", "name": name, "content": as_text(outcome.value)} for name in names[:1]]


def _message(steps: Sequence[Step], *, labelled: bool = False) -> Message:
    """Write steps as an assistant's message. Labelled ones become NESTFUL's JSON, since tool calls have no labels."""
    if labelled:
        calls = [step.model_dump(include={"name", "arguments", "label"}, exclude_none=True) for step in steps]
        return {"role": "assistant", "content": json.dumps(calls, ensure_ascii=False)}
    calls = [{"type": "function", "function": {"name": step.name, "arguments": step.arguments}} for step in steps]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _malformed_text(replay: Replay, turn: JudgedReply) -> str:
    """The reply's text, if its calls were badly written. A safe reading is no mistake, as a template may write it."""
    is_malformed = any(edit.kind == "parse" and edit.grade != "safe" for edit in turn.result.edits)
    return _text_with_calls(replay, turn) if is_malformed else ""


def _text_with_calls(replay: Replay, turn: JudgedReply) -> str:
    reply = replay.trace.events[turn.event] if replay.trace.events else None
    text = reply.text if isinstance(reply, Reply) else ""
    return text if text and parse(text, replay.catalog, replay.policy.limits).steps else ""


def _tools(catalog: Catalog, calls: Sequence[Step]) -> list[Json]:
    """The tools to list in a pair. Of a large catalog, those are the called ones and enough others to choose among."""
    names = {call.name for call in calls if call.name in catalog}
    for tool in catalog:
        if len(names) >= _MAX_TOOLS:
            break
        names.add(tool.name)
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.input.standalone},
        }
        for tool in catalog
        if tool.name in names
    ]
