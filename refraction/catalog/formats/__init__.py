"""The formats in which a catalog can be written.

A list of tool specifications is read by `specs`, and Python objects by `python`. A whole document of another kind, such
as OpenAPI, is read by a function here. To add one, write a function under `@document_format` that gives each tool to
`source.collector.add`. `specs.read_spec` builds a tool from a name and a schema.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from refraction.catalog.collector import BadToolError, SpecSource
from refraction.model.values import Json

DocumentTest: TypeAlias = Callable[[Mapping[str, Json]], bool]
DocumentReader: TypeAlias = Callable[[Mapping[str, Json], SpecSource], None]

_FORMATS: list[tuple[DocumentTest, DocumentReader]] = []


def reader_for(document: Mapping[str, Json]) -> DocumentReader | None:
    """Return the reader of the first format that recognises this document."""
    return next((reader for recognises, reader in _FORMATS if recognises(document)), None)


def document_format(recognises: DocumentTest) -> Callable[[DocumentReader], None]:
    """Register the decorated function as the reader of the documents that pass this test."""
    return lambda reader: _FORMATS.append((recognises, reader))


@document_format(lambda document: isinstance(document.get("openapi", document.get("swagger")), str | int | float))
def _openapi(document: Mapping[str, Json], source: SpecSource) -> None:
    from refraction.catalog.formats.openapi import read_openapi  # most programs never need it

    read_openapi(document, source)


@document_format(lambda document: "mcpServers" in document)
def _mcp_configuration(document: Mapping[str, Json], source: SpecSource) -> None:
    raise BadToolError("it configures MCP servers; load what they reply to `tools/list`")


@document_format(lambda document: "discoveryVersion" in document)
def _google_discovery(document: Mapping[str, Json], source: SpecSource) -> None:
    raise BadToolError("it is a Google Discovery document; convert it to OpenAPI")
