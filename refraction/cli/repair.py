"""`refraction repair`, `check` and `demo`."""

from typing import Annotated

import typer

from refraction.api import functions
from refraction.cli import inputs
from refraction.cli.output import issue_line, print_json, print_result

app = typer.Typer()

DEMO = (
    'var1 = SkyCrapperSearchAirport(query="New York")',
    'var2 = SkyScrapperSearchAirport(query="London")',
    'var3 = SkyScrapperFlightSearch(originalSkyId="$var1.skyId$", destinationSkyId="$var2.skyId$", '
    'originEntityId="$var1.entityId$", destinationEntityId="$var2.entityId$")',
    'var45 = TripadvisorSearchLocation(query="London")',
    'var5 = TripadvisorSearchHotels(geoId="$var4.ID$", checkIn="2024-08-15", checkOut="2024-08-18")',
)


@app.command()
def repair(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    mapping: inputs.MappingOption = None,
    answer: Annotated[
        list[str] | None,
        typer.Option(metavar="ID=VALUE", help="Answer a question: a value, true or false. Repeatable."),
    ] = None,
    query: Annotated[str | None, typer.Option(metavar="TEXT", help="The user's request. It ranks suggestions.")] = None,
    defensive: Annotated[bool, typer.Option("--defensive", help="Confirm likely edits too.")] = False,
    drop_unknown: Annotated[bool, typer.Option("--drop-unknown", help="Drop unknown arguments unasked.")] = False,
    as_json: inputs.JsonOption = False,
) -> None:
    """Repair calls, and show the diff, the edits and any questions."""
    result = functions.refract(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        query=query,
        mappings=inputs.read_mappings(mapping),
        answers=inputs.read_answers(answer),
        policy=inputs.read_policy(policy, defensive=defensive, drop_unknown=drop_unknown),
    )
    print_result(result, as_json=as_json)
    raise typer.Exit(not result.runnable)


@app.command()
def check(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    as_json: inputs.JsonOption = False,
) -> None:
    """List what is wrong with calls, and change nothing."""
    issues = functions.check(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        policy=inputs.read_policy(policy),
    )
    if as_json:
        print_json([issue.model_dump(mode="json") for issue in issues])
    else:
        typer.echo("\n".join(map(issue_line, issues)) or "No issues.")
    raise typer.Exit(any(issue.severity == "error" for issue in issues))


@app.command()
def demo(as_json: inputs.JsonOption = False) -> None:
    """Repair a trip plan with five faults, on the built-in travel catalog."""
    print_result(functions.refract(DEMO, "builtin:travel"), as_json=as_json)
