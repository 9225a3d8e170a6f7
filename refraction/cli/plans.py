"""`refraction plan`, `assess` and `compress`."""

from typing import Annotated

import typer

from refraction.cli import inputs
from refraction.cli.output import issue_line, print_json, print_result, say, say_text

app = typer.Typer()


@app.command()
def plan(
    goals: Annotated[list[str], typer.Argument(metavar="GOAL...", help=inputs.GOAL_FORMS)],
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    mapping: inputs.MappingOption = None,
    called: inputs.CalledOption = None,
    answer: inputs.AnswerOption = None,
    engine: inputs.EngineOption = "search",
    as_json: inputs.JsonOption = False,
) -> None:
    """Build the calls that meet some goals, with the fewest questions."""
    from refraction.api import plans

    result = plans.plan(
        goals,
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        mappings=inputs.read_mappings(mapping),
        called=called or (),
        answers=inputs.read_answers(answer),
        policy=inputs.read_policy(policy),
        engine=engine,
    )
    if result.status == "valid" and not as_json:
        say("The goals are met already.")
    else:
        print_result(result, as_json=as_json)
    raise typer.Exit(not result.runnable)


@app.command()
def assess(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    goal: inputs.GoalOption = None,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    mapping: inputs.MappingOption = None,
    called: inputs.CalledOption = None,
    engine: inputs.EngineOption = "search",
    as_json: inputs.JsonOption = False,
) -> None:
    """Say whether calls are sound, meet their goals and are the fewest that do. Exits 0 if they meet them."""
    from refraction.api import plans

    assessment = plans.assess(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        goals=goal or (),
        memory=inputs.read_object(memory),
        mappings=inputs.read_mappings(mapping),
        called=called or (),
        policy=inputs.read_policy(policy),
        engine=engine,
    )
    if as_json:
        print_json(assessment.model_dump(mode="json"))
    else:
        say_text(assessment.model_copy(update={"issues": [], "cheaper": None}))
        if assessment.cheaper:
            say("", "A cheaper plan:")
            print_result(assessment.cheaper)
        elif assessment.issues:
            say("", *map(issue_line, assessment.issues))
    raise typer.Exit(not assessment.meets_goals)


@app.command()
def compress(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    goal: inputs.GoalOption = None,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    mapping: inputs.MappingOption = None,
    called: inputs.CalledOption = None,
    answer: inputs.AnswerOption = None,
    engine: inputs.EngineOption = "search",
    as_json: inputs.JsonOption = False,
) -> None:
    """Merge the repeats and the failed tries of read-only calls, and repair the rest."""
    from refraction.api import plans

    result = plans.compress(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        mappings=inputs.read_mappings(mapping),
        goals=goal or (),
        called=called or (),
        answers=inputs.read_answers(answer),
        policy=inputs.read_policy(policy),
        engine=engine,
    )
    print_result(result, as_json=as_json)
    raise typer.Exit(not result.runnable)
