"""What a tool returned, and whether the call failed."""

import json
from contextlib import suppress
from typing import Any

from refraction.conversation.failures import is_refusal, may_say_failure, says_failure
from refraction.messages.fields import fields_of, text_at
from refraction.messages.results import ToolResult
from refraction.model.lazy import cached_property
from refraction.model.values import Json
from refraction.parser import read_literal


class Returned(ToolResult):
    """A tool's result, with what it says of the call."""

    @cached_property
    def value(self) -> Json:
        """JSON in a text is decoded."""
        return _decoded(self.content)

    @cached_property
    def failed(self) -> bool:
        if self.is_error:
            return True
        given = self.given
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


def returned(content: Any, call_id: str | None = None, *, failed: bool = False) -> Returned:
    return Returned.of(content, call_id, is_error=failed)


def _decoded(content: Json) -> Json:
    """The list or object in a text. Some frameworks pass on a function's result as Python prints it."""
    if isinstance(content, str) and content.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError, RecursionError):
            if content.startswith('"'):  # encoded twice
                return json.loads(json.loads(content))
            return read_literal(content) if content.startswith(("{'", "[{'")) else json.loads(content)
    return content


def _is_flagged(result: Any) -> bool:
    """As MCP and Vercel's SDK mark the result itself."""
    fields = fields_of(result)
    is_typed = text_at(fields, "type").startswith(("error-", "execution-denied"))
    return is_typed or fields.get("is_error") is True or fields.get("isError") is True
