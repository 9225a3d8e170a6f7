"""The `graph` command, for a plan, a conversation or a trace in a log."""

import io
import json
import sys
from contextlib import closing, suppress
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from refraction.api import functions
from refraction.cli import inputs
from refraction.cli.offline import replayer_for
from refraction.cli.output import say_text
from refraction.errors import FileError, OptionError
from refraction.files.reading import parse_data
from refraction.history.history import read_events
from refraction.messages.conversations import HISTORY_KEYS, Reply, is_conversation
from refraction.model.values import Json
from refraction.offline.graph import graph_of
from refraction.offline.logs.forms import form_of
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.importing import imported
from refraction.offline.logs.rows import LogFiles, LogRow
from refraction.offline.logs.traces import has_prediction, load, read_trace

if TYPE_CHECKING:
    from refraction.api.graph import Graph

app = typer.Typer()
_MAX_NAMED = 5


class Format(StrEnum):
    mermaid = "mermaid"
    dot = "dot"


@app.command()
def graph(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A plan, a reply, a conversation or a log. - is standard input.")
    ],
    catalog: Annotated[
        list[str] | None,
        typer.Option("--catalog", "-c", metavar="SOURCE", help="Repeat it to merge. A conversation may have `tools`."),
    ] = None,
    form: Annotated[Format, typer.Option("--format", "-f", help="Mermaid, or DOT for Graphviz.")] = Format.mermaid,
    line: Annotated[int | None, typer.Option(help="Draw the trace at this line of a log.")] = None,
    trace_id: Annotated[str | None, typer.Option("--id", help="Draw the trace with this id in a log.")] = None,
    policy: inputs.PolicyOption = None,
    context: inputs.ContextOption = None,
    memory: inputs.MemoryOption = None,
    goal: inputs.GoalOption = None,
    messages: inputs.MessagesOption = None,
) -> None:
    from refraction.api.diagrams import to_dot, to_mermaid

    is_log = line is not None or trace_id is not None or _is_log(file)
    sequence = None if is_log else inputs.read_sequence(file)
    if row := _row_of_log(file, line, trace_id) if is_log else _conversation_in(sequence, file):
        if memory or goal or messages:
            raise OptionError("--memory, --goal and --messages go with a plan or a reply, not with a conversation")
        drawn = _of_trace(row, catalog, policy, context)
    elif not catalog:
        raise OptionError("--catalog is needed for a plan or a reply")
    else:
        drawn = functions.refract(
            sequence,
            inputs.read_catalog(catalog),
            memory=inputs.read_object(memory),
            goals=goal or (),
            messages=inputs.read_messages(messages),
            context=inputs.read_object(context),
            policy=inputs.read_policy(policy),
        ).graph()
    if not any(isinstance(node, int) for node in drawn):
        raise FileError(f"{file}: holds no calls")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # both read UTF-8, whatever the locale
    say_text(to_dot(drawn) if form is Format.dot else to_mermaid(drawn))


def _is_log(file: str) -> bool:
    """Whether the file is a log. Standard input cannot be read twice, so it is one only with `--line` or `--id`."""
    if file == "-":
        return False
    if next(iter(LogFiles([file])), LogRow(file, 1, "", fault="is empty")).fault:  # as with lines, or a slip in a plan
        return False
    with closing(imported(LogFiles([file]))) as rows, suppress(BadRowError):
        first = next(rows, None)
        return first is None or first.is_joined or bool(first.fault) or _is_trace(load(first.text))
    return False


def _is_trace(row: Json) -> bool:
    """Whether a row holds a trace. A step of a plan may have an `input` too, but no messages in it."""
    if not isinstance(row, dict):
        return is_conversation(row) and any(type(event) is not Reply for event in read_events(row))
    return (has_prediction(row) and "name" not in row) or any(is_conversation(row.get(key)) for key in HISTORY_KEYS)


def _row_of_log(file: str, line: int | None, trace_id: str | None) -> LogRow:
    with closing(imported(LogFiles([file]))) as rows:
        fitting = (row for row in rows if line in (None, row.line) and (trace_id is None or trace_id == _id_of(row)))
        found = [*islice(fitting, _MAX_NAMED + 1)]
    if not found:
        wanted = [f" at line {line}"] * (line is not None) + [f" with the id {trace_id!r}"] * (trace_id is not None)
        raise FileError(f"{file}: holds no trace{''.join(wanted)}")
    if len(found) > 1 and not all(row.fault for row in found):
        named = [f"line {row.line}" + (f" ({name})" if (name := _id_of(row)) else "") for row in found[:_MAX_NAMED]]
        listed = ", ".join(named) + ", ..." * (len(found) > _MAX_NAMED)
        raise OptionError(f"{file} holds several traces; choose one with --line or --id: {listed}")
    return found[0]


def _id_of(row: LogRow) -> str | None:
    with suppress(BadRowError):
        return read_trace(row).id
    return None


def _conversation_in(sequence: Json, file: str) -> LogRow | None:
    """The messages or the request that a file holds, or None if it has only calls."""
    if isinstance(sequence, str) and sequence.lstrip().startswith(("[", "{")):
        with suppress(FileError):  # a slip in a plan's JSON is for the repair to read
            sequence = parse_data(sequence, file)
    rows = sequence if isinstance(sequence, list) else [sequence]
    if len(rows) > 1 and any(_is_trace(row) or (isinstance(row, dict) and form_of(row)) for row in rows):
        raise OptionError(f"{file} is a log; choose a trace with --line or --id")
    return next((LogRow(file, 1, json.dumps(data)) for data in (*rows[:1], rows) if _is_trace(data)), None)


def _of_trace(row: LogRow, catalog: list[str] | None, policy: str | None, context: str | None) -> "Graph":
    """The graph of a trace, in which each reply is judged with what came before it."""
    try:
        replay = replayer_for(catalog, policy, context, None, stepwise=True, with_history=True)(row)
    except BadRowError as error:
        raise FileError(f"{row.file}, line {row.line}: {error}") from None
    if replay is None:
        raise FileError(f"{row.file}, line {row.line}: holds no calls")
    return graph_of(replay)
