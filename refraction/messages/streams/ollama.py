"""The lines of Ollama's chat. Each is a reply with a piece of the message, and each call comes whole."""

from collections.abc import Iterator, Sequence

from refraction.messages.fields import as_object, objects, text_at, without
from refraction.messages.streams.stream import FAILS, LOUD, Final, Role, Seen, Stream, remainder
from refraction.model.values import Json

_TEXTS = ("thinking", "content")
_ENVELOPE = ("model", "remote_model", "remote_host", "created_at")


class OllamaStream(Stream):
    def __init__(self) -> None:
        self._lines: list[Json] = []
        self._shown: list[Json] = []

    @property
    def is_recognised(self) -> bool:
        return bool(self._lines)

    def take(self, event: Json) -> Seen:
        if event.get("error"):
            return FAILS
        if _is_unknown(event):
            return LOUD
        self._lines.append(event)
        message = event.get("message") or {}
        texts = ((0, text),) if (text := message.get("content")) else ()
        self.is_whole = self.is_over = bool(event.get("done"))
        if self.is_over or message.get("tool_calls"):
            return Seen(Role.HELD, texts)
        return Seen(Role.LOUD if texts or message.get("thinking") or message.get("images") else Role.QUIET, texts)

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

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        """As Ollama does, it sends the calls in a line before the last."""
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

    def _rest_of(self, key: str, final: Final) -> str:
        text, shown = text_at(final.choice, "message", key), "".join(text_at(one, key) for one in self._shown)
        if final.source is not self:
            return f"\n\n{text}" if key == "content" and shown and text else text
        if key == "content" and final.notice and not text.startswith(shown):
            return f"\n\n{final.notice}"
        return remainder(text, shown)


def _is_unknown(event: Json) -> bool:
    return "message" not in event and "done" not in event


def _line(reply: Json, message: Json) -> Json:
    return {key: reply[key] for key in _ENVELOPE if key in reply} | {"message": message, "done": False}
