"""How results are printed."""

import json
from collections.abc import Iterator

import typer

from refraction.api.result import Result
from refraction.gate.wording import describe
from refraction.model.issues import Issue
from refraction.model.values import Json, printable, show_value


def print_json(data: Json) -> None:
    typer.echo(json.dumps(data, indent=2))


def print_result(result: Result, *, as_json: bool = False) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
        return
    typer.echo(f"{result}\n" if result.diff or result.status == "rejected" else "The input holds no calls.")
    for line in _summary(result):
        typer.echo(printable(line))


def issue_line(issue: Issue) -> str:
    return printable(f"{_step(issue.step)}{issue.severity} {issue.code}: {issue.message}")


def _summary(result: Result) -> Iterator[str]:
    yield from (
        issue_line(issue) for issue in result.issues if issue.severity == "warning" or issue.code == "invalid-answer"
    )
    for edit in result.edits:
        yield f"{_step(edit.step)}{describe(edit)} [{edit.grade}: {edit.reason}]"
    for question in result.questions:
        suggested = f" Perhaps: {', '.join(map(show_value, question.suggestions))}" if question.suggestions else ""
        yield f"{question.kind} {question.id}: {question.message}{suggested}"
    yield f"status: {result.status}"


def _step(step: int | None) -> str:
    return "" if step is None else f"step {step}: "
