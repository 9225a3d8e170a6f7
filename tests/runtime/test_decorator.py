import asyncio
import inspect
import pickle
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from refraction import Catalog, Guard, OptionError, Policy, ToolPolicy, guarded
from refraction.runtime import BlockedCallError


@guarded
def book(city: str, nights: int = 1, *, breakfast: bool = False) -> tuple:
    """Book a room."""
    return city, nights, breakfast


def test_it_keeps_the_signature():
    assert str(inspect.signature(book)) == "(city: str, nights: int = 1, *, breakfast: bool = False) -> tuple"
    assert Catalog.load([book])["book"].description == "Book a room."
    assert pickle.loads(pickle.dumps(book)) is book


def test_it_repairs_names_and_values():
    assert book("Oslo", "2", breakfst="true") == ("Oslo", 2, True)
    assert book(city="$a.b$") == ("$a.b$", 1, False)


@pytest.mark.parametrize("arguments", [{}, {"city": "Oslo", "nights": "many"}, {"city": "Oslo", "pets": 2}])
def test_it_refuses_with_feedback_however_often_it_is_tried(arguments):
    for _ in range(5):
        with pytest.raises(BlockedCallError, match="was not run") as caught:
            book(**arguments)
    assert not caught.value.decision.stopped
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_async_function_stays_async_and_may_ask():
    async def answer(question):
        return "Oslo"

    @guarded(on_question=answer)
    async def forecast(city: str, days: int):
        return city, days

    assert inspect.iscoroutinefunction(forecast)
    assert asyncio.run(forecast(days="2")) == ("Oslo", 2)


def test_modes():
    def double(number: int):
        return number * 2

    assert guarded(mode="probe")(double)("2") == "22"
    assert guarded(guard=Guard())(double)("2") == 4
    with pytest.raises(BlockedCallError):
        guarded(double, mode="validate")("2")


class Guest(BaseModel):
    name: str


def test_the_callers_own_objects_arrive_and_json_becomes_the_declared_type():
    @guarded
    def check_in(guest: Guest, day: date, notes: list[str], handle=None):
        return guest, day, notes, handle

    guest, notes, handle = Guest(name="Ann"), ["quiet"], iter([1])
    got = check_in(guest, date(2026, 1, 2), note=notes, handle=handle)
    assert (got[0] is guest, got[2] is notes, next(got[3])) == (True, True, 1)
    assert check_in({"name": "Ann"}, "2026-01-02", [])[:2] == (guest, date(2026, 1, 2))
    with pytest.raises(BlockedCallError, match="day"):
        check_in(guest, "tomorrow", [])


def test_methods_and_every_kind_of_parameter():
    class Hotel:
        @guarded
        def rate(self, stars: int, /, floor: int = 0, *rest, **more: int):
            return self, stars, floor, rest, more

        @guarded
        @classmethod
        def named(cls, number: Annotated[int, Field(alias="no")], size: int = Field(default=2)):
            return cls, number, size

    hotel = Hotel()
    assert hotel.rate("3", "1", "x", pool="1") == (hotel, 3, 1, ("x",), {"pool": 1})
    assert Hotel.named(no="1") == Hotel.named(1) == (Hotel, 1, 2)


def test_the_host_may_pass_a_withheld_parameter():
    @guarded(policy=Policy(tools={"read": ToolPolicy(withheld_parameters=("token",))}))
    def read(path: str, token: str):
        return path, token

    assert read(pth="a", token="t") == ("a", "t")


def test_a_callers_mistakes():
    with pytest.raises(OptionError, match="goes on a function"):
        guarded("repair")
    with pytest.raises(OptionError, match="not both"):
        guarded(guard=Guard(), mode="probe")
    with pytest.raises(TypeError, match="multiple values"):
        book("Oslo", city="Rome")


def test_a_repair_never_puts_a_stand_in_for_the_callers_object():
    @guarded
    def store(items: list[object], copies: int):
        return items, copies

    assert store(items=[b"\xff"], copies="2") == ([b"\xff"], 2)
    with pytest.raises(BlockedCallError, match="no JSON form"):
        store(items=b"\xff", copies=2)
