"""`refraction explain`."""

from typing import Annotated

import typer

from refraction.api import functions
from refraction.cli import inputs
from refraction.cli.output import print_json, say, say_text

app = typer.Typer()


@app.command()
def explain(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    mapping: inputs.MappingOption = None,
    answer: inputs.AnswerOption = None,
    defensive: inputs.DefensiveOption = False,
    drop_unknown: inputs.DropUnknownOption = False,
    engine: inputs.EngineOption = "search",
    pddl: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Write NL2Flow's domain.pddl and problem.pddl there.")
    ] = None,
    as_json: inputs.JsonOption = False,
) -> None:
    """Show why a repair won: the tokens, each decision's candidates and costs, and the rival."""
    from refraction.api import explanation

    result = functions.refract(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        mappings=inputs.read_mappings(mapping),
        answers=inputs.read_answers(answer),
        policy=inputs.read_policy(policy, defensive=defensive, drop_unknown=drop_unknown),
        engine=engine,
    )
    explained = explanation.explain(result)
    if pddl is not None:
        written = ", ".join(map(str, explanation.write_pddl(result, pddl)))
        say(f"Wrote {written}" if written else "No PDDL: there is nothing to decide.", err=True)
    if as_json:
        print_json(explained.model_dump(mode="json"))
    else:
        say_text(explained)
    raise typer.Exit(not result.runnable)
