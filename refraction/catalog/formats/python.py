"""Reads tools from Python: the tool objects of SDKs, typed functions, pydantic models and dataclasses.

An SDK's objects are read by their attributes, so that no SDK has to be imported.
"""

import collections.abc
import dataclasses
import functools
import inspect
import operator
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typing_extensions
from pydantic import BaseModel, ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from refraction.catalog.collector import BadToolError
from refraction.catalog.formats.specs import OUTPUT_KEYS, PARAMETER_KEYS
from refraction.messages.providers import PROVIDERS
from refraction.model.values import Json, map_strings

_ATTRIBUTES = ("name", "description", "annotations", "method", *sorted(PARAMETER_KEYS), *OUTPUT_KEYS)


def object_spec(entry: Any) -> dict[str, Json] | None:
    """Return the plain specification of an SDK's tool or list of tools, or None if this object is neither."""
    if isinstance(entry, type) or inspect.isroutine(entry):
        return None
    try:
        entry = getattr(entry, "tool_def", entry)  # Pydantic AI
        if isinstance(getattr(entry, "name", None), str) and (spec := _named_spec(entry)):
            return _in_namespace(spec, getattr(entry, "qualified_name", None))
        tools = getattr(entry, "tools", None)
        if isinstance(tools, list | dict):
            listed = list(tools.values()) if isinstance(tools, dict) else tools
            holder = {"tools": listed, "nextCursor": getattr(entry, "next_cursor", None)}
            is_namespace = getattr(entry, "type", None) == "namespace"
            return {**holder, "type": "namespace", "name": entry.name} if is_namespace else holder
        plain = _plain(entry)
    except Exception as error:  # these attributes run other people's code
        raise BadToolError(f"reading it raised {type(error).__name__}: {error}") from error
    return plain if isinstance(plain, dict) else None


def _in_namespace(spec: dict[str, Json], qualified: Any) -> dict[str, Json]:
    """Wrap a specification in its namespace, which the OpenAI Agents SDK shows only in `qualified_name`."""
    suffix = f".{spec.get('name')}"
    if isinstance(qualified, str) and qualified.endswith(suffix):
        return {"type": "namespace", "name": qualified.removesuffix(suffix), "tools": [spec]}
    return spec


def _named_spec(entry: Any) -> dict[str, Json] | None:
    for provider in PROVIDERS.values():
        if spec := provider.tool_spec(entry):
            return {**spec, "parameters": _plain(spec["parameters"])}
    # Fields before properties, some of which are deprecated spellings that warn.
    fields = getattr(entry, "__dict__", {})
    if PARAMETER_KEYS.isdisjoint(fields):
        fields = {key: getattr(entry, key, None) for key in _ATTRIBUTES}
    # Every pydantic model has a method called `schema`.
    keys = [key for key in _ATTRIBUTES if fields.get(key) is not None and not inspect.isroutine(fields[key])]
    if not PARAMETER_KEYS.isdisjoint(keys):
        return {"name": entry.name, **{key: _plain(fields[key]) for key in keys}}
    # The OpenAI Agents SDK's hosted tools, such as its web search.
    return {"type": entry.name} if type(entry).__module__ == "agents.tool" else None


def _plain(value: Any) -> Json:
    if isinstance(value, type):
        return value.model_json_schema() if hasattr(value, "model_json_schema") else value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict) and any(hasattr(item, "model_dump") for item in value.values()):
        return {key: _plain(item) for key, item in value.items()}
    return value


# Functions and classes

_EMPTY = inspect.Parameter.empty
_SIMPLE_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_FRAMEWORKS = ("agents", "fastmcp", "google", "langchain", "langchain_core", "langgraph", "mcp", "pydantic_ai")
_CONTEXTS = ("Context", "RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime", "RunnableConfig")
_SCHEMA_ERRORS = (PydanticUserError, PydanticUndefinedAnnotation, TypeError, NameError, RecursionError)


class _SchemaGenerator(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        """Stay silent: a default with no JSON form is simply not declared."""


def python_name(function: Any) -> str:
    """Return the name of a callable, looking through `functools.partial`."""
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def python_spec(function: Any, name: str, warn: Callable[[str], None]) -> dict[str, Json]:
    """Return the plain specification of a callable. Raises `BadToolError`."""
    if name == "<lambda>":
        raise BadToolError('a lambda has no name; pass {"its_name": function}')
    described = function.func if isinstance(function, functools.partial) else function
    docstring = described.__doc__ if isinstance(described, type) else inspect.getdoc(described)
    description, notes = read_docstring(docstring or "")
    if _is_record(function):
        inputs, output = _schema(function, "validation", "its fields", warn), None
    else:
        inputs, output = _signature_schemas(function, described, warn)
    for parameter, schema in inputs.get("properties", {}).items():
        if parameter in notes:
            schema.setdefault("description", notes[parameter])
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", **inputs},
        "outputSchema": {"$schema": _SchemaGenerator.schema_dialect, **output} if output else None,
    }


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind)
    )


def _signature_schemas(function: Any, described: Any, warn: Callable[[str], None]) -> tuple[dict[str, Json], Json]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError, NameError) as error:
        raise BadToolError(f"its signature cannot be read: {error}") from None
    bound = function.keywords if isinstance(function, functools.partial) else {}
    schema: dict[str, Json] = {"properties": {}, "required": []}
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL or name in bound or (place == 0 and name in ("self", "cls")):
            continue
        annotation = _evaluate(parameter.annotation, described, f"`{name}`", warn)
        if _is_injected(annotation):
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            _add_keywords(schema, annotation, warn)
        else:
            _add_parameter(schema, parameter, annotation, warn)
    returned = _evaluate(signature.return_annotation, described, "its result", warn)
    if typing.get_origin(returned) in (collections.abc.Awaitable, collections.abc.Coroutine):
        returned = typing.get_args(returned)[-1]
    return schema, _schema(returned, "serialization", "its result", warn)


def _add_parameter(schema: Json, parameter: inspect.Parameter, annotation: Any, warn: Callable[[str], None]) -> None:
    name, default = parameter.name, parameter.default
    if isinstance(default, FieldInfo):
        annotation, default = Annotated[annotation, default], _EMPTY
    required = default is _EMPTY
    described: dict[str, Json] = {}
    if typing.get_origin(annotation) is Annotated:
        # As a field, since only there do an alias and a default in `Field(...)` count.
        field = FieldInfo.from_annotation(annotation)
        name = field.validation_alias if isinstance(field.validation_alias, str) else name
        if required and not field.is_required():
            required, default = False, _EMPTY if field.default_factory else field.default
        if text := field.description or next((note for note in field.metadata if isinstance(note, str)), None):
            described["description"] = text
        annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    node = {**_embed(schema, _schema(annotation, "validation", f"`{name}`", warn), name), **described}
    if required:
        schema["required"].append(name)
    elif default is not _EMPTY:
        try:
            node["default"] = to_jsonable_python(default)
        except (PydanticSerializationError, ValueError):
            node.pop("default", None)
    schema["properties"][name] = node


def _add_keywords(schema: Json, annotation: Any, warn: Callable[[str], None]) -> None:
    if typing.get_origin(annotation) in (typing.Unpack, typing_extensions.Unpack):
        listed = _schema(typing.get_args(annotation)[0], "validation", "its keywords", warn)
        schema["allOf"] = [_embed(schema, listed, "keywords")]
    else:
        node = _schema(annotation, "validation", "its keywords", warn)
        schema["additionalProperties"] = _embed(schema, node, "keywords") or True


def _embed(schema: Json, node: dict[str, Json], owner: str) -> dict[str, Json]:
    """Move a parameter's definitions to the top, renaming them if another class has taken one of their names."""
    shared, own = schema.setdefault("$defs", {}), node.pop("$defs", {})
    if any(shared.get(name, definition) != definition for name, definition in own.items()):
        node, own = map_strings([node, own], lambda text: text.replace("#/$defs/", f"#/$defs/{owner}_"))
        own = {f"{owner}_{name}": definition for name, definition in own.items()}
    shared.update(own)
    return node


def _evaluate(annotation: Any, function: Any, subject: str, warn: Callable[[str], None]) -> Any:
    """Evaluate one annotation. A name that is imported only for type checkers then loosens only its own parameter."""
    if annotation is _EMPTY:
        return Any
    function = inspect.unwrap(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace = getattr(function, "__globals__", vars(module) if module else {})
    try:
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception as error:  # an annotation is any expression
        warn(f"the type of {subject} cannot be evaluated, so any value is accepted there: {error}")
        return Any


def _is_injected(annotation: Any) -> bool:
    """Whether a framework supplies this parameter, so that the model never sees it."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_injected, arguments))
    kind = origin or (annotation if isinstance(annotation, type) else type(annotation))
    name = getattr(kind, "__name__", "")
    return kind.__module__.partition(".")[0] in _FRAMEWORKS and (name in _CONTEXTS or name.startswith("Injected"))


def _schema(annotation: Any, mode: JsonSchemaMode, subject: str, warn: Callable[[str], None]) -> dict[str, Json]:
    if annotation is Any:
        return {}
    if isinstance(annotation, type) and annotation in _SIMPLE_TYPES:
        return {"type": _SIMPLE_TYPES[annotation]}
    try:
        config = None if _is_record(annotation) else ConfigDict(arbitrary_types_allowed=True)
        return TypeAdapter(_for_pydantic(annotation, ()), config=config).json_schema(
            mode=mode, schema_generator=_SchemaGenerator
        )
    except _SCHEMA_ERRORS as error:
        warn(f"the type of {subject} has no schema, so any value is accepted there: {str(error).splitlines()[0]}")
        return {"additionalProperties": True}


def _for_pydantic(annotation: Any, entered: tuple[Any, ...]) -> Any:
    """Rebuild each `typing.TypedDict` from `typing_extensions`, since pydantic refuses it before Python 3.12."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        if annotation in entered:
            return dict[str, Any]
        fields = {}
        for name, kind in typing.get_type_hints(annotation, include_extras=True).items():
            kind = _for_pydantic(kind, (*entered, annotation))
            is_marked = typing.get_origin(kind) in (typing.Required, typing.NotRequired)
            fields[name] = kind if is_marked or name in annotation.__required_keys__ else typing.NotRequired[kind]
        make_class: Any = typing_extensions.TypedDict
        return make_class(annotation.__name__, fields)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    changed = tuple(_for_pydantic(argument, entered) for argument in arguments)
    if all(map(operator.is_, changed, arguments)):
        return annotation
    if origin is types.UnionType:
        return functools.reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


# Docstrings

_PARAMETER_HEADINGS = ("args", "arguments", "parameters", "params", "keyword args", "keyword arguments", "attributes")
_OTHER_HEADINGS = ("returns", "return", "yields", "raises", "example", "examples", "note", "notes", "see also")
_SPHINX_PARAMETER = re.compile(r":(?:param|arg|keyword)\s+(?:[^:]*\s)?(\w+):(.*)")
_SPHINX_FIELD = re.compile(r":\w[^:]*:(?!`)")
_GOOGLE_ENTRY = re.compile(r"(?:- )?\*{0,2}(\w+)\s*(?:\(.*?\))?\s*:(.*)")
_NUMPY_ENTRY = re.compile(r"\*{0,2}(\w+)\s*(?::.*)?()")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return a function's description and its parameters', from a docstring in Google's, NumPy's or Sphinx's style."""
    lines = inspect.cleandoc(text).splitlines()
    description: list[str] = []
    parameters: dict[str, list[str]] = {}
    current = description
    entry: re.Pattern[str] | None = None
    entry_indent = None
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        content, indent = line.strip(), len(line) - len(line.lstrip())
        heading = content.removesuffix(":").lower()
        underlined = following.strip().startswith("---")
        if heading in _PARAMETER_HEADINGS + _OTHER_HEADINGS and (underlined or content.endswith(":")):
            style = _NUMPY_ENTRY if underlined else _GOOGLE_ENTRY
            current, entry, entry_indent = [], style if heading in _PARAMETER_HEADINGS else None, None
        elif match := _SPHINX_PARAMETER.fullmatch(content):
            current = parameters[match[1]] = [match[2]]
        elif _SPHINX_FIELD.match(content):
            current = []
        elif entry and entry_indent in (None, indent) and (match := entry.fullmatch(content)):
            current = parameters[match[1]] = [match[2]]
            entry_indent = indent
        else:
            current.append(line)
    notes = {name: " ".join(" ".join(parts).split()) for name, parts in parameters.items()}
    return "\n".join(description).strip(), notes
