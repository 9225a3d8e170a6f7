"""Putting a result's questions to the caller's callback, whether it is plain or async."""

import inspect
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeAlias

from refraction.api.request import checked_answers
from refraction.api.result import Result, live_request, run
from refraction.errors import OptionError
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.rules.review import as_kept
from refraction.runtime.driver import Driver
from refraction.runtime.rows import Answered

OnQuestion: TypeAlias = Callable[[Question], Json | Awaitable[Json]]
"""Returns a value for an ask, true or false for a confirm, or None to leave the question open."""

_NEEDS_ASYNC = "{} is async, so it needs an async caller, such as acheck, aexecute or acall"

MAX_QUESTIONS = 100
"""A refusal brings up the next best repair, and a callback that refuses everything must still come to an end."""


class Asker:
    """Puts questions to the caller's `on_question`, and awaits the policy's async checks."""

    def __init__(self, driver: Driver, on_question: OnQuestion | None = None) -> None:
        self.driver, self._on_question = driver, on_question
        self.answered: list[Answered] = []
        self.has_failed = False
        """Whether the callback has raised or answered wrongly. That error is the caller's, and not a fault of ours."""

    async def ask(self, question: Question) -> Json:
        """Return the callback's answer, or None if the question stays open."""
        if self._on_question is None:
            return None
        try:
            answer = await self.driver.resolve(self._on_question(question), _NEEDS_ASYNC.format("on_question"))
            if question.kind == "confirm" and not isinstance(answer, bool | None):
                raise OptionError(f"on_question must answer a confirm with True, False or None, not {answer!r}")
            checked_answers({question.id: answer})
        except Exception:
            self.has_failed = True
            raise
        return answer

    async def ask_all(self, result: Result, wanted: Callable[[Result, Question], bool] = lambda *_: True) -> Result:
        """Ask each question once, and return the result with the answers applied.

        They are asked one at a time, since an answer can make the others needless.
        """
        asked: set[str] = set()
        result = await self.with_checks(result)
        while len(asked) < MAX_QUESTIONS:
            hopeless = {call.step for call in result.calls if call.status == "rejected"}
            fresh = (question for question in result.questions if question.id not in asked)
            question = next((one for one in fresh if one.step not in hopeless and wanted(result, one)), None)
            if question is None:
                break
            asked.add(question.id)
            if (answer := await self.ask(question)) is not None:
                edit = None if question.edit is None else result.edits[question.edit]
                result = await self.with_checks(result.answer({question.id: answer}))
                self.answered.append(Answered(question, answer, edit))
        return result

    async def with_checks(self, result: Result) -> Result:
        """Return the result once its async checks have answered. Until then their calls are blocked."""
        request = live_request(result)
        while await await_checks(self.driver, request.awaited):
            result = run(request)
        return result


async def await_checks(
    driver: Driver, verdicts: dict[Hashable, Any] | None, error: type[Exception] = OptionError
) -> bool:
    """Replace each pending verdict of an async check by its value, and return whether there was one."""
    if not verdicts:
        return False
    pending = [key for key, verdict in verdicts.items() if inspect.isawaitable(verdict)]
    try:
        for key in pending:
            mistake = _NEEDS_ASYNC.format("a check of the policy")
            verdicts[key] = as_kept(await driver.resolve(verdicts[key], mistake, error))
    finally:
        for key in pending:
            if inspect.isawaitable(verdicts[key]) and inspect.iscoroutine(left := verdicts.pop(key)):
                left.close()
    return bool(pending)
