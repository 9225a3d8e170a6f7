"""Loads tools from whatever a caller passes: it works out what each source is, and hands it to its format's reader."""

import inspect
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from refraction.catalog.collector import (
    MAX_DEPTH,
    MAX_TOOLS,
    BadToolError,
    CatalogWarning,
    Collector,
    LeftOut,
    SpecSource,
)
from refraction.catalog.formats import reader_for
from refraction.catalog.formats.specs import NamedFunction, envelope_contents, is_provider_run, namespace_of, read_spec
from refraction.catalog.tool import Tool
from refraction.errors import CatalogError, FileError
from refraction.files.reading import BUILTIN, DATA_SUFFIXES, builtin_path, decode, parse_data, read_data
from refraction.model import policy
from refraction.model.values import show_value

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_MAX_ISSUED_WARNINGS = 20
_MAX_ENTRIES = 10 * MAX_TOOLS
_PACKAGE = str(Path(__file__).parent.parent) + os.sep


@runtime_checkable
class _LoadedCatalog(Iterable[Tool], Protocol):
    """What the loader needs of a `Catalog` that is given as a source."""

    mappings: tuple[policy.Mapping, ...]
    warnings: tuple[str, ...]


def load_sources(source: Any) -> tuple[list[Tool], list[policy.Mapping], list[str]]:
    """Return the tools, the declared mappings and the warnings. Raises `CatalogError` if the source is no catalog."""
    collector = Collector()
    try:
        _Loader(collector).load(source, SpecSource("the catalog", collector), paths=True)
    except FileError as error:
        raise CatalogError(str(error)) from None
    tools = collector.named_tools()
    messages = list(dict.fromkeys(collector.warnings))
    if messages:
        issue_warnings(messages)
    return tools, list(dict.fromkeys(collector.mappings)), messages


def issue_warnings(messages: Sequence[str]) -> None:
    """Warn from the caller's own line, so that Python shows each message once for each place that loads it."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    more = len(messages) - _MAX_ISSUED_WARNINGS
    for message in (*messages[:_MAX_ISSUED_WARNINGS], *[f"{more} more are in `catalog.warnings`"] * (more > 0)):
        warnings.warn(message, CatalogWarning, stacklevel=level)


class _Loader:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._entries = 0

    def load(self, value: Any, source: SpecSource, *, paths: bool = False) -> None:
        """Read one source. Raises `CatalogError` if it has entries and none of them can be read."""
        collector = self._collector
        read, faults = collector.entries_read, len(collector.faults)
        self._entry(value, source._replace(document=value), "", 0, paths)
        if collector.entries_read == read and len(collector.faults) > faults:
            raise CatalogError(f"no tool can be read from {collector.faults[faults]}")

    def _entry(self, entry: Any, source: SpecSource, subject: str, depth: int, paths: bool = False) -> None:
        """Read one entry of any kind, or record why it is left out.

        `subject` names the entry in a warning. `paths` says whether text may name a file. That is true only of what the
        caller listed, so that a document cannot make the loader open files.
        """
        self._entries += 1
        if self._entries > _MAX_ENTRIES:  # lists that share their parts can hold far more than they seem to
            raise CatalogError(f"{source.place}: expands past the limit of {_MAX_ENTRIES:,} entries")
        if depth > MAX_DEPTH:
            raise CatalogError(f"{source.place}: is nested deeper than the limit of {MAX_DEPTH}")
        try:
            if isinstance(entry, Mapping):
                self._mapping(entry, source, subject, depth)
            elif isinstance(entry, list | tuple):
                self._collector.expect(len(entry), source.place)
                for number, item in enumerate(entry, 1):
                    self._entry(item, source, f"entry {number}", depth + 1, paths)
            elif isinstance(entry, str | bytes | os.PathLike):
                self._text(entry, source, depth, paths)
            else:
                self._object(entry, source, subject, depth, paths)
        except BadToolError as error:
            name = entry.get("name") if isinstance(entry, Mapping) else getattr(entry, "name", None)
            tool = name if isinstance(name, str) else None
            self._collector.leave_out(source.place, error, tool=tool, namespace=source.namespace, subject=subject)

    def _mapping(self, entry: Mapping[str, Any], source: SpecSource, subject: str, depth: int) -> None:
        if read_document := reader_for(entry):
            read_document(entry, source)
        elif (contents := envelope_contents(entry)) is not None:
            if entry.get("nextCursor") or entry.get("next_cursor"):
                self._collector.warnings.append(f"{source.place}: is one page of a longer list; load every page")
            self._collector.expect(len(contents), source.place)
            if namespace := namespace_of(entry):
                source = source._replace(namespace=namespace)
            for content in contents:
                self._entry(content, source, subject, depth + 1)
        elif not is_provider_run(entry):
            if depth == 0 and "name" not in entry:
                keys = ", ".join(f"`{key}`" for key in list(entry)[:5]) or "none"
                raise BadToolError(f"expected a tool's `name`, `tools` or `openapi` among its keys, which are {keys}")
            self._collector.add(read_spec(entry, source), source.place)

    def _text(self, entry: str | bytes | os.PathLike[str], source: SpecSource, depth: int, paths: bool) -> None:
        """Read JSON or YAML that is given as text, or else take the text for a path."""
        text = decode(entry, source.place) if isinstance(entry, bytes) else entry
        if isinstance(text, str):
            opening = text.lstrip("\ufeff \t\r\n")
            is_json = opening.startswith(("[", "{")) and not (paths and opening.endswith(DATA_SUFFIXES))
            if is_json or (paths and (isinstance(entry, bytes) or "\n" in opening.rstrip())):
                value = parse_data(text.lstrip("\ufeff"), source.place, warn=self._collector.warnings.append)
                self._entry(value, source._replace(document=value), "", depth + 1)
                return
        if not paths:
            raise BadToolError(f"expected a tool, but found the text {show_value(str(text))}")
        self._path(os.fspath(text))

    def _path(self, text: str) -> None:
        if _URL.match(text):
            raise CatalogError(
                f"{text}: is an address, and nothing is fetched. Download it and give the file's path. "
                "On the command line, an MCP server is mcp:URL."
            )
        if not text.strip():
            raise CatalogError("the catalog's path is empty")
        if text.endswith(".py"):
            raise CatalogError(
                f"{text}: Python files are never run. Import it and pass its functions to Catalog.load. "
                f"On the command line, name its tools, as in {text}:TOOLS."
            )
        builtin = builtin_path(text, "catalog", CatalogError) if text.startswith(BUILTIN) else None
        path = builtin or Path(os.path.expanduser(text))  # noqa: PTH111
        if os.path.isdir(path):  # noqa: PTH112 (unlike pathlib's, these two never raise)
            self._folder(path)
        else:
            self._file(path, text, None)

    def _file(self, path: Path, place: str, folder: Path | None) -> None:
        value = read_data(path, warn=self._collector.warnings.append)
        file = path.resolve()
        self.load(value, SpecSource(place, self._collector, file=file, folder=folder or file.parent))

    def _folder(self, folder: Path) -> None:
        """Read every data file below a folder. A file that fails only warns, as long as another one loads."""
        collector = self._collector
        files = _data_files(folder)
        failures: dict[Path, tuple[Exception, list[str]]] = {}
        for file in files:
            warned, faults = len(collector.warnings), len(collector.faults)
            try:
                self._file(file, str(file), folder.resolve())
            except (CatalogError, FileError) as error:
                collector.expect(0, str(folder))
                failures[file] = error, collector.warnings[warned:]
                del collector.warnings[warned:], collector.faults[faults:]
        if len(failures) == len(files):
            cause = failures[files[0]][0] if files else "it has no JSON or YAML file"
            raise CatalogError(f"{folder}: holds no catalog: {cause}")
        for file, (failure, messages) in failures.items():
            if file.resolve() not in collector.files:  # a file that a `$ref` uses need not hold tools
                named = [message for message in messages if isinstance(message, LeftOut) and message.tool]
                collector.warnings += named or [f"a file is left out: {failure}"]

    def _object(self, entry: Any, source: SpecSource, subject: str, depth: int, paths: bool) -> None:
        from refraction.catalog.formats.python import object_spec  # a catalog in JSON never needs it

        if isinstance(entry, Tool):
            self._collector.add(entry, source.place)
        elif isinstance(entry, _LoadedCatalog):
            for tool in entry:
                self._collector.add(tool, source.place)
            self._collector.mappings += entry.mappings
            self._collector.warnings += entry.warnings
        elif isinstance(entry, NamedFunction):
            self._callable(entry.function, entry.name, source)
        elif (spec := object_spec(entry)) is not None:
            self._entry(spec, source, subject, depth + 1)
        elif callable(entry):
            self._callable(entry, None, source)
        elif hasattr(entry, "read") and callable(entry.read):
            self._text(entry.read(), source, depth, paths=False)
        elif isinstance(entry, Iterable):
            # Sorted, since a set's order changes from one process to the next.
            items = sorted(entry, key=repr) if isinstance(entry, set | frozenset) else entry
            self._entry(list(islice(items, MAX_TOOLS + 1)), source, subject, depth + 1, paths)
        else:
            raise BadToolError(f"expected a tool, but found {'null' if entry is None else type(entry).__name__}")

    def _callable(self, function: Any, name: str | None, source: SpecSource) -> None:
        from refraction.catalog.formats.python import python_name, python_spec

        name = name or python_name(function)
        try:
            self._collector.add(read_spec(python_spec(function, name, source.warner(name)), source), source.place)
        except BadToolError as error:
            self._collector.leave_out(source.place, error, tool=name, namespace=source.namespace)


def _data_files(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")) and name != "node_modules")
        files = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        found += [file for file in files if file.suffix.lower() in DATA_SUFFIXES and file.is_file()]
    return found
