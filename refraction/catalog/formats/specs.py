"""Reads one tool's specification as a provider or a data set writes it, and the envelopes that hold such tools.

The formats differ in little but the keys that hold the schemas. Each provider lists its own in `messages`.
"""

import json
import re
from collections.abc import Callable, Mapping

from refraction.catalog.collector import BadToolError, SpecSource
from refraction.catalog.keywords import KEYWORDS, read_flag, read_prose, read_type
from refraction.catalog.normaliser import Normaliser
from refraction.catalog.refs import Located
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool
from refraction.messages.providers import spec_keys
from refraction.model.policy import Effects
from refraction.model.values import Json, show_value

PARAMETER_GROUPS = {
    "path_parameters": True,
    "required_parameters": True,
    "query_parameters": False,
    "body_parameters": False,
    "optional_parameters": False,
    "parameters": False,
    "arguments": False,
}
"""The groups of parameters in NESTFUL and similar formats, each with whether its members are required by default."""


_INPUT_KEYS, OUTPUT_KEYS = spec_keys("inputs"), spec_keys("outputs")
PARAMETER_KEYS = frozenset({*_INPUT_KEYS, *PARAMETER_GROUPS})
_KNOWN_KEYS = frozenset({"name", "description", *spec_keys("others"), *OUTPUT_KEYS, *PARAMETER_KEYS})
_PROPERTY_KEYWORDS = frozenset({"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"})
_SCHEMA_HOLDERS = frozenset(spec_keys("schema_holders"))
_IDEMPOTENT_METHODS = ("get", "head", "options", "trace", "put", "delete", "query")
_METHOD_EFFECTS: dict[str, Effects] = {"get": "read_only", "head": "read_only", "delete": "destructive"}
"""POST, PUT and PATCH are absent on purpose: they do not say whether they search, destroy or pay."""
_HINTS = ("readonly", "destructive", "idempotent", "openworld")
_OBJECT_NAMES = ("object", "dict")


def read_spec(spec: Mapping[str, Json], source: SpecSource) -> Tool:
    """Build a tool from its specification. Raises `BadToolError`."""
    name = spec.get("name")
    if not isinstance(name, str) or not name.strip():
        raise BadToolError("it has no name" if name in (None, "") else "its name is not text")
    warn = source.warner(name)
    given = _input(spec)
    normaliser = Normaliser(source, warn, loose=_is_loose(given))

    def read(schema: dict[str, Json]) -> Json:
        # Definitions are sometimes left beside the schema, not in it.
        beside = {key: spec[key] for key in ("$defs", "definitions") if key in spec}
        root = {**beside, **schema} if beside else schema
        return normaliser.read(Located(root, root, source.file))

    node = read(given)
    parameters = normaliser.as_input(node)
    if "properties" not in given and _is_any_object(Schema(node, normaliser.defs)):
        parameters = Schema({**parameters.node, "additionalProperties": True}, normaliser.defs)
    output = _output(spec, read, warn)
    return Tool(
        name=read_prose(name),
        description=read_prose(spec.get("description")),
        input=parameters,
        output=None if output is None else Schema(output, normaliser.defs),
        effects=effects_of_hints(spec.get("annotations")) or effects_of_method(spec.get("method")),
        namespace=source.namespace,
        idempotent=idempotence(spec.get("annotations"), spec.get("method")),
        strict=spec.get("strict") is True and "parameters" in spec,
    )


def _input(spec: Mapping[str, Json]) -> dict[str, Json]:
    key = next((key for key in _INPUT_KEYS if spec.get(key) is not None), None)
    schema = _merged_groups(spec) if key is None else _as_schema(_unwrapped(spec[key]), key)
    if schema is None:
        return _implied_input(spec)
    if isinstance(spec.get("required"), list) and not schema.get("required"):
        return {**schema, "required": spec["required"]}
    return schema


def _is_call(spec: Mapping[str, Json]) -> bool:
    if spec.get("type") == "tool_use":
        return True
    arguments = spec.get("arguments")
    if arguments is None or "description" in spec:
        return False
    if not isinstance(arguments, Mapping):
        return isinstance(arguments, str)
    values = [] if "properties" in arguments else arguments.values()
    return "label" in spec or not all(isinstance(value, Mapping) or read_type(value) for value in values)


def _merged_groups(spec: Mapping[str, Json]) -> dict[str, Json] | None:
    """Return the parameters of every group as one schema, or None if there is no group."""
    if _is_call(spec):
        raise BadToolError("it is a call, with values for arguments, not the description of a tool")
    schemas = [
        _as_schema(spec[key], key, required=PARAMETER_GROUPS[key])
        for key in PARAMETER_GROUPS
        if spec.get(key) is not None
    ]
    if len(schemas) < 2:
        return schemas[0] if schemas else None
    merged: dict[str, Json] = {}
    properties: dict[str, Json] = {}
    required: list[Json] = []
    for schema in schemas:
        merged.update(schema)
        properties.update(schema["properties"] if isinstance(schema.get("properties"), Mapping) else {})
        required += schema["required"] if isinstance(schema.get("required"), list) else []
    return {**merged, "properties": properties, "required": required}


def _is_any_object(schema: Schema) -> bool:
    """Whether it asks for an object and has no list of its properties, not even an empty one."""
    return "object" in schema.types and all(_PROPERTY_KEYWORDS.isdisjoint(branch.node) for branch in schema.branches)


def _unwrapped(given: Json) -> Json:
    is_wrapped = isinstance(given, Mapping) and len(given) == 1 and given.keys() <= _SCHEMA_HOLDERS
    return next(iter(given.values())) if is_wrapped else given


def _implied_input(spec: Mapping[str, Json]) -> dict[str, Json]:
    """Return the input schema of a tool that has no key for one, or raise `BadToolError` if that is in doubt."""
    if "properties" in spec:
        return {key: value for key, value in spec.items() if key != "type"}
    if isinstance(spec.get("type"), str) and spec["type"] != "function":
        return {"additionalProperties": True}  # the provider defines this tool's input, or it is free text
    # Taking it for a tool without parameters would have every argument of its calls dropped.
    unknown = [key for key in spec if key not in _KNOWN_KEYS and spec[key] is not None]
    if any("description" not in spec or not isinstance(spec[key], str | int | float) for key in unknown):
        keys = ", ".join(f"`{key}`" for key in unknown[:5])
        raise BadToolError(f"it has no `parameters` or `inputSchema`, only {keys}")
    return {}


def _output(spec: Mapping[str, Json], read: Callable[[dict[str, Json]], Json], warn: Callable[[str], None]) -> Json:
    key = next((key for key in OUTPUT_KEYS if spec.get(key)), None)
    if key is None:
        return None
    given = spec[key]
    if isinstance(given, str) and not given.startswith("{"):
        return read_type(given) or None
    try:
        return read(_as_schema(_unwrapped(given), key))
    except BadToolError as error:
        warn(f"its output is taken as undeclared: {error}")
        return None


def _as_schema(declared: Json, key: str, *, required: bool = False) -> dict[str, Json]:
    """Return parameters as a schema that is not normalised yet.

    They may be given as a JSON Schema, as an object by name, or as a list of named entries. `required` applies to the
    entries that do not say.
    """
    if isinstance(declared, str):
        try:
            declared = json.loads(declared or "{}")
        except (ValueError, RecursionError):
            raise BadToolError(f"`{key}` is text, not a schema: {show_value(declared)}") from None
    if isinstance(declared, list | tuple):
        declared = dict(_named_entry(entry, key) for entry in declared)
    elif not isinstance(declared, Mapping):
        raise BadToolError(f"`{key}` is {type(declared).__name__}, not a schema")
    elif _is_schema(declared, expected="schema" in key.lower()):
        return declared if isinstance(declared, dict) else dict(declared)
    schema: dict[str, Json] = {"type": "dict", "properties": declared}  # not "object", so that it counts as loose
    if required:
        schema["required"] = [
            name for name, entry in declared.items() if not (isinstance(entry, dict) and "required" in entry)
        ]
    return schema


def _is_loose(schema: Mapping[str, Json]) -> bool:
    """Whether this is in a format that only resembles JSON Schema, as BFCL's `dict` and Gemini's `OBJECT` show."""
    return str(schema.get("type", schema.get("type_", "object"))) != "object"


def _named_entry(entry: Json, key: str) -> tuple[str, Json]:
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise BadToolError(f"an entry of `{key}` has no name")
    return entry["name"], {**entry, **entry["schema"]} if isinstance(entry.get("schema"), dict) else entry


def _has(node: Mapping[str, Json], kind: type, *keys: str) -> bool:
    return any(isinstance(node.get(key), kind) for key in keys)


def _is_schema(node: Mapping[str, Json], *, expected: bool) -> bool:
    """Tell a schema from parameters by name, some of which may be called `type`, `properties` or `required`."""
    kind, properties = node.get("type", node.get("type_")), node.get("properties")
    if _has(node, Mapping, "type", "description", "title") and kind not in _OBJECT_NAMES:
        return False
    is_object = isinstance(kind, str) and kind.lower() in _OBJECT_NAMES
    has_keyword = _has(node, str, "$ref", "$schema", "$id") or _has(node, list, "anyOf", "oneOf", "allOf", "any_of")
    if has_keyword or (is_object and "properties" in node):
        return True
    others = [node[key] for key in node if key not in KEYWORDS and not str(key).startswith(("x-", "example"))]
    if kind is not None and expected:
        return not is_object or not any(isinstance(value, Mapping) for value in others)
    if any(isinstance(value, Mapping) or (isinstance(value, str) and not is_object) for value in others):
        return False
    if kind is not None or expected or "additionalProperties" in node or "patternProperties" in node:
        return True
    if isinstance(properties, Mapping):
        return all(isinstance(value, Mapping) for value in properties.values())
    # What is left is a few keywords, or parameters that happen to have their names.
    return not any(
        isinstance(value, Mapping) or (isinstance(value, str) and read_type(value)) for value in node.values()
    )


# Effects


def effects_of_method(method: Json) -> Effects | None:
    return _METHOD_EFFECTS.get(method.lower()) if isinstance(method, str) else None


def effects_of_hints(annotations: Json) -> Effects | None:
    """Return the effects that MCP's annotations declare.

    By the protocol's defaults a tool is destructive. They are applied only to a tool that gives at least one hint.
    """
    hints = _hints(annotations)
    if all(hints.get(hint) is None for hint in _HINTS):
        return None
    if hints.get("readonly"):
        return "read_only"
    return "write" if hints.get("destructive") is False else "destructive"


def idempotence(annotations: Json, method: Json) -> bool | None:
    """Return whether a tool is declared idempotent, by MCP's hint or its HTTP method, or None if neither says."""
    hints = _hints(annotations)
    declared = hints.get("idempotent")
    # The protocol gives the hint no meaning on a read-only tool, where a false one is only a default written out.
    if declared or (declared is False and not hints.get("readonly")):
        return declared
    return True if isinstance(method, str) and method.lower() in _IDEMPOTENT_METHODS else None


def _hints(annotations: Json) -> dict[str, bool | None]:
    given = annotations.items() if isinstance(annotations, Mapping) else ()
    return {str(key).replace("_", "").lower().removesuffix("hint"): read_flag(value) for key, value in given}


# Envelopes: a provider's wrapper, a request, a reply to `tools/list`, or a table of tools by name

_CONTENT_KEYS, _FREE_TEXT_KEYS = spec_keys("holders"), spec_keys("free_text_holders")
_PROVIDER_SWITCH = "(?i)" + "|".join(spec_keys("switches"))
_DESCRIBED_SWITCH = re.compile(r"tool_search|\w+_toolset(_\d+)?")
"""Features that the provider runs. They may have parameters or list tools, but are never called as functions."""
_SCHEMA_TYPES = ("function", "object", "array", "string", "number", "integer", "boolean")


def envelope_contents(entry: Mapping[str, Json]) -> list[Json] | None:
    """Return what an envelope holds, or None if this is no envelope."""
    if ("name" in entry and not PARAMETER_KEYS.isdisjoint(entry)) or _is_described_switch(entry):
        return None
    if found := [entry[key] for key in _CONTENT_KEYS if _is_content(entry.get(key))]:
        return found
    if "name" in entry and not isinstance(entry["name"], Mapping):
        return None
    if free := [{**entry[key], "type": key} for key in _FREE_TEXT_KEYS if isinstance(entry.get(key), Mapping)]:
        return free
    if isinstance(entry.get("title"), str) and isinstance(entry.get("properties"), Mapping):
        return [{"name": entry["title"], "description": entry.get("description"), "parameters": entry}]
    if entry and PARAMETER_KEYS.isdisjoint(entry) and any(map(_describes_tools, entry.values())):
        return [_under_name(name, value) for name, value in entry.items() if not isinstance(value, str | int | float)]
    return None


def namespace_of(envelope: Mapping[str, Json]) -> str | None:
    name = envelope.get("name") if envelope.get("type") == "namespace" else None
    return read_prose(name) or None


def is_provider_run(entry: Mapping[str, Json]) -> bool:
    """Whether this only switches on something that the provider runs, such as its web search."""
    if _is_described_switch(entry):
        return True
    if "name" in entry or not entry or "description" in entry or not PARAMETER_KEYS.isdisjoint(entry):
        return False
    if isinstance(entry.get("type"), str):
        return entry["type"] not in _SCHEMA_TYPES
    return all(re.fullmatch(_PROVIDER_SWITCH, str(key)) for key in entry if entry[key] is not None)


def _is_described_switch(entry: Mapping[str, Json]) -> bool:
    return (
        "name" not in entry and isinstance(kind := entry.get("type"), str) and bool(_DESCRIBED_SWITCH.fullmatch(kind))
    )


def _is_content(value: Json) -> bool:
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return is_json or isinstance(value, Mapping | list | tuple)


def _describes_tools(value: Json) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, Mapping):
        return callable(first) or isinstance(getattr(first, "name", None), str)
    return not PARAMETER_KEYS.isdisjoint(first) or any(key in first for key in ("tools", "function"))


def _under_name(name: Json, value: Json) -> Json:
    """Give an entry of a table its key as its name, unless the tool has a name of its own."""
    if callable(value) and not hasattr(value, "name"):
        return NamedFunction(str(name), value)
    return {"name": name, **value} if isinstance(value, Mapping) else value


class NamedFunction:
    """A function, with the name that the model knows it by."""

    def __init__(self, name: str, function: Json) -> None:
        self.name = name
        self.function = function
