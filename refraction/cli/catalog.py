"""`refraction catalog show`: what was understood of a catalog."""

import dataclasses
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated

import typer
from rapidfuzz import process, utils

from refraction.catalog import Catalog, CatalogWarning, Schema, Tool
from refraction.catalog.shape import SchemaShape
from refraction.cli.inputs import SOURCE_FORMS, opened, read_input_data
from refraction.cli.output import print_json, say
from refraction.errors import OptionError
from refraction.model.policy import Mapping
from refraction.model.values import Json, show_value

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="catalog")

_BRIEF_OUTPUTS = 12
_BRIEF_TEXT = 110


@group.command()
def show(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=f"{SOURCE_FORMS} - is standard input.")],
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Show only this tool, in full.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the normalised schemas.")] = False,
) -> None:
    """Print the tools, parameters, outputs, effects and mappings that were read, and any warnings."""
    with warnings.catch_warnings(action="ignore", category=CatalogWarning):  # they are part of the output
        loaded = Catalog.load(
            [{"tools": read_input_data(source)} if source == "-" else opened(source) for source in sources]
        )
    tools = list(loaded) if tool is None else [_find(loaded, tool)]
    mappings = [mapping for mapping in loaded.mappings if tool is None or tool in (mapping.from_tool, mapping.to_tool)]
    if as_json:
        report = {
            "tools": [_tool_data(shown) for shown in tools],
            "mappings": [dataclasses.asdict(mapping) for mapping in mappings],
            "warnings": list(loaded.warnings),
        }
        print_json(report)
    else:
        say(*_lines(loaded, tools, mappings, full=tool is not None))


def _find(loaded: Catalog, name: str) -> Tool:
    if found := loaded.get(name):
        return found
    names = [tool.name for tool in loaded]
    near = process.extract(name, names, processor=utils.default_process, limit=3, score_cutoff=60)
    hint = f"; the nearest are {', '.join(match[0] for match in near)}" if near else ""
    raise OptionError(f"the catalog has no tool `{name}`{hint}")


def _tool_data(tool: Tool) -> dict[str, Json]:
    return {
        "name": tool.name,
        "description": tool.description,
        "namespace": tool.namespace,
        "effects": tool.effects,
        "idempotent": tool.idempotent,
        "parameters": list(tool.input.properties),
        "required": list(tool.input.required),
        "input_schema": tool.input.standalone,
        "output_schema": None if tool.output is None else tool.output.standalone,
    }


def _lines(loaded: Catalog, tools: list[Tool], mappings: list[Mapping], *, full: bool) -> Iterator[str]:
    for tool in tools:
        yield from _tool_lines(tool, full)
        yield ""
    for mapping in mappings:
        yield f"mapping: {mapping.from_tool or '*'}.{mapping.key} -> {mapping.to_tool or '*'}({mapping.parameter})"
    yield from (f"warning: {warning}" for warning in loaded.warnings)
    counts = {"tool": len(loaded), "mapping": len(loaded.mappings), "warning": len(loaded.warnings)}
    yield ", ".join(f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())


def _tool_lines(tool: Tool, full: bool) -> Iterator[str]:
    yield f"{tool.name}  [{(tool.effects or 'effects undeclared').replace('_', '-')}]"
    if description := " ".join(tool.description.split()):
        yield f"  {description if full or len(description) <= _BRIEF_TEXT else description[:_BRIEF_TEXT] + '...'}"
    for name, schema in tool.input.properties.items():
        note = f"  # {' '.join(schema.description.split())}" if full and schema.description else ""
        yield f"  - {name}: {_describe(schema, full)}{', required' if name in tool.input.required else ''}{note}"
    if tool.input.extras is not None:
        yield f"  - any other name: {_describe(tool.input.extras, full)}"
    elif not tool.input.properties:
        yield "  no parameters"
    if len(tool.input.branches) > 1:
        forms = dict.fromkeys(f"({', '.join(branch.required)})" for branch in tool.input.branches)
        yield f"  requires one of: {' '.join(forms)}"
    yield from _output_lines(tool.output, full)


def _output_lines(output: Schema | None, full: bool) -> Iterator[str]:
    if output is None:
        yield "  returns: undeclared"
        return
    fields = SchemaShape(output).fields
    if full:
        yield f"  returns: {_type(output)}"
        yield from (f"    {'.'.join(field.keys)}: {_either(field.types)}" for field in fields)
        return
    keys = [field.keys[0] for field in fields if len(field.keys) == 1]
    more = [f"and {len(keys) - _BRIEF_OUTPUTS} more"] if len(keys) > _BRIEF_OUTPUTS else []
    yield f"  returns: {_type(output)}{' with ' if keys else ''}{', '.join(keys[:_BRIEF_OUTPUTS] + more)}"


def _describe(schema: Schema, full: bool) -> str:
    parts = [_type(schema)]
    if choices := schema.choices or (schema.items.choices if schema.items else ()):
        parts.append(f"from {show_value(choices, sys.maxsize if full else _BRIEF_TEXT)}")
    return ", ".join([*parts, *(f"default {show_value(default)}" for default in schema.defaults)])


def _type(schema: Schema) -> str:
    items = schema.items.types if schema.items else frozenset()
    return _either(schema.types).replace("array", f"array<{_either(items)}>" if items else "array")


def _either(types: frozenset[str]) -> str:
    return " or ".join(sorted(types, key=lambda name: (name == "null", name))) or "any"
