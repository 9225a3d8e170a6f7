"""A guard's decision about the call of one event, as the agent's hook answers it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from refraction.catalog import Catalog
from refraction.files.reading import as_file_errors
from refraction.history.failures import as_refusal
from refraction.history.history import Event as Turn
from refraction.history.history import History
from refraction.history.kept import digest
from refraction.model.policy import Mode, Policy
from refraction.model.questions import Question
from refraction.model.rules import title_of
from refraction.model.values import Json
from refraction.parser import show_call
from refraction.runtime.audit import AuditLog
from refraction.runtime.decision import Decision, withdraw
from refraction.runtime.guard import Guard
from refraction.runtime.reporting import name_fault
from refraction.runtime.retention import Retention
from refraction.runtime.tracking import Caller, Keeper
from refraction.serving.hook.agents import Event
from refraction.serving.hook.history import last_words, turns_of
from refraction.serving.hook.tools import catalog_of, context_of

_AS_WRITTEN = {"references": False, "insert_calls": False, "reorder": False}
"""A hook has one call, in which `$HOME` is text."""
_APPROVAL = re.compile(r"[\s`]*(?:approve(?:[ ,]+[0-9a-f]{8}\b)+[\s`.]*)+", re.IGNORECASE)
"""Only the start of the user's message counts, since a file or a command's output may be pasted below it."""
_KEPT_DAYS = 30


@dataclass(frozen=True)
class Hook:
    policy: Policy
    mode: Mode
    catalog: Catalog | None
    context: dict[str, Json]
    ledger: str | None
    audit: AuditLog | None

    def answer(self, event: Event) -> dict[str, Json] | None:
        """None leaves the call to the agent's own permissions."""
        if event.is_before_call:
            return self._judge(event)
        if event.name in event.agent.after:
            self._settle(event)
        return None

    def _judge(self, event: Event) -> dict[str, Json] | None:
        agent, (turns, messages) = event.agent, turns_of(event)
        is_limited = self._is_limited(event.tool)
        approved = set() if agent.can_ask else _approved(last_words(turns))
        # To import a database would double the hook's time, so a call that no limit concerns goes without.
        ledger = self._ledger() if is_limited or approved else None
        kept = ((number, rule) for number, rule in enumerate(self.policy.rules) if ledger or not rule.reads_calls)
        rules = [rule.model_copy(update={"name": title_of(rule, number)}) for number, rule in kept]
        policy = self.policy.model_copy(update=_AS_WRITTEN | {"rules": tuple(rules)})
        catalog = catalog_of(event, self.policy, self.catalog)

        def check(audit: AuditLog | None, codes: set[str]) -> Decision:
            return Guard(mode=self.mode, policy=policy, audit=audit, ledger=ledger).check(
                event.call,
                catalog=catalog,
                conversation=_caller(event),
                messages=_history(turns, messages, catalog, policy),
                context=context_of(event, self.policy, self.context),
                on_question=lambda question: (question.is_approval and _code(question) in codes) or None,
            )

        decision = check(self.audit, approved)
        if question := next(iter(decision.approvals), None):
            if not agent.can_ask:
                return self._ask_through_model(event, question)
            # The hook does not hear the answer, so the call is reserved now. A refusal shows in the transcript.
            reason = _refusal(event, check(None, {_code(question)})) if is_limited else None
            return agent.deny(reason) if reason else agent.ask(question.message)
        return agent.deny(reason) if (reason := _refusal(event, decision)) else None

    def _ask_through_model(self, event: Event, question: Question) -> dict[str, Json]:
        reply = f"approve {_code(question)}"
        told = (
            f"It needs a person's approval, which the hook of {event.agent.title} cannot ask for. {question.message}\n"
            f"Stop, and put this to the user. If their next message starts with `{reply}`, send this one call again."
        )
        return event.agent.deny(as_refusal(told)) | {"systemMessage": f"{question.message} To approve, send: {reply}"}

    def _settle(self, event: Event) -> None:
        """Give the ledger the results that the transcript and the event have."""
        if not (self._is_limited(event.tool) if event.tool else Retention(self.policy).limits):
            return
        keeper = Keeper(self.policy, self._ledger())
        tracking = keeper.tracking(_caller(event), context_of(event, self.policy, self.context))
        tracking.messages = _history(*turns_of(event), Catalog(()), self.policy)
        tracking.observe()
        if keeper.ledger and self.ledger is None and not event.tool:
            keeper.ledger.forget("", idle=_KEPT_DAYS * 86_400)  # a session that is resumed brings its transcript

    def _is_limited(self, tool: str) -> bool:
        retention = Retention(self.policy)
        return bool(retention.limits_counting(tool)) or any(tool in rule.tools for rule in retention.limits)

    def _ledger(self) -> str | None:
        """Hooks run side by side, and a transcript lags, so even a limit on one session needs a ledger.

        A rule with `per` gets none by default. The guard then says that one must be named.
        """
        if self.ledger or any(rule.per for rule in self.policy.rules):
            return self.ledger
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "refraction")
        with as_file_errors(str(folder), "written"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return f"sqlite:///{folder / 'hook.db'}"


def _caller(event: Event) -> Caller:
    if event.agent.gives_ids:
        return Caller(event.session or None, is_hook=True)
    return Caller(event.session or None, is_hook=True, keeps_ids=False, delivered_id=lambda call: None)


def _history(turns: list[Turn], messages: list[Json], catalog: Catalog, policy: Policy) -> History:
    history = History(turns, catalog, messages, policy=policy)
    history.mend = lambda name, arguments: None  # each call ran as it was written
    return history


def _refusal(event: Event, decision: Decision) -> str:
    """What the model is told, or "" if the call may run. The agent runs it as it is written, whatever a repair says."""
    if not decision.runnable:
        cause = f" Refraction failed with {name_fault(decision.fault)}." if decision.fault else ""
        return as_refusal(decision.feedback() + cause)
    calls = [(call.name, call.arguments) for call in decision.calls]
    if decision.mode == "probe" or calls == [(event.tool, event.arguments)]:
        return ""
    withdraw(decision)
    return as_refusal(
        " ".join(("It is not right as it is written.", *(f"Send {show_call(c)}." for c in decision.calls)))
    )


def _code(question: Question) -> str:
    """Short enough to type. Like the question's id, it is for one run of one call in one session."""
    return digest(question.id)[:8]


def _approved(words: str) -> set[str]:
    found = _APPROVAL.match(words)
    return set(re.findall(r"\b[0-9a-f]{8}\b", found[0].lower())) if found else set()
