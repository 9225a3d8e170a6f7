"""Every expected figure here was worked out on paper from the definitions in docs/nestful.md."""

from collections import Counter

import pytest

from refraction import Step
from refraction.offline.metrics import canonical_calls, compare, same_calls, scores


def step(tool, label=None, **arguments):
    return Step(name=tool, label=label, arguments=arguments)


def figures(*pairs):
    return tuple(scores(sum((compare(*map(canonical_calls, pair)) for pair in pairs), Counter())).values())


GOLD = [step("find", "var1", q="a"), step("book", "var2", id="$var1.id$", n=2), step("pay", "var3", id="$var2.id$")]


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [
        (GOLD, (1, 1, 1, 1)),
        ([], (0, 0, 0, 0)),
        # Functions: precision 2/2, recall 2/3. Parameters: 3/3 and 3/4.
        (GOLD[:2], (4 / 5, 6 / 7, 2 / 3, 0)),
        # One call too many, in front. Functions: 3/4 and 3/3. Parameters: 4/5 and 4/4.
        ([step("wait", seconds=1), *GOLD], (6 / 7, 8 / 9, 3 / 4, 0)),
        # A wrong value spoils its own call only, and no name.
        ([step("find", "var1", q="b"), *GOLD[1:]], (1, 1, 2 / 3, 0)),
        # Parameters: 3/4 and 3/4.
        ([GOLD[0], step("book", "var2", id="$var1.id$", count=2), GOLD[2]], (1, 3 / 4, 2 / 3, 0)),
        # Labels, the order of arguments, 2.0 for 2 and the closing step do not count.
        (
            [
                step("find", "$a_1", q="a"),
                step("book", "b", n=2.0, id="$a_1.id$"),
                step("pay", id="$b.id$"),
                step("var_result", all="$b$"),
            ],
            (1, 1, 1, 1),
        ),
        ([GOLD[0], step("book", "var2", id="$var1.id$", n="2"), GOLD[2]], (1, 1, 2 / 3, 0)),
    ],
)
def test_one_pair(predicted, expected):
    assert figures((predicted, GOLD)) == pytest.approx(expected)


def test_names_are_pooled_over_a_set_and_matches_are_averaged():
    # Functions: 3 + 1 shared, of 3 + 1 predicted and 3 + 3 gold. Parameters: 4 + 1, of 4 + 1 and 4 + 4.
    assert figures((GOLD, GOLD), (GOLD[:1], GOLD)) == pytest.approx((8 / 10, 10 / 13, (1 + 1 / 3) / 2, 1 / 2))


def test_two_calls_to_one_tool_are_told_apart():
    ends = [step("find", "var1", q="a"), step("find", "var2", q="b")]
    gold, swapped = (step("fly", start=f"$var{a}.id$", end=f"$var{b}.id$") for a, b in ((1, 2), (2, 1)))
    assert figures(([*ends, swapped], [*ends, gold])) == pytest.approx((1, 1, 2 / 3, 0))


def test_order_counts_in_the_metrics_but_not_for_being_the_truth():
    calls = [step("a", x=1), step("b", x=1)]
    assert figures((calls[::-1], calls)) == pytest.approx((1, 1, 1 / 2, 0))
    assert same_calls(canonical_calls(calls[::-1]), canonical_calls(calls))


def test_before_and_after_repair(analyze, stay):
    predictions = [stay(), stay("TripadvisorSearchHotel"), stay(checkOut=None), stay(colour="red")]
    metrics = analyze(*({"calls": calls, "ground_truth": stay()} for calls in predictions))["totals"]["metrics"]
    # 8 functions a side. Parameters: 16 gold and 4 + 4 + 3 + 5 predicted, of which 4 + 1 + 3 + 4 are shared.
    assert tuple(metrics["before"].values()) == pytest.approx((7 / 8, 24 / 32, 5 / 8, 1 / 4))
    # Only the misspelt tool is repaired unattended.
    assert tuple(metrics["after"].values()) == pytest.approx((1, 30 / 32, 6 / 8, 2 / 4))
    # A confirm drops the colour, and an ask names checkOut without knowing its value.
    assert tuple(metrics["confirmed"].values()) == pytest.approx((1, 1, 7 / 8, 3 / 4))
    assert (metrics["fixed"], metrics["spoiled"]) == (1, 0)
