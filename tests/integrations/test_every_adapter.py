"""What holds for every adapter, in plain, async and streaming runs."""

import io
import json

import pytest

from refraction import Guard, Limits, OptionError, Policy
from refraction.runtime import RepeatedCallError
from tests.integrations.harness import FRAMEWORKS, Play, Said

PARIS = '{"city": "Paris"}'
EMAIL = '{"to": "ann@example.com", "body": "Hi"}'


@pytest.fixture(params=FRAMEWORKS, ids=lambda run: run.__name__)
def framework(request):
    return request.param


@pytest.fixture(params=["sync", "async", "stream"])
def how(request):
    return request.param


@pytest.fixture
def run(framework, how):
    def played(*turns, cut_off=False, approve=True, **options):
        play = Play([[Said(*call) for call in turn] for turn in turns], cut_off, approve)
        assert framework(play, how, **options) == "done"
        play.assert_history_is_acceptable()
        assert play.offered == ["get_weather", "send_email"]
        return play

    return played


def test_a_valid_call_is_left_alone(run):
    play = run([("c1", "get_weather", '{"city": "$user.city$"}')])
    assert play.ran == [("get_weather", "$user.city$", 1)]


def test_a_misspelt_tool_is_repaired_in_the_history_too(run):
    play = run([("c1", "get_wether", '{"city": "Paris", "days": "2"}')])
    assert play.ran == [("get_weather", "Paris", 2)]
    (call,) = play.calls
    assert (call.id, call.name, json.loads(call.arguments)) == ("c1", "get_weather", {"city": "Paris", "days": 2})


def test_broken_json_is_repaired(run):
    assert run([("c1", "get_weather", "{'city': 'Paris',}")]).ran == [("get_weather", "Paris", 1)]


def test_a_truncated_call_never_runs(run, framework, how):
    play = run([("c1", "get_weather", '{"city": "Par')], cut_off=True)
    assert play.ran == []
    assert "cut off" in play.answer("c1")


def test_one_bad_call_among_parallel_ones_is_answered_and_the_rest_run(run):
    play = run(
        [("c1", "get_weather", PARIS), ("c2", "get_weather", '{"days": 2}'), ("c3", "getWeather", '{"city": "Rome"}')]
    )
    assert sorted(play.ran) == [("get_weather", "Paris", 1), ("get_weather", "Rome", 1)]
    assert "city is missing" in play.answer("c2")
    assert [call.name for call in play.calls] == ["get_weather"] * 3


def test_a_hopeless_name_gets_feedback_and_is_made_acceptable(run):
    play = run([("c1", "crm.launch rocket!", '{"fuel": 3}')], [("c2", "get_weather", PARIS)])
    assert 'There is no tool "crm.launch rocket!"' in play.answer("c1")
    assert play.ran == [("get_weather", "Paris", 1)]


def test_the_repair_comes_before_approval(run):
    play = run([("c1", "send_emial", EMAIL)])
    assert play.approvals == [("send_email", json.loads(EMAIL))]
    assert play.ran == [("send_email", "ann@example.com", "Hi")]


def test_a_refused_approval_holds_and_nobody_is_asked_about_a_blocked_call(run):
    play = run([("c1", "send_email", '{"body": "Hi"}'), ("c2", "send_emial", EMAIL)], approve=False)
    assert play.approvals == [("send_email", json.loads(EMAIL))]
    assert play.ran == []
    assert "to is missing" in play.answer("c1")


@pytest.mark.parametrize("how", ["async", "stream"])
def test_each_call_gets_an_id_of_its_own_and_an_echo_runs_once(run):
    rome = ("c1", "get_weather", '{"city": "Rome"}')
    play = run([("c1", "get_weather", PARIS), rome, rome])
    assert sorted(play.ran) == [("get_weather", "Paris", 1), ("get_weather", "Rome", 1)]


@pytest.mark.parametrize("how", ["async"])
class TestOnce:
    def test_a_question_goes_to_the_model_with_the_suggested_call(self, run):
        play = run([("c1", "get_weather", '{"city": "Paris", "wind": true}')])
        assert play.ran == []
        assert 'send: get_weather(city="Paris")' in play.answer("c1")

    def test_a_question_goes_to_the_callback_if_there_is_one(self, run):
        async def answer(question):
            return {"city": "Oslo"}[question.id]

        assert run([("c1", "get_weather", "{}")], on_question=answer).ran == [("get_weather", "Oslo", 1)]

    def test_validate_blocks_what_repair_would_edit(self, run):
        play = run([("c1", "get_weather", '{"city": "Paris", "days": "2"}')], mode="validate")
        assert play.ran == []
        assert "days=2" in play.answer("c1")

    def test_probe_only_observes(self, run):
        log = io.StringIO()
        play = run([("c1", "get_weather", '{"city": "Paris", "days": "2"}')], guard=Guard(mode="probe", audit=log))
        assert json.loads(play.calls[0].arguments)["days"] == "2"
        assert play.ran == [("get_weather", "Paris", 2)]
        assert json.loads(log.getvalue())["status"] == "repaired"

    def test_the_same_failing_call_ends_the_run_but_polling_does_not(self, run):
        with pytest.raises(RepeatedCallError, match="already failed 3 times"):
            run(*([(f"c{number}", "get_weather", "{}")] for number in range(6)))
        assert len(run(*([(f"c{number}", "get_weather", PARIS)] for number in range(6))).ran) == 6

    def test_a_fault_blocks_the_call(self, run, monkeypatch):
        monkeypatch.setattr("refraction.runtime.judging.make_request", lambda *_, **__: 1 / 0)
        play = run([("c1", "get_weather", PARIS)])
        assert play.ran == []
        assert "could not be checked" in play.answer("c1")

    def test_an_ordering_rule_reads_the_history(self, run):
        play = run(
            [("c1", "send_email", EMAIL)],
            [("c2", "get_weather", PARIS), ("c3", "send_email", EMAIL)],
            [("c4", "send_email", EMAIL)],
            policy=Policy(ordering=[("get_weather", "send_email")]),
        )
        assert [call[0] for call in play.ran] == ["get_weather", "send_email"]
        assert "must wait for get_weather" in play.answer("c3")

    def test_references_are_read_if_the_policy_asks(self, run):
        play = run(
            [("c1", "get_weather", PARIS)],
            [("c2", "send_email", '{"to": "ann", "body": "$get_weather.sky$"}')],
            policy=Policy(references=True),
        )
        assert play.ran[-1] == ("send_email", "ann", "clear in Paris")

    def test_a_reference_does_not_read_past_a_call_that_did_not_run(self, run):
        play = run(
            [("c1", "get_weather", PARIS)],
            [("c2", "get_weather", '{"city": "Rome", "days": "many"}')],
            [("c3", "send_email", '{"to": "ann", "body": "$get_weather.sky$"}')],
            policy=Policy(references=True),
        )
        assert play.ran == [("get_weather", "Paris", 1)]

    def test_a_call_that_was_not_approved_meets_no_ordering_rule(self, run):
        policy = Policy(ordering=[("send_email", "get_weather")])
        assert (
            run([("c1", "send_email", EMAIL)], [("c2", "get_weather", PARIS)], policy=policy, approve=False).ran == []
        )

    def test_a_reply_that_is_refused_whole_is_answered_call_by_call(self, run):
        play = run([("c1", "a b", "{"), ("c2", "get_weather", PARIS)], policy=Policy(limits=Limits(steps=1)))
        assert play.ran == []
        assert "past the limit" in play.answer("c2")

    def test_the_closing_step_of_a_sequence_is_no_tool(self, run):
        assert 'There is no tool "var_result"' in run([("c1", "var_result", "{}")]).answer("c1")

    def test_packed_calls_are_unpacked(self, run):
        uses = [{"recipient_name": "functions.get_weather", "parameters": given} for given in ({"city": "Rome"}, {})]
        play = run([("c1", "multi_tool_use.parallel", json.dumps({"tool_uses": uses}))])
        assert play.ran == [("get_weather", "Rome", 1)]
        assert "value of city" in play.answer("c1_2")

    def test_a_good_call_that_shares_its_id_with_a_bad_one_keeps_apart_from_it(self, run):
        assert run([("c1", "get_weather", "{}"), ("c1", "get_weather", PARIS)]).ran == [("get_weather", "Paris", 1)]

    def test_a_misspelt_option_is_named(self, run):
        with pytest.raises(OptionError, match="'mod'"):
            run(mod="probe")


def test_a_nullable_parameter_is_required_unless_it_has_a_default(framework, how):
    def list_files(folder: str | None, pattern: str | None = None) -> str:
        """The files of a folder."""
        return f"listed {folder} {pattern}"

    play = Play([[Said("c1", "list_files", "{}"), Said("c2", "list_files", '{"folder": null}')]])
    play.tools = lambda: [list_files]
    assert framework(play, how) == "done"
    assert "folder is missing" in play.answer("c1")
    assert play.answer("c2") == "listed None None"
