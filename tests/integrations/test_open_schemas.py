"""A tool that takes undeclared arguments gets them, and one that would drop them does not."""

import json
from typing import Annotated

import pydantic
import pydantic.v1
import pytest
from langchain_core.tools import InjectedToolArg, StructuredTool

from refraction import refract
from tests.integrations.harness import Play, Said, in_langchain, in_langgraph, in_pydantic_ai

GRAPHS = pytest.mark.parametrize("framework", [in_langchain, in_langgraph])


class Open(pydantic.BaseModel, extra="allow"):
    title: str


class OpenV1(pydantic.v1.BaseModel, extra="allow"):
    title: str


class Closed(pydantic.BaseModel):
    title: str


class Fieldless(pydantic.BaseModel, extra="allow"):
    pass


class WithInjected(Open):
    user: Annotated[str, InjectedToolArg] = "guest"


def answer(framework, tool, arguments):
    play = Play([[Said("c1", "save", json.dumps(arguments))]])
    play.tools = lambda: [tool]
    assert framework(play, "sync") == "done"
    return play.answer("c1")


def saving(schema):
    return StructuredTool(name="save", description="Save.", args_schema=schema, func=lambda **given: f"saved {given}")


@GRAPHS
@pytest.mark.parametrize("schema", [Open, OpenV1, WithInjected, Open.model_json_schema()])
def test_a_langchain_tool_gets_its_undeclared_arguments(framework, schema):
    assert "'colour': 'red'" in answer(framework, saving(schema), {"title": "A", "colour": "red"})
    assert "title is missing" in answer(framework, saving(schema), {"colour": 1})


@GRAPHS
@pytest.mark.parametrize(("schema", "name"), [(Closed, "colour"), (Fieldless, "colour"), (WithInjected, "user")])
def test_an_argument_that_would_be_dropped_or_is_the_hosts_is_blocked(framework, schema, name):
    said = answer(framework, saving(schema), {"title": "A", name: "red"})
    assert name in said
    assert not said.startswith("saved")


@pytest.mark.parametrize("schema", [Open, OpenV1, WithInjected, Closed])
def test_a_catalog_of_the_tool_itself_is_as_open(schema):
    def status(**extra):
        return refract({"name": "save", "arguments": {"title": "A", **extra}}, [saving(schema)]).status

    assert (status(colour="red") == "valid") == (schema is not Closed)
    assert (status(user="root") == "valid") == (schema in (Open, OpenV1))


def test_a_pydantic_ai_tool_gets_its_undeclared_arguments():
    def save(title: str, **rest: str) -> str:
        return f"saved {rest}"

    assert answer(in_pydantic_ai, save, {"title": "A", "colour": "red"}) == "saved {'colour': 'red'}"

    def save(note: Open) -> str:
        return f"saved {note.model_extra}"

    assert answer(in_pydantic_ai, save, {"title": "A", "colour": "red"}) == "saved {'colour': 'red'}"
