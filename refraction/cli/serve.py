"""The `serve` command."""

from typing import Annotated, Any

import typer

from refraction.cli.inputs import Mode, read_object
from refraction.errors import OptionError

app = typer.Typer()


def _option(name: str, metavar: str | None, text: str, **limits: Any) -> object:
    variable = f"REFRACTION_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", metavar=metavar, help=text, envvar=variable, **limits)


@app.command()
def serve(
    upstream: Annotated[str, _option("upstream", "URL", "The model server.")],
    host: Annotated[
        str, _option("host", "ADDRESS", "Where to listen. Beyond loopback it needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, _option("port", "PORT", "0 takes a free one.")] = 8766,
    token: Annotated[str | None, _option("token", "TEXT", "What clients must send, as their key or a header.")] = None,
    workers: Annotated[int, _option("workers", "N", "How many processes serve.", min=1, max=256)] = 1,
    mode: Annotated[
        Mode, _option("mode", None, "probe only observes, validate blocks, repair edits too.")
    ] = Mode.repair,
    retries: Annotated[int, _option("retries", "N", "How often a blocked reply goes back.", min=0, max=10)] = 2,
    policy: Annotated[str | None, _option("policy", "FILE", "The policy and its rules, as JSON or YAML.")] = None,
    check: Annotated[list[str] | None, _option("check", "MODULE:NAME", "A Python check of your own.")] = None,
    context: Annotated[str | None, _option("context", "FILE", "The rules' `context`. Changes count.")] = None,
    ledger: Annotated[str | None, _option("ledger", "URL", "A database for the calls that limits read.")] = None,
    audit: Annotated[str | None, _option("audit", "FILE", "Append each decision, as JSON Lines.")] = None,
    audit_values: Annotated[bool, _option("audit-values", None, "Keep argument values in that log.")] = False,
    timeout: Annotated[float, _option("timeout", "SECONDS", "How long the upstream may be silent.")] = 600,
    drain: Annotated[int, _option("drain", "SECONDS", "How long a shutdown waits for open requests.", min=1)] = 300,
    allow_host: Annotated[list[str] | None, _option("allow-host", "NAME", "A name that clients may use.")] = None,
    allow_origin: Annotated[list[str] | None, _option("allow-origin", "ORIGIN", "A site that may call.")] = None,
    allow_route: Annotated[
        list[str] | None, _option("allow-route", "METHOD:/PATH", "A route that may pass unjudged under a policy.")
    ] = None,
    quiet: Annotated[bool, _option("quiet", None, "Write only warnings to standard error.")] = False,
) -> None:
    """Stand in front of a model server, and repair, retry or block the tool calls in its replies."""
    try:
        import brotli  # noqa: F401

        from refraction.serving.gateway import server
    except ImportError as error:
        advice = 'In a clone, run: pip install ".[gateway]"'
        raise OptionError(f'serve needs the extra "gateway" ({error}). {advice}') from None
    from refraction.serving.context_file import ContextFile
    from refraction.serving.gateway.settings import Settings
    from refraction.serving.gateway.side_routes import checked_route

    if policy == "-":
        raise OptionError("--policy needs a file, since each worker reads it")
    if audit_values and audit is None:
        raise OptionError("--audit-values needs --audit")
    if not 0 < timeout <= 86_400:
        raise OptionError("--timeout must be above 0, and at most 86400")
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise OptionError("the token must be ASCII, with no spaces")
    settings = Settings(
        upstream=upstream,
        mode=mode.value,
        policy=policy,
        checks=tuple(check or ()),
        context=ContextFile(context, read_object(context)),
        ledger=ledger,
        retries=retries,
        timeout=timeout,
        audit=audit,
        audit_values=audit_values,
        token=token,
        hosts=(host, *(allow_host or ())),
        origins=tuple(allow_origin or ()),
        routes=tuple(map(checked_route, allow_route or ())),
        quiet=quiet,
    )
    server.serve(settings, host, port, workers, drain)
