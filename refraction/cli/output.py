"""All that a command prints. A model's text is quoted here, so that it cannot add a line or steer the terminal."""

import errno
import json
import sys
from collections.abc import Iterator

import typer

from refraction.api.result import Result
from refraction.files.reading import file_error
from refraction.model.edits import describe_edit
from refraction.model.issues import Issue
from refraction.model.values import Json, printable, show_value


def say(*lines: str, err: bool = False) -> None:
    """Print each argument as one line, whatever it holds."""
    _write("\n".join(map(printable, lines)), err=err)


def say_text(text: object) -> None:
    """Print a text that is laid out in lines already, by code that has quoted the line breaks within them."""
    say(*str(text).removesuffix("\n").split("\n"))


def print_json(data: Json) -> None:
    _write(json.dumps(data, indent=2))  # in ASCII, JSON leaves no control character raw


def print_result(result: Result, *, as_json: bool = False) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
        return
    # A result quotes its own diff, before it adds the colours that `say` would quote too.
    _write(f"{result}\n" if result.diff or result.status == "rejected" else "The input holds no calls.")
    say(*_summary(result))


def issue_line(issue: Issue) -> str:
    return f"{_step(issue.step)}{issue.severity} {issue.code}: {issue.message}"


def _write(text: str, *, err: bool = False) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    try:
        typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)
    except OSError as error:
        if err or error.errno == errno.EPIPE:  # a reader that has had enough is no fault
            raise
        raise file_error("standard output", "written", error) from error


def _summary(result: Result) -> Iterator[str]:
    yield from (
        issue_line(issue) for issue in result.issues if issue.severity == "warning" or issue.code == "invalid-answer"
    )
    for edit in result.edits:
        yield f"{_step(edit.step)}{describe_edit(edit)} [{edit.grade}: {edit.reason}]"
    for question in result.questions:
        suggested = f" Perhaps: {', '.join(map(show_value, question.suggestions))}" if question.suggestions else ""
        yield f"{question.kind} {question.id}: {question.message}{suggested}"
    yield f"status: {result.status}"


def _step(step: int | None) -> str:
    return "" if step is None else f"step {step}: "
