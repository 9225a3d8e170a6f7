"""Writes a guard's decision back into a reply, in the form of the reply's API."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from refraction.api.result import request_of, run
from refraction.catalog import Catalog
from refraction.checker import Flow
from refraction.gate.signals import Signal
from refraction.history.failures import NOT_RUN, as_refusal
from refraction.messages.api import Api, RequestOptions
from refraction.messages.dispatch import as_part, read_part
from refraction.messages.events import Ending, Event, Extra, OpaqueCall, Reasoning, Stop, Text, ToolCall
from refraction.messages.fields import field_at, without
from refraction.messages.provider import short_id
from refraction.messages.replies import read_reply
from refraction.model.calls import RESULT_STEP, Call
from refraction.model.lazy import cached_property
from refraction.model.values import Json, canonical, grouped, printable
from refraction.parser import Parsed
from refraction.parser.text.pieces import is_punctuation
from refraction.parser.writing import without_calls
from refraction.rules.evaluation import HOLDING
from refraction.runtime import Decision
from refraction.runtime.audit import safe_name
from refraction.runtime.decision import approval_states
from refraction.serving.gateway.stream import start_of_call
from refraction.serving.gateway.wire import MAX_BODY_VALUES, RefusalError

_REFUSALS, _CUTS = (Ending.INTERRUPTED, Ending.REFUSED), (Ending.OUT_OF_ROOM, Ending.PAUSED)


class ReplyChoice:
    """One choice of a reply, with its calls, its texts and how it ended."""

    def __init__(self, api: Api, body: Json) -> None:
        self.api, self.body = api, body
        self.calls = api.calls(body)
        self.trimmed = api.trimmed(body)

    @cached_property
    def _events(self) -> list[Event]:
        """The choice's events. They are read lazily, because a valid call never needs them."""
        return read_reply(self.trimmed, MAX_BODY_VALUES)

    @cached_property
    def texts(self) -> list[str]:
        return [event.text for event in self._events if type(event) is Text]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [event for event in self._events if type(event) is ToolCall and not event.may_be_hosted]

    @property
    def has_any_call(self) -> bool:
        """Whether it has a call, even one that the provider runs itself."""
        return any(isinstance(event, ToolCall | OpaqueCall) for event in self._events)

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing at all, not even reasoning."""
        has_other = any(type(one) is Reasoning or (type(one) is Extra and one.is_block) for one in self._events)
        return not (has_other or self.has_any_call or any(self.texts))

    @cached_property
    def ending(self) -> Literal["finished", "cut", "refused"]:
        """How the reply ended, by its first stop reason or by any refusal."""
        endings = [event.ending for event in self._events if type(event) is Stop] or [Ending.FINISHED]
        if endings[0] in _REFUSALS or Ending.REFUSED in endings:
            return "refused"
        return "cut" if endings[0] in _CUTS else "finished"

    def rebuilt(self, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        """The body with these calls in place of its own, these texts for the old ones, and a notice added."""
        return self.api.rebuilt(self.body, calls, texts, notice, is_finished=self.ending == "finished")


def is_judged(call: Json) -> bool:
    """Whether a call has a schema to be judged by. One in free text, or to a provider's own tool, has none."""
    return OpaqueCall not in map(type, read_part(as_part(call)) or ())


ReplyOutcome: TypeAlias = Literal["valid", "observed", "repaired", "retried", "lookup", "held", "blocked"]
"""From the best to the worst."""


def worst_outcome(statuses: Iterable[str]) -> str:
    return max(statuses, key=get_args(ReplyOutcome).index, default="passed")


class RetryFeedback(NamedTuple):
    """What the model is told when it is asked again: the arguments of `Api.retry_request`."""

    choice: Json
    errors: list[str]
    remark: str = ""


class ReplyVerdict(NamedTuple):
    """What the judge says of one choice."""

    status: ReplyOutcome
    choice: Json
    """What the client gets, if this is the last attempt."""
    texts: Mapping[str, str] = {}
    """What became of the texts that held calls."""
    notice: str = ""
    for_model: RetryFeedback | None = None
    """None unless asking again may help."""
    for_history: RetryFeedback | None = None
    """Only the blocked calls and their feedback. The rest never happened, and must not count as said or failed."""
    decision: Decision | None = None
    may_be_answer: bool = False
    """Whether the choice is a text that may only show a call. It passes as it is, unless asking brings the call."""


_WAITED = f"{NOT_RUN} It is sound, but another call of the reply is not. Send it again with that one."
_AS_CALLS = (
    "If you meant to make a call, send it as a tool call, with no text or code fence around it. "
    "If you were only showing or quoting it, answer without a call."
)
_ONE_BY_ONE = "Send each call as a tool call of its own."
_UNSTORED = "Refraction did not let the call run. It is no tool call in the conversation that the provider stores."
_HELD = "Refraction is holding this call until a person approves it."
_MAX_SHOWN = 5
"""Names and reasons in a notice."""


class _WrittenCall(NamedTuple):
    native: Json
    call: Call | None
    """None if it is not ours to judge."""


def new_id(turn: str, call: Call) -> str:
    """Make an id for a call that the upstream did not name. `turn` is in it, since a later turn may repeat the call."""
    return short_id(f"{turn} {call.id or canonical([call.step, call.name, call.arguments])}")


def involves_a_person(decision: Decision) -> bool:
    """Whether a call waits for a person or was refused by one. A retry would invite the model to go round them."""
    return not {"asked", "refused"}.isdisjoint(approval_states(decision).values())


class Delivery:
    """Turns a decision about a choice that must change into a verdict. `turn` tells this reply from the others."""

    def __init__(
        self, options: RequestOptions, catalog: Catalog, choice: ReplyChoice, decision: Decision, turn: str
    ) -> None:
        self._api, self._options, self._catalog = choice.api, options, catalog
        self._choice, self._decision, self._turn = choice, decision, turn
        self._request = request_of(decision.result)
        self._parsed = self._request.parsed if self._request else None
        self._own = choice.calls
        self._delivered: Sequence[Json] = ()
        self._written = written = [*self._paired(self._api.calls(decision.to_native()))]
        made = len(decision.result.parsed)
        self._made = [one for one in written if one.call is None or one.call.step < made]
        self._inserted = [one.native for one in written if one.call and one.call.step >= made and one.call.runnable]

    def verdict(self) -> ReplyVerdict:
        decision, waiting = self._decision, self._waiting()
        if self._has_foreign_call():
            raise RefusalError(502, "The upstream's reply holds a faulty call in a form that its API does not have.")
        sound = [native for native, call in self._made if not call or (call.runnable and call.step not in waiting)]
        if not decision.runnable and not decision.blocked:  # the reply is at fault as a whole
            sound = []
        # A program of the provider's goes on only with the results of all its calls.
        is_from_program = any(map(self._api.is_from_program, self._own))
        if is_from_program and not decision.runnable:
            return self._blocked([])
        # An upstream that keeps the conversation takes no result for a call that is not its own.
        given = [*map(self._api.id_of, self._own)]
        if self._options.is_stored and any(self._api.id_of(call) not in given for call in sound):
            return self._not_stored() if decision.runnable else self._blocked([])
        first = [] if self._options.is_stored or is_from_program else self._inserted or [*self._lookups(waiting)]
        calls = [*first, *sound]
        if self._options.one_call and len(calls) > len(self._own):
            calls = calls[:1]
        if not calls or not (waiting or decision.runnable) or (self._options.is_stored and not decision.runnable):
            return self._blocked(sound[:1] if self._options.one_call and not self._own else sound)
        texts = texts_without_calls(self._choice.body, self._parsed, self._catalog) if self._parsed else {}
        self._delivered, rebuilt = calls, self._choice.rebuilt(calls, texts)
        return ReplyVerdict("lookup" if waiting or first else "repaired", rebuilt, texts, decision=decision)

    def delivered(self) -> list[Call]:
        """The decision's calls that go to the client. They are matched by identity, since they may have no ids."""
        going = {*map(id, self._delivered)}
        return [call for native, call in self._written if call and id(native) in going]

    def _has_foreign_call(self) -> bool:
        """Whether the reply has a call in another API's form, which could be neither repaired nor taken out."""
        parsed = self._parsed
        places = map(parsed.origin.place, range(len(parsed.steps))) if parsed else ()
        return len({place.path for place in places if not place.host}) > len(self._own)

    def _paired(self, written: list[Json]) -> Iterator[_WrittenCall]:
        """Pair each call in the API's form with the decision's call, and give new calls an id."""
        api, calls = self._api, self._decision.calls
        by_id, given = {call.id: call for call in calls}, {repr(api.id_of(one)) for one in self._own}
        named = {key for key in map(api.id_of, written) if isinstance(key, str)}
        unnamed = iter([call for call in calls if call.id not in named])
        for one in written:
            if not is_judged(one):
                yield _WrittenCall(one, None)
                continue
            key = api.id_of(one)
            call = (by_id.get(key) if isinstance(key, str) else None) or next(unnamed, None)
            # Nothing vouches for what the parser did not take for a call.
            if call and (call.name != RESULT_STEP or RESULT_STEP in self._catalog):
                yield _WrittenCall(one if repr(key) in given else api.with_new_id(one, new_id(self._turn, call)), call)

    def _waiting(self) -> set[int]:
        """The steps that have no fault, but need a result which the client has yet to fetch."""
        decision, result = self._decision, self._decision.result
        held = {issue.step for issue in result.issues if issue.code in HOLDING and issue.severity == "error"}
        held -= {question.step for question in result.questions}
        waiting = {call.step for call in result.calls if call.step in held and call.status == "needs_input"}
        waiting &= {call.step for call in decision.blocked}
        if self._request and any(call.label for call in decision.calls):  # a client resolves no references
            needs = Flow(decision.calls, self._request).prerequisites()
            waiting |= {call.step for call, some in zip(decision.calls, needs, strict=True) if some and call.runnable}
        return waiting

    def _lookups(self, waiting: set[int]) -> Iterator[Json]:
        """The look-up calls that the waiting steps' rules need, in the API's form.

        A request's tools cannot declare their effects, so the policy is trusted that a look-up only reads.
        """
        request, provider = self._request, self._api
        wanted = {
            canonical(lookup): (issue.step, lookup)
            for issue in self._decision.result.issues
            if issue.step in waiting and issue.code in HOLDING and (lookup := issue.expected.get("lookup"))
        }
        for seed, (step, lookup) in wanted.items():
            if request is None or (tool := self._catalog.get(lookup["name"])) is None:
                continue
            if (request.policy.for_tool(tool.name).effects or tool.effects) in ("write", "destructive"):
                continue
            checked = run(request.reading(lookup))
            if checked.runnable and len(checked.calls) == 1:
                arguments = provider.written(checked.calls[0].arguments)
                # The held call's other fields stay, since one may be the signature of the model's reasoning.
                held: Json = next((native for native, call in self._made if call and call.step == step), {})
                new = without(held, "id", "namespace") | provider.new_call(None, tool.bare_name, arguments)
                new = provider.with_new_id(new, short_id(f"{self._turn} {seed}"))
                yield new | ({"namespace": tool.namespace} if tool.namespace else {})

    def _blocked(self, sound: Sequence[Json]) -> ReplyVerdict:
        choice, decision, self._delivered = self._choice, self._decision, sound
        texts, notice = texts_before_calls(choice.texts, choice.body, self._parsed, self._catalog), self._notice()
        status: ReplyOutcome = "held" if decision.approvals else "blocked"
        verdict = ReplyVerdict(status, choice.rebuilt(sound, texts, notice), texts, notice, decision=decision)
        if decision.fault or choice.ending == "refused" or involves_a_person(decision):
            return verdict
        blocked = [one for one in self._made if one.call and not one.call.runnable]
        for_history = self._retry_feedback(blocked, dict.fromkeys(choice.texts, "")) if blocked else None
        if self._own and blocked:
            return verdict._replace(for_model=self._retry_feedback(self._made, {}), for_history=for_history)
        remark = f"{as_refusal(decision.feedback() or decision.result.feedback())}\n{_AS_CALLS}"
        return verdict._replace(for_model=RetryFeedback(choice.rebuilt([], {}), [], remark), for_history=for_history)

    def _not_stored(self) -> ReplyVerdict:
        """The verdict for valid calls that the upstream has not stored. The model must make them itself."""
        choice, error = self._choice, f"{NOT_RUN} {_AS_CALLS if not self._own else _ONE_BY_ONE}"
        texts = texts_before_calls(choice.texts, choice.body, self._parsed, self._catalog)
        again = RetryFeedback(choice.body, [error] * len(self._own), "" if self._own else error)
        return ReplyVerdict(
            "blocked", choice.rebuilt([], texts, _UNSTORED), texts, _UNSTORED, again, decision=self._decision
        )

    def _retry_feedback(self, written: Sequence[_WrittenCall], texts: Mapping[str, str]) -> RetryFeedback:
        errors = [self._decision.feedback(call) if call and not call.runnable else _WAITED for _, call in written]
        return RetryFeedback(self._choice.rebuilt([one.native for one in written], texts), errors)

    def _notice(self) -> str:
        """The text for the user and the model's next turn. A held call is shown in full, for its approval."""
        decision = self._decision
        held = [f"{_HELD}\n{question.message}\nApproval id: {question.id}" for question in decision.approvals]
        others = {call.step for call in decision.blocked} - {question.step for question in decision.approvals}
        return "\n\n".join([*held, *([self._reasons({None, *others})] if others or not held else ())])

    def _reasons(self, blocked: set[int | None]) -> str:
        """Say why calls were blocked. Unlike the feedback, this offers no call to copy."""
        decision, result = self._decision, self._decision.result
        asked = [question.message for question in result.questions if not question.is_approval]
        reasons = [issue.message for issue in result.issues if issue.severity == "error" and issue.step in blocked]
        reasons = reasons or asked or [decision.feedback()]
        written = [step.name for number, step in enumerate(result.parsed) if number in blocked and step.name]
        names = ", ".join(dict.fromkeys(map(safe_name, written[:_MAX_SHOWN])))
        lines = [f"- {printable(reason)[:500]}" for reason in [*dict.fromkeys(filter(None, reasons))][:_MAX_SHOWN]]
        return "\n".join((f"Refraction did not let the call{f' to {names}' if names else ''} run.", *lines))


def only_shows_calls(choice: Json, parsed: Parsed) -> bool:
    """Whether the text is an answer with examples: none is clearly meant, and it goes on after them."""
    doubted = {step for step, note in parsed.notes if note.signal is Signal.MAY_NOT_BE_MEANT}
    if not doubted.issuperset(range(len(parsed.steps))):
        return False
    spans = _spans(choice, parsed)
    return bool(spans) and all(not is_punctuation(text[found[-1][1] :]) for text, found in spans.items())


def texts_without_calls(choice: Json, parsed: Parsed, catalog: Catalog) -> dict[str, str]:
    """Map each text that held calls to what is left of it once they are taken out.

    A stream has shown the text up to where it was held, so exactly that much is kept unchanged.
    """
    texts = {}
    for text, spans in _spans(choice, parsed).items():
        held = start_of_call(text, catalog)
        start = held if held is not None and held <= spans[0][0] else 0
        rest = without_calls(text[start:], [(first - start, last - start) for first, last in spans])
        gap = " " if rest and text[:start] and not text[start - 1].isspace() else ""
        texts[text] = f"{text[:start]}{gap}{rest}"
    return texts


def texts_before_calls(texts: Iterable[str], choice: Json, parsed: Parsed | None, catalog: Catalog) -> dict[str, str]:
    """Map each text to its part before the first call, since some clients run the calls that they find in a text."""
    spans, cut = _spans(choice, parsed) if parsed else {}, {}
    for text in texts:
        held = start_of_call(text, catalog)
        if starts := [*(() if held is None else (held,)), *(start for start, _ in spans.get(text, ())[:1])]:
            cut[text] = text[: min(starts)]
    return cut


def _spans(choice: Json, parsed: Parsed) -> dict[str, list[tuple[int, int]]]:
    """Where the calls stand in each text. Those in the reasoning, and mere traces, have no width and are left out."""
    places = (place for place in map(parsed.origin.place, range(len(parsed.steps))) if place.host)
    wide = ((field_at(choice, place.path), place.span) for place in places if place.span[0] < place.span[1])
    return {text: sorted(set(spans)) for text, spans in grouped(wide).items()}
