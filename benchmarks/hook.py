"""Time `refraction hook` and `refraction check`, each as a ratio to `python -c "import pydantic.main"` in one run.

The hook gets a transcript of 5 MB in each agent's form, of 1,000 calls. Bytecode is cached, as after an install.
"""

import json
import os
import random
import resource
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from pathlib import Path

CALLS, BYTES, ROUNDS = 1000, 5_000_000, 9
COMMAND = str(Path(sysconfig.get_path("scripts"), "refraction"))
TIME = "2031-02-01T09:00:00.000Z"
SHELLS = ["Bash", "run_shell_command"]
RULE = {"tools": SHELLS, "require": "!args.command.contains('--force')", "message": "No forced pushes."}
LIMIT = {"tools": SHELLS, "require": f"size(calls.filter(c, c.tool in {SHELLS} && !c.failed)) < 5000"}


def claude_code(call_id, command, output):
    def row(role, block):
        message = {"role": role, "id": f"msg_{call_id}", "content": [block]}
        return {"type": role, "sessionId": "s", "uuid": str(uuid.uuid4()), "timestamp": TIME, "message": message}

    if call_id is None:
        return [row("user", {"type": "text", "text": command})]
    call = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
    return [row("assistant", call), row("user", {"type": "tool_result", "tool_use_id": call_id, "content": output})]


def codex(call_id, command, output):
    items = [
        {
            "type": "function_call",
            "call_id": call_id,
            "name": "exec_command",
            "arguments": json.dumps({"cmd": command}),
        },
        {"type": "function_call_output", "call_id": call_id, "output": output},
    ]
    prompt = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": command}]}
    return [{"timestamp": TIME, "type": "response_item", "payload": item} for item in (items if call_id else [prompt])]


def gemini_cli(call_id, command, output):
    row = {"id": str(uuid.uuid4()), "timestamp": TIME}
    if call_id is None:
        return [row | {"type": "user", "content": [{"text": command}]}]
    result = [{"functionResponse": {"id": call_id, "response": {"output": output}}}]
    call = {"id": call_id, "name": "run_shell_command", "args": {"command": command}, "result": result}
    return [row | {"type": "gemini", "content": "", "toolCalls": [call]}]


def transcript(folder, rows_of):
    rng, path = random.Random(0), Path(folder, f"{rows_of.__name__}.jsonl")
    words = [uuid.UUID(int=rng.getrandbits(128)).hex[: rng.randint(2, 9)] for _ in range(2000)]
    with path.open("w") as file:
        for number in range(CALLS):
            size = (BYTES * (number + 1) // CALLS - file.tell()) // 7
            output = "".join(word + rng.choice("       \n") for word in rng.choices(words, k=size))
            rows = rows_of(None, f"Look at part {number}.", "") if number % 50 == 0 else []
            rows += rows_of(f"call_{number}", f"cat src/part_{number}.py", output)
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)


def cases(folder):
    """By name, the command, its input, and whether it must print something."""
    for name, rule in (("rule", RULE), ("limit", LIMIT)):
        Path(folder, f"{name}.yaml").write_text("rules:\n  - " + json.dumps(rule))
    claude = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "transcript_path": transcript(folder, claude_code)}
    of_codex = claude | {"turn_id": "t", "transcript_path": transcript(folder, codex)}
    gemini = {
        "hook_event_name": "BeforeTool",
        "tool_name": SHELLS[1],
        "transcript_path": transcript(folder, gemini_cli),
    }

    def hook(event, command="git status", policy=f"{folder}/rule.yaml"):
        event = event | {"session_id": "s", "cwd": folder, "tool_input": {"command": command}}
        event |= {} if event["hook_event_name"] == "BeforeTool" else {"tool_use_id": "new"}
        return [COMMAND, "hook", "--policy", policy], json.dumps(event), "--force" in command

    tools = Path(folder, "tools.json")
    tools.write_text(json.dumps([{"name": "pay", "parameters": {"properties": {"amount": {"type": "number"}}}}]))
    return {
        "importing pydantic": ([sys.executable, "-c", "import pydantic.main"], "", False),
        "Claude Code, a rule": hook(claude),
        "Claude Code, a rule that denies": hook(claude, "git push --force"),
        "Codex, a rule": hook(of_codex),
        "Gemini CLI, a rule": hook(gemini),
        "Claude Code, builtin:coding": hook(claude, policy="builtin:coding"),
        "Claude Code, a limit that counts every call": hook(claude, policy=f"{folder}/limit.yaml"),
        "check, a call in text": ([COMMAND, "check", "-", "-c", str(tools)], "pay(amount=1)", True),
    }


def cpu_time(command, given, prints, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, input=given, env=environment, capture_output=True, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert bool(done.stdout) == prints, done
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "XDG_STATE_HOME": folder}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        jobs = cases(folder)
        rounds = [[cpu_time(*job, environment) for job in jobs.values()] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(jobs, best, strict=True):
        print(f"{name:45} {seconds * 1000:5.0f} ms {seconds / best[0]:5.1f}")


if __name__ == "__main__":
    main()
