"""Whatever the order of checks, answers and restarts, each call above 500 runs on an approval of its own."""

import random
from collections import Counter

import pytest

from refraction import Guard, Policy
from refraction.runtime.decision import withdraw
from tests.runtime.approvals.bank import ASKS, TOOLS, cap, pay, reply

CAP = 6000


@pytest.mark.parametrize("seed", range(6))
def test_no_more_runs_than_approvals_and_the_limit_holds(seed, file_url):
    rng, policy = random.Random(seed), Policy(rules=[ASKS, cap(CAP, per="context.user")])
    guards = [Guard(TOOLS, policy=policy, ledger=file_url) for _ in range(2)]
    answers, given, ran, spent = {}, Counter(), Counter(), Counter()
    for _ in range(60):
        user = rng.choice(("ann", "bo"))
        setting = {"conversation": user, "context": {"user": user}}
        guard, calls = rng.choice(guards), [pay(rng.choice((100, 600, 900))) for _ in range(rng.randint(1, 3))]
        decision = guard.check(reply(*calls), answers=answers, **setting)  # every answer that was ever given
        assert decision.fault is None
        for question in decision.approvals:
            if rng.random() < 0.6:
                answers[question.id] = True
                given[user, decision.calls[question.step].arguments["amount"]] += 1
        if rng.random() < 0.2:
            withdraw(decision)
            continue
        for call in decision.allowed:
            guard.record(call, "Sent.", **setting)
            ran[user, call.arguments["amount"]] += call.arguments["amount"] > 500
            spent[user] += call.arguments["amount"]
        assert ran <= given and max(spent.values(), default=0) <= CAP
    assert ran.total() > 4 and max(spent.values()) > CAP - 600
