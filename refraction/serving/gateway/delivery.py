"""A guard's decision about a choice that must change, put in the terms of its API."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refraction.api.result import request_of, run
from refraction.catalog import Catalog
from refraction.checker import Flow
from refraction.history.failures import NOT_RUN, as_refusal
from refraction.messages.api import RequestOptions
from refraction.messages.fields import without
from refraction.messages.provider import short_id
from refraction.model.calls import RESULT_STEP, Call
from refraction.model.values import Json, canonical, printable
from refraction.rules.evaluation import HOLDING
from refraction.runtime import Decision
from refraction.runtime.decision import approval_states
from refraction.runtime.redaction import safe_name
from refraction.serving.gateway import prose
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.choice import Choice, is_judged
from refraction.serving.gateway.verdicts import Complaint, Status, Verdict

_WAITED = f"{NOT_RUN} It is sound, but another call of the reply is not. Send it again with that one."
_AS_CALLS = (
    "If you meant to make a call, send it as a tool call, with no text or code fence around it. "
    "If you were only showing or quoting it, answer without a call."
)
_ONE_BY_ONE = "Send each call as a tool call of its own."
_UNSTORED = "Refraction did not let the call run. It is no tool call in the conversation that the provider stores."
_HELD = "Refraction is holding this call until a person approves it."
_SHOWN = 5
"""Names and reasons in a notice."""


class _Written(NamedTuple):
    native: Json
    call: Call | None
    """None if it is not ours to judge."""


def new_id(turn: str, call: Call) -> str:
    """For a call whose id is not the upstream's own. It follows from its text, which a later turn may repeat."""
    return short_id(f"{turn} {call.id or canonical([call.step, call.name, call.arguments])}")


def is_with_a_person(decision: Decision) -> bool:
    """Whether a call waits for a person, or one has refused it. A retry would invite the model to go round them."""
    return not {"asked", "refused"}.isdisjoint(approval_states(decision).values())


class Delivery:
    """`turn` tells this reply from the conversation's others."""

    def __init__(
        self, options: RequestOptions, catalog: Catalog, choice: Choice, decision: Decision, turn: str
    ) -> None:
        self._api, self._wishes, self._catalog = choice.api, options, catalog
        self._choice, self._decision, self._turn = choice, decision, turn
        self._request = request_of(decision.result)
        self._parsed = self._request.parsed if self._request else None
        self._own = choice.calls
        self._going: Sequence[Json] = ()
        self._written = written = [*self._paired(self._api.calls(decision.to_native()))]
        made = len(decision.result.parsed)
        self._made = [one for one in written if one.call is None or one.call.step < made]
        self._inserted = [one.native for one in written if one.call and one.call.step >= made and one.call.runnable]

    def verdict(self) -> Verdict:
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
        if self._wishes.is_stored and any(self._api.id_of(call) not in given for call in sound):
            return self._not_stored() if decision.runnable else self._blocked([])
        first = [] if self._wishes.is_stored or is_from_program else self._inserted or [*self._lookups(waiting)]
        calls = [*first, *sound]
        if self._wishes.one_call and len(calls) > len(self._own):
            calls = calls[:1]
        if not calls or not (waiting or decision.runnable) or (self._wishes.is_stored and not decision.runnable):
            return self._blocked(sound[:1] if self._wishes.one_call and not self._own else sound)
        texts = prose.without_lifted(self._choice.body, self._parsed, self._catalog) if self._parsed else {}
        self._going, rebuilt = calls, self._choice.rebuilt(calls, texts)
        return Verdict("lookup" if waiting or first else "repaired", rebuilt, texts, decision=decision)

    def delivered(self) -> list[Call]:
        """The decision's calls that go out with the verdict. They may have no ids to be told by."""
        going = {*map(id, self._going)}
        return [call for native, call in self._written if call and id(native) in going]

    def _has_foreign_call(self) -> bool:
        """The parser reads more forms than an API has, and such a call could be neither mended nor taken out."""
        parsed = self._parsed
        places = map(parsed.origin.place, range(len(parsed.steps))) if parsed else ()
        return len({place.path for place in places if not place.host}) > len(self._own)

    def _paired(self, written: list[Json]) -> Iterator[_Written]:
        api, calls = self._api, self._decision.calls
        by_id, given = {call.id: call for call in calls}, {repr(api.id_of(one)) for one in self._own}
        named = {key for key in map(api.id_of, written) if isinstance(key, str)}
        unnamed = iter([call for call in calls if call.id not in named])
        for one in written:
            if not is_judged(one):
                yield _Written(one, None)
                continue
            key = api.id_of(one)
            call = (by_id.get(key) if isinstance(key, str) else None) or next(unnamed, None)
            # Nothing vouches for what the parser did not take for a call.
            if call and (call.name != RESULT_STEP or RESULT_STEP in self._catalog):
                yield _Written(one if repr(key) in given else api.with_new_id(one, new_id(self._turn, call)), call)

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
        """A request's tools cannot declare their effects, so the policy's word that one is a look-up stands."""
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

    def _blocked(self, sound: Sequence[Json]) -> Verdict:
        choice, decision, self._going = self._choice, self._decision, sound
        texts, notice = prose.up_to_calls(choice.texts, choice.body, self._parsed, self._catalog), self._notice()
        status: Status = "held" if decision.approvals else "blocked"
        verdict = Verdict(status, choice.rebuilt(sound, texts, notice), texts, notice, decision=decision)
        if decision.fault or choice.ending == "refused" or is_with_a_person(decision):
            return verdict
        blocked = [one for one in self._made if one.call and not one.call.runnable]
        for_history = self._complaint(blocked, dict.fromkeys(choice.texts, "")) if blocked else None
        if self._own and blocked:
            return verdict._replace(for_model=self._complaint(self._made, {}), for_history=for_history)
        remark = f"{as_refusal(decision.feedback() or decision.result.feedback())}\n{_AS_CALLS}"
        return verdict._replace(for_model=Complaint(choice.rebuilt([], {}), [], remark), for_history=for_history)

    def _not_stored(self) -> Verdict:
        """The calls are sound, but the model has to make them itself."""
        choice, error = self._choice, f"{NOT_RUN} {_AS_CALLS if not self._own else _ONE_BY_ONE}"
        texts = prose.up_to_calls(choice.texts, choice.body, self._parsed, self._catalog)
        again = Complaint(choice.body, [error] * len(self._own), "" if self._own else error)
        return Verdict(
            "blocked", choice.rebuilt([], texts, _UNSTORED), texts, _UNSTORED, again, decision=self._decision
        )

    def _complaint(self, written: Sequence[_Written], texts: Mapping[str, str]) -> Complaint:
        errors = [self._decision.feedback(call) if call and not call.runnable else _WAITED for _, call in written]
        return Complaint(self._choice.rebuilt([one.native for one in written], texts), errors)

    def _notice(self) -> str:
        """For the user, and for the model's next turn. A held call is shown whole, since that is what is approved."""
        decision = self._decision
        held = [f"{_HELD}\n{question.message}\nApproval id: {question.id}" for question in decision.approvals]
        others = {call.step for call in decision.blocked} - {question.step for question in decision.approvals}
        return "\n\n".join([*held, *([self._reasons({None, *others})] if others or not held else ())])

    def _reasons(self, blocked: set[int | None]) -> str:
        """Unlike the feedback, they offer no call to copy."""
        decision, result = self._decision, self._decision.result
        asked = [question.message for question in result.questions if not question.is_approval]
        reasons = [issue.message for issue in result.issues if issue.severity == "error" and issue.step in blocked]
        reasons = reasons or asked or [decision.feedback()]
        written = [step.name for number, step in enumerate(result.parsed) if number in blocked and step.name]
        names = ", ".join(dict.fromkeys(map(safe_name, written[:_SHOWN])))
        lines = [f"- {printable(reason)[:500]}" for reason in [*dict.fromkeys(filter(None, reasons))][:_SHOWN]]
        return "\n".join((f"Refraction did not let the call{f' to {names}' if names else ''} run.", *lines))
