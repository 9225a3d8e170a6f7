"""The commands that stand in front of a server: `serve` before a model's, and `mcp` before an MCP server."""

import inspect
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refraction.cli.inputs import CheckOption, ContextOption, ModeChoice, PolicyOption, read_object, read_policy
from refraction.errors import OptionError

if TYPE_CHECKING:
    from refraction.serving.mcp.remote import Endpoint

app = typer.Typer()
_HOST, _PORT = "127.0.0.1", 8765
_URL_PANEL = "With --url"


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
        ModeChoice, _option("mode", None, "probe only observes, validate blocks, repair edits too.")
    ] = ModeChoice.repair,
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
    try:
        import brotli  # noqa: F401

        from refraction.serving.gateway import app as gateway
    except ImportError as error:
        advice = 'In a clone, run: pip install ".[gateway]"'
        raise OptionError(f'serve needs the extra "gateway" ({error}). {advice}') from None
    from refraction.serving.context import ContextFile
    from refraction.serving.gateway.app import GatewaySettings
    from refraction.serving.gateway.route import checked_route

    if policy == "-":
        raise OptionError("--policy needs a file, since each worker reads it")
    if audit_values and audit is None:
        raise OptionError("--audit-values needs --audit")
    if not 0 < timeout <= 86_400:
        raise OptionError("--timeout must be above 0, and at most 86400")
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise OptionError("the token must be ASCII, with no spaces")
    settings = GatewaySettings(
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
    gateway.serve(settings, host, port, workers, drain)


def _for_url(name: str, metavar: str | None, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=_URL_PANEL, show_default=False)


# Options end at the server's command, so that its own are never taken for ours.
@app.command(context_settings={"allow_interspersed_args": False})
def mcp(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="A server to start, on stdio.")
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A server on streamable HTTP.")] = None,
    mode: Annotated[
        ModeChoice, typer.Option(help="probe only observes, validate blocks a faulty call, repair edits it if it can.")
    ] = ModeChoice.repair,
    policy: PolicyOption = None,
    checks: CheckOption = None,
    context: ContextOption = None,
    ledger: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="REFRACTION_LEDGER", help="A database for the calls that limits read."),
    ] = None,
    defensive: Annotated[bool, typer.Option("--defensive", help="Make only the edits that have one reading.")] = False,
    drop_unknown: Annotated[
        bool, typer.Option("--drop-unknown", help="Drop an argument that the tool does not take.")
    ] = False,
    audit: Annotated[str | None, typer.Option(metavar="FILE", help="Append each decision, as JSON Lines.")] = None,
    audit_values: Annotated[bool, typer.Option("--audit-values", help="Keep argument values in that log.")] = False,
    max_repeats: Annotated[
        int, typer.Option(min=1, metavar="N", help="Tell the model to stop once the same call was blocked this often.")
    ] = 3,
    list_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a call waits for the server to list its tools.")
    ] = 30,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Write only warnings to standard error.")] = False,
    stdio: Annotated[bool, _for_url("--stdio", None, "Serve the host on stdio, and do not listen.")] = False,
    host: Annotated[str | None, _for_url("--host", "ADDRESS", f"Where to listen. {_HOST} by default.")] = None,
    port: Annotated[int | None, _for_url("--port", "PORT", f"{_PORT} by default. 0 takes a free one.")] = None,
    header: Annotated[list[str] | None, _for_url("--header", "'NAME: VALUE'", "Send this to the server.")] = None,
    header_env: Annotated[
        list[str] | None, _for_url("--header-env", "NAME=VARIABLE", "The same, with the value from the environment.")
    ] = None,
    allow_host: Annotated[list[str] | None, _for_url("--allow-host", "NAME", "A name that hosts may use.")] = None,
    allow_origin: Annotated[list[str] | None, _for_url("--allow-origin", "ORIGIN", "A site that may call.")] = None,
) -> None:
    from refraction.runtime import AuditLog, Guard
    from refraction.serving.context import ContextFile, open_to_objections
    from refraction.serving.logs import log_to_stderr
    from refraction.serving.mcp.exchange import CallJudge

    if bool(command) == (url is not None):
        raise OptionError("give one server: `refraction mcp -- COMMAND`, or `refraction mcp --url URL`")
    if command:
        _refuse("needs --url", header=header, header_env=header_env)
    if command or stdio:
        _refuse("is for --url without --stdio", host=host, port=port, allow_host=allow_host, allow_origin=allow_origin)
        if "-" in (policy, context):
            raise OptionError(
                f"--{'policy' if policy == '-' else 'context'} needs a file, since standard input carries the protocol"
            )
        if audit in ("-", "/dev/stdout"):
            raise OptionError("--audit needs a file, since standard output carries the protocol")
    if audit_values and audit is None:
        raise OptionError("--audit-values needs --audit")
    if not 0 < list_timeout <= 86_400:
        raise OptionError("--list-timeout must be above 0, and at most 86400")

    rules = read_policy(policy, checks, defensive=defensive, drop_unknown=drop_unknown)
    if any(map(inspect.iscoroutinefunction, rules.checks)):
        raise OptionError("--check takes no async function here, since the proxy awaits nothing")
    if counted := [name for name, record in rules.records.items() if isinstance(record.max_age, int)]:
        raise OptionError(f"the proxy sees no turns of the user, so give the record {counted[0]} a max_age such as 5m")
    guard = Guard(
        mode=mode.value,
        policy=open_to_objections(rules) if context and rules.rules else rules,
        audit=None if audit is None else AuditLog(audit, values=audit_values),
        max_repeats=max_repeats,
        ledger=ledger,
    )
    judge = CallJudge(guard, ContextFile(context, read_object(context)), has_ledger=ledger is not None)
    log_to_stderr(quiet=quiet)
    if url is None or stdio:
        from refraction.serving.mcp.stdio import Child, Relay, Server

        server: Server
        if url is None:
            server = Child(command or [])
        else:
            upstream = _upstream(url, header, header_env)
            from refraction.serving.mcp.remote import Bridge

            server = Bridge(upstream)
        raise typer.Exit(Relay(server, judge, list_timeout).run())

    upstream = _upstream(url, header, header_env)
    from refraction.serving.http import Access
    from refraction.serving.mcp.reverse_proxy import listen

    host = host or _HOST
    access = Access([host, *(allow_host or ())], allow_origin or ())
    listen(host, _PORT if port is None else port, upstream, judge, access, list_timeout)


def _refuse(why: str, **options: object) -> None:
    for name, value in options.items():
        if value not in (None, []):
            raise OptionError(f"--{name.replace('_', '-')} {why}")


def _upstream(url: str, lines: list[str] | None, variables: list[str] | None) -> "Endpoint":
    try:
        import uvicorn  # noqa: F401

        from refraction.serving.mcp.remote import Endpoint
    except ImportError as error:
        raise OptionError(f'--url needs the extra "mcp" ({error}). In a clone, run: pip install ".[mcp]"') from None
    pairs = [_header(*line.partition(":"), "--header takes 'NAME: VALUE'") for line in lines or ()]
    for name, equals, variable in (entry.partition("=") for entry in variables or ()):
        if equals and not os.environ.get(variable):
            raise OptionError(f"--header-env: the variable for {name} is not set")
        pairs.append(_header(name, equals, os.environ.get(variable, ""), "--header-env takes NAME=VARIABLE"))
    return Endpoint(url, pairs)


def _header(name: str, separator: str, value: str, usage: str) -> tuple[bytes, bytes]:
    """Check and encode a header. An error never shows the value, which is often a secret."""
    from refraction.serving.mcp.remote import HEADER_NAME

    if not separator or not HEADER_NAME.fullmatch(name := name.strip()):
        raise OptionError(usage)
    if not (value := value.strip()).isprintable():
        raise OptionError(f"the value of the header {name} has a control character")
    return name.lower().encode(), value.encode()
