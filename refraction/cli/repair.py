"""`refraction repair` and `check`."""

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
    """Repair calls, and show the diff, the edits and any questions."""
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
    """List what is wrong with calls, and change nothing."""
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
