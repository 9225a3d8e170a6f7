"""A guard's decision about one `tools/call`, put in the terms of the protocol."""

import hashlib
import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from refraction.api.functions import check
from refraction.errors import FileError
from refraction.history.calls import Returned, known_as, returned
from refraction.history.failures import is_timeout
from refraction.model.questions import Question
from refraction.model.values import Json, printable
from refraction.runtime import Decision, Guard
from refraction.runtime.decision import withdraw, workings_of
from refraction.runtime.modes import only_observes
from refraction.runtime.reporting import name_fault
from refraction.runtime.tracking import Caller
from refraction.serving.context_file import ContextFile
from refraction.serving.mcp.listing import ListingError, Tools
from refraction.serving.mcp.messages import Message, as_object
from refraction.serving.objections import objecting

META_KEY = "refraction/decision"
FORMAT_VERSION = 1

_log = logging.getLogger("refraction.mcp")


@dataclass(frozen=True, slots=True)
class Verdict:
    """A call that runs in a repaired form, or does not run."""

    runs: bool
    text: str
    """For the model."""
    meta: dict[str, Json]
    """For the host's code."""
    name: str = ""
    arguments: dict[str, Json] = field(default_factory=dict)
    question: Question | None = None
    """If a person's approval is all that it lacks."""


class Judge:
    def __init__(self, guard: Guard, context: ContextFile | None = None, *, has_ledger: bool = False) -> None:
        self._guard = guard
        self.has_ledger = has_ledger
        self._secret = secrets.token_bytes(16)
        self._context = context or ContextFile()
        self._literal_policy = guard.policy.model_copy(
            update={"references": False, "ordering": (), "rules": (), "records": {}}
        )
        self.only_observes = only_observes(guard.mode, guard.policy)
        self.repairs = "repair" in (guard.mode, *(one.mode for one in guard.policy.tools.values()))

    def conversation_of(self, caller: bytes = b"") -> str:
        """A name for the audit log, where a session's id or a credential must not stand."""
        return f"mcp-{hashlib.blake2b(caller, key=self._secret, digest_size=8).hexdigest()}"

    def is_valid(self, call: Message, tools: Tools) -> bool:
        """Unlike `decide`, it leaves no trace in the log or the count of repeats."""
        if call.params.get("name") not in tools.specs:
            return False
        try:
            issues = check(_written(call), tools.catalog, policy=self._literal_policy)
        except Exception:  # `decide` will meet the same fault, and report it
            return False
        return all(issue.severity != "error" for issue in issues)

    def decide(
        self, call: Message, tools: Tools | ListingError, conversation: str, answers: Mapping[str, bool]
    ) -> tuple[Verdict | None, Decision | None]:
        """No verdict lets the call pass as it is. Give the decision to `answered`, if there is one."""
        if not call.legible:
            return self._unchecked("it is nested too deeply, or has a number that is too long", conversation), None
        if isinstance(tools, ListingError):
            return self._unchecked(f"the server's tools could not be listed: {tools}", conversation), None
        try:
            filed = self._context.current()
            with objecting(partial(filed.objections, self._guard.policy)):
                decision = self._guard.check(
                    _written(call),
                    catalog=tools.catalog,
                    conversation=_caller(conversation),
                    context=filed.values,
                    answers=answers,
                )
            verdict = None if decision.mode == "probe" else _verdict(call, decision)
        except Exception as fault:
            return self._unchecked(f"the check failed with {name_fault(fault)}", conversation), None
        if verdict and not verdict.runs:
            withdraw(decision)
            return verdict, None
        policy = self._guard.policy
        is_read = policy.rules or policy.ordering or policy.checks or policy.untrusted == "ask"
        return verdict, decision if decision.calls and is_read else None

    def answered(self, decision: Decision, response: dict[str, Json]) -> bool:
        """Settle a call. Says whether its approval is good again, because the server first wants more input."""
        workings, call = workings_of(decision), decision.calls[0]
        result = _result_in(response)
        workings.tracking.settle(call, result, workings.reserved.get(call.step))
        # A host may well repeat a valid call until the server is ready for it.
        if result.is_amiss and not is_timeout(result.error) and workings.tracking.state:
            workings.tracking.state.end_turn()
        if is_put_off := bool(workings.approving.used) and _wants_input(response):
            workings.approving.give_back()
        return is_put_off

    def end(self, conversation: str) -> None:
        self._guard.forget(_caller(conversation))

    def _unchecked(self, cause: str, conversation: str) -> Verdict | None:
        cause = printable(cause)
        _log.warning("a call was %s, because %s", "not checked" if self.only_observes else "blocked", cause)
        if audit := self._guard.audit:
            try:
                audit.write("unchecked", conversation=conversation, mode=self._guard.mode, allowed=self.only_observes)
            except FileError as error:
                _log.warning("%s", error)
        if self.only_observes:
            return None
        return Verdict(False, f"Refraction did not run this call, because {cause}.", _meta("rejected"))


def _caller(conversation: str) -> Caller:
    """A request's id is no call's name: a host that sends one again means the call to run again."""
    return Caller(conversation, is_made_up=True, delivered_id=lambda call: None)


def _result_in(response: dict[str, Json]) -> Returned:
    if "error" in response:
        return returned(response["error"], is_error=True)
    result = as_object(response.get("result"))
    if "content" in result or "structuredContent" in result:
        return returned(
            {"content": []} | {key: result[key] for key in ("content", "structuredContent", "isError") if key in result}
        )
    # The host sends a call that needs input again. Anything else, such as a task's handle, leaves the outcome open.
    return known_as("not_run" if _wants_input(response) else "unknown")


def _wants_input(response: dict[str, Json]) -> bool:
    return bool(as_object(response.get("result")).get("resultType") == "input_required")


def _written(call: Message) -> dict[str, Json]:
    arguments = call.params.get("arguments")
    return {"id": str(call.id), "name": call.params["name"], "arguments": {} if arguments is None else arguments}


def _verdict(written: Message, decision: Decision) -> Verdict | None:
    result = decision.result
    if not decision.runnable or len(decision.calls) != 1:
        # One request has one answer, so a repair that takes several calls can only be suggested.
        text = decision.feedback() or result.feedback() or "Send one call at a time."
        question = next(iter(decision.approvals), None) if len(decision.calls) == 1 else None
        status = "needs_input" if result.runnable else result.status
        return Verdict(False, f"Refraction: {text}", _meta(status, decision), question=question)
    call = decision.calls[0]
    if not result.edits and isinstance(written.params.get("arguments"), dict | None):
        return None
    text = decision.feedback(call) or "The arguments were read as a JSON object. Send them as one."
    return Verdict(True, f"Refraction: {text}", _meta("repaired", decision, call.name), call.name, call.arguments)


def _meta(status: str, decision: Decision | None = None, tool: str | None = None) -> dict[str, Json]:
    """It holds no values, which may be large and which the text has already."""
    issues, edits = (decision.result.issues, decision.result.edits) if decision else ([], [])
    return {
        META_KEY: {
            "format_version": FORMAT_VERSION,
            "status": status,
            "tool": tool,
            "issues": [{"code": issue.code, "path": issue.path} for issue in issues],
            "edits": [{"kind": edit.kind, "path": edit.path, "grade": edit.grade} for edit in edits if tool],
        }
    }
