"""Rules about one call: its tool, its arguments and their values."""

import re
from collections.abc import Container, Iterator
from itertools import islice

from jsonschema_rs import ValidationError

from refraction.catalog import Schema, Tool
from refraction.checker.flow import UNKNOWN_VALUE, Flow
from refraction.checker.values import faults, is_default, path_of
from refraction.errors import OptionError
from refraction.model.issues import Issue
from refraction.model.names import fold
from refraction.model.values import Json, Path, show_path, show_value

_MAX_FAULTS = 10
"""For one argument. A list of a million wrong items has one cause."""

_OPENS_ARGUMENT = re.compile(
    r"""<(?:\w{1,20}:)?(?:parameter|param|arg_key)(?: name=["']?|=|>)\s{0,9}([\w.-]{1,99})"""
    r"""|</(?P<closed>[\w.-]{1,99})>\s{0,99}<([\w.-]{1,99})>"""
)


def tool_names(flow: Flow) -> Iterator[Issue]:
    overrides = flow.policy.tools
    for index, step in enumerate(flow.steps):
        if overrides and flow.policy.for_tool(step.name).withheld:
            message = f"The tool {show_value(step.name)} may not be called."
            yield Issue(code="withheld-tool", step=index, found=step.name, message=message)
        elif flow.tools[index] is None and not flow.is_result(index):
            unloaded = " that could be loaded" if step.name in flow.catalog.left_out else ""
            message = f"There is no tool {show_value(step.name)}{unloaded}."
            yield Issue(code="unknown-tool", step=index, found=step.name, message=message)


def arguments(flow: Flow) -> Iterator[Issue]:
    overrides = flow.policy.tools
    for index, tool in enumerate(flow.tools):
        if tool is None:
            continue
        given = flow.steps[index].arguments
        withheld = flow.policy.for_tool(tool.name).withheld_parameters if overrides else ()
        declared = tool.input.properties.keys() >= given.keys()
        if withheld or not declared or not tool.input.accepts(given):
            found = list(_argument_issues(flow, index, tool, withheld))
            yield from found
            if tool.has_joint_rules and all(issue.severity == "warning" for issue in found):
                yield from _joint_issues(flow, index, tool, withheld, {issue.path[0] for issue in found})


def doubtful_values(flow: Flow) -> Iterator[Issue]:
    for index, tool in enumerate(flow.tools):
        if tool is None:
            continue
        given = flow.steps[index].arguments
        for name in tool.nesting_parameters:
            if name in given:
                yield from islice(_near_misses(index, (name,), given[name], tool.input.properties[name]), _MAX_FAULTS)
        if formats := tool.input.format_validator:
            yield from _format_warnings(flow, index, formats.iter_errors(given))


def _argument_issues(flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...]) -> Iterator[Issue]:
    given = flow.steps[index].arguments
    signature = tool.signature(given)
    for name, value in given.items():
        schema = signature.properties.get(name) or signature.extras or tool.input.properties.get(name)
        if name in withheld:
            message = f"{show_value(name)} may not be passed to {tool.name}."
            yield Issue(code="withheld-argument", step=index, path=(name,), found=name, message=message)
        elif schema is None:
            yield Issue(
                code="unknown-argument",
                step=index,
                path=(name,),
                expected=[other for other in signature.properties if other not in withheld],
                found=name,
                message=f"{tool.name} has no parameter {show_value(name)}.",
            )
        elif not (isinstance(value, str) and value in flow.deferred) and not schema.accepts(value):
            yield from _value_issues(flow, index, name, schema)
    for name in signature.required:
        if name not in given and name not in withheld:
            yield _missing(index, (name,), signature.at((name,)))


def _value_issues(flow: Flow, index: int, name: str, schema: Schema) -> Iterator[Issue]:
    value = flow.steps[index].arguments[name]
    if is_default(schema, value):
        message = f"{name} is its declared default, {show_value(value)}, which its own schema refuses."
        yield Issue(
            code="off-schema-default", severity="warning", step=index, path=(name,), found=value, message=message
        )
        return
    for error in islice(faults(schema, value, flow.deferred), _MAX_FAULTS):
        inner = path_of(error, value)
        yield _value_issue(index, (name, *inner), schema.at(inner), error)


def _value_issue(index: int, path: Path, schema: Schema, error: ValidationError) -> Issue:
    kind, found = error.kind.name, error.instance
    details: dict[str, Json] = dict(error.kind.as_dict())
    place = f"{show_path(path)} is {show_value(found)}"
    if kind == "required":
        return _missing(index, (*path, details["property"]), schema.at((details["property"],)))
    if "unexpected" in details and isinstance(found, dict):
        key = details["unexpected"][0]
        message = f"{show_path(path)} has no key {show_value(key)}."
        return Issue(
            code="unknown-argument",
            step=index,
            path=(*path, key),
            expected=[*schema.properties],
            found=key,
            message=message,
        )
    if kind == "type" or (
        "context" in details and schema.types and not Schema({"type": [*schema.types]}).accepts(found)
    ):
        expected = sorted(details.get("types") or schema.types)
        message = f"{place}, but must be of type {' or '.join(expected)}."
        return Issue(code="wrong-type", step=index, path=path, expected=expected, found=found, message=message)
    if schema.choices:
        message = f"{place}, but must be one of {show_value(schema.choices, 300)}."
        return Issue(
            code="not-in-enum", step=index, path=path, expected=[*schema.choices], found=found, message=message
        )
    limit = None if "context" in details else next(iter(details.values()), None)
    limit = limit if isinstance(limit, str | int | float) else None
    message = f"{place}, which breaks its schema's {kind}{'' if limit is None else f' of {show_value(limit)}'}."
    return Issue(code="invalid-value", step=index, path=path, expected={kind: limit}, found=found, message=message)


def _missing(index: int, path: Path, schema: Schema) -> Issue:
    message = f"The required argument {show_path(path)} is missing."
    return Issue(code="missing-argument", step=index, path=path, expected=sorted(schema.types) or None, message=message)


def _joint_issues(
    flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...], defaulted: set[str | int]
) -> Iterator[Issue]:
    """What the schema asks of the arguments together, such as "one of these two"."""
    given = flow.steps[index].arguments
    # What the host will supply, and an off-schema default, count as given and not yet known.
    unjudged = [*defaulted, *(name for name in withheld if name in tool.signature(given).required)]
    for error in faults(tool.input, given | dict.fromkeys(map(str, unjudged), UNKNOWN_VALUE), flow.deferred):
        message = f"The arguments of {tool.name} do not fit together: {error.message[-200:]}."
        yield Issue(code="conflicting-arguments", step=index, expected=error.kind.name, message=message)
        return


def _near_misses(index: int, path: Path, value: Json, schema: Schema) -> Iterator[Issue]:
    """An open object admits `Qty` beside a declared `qty`, and its tool will probably ignore it."""
    if isinstance(value, dict) and not value.keys() <= schema.properties.keys():
        unused = {fold(name): name for name in schema.properties if name not in value and name not in schema.required}
        for key in value if unused and schema.node.get("additionalProperties") is not False else ():
            if key not in schema.properties and (meant := unused.get(fold(key))):
                message = f"{show_path(path)} has the key {show_value(key)}, where its schema declares {meant}."
                yield Issue(
                    code="near-miss-key",
                    severity="warning",
                    step=index,
                    path=(*path, key),
                    expected=meant,
                    found=key,
                    message=message,
                )
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if isinstance(child, dict | list) and (inner := schema.at((key,))).node:
            yield from _near_misses(index, (*path, key), child, inner)


def _format_warnings(flow: Flow, index: int, errors: Iterator[ValidationError]) -> Iterator[Issue]:
    for error in islice(errors, _MAX_FAULTS):
        if error.kind.name == "format" and error.instance not in flow.deferred:
            path, expected = path_of(error, flow.steps[index].arguments), error.kind.as_dict()["format"]
            message = f"{show_path(path)} is {show_value(error.instance)}, which is not in the format {expected}."
            yield Issue(
                code="wrong-format",
                severity="warning",
                step=index,
                path=path,
                expected=expected,
                found=error.instance,
                message=message,
            )


def swallowed_arguments(flow: Flow) -> Iterator[Issue]:
    """A wrong closing tag can pull the next argument into a value. The call then runs with that one's default."""
    for index, path, text in flow.markup:
        tool, given = flow.tools[index], flow.steps[index].arguments
        for match in _OPENS_ARGUMENT.finditer(text) if tool else ():
            name, closed = match[1] or match[3], match["closed"]
            # A value that opened the tag itself is a document, and closes nothing of the call's.
            escapes = closed is None or (closed == path[0] and f"<{closed}" not in text)
            if tool and escapes and name in tool.input.properties and name not in given:
                message = f"The value of {show_path(path)} holds the markup of the argument {name}."
                yield Issue(code="swallowed-argument", step=index, path=path, expected=name, message=message)
                break


def own_checks(flow: Flow, faulty: Container[int | None]) -> Iterator[Issue]:
    """The policy's checks see only calls that fit the catalog and have no question open."""
    for index, step in enumerate(flow.steps):
        if flow.tools[index] is None or index in faulty or index in flow.waiting:
            continue
        for check in flow.policy.checks:
            name = getattr(check, "__name__", repr(check))
            try:
                verdict = check(step.model_copy(deep=True))
                if isinstance(verdict, bool):
                    verdict = None if verdict else f"The call fails the check {name}."
                messages = [verdict] if isinstance(verdict, str) else list(verdict or ())
            except Exception as error:
                raise OptionError(f"the check {name} failed on step {index}: {error!r}") from error
            yield from (Issue(code="failed-check", step=index, message=str(message)) for message in messages)
