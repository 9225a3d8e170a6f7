"""`refraction policy`: checking a policy, running its tests, and its JSON Schema."""

from typing import TYPE_CHECKING, Annotated

import typer

from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.errors import OptionError
from refraction.model.values import Json

if TYPE_CHECKING:
    from refraction.offline.policy_tests import Finished

app = typer.Typer(no_args_is_help=True)

PolicyFile = Annotated[str, typer.Argument(metavar="FILE", help="The policy: JSON, YAML or builtin:NAME.")]


@app.callback()
def policy() -> None:
    """Check and test policies."""


@app.command()
def check(
    file: PolicyFile,
    catalog: inputs.OptionalCatalogOption = None,
    context: Annotated[
        str | None, typer.Option(metavar="FILE", help="A sample of the context, for the names that rules read of it.")
    ] = None,
    as_json: inputs.JsonOption = False,
) -> None:
    """List the faults of a policy that show without running it. Exit with 1 on an error or a warning."""
    from refraction.checker.policy_fit import misfits
    from refraction.planning.ordering import prerequisites
    from refraction.rules.policy_lint import Remark, remarks

    tools = inputs.read_catalog(catalog) if catalog else None
    sample = None if context is None else inputs.read_object(context)
    try:
        loaded = inputs.read_policy(file)
        prerequisites(loaded.ordering)
    except OptionError as error:
        found = [Remark("error", "", str(error))]
    else:
        found = [Remark(*one[:3]) for one in (() if tools is None else misfits(loaded, tools))]
        found += remarks(loaded, tools, sample)
    is_faulty = any(one.severity != "note" for one in found)
    if as_json:
        print_json([one._asdict() for one in found])
    else:
        sound = "The policy fits the catalog." if catalog else "The policy is sound. Give --catalog to check its names."
        say(*(f"{one.severity}: {one.message}" for one in found), *([] if is_faulty else [sound]))
    raise typer.Exit(is_faulty)


@app.command()
def test(
    file: PolicyFile,
    catalog: inputs.OptionalCatalogOption = None,
    check: inputs.CheckOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail too if there is a rule that no test breaks.")] = False,
    as_json: inputs.JsonOption = False,
) -> None:
    """Run the policy's `tests`, and name the rules that no test breaks. Exit with 1 if a test fails."""
    from refraction.offline.policy_tests import run_tests, unbroken

    loaded = inputs.read_policy(file, check)
    if not loaded.tests:
        raise OptionError(f"{file}: has no `tests`, so nothing was tested")
    finished = run_tests(loaded, inputs.read_catalog(catalog) if catalog else None)
    failed, untested = sum(bool(one.failure) for one in finished), unbroken(loaded, finished)
    if as_json:
        counts = {"passed": len(finished) - failed, "failed": failed}
        print_json(counts | {"tests": [*map(_as_data, finished)], "unbroken_rules": untested})
    else:
        for one in finished:
            say(f"FAIL {one.name}: {one.failure}" if one.failure else f"ok   {one.name}")
            for issue in one.issues if one.failure else ():
                rules = issue.expected.get("rules") if isinstance(issue.expected, dict) else None
                say(f"       {', '.join(rules) if rules else issue.code}: {issue.message}")
        say(f"{len(finished) - failed} passed, {failed} failed.")
        if untested:
            say(f"No test breaks: {', '.join(untested)}.")
    raise typer.Exit(bool(failed or (strict and untested)))


def _as_data(one: "Finished") -> Json:
    issues = [issue.model_dump(mode="json") for issue in one.issues]
    return one._asdict() | {"passed": not one.failure, "issues": issues}


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy file, for an editor."""
    from refraction.cli.policy_schema import policy_schema

    print_json(policy_schema())
