"""Files as people save them, read as text or as plain JSON values."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

from refraction.errors import FileError, RefractionError
from refraction.files.json_text import looks_like_json, parse_json

FileAction: TypeAlias = Literal["read", "written"]


def file_error(place: str | os.PathLike[str], action: FileAction, cause: Exception) -> FileError:
    """Make the error for a file. Raise it `from` its cause, where a caller can find the `errno`."""
    told = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return FileError(f"{place}: cannot be {action}: {told}")


@contextmanager
def as_file_errors(place: str | os.PathLike[str], action: FileAction) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(place, action, error) from error


JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (".json", ".jsonc", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES)

_MAX_BYTES = 256 << 20
_OPENING_FENCE = re.compile(r"\s*```\w*[ \t]*(?=\n)")


def read_text(path: str | os.PathLike[str], max_bytes: int = _MAX_BYTES) -> str:
    """Read a file's text, as `decode` gives it. Raises `FileError`."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise file_error(path, "read", error) from error
    if len(data) > max_bytes:
        raise FileError(f"{path}: is over the limit of {max_bytes >> 20} MB")
    return decode(data, str(path))


def decode(data: bytes, place: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with no byte order mark and with `\\n` at the ends of lines."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        fault = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        raise FileError(f"{place}, line {line}: {fault}. Save the file as UTF-8 text.") from None
    return text.strip("\ufeff\x00\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_data(path: str | os.PathLike[str], *, warn: Callable[[str], None] | None = None) -> Any:
    """Read a file's value, as `parse_data` gives it. Raises `FileError`."""
    return parse_data(read_text(path), str(path), warn=warn)


def parse_data(
    text: str,
    place: str,
    *,
    warn: Callable[[str], None] | None = None,
    suffix: str = "",
    code_keys: Collection[str] = (),
) -> Any:
    """The value of JSON or YAML. JSON Lines, or several YAML documents, give a list.

    An object that gives one key two values raises `FileError`. With `warn`, it is reported and the last value counts.
    `suffix` stands in for the one that ends `place`. An expression under one of `code_keys` that YAML would alter,
    as by dropping its `!`, raises `FileError`.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        if len(built) < len(pairs):
            for key in dict.fromkeys(key for key, value in pairs if value is not built[key] and value != built[key]):
                fault = f"{place}: an object gives the key {json.dumps(key)} two values"
                if warn is None:
                    raise FileError(fault)
                warn(f"{fault}; the last one counts")
        return built

    if (fence := _OPENING_FENCE.match(text)) and text.rstrip().endswith("\n```"):
        text = "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```")
    name = suffix or place.lower()
    try:
        values = parse_json(text, place, build_object) if looks_like_json(text) else None
    except FileError:
        # YAML would read much broken JSON as something else, so only a file that claims to be YAML gets the chance.
        if not name.endswith(YAML_SUFFIXES):
            raise
        values = None
    if values is None:
        from refraction.files.yaml_text import parse_yaml

        values = parse_yaml(text, place, build_object, code_keys)
    if not values:
        raise FileError(f"{place}: is empty")
    return values if len(values) > 1 or name.endswith(JSON_LINES_SUFFIXES) else values[0]


BUILTIN = "builtin:"

_FOLDERS = {"catalog": "", "policy": "policies"}


def builtin_files(kind: str = "catalog") -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # The wheel has the folder inside the package, and a checkout has it beside the package.
    folder = package / "catalogs" if (package / "catalogs").is_dir() else package.parent / "catalogs"
    return {file.stem: file for file in sorted((folder / _FOLDERS[kind]).glob("*")) if file.suffix in DATA_SUFFIXES}


def builtin_path(source: str, kind: str, error: type[RefractionError]) -> Path:
    files = builtin_files(kind)
    if path := files.get(source.removeprefix(BUILTIN)):
        return path
    raise error(f"{source}: there is no such built-in {kind}, only {', '.join(files)}")
