"""The guarantees, on random sequences with goals and rules."""

from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st

from refraction import Policy, assess, compress, refract
from refraction.model.values import strings

seeded = settings(derandomize=True, max_examples=120, deadline=None)

TAKES = {
    "log_in": ["user"],
    "pay": ["amount"],
    "find_item": ["query", "colour"],
    "find_itme": ["query"],
    "get_price": ["item_id", "currency"],
    "get_balance": [],
    "add_to_cart": ["item_id", "quantity"],
    "get_ticket": [],
}
ACTING = {"log_in", "pay", "add_to_cart", "get_ticket"}
VALUES = st.sampled_from(
    ["x", "x", "x", "y", "y", "$var1.item_id$", "$var2.item_id$", "$var2$ and $var1$", "$var3.price$"]
)


@st.composite
def calls(draw):
    name = draw(st.sampled_from([*TAKES, "find_item", "find_item", "get_price"]))
    arguments = {key: draw(VALUES) for key in TAKES[name] if draw(st.integers(0, 4))}
    return {"name": name, "arguments": arguments, "label": draw(st.sampled_from([None, "var1", "var2", "var3"]))}


SEQUENCES = st.lists(calls(), max_size=6)
GOALS = st.lists(
    st.sampled_from(["price", "pay", "cart_id", "balance", 'find_item(query="y")', 'pay(amount="x")']), max_size=3
)
RULES = [("log_in", "pay"), ("get_ticket", "log_in"), ("get_balance", "pay"), ("add_to_cart", "get_price")]
SETTINGS = st.fixed_dictionaries(
    {
        "goals": GOALS,
        "memory": st.sampled_from([None, {"user": "ana"}, {"var1": {"item_id": "7"}}, {"item_id": "7"}]),
        "policy": st.builds(Policy, ordering=st.lists(st.sampled_from(RULES), max_size=3), defensive=st.booleans()),
    }
)


def written_out(result):
    return [call.model_dump(exclude={"status", "step"}) for call in result.calls]


@seeded
@given(st.sampled_from([refract, compress]), SEQUENCES, SETTINGS, st.randoms())
def test_every_round_of_answers_is_sound(shop, assert_sound, function, sequence, setting, random):
    before = deepcopy(sequence)
    result = function(sequence, shop, **setting)
    assert sequence == before
    assert result == function(sequence, shop, **setting)
    for _ in range(40):
        assert_sound(result, shop, **setting)
        literals = {text for call in result.calls for _, text in strings(call.arguments) if "$" not in text}
        assert literals <= {"x", "y", "answer"}
        for place, edit in enumerate(result.edits):
            if any(question.edit == place for question in result.questions) and edit.kind != "drop_call":
                assert not any(call.runnable for call in result.calls if call.step == edit.step)
        assert {n for n, step in enumerate(sequence) if step["name"] in ACTING} <= {call.step for call in result.calls}
        if not result.questions:
            break
        question = random.choice(result.questions)
        result = result.answer({question.id: "answer" if question.kind == "ask" else random.random() < 0.8})
    assert result.status != "needs_input"
    if result.runnable:
        assert refract(written_out(result), shop, **setting).status == "valid"


@seeded
@given(SEQUENCES, SETTINGS)
def test_inserted_calls_never_run_unconfirmed(shop, sequence, setting):
    result = refract(sequence, shop, **setting)
    assert not any(call.runnable for call in result.calls if call.step >= len(sequence))


@seeded
@given(SEQUENCES, SETTINGS)
def test_a_cheaper_plan_meets_the_goals_with_the_same_effects(shop, accept, assert_sound, sequence, setting):
    repaired = accept(refract(sequence, shop, **setting))
    found = assess(written_out(repaired), shop, **setting)
    assert found.meets_goals or not repaired.runnable
    if found.cheaper:
        cheaper = accept(found.cheaper)
        assert cheaper.status == "repaired"
        assert len(cheaper.calls) < len(repaired.calls)
        assert [c.name for c in cheaper.calls if c.name in ACTING] == [
            c.name for c in repaired.calls if c.name in ACTING
        ]
        assert_sound(cheaper, shop, **setting)
