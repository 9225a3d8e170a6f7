import pytest

from refraction import OptionError, Policy, Result, ToolPolicy, refract, verify
from refraction.api import verification
from refraction.errors import EngineError
from tests.core.mutations import broken
from tests.core.world import CATALOG, FROM, SPECS, TRIP, record, repair, tool, trip

HOME = {"home": {"stationId": "HM"}}


def changed(result, place, **fields):
    calls = list(result.calls)
    calls[place] = calls[place].model_copy(update=fields)
    return result.model_copy(update={"calls": calls})


def passing(result, place, **arguments):
    """None takes an argument away."""
    merged = result.calls[place].arguments | arguments
    return changed(result, place, arguments={name: value for name, value in merged.items() if value is not None})


def keeping(result, *places):
    return result.model_copy(update={"calls": [result.calls[place] for place in places]})


def gaps(verdict):
    assert not verdict
    return [(gap.step, *gap.path) for gap in verdict.gaps]


@pytest.fixture
def repaired():
    result = repair(*trip("find_station", "find_staton"))
    assert result.status == "repaired"
    return result


def test_a_repaired_sequence_passes(repaired):
    verdict = verify(repaired, CATALOG)
    assert verdict
    assert str(verdict) == "NL2Flow: the data flow is sound."
    assert verdict.model_dump(mode="json") == {"format_version": 1, "sound": True, "gaps": [], "assumed": []}


def test_repairs_of_damaged_sequences_pass_unless_they_are_rejected():
    results = [refract(steps, CATALOG, **options) for steps, options in map(broken, range(100, 120))]
    assert [bool(verify(result, CATALOG)) for result in results] == [r.status != "rejected" for r in results]


BREAKS = {
    "a producer is gone": (lambda r: keeping(r, 0, 2, 3), [(2, "destinationStationId")]),
    "a producer comes late": (lambda r: keeping(r, 0, 1, 3, 2), [(3, "trainId")]),
    "a label differs": (lambda r: changed(r, 0, label="var9"), [(2, "originStationId")]),
    "a label is hidden": (lambda r: changed(r, 2, label="var1"), [(3, "trainId")]),
    "a key is wrong": (lambda r: passing(r, 2, originStationId="$var1.stationID$"), [(2, "originStationId")]),
    "a key is another tool's": (lambda r: passing(r, 3, trainId="$var1.trains[0].trainId$"), [(3, "trainId")]),
    "a call reads itself": (lambda r: passing(r, 3, trainId="$var4.booking_id$"), [(3, "trainId")]),
    "a nested reference dangles": (lambda r: passing(r, 3, extras=["to $var7.x$"]), [(3, "extras", 0)]),
    "a required argument is gone": (lambda r: passing(r, 2, date=None), [(2, "date")]),
    "an argument is unknown": (lambda r: passing(r, 0, city="Leeds"), [(0, "city")]),
    "nobody was asked": (lambda r: passing(r, 2, date="$date$"), [(2, "date")]),
    "a tool is unknown": (lambda r: changed(r, 3, name="book"), [(3,)]),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_sequence_broken_on_purpose_fails(repaired, name):
    damage, expected = BREAKS[name]
    assert gaps(verify(damage(repaired), CATALOG)) == expected


def test_a_reference_to_the_only_label_is_still_one_when_its_step_is_gone():
    result = repair('station = find_station(town="Hull")', 'send_note(recipient="desk", text="At $station.zone$")')
    assert gaps(verify(keeping(result, 1), CATALOG)) == [(1, "text")]


def test_the_latest_step_with_a_label_is_the_one_that_is_read():
    result = repair(FROM, "var2 = lock_locker(locker=1)", 'var3 = get_booking(booking_id="b")', TRIP[1], TRIP[2])
    assert verify(result, CATALOG)
    assert gaps(verify(changed(result, 2, label="var1"), CATALOG)) == [(4, "originStationId")]


def test_the_catalog_that_is_given_decides(repaired):
    other = [tool("find_station", record(["town"], town={}), record(code={})), *SPECS[1:]]
    assert gaps(verify(repaired, other)) == [(2, "originStationId"), (2, "destinationStationId")]


def test_open_questions_are_assumed_and_named():
    result = repair(*trip(', date="2031-05-04"', ""))
    assert str(verify(result, CATALOG)) == "NL2Flow: the data flow is sound, given answers to: date"
    assert gaps(verify(result.model_copy(update={"questions": []}), CATALOG)) == [(2, "date")]


def test_the_memory_is_the_results_unless_one_is_given():
    result = repair(*trip("$var1.", "$home."), memory=HOME)
    loaded = Result.model_validate_json(result.model_dump_json())
    assert verify(result, CATALOG)
    assert verify(loaded, CATALOG, memory=HOME)
    assert gaps(verify(loaded, CATALOG)) == [(2, "originStationId")]
    assert gaps(verify(result, CATALOG, memory={"home": {"zone": 1}})) == [(2, "originStationId")]


def test_the_host_supplies_withheld_parameters():
    policy = Policy(tools={"send_note": ToolPolicy(withheld_parameters=("recipient",))})
    result = repair('send_note(text="$5 or $6")', policy=policy)
    assert verify(result, CATALOG)
    assert gaps(verify(result, CATALOG, policy=Policy())) == [(0, "recipient")]


@pytest.mark.parametrize("text", ["order_pizza(size=3)", '{"name": "send_note", "arguments": {"text": "a'])
def test_a_rejected_result_never_passes(text):
    result = refract(text, CATALOG)
    assert result.status == "rejected"
    assert "rejected" in str(verify(result, CATALOG))


def test_a_reply_with_no_calls_passes():
    assert verify(refract("Have a good trip.", CATALOG), CATALOG)


def test_a_long_sequence_is_checked_from_end_to_end():
    result = repair(FROM, *['send_note(recipient="desk", text="$var1.zone$")'] * 45)
    assert verify(result, CATALOG)
    assert gaps(verify(passing(result, 45, text="$var1.zones$"), CATALOG)) == [(45, "text")]


def test_the_verdict_is_the_validators(repaired, monkeypatch):
    monkeypatch.setattr(verification, "runs_in_order", lambda *_: False)
    with pytest.raises(EngineError, match="unsound"):
        verify(repaired, CATALOG)


def test_a_models_text_cannot_steer_the_terminal(repaired):
    assert "\x1b" not in str(verify(passing(repaired, 0, **{"\x1b[2J": "$var8.\x1b[2J$"}), CATALOG))


def test_only_a_result_can_be_verified():
    with pytest.raises(OptionError, match="not a list"):
        verify(TRIP, CATALOG)
