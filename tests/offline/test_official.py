"""NESTFUL's own figures. The expected values are worked out by hand from its definitions."""

import json
from contextlib import closing

import pytest

from refraction.offline import nestful_scores as matching
from refraction.offline import nestful_scores as running
from refraction.offline.nestful_scores import Scoring
from tests.offline.test_nestful import ADD, sums

BASIC = """
def add(a, b):
    print("adding")
    return a + b

def subtract(a, b):
    return a - b
"""
OTHERS = """
import os
seen = []

def add(a, b): return "the map must not win over the basic file"
def same(value): return value
def nest(value): return (value, [(value,)])
def count(): seen.append(1); return len(seen)
def leave(): raise SystemExit
def die(): os._exit(3)
def stall(): return 9 ** 9 ** 9
def wait(): return input()
def litter(): open("litter.txt", "w").close(); return 1
def lack(): import not_installed_anywhere
"""
NAMES = ["add", "same", "nest", "count", "leave", "die", "stall", "wait", "litter", "lack"]
TOOLS = [{"name": name, "output_parameters": {"result": {}}} for name in [*NAMES, "subtract"]]


def call(name, label="$var_1", **arguments):
    return {"name": name, "arguments": arguments} | ({"label": label} if label else {})


def figures(*tasks):
    texts = [(gold, ours if isinstance(ours, str) else json.dumps(ours)) for gold, ours in tasks]
    return matching.figures([(matching.gold_calls(gold), matching.predicted_calls(text)) for gold, text in texts])


F, G, H = call("f", x=5), call("g", "$var_2", y="$var_1.result$"), call("h", "$var_3")


@pytest.mark.parametrize(
    ("predicted", "share"),
    [
        ([call("f", "var9", x="5"), call("g", "b", y="$var9.result")], 1),
        ([F, G, call("var_result", None)], 1),
        ([{"name": "f", "parameters": {"x": 5}, "label": "$var_1"}, G], 1),
        ([call("f", x=5.0), G], 1 / 2),
        ([call("f", "$a", x=5), call("g", "$b", y="$a.result$")], 1 / 2),
        ([call("f", None, x=5), call("g", None, y="$var_1.result$")], 1 / 2),
        ([H, G], 0),
        ([F, G, H], 2 / 3),
        ([H, F, G], 0),
        ([F, G, call("h", "$var_1")], 1 / 3),
        ([F], 1 / 2),
        ([F, G, {"arguments": {}}], 0),
        ([F, G | {"arguments": "{}"}], 0),
        ([call("f", None, x=5), {"arguments": {}}], 1 / 2),
        ([{"name": "f", "parameters": {"x": 5}}], 0),
        (f"```json\n{json.dumps([F, G])}\n```", 0),
        (json.dumps(F), 0),
    ],
)
def test_the_match_has_the_scorers_quirks(predicted, share):
    found = figures(([F, G], predicted))
    assert (found["partial_match"], found["full_match"]) == (share, share == 1)


def test_a_label_is_grounded_in_a_list_but_not_in_an_object():
    gold = [F, call("g", "$var_2", y=["$var_1.a$"], z={"k": "$var_1.a$"})]
    assert matching.gold_calls(gold)[1].slots == ["y = ['$f.a$']", "z = {'k': '$var_1.a$'}"]


def test_f1_is_averaged_over_the_golds_items_and_takes_the_last_call():
    first = [call("f", x=1), call("f", x=2), call("g", y=3)], [call("f", x=2), call("other", y=3, z=9)]
    found = figures(first, ([call("g", y=3)], [call("g", y=3), call("f", x=2)]))
    assert found["f1_intent"] == pytest.approx((2 / 3 + 2 / 3) / 2)
    assert found["f1_slot"] == pytest.approx((2 / 3 + 2 / 4) / 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("executable_functions")
    (path / "basic_functions.py").write_text(BASIC)
    (path / "py_code_file_1.py").write_text(OTHERS)
    (path / "func_file_map.json").write_text(json.dumps(dict.fromkeys(NAMES, "py_code_file_1.py")))
    return path


@pytest.fixture(scope="module")
def player(folder):
    with closing(running.Player(running.Functions.load(str(folder)))) as player:
        yield player


@pytest.mark.parametrize(
    ("calls", "gold", "won"),
    [
        (sums(), 7.0, True),
        (sums(), "7", False),
        ([call("subtract", arg_1=5, arg_0=2)], 3, True),
        ([call("same", value=0.3349)], 0.33, True),
        ([call("same", value=0.3349)], 0.333, False),
        ([call("same", value=2.04)], 2, False),
        ([call("nest", value=1)], [1, [[1]]], True),
        ([call("count"), call("count")], 1, True),
        ([call("same", value=4), call("same", value="$var_1.result")], 4, True),
        ([call("same", value=4), call("same", value="$var_1.output_0$")], 4, False),
        ([call("same", value="$5")], "$5", True),
        ([call("same", value=["$var_1.result$"])], ["$var_1.result$"], True),
        ([call("same", None, value=4)], 4, False),
        ([call("same", value=4), call("var_result")], 4, False),
        ([call("unknown")], 0, True),
        ([], 0, False),
        *(([call(name)], 1, False) for name in ("leave", "die", "wait")),
        ([call("litter")], 1, True),
    ],
)
def test_a_win_is_the_scorers(player, folder, calls, gold, won):
    assert player.play(calls, TOOLS, gold).won is won
    assert len(list(folder.iterdir())) == 3


def test_a_tool_needs_exactly_one_output(player):
    assert not player.play([call("same", value=4)], [{"name": "same", "output_parameters": {"a": {}, "b": {}}}], 4).won


def test_a_prediction_that_runs_too_long_loses_and_the_next_is_played(folder, monkeypatch):
    monkeypatch.setattr(running, "SECONDS", 1)
    with closing(running.Player(running.Functions.load(str(folder)))) as player:
        assert player.play([call("stall")], TOOLS, 1)[:2] == (
            False,
            "failed: it ran for over 1 s, or ended its process",
        )
        assert player.play(sums(), TOOLS, 7).won


@pytest.fixture
def score(cli, log):
    def run(replies, *options, answer=7.0):
        task = {"input": "1 + 2 + 4?", "output": sums(), "tools": [ADD], "gold_answer": answer}
        data = log(*(task | {"sample_id": place} for place in range(len(replies))), name="gold.jsonl")
        predictions = log(*({"sample_id": place, "generated_text": text} for place, text in enumerate(replies)))
        return cli("eval", "nestful", "--data", data, "--predictions", predictions, *options)

    return run


def test_each_stage_is_scored_on_what_would_run_then(score, folder):
    text = json.dumps(sums())
    replies = [text, json.dumps(sums("Add")), f"```json\n{text}\n```", text.replace(".result", ".sum"), text[:-9]]
    report = score(replies, "--functions", folder, "--json").json
    for key in ("full_match", "win_rate"):
        assert [report["totals"]["official"][stage][key] for stage in ("before", "after", "confirmed")] == [
            0.2,
            0.6,
            0.8,
        ]
    assert report["traces"][1]["official"]["after"]["answer"] == "returned 7"
    assert report["traces"][4]["official"]["confirmed"]["calls"] == []


def test_a_move_that_waits_for_a_confirm_is_not_made_unattended(score):
    reply = [call("add", "$var_2", arg_0="$var_1.result$", arg_1=4), call("add", "$var_3", arg_0=1, arg_1=2)]
    official = score([json.dumps(reply)], "--json").json["traces"][0]["official"]
    assert official["after"] == official["before"]
    assert official["confirmed"]["partial_match"] == 1


def test_no_function_runs_unless_it_is_asked_for(score):
    assert score([json.dumps(sums())], "--json").json["totals"]["official"]["before"]["win_rate"] is None
    assert "The win rate needs --functions." in score([json.dumps(sums())]).out


def test_an_answer_is_json_text_only_in_a_result_file(score, cli, log, folder):
    def win_rate(done):
        return done.json["totals"]["official"]["before"]["win_rate"]

    text, options = json.dumps(sums()), ("--functions", folder, "--json")
    assert win_rate(score([text], *options, answer="7")) == 0
    row = {"generated_text": text, "output": text, "tools": json.dumps([ADD]), "gold_answer": "7"}
    assert win_rate(cli("eval", "nestful", "--predictions", log(row), *options)) == 1
    del row["gold_answer"]
    assert "line 1: its task has no `gold_answer`" in cli("eval", "nestful", "--predictions", log(row), *options).err


def test_a_missing_module_is_named_and_tools_that_we_cannot_read_are_scored(cli, log, folder):
    task = {"output": sums(), "tools": [ADD], "gold_answer": 7, "generated_text": json.dumps(sums())}
    lacking = task | {"tools": [ADD | {"name": "lack"}], "generated_text": json.dumps([call("lack")])}
    rows = log(lacking, task | {"tools": [ADD, "tools.json"]}, b"{")
    done = cli("eval", "nestful", "--predictions", rows, "--functions", folder, "--json")
    official = done.json["totals"]["official"]
    assert (official["scored"], official["after"]["win_rate"], len(done.json["bad_rows"])) == (2, 0.5, 2)
    assert "not_installed_anywhere" in done.err


def test_workers_give_the_same_figures(score, folder, monkeypatch):
    monkeypatch.setattr(Scoring, "chunk_rows", 2)
    replies = [json.dumps(sums()), json.dumps(sums("Add")), "No."] * 3
    alone, shared = (score(replies, "--functions", folder, "--json", "--cases", 3, "-j", n).json for n in (1, 2))
    assert alone == shared
    assert alone["totals"]["official"]["after"]["win_rate"] == pytest.approx(2 / 3)
