"""Anthropic's Messages API: its messages, requests and stream."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from refraction.messages import parts
from refraction.messages.api import (
    FAILURE,
    HELD,
    OPENING,
    SILENT,
    VISIBLE,
    Api,
    BlockStream,
    EventInfo,
    EventKind,
    FinalChoice,
    RequestOptions,
    SchemalessCall,
    as_new_paragraph,
    fill_call_slots,
    remainder,
    replace_part,
)
from refraction.messages.events import Event, Gap, ToolChange
from refraction.messages.fields import Fields, as_object, fields_of, items_of, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, SpecKeys, endings, instructions, with_stop_reason
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_THINKING = ("thinking", "redacted_thinking", "connector_text")
"""The signed blocks. A signature holds only while everything before its block stays as it was."""
_HOSTED = ("server_tool_use", "mcp_tool_use")
_MODEL_BLOCKS = ("text", "tool_use")
_UNANSWERED = lazy_pattern(r"without `tool_result` blocks immediately after: ([\w, -]+)")
_DELTA_KEYS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Anthropic(Api):
    name = "anthropic"
    spec_keys = SpecKeys(
        inputs=("input_schema",), others=("cache_control", "defer_loading", "allowed_callers", "input_examples")
    )
    keys = {"stop_reason": KeyKind.STOP_REASON}
    endings = endings(
        finished="end_turn stop_sequence",
        calling="tool_use",
        paused="pause_turn compaction",
        out_of_room="max_tokens model_context_window_exceeded",
        interrupted="refusal server_timeout",
        malformed="schema_enforcement_failed",
    )
    history_key = "messages"
    argument_key = "input"
    takes_object = answers_by_id = True
    route = "/messages"

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {
            "tool_use": self._call,
            "tool_result": parts.result,
            **dict.fromkeys(("thinking", "redacted_thinking"), parts.reasoning),
            **dict.fromkeys(_HOSTED, parts.opaque),
        }

    def context_parts(self) -> Mapping[str, PartReader]:
        changes = dict.fromkeys(("tool_addition", "tool_removal"), lambda part: _tool_changes([part.fields]))
        return {**changes, "compaction": _compaction}

    def _call(self, part: Part) -> Sequence[Event]:
        if part.fields.get("toolset_name"):  # the provider defines the tool, so the request has no schema for it
            return parts.opaque(part)
        return [parts.call_in(part, parts.find_form(part.fields, self.name, self.argument_key))]

    def recognises(self, message: Fields, speaker: str) -> bool:
        # The Responses API has the type `message` too, but its blocks are `output_text`.
        blocks = items_of(message.get("content")) if message.get("type") == "message" else ()
        opens_with_text = bool(blocks) and text_at(blocks[0], "type") == "text"
        return "content" in message and ("stop_reason" in message or opens_with_text)

    def opening(self, request: Fields) -> Iterable[Event]:
        is_stored = text_at(request, "thread", "previous_message_id")
        return [*instructions(request.get("system")), *([Gap("turns", may_add_tools=True)] if is_stored else ())]

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return with_stop_reason(super().add_calls(native, message, text, calls), message, "stop_reason", "tool_use")

    def error_reply(self, call: Blocked) -> Json:
        return _error_block(call.id, call.error)

    def is_own_client(self, path: str, headers: Iterable[bytes]) -> bool:
        return b"anthropic-version" in headers

    def options(self, request: Json) -> RequestOptions:
        choice = as_object(request.get("tool_choice"))
        has_format = as_object(request.get("output_config")).get("format") or request.get("output_format")
        is_thread = bool(request.get("thread"))
        return RequestOptions(
            reads_text=choice.get("type") != "none" and not has_format,
            needs_call=choice.get("type") in ("any", "tool") and request.get("max_tokens") != 0,  # 0 warms the cache
            only=frozenset({choice["name"]}) if isinstance(choice.get("name"), str) else None,
            one_call=choice.get("disable_parallel_tool_use") is True,
            is_stored=is_thread,
            is_chained=is_thread,
            previous=text_at(request, "thread", "previous_message_id"),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("content"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [block for block in objects(choice["content"]) if _is_call(block)]

    def trimmed(self, choice: Json) -> Json:
        """Leave out a summary of earlier turns, which may mention calls, and a block that was cut off."""
        blocks = choice["content"]
        if "incomplete_content" in choice or any(text_at(block, "type") == "compaction" for block in blocks):
            blocks = [{"type": "compaction"} if text_at(one, "type") == "compaction" else one for one in blocks]
            return without(choice, "incomplete_content") | {"content": blocks}
        return choice

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        named = ((call, text_at(call, "toolset_name"), text_at(call, "name")) for call in self.calls(choice))
        return [SchemalessCall(call, (name, toolset, f"{toolset}.{name}")) for call, toolset, name in named if toolset]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        return choice | {
            "content": replace_part(choice["content"], call.node, self.new_call(call.node.get("id"), name, {}))
        }

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        declined, served = _at_fallback([_with_new_texts(block, texts) for block in objects(choice["content"])])
        left = (text_at(block, "text") for block in (*declined, *served))
        told = {"type": "text", "text": as_new_paragraph(notice, left)} if notice else None
        # A client runs no call from before a fallback, so each call stays on its side.
        void = {block.get("id") for block in declined if _is_call(block)}
        live = [call for call in calls if call.get("id") not in void]
        content = fill_call_slots(
            declined, [*map(_is_call, declined)], [call for call in calls if call.get("id") in void], None
        )
        content += fill_call_slots(served, [*map(_is_call, served)], live, told)
        if not is_finished:
            return choice | {"content": content}
        reason = "tool_use" if live else "end_turn"
        stop: Json = {"stop_reason": reason} | ({"stop_sequence": None} if choice.get("stop_sequence") else {})
        if choice.get("stop_details") and reason != choice.get("stop_reason"):
            stop["stop_details"] = {"type": reason}
        return choice | {"content": content} | stop

    def is_from_program(self, call: Json) -> bool:
        return bool(text_at(call, "caller", "tool_id"))

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        written = [objects(attempt["content"]) for attempt in attempts]
        # What the provider ran in a hidden attempt has happened, and a later block may be its result.
        earlier = [block for blocks in written[:-1] for block in blocks if block.get("type") not in _MODEL_BLOCKS]
        blocks = [*earlier, *objects(choice["content"])]
        intact = len([*takewhile(lambda pair: pair[0] == pair[1], zip(blocks, written[0], strict=False))])
        blocks[intact:] = [block for block in blocks[intact:] if block.get("type") not in _THINKING]
        if choice.get("stop_reason") != "pause_turn" and not any(map(_is_call, _at_fallback(blocks)[1])):
            blocks += _abandoned_results(blocks, [block for some in written for block in some])
        containers = [attempt["container"] for attempt in attempts if attempt.get("container")]
        return choice | {"content": blocks} | ({"container": containers[-1]} if containers else {})

    def with_missing_pairs(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        if not (named := _UNANSWERED.search(refusal)):
            return None
        results = [_error_block(call_id, error) for call_id in re.findall(r"[\w-]+", named[1])]
        first, *rest = objects(request.get("messages")) or [{}]
        said = [{"type": "text", "text": text}] if isinstance(text := first.get("content"), str) else objects(text)
        if first.get("role") != "user" or any(result in said for result in results):
            return None
        return request | {"messages": [first | {"content": [*results, *said]}, *rest]}

    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        declined, served = _at_fallback(objects(choice["content"]))
        answered = zip(self.calls(choice), errors, strict=True)
        told = [_error_block(call.get("id"), error) for call, error in answered if call not in declined]
        if remark or not told:
            told.append({"type": "text", "text": remark or "\n".join(errors)})
        unfinished = _without_result(declined, objects(choice["content"]))
        kept = [one for one in declined if one.get("type") not in (*_THINKING, "tool_use") and one not in unfinished]
        # The API refuses a text block that is blank.
        said = [block for block in (*kept, *served) if "text" not in block or str(block["text"]).strip()]
        added = [*([{"role": "assistant", "content": said}] if said else ()), {"role": "user", "content": told}]
        # Each of these tokens is good only for the request that it came with.
        again = without(request, "fallback_credit_token") | {"messages": [*objects(request.get("messages")), *added]}
        if text_at(request, "resumption", "token"):
            again["resumption"] = without(request["resumption"], "token")
        if container := text_at(choice, "container", "id"):
            given = request.get("container")
            again["container"] = given | {"id": container} if isinstance(given, dict) else container
        return again

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def stream(self) -> "MessagesStream":
        return MessagesStream()


ANTHROPIC = Anthropic()


def _error_block(call_id: Json, error: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": error, "is_error": True}


def _at_fallback(blocks: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """Split the blocks into those of the models that declined to go on, and those of the one that took over."""
    present = objects([*blocks])
    end = max((place + 1 for place, block in enumerate(present) if block.get("type") == "fallback"), default=0)
    return present[:end], present[end:]


def _without_result(blocks: Sequence[Json], reply: Sequence[Json]) -> list[Json]:
    """Return the blocks that call one of the provider's own tools and have no result in the reply."""
    answered = {text_at(block, "tool_use_id") for block in reply}
    return [block for block in blocks if block.get("type") in _HOSTED and text_at(block, "id") not in answered]


def _abandoned_results(blocks: Sequence[Json], written: Sequence[Json]) -> Iterator[Json]:
    """Yield an error result for each hosted call that waited for a call which the client will not get."""
    if not any(map(_is_call, written)):
        return
    programs = {text_at(block, "caller", "tool_id") for block in written if _is_call(block)} - {""}
    of_earlier_turns = sorted(programs - {text_at(block, "id") for block in blocks})
    begun = [{"type": "server_tool_use", "id": one, "name": "code_execution"} for one in of_earlier_turns]
    for call in _without_result([*begun, *_at_fallback(blocks)[1]], blocks):
        if call["type"] == "mcp_tool_use":
            yield _error_block(call.get("id"), "It did not run.") | {"type": "mcp_tool_result"}
        else:
            kind = f"{text_at(call, 'name').partition('_tool_')[0]}_tool_result"
            content = {"type": f"{kind}_error", "error_code": "unavailable"}
            yield {"type": kind, "tool_use_id": call.get("id"), "content": content}


def _compaction(part: Part) -> list[Event] | None:
    """Read a summary of earlier turns, which also lists their changes of tools."""
    if "content" not in part.fields and "tool_changes" not in part.fields:
        return None
    return [Gap("turns"), *_tool_changes(items_of(part.fields.get("tool_changes")))]


def _tool_changes(blocks: Iterable[Any]) -> list[Event]:
    """Read the blocks that add or remove tools. MCP tools are skipped, because the provider runs those."""
    changes: list[Event] = []
    for block in map(fields_of, blocks):
        tool = fields_of(block.get("tool"))
        if tool.get("definition"):
            changes.append(ToolChange(defined=(tool["definition"],)))
        elif tool.get("type") == "tool_reference":
            named = ((None, text_at(tool, "name")),)
            changes.append(ToolChange(removed=named) if block.get("type") == "tool_removal" else ToolChange((), named))
    return changes


def _is_call(block: Json) -> bool:
    return bool(block.get("type") == "tool_use")


def _with_new_texts(block: Json, texts: Mapping[str, str]) -> Json:
    if block.get("type") != "text" or block.get("text") not in texts:
        return block
    return block | {"text": text} if (text := texts[block["text"]]) else None


# The stream


class MessagesStream(BlockStream):
    index_key = "index"
    blocks_key = "content"
    frame_types = ("message_start", "message_delta", "message_stop", "ping")
    is_call = staticmethod(_is_call)
    with_new_texts = staticmethod(_with_new_texts)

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

    def take(self, event: Json) -> EventInfo:
        kind = event.get("type")
        if kind == "content_block_delta":
            index, delta = event["index"], event["delta"]
            self._deltas[index].append(delta)
            if _is_call(self._starts[index]):
                return HELD
            if delta.get("type") == "text_delta":
                return EventInfo(EventKind.VISIBLE if delta["text"] else EventKind.OPENING, ((index, delta["text"]),))
            return SILENT if delta.get("type") == "signature_delta" else VISIBLE
        if kind == "content_block_start":
            return self._start(event["index"], event["content_block"])
        if kind == "content_block_stop":
            if event.get("incomplete"):  # it is left out of the reply, and the next block takes its index
                del self._deltas[event["index"]]
                self.is_irregular |= _is_call(self._starts.pop(event["index"]))  # an older client would run it
            return EventInfo(EventKind.SILENT, ((event["index"], None),))
        if kind not in self.frame_types:
            return FAILURE if kind == "error" else VISIBLE
        self._frames[kind] = event
        usage = as_object(event["message"].get("usage") if kind == "message_start" else event.get("usage"))
        self._usage |= {key: value for key, value in usage.items() if value is not None}
        if kind == "message_start":
            given = [self._start(*block) for block in enumerate(objects(event["message"].get("content")))]
            return HELD if given else OPENING
        self.is_over |= kind == "message_stop"
        self.is_whole |= self.is_over or bool(as_object(event.get("delta")).get("stop_reason"))
        return SILENT if kind == "ping" else HELD

    def _start(self, index: int, block: Json) -> EventInfo:
        if index in self._starts:
            raise ValueError("two blocks have one index")
        self._starts[index], self._deltas[index] = block, []
        if _is_call(block):
            return HELD
        if block.get("type") == "text" and block.get("text"):
            return EventInfo(EventKind.VISIBLE, ((index, block["text"]),))
        return OPENING if block.get("type") in ("text", "thinking", "redacted_thinking") else VISIBLE

    def blocks(self) -> dict[int, Json]:
        return {index: _assembled(start, self._deltas[index]) for index, start in self._starts.items()}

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

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        for stop in [event for event in unsent if event.get("incomplete") and event["index"] in self._begun][:1]:
            self.sent(stop)
            yield stop
        finals = [final._replace(unsent=_of_whole_blocks(final.unsent)) for final in finals]
        yield from super().ending(_of_whole_blocks(unsent), finals, usage)

    def _opening(self, final: FinalChoice) -> Iterator[Json]:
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

    def _closing(self, final: FinalChoice, blocks: list[Json], usage: Json) -> Iterator[Json]:
        frames = final.source._frames if isinstance(final.source, MessagesStream) else {}
        event = frames.get("message_delta") or {"type": "message_delta", "delta": {}}
        stop = {key: final.choice.get(key) for key in ("stop_reason", "stop_sequence")}
        stop |= {key: final.choice[key] for key in ("stop_details", "container") if key in final.choice}
        yield event | {"delta": event["delta"] | stop, "usage": {"output_tokens": 0} | as_object(usage)}
        yield frames.get("message_stop") or {"type": "message_stop"}


def _delta(index: int, kind: str, text: str) -> Json:
    return {
        "type": "content_block_delta",
        "index": index,
        "delta": {"type": kind, _DELTA_KEYS.get(kind, "signature"): text},
    }


def _stop(index: int) -> Json:
    return {"type": "content_block_stop", "index": index}


def _of_whole_blocks(events: Sequence[Json]) -> list[Json]:
    """Leave out the events of the blocks that ended incomplete."""
    ends = {event["index"]: place for place, event in enumerate(events) if event.get("incomplete")}
    return [event for place, event in enumerate(events) if place > ends.get(event.get("index"), -1)]


def _assembled(start: Json, deltas: list[Json]) -> Json:
    """Build a block from its start and its deltas."""
    block = dict(start)
    for kind, key in _DELTA_KEYS.items():
        if text := "".join([delta.get(key) or "" for delta in deltas if delta.get("type") == kind]):
            block[key] = (block.get(key) or "") + text
    for delta in deltas:
        if delta.get("type") == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta.get("citation")]
        elif delta.get("type") not in _DELTA_KEYS:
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
