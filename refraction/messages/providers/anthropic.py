"""Anthropic's Messages API."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from refraction.messages import parts
from refraction.messages.api import Api, SchemalessCall, Wishes, placed, set_apart, swapped
from refraction.messages.events import Event, Gap, ToolChange
from refraction.messages.fields import Fields, as_object, fields_of, items_of, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, SpecKeys, endings, instructions, with_stop_reason
from refraction.messages.streams.messages import MessagesStream, is_call, retexted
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
"""The signature of such a block holds only while everything before it stays as it was."""
_HOSTED = ("server_tool_use", "mcp_tool_use")
_OF_THE_MODEL = ("text", "tool_use")
_UNANSWERED = re.compile(r"without `tool_result` blocks immediately after: ([\w, -]+)")


class Anthropic(Api):
    name = "anthropic"
    spec_keys = SpecKeys(
        inputs=("input_schema",), others=("cache_control", "defer_loading", "allowed_callers", "input_examples")
    )
    keys = {"stop_reason": Holds.STOP_REASON}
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
        """Only Anthropic's messages have both types. Those of the Responses API hold `output_text`."""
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

    def claims(self, path: str, headers: Iterable[bytes]) -> bool:
        return b"anthropic-version" in headers

    def wishes(self, request: Json) -> Wishes:
        choice = as_object(request.get("tool_choice"))
        has_format = as_object(request.get("output_config")).get("format") or request.get("output_format")
        is_thread = bool(request.get("thread"))
        return Wishes(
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
        return [block for block in objects(choice["content"]) if is_call(block)]

    def essence(self, choice: Json) -> Json:
        """A summary of earlier turns may tell of calls, and a block that was cut off is not for the client to run."""
        blocks = choice["content"]
        if "incomplete_content" in choice or any(text_at(block, "type") == "compaction" for block in blocks):
            blocks = [{"type": "compaction"} if text_at(one, "type") == "compaction" else one for one in blocks]
            return without(choice, "incomplete_content") | {"content": blocks}
        return choice

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        named = ((call, text_at(call, "toolset_name"), text_at(call, "name")) for call in self.calls(choice))
        return [SchemalessCall(call, (name, toolset, f"{toolset}.{name}")) for call, toolset, name in named if toolset]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        return choice | {"content": swapped(choice["content"], call.node, self.new_call(call.node.get("id"), name, {}))}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        declined, served = _at_fallback([retexted(block, texts) for block in objects(choice["content"])])
        left = (text_at(block, "text") for block in (*declined, *served))
        told = {"type": "text", "text": set_apart(notice, left)} if notice else None
        # A client runs no call from before a fallback, so each call stays on its side.
        void = {block.get("id") for block in declined if is_call(block)}
        live = [call for call in calls if call.get("id") not in void]
        content = placed(declined, [*map(is_call, declined)], [call for call in calls if call.get("id") in void], None)
        content += placed(served, [*map(is_call, served)], live, told)
        if not is_finished:
            return choice | {"content": content}
        reason = "tool_use" if live else "end_turn"
        stop: Json = {"stop_reason": reason} | ({"stop_sequence": None} if choice.get("stop_sequence") else {})
        if choice.get("stop_details") and reason != choice.get("stop_reason"):
            stop["stop_details"] = {"type": reason}
        return choice | {"content": content} | stop

    def is_awaited(self, call: Json) -> bool:
        return bool(text_at(call, "caller", "tool_id"))

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        written = [objects(attempt["content"]) for attempt in attempts]
        # What the provider ran in a hidden attempt has happened, and a later block may be its result.
        earlier = [block for blocks in written[:-1] for block in blocks if block.get("type") not in _OF_THE_MODEL]
        blocks = [*earlier, *objects(choice["content"])]
        intact = len([*takewhile(lambda pair: pair[0] == pair[1], zip(blocks, written[0], strict=False))])
        blocks[intact:] = [block for block in blocks[intact:] if block.get("type") not in _THINKING]
        if choice.get("stop_reason") != "pause_turn" and not any(map(is_call, _at_fallback(blocks)[1])):
            blocks += _abandoned(blocks, [block for some in written for block in some])
        containers = [attempt["container"] for attempt in attempts if attempt.get("container")]
        return choice | {"content": blocks} | ({"container": containers[-1]} if containers else {})

    def completed(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        if not (named := _UNANSWERED.search(refusal)):
            return None
        results = [_error_block(call_id, error) for call_id in re.findall(r"[\w-]+", named[1])]
        first, *rest = objects(request.get("messages")) or [{}]
        said = [{"type": "text", "text": text}] if isinstance(text := first.get("content"), str) else objects(text)
        if first.get("role") != "user" or any(result in said for result in results):
            return None
        return request | {"messages": [first | {"content": [*results, *said]}, *rest]}

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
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

    def stream(self) -> MessagesStream:
        return MessagesStream()


ANTHROPIC = Anthropic()


def _error_block(call_id: Json, error: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": error, "is_error": True}


def _at_fallback(blocks: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """The blocks of the models that declined to go on, and those of the one that took over."""
    present = objects([*blocks])
    end = max((place + 1 for place, block in enumerate(present) if block.get("type") == "fallback"), default=0)
    return present[:end], present[end:]


def _without_result(blocks: Sequence[Json], reply: Sequence[Json]) -> list[Json]:
    """Those of the blocks that call one of the provider's own tools, and have no result in the reply."""
    answered = {text_at(block, "tool_use_id") for block in reply}
    return [block for block in blocks if block.get("type") in _HOSTED and text_at(block, "id") not in answered]


def _abandoned(blocks: Sequence[Json], written: Sequence[Json]) -> Iterator[Json]:
    """An error result for each of the provider's own calls that waited for a call which the client will not get."""
    if not any(map(is_call, written)):
        return
    programs = {text_at(block, "caller", "tool_id") for block in written if is_call(block)} - {""}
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
    """A summary of earlier turns, which lists their changes of tools."""
    if "content" not in part.fields and "tool_changes" not in part.fields:
        return None
    return [Gap("turns"), *_tool_changes(items_of(part.fields.get("tool_changes")))]


def _tool_changes(blocks: Iterable[Any]) -> list[Event]:
    """A reference to an MCP tool changes nothing for us, since the provider runs those."""
    changes: list[Event] = []
    for block in map(fields_of, blocks):
        tool = fields_of(block.get("tool"))
        if tool.get("definition"):
            changes.append(ToolChange(defined=(tool["definition"],)))
        elif tool.get("type") == "tool_reference":
            named = ((None, text_at(tool, "name")),)
            changes.append(ToolChange(removed=named) if block.get("type") == "tool_removal" else ToolChange((), named))
    return changes
