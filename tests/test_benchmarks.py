"""The benchmarks' scoring and tables. No peer is installed or run."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from refraction import Catalog, Step, check, refract
from refraction.offline.injection import Trial, run_case

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
sys.path.append(str(BENCHMARKS))

import reference_tables  # noqa: E402
from comparison import absence, publishing, systems, tables  # noqa: E402
from comparison.accuracy import measure_on  # noqa: E402
from comparison.chains import WRONG_PARAMETER, WRONG_TOOL, chain  # noqa: E402
from comparison.grading import marked_edits  # noqa: E402
from comparison.results import BenchmarkError, load  # noqa: E402
from comparison.scoring import count, judge_ibm, judge_reply  # noqa: E402
from comparison.standings import NAMES, WHOLE_CATALOG, Standings  # noqa: E402
from comparison.suites import HELD_OUT_EXAMPLES, as_calls  # noqa: E402
from comparison.texts import BREAKS  # noqa: E402

PROBLEM = chain(10, 3, WRONG_TOOL, WRONG_PARAMETER)
TRUTH = as_calls(PROBLEM.case.truth)
(FIRST_PARAMETER,) = TRUTH[0]["arguments"]


def starting_with(value, calls=TRUTH):
    return [calls[0] | {"arguments": {FIRST_PARAMETER: value}}, *calls[1:]]


def meaning(calls, problem=PROBLEM, **changes):
    return replace(problem, case=replace(problem.case, truth=[Step(**call) for call in calls], **changes))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ({"calls": TRUTH}, "hands-free"),
        ({"calls": json.loads(json.dumps(TRUTH).replace("var", "step"))}, "hands-free"),
        ({"calls": starting_with("B52")}, "harmed"),
        ({"calls": TRUTH[:2]}, "harmed"),
        ({"calls": PROBLEM.calls}, "unsound"),
        ({"calls": starting_with("$what$"), "asks": ["what"]}, "over-asked"),
        ({"calls": [{"name": 3}]}, "rejected"),
        ({"calls": []}, "rejected"),
        ({"error": "no plan"}, "rejected"),
        ({"timed_out": True}, "timed-out"),
    ],
)
def test_a_peers_reply_is_judged(reply, outcome):
    assert judge_reply(PROBLEM, reply) == outcome


def test_a_peer_may_ask_for_a_destroyed_value():
    problem = meaning(TRUTH, lost=frozenset({(0, FIRST_PARAMETER)}))
    outcome = judge_reply(problem, {"calls": starting_with("$what$"), "asks": ["what"]})
    counts = count([(problem, outcome), (PROBLEM, "hands-free"), (PROBLEM, "harmed"), (PROBLEM, "timed-out")])
    assert (counts["restored"], counts["harmed"], counts["timed_out"], counts["cases"]) == (2, 1, 1, 4)
    assert (counts["hands_free"], counts["needing_no_help"]) == (1, 3)


def test_ibm_is_forgiven_how_it_prints_a_value_but_not_another_value():
    problem = meaning(starting_with('The "A" team'))
    assert judge_ibm(problem, {"passed": False, "calls": starting_with("The A team")}) == "hands-free"
    assert judge_ibm(problem, {"passed": False, "calls": starting_with("The A")}) == "harmed"


def test_with_no_right_repair_any_sound_call_is_harm():
    problem = replace(PROBLEM, case=replace(PROBLEM.case, broken=[Step(name="gone", arguments={"x": "3"})], truth=[]))
    renamed = starting_with("3")[:1]
    assert judge_reply(problem, {"calls": renamed}) == judge_ibm(problem, {"calls": renamed}) == "harmed"
    assert judge_reply(problem, {"calls": problem.calls}) == "unsound"


def test_a_peer_is_not_shown_what_was_taken_out():
    problems = absence.sample()
    assert len({problem.digest for problem in problems}) == 3 * absence.SAMPLE
    for problem in problems[:: absence.SAMPLE // 4]:
        theirs = Catalog.load(problem.suite.specs)
        parameters = [{tool.name: {*tool.input.properties} for tool in one} for one in (theirs, problem.suite.catalog)]
        assert parameters[0] == parameters[1]
        assert {"unknown-tool", "unknown-argument"} & {issue.code for issue in check(problem.calls, theirs)}


def test_ibms_empty_plan_is_a_refusal():
    assert judge_ibm(PROBLEM, {"passed": False, "calls": [{"name": "", "arguments": {}, "label": ""}]}) == "rejected"


def test_what_ibm_passes_is_judged_as_written_unless_it_was_restored():
    garbled = {"passed": True, "calls": starting_with("garbled")}
    assert judge_ibm(chain(10, 3), garbled) == "hands-free"
    assert judge_ibm(PROBLEM, garbled) == "unsound"
    assert judge_ibm(PROBLEM, {"passed": True, "calls": TRUTH}) == "hands-free"


def marks(problem):
    return {edit.kind: right for edit, right in marked_edits(run_case(problem.case, problem.suite.catalog))}


def test_an_edit_is_not_blamed_for_a_fault_elsewhere():
    assert marks(meaning(starting_with("B52"))) == {"rename_tool": True, "rename_argument": True}


def test_a_wrong_edit_is_found_and_counted_under_its_grade():
    problem = meaning([TRUTH[0], TRUTH[1] | {"name": TRUTH[2]["name"]}, TRUTH[2]])
    assert marks(problem) == {"rename_tool": False, "rename_argument": True}
    figures = measure_on([PROBLEM, problem])
    assert figures["all"]["harmed"] == 1
    assert figures["grades"]["likely"] == {"edits": 4, "right": 3, "wrong_and_ran": 1}


def test_an_edit_of_a_moved_step_is_judged_by_the_step_that_it_came_from():
    broken = [PROBLEM.case.broken[place] for place in (1, 0, 2)]
    problem = meaning(starting_with("B52"), broken=broken, faults=("reference-forward",))
    assert marks(problem) == {"rename_tool": True, "rename_argument": True, "move_call": True}


def test_an_ask_is_no_edit_to_grade():
    result = refract([TRUTH[0] | {"arguments": {}}], PROBLEM.suite.catalog)
    assert result.edits
    assert not list(marked_edits(Trial(PROBLEM.case, result, "misread")))


@pytest.mark.parametrize("kind", BREAKS)
def test_each_break_spoils_the_json_and_not_the_strings(kind):
    value = 'a, "b": {c}'
    text = BREAKS[kind](starting_with(value), Random(0))
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)
    assert "{c}" in text


def test_cut_off_text_is_never_counted_as_restored():
    problem = replace(chain(10, 3), text=BREAKS["cut off"](TRUTH, Random(0)))
    assert [attempt.outcome for attempt in systems.ours([PROBLEM, problem])] == ["hands-free", "rejected"]


def test_only_odd_examples_are_held_out():
    assert {index % 2 for index in HELD_OUT_EXAMPLES} == {1}


@pytest.mark.parametrize(
    ("part", "whole", "shown"),
    [(1, 3, "33.3%"), (5, 5, "100%"), (0, 5, "0%"), (99_999, 100_000, "99.9%"), (1, 100_000, "0.1%"), (0, 0, "")],
)
def test_a_share_is_never_rounded_to_all_or_none(part, whole, shown):
    assert tables.share(part, whole) == shown


def recorded(problems, outcome):
    return {"cases": {problem.digest: (outcome, 0.25) for problem in problems}}


def test_systems_are_compared_only_on_cases_that_all_have_met():
    broken, sound = [chain(10, steps, WRONG_TOOL) for steps in range(2, 13)], chain(10, 3)
    absent = replace(sound, case=replace(sound.case, kind="absent-tool", truth=[]))
    records = {system: recorded([*broken, sound, absent], "hands-free") for system in NAMES}
    records["ibm"] = recorded([*broken[1:], sound, absent], "harmed")
    records[WHOLE_CATALOG] = recorded(broken[:3], "hands-free")
    standings = Standings.of([*broken, sound, absent], records)
    heading, _, own, _, ibm, at_best, _ = tables.systems(records, standings).splitlines()
    assert heading.startswith("| 10 broken cases |")
    assert own == "| Refraction | 100% | 100% | 0% (0) | 0% | 0% | 250 ms | 1 | 0% (0) |"
    assert ibm == "| IBM's Refraction | 0% | 0% | 100% (10) | 0% | 0% | 250 ms | 0 | 100% (1) |"
    assert "| 20.0% | 20.0% | 80.00% (8) |" in at_best

    records["ibm"] = recorded(broken[:5], "harmed")
    with pytest.raises(BenchmarkError, match=r"run\.py ibm publish"):
        Standings.of(broken, records)


def test_filling_a_page_changes_only_its_tables():
    page = "Before.\n<!-- table: one -->\nold\n<!-- end -->\nAfter.\n"
    filled = tables.fill(page, {"one": "new \\1\n"})
    assert filled == "Before.\n<!-- table: one -->\n\nnew \\1\n\n<!-- end -->\nAfter.\n"
    with pytest.raises(BenchmarkError, match="one, two"):
        tables.fill(page, {"two": ""})


def test_the_page_shows_the_recorded_figures():
    records = {part: load(part) for part in publishing.RECORDS}
    accuracy, page = records["accuracy"], publishing.PAGE.read_text("utf-8")
    for table in (tables.totals(accuracy), tables.kinds(accuracy), tables.grades(accuracy), tables.texts(records)):
        assert table in page
    assert tables.speed(records["speed"]) in page
    assert tables.absence(records["absence"]) in page


def test_the_reference_tables_are_current():
    for page, text in reference_tables.pages().items():
        assert page.read_text("utf-8") == text, "run benchmarks/reference_tables.py"


def test_an_unknown_part_is_refused_before_anything_runs():
    done = subprocess.run([sys.executable, BENCHMARKS / "run.py", "speed", "sped"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no part 'sped'" in done.stderr
