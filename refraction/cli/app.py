"""Lists the commands. A command's module is imported only when it runs, since imports are most of its time."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

COMMANDS = {
    "repair": ("repair", "Repair calls, and show the diff, the edits and any questions."),
    "check": ("repair", "List what is wrong with calls, and change nothing."),
    "demo": ("demo", "Show a repair, a refused guess, a made-up id and a rule. With --json, only the repair."),
    "explain": ("repair", "Show why a repair won: the tokens, each decision's candidates and costs, and the rival."),
    "graph": ("graph", "Draw which call or message feeds each argument, with repaired and untrusted values marked."),
    "plan": ("repair", "Build the calls that meet some goals, with the fewest questions."),
    "assess": (
        "repair",
        "Say whether calls are sound, meet their goals and are the fewest that do. Exits 0 if they meet them.",
    ),
    "compress": ("repair", "Merge the repeats and the failed tries of read-only calls, and repair the rest."),
    "serve": ("servers", "Stand in front of a model server, and repair, retry or block the tool calls in its replies."),
    "mcp": ("servers", "Stand in front of an MCP server, and repair or block the tool calls that are sent to it."),
    "hook": ("hook", "Judge a coding agent's tool call before it runs. The agent gives its event on standard input."),
    "refine": ("refine", "Ask a model for calls, repair them, and ask again with advice until they can run."),
    "analyze": (
        "offline",
        "Find where an agent goes wrong in its logs, what could be repaired, and what a policy would have stopped.",
    ),
    "learn": ("offline", "Learn aliases and mappings from the calls in logs, and propose rules."),
    "export": ("offline", "Write the repairs in logs as fine-tuning or preference pairs for TRL."),
    "eval": ("offline", "Evaluate on a public data set."),
    "catalog": ("catalog", "Inspect catalogs."),
    "ledger": ("ledger", "List, settle and forget the calls that count against a limit."),
    "policy": ("policy", "Check and test policies."),
}
"""Each command's module and its line of help. The module's `app` has a command or a group with the same name."""


def _show_flags_bare(command: Any) -> None:
    """Take `<bool>` out of the help of a command and those under it. Typer shows it, though a flag takes no value."""
    for parameter in command.get_params(typer.Context(command)):  # with --help
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _show_flags_bare(inner)


class _Commands(Mapping[str, Any]):
    """The commands by name. Each is built when it is asked for."""

    def __getitem__(self, name: str) -> Any:
        module, summary = COMMANDS[name]
        shared = import_module(f"refraction.cli.{module}").app
        # Typer builds every command of an app, so it is given one that has only this command.
        alone = typer.Typer(add_completion=False)
        alone.registered_commands = [one for one in shared.registered_commands if one.callback.__name__ == name]
        alone.registered_groups = [one for one in shared.registered_groups if one.name == name]
        command = typer.main.get_group(alone).commands[name]
        command.help = summary
        _show_flags_bare(command)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _show_flags_bare(self)  # before it has commands, so that none is imported
        self.commands = _Commands()  # type: ignore[assignment]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """List the commands without importing them."""
        commands = self.commands
        self.commands = {name: TyperCommand(name, help=summary) for name, (_, summary) in COMMANDS.items()}
        try:
            super().format_help(ctx, formatter)
        finally:
            self.commands = commands


app = typer.Typer(cls=_Root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        typer.echo(metadata.version("refraction-core"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Check and repair an LLM's tool calls before they run.

    Exit codes: 0 if the calls can run, 1 if they cannot, 2 for a usage or file error.
    """
