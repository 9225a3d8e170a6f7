"""One tool as a provider or a data set describes it. They differ in little but the keys that hold the schemas."""

from collections.abc import Callable, Mapping

from refraction.catalog.findings import BadToolError, Source
from refraction.catalog.formats import nestful
from refraction.catalog.formats.effects import effects_of_hints, effects_of_method, idempotence
from refraction.catalog.formats.parameters import as_schema, is_loose
from refraction.catalog.normalise import Located, Normaliser
from refraction.catalog.normalise.keywords import read_prose
from refraction.catalog.normalise.type_names import read_type
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool
from refraction.messages.providers import spec_keys
from refraction.model.values import Json

_INPUT_KEYS, OUTPUT_KEYS = spec_keys("inputs"), spec_keys("outputs")
PARAMETER_KEYS = frozenset({*_INPUT_KEYS, *nestful.GROUPS})
_HARMLESS_KEYS = frozenset({"name", "description", *spec_keys("others"), *OUTPUT_KEYS, *PARAMETER_KEYS})
_PROPERTY_KEYWORDS = frozenset({"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"})
_SCHEMA_HOLDERS = frozenset(spec_keys("schema_holders"))


def read_spec(spec: Mapping[str, Json], source: Source) -> Tool:
    """Raises `BadToolError`."""
    name = spec.get("name")
    if not isinstance(name, str) or not name.strip():
        raise BadToolError("it has no name" if name in (None, "") else "its name is not text")
    warn = source.warner(name)
    given = _input(spec)
    normaliser = Normaliser(source, warn, loose=is_loose(given))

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
    schema = nestful.merged_groups(spec) if key is None else as_schema(_unwrapped(spec[key]), key)
    if schema is None:
        return _unstated_input(spec)
    if isinstance(spec.get("required"), list) and not schema.get("required"):
        return {**schema, "required": spec["required"]}
    return schema


def _is_any_object(schema: Schema) -> bool:
    """Whether it asks for an object and has no list of its properties, not even an empty one."""
    return "object" in schema.types and all(_PROPERTY_KEYWORDS.isdisjoint(branch.node) for branch in schema.branches)


def _unwrapped(given: Json) -> Json:
    is_held = isinstance(given, Mapping) and len(given) == 1 and given.keys() <= _SCHEMA_HOLDERS
    return next(iter(given.values())) if is_held else given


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
    given = spec[key]
    if isinstance(given, str) and not given.startswith("{"):
        return read_type(given) or None
    try:
        return read(as_schema(_unwrapped(given), key))
    except BadToolError as error:
        warn(f"its output is taken as undeclared: {error}")
        return None
