"""Holds a trace that has been through the repair, and says which of its repairs the log confirms."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.errors import UnresolvedError
from refraction.history.calls import Returned
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.edits import Edit
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.policy import Policy
from refraction.model.questions import Question, ask_name
from refraction.model.references import Syntax, bare
from refraction.model.values import Json
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.traces import Trace
from refraction.offline.metrics import CanonicalCall, canonical_calls
from refraction.parser import parse
from refraction.runtime.audit import FORMAT_VERSION, HIDDEN
from refraction.runtime.conversations import memory_name

ReplayMode: TypeAlias = Literal["whole", "steps", "recorded"]
"""The last is for a row of the audit log."""
DECISION = "decision"


@dataclass
class JudgedReply:
    """One reply of a trace, with its verdict and what the log says came of its calls."""

    result: Result
    event: int = 0
    """Its place among the trace's events."""
    memory: dict[str, Json] = field(default_factory=dict)
    """What was known when it was written."""
    returned: dict[int, Returned] = field(default_factory=dict)
    """By step, what the log says that the tool returned."""
    confirmed: list[Edit] = field(default_factory=list)
    refused: list[tuple[str, Edit]] = field(default_factory=list)
    """The edits that a person turned down, each with its tool."""
    redacted: bool = False
    time: float | None = None
    """When it was written, if the log says."""
    not_allowed: frozenset[int] = frozenset()
    """In a row of the audit log, the steps that the guard did not let run."""

    def was_stopped(self, step: int) -> bool:
        """Whether the log shows that a guard really kept this call from running."""
        return step in self.not_allowed or (step in self.returned and self.returned[step].is_refusal)


class Replay:
    """A trace with the verdict on each reply. Steps are numbered through all replies, in the order of writing."""

    def __init__(
        self, trace: Trace, catalog: Catalog, policy: Policy, mode: ReplayMode, turns: list[JudgedReply]
    ) -> None:
        """Raises `BadRowError` if the ground truth cannot be read."""
        self.trace = trace
        self.catalog = catalog
        self.policy = policy
        self.mode = mode
        self.turns = turns
        self.earlier: list[JudgedReply] = []
        """The replies before those, which count in another trace."""
        self.status: Status = "valid"
        self.written: list[Step] = []
        self.issues: list[Issue] = []
        self.edits: list[Edit] = []
        """The steps of these and of the issues are numbered within their own turns."""
        self.numbered_turns: list[tuple[int, JudgedReply]] = []
        """Each turn, with the number of its first step."""
        self.calls: list[tuple[int | None, Call, JudgedReply]] = []
        """The repaired calls in running order, each with its number, which an inserted call lacks."""
        for turn in turns:
            result, first = turn.result, len(self.written)
            if result.status != self.status:
                self.status = worst((self.status, result.status))
            self.written += result.parsed
            self.issues += result.issues
            self.edits += result.edits
            self.numbered_turns.append((first, turn))
            for call in result.calls:
                self.calls.append((first + call.step if call.step < len(result.parsed) else None, call, turn))
        self.true_plan = None if trace.truth is None else _read_truth(trace.truth, catalog, policy)
        """The ground truth as it was given."""
        self._canonical: dict[str, list[CanonicalCall]] = {}

    def canonical_calls(self, steps: Sequence[Step], known: Iterable[str] = ()) -> list[CanonicalCall]:
        """A cached `canonical_calls`, since the tags and each metric ask for the same few sequences."""
        known = [*known]
        key = repr([known, *((step.name, step.label, step.arguments) for step in steps)])  # `==` takes true for 1
        if key not in self._canonical:
            self._canonical[key] = canonical_calls(steps, known)
        return self._canonical[key]

    @cached_property
    def passes_values(self) -> bool:
        """Whether the model copies results into its calls, as in a chat, where a plan would use references."""
        return self.trace.is_conversation and not any(step.label for step in self.written)

    @cached_property
    def proposed(self) -> list[Step]:
        """The repaired calls, with references only if the model writes such itself."""
        return [with_values(call, turn.memory) if self.passes_values else call for _, call, turn in self.calls]

    @cached_property
    def unattended(self) -> list[Step]:
        """The calls after the repairs that need no answer. A blocked call stays as it was written, in its place."""
        running, blocked = [], []
        for (number, call, _), step in zip(self.calls, self.proposed, strict=True):
            if call.runnable:
                running.append((number, step))
            elif number is not None:
                blocked.append((number, self.written[number]))
        # A call that was inserted or moved up goes with the first written of those that follow it.
        places = accumulate((len(self.written) if one is None else one for one, _ in reversed(running)), min)
        placed = [(place, step) for place, (_, step) in zip(reversed([*places]), running, strict=True)]
        return [step for _, step in sorted(placed + blocked, key=lambda pair: pair[0])]

    @cached_property
    def labelled(self) -> list[Step]:
        """The repaired calls, under the labels by which later turns knew their results."""
        return [
            call.model_copy(update={"label": memory_name_of(call)}) if self.mode == "steps" else call
            for _, call, _ in self.calls
        ]

    @cached_property
    def truth(self) -> list[Step] | None:
        """The ground truth in the trace's style: with values for references, if the trace copies values."""
        if self.true_plan is None or not self.passes_values:
            return self.true_plan
        outcomes = [
            (step, outcome.value)
            for (_, call, turn), step in zip(self.calls, self.proposed, strict=True)
            if (outcome := turn.returned.get(call.step)) and not outcome.looks_failed
        ]
        steps, memory = [], dict(self.trace.memory)
        for step in self.true_plan:
            steps.append(step := with_values(step, memory))
            for made, value in outcomes if step.label else ():
                if (made.name, made.arguments) == (step.name, step.arguments):
                    memory[memory_name_of(step)] = value
        return steps


def _read_truth(given: Json, catalog: Catalog, policy: Policy) -> list[Step]:
    parsed = parse(given, catalog, policy.limits)
    if faults := [issue.message for issue in parsed.issues if issue.severity == "error"]:
        raise BadRowError(f"its ground truth cannot be read: {faults[0]}")
    if not parsed.steps and isinstance(given, str) and given.strip() not in ("", "[]"):
        raise BadRowError("its ground truth is text with no call in it; where no call is right, write []")
    return [*parsed.steps]


def without_rules(policy: Policy) -> Policy:
    """The policy without its rules and records, for judging a whole plan, which has none of their results."""
    return policy.model_copy(update={"rules": (), "records": {}}) if policy.rules or policy.records else policy


def memory_name_of(step: Step) -> str:
    """The name under which a step's result is kept in the memory."""
    return bare(step.label or "") or memory_name(step.name)


def with_values(step: Step, memory: dict[str, Json]) -> Step:
    """The step with its references resolved. One that leads nowhere stays as it is."""
    arguments, syntax = dict(step.arguments), Syntax(memory, guess=False)
    for name, value in step.arguments.items() if memory else ():
        with suppress(UnresolvedError):
            arguments[name] = resolve(value, memory, syntax)
    return step.model_copy(update={"arguments": arguments})


# Which repairs a log confirms. A repair that merely looked likely teaches nothing: it may be our own mistake.


class CallEvidence(NamedTuple):
    """What the log says for and against one repaired call."""

    call: Call
    turn: JudgedReply
    edits: list[Edit]
    confirmed: bool
    """Whether the ground truth has the repaired call, or the model's next try was that call and it did not fail."""
    contradicted: bool
    """Whether there is a ground truth, and it lacks the call."""
    retries: list[Call]
    """The calls of the model's next reply that were valid and did not fail."""

    def trusts(self, edit: Edit) -> bool:
        return self.confirmed or edit in self.turn.confirmed or (edit.grade == "safe" and not self.contradicted)

    @property
    def is_sound(self) -> bool:
        """Whether the call is right as a whole, as far as the log can tell."""
        outcome = self.turn.returned.get(self.call.step)
        failed = self.call.status == "valid" and outcome is not None and outcome.looks_failed
        stands = self.confirmed or (self.call.runnable and not self.contradicted and not failed)
        return stands and all(map(self.trusts, self.edits))


def call_evidence(replay: Replay) -> Iterator[CallEvidence]:
    """Yield the evidence on each of `replay.calls`."""
    if replay.truth is None:
        in_truth = [False] * len(replay.calls)
    else:
        truths = {call.key for call in replay.canonical_calls(replay.truth, replay.trace.memory)}
        in_truth = [call.key in truths for call in replay.canonical_calls(replay.proposed, replay.trace.memory)]
    following = {id(turn): after for turn, after in zip(replay.turns, replay.turns[1:], strict=False)}
    for (_, call, turn), step, is_true in zip(replay.calls, replay.proposed, in_truth, strict=True):
        edits = [edit for edit in turn.result.edits if edit.step in (call.step, None)]
        contradicted = replay.truth is not None and not is_true
        retries = [] if call.status == "valid" else _worked(following.get(id(turn)))
        retried = not contradicted and any((one.name, one.arguments) == (step.name, step.arguments) for one in retries)
        yield CallEvidence(call, turn, edits, is_true or retried, contradicted, retries)


def intended_calls(replay: Replay, judged_call: CallEvidence) -> list[Step] | None:
    """The calls that the model should have made, if the log says: the ground truth, or its try after a failure."""
    if replay.truth is not None:
        return replay.truth
    outcome = judged_call.turn.returned.get(judged_call.call.step)
    return [*judged_call.retries] if judged_call.retries and outcome and outcome.looks_failed else None


def _worked(turn: JudgedReply | None) -> list[Call]:
    if turn is None:
        return []
    failed = {step for step, outcome in turn.returned.items() if outcome.looks_failed}
    return [call for call in turn.result.calls if call.status == "valid" and call.step not in failed]


# A row of the audit log is its own verdict


def recorded_reply(row: dict[str, Json]) -> JudgedReply:
    """Read the verdict in a row of the audit log. It is not worked out again, since the row has no memory."""
    if row["format_version"] != FORMAT_VERSION:
        raise BadRowError(f"has format version {row['format_version']!r}, and only {FORMAT_VERSION} is known")
    try:
        return _audited_reply(row)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise BadRowError(f"is not a whole row of an audit log: {cause}") from None


def _audited_reply(row: dict[str, Json]) -> JudgedReply:
    written = {call["step"]: _step(call["written"], call) for call in row["calls"] if call["written"]}
    kept = [edit for edit in row["edits"] if edit["confirmation"] != "refused"]
    for edit in kept:
        if edit["kind"] == "set_label" and edit["step"] in written:
            written[edit["step"]] = written[edit["step"]].model_copy(update={"label": edit.get("before")})
    count = min(max(written, default=-1) + 1, len(row["calls"]) + len(kept))
    result = Result(
        status=row["status"],
        calls=[Call(**dict(_step(call, call)), status=call["status"], step=call["step"]) for call in row["calls"]],
        issues=[_issue(issue) for issue in row["issues"]],
        edits=[_edit(edit) for edit in kept],
        questions=[
            Question(**{"id": ask_name(tuple(question["path"])), "message": "", **question})
            for question in row["questions"]
            if not question["answered"]
        ],
        cost=0,
        optimal=True,
        parsed=[written.get(step, Step(name=HIDDEN, arguments={})) for step in range(count)],
    )
    return JudgedReply(
        result,
        confirmed=[_edit(edit) for edit in kept if edit["confirmation"] == "confirmed"],
        refused=[(str(edit["tool"]), _edit(edit)) for edit in row["edits"] if edit["confirmation"] == "refused"],
        redacted=bool(row.get("redacted", True)),
        not_allowed=frozenset(call["step"] for call in row["calls"] if call.get("allowed") is False),
    )


def _step(signature: dict[str, Json], call: dict[str, Json]) -> Step:
    arguments = signature.get("arguments", dict.fromkeys(signature["parameters"], HIDDEN))
    return Step(name=signature["tool"], arguments=arguments, label=call["label"], id=call["id"])


def _issue(row: dict[str, Json]) -> Issue:
    rules = {"expected": {"rules": [*map(str, row["rules"])]}} if "rules" in row else {}
    return Issue(**{"message": "", **row, **rules})


def _edit(row: dict[str, Json]) -> Edit:
    hidden = {"call": {"name": row["tool"]}} if row["kind"] == "insert_call" else HIDDEN
    return Edit(**{"reason": "", "before": HIDDEN, "after": hidden, **row})
