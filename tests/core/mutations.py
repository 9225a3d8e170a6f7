"""Sound sequences, and seeded ways to damage them far beyond what models do."""

import copy
import random
import re

from refraction import Policy
from tests.core.world import TRIP, repair

JUNK = [
    *(None, "", 0, -1, 2.5, True, "3", "007", "false", "[1, 2]", "ANYTIME", "anytme", "$5 and $6", "var1.stationId"),
    *(
        "$var1$",
        "$var9.x$",
        "$var2.zone$ or $var7.zone$",
        "$var4.total$",
        "$date$",
        "\\$var1.zone$",
        "$home.stationId$",
    ),
    *([], {}, ["a"], ["$var8.stationId$"], {"fullName": "$var6.place.name$", "age": "4"}, {"value": "x"}),
]
MORE = [
    'var5 = get_booking(booking_id="$var4.booking_id$")',
    'var6 = send_note(recipient="desk", text="Paid $var4.total$ $var3.currency$")',
    'var7 = refund_booking(booking_id="$var4.booking_id$")',
    'var8 = void_ticket(ticket="T-1", force=false)',
    "var9 = lock_locker(locker=12)",
    'var_result(trains="$var3$")',
]
MEMORY = {"home": {"stationId": "HM", "zone": 2}, "date": "2031-01-01", "old": {"trains": [{"trainId": "a"}] * 2}}


def sound(rng):
    steps = [*TRIP, *(line for line in MORE if rng.random() < 0.4)][: rng.randint(1, 9)]
    return [step.model_dump() for step in repair(*steps).parsed]


def misspelt(rng, name):
    place = rng.randrange(len(name) or 1)
    return rng.choice(
        [name[:place] + name[place + 1 :], name.upper(), f"functions.{name}", f"{name}s", name[place:], "input", "zz"]
    )


def damage(rng, steps):
    step = rng.choice(steps)
    arguments = step["arguments"]
    name = rng.choice([*arguments] or ["extra"])
    match rng.randrange(12):
        case 0:
            step["name"] = misspelt(rng, step["name"])
        case 1:
            arguments[misspelt(rng, name)] = arguments.pop(name, 1)
        case 2:
            arguments.pop(name, None)
        case 3:
            arguments[rng.choice([name, "seats", "fare", "extras"])] = copy.deepcopy(rng.choice(JUNK))
        case 4:
            step["label"] = rng.choice([None, "var1", "var2", "$var_3", "out77", "home", "two words"])
        case 5 if len(steps) > 1:
            steps.remove(step)
        case 6:
            steps.insert(rng.randrange(len(steps)), steps.pop())
        case 7:
            step["arguments"] = {rng.choice(["properties", "args"]): arguments}
        case 8:
            steps.insert(rng.randrange(len(steps)), copy.deepcopy(step))
        case 9 | 10 if isinstance(arguments.get(name), str):
            arguments[name] = re.sub(r"var\d", lambda _: f"var{rng.randint(0, 9)}", arguments[name])
        case _ if isinstance(arguments.get(name), str):
            arguments[name] = re.sub(r"(?<=\.)\w+", lambda key: misspelt(rng, key[0]), arguments[name], count=1)


def broken(seed):
    """A sequence, and the options to refract it with."""
    rng = random.Random(seed)
    steps = sound(rng)
    for _ in range(rng.choice((1, 1, 2, 3, 5, 9))):
        damage(rng, steps)
    for number, step in enumerate(steps):
        step["id"] = f"call_{number}"
    flags = {name: rng.random() < odds for name, odds in (("defensive", 0.2), ("drop_unknown", 0.3), ("reorder", 0.9))}
    return steps, {"memory": MEMORY if rng.random() < 0.3 else None, "policy": Policy(**flags)}
