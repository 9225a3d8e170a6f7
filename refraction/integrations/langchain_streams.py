"""The text of a call's arguments as it was streamed.

LangChain completes `{"path": "/data/tm` into a valid call, trims what it cannot parse, and then drops the text.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from refraction.integrations.extras import needs_extra

with needs_extra("langchain"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage
    from langchain_core.messages.tool import invalid_tool_call
    from langchain_core.tracers.context import register_configure_hook
    from langchain_core.utils.json import parse_partial_json


@dataclass(slots=True)
class _Streamed:
    id: str = ""
    pieces: list[str] = field(default_factory=list)


class StreamedArguments(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._calls: list[_Streamed] = []
        self._open: dict[tuple[UUID, Any], _Streamed] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            key, call_id = (run_id, piece.get("index")), piece.get("id") or ""
            if key not in self._open or (call_id and self._open[key].id not in ("", call_id)):
                self._open[key] = _Streamed()
                self._calls.append(self._open[key])
            self._open[key].id = call_id or self._open[key].id
            self._open[key].pieces.append(piece.get("args") or "")

    def restored(self, message: AIMessage) -> AIMessage:
        """The message with each call that was not whole JSON among the invalid ones, as it was written."""
        broken = [(one.id, text) for one in self._calls if not _is_whole(text := "".join(one.pieces))]
        if not broken:
            return message
        # Ids may be missing or shared, so a call is also known by what LangChain made of its text.
        completed = [(call_id, _completed(text)) for call_id, text in broken]
        valid, invalid = [], list(message.invalid_tool_calls)
        for call in message.tool_calls:
            if (known := (call["id"] or "", call["args"])) in completed:
                invalid.append(
                    invalid_tool_call(name=call["name"], id=call["id"], args=broken[completed.index(known)][1])
                )
            else:
                valid.append(call)
        return message.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})


_listener: ContextVar[StreamedArguments | None] = ContextVar("refraction_streamed_arguments", default=None)
register_configure_hook(_listener, inheritable=True)


@contextmanager
def streamed_arguments() -> Iterator[StreamedArguments]:
    """Listens to the models that are called inside it. It does not make them stream."""
    listener = StreamedArguments()
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)


def _completed(text: str) -> Any:
    try:
        return parse_partial_json(text)
    except (ValueError, RecursionError):
        return None


def _is_whole(text: str) -> bool:
    try:
        json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
