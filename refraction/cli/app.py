"""Gathers the commands. Each is imported only if it is run or listed, since imports are most of a command's time."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

_MODULES = {
    **dict.fromkeys(("repair", "check"), "repair"),
    "demo": "demo",
    "explain": "repair",
    "graph": "graph",
    **dict.fromkeys(("plan", "assess", "compress"), "repair"),
    **dict.fromkeys(("serve", "mcp"), "servers"),
    **{name: name for name in ("hook", "refine")},
    **dict.fromkeys(("analyze", "learn", "export", "eval"), "offline"),
    **{name: name for name in ("catalog", "ledger", "policy")},
}
"""By command, in the order of the help, the module whose `app` has it or is it."""


def module_of(command: str) -> ModuleType | None:
    return import_module(f"refraction.cli.{_MODULES[command]}") if command in _MODULES else None


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        if (module := module_of(name)) is None:
            raise KeyError(name)
        # Typer builds every command of an app, so it is given one that has only this command.
        alone = typer.Typer(add_completion=False)
        alone.registered_commands = [one for one in module.app.registered_commands if one.callback.__name__ == name]
        alone.registered_groups = [one for one in module.app.registered_groups if one.name == name]
        if alone.registered_commands or alone.registered_groups:
            return typer.main.get_group(alone).commands[name]
        group = typer.main.get_group(module.app)
        group.name = name
        return group

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]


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
