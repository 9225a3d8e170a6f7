"""The tasks behind plans, solved by the real planner."""

from pathlib import Path

import pytest

from refraction import Policy, assess, compress, plan, refract

THRASHING = (Path(__file__).parents[2] / "data" / "thrashing.txt").read_text()
PRICES = ['a = find_item(query="x")', 'b = get_price(item_id="$a.item_id$")', 'c = get_price(item_id="7")']
RULE = Policy(ordering=[("log_in", "pay")])


@pytest.mark.parametrize(
    "solved",
    [
        lambda travel, shop, engine: plan("flightId", travel, engine=engine),
        lambda travel, shop, engine: compress(THRASHING, travel, engine=engine),
        lambda travel, shop, engine: assess(PRICES, shop, goals=["get_price"], engine=engine).cheaper,
        lambda travel, shop, engine: refract(['pay(amount="5")', 'log_in(user="a")'], shop, policy=RULE, engine=engine),
    ],
    ids=["plan", "compress", "assess", "ordering"],
)
def test_both_engines_agree(travel, shop, solved):
    ours, theirs = (solved(travel, shop, engine) for engine in ("search", "nl2flow"))
    assert (theirs.cost, theirs.calls, theirs.optimal) == (ours.cost, ours.calls, True)
