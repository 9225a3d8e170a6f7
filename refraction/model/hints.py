"""What `refraction learn` found in logs: aliases and mappings, each with its support."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import NonNegativeInt, StringConstraints

from refraction.errors import FileError, OptionError
from refraction.model.options import Options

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
        data = _read(path)
        if not isinstance(data, dict) or "format_version" not in data:
            raise FileError(f"{path}: is not a hints file: expected an object with a `format_version`")
        if (version := data.pop("format_version")) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise FileError(f"{path}: has format version {version!r}, and only {FORMAT_VERSION} is known")
        groups = {str(name): value for name, value in data.items() if value is not None}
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

    def to_text(self, *, as_yaml: bool = False) -> str:
        """One hint a line, so that a person can strike one out, and a diff shows which changed."""
        groups = {name: list(_lines(hints)) for name, hints in self if name != "format_version"}
        if as_yaml:
            blocks = (
                f"{name}:" + ("".join(f"\n  - {line}" for line in lines) or " []") for name, lines in groups.items()
            )
            return "\n".join([f"format_version: {FORMAT_VERSION}", *blocks, ""])
        blocks = (
            f'  "{name}": [' + ",".join(f"\n    {line}" for line in lines) + ("\n  ]" if lines else "]")
            for name, lines in groups.items()
        )
        return ",\n".join([f'{{\n  "format_version": {FORMAT_VERSION}', *blocks]) + "\n}\n"


_GROUPS: dict[str, type[Hint]] = {
    "tool_aliases": ToolAlias,
    "parameter_aliases": ParameterAlias,
    "mappings": MappingHint,
}


def _hint(kind: type[Hint], entry: Any, place: str) -> Hint:
    if not isinstance(entry, dict):
        raise OptionError(f"{place}: expected an object")
    try:
        return kind(**{str(name): value for name, value in entry.items()})
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from None


def _require_one_meaning(aliases: Iterable[tuple[str, str]]) -> None:
    meanings: dict[str, str] = {}
    for alias, meaning in aliases:
        if meanings.setdefault(alias, meaning) != meaning:
            raise OptionError(f"the alias {alias} means both {meanings[alias]} and {meaning}; keep one")


def _lines(hints: tuple[Hint, ...]) -> Iterator[str]:
    for hint in hints:
        counts = hint.model_dump(include=set(Hint.model_fields))
        yield json.dumps(hint.model_dump(exclude=set(counts)) | counts, ensure_ascii=False)


def _read(path: str | os.PathLike[str]) -> Any:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise FileError(f"{path}: is over the limit of {_MAX_BYTES >> 20} MB")
        text = data.decode(json.detect_encoding(data)).strip("\ufeff\x00\x1a")
    except (OSError, ValueError, RuntimeError) as error:
        raise FileError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    text = _NOT_DATA.sub("", text)

    def build(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
        """Of two files that were pasted together, the second would replace the first in silence."""
        if twice := [key for key, count in Counter(str(key) for key, _ in pairs).items() if count > 1]:
            raise FileError(f"{path}: gives `{twice[0]}` twice")
        return dict(pairs)

    with suppress(ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=build)
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("tag:yaml.org,2002:map", lambda loader, node: build(loader.construct_pairs(node, True)))
    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise FileError(f"{place}: is neither JSON nor YAML: {getattr(error, 'problem', None) or error}") from None
