"""Approvals through LangGraph's interrupts, for the node and the middleware.

A node starts again when it is resumed, and by then the guard may have other questions, or none. So each check is a
task, whose questions the checkpointer keeps, and an answer goes to the question that was shown.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from refraction.integrations.extras import needs_extra
from refraction.integrations.turns import ModelReply, adecide, decide
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.runtime import Decision, Guard
from refraction.runtime.asking import Dialogue, aconverse, converse
from refraction.runtime.decision import withdraw
from refraction.runtime.modes import only_observes

with needs_extra("langchain"):
    from langgraph.config import get_config
    from langgraph.func import task
    from langgraph.types import interrupt

_CHECKPOINTER = "__pregel_checkpointer"


def can_pause(guard: Guard) -> bool:
    """Whether the policy may need a person, and the running graph can wait for one."""
    policy = guard.policy
    if policy.untrusted == "ask" or any(rule.otherwise == "ask" for rule in policy.rules):
        with suppress(RuntimeError):  # outside a graph
            has_checkpointer = bool(get_config().get("configurable", {}).get(_CHECKPOINTER))
            return has_checkpointer and not only_observes(guard.mode, policy)
    return False


class Pausing:
    """One reply, judged until none of its calls waits for a person. `shown` are questions from an earlier check."""

    def __init__(self, guard: Guard, turn: ModelReply, shown: Sequence[Json] = ()) -> None:
        self._guard, self._turn, self._shown = guard, turn, shown
        self._decision: Decision | None = None
        """Of the latest check, unless the checkpointer has stood in for that."""

    def decide(self) -> Decision:
        def check() -> Json:
            return self._questions_in(decide(self._guard, self._turn))

        if can_pause(self._guard):
            converse(self._asking(check, is_async=False), self._guard.on_question)
        return self._decision or decide(self._guard, self._turn)

    async def adecide(self) -> Decision:
        async def check() -> Json:
            return self._questions_in(await adecide(self._guard, self._turn))

        if can_pause(self._guard):
            await aconverse(self._asking(check, is_async=True), self._guard.on_question)
        return self._decision or await adecide(self._guard, self._turn)

    def _asking(self, check: Callable[[], Any], *, is_async: bool) -> Dialogue[None]:
        def kept(work: Any) -> Dialogue[Any]:
            """What the work gave the first time that the node came here."""
            future: Any = task(name="refraction_approvals")(work)()
            return ((yield future) if is_async else future.result())["kept"]

        self._turn = self._turn._replace(asks_people=False)
        shown = self._shown or (yield from kept(check))
        while shown:
            for question in map(Question.model_validate, shown):
                answer = yield question
                while not isinstance(answer, bool):
                    answer = interrupt({"type": "refraction_approval", "id": question.id, "message": question.message})
                    if isinstance(answer, Mapping):
                        answer = answer.get(question.id)
                    # An answer that is there before its question was shown is another's, as after `update_state`.
                    elif (yield from kept(lambda: _as_update(self._decision is not None))):
                        answer = None
                self._turn = self._turn._replace(answers={**self._turn.answers, question.id: answer})
            self._decision = None
            shown = yield from kept(check)

    def _questions_in(self, decision: Decision) -> Json:
        """Nothing stays reserved while the graph waits."""
        self._decision = decision
        if decision.approvals:
            withdraw(decision)
        return _as_update([question.model_dump(mode="json") for question in decision.approvals])


def _as_update(value: Json) -> Json:
    """A task's result shows in a stream of updates, whose readers expect what a node gives."""
    return {"messages": [], "kept": value}
