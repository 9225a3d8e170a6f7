"""What meets a goal."""

from collections.abc import Iterator, Mapping

from refraction.catalog import Tool
from refraction.catalog.shape import OutputField, Shape
from refraction.checker import Flow
from refraction.errors import UnresolvedError
from refraction.model.goals import Goal
from refraction.model.issues import Issue
from refraction.model.memory import has_value, resolve
from refraction.model.names import fold
from refraction.model.references import parse_keys
from refraction.model.values import Json

UNMET_GOAL = "unmet-goal"


def key_names(key: str) -> list[str]:
    """The folded names on a key's path."""
    return [fold(name) for name in parse_keys(f".{key}") if isinstance(name, str)] or [key]


def fields_for(shape: Shape, key: str) -> list[OutputField]:
    """The fields whose path ends in a key, whatever its case and separators."""
    names = key_names(key)
    return [field for field in shape.by_key.get(names[-1], ()) if list(map(fold, field.keys[-len(names) :])) == names]


def may_meet(goal: Goal, tool: Tool) -> bool:
    """Whether a call of this tool meets the goal, given the right arguments."""
    return tool.name == goal.tool if goal.tool else bool(fields_for(tool.shape, goal.key or ""))


def differences(goal: Goal, tool: Tool, arguments: Mapping[str, Json], flow: Flow) -> list[str]:
    """The goal's arguments that a call lacks, or passes another value for. A default counts as passed."""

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
    """A value with its references to the memory filled in."""
    try:
        return resolve(value, flow.memory, flow.syntax) if flow.memory else value
    except UnresolvedError:
        return value


def _same(first: Json, second: Json) -> bool:
    """Equality in JSON, where 1 is 1.0 but is not true."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and (first == second) is True
