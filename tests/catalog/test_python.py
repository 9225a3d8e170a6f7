import dataclasses
import enum
import functools
import threading
from typing import Annotated, Literal, NotRequired, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field, create_model

from refraction.catalog import Catalog
from refraction.catalog.formats.python import read_docstring
from refraction.errors import CatalogError


class Glaze(enum.Enum):
    ASH = "ash"
    SALT = "salt"


class Pot(BaseModel):
    """A pot to throw."""

    height: int = Field(gt=0)
    lid: "Pot | None" = None


class Firing(TypedDict):
    cone: int
    note: NotRequired[str]


@dataclasses.dataclass
class Shelf:
    row: int


def only(source):
    (tool,) = Catalog.load(source)
    return tool


def test_a_typed_function():
    async def fire(
        pots: list[Pot],
        hours: Annotated[int, Field(le=24, description="How long.")],
        glaze: Glaze = Glaze.ASH,
        *,
        fuel: Literal["gas", "wood"] | None = None,
        cone: int = Field(6, ge=1),
        shelf: int = Field(alias="from"),
    ) -> list[Firing]:
        """Fire some pots.

        Args:
            pots: What goes in.
        """

    tool = only(fire)
    given = {"pots": [{"height": 1, "lid": {"height": 2}}], "hours": 3, "from": 1}
    assert (tool.name, tool.description, tool.input.required) == ("fire", "Fire some pots.", tuple(given))
    assert [tool.input.properties[name].description for name in ("pots", "hours")] == ["What goes in.", "How long."]
    assert [tool.input.properties[name].defaults for name in ("glaze", "fuel", "cone")] == [("ash",), (None,), (6,)]
    assert tool.input.accepts(given)
    for wrong in ({"hours": 25}, {"glaze": "tin"}, {"cone": 0}, {"pots": [{"height": 1, "lid": {"height": 0}}]}):
        assert not tool.input.accepts({**given, **wrong})
    assert (list(tool.output.items.properties), tool.output.items.required) == (["cone", "note"], ("cone",))


@pytest.mark.parametrize(("record", "required"), [(Pot, "height"), (Firing, "cone"), (Shelf, "row")])
def test_a_record_is_a_tool_or_a_result(record, required):
    def make() -> record: ...

    assert (only(record).name, only(record).input.required) == (record.__name__, (required,))
    assert required in only(make).output.properties


def test_only_keyword_arguments_open_a_tool():
    def closed(a, *rest): ...
    def opened(a, **rest: int): ...
    def listed(**rest: Unpack[Firing]): ...

    assert (only(closed).input.extras, only(closed).output) == (None, None)
    assert only(opened).input.extras.types == {"integer"}
    assert (only(listed).input.required, only(listed).input.extras) == (("cone",), None)


def test_methods_partials_and_tables():
    class Kiln:
        def heat(self, degrees: int, key: str): ...

    assert only(Kiln().heat).input.required == only(Kiln.heat).input.required == ("degrees", "key")
    assert list(only(functools.partial(Kiln().heat, key="secret")).input.properties) == ["degrees"]
    assert only({"double": lambda number: 2 * number}).name == "double"
    with pytest.raises(CatalogError, match="lambda has no name"):
        Catalog.load(lambda: None)


def test_a_type_without_a_schema_costs_only_its_parameter(load):
    def fire(a: "Undefined", b: threading.Event, c: "int"): ...  # noqa: F821

    catalog = load(fire)
    assert [schema.types for schema in catalog["fire"].input.properties.values()] == [set(), set(), {"integer"}]
    assert ["`a`" in warning for warning in catalog.warnings] == [True]


def test_two_classes_with_one_name():
    first, second = create_model("Item", a=int), create_model("Item", b=int)

    def pack(x: list[first], y: list[second]): ...

    assert [schema.items.required for schema in only(pack).input.properties.values()] == [("a",), ("b",)]


def test_what_a_framework_injects_is_no_parameter():
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolArg

    def fire(cone: int, config: RunnableConfig, user: Annotated[str, InjectedToolArg]): ...

    assert list(only(fire).input.properties) == ["cone"]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    cone (int): How hot\n        it: gets.\n\nReturns:\n    cone: no",
        "Parameters\n----------\ncone : int\n    How hot\n    it: gets.\n\nReturns\n-------\nint",
        ":param int cone: How hot\n    it: gets.\n:returns: nothing",
    ],
)
def test_docstring_styles(section):
    assert read_docstring(f"Fire it.\n\n{section}") == ("Fire it.", {"cone": "How hot it: gets."})
