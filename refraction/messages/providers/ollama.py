"""Ollama's own API: its messages, requests and stream.

Its calls are like those of Chat Completions, but the arguments are an object and there is usually no id.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.api import (
    FAILURE,
    VISIBLE,
    Api,
    EventInfo,
    EventKind,
    FinalChoice,
    RequestOptions,
    Stream,
    StreamFormat,
    remainder,
)
from refraction.messages.events import ToolCall
from refraction.messages.fields import Fields, as_object, field_at, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, extended
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

_OWN_ROUTE = lazy_pattern(r"/api/(?!v[0-9]).*")
_TEXTS = ("thinking", "content")
_ENVELOPE = ("model", "remote_model", "remote_host", "created_at")


class Ollama(Api):
    name = "ollama"
    keys = {"done_reason": KeyKind.STOP_REASON, "thinking": KeyKind.REASONING, "images": KeyKind.ATTACHMENTS}
    takes_object = takes_stray_keys = answers_by_id = True
    history_key = "messages"
    route = "/api/chat"
    keeps_ids = False  # its Python client drops them

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {"function": self._call}

    def _call(self, part: Part) -> list[ToolCall] | None:
        is_own = "type" not in part.fields and isinstance(field_at(part.fields, ("function", "arguments")), Mapping)
        return parts.held_call(part, self.name, "function") if is_own else None

    def recognises(self, message: Fields, speaker: str) -> bool:
        has_own_key = "images" in message or "thinking" in message
        return "done" in message or "done_reason" in message or (bool(speaker) and has_own_key)

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return ({"id": call_id} if call_id else {}) | {"function": {"name": name, "arguments": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, (*message, "tool_calls"), calls)

    def error_reply(self, call: Blocked) -> Json:
        return {**super().error_reply(call), "tool_name": call.name}

    def is_own_client(self, path: str, headers: Iterable[bytes]) -> bool:
        return bool(_OWN_ROUTE.fullmatch(path))

    def stream_format(self, path: str, query: str) -> StreamFormat:
        return StreamFormat.LINES

    def streams(self, path: str, request: Json) -> bool:
        return request.get("stream") is not False

    def with_new_id(self, call: Json, call_id: str) -> Json:
        return without(call, "id")

    def usage(self, reply: Json) -> Json:
        return {key: value for key, value in reply.items() if key.endswith(("_count", "_duration"))} or None

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | usage

    def output_tokens(self, choice: Json) -> int:
        return count if isinstance(count := choice.get("eval_count"), int) else 0

    def options(self, request: Json) -> RequestOptions:
        """Read `format`. Ollama has no tool choice."""
        return RequestOptions(reads_text=not request.get("format"))

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("message"), dict) else []

    def calls(self, choice: Json) -> list[Json]:
        return objects(choice["message"].get("tool_calls"))

    def trimmed(self, choice: Json) -> Json:
        return {"message": choice["message"], "done_reason": choice.get("done_reason")}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        text = text_at(choice, "message", "content")
        content = "\n\n".join(filter(None, (texts.get(text, text), notice)))
        listed = {"tool_calls": [_numbered(call, place) for place, call in enumerate(calls)]} if calls else {}
        return choice | {"message": without(choice["message"], "tool_calls") | {"content": content} | listed}

    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        results = [
            {"role": "tool", "tool_name": text_at(call, "function", "name"), "content": error}
            | ({"tool_call_id": call["id"]} if call.get("id") else {})
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        said, told = choice["message"] | {"role": "assistant"}, [{"role": "user", "content": remark}] if remark else []
        return request | {"messages": [*objects(request.get("messages")), said, *results, *told]}

    def error(self, status: int, message: str) -> Json:
        return {"error": message}

    def stream(self) -> "OllamaStream":
        return OllamaStream()


OLLAMA = Ollama()


def _numbered(call: Json, place: int) -> Json:
    """Give a call its index, by which some clients keep a reply's calls."""
    return call | {"function": as_object(call.get("function")) | {"index": place}}


# The stream


class OllamaStream(Stream):
    """Each line is a reply with a piece of the message. A call always comes whole."""

    def __init__(self) -> None:
        self._lines: list[Json] = []
        self._shown: list[Json] = []

    @property
    def is_recognised(self) -> bool:
        return bool(self._lines)

    def take(self, event: Json) -> EventInfo:
        if event.get("error"):
            return FAILURE
        if _is_unknown(event):
            return VISIBLE
        self._lines.append(event)
        message = event.get("message") or {}
        texts = ((0, text),) if (text := message.get("content")) else ()
        self.is_whole = self.is_over = bool(event.get("done"))
        if self.is_over or message.get("tool_calls"):
            return EventInfo(EventKind.HELD, texts)
        return EventInfo(
            EventKind.VISIBLE if texts or message.get("thinking") or message.get("images") else EventKind.SILENT, texts
        )

    def reply(self) -> Json:
        messages = [line.get("message") or {} for line in self._lines]
        texts = {key: text for key in _TEXTS if (text := "".join(one.get(key) or "" for one in messages))}
        calls = [call for message in messages for call in message.get("tool_calls") or ()]
        message = {"role": "assistant", "content": ""} | texts | ({"tool_calls": calls} if calls else {})
        return without(self._lines[-1], "logprobs") | {"message": message}

    def sent(self, event: Json) -> None:
        self._shown.append(event.get("message"))

    def length_of_text(self, event: Json) -> int:
        return len(event["message"]["content"])

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        message = event["message"]
        head = without(message, "tool_calls") | {"content": message["content"][:length]}
        tail = without(message, "thinking") | {"content": message["content"][length:]}
        return _line(event, head), event | {"message": tail}

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        """Send the calls in a line before the last, as Ollama does."""
        (final,) = finals
        yield from filter(_is_unknown, [*unsent, *(() if final.source is self else final.unsent)])
        reply, empty = final.choice, {"role": "assistant", "content": ""}
        for key in _TEXTS:
            if text := self._rest_of(key, final):
                yield _line(reply, empty | {key: text})
        if calls := reply["message"].get("tool_calls"):
            yield _line(reply, empty | {"tool_calls": calls})
        logprobs = [one for event in final.unsent for one in objects(event.get("logprobs"))]
        yield reply | as_object(usage) | {"message": empty} | ({"logprobs": logprobs} if logprobs else {})

    def _rest_of(self, key: str, final: FinalChoice) -> str:
        text, shown = text_at(final.choice, "message", key), "".join(text_at(one, key) for one in self._shown)
        if key == "content":
            return self._unshown_text(text, shown, final)
        return remainder(text, shown) if final.source is self else text


def _is_unknown(event: Json) -> bool:
    return "message" not in event and "done" not in event


def _line(reply: Json, message: Json) -> Json:
    return {key: reply[key] for key in _ENVELOPE if key in reply} | {"message": message, "done": False}
