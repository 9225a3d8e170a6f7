"""Reads a caller's goals, in any of their forms, and checks them against the catalog."""

from collections import abc
from typing import Any, TypeAlias

from refraction.catalog import Tool
from refraction.checker import Context, Flow, find_issues
from refraction.errors import OptionError
from refraction.gate.signals import is_certain
from refraction.model.calls import Step
from refraction.model.fuzzy import process, utils
from refraction.model.goals import Goal
from refraction.model.values import canonical, show_value
from refraction.parser import parse
from refraction.planning.goals import fields_for, key_names, may_meet, met_before

GoalLike: TypeAlias = Goal | str | abc.Mapping[str, Any]
Goals: TypeAlias = GoalLike | abc.Iterable[GoalLike]

MAX_GOALS = 100
_FIELDS = ("tool", "arguments", "key")


def read_goals(goals: Goals, context: Context) -> tuple[Goal, ...]:
    """Raises `OptionError` for a goal that is a mistake, whatever the sequence."""
    listed = list(goals) if isinstance(goals, abc.Iterable) and not isinstance(goals, str | abc.Mapping) else [goals]
    if len(listed) > MAX_GOALS:
        raise OptionError(f"there are {len(listed)} goals, and the limit is {MAX_GOALS}")
    empty = Flow((), context)
    read = (_checked(_as_goal(goal, empty), empty) for goal in listed)
    return tuple({(goal.tool, goal.key, canonical(goal.arguments)): goal for goal in read}.values())


def read_called(called: abc.Iterable[str]) -> frozenset[str]:
    names = list(called) if isinstance(called, abc.Iterable) and not isinstance(called, str) else [called]
    for name in names:
        if not isinstance(name, str):
            raise OptionError(f"called must list the names of tools, but holds {show_value(name)}")
    return frozenset(map(str, names))


def _as_goal(goal: object, empty: Flow) -> Goal:
    if isinstance(goal, Goal):
        return goal
    if isinstance(goal, str):
        return _from_text(goal.strip(), empty)
    if isinstance(goal, abc.Mapping) and all(name in _FIELDS for name in goal):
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
    """Lossless coercion is welcome here too: on a command line, `days="3"` is 3."""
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
