"""Files as people save them, read as text or as plain JSON values."""

import codecs
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from refraction.catalog.json_text import looks_like_json, parse_json
from refraction.catalog.limits import MAX_FILE_BYTES
from refraction.errors import FileError
from refraction.model.values import Json

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (".json", ".jsonc", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES)

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY_KINDS = {b"PK\x03\x04": "a zip archive or an Office file", b"\x1f\x8b": "a gzip archive", b"%PDF-": "a PDF"}
_OPENING_FENCE = re.compile(r"\s*```\w*[ \t]*(?=\n)")


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, as `decode` gives it. Raises `FileError`."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise FileError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise FileError(f"{path}: is over the limit of {MAX_FILE_BYTES >> 20} MB")
    return decode(data, str(path))


def decode(data: bytes, place: str) -> str:
    """UTF-8, UTF-16 or UTF-32 as text, with no byte order mark and with `\\n` at the ends of lines."""
    for signature, kind in _BINARY_KINDS.items():
        if data.startswith(signature):
            raise FileError(f"{place}: is {kind}, not text")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Legacy encodings cannot be told apart, and a wrong guess would change names and values in silence.
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise FileError(
            f"{place}, line {line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}. "
            "Save the file as UTF-8."
        ) from None
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if "\x00" in text:
        raise FileError(f"{place}: holds zero bytes, so it is not text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, the zero bytes of ASCII characters give the width and the byte order.
    sample = data[:4096]
    zeros = [sample[start::4].count(0) * 8 > len(sample) for start in range(4)]
    if zeros[2] and zeros[3] and not zeros[0] and len(data) % 4 == 0:
        return "utf-32-le"
    if zeros[0] and zeros[1] and not zeros[3]:
        return "utf-32-be"
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) * 8 > len(sample):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def read_data(path: str | os.PathLike[str], *, warn: Callable[[str], None] | None = None) -> Json:
    """A file's value, as `parse_data` gives it. Raises `FileError`."""
    return parse_data(read_text(path), str(path), warn=warn)


def parse_data(text: str, place: str, *, warn: Callable[[str], None] | None = None) -> Json:
    """The value of JSON or YAML. JSON Lines, or several YAML documents, give a list.

    An object that gives one key two values raises `FileError`. With `warn`, it is reported and the last value counts.
    """

    def build_object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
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
    values = _parse_values(text, place, build_object)
    if not values:
        raise FileError(f"{place}: is empty")
    return values if len(values) > 1 or place.lower().endswith(JSON_LINES_SUFFIXES) else values[0]


def _parse_values(text: str, place: str, build_object: Callable[[list[tuple[str, Json]]], Json]) -> list[Json]:
    if looks_like_json(text):
        try:
            return parse_json(text, place, build_object)
        except FileError:
            # YAML would read much broken JSON as something else, so only a file that claims to be YAML gets the chance.
            if not place.lower().endswith(YAML_SUFFIXES):
                raise
    from refraction.catalog.yaml_text import parse_yaml

    return parse_yaml(text, place, build_object)
