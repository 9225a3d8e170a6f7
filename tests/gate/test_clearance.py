"""Nothing gets round the gate."""

import pytest

from refraction import Policy, ToolPolicy, assess, compress, refract
from refraction.api.pipeline import judge
from refraction.api.request import make_request
from refraction.differ.revision import Revision
from refraction.gate.decision import Fix
from refraction.gate.signals import Signal
from refraction.model.edits import Change
from tests.gate.cases import HARBOUR, TERN


@pytest.mark.parametrize(
    ("signals", "holds", "status"),
    [
        ((Signal.LOSSLESS,), None, "repaired"),
        (None, None, "rejected"),
        ((), None, "needs_input"),
        ((Signal.UNREAD, Signal.LINKED), None, "needs_input"),
        ((Signal.OTHER_VALUE,), (), "needs_input"),
        ((Signal.OTHER_ACTION,), None, "rejected"),
    ],
    ids=["evidence", "no fix", "no signal", "signals that only rank", "no confirm of its own", "withheld"],
)
def test_the_judge_lets_run_only_what_has_passed(signals, holds, status):
    request = make_request('get_boat(boat_id="a")', HARBOUR, None, Policy())
    revision = Revision(request, request.parsed)
    change = Change("set_value", 0, ("boat_id",), "a", "b")
    revision.add(
        *[] if signals is None else [Fix([change], signals, "confirm_x_00000000", holds=holds)], changes=[change]
    )
    assert [call.status for call in judge(revision).calls] == [status]


def test_a_destructive_call_waits_until_its_new_source_is_confirmed():
    lines = [TERN, TERN.replace("var1", "var2"), 'scuttle_boat(boat_id="$var2.boat_id$")']
    result = compress(lines, HARBOUR)
    assert [call.status for call in result.calls] == ["valid", "needs_input"]
    (confirm,) = result.questions
    assert "scuttle_boat is destructive" in confirm.message
    assert result.answer({confirm.id: True}).calls[1].arguments == {"boat_id": "$var1.boat_id$"}
    kept = result.answer({confirm.id: False})
    assert (kept.status, len(kept.calls)) == ("valid", 3)


@pytest.mark.parametrize(("reader", "runs"), [("get_boat", True), ("scuttle_boat", False)])
def test_so_does_one_whose_source_is_replaced_by_the_memory(reader, runs):
    lines = [TERN, f'{reader}(boat_id="$var1.boat_id$")']
    assert assess(lines, HARBOUR, memory={"var1": {"boat_id": "old"}}).cheaper.runnable is runs


def test_a_goal_fills_nothing_unattended_into_a_call_that_overwrites():
    result = refract("write_log()", HARBOUR, goals='write_log(text="Calm")')
    assert (result.status, [question.kind for question in result.questions]) == ("needs_input", ["confirm"])
    appends = Policy(tools={"write_log": ToolPolicy(effects="write")})
    assert refract("write_log()", HARBOUR, goals='write_log(text="Calm")', policy=appends).status == "repaired"


@pytest.mark.parametrize("name", ["mark_read", "get_or_create_ticket", "find_and_replace", "ticket_search"])
def test_only_a_name_that_opens_with_its_one_reading_verb_is_taken_to_read(name):
    def status(tool):
        spec = {"name": tool, "parameters": {"properties": {"email": {"type": "string"}}, "required": ["email"]}}
        return refract(f"{tool}()", [spec], memory={"user": {"email": "a@b.c"}}).status

    assert (status("get_ticket"), status(name)) == ("repaired", "needs_input")
