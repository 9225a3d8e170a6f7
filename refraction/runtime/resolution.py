"""A call's real arguments, and the last check before it runs.

Until now a reference has only been compared by its declared type, and a mismatch was a warning.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from refraction.catalog import Schema, Tool
from refraction.catalog.shape import ValueShape
from refraction.checker import Context, Flow, Use
from refraction.checker.checks import argument_issues, record_as_text
from refraction.checker.flow import UNKNOWN_VALUE
from refraction.errors import UnresolvedError
from refraction.gate.signals import is_certain
from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.model.memory import (
    Memory,
    holds_record,
    is_mcp_result,
    look_up,
    resolve,
    result_contents,
    text_of_blocks,
)
from refraction.model.references import Reference, Syntax, show_reference
from refraction.model.values import Json, Path, get_at, printable, show_path, show_value, strings, with_value
from refraction.rules.review import own_issues
from refraction.runtime.arithmetic import work_out
from refraction.runtime.python_values import has_json_form, json_view


class UnfitError(Exception):
    """The real values do not make a valid call. The message is feedback, so it holds none of them."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))  # it may name a key or a reference as the model wrote it


def with_keys(arguments: dict[str, Json], keys: Mapping[Use, Path]) -> dict[str, Json]:
    """A step's arguments, in which these of its references read other key paths."""
    for use in sorted(keys, key=lambda use: -use.reference.start):
        text, (label, _, start, end) = get_at(arguments, use.path), use.reference
        arguments = with_value(arguments, use.path, text[:start] + show_reference(label, keys[use]) + text[end:])
    return arguments


def real_arguments(
    flow: Flow, place: int, known: Memory, *, arithmetic: bool = False, written: dict[str, Json] | None = None
) -> dict[str, Any]:
    """The arguments of a step with its references resolved from `known`, each value keeping its type.

    `written` takes the place of the step's own arguments, and differs from them only as `with_keys` makes it.
    """
    step, tool = flow.steps[place], flow.tools[place]
    if written is not None:
        step = step.model_copy(update={"arguments": written})
    try:
        arguments: dict[str, Any] = resolve(step.arguments, known, flow.syntax)
    except UnresolvedError as error:
        raise UnfitError(f"{error}.") from None
    if tool is None or not flow.uses[place]:
        return arguments
    signature = tool.signature(step.arguments)
    texts = dict(strings(step.arguments))
    for path, whole in {use.path: use.whole for use in flow.uses[place]}.items():
        schema, value = signature.at(path), resolve(texts[path], known, flow.syntax)
        if not whole:
            _refuse_records(place, path, flow.syntax.find(texts[path]), known)
        elif schema.types and (content := _content(value, schema)) is not value:
            value, arguments = content, with_value(arguments, path, content)
        view = json_view(value)
        if schema.accepts(view):
            continue
        if not whole and not schema.types.isdisjoint(("integer", "number")):
            # Never read as a number: "$a$$b$" or "$a$0" would glue digits together.
            value = _number(texts[path], path, known, flow.syntax, allowed=arithmetic)
        else:
            value = _coerced(value, view, schema)
        arguments = with_value(arguments, path, value)
    _check(flow, step, tool, arguments)
    return arguments


def _refuse_records(place: int, path: Path, references: list[Reference], known: Memory) -> None:
    """A text must not show all the fields of a record, and most tools do not declare that they give one."""
    for reference in references:
        result = known[reference.label]
        if holds_record(look_up(result, reference.keys), may_be_wrapped=True):
            raise UnfitError(record_as_text(Use(place, path, reference, False, None), ValueShape(result)).message)


def _content(value: Any, schema: Schema) -> Any:
    """What a result holds, if that fits where the result itself does not. An MCP result's own fields never count."""
    if isinstance(value, list) and schema.items and value and all(map(is_mcp_result, value)):  # a fan-out's outputs
        return [_content(item, schema.items) for item in value]
    held = [text, *result_contents(value)] if (text := text_of_blocks(value)) is not None else result_contents(value)
    if not held or (not is_mcp_result(value) and schema.accepts(json_view(value))):
        return value
    mended = (_coerced(one, json_view(one), schema) for one in held[1:] if isinstance(one, str))
    return next((one for one in chain(held, mended) if schema.accepts(json_view(one))), value)


def _number(text: str, path: Path, known: Memory, syntax: Syntax, *, allowed: bool) -> int | float:
    subject = f"{show_path(path)} must be a number, but is {show_value(text)}"
    if not allowed:
        raise UnfitError(f"{subject}, and arithmetic is not worked out.")
    references = syntax.find(text)
    starts, ends = [0, *(one.end for one in references)], [*(one.start for one in references), len(text)]
    try:
        return work_out(
            [text[start:end] for start, end in zip(starts, ends, strict=True)],
            [resolve(text[one.start : one.end], known, syntax) for one in references],
        )
    except ValueError as error:
        raise UnfitError(f"{subject}: {error}.") from None


def _coerced(value: Any, view: Any, schema: Schema) -> Any:
    from refraction.optimizer.values import mend

    mended = mend(view, schema, ())
    return mended.value if is_certain(mended.signals) and not mended.holes and has_json_form(value) else value


def real_flow(context: Context, step: Step, arguments: dict[str, Any]) -> Flow:
    """One call with its real values."""
    seen = Step(name=step.name, arguments=json_view(arguments), label=step.label, id=step.id)
    policy = context.policy.model_copy(update={"references": False})
    final = Flow([seen], dataclasses.replace(context, policy=policy, memory={}))
    final.deferred = {UNKNOWN_VALUE}  # whatever an output looks like, it is a value now
    return final


def _check(flow: Flow, step: Step, tool: Tool, arguments: dict[str, Any]) -> None:
    final = real_flow(flow.context, step, arguments)
    faults = _errors(argument_issues(final)) or _errors(own_issues(final.steps[0], 0, final.context))
    if faults:
        raise UnfitError(" ".join(dict.fromkeys(_without_values(issue, tool) for issue in faults[:5])))


def _errors(issues: Iterable[Issue]) -> list[Issue]:
    return [issue for issue in issues if issue.severity == "error"]


def _without_values(issue: Issue, tool: Tool) -> str:
    if issue.code == "failed-check":
        return issue.message
    if not issue.path:
        return f"With their real values, the arguments of {tool.name} do not fit together."
    wanted = ""
    if len(issue.path) == 1 and issue.expected:
        wanted = f": expected {show_value(issue.expected, 200)}"
    return f"The real value of {issue.path[0]} does not fit ({issue.code}{wanted})."
