"""The tests that a policy carries, as data."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, WithJsonSchema, model_validator

from refraction.model.base import Options
from refraction.model.rules import Names, Window

Expectation: TypeAlias = Literal["allow", "block", "ask", "wait", "error"]


class NamedCall(Options):
    """A call as data."""

    tool: str = Field(validation_alias=AliasChoices("tool", "name"))
    """The tool's name."""
    args: dict[str, Any] = Field(default_factory=dict, validation_alias=AliasChoices("args", "arguments"))
    """Its arguments."""


def _as_text(value: Any) -> Any:
    """Pydantic would take a number for seconds since 1970."""
    if isinstance(value, int | float):
        raise ValueError("must be a date or a time in ISO 8601, such as 2031-05-04T09:30:00Z")
    return value


def _with_zone(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)


Moment = Annotated[datetime, BeforeValidator(_as_text), AfterValidator(_with_zone), WithJsonSchema({"type": "string"})]


class PastEvent(Options):
    """One thing that happened before a test's call. It has one of `user`, `assistant` and `call`."""

    user: str | None = None
    """What the user said."""
    assistant: str | None = None
    """What the model said."""
    call: str | NamedCall | None = None
    """A call that ran, written as the test's own."""
    result: Any = None
    """What it returned."""
    error: str | None = None
    """Or its error. `not found` is a refusal, and `timed out` leaves the outcome unknown."""
    ago: Window | None = None
    """How long before `now` it ran, such as `2h`."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if [self.user, self.assistant, self.call].count(None) != 2:
            raise ValueError("needs exactly one of user, assistant and call")
        if self.call is None and (self.result, self.error, self.ago) != (None, None, None):
            raise ValueError("result, error and ago go with a call")
        if self.result is not None and self.error is not None:
            raise ValueError("a call has a result or an error, not both")
        return self


class PolicyTest(Options):
    """A call, what came before it, and what the policy must make of it."""

    call: str | NamedCall
    """Such as `pay(to="Bo", amount=900)`, or `{tool: pay, args: {to: Bo, amount: 900}}`."""
    expect: Expectation
    """`allow`, `block`, `ask` for an approval, `wait` for a look-up, or `error` if a rule cannot be evaluated."""
    by: Names = ()
    """The rules that must be among those that give this verdict."""
    message: str = ""
    """Text that must be in what the model is told."""
    history: tuple[PastEvent, ...] = ()
    """What came before, oldest first."""
    context: dict[str, Any] = Field(default_factory=dict)
    """What the rules read as `context`."""
    now: Moment | None = None
    """The time of the call, in UTC unless it has a zone. By default it is the clock's."""
    name: str = ""
    """Its name in the output. By default it is `test 1`, and so on."""

    @model_validator(mode="after")
    def _check_expectation(self) -> Self:
        if self.expect == "allow" and (self.by or self.message):
            raise ValueError("by and message cannot go with expect: allow")
        return self
