"""What a hook knows of a call beyond its event: its tool, and where it would act."""

import os
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.messages.fields import text_at
from refraction.model.policy import Policy
from refraction.model.values import Json
from refraction.serving.hook.agents import AGENTS, Event

_SHELLS = {*(agent.shell for agent in AGENTS.values()), "exec", "exec_command", "shell", "shell_command"}
"""Codex's model knows its shell by the latter names, but no hook does."""
_OWN_TOOLS = {tool for agent in AGENTS.values() for tool in (agent.shell, *agent.file_tools)}
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
MCP_PREFIX = re.compile(r"mcp__.+?__|mcp_[^_]+_")


def catalog_of(event: Event, policy: Policy, given: Catalog | None) -> Catalog:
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


def _require_shell(event: Event, policy: Policy) -> None:
    """A rule on the shell under another name would never apply, and nothing would say so."""
    shell = event.agent.shell
    named = {*policy.tools, *chain(*policy.ordering, *(rule.tools for rule in policy.rules))}
    if event.tool == shell and shell not in named and (others := named & _SHELLS):
        raise OptionError(
            f"the policy names {' and '.join(sorted(others))}, but the hook of {event.agent.title} calls the shell "
            f"{shell}, with the argument `command`: add {shell} to the policy"
        )


def context_of(event: Event, policy: Policy, given: dict[str, Json]) -> dict[str, Json]:
    """What rules read as `context`. The given values win."""
    cwd = text_at(event.fields, "cwd") or str(Path.cwd())
    project = text_at(given, "project") or os.environ.get(event.agent.project_variable) or cwd
    context: dict[str, Json] = {"agent": event.agent.name, "project": project, "cwd": cwd}
    # A value in the context counts as one that the model was given, so these are there only for a rule's sake.
    if any(event.tool in rule.tools and "files" in rule.words for rule in policy.rules):
        context["files"] = [_relative(Path(cwd, Path(name).expanduser()), project) for name in _files(event)]
    return context | given


def _files(event: Event) -> list[str]:
    if event.tool == "apply_patch":
        patch = text_at(event.arguments, "command") or text_at(event.arguments, "input")
        return [name.strip() for name in _PATCHED.findall(patch)]
    return [*filter(None, (text_at(event.arguments, key) for key in ("file_path", "notebook_path")))]


def _relative(path: Path, project: str) -> str:
    """With links followed. It starts with `../` if it lies outside the project."""
    real = os.path.realpath(path)
    try:
        return Path(os.path.relpath(real, os.path.realpath(Path(project).expanduser()))).as_posix()
    except ValueError:  # on another drive
        return f"../{Path(real).as_posix()}"
