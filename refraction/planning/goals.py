"""Reads a caller's goals, and decides what meets one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from refraction.catalog import Tool
from refraction.catalog.shape import OutputField, Shape
from refraction.checker import Context, Flow, find_issues
from refraction.errors import OptionError, UnresolvedError
from refraction.gate.signals import is_certain
from refraction.model.calls import Step
from refraction.model.fuzzy import process, utils
from refraction.model.goals import Goal
from refraction.model.issues import UNMET_GOAL, Issue
from refraction.model.memory import has_value, resolve
from refraction.model.names import fold
from refraction.model.references import parse_keys
from refraction.model.values import Json, canonical, show_value
from refraction.parser import parse

GoalLike: TypeAlias = Goal | str | Mapping[str, Any]
Goals: TypeAlias = GoalLike | Iterable[GoalLike]

MAX_GOALS = 100
_FIELDS = ("tool", "arguments", "key")


def key_names(key: str) -> list[str]:
    """Return the names on a key's path, without case or separators."""
    return [fold(name) for name in parse_keys(f".{key}") if isinstance(name, str)] or [key]


def fields_for(shape: Shape, key: str) -> list[OutputField]:
    """Return the fields whose path ends in a key, whatever its case and separators."""
    names = key_names(key)
    return [field for field in shape.by_key.get(names[-1], ()) if list(map(fold, field.keys[-len(names) :])) == names]


def may_meet(goal: Goal, tool: Tool) -> bool:
    """Whether a call of this tool meets the goal, given the right arguments."""
    return tool.name == goal.tool if goal.tool else bool(fields_for(tool.shape, goal.key or ""))


def differences(goal: Goal, tool: Tool, arguments: Mapping[str, Json], flow: Flow) -> list[str]:
    """Return the goal's arguments that a call lacks or passes another value for. A default counts as passed."""

    def agrees(name: str, wanted: Json) -> bool:
        passed = (arguments[name],) if name in arguments else tool.input.at((name,)).defaults
        return any(_same(value, wanted) or _same(_known(value, flow), _known(wanted, flow)) for value in passed)

    return [name for name, wanted in goal.arguments.items() if not agrees(name, wanted)]


def steps_meeting(goal: Goal, flow: Flow) -> list[int]:
    able = ((index, tool) for index, tool in enumerate(flow.tools) if tool and may_meet(goal, tool))
    return [index for index, tool in able if not differences(goal, tool, flow.steps[index].arguments, flow)]


def met_before(goal: Goal, flow: Flow) -> bool:
    """Whether a goal needs no step: the memory holds its key, or its tool has run."""
    if goal.key is None:
        return not goal.arguments and goal.tool in flow.context.called
    if goal.tool is not None and (goal.arguments or goal.tool not in flow.context.called):
        return False
    names = key_names(goal.key)
    for entry, value in flow.memory.items():
        if [fold(entry)] == names and value is not None:
            return True
        fields = fields_for(flow.shape(entry), goal.key)
        if any(field.types != {"null"} for field in fields):
            return True
        if fold(entry) == names[0] and has_value(value, parse_keys(f".{goal.key}")[1:]):
            return True
    return False


def unmet(flow: Flow) -> list[Goal]:
    return [goal for goal in flow.context.goals if not (steps_meeting(goal, flow) or met_before(goal, flow))]


def goal_issues(flow: Flow) -> Iterator[Issue]:
    for goal in unmet(flow):
        message = f"Nothing gives the goal {goal}." if goal.key else f"The goal {goal} is not called."
        yield Issue(code=UNMET_GOAL, expected=str(goal), message=message)


def _known(value: Json, flow: Flow) -> Json:
    """Return a value with its references to the memory filled in."""
    try:
        return resolve(value, flow.memory, flow.syntax) if flow.memory else value
    except UnresolvedError:
        return value


def _same(first: Json, second: Json) -> bool:
    """Whether two values are equal as JSON, where 1 equals 1.0 and does not equal true."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and (first == second) is True


def read_goals(goals: Goals, context: Context) -> tuple[Goal, ...]:
    """Read goals in any of their forms, without repeats. Raises `OptionError` for one that no sequence can meet."""
    listed = list(goals) if isinstance(goals, Iterable) and not isinstance(goals, str | Mapping) else [goals]
    if len(listed) > MAX_GOALS:
        raise OptionError(f"there are {len(listed)} goals, and the limit is {MAX_GOALS}")
    empty = Flow((), context)
    read = (_checked(_as_goal(goal, empty), empty) for goal in listed)
    return tuple({(goal.tool, goal.key, canonical(goal.arguments)): goal for goal in read}.values())


def read_called(called: Iterable[str]) -> frozenset[str]:
    names = list(called) if isinstance(called, Iterable) and not isinstance(called, str) else [called]
    for name in names:
        if not isinstance(name, str):
            raise OptionError(f"called must list the names of tools, but holds {show_value(name)}")
    return frozenset(map(str, names))


def _as_goal(goal: object, empty: Flow) -> Goal:
    if isinstance(goal, Goal):
        return goal
    if isinstance(goal, str):
        return _from_text(goal.strip(), empty)
    if isinstance(goal, Mapping) and all(name in _FIELDS for name in goal):
        return Goal(**goal)
    raise OptionError(f"a goal is a Goal, a name, or an object of {', '.join(_FIELDS)}; not {show_value(goal)}")


def _from_text(text: str, empty: Flow) -> Goal:
    catalog = empty.catalog
    if text in catalog:
        return Goal(text)
    if "(" in text and text.endswith(")"):
        parsed = parse(text, catalog, empty.policy.limits)
        if len(parsed.steps) == 1 and not parsed.issues and is_certain(note.signal for _, note in parsed.notes):
            return Goal(parsed.steps[0].name, parsed.steps[0].arguments)
    goal = Goal(key=text)
    producers = catalog.index.by_output_key.get(key_names(text)[-1], ())
    if any(may_meet(goal, tool) for tool in producers) or met_before(goal, empty):
        return goal
    keys = (field.keys[-1] for tool in catalog for field in tool.shape.fields)
    hint = _hint(text, [*(tool.name for tool in catalog), *keys])
    raise OptionError(f"the goal {show_value(text)} is no tool, call, output key or memory entry{hint}")


def _checked(goal: Goal, empty: Flow) -> Goal:
    if goal.tool is None:
        return goal
    tool = empty.catalog.get(goal.tool)
    if tool is None:
        hint = _hint(goal.tool, [tool.name for tool in empty.catalog])
        raise OptionError(f"the goal {goal} names a tool that is not in the catalog{hint}")
    if empty.policy.for_tool(tool.name).withheld:
        raise OptionError(f"the goal {goal} names a tool that the policy withholds")
    if goal.key and tool.shape.fields and not fields_for(tool.shape, goal.key):
        raise OptionError(f"the goal {goal} names a key that its tool does not return")
    return _with_fitting_arguments(goal, tool, empty) if goal.arguments else goal


def _with_fitting_arguments(goal: Goal, tool: Tool, empty: Flow) -> Goal:
    """Check a goal's arguments against its tool, converting what is lossless: `days="3"` becomes 3."""
    from refraction.optimizer.values import mend

    arguments = dict(goal.arguments)
    policy = empty.policy.model_copy(update={"checks": ()})

    def flow() -> Flow:
        return Flow([Step(name=tool.name, arguments=arguments)], Context(empty.catalog, policy, empty.memory))

    deferred = flow().deferred
    for name, value in goal.arguments.items():
        mended = mend(value, tool.input.at((name,)), deferred)
        if is_certain(mended.signals) and not mended.holes:
            arguments[name] = mended.value
    for issue in find_issues(flow()):
        if issue.severity == "error" and issue.path and issue.path[0] in arguments:
            raise OptionError(f"the goal {goal} does not fit its tool: {issue.message}")
    return Goal(goal.tool, arguments, goal.key)


def _hint(name: str, known: list[str]) -> str:
    near = process.extractOne(name[:200], known, processor=utils.default_process, score_cutoff=80)
    return f"; did you mean {near[0]}?" if near else ""
