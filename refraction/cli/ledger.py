"""The `ledger` commands, which list the calls with an unknown outcome, settle them, and delete old calls."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.errors import OptionError
from refraction.model.rules import Window
from refraction.model.values import Json, printable, show_value

if TYPE_CHECKING:
    from refraction.history.ledger import Ledger

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="ledger")

_Url = Annotated[
    str, typer.Option("--ledger", metavar="URL", envvar="REFRACTION_LEDGER", help="Such as sqlite:///refraction.db.")
]


class SettledOutcome(StrEnum):
    done = "done"
    failed = "failed"
    not_run = "not_run"


@group.command("list")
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


@group.command()
def settle(
    token: Annotated[str, typer.Argument(metavar="TOKEN", help="The first column of `list`.")],
    outcome: Annotated[
        SettledOutcome, typer.Argument(help="done still counts. failed and not_run give its share back.")
    ],
    url: _Url,
) -> None:
    """Say how a call really ended."""
    if not _opened(url).decide(token, outcome.value):
        raise OptionError(f"no call with an unknown outcome has the token {token!r}")
    say(f"{token} is settled as {outcome.value}.")


@group.command()
def forget(
    url: _Url,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="One conversation's calls.")] = None,
    per: Annotated[
        str | None, typer.Option(metavar="CEL", help="A rule's `per`, as the policy has it. It needs --key or --idle.")
    ] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="One key of --per, such as a user.")] = None,
    idle: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The conversations, or keys of --per, with no call in this time, such as 30d."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and delete nothing.")] = False,
) -> None:
    """Delete stored calls. The limits that counted them start anew."""
    if per is None and key is not None:
        raise OptionError("--key needs --per, as in --per context.user --key ann")
    if per is not None and (conversation is not None or not per):
        raise OptionError("give either --conversation ID, or --per with a rule's `per`")
    one, kind = (conversation, "conversation") if per is None else (key, "key")
    if one is None and idle is None:
        raise OptionError("say what to forget: --conversation ID, --per CEL with --key KEY, or --idle TIME")
    seconds = 0 if idle is None else _window(idle).total_seconds()
    keys, calls = (opened := _opened(url)).forget(per or "", one, seconds, only_counts=dry_run)
    if not keys and idle is None:  # a mistyped name must not look like data that is gone
        raise OptionError(f"the ledger has no calls of {per or kind} = {one!r}")
    if not dry_run:
        opened.scrub()
    verb = "Would forget" if dry_run else "Forgot"
    say(f"{verb} {calls:,} call{'s' * (calls != 1)} of {keys:,} {kind}{'s' * (keys != 1)}.")


def _window(text: str) -> timedelta:
    try:
        return TypeAdapter[timedelta](Window).validate_python(text)
    except ValidationError:
        raise OptionError(f"--idle must be a number above 0 and a unit, such as 12h or 30d, not {text!r}") from None


def _opened(url: str) -> "Ledger":
    from refraction.history.ledger import Ledger

    opened = Ledger(url)
    opened.open(may_create=False)  # a mistyped URL must not look like a ledger with nothing to settle
    return opened
