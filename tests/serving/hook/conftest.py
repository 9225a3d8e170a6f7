import json
import uuid
from itertools import count

import pytest
from typer.testing import CliRunner

from refraction.cli.app import app


class Answer:
    def __init__(self, done):
        self.code, self.stdout, self.stderr = done.exit_code, done.stdout, done.stderr
        self.data = json.loads(done.stdout or "{}")
        inner = self.data.get("hookSpecificOutput", {})
        self.decision = "deny" if self.code == 2 else inner.get("permissionDecision") or self.data.get("decision")
        self.reason = inner.get("permissionDecisionReason") or self.data.get("reason") or done.stderr


class Session:
    """Writes a transcript and sends events as Claude Code does."""

    shell, pay, before, after, end = "Bash", "mcp__bank__pay", "PreToolUse", "PostToolUse", "Stop"
    file, lead = "session.jsonl", "PreToolUse:Bash hook error: "

    def __init__(self, folder):
        self.id, self.folder, self.numbers, self.options = str(uuid.uuid4()), folder, count(1), []
        self.project = folder / "project"
        self.project.mkdir(exist_ok=True)
        self.transcript = folder / "sessions" / "2031" / "02" / "01" / self.file.replace("session", self.id)
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        self.say("Go on with the work.")

    def use(self, policy, *options):
        if isinstance(policy, dict):
            (self.folder / "policy.json").write_text(json.dumps(policy))
            policy = str(self.folder / "policy.json")
        self.options = ["--policy", policy, *options]
        return self

    def write(self, *rows):
        with self.transcript.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def event(self, name, **fields):
        base = {"session_id": self.id, "transcript_path": str(self.transcript), "cwd": str(self.project)}
        return base | {"hook_event_name": name} | fields

    def send(self, name, **fields):
        done = CliRunner().invoke(app, ["hook", *self.options], input=json.dumps(self.event(name, **fields)))
        assert done.exception is None or isinstance(done.exception, SystemExit), done.exception
        return Answer(done)

    def ask(self, tool, arguments, call_id=None, **fields):
        call_id = call_id or f"call_{next(self.numbers)}"
        return self.send(self.before, tool_name=tool, tool_input=arguments, tool_use_id=call_id, **fields)

    def call(self, tool, arguments, result="ok", *, is_error=False):
        """One whole step: the model's call, the hook, and the result or the denial."""
        call_id = f"call_{next(self.numbers)}"
        self.propose((call_id, tool, arguments))
        answer = self.ask(tool, arguments, call_id)
        is_denied = answer.decision == "deny"
        self.finish(call_id, self.lead + answer.reason if is_denied else result, is_error=is_denied or is_error)
        return answer

    def run(self, command, result="ok", **options):
        return self.call(self.shell, {"command": command}, result, **options)

    def row(self, role, content):
        return {
            "type": role,
            "sessionId": self.id,
            "uuid": str(uuid.uuid4()),
            "message": {"role": role, "content": content},
        }

    def say(self, text):
        self.write(self.row("user", text))

    def propose(self, *calls):
        blocks = ({"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls)
        self.write(*(self.row("assistant", [block]) for block in blocks))

    def finish(self, call_id, text, *, is_error=False):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
        self.write(self.row("user", [block]))


class CodexSession(Session):
    file, lead = "rollout-2031-session.jsonl", "Command blocked by PreToolUse hook: "

    def event(self, name, **fields):
        return super().event(name, turn_id="turn", **fields)

    def item(self, **payload):
        self.write({"timestamp": "2031-02-01T09:00:00Z", "type": "response_item", "payload": payload})

    def say(self, text):
        self.item(type="message", role="user", content=[{"type": "input_text", "text": text}])

    def propose(self, *calls):
        for call_id, name, given in calls:
            name, given = ("exec_command", {"cmd": given["command"]}) if name == "Bash" else (name, given)
            self.item(type="function_call", call_id=call_id, name=name, arguments=json.dumps(given))

    def finish(self, call_id, text, *, is_error=False):
        is_marked = is_error and not text.startswith(self.lead)
        self.item(type="function_call_output", call_id=call_id, output=f"Error: {text}" if is_marked else text)


class GeminiSession(Session):
    shell, pay, before, after, end = "run_shell_command", "mcp_bank_pay", "BeforeTool", "AfterTool", "AfterAgent"
    lead = "Tool execution blocked: "

    def event(self, name, tool_use_id=None, **fields):
        return super().event(name, **fields)

    def message(self, kind, content, **fields):
        self.write(
            {"id": str(uuid.uuid4()), "timestamp": "2031-02-01T09:00:00Z", "type": kind, "content": content, **fields}
        )

    def say(self, text):
        self.message("user", [{"text": text}])

    def propose(self, *calls):
        self.message("gemini", "", toolCalls=[{"id": id, "name": name, "args": given} for id, name, given in calls])

    def finish(self, call_id, text, *, is_error=False):
        self.message(
            "user", [{"functionResponse": {"id": call_id, "response": {"error" if is_error else "output": text}}}]
        )


SESSIONS = {"claude-code": Session, "codex": CodexSession, "gemini-cli": GeminiSession}


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "REFRACTION_LEDGER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=SESSIONS)
def agent(request, tmp_path):
    return SESSIONS[request.param](tmp_path)


@pytest.fixture
def claude(tmp_path):
    return Session(tmp_path)


@pytest.fixture
def codex(tmp_path):
    return CodexSession(tmp_path)
