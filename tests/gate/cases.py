"""Calls that each turn on one signal, with the status, the edits' grades and the cost that must follow."""

from typing import Any, NamedTuple

from refraction import Catalog, Costs, Goal, Limits, Mapping, Policy, ToolPolicy, assess, compress, refract
from tests.core.world import FLAG, REAL, TEXT, WHOLE, many, record, tool

READS, DESTROYS = {"readOnlyHint": True}, {"destructiveHint": True}
BOAT = record(
    boat_id=TEXT, berth_code=TEXT, status=TEXT, harbour=TEXT, owner=record(email=TEXT), crew=many(record(badge=TEXT))
)
HARBOUR = Catalog.load(
    [
        tool("find_boat", record(["name"], name=TEXT, harbour=TEXT), BOAT, **READS),
        tool("get_boat", record(["boat_id"], boat_id=TEXT), **READS),
        tool("paint_boat", record(["boat_id", "colour"], boat_id=TEXT, colour={"enum": ["navy", "white"]})),
        tool("remove_boat", record(["boat_id"], boat_id=TEXT)),
        tool("scuttle_boat", record(["boat_id"], boat_id=TEXT), **DESTROYS),
        tool("purge_logs", record(before=TEXT), **DESTROYS),
        tool("get_berth", record(["berth_code"], berth_code=TEXT, harbour=TEXT), **READS),
        tool("book_berth", record(["berth_code"], berth_code=TEXT, nights=WHOLE, power=FLAG, rate=REAL)),
        tool(
            "get_route", record(["from_berth_code", "to_berth_code"], from_berth_code=TEXT, to_berth_code=TEXT), **READS
        ),
        tool("book_tow", record(["from_berth_code"], from_berth_code=TEXT)),
        tool("get_distance", record(["origin", "destination"], origin=TEXT, destination=TEXT), **READS),
        tool("book_pilot", record(["origin", "destination"], origin=TEXT, destination=TEXT)),
        tool("get_owner", record(["email"], email=TEXT), **READS),
        tool("get_sailor", record(["badge"], badge=TEXT), **READS),
        tool("get_flags", record(["status"], status=TEXT), **READS),
        tool("get_fees", record(["berth"], berth=TEXT), **READS),
        tool("get_charts", record(["place"], place=TEXT | {"description": "The port, as a town"}), **READS),
        tool("get_boat_tides", record(["at"], boat=TEXT, at=TEXT | {"description": "A harbour"}), **READS),
        tool("get_licence", record(["owner"], owner=TEXT), **READS),
        tool("get_depth", record(), record(water_depth=REAL), **READS),
        tool("get_rules", record(["edition"], edition={"const": "current"}), **READS),
        tool("accept_rules", record(["agreed"], agreed={"const": True})),
        tool("radio.send_message", record(["text"], text=TEXT)),
        tool("write_log", record(["text"], text=TEXT)),
        tool("read_gauge", record(), record(text=TEXT), **READS),
        tool("translate", record(["text"], text=TEXT), record(text=TEXT), **READS),
        tool("pay_dues", record(["boat_id", "nights"], boat_id=TEXT, nights=WHOLE)),
        tool("sound_horn", record()),
        tool("get_contact", record(), **READS),
    ]
)
TERN, GULL = 'var1 = find_boat(name="Tern")', 'var2 = find_boat(name="Gull")'
GAUGE = "var1 = read_gauge()"
DEPTH = "var1 = get_depth()"


class Case(NamedTuple):
    calls: Any
    expected: str
    options: dict[str, Any] = {}  # noqa: RUF012
    function: Any = refract

    def outcome(self):
        result = self.function(self.calls, HARBOUR, **self.options)
        return " ".join([result.status, *(edit.grade for edit in result.edits), str(result.cost)])


def shortened(*given, **options):
    return assess(*given, **options).cheaper


def after_gauge(name, *values, **links):
    return [{"task": "read_gauge", "id": "a", "args": []}, {"task": name, "id": "b", "args": [*values], **links}]


def refused(*given, **options):
    first = refract(*given, **options)
    return first.answer({first.questions[0].id: False})


def policy(**settings):
    return {"policy": Policy(**settings)}


def declared(name, effects):
    return policy(tools={name: ToolPolicy(effects=effects)})


def mapped(key, parameter):
    return {"mappings": [Mapping(key, parameter)]}


DEAR_ASKS = policy(costs=Costs(ask=500, drop=500), insert_calls=False)
"""With no question as a close rival, a fix's own grade decides."""

CASES = {
    "a wrapper": Case('get_boat(arguments={"boat_id": "b"})', "repaired safe 6"),
    "a bracket too many": Case('{"name": "get_boat", "arguments": {"boat_id": "b"}}}', "repaired likely 0"),
    "a reference without its closing sign": Case([TERN, 'get_boat(boat_id="$var1.boat_id")'], "repaired likely 6"),
    "a value without quotes": Case("get_boat(boat_id=b1)", "needs_input unsure 0"),
    "a call inside a sentence": Case('I could use get_boat(boat_id="b") for that.', "needs_input unsure 0"),
    "an alias": Case("toot()", "repaired safe 1", policy(tools={"sound_horn": ToolPolicy(aliases=["toot"])})),
    "another case": Case('ScuttleBoat(boat_id="b")', "repaired safe 1"),
    "a plural": Case("sound_horns()", "repaired likely 12"),
    "a slip": Case("sonud_horn()", "repaired likely 12"),
    "a slip, on a destructive tool": Case('scutlte_boat(boat_id="b")', "needs_input likely 12"),
    "a slip that makes a word": Case("get_contract()", "needs_input unsure 18"),
    "an abbreviation": Case('book_berth(berth_code="a", nig=2)', "needs_input unsure 18"),
    "a word of the tool's name": Case('get_boat(id="b")', "repaired likely 12"),
    "a word too many": Case('book_berth(berth_code="a", extra_nights=2)', "needs_input unsure 22"),
    "a word too few": Case('book_berth(berth="a")', "needs_input unsure 17"),
    "a synonym": Case("fetch_depth()", "repaired likely 18"),
    "a filler of a look-up": Case("get_depth_info()", "repaired likely 18"),
    "that filler on a tool that acts": Case("sound_horn_info()", "needs_input likely 18"),
    "no namespace, and a plural": Case('send_messages(text="Ahoy")', "repaired likely 17"),
    "a foreign prefix": Case("sandbox.sound_horn()", "needs_input unsure 12"),
    "a foreign prefix on a risky tool": Case('sandbox.remove_boat(boat_id="b")', "rejected 0"),
    "a part of a name": Case("horn()", "needs_input unsure 34"),
    "a part of a risky name": Case('log(text="x")', "rejected 0"),
    "a look-up of something else": Case("get_depth_history()", "needs_input unsure 34"),
    "an action on something else": Case("sound_horn_twice()", "rejected 0"),
    "another action": Case("reset_depth()", "rejected 0"),
    "the arguments choose among look-ups": Case('get(email="a@b.c")', "needs_input unsure 34"),
    "a placeholder": Case('book_berth(input="a")', "repaired likely 45"),
    "a placeholder on a risky tool": Case('remove_boat(input="b")', "needs_input likely 45"),
    "a key that names the parameter": Case([TERN, 'book_berth(spot="$var1.berth_code$")'], "repaired likely 18"),
    "a member of an enum": Case('paint_boat(boat_id="b", value="navy")', "repaired likely 18"),
    "a word of the description": Case('get_charts(town="Hull")', "needs_input unsure 66"),
    "the only one left": Case('book_berth(spot="a")', "needs_input unsure 78"),
    "the only one left on a risky tool": Case('remove_boat(fleet="a")', "needs_input unsure safe 120"),
    "a number as text": Case('book_berth(berth_code="a", nights="2")', "repaired safe 3"),
    "yes for true": Case('book_berth(berth_code="a", power="yes")', "repaired likely 12"),
    "a dot that may mark thousands": Case('book_berth(berth_code="a", rate="1.500")', "needs_input unsure 30"),
    "a null": Case('book_berth(berth_code="a", nights=null)', "repaired safe 5"),
    "the text null": Case('book_berth(berth_code="a", nights="null")', "repaired likely 5"),
    "an unknown argument": Case("sound_horn(loud=true)", "needs_input unsure 55"),
    "an unknown argument that may go": Case("sound_horn(loud=true)", "repaired likely 55", policy(drop_unknown=True)),
    "a missing value": Case("get_boat()", "needs_input safe 65"),
    "an envelope": Case([TERN, 'get_boat(boat_id="$var1.data.boat_id$")'], "repaired likely 14"),
    "a key that lies deeper": Case([TERN, 'get_owner(email="$var1.email$")'], "repaired likely 14"),
    "a key under a made-up parent": Case([TERN, 'get_boat(boat_id="$var1.sister.boat_id$")'], "needs_input unsure 14"),
    "an object for a text": Case([TERN, 'get_owner(email="$var1.owner_record$")'], "needs_input unsure 60"),
    "the only output": Case([DEPTH, "radio.send_message()"], "needs_input unsure 57"),
    "a part of the only key": Case([DEPTH, 'radio.send_message(text="It is $var1.water$")'], "repaired likely 37"),
    "a part of the only key, on a risky tool": Case(
        [DEPTH, 'write_log(text="It is $var1.water$")'], "needs_input likely 37"
    ),
    "a label in its slot": Case(
        [TERN.replace("var1", "var71"), 'var2 = get_boat(boat_id="$var1.boat_id$")'], "repaired likely 6"
    ),
    "a label used twice": Case([TERN, DEPTH, 'get_boat(boat_id="$var1.boat_id$")'], "repaired likely 8"),
    "a label known by its key": Case([TERN, 'var2 = book_berth(berth_code="$var9.berth_code$")'], "repaired likely 18"),
    "a label known by its key, on a risky tool": Case(
        [TERN, 'var2 = remove_boat(boat_id="$var9.boat_id$")'], "needs_input likely 18"
    ),
    "a label fed alike elsewhere": Case(
        [TERN, 'var2 = get_berth(berth_code="$var1.berth_code$")', 'var3 = book_berth(berth_code="$var9.berth_code$")'],
        "repaired likely 5",
    ),
    "a label with no key to match": Case(
        ["var1 = sound_horn()", 'var2 = get_fees(berth="$var9.echo$")'], "needs_input unsure 34"
    ),
    "a label of another thing": Case(
        [TERN.replace("var1", "tern"), 'get_boat(boat_id="$gull.boat_id$")'], "needs_input unsure 18"
    ),
    "a step left out": Case(
        [TERN, 'var3 = get_boat(boat_id="$var2.boat_id$")'], "needs_input unsure 62", policy(insert_calls=False)
    ),
    "a mapping": Case([TERN, "book_berth()"], "repaired likely 17", mapped("harbour", "berth_code")),
    "a mapping on a risky tool": Case([TERN, "write_log()"], "needs_input likely 17", mapped("status", "text")),
    "a memory entry": Case("book_berth()", "repaired likely 18", {"memory": {"berth_code": "a"}}),
    "a memory entry on a risky tool": Case("write_log()", "needs_input likely 18", {"memory": {"text": "a"}}),
    "an identifier": Case([TERN, 'paint_boat(colour="navy")'], "repaired likely 18"),
    "an identifier on a risky tool": Case([TERN, "remove_boat()"], "needs_input likely 18"),
    "the only choice": Case("get_rules()", "repaired likely 10"),
    "the only choice of a tool that acts": Case("accept_rules()", "needs_input likely 10"),
    "an output of that name": Case([TERN, "get_berth()"], "repaired likely 19"),
    "an output of that name, for a tool that acts": Case([TERN, "book_berth()"], "needs_input likely 19"),
    "an output but for its role": Case([TERN, "book_tow()"], "repaired likely 30", declared("book_tow", "read_only")),
    "an output but for its role, for a tool that acts": Case([TERN, "book_tow()"], "needs_input likely 30"),
    "the other end": Case([TERN, GULL, 'get_distance(origin="$var1.harbour$")'], "repaired likely 20"),
    "the other end, for a tool that acts": Case(
        [TERN, GULL, 'book_pilot(origin="$var1.harbour$")'], "needs_input likely 20"
    ),
    "a precedent": Case(
        [TERN, 'radio.send_message(text="$var1.status$")', "write_log()"],
        "repaired likely 45",
        declared("write_log", "read_only"),
    ),
    "a precedent, for a tool that acts": Case(
        [TERN, 'write_log(text="$var1.status$")', "radio.send_message()"], "needs_input likely 45"
    ),
    "a common name": Case([TERN, "get_flags()"], "needs_input unsure 47"),
    "a shared word": Case([TERN, "get_fees()"], "needs_input unsure 62"),
    "a literal of a linked call": Case(
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$")'], "needs_input unsure 60"
    ),
    "the same subject": Case(
        'get_berth(harbour="Hull")', "repaired likely 16", {"memory": {"var1": {"harbour": "Hull", "berth_code": "a"}}}
    ),
    "another subject": Case(
        'get_berth(harbour="Hull")', "needs_input safe 65", {"memory": {"berth": {"harbour": "Ayr", "berth_code": "a"}}}
    ),
    "a nested key": Case([TERN, "get_owner()"], "repaired likely 31"),
    "a key in a list": Case([TERN, "get_sailor()"], "needs_input unsure 56"),
    "an unlinked source": Case(
        [TERN, 'var2 = get_owner(email="$var1.owner.email$")', "get_berth()"], "needs_input unsure 45"
    ),
    "a producer that comes late": Case(['get_boat(boat_id="$var1.boat_id$")', TERN], "repaired safe 8"),
    "a producer beyond a risky call": Case(
        ['get_boat(boat_id="$var1.boat_id$")', 'write_log(text="x")', TERN], "needs_input unsure 8"
    ),
    "an inserted call": Case(
        'var2 = get_owner(email="$var1.owner.email$")', "needs_input unsure 65", {"answers": {"name": "Tern"}}
    ),
    "a goal's value": Case("book_berth()", "repaired likely 66", {"goals": Goal("book_berth", {"berth_code": "a"})}),
    "a goal's value on a tool that overwrites": Case(
        "write_log()", "needs_input likely 66", {"goals": Goal("write_log", {"text": "a"})}
    ),
    "a goal's other value": Case(
        'book_berth(berth_code="b")', "needs_input unsure 30", {"goals": Goal("book_berth", {"berth_code": "a"})}
    ),
    "a repeat": Case([DEPTH, "var2 = get_depth()"], "repaired safe 5", {}, compress),
    "a repeat that is read": Case(
        [TERN, TERN.replace("var1", "var2"), 'get_boat(boat_id="$var2.boat_id$")'],
        "repaired likely likely 5",
        {},
        compress,
    ),
    "a repeat that a destructive call reads": Case(
        [TERN, TERN.replace("var1", "var2"), 'scuttle_boat(boat_id="$var2.boat_id$")'],
        "needs_input likely likely 5",
        {},
        compress,
    ),
    "a dead end": Case([DEPTH, "sound_horn()"], "repaired likely 5", {"goals": "sound_horn"}, shortened),
    "a key in the memory": Case(
        [TERN, 'get_boat(boat_id="$var1.boat_id$")'],
        "needs_input unsure unsure 5",
        {"memory": {"boat_id": "b"}},
        shortened,
    ),
    "an action that may run twice": Case(
        ['book_berth(berth_code="a")', 'book_berth(berthCode="a")'], "needs_input safe 1", {}, compress
    ),
    "a null filter": Case("purge_logs(before=None)", "needs_input safe 5"),
    "two producers": Case([TERN, GULL, 'var3 = get_boat(boat_id="$var9.boat_id$")'], "needs_input unsure 18"),
    "one source for both ends": Case(
        [TERN, 'get_route(from_berth_code="$var1.berth_code$", to_berth_code="$var9.berth_code$")'],
        "needs_input unsure 88",
        policy(insert_calls=False),
    ),
    "two references made one": Case(
        [DEPTH, 'radio.send_message(text="$var1.water_depth$ - $var9.water_depth$")'], "needs_input unsure 28"
    ),
    "the next best": Case(
        [TERN, GULL, 'var3 = get_boat(boat_id="$var9.boat_id$")'], "needs_input unsure 19", {}, refused
    ),
    "a search cut short": Case(
        [TERN, GULL, 'get_route(input="a", to_brth_code="b")'],
        "needs_input unsure unsure 51",
        policy(limits=Limits(search_states=1)),
    ),
    "an argument that makes a word": Case('book_berth(berth_code="a", rats=2)', "needs_input unsure 9"),
    "a goal's optional value": Case(
        'book_berth(berth_code="a")', "needs_input unsure 15", {"goals": Goal("book_berth", {"nights": 2})}
    ),
    "the only output, with no rival": Case([DEPTH, "radio.send_message()"], "needs_input unsure 57", DEAR_ASKS),
    "a shared word, with no rival": Case([TERN, "get_fees()"], "needs_input unsure 62", DEAR_ASKS),
    "a linked literal, with no rival": Case(
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$")'], "needs_input unsure 60", DEAR_ASKS
    ),
    "a key in a list, with no rival": Case([TERN, "get_sailor()"], "needs_input unsure 56", DEAR_ASKS),
    "a description, with no rival": Case(
        [TERN, 'get_boat_tides(boat="$var1.boat_id$")'], "needs_input unsure 64", DEAR_ASKS
    ),
    "an object of that name, with no rival": Case([TERN, "get_licence()"], "needs_input unsure 57", DEAR_ASKS),
    "another subject, with no rival": Case(
        ['var1 = find_boat(name="Tern", harbour="Ayr")', 'get_berth(harbour="Hull")'],
        "needs_input unsure 67",
        DEAR_ASKS,
    ),
    "values in another order, for a risky tool": Case("pay_dues(2, 'B-1')", "needs_input likely 0"),
    "values in another order": Case("book_berth(2, 'B-1')", "repaired likely 0"),
    "two named values exchanged": Case('book_berth(berth_code=2, nights="B-1")', "needs_input unsure 30"),
    "counted from one": Case(after_gauge("translate", "<node-1>"), "repaired safe safe safe likely safe 0"),
    "counted from one, for a risky tool": Case(
        after_gauge("write_log", "<node-1>"), "needs_input safe safe safe likely safe 0"
    ),
    "a dollar in a text": Case('1. read_gauge()\n2. translate(text="Say $1")', "repaired likely 0"),
    "a dollar in a text, for a writer": Case(
        '1. read_gauge()\n2. radio.send_message(text="Say $1")', "needs_input likely 0"
    ),
    "prose for a result": Case([GAUGE, 'translate(text="the result of step 1")'], "repaired likely 2"),
    "prose for a result, for a risky tool": Case(
        [GAUGE, 'write_log(text="the result of step 1")'], "needs_input likely 2"
    ),
    "a linked step": Case(after_gauge("translate", "", after=["a"]), "repaired safe safe safe likely 22"),
    "a linked step, for a risky tool": Case(
        after_gauge("write_log", "", after=["a"]), "needs_input safe safe safe likely 22"
    ),
    "a step that reads itself": Case([GAUGE, 'var2 = translate(text="$var2$")'], "repaired likely 10"),
    "a risky step that reads itself": Case([GAUGE, 'var2 = write_log(text="$var2$")'], "needs_input likely 10"),
    "words that may be meant": Case(
        [GAUGE, 'translate(text="Rate the result of step 1 briefly")'], "needs_input unsure 30"
    ),
}
