from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

from refraction import Catalog, Limits
from refraction.gate import signals as table
from refraction.parser import Parsed, parse, show_call

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def _tool(name: str, properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(required)}}


TOOLS = [
    _tool("find_train", {"to": TEXT, "seats": INTEGER, "via": {"type": "array"}, "fast": {"type": "boolean"}}, "to"),
    _tool("write_file", {"path": TEXT, "text": TEXT}, "path"),
    _tool("lamp.set", {"state": {"type": "object", "properties": {"hue": INTEGER}}, "room": TEXT}, "state"),
    _tool("wipe_cache", {"only": {"type": ["string", "null"]}}),
    _tool("Look Up Word", {"word": TEXT}, "word"),
    _tool("get_time", {}),
]


class Outcome(NamedTuple):
    """`verdict` is the first issue's code, else the weakest grade, else `clean`."""

    verdict: str
    lines: list[str]


@pytest.fixture(scope="session")
def catalog() -> Catalog:
    return Catalog.load(TOOLS)


@pytest.fixture(scope="session")
def read(catalog: Catalog) -> Callable[..., Parsed]:
    return lambda source, **limits: parse(source, catalog, Limits(**limits))


@pytest.fixture(scope="session")
def outcome(read: Callable[..., Parsed]) -> Callable[..., Outcome]:
    def summarise(source: Any, **limits: int) -> Outcome:
        parsed = read(source, **limits)
        grade = table.grade(tuple(note.signal for _, note in parsed.notes)) if parsed.notes else "clean"
        return Outcome(parsed.issues[0].code if parsed.issues else grade, [show_call(step) for step in parsed.steps])

    return summarise
