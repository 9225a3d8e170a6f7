"""The text of a call's arguments as it was streamed.

LangChain completes `{"path": "/data/tm` into a valid call, trims what it cannot parse, and then drops the text.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from refraction.integrations.extras import needs_extra

with needs_extra("langchain"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage
    from langchain_core.tracers.context import register_configure_hook


class StreamedArguments(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._by_id: dict[str | None, list[str]] = {}
        self._open: dict[tuple[UUID, Any], tuple[str | None, list[str]]] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            key, call_id = (run_id, piece.get("index")), piece.get("id")
            if call_id and (key not in self._open or self._open[key][0] != call_id):
                self._by_id[call_id] = []
                self._open[key] = call_id, self._by_id[call_id]
            if key in self._open:
                self._open[key][1].append(piece.get("args") or "")

    def restored(self, message: AIMessage) -> AIMessage:
        """The message with each call that was not whole JSON among the invalid ones, as it was written."""
        texts = {call_id: text for call_id, pieces in self._by_id.items() if not _is_whole(text := "".join(pieces))}
        broken = [call for call in message.tool_calls if call["id"] in texts]
        if not broken:
            return message
        invalid = [{**call, "args": texts[call["id"]], "error": None, "type": "invalid_tool_call"} for call in broken]
        update = {
            "tool_calls": [call for call in message.tool_calls if call["id"] not in texts],
            "invalid_tool_calls": [*message.invalid_tool_calls, *invalid],
        }
        return message.model_copy(update=update)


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


def _is_whole(text: str) -> bool:
    try:
        json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
