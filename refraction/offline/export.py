"""Repairs as training pairs, in the conversational formats that TRL reads."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refraction.api.delivery import deliverable
from refraction.catalog import Catalog
from refraction.model.calls import Step
from refraction.model.memory import as_text
from refraction.model.values import Json
from refraction.offline.logs.conversations import Prompt, Reply, Returned, text_of
from refraction.offline.logs.lines import Row
from refraction.offline.logs.turns import Turn
from refraction.offline.replay import Replay, Replayer
from refraction.offline.running.jobs import Job, Tally
from refraction.offline.trust import Verdict, verdicts
from refraction.parser import show_call

FORMAT_VERSION = 1
_MAX_TOOLS = 64

Message = dict[str, Json]


@dataclass(frozen=True)
class Export(Job):
    """One pair for each reply that was repaired."""

    replayer: Replayer
    preference: bool = False
    """Whether a pair also has the reply as it was written, as the rejected one."""
    safe_only: bool = False

    def identity(self) -> Json:
        return [self.replayer.identity(), self.preference, self.safe_only]

    def add(self, row: Row, tally: Tally) -> None:
        if (replay := self.replayer(row)) is None:
            return
        judged = list(verdicts(replay))
        outcomes = [self._outcome(turn, [one for one in judged if one.turn is turn]) for turn in replay.turns]
        pairs = zip(replay.turns, outcomes, strict=True)
        tally.lines += [json.dumps(self._pair(replay, turn)) for turn, outcome in pairs if outcome == "written"]
        for outcome in outcomes:
            tally.count("replies", outcome)

    def _outcome(self, turn: Turn, judged: list[Verdict]) -> str:
        if turn.result.status == "valid":
            return "needed no repair"
        if turn.redacted:
            return "redacted"
        if any(verdict.contradicted for verdict in judged):
            return "not the ground truth"
        if judged and all(verdict.is_sound for verdict in judged):
            return "written"
        return "not repaired" if not turn.result.runnable else "not safe" if self.safe_only else "written"

    def _pair(self, replay: Replay, turn: Turn) -> Json:
        result = turn.result
        # A provider's call cannot carry a reference, so one to the memory becomes its value.
        request = result._request if replay.trace.is_conversation else None
        labelled = any(call.label for call in result.calls)
        calls = deliverable(request, result.calls) if request and not labelled else result.calls
        prompt = list(_history(replay, turn))
        chosen, rejected = _message(calls, labelled=labelled), _as_written(replay, turn, labelled=labelled)
        if not any(message["role"] == "user" for message in prompt):
            faulty = rejected["content"] or "\n".join(map(show_call, result.parsed))
            prompt.append({"role": "user", "content": f"Correct these tool calls:\n{faulty}"})
        shared = {"tools": _tools(replay.catalog, calls), "format_version": FORMAT_VERSION}
        if not self.preference:
            return {"messages": [*prompt, chosen], **shared}
        return {"prompt": prompt, "chosen": [chosen], "rejected": [rejected], **shared}


def _history(replay: Replay, turn: Turn) -> Iterator[Message]:
    trace = replay.trace
    if not trace.is_conversation:
        if trace.request:
            yield {"role": "user", "content": trace.request}
        for earlier in replay.turns:
            if earlier is turn:
                return
            yield _message(earlier.result.parsed, labelled=any(step.label for step in earlier.result.parsed))
            yield from (_result(earlier, outcome) for outcome in earlier.returned.values())
        return
    turns = {earlier.event: earlier for earlier in replay.turns}
    latest = None
    for place, event in enumerate(trace.events[: turn.event]):
        if isinstance(event, Prompt):
            yield {"role": event.role, "content": event.text}
        elif isinstance(event, Reply):
            latest = turns[place]
            native = any(step.id for step in latest.result.parsed) or not text_of(event.parts)
            yield (_message(latest.result.parsed) if native else {"role": "assistant"}) | {
                "content": text_of(event.parts)
            }
        elif latest:
            yield _result(latest, event)


def _result(turn: Turn, outcome: Returned) -> Message:
    steps = (turn.result.parsed[step] for step, known in turn.returned.items() if known is outcome)
    name = next((step.name for step in steps), outcome.tool or "")
    return {"role": "tool", "name": name, "content": as_text(outcome.value)}


def _message(steps: Sequence[Step], *, labelled: bool = False) -> Message:
    """Tool calls have no place for labels, so a labelled sequence is text, in NESTFUL's form."""
    if labelled:
        calls = [step.model_dump(include={"name", "arguments", "label"}, exclude_none=True) for step in steps]
        return {"role": "assistant", "content": json.dumps(calls, ensure_ascii=False)}
    calls = [{"type": "function", "function": {"name": step.name, "arguments": step.arguments}} for step in steps]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _as_written(replay: Replay, turn: Turn, *, labelled: bool) -> Message:
    """In the repair's form, so that the pair differs only in the mistake; unless the form was the mistake."""
    slips = [edit for edit in turn.result.edits if edit.kind == "parse"]
    if slips and replay.mode != "recorded":
        reply = replay.trace.events[turn.event]
        parts = reply.parts if isinstance(reply, Reply) else []
        return {"role": "assistant", "content": text_of(parts) or as_text(parts[0] if len(parts) == 1 else parts)}
    return _message(turn.result.parsed, labelled=labelled)


def _tools(catalog: Catalog, calls: Sequence[Step]) -> list[Json]:
    """Of a large catalog, the called tools and enough others to choose among."""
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
