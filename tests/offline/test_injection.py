import dataclasses

import pytest

from refraction import Catalog, OptionError, Step, check, refract
from refraction.offline.datasets import Example, get_nestful_catalog, get_nestful_data
from refraction.offline.injection import KINDS, Case, inject, judge, rates, run_case

TRAVEL = Catalog.load("builtin:travel")


def test_every_kind_is_made_and_breaks_the_catalog():
    made, unnoticed = set(), set()
    for name in ("executable", "sgd"):
        catalog = get_nestful_catalog(name=name)
        for index, example in enumerate(get_nestful_data(name=name)[:15]):
            for case in inject(example, catalog, index=index):
                made.add(case.kind)
                assert case.broken != case.truth
                if not check([step.model_dump() for step in case.broken], catalog, memory=case.memory):
                    unnoticed.update(case.faults)
    assert made == set(KINDS)
    assert unnoticed <= {"reference-dangling"}  # `$hotel_info$` inside text is no reference, by the rules


def test_a_case_depends_only_on_its_seed_and_kind(stay):
    example = Example("", stay())
    cases = list(inject(example, TRAVEL, seed=1))
    assert cases != list(inject(example, TRAVEL, seed=2))
    assert list(inject(example, TRAVEL, seed=1, kinds=["two-faults"])) == [c for c in cases if c.kind == "two-faults"]
    assert example.calls == stay()


def test_a_faulty_example_gives_no_cases(stay):
    assert list(inject(Example("", stay(checkIn=None)), TRAVEL)) == []
    with pytest.raises(OptionError, match="no kind of fault 'typo'"):
        list(inject(Example("", stay()), TRAVEL, kinds=["typo"]))


@pytest.mark.parametrize(
    ("changes", "lost", "outcome"),
    [
        ({"tool": "TripadvisorSearchHotel"}, None, "hands-free"),
        ({"colour": "red"}, None, "asked"),
        ({"checkOut": None}, "checkOut", "asked"),
        ({"checkOut": None}, None, "over-asked"),
        ({"checkOut": None, "checkIn": "2030-01-01"}, "checkOut", "misread"),
        ({"checkIn": "2030-01-01"}, None, "harmed"),
        ({"geoId": "$var1.name$"}, None, "harmed"),
        ({"tool": "zzz", "geoId": None, "checkIn": None, "checkOut": None}, None, "rejected"),
    ],
)
def test_outcomes(stay, changes, lost, outcome):
    assert run_case(case_of(stay(**changes), stay(), lost), TRAVEL).outcome == outcome


def case_of(broken, truth, lost=None):
    broken, truth = ([Step(**call) for call in calls] for calls in (broken, truth))
    return Case(0, "test", (), "", broken, truth, {}, frozenset([(1, lost)] if lost else []), frozenset())


def test_labels_and_the_order_of_independent_calls_do_not_count(stay):
    airport = {"name": "SkyScrapperSearchAirport", "arguments": {"query": "Oslo"}, "label": "var3"}
    relabelled = stay(geoId="$place.geoId$")
    relabelled[0]["label"] = "place"
    assert run_case(case_of([airport, *relabelled], [*stay(), airport]), TRAVEL).outcome == "hands-free"
    assert run_case(case_of(stay(), [*stay(), airport]), TRAVEL).outcome == "harmed"


def test_a_wrong_call_that_may_run_beside_a_blocked_one(stay):
    broken = stay(checkOut=None)
    broken[0]["arguments"]["query"] = "Faro"
    assert run_case(case_of(broken, stay(), "checkOut"), TRAVEL).outcome == "partly-harmed"


def test_a_result_that_only_claims_to_be_runnable_is_unsound(stay):
    result = refract(stay(checkOut=None), TRAVEL).model_copy(update={"status": "repaired"})
    assert judge(case_of(stay(), stay()), result, TRAVEL) == "unsound"


def test_hands_free_leaves_out_cases_that_need_help(stay):
    cases = [case_of(stay("TripadvisorSearchHotel"), stay()), case_of(stay(checkIn="2030-01-01"), stay())]
    cases.append(dataclasses.replace(case_of(stay(checkOut=None), stay(), "checkOut"), kind="other"))
    found = rates(run_case(case, TRAVEL) for case in cases)
    assert (found["all"].restored, found["all"].hands_free, found["all"].harmed) == (2 / 3, 1 / 2, 1 / 3)
    assert found["other"].hands_free is None
