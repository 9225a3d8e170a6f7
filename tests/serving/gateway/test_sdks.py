"""The official SDKs through the gateway: each API, whole and streamed."""

import json

import pytest

from tests.serving.gateway.clients import answered, ask
from tests.serving.gateway.replies import WIRES, Call, Thought, says

OSLO = ("get_weather", {"city": "Oslo"})
RIGHT, MISSPELT, LACKING = Call(*OSLO), Call("get_wether", {"city": "Oslo"}), Call("get_weather", {"days": 2})
LEAKED = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
CANCEL = Call("cancel_order", {"order_id": "W1234567"})
with_ids = pytest.mark.parametrize("api", ["chat", "responses", "messages"])
with_tool_choice = pytest.mark.parametrize("api", [api for api in WIRES if api != "ollama"])


def ids(api, *given):
    """Ollama's client drops them."""
    return [None if api == "ollama" else one for one in given]


def test_a_repair_keeps_the_id_the_text_and_the_signed_reasoning(upstream, gateway, api, streams):
    upstream.play(says(Thought("Rain?"), "Let me look.", Call("get_wether", {"city": "Oslo", "days": "3"})))
    got = ask(gateway, api, streams)
    assert got[:6] == (
        "Let me look.",
        [("get_weather", {"city": "Oslo", "days": 3})],
        "calls",
        (10, 5),
        ["Rain?"],
        ids(api, "call_1"),
    )
    assert api == "ollama" or '"novel": 1' in json.dumps(got.said[-1])


def test_parallel_calls_keep_their_order(upstream, gateway, api, streams):
    upstream.play(says(MISSPELT, Call("get_weather", {"city": "Rome"}, "call_2")))
    got = ask(gateway, api, streams)
    assert (got.calls, got.ids) == ([OSLO, ("get_weather", {"city": "Rome"})], ids(api, "call_1", "call_2"))


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (LEAKED, ""),
        (f"Let me look.\n{LEAKED}", "Let me look.\n"),
        ('{"name": "get_weather", "arguments": {"city": "Oslo"}}', ""),
        ('[get_weather(city="Oslo")]', ""),
    ],
)
def test_a_call_in_the_text_becomes_a_real_one(upstream, gateway, api, streams, text, left):
    upstream.play(says(text))
    assert ask(gateway, api, streams)[:3] == (left, [OSLO], "calls")


@with_ids
def test_the_same_leak_in_a_later_turn_gets_another_id(upstream, gateway, api):
    upstream.play(says(LEAKED), says(LEAKED))
    first = ask(gateway, api, False)
    assert ask(gateway, api, False, history=answered(api, first, "Rain.")).ids != first.ids


@pytest.mark.parametrize(
    "text",
    [
        'Like this:\n```python\nget_weather(city="Oslo")\n```\nIt gives the forecast for any city.',
        '{"city": "Oslo", "rain": true}',
        "If a < b then <b>b</b> wins.",
    ],
)
def test_an_answer_that_only_looks_like_a_call_passes(upstream, gateway, api, streams, text):
    upstream.play(says(text))
    assert ask(gateway, api, streams)[:4] == (text, [], "end", (10, 5))


def test_an_answer_that_ran_out_of_room_passes(upstream, gateway, api, streams):
    upstream.play(says("It will ra", is_cut=True))
    assert ask(gateway, api, streams)[:4] == ("It will ra", [], "cut", (10, 5))


def test_so_does_reasoning_that_ran_out_of_room_while_it_weighed_a_call(upstream, gateway, api, streams):
    upstream.play(says(Thought('I could call get_weather(city="Oslo") and'), is_cut=True))
    assert ask(gateway, api, streams)[:4] == ("", [], "cut", (10, 5))


def test_a_retry_gives_one_reply(upstream, gateway, api, streams):
    upstream.play(says(LACKING), says(Thought("The city."), "Again.", RIGHT._replace(id="call_2"), id="reply_2"))
    thoughts = [] if api == "messages" else ["The city."]  # its signature would hold only after the hidden turn
    assert ask(gateway, api, streams)[:6] == ("Again.", [OSLO], "calls", (10, 5), thoughts, ids(api, "call_2"))
    first, second = (request.json for request in upstream.received)
    key = WIRES[api].history_key
    assert second == first | {key: [*first[key], *second[key][-2:]]}
    said, told = map(json.dumps, second[key][-2:])
    assert "call_1" in said
    assert "call_1" in told
    assert "city is missing" in told


def test_what_a_stream_has_shown_stays_before_the_retry(upstream, gateway, api):
    upstream.play(says(Thought("Hm."), "First.", LACKING), says(Thought("Oh."), "Second.", RIGHT, id="reply_2"))
    got = ask(gateway, api, True)
    thoughts = "Hm." if api == "messages" else "Hm.Oh."
    assert (got.text.replace("\n", ""), "".join(got.thoughts), got.calls) == ("First.Second.", thoughts, [OSLO])
    assert "Hm." in upstream.received[1].body.decode()


def test_every_call_of_a_blocked_reply_is_answered_and_the_sound_one_may_come_again(upstream, gateway, api):
    order = Call("get_order", {"order_id": "W1234567"}, "call_2")
    upstream.play(says(LACKING, order), says(RIGHT, order))
    assert ask(gateway, api, False).calls == [OSLO, order[:2]]
    assert upstream.received[1].body.count(b'"call_2"') == 2


def test_a_doubtful_call_in_prose_is_asked_for_and_not_run(upstream, gateway, api, streams):
    upstream.play(says('I could try:\n{"name": "get_weather", "arguments": {"city": "Rome"}}'), says(RIGHT))
    got = ask(gateway, api, streams)
    assert got.calls == [OSLO]
    assert "Rome" not in got.text


def test_spent_retries_give_a_text_that_says_why(upstream, gateway, api, streams):
    upstream.play(*[says(LACKING)] * 3)
    got = ask(gateway, api, streams)
    assert (got.calls, got.stop, got.usage, len(upstream.received)) == ([], "end", (10, 5), 3)
    assert "get_weather" in got.text
    assert "city is missing" in got.text


def test_a_sound_call_outlives_its_blocked_neighbour(upstream, start, api, streams):
    upstream.play(says(LACKING, RIGHT._replace(id="call_2")))
    got = ask(start(retries=0), api, streams)
    assert (got.calls, got.ids, got.stop) == ([OSLO], ids(api, "call_2"), "calls")
    assert "city is missing" in got.text


def test_a_blocked_call_does_not_stay_in_the_text(upstream, gateway, api, streams):
    upstream.play(*[says('<tool_call>{"name": "get_weather", "arguments": {"days": 77}}</tool_call>')] * 3)
    got = ask(gateway, api, streams)
    assert (got.calls, got.text[:10]) == ([], "Refraction")
    assert "77" not in got.text


def test_a_call_that_ran_out_of_room_is_never_completed(upstream, gateway, api, streams):
    is_object = api in ("ollama", "gemini") or (api == "messages" and not streams)
    cut = Call("get_weather", {"city": "Os"} if is_object else '{"city": "Os')
    upstream.play(*[says(cut, is_cut=True)] * 3)
    assert ask(gateway, api, streams)[1:3] == ([], "cut")


@pytest.mark.parametrize("state", ["pending", "shipped"])
def test_a_rule_gets_its_look_up_and_then_decides(upstream, gateway, api, streams, state):
    upstream.play(says(CANCEL), *[says(CANCEL._replace(id="call_2"))] * 3)
    lookup = ask(gateway, api, streams)
    assert (lookup.calls, lookup.stop, len(upstream.received)) == ([("get_order", CANCEL.arguments)], "calls", 1)
    got = ask(gateway, api, streams, history=answered(api, lookup, {"order_id": "W1234567", "status": state}))
    assert got.calls == ([CANCEL[:2]] if state == "pending" else [])
    assert ("Only a pending order" in got.text) == (state == "shipped")


def test_a_made_up_id_goes_back_and_passes_if_the_model_insists(upstream, gateway, api, streams):
    made_up = Call("get_order", {"order_id": "W9990001"})
    upstream.play(says(made_up), says(made_up._replace(id="call_2")))
    assert ask(gateway, api, streams).calls == [made_up[:2]]
    assert len(upstream.received) == 2


def test_each_choice_is_judged_alone(upstream, gateway, streams):
    upstream.play([says("Fine.", RIGHT), says(MISSPELT), says(LACKING), says(LEAKED), says("No.")], says(RIGHT))
    got = ask(gateway, "chat", streams, n=5)
    assert [one[:3] for one in got] == [("Fine.", [OSLO], "calls"), *[("", [OSLO], "calls")] * 3, ("No.", [], "end")]
    assert got[0].usage == (10, 5)
    assert "n" not in upstream.received[1].json


def choosing(api, what):
    if api == "gemini":
        named = {} if what in ("none", "required") else {"allowedFunctionNames": [what]}
        return {"toolConfig": {"functionCallingConfig": {"mode": "NONE" if what == "none" else "ANY", **named}}}
    if what in ("none", "required"):
        return {"tool_choice": {"type": what.replace("required", "any")} if api == "messages" else what}
    named = {"function": {"name": what}} if api == "chat" else {"name": what}
    return {"tool_choice": {"type": "tool" if api == "messages" else "function", **named}}


@with_tool_choice
def test_with_tools_switched_off_the_text_stays_text(upstream, gateway, api, streams):
    upstream.play(says(LEAKED))
    assert ask(gateway, api, streams, **choosing(api, "none"))[:2] == (LEAKED, [])


@with_tool_choice
def test_a_call_that_comes_though_tools_are_off_is_still_judged(upstream, gateway, api):
    upstream.play(says(CANCEL))
    assert CANCEL[:2] not in ask(gateway, api, False, **choosing(api, "none")).calls


@with_tool_choice
def test_a_required_call_is_asked_for(upstream, gateway, api, streams):
    upstream.play(says("Rain."), says(RIGHT))
    assert ask(gateway, api, streams, **choosing(api, "required")).calls == [OSLO]


@with_tool_choice
def test_only_the_chosen_tool_may_be_called(upstream, gateway, api, streams):
    upstream.play(says(Call("get_order", CANCEL.arguments)), says(MISSPELT))
    assert ask(gateway, api, streams, **choosing(api, "get_weather")).calls == [OSLO]


def test_a_lifted_call_that_reads_anothers_result_waits_for_it(upstream, gateway):
    upstream.play(says('var1 = get_order(order_id="W1234567")\nvar2 = get_weather(city="$var1.city$")'))
    assert ask(gateway, "chat", False).calls == [("get_order", CANCEL.arguments)]


def test_two_gateways_in_turn_decide_as_one(upstream, gateway, start, policy, api):
    def converse(*urls):
        upstream.play(says(CANCEL), says(CANCEL), says(LACKING), says(LEAKED), *[says(LACKING)] * 3)
        history, replies = [], []
        for url in (urls * 4)[:4]:
            replies.append(got := ask(url, api, False, history=history))
            history += answered(api, got, {"order_id": "W1234567", "status": "pending"}) if got.calls else []
        return replies

    alone = converse(gateway)
    assert [[name for name, _ in got.calls] for got in alone] == [["get_order"], ["cancel_order"], ["get_weather"], []]
    assert converse(start(policy=policy), start(policy=policy)) == alone
