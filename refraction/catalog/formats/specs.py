"""One tool as OpenAI, Anthropic, Gemini, Bedrock, Cohere, MCP, BFCL or NESTFUL describe it.

They differ in little but the keys that hold the schemas.
"""

from collections.abc import Callable, Mapping

from refraction.catalog.findings import BadToolError, Source
from refraction.catalog.formats import nestful
from refraction.catalog.formats.effects import effects_of_hints, effects_of_method
from refraction.catalog.formats.parameters import as_schema
from refraction.catalog.normalise import Located, Normaliser
from refraction.catalog.normalise.keywords import read_prose
from refraction.catalog.normalise.type_names import read_type
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool
from refraction.model.values import Json

INPUT_KEYS = (
    *("inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema", "params_json_schema"),
    *("parameter_definitions", "input_parameters", "args_schema", "inputs", "params", "args", "schema"),
)
OUTPUT_KEYS = (
    *("outputSchema", "output_schema", "output_parameters", "responseJsonSchema", "response_json_schema"),
    *("output_json_schema", "return_schema", "response", "returns", "outputs"),
)
PARAMETER_KEYS = frozenset({*INPUT_KEYS, *nestful.GROUPS})
_HARMLESS_KEYS = frozenset(
    {"name", "description", "title", "type", "strict", "annotations", "method", "tags", "icons", "cache_control"}
    | {"behavior", "defer_loading", "allowed_callers", "input_examples", "sample_responses"}
    | {"_meta", "meta", "metadata", "execution", "examples", *OUTPUT_KEYS, *PARAMETER_KEYS}
)


def read_spec(spec: Mapping[str, Json], source: Source) -> Tool:
    """Raises `BadToolError`."""
    name = spec.get("name")
    if not isinstance(name, str) or not name.strip():
        raise BadToolError("it has no name" if name in (None, "") else "its name is not text")
    warn = source.warner(name)
    normaliser = Normaliser(source, warn)

    def read(schema: dict[str, Json]) -> Json:
        # Definitions are sometimes left beside the schema, not in it.
        beside = {key: spec[key] for key in ("$defs", "definitions") if key in spec}
        return normaliser.read(Located(schema, {**beside, **schema} if beside else schema, source.file))

    parameters = normaliser.as_input(read(_input(spec)))
    output = _output(spec, read, warn)
    return Tool(
        name=read_prose(name),
        description=read_prose(spec.get("description")),
        input=parameters,
        output=None if output is None else Schema(output, normaliser.defs),
        effects=effects_of_hints(spec.get("annotations")) or effects_of_method(spec.get("method")),
    )


def _input(spec: Mapping[str, Json]) -> dict[str, Json]:
    key = next((key for key in INPUT_KEYS if spec.get(key) is not None), None)
    schema = nestful.merged_groups(spec) if key is None else as_schema(_outside_json(spec[key]), key)
    if schema is None:
        return _unstated_input(spec)
    if isinstance(spec.get("required"), list) and not schema.get("required"):
        return {**schema, "required": spec["required"]}
    return schema


def _outside_json(declared: Json) -> Json:
    """Bedrock writes `{"json": schema}`."""
    return declared["json"] if isinstance(declared, Mapping) and list(declared) == ["json"] else declared


def _unstated_input(spec: Mapping[str, Json]) -> dict[str, Json]:
    if "properties" in spec:
        return {key: value for key, value in spec.items() if key != "type"}
    if isinstance(spec.get("type"), str) and spec["type"] != "function":
        return {"additionalProperties": True}  # the provider defines this tool's input, or it is free text
    # Taking it for a tool without parameters would have every argument of its calls dropped.
    unknown = [key for key in spec if key not in _HARMLESS_KEYS and spec[key] is not None]
    if any("description" not in spec or not isinstance(spec[key], str | int | float) for key in unknown):
        keys = ", ".join(f"`{key}`" for key in unknown[:5])
        raise BadToolError(f"it has no `parameters` or `inputSchema`, only {keys}")
    return {}


def _output(spec: Mapping[str, Json], read: Callable[[dict[str, Json]], Json], warn: Callable[[str], None]) -> Json:
    key = next((key for key in OUTPUT_KEYS if spec.get(key)), None)
    if key is None:
        return None
    declared = spec[key]
    if isinstance(declared, str) and not declared.startswith("{"):
        return read_type(declared) or None
    try:
        return read(as_schema(_outside_json(declared), key))
    except BadToolError as error:
        warn(f"its output is taken as undeclared: {error}")
        return None
