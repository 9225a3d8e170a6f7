"""What the policy's rules can read of one call: its arguments, the calls before it, the context and the records."""

from collections.abc import Container
from contextlib import suppress

from pydantic_core import to_jsonable_python

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.past_calls import Calls, counts, in_history, key_of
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


class Earlier:
    """What came before each call of one flow. An earlier call is read once for all of them."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._steps: dict[int, Step] = {}
        self._calls: dict[tuple[int, str | None], tuple[Calls, int]] = {}
        """By rule and key, with how many of the flow's calls they have taken in."""

    def step(self, place: int) -> Step:
        """With the memory's values in place of the references to it."""
        if place not in self._steps:
            self._steps[place] = _resolved(self._flow, place)
        return self._steps[place]

    def calls(self, rule: Rule, index: int, blocked: Container[int]) -> Calls:
        """For the call at this place. Ask in the calls' order. Raises `UnevaluableError`."""
        context = self._flow.context
        key = key_of(rule, self.step(index).arguments, context.host)
        if (id(rule), key) not in self._calls:
            past = context.past_calls(rule, key) if context.past_calls else in_history(context.history, rule)
            self._calls[id(rule), key] = Calls(rule, past), 0
        calls, taken = self._calls[id(rule), key]
        for place in range(taken, index):
            if counts(rule, self._flow.steps[place].name):
                step = self.step(place)
                with suppress(UnevaluableError):  # a call without a key is nobody's
                    if key_of(rule, step.arguments, context.host) == key:
                        calls.add(
                            step.name, step.arguments, "not_run" if place in blocked else "unknown", is_sibling=True
                        )
        self._calls[id(rule), key] = calls, index
        return calls


class RuleInputs:
    """`blocked` are the places of the calls that will not run."""

    def __init__(self, flow: Flow, index: int, tool: Tool, blocked: Container[int], earlier: Earlier) -> None:
        self._flow, self._index, self._tool, self._blocked = flow, index, tool, blocked
        self._earlier = earlier
        self._step = earlier.step(index)
        self._history = flow.context.history or known_calls(())

    def variable(self, name: str, rule: Rule) -> Json:
        """`context` or `args`."""
        if name == "context":
            return as_data(self._flow.context.host)
        unguarded = (one for one, is_guarded in rule.parameters.items() if not is_guarded)
        defaults = {one: as_data(default) for one in unguarded for default in self._tool.input.at((one,)).defaults}
        return defaults | self._args

    def calls(self, rule: Rule) -> Calls:
        return self._earlier.calls(rule, self._index, self._blocked)

    def record(self, name: str, key: Json, rule: Rule) -> Known | Unknown:
        flow, record = self._flow, self._flow.policy.records[name]
        places = (place for place in range(self._index) if place not in self._blocked)
        tools = (record.lookup, *record.updated_by)
        earlier = [self._earlier.step(place) for place in places if flow.steps[place].name in tools]
        for step in earlier:
            if step.name in record.updated_by and may_concern(record, key, step.arguments):
                return Unknown(is_stale=True, awaits=step.name)
        state = find(record, key, self._history.newest_calls(), rule.words)
        if isinstance(state, Known):
            if not (state.lost and state.lost & rule.words):
                return state
            state = Unknown(is_stale=True)
        coming = (step.name for step in earlier if record.key is None or is_key(step.arguments.get(record.key), key))
        return state._replace(awaits=next(coming, state.awaits))

    def waits(self, rule: Rule) -> bool:
        """Whether an argument that the rule reads is still a reference to an earlier call."""
        waiting = {use.path[0] for use in self._flow.uses[self._index] if isinstance(use.source, int)}
        return bool(waiting & rule.parameters.keys() if rule.parameters else waiting)

    def as_written(self, value: Json) -> Json:
        """The reference that stands for a value from the memory, which feedback must never hold."""
        written = self._flow.steps[self._index].arguments
        return next((written[name] for name, real in self._step.arguments.items() if real == value), value)

    @cached_property
    def _args(self) -> Json:
        if _size(self._step.arguments) > _MAX_VALUES:
            raise UnevaluableError(f"the arguments hold more than {_MAX_VALUES} values")
        return as_arguments(self._step.arguments, self._tool.input.required)


def _resolved(flow: Flow, place: int) -> Step:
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
