"""The events of Anthropic's Messages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from refraction.messages.fields import as_object, objects, without
from refraction.messages.streams.blocks import BlockStream
from refraction.messages.streams.stream import FAILS, HELD, LOUD, OPENS, QUIET, Final, Role, Seen, remainder
from refraction.model.values import Json

_GROWN = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


def is_call(block: Json) -> bool:
    return bool(block.get("type") == "tool_use")


def retexted(block: Json, texts: Mapping[str, str]) -> Json:
    if block.get("type") != "text" or block.get("text") not in texts:
        return block
    return block | {"text": text} if (text := texts[block["text"]]) else None


class MessagesStream(BlockStream):
    index_key = "index"
    blocks_key = "content"
    frame_types = ("message_start", "message_delta", "message_stop", "ping")
    is_call = staticmethod(is_call)
    retexted = staticmethod(retexted)

    def __init__(self) -> None:
        super().__init__()
        self._frames: dict[str, Json] = {}
        self._starts: dict[int, Json] = {}
        self._deltas: dict[int, list[Json]] = {}
        self._shown: dict[int, list[str]] = {}
        self._usage: dict[str, Json] = {}

    @property
    def is_recognised(self) -> bool:
        return "message_start" in self._frames

    def is_text(self, block: Json) -> bool:
        return bool(block.get("type") == "text")

    def take(self, event: Json) -> Seen:
        kind = event.get("type")
        if kind == "content_block_delta":
            index, delta = event["index"], event["delta"]
            self._deltas[index].append(delta)
            if is_call(self._starts[index]):
                return HELD
            if delta.get("type") == "text_delta":
                return Seen(Role.LOUD if delta["text"] else Role.OPENS, ((index, delta["text"]),))
            return QUIET if delta.get("type") == "signature_delta" else LOUD
        if kind == "content_block_start":
            return self._start(event["index"], event["content_block"])
        if kind == "content_block_stop":
            if event.get("incomplete"):  # it is left out of the reply, and the next block takes its index
                del self._deltas[event["index"]]
                self.is_irregular |= is_call(self._starts.pop(event["index"]))  # an older client would run it
            return Seen(Role.QUIET, ((event["index"], None),))
        if kind not in self.frame_types:
            return FAILS if kind == "error" else LOUD
        self._frames[kind] = event
        usage = as_object(event["message"].get("usage") if kind == "message_start" else event.get("usage"))
        self._usage |= {key: value for key, value in usage.items() if value is not None}
        if kind == "message_start":
            given = [self._start(*block) for block in enumerate(objects(event["message"].get("content")))]
            return HELD if given else OPENS
        self.is_over |= kind == "message_stop"
        self.is_whole |= self.is_over or bool(as_object(event.get("delta")).get("stop_reason"))
        return QUIET if kind == "ping" else HELD

    def _start(self, index: int, block: Json) -> Seen:
        if index in self._starts:
            raise ValueError("two blocks have one index")
        self._starts[index], self._deltas[index] = block, []
        if is_call(block):
            return HELD
        if block.get("type") == "text" and block.get("text"):
            return Seen(Role.LOUD, ((index, block["text"]),))
        return OPENS if block.get("type") in ("text", "thinking", "redacted_thinking") else LOUD

    def blocks(self) -> dict[int, Json]:
        return {index: _grown(start, self._deltas[index]) for index, start in self._starts.items()}

    def reply(self) -> Json:
        message = self._frames["message_start"]["message"]
        delta = as_object(self._frames.get("message_delta")).get("delta") or {}
        return (
            message | delta | {"content": [block for _, block in sorted(self.blocks().items())], "usage": self._usage}
        )

    def sent(self, event: Json) -> None:
        kind = event.get("type")
        self._has_begun |= kind == "message_start"
        if kind == "content_block_start":
            self._begun.add(event["index"])
            self._shown[event["index"]] = [event["content_block"].get("text") or ""]
        elif kind == "content_block_delta" and event["delta"].get("type") == "text_delta":
            self._shown[event["index"]].append(event["delta"]["text"])
        elif kind == "content_block_stop" and event.get("incomplete"):
            self._begun.discard(event["index"])
        elif kind == "content_block_stop":
            self._ended.add(event["index"])

    def length_of_text(self, event: Json) -> int:
        return len((event.get("delta") or event["content_block"])["text"])

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        key = "delta" if "delta" in event else "content_block"
        text = event[key]["text"]
        return event | {key: event[key] | {"text": text[:length]}}, _delta(event["index"], "text_delta", text[length:])

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        for stop in [event for event in unsent if event.get("incomplete") and event["index"] in self._begun][:1]:
            self.sent(stop)
            yield stop
        finals = [final._replace(unsent=_of_whole_blocks(final.unsent)) for final in finals]
        yield from super().ending(_of_whole_blocks(unsent), finals, usage)

    def _opening(self, final: Final) -> Iterator[Json]:
        frames = final.source._frames if isinstance(final.source, MessagesStream) else self._frames
        start = frames["message_start"]
        yield start | {"message": start["message"] | {"content": [], "stop_reason": None}}

    def _closed(self, index: int, block: Json) -> tuple[Json, list[Json]]:
        text = remainder(block["text"] if block else "", "".join(self._shown[index]))
        return block, [*([_delta(index, "text_delta", text)] if text else ()), _stop(index)]

    def _written(self, index: int, block: Json) -> Iterator[Json]:
        deltas = []
        if "input" in block:
            deltas, block = [_delta(index, "input_json_delta", json.dumps(block["input"]))], block | {"input": {}}
        elif block.get("type") == "text":
            deltas, block = [_delta(index, "text_delta", block["text"])], block | {"text": ""}
        elif block.get("type") == "thinking":
            deltas = [_delta(index, f"{key}_delta", block.get(key) or "") for key in ("thinking", "signature")]
            block = block | {"thinking": "", "signature": ""}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from (*deltas, _stop(index))

    def _closing(self, final: Final, blocks: list[Json], usage: Json) -> Iterator[Json]:
        frames = final.source._frames if isinstance(final.source, MessagesStream) else {}
        event = frames.get("message_delta") or {"type": "message_delta", "delta": {}}
        stop = {key: final.choice.get(key) for key in ("stop_reason", "stop_sequence")}
        stop |= {key: final.choice[key] for key in ("stop_details", "container") if key in final.choice}
        yield event | {"delta": event["delta"] | stop, "usage": {"output_tokens": 0} | as_object(usage)}
        yield frames.get("message_stop") or {"type": "message_stop"}


def _delta(index: int, kind: str, text: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, _GROWN.get(kind, "signature"): text}}


def _stop(index: int) -> Json:
    return {"type": "content_block_stop", "index": index}


def _of_whole_blocks(events: Sequence[Json]) -> list[Json]:
    """The events without those of the blocks that ended incomplete."""
    ends = {event["index"]: place for place, event in enumerate(events) if event.get("incomplete")}
    return [event for place, event in enumerate(events) if place > ends.get(event.get("index"), -1)]


def _grown(start: Json, deltas: list[Json]) -> Json:
    block = dict(start)
    for kind, key in _GROWN.items():
        if text := "".join([delta.get(key) or "" for delta in deltas if delta.get("type") == kind]):
            block[key] = (block.get(key) or "") + text
    for delta in deltas:
        if delta.get("type") == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta.get("citation")]
        elif delta.get("type") not in _GROWN:
            block |= without(delta, "type")
    if written := block.pop("partial_json", ""):
        block["input"] = written  # for the parser to mend, or to refuse
        with suppress(ValueError, RecursionError):
            block["input"] = json.loads(written, object_pairs_hook=_without_repeats)
    return block


def _without_repeats(pairs: list[tuple[str, Json]]) -> Json:
    if len(read := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return read
