"""However a host sends its history, and whichever rows a log keeps, each call counts once."""

import json
import random
from collections import Counter

import pytest

from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt, ToolCall
from refraction.offline.logs import fingerprints, joining
from refraction.offline.logs.importing import imported
from refraction.offline.logs.rows import LogFiles
from refraction.offline.logs.traces import read_trace

TOOLS = [{"name": "pay", "parameters": {"type": "object", "properties": {"amount": {"type": "integer"}}}}]


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def pays(amount, call_id="call_0"):
    call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": json.dumps({"amount": amount})}}
    return {"role": "assistant", "tool_calls": [call]}


def paid(call_id="call_0", text="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def request(time, messages, reply, **more):
    """A row as LiteLLM writes it."""
    row = {"call_type": "completion", "id": "same", "startTime": 1e9 + time, "endTime": 1e9 + time + 0.5}
    row |= {"trace_id": f"t{time}", "messages": messages, "model_parameters": {"tools": TOOLS}}
    return (
        row
        | {"response": reply and {"choices": [{"message": reply}]}, "status": "success" if reply else "failure"}
        | more
    )


def requests(messages, start=0, send=lambda history: history, **more):
    replies = [place for place, one in enumerate(messages) if one["role"] == "assistant"]
    return [request(start + place, send(messages[:place]), messages[place], **more) for place in replies]


@pytest.fixture
def traces(log):
    return lambda *rows: [read_trace(row) for row in imported(LogFiles([log(*rows)]))]


def amounts(trace):
    replies = (event for event in trace.events[trace.counted :] if type(event) is Reply)
    return [json.loads(one.arguments)["amount"] for reply in replies for one in reply.events if type(one) is ToolCall]


def conversation(number, ids, rng):
    """Every conversation has the same words, and differs only in its amounts."""
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in range(rng.randint(1, 3)):
        messages.append(user("Pay."))
        for step in range(rng.randint(1, 3)):
            amount = number * 100 + turn * 10 + step
            messages += [pays(amount, ids(amount)), paid(ids(amount))]
        messages.append(said("Done."))
    return messages


HOSTS = {
    "plain": lambda history: history,
    "a clock in the instructions": lambda history: [{"role": "system", "content": str(len(history))}, *history[1:]],
    "a window": lambda history: history[:1] + history[1:][-5:],
    "old results cleared": lambda history: [
        one | {"content": "[cleared]"} if one["role"] == "tool" and one is not history[-1] else one for one in history
    ],
    "a cache mark": lambda history: [*history[:-1], history[-1] | {"cache_control": {"type": "ephemeral"}}],
    "a summary": lambda history: history if len(history) < 7 else [user(f"Summary {len(history)}"), *history[-4:]],
    "retrieved text": lambda history: [*history[:-1], history[-1] | {"content": f"{history[-1]['content']} (docs)"}],
}
IDS = {"random": lambda amount: f"call_{amount:024}", "reused": lambda _: "call_0"}


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("trouble", ["none", "retries", "lost rows", "little memory"])
def test_interleaved_conversations_count_each_call_once(traces, monkeypatch, host, ids, trouble):
    rng = random.Random(f"{host} {ids} {trouble}")
    if trouble == "little memory":
        monkeypatch.setattr(joining, "REMEMBERED", 2)
    expected, rows = [], []
    for number in range(1, 13):
        messages = conversation(number, IDS[ids], rng)
        own = requests(messages, rng.random() * 9, HOSTS[host])
        if trouble == "lost rows" and len(own) > 2:
            del own[rng.randrange(len(own) - 1)]
        if trouble == "retries":
            own += [request(one["startTime"] - 1e9 - 0.1, one["messages"], None) for one in rng.sample(own, 2)]
        calls = (call["function"] for one in messages for call in one.get("tool_calls", ()))
        expected.append([json.loads(call["arguments"])["amount"] for call in calls])
        rows += own
    rng.shuffle(rows)
    found = [*map(amounts, traces(*rows))]
    assert Counter(one for some in found for one in some) == Counter(one for some in expected for one in some)
    assert all(len({amount // 100 for amount in some}) <= 1 for some in found)
    if trouble != "lost rows":
        assert sorted(found) == expected


def test_a_branch_is_judged_with_the_history_that_it_shares(traces, cli, log):
    shared = [user("Pay."), pays(1), paid(), said("Done.")]
    rows = requests([*shared, user("Again."), pays(2)]), requests([*shared, user("More."), pays("3")], 10)[2:]
    assert [*map(amounts, traces(*rows[0], *rows[1]))] == [[1, 2], ["3"]]
    path, rule = log(*rows[0], *rows[1]), {"tools": ["pay"], "require": "size(calls) == 0"}
    report = cli("analyze", path, "--policy", log({"rules": [rule]}, name="policy.json"), "--json").json
    assert [[node["status"] for node in one["flow"]["nodes"]] for one in report["traces"]] == [
        ["valid", "rejected"],
        ["rejected"],
    ]
    assert "Wrote 1 pairs" in cli("export", path, "-o", path.with_name("pairs")).out
    assert len(json.loads(path.with_name("pairs").read_text())["messages"]) == 6


def test_examples_in_every_prompt_count_once(traces):
    examples = [user("Like this."), pays(1), paid(), said("Done.")]
    rows = [request(time, [*examples, user(f"Pay {time}.")], pays(time)) for time in (5, 6, 7)]
    assert [*map(amounts, traces(*rows))] == [[1, 5], [6], [7]]


def test_users_who_say_the_same_are_kept_apart(traces):
    def chat(name, start):
        messages = [user("Hi."), said("Hello."), user(f"I am {name}."), pays(start)]
        return requests(messages, start, session_id=name)

    found = traces(*chat("Ann", 1), *chat("Bo", 2))
    assert [(one.id, amounts(one)) for one in found] == [("Ann", [1]), ("Bo", [2])]


def test_an_agent_and_its_subagent_in_one_trace_are_two_conversations(traces):
    outer = requests([user("Pay."), pays(1), paid(), pays(2)], trace_id="t")
    inner = requests([user("Help."), pays(3), paid(), said("Done.")], 0.7, trace_id="t")
    assert [*map(amounts, traces(*outer, *inner))] == [[1, 2], [3]]


def test_a_request_that_two_layers_recorded_counts_once(traces):
    outer = requests([user("Pay."), pays(1), paid(), pays(2), paid(), said("Done.")])
    inner = [row | {"id": "inner", "startTime": row["startTime"] + 0.1} for row in outer]
    assert [*map(amounts, traces(*outer, *inner))] == [[1, 2]]


def test_a_call_is_judged_as_the_model_wrote_it_though_a_guard_sent_it_back_repaired(traces):
    call_id = IDS["random"](1)
    rows = request(0, [user("Pay.")], pays("1", call_id))
    assert [
        *map(amounts, traces(rows, request(1, [user("Pay."), pays(1, call_id), paid(call_id)], said("Done."))))
    ] == [["1"]]


def test_a_request_that_failed_last_still_gives_the_results(traces):
    (trace,) = traces(request(0, [user("Pay.")], pays(1)), request(1, [user("Pay."), pays(1), paid(text="sent")], None))
    assert (amounts(trace), trace.events[-1].text) == ([1], "sent")


def test_new_instructions_join_the_conversation(traces):
    history = [user("Pay."), pays(1), paid()]
    first = request(0, [{"role": "system", "content": "Triage."}, history[0]], history[1])
    (trace,) = traces(first, request(1, [{"role": "system", "content": "Billing."}, *history], pays(2)))
    assert [event.text for event in trace.events if type(event) is Prompt] == ["Triage.", "Pay.", "Billing."]


def test_a_stored_conversation_whose_start_is_not_in_the_log_may_lack_calls(cli, log):
    row = request(0, [user("Again.")], pays(2), model_parameters={"tools": TOOLS, "previous_response_id": "resp_1"})
    policy = log({"rules": [{"tools": ["pay"], "require": "size(calls) == 0"}]}, name="policy.json")
    assert cli("analyze", log(row), "--policy", policy, "--json").json["totals"]["status"]["valid"] == 0


def test_a_plain_row_gives_its_time_or_none_and_never_the_clocks(cli, log):
    policy = log({"rules": [{"tools": ["pay"], "require": "now > timestamp('2020-01-01T00:00:00Z')"}]}, name="p.json")
    times = {"time": "2019-05-01 10:00:00"}, {"timestamp": 1_700_000_000_000}, {}
    rows = [{"messages": [user("Pay 1."), pays(1)], "tools": TOOLS} | time for time in times]
    report = cli("analyze", log(*rows), "--policy", policy, "--json").json
    assert [trace["status"] for trace in report["traces"]] == ["rejected", "valid", "rejected"]


@pytest.mark.parametrize(
    "message",
    [
        pays(1) | {"content": "Paying."},
        said(" Done. "),
        {"role": "assistant", "parts": [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "Done."}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": None, "name": "pay", "arguments": {"amount": 1}}]},
    ],
)
def test_the_fast_path_marks_a_reply_as_the_reader_does(monkeypatch, message):
    assert fingerprints._of_usual_message(message)
    fast = fingerprints.reply_fingerprints([message])
    monkeypatch.setattr(fingerprints, "_of_usual_message", lambda _: None)
    assert fingerprints.reply_fingerprints([message]) == fast
