import json
from random import Random

from refraction import Limits
from refraction.parser import listed_calls, parse
from refraction.parser.listed_calls import read_listed_calls
from refraction.parser.syntaxes import tokens

NAMES = [*["find_train"] * 9, "get_time", "find_trian", "get_timeget_time", "var_result", "parallel", "x", "é", "a b"]
VALUES = [
    *["Graz"] * 12,
    *(2, 1.5, None, True, "", "é", "\ud800", 'a "b"\n\\', "x" * 300, "x" * 2500, [[[[1]]]], {"name": "get_time"}),
    *("$var1.id$", "$var9$", "{{var1.id}}", "var1.id", "#E1", "<your city>", "get_time()", "</think>", "```", "1. a"),
    *("<tool_call>", "\x1b[0m", *tokens("noise"), float("nan")),
]
BESIDE = [*[{}] * 9, *({"label": one} for one in ("var1", "var1", "$var2", "", None, 1)), {"id": "a"}, {"seats": 2}]
SLIPS = [
    *[("", "")] * 20,
    *(("}]", "},]"), ("}]", "}"), ("}]", "}] Done."), ("}]", "}]]"), ("[", "So: ["), ("[", " \n["), ("}]", "}\n]\n")),
    *(("}, {", "},\n\n\n{"), ("}, {", "} {"), ('"Graz"', "'Graz'"), ('"to"', '"to": 1, "to"'), ("}}", "}")),
]


def reply(random):
    calls = [
        {
            "name": random.choice(NAMES),
            "arguments": {
                random.choice(["to", "to", "seats", "tool_uses", "steps"]): random.choice(VALUES)
                for _ in range(random.choice([0, 1, 1, 2]))
            },
        }
        | random.choice(BESIDE)
        for _ in range(random.choice([0, 1, 1, 2, 2, 3]))
    ]
    layout = random.choice([{}, {}, {"indent": 2}, {"separators": (",", ":")}, {"ensure_ascii": False}])
    return json.dumps(calls, **layout).replace(*random.choice(SLIPS), 1)


def test_a_list_is_read_as_the_general_reader_reads_it(catalog, monkeypatch):
    monkeypatch.setattr(listed_calls, "read_listed_calls", lambda *_: None)
    random, direct_readings = Random(0), 0
    for _ in range(3000):
        text, limits = reply(random), random.choice([Limits(), Limits(steps=2, depth=4, input_bytes=200)])
        if direct := read_listed_calls(text, catalog, limits):
            general = parse(text, catalog, limits)
            assert (direct, direct.origin, direct.notation) == (general, general.origin, general.notation), text
            direct_readings += 1
    assert direct_readings > 300
