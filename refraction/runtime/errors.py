"""Raised where there is no result to carry the news that a call did not run."""

from typing import TYPE_CHECKING, Any

from refraction.errors import RefractionError

if TYPE_CHECKING:
    from refraction.runtime.decision import Decision


class BlockedCallError(RefractionError):
    """A call was refused. Its message is the feedback for the model."""

    def __init__(self, message: str, decision: "Decision | None" = None) -> None:
        super().__init__(message)
        self.decision = decision

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # a decision holds the conversation's memory, which should not travel


class RepeatedCallError(BlockedCallError):
    """The model keeps sending the same failing call, so the run was ended."""
