"""Each coding agent's side of a hook: its events, answers and settings, and the tool and context of a call."""

import glob
import io
import json
import os
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from refraction.catalog import Catalog
from refraction.errors import FileError, OptionError
from refraction.files.reading import as_file_errors
from refraction.messages.fields import as_object, text_at
from refraction.messages.transcripts import (
    Entry,
    Row,
    codex_parent,
    gap,
    gemini_result,
    parse_rows,
    read_transcript,
    result,
)
from refraction.model.policy import Policy
from refraction.model.values import Json

TIMEOUT = 60
"""The seconds that the settings give the hook. An agent runs the call if its hook takes longer."""
_MAX_FILES = 50
"""Of one conversation, each of which goes on from the one before."""


class HookEvent(NamedTuple):
    """The JSON that an agent sends to its hook."""

    agent: "Agent"
    fields: dict[str, Json]

    @property
    def name(self) -> str:
        return text_at(self.fields, "hook_event_name")

    @property
    def is_before_call(self) -> bool:
        return self.name == self.agent.before

    @property
    def session(self) -> str:
        """The session's id, which its subagents share."""
        return text_at(self.fields, "session_id")

    @property
    def tool(self) -> str:
        return text_at(self.fields, "tool_name")

    @property
    def arguments(self) -> dict[str, Json]:
        """The call's arguments. The text of a tool that takes free text stands under `input`."""
        given = self.fields.get("tool_input")
        return given if isinstance(given, dict) else {} if given is None else {"input": given}

    @property
    def call_id(self) -> str | None:
        return text_at(self.fields, "tool_use_id") or None

    @property
    def call(self) -> dict[str, Json]:
        """The call as an assistant's message."""
        block = {"type": "tool_use", "id": self.call_id, "name": self.tool, "input": self.arguments}
        return {"role": "assistant", "content": [block]}

    @property
    def transcript(self) -> Path | None:
        return Path(path).expanduser() if (path := text_at(self.fields, "transcript_path")) else None


class Agent:
    """Claude Code. The other agents' hooks are modelled on its hook, so each overrides only what differs."""

    name = "claude-code"
    title = "Claude Code"
    settings_file = "~/.claude/settings.json, or a project's .claude/settings.json"
    before = "PreToolUse"
    after: tuple[str, ...] = ("PostToolUse", "PostToolUseFailure", "Stop")
    """The events at which results are known. The last one ends a turn."""
    can_ask = True
    """Whether its hook can make it ask the user."""
    gives_ids = True
    """Whether its events name each call by the id that it has in the transcript."""
    project_variable = "CLAUDE_PROJECT_DIR"
    shell = "Bash"
    file_tools: tuple[str, ...] = ("Read", "Write", "Edit", "MultiEdit", "NotebookEdit")
    script_tool = ""
    """The tool whose script makes the calls that the hook sees."""

    def entries(self, event: HookEvent) -> list[Entry]:
        """Read the conversation. A subagent's follows that of the agent which it works for."""
        rows = _rows(event.transcript)
        entries = read_transcript(rows)
        if event.transcript and (subagent := text_at(event.fields, "agent_id")):
            files = event.transcript.with_suffix("").rglob(f"agent-{glob.escape(Path(subagent).name)}.jsonl")
            entries += [gap(None, None), *read_transcript([*rows, *_rows(next(files, None))], subagent)]
        return entries

    def result(self, event: HookEvent) -> Entry | None:
        """The result in an event after a call, as an entry of a transcript."""
        if "error" in event.fields:
            return result(event.call_id, event.fields["error"], "error", None)
        response = event.fields.get("tool_response")
        return result(event.call_id, as_object(response).get("stdout", response), None, None)

    def deny(self, reason: str) -> dict[str, Json]:
        return self._decision("deny", reason)

    def ask(self, reason: str) -> dict[str, Json]:
        return self._decision("ask", reason)

    def handler(self, command: str, *, is_before_call: bool) -> dict[str, Json]:
        """The hook's entry in the agent's settings."""
        return {"type": "command", "command": command, "timeout": TIMEOUT} | (
            {"onFailure": "block"} if is_before_call else {}
        )

    def _decision(self, decision: str, reason: str) -> dict[str, Json]:
        answer = {"hookEventName": self.before, "permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": answer}


class Codex(Agent):
    name, title = "codex", "Codex"
    settings_file = "~/.codex/hooks.json, or a project's .codex/hooks.json. Then trust the hook with /hooks in Codex"
    after = ("PostToolUse", "Stop")
    can_ask = False  # it takes `ask` for a fault of the hook, and runs the call
    project_variable = ""
    file_tools = ("apply_patch",)
    script_tool = "exec"

    def entries(self, event: HookEvent) -> list[Entry]:
        """Read the rollout. That of a fork or a subagent continues another, in the folder of that one's day."""
        rows = _rows(path := event.transcript)
        for _ in range(_MAX_FILES):
            thread, size = codex_parent(rows[0]) if rows and rows[0] else ("", None)
            if not (thread and path and len(path.parents) > 3):
                break
            files = path.parents[3].glob(f"*/*/*/rollout-*-{glob.escape(Path(thread).name)}.jsonl")
            if not (earlier := _rows(next(files, None), size)):
                break
            rows = earlier + rows
        return read_transcript(rows)

    def result(self, event: HookEvent) -> Entry | None:
        """The event's result, except for the shell: only the rollout has a command's exit code."""
        return None if event.tool == self.shell else super().result(event)

    def handler(self, command: str, *, is_before_call: bool) -> dict[str, Json]:
        return {"type": "command", "command": command, "timeout": TIMEOUT}


class GeminiCli(Agent):
    name, title = "gemini-cli", "Gemini CLI"
    settings_file = "~/.gemini/settings.json, or a project's .gemini/settings.json"
    before, after = "BeforeTool", ("AfterTool", "AfterAgent")
    can_ask = False  # its manual has no `ask`, and with --prompt one would wait for ever
    gives_ids = False
    project_variable = "GEMINI_PROJECT_DIR"
    shell = "run_shell_command"
    file_tools = ("read_file", "write_file", "replace")

    def result(self, event: HookEvent) -> Entry | None:
        response = as_object(event.fields.get("tool_response"))
        content = response.get("llmContent")
        if isinstance(content, list) and len(content) == 1:
            content = text_at(content[0], "text") or content
        error = text_at(response, "error", "message")
        return gemini_result(event.call_id, {"error": error} if error else {"output": content}, None, None)

    def deny(self, reason: str) -> dict[str, Json]:
        return {"decision": "deny", "reason": reason}

    def handler(self, command: str, *, is_before_call: bool) -> dict[str, Json]:
        return {"type": "command", "name": "refraction", "command": command, "timeout": TIMEOUT * 1000}


AGENTS = {agent.name: agent for agent in (Agent(), Codex(), GeminiCli())}


def agent_named(name: str) -> Agent:
    for agent in AGENTS.values():
        if name.lower() in (agent.name, agent.name.partition("-")[0]):
            return agent
    raise OptionError(f"there is no agent {name!r}; the agents are {', '.join(AGENTS)}")


def read_event(text: str) -> HookEvent:
    """Parse an event, and tell which agent sent it. Raises `FileError`."""
    try:
        fields: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"standard input: is not the JSON of a hook's event ({error})") from None
    if not (name := text_at(as_object(fields), "hook_event_name")):
        raise FileError("standard input: is no event of a hook, since it has no `hook_event_name`")
    gemini = AGENTS["gemini-cli"]
    is_codex = "turn_id" in fields or Path(text_at(fields, "transcript_path")).name.startswith("rollout-")
    event = HookEvent(
        gemini if name in (gemini.before, *gemini.after) else AGENTS["codex" if is_codex else "claude-code"], fields
    )
    if event.tool and name not in (event.agent.before, *event.agent.after):
        raise FileError(f"standard input: the event is {name!r}, and a call is judged at {event.agent.before}")
    if event.is_before_call and not event.tool.strip():
        raise FileError(f"standard input: the event {name} has no `tool_name`")
    return event


def _rows(path: Path | None, size: int | None = None) -> list[Row | None]:
    """Read a transcript's rows. There are none if the agent has not written it yet, or keeps none."""
    if path is None:
        return []
    with as_file_errors(str(path), "read"):
        try:
            with path.open("rb", buffering=1 << 16) as file:
                return parse_rows(file if size is None else io.BytesIO(file.read(size)))
        except FileNotFoundError:
            return []


_SHELLS = {*(agent.shell for agent in AGENTS.values()), "exec", "exec_command", "shell", "shell_command"}
"""Codex's model knows its shell by the latter names, but no hook does."""
_OWN_TOOLS = {tool for agent in AGENTS.values() for tool in (agent.shell, *agent.file_tools)}
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
MCP_PREFIX = re.compile(r"mcp__.+?__|mcp_[^_]+_")


def catalog_of(event: HookEvent, policy: Policy, given: Catalog | None) -> Catalog:
    """The called tool, which takes any arguments unless the `given` catalog has it.

    A policy's name that nearly fits is taken for a slip, and blocks the call. So the agents' own tools that a rule
    names are added, or Gemini CLI's `write_file` would block an MCP server's tool of that name in Claude Code.
    """
    _require_shell(event, policy)
    own = {event.agent.shell, *event.agent.file_tools}
    shared = {name for rule in policy.rules if own.intersection(rule.tools) for name in rule.tools} & _OWN_TOOLS
    # No argument is known to be optional, so the word "null" is not taken for one that was meant to be left out.
    schema = {"type": "object", "additionalProperties": True, "required": [*event.arguments]}
    tools = [*Catalog.load({"tools": [{"name": name, "parameters": schema} for name in sorted({event.tool, *shared})]})]
    if given and (known := given.get(event.tool) or given.get(MCP_PREFIX.sub("", event.tool, 1))):
        tools.append(replace(known, name=event.tool, namespace=None))
    return Catalog(tools)


def _require_shell(event: HookEvent, policy: Policy) -> None:
    """Refuse a policy that has the shell only under another agent's name, since its rules would never apply."""
    shell = event.agent.shell
    named = {*policy.tools, *chain(*policy.ordering, *(rule.tools for rule in policy.rules))}
    if event.tool == shell and shell not in named and (others := named & _SHELLS):
        raise OptionError(
            f"the policy names {' and '.join(sorted(others))}, but the hook of {event.agent.title} calls the shell "
            f"{shell}, with the argument `command`: add {shell} to the policy"
        )


def context_of(event: HookEvent, policy: Policy, given: dict[str, Json]) -> dict[str, Json]:
    """What rules read as `context`. The `given` values win over the event's."""
    cwd = text_at(event.fields, "cwd") or str(Path.cwd())
    project = text_at(given, "project") or os.environ.get(event.agent.project_variable) or cwd
    context: dict[str, Json] = {"agent": event.agent.name, "project": project, "cwd": cwd}
    # A value in the context counts as one that the model was given, so these are there only for a rule's sake.
    if any(event.tool in rule.tools and "files" in rule.words for rule in policy.rules):
        context["files"] = [_relative(Path(cwd, Path(name).expanduser()), project) for name in _files(event)]
    return context | given


def _files(event: HookEvent) -> list[str]:
    if event.tool == "apply_patch":
        patch = text_at(event.arguments, "command") or text_at(event.arguments, "input")
        return [name.strip() for name in _PATCHED.findall(patch)]
    return [*filter(None, (text_at(event.arguments, key) for key in ("file_path", "notebook_path")))]


def _relative(path: Path, project: str) -> str:
    """The path relative to the project, with links followed. It starts with `../` if it lies outside."""
    real = os.path.realpath(path)
    try:
        return Path(os.path.relpath(real, os.path.realpath(Path(project).expanduser()))).as_posix()
    except ValueError:  # on another drive
        return f"../{Path(real).as_posix()}"
