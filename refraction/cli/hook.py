"""The `hook` command. An agent runs the call after any exit code but 2, so each fault before a call ends in 2."""

import json
import logging
import os
import shlex
import subprocess
import sys
import threading
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from refraction.cli import inputs
from refraction.cli.output import print_json, say
from refraction.errors import OptionError, RefractionError
from refraction.files.reading import BUILTIN
from refraction.history.failures import NOT_RUN
from refraction.runtime.audit import AuditLog, name_fault
from refraction.serving.hook.agents import AGENTS, TIMEOUT, Agent, HookEvent, agent_named, read_event
from refraction.serving.hook.judge import Hook

app = typer.Typer()

_DEADLINE = TIMEOUT * 0.75


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Report a bad flag as a hook must. After a call or a turn, code 2 hides a result or restarts the agent."""
        is_for_a_person = any(arg.startswith("--print") for arg in args) or not sys.stdin or sys.stdin.isatty()
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if is_for_a_person or not hasattr(error, "format_message"):
                raise
            event = None
            with suppress(RefractionError):
                event = read_event(inputs.read_input("-"))
            _fail(event, error.format_message())


@app.command(cls=_Command)
def hook(
    policy: inputs.PolicyOption = None,
    catalog: inputs.OptionalCatalogOption = None,
    check: inputs.CheckOption = None,
    context: inputs.ContextOption = None,
    ledger: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="REFRACTION_LEDGER", help="A database for the calls that limits read."),
    ] = None,
    mode: Annotated[
        inputs.ModeChoice,
        typer.Option(metavar="probe|validate", help="probe only observes, validate blocks a faulty call."),
    ] = inputs.ModeChoice.validate,
    audit: Annotated[str | None, typer.Option(metavar="FILE", help="Append each decision, as JSON Lines.")] = None,
    audit_values: Annotated[bool, typer.Option("--audit-values", help="Keep argument values in that log.")] = False,
    print_for: Annotated[
        str | None,
        typer.Option("--print", metavar="AGENT", help=f"Print the settings for one of {', '.join(AGENTS)}."),
    ] = None,
) -> None:

    def set_up() -> Hook:
        if {"-", "/dev/stdout", "/dev/stdin"} & {policy, context, audit, *(catalog or ())}:
            raise OptionError(
                "each option needs a file, since standard input and output carry the event and its answer"
            )
        if mode is inputs.ModeChoice.repair:
            raise OptionError("a hook changes no call, so its modes are probe and validate")
        if audit_values and audit is None:
            raise OptionError("--audit-values needs --audit")
        rules = inputs.read_policy(policy, check)
        if ledger is None and any(rule.per for rule in rules.rules):
            raise OptionError("a rule has `per`, so it needs a ledger: add --ledger sqlite:////path/to/refraction.db")
        tools = inputs.read_catalog(catalog) if catalog else None
        log = None if audit is None else AuditLog(audit, values=audit_values)
        return Hook(
            rules,
            "probe" if mode is inputs.ModeChoice.probe else "validate",
            tools,
            inputs.read_object(context),
            ledger,
            log,
        )

    if print_for is not None:
        agent, has_limits = agent_named(print_for), any(rule.reads_calls for rule in set_up().policy.rules)
        sources = {"--policy": [policy], "--catalog": catalog, "--check": check, "--context": [context]}
        named = [(flag, _whole_source(one)) for flag, some in sources.items() for one in some or () if one]
        named += [("--audit", _whole_path(audit))] if audit else []
        if ledger and ledger != os.environ.get("REFRACTION_LEDGER"):  # which may hold a password
            file = ledger.removeprefix("sqlite:///")
            named.append(("--ledger", ledger if file == ledger else f"sqlite:///{_whole_path(file)}"))
        options = [word for pair in named for word in pair]
        options += ["--mode", "probe"] * (mode is inputs.ModeChoice.probe) + ["--audit-values"] * audit_values
        _print_settings(agent, options, has_limits=has_limits)
        return
    if sys.stdin and sys.stdin.isatty():
        raise OptionError(
            "an agent runs this command, with its event on standard input. To set one up, use --print AGENT"
        )

    # Gemini CLI takes what is on standard error for the answer, if there is no other.
    logging.getLogger("refraction.policy").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    event: HookEvent | None = None
    deadline = threading.Timer(_DEADLINE, lambda: os._exit(_report(event, f"it took over {_DEADLINE:.0f} seconds")))
    deadline.start()
    try:
        event = read_event(inputs.read_input("-"))
        with redirect_stdout(sys.stderr):  # a check that prints must not spoil the answer
            answer = set_up().answer(event)
        if answer:
            typer.echo(json.dumps(answer))
    except BaseException as error:
        _fail(event, str(error) if isinstance(error, RefractionError) else name_fault(error))
    finally:
        deadline.cancel()


def _fail(event: HookEvent | None, cause: str) -> NoReturn:
    raise typer.Exit(_report(event, cause))


def _report(event: HookEvent | None, cause: str) -> int:
    """Write the fault, and give the exit code."""
    if event and not event.is_before_call:
        say(f"Refraction's hook failed: {cause}", err=True)
        return 1
    say(f"{NOT_RUN} Refraction's hook failed, which the user must mend: {cause}", err=True)
    return 2


def _print_settings(agent: Agent, options: list[str], *, has_limits: bool) -> None:
    """Print the agent's settings, with full paths, since it has its own PATH and folder.

    The events after a call are added only if there is a limit.
    """
    script = Path(sys.argv[0]).absolute()
    words = [
        *([str(script)] if script.stem == "refraction" else [sys.executable, "-Pm", "refraction"]),
        "hook",
        *options,
    ]
    command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    guarded = command if os.name == "nt" else f"{command} || exit 2"  # also if it is gone, or is killed
    handlers = {agent.before: agent.handler(guarded, is_before_call=True)}
    handlers |= dict.fromkeys(agent.after if has_limits else (), agent.handler(command, is_before_call=False))
    print_json({"hooks": {name: [{"hooks": [handler]}] for name, handler in handlers.items()}})
    say(f"Add this to {agent.settings_file}.", err=True)


def _whole_source(source: str) -> str:
    """A file, or one before `:name`, gets its whole path. A built-in, a module or a server stays as it is."""
    is_file = any(Path(name).expanduser().exists() for name in (source, source.rpartition(":")[0]) if name)
    return _whole_path(source) if is_file and not source.startswith((BUILTIN, "mcp:")) else source


def _whole_path(file: str) -> str:
    return str(Path(file).expanduser().absolute())
