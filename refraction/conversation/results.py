"""What a tool returned, and whether the call failed."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from refraction.conversation.failures import is_refusal, may_say_failure, says_failure
from refraction.conversation.unwrapping import decoded, holds_media, unwrapped
from refraction.model.lazy import cached_property
from refraction.model.values import Json
from refraction.providers import PROVIDERS, declared
from refraction.providers.fields import Fields, fields_of, text_at

_ID_KEYS, _NAME_KEYS = declared("result_id_keys"), declared("result_name_keys")
_VALUE_KEYS = declared("result_keys")
_ERROR_FLAGS = declared("error_flags")
_ERROR_STATES: list[tuple[str, Any]] = [state for provider in PROVIDERS.values() for state in provider.error_states]
_ERROR_STATES += [(flag, True) for flag in _ERROR_FLAGS]
_UNREAD = "(a result that could not be read)"


class Returned:
    """It reads its message only when it is asked, since most results of a history are never looked at."""

    def __init__(self, holder: Fields) -> None:
        self._holder = holder

    @property
    def id(self) -> str | None:
        usual = self._holder.get("tool_call_id")  # tried first, for speed
        return usual if type(usual) is str else _first_text(self._holder, _ID_KEYS)

    @property
    def tool(self) -> str | None:
        return _first_text(self._holder, _NAME_KEYS)

    @property
    def text(self) -> str:
        """All of it, to search in."""
        content = self._holder.get("content")
        return content if isinstance(content, str) else self._as_text

    @cached_property
    def value(self) -> Json:
        """JSON in a text is decoded."""
        return decoded(self._content)

    @cached_property
    def failed(self) -> bool:
        holder, given = self._holder, self._given
        if any(holder[key] == state for key, state in _ERROR_STATES if key in holder):
            return True
        if isinstance(given, str):
            # Most results are JSON objects, and to decode them all would cost more than the rest of a check.
            is_plain_object = given.startswith('{"') and not may_say_failure(given)
            return not is_plain_object and (says_failure(self.value) or _is_flagged(self.value))
        return _is_flagged(given) or says_failure(self.value)

    @property
    def is_refusal(self) -> bool:
        """Whether it is Refraction's own answer to a call that it blocked."""
        value = self.value if " was not run" in self.text else None
        said = value.get("error") if isinstance(value, dict) else value
        return isinstance(said, str) and is_refusal(said)

    @property
    def has_media(self) -> bool:
        if isinstance(self._holder.get("content"), str):
            return False
        return holds_media(self._content) or _UNREAD in self.text

    @property
    def _given(self) -> Any:
        for key in _VALUE_KEYS:
            if (value := self._holder.get(key)) is not None:
                return value
        return None

    @cached_property
    def _content(self) -> Json:
        if isinstance(self._given, str):
            return self._given
        try:
            content = to_jsonable_python(self._given, fallback=str, bytes_mode="base64")
            return unwrapped(content, is_response="response" in self._holder)
        except (ValueError, RecursionError):
            return _UNREAD

    @cached_property
    def _as_text(self) -> str:
        content = self._content
        return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def returned(content: Any, call_id: str | None = None, *, failed: bool = False) -> Returned:
    return Returned({"content": content, "tool_call_id": call_id, "is_error": failed})


def _is_flagged(result: Any) -> bool:
    """As MCP and Vercel's SDK mark the result itself."""
    fields = fields_of(result)
    is_typed = text_at(fields, "type").startswith(("error-", "execution-denied"))
    return is_typed or any(fields.get(flag) is True for flag in _ERROR_FLAGS)


def _first_text(fields: Fields, keys: Mapping[str, Any]) -> str | None:
    for key in keys:
        if (value := fields.get(key)) and isinstance(value, str):
            return value
    return None
