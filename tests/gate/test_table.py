"""Each row of the gate's table matters: change it by a large step, and some case comes out otherwise."""

import pytest

from refraction.gate import signals as table
from refraction.gate.harm import Harm
from refraction.gate.signals import SIGNALS, Signal
from refraction.optimizer import likeness, tools
from tests.gate.cases import CASES

OTHER_GRADE = {"safe": "unsure", "likely": "unsure", "unsure": "likely", "poor": "unsure"}

SHARES_NOT_HELD = {
    # A slip of form has one mend, which is made before any rival is weighed.
    Signal.OTHER_NOTATION,
    Signal.PLAIN_IN_CONTEXT,
    # Every tool that the name may mean has this signal, and no other tool is weighed.
    Signal.FOREIGN_PREFIX,
    # The sources that a plan points to are priced alike, and all below a question.
    Signal.DESCRIBES_OUTPUT,
    Signal.PLAN_LINKS,
    Signal.OFF_BY_ONE,
    # Dropping a step is decided first, and priced afterwards.
    Signal.SAME_RESULT,
    Signal.NEEDLESS,
    Signal.MAY_STAND_IN,
}
"""No case is known in which these shares change more than the reported cost, so no test holds them."""


def large_steps():
    for signal, weight in SIGNALS.items():
        changes = {}
        if weight.grade:
            changes["grade"] = OTHER_GRADE[weight.grade]
        if weight.share and signal not in SHARES_NOT_HELD:
            changes["share"] = weight.share + (-0.5 if weight.share >= 0.5 else 0.5)
        if weight.up_to < Harm.DESTROYS:
            changes["up_to"] = Harm.DESTROYS
        for field, value in changes.items():
            yield pytest.param(signal, weight._replace(**{field: value}), id=f"{signal.name}.{field}")


def forget_scores():
    table.reason_of.cache_clear()
    likeness._likeness.cache_clear()
    tools._compare.cache_clear()
    likeness._word_likeness.cache_clear()


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    assert CASES[name].outcome() == CASES[name].expected


@pytest.mark.parametrize(("signal", "changed"), list(large_steps()))
def test_a_large_step_is_noticed(signal, changed, monkeypatch, request):
    request.addfinalizer(forget_scores)
    monkeypatch.setitem(SIGNALS, signal, changed)
    monkeypatch.setattr(table, "_COLUMNS", table._Columns())
    forget_scores()
    assert any(case.outcome() != case.expected for case in CASES.values())
