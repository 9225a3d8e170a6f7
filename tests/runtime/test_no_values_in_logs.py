"""A secret is planted in every place of a call and every exception, and no log, row, span or metric may hold it."""

import io
import json
import logging
import random
import string
import subprocess
import sys
import warnings
from contextlib import suppress
from itertools import cycle

import pytest

from refraction import Catalog, Guard, Policy
from refraction.errors import FileError
from refraction.runtime import execute
from refraction.runtime.refine import Refine
from refraction.serving.gateway.app import GatewaySettings
from tests.runtime.test_audit import traced
from tests.serving.gateway.clients import HTTP, body_of, tool
from tests.serving.gateway.conftest import _running
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import Raw, ScriptedUpstream

TOOLS = [tool("log_in", ["pin"], pin="string", tries="integer", extras="object"), tool("pay", pin="string")]
RULES = {"rules": [{"tools": ["pay"], "require": "int(args.pin) > 0"}]}


def secrets(seed):
    chance = random.Random(seed)

    def token(alphabet, length):
        return "".join(chance.choices(alphabet, k=length))

    mixed = string.ascii_letters + string.digits
    return [
        f"sk-proj-{token(mixed, 24)}",
        token(string.ascii_lowercase, 8),
        token(string.ascii_uppercase, 1) + token(mixed, 8),
        f"{token(string.ascii_lowercase, 6)}_{token(string.digits, 4)}",
        f"{token(string.ascii_lowercase, 5)}.{token(string.ascii_lowercase, 7)}",
        chance.choice(["swordfish", "hunter2", "correct_horse_battery", "AliceSmith"]),
    ]


def calls_with(secret):
    return [
        Call("log_in", {"pin": secret}),
        Call("pay", {"pin": secret}),
        Call("log_inn", {"pn": secret, "tries": secret}),
        Call("log_in", {secret: "1234"}),
        Call("log_in", {"pin": "1", secret: True, f"pin_{secret}": 1}),
        Call("log_in", {"pin": "1", "extras": {secret: {secret: [secret]}}}),
        Call("log_in", f'{{"pin": {secret}'),
        Call("log_in", f'{{"{secret}": 1, "{secret}": 2}}'),
        Call(secret, {"pin": "1"}),
        Call(f"{secret}.log_in", {"pin": "1"}),
        Call("log_in", {"pin": "1"}, secret),
        Call("log_in", {"pin": secret}, f"call_{secret}"),
    ]


def replies_with(secret):
    label = secret.replace("-", "_").replace(".", "_")
    return [
        *(WIRES["chat"].whole(says(call)) for call in calls_with(secret)),
        f'{label} = log_in(pin="1")\npay(pin="${label}.{label}$")',
        f'{label} = log_in(pin="1")\npay(pin="${label}x.pin$")',
        f'var1 = log_in(pin="1")\npay(pin="$var2.{label}$")',
        f'log_in("{secret}", {label}=1',
    ]


def raisers(secret):
    def plain(*_, **__):
        raise ValueError(secret)

    def chained(*_, **__):
        try:
            {}[secret]
        except KeyError as error:
            error.add_note(secret)
            raise RuntimeError from error

    def grouped(*_, **__):
        raise ExceptionGroup(secret, [OSError(2, secret, secret)])

    def of_a_file(*_, **__):
        raise FileError(secret)

    return [plain, chained, grouped, of_a_file]


@pytest.fixture(params=range(3))
def planted(request, caplog):
    """The secrets, and a search of the log, the warnings and the given texts for them."""
    caplog.set_level(logging.DEBUG, "refraction")
    made = secrets(request.param)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")

        def found_in(*texts):
            records = [repr(vars(record)) for record in caplog.records]
            lines = "\n".join([caplog.text, *records, *map(str, warned), *texts]).splitlines()
            forms = [form for one in made for form in (one, one.replace("-", "_").replace(".", "_"))]
            return [line for line in lines if any(form in line for form in forms)]

        yield made, found_in


@pytest.mark.parametrize("mode", ["probe", "validate", "repair"])
def test_the_guard(planted, mode):
    (made, found_in), audit, (tracer, spans) = planted, io.StringIO(), traced()
    options = {"mode": mode, "audit": audit, "tracer": tracer}
    for secret in made:
        guards = [Guard(TOOLS, policy=Policy(**RULES), on_question=lambda _: True, **options), Guard(TOOLS, **options)]
        for raiser in raisers(secret):
            guards += [Guard(TOOLS, policy=Policy(checks=[raiser]), **options)]
            guards += [Guard(TOOLS, on_question=raiser, **options)]
        for number, reply in enumerate(replies_with(secret)):
            for guard in guards:
                with suppress(ValueError, RuntimeError, ExceptionGroup, FileError):  # a callback's own is its caller's
                    guard.check(reply, conversation=number)
    assert audit.getvalue()
    assert found_in(audit.getvalue(), *(span.to_json() for span in spans.get_finished_spans())) == []


def test_a_fault_is_logged_with_its_type_and_place(caplog):
    Guard(TOOLS, policy=Policy(checks=[raisers("x")[1]])).check('log_in(pin="1")')
    assert all(f"{kind} at {__file__}:" in caplog.text for kind in ("RuntimeError", "KeyError"))
    assert "in chained" in caplog.text


def test_the_executor_and_refine(planted, caplog):
    (made, found_in), audit = planted, io.StringIO()
    plan = 'a = log_in(pin="1")\nb = pay(pin="$a.pin$")'
    for secret in made:
        for raiser in raisers(secret):

            def check(call, secret=secret, raiser=raiser):
                return raiser() if call.arguments["pin"] == secret else None

            tools = {"log_in": lambda pin, secret=secret: {"pin": secret}, "pay": raiser}
            for policy in (Policy(), Policy(checks=[check])):
                execute(Guard(TOOLS, policy=policy, audit=audit).check(plan), tools)
            write = lambda feedback=None, secret=secret: f'log_in(pin="{secret}", tries="{secret}")'  # noqa: E731
            for module, options in ((raiser, {}), (write, {"critic": raiser}), (write, {"reward_fn": raiser})):
                with suppress(Exception):
                    Refine(module, 2, catalog=Catalog.load(TOOLS), audit=audit, **options)()
    assert all(line in caplog.text for line in ("could not be checked", "the critic raised", "attempt 1"))
    assert found_in(audit.getvalue()) == []


@pytest.mark.parametrize("mode", ["probe", "repair"])
def test_the_gateway(planted, tmp_path, mode):
    (made, found_in), upstream, audit = planted, ScriptedUpstream(), tmp_path / "audit"
    (policy := tmp_path / "policy.json").write_text(json.dumps(RULES))
    settings = GatewaySettings(upstream=upstream.url, mode=mode, policy=str(policy), audit=str(audit), retries=0)
    with _running(settings) as url:
        for secret, (api, wire) in zip(made, cycle(WIRES.items())):
            free_text = {"output": [{"type": "custom_tool_call", "name": secret, "input": secret, "call_id": secret}]}
            torn = Raw(f"{secret}\r\n".encode(), 200, {"transfer-encoding": "chunked"})
            for answer in (*map(says, calls_with(secret)), Raw(json.dumps(free_text).encode()), torn):
                for tools in (TOOLS, []):
                    upstream.play(answer)
                    HTTP.post(url + wire.path, json=body_of(api, tools))
        metrics = HTTP.get(f"{url}/metrics").text
    upstream.shutdown()
    upstream.socket.close()
    assert found_in(audit.read_text(), metrics) == []


SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    answer = {"result": {"tools": TOOLS}} if request["method"] == "tools/list" else {"error": request["params"]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def test_the_proxy(planted, tmp_path):
    (made, found_in), audit = planted, tmp_path / "audit"
    listed = [{"name": spec["name"], "inputSchema": spec["parameters"]} for spec in TOOLS]
    server = [sys.executable, "-c", SERVER.replace("TOOLS", repr(listed))]
    command = [sys.executable, "-m", "refraction", "mcp", "--audit", str(audit), "--", *server]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as proxy:
        for call in (call for secret in made for call in calls_with(secret)):
            params = {"name": call.name, "arguments": call.arguments}
            request = {"jsonrpc": "2.0", "id": call.id, "method": "tools/call", "params": params}
            print(json.dumps(request), file=proxy.stdin, flush=True)
            proxy.stdout.readline()
        log = proxy.communicate()[1]
    assert "blocked" in log
    assert found_in(log, audit.read_text()) == []
