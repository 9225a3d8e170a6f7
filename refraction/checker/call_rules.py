"""Rules about one call: its tool, its arguments and their values."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from jsonschema_rs import ValidationError

from refraction.catalog import Schema, Tool
from refraction.checker.conditions import needed_by, told
from refraction.checker.flow import UNKNOWN_VALUE, Flow
from refraction.checker.policy_fit import misfits
from refraction.checker.values import MAX_FAULTS, Judge, is_default
from refraction.model.issues import Issue, any_error, issue_at
from refraction.model.values import Json, Path, show_path, show_value

_MAX_CHOICES = 800
"""In characters."""


def tool_names(flow: Flow) -> Iterator[Issue]:
    policy = flow.policy
    found = misfits(policy, flow.catalog) if policy.tools or policy.ordering else ()
    misspelt = {name for misfit in found for name in misfit.withheld}
    for index, step in enumerate(flow.steps):
        if step.name in misspelt or policy.for_tool(step.name).withheld:
            cause = ", since the policy is faulty" if step.name in misspelt else ""
            message = f"The tool {show_value(step.name)} may not be called{cause}."
            yield issue_at(index, (), "withheld-tool", message, found=step.name)
        elif flow.tools[index] is None and not flow.is_result(index):
            left_out = " that can be called" if step.name in flow.catalog.left_out else ""
            message = f"There is no tool {show_value(step.name)}{left_out}."
            yield issue_at(index, (), "unknown-tool", message, found=step.name)


def arguments(flow: Flow) -> list[Issue]:
    issues: list[Issue] = []
    overrides = flow.policy.tools
    for index, tool in enumerate(flow.tools):
        if tool is None:
            continue
        given = flow.steps[index].arguments
        withheld = flow.policy.for_tool(tool.name).withheld_parameters if overrides else ()
        is_declared = not withheld and tool.parameters.issuperset(given)
        if not (is_declared and (tool.input.validator.is_valid(given) or _fits_but_for_references(flow, index, tool))):
            issues += (found := [*_argument_issues(flow, index, tool, withheld)])
            if tool.has_joint_rules and not any_error(found):
                issues += _joint_issues(flow, index, tool, withheld, {issue.path[0] for issue in found})
    return issues


def _fits_but_for_references(flow: Flow, index: int, tool: Tool) -> bool:
    """A reference is text, so a call that has one for a number is refused as it stands."""
    given, schema = flow.steps[index].arguments, tool.input
    if not flow.uses[index] or tool.has_joint_rules or not all(map(given.__contains__, schema.required)):
        return False
    for name, value in given.items():
        if not ((type(value) is str and value in flow.deferred) or schema.properties[name].validator.is_valid(value)):
            return False
    return True


def repeats_call(given: dict[str, Json], tool: Tool) -> bool:
    """Whether the arguments are the call over again. A tool that takes any argument would else be passed that."""
    is_bare = given.keys() == {"name", "arguments"} and "arguments" not in tool.input.properties
    return is_bare and given["name"] == tool.name


def _argument_issues(flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...]) -> Iterator[Issue]:
    given = flow.steps[index].arguments
    signature = tool.signature(given)
    extras = None if signature.extras and repeats_call(given, tool) else signature.extras
    for name, value in given.items():
        schema = signature.properties.get(name) or extras or tool.input.properties.get(name)
        if name in withheld:
            message = f"{show_value(name)} may not be passed to {tool.name}."
            yield issue_at(index, (name,), "withheld-argument", message, found=name)
        elif schema is None:
            expected = [other for other in signature.properties if other not in withheld]
            message = f"{tool.name} has no parameter {show_value(name)}."
            yield issue_at(index, (name,), "unknown-argument", message, expected=expected, found=name)
        elif not (isinstance(value, str) and value in flow.deferred) and not schema.accepts(value):
            yield from _value_issues(flow, index, name, schema)
    for name in signature.required:
        if name not in given and name not in withheld:
            conditions = [] if name in tool.input.required else needed_by(name, signature.node, given, ())
            yield _under(conditions, _missing(index, (name,), signature.at((name,))))


def _under(conditions: list[str], issue: Issue) -> Issue:
    return issue.model_copy(update={"message": issue.message + told(conditions)}) if conditions else issue


def _value_issues(flow: Flow, index: int, name: str, schema: Schema) -> Iterator[Issue]:
    value = flow.steps[index].arguments[name]
    if is_default(schema, value):
        message = f"{name} is its declared default, {show_value(value)}, which its own schema refuses."
        yield issue_at(index, (name,), "off-schema-default", message, found=value, severity="warning")
        return
    judge = Judge(flow.deferred)
    for inner, error in islice(judge.faults(schema, value), MAX_FAULTS):
        issue = _value_issue(index, (name, *inner), schema.at(inner), error)
        yield _under(judge.conditions((inner, error), schema, value, (name,)), issue)


def _value_issue(index: int, path: Path, schema: Schema, error: ValidationError) -> Issue:
    kind, found = error.kind.name, error.instance
    details: dict[str, Json] = dict(error.kind.as_dict())
    place = f"{show_path(path)} is {show_value(found)}"
    issue = partial(issue_at, index, path, found=found)
    if kind == "required":
        return _missing(index, (*path, details["property"]), schema.at((details["property"],)))
    if "unexpected" in details and isinstance(found, dict):
        key = details["unexpected"][0]
        expected, message = [*schema.properties], f"{show_path(path)} has no key {show_value(key)}."
        return issue_at(index, (*path, key), "unknown-argument", message, expected=expected, found=key)
    if kind == "type" or (
        "context" in details and schema.types and not Schema({"type": [*schema.types]}).accepts(found)
    ):
        expected = sorted(details.get("types") or schema.types)
        message = f"{place}, but must be of type {' or '.join(expected)}."
        return issue(code="wrong-type", expected=expected, message=message)
    # `schema` joins the branches of a union, so it has every tag, but also values that only another branch takes.
    choices = schema.choices if kind in ("const", "anyOf", "oneOf") else details.get("options")
    if kind == "const" and (not choices or schema.accepts(found)):  # a condition narrows what is declared
        choices = [details["expected_value"]]
    if choices:
        message = f"{place}, but must be one of {show_value(choices, _MAX_CHOICES)}."
        return issue(code="not-in-enum", expected=[*choices], message=message)
    if kind == "enum":
        return issue(code="not-in-enum", expected=[], message=f"{place}, but its schema allows no value at present.")
    if kind == "falseSchema":
        return issue(code="invalid-value", expected={kind: None}, message=f"{place}, but must be left out.")
    limit = None if "context" in details else next(iter(details.values()), None)
    limit = limit if isinstance(limit, str | int | float) else None
    message = f"{place}, which breaks its schema's {kind}{'' if limit is None else f' of {show_value(limit)}'}."
    return issue(code="invalid-value", expected={kind: limit}, message=message)


def _missing(index: int, path: Path, schema: Schema) -> Issue:
    message = f"The required argument {show_path(path)} is missing."
    return issue_at(index, path, "missing-argument", message, expected=sorted(schema.types) or None)


def _joint_issues(
    flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...], defaulted: set[str | int]
) -> Iterator[Issue]:
    """What the schema asks of the arguments together, such as "one of these two"."""
    given = flow.steps[index].arguments
    # What the host will supply, and an off-schema default, count as given and not yet known.
    unjudged = [*defaulted, *(name for name in withheld if name in tool.signature(given).required)]
    judge, judged = Judge(flow.deferred), given | dict.fromkeys(map(str, unjudged), UNKNOWN_VALUE)
    for path, error in islice(judge.faults(tool.input, judged), MAX_FAULTS):
        if path or error.kind.name == "required":
            fault = _value_issue(index, path, tool.input.at(path), error).message
        elif error.kind.name == "not":
            fault = f"They must not fit {show_value(dict(error.kind.as_dict())['schema'], _MAX_CHOICES)}."
        else:
            fault = f"{error.message[-200:]}."
        conditions = told(judge.conditions((path, error), tool.input, judged))
        message = f"The arguments of {tool.name} do not fit together. {fault}{conditions}"
        yield Issue(code="conflicting-arguments", step=index, expected=error.kind.name, message=message)
