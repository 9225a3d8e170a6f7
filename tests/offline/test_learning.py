import json
import pickle

import pytest

from refraction import Guard, Mapping, Policy, RefractionError, ToolPolicy, refract
from refraction.model.hints import Hints, MappingHint, ParameterAlias, ToolAlias
from refraction.offline.learning import hints_text

PLACE, HOTELS, FOOD = "TripadvisorSearchLocation", "TripadvisorSearchHotels", "TripadvisorSearchRestaurants"
HINTS = Hints(
    tool_aliases=(ToolAlias(alias="géocode", tool=PLACE, support=3),),
    parameter_aliases=(ParameterAlias(tool=HOTELS, alias="people", parameter="adults", support=2),),
    mappings=(MappingHint(from_tool=PLACE, key="geoId", to_tool=FOOD, parameter="locationId", support=9),),
)


@pytest.fixture
def learn(cli, log):
    return lambda *rows, options=(): cli("learn", log(*rows), "-c", "builtin:travel", *options).json


def aliases(hints):
    return [(hint["alias"], hint["support"]) for hint in hints["tool_aliases"] + hints["parameter_aliases"]]


def meal(city="Porto", **arguments):
    return [
        {"name": PLACE, "arguments": {"query": city}, "label": "var1"},
        {"name": FOOD, "arguments": arguments, "label": "var2"},
    ]


def turn(tool, result, **arguments):
    call = {"id": "a", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": json.dumps(result)},
    ]


def test_a_safe_repair_teaches_and_a_likely_one_does_not(learn, stay):
    safe, likely = stay(checkOut=None, check_out="2027-05-03"), stay("TripadvisorSearchHotls")
    assert aliases(learn(safe, safe, likely, likely)) == [("check_out", 2)]
    assert aliases(learn(safe)) == []
    assert aliases(learn(safe, options=("--min-support", 1))) == [("check_out", 1)]


def test_the_ground_truth_confirms_or_contradicts(learn, stay):
    confirmed = {"calls": stay("TripadvisorSearchHotls"), "ground_truth": stay()}
    contradicted = {"calls": stay("tripadvisor_search_hotels"), "ground_truth": meal(locationId="1")}
    assert aliases(learn(confirmed, confirmed, contradicted, contradicted)) == [("TripadvisorSearchHotls", 2)]


def test_the_models_own_next_try_confirms_unless_it_fails(learn):
    first = turn(PLACE, {"error": "no"}, town="Porto")
    worked, failed = (first + turn(PLACE, result, query="Porto") for result in ({"geoId": "1"}, {"error": "no"}))
    assert aliases(learn(worked, worked)) == [("town", 2)]
    assert aliases(learn(failed, failed)) == []


def test_no_alias_for_a_name_that_means_several_things(learn, stay):
    def searched(meant):
        return {"calls": ['TripadvisorSearchLocations(query="Porto")'], "ground_truth": [f'{meant}(query="Porto")']}

    def retried(meant):
        return turn("TripadvisorSearchLocations", {"error": "no"}, query="Porto") + turn(meant, {}, query="Porto")

    for row in (searched, retried):
        assert aliases(learn(*[row(PLACE)] * 3)) == [("TripadvisorSearchLocations", 3)]
        assert aliases(learn(*[row(PLACE)] * 3, row("SkyScrapperSearchAirport"))) == []
    adults, rooms = ({"calls": stay(adult=2), "ground_truth": stay(**{name: 2})} for name in ("adults", "rooms"))
    assert aliases(learn(adults, adults)) == [("adult", 2)]
    assert aliases(learn(adults, adults, rooms)) == []


@pytest.mark.parametrize(("answers", "expected"), [("yy", [2]), ("yyn", []), ("--", [])])
def test_confirms_in_a_redacted_audit_log(cli, tmp_path, stay, answers, expected):
    guard = Guard("builtin:travel", audit=tmp_path / "audit.jsonl", policy=Policy(defensive=True))
    for answer in answers:
        verdict = {"y": True, "n": False}.get(answer)
        guard.check(stay("TripadvisorSearchHotls"), on_question=lambda _, verdict=verdict: verdict)
    assert [support for _, support in aliases(cli("learn", tmp_path / "audit.jsonl").json)] == expected


def test_mappings_come_from_references_and_from_copied_values(learn):
    copied = turn(PLACE, {"geoId": "189180"}, query="Porto") + turn(FOOD, {}, locationId="189180")
    unsound = meal(locationId="$var1.name$", colour="red")
    (mapping,) = learn(meal(locationId="$var1.geoId$"), copied, unsound, unsound)["mappings"]
    assert MappingHint(**mapping) == HINTS.mappings[0].model_copy(update={"support": 2})


def test_no_mapping_for_a_parameter_that_often_has_another_source(learn):
    mapped = [meal(locationId="$var1.geoId$")] * 3
    assert learn(*mapped, meal(locationId="42"))["mappings"] == []
    assert learn(*mapped, meal(locationId="$var1.name$"))["mappings"] == []


def test_a_value_that_the_user_gave_or_a_tool_echoed_teaches_no_mapping(learn):
    def chain(request, query):
        asked = [{"role": "user", "content": request}, *turn(PLACE, {"name": "Porto"}, query=query)]
        return asked + turn("SkyScrapperSearchAirport", {}, query="Porto")

    found = [chain("Fly to the city of port wine.", "port wine")] * 2
    assert [mapping["key"] for mapping in learn(*found)["mappings"]] == ["name"]
    assert learn(*[chain("Fly to porto.", "port wine")] * 2)["mappings"] == []
    assert learn(*[chain("Fly there.", "Porto")] * 2)["mappings"] == []
    stated = {"input": "Fly to Oslo.", "calls": ['SkyScrapperSearchAirport(query="Oslo")']}
    assert learn(*found, stated)["mappings"] == []


def test_hints_from_one_half_help_on_the_other(cli, log, stay, tmp_path):
    def half(*cities):
        habit = [{"name": "TripadvisorGeocodeLocation", "arguments": {"query": "Faro"}}]
        truth = [habit[0] | {"name": PLACE}]
        for city in cities:
            yield {"calls": habit, "ground_truth": truth}
            for calls in (meal(city, locationId="$var1.geoId$"), meal(city)):
                yield {"calls": calls, "ground_truth": meal(city, locationId="$var1.geoId$")}

    hints, policy = tmp_path / "hints.yaml", log({"defensive": True}, name="policy.json")
    assert cli("learn", log(*half("Porto", "Oslo")), "-c", "builtin:travel", "--out", hints).code == 0
    command = "analyze", log(*half("Quito", "Perth")), "-c", "builtin:travel", "--policy", policy, "--json"
    plain, hinted = (cli(*command, *more).json["totals"]["metrics"] for more in ((), ("--hints", hints)))
    assert plain["after"]["full_match"] < hinted["after"]["full_match"]
    assert hinted["spoiled"] == 0


@pytest.mark.parametrize(("as_yaml", "encoding"), [(False, "utf-8"), (True, "utf-8-sig"), (False, "utf-16")])
def test_a_policy_loads_hints(tmp_path, as_yaml, encoding):
    path = tmp_path / "hints"
    path.write_text(hints_text(HINTS, as_yaml=as_yaml), encoding, newline="\r\n")
    assert Hints.load(path) == HINTS
    policy = Policy(hints=path)
    assert Policy(**policy.model_dump()) == policy
    path.unlink()
    assert pickle.loads(pickle.dumps(policy)) == policy
    result = refract(['var1 = géocode(query="Porto")', f"{FOOD}()"], "builtin:travel", policy=policy)
    assert (result.status, result.calls[1].arguments) == ("repaired", {"locationId": "$var1.geoId$"})


def test_the_last_hint_can_be_struck_out(tmp_path):
    text = hints_text(HINTS.model_copy(update={"mappings": HINTS.mappings * 2})).splitlines()
    (tmp_path / "hints.json").write_text("\n".join([*text[:-3], *text[-2:]]), "utf-8")
    assert Hints.load(tmp_path / "hints.json") == HINTS


def test_numbers_in_a_hints_file_may_be_text(tmp_path):
    (tmp_path / "hints").write_text(
        '{"format_version": "1", "tool_aliases": [{"alias": "a", "tool": "b", "support": "3"}]}'
    )
    assert Hints.load(tmp_path / "hints") == Hints(tool_aliases=(ToolAlias(alias="a", tool="b", support=3),))


def test_the_policys_own_entries_win(tmp_path):
    (tmp_path / "hints").write_text(hints_text(HINTS))
    own = {FOOD: ToolPolicy(aliases=("géocode",)), HOTELS: ToolPolicy(parameter_aliases={"people": "rooms"})}
    policy = Policy(hints=str(tmp_path / "hints"), tools=own, mappings=(Mapping("a", "b"),))
    assert policy.tools == own
    assert policy.mappings == (Mapping("a", "b"), Mapping("geoId", "locationId", PLACE, FOOD))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("[]", "is not a hints file"),
        ('{"format_version": 2}', "has format version 2"),
        ('{"format_version": 1,\n"mappings": [}', "line 2"),
        ('{"format_version": 1, "tool_aliases": [{"alias": "a"}]}', "entry 1.*tool: Field required"),
        ('{"format_version": 1, "mappings": [{}], "mappings": []}', 'key "mappings" two values'),
        ("format_version: 1\nmappings: [{}]\nmappings: []", 'key "mappings" two values'),
        ("format_version: 1\ntool_aliases: [{alias: a, tool: b}, {alias: a, tool: c}]", "means both b and c"),
    ],
)
def test_a_bad_hints_file_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "hints.json").write_text(text)
    with pytest.raises(RefractionError, match=f"hints.json.*{message}"):
        Policy(hints=tmp_path / "hints.json")


@pytest.fixture
def export(cli, log, tmp_path):
    def run(*rows, options=()):
        done = cli("export", log(*rows), "-c", "builtin:travel", "--out", tmp_path / "pairs.jsonl", *options)
        assert done.code == 0, done.err
        return [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]

    return run


def test_a_preference_pair_has_the_history_and_values_in_place_of_references(export):
    dates = {"checkIn": "2027-05-01", "checkOut": "2027-05-03"}
    messages = [{"role": "user", "content": "A hotel."}, *turn(PLACE, {"geoId": "189180"}, query="Porto")]
    (pair,) = export(messages + turn(HOTELS, {"error": "no"}, **dates), options=("--format", "preference"))
    assert [message["role"] for message in pair["prompt"]] == ["user", "assistant", "tool"]
    assert pair["prompt"][2] == {"role": "tool", "name": PLACE, "content": '{"geoId": "189180"}'}
    calls = [pair[side][0]["tool_calls"][0]["function"] for side in ("chosen", "rejected")]
    assert calls == [{"name": HOTELS, "arguments": dates | {"geoId": "189180"}}, {"name": HOTELS, "arguments": dates}]
    assert HOTELS in [tool["function"]["name"] for tool in pair["tools"]]


def test_only_finished_repairs_that_nothing_contradicts_are_exported(export, stay):
    rows = [{"input": "A hotel.", "calls": calls} for calls in (stay(), stay(checkIn=None), stay(adults="2"))]
    rows += [{"calls": stay(adults="2"), "ground_truth": stay()}, stay("TripadvisorSearchHotls")]
    safe, likely = export(*rows)
    assert safe["messages"][0] == {"role": "user", "content": "A hotel."}
    assert json.loads(safe["messages"][1]["content"]) == stay(adults=2)
    assert likely["messages"][0]["content"].startswith("Correct these tool calls:")
    assert export(*rows, options=("--safe-only",)) == [safe]


def test_a_slip_of_form_is_rejected_as_it_was_written_but_an_envelope_is_no_mistake(export):
    call = f'{{"name": "{PLACE}", "arguments": {{"query": "Porto"}}}}'
    slipped, wrapped = (f"<tool_call>{text}</tool_call>" for text in (call[:-1], call))
    rows = [
        {"input": "Porto?", "generated_text": text} for text in (slipped, wrapped, wrapped.replace("query", "Query"))
    ]
    slip, misnamed = export(*rows, options=("--format", "preference"))
    assert slip["rejected"] == [{"role": "assistant", "content": slipped}]
    assert misnamed["rejected"][0]["tool_calls"][0]["function"]["arguments"] == {"Query": "Porto"}


def test_a_call_in_a_messages_text_is_in_the_history_once(export):
    said = {
        "role": "assistant",
        "content": f'<tool_call>{{"name": "{PLACE}", "arguments": {{"query": "A"}}}}</tool_call>',
    }
    messages = [{"role": "user", "content": "A."}, said, {"role": "tool", "content": "{}"}, *turn(PLACE, {}, Query="B")]
    assert export(messages)[-1]["messages"][1] == said


def test_no_earlier_mistake_is_in_what_a_trainer_learns(export):
    messages = [{"role": "user", "content": "A hotel."}, *turn("make_it_up", {"error": "no"}, query="Porto")]
    messages += [*turn(PLACE, {"error": "no"}, Query="Faro"), *turn(PLACE, {"geoId": "1"}, query="Faro")]
    messages += [*turn(PLACE.lower(), {"geoId": "2"}, query="Porto"), *turn(PLACE, {}, Query="Braga")]
    pair = export(messages)[-1]

    def said(messages):
        calls = [[*one["tool_calls"][0]["function"].values()] if "tool_calls" in one else None for one in messages]
        return [call or one["content"] for call, one in zip(calls, messages, strict=True)]

    assert said(pair["completion"]) == [[PLACE, {"query": "Braga"}]]
    assert said(pair["prompt"])[1:4] == [
        ["make_it_up", {"query": "Porto"}],
        '{"error": "no"}',
        [PLACE, {"Query": "Faro"}],
    ]
    assert said(pair["messages"])[1:] == [
        *([PLACE, {"query": "Faro"}], '{"geoId": "1"}'),
        *([PLACE, {"query": "Porto"}], '{"geoId": "2"}'),
        [PLACE, {"query": "Braga"}],
    ]
    assert pair["messages"][4]["name"] == PLACE


def test_a_repair_that_the_log_speaks_against_is_not_exported(export, stay):
    failed = turn(PLACE, {"error": "no"}, town="Porto")
    assert export(failed + turn("SkyScrapperSearchAirport", {}, query="Porto")) == []
    assert len(export(failed + turn(PLACE, {}, query="Porto"))) == 1
    assert export({"calls": [stay()[0] | {"name": PLACE.lower()}], "ground_truth": stay()}) == []


def test_a_faulty_policy_is_named_with_or_without_hints(cli, log):
    policy, hints = log({"defensiv": True}, name="policy.json"), log({"format_version": 1}, name="hints.json")
    command = "analyze", log({"calls": meal("Oslo")}), "-c", "builtin:travel", "--policy", policy
    plain, hinted = cli(*command), cli(*command, "--hints", hints)
    assert hinted == plain
    assert hinted.code == 2
    assert "policy.json" in hinted.err


def test_a_draft_comes_with_no_empty_hints(cli, log, stay, tmp_path):
    output = cli("learn", log(stay()), "-c", "builtin:travel", "--draft", tmp_path / "draft.yaml")
    assert (output.code, output.out, "draft.yaml is empty" in output.err) == (0, "", True)
