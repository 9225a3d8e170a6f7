"""The steps of an execution: the calls that each one makes, and their outcomes."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.api.result import Result
from refraction.checker import Flow, Use
from refraction.errors import OptionError, UnresolvedError
from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.model.memory import Memory, has_value, look_up, result_contents
from refraction.model.questions import Question
from refraction.model.references import bare, show_reference
from refraction.model.values import EACH, Json, Path, canonical
from refraction.runtime.arguments import Binder, UnfitError, json_view, real_arguments, with_keys
from refraction.runtime.late_repair import repair_late

OutcomeStatus: TypeAlias = Literal["done", "failed", "timed_out", "cancelled", "blocked", "skipped"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one call. A `blocked` one was refused, and a `skipped` one never started."""

    call: Call
    status: OutcomeStatus
    output: Any = None
    error: BaseException | None = None
    """What the tool raised."""
    reason: str = ""
    """Why it is not done."""
    arguments: dict[str, Any] | None = None
    """The real values that the tool was called with. None if it was not called, or once for each item."""
    edits: tuple[Edit, ...] = ()
    """The repairs of its references against the real results. They are in `call`, unless a question is open."""
    questions: tuple[Question, ...] = ()
    """The open confirms of those edits, or the approval that its real values need."""
    items: tuple["Outcome", ...] = ()
    """Of a call that fans out over a list, the call for each item."""


class Started(NamedTuple):
    """A call that reached its tool."""

    outcome: Outcome
    digest: str
    """Its arguments as they were then, since a tool may change them in place."""


@dataclass(frozen=True, slots=True)
class Execution:
    """What came of running a sequence."""

    result: Result = field(repr=False)
    """What was run, after any answers."""
    outcomes: list[Outcome]
    """One for each call, in the order of `result.calls`."""
    memory: dict[str, Any] = field(repr=False)
    """The memory that was given, and each output under its label."""
    _started: tuple[Started, ...] = field(default=(), repr=False, compare=False)
    """By this execution, and by all that came before it."""
    _confirmed: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    _retried: tuple[Outcome, ...] = field(default=(), repr=False, compare=False)

    @property
    def done(self) -> list[Outcome]:
        """The calls that ran to their end. Here, in `failed` and in `not_started`, a fan-out counts item by item."""
        return self._with("done")

    @property
    def failed(self) -> list[Outcome]:
        """The calls that started and did not complete. Each may have taken effect."""
        return self._with("failed", "timed_out", "cancelled")

    @property
    def not_started(self) -> list[Outcome]:
        return self._with("blocked", "skipped")

    def _with(self, *statuses: OutcomeStatus) -> list[Outcome]:
        return [one for outcome in self.outcomes for one in outcome.items or (outcome,) if one.status in statuses]

    @property
    def ok(self) -> bool:
        """Whether the reply was readable and every call is done."""
        return all(outcome.status == "done" for outcome in self.outcomes) and bool(
            self.outcomes or self.result.runnable
        )

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs of the labelled calls that are done."""
        done = (outcome for outcome in self.outcomes if outcome.status == "done")
        return {bare(outcome.call.label): outcome.output for outcome in done if outcome.call.label}

    @property
    def output(self) -> Any:
        """The last call's output, or None if that call is not done."""
        return self.outcomes[-1].output if self.outcomes and self.outcomes[-1].status == "done" else None


# Resuming: what an earlier execution has started is not started again


class Resumption:
    """Knows what earlier executions of a sequence have started, so that nothing starts twice."""

    def __init__(self, previous: Execution | None, retry: Iterable[Outcome]) -> None:
        if previous is not None and not isinstance(previous, Execution):
            raise OptionError(f"previous must be what execute returned, not a {type(previous).__name__}")
        before = previous._started if previous else ()
        again = _to_retry(retry, before)
        self._before = [one for one in before if id(one.outcome.arguments) not in again]
        retried = (one.outcome for one in before if id(one.outcome.arguments) in again)
        self.retried = (*(previous._retried if previous else ()), *retried)
        """The earlier tries of the calls that were started again."""
        self._now: list[Started] = []
        self.confirmed = set(previous._confirmed if previous else ())
        """The late repairs that were confirmed, by their questions' ids."""

    @property
    def started(self) -> tuple[Started, ...]:
        return (*self._now, *self._before)

    def note(self, outcome: Outcome, digest: str) -> None:
        self._now.append(Started(outcome, digest))

    def take(self, call: Call, digest: str) -> Outcome | None:
        """Return the outcome that this call had in an earlier execution, if any.

        Answers can renumber inserted calls.
        """
        same_tool = (
            (place, one)
            for own_step in (True, False)
            for place, one in enumerate(self._before)
            if one.outcome.call.name == call.name and (one.outcome.call.step == call.step) == own_step
        )
        for place, one in same_tool:
            # An argument that is another call's output is the same object now, with whatever the tool did to it.
            if digest == one.digest or digest == arguments_digest(one.outcome.arguments):
                self._now.append(self._before.pop(place))
                return dataclasses.replace(one.outcome, call=call)
        return None


def arguments_digest(arguments: dict[str, Any] | None) -> str:
    """Digest a call's real arguments."""
    return hashlib.blake2b(canonical(json_view(arguments)).encode(), digest_size=16).hexdigest()


def _to_retry(retry: Iterable[Outcome], started: Iterable[Started]) -> set[int]:
    """Return the ids of the arguments of the calls to start again. These objects tell equal calls apart."""
    outcomes = list(retry) if isinstance(retry, Iterable) else [None]
    failed = {id(one.outcome.arguments) for one in started if one.outcome.status != "done"}
    again = {id(outcome.arguments) if isinstance(outcome, Outcome) else 0 for outcome in outcomes}
    if not again <= failed:
        raise OptionError("retry must be a list of outcomes from previous.failed; nothing was run")
    return again


# From a step whose sources have ended to its calls, each checked on its real values


class Job(NamedTuple):
    """One call that is ready to start."""

    place: int
    item: int
    call: Call
    arguments: dict[str, Any]
    function: Callable[..., Any]
    start: Callable[[], Any]
    digest: str


@dataclass(slots=True)
class Prepared:
    """A step's calls. Each is a job to start, or has its outcome."""

    call: Call
    parts: list[Job | Outcome]
    fans_out: bool = False
    edits: tuple[Edit, ...] = ()
    questions: tuple[Question, ...] = ()

    def outcome(self, unstarted: str) -> Outcome:
        """Return the step's outcome. `unstarted` is the reason for any job that never started."""
        parts = [Outcome(one.call, "skipped", reason=unstarted) if isinstance(one, Job) else one for one in self.parts]
        whole = _of_items(self.call, parts) if self.fans_out else parts[0]
        return dataclasses.replace(whole, edits=self.edits, questions=(*self.questions, *whole.questions))


class Preparer:
    """Turns a step whose sources have ended into jobs: it repairs its references, fans it out and checks its values."""

    def __init__(
        self,
        flow: Flow,
        calls: Sequence[Call],
        tools: Mapping[str, Callable[..., Any]],
        resumption: Resumption,
        *,
        arithmetic: bool,
        max_fan_out: int,
        repairs: bool,
    ) -> None:
        wanted = {call.name for call in calls if call.runnable and call.name in flow.catalog}
        if missing := sorted(wanted - tools.keys()):
            raise OptionError(f"tools has no function for {', '.join(missing)}; nothing was run")
        self._flow, self._calls, self._resumption = flow, calls, resumption
        self._arithmetic, self._max_fan_out, self._repairs = arithmetic, max_fan_out, repairs
        self._binders = {name: Binder(tools[name]) for name in wanted}
        self._axes: dict[Axis, Axis] = {}

    def prepare(self, place: int, known: Memory) -> Prepared:
        flow, call = self._flow, self._calls[place]
        keys = {use: use.reference.keys for use in flow.uses[place]}
        prepared = Prepared(call, [])
        confirmed = dict.fromkeys(self._resumption.confirmed, True)
        late = repair_late(flow, place, call.step, known, confirmed) if self._repairs else None
        if late and not late.cleared.barred:
            prepared.edits, prepared.questions = tuple(late.cleared.edits), tuple(late.cleared.confirms)
            if not prepared.questions:
                keys |= late.keys
                changed = {"arguments": with_keys(call.arguments, late.keys), "status": "repaired"}
                prepared.call = call = call.model_copy(update=changed)
        known = {label: _opened_once(value, label, keys) for label, value in known.items()}
        try:
            spread = fan_out(flow, place, keys, known, self._axes, self._max_fan_out)
            calls = [call.model_copy(update={"arguments": item}) for item in spread.items] if spread else [call]
            # All are checked before one starts, so that a list is not left half done for a fault that was plain.
            parts = [self._part(place, item, one, known) for item, one in enumerate(calls)]
        except UnfitError as error:
            prepared.parts = [Outcome(call, "blocked", reason=str(error))]
            return prepared
        if spread and spread.axis:
            self._axes[place, ()] = spread.axis
        prepared.parts = [
            (isinstance(one, Job) and self._resumption.take(one.call, one.digest)) or one for one in parts
        ]
        prepared.fans_out = spread is not None
        return prepared

    def _part(self, place: int, item: int, call: Call, known: Memory) -> Job | Outcome:
        arguments = real_arguments(self._flow, place, known, arithmetic=self._arithmetic, written=call.arguments)
        if self._flow.is_result(place):
            return Outcome(call, "done", arguments)
        if call.name not in self._binders:  # only `probe` lets one through
            raise UnfitError(f"There is no tool {call.name!r}.")
        binder, digest = self._binders[call.name], arguments_digest(arguments)
        try:
            return Job(place, item, call, arguments, binder.function, binder.bind(arguments), digest)
        except ValueError as error:
            raise UnfitError(str(error)) from None


def _opened_once(result: Any, label: str, keys: Mapping[Use, Path]) -> Any:
    """Return a result already parsed, so that a long text is not parsed for each item.

    Not if the text itself is read.
    """
    paths = [path for use, path in keys.items() if use.reference.label == label]
    readings = result_contents(result) if all(paths) else []
    return next((one for one in readings if all(has_value(one, path) for path in paths)), result)


def _of_items(call: Call, items: list[Outcome]) -> Outcome:
    undone = [item for item in items if item.status != "done"]
    if not undone:
        return Outcome(call, "done", [item.output for item in items], items=tuple(items))
    first = next((item for item in undone if item.status != "skipped"), undone[0])
    done = len(items) - len(undone)
    status = "cancelled" if done and first.status == "skipped" else first.status
    reason = f"Of its {len(items)} calls, {done} completed. {first.reason}"
    questions = tuple(question for item in undone for question in item.questions)
    return Outcome(call, status, error=first.error, reason=reason, questions=questions, items=tuple(items))


# One call for each item of a list, where a reference such as $var1.items[*].id$ feeds a single value


Axis: TypeAlias = tuple[int | str | None, Path]
"""A list, by its source and its key path there."""


class FanOut(NamedTuple):
    items: list[dict[str, Json]]
    """The arguments of each call, with an index in place of every `[*]` that it runs over."""
    axis: Axis | None
    """The list with which the calls' outputs line up, item for item."""


def fan_out(
    flow: Flow, place: int, keys: Mapping[Use, Path], known: Memory, axes: Mapping[Axis, Axis], limit: int
) -> FanOut | None:
    """Return the arguments of each call that a step makes over a list, or None if it is one call.

    `keys` has the key path that each reference reads, and `axes` the lists that line up with others.
    """
    tool, arguments = flow.tools[place], flow.steps[place].arguments
    starred = {use: path for use, path in keys.items() if EACH in path}
    if tool is None or not starred:
        return None
    spread = {}
    for use, path in starred.items():
        values, schema = _list_at(use, path, known), tool.signature(arguments).at(use.path)
        # A list of lists that does not fit as a whole may fit one at a time. A list that is only too long is refused.
        is_nested = any(isinstance(value, list) for value in values) and not schema.accepts(json_view(values))
        if not use.whole or "array" not in schema.types or is_nested:
            spread[use] = path
    if not spread:
        return None
    picks = list(islice(_picks(spread, known, axes), limit + 1))
    if len(picks) > limit:
        raise UnfitError(f"It would make more than {limit} calls, one for each item of a list. None was made.")
    is_flat = all(path.count(EACH) == 1 for path in spread.values())
    axis = _axis(*next(iter(spread.items())), axes) if is_flat else None
    return FanOut([with_keys(arguments, {**keys, **pick}) for pick in picks], axis)


def _picks(keys: dict[Use, Path], known: Memory, axes: Mapping[Axis, Axis]) -> Iterator[dict[Use, Path]]:
    """Yield the key paths for each item. References to one list take the same item, and two lists are refused."""
    starred = {use: path for use, path in keys.items() if EACH in path}
    if not starred:
        yield keys
        return
    if len({_axis(use, path, axes) for use, path in starred.items()}) > 1:
        raise UnfitError("It runs over two different lists with [*], and nothing says how their items pair up.")
    use, path = next(iter(starred.items()))
    for index in range(len(_list_at(use, path[: path.index(EACH) + 1], known))):
        yield from _picks(keys | {use: _at_item(path, index) for use, path in starred.items()}, known, axes)


def _axis(use: Use, path: Path, axes: Mapping[Axis, Axis]) -> Axis:
    axis = use.source, path[: path.index(EACH)]
    return axes.get(axis, axis)


def _at_item(path: Path, index: int) -> Path:
    place = path.index(EACH)
    return (*path[:place], index, *path[place + 1 :])


def _list_at(use: Use, path: Path, known: Memory) -> Any:
    try:
        return look_up(known[use.reference.label], path)
    except UnresolvedError as error:
        raise UnfitError(f"{show_reference(use.reference.label, path)} has no value: {error}.") from None
