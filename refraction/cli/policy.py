"""`refraction policy check`: whether a policy names only what a catalog has."""

from typing import Annotated

import typer

from refraction.checker.policy_fit import misfits
from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.optimizer.planning.ordering import prerequisites

app = typer.Typer(no_args_is_help=True)


@app.callback()
def policy() -> None:
    """Inspect policies."""


@app.command()
def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The policy: JSON, YAML or builtin:NAME.")],
    catalog: inputs.CatalogOption,
    as_json: inputs.JsonOption = False,
) -> None:
    """List each tool and parameter that a policy names and the catalog lacks. Exit with 1 if there is one."""
    loaded = inputs.read_policy(file)
    prerequisites(loaded.ordering)
    found = misfits(loaded, inputs.read_catalog(catalog))
    if as_json:
        print_json([{"severity": one.severity, "name": one.name, "message": one.message} for one in found])
    else:
        say(*[f"{one.severity}: {one.message}" for one in found] or ["The policy fits the catalog."])
    raise typer.Exit(bool(found))
