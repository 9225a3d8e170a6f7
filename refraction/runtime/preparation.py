"""From a step whose sources have ended to the calls that it makes, each checked on its real values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from refraction.checker import Flow, Use
from refraction.errors import OptionError
from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.model.memory import Memory, has_value, result_contents
from refraction.model.questions import Question
from refraction.model.values import Path
from refraction.runtime.execution import Outcome
from refraction.runtime.fan_out import Axis, fan_out
from refraction.runtime.late_repair import repair_late
from refraction.runtime.python_values import Binder
from refraction.runtime.resolution import UnfitError, real_arguments, with_keys
from refraction.runtime.resumption import Resumption, likeness_of


class Job(NamedTuple):
    place: int
    item: int
    call: Call
    arguments: dict[str, Any]
    function: Callable[..., Any]
    start: Callable[[], Any]
    likeness: str


@dataclass(slots=True)
class Prepared:
    """A step's calls. Each is a job to start, or has its outcome."""

    call: Call
    parts: list[Job | Outcome]
    fans_out: bool = False
    edits: tuple[Edit, ...] = ()
    questions: tuple[Question, ...] = ()

    def outcome(self, unstarted: str) -> Outcome:
        """`unstarted` says why the jobs that are left never started."""
        parts = [Outcome(one.call, "skipped", reason=unstarted) if isinstance(one, Job) else one for one in self.parts]
        whole = _of_items(self.call, parts) if self.fans_out else parts[0]
        return dataclasses.replace(whole, edits=self.edits, questions=(*self.questions, *whole.questions))


class Preparer:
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
            (isinstance(one, Job) and self._resumption.take(one.call, one.likeness)) or one for one in parts
        ]
        prepared.fans_out = spread is not None
        return prepared

    def _part(self, place: int, item: int, call: Call, known: Memory) -> Job | Outcome:
        arguments = real_arguments(self._flow, place, known, arithmetic=self._arithmetic, written=call.arguments)
        if self._flow.is_result(place):
            return Outcome(call, "done", arguments)
        if call.name not in self._binders:  # only `probe` lets one through
            raise UnfitError(f"There is no tool {call.name!r}.")
        binder, likeness = self._binders[call.name], likeness_of(arguments)
        try:
            return Job(place, item, call, arguments, binder.function, binder.bind(arguments), likeness)
        except ValueError as error:
            raise UnfitError(str(error)) from None


def _opened_once(result: Any, label: str, keys: Mapping[Use, Path]) -> Any:
    """A long text is not parsed again for each item, unless something reads the text or its wrapping."""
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
