"""What a model says, written as each API would send it: whole, or as the events of a stream."""

import base64
import json
from dataclasses import dataclass
from typing import Any, NamedTuple


class Text(NamedTuple):
    text: str


class Thought(NamedTuple):
    text: str


class Call(NamedTuple):
    name: str
    arguments: Any
    """A dict, or the very text."""
    id: str = "call_1"

    @property
    def written(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    parts: list
    is_cut: bool = False
    id: str = "reply_1"
    piece: int = 3
    """Characters in a delta."""

    def pieces(self, text):
        return [text[start : start + self.piece] for start in range(0, len(text), self.piece)]

    def of(self, kind):
        return [part for part in self.parts if isinstance(part, kind)]


def says(*parts, **options):
    return Reply([Text(part) if isinstance(part, str) else part for part in parts], **options)


def frame(event, *, named=True):
    """With spaces, so that an event which was written again is told from one that passed."""
    name = f"event: {event['type']}\n" if named else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


class Wire:
    path: str
    history_key = "messages"
    media_type = "text/event-stream"

    def path_for(self, streams):
        return self.path

    def is_streamed(self, request):
        return request.json.get("stream")

    def framed(self, event):
        return frame(event)


class Chat(Wire):
    path = "/v1/chat/completions"

    def framed(self, event):
        return frame(event, named=False)

    def whole(self, *replies):
        choices = []
        for index, reply in enumerate(replies):
            message = {"role": "assistant", "content": "".join(part.text for part in reply.of(Text)) or None}
            for part in reply.of(Thought):
                message["reasoning_content"] = part.text
            if calls := reply.of(Call):
                message["tool_calls"] = [self._call(call, call.written) for call in calls]
            choices.append({"index": index, "message": message, "finish_reason": self._stop(reply)})
        return self._envelope(replies[0], "chat.completion", choices) | {"usage": self.usage}

    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}  # noqa: RUF012

    def events(self, *replies):
        lanes = [[*self._choices(reply, index)] for index, reply in enumerate(replies)]
        choices = (lane[place] for place in range(max(map(len, lanes))) for lane in lanes if place < len(lane))
        chunks = [self._envelope(replies[0], "chat.completion.chunk", [choice]) for choice in choices]
        chunks.append(self._envelope(replies[0], "chat.completion.chunk", []) | {"usage": self.usage})
        return [*(frame(chunk, named=False) for chunk in chunks), b"data: [DONE]\n\n"]

    def _choices(self, reply, index):
        deltas = [{"role": "assistant", "content": None}]
        for part in reply.parts:
            if isinstance(part, Call):
                place = {"index": reply.of(Call).index(part)}
                deltas.append({"tool_calls": [place | self._call(part, "")]})
                deltas += [
                    {"tool_calls": [place | {"function": {"arguments": one}}]} for one in reply.pieces(part.written)
                ]
            else:
                key = "content" if isinstance(part, Text) else "reasoning_content"
                deltas += [{key: piece} for piece in reply.pieces(part.text)]
        yield from ({"index": index, "delta": delta, "finish_reason": None} for delta in deltas)
        yield {"index": index, "delta": {}, "finish_reason": self._stop(reply)}

    def _call(self, call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}, "novel": 1}

    def _stop(self, reply):
        return "length" if reply.is_cut else "tool_calls" if reply.of(Call) else "stop"

    def _envelope(self, reply, kind, choices):
        return {"id": reply.id, "object": kind, "created": 1, "model": "m", "choices": choices, "novel": 1}


class Responses(Wire):
    path = "/v1/responses"
    history_key = "input"

    def whole(self, reply):
        output = [self._item(reply, place, part) for place, part in enumerate(reply.parts)]
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        status = "incomplete" if reply.is_cut else "completed"
        return self._envelope(reply) | {"status": status, "output": output, "usage": usage}

    def events(self, reply):
        whole = self.whole(reply)
        events = [
            {"type": f"response.{kind}", "response": self._envelope(reply)} for kind in ("created", "in_progress")
        ]
        for index, (part, item) in enumerate(zip(reply.parts, whole["output"], strict=True)):
            empty = {Call: {"arguments": ""}, Text: {"content": []}, Thought: {"summary": []}}[type(part)]
            events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
            place = {"item_id": item["id"], "output_index": index}
            events += [place | event for event in self._inside(reply, part, item)]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return [frame(event | {"sequence_number": number}) for number, event in enumerate(events)]

    def _inside(self, reply, part, item):
        if isinstance(part, Call):
            kind = "response.function_call_arguments"
            yield from ({"type": f"{kind}.delta", "delta": piece} for piece in reply.pieces(part.written))
            yield {"type": f"{kind}.done", "name": part.name, "arguments": part.written}
        elif isinstance(part, Thought):
            kind, place = "response.reasoning_summary", {"summary_index": 0}
            yield place | {"type": f"{kind}_part.added", "part": {"type": "summary_text", "text": ""}}
            yield from (place | {"type": f"{kind}_text.delta", "delta": piece} for piece in reply.pieces(part.text))
            yield place | {"type": f"{kind}_part.done", "part": item["summary"][0]}
        else:
            place, (content,) = {"content_index": 0}, item["content"]
            yield place | {"type": "response.content_part.added", "part": content | {"text": ""}}
            for piece in reply.pieces(part.text):
                yield place | {"type": "response.output_text.delta", "delta": piece, "logprobs": []}
            yield place | {"type": "response.output_text.done", "text": part.text, "logprobs": []}
            yield place | {"type": "response.content_part.done", "part": content}

    def _item(self, reply, place, part):
        item = {"id": f"item_{place}", "novel": 1}
        if isinstance(part, Call):
            call = {"call_id": part.id, "name": part.name, "arguments": part.written}
            return item | {"type": "function_call", "status": "completed", **call}
        if isinstance(part, Thought):
            summary = [{"type": "summary_text", "text": part.text}]
            return item | {"type": "reasoning", "summary": summary, "encrypted_content": f"signed:{part.text}"}
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        return item | {"type": "message", "role": "assistant", "status": "completed", "content": content}

    def _envelope(self, reply):
        fixed = {"object": "response", "created_at": 1, "model": "m", "status": "in_progress", "novel": 1}
        return {"id": reply.id, **fixed, "output": []}


class Messages(Wire):
    path = "/v1/messages"

    def whole(self, reply):
        stop = "max_tokens" if reply.is_cut else "tool_use" if reply.of(Call) else "end_turn"
        return self._envelope(reply, 5) | {"content": [*map(self._block, reply.parts)], "stop_reason": stop}

    def events(self, reply):
        events = [{"type": "message_start", "message": self._envelope(reply, 1)}, {"type": "ping"}]
        for index, part in enumerate(reply.parts):
            block = self._block(part)
            if isinstance(part, Call):
                block["input"] = {}
                deltas = [{"type": "input_json_delta", "partial_json": one} for one in reply.pieces(part.written)]
            else:
                key = block["type"]
                deltas = [{"type": f"{key}_delta", key: piece} for piece in reply.pieces(part.text)]
                deltas += [{"type": "signature_delta", "signature": block["signature"]}] if key == "thinking" else []
                block |= dict.fromkeys(block.keys() & {key, "signature"}, "")
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": self.whole(reply)["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}, {"type": "message_stop"}]
        return [*map(frame, events)]

    def _block(self, part):
        if isinstance(part, Call):
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments, "novel": 1}
        if isinstance(part, Thought):
            return {"type": "thinking", "thinking": part.text, "signature": f"signed:{part.text}"}
        return {"type": "text", "text": part.text}

    def _envelope(self, reply, tokens):
        fixed = {"type": "message", "role": "assistant", "model": "m", "content": [], "novel": 1}
        usage = {"input_tokens": 10, "output_tokens": tokens}
        return {"id": reply.id, **fixed, "stop_reason": None, "stop_sequence": None, "usage": usage}


class Ollama(Wire):
    path = "/api/chat"
    media_type = "application/x-ndjson"

    def is_streamed(self, request):
        return request.json.get("stream", True)

    def framed(self, event):
        return f"{json.dumps(event, ensure_ascii=False)}\n".encode()

    def whole(self, reply):
        message = {"content": "".join(part.text for part in reply.of(Text))}
        for part in reply.of(Thought):
            message["thinking"] = part.text
        calls = [self._call(reply, call) for call in reply.of(Call)]
        return self._last(reply, message | ({"tool_calls": calls} if calls else {}))

    def events(self, reply):
        messages = []
        for part in reply.parts:
            if isinstance(part, Call):
                messages.append({"tool_calls": [self._call(reply, part)]})
            else:
                key = "content" if isinstance(part, Text) else "thinking"
                messages += [{key: piece} for piece in reply.pieces(part.text)]
        return [*map(self.framed, [*map(self._line, messages), self._last(reply, {})])]

    def _call(self, reply, call):
        function = {"index": reply.of(Call).index(call), "name": call.name, "arguments": call.arguments}
        return ({"id": call.id} if call.id else {}) | {"function": function, "novel": 1}

    def _line(self, message):
        fixed = {"model": "m", "created_at": "2026-01-01T00:00:00Z", "done": False}
        return fixed | {"message": {"role": "assistant", "content": ""} | message}

    def _last(self, reply, message):
        usage = {"total_duration": 900, "prompt_eval_count": 10, "eval_count": 5}
        return self._line(message) | {"done": True, "done_reason": "length" if reply.is_cut else "stop"} | usage


class Gemini(Wire):
    """It signs the first call of a reply, or else its last text."""

    path = "/v1beta/models/m:generateContent"
    array_path = "/v1beta/models/m:streamGenerateContent"
    history_key = "contents"
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}  # noqa: RUF012

    def path_for(self, streams):
        return f"{self.array_path}?alt=sse" if streams else self.path

    def is_streamed(self, request):
        return ":streamGenerateContent" in request.path

    def framed(self, event):
        return frame(event, named=False)

    def signature(self, reply):
        return base64.urlsafe_b64encode(f"signed:{reply.id}".encode()).decode()

    def whole(self, *replies):
        candidates = [
            self._candidate(index, self._parts(reply)) | self._stop(reply) for index, reply in enumerate(replies)
        ]
        return self._response(replies[0], candidates) | {"usageMetadata": self.usage}

    def chunks(self, *replies):
        chunks = []
        for index, reply in enumerate(replies):
            parts = []
            for part in self._parts(reply):
                unsigned = {key: value for key, value in part.items() if key != "thoughtSignature"}
                parts += [unsigned | {"text": one} for one in reply.pieces(part["text"])] if "text" in part else [part]
            last = {"text": ""} | ({} if reply.of(Call) else {"thoughtSignature": self.signature(reply)})
            candidates = [self._candidate(index, [part]) for part in (*parts, last)]
            candidates[-1] |= self._stop(reply)
            chunks += [self._response(replies[0], [candidate]) for candidate in candidates]
        return [*chunks[:-1], chunks[-1] | {"usageMetadata": self.usage}]

    def events(self, *replies):
        return [*map(self.framed, self.chunks(*replies))]

    def _parts(self, reply):
        parts = []
        for part in reply.parts:
            if isinstance(part, Call):
                call = ({"id": part.id} if part.id else {}) | {"name": part.name, "args": part.arguments}
                parts.append({"functionCall": call, "partMetadata": {"novel": 1}})
            else:
                parts.append({"text": part.text} | ({"thought": True} if isinstance(part, Thought) else {}))
        for part in ([part for part in parts if "functionCall" in part] or parts[::-1])[:1]:
            part["thoughtSignature"] = self.signature(reply)
        return parts

    def _candidate(self, index, parts):
        return {"content": {"role": "model", "parts": parts}, "index": index}

    def _stop(self, reply):
        return {"finishReason": "MAX_TOKENS" if reply.is_cut else "STOP"}

    def _response(self, reply, candidates):
        return {"candidates": candidates, "modelVersion": "m", "responseId": reply.id}


WIRES = {"chat": Chat(), "responses": Responses(), "messages": Messages(), "ollama": Ollama(), "gemini": Gemini()}


def wire_at(path):
    route = path.partition("?")[0]
    if route.endswith((":generateContent", ":streamGenerateContent")):
        return WIRES["gemini"]
    return next(wire for wire in WIRES.values() if route.endswith(wire.path.removeprefix("/v1")))
