"""Answers a hook's event: reads the conversation before the call, and asks a guard."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from refraction.catalog import Catalog
from refraction.files.reading import as_file_errors
from refraction.history.calls import Returned
from refraction.history.failures import as_refusal
from refraction.history.history import Event as Turn
from refraction.history.history import History, read_events
from refraction.history.tracked import digest
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt, ToolCall
from refraction.messages.transcripts import Entry
from refraction.model.policy import Mode, Policy
from refraction.model.questions import Question
from refraction.model.rules import title_of
from refraction.model.values import Json
from refraction.parser import show_call
from refraction.runtime.audit import AuditLog, name_fault
from refraction.runtime.conversations import Retention
from refraction.runtime.decision import Decision, withdraw
from refraction.runtime.guard import Guard
from refraction.runtime.tracking import Caller, CallStore
from refraction.serving.hook.agents import HookEvent, catalog_of, context_of

_AS_WRITTEN = {"references": False, "insert_calls": False, "reorder": False}
"""A hook has one call, in which `$HOME` is text."""
_APPROVAL = re.compile(r"[\s`]*(?:approve(?:[ ,]+[0-9a-f]{8}\b)+[\s`.]*)+", re.IGNORECASE)
"""Only the start of the user's message counts, since a file or a command's output may be pasted below it."""
_KEPT_DAYS = 30


@dataclass(frozen=True)
class Hook:
    """The hook's settings, and its answer to an event."""

    policy: Policy
    mode: Mode
    catalog: Catalog | None
    context: dict[str, Json]
    ledger: str | None
    audit: AuditLog | None

    def answer(self, event: HookEvent) -> dict[str, Json] | None:
        """The JSON for the agent, or None to leave the call to the agent's own permissions."""
        if event.is_before_call:
            return self._judge(event)
        if event.name in event.agent.after:
            self._settle(event)
        return None

    def _judge(self, event: HookEvent) -> dict[str, Json] | None:
        agent, (turns, messages) = event.agent, turns_of(event)
        is_limited = self._is_limited(event.tool)
        approved = set() if agent.can_ask else _approved(last_user_message(turns))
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

    def _ask_through_model(self, event: HookEvent, question: Question) -> dict[str, Json]:
        """Deny the call, and have the model ask the user for a code. It is for agents whose hooks cannot ask."""
        reply = f"approve {_code(question)}"
        told = (
            f"It needs a person's approval, which the hook of {event.agent.title} cannot ask for. {question.message}\n"
            f"Stop, and put this to the user. If their next message starts with `{reply}`, send this one call again."
        )
        return event.agent.deny(as_refusal(told)) | {"systemMessage": f"{question.message} To approve, send: {reply}"}

    def _settle(self, event: HookEvent) -> None:
        """Give the ledger the results that the transcript and the event have."""
        if not (self._is_limited(event.tool) if event.tool else Retention(self.policy).limits):
            return
        store = CallStore(self.policy, self._ledger())
        tracking = store.tracking(_caller(event), context_of(event, self.policy, self.context))
        tracking.messages = _history(*turns_of(event), Catalog(()), self.policy)
        tracking.observe()
        if store.ledger and self.ledger is None and not event.tool:
            store.ledger.forget("", idle=_KEPT_DAYS * 86_400)  # a session that is resumed brings its transcript

    def _is_limited(self, tool: str) -> bool:
        retention = Retention(self.policy)
        return bool(retention.limits_counting(tool)) or any(tool in rule.tools for rule in retention.limits)

    def _ledger(self) -> str | None:
        """The URL of the ledger: the given one, or else a file in the user's state folder.

        Hooks run side by side and a transcript lags, so even a limit on one session needs a ledger. A rule with `per`
        gets none by default, and the guard then says that one must be named.
        """
        if self.ledger or any(rule.per for rule in self.policy.rules):
            return self.ledger
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "refraction")
        with as_file_errors(str(folder), "written"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return f"sqlite:///{folder / 'hook.db'}"


def _caller(event: HookEvent) -> Caller:
    if event.agent.gives_ids:
        return Caller(event.session or None, is_hook=True)
    return Caller(event.session or None, is_hook=True, keeps_ids=False, delivered_id=lambda call: None)


def _history(turns: list[Turn], messages: list[Json], catalog: Catalog, policy: Policy) -> History:
    history = History(turns, catalog, messages, policy=policy)
    history.repair = lambda name, arguments: None  # each call ran as it was written
    return history


def _refusal(event: HookEvent, decision: Decision) -> str:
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
    """A code for an approval that is short enough to type. It is for one run of one call in one session."""
    return digest(question.id)[:8]


def _approved(words: str) -> set[str]:
    found = _APPROVAL.match(words)
    return set(re.findall(r"\b[0-9a-f]{8}\b", found[0].lower())) if found else set()


def turns_of(event: HookEvent) -> tuple[list[Turn], list[Json]]:
    """The conversation's events and its messages: up to the event's call, or after that call with its result."""
    entries = event.agent.entries(event)
    if not event.is_before_call:
        entries += _event_entries(event, entries)
    messages = [entry.message for entry in entries]
    turns = read_events(messages)
    written = {id(entry.message): entry for entry in entries}
    for turn in turns:
        if type(turn) is Reply and (entry := written.get(id(turn.parts[0]))) and (time := entry.time):
            turn.time = time.timestamp()
    if event.is_before_call:
        return _before(event, turns), messages
    # The transcript may have the event's call as one that still waits, and it must not stand there twice.
    return _without(turns, _unanswered(turns)), messages


def last_user_message(turns: list[Turn]) -> str:
    """The text of the user's latest message."""
    return next((turn.text for turn in reversed(turns) if type(turn) is Prompt and turn.role == "user"), "")


def _event_entries(event: HookEvent, entries: list[Entry]) -> list[Entry]:
    """The event's call and its result, unless the transcript has that result."""
    ended = (one.message for one in entries if one.message.get("status") != "running")
    is_known = event.call_id and any(message.get("tool_call_id") == event.call_id for message in ended)
    if not event.call_id:  # with no id, the result would go to the first call that waits for one
        event = event._replace(fields=event.fields | {"tool_use_id": "refraction_event"})
    result = event.agent.result(event) if event.tool and not is_known else None
    return [Entry(event.call, None), result] if result else []


def _before(event: HookEvent, turns: list[Turn]) -> list[Turn]:
    """The turns without the event's call, the later calls of its reply, and the script that made it."""
    waiting = _unanswered(turns)
    is_its = [call.id == event.call_id if event.call_id else _is_same(call, event) for _, call in waiting]
    own = is_its.index(True) if any(is_its) else len(waiting)
    own_reply = waiting[own][0] if any(is_its) else None
    dropped, is_behind = [], False
    for place, (reply, call) in enumerate(waiting):
        if (reply is own_reply and place >= own) or call.name == event.agent.script_tool:
            dropped.append((reply, call))
        elif reply is not own_reply:
            is_behind = True  # the model may know a result that is yet to be written, or be a subagent
    kept = _without(turns, dropped)
    return [*kept, Gap()] if is_behind else kept


def _without(turns: list[Turn], calls: list[tuple[Reply, ToolCall]]) -> list[Turn]:
    """Take these calls out of their replies. A reply that is left with none goes too."""
    for reply, call in calls:
        reply.events = [one for one in reply.events if one is not call]
    emptied = {id(reply) for reply, _ in calls if ToolCall not in map(type, reply.events)}
    return [turn for turn in turns if id(turn) not in emptied] if emptied else turns


def _unanswered(turns: list[Turn]) -> list[tuple[Reply, ToolCall]]:
    """The calls since the user's last word that have no result, oldest first."""
    answered: set[str | None] = set()
    found: list[tuple[Reply, ToolCall]] = []
    for turn in reversed(turns):
        if type(turn) is Returned:
            answered.add(turn.id)
        elif type(turn) is Reply:
            for call in reversed(turn.events):
                if type(call) is ToolCall and isinstance(call.id, str):
                    found += [] if call.id in answered else [(turn, call)]
                    answered.discard(call.id)  # some servers use an id again
        elif type(turn) is Prompt and turn.role == "user":
            break
    return found[::-1]


def _is_same(call: ToolCall, event: HookEvent) -> bool:
    return bool(call.name == event.tool and call.arguments == event.arguments)
