"""`refraction ledger`: the calls whose outcome nobody knows, and a person's word on them."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.errors import OptionError
from refraction.model.values import Json, printable, show_value

if TYPE_CHECKING:
    from refraction.conversation.ledger import Ledger

app = typer.Typer(no_args_is_help=True)

_Url = Annotated[
    str, typer.Option("--ledger", metavar="URL", envvar="REFRACTION_LEDGER", help="Such as sqlite:///refraction.db.")
]


class Ending(StrEnum):
    done = "done"
    failed = "failed"
    not_run = "not_run"


@app.callback()
def ledger() -> None:
    """List and settle the calls that count against a limit, though they may not have acted."""


@app.command("list")
def list_unknown(url: _Url, as_json: inputs.JsonOption = False) -> None:
    """List the calls with an unknown outcome, oldest first."""
    rows: list[dict[str, Json]] = [
        {
            "token": call.token,
            "time": datetime.fromtimestamp(call.time, UTC).isoformat(timespec="seconds"),
            "state": "no result" if call.is_reserved else "unclear result",
            "of": call.subjects,
            "tool": call.tool,
            "args": call.args,
        }
        for call in _opened(url).unknown_calls()
    ]
    if as_json:
        print_json(rows)
        return
    lines = (
        f"{row['token']}  {row['time']}  {row['state']:14}  "
        f"{'; '.join(row['of'])}  {row['tool']} {show_value(row['args'], 200)}"
        for row in rows
    )
    say(*[*map(printable, lines)] or ["No call has an unknown outcome."])


@app.command()
def settle(
    token: Annotated[str, typer.Argument(metavar="TOKEN", help="The first column of `list`.")],
    outcome: Annotated[Ending, typer.Argument(help="done still counts. failed and not_run give its share back.")],
    url: _Url,
) -> None:
    """Say how a call really ended."""
    if not _opened(url).decide(token, outcome.value):
        raise OptionError(f"no call with an unknown outcome has the token {token!r}")
    say(f"{token} is settled as {outcome.value}.")


def _opened(url: str) -> "Ledger":
    from refraction.conversation.ledger import Ledger

    opened = Ledger(url)
    opened.open(may_create=False)  # a mistyped URL must not look like a ledger with nothing to settle
    return opened
