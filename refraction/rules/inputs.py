"""What a rule can read of one call: its arguments, the calls before it, the context and the records."""

import time
from collections.abc import Container, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from pydantic_core import to_jsonable_python

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.errors import UnresolvedError
from refraction.history import PastCall
from refraction.history.history import known_calls, own_words
from refraction.history.identifiers import Value
from refraction.messages.events import Prompt
from refraction.model.calls import Step
from refraction.model.expressions import as_arguments, as_data
from refraction.model.expressions.values import UnevaluableError
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.rules import Record, Rule
from refraction.model.values import Json, Path
from refraction.rules.limits import Calls, counts, in_history, key_of, with_numbers
from refraction.rules.records import Known, Reading, Sources, Unknown, find, is_fresh, is_key, may_concern

_MAX_VALUES = 10_000
"""In one call's arguments. With CEL's own bound on iterations, this bounds the work that a model can cause."""
_MAX_KEYS = 1000
"""In one list of records."""


class Earlier:
    """What came before each call of one flow. An earlier call is read once for all of them."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._steps: dict[int, Step] = {}
        self._calls: dict[tuple[int, str | None], tuple[Calls, int]] = {}
        """By rule and key, with how many of the flow's calls they have taken in."""

    @cached_property
    def now(self) -> float | None:
        """The time for rules. The clock is read once for a sequence."""
        now = self._flow.context.now
        return time.time() if now == "clock" else now

    def step(self, place: int) -> Step:
        """Return a step with the memory's values in place of the references to it."""
        if place not in self._steps:
            self._steps[place] = _resolved(self._flow, place)
        return self._steps[place]

    def calls(self, rule: Rule, index: int, blocked: Container[int]) -> Calls:
        """For the call at this place. Ask in the calls' order. Raises `UnevaluableError`."""
        context = self._flow.context
        key = key_of(rule, self.step(index).arguments, context.host)
        if (id(rule), key) not in self._calls:
            past = context.past_calls(rule, key) if context.past_calls else in_history(context.history, rule)
            self._calls[id(rule), key] = Calls(rule, past, context.catalog), 0
        calls, taken = self._calls[id(rule), key]
        for place in range(taken, index):
            if counts(rule, self._flow.steps[place].name):
                step = self.step(place)
                with suppress(UnevaluableError):  # a call without a key is nobody's
                    if key_of(rule, step.arguments, context.host) == key:
                        outcome = "not_run" if place in blocked else "unknown"
                        calls.add_sibling(step.name, step.arguments, outcome, self.now)
        self._calls[id(rule), key] = calls, index
        return calls


class RuleInputs:
    """The variables that rules can read for one call. `blocked` are the places of the calls that will not run."""

    def __init__(self, flow: Flow, index: int, tool: Tool, blocked: Container[int], earlier: Earlier) -> None:
        self._flow, self._index, self._tool, self._blocked = flow, index, tool, blocked
        self._earlier = earlier
        self._step = earlier.step(index)
        self._history = flow.context.history or known_calls(())

    def variable(self, name: str, rule: Rule) -> Json:
        """Any but `calls` and the records. Raises `UnevaluableError`."""
        match name:
            case "context":
                return as_data(self._flow.context.host)
            case "now":
                if (now := self._earlier.now) is None:
                    raise UnevaluableError("it reads now, and the time of the call is not known")
                return datetime.fromtimestamp(now, UTC)
            case "user_text":
                return as_data(self._user_text())
            case "origins":
                return self._origins(rule)
        return self._arguments(rule)

    def calls(self, rule: Rule) -> Calls:
        return self._earlier.calls(rule, self._index, self._blocked)

    def is_list_of_keys(self, name: str, key: Json) -> bool:
        """Whether a key stands for a list of records. A list is one key only for a look-up that takes a list."""
        if not isinstance(key, list):
            return False
        record = self._flow.policy.records[name]
        lookup = self._flow.catalog.get(record.lookup)
        return record.key is not None and not (lookup and lookup.input.at((record.key,)).types - {"null"} == {"array"})

    def record(self, name: str, key: Json, rule: Rule) -> Known | Unknown:
        record = self._flow.policy.records[name]
        reading = Reading(rule.words, rule.fields_of(name, is_list=False))
        return self._state(record, key, self._history.newest_calls(), reading)

    def records(self, name: str, keys: list[Json], rule: Rule) -> list[Known | Unknown]:
        if len(keys) > _MAX_KEYS:
            raise UnevaluableError(f"it needs more than {_MAX_KEYS:,} records")
        if any(key is None or isinstance(key, dict | list) for key in keys):
            raise UnevaluableError(f"each key of a {name} must be a text or a number")
        record = self._flow.policy.records[name]
        reading, sources = (
            Reading(rule.words, rule.fields_of(name, is_list=True)),
            Sources(record, self._history.newest_calls()),
        )
        return [self._state(record, key, sources.about(key), reading) for key in keys]

    def waits(self, rule: Rule) -> bool:
        """Whether an argument that the rule reads is still a reference to an earlier call."""
        waiting = {use.path[0] for use in self._flow.uses[self._index] if isinstance(use.source, int)}
        return bool(waiting & rule.parameters.keys() if rule.parameters else waiting)

    def is_one_argument(self, source: str) -> bool:
        """Whether an expression is only an argument, as `args.order_id` is, and that takes no list."""
        name = source.strip().removeprefix("args.")
        return name in self._tool.parameters and "array" not in self._tool.input.at((name,)).types

    def as_written(self, value: Json) -> Json:
        """The reference that stands for a value from the memory, which feedback must never hold."""
        written = self._flow.steps[self._index].arguments
        for name, real in self._step.arguments.items():
            if real == value:
                return written[name]
            if isinstance(real, list) and value in real:
                is_itemised = isinstance(written[name], list) and len(written[name]) == len(real)
                return written[name][real.index(value)] if is_itemised else _item_of(written[name], real.index(value))
        return value

    def _state(self, record: Record, key: Json, newest: Iterable[PastCall], reading: Reading) -> Known | Unknown:
        places = (place for place in range(self._index) if place not in self._blocked)
        earlier = [self._earlier.step(place) for place in places if self._flow.steps[place].name in record.tools]
        changes = [
            one.name for one in earlier if record.is_changed_by(one.name) and may_concern(record, key, one.arguments)
        ]
        spared = {tool: reading.spared_by(record, tool) for tool in changes}
        if awaited := next((tool for tool, fields in spared.items() if fields is None), None):
            return Unknown(is_stale=True, awaits=awaited)
        state = find(record, key, newest, reading, (field for fields in spared.values() for field in fields or ()))
        if isinstance(state, Known):
            is_whole = not (state.lost and state.lost & reading.words)
            if is_whole and is_fresh(record, state.call, self._history, self._earlier.now):
                return state
            state = Unknown(is_stale=True)
        coming = (
            step.name
            for step in earlier
            if record.key is None or step.name in record.listed_by or is_key(step.arguments.get(record.key), key)
        )
        return state._replace(awaits=next(coming, state.awaits))

    def _arguments(self, rule: Rule) -> dict[str, Json]:
        unguarded = (one for one, is_guarded in rule.parameters.items() if not is_guarded)
        defaults = {one: as_data(default) for one in unguarded for default in self._tool.input.at((one,)).defaults}
        return dict(with_numbers(defaults, self._tool.input)) | self._args

    def _user_text(self) -> str:
        self._require_messages("user_text")
        prompts = (event for event in reversed(self._history.events) if type(event) is Prompt and event.role == "user")
        # A message that is only our own feedback is not the user's. One that is only an image is.
        return next((said for prompt in prompts if (said := own_words(prompt)).strip() or said == prompt.text), "")

    def _origins(self, rule: Rule) -> Json:
        """The arguments, with a list of kinds in the place of each value."""

        def kinds(value: Json, path: Path) -> Json:
            if isinstance(value, dict):
                return {key: kinds(item, (*path, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [kinds(item, (*path, place)) for place, item in enumerate(value)]
            value = str(value) if isinstance(value, Decimal) else value
            if isinstance(value, bool) or not isinstance(value, str | int | float):
                return []
            schema = self._tool.input.at(path)
            found = self._flow.context.tracer.origins_of(Value(path, value, str(path[0]), schema, schema.description))
            return [*dict.fromkeys(origin.kind for origin in found)]

        self._require_messages("origins")
        read = rule.traced_parameters
        return {
            name: kinds(one, (name,)) for name, one in self._arguments(rule).items() if read is None or name in read
        }

    def _require_messages(self, variable: str) -> None:
        if self._history.messages is None:
            raise UnevaluableError(f"it reads {variable}, and the check was given no messages")

    @cached_property
    def _args(self) -> dict[str, Json]:
        if _size(self._step.arguments) > _MAX_VALUES:
            raise UnevaluableError(f"the arguments hold more than {_MAX_VALUES} values")
        arguments = as_arguments(self._step.arguments, self._tool.input.required)
        return dict(with_numbers(arguments, self._tool.input))


def _item_of(reference: Json, place: int) -> str:
    """`$known.payees$` and 1 give `$known.payees[1]$`."""
    return f"{str(reference).removesuffix('$')}[{place}]$"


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
