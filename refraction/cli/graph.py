"""`refraction graph`."""

import json
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from refraction.api import functions
from refraction.cli import inputs
from refraction.cli.output import say_text
from refraction.errors import FileError, OptionError
from refraction.model.values import Json

if TYPE_CHECKING:
    from refraction.api.graph import Graph

app = typer.Typer()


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
    policy: inputs.PolicyOption = None,
    context: inputs.ContextOption = None,
    memory: inputs.MemoryOption = None,
    goal: inputs.GoalOption = None,
    messages: inputs.MessagesOption = None,
) -> None:
    """Draw which call or message feeds each argument, with repaired and untrusted values marked."""
    from refraction.api.diagrams import to_dot, to_mermaid

    sequence = None if line is not None else inputs.read_sequence(file)
    conversation = None if line is not None else _conversation_in(sequence, file)
    if line is not None or conversation is not None:
        if memory or goal or messages:
            raise OptionError("--memory, --goal and --messages go with a plan or a reply, not with a conversation")
        drawn = _of_trace(file, line, conversation, catalog, policy, context)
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
    say_text(to_dot(drawn) if form is Format.dot else to_mermaid(drawn))


def _conversation_in(sequence: Json, file: str) -> Json:
    """The messages or the request that a file holds, or None if it has only calls."""
    from refraction.conversation.history import read_events
    from refraction.files.reading import parse_data
    from refraction.messages.conversations import Reply, is_conversation

    if isinstance(sequence, str) and sequence.lstrip().startswith(("[", "{")):
        with suppress(FileError):  # a slip in a plan's JSON is for the repair to read
            sequence = parse_data(sequence, file)
    rows = sequence if isinstance(sequence, list) else [sequence]
    if any(map(_is_trace, rows)):
        if len(rows) > 1:
            raise OptionError(f"{file} holds {len(rows):,} traces; choose one with --line")
        return rows[0]
    return rows if is_conversation(rows) and any(type(event) is not Reply for event in read_events(rows)) else None


def _is_trace(row: Json) -> bool:
    """A step of a plan may have an `input` too, but no messages in it."""
    from refraction.messages.conversations import HISTORY_KEYS, is_conversation

    if not isinstance(row, dict):
        return is_conversation(row)
    return "generated_text" in row or any(is_conversation(row.get(key)) for key in HISTORY_KEYS)


def _of_trace(
    file: str, line: int | None, conversation: Json, catalog: list[str] | None, policy: str | None, context: str | None
) -> "Graph":
    """Each reply is judged with what came before it."""
    from refraction.cli.offline import replayer_for
    from refraction.offline.graph import graph_of
    from refraction.offline.logs.lines import Row, Source
    from refraction.offline.logs.traces import BadRowError

    if line is None:
        row, place = Row(file, 1, json.dumps(conversation)), file
    elif found := next((row for row in Source([file]) if row.line == line), None):
        row, place = found, f"{file}, line {line}"
    else:
        raise FileError(f"{file}: no trace starts at line {line}")
    try:
        replay = replayer_for(catalog, policy, context, None, stepwise=True, with_history=True)(row)
    except BadRowError as error:
        raise FileError(f"{place}: {error}") from None
    if replay is None:
        raise FileError(f"{place}: holds no calls")
    return graph_of(replay)
