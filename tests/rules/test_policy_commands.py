"""`refraction policy`, and the catalogs and checks that a command line can name."""

import json
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import jsonschema
import pytest
import yaml

from refraction import OptionError, Policy
from refraction.cli import main
from tests.history.shop import did

ROOT = Path(__file__).parent.parent.parent
TOOLS = """
from typing import Literal
from pydantic import BaseModel

print("A module may print as it loads.")

class Account(BaseModel):
    status: Literal["open", "frozen"]
    balance: float

def get_account(account_id: str) -> Account: ...
def pay(account_id: str, amount: float, kind: Literal["wire", "card"] = "card", memo: str | None = None): ...

TOOLS = [get_account, pay]

async def no_thirteen(call, context):
    return "Unlucky." if call.arguments.get("amount") == 13 else None

def no_fourteen(call):
    return call.arguments.get("amount") != 14

CHECKS = [no_thirteen, no_fourteen]
"""
POLICY = """
records:
  account: {lookup: get_account, key: account_id, max_age: 10m}
rules:
  - {name: open, tools: [pay], given: {account: args.account_id}, require: account.status == 'open'}
  - {name: large, tools: [pay*], require: args.amount <= context.limit, otherwise: ask, mode: probe}
  - name: daily
    tools: [pay]
    per: context.user
    within: 24h
    require: sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount <= 1000
    message: That is ${args.amount} too many.
  - {name: hours, tools: [pay], require: now.getHours() < 22}
"""
OPEN = {"call": "get_account(account_id='A1')", "result": {"status": "open"}}
PAID = {"call": {"tool": "pay", "args": {"account_id": "A1", "amount": 990}}, "result": "Sent."}


@pytest.fixture(autouse=True)
def bank(tmp_path, monkeypatch):
    (tmp_path / "bank_tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("bank_tools", None)


def run(*arguments, text=""):
    """In this process, for speed."""
    Path("given").write_text(text)
    words = ["refraction", *("given" if word == "-" else word for word in arguments)]
    out, error = StringIO(), StringIO()
    with patch("sys.argv", words), redirect_stdout(out), redirect_stderr(error), pytest.raises(SystemExit) as stop:
        main()
    return int(stop.value.code or 0), out.getvalue(), error.getvalue()


def case(expect, amount=20, history=(OPEN,), **more):
    usual = {"context": {"user": 1, "limit": 500}, "now": "2031-05-04T09:00:00"}
    return usual | {"call": f"pay(account_id='A1', amount={amount})", "expect": expect, "history": [*history], **more}


def with_tests(*tests):
    return json.dumps(yaml.safe_load(POLICY) | {"tests": tests})


def policy_test(*tests, options=()):
    return run("policy", "test", "-", *options, text=with_tests(*tests))


CASES = [
    case("allow"),
    case("block", history=[OPEN | {"result": {"status": "frozen"}}], by="open"),
    case("wait", history=[]),
    case("wait", history=[OPEN | {"ago": "11m"}]),
    case("allow", history=[OPEN | {"ago": "9m"}, {"assistant": "Go on?"}, {"user": "Yes."}]),
    case("ask", 600, by=["large"]),
    case("error", context={"user": 1}, by=["large"]),
    case("block", history=[PAID | {"ago": "23h"}, OPEN], by="daily", message="20 too many"),
    case("allow", history=[PAID | {"ago": "25h"}, OPEN]),
    case("block", history=[{"call": PAID["call"], "error": "timed out"}, OPEN]),
    case("allow", history=[{"call": PAID["call"], "error": "not found"}, OPEN]),
]


@pytest.mark.parametrize("options", [(), ("-c", "bank_tools:TOOLS")])
def test_tests_that_pass_and_the_rule_that_none_breaks(options):
    code, out, _ = policy_test(*CASES, options=options)
    assert (code, out.splitlines()[-2:]) == (0, ["11 passed, 0 failed.", "No test breaks: hours."]), out
    assert policy_test(*CASES, options=(*options, "--strict"))[0] == 1
    assert policy_test(*CASES, case("block", now="2031-05-04T20:00:00-02:00"), options=(*options, "--strict"))[0] == 0


@pytest.mark.parametrize(
    ("test", "told"),
    [
        (case("block"), "expected block, but got allow"),
        (case("allow", 600), "large: The policy's large asks"),
        (case("block", context={}), "expected block, but got error"),
        (case("block", 1001, by="open"), "not by open"),
        (case("block", 1001, message="frozen"), "no message holds 'frozen'"),
        (case("block", "'much'"), "got invalid"),
    ],
)
def test_a_test_that_fails_says_why(test, told):
    code, out, _ = policy_test(CASES[0], test, options=("-c", "bank_tools.py:TOOLS"))
    assert (code, "FAIL test 2" in out, told in out) == (1, True, True)
    report = json.loads(policy_test(CASES[0], test, options=("-c", "bank_tools:TOOLS", "--json"))[1])
    assert (report["failed"], [one["passed"] for one in report["tests"]]) == (1, [True, False])


@pytest.mark.parametrize(
    ("tests", "told"),
    [
        ([], "has no `tests`"),
        ([case("block", by="dayly")], "nearest is 'daily'"),
        ([case("allow", call="pay(amount=")], "is not one call"),
        ([case("allow", history=[{"call": "get_acount(account_id='A1')"}])], "no tool 'get_acount'"),
        ([case("allow", history=[{"user": "Hi.", "result": 1}])], "go with a call"),
        ([case("allow", now=2031)], "ISO 8601"),
    ],
)
def test_a_faulty_test_is_a_usage_error(tests, told):
    code, _, error = policy_test(*tests, options=("-c", "bank_tools:TOOLS"))
    assert (code, told in error) == (2, True), error


def test_checks_come_by_a_flag_and_never_from_a_file():
    assert policy_test(case("block", 13), case("block", 14), CASES[0], options=("--check", "bank_tools:CHECKS"))[0] == 0
    options = ("-", "-c", "bank_tools:TOOLS", "--check", "bank_tools:no_fourteen")
    assert [run("check", *options, text=f"pay(account_id='A1', amount={n})")[0] for n in (14, 15)] == [1, 0]
    with pytest.raises(OptionError, match="callable"):
        Policy(checks=["bank_tools:no_fourteen"])


def test_a_replay_goes_by_the_logs_time_and_takes_patterns_and_checks():
    def row(hour, *amounts):
        messages = [{"role": "user", "content": "Pay A1."}]
        for day, amount in amounts:
            asked, answered = did("pay", "Sent.", account_id="A1", amount=amount)
            messages += [asked | ({"time": f"2031-05-0{day}T{hour}:00:00Z"} if hour else {}), answered]
        return json.dumps({"messages": messages, "context": {"user": 1, "limit": 700}})

    rows = [row("09", (1, 600), (1, 601)), row("09", (1, 600), (3, 800)), row("23", (1, 5)), row("", (1, 14))]
    Path("log.jsonl").write_text("\n".join(rows))
    policy = json.dumps({"rules": yaml.safe_load(POLICY)["rules"][1:]})
    options = ("-c", "bank_tools:TOOLS", "--policy", "-", "--check", "bank_tools:no_fourteen", "--json")
    rules = json.loads(run("analyze", "log.jsonl", *options, text=policy)[1])["totals"]["policy"]["rules"]
    found = {one["name"]: (one["calls"], one["blocked"]["succeeded"], one["warned"]["succeeded"]) for one in rules}
    assert found == {"large": (6, 0, 1), "daily": (6, 4, 0), "hours": (6, 2, 0), "(your checks)": (None, 1, 0)}


def test_the_proxy_refuses_what_it_could_not_hold():
    by_turns = POLICY.replace("10m", "2")
    assert "sees no turns" in run("mcp", "--policy", "-", "server", text=by_turns)[2]
    assert "no async function" in run("mcp", "--check", "bank_tools:CHECKS", "server")[2]


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("bank_tool:TOOLS", "No module named 'bank_tool'"),
        ("bank_tools:TOOL", "bank_tools has no TOOL"),
        ("absent.py:TOOLS", "there is no file"),
        ("mcp:", "needs a URL or a command"),
        (f"mcp:{shlex.quote(sys.executable)} -c pass", "ended before it answered"),
    ],
)
def test_a_source_that_cannot_be_opened(source, told):
    code, _, error = run("catalog", "show", source)
    assert (code, told in error) == (2, True), error


SERVER = """
import socket, uvicorn, sys
from mcp.server import MCPServer
server = MCPServer("bank")
@server.tool()
def pay(amount: float) -> str: ...
if sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
"""


def test_a_catalog_from_an_mcp_server():
    def names(source):
        return [tool["name"] for tool in json.loads(run("catalog", "show", source, "--json")[1])["tools"]]

    Path("server.py").write_text(SERVER)
    with subprocess.Popen([sys.executable, "server.py", "http"], stdout=subprocess.PIPE, text=True) as running:
        try:
            assert names(f"mcp:{shlex.quote(sys.executable)} server.py") == ["pay"]
            assert names(f"mcp:http://127.0.0.1:{running.stdout.readline().strip()}/mcp") == ["pay"]
        finally:
            running.kill()


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ({"require": "now - timestamp(context.opened) > duration('60d')"}, "rule 1: duration('60d')"),
        ({"require": "args.amount <= '500'"}, 'error: rule 1 compares args.amount with "500"'),
        ({"require": "args.kind != 'wier'"}, 'warning: rule 1 compares args.kind with "wier", which is none'),
        ({"require": "!(account.status in ['frosen'])"}, "the nearest is 'frozen'"),
        ({"require": "!has(account.balanse)"}, "warning: rule 1 reads of the account the field 'balanse'"),
        ({"require": "calls.all(c, c.tool != 'pay' || !has(c.args.amont))"}, "error: rule 1 reads 'amont' of earlier"),
        ({"require": "'user' in origins.amont"}, "error: rule 1 reads the argument 'amont'"),
        ({"require": "context.usr == 1"}, "warning: rule 1 reads context.usr"),
        ({"per": "context.user"}, "warning: rule 1 has per"),
        ({"tools": "pya*"}, "error: rule 1 names the pattern"),
        ({"require": "size(args.memo) < 9"}, "note: rule 1 cannot be evaluated on a pay without memo"),
        ({"require": "calls.exists(c, c.tool == 'get_account')"}, "note: rule 1 counts calls that failed"),
        ({"given": {}}, "note: no rule is given the record account"),
    ],
)
def test_check_finds_what_shows_without_running(rule, told):
    sound = {"tools": "pay", "given": {"account": "args.account_id"}, "require": True}
    text = json.dumps(yaml.safe_load(POLICY) | {"rules": [sound | rule]})
    Path("context.json").write_text('{"user": 1}')
    code, out, _ = run("policy", "check", "-", "-c", "bank_tools:TOOLS", "--context", "context.json", text=text)
    assert (code, told in out) == (not told.startswith("note"), True), out


def test_check_finds_nothing_in_a_sound_policy():
    assert run("policy", "check", "-", "-c", "bank_tools:TOOLS", text=POLICY)[:2] == (
        0,
        "The policy fits the catalog.\n",
    )


def test_the_published_schema_is_the_models_and_judges_files_as_it_does():
    schema = json.loads(run("policy", "schema")[1])
    assert schema == json.loads((ROOT / "docs/policy.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    sound = json.loads(with_tests(*CASES)) | {"$schema": "policy.schema.json"}
    validator.validate(sound)
    assert run("policy", "check", "-", text=json.dumps(sound))[0] == 0
    for file in (ROOT / "catalogs/policies").iterdir():
        validator.validate(json.loads(json.dumps(yaml.safe_load(file.read_text()), default=str)))
    rule = {"tools": "pay", "require": True}
    for faulty in (
        {"rule": []},
        {"checks": ["os:system"]},
        {"rules": [{"tools": "pay"}]},
        {"rules": [rule | {"tools": []}]},
        {"rules": [rule | {"otherwise": "allow"}]},
        {"rules": [rule | {"per": "1", "within": "a day"}]},
        {"records": {"account": {"lookup": "get_account", "max_age": -1}}},
    ):
        assert not validator.is_valid(faulty), faulty
        with pytest.raises(OptionError):
            Policy(**faulty)
