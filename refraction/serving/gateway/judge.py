"""A guard's decision about one choice of a reply, put in the terms of its API."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, get_args

from refraction.checker import Flow
from refraction.conversation.failures import NOT_RUN, as_refusal
from refraction.errors import HistoryError
from refraction.model.calls import RESULT_STEP, Call, Step
from refraction.model.values import Json, printable
from refraction.parser import parse
from refraction.providers.mistral import short_id
from refraction.providers.wire.api import Api, Wishes
from refraction.runtime import Decision, Guard
from refraction.runtime.dependencies import prerequisites
from refraction.runtime.rows import safe_name
from refraction.serving.gateway import prose
from refraction.serving.gateway.tools import Tools

Status: TypeAlias = Literal["valid", "observed", "repaired", "lookup", "retried", "blocked"]
"""From the best to the worst."""

_NO_CALL = "The reply holds no tool call, and one is required."
_WAITED = f"{NOT_RUN} It is sound, but another call of the reply is not. Send it again with that one."
_AS_CALLS = "Send each call as a tool call, and not as text. If you meant to make none, answer without one."
_log = logging.getLogger("refraction.gateway")


def worst(statuses: Iterable[str]) -> str:
    return max(statuses, key=get_args(Status).index, default="passed")


class Complaint(NamedTuple):
    """The arguments of `Api.continued`."""

    choice: Json
    errors: list[str]
    remark: str = ""


class Verdict(NamedTuple):
    status: Status
    choice: Json
    """What the client gets, if this is the last attempt."""
    texts: Mapping[str, str] = {}
    notice: str = ""
    for_model: Complaint | None = None
    """None unless asking again may help."""
    for_history: Complaint | None = None
    """Only the blocked calls and their feedback. The rest never happened, and must not count as said or failed."""
    decision: Decision | None = None


@dataclass(frozen=True, slots=True)
class Judge:
    """For one request. It keeps nothing from one reply to the next."""

    guard: Guard
    api: Api
    tools: Tools
    wishes: Wishes
    name: str
    """The request's, in the audit log."""

    def decide(self, choice: Json, history: Json, *, was_told: bool = False) -> Verdict:
        api = self.api
        if not api.calls(choice) and self._is_answer(choice, was_told=was_told):
            needs_call = self.wishes.needs_call and self.guard.mode != "probe"
            if not needs_call or api.has_any_call(choice) or api.ending(choice) != "finished":
                return Verdict("valid", choice)
            notice = f"Refraction: {_NO_CALL}"
            return Verdict("blocked", api.rebuilt(choice, [], {}, notice), {}, notice, Complaint(choice, [], _NO_CALL))
        decision = self._check(choice, history)
        if decision.mode == "probe":
            return Verdict("valid" if decision.result.status == "valid" else "observed", choice, decision=decision)
        return self._enforced(choice, history, decision)

    def _is_answer(self, choice: Json, *, was_told: bool) -> bool:
        if not self.wishes.reads_text:
            return True
        parsed = parse(choice, self.tools.catalog, self.guard.policy.limits)
        if not parsed.steps:  # to be cut off, or very long, is no fault in an answer
            return all(issue.code != "unreadable" for issue in parsed.issues)
        return not self.wishes.needs_call and prose.only_shows_calls(choice, parsed, was_told=was_told)

    def _check(self, choice: Json, history: Json) -> Decision:
        given: dict[str, Json] = {"catalog": self.tools.catalog, "conversation": self.name}
        try:
            return self._guard().check(choice, messages=history, **given)
        except HistoryError:
            _log.warning("a request's history cannot be read, so its calls are judged without it")
            return self._guard(has_history=False).check(choice, **given)

    def _guard(self, *, has_history: bool = True) -> Guard:
        if has_history and not self.wishes.only and not self.tools.unread:
            return self.guard
        checks = (*self.guard.policy.checks, partial(self._objections, has_history))
        guard, policy = self.guard, self.guard.policy.model_copy(update={"checks": checks})
        return Guard(mode=guard.mode, policy=policy, audit=guard.audit, max_repeats=None, context=guard.context)

    def _objections(self, has_history: bool, call: Step) -> Iterator[str]:
        policy, only, tool = self.guard.policy, self.wishes.only, self.tools.catalog.get(call.name)
        if only and tool and only.isdisjoint((tool.name, tool.bare_name)):
            yield f"This request allows only a call to {', '.join(sorted(only)[:20])}."
        has_rule = any(call.name in rule.tools for rule in policy.rules)
        if call.name in self.tools.unread and (has_rule or policy.for_tool(call.name).withheld_parameters):
            yield "A rule covers this tool, but its schema cannot be loaded, so no call to it can be checked."
        if has_rule and not has_history:
            yield "A rule covers this tool, but the conversation cannot be read, so no call to it can be checked."

    def _enforced(self, choice: Json, history: Json, decision: Decision) -> Verdict:
        api, own = self.api, self.api.calls(choice)
        if decision.runnable and all(call.status == "valid" for call in decision.calls):
            if (native := decision.to_native()) == choice:
                return Verdict("valid", choice, decision=decision)
        else:
            native = decision.to_native()
        parsed = decision.result._request.parsed if decision.result._request else None
        written = self._paired(native, decision, own, history)
        waiting = _waiting(decision)
        sound = [one for one, call in written if call is None or (call.runnable and call.step not in waiting)]
        if not decision.runnable and not decision.blocked:  # the reply is at fault as a whole
            sound = []
        sound = sound[:1] if self.wishes.one_call and (not own or len(written) > len(own)) else sound
        made = len(decision.result.parsed)
        looks_up = any(call.runnable and call.step >= made for call in decision.calls) or bool(waiting)
        if self.wishes.is_stored and looks_up:
            sound, looks_up = [one for one, call in written if one in sound and (not call or call.step < made)], False
        elif sound and (looks_up or decision.runnable):
            texts = prose.without_lifted(choice, parsed, self.tools.catalog) if parsed and not own else {}
            status: Status = "lookup" if looks_up else "repaired"
            return Verdict(status, api.rebuilt(choice, sound, texts), texts, decision=decision)

        texts = prose.up_to_calls(api.texts(choice), choice, parsed, self.tools.catalog)
        notice = _notice(decision)
        verdict = Verdict("blocked", api.rebuilt(choice, sound, texts, notice), texts, notice, decision=decision)
        if decision.fault or api.ending(choice) == "refused":
            return verdict
        answered = [
            (one, decision.feedback(call) if call and not call.runnable else _WAITED)
            for one, call in written
            if call is None or call.step < made
        ]
        blocked = [pair for pair in answered if pair[1] is not _WAITED]
        for_history = self._complaint(choice, blocked, dict.fromkeys(api.texts(choice), "")) if blocked else None
        if own and blocked:
            return verdict._replace(for_model=self._complaint(choice, answered, {}), for_history=for_history)
        remark = f"{as_refusal(decision.feedback() or decision.result.feedback())}\n{_AS_CALLS}"
        return verdict._replace(for_model=Complaint(api.rebuilt(choice, [], {}), [], remark), for_history=for_history)

    def _complaint(self, choice: Json, answered: list[tuple[Json, str]], texts: Mapping[str, str]) -> Complaint:
        return Complaint(
            self.api.rebuilt(choice, [one for one, _ in answered], texts), [error for _, error in answered]
        )

    def _paired(
        self, native: Json, decision: Decision, own: list[Json], history: Json
    ) -> list[tuple[Json, Call | None]]:
        """Each call in the API's form, with its decision. One that is not ours to judge has none."""
        key, written = self.api.id_key, self.api.calls(native)
        by_id = {call.id: call for call in decision.calls}
        unnamed = iter([call for call in decision.calls if call.id not in [one.get(key) for one in written]])
        # A new call's id follows from its text, which a later turn may repeat.
        turn = f"{native.get('id')} {len(history.get(self.api.history_key) or ())}"
        given = [one.get(key) for one in own]
        pairs: list[tuple[Json, Call | None]] = []
        for one in written:
            is_judged = one.get("type") != "custom" and not one.get("toolset_name")
            call = (by_id.get(one.get(key)) or next(unnamed, None)) if is_judged else None
            if is_judged and call is None:
                continue  # the parser did not take it for a call, so nothing vouches for it
            if one.get(key) not in given:
                one = one | {key: short_id(f"{turn} {one.get(key)}")}
            if call is None or call.name != RESULT_STEP or RESULT_STEP in self.tools.catalog:
                pairs.append((one, call))
        return pairs


def _waiting(decision: Decision) -> set[int]:
    """The steps of a labelled sequence that read another's result. A client resolves no references."""
    request = decision.result._request
    if request is None or not any(call.label for call in decision.calls) or not decision.runnable:
        return set()
    needs = prerequisites(Flow(decision.calls, request))
    return {call.step for call, before in zip(decision.calls, needs, strict=True) if before}


def _notice(decision: Decision) -> str:
    """For the user, and for the model's next turn. Unlike the feedback, it holds no call to copy."""
    result, blocked = decision.result, {None, *(call.step for call in decision.blocked)}
    reasons = [issue.message for issue in result.issues if issue.severity == "error" and issue.step in blocked]
    reasons = reasons or [question.message for question in result.questions] or [decision.feedback()]
    names = ", ".join(dict.fromkeys(safe_name(call.name) for call in decision.blocked[:5] if call.name))
    lines = [f"- {printable(reason)[:500]}" for reason in [*dict.fromkeys(reasons)][:5]]
    return "\n".join((f"Refraction did not let the call{f' to {names}' if names else ''} run.", *lines))
