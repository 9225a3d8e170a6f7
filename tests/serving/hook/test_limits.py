"""Limits hold across the hook's processes, whatever the transcript has by then."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from refraction.cli.app import app

TOOLS = ["mcp__bank__pay", "mcp_bank_pay"]
TOTAL = f"sum(calls.filter(c, c.tool in {TOOLS} && !c.failed).map(c, c.args.amount)) + args.amount <= 100"
LIMIT = {"tools": TOOLS, "require": TOTAL, "message": "Over 100."}


@pytest.fixture
def per_user(tmp_path):
    return {"rules": [LIMIT | {"per": "'me'"}]}, "--ledger", f"sqlite:///{tmp_path / 'ledger.db'}"


def pay(agent, amount, result="Paid.", **options):
    return agent.call(agent.pay, {"amount": amount}, result, **options).decision


def test_each_call_counts_once_and_a_refused_one_not_at_all(agent):
    agent.use({"rules": [LIMIT]})
    assert pay(agent, 90, "404 Not Found", is_error=True) is None
    assert [pay(agent, amount) for amount in (40, 70, 30, 30, 1)] == [None, "deny", None, None, "deny"]


def test_calls_from_before_the_hook_count(agent):
    pay(agent, 80)
    assert [pay(agent.use({"rules": [LIMIT]}), amount) for amount in (21, 20)] == ["deny", None]


def test_the_calls_of_one_reply_count_as_they_are_judged(agent):
    calls = [(f"id_{amount}", agent.pay, {"amount": amount}) for amount in (50, 60, 40)]
    agent.use({"rules": [LIMIT]}).propose(*calls)
    answers = [agent.ask(tool, arguments, call_id) for call_id, tool, arguments in calls]
    assert [answer.decision for answer in answers] == [None, "deny", None]
    for (call_id, *_), answer in zip(calls, answers, strict=True):
        agent.finish(
            call_id, agent.lead + answer.reason if answer.decision else "Paid.", is_error=bool(answer.decision)
        )
    assert [pay(agent, amount) for amount in (11, 10)] == ["deny", None]


def test_hooks_that_run_at_once_share_the_limit(codex):
    command = [sys.executable, "-m", "refraction", "hook", *codex.use({"rules": [LIMIT]}).options]
    hooks = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    for number, hook in enumerate(hooks):
        event = codex.event("PreToolUse", tool_name=codex.pay, tool_input={"amount": 45}, tool_use_id=f"exec-{number}")
        with hook.stdin:
            hook.stdin.write(json.dumps(event))
    answers = []
    for hook in hooks:
        with hook:
            answers.append(hook.stdout.read())
    assert sorted(map(bool, answers)) == [False, False, True] and "Over 100." in max(answers)


def test_a_call_that_the_transcript_words_in_another_way_counts_once(claude):
    claude.use(
        {"rules": [{"tools": ["Write"], "require": "size(calls.filter(c, c.tool == 'Write' && !c.failed)) < 2"}]}
    )
    claude.propose(("first", "Write", {"file_path": "a"}))
    claude.ask("Write", {"file_path": "/project/a"}, "first")
    claude.finish("first", "Written.")
    assert [claude.call("Write", {"file_path": name}).decision for name in "bc"] == [None, "deny"]


def test_an_id_that_comes_again_is_another_call(claude):
    claude.use({"rules": [LIMIT]})
    assert [claude.ask(claude.pay, {"amount": amount}, "same").decision for amount in (60, 50)] == [None, "deny"]


def test_a_call_that_is_put_to_the_user_is_reserved_until_the_transcript_shows_a_refusal(claude):
    claude.use({"rules": [LIMIT, {"tools": [claude.pay], "require": "args.amount < 80", "otherwise": "ask"}]})
    claude.propose(("big", claude.pay, {"amount": 90}))
    assert claude.ask(claude.pay, {"amount": 90}, "big").decision == "ask"
    assert claude.ask(claude.pay, {"amount": 20}).decision == "deny"
    claude.finish("big", "The user doesn't want to proceed with this tool use.", is_error=True)
    assert pay(claude, 20) is None


def test_the_end_of_a_turn_gives_other_sessions_what_was_not_used(agent, per_user):
    other = type(agent)(agent.folder).use(*per_user)
    pay(agent.use(*per_user), 90, "404 Not Found", is_error=True)
    agent.run("ls")
    assert pay(other, 20) == "deny"
    assert agent.send(agent.end).code == 0
    assert pay(other, 20) is None


def test_the_event_after_a_call_settles_it_once(agent, per_user):
    call = {"tool_name": agent.pay, "tool_input": {"amount": 60}, "tool_use_id": "first"}
    agent.use(*per_user).propose(("first", agent.pay, {"amount": 60}))
    agent.send(agent.before, **call)
    unknown = ["ledger", "list", "--json", *per_user[1:]]
    assert len(json.loads(CliRunner().invoke(app, unknown).stdout)) == 1
    agent.send(agent.after, **call, tool_response={"llmContent": "Paid."})
    assert json.loads(CliRunner().invoke(app, unknown).stdout) == []
    agent.finish("first", "Paid.")
    agent.send(agent.end)
    assert [pay(agent, amount) for amount in (41, 40)] == ["deny", None]


def test_a_limit_per_key_needs_a_named_ledger_and_one_out_of_reach_denies_only_its_calls(claude, per_user, tmp_path):
    assert "--ledger" in claude.use(per_user[0]).run("ls").reason
    claude.use(per_user[0], "--ledger", f"sqlite:///{tmp_path}/absent/ledger.db")
    assert (pay(claude, 1), claude.run("ls").decision) == ("deny", None)


def test_only_a_policy_with_limits_is_given_the_later_events(claude, per_user):
    claude.use(*per_user)
    printed = CliRunner().invoke(app, ["hook", "--print", "claude", *claude.options])
    assert [*json.loads(printed.stdout)["hooks"]] == ["PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"]


def test_the_event_after_a_call_settles_that_call_and_no_other_that_waits(agent):
    calls = [(to, agent.pay, {"to": to, "amount": 60}) for to in ("Bo", "Cy")]
    agent.use({"rules": [LIMIT]}).propose(*calls)
    passed, denied = (agent.ask(tool, arguments, call_id) for call_id, tool, arguments in reversed(calls))
    assert (passed.decision, denied.decision) == (None, "deny")
    response = {"llmContent": "Paid."}
    agent.send(agent.after, tool_name=agent.pay, tool_input=calls[1][2], tool_use_id="Cy", tool_response=response)
    agent.finish("Bo", agent.lead + denied.reason, is_error=True)
    agent.finish("Cy", "Paid.")
    assert [pay(agent, amount) for amount in (41, 40)] == ["deny", None]
