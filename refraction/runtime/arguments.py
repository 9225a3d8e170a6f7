"""A call's real arguments: as Python objects, with references resolved, and checked one last time."""

import dataclasses
import inspect
import math
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from itertools import chain
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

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
    as_data,
    holds_record,
    is_mcp_result,
    look_up,
    resolve,
    result_contents,
    text_of_blocks,
)
from refraction.model.references import Reference, Syntax, show_reference
from refraction.model.values import (
    Json,
    Path,
    get_at,
    printable,
    show_path,
    show_value,
    strings,
    with_decimals,
    with_value,
)
from refraction.rules.review import own_issues
from refraction.runtime.arithmetic import work_out

# Between the JSON that schemas judge and the objects that Python functions take and return


_MAX_DEPTH = 100
_PLAIN_TYPES = (Any, object, str, int, float, bool, list, dict, type(None), typing.Union, types.UnionType)


def json_view(value: Any, depth: int = 0, *, exact: bool = False) -> Json:
    """How a value looks to a schema. Raises `ValueError` on a cycle.

    What has no JSON form gets a stand-in, such as `{}` for an open file. With `exact`, that raises too.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep")
    inner = partial(json_view, depth=depth + 1, exact=exact)
    if isinstance(value, Enum):
        return inner(value.value)
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return _stand_in("NaN" if math.isnan(value) else math.copysign(sys.float_info.max, value), exact)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return float(value)  # as text, no rule could add it up
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="strict" if exact else "replace")
    data = as_data(value)
    if isinstance(value, BaseModel):
        data = with_decimals(data, value.model_dump(by_alias=True, warnings=False))
    if isinstance(data, dict):
        return {str(inner(key)): inner(item) for key, item in data.items()}
    if isinstance(data, list | Set):
        return [inner(item) for item in data]
    if not isinstance(data, Iterator):  # looking into one would use it up
        with suppress(PydanticSerializationError):
            return to_jsonable_python(data)
    return _stand_in({}, exact)


def _stand_in(view: Json, exact: bool) -> Json:
    if exact:
        raise ValueError("it has no JSON form")
    return view


def has_json_form(value: Any) -> bool:
    """Whether its `json_view` may be passed to a tool in its place."""
    try:
        json_view(value, exact=True)
    except ValueError:
        return False
    return True


class Binder:
    """Gives a function its arguments as it declares them: a `date` for a date's text, a model for a dict."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            return {}

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        inner = inspect.unwrap(self.function.func if isinstance(self.function, partial) else self.function)
        found: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
                with suppress(Exception):  # an annotation is any expression
                    found |= typing.get_type_hints(holder, getattr(inner, "__globals__", {}), include_extras=True)
        return found

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        found = {}
        for name, annotation in self._annotations.items():
            for config in () if _is_plain(annotation) else (ConfigDict(arbitrary_types_allowed=True), None):
                with suppress(Exception):  # a model takes no config, and some types have no schema at all
                    found[name] = TypeAdapter(annotation, config=config)
                    break
        return {name: adapter for name, adapter in found.items() if adapter.pydantic_complete}

    @cached_property
    def _fields(self) -> dict[str, FieldInfo]:
        """The parameters that `Field(...)` gives an alias or a default."""
        found = {name: one.default for name, one in self.parameters.items() if isinstance(one.default, FieldInfo)}
        for name, annotation in self._annotations.items():
            if typing.get_origin(annotation) is typing.Annotated:
                found.setdefault(name, FieldInfo.from_annotation(annotation))
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        """By the name in the schema, the name in Python."""
        named = ((field.validation_alias, name) for name, field in self._fields.items())
        return {alias: name for alias, name in named if isinstance(alias, str)}

    def bind(
        self, arguments: Mapping[str, Any], extra: tuple[Any, ...] = (), untouched: Mapping[str, Any] | None = None
    ) -> Callable[[], Any]:
        """The call, ready to make. `extra` is for `*args`. Raises `ValueError` if a value is not of its type."""
        given = {self.aliases.get(name, name): value for name, value in arguments.items()}
        keywords = {name: self._converted(name, value) for name, value in given.items()} | dict(untouched or {})
        for name, field in self._fields.items():
            default = self.parameters[name].default
            if name not in keywords and not field.is_required() and default in (field, inspect.Parameter.empty):
                keywords[name] = field.get_default(call_default_factory=True)
        positional = []
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY or (
                extra and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            ):
                if name not in keywords and parameter.default is parameter.empty:
                    break
                positional.append(keywords.pop(name, parameter.default))
        return partial(self.function, *positional, *extra, **keywords)

    def _converted(self, name: str, value: Any) -> Any:
        if self._annotations.get(name) is str and not isinstance(value, str):
            view = _exact_view(name, value)
            return view if isinstance(view, str) else value
        adapter = self._adapters.get(name)
        if adapter is None or (value is None and self.parameters[name].default is None):
            return value
        with suppress(ValidationError):
            exact = adapter.validate_python(value, strict=True)
            if type(exact) is type(value) and _is_same(exact, value):
                return value
        try:
            return adapter.validate_python(value)
        except ValidationError:
            pass
        try:
            return adapter.validate_python(_exact_view(name, value))
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{show_path((name, *fault['loc']))} is not acceptable: {fault['msg']}.") from None


def _exact_view(name: str, value: Any) -> Json:
    if not has_json_form(value):
        raise ValueError(f"{name} is not acceptable: it is of another type, and has no JSON form.")
    return json_view(value)


def _is_same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except Exception:  # arrays refuse to be compared
        return False


def _is_plain(annotation: Any) -> bool:
    """Whether JSON that fits the schema is of this type already."""
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _is_plain(typing.get_args(annotation)[0])
    if origin is typing.Literal:
        return not any(isinstance(member, Enum) for member in typing.get_args(annotation))
    if origin is dict and typing.get_args(annotation)[:1] not in ((), (str,), (Any,)):
        return False
    return (origin or annotation) in _PLAIN_TYPES and all(map(_is_plain, typing.get_args(annotation)))


# References. Until here each was compared only by its declared type, and a mismatch was a warning.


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
    """Raise `UnfitError` if a reference would write a whole record into a text, which would show all its fields."""
    for reference in references:
        result = known[reference.label]
        if holds_record(look_up(result, reference.keys), may_be_wrapped=True):
            raise UnfitError(record_as_text(Use(place, path, reference, False, None), ValueShape(result)).message)


def _content(value: Any, schema: Schema) -> Any:
    """Return what a result holds, if that fits where the result itself does not.

    An MCP result's own fields never count.
    """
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
