"""A simulated travel agent that writes logs, for the other offline benchmarks and the report's picture.

    python benchmarks/offline_agent.py COUNT > agent.jsonl

Its catalog is builtin:travel. Like a real model, it has habits: the same few wrong names, again and again.
"""

import json
import sys
from collections.abc import Iterator
from random import Random
from typing import Any

Call = dict[str, Any]

CITIES = ("Lisbon", "Osaka", "Nairobi", "Quito", "Tallinn", "Hanoi", "Denver", "Perth", "Porto", "Tbilisi")
TOOL_HABITS = {
    "SkyScrapperSearchAirport": "airport_code",
    "SkyScrapperFlightSearch": "SkyScraperFlightSearch",
    "TripadvisorSearchLocation": "geocode",
    "TripadvisorSearchHotels": "functions.TripadvisorSearchHotels",
    "TripadvisorSearchRestaurants": "find_food",
}
PARAMETER_HABITS = {"query": "city", "checkIn": "arrival", "checkOut": "check_out", "adults": "people"}


def traces(count: int, seed: int = 0, mix: tuple[int, int, int] = (5, 3, 2)) -> Iterator[dict[str, Any]]:
    """`mix` weighs single replies, plans with a ground truth, and conversations. One call in five has a fault."""
    random = Random(seed)
    for number in range(count):
        request, calls = _task(random)
        shape = random.choices((_reply, _plan, _conversation), mix)[0]
        yield {"id": f"t{number}", **shape(request, calls, random)}


def _task(random: Random) -> tuple[str, list[Call]]:
    home, city = random.sample(CITIES, 2)
    month = f"2027-{random.randint(1, 12):02}"
    day = random.randint(1, 20)
    start, end, adults = f"{month}-{day:02}", f"{month}-{day + random.randint(1, 7):02}", random.randint(1, 4)
    place = ("TripadvisorSearchLocation", {"query": city})
    stay = {"geoId": "$var1.geoId$", "checkIn": start, "checkOut": end, "adults": adults}
    flight = {
        f"{role}{key[0].upper()}{key[1:]}": f"${label}.{key}$"
        for key in ("skyId", "entityId")
        for role, label in (("origin", "var1"), ("destination", "var2"))
    }
    airports = [("SkyScrapperSearchAirport", {"query": name}) for name in (home, city)]
    request, steps = random.choice(
        [
            (f"A hotel in {city} for {adults}, from {start} to {end}.", [place, ("TripadvisorSearchHotels", stay)]),
            (f"Where to eat in {city}?", [place, ("TripadvisorSearchRestaurants", {"locationId": "$var1.geoId$"})]),
            (
                f"Fly from {home} to {city} on {start}.",
                [*airports, ("SkyScrapperFlightSearch", flight | {"date": start})],
            ),
        ]
    )
    return request, [
        {"name": name, "arguments": arguments, "label": f"var{number}"}
        for number, (name, arguments) in enumerate(steps, 1)
    ]


def _slip(call: Call, random: Random, chance: float) -> Call:
    if random.random() >= chance:
        return call
    name, arguments = call["name"], dict(call["arguments"])
    key, kind = random.choice(list(arguments)), random.random()
    value = arguments[key]
    if kind < 0.3:
        name = TOOL_HABITS[name]
    elif kind < 0.33:
        name, arguments = "web_search", {"terms": "travel deals", "pages": 2}
    elif kind < 0.6 and key in PARAMETER_HABITS:
        arguments = {PARAMETER_HABITS[key] if old == key else old: item for old, item in arguments.items()}
    elif kind < 0.8 and str(value).startswith("$"):
        arguments[key] = random.choice([value.replace("Id$", "_id$"), value.replace("$var", "$var1")])
    elif isinstance(value, int):
        arguments[key] = str(value)
    else:
        del arguments[key]
    return call | {"name": name, "arguments": arguments}


def _message(call: Call, call_id: str) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def _reply(request: str, calls: list[Call], random: Random) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": request}, _message(_slip(calls[0], random, 0.2), "call_0")]}


def _plan(request: str, calls: list[Call], random: Random) -> dict[str, Any]:
    written = [_slip(call, random, 0.2) for call in calls]
    return {"input": request, "generated_text": json.dumps(written), "output": calls}


def _conversation(request: str, calls: list[Call], random: Random) -> dict[str, Any]:
    """It copies values from results, and after an error it tries again."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": request}]
    known: dict[str, str] = {}
    for call in calls:
        right = call | {"arguments": {key: known.get(value, value) for key, value in call["arguments"].items()}}
        keys = ("geoId",) if "Location" in call["name"] else ("skyId", "entityId") if "Airport" in call["name"] else ()
        result = {key: str(random.randrange(10**6, 10**7)) for key in keys} or {"found": random.randint(1, 40)}
        known |= {f"${call['label']}.{key}$": result[key] for key in keys}
        first = _slip(right, random, 0.2)
        tries = [(first, {"error": "The call was refused."})] if first != right else []
        for attempt, outcome in (*tries, (right, result)):
            call_id = f"call_{len(messages)}"
            answer = {"role": "tool", "tool_call_id": call_id, "content": json.dumps(outcome)}
            messages += [_message(attempt, call_id), answer]
    return {"messages": [*messages, {"role": "assistant", "content": "Here is what I found."}]}


if __name__ == "__main__":
    for trace in traces(int(sys.argv[1])):
        print(json.dumps(trace))
