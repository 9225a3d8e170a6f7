"""What the proxy does to the messages in each direction, whatever carries them. It does no input or output."""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from refraction.api.functions import check
from refraction.errors import FileError
from refraction.history.calls import Returned, known_as, returned
from refraction.history.failures import is_timeout
from refraction.messages.fields import as_object
from refraction.model.questions import Question
from refraction.model.values import Json, printable
from refraction.runtime import Decision, Guard
from refraction.runtime.audit import name_fault
from refraction.runtime.decision import internals_of, withdraw
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller
from refraction.serving.context import ContextFile, objecting
from refraction.serving.mcp import elicitation, raw_json
from refraction.serving.mcp.listing import ListingError, ServerTools, read_page
from refraction.serving.mcp.messages import (
    Message,
    Packet,
    RequestId,
    needs_room,
    page_with_room,
    read_message,
    refusal,
    with_call,
    with_note,
    with_room,
    with_structured_note,
)

META_KEY = "refraction/decision"
FORMAT_VERSION = 1

_log = logging.getLogger("refraction.mcp")


@dataclass(frozen=True, slots=True)
class CallVerdict:
    """What happens to a call that is not passed as it is: it runs repaired, or it does not run."""

    runs: bool
    text: str
    """For the model."""
    meta: dict[str, Json]
    """For the host's code."""
    name: str = ""
    arguments: dict[str, Json] = field(default_factory=dict)
    question: Question | None = None
    """If a person's approval is all that it lacks."""


class CallJudge:
    """Asks the guard about each `tools/call`, and puts its decision in the terms of the protocol."""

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
        """A caller's name in the audit log, which must not hold a session's id or a credential."""
        return f"mcp-{hashlib.blake2b(caller, key=self._secret, digest_size=8).hexdigest()}"

    def is_valid(self, call: Message, tools: ServerTools) -> bool:
        """Whether the call fits its schema. Unlike `decide`, it leaves no trace in the log or the count of repeats."""
        if call.params.get("name") not in tools.specs:
            return False
        try:
            issues = check(_call_in(call), tools.catalog, policy=self._literal_policy)
        except Exception:  # `decide` will meet the same fault, and report it
            return False
        return all(issue.severity != "error" for issue in issues)

    def decide(
        self, call: Message, tools: ServerTools | ListingError, conversation: str, answers: Mapping[str, bool]
    ) -> tuple[CallVerdict | None, Decision | None]:
        """Judge a call. With no verdict it passes as it is. Give the decision, if there is one, to `answered`."""
        if not call.is_readable:
            return self._unchecked("it is nested too deeply, or has a number that is too long", conversation), None
        if isinstance(tools, ListingError):
            return self._unchecked(f"the server's tools could not be listed: {tools}", conversation), None
        try:
            filed = self._context.current()
            with objecting(partial(filed.objections, self._guard.policy)):
                decision = self._guard.check(
                    _call_in(call),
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
        """Record a call's result. Returns whether its approval is valid again, as the server first wants more input."""
        internals, call = internals_of(decision), decision.calls[0]
        result = _result_in(response)
        internals.tracking.settle(call, result, internals.reserved.get(call.step))
        # A host may well repeat a valid call until the server is ready for it.
        if result.looks_failed and not is_timeout(result.error) and internals.tracking.state:
            internals.tracking.state.end_turn()
        if is_postponed := bool(internals.approving.used) and _wants_input(response):
            internals.approving.give_back()
        return is_postponed

    def end(self, conversation: str) -> None:
        self._guard.forget(_caller(conversation))

    def _unchecked(self, cause: str, conversation: str) -> CallVerdict | None:
        cause = printable(cause)
        _log.warning("a call was %s, because %s", "not checked" if self.only_observes else "blocked", cause)
        if audit := self._guard.audit:
            try:
                audit.write("unchecked", conversation=conversation, mode=self._guard.mode, allowed=self.only_observes)
            except FileError as error:
                _log.warning("%s", error)
        if self.only_observes:
            return None
        return CallVerdict(False, f"Refraction did not run this call, because {cause}.", _meta("rejected"))


def _caller(conversation: str) -> Caller:
    """A caller whose calls have no ids, because a host that repeats a request's id means the call to run again."""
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


def _call_in(call: Message) -> dict[str, Json]:
    arguments = call.params.get("arguments")
    return {"id": str(call.id), "name": call.params["name"], "arguments": {} if arguments is None else arguments}


def _verdict(written: Message, decision: Decision) -> CallVerdict | None:
    result = decision.result
    if not decision.runnable or len(decision.calls) != 1:
        # One request has one answer, so a repair that takes several calls can only be suggested.
        text = decision.feedback() or result.feedback() or "Send one call at a time."
        question = next(iter(decision.approvals), None) if len(decision.calls) == 1 else None
        status = "needs_input" if result.runnable else result.status
        return CallVerdict(False, f"Refraction: {text}", _meta(status, decision), question=question)
    call = decision.calls[0]
    if not result.edits and isinstance(written.params.get("arguments"), dict | None):
        return None
    text = decision.feedback(call) or "The arguments were read as a JSON object. Send them as one."
    return CallVerdict(True, f"Refraction: {text}", _meta("repaired", decision, call.name), call.name, call.arguments)


def _meta(status: str, decision: Decision | None = None, tool: str | None = None) -> dict[str, Json]:
    """The decision for the host's code. It holds no values, which may be large and are in the text already."""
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


_MAX_AWAITED = 10_000


@dataclass(slots=True)
class Session:
    """One caller, and the tools that the server last listed for it."""

    judge: CallJudge
    name: str
    tools: ServerTools | None = None
    with_room: set[str] = field(default_factory=set)
    """The tools whose output schema this caller was given with room for a note."""
    offers_forms: bool = False
    """Whether the host has said in its handshake that it can ask its user."""

    def output_schema(self, tool: str, tools: ServerTools) -> Json:
        """A tool's output schema as this caller was given it."""
        schema = tools.specs.get(tool, {}).get("outputSchema")
        return with_room(schema) if tool in self.with_room else schema

    def tools_for(self, packet: Packet) -> ServerTools | None:
        """The known tools, if every call in the packet is valid by them. With None, the list must be fetched.

        A server need not announce a change, and on an old list a call to a new tool would look like a misspelling.
        """
        tools = self.tools
        return tools if tools and all(self.judge.is_valid(call, tools) for call in calls_in(packet)) else None


class Forwarding(NamedTuple):
    """What becomes of a host's packet."""

    to_server: bytes | None
    to_host: bytes | None = None
    repair: CallVerdict | None = None
    """The repair of a call that came alone."""
    question: Question | None = None
    """For the host's user. With an answer, pass the packet again. Without one, send `to_host`."""


class _Awaited(NamedTuple):
    """A request whose response the proxy has to read."""

    tool: str | None
    """None for a page of a list."""
    repair: CallVerdict | None = None
    output_schema: Json = None
    is_first_page: bool = False
    decision: Decision | None = None
    """If the policy will ask how its call went."""
    approved: tuple[str, ...] = ()


def calls_in(packet: Packet) -> list[Message]:
    """The calls to judge. One that names no tool breaks the protocol, and is left for the server to refuse."""
    calls = (message for message in packet.messages if message.is_call)
    return [call for call in calls if isinstance(call.params.get("name"), str) or not call.is_readable]


class ProxyExchange:
    """Follows the requests under way between one host and the server, among which an id is unique."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._awaited: dict[RequestId, _Awaited] = {}
        self._refusals: dict[RequestId, list[bytes]] = {}  # to go out with the rest of their batch
        self._held: dict[RequestId, bool] = {}  # whether each is still wanted

    def hold(self, packet: Packet) -> None:
        """Note that these requests wait in the proxy, where a cancellation has to find them."""
        self._held |= {message.id: True for message in packet.messages if message.is_request and message.id is not None}

    @contextmanager
    def holding(self, packet: Packet) -> Iterator[None]:
        self.hold(packet)
        try:
            yield
        finally:
            self.release(packet)

    def release(self, packet: Packet) -> None:
        for message in packet.messages:
            if message.is_request and message.id is not None:
                self._held.pop(message.id, None)

    def outbound(
        self, packet: Packet, tools: ServerTools | ListingError | None = None, answers: Mapping[str, bool] = {}
    ) -> Forwarding:
        """Judge a packet from the host.

        `tools` is needed if the packet holds a call. `answers` are to the `question` of its last forwarding.
        """
        calls = {id(call) for call in calls_in(packet)}
        passed: list[bytes] = []
        refusals: list[bytes] = []
        awaited: list[RequestId] = []
        repair = question = None
        for written in packet.messages:
            message, given = written, answers
            request_id = message.id if message.is_request else None
            if (request_id is not None and not self._held.get(request_id, True)) or elicitation.is_answer(message):
                continue
            if message.method == "initialize":
                self.session.offers_forms = elicitation.offers_forms(message)
            verdict = decision = None
            if id(written) in calls and tools is not None:
                message, given = elicitation.read_retry(written) or (written, answers)
                verdict, decision = self.session.judge.decide(message, tools, self.session.name, given)
            if verdict and not verdict.runs:
                asked = verdict.question if request_id is not None and not packet.batch else None
                if (
                    asked
                    and message.stateless
                    and elicitation.offers_forms(message)
                    and not elicitation.was_asked(written, asked)
                ):
                    refusals.append(elicitation.input_required(message, asked))
                elif "id" in message.body:
                    refusals.append(refusal(message, verdict.text, verdict.meta))
                question = asked if self.session.offers_forms and not message.stateless else None
                continue
            repair = verdict
            passed.append(with_call(message, verdict.name, verdict.arguments) if verdict else message.raw)
            self._track(message, verdict, decision, tools, (*given,))
            awaited += [] if request_id is None else [request_id]
        if refusals and awaited:
            self._refusals[awaited[0]], refusals = refusals, []
        answer = (raw_json.array(refusals) if packet.batch else refusals[0]) if refusals else None
        return Forwarding(packet.holding(passed), answer, None if packet.batch else repair, question)

    def inbound(self, packet: Packet) -> list[bytes]:
        """The packets that the host gets for one from the server. Most often that is the same bytes."""
        parts: list[bytes] = []
        refusals: list[bytes] = []
        for message in packet.messages:
            parts.append(self._noted(message))
            if self._refusals and message.is_response and message.id is not None:
                refusals += self._refusals.pop(message.id, [])
        if packet.batch:
            parts, refusals = parts + refusals, []
        return [packet.holding(parts) or packet.raw, *refusals]

    def _track(
        self,
        message: Message,
        repair: CallVerdict | None,
        decision: Decision | None,
        tools: ServerTools | ListingError | None,
        approved: tuple[str, ...],
    ) -> None:
        if (cancelled := message.cancels) is not None:
            self._awaited.pop(cancelled, None)
            if cancelled in self._held:
                self._held[cancelled] = False
        elif message.id is None:
            return
        elif repair and isinstance(tools, ServerTools):
            schema = self.session.output_schema(repair.name, tools)
            self._awaited[message.id] = _Awaited(repair.name, repair, schema, decision=decision, approved=approved)
        elif decision:
            self._awaited[message.id] = _Awaited(decision.calls[0].name, decision=decision, approved=approved)
        elif message.method == "tools/list":
            self._awaited[message.id] = _Awaited(None, is_first_page=message.params.get("cursor") is None)
        if len(self._awaited) > _MAX_AWAITED:  # this server leaves requests unanswered
            for request_id in list(self._awaited)[: _MAX_AWAITED // 2]:
                self._awaited.pop(request_id, None)

    def _noted(self, message: Message) -> bytes:
        """Record a message from the server, and add the note of a repair if it answers one."""
        if message.method == "notifications/tools/list_changed":
            self.session.tools = None
        awaited = self._awaited.pop(message.id, None) if message.is_response and message.id is not None else None
        is_postponed = awaited and awaited.decision and self.session.judge.answered(awaited.decision, message.body)
        if is_postponed or elicitation.has_state_like_ours(message):
            approved = [*awaited.approved] if awaited and is_postponed else []
            message = read_message(elicitation.with_approval(message, approved))
        if awaited is None:
            return message.raw
        if awaited.tool is None:
            return self._page(message, is_first=awaited.is_first_page)
        if (repair := awaited.repair) is None:
            return message.raw
        noted = with_structured_note(message, repair.text, awaited.output_schema)
        return with_note(Message(noted, message.body, message.is_readable), repair.text, repair.meta)

    def _page(self, message: Message, *, is_first: bool) -> bytes:
        entries, cursor = read_page(message)
        tools = ServerTools(entries or ())
        if is_first:  # a host may stop at any page, so the proxy walks a longer list itself, at the next call
            self.session.tools = tools if entries is not None and cursor is None else None
        if not entries or not self.session.judge.repairs:
            return message.raw
        for name, spec in tools.specs.items():
            if needs_room(spec.get("outputSchema")):
                self.session.with_room.add(name)
            else:
                self.session.with_room.discard(name)
        return page_with_room(message, entries)
