"""The arguments and options that several commands share, and the reading of their files."""

import os
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from refraction.catalog import Catalog
from refraction.errors import FileError, OptionError
from refraction.files.imports import import_checks, import_object, is_import_path
from refraction.files.reading import (
    BUILTIN,
    DATA_SUFFIXES,
    YAML_SUFFIXES,
    as_file_errors,
    decode,
    parse_data,
    read_text,
)
from refraction.messages.conversations import is_request
from refraction.model.policy import DEFAULT_POLICY, Mapping, Policy, policy_fields
from refraction.model.values import Json
from refraction.parser import read_literal

SequenceFile = Annotated[
    str, typer.Argument(metavar="FILE", help="The calls: lines, JSON, YAML or a model's reply. - is standard input.")
]
SOURCE_FORMS = "A file, a folder, builtin:NAME, Python's module:name, or a server as mcp:URL or mcp:COMMAND."
_CATALOG = typer.Option("--catalog", "-c", metavar="SOURCE", help=f"{SOURCE_FORMS} Repeat it to merge.")
CatalogOption = Annotated[list[str], _CATALOG]
OptionalCatalogOption = Annotated[list[str] | None, _CATALOG]
CheckOption = Annotated[
    list[str] | None,
    typer.Option("--check", metavar="MODULE:NAME", help="A Python check of your own, or a list of them. Repeatable."),
]
MemoryOption = Annotated[
    str | None, typer.Option("--memory", "-m", metavar="FILE", help="Known values by name, as JSON or YAML.")
]
PolicyOption = Annotated[
    str | None,
    typer.Option("--policy", metavar="FILE", help="The fields of a Policy, as JSON or YAML, or builtin:NAME."),
]
MessagesOption = Annotated[
    str | None,
    typer.Option("--messages", metavar="FILE", help="The conversation before the calls: messages, or a request."),
]
ContextOption = Annotated[
    str | None, typer.Option("--context", metavar="FILE", help="What the policy's rules read as `context`.")
]
MappingOption = Annotated[
    list[str] | None,
    typer.Option("--mapping", metavar="KEY=PARAMETER", help="An output key that can feed a parameter. Repeatable."),
]
GOAL_FORMS = "A tool's name, an output key, or a call such as 'find(city=\"Oslo\")'."
GoalOption = Annotated[list[str] | None, typer.Option("--goal", metavar="GOAL", help=f"{GOAL_FORMS} Repeatable.")]
CalledOption = Annotated[
    list[str] | None,
    typer.Option("--called", metavar="TOOL", help="A tool that has run already, for ordering rules. Repeatable."),
]
AnswerOption = Annotated[
    list[str] | None,
    typer.Option("--answer", metavar="ID=VALUE", help="Answer a question: a value, true or false. Repeatable."),
]
DefensiveOption = Annotated[bool, typer.Option("--defensive", help="Confirm likely edits too.")]
DropUnknownOption = Annotated[bool, typer.Option("--drop-unknown", help="Drop unknown arguments unasked.")]
EngineOption = Annotated[str, typer.Option("--engine", metavar="NAME", help="What solves the task: search or nl2flow.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class ModeChoice(StrEnum):
    probe = "probe"
    validate = "validate"
    repair = "repair"


def read_input(file: str) -> str:
    if file != "-":
        return read_text(file)
    if sys.stdin is None or sys.stdin.closed:
        raise FileError("standard input is closed, or was read already: only one file can be -")
    with as_file_errors("standard input", "read"), sys.stdin:
        return decode(sys.stdin.buffer.read(), "standard input")


def read_input_data(file: str) -> Json:
    return parse_data(read_input(file), _place(file))


def read_sequence(file: str) -> Any:
    """Read the calls. JSON stays text, so that a mistake in it is repaired or reported like any other."""
    text = read_input(file)
    if not text.strip():
        raise FileError(f"{_place(file)}: is empty")
    return parse_data(text, file) if file.lower().endswith(YAML_SUFFIXES) else text


def read_catalog(sources: list[str]) -> Catalog:
    return Catalog.load([read_input_data(source) if source == "-" else opened(source) for source in sources])


def opened(source: str) -> Any:
    """Turn a source into what `Catalog.load` takes. Only the command line may name code or a server."""
    if source.startswith(BUILTIN) or os.path.lexists(source):
        return source
    if source.startswith("mcp:"):
        from refraction.cli.mcp_tools import server_tools

        return server_tools(source.removeprefix("mcp:"))
    return import_object(source) if is_import_path(source) and not source.lower().endswith(DATA_SUFFIXES) else source


def read_object(file: str | None) -> dict[str, Json]:
    if file is None:
        return {}
    data = read_input_data(file)
    if not isinstance(data, dict):
        raise FileError(f"{_place(file)}: must hold one object of names and values")
    return data


def read_policy(file: str | None, checks: list[str] | None = None, /, **flags: bool) -> Policy:
    """Load the policy. Flags that are set win over the file."""
    policy = DEFAULT_POLICY if file is None else Policy(**_policy_fields(file)) if file == "-" else Policy.load(file)
    return with_checks(policy, checks).model_copy(update={name: True for name, value in flags.items() if value})


def with_checks(policy: Policy, references: list[str] | None) -> Policy:
    return policy.model_copy(update={"checks": import_checks(references)}) if references else policy


def read_hinted_policy(file: str | None, hints: str | None) -> Policy:
    """Load the policy, with these hints in place of any that its file names."""
    if not file or not hints:
        return Policy(hints=hints) if hints else read_policy(file)
    fields = dict(Policy.load(file)) if file.startswith(BUILTIN) else _policy_fields(file)
    fields["hints"] = hints
    try:
        return Policy(**fields)
    except OptionError as error:
        raise OptionError(f"{_place(file)}: {error}") from None


def _policy_fields(file: str | None) -> dict[str, Json]:
    return {} if file is None else policy_fields(read_input(file), _place(file))


def read_messages(file: str | None) -> Json:
    """Read a conversation. JSON Lines with one row may hold all of it in that row."""
    if file is None:
        return None
    data = read_input_data(file)
    rows = [data] if isinstance(data, dict) and "role" in data else data
    is_whole = isinstance(rows, list) and len(rows) == 1 and (isinstance(rows[0], list) or is_request(rows[0]))
    return rows[0] if is_whole else rows


def read_mappings(pairs: list[str] | None) -> list[Mapping]:
    return [Mapping(*_split(pair, "--mapping", "KEY=PARAMETER")) for pair in pairs or ()]


def read_answers(pairs: list[str] | None) -> dict[str, Json]:
    """Read `ID=VALUE` pairs. A value stays text unless it is true, false or bracketed, so 007 is up to the schema."""
    answers = {}
    for name, text in (_split(pair, "--answer", "ID=VALUE") for pair in pairs or ()):
        try:
            answers[name] = read_literal(text) if text in ("true", "false") or text.startswith(("[", "{")) else text
        except ValueError:
            answers[name] = text
    return answers


def _split(pair: str, option: str, form: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise OptionError(f"{option} takes {form}, not {pair!r}")
    return name, value


def _place(file: str) -> str:
    return "standard input" if file == "-" else file
