"""Calls that turn on the gate's table, with what a user must see: the status, the grades and the repaired calls."""

from typing import Any, NamedTuple

from refraction import Catalog, Costs, Goal, Limits, Mapping, Policy, ToolPolicy, assess, compress, refract
from refraction.parser import show_call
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
GET_B = 'get_boat(boat_id="b")'


class Case(NamedTuple):
    calls: Any
    verdict: str
    """The status, and then the grade of each edit."""
    repaired: str | list[str]
    options: dict[str, Any] = {}  # noqa: RUF012
    function: Any = refract
    tools: Any = HARBOUR

    @property
    def expected(self):
        return self.verdict, [self.repaired] if isinstance(self.repaired, str) else self.repaired

    def outcome(self):
        result = self.function(self.calls, self.tools, **self.options)
        return " ".join([result.status, *(edit.grade for edit in result.edits)]), [*map(show_call, result.calls)]


def said(before, name, after=""):
    call = f'<tool_call>{{"name": "{name}", "arguments": {{"boat_id": "b"}}}}</tool_call>'
    return {"role": "assistant", "content": f"{before}\n{call}\n{after}"}


def look_ups(*names, **parameters):
    return [tool(name, record([*parameters], **parameters), **READS) for name in names]


def giving(name, **keys):
    return tool(name, record(), record(**keys), **READS)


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

ONE_SIGNAL = {
    "a wrapper": Case('get_boat(arguments={"boat_id": "b"})', "repaired safe", 'get_boat(boat_id="b")'),
    "a bracket too many": Case(
        '{"name": "get_boat", "arguments": {"boat_id": "b"}}}', "repaired likely", 'get_boat(boat_id="b")'
    ),
    "a reference without its closing sign": Case(
        [TERN, 'get_boat(boat_id="$var1.boat_id")'], "repaired likely", [TERN, 'get_boat(boat_id="$var1.boat_id$")']
    ),
    "a value without quotes": Case("get_boat(boat_id=b1)", "needs_input unsure", 'get_boat(boat_id="b1")'),
    "a call inside a sentence": Case(
        'I could use get_boat(boat_id="b") for that.', "needs_input unsure", 'get_boat(boat_id="b")'
    ),
    "markup after a message's prose": Case(said("Let me see.", "get_boat"), "repaired likely safe", GET_B),
    "such markup for a tool that acts": Case(
        said("Let me see.", "remove_boat"), "needs_input likely safe", 'remove_boat(boat_id="b")'
    ),
    "markup within a message's prose": Case(said("It has:", "get_boat", "Odd."), "needs_input unsure safe", GET_B),
    "a slip, where stored turns may have added tools": Case(
        "sonud_horn()", "needs_input unsure", "sound_horn()", {"messages": {"previous_response_id": "r"}}
    ),
    "an alias": Case(
        "toot()", "repaired safe", "sound_horn()", policy(tools={"sound_horn": ToolPolicy(aliases=["toot"])})
    ),
    "another case": Case('ScuttleBoat(boat_id="b")', "repaired safe", 'scuttle_boat(boat_id="b")'),
    "a plural": Case("sound_horns()", "repaired likely", "sound_horn()"),
    "a slip": Case("sonud_horn()", "repaired likely", "sound_horn()"),
    "a slip, on a destructive tool": Case(
        'scutlte_boat(boat_id="b")', "needs_input likely", 'scuttle_boat(boat_id="b")'
    ),
    "a slip that makes a word": Case("get_contract()", "needs_input unsure", "get_contact()"),
    "an abbreviation": Case(
        'book_berth(berth_code="a", nig=2)', "needs_input unsure", 'book_berth(berth_code="a", nights=2)'
    ),
    "a word of the tool's name": Case('get_boat(id="b")', "repaired likely", 'get_boat(boat_id="b")'),
    "a word too many": Case(
        'book_berth(berth_code="a", extra_nights=2)', "needs_input unsure", 'book_berth(berth_code="a", nights=2)'
    ),
    "a word too few": Case('book_berth(berth="a")', "needs_input unsure", 'book_berth(berth_code="a")'),
    "a synonym": Case("fetch_depth()", "repaired likely", "get_depth()"),
    "a filler of a look-up": Case("get_depth_info()", "repaired likely", "get_depth()"),
    "that filler on a tool that acts": Case("sound_horn_info()", "needs_input likely", "sound_horn()"),
    "no namespace, and a plural": Case(
        'send_messages(text="Ahoy")', "repaired likely", 'radio.send_message(text="Ahoy")'
    ),
    "a foreign prefix": Case("sandbox.sound_horn()", "needs_input unsure", "sound_horn()"),
    "a foreign prefix on a risky tool": Case(
        'sandbox.remove_boat(boat_id="b")', "rejected", 'sandbox.remove_boat(boat_id="b")'
    ),
    "a part of a name": Case("horn()", "needs_input unsure", "sound_horn()"),
    "a part of a risky name": Case('log(text="x")', "rejected", 'log(text="x")'),
    "a look-up of something else": Case("get_depth_history()", "needs_input unsure", "get_depth()"),
    "an action on something else": Case("sound_horn_twice()", "rejected", "sound_horn_twice()"),
    "another action": Case("reset_depth()", "rejected", "reset_depth()"),
    "the arguments choose among look-ups": Case('get(email="a@b.c")', "needs_input unsure", 'get_owner(email="a@b.c")'),
    "a placeholder": Case('book_berth(input="a")', "repaired likely", 'book_berth(berth_code="a")'),
    "a placeholder on a risky tool": Case('remove_boat(input="b")', "needs_input likely", 'remove_boat(boat_id="b")'),
    "a key that names the parameter": Case(
        [TERN, 'book_berth(spot="$var1.berth_code$")'],
        "repaired likely",
        [TERN, 'book_berth(berth_code="$var1.berth_code$")'],
    ),
    "a member of an enum": Case(
        'paint_boat(boat_id="b", value="navy")', "repaired likely", 'paint_boat(boat_id="b", colour="navy")'
    ),
    "a word of the description": Case('get_charts(town="Hull")', "needs_input unsure", 'get_charts(place="Hull")'),
    "the only one left": Case('book_berth(spot="a")', "needs_input unsure", 'book_berth(berth_code="a")'),
    "the only one left on a risky tool": Case(
        'remove_boat(fleet="a")', "needs_input unsure safe", 'remove_boat(boat_id="$boat_id$")'
    ),
    "a number as text": Case(
        'book_berth(berth_code="a", nights="2")', "repaired safe", 'book_berth(berth_code="a", nights=2)'
    ),
    "yes for true": Case(
        'book_berth(berth_code="a", power="yes")', "repaired likely", 'book_berth(berth_code="a", power=true)'
    ),
    "a dot that may mark thousands": Case(
        'book_berth(berth_code="a", rate="1.500")', "needs_input unsure", 'book_berth(berth_code="a", rate=1.5)'
    ),
    "a null": Case('book_berth(berth_code="a", nights=null)', "repaired safe", 'book_berth(berth_code="a")'),
    "the text null": Case('book_berth(berth_code="a", nights="null")', "repaired likely", 'book_berth(berth_code="a")'),
    "an unknown argument": Case("sound_horn(loud=true)", "needs_input unsure", "sound_horn()"),
    "an unknown argument that may go": Case(
        "sound_horn(loud=true)", "repaired likely", "sound_horn()", policy(drop_unknown=True)
    ),
    "a missing value": Case("get_boat()", "needs_input safe", 'get_boat(boat_id="$boat_id$")'),
    "an envelope": Case(
        [TERN, 'get_boat(boat_id="$var1.data.boat_id$")'],
        "repaired likely",
        [TERN, 'get_boat(boat_id="$var1.boat_id$")'],
    ),
    "a key that lies deeper": Case(
        [TERN, 'get_owner(email="$var1.email$")'], "repaired likely", [TERN, 'get_owner(email="$var1.owner.email$")']
    ),
    "a key under a made-up parent": Case(
        [TERN, 'get_boat(boat_id="$var1.sister.boat_id$")'],
        "needs_input unsure",
        [TERN, 'get_boat(boat_id="$var1.boat_id$")'],
    ),
    "an object for a text": Case(
        [TERN, 'get_owner(email="$var1.owner_record$")'],
        "needs_input unsure",
        [TERN, 'get_owner(email="$var1.owner.email$")'],
    ),
    "the only output": Case(
        [DEPTH, "radio.send_message()"], "needs_input unsure", [DEPTH, 'radio.send_message(text="$var1.water_depth$")']
    ),
    "a part of the only key": Case(
        [DEPTH, 'radio.send_message(text="It is $var1.water$")'],
        "repaired likely",
        [DEPTH, 'radio.send_message(text="It is $var1.water_depth$")'],
    ),
    "a part of the only key, on a risky tool": Case(
        [DEPTH, 'write_log(text="It is $var1.water$")'],
        "needs_input likely",
        [DEPTH, 'write_log(text="It is $var1.water_depth$")'],
    ),
    "a label in its slot": Case(
        [TERN.replace("var1", "var71"), 'var2 = get_boat(boat_id="$var1.boat_id$")'],
        "repaired likely",
        [TERN, 'var2 = get_boat(boat_id="$var1.boat_id$")'],
    ),
    "a label used twice": Case(
        [TERN, DEPTH, 'get_boat(boat_id="$var1.boat_id$")'],
        "repaired likely",
        [TERN, "var2 = get_depth()", 'get_boat(boat_id="$var1.boat_id$")'],
    ),
    "a label known by its key": Case(
        [TERN, 'var2 = book_berth(berth_code="$var9.berth_code$")'],
        "repaired likely",
        [TERN, 'var2 = book_berth(berth_code="$var1.berth_code$")'],
    ),
    "a label known by its key, on a risky tool": Case(
        [TERN, 'var2 = remove_boat(boat_id="$var9.boat_id$")'],
        "needs_input likely",
        [TERN, 'var2 = remove_boat(boat_id="$var1.boat_id$")'],
    ),
    "a label fed alike elsewhere": Case(
        [TERN, 'var2 = get_berth(berth_code="$var1.berth_code$")', 'var3 = book_berth(berth_code="$var9.berth_code$")'],
        "repaired likely",
        [TERN, 'var2 = get_berth(berth_code="$var1.berth_code$")', 'var3 = book_berth(berth_code="$var1.berth_code$")'],
    ),
    "a label with no key to match": Case(
        ["var1 = sound_horn()", 'var2 = get_fees(berth="$var9.echo$")'],
        "needs_input unsure",
        ["var1 = sound_horn()", 'var2 = get_fees(berth="$var1.echo$")'],
    ),
    "a label of another thing": Case(
        [TERN.replace("var1", "tern"), 'get_boat(boat_id="$gull.boat_id$")'],
        "needs_input unsure",
        ['tern = find_boat(name="Tern")', 'get_boat(boat_id="$tern.boat_id$")'],
    ),
    "a step left out": Case(
        [TERN, 'var3 = get_boat(boat_id="$var2.boat_id$")'],
        "needs_input unsure",
        [TERN, 'var3 = get_boat(boat_id="$var1.boat_id$")'],
        policy(insert_calls=False),
    ),
    "a mapping": Case(
        [TERN, "book_berth()"],
        "repaired likely",
        [TERN, 'book_berth(berth_code="$var1.harbour$")'],
        mapped("harbour", "berth_code"),
    ),
    "a mapping on a risky tool": Case(
        [TERN, "write_log()"], "needs_input likely", [TERN, 'write_log(text="$var1.status$")'], mapped("status", "text")
    ),
    "a memory entry": Case(
        "book_berth()", "repaired likely", 'book_berth(berth_code="$berth_code$")', {"memory": {"berth_code": "a"}}
    ),
    "a memory entry on a risky tool": Case(
        "write_log()", "needs_input likely", 'write_log(text="$text$")', {"memory": {"text": "a"}}
    ),
    "an identifier": Case(
        [TERN, 'paint_boat(colour="navy")'],
        "repaired likely",
        [TERN, 'paint_boat(colour="navy", boat_id="$var1.boat_id$")'],
    ),
    "an identifier on a risky tool": Case(
        [TERN, "remove_boat()"], "needs_input likely", [TERN, 'remove_boat(boat_id="$var1.boat_id$")']
    ),
    "the only choice": Case("get_rules()", "repaired likely", 'get_rules(edition="current")'),
    "the only choice of a tool that acts": Case("accept_rules()", "needs_input likely", "accept_rules(agreed=true)"),
    "an output of that name": Case(
        [TERN, "get_berth()"], "repaired likely", [TERN, 'get_berth(berth_code="$var1.berth_code$")']
    ),
    "an output of that name, for a tool that acts": Case(
        [TERN, "book_berth()"], "needs_input likely", [TERN, 'book_berth(berth_code="$var1.berth_code$")']
    ),
    "an output but for its role": Case(
        [TERN, "book_tow()"],
        "repaired likely",
        [TERN, 'book_tow(from_berth_code="$var1.berth_code$")'],
        declared("book_tow", "read_only"),
    ),
    "an output but for its role, for a tool that acts": Case(
        [TERN, "book_tow()"], "needs_input likely", [TERN, 'book_tow(from_berth_code="$var1.berth_code$")']
    ),
    "a precedent": Case(
        [TERN, 'radio.send_message(text="$var1.status$")', "write_log()"],
        "repaired likely",
        [TERN, 'radio.send_message(text="$var1.status$")', 'write_log(text="$var1.status$")'],
        declared("write_log", "read_only"),
    ),
    "a precedent, for a tool that acts": Case(
        [TERN, 'write_log(text="$var1.status$")', "radio.send_message()"],
        "needs_input likely",
        [TERN, 'write_log(text="$var1.status$")', 'radio.send_message(text="$var1.status$")'],
    ),
    "a common name": Case([TERN, "get_flags()"], "needs_input unsure", [TERN, 'get_flags(status="$var1.status$")']),
    "a shared word": Case([TERN, "get_fees()"], "needs_input unsure", [TERN, 'get_fees(berth="$var1.berth_code$")']),
    "a literal of a linked call": Case(
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$")'],
        "needs_input unsure",
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$", berth_code="a")'],
    ),
    "the same subject": Case(
        'get_berth(harbour="Hull")',
        "repaired likely",
        'get_berth(harbour="Hull", berth_code="$var1.berth_code$")',
        {"memory": {"var1": {"harbour": "Hull", "berth_code": "a"}}},
    ),
    "another subject": Case(
        'get_berth(harbour="Hull")',
        "needs_input safe",
        'get_berth(harbour="Hull", berth_code="$berth_code$")',
        {"memory": {"berth": {"harbour": "Ayr", "berth_code": "a"}}},
    ),
    "a nested key": Case([TERN, "get_owner()"], "repaired likely", [TERN, 'get_owner(email="$var1.owner.email$")']),
    "a key in a list": Case(
        [TERN, "get_sailor()"], "needs_input unsure", [TERN, 'get_sailor(badge="$var1.crew.badge$")']
    ),
    "an unlinked source": Case(
        [TERN, 'var2 = get_owner(email="$var1.owner.email$")', "get_berth()"],
        "needs_input unsure",
        [TERN, 'var2 = get_owner(email="$var1.owner.email$")', 'get_berth(berth_code="$var1.berth_code$")'],
    ),
    "a producer that comes late": Case(
        ['get_boat(boat_id="$var1.boat_id$")', TERN], "repaired safe", [TERN, 'get_boat(boat_id="$var1.boat_id$")']
    ),
    "a producer beyond a risky call": Case(
        ['get_boat(boat_id="$var1.boat_id$")', 'write_log(text="x")', TERN],
        "needs_input unsure",
        [TERN, 'get_boat(boat_id="$var1.boat_id$")', 'write_log(text="x")'],
    ),
    "an inserted call": Case(
        'var2 = get_owner(email="$var1.owner.email$")',
        "needs_input unsure",
        [TERN, 'var2 = get_owner(email="$var1.owner.email$")'],
        {"answers": {"name": "Tern"}},
    ),
    "a goal's value": Case(
        "book_berth()",
        "repaired likely",
        'book_berth(berth_code="a")',
        {"goals": Goal("book_berth", {"berth_code": "a"})},
    ),
    "a goal's value on a tool that overwrites": Case(
        "write_log()", "needs_input likely", 'write_log(text="a")', {"goals": Goal("write_log", {"text": "a"})}
    ),
    "a goal's other value": Case(
        'book_berth(berth_code="b")',
        "needs_input unsure",
        'book_berth(berth_code="a")',
        {"goals": Goal("book_berth", {"berth_code": "a"})},
    ),
    "a repeat": Case([DEPTH, "var2 = get_depth()"], "repaired safe", DEPTH, function=compress),
    "a repeat that is read": Case(
        [TERN, TERN.replace("var1", "var2"), 'get_boat(boat_id="$var2.boat_id$")'],
        "repaired likely likely",
        [TERN, 'get_boat(boat_id="$var1.boat_id$")'],
        function=compress,
    ),
    "a repeat that a destructive call reads": Case(
        [TERN, TERN.replace("var1", "var2"), 'scuttle_boat(boat_id="$var2.boat_id$")'],
        "needs_input likely likely",
        [TERN, 'scuttle_boat(boat_id="$var1.boat_id$")'],
        function=compress,
    ),
    "a dead end": Case(
        [DEPTH, "sound_horn()"], "repaired likely", "sound_horn()", {"goals": "sound_horn"}, function=shortened
    ),
    "a key in the memory": Case(
        [TERN, 'get_boat(boat_id="$var1.boat_id$")'],
        "needs_input unsure unsure",
        'get_boat(boat_id="$boat_id$")',
        {"memory": {"boat_id": "b"}},
        function=shortened,
    ),
    "an action that may run twice": Case(
        ['book_berth(berth_code="a")', 'book_berth(berthCode="a")'],
        "needs_input safe",
        ['book_berth(berth_code="a")', 'book_berth(berth_code="a")'],
        function=compress,
    ),
    "a null filter": Case("purge_logs(before=None)", "needs_input safe", "purge_logs()"),
    "two producers": Case(
        [TERN, GULL, 'var3 = get_boat(boat_id="$var9.boat_id$")'],
        "needs_input unsure",
        [TERN, GULL, 'var3 = get_boat(boat_id="$var2.boat_id$")'],
    ),
    "one source for both ends": Case(
        [TERN, 'get_route(from_berth_code="$var1.berth_code$", to_berth_code="$var9.berth_code$")'],
        "needs_input unsure",
        [TERN, 'get_route(from_berth_code="$var1.berth_code$", to_berth_code="$var1.berth_code$")'],
        policy(insert_calls=False),
    ),
    "two references made one": Case(
        [DEPTH, 'radio.send_message(text="$var1.water_depth$ - $var9.water_depth$")'],
        "needs_input unsure",
        [DEPTH, 'radio.send_message(text="$var1.water_depth$ - $var1.water_depth$")'],
    ),
    "the next best": Case(
        [TERN, GULL, 'var3 = get_boat(boat_id="$var9.boat_id$")'],
        "needs_input unsure",
        [TERN, GULL, 'var3 = get_boat(boat_id="$var1.boat_id$")'],
        function=refused,
    ),
    "a search cut short": Case(
        [TERN, GULL, 'get_route(input="a", to_brth_code="b")'],
        "needs_input unsure unsure",
        [TERN, GULL, 'get_route(from_berth_code="a", to_berth_code="b")'],
        policy(limits=Limits(search_states=1)),
    ),
    "an argument that makes a word": Case(
        'book_berth(berth_code="a", rats=2)', "needs_input unsure", 'book_berth(berth_code="a", rate=2)'
    ),
    "a goal's optional value": Case(
        'book_berth(berth_code="a")',
        "needs_input unsure",
        'book_berth(berth_code="a", nights=2)',
        {"goals": Goal("book_berth", {"nights": 2})},
    ),
    "the only output, with no rival": Case(
        [DEPTH, "radio.send_message()"],
        "needs_input unsure",
        [DEPTH, 'radio.send_message(text="$var1.water_depth$")'],
        DEAR_ASKS,
    ),
    "a shared word, with no rival": Case(
        [TERN, "get_fees()"], "needs_input unsure", [TERN, 'get_fees(berth="$var1.berth_code$")'], DEAR_ASKS
    ),
    "a linked literal, with no rival": Case(
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$")'],
        "needs_input unsure",
        ['var1 = get_berth(berth_code="a")', 'book_berth(nights="$var1.stay$", berth_code="a")'],
        DEAR_ASKS,
    ),
    "a key in a list, with no rival": Case(
        [TERN, "get_sailor()"], "needs_input unsure", [TERN, 'get_sailor(badge="$var1.crew.badge$")'], DEAR_ASKS
    ),
    "a description, with no rival": Case(
        [TERN, 'get_boat_tides(boat="$var1.boat_id$")'],
        "needs_input unsure",
        [TERN, 'get_boat_tides(boat="$var1.boat_id$", at="$var1.harbour$")'],
        DEAR_ASKS,
    ),
    "an object of that name, with no rival": Case(
        [TERN, "get_licence()"], "needs_input unsure", [TERN, 'get_licence(owner="$var1.owner$")'], DEAR_ASKS
    ),
    "another subject, with no rival": Case(
        ['var1 = find_boat(name="Tern", harbour="Ayr")', 'get_berth(harbour="Hull")'],
        "needs_input unsure",
        ['var1 = find_boat(name="Tern", harbour="Ayr")', 'get_berth(harbour="Hull", berth_code="$var1.berth_code$")'],
        DEAR_ASKS,
    ),
    "values in another order, for a risky tool": Case(
        "pay_dues(2, 'B-1')", "needs_input likely", 'pay_dues(boat_id="B-1", nights=2)'
    ),
    "values in another order": Case(
        "book_berth(2, 'B-1')", "repaired likely", 'book_berth(berth_code="B-1", nights=2)'
    ),
    "two named values exchanged": Case(
        'book_berth(berth_code=2, nights="B-1")', "needs_input unsure", 'book_berth(berth_code="B-1", nights=2)'
    ),
    "counted from one": Case(
        after_gauge("translate", "<node-1>"),
        "repaired safe safe safe likely safe",
        ["a = read_gauge()", 'b = translate(text="$a.text$")'],
    ),
    "counted from one, for a risky tool": Case(
        after_gauge("write_log", "<node-1>"),
        "needs_input safe safe safe likely safe",
        ["a = read_gauge()", 'b = write_log(text="$a.text$")'],
    ),
    "a tag that names nothing": Case(
        after_gauge("translate", "<thing>"),
        "needs_input safe safe safe unsure",
        ["a = read_gauge()", 'b = translate(text="$a.text$")'],
    ),
    "a dollar in a text": Case(
        '1. read_gauge()\n2. translate(text="Say $1")',
        "repaired likely",
        [GAUGE, 'var2 = translate(text="Say $var1$")'],
    ),
    "a dollar in a text, for a writer": Case(
        '1. read_gauge()\n2. radio.send_message(text="Say $1")',
        "needs_input likely",
        [GAUGE, 'var2 = radio.send_message(text="Say $var1$")'],
    ),
    "prose for a result": Case(
        [GAUGE, 'translate(text="the result of step 1")'], "repaired likely", [GAUGE, 'translate(text="$var1.text$")']
    ),
    "prose for a result, for a risky tool": Case(
        [GAUGE, 'write_log(text="the result of step 1")'],
        "needs_input likely",
        [GAUGE, 'write_log(text="$var1.text$")'],
    ),
    "a linked step": Case(
        after_gauge("translate", "", after=["a"]),
        "repaired safe safe safe likely",
        ["a = read_gauge()", 'b = translate(text="$a.text$")'],
    ),
    "a linked step, for a risky tool": Case(
        after_gauge("write_log", "", after=["a"]),
        "needs_input safe safe safe likely",
        ["a = read_gauge()", 'b = write_log(text="$a.text$")'],
    ),
    "a step that reads itself": Case(
        [GAUGE, 'var2 = translate(text="$var2$")'], "repaired likely", [GAUGE, 'var2 = translate(text="$var1.text$")']
    ),
    "a risky step that reads itself": Case(
        [GAUGE, 'var2 = write_log(text="$var2$")'],
        "needs_input likely",
        [GAUGE, 'var2 = write_log(text="$var1.text$")'],
    ),
    "words that may be meant": Case(
        [GAUGE, 'translate(text="Rate the result of step 1 briefly")'],
        "needs_input unsure",
        [GAUGE, 'translate(text="Rate $var1$ briefly")'],
    ),
}

RIVALS = {
    "another case beats a slip": Case(
        'get_boat(Boat_Id="a", baot_id="b")', "needs_input safe unsure", 'get_boat(boat_id="a")'
    ),
    "a plural beats a placeholder": Case(
        'get_fees(input="a", berths="b")', "needs_input unsure likely", 'get_fees(berth="b")'
    ),
    "a slip beats a placeholder": Case(
        'get_fees(input="a", breth="b")', "needs_input unsure likely", 'get_fees(berth="b")'
    ),
    "an abbreviation beats a placeholder": Case(
        'get_fees(input="a", ber="b")', "needs_input unsure unsure", 'get_fees(berth="b")'
    ),
    "a doubtful slip beats an abbreviation": Case(
        'get_fees(ber="a", bert="b")', "needs_input unsure unsure", 'get_fees(berth="b")'
    ),
    "a word of the tool's name beats a word too few": Case(
        'get_boat(boat="a", id="b")', "needs_input unsure unsure", 'get_boat(boat_id="b")'
    ),
    "an alias beats a plural": Case(
        'get_fees(berths="a", spot="b")',
        "needs_input unsure safe",
        'get_fees(berth="b")',
        policy(tools={"get_fees": ToolPolicy(parameter_aliases={"spot": "berth"})}),
    ),
    "a placeholder beats a value that another call passes": Case(
        ['get_fees(berth="North 2")', 'get_fees(input="a", spot="North 2")'],
        "needs_input unsure unsure",
        ['get_fees(berth="North 2")', 'get_fees(berth="a")'],
    ),
    "a null under a shortened name": Case(
        "get_boat(id=null)", "needs_input safe safe", 'get_boat(boat_id="$boat_id$")'
    ),
    "an argument twice, in two cases": Case(
        'find_boat(harbour="Hull", Harbour="Hull")',
        "needs_input unsure safe",
        'find_boat(harbour="Hull", name="$name$")',
    ),
    "the name that lacks the fewest words": Case("boat()", "needs_input unsure safe", 'get_boat(boat_id="$boat_id$")'),
    "a plural comes close to a synonym": Case(
        "get_tides()", "needs_input unsure", "get_tide()", tools=look_ups("fetch_tides", "get_tide")
    ),
    "a plural comes close to a filler": Case(
        "get_tides()", "needs_input unsure", "get_tide()", tools=look_ups("get_tides_info", "get_tide")
    ),
    "a namespace comes close to a synonym": Case(
        "get_tides()", "needs_input unsure", "port.get_tide()", tools=look_ups("port.get_tide", "fetch_tides")
    ),
    "a description alone does not choose the tool": Case(
        'boat(harbour="a")', "needs_input unsure safe", 'find_boat(harbour="a", name="$name$")'
    ),
    "a tool that has the argument beats one with a gap": Case(
        'book(nights="2")', "needs_input unsure unsure safe", 'book_berth(nights=2, berth_code="$berth_code$")'
    ),
    "a tool that has the argument, given as yes": Case(
        'book(power="yes")', "needs_input unsure unsure safe", 'book_berth(power=true, berth_code="$berth_code$")'
    ),
    "a plural beats an envelope": Case(
        ["var1 = get_tide()", 'get_fees(berth="$var1.data.level$")'],
        "needs_input unsure",
        ["var1 = get_tide()", 'get_fees(berth="$var1.data.levels$")'],
        tools=[giving("get_tide", level=TEXT, data=record(levels=TEXT)), *look_ups("get_fees", berth=TEXT)],
    ),
    "a plural beats a deeper key": Case(
        ["var1 = get_tide()", 'get_fees(berth="$var1.level$")'],
        "needs_input unsure",
        ["var1 = get_tide()", 'get_fees(berth="$var1.levels$")'],
        tools=[giving("get_tide", levels=TEXT, peak=record(level=TEXT)), *look_ups("get_fees", berth=TEXT)],
    ),
    "a plural under the real parent beats a made-up parent": Case(
        ["var1 = get_tide()", 'get_fees(berth="$var1.peak.level$")'],
        "needs_input unsure",
        ["var1 = get_tide()", 'get_fees(berth="$var1.peak.levels$")'],
        tools=[giving("get_tide", level=TEXT, peak=record(levels=TEXT)), *look_ups("get_fees", berth=TEXT)],
    ),
    "a label on two steps that both fit": Case(
        [
            TERN,
            GULL.replace("var2", "var1"),
            'get_route(from_berth_code="$var1.berth_code$", to_berth_code="$var2.berth_code$")',
        ],
        "repaired likely",
        [TERN, GULL, 'get_route(from_berth_code="$var1.berth_code$", to_berth_code="$var2.berth_code$")'],
    ),
    "a reused label's exact key beats a plural": Case(
        ["var1 = get_tide()", "var1 = get_swell()", 'get_fees(berth="$var1.level$")'],
        "repaired likely",
        ["var1 = get_tide()", "var2 = get_swell()", 'get_fees(berth="$var1.level$")'],
        tools=[giving("get_tide", level=TEXT), giving("get_swell", levels=TEXT), *look_ups("get_fees", berth=TEXT)],
    ),
    "the producer that feeds this parameter elsewhere": Case(
        [
            TERN,
            GULL,
            'var3 = get_flags(status="$var2.status$")',
            'var4 = get_boat(boat_id="$var1.boat_id$")',
            'var5 = remove_boat(boat_id="$var9.boat_id$")',
        ],
        "needs_input likely",
        [
            TERN,
            GULL,
            'var3 = get_flags(status="$var2.status$")',
            'var4 = get_boat(boat_id="$var1.boat_id$")',
            'var5 = remove_boat(boat_id="$var1.boat_id$")',
        ],
    ),
    "a producer with the key beats one that declares none": Case(
        [TERN, "var2 = get_contact()", 'var3 = get_boat(boat_id="$var9.boat_id$")'],
        "repaired likely",
        [TERN, "var2 = get_contact()", 'var3 = get_boat(boat_id="$var1.boat_id$")'],
    ),
    "a step left out is inserted": Case(
        [TERN, 'var3 = get_boat(boat_id="$var2.boat_id$")'],
        "needs_input unsure",
        [TERN, 'var2 = find_boat(name="$name$")', 'var3 = get_boat(boat_id="$var2.boat_id$")'],
    ),
    "a stranger's echo is not taken": Case(
        ['var1 = translate(text="a")', "var2 = write_log()"],
        "needs_input safe",
        ['var1 = translate(text="a")', 'var2 = write_log(text="$text$")'],
    ),
    "an output beats a copied literal": Case(
        ['var1 = translate(text="a")', 'radio.send_message(town="$var1.owner_record$")'],
        "needs_input unsure unsure",
        ['var1 = translate(text="a")', 'radio.send_message(text="$var1.text$")'],
    ),
    "a key of its own beats one in a list": Case(
        ["var1 = get_crew()", "get_sailor()"],
        "repaired likely",
        ["var1 = get_crew()", 'get_sailor(badge="$var1.badge$")'],
        tools=[giving("get_crew", badge=TEXT, hands=many(record(badge=TEXT))), *look_ups("get_sailor", badge=TEXT)],
    ),
    "a memory entry beats a record about the same subject": Case(
        'get_fees(harbour="Hull")',
        "repaired likely",
        'get_fees(harbour="Hull", berth="$berth$")',
        {"memory": {"var1": {"harbour": "Hull", "berth_code": "a"}, "berth": "b"}},
        tools=look_ups("get_fees", harbour=TEXT, berth=TEXT),
    ),
    "a look-up is inserted before a tool that writes": Case(
        'var2 = get_sailor(badge="$var1.badge$")',
        "needs_input unsure",
        ["var1 = find_sailor()", 'var2 = get_sailor(badge="$var1.badge$")'],
        tools=[
            giving("find_sailor", badge=TEXT),
            tool("add_sailor", record(), record(badge=TEXT)),
            *look_ups("get_sailor", badge=TEXT),
        ],
    ),
    "a look-up of its reader's subject is inserted": Case(
        'var2 = get_sailor(badge="$var1.badge$")',
        "needs_input unsure",
        ["var1 = find_sailor()", 'var2 = get_sailor(badge="$var1.badge$")'],
        tools=[giving("find_tide", badge=TEXT), giving("find_sailor", badge=TEXT), *look_ups("get_sailor", badge=TEXT)],
    ),
    "a goal's value is added to the call that lacks it": Case(
        'get_berth(berth_code="a")',
        "needs_input unsure",
        'get_berth(berth_code="a", harbour="Hull")',
        {"goals": Goal("get_berth", {"berth_code": "a", "harbour": "Hull"})},
    ),
}
"""Here a share decides which of two readings wins, or whether it wins by the margin."""

CASES = ONE_SIGNAL | RIVALS
