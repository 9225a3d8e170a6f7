"""What the install holds, and what a plain `refract` loads."""

import ast
import json
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PLAIN_USE = """
import json, sys
from refraction import refract

tools = [{"name": "get_weather", "parameters": {"type": "object", "properties": {"days": {"type": "integer"}}}}]
assert refract({"name": "get_wether", "arguments": {"days": "3"}}, tools).status == "repaired"
print(json.dumps(list(sys.modules)))
"""
VALID_PLAN = """
import sys
from refraction import Policy, execute, refract

tools = [{"name": name, "parameters": {"type": "object", "properties": {"id": {}}}} for name in ("find", "book")]
policy = Policy(ordering=[("find", "book")])
steps = [{"id": "a", "tool": "find", "args": {}}, {"id": "b", "tool": "book", "args": {}, "depends_on": ["a"]}]
assert refract(steps, tools, policy=policy).runnable
result = refract(["a = find()", 'book(id="$a$")'], tools, policy=policy, messages=[{"role": "user", "content": "Go."}])
assert result.status == "valid"
assert [one.status for one in execute(result, {"find": lambda: 1, "book": lambda id: id}).outcomes] == ["done"] * 2
assert "networkx" not in sys.modules
"""
UNNEEDED = (
    *("asyncio", "networkx", "rich", "typer", "yaml"),
    *("refraction.api.alternatives", "refraction.catalog.formats.openapi", "refraction.findings.made_up"),
    *("refraction.cli", "refraction.differ.view", "refraction.offline", "refraction.runtime", "refraction.serving"),
)


def test_a_plain_repair_loads_no_other_feature():
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", PLAIN_USE], cwd=ROOT))
    assert set(UNNEEDED) & set(loaded) == set()


def test_a_valid_plan_is_checked_and_run_without_networkx():
    subprocess.run([sys.executable, "-c", VALID_PLAN], cwd=ROOT, check=True)


def test_the_core_imports_only_what_the_plain_install_has():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    installed = {canonicalize_name(Requirement(line).name) for line in required}
    known = {
        module for module, names in packages_distributions().items() if installed & {*map(canonicalize_name, names)}
    }
    with_extras = {"cli", "integrations", "nl2flow", "offline", "runtime", "serving"}
    files = [
        file for file in (ROOT / "refraction").rglob("*.py") if with_extras.isdisjoint(file.relative_to(ROOT).parts)
    ]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    others = {name.partition(".")[0] for name in imported} - known - sys.stdlib_module_names
    of_rules = {"cel_expr_python", "sqlalchemy"}
    assert others - {"pydantic_core", "typing_extensions"} == {"refraction", *of_rules}  # pydantic brings two


def test_a_command_loads_no_other_command():
    code = "import sys, refraction.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "check", "--help"], cwd=ROOT, text=True).split()
    commands = {name.removeprefix("refraction.cli.") for name in loaded if name.startswith("refraction.cli.")}
    assert commands == {"app", "inputs", "output", "repair"}


def test_the_list_of_commands_loads_none_of_them():
    code = "import sys, refraction.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "--help"], cwd=ROOT, text=True)
    assert "Inspect catalogs." in output and {"pydantic", "refraction.cli.inputs"}.isdisjoint(output.split())


def test_every_command_of_a_module_is_listed():
    modules = {
        file.stem: import_module(f"refraction.cli.{file.stem}") for file in (ROOT / "refraction/cli").glob("[!_]*.py")
    }
    apps = {name: module.app for name, module in modules.items() if name != "app" and "app" in vars(module)}
    defined = {command: name for name, app in apps.items() for command in typer.main.get_group(app).commands}
    assert defined == {command: name for command, (name, _) in modules["app"].COMMANDS.items()}


def test_the_hook_loads_nothing_that_repairs_or_stores():
    code = "import sys, refraction.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    command = [sys.executable, "-c", code, "hook", "--policy", "builtin:coding"]
    loaded = subprocess.check_output(command, input=json.dumps(event), cwd=ROOT, text=True).split()
    slow = {"asyncio", "rich", "sqlalchemy", "refraction.optimizer.proposal", "refraction.parser.text.reply"}
    assert "refraction.serving.hook.judge" in loaded and slow.isdisjoint(loaded)
