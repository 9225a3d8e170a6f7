"""`refraction policy` checks a policy, runs its tests, and prints its JSON Schema."""

import ast
import inspect
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.errors import OptionError
from refraction.model.policy import Policy
from refraction.model.values import Json

if TYPE_CHECKING:
    from refraction.offline.policy_tests import FinishedTest

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="policy")

PolicyFile = Annotated[str, typer.Argument(metavar="FILE", help="The policy: JSON, YAML or builtin:NAME.")]


@group.command()
def check(
    file: PolicyFile,
    catalog: inputs.OptionalCatalogOption = None,
    context: Annotated[
        str | None, typer.Option(metavar="FILE", help="A sample of the context, for the names that rules read of it.")
    ] = None,
    as_json: inputs.JsonOption = False,
) -> None:
    """List the faults of a policy that show without running it. Exit with 1 on an error or a warning."""
    from refraction.checker.policy_fit import policy_problems
    from refraction.planning.ordering import prerequisites
    from refraction.rules.lint import Remark, remarks

    tools = inputs.read_catalog(catalog) if catalog else None
    sample = None if context is None else inputs.read_object(context)
    try:
        loaded = inputs.read_policy(file)
        prerequisites(loaded.ordering)
    except OptionError as error:
        found = [Remark("error", "", str(error))]
    else:
        found = [Remark(*one[:3]) for one in (() if tools is None else policy_problems(loaded, tools))]
        found += remarks(loaded, tools, sample)
    is_faulty = any(one.severity != "note" for one in found)
    if as_json:
        print_json([one._asdict() for one in found])
    else:
        sound = "The policy fits the catalog." if catalog else "The policy is sound. Give --catalog to check its names."
        say(*(f"{one.severity}: {one.message}" for one in found), *([] if is_faulty else [sound]))
    raise typer.Exit(is_faulty)


@group.command()
def test(
    file: PolicyFile,
    catalog: inputs.OptionalCatalogOption = None,
    check: inputs.CheckOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail too if there is a rule that no test breaks.")] = False,
    as_json: inputs.JsonOption = False,
) -> None:
    """Run the policy's `tests`, and name the rules that no test breaks. Exit with 1 if a test fails."""
    from refraction.offline.policy_tests import run_tests, unbroken_rules

    loaded = inputs.read_policy(file, check)
    if not loaded.tests:
        raise OptionError(f"{file}: has no `tests`, so nothing was tested")
    finished = run_tests(loaded, inputs.read_catalog(catalog) if catalog else None)
    failed, untested = sum(bool(one.failure) for one in finished), unbroken_rules(loaded, finished)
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


def _as_data(one: "FinishedTest") -> Json:
    issues = [issue.model_dump(mode="json") for issue in one.issues]
    return one._asdict() | {"passed": not one.failure, "issues": issues}


@group.command()
def schema() -> None:
    """Print the JSON Schema of a policy file, for an editor."""
    print_json(policy_schema())


def policy_schema() -> dict[str, Json]:
    schema = Policy.model_json_schema(schema_generator=_ForEditors)
    del schema["properties"]["checks"]  # a file names no code
    schema["properties"]["$schema"] = {"type": "string", "description": "Where an editor finds this schema."}
    return {"$schema": _ForEditors.schema_dialect, **schema}


def field_docstrings(kind: type) -> dict[str, str]:
    """Read the docstrings of a model's fields. Pydantic could, but would parse the source at every import."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    found = {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found


class _ForEditors(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        return super().encode_default([*dft] if isinstance(dft, tuple) else dft)

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written = super().model_schema(schema)
        for name, text in field_docstrings(schema["cls"]).items():
            written["properties"][name]["description"] = text
        return written

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return super().dataclass_schema(schema) | {"additionalProperties": False}

    def callable_schema(self, schema: core_schema.CallableSchema) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
