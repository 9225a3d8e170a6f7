"""The `refine` command, which asks a model for calls until they can run."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refraction.cli import inputs
from refraction.cli.output import print_json, print_result, say
from refraction.errors import OptionError, RefractionError

if TYPE_CHECKING:
    from refraction.runtime.refine import Attempt, RefineResult

app = typer.Typer()

_MAX_ERROR = 300


@app.command()
def refine(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The user's request. - is standard input.")],
    catalog: inputs.CatalogOption,
    base_url: Annotated[str, typer.Option(metavar="URL", help="An OpenAI-compatible endpoint.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model's name there.")],
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the key, if not OPENAI_API_KEY.")
    ] = None,
    attempts: Annotated[int, typer.Option("--attempts", "-n", min=1, help="The most iterations.")] = 3,
    effort: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="low, medium, high or max: 1, 3, 6 or 10 iterations.")
    ] = None,
    strategy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Such as self_reflection. Repeat it to compose.")
    ] = None,
    detail: Annotated[
        str, typer.Option(metavar="LEVEL", help="The advice: issues, suggestions or corrected.")
    ] = "corrected",
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The score at which to stop.")] = 1.0,
    fail_count: Annotated[int | None, typer.Option(min=0, help="How many attempts may fail.")] = None,
    draft: Annotated[str | None, typer.Option(metavar="FILE", help="Start from these calls.")] = None,
    allow_no_call: Annotated[bool, typer.Option("--allow-no-call", help="Accept a reply with no call.")] = False,
    text_tools: Annotated[
        bool, typer.Option("--text-tools", help="List the tools in the prompt, for a model with no tool calling.")
    ] = False,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system prompt.")] = None,
    temperature: Annotated[
        list[float] | None, typer.Option(help="One for each attempt. By default they rise from 0 to 1.")
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For one request.")] = 60.0,
    retries: Annotated[int, typer.Option(min=0, help="Repeats of a request after a 429, a 5xx or a timeout.")] = 2,
    memory: inputs.MemoryOption = None,
    policy: inputs.PolicyOption = None,
    audit: Annotated[str | None, typer.Option(metavar="FILE", help="Append the run's row to this log.")] = None,
    as_json: inputs.JsonOption = False,
) -> None:
    from refraction.runtime.refine import Refine

    try:
        from refraction.integrations.openai_compatible import ENDPOINT_ERRORS, OpenAIGenerator
    except ImportError as error:
        raise OptionError(str(error)) from None

    generator = OpenAIGenerator(
        _text(model, "--model"),
        base_url=base_url,
        api_key=_api_key(api_key_env),
        native_tools=not text_tools,
        system=system and _text(system, "--system"),
        timeout=timeout,
        max_retries=retries,
        max_tokens=max_tokens,
    )
    named: dict[str, Any] = {"effort": effort, "detail": detail}  # Refine checks these
    loop = Refine(
        generator,
        N=attempts,
        threshold=threshold,
        fail_count=fail_count,
        catalog=inputs.read_catalog(catalog),
        memory=inputs.read_object(memory),
        policy=inputs.read_policy(policy),
        require_call=not allow_no_call,
        strategy=strategy or None,
        temperatures=temperature or None,
        audit=audit,
        **named,
    )
    request = _text(inputs.read_input("-") if prompt == "-" else prompt, "the prompt")
    try:
        outcome = loop(prompt=request) if draft is None else loop.improve(inputs.read_sequence(draft), prompt=request)
    except ENDPOINT_ERRORS as error:
        if (so_far := getattr(error, "refine_result", None)) and so_far.result:
            _print(so_far, as_json=as_json)
        raise RefractionError(f"the endpoint failed: {_brief(error)}") from None
    _print(outcome, as_json=as_json)
    raise typer.Exit(not outcome.runnable)


def _text(text: str, what: str) -> str:
    if not text.strip():
        raise OptionError(f"{what} is empty")
    try:
        return text.strip().encode().decode()
    except UnicodeError:
        raise OptionError(f"{what} is not valid UTF-8") from None


def _api_key(variable: str | None) -> str | None:
    if variable is not None and not os.environ.get(variable):
        raise OptionError(f"--api-key-env names the variable {variable}, which is not set")
    return None if variable is None else os.environ[variable]


def _print(outcome: "RefineResult", *, as_json: bool) -> None:
    if as_json:
        print_json(outcome.to_json())
        return
    for attempt in outcome.attempts:
        say(f"attempt {attempt.number}: {_verdict(attempt)}")
    if outcome.result and (outcome.result.calls or not outcome.result.runnable):
        say()
        print_result(outcome.result)
    say(f"exit reason: {outcome.exit_reason}, score {outcome.score:g}, model calls: {outcome.model_calls}")


def _verdict(attempt: "Attempt") -> str:
    if attempt.result is None:
        return f"failed: {_brief(attempt.error)}"
    status = "no call" if attempt.result.runnable and not attempt.result.calls else attempt.result.status
    return f"{status}, score {attempt.score:g}"


def _brief(error: Exception | None) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= _MAX_ERROR else f"{text[:_MAX_ERROR]}..."
