"""Reads OpenAPI 2, 3.0 and 3.1. Each operation becomes a tool, and each link a mapping."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from refraction.catalog.collector import BadToolError, SpecSource
from refraction.catalog.formats.specs import effects_of_method, idempotence
from refraction.catalog.keywords import read_flag, read_prose
from refraction.catalog.normaliser import Normaliser
from refraction.catalog.refs import Located, UnresolvedRefError, pointer_keys
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool
from refraction.errors import CatalogError
from refraction.model import policy
from refraction.model.values import Json, show_path

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_IGNORED_HEADERS = ("accept", "content-type", "authorization")
_LOCATIONS = ("path", "query", "formData", "header", "cookie")
_PATH_VARIABLE = re.compile(r"\{([^{}]+)\}")
_WORD = re.compile(r"[^\W_]+")
_RESPONSE_BODY = "$response.body#"


class _Operation(NamedTuple):
    name: str
    method: str
    path: str
    item: Located
    fields: Located


def read_openapi(document: Mapping[str, Json], source: SpecSource) -> None:
    version = str(document.get("openapi", document.get("swagger")))
    if not version.startswith(("2", "3")):
        raise CatalogError(f"{source.place}: OpenAPI {version} is not supported, only 2 and 3")
    if not isinstance(document.get("paths") or {}, dict):
        raise CatalogError(f"{source.place}: `paths` is not an object")
    _OpenApiReader(dict(document), source).read()


class _OpenApiReader:
    def __init__(self, document: dict[str, Json], source: SpecSource) -> None:
        self._source = source._replace(document=document)
        self._root = Located(document, document, source.file)
        # Only since 3.1 are its schemas JSON Schema proper.
        loose = str(document.get("openapi", 2)) < "3.1"
        self._normaliser = Normaliser(self._source, source.collector.warnings.append, loose=loose, openapi=True)

    def read(self) -> None:
        collector, place = self._source.collector, self._source.place
        operations = list(self._operations())
        collector.expect(len(operations), place)
        loaded = []
        for operation in operations:
            self._normaliser.warn = self._source.warner(operation.name)
            try:
                tool = self._tool(operation)
            except (BadToolError, UnresolvedRefError) as error:
                collector.leave_out(place, error, tool=operation.name)
                continue
            collector.add(tool, f"{place} ({operation.method.upper()} {operation.path})")
            if collector.tools[None, tool.name] is tool:
                loaded.append(operation)
        names = {id(operation.fields.value): operation.name for operation in loaded}
        for operation in loaded:
            try:
                collector.mappings.extend(self._mappings(operation, names))
            except UnresolvedRefError as error:
                self._source.warner(operation.name)(f"a link is ignored: {error}")

    def _operations(self) -> Iterator[_Operation]:
        for path, raw in _object(self._root.value.get("paths")).items():
            if str(path).startswith("x-") or not (item := self._follow_or_skip(self._root, raw, f"path `{path}`")):
                continue
            for method, value in item.value.items():
                if str(method).lower() in _METHODS and (
                    fields := self._follow_or_skip(item, value, f"`{method} {path}`")
                ):
                    name = read_prose(fields.value.get("operationId")).strip()
                    name = name or "_".join([method.lower(), *_WORD.findall(str(path))])
                    yield _Operation(name, method, str(path), item, fields)

    def _follow_or_skip(self, origin: Located, value: Json, subject: str) -> Located | None:
        """Follow the `$ref` of a path or an operation. One that leads nowhere is left out with a warning."""
        try:
            return self._follow(origin, value)
        except UnresolvedRefError as error:
            self._source.collector.leave_out(self._source.place, error, subject=subject)
            return None

    def _follow(self, origin: Located, value: Json) -> Located:
        found = self._normaliser.resolver.follow(origin.at(value))
        return found.at(_object(found.value))

    def _tool(self, operation: _Operation) -> Tool:
        texts = [read_prose(operation.fields.value.get(key)).strip() for key in ("summary", "description")]
        return Tool(
            name=operation.name,
            description="\n".join(dict.fromkeys(filter(None, texts))),
            input=self._normaliser.as_input(self._input(operation)),
            output=self._output(operation),
            effects=effects_of_method(operation.method),
            idempotent=idempotence(None, operation.method),
        )

    def _input(self, operation: _Operation) -> dict[str, Json]:
        parameters = self._parameters(operation)
        body = self._follow(operation.fields, operation.fields.value.get("requestBody"))
        properties: dict[str, Json] = {}
        required = []
        for (location, name), parameter in parameters.items():
            if location == "body":
                body = parameter
            elif location != "header" or name.lower() not in _IGNORED_HEADERS:
                # A name that two locations use stays with the first of them in `_LOCATIONS`.
                earlier = _LOCATIONS[: _LOCATIONS.index(location)] if location in _LOCATIONS else _LOCATIONS
                argument = f"{location}_{name}" if any((other, name) in parameters for other in earlier) else name
                properties[argument] = self._parameter_schema(parameter)
                if location == "path" or read_flag(parameter.value.get("required")):
                    required.append(argument)
        node: dict[str, Json] = {"type": "object", "properties": properties, "required": required}
        if not body.value:
            return node
        schema = Schema(self._parameter_schema(body), self._normaliser.defs)
        name = read_prose(body.value.get("name")) or "body"
        return _with_body(node, schema, name=name, required=bool(read_flag(body.value.get("required"))))

    def _parameters(self, operation: _Operation) -> dict[tuple[str, str], Located]:
        """Return an operation's parameters by location and name. Its own replace those of its path."""
        found = {}
        for owner in (operation.item, operation.fields):
            listed = owner.value.get("parameters") or []
            if not isinstance(listed, list):
                raise BadToolError("`parameters` is not a list")
            for raw in listed:
                parameter = self._follow(owner, raw)
                if not isinstance(parameter.value.get("name"), str):
                    raise BadToolError("a parameter has no name")
                found[str(parameter.value.get("in", "query")), parameter.value["name"]] = parameter
        named = {name for _, name in found}
        undeclared = [name for name in _PATH_VARIABLE.findall(operation.path) if name not in named]
        return {**{("path", name): self._root.at({}) for name in undeclared}, **found}

    def _parameter_schema(self, parameter: Located) -> Json:
        schema = _declared_schema(parameter.value)
        if schema is None:  # OpenAPI 2 writes the keywords on the parameter itself
            schema = {key: value for key, value in parameter.value.items() if key != "required"}
        node = self._normaliser.read(parameter.at(schema))
        description = read_prose(parameter.value.get("description"))
        return {**node, "description": description} if description and isinstance(node, dict) else node

    def _successes(self, operation: _Operation) -> list[Located]:
        responses = _object(operation.fields.value.get("responses"))
        codes = [code for code in responses if str(code).startswith("2")]
        # Beside other responses, `default` describes the errors.
        if list(responses) == ["default"]:
            codes = ["default"]
        return [self._follow(operation.fields, responses[code]) for code in codes]

    def _output(self, operation: _Operation) -> Schema | None:
        nodes = []
        try:
            for response in self._successes(operation):
                schema = _declared_schema(response.value)
                if schema is not None and (node := self._normaliser.read(response.at(schema))) not in nodes:
                    nodes.append(node)
        except (BadToolError, UnresolvedRefError) as error:
            self._normaliser.warn(f"its output is taken as undeclared: {error}")
            return None
        return Schema(nodes[0] if len(nodes) == 1 else {"anyOf": nodes}, self._normaliser.defs) if nodes else None

    def _mappings(self, operation: _Operation, names: dict[int, str]) -> Iterator[policy.Mapping]:
        for response in self._successes(operation):
            for raw in _object(response.value.get("links", response.value.get("x-links"))).values():
                link = self._follow(response, raw)
                target = link.value.get("operationId")
                if isinstance(reference := link.value.get("operationRef"), str):
                    target = names.get(id(self._normaliser.resolver.resolve(reference, link).value))
                tool = self._source.collector.tools.get((None, str(target)))
                if tool is None:
                    self._source.warner(operation.name)(f"a link is ignored: `{target or reference}` is no operation")
                    continue
                given = {**_object(link.value.get("requestBody")), **_object(link.value.get("parameters"))}
                for name, expression in given.items():
                    key, parameter = _linked_key(expression), _linked_parameter(str(name), tool)
                    if key and parameter:
                        yield policy.Mapping(key, parameter, operation.name, tool.name)


def _object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def _declared_schema(owner: dict[str, Json]) -> Json:
    """Return the schema of a parameter, a body or a response. Among media types JSON goes first, then a form."""
    if "schema" in owner:
        return owner["schema"]
    content = {str(kind): media for kind, media in _object(owner.get("content")).items() if "schema" in _object(media)}
    kinds = sorted(
        content, key=lambda kind: (not kind.startswith("application/json"), "json" not in kind, "form" not in kind)
    )
    return content[kinds[0]]["schema"] if kinds else None


def _linked_key(expression: Json) -> str:
    """Return the output key that a link reads. It is empty if the link reads the request, a header or a constant."""
    if not isinstance(expression, str) or not expression.startswith(_RESPONSE_BODY):
        return ""
    keys = pointer_keys(expression.removeprefix(_RESPONSE_BODY))
    return show_path(tuple(int(key) if key.isdecimal() and len(key) < 9 else key for key in keys))


def _linked_parameter(name: str, tool: Tool) -> str | None:
    location, _, rest = name.partition(".")
    readings = (name, f"{location}_{rest}", rest) if location in _LOCATIONS else (name,)
    return next((reading for reading in readings if reading in tool.input.properties), None)


def _with_body(parameters: dict[str, Json], body: Schema, *, name: str, required: bool) -> dict[str, Json]:
    """Add a request's body to the other arguments of its operation.

    The body's properties become arguments. If it has none, or one is named like a parameter, it is a single argument.
    """
    taken = parameters["properties"]
    branches = [_body_branch(branch, taken, required) for branch in body.branches if branch.node.get("properties")]
    if not branches or any(key in taken for fields in branches for key in fields["properties"]):
        name = f"request_{name}" if name in taken else name
        branches = [{"properties": {name: body.node}, "required": [name] if required else []}]
    if len(branches) > 1:
        return {**parameters, "anyOf": branches}
    return {
        **parameters,
        **branches[0],
        "properties": {**taken, **branches[0]["properties"]},
        "required": [*parameters["required"], *branches[0]["required"]],
    }


def _body_branch(branch: Schema, taken: dict[str, Json], required: bool) -> dict[str, Json]:
    """Return one branch of a body's schema, without the keywords that would count or refuse the other parameters."""
    declared = branch.properties
    is_read_only = {name: any(part.node.get("readOnly") for part in declared[name].branches) for name in declared}
    properties = {name: declared[name].node for name in declared if not (name in taken and is_read_only[name])}
    needed = [name for name in branch.required if name not in taken and not is_read_only.get(name)]
    fields: dict[str, Json] = {"properties": properties, "required": needed if required else []}
    if needed and not required:  # the body may be left out, but not half given
        fields["dependentRequired"] = {name: [other for other in needed if other != name] for name in properties}
    if branch.extras is not None:
        fields["additionalProperties"] = True if len(taken) else branch.extras.node or True
    return fields
