"""What the hook answers before a call."""

import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from refraction.cli import hook
from refraction.cli.app import app
from refraction.serving.hook.judge import Hook

SHELLS = ["Bash", "run_shell_command"]
NO_FORCE = {"rules": [{"tools": SHELLS, "require": "!args.command.contains('--force')", "message": "No force."}]}
ASKS = {"rules": [{"tools": SHELLS, "require": "!args.command.contains('deploy')", "otherwise": "ask"}]}
PAY = {
    "name": "pay",
    "parameters": {"type": "object", "properties": {"to": {"type": "string"}, "amount": {"type": "integer"}}},
}


def test_a_forbidden_call_is_denied_and_a_sound_one_gets_no_word(agent):
    agent.use(NO_FORCE)
    denied, sound = agent.run("git push --force"), agent.run("git push")
    assert (denied.code, denied.decision) == (0, "deny") and "No force." in denied.reason
    assert (sound.code, sound.stdout, sound.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": "echo $HOME$ ${x} $var1.key$ {{a}} <your_name>"},
        {"file_path": "a.py", "content": 'END = "</tool_call>"\nx = "<function=f>"\n'},
        {"arguments": {"a": 1}},
        {"name": "other", "arguments": '{"a": 1,}'},
        {"input": "[1, 2"},
        {"a": None, "b": "null", "c": "", "d": 1e30},
        {},
        None,
        "free text",
    ],
)
def test_without_a_catalog_no_shape_is_judged(claude, arguments):
    answer = claude.use(NO_FORCE).ask("mcp__docs__write", arguments)
    assert (answer.decision, answer.reason) == (None, "")


@pytest.mark.parametrize("tools", [{}, {"mcp__bank__pay": {"mode": "repair"}}])
def test_a_call_that_passes_only_once_repaired_is_denied(claude, tmp_path, tools):
    (tmp_path / "tools.json").write_text(json.dumps([PAY]))
    claude.use({"tools": tools}, "--catalog", str(tmp_path / "tools.json"))
    for arguments in (
        {"to": "Bo", "amount": "40"},
        {"to": "Bo", "amonut": 40},
        {"arguments": {"to": "Bo", "amount": 40}},
    ):
        answer = claude.ask("mcp__bank__pay", arguments)
        assert answer.decision == "deny" and "amount" in answer.reason
    assert claude.ask("mcp__bank__pay", {"to": "Bo", "amount": 40}).decision is None
    assert claude.ask("Bash", {"command": "ls"}).decision is None


def test_a_made_up_id_is_denied_and_one_from_a_result_is_not(agent):
    agent.call("list_orders", {}, '[{"order_id": "ord_83k2f9a1"}]')
    assert "ord_55x1q7b3" in agent.call("cancel_order", {"order_id": "ord_55x1q7b3"}).reason
    assert agent.call("cancel_order", {"order_id": "ord_83k2f9a1"}).decision is None


def test_an_id_may_come_from_a_result_that_is_yet_to_be_written(claude):
    claude.call("list_orders", {}, '[{"order_id": "ord_83k2f9a1"}]')
    claude.propose(("late", "list_orders", {"page": 2}))
    assert claude.ask("cancel_order", {"order_id": "ord_55x1q7b3"}).decision is None


def test_a_command_may_fail_again_after_each_edit(agent):
    for number in range(6):
        assert agent.run("pytest", "Exit code 1\n1 failed", is_error=True).decision is None
        assert agent.run(f"sed -i s/{number}/x/ a.py").decision is None


def test_an_ordering_is_met_by_a_call_that_succeeded(agent):
    agent.use({"ordering": [["backup", "migrate"]]})
    agent.call("backup", {"to": "a"}, "The disk is full", is_error=True)
    assert "backup" in agent.call("migrate", {}).reason
    agent.call("backup", {"to": "b"})
    assert agent.call("migrate", {}).decision is None


def test_a_rule_reads_a_record_from_the_transcript(agent):
    rule = {"tools": ["refund"], "given": {"order": "args.order"}, "require": "order.paid", "message": "Unpaid."}
    agent.use(
        {"records": {"order": {"lookup": "get_order", "key": "order", "updated_by": ["refund"]}}, "rules": [rule]}
    )
    agent.say("Refund the orders 11 and 12.")
    assert "get_order(order=11)" in agent.call("refund", {"order": 11}).reason
    agent.call("get_order", {"order": 11}, '{"paid": true}')
    agent.call("get_order", {"order": 12}, '{"paid": false}')
    assert agent.call("refund", {"order": 11}).decision is None
    assert "Unpaid." in agent.call("refund", {"order": 12}).reason


def test_a_subagent_goes_on_from_what_its_parent_knows(claude):
    claude.use({"ordering": [["backup", "migrate"], ["lock", "migrate"]]}).call("backup", {})
    assert claude.ask("migrate", {}, agent_id="a1").decision == "deny"
    own = claude.transcript.with_suffix("") / "subagents" / "agent-a1.jsonl"
    own.parent.mkdir(parents=True)
    blocks = {"type": "tool_use", "id": "s", "name": "lock", "input": {}}, {"type": "tool_result", "tool_use_id": "s"}
    rows = (claude.row(role, [block]) for role, block in zip(("assistant", "user"), blocks, strict=True))
    own.write_text("".join(json.dumps(row | {"isSidechain": True, "agentId": "a1"}) + "\n" for row in rows))
    assert claude.ask("migrate", {}, agent_id="a1").decision is None


def test_a_fork_of_codex_goes_on_from_its_part_of_the_earlier_rollout(codex):
    codex.call("backup", {})
    size = codex.transcript.stat().st_size
    codex.call("lock", {})
    fork = type(codex)(codex.folder).use({"ordering": [["backup", "migrate"], ["lock", "drop"]]})
    about = {"history_base": {"thread_id": codex.id, "end_byte_offset": size}}
    fork.transcript.write_text(json.dumps({"type": "session_meta", "payload": about}) + "\n")
    assert [fork.ask(tool, {}).decision for tool in ("migrate", "drop")] == [None, "deny"]


@pytest.mark.parametrize("path", [None, "absent.jsonl"])
def test_rules_hold_without_a_transcript(agent, path):
    agent.use(NO_FORCE)
    answers = (agent.ask(agent.shell, {"command": text}, transcript_path=path) for text in ("ls", "rm --force a"))
    assert [answer.decision for answer in answers] == [None, "deny"]


def test_claude_code_is_made_to_ask(claude):
    answer = claude.use(ASKS).ask("Bash", {"command": "make deploy"})
    assert answer.decision == "ask" and "make deploy" in answer.reason
    claude.use({"rules": ASKS["rules"] + NO_FORCE["rules"]})
    assert claude.ask("Bash", {"command": "make deploy --force"}).decision == "deny"


@pytest.mark.parametrize("agent", ["codex", "gemini-cli"], indirect=True)
def test_where_a_hook_cannot_ask_the_user_approves_one_run_in_a_message(agent):
    limit = {
        "tools": ["pay"],
        "require": "!calls.exists(c, c.tool == 'pay')",
    }  # which is left out until there is a ledger
    held = agent.use({"rules": [limit, *ASKS["rules"]]}).run("make deploy")
    assert held.decision == "deny" and "cannot ask" in held.reason
    reply = re.search(r"approve \w{8}$", held.data["systemMessage"])[0]
    agent.run(f"echo {reply}", reply)
    assert agent.run("make deploy").decision == "deny"
    agent.say(f"Do not {reply}")
    assert agent.run("make deploy").decision == "deny"
    agent.say(reply)
    assert agent.run("make deploy ENV=live").decision == "deny"
    # Side by side, so that the transcript shows neither to the other.
    assert [agent.ask(agent.shell, {"command": "make deploy"}).decision for _ in range(2)] == [None, "deny"]


def test_probe_only_writes_the_log(agent, tmp_path):
    agent.use({"rules": ASKS["rules"] + NO_FORCE["rules"]}, "--mode", "probe", "--audit", str(tmp_path / "log"))
    assert [agent.run(command).stdout for command in ("git push --force", "make deploy")] == ["", ""]
    assert "broken-rule" in (tmp_path / "log").read_text()


def test_a_rule_on_the_shell_under_another_name_is_a_fault(codex):
    codex.use({"rules": [{"tools": ["exec_command"], "require": "args.cmd != 'ls'"}]})
    assert "add Bash" in codex.run("ls").reason
    assert codex.call("update_plan", {}).decision is None


@pytest.mark.parametrize(("named", "called"), [("bash", "Bash"), ("pay", "mcp__bank__pay")])
def test_a_rule_that_nearly_names_the_tool_denies_it(claude, named, called):
    claude.use({"rules": [{"tools": [named], "require": "true"}]})
    assert claude.ask(called, {"command": "ls"}).decision == "deny"


FAULTS = [
    (["--policy", "absent.yaml"], "absent.yaml"),
    (["--polcy", "a"], "--polcy"),
    (["--mode", "repair"], "probe and validate"),
    (["--catalog", "absent.json"], "absent.json"),
    (["--policy", "-"], "needs a file"),
    (["--policy", "builtin:codign"], "coding"),
]


@pytest.mark.parametrize(("options", "cause"), FAULTS)
def test_a_fault_denies_with_its_cause_but_never_blocks_a_later_event(agent, options, cause):
    agent.options = options
    answers = [agent.ask(agent.shell, {"command": "ls"}), agent.send(agent.after, tool_name="a"), agent.send(agent.end)]
    assert [answer.code for answer in answers] == [2, 1, 1]
    assert all(cause in answer.stderr for answer in answers)


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"hook_event_name": "PreToolUse"}', "[" * 100_000])
def test_what_is_no_event_is_denied(text):
    done = CliRunner().invoke(app, ["hook"], input=text)
    assert done.exit_code == 2 and "standard input" in done.stderr


def test_a_call_under_an_unknown_event_is_denied(claude):
    assert [claude.send("preToolUse", tool_name="Bash").code, claude.send("SessionStart").code] == [2, 0]


def test_a_transcript_that_cannot_be_read_denies(claude, tmp_path):
    assert str(tmp_path) in claude.ask("Bash", {"command": "ls"}, transcript_path=str(tmp_path)).stderr


def test_an_error_of_our_own_denies(claude, monkeypatch):
    monkeypatch.setattr(Hook, "answer", lambda *_: 1 / 0)
    answer = claude.ask("Bash", {"command": "ls"})
    assert answer.code == 2 and "ZeroDivisionError" in answer.stderr


def test_a_check_that_hangs_denies_before_the_agent_gives_up(claude):
    code = (
        "import time, refraction.cli as c, refraction.cli.hook as h\n"
        "h._DEADLINE, h.Hook.answer = 0.1, lambda *_: time.sleep(60)\nc.main()"
    )
    event = json.dumps(claude.event("PreToolUse", tool_name="Bash"))
    done = subprocess.run([sys.executable, "-c", code, "hook"], input=event, capture_output=True, text=True)
    assert done.returncode == 2 and "took over" in done.stderr
    assert hook._DEADLINE < hook.TIMEOUT


def test_the_printed_command_works_from_any_folder_and_denies_once_it_is_gone(agent, tmp_path, monkeypatch, request):
    (tmp_path / "my policy.json").write_text(json.dumps(NO_FORCE))
    root = request.config.rootpath
    monkeypatch.chdir(tmp_path)
    name = request.node.callspec.params["agent"]
    printed = CliRunner().invoke(app, ["hook", "--print", name, "--policy", "my policy.json"])
    ((event, (group,)),) = json.loads(printed.stdout)["hooks"].items()
    command, given = (
        group["hooks"][0]["command"],
        agent.event(event, tool_name=agent.shell, tool_input={"command": "--force"}),
    )
    options = {"shell": True, "input": json.dumps(given), "capture_output": True, "text": True, "cwd": root}
    assert "No force." in subprocess.run(command, **options).stdout
    assert subprocess.run(f"/absent{command}", **options).returncode == 2


def test_a_check_of_ones_own_may_print_or_exit(claude, tmp_path):
    code = "import sys\ndef check(call):\n print('Hm')\n return 'Not today.' if call.arguments else sys.exit()\n"
    (tmp_path / "own_hook_check.py").write_text(code)
    claude.use({}, "--check", f"{tmp_path / 'own_hook_check.py'}:check")
    assert "Not today." in claude.ask("Bash", {"command": "ls"}).data["hookSpecificOutput"]["permissionDecisionReason"]
    assert claude.ask("Bash", {}).decision == "deny"


def test_a_text_that_looks_leaked_can_be_sent_again(claude):
    arguments = {"file_path": "a.txt", "content": "Hello\n</tool_call>"}
    assert [claude.call("Write", arguments).decision for _ in range(2)] == ["deny", None]
