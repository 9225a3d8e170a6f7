"""The travel example, on the built-in catalog and on the real one."""

import pytest

from data.data_handler import get_nestful_catalog
from refraction import refract
from refraction.cli.demo import DEMO


@pytest.mark.parametrize("load", [lambda: "builtin:travel", lambda: get_nestful_catalog(executable=True)])
def test_the_example(load):
    result = refract(DEMO, load())
    airport, _, flights, place, hotels = result.calls
    assert result.status == "needs_input"
    assert airport.name == "SkyScrapperSearchAirport"
    assert flights.arguments == {
        "originSkyId": "$var1.skyId$",
        "destinationSkyId": "$var2.skyId$",
        "originEntityId": "$var1.entityId$",
        "destinationEntityId": "$var2.entityId$",
        "date": "$date$",
    }
    assert hotels.arguments["geoId"] == f"${place.label}.geoId$"
    assert [(question.kind, question.id) for question in result.questions] == [("ask", "date")]
    assert "+ ask(date)" in result.diff
    assert result.answer(date="2024-08-15").status == "repaired"
