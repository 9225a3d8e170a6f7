"""A rule does not wait for a change to fields that it is proved not to read, so that proof must hold."""

import random

from refraction.model.expressions import compiled
from refraction.model.expressions.reads import record_fields
from refraction.model.expressions.values import UnevaluableError

RECORDS = ["R", "R", "R", "[R][0]", "(true ? R : R)", "cel.bind(x, R, x)", "dyn(R)"]
LISTS = ["order", "order", "order.filter(o, o.F > 0)", "order.map(o, o)", "(order + order)", "cel.bind(x, order, x)"]
USES = [
    "R.F > 0",
    "R['F'] > 0",
    "R['' + 'F'] > 0",
    "has(R.F)",
    "'F' in R",
    "R.?F.orValue(0) > 0",
    "size(R) > 1",
    "R == {'a': 1}",
    "R.exists(k, k == 'F')",
    "cel.bind(y, R, y.F > 0)",
]
ITEMS = ["L.all(r, U)", "L.exists(r, U)", "cel.bind(r, L[0], U)", "size(L.filter(r, U)) > 0", "L.map(r, U)[0]"]


def condition(chance, is_list):
    text = chance.choice(USES).replace("R", chance.choice(RECORDS)).replace("R", "r" if is_list else "order")
    if is_list:
        text = chance.choice(ITEMS).replace("U", text).replace("L", chance.choice(LISTS))
    return text.replace("F", chance.choice("abc"))


def record(chance):
    return {name: chance.randrange(2) for name in "abc" if chance.random() < 0.8}


def value(expression, records, is_list):
    try:
        return expression.evaluate({"order": records if is_list else records[0]})
    except UnevaluableError:
        return None


def test_a_field_that_is_not_read_changes_no_value():
    chance, proved = random.Random(0), 0
    for _ in range(400):
        is_list = chance.random() < 0.5
        text = f"{condition(chance, is_list)} {chance.choice(['&&', '||'])} {condition(chance, is_list)}"
        expression = compiled(text, ("order",))
        if (read := record_fields([expression.tree], "order", is_list=is_list)) is None:
            continue
        proved += 1
        for _ in range(20):
            before = [record(chance), record(chance)]
            others = ({name: one for name, one in record(chance).items() if name not in read} for _ in before)
            after = [
                new | {name: old[name] for name in read & old.keys()} for old, new in zip(before, others, strict=True)
            ]
            assert value(expression, before, is_list) == value(expression, after, is_list), text
    assert proved > 40
