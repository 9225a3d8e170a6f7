"""What the policy's rules can read of one call: its arguments, the calls before it, the context and the records."""

from collections.abc import Container, Iterator
from contextlib import suppress

from pydantic_core import to_jsonable_python

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.records import Known, Unknown, find, is_key, may_concern
from refraction.conversation.history import known_calls
from refraction.errors import UnresolvedError
from refraction.model.calls import Step
from refraction.model.expressions import UnevaluableError, as_arguments, as_data
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.rules import Rule
from refraction.model.values import Json

_MAX_VALUES = 10_000
"""In one call's arguments. With CEL's own bound on iterations, this bounds the work that a model can cause."""


class RuleInputs:
    """`blocked` are the places of the calls that will not run."""

    def __init__(self, flow: Flow, index: int, tool: Tool, blocked: Container[int]) -> None:
        self._flow, self._index, self._tool, self._blocked = flow, index, tool, blocked
        self._step = _resolved(flow, index)
        self._history = flow.context.history or known_calls(())
        self._found: dict[tuple[str, str], Known | Unknown] = {}

    def variable(self, name: str, rule: Rule, *, unanswered_failed: bool) -> Json:
        """`context`, `calls` or `args`."""
        if name == "context":
            return as_data(self._flow.context.host)
        if name == "calls":
            return [*self._calls(rule.reads_results, unanswered_failed)]
        unguarded = (one for one, is_guarded in rule.parameters.items() if not is_guarded)
        defaults = {one: as_data(default) for one in unguarded for default in self._tool.input.at((one,)).defaults}
        return defaults | self._args

    def record(self, name: str, key: Json, rule: Rule) -> Known | Unknown:
        flow, record = self._flow, self._flow.policy.records[name]
        places = (place for place in range(self._index) if place not in self._blocked)
        tools = (record.lookup, *record.updated_by)
        earlier = [_resolved(flow, place) for place in places if flow.steps[place].name in tools]
        # Two payments must not both pass on one balance, but an order's address and its items may change at once.
        rivals = rule.tools if "args" in rule.expression(rule.require).reads else (self._tool.name,)
        for step in earlier:
            if step.name in rivals and step.name in record.updated_by and may_concern(record, key, step.arguments):
                return Unknown(is_stale=True, awaits=step.name)
        if (name, repr(key)) not in self._found:
            self._found[name, repr(key)] = find(record, key, self._history.newest_calls())
        state = self._found[name, repr(key)]
        if isinstance(state, Known):
            if not (state.lost and state.lost & rule.words):
                return state
            state = Unknown(is_stale=True)
        coming = (step.name for step in earlier if record.key is None or is_key(step.arguments.get(record.key), key))
        return state._replace(awaits=next(coming, ""))

    def waits(self, rule: Rule) -> bool:
        """Whether an argument that the rule reads is still a reference to an earlier call."""
        waiting = {use.path[0] for use in self._flow.uses[self._index] if isinstance(use.source, int)}
        return bool(waiting & rule.parameters.keys() if rule.parameters else waiting)

    def as_written(self, value: Json) -> Json:
        """The reference that stands for a value from the memory, which feedback must never hold."""
        written = self._flow.steps[self._index].arguments
        return next((written[name] for name, real in self._step.arguments.items() if real == value), value)

    @cached_property
    def has_unanswered(self) -> bool:
        return any(call.outcome is None for call in self._history.calls)

    @cached_property
    def _args(self) -> Json:
        if _size(self._step.arguments) > _MAX_VALUES:
            raise UnevaluableError(f"the arguments hold more than {_MAX_VALUES} values")
        return as_arguments(self._step.arguments, self._tool.input.required)

    def _calls(self, with_results: bool, unanswered_failed: bool) -> Iterator[Json]:
        for call in self._history.calls:
            yield {
                "tool": call.tool,
                "args": as_arguments(call.args),
                "result": as_data(call.result) if with_results else None,
                "failed": unanswered_failed if call.outcome is None else call.outcome.failed,
            }
        for place in range(self._index):
            step = _resolved(self._flow, place)
            yield as_data({"tool": step.name, "args": step.arguments, "result": None, "failed": place in self._blocked})


def _resolved(flow: Flow, place: int) -> Step:
    """With the memory's values in place of the references to it."""
    step = flow.steps[place]
    names = {use.path[0] for use in flow.uses[place] if isinstance(use.source, str)}
    arguments = dict(step.arguments)
    for name in map(str, names):
        with suppress(UnresolvedError):
            arguments[name] = to_jsonable_python(resolve(arguments[name], flow.memory, flow.syntax), fallback=str)
    return step.model_copy(update={"arguments": arguments}) if names else step


def _size(value: Json) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, items))
