import subprocess
import sys

import pytest

FRAMEWORKS = (
    "agents",
    "anthropic",
    "langchain",
    "langchain_core",
    "langgraph",
    "openai",
    "opentelemetry",
    "pydantic_ai",
)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_core_and_the_runtime_import_no_framework():
    code = f"import sys; from refraction import Guard, execute; print([n for n in {FRAMEWORKS} if n in sys.modules])"
    assert python(code).stdout == "[]\n"


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("import refraction.integrations.langchain", "langchain"),
        ("import refraction.integrations.langgraph", "langchain"),
        ("import refraction.integrations.pydantic_ai", "pydantic-ai"),
        ("import refraction.integrations.openai_agents", "agents"),
        ("import refraction; refraction.Guard(tracer=True)", "otel"),
    ],
)
def test_a_missing_framework_names_its_extra(code, extra):
    failure = python(f"import sys; sys.modules.update(dict.fromkeys({FRAMEWORKS})); {code}").stderr
    assert f'extra "{extra}"' in failure.splitlines()[-1]
