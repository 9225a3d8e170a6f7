"""What `refraction learn` found in logs: aliases and mappings, each with its support."""

import os
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import NonNegativeInt, StringConstraints

from refraction.errors import FileError, OptionError
from refraction.files.reading import parse_data, read_text
from refraction.model.base import Options

FORMAT_VERSION = 1
_MAX_BYTES = 16 << 20
_NOT_DATA = re.compile(r"^[ \t]*(?://|```).*", re.MULTILINE)

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Hint(Options):
    support: NonNegativeInt = 0
    """The traces that speak for it."""
    against: NonNegativeInt = 0


class ToolAlias(Hint):
    alias: _Name
    tool: _Name


class ParameterAlias(Hint):
    tool: _Name
    alias: _Name
    parameter: _Name


class MappingHint(Hint):
    from_tool: _Name | None = None
    key: _Name
    to_tool: _Name | None = None
    parameter: _Name


class Hints(Options):
    """The contents of a hints file."""

    format_version: Literal[1] = 1
    tool_aliases: tuple[ToolAlias, ...] = ()
    parameter_aliases: tuple[ParameterAlias, ...] = ()
    mappings: tuple[MappingHint, ...] = ()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Hints":
        """Read JSON or YAML. Raises `FileError`."""
        # Whatever its name, the file may be YAML, and a hint in it may be struck out with `//`.
        data = parse_data(_NOT_DATA.sub("", read_text(path, _MAX_BYTES)), str(path), suffix=".yaml")
        if not isinstance(data, dict) or "format_version" not in data:
            raise FileError(f"{path}: is not a hints file: expected an object with a `format_version`")
        if (version := data.pop("format_version")) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise FileError(f"{path}: has format version {version!r}, and only {FORMAT_VERSION} is known")
        groups = {name: value for name, value in data.items() if value is not None}
        try:
            for name, kind in _GROUPS.items():
                if isinstance(entries := groups.get(name), list):
                    groups[name] = [_hint(kind, one, f"{name}, entry {n}") for n, one in enumerate(entries, 1)]
            hints = cls(**groups)
            _require_one_meaning((repr(hint.alias), hint.tool) for hint in hints.tool_aliases)
            _require_one_meaning((f"{hint.alias!r} of {hint.tool}", hint.parameter) for hint in hints.parameter_aliases)
        except OptionError as error:
            raise FileError(f"{path}: {error}") from None
        return hints


_GROUPS: dict[str, type[Hint]] = {
    "tool_aliases": ToolAlias,
    "parameter_aliases": ParameterAlias,
    "mappings": MappingHint,
}


def _hint(kind: type[Hint], entry: Any, place: str) -> Hint:
    if not isinstance(entry, dict):
        raise OptionError(f"{place}: expected an object")
    try:
        return kind(**entry)
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from None


def _require_one_meaning(aliases: Iterable[tuple[str, str]]) -> None:
    meanings: dict[str, str] = {}
    for alias, meaning in aliases:
        if meanings.setdefault(alias, meaning) != meaning:
            raise OptionError(f"the alias {alias} means both {meanings[alias]} and {meaning}; keep one")
