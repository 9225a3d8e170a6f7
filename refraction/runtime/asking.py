"""Putting a result's questions to the caller's callback, whether it is plain or async."""

import inspect
from collections.abc import Awaitable, Callable, Generator, Hashable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

from refraction.api.request import checked_answers
from refraction.api.result import Result, live_request, run
from refraction.errors import OptionError
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.rules.review import as_kept
from refraction.runtime.rows import Answered

T = TypeVar("T")

OnQuestion: TypeAlias = Callable[[Question], Json | Awaitable[Json]]
"""Returns a value for an ask, true or false for a confirm, or None to leave the question open."""

Dialogue: TypeAlias = Generator[Question | Awaitable[Any], Json, T]
"""Work that yields each question or awaitable and is sent its answer, written once for plain and async callers."""

MAX_QUESTIONS = 100
"""A refusal brings up the next best repair, and a callback that refuses everything must still come to an end."""


def settle(
    result: Result, answered: list[Answered], wanted: Callable[[Result, Question], bool] = lambda *_: True
) -> Dialogue[Result]:
    """Ask one question at a time, since an answer can make the others moot. Each is asked once."""
    asked: set[str] = set()
    result = yield from with_checks_made(result)
    while len(asked) < MAX_QUESTIONS:
        hopeless = {call.step for call in result.calls if call.status == "rejected"}
        fresh = (question for question in result.questions if question.id not in asked)
        question = next((one for one in fresh if one.step not in hopeless and wanted(result, one)), None)
        if question is None:
            break
        asked.add(question.id)
        answer = yield question
        if answer is not None:
            edit = None if question.edit is None else result.edits[question.edit]
            result = yield from with_checks_made(result.answer({question.id: answer}))
            answered.append(Answered(question, answer, edit))
    return result


def with_checks_made(result: Result) -> Dialogue[Result]:
    """Until an async check of the policy's has been awaited, its call is blocked."""
    request = live_request(result)
    while (yield from checks_made(request.awaited)):
        result = run(request)
    return result


def checks_made(awaited: dict[Hashable, Any] | None) -> Dialogue[bool]:
    """Whether there were any to await."""
    if not awaited:
        return False
    pending = [key for key, verdict in awaited.items() if inspect.isawaitable(verdict)]
    try:
        for key in pending:
            awaited[key] = as_kept((yield awaited[key]))
    finally:
        for key in pending:
            if inspect.iscoroutine(awaited[key]):
                awaited.pop(key).close()
    return bool(pending)


def off_the_loop(work: Callable[[], T], *, wanted: bool) -> Dialogue[T]:
    """For work that waits for a database. Only an async caller may want this."""
    if not wanted:
        return work()
    import asyncio  # slow to import, and a plain caller never needs it

    return cast(T, (yield asyncio.to_thread(work)))


def converse(dialogue: Dialogue[T], on_question: OnQuestion | None) -> T:
    answer = None
    while True:
        try:
            question = dialogue.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        assert isinstance(question, Question)  # only an async caller lets a check be awaited
        answer = on_question(question) if on_question else None
        if inspect.isawaitable(answer):
            if inspect.iscoroutine(answer):
                answer.close()
            raise OptionError("on_question is async, so it needs an async caller, such as acheck or aexecute")
        _check_answer(question, answer)


async def aconverse(dialogue: Dialogue[T], on_question: OnQuestion | None) -> T:
    resume: Callable[[], Question | Awaitable[Any]] = partial(dialogue.send, None)
    while True:
        try:
            question = resume()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(question, Question):
            answer = on_question(question) if on_question else None
            if inspect.isawaitable(answer):
                answer = await answer
            _check_answer(question, answer)
            resume = partial(dialogue.send, answer)
            continue
        try:
            resume = partial(dialogue.send, await question)
        except Exception as error:  # as if a plain check had raised it
            resume = partial(dialogue.throw, error)


def _check_answer(question: Question, answer: Any) -> None:
    """Checked out here, where the callback's mistake raises, and is not taken for a fault of Refraction's."""
    if question.kind == "confirm" and not isinstance(answer, bool | None):
        raise OptionError(f"on_question must answer a confirm with True, False or None, not {answer!r}")
    checked_answers({question.id: answer})
