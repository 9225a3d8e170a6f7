"""The public surface as lines of text. After adding to it, run this file to record it."""

import importlib
import inspect
from pathlib import Path

import typer

from refraction.cli.app import app

RECORD = Path(__file__).with_name("surface.txt")
INTEGRATIONS = ("dspy", "langchain", "langgraph", "openai_agents", "openai_compatible", "pydantic_ai")
MODULES = (
    *("refraction", "refraction.runtime", "refraction.runtime.refine", "refraction.offline.datasets"),
    *(f"refraction.integrations.{name}" for name in INTEGRATIONS),
)
INTERNAL = {
    *("Attempt.candidate", "Attempt.remark", "AuditLog.of", "Catalog.index", "Policy.for_tool"),
    *("Strategy.passes", "Strategy.rules", "Strategy.schedule", "Strategy.stages"),
}
"""Other modules of ours use these, and the manual does not name them."""


def surface():
    return sorted({*_library(), *_commands(typer.main.get_command(app), "refraction")})


def _library():
    seen = set()
    for name in MODULES:
        module = importlib.import_module(name)
        for export in module.__all__:
            value = getattr(module, export)
            yield f"{name}.{export}"
            if value not in seen:
                seen.add(value)
                yield from _members(export, value) if inspect.isclass(value) else _parameters(export, value)


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("refraction")]
    fields = (field for base in ours for field in inspect.get_annotations(base) if field[0] != "_")
    yield from {f"{name}.{field}" for field in fields} - INTERNAL
    inherited = {member for base in kind.__mro__ if base not in ours for member in vars(base)}
    for base in ours:
        for member, value in vars(base).items():
            path, function = f"{name}.{member}", getattr(value, "__func__", value)
            if member == "__init__" and name not in ("Catalog", "Decision", "Execution"):  # only we build those
                yield from _parameters(name, function)
            elif member[0] != "_" and member not in inherited and path not in INTERNAL:
                yield path
                yield from _parameters(path, function) if inspect.isfunction(function) else ()


def _parameters(name, function):
    """A line a parameter, so that a new optional one adds a line and changes none."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for place, one in enumerate(parameters):
        position = "keyword" if one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) else place
        yield f"{name}({position}: {one.name})"
    required = [one.name for one in parameters if one.default is one.empty and "VAR" not in one.kind.name]
    yield f"{name} requires {', '.join(required) or 'nothing'}"


def _commands(command, path):
    yield from (f"$ {path} {option}" for parameter in command.params for option in parameter.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
