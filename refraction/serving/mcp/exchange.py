"""What the proxy does to the messages in each direction, whatever carries them. It does no input or output."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.runtime import Decision
from refraction.serving.mcp import elicitation, raw_json, structured
from refraction.serving.mcp.judge import Judge, Verdict
from refraction.serving.mcp.listing import ListingError, Tools, read_page
from refraction.serving.mcp.messages import Message, Packet, RequestId, read_message, refusal, with_call, with_note

_MAX_AWAITED = 10_000


@dataclass(slots=True)
class Session:
    """One caller, and the tools that the server last listed for it."""

    judge: Judge
    name: str
    tools: Tools | None = None
    with_room: set[str] = field(default_factory=set)
    """The tools whose output schema this caller was given with room for a note."""
    offers_forms: bool = False
    """Whether the host has said in its handshake that it can ask its user."""

    def output_schema(self, tool: str, tools: Tools) -> Json:
        """As this caller holds it."""
        schema = tools.specs.get(tool, {}).get("outputSchema")
        return structured.with_room(schema) if tool in self.with_room else schema

    def tools_for(self, packet: Packet) -> Tools | None:
        """The known tools, if every call here is valid as it stands. Otherwise the list has to be asked for.

        A server need not announce a change, and on an old list a call to a new tool would look like a misspelling.
        """
        tools = self.tools
        return tools if tools and all(self.judge.is_valid(call, tools) for call in calls_in(packet)) else None


class Passage(NamedTuple):
    """What becomes of a host's packet."""

    to_server: bytes | None
    to_host: bytes | None = None
    repair: Verdict | None = None
    """The repair of a call that came alone."""
    question: Question | None = None
    """For the host's user. With an answer, pass the packet again. Without one, send `to_host`."""


class _Awaited(NamedTuple):
    """A request whose response the proxy has to read."""

    tool: str | None
    """None for a page of a list."""
    repair: Verdict | None = None
    output_schema: Json = None
    is_first_page: bool = False
    decision: Decision | None = None
    """If the policy will ask how its call went."""
    approved: tuple[str, ...] = ()


def calls_in(packet: Packet) -> list[Message]:
    """A request that names no tool is not among them: it breaks the protocol, which is for the server to say."""
    calls = (message for message in packet.messages if message.is_call)
    return [call for call in calls if isinstance(call.params.get("name"), str) or not call.legible]


class Exchange:
    """The requests under way among which an id is unique."""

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
        self, packet: Packet, tools: Tools | ListingError | None = None, answers: Mapping[str, bool] = {}
    ) -> Passage:
        """`tools` is needed if the packet holds a call. `answers` are to the `question` of its last passage."""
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
        return Passage(packet.holding(passed), answer, None if packet.batch else repair, question)

    def inbound(self, packet: Packet) -> list[bytes]:
        """What the host gets for a server's packet. Most often that is the same bytes."""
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
        repair: Verdict | None,
        decision: Decision | None,
        tools: Tools | ListingError | None,
        approved: tuple[str, ...],
    ) -> None:
        if (cancelled := message.cancels) is not None:
            self._awaited.pop(cancelled, None)
            if cancelled in self._held:
                self._held[cancelled] = False
        elif message.id is None:
            return
        elif repair and isinstance(tools, Tools):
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
        if message.method == "notifications/tools/list_changed":
            self.session.tools = None
        awaited = self._awaited.pop(message.id, None) if message.is_response and message.id is not None else None
        is_put_off = awaited and awaited.decision and self.session.judge.answered(awaited.decision, message.body)
        if is_put_off or elicitation.has_state_like_ours(message):
            approved = [*awaited.approved] if awaited and is_put_off else []
            message = read_message(elicitation.with_approval(message, approved))
        if awaited is None:
            return message.raw
        if awaited.tool is None:
            return self._page(message, is_first=awaited.is_first_page)
        if (repair := awaited.repair) is None:
            return message.raw
        noted = structured.with_structured_note(message, repair.text, awaited.output_schema)
        return with_note(Message(noted, message.body, message.legible), repair.text, repair.meta)

    def _page(self, message: Message, *, is_first: bool) -> bytes:
        entries, cursor = read_page(message)
        tools = Tools(entries or ())
        if is_first:  # a host may stop at any page, so the proxy walks a longer list itself, at the next call
            self.session.tools = tools if entries is not None and cursor is None else None
        if not entries or not self.session.judge.repairs:
            return message.raw
        for name, spec in tools.specs.items():
            if structured.needs_room(spec.get("outputSchema")):
                self.session.with_room.add(name)
            else:
                self.session.with_room.discard(name)
        return structured.page_with_room(message, entries)
