"""The commands that judge one input: `repair`, `check`, `explain`, `plan`, `assess` and `compress`."""

from typing import Annotated

import typer

from refraction.api import functions
from refraction.api.result import Result
from refraction.cli import inputs
from refraction.cli.output import issue_line, print_json, print_result, say, say_text

app = typer.Typer()


@app.command()
def repair(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    checks: inputs.CheckOption = None,
    mapping: inputs.MappingOption = None,
    goal: inputs.GoalOption = None,
    called: inputs.CalledOption = None,
    messages: inputs.MessagesOption = None,
    context: inputs.ContextOption = None,
    answer: inputs.AnswerOption = None,
    query: Annotated[str | None, typer.Option(metavar="TEXT", help="The user's request. It ranks suggestions.")] = None,
    defensive: inputs.DefensiveOption = False,
    drop_unknown: inputs.DropUnknownOption = False,
    engine: inputs.EngineOption = "search",
    verify: Annotated[bool, typer.Option("--verify", help="Have NL2Flow check the output's data flow.")] = False,
    alternatives: Annotated[int, typer.Option(metavar="K", help="Show up to K next best repairs too.")] = 0,
    as_json: inputs.JsonOption = False,
) -> None:
    sequence, tools = inputs.read_sequence(file), inputs.read_catalog(catalog)
    result = functions.refract(
        sequence,
        tools,
        memory=inputs.read_object(memory),
        query=query,
        mappings=inputs.read_mappings(mapping),
        goals=goal or (),
        called=called or (),
        messages=inputs.read_messages(messages),
        context=inputs.read_object(context),
        answers=inputs.read_answers(answer),
        policy=inputs.read_policy(policy, checks, defensive=defensive, drop_unknown=drop_unknown),
        engine=engine,
    )
    others = result.alternatives(alternatives) if alternatives else None
    verdict = None
    if verify:
        from refraction.api import verification

        verdict = verification.verify(result, tools)
    if as_json:
        data = result.model_dump(mode="json")
        if others is not None:
            data["alternatives"] = [other.model_dump(mode="json") for other in others]
        if verdict is not None:
            data["verification"] = verdict.model_dump(mode="json")
        print_json(data)
    else:
        print_result(result)
        if verdict is not None:
            say_text(verdict)
        if others is not None:
            _print_alternatives(result, others)
    raise typer.Exit(not result.runnable or (verdict is not None and not verdict))


def _print_alternatives(result: Result, others: list[Result]) -> None:
    if not others:
        say("", "There is no other repair.")
    for number, other in enumerate(others, 1):
        say("", f"Alternative {number}, at a cost of {other.cost} against {result.cost}:")
        print_result(other)


@app.command()
def check(
    file: inputs.SequenceFile,
    catalog: inputs.CatalogOption,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    checks: inputs.CheckOption = None,
    goal: inputs.GoalOption = None,
    called: inputs.CalledOption = None,
    messages: inputs.MessagesOption = None,
    context: inputs.ContextOption = None,
    as_json: inputs.JsonOption = False,
) -> None:
    issues = functions.check(
        inputs.read_sequence(file),
        inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        goals=goal or (),
        called=called or (),
        messages=inputs.read_messages(messages),
        context=inputs.read_object(context),
        policy=inputs.read_policy(policy, checks),
    )
    if as_json:
        print_json([issue.model_dump(mode="json") for issue in issues])
    else:
        say(*[issue_line(issue) for issue in issues] or ["No issues."])
    raise typer.Exit(any(issue.severity == "error" for issue in issues))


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
