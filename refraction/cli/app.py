"""Gathers the commands, and turns a caller's mistake into a message and exit code 2."""

import io
import sys
import warnings
from importlib import metadata
from typing import Annotated

import typer

from refraction.cli import catalog, demo, explain, graph, ledger, mcp, offline, plans, policy, refine, repair, serve
from refraction.cli.output import say
from refraction.errors import RefractionError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (repair, demo, explain, graph, plans, serve, mcp, refine, offline):
    app.add_typer(commands.app)
app.add_typer(catalog.app, name="catalog")
app.add_typer(ledger.app, name="ledger")
app.add_typer(policy.app, name="policy")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(metadata.version("refraction-core"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Check and repair an LLM's tool calls before they run.

    Exit codes: 0 if the calls can run, 1 if they cannot, 2 for a usage or file error.
    """


def _complain(kind: str, message: object) -> None:
    say(f"{kind}: {message}", err=True)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a legacy console must not crash on a user's text
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            app(prog_name="refraction")
        except RefractionError as error:
            _complain("error", error)
            sys.exit(2)
