"""What a tool returned, and what that shows of how the call went."""

import json
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from refraction.history import causes
from refraction.history.failures import (
    is_error_object,
    is_refusal,
    may_say_failure,
    opens_as_error,
    says_failure,
    statement_of,
)
from refraction.history.printed import read_printed
from refraction.messages.events import Mark, ToolResult
from refraction.messages.fields import fields_of, text_at
from refraction.model.expressions import as_data
from refraction.model.lazy import cached_property
from refraction.model.values import Json, with_decimals
from refraction.parser import read_literal

Outcome: TypeAlias = Literal["done", "failed", "not_run", "unknown"]
"""A call `failed` only if it surely did nothing. Whatever else is not plainly `done` is `unknown`."""

_MAX_KEPT_ERROR = 2000


class Returned(ToolResult):
    """A tool's result, with what it says of the call."""

    @cached_property
    def value(self) -> Json:
        """JSON in a text is decoded."""
        return _decoded(self.content)

    @cached_property
    def data(self) -> Json:
        """Its value as rules read it, in which a Python object keeps its types, even if it came as its `str`."""
        if not isinstance(self.value, str):
            return self.value if isinstance(self.given, str) else with_decimals(self.value, as_data(self.given))
        printed = read_printed(self.value.strip())
        return self.value if printed is None else printed

    @cached_property
    def outcome(self) -> Outcome:
        if self._mark == "running":
            return "unknown"
        if not self.is_amiss:
            return "done"
        if self._mark in ("declined", "skipped") or self.is_refusal or self.is_declined or self._is_skipped:
            return "not_run"
        return "failed" if self.is_error and causes.is_only_refusal(self.error) else "unknown"

    @cached_property
    def is_amiss(self) -> bool:
        """Whether anything marks or suggests that the call did not do its work."""
        if self._mark in ("error", "declined", "skipped"):
            return True
        given = self.given
        # Most results are JSON objects, and to decode them all would cost more than the rest of a check.
        if isinstance(given, str) and given.startswith('{"') and not may_say_failure(given):
            return False
        value = self.value
        return says_failure(value) or (isinstance(value, str) and (is_refusal(value) or self.is_declined))

    @cached_property
    def is_error(self) -> bool:
        """Whether it is marked as an error, and does not only sound like one.

        A flag that says "no error" outweighs any text. A host sets it on whatever a tool returns without raising, so
        an object that reports an error and nothing else still counts.
        """
        if self._mark == "error" or not self.is_amiss:
            return self.is_amiss
        value = self.value
        return self._mark != "no_error" and opens_as_error(value) if isinstance(value, str) else is_error_object(value)

    @property
    def is_content(self) -> bool:
        """Whether the host vouches that it is no error, whatever it sounds like."""
        return self._mark == "no_error" and not self.is_error

    @cached_property
    def error(self) -> str:
        """What it says, if something is amiss."""
        return statement_of(self.value) if self.is_amiss else ""

    @property
    def is_refusal(self) -> bool:
        """Whether it is Refraction's own answer to a call that it blocked."""
        value = self.value if " was not run" in self.text else None
        said = value.get("error") if isinstance(value, dict) else value
        return isinstance(said, str) and is_refusal(said)

    @property
    def is_declined(self) -> bool:
        """Whether a person would not let the call run."""
        return self._mark == "declined" or (self._mark != "no_error" and causes.is_declined(statement_of(self.value)))

    @property
    def _is_skipped(self) -> bool:
        return self.is_error and causes.is_skipped(self.error)

    @cached_property
    def _mark(self) -> Mark | None:
        given = self.given
        if isinstance(given, str):
            given = self.value if "rror" in given[:200] + given[-200:] and given.startswith("{") else None
        own = _mark_in(given)
        return own if own and self.mark in (None, "no_error") else self.mark

    def kept(self, outcome: Outcome, *, with_value: bool) -> "Returned":
        """A copy to keep, with this outcome. Without the value, it holds at most the start of an error."""
        value = self.value if with_value else self.error[:_MAX_KEPT_ERROR] or None
        copy = Returned.of(value, mark=self._mark)
        vars(copy).update(
            value=value, outcome=outcome, is_amiss=self.is_amiss or outcome != "done", is_error=self.is_error
        )
        if with_value and not isinstance(self.given, str):
            vars(copy).update(data=self.data)
        return copy


def returned(content: Any, call_id: str | None = None, *, is_error: bool = False) -> Returned:
    return Returned.of(content, call_id, mark="error" if is_error else None)


def raised(error: BaseException | str) -> Returned:
    """An exception as a result. Its class, its status code and a timeout behind it say as much as its text."""
    if not isinstance(error, BaseException):
        return returned(str(error), is_error=True)
    statuses = (getattr(holder, "status_code", None) for holder in (error, getattr(error, "response", None)))
    status = next((f"HTTP {code}: " for code in statuses if isinstance(code, int)), "")
    cause = type(error.__cause__ or error.__context__).__name__
    behind = f" ({cause})" if causes.is_timeout(cause) else ""
    return returned(f"{type(error).__name__}: {status}{error}{behind}", is_error=True)


def known_as(outcome: Outcome, content: Any = None) -> Returned:
    """A result whose outcome is given, and not read from it."""
    result = returned(content)
    vars(result).update(value=content, outcome=outcome, is_amiss=outcome != "done", is_error=outcome == "failed")
    return result


def _decoded(content: Json) -> Json:
    """The list or object in a text. Some frameworks pass on a function's result as Python prints it."""
    if isinstance(content, str) and content.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError, RecursionError):
            if content.startswith('"'):  # encoded twice
                return json.loads(json.loads(content))
            return read_literal(content) if content.startswith(("{'", "[{'")) else json.loads(content)
    return content


def _mark_in(result: Any) -> Mark | None:
    """As MCP and Vercel's SDK mark the result itself."""
    fields = fields_of(result)
    kind, flag = text_at(fields, "type"), fields.get("isError", fields.get("is_error"))
    if kind == "execution-denied":
        return "declined"
    if flag is True or kind.startswith("error-"):
        return "error"
    return "no_error" if flag is False else None
