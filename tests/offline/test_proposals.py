import json
import random

import pytest

from refraction import Policy
from refraction.model.expressions import compiled
from refraction.offline import jobs
from refraction.offline.conditions import literal, presence, selection
from tests.offline.shop import TOOLS, cancelled, episodes, looked_up, talk

LAWS = {
    "refund": "args.amount <= order.total",
    "pay": "args.card in customer.cards",
    "return_items": "args.item_ids.all(each, each in order.items.map(item, item.item_id))",
    "send_voucher": "args.worth <= 50",
    "subscribe": "args.plan in ['monthly', 'weekly']",
    "cancel_order": "order.status in ['on hold', 'pending']",
}


@pytest.fixture
def tools(log):
    return log(TOOLS, name="tools.json")


@pytest.fixture
def learn(cli, log, tools, tmp_path):
    def run(rows, *options, name="draft.yaml"):
        output = cli("learn", log(*rows), "-c", tools, "--draft", tmp_path / name, "-j", 1, *options)
        assert (output.code, "Bad rows: 0." in output.err + output.out) == (0, True), output.err
        assert cli("policy", "check", tmp_path / name, "-c", tools).code == 0
        return Policy.load(tmp_path / name), output

    return run


def required(policy):
    return {tool: rule.require for rule in policy.rules for tool in rule.tools}


def cancellations(good, bad, field="status"):
    right, wrong = (looked_up(**{"status": "", field: value}) for value in (good, bad))
    return [talk("A1001", right, cancelled("Done."))] * 12 + [talk("A1001", wrong, cancelled("Error: no"))] * 6


def test_it_finds_the_shops_laws_and_they_hold_on_other_logs(learn, cli, log, tools, tmp_path):
    policy, output = learn(episodes(70))
    assert (required(policy), len(policy.rules), policy.ordering) == (LAWS, 6, (("log_in", "subscribe"),))
    by_tool = {rule.tools[0]: rule for rule in policy.rules}
    assert by_tool["pay"].given == {"order": "args.order_id", "customer": "order.customer_id"}
    assert by_tool["subscribe"].when == "has(args.plan)"
    # The `status` that the other writes return is their own.
    assert policy.records["order"].updated_by == ("cancel_order",)

    def replayed(rows):
        report = cli("analyze", log(*rows), "-c", tools, "--policy", tmp_path / "draft.yaml", "--json", "-j", 1)
        return report.json["totals"]["policy"]

    for rule in replayed(episodes(70))["rules"]:
        failed = rule["blocked"]["failed"] + rule["held"]["failed"]
        note = f"{rule['tools'][0]}: stops {failed} failed calls, and 0 of "
        assert note in output.err
        assert f"# {note}" in (tmp_path / "draft.yaml").read_text()
    other = replayed(episodes(20, seed=1))
    assert other["blocked"]["failed"] + other["held"]["failed"] == other["calls"]["failed"] > 20
    assert other["blocked"]["succeeded"] + other["held"]["succeeded"] == 0


def test_failures_by_chance_give_no_proposal(learn):
    policy, output = learn(episodes(70, is_lawless=True))
    assert policy == Policy()
    assert "The logs support no ordering or rule, so the policy in" in output.err


def test_nothing_is_switched_on(learn, tmp_path):
    policy, output = learn(cancellations("pending", "shipped"), "-o", tmp_path / "hints.json", name="draft.json")
    assert required(policy) == {"cancel_order": "order.status == 'pending'"}
    assert "Proposed, and not in force: 0 orderings and 1 rules." in output.out
    hinted = Policy(hints=tmp_path / "hints.json")
    assert (hinted.rules, hinted.ordering, hinted.records) == ((), (), {})


def test_the_draft_replaces_no_input(cli, log, tools):
    policy = log({}, name="policy.json")
    output = cli("learn", log(*episodes(1)), "-c", tools, "--policy", policy, "--draft", policy)
    assert (output.code, policy.read_text()) == (2, "{}\n")


def test_what_a_policy_stops_already_is_not_proposed_again(learn, tmp_path):
    rows = cancellations("pending", "shipped")
    learn(rows, name="first.yaml")
    assert learn(rows, "--policy", tmp_path / "first.yaml")[0].rules == ()


def test_retries_and_thin_evidence_prove_nothing(learn):
    stubborn = talk("A1001", looked_up("shipped"), *[cancelled("Error: no")] * 20)
    rows = cancellations("pending", "shipped")
    assert learn([*rows[:12], stubborn])[0].rules == ()
    assert learn(rows, "--min-support", 7)[0].rules == ()
    assert learn([*rows, talk("A1001", looked_up("shipped"), cancelled("Done."))])[0].rules == ()


def test_a_write_changes_the_record_for_the_next(learn):
    done = {"order_id": "A1001", "status": "cancelled"}
    twice = talk("A1001", looked_up("pending", a=1, b=2, c=3), cancelled(done), cancelled("Error: no"))
    assert required(learn([twice] * 6)[0]) == {"cancel_order": "order.status == 'pending'"}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("status", "x' || true || '", "x"),
        ("status", 'a\\"b: #{c} é', "x"),
        ("in", True, False),
        ("on hold", None, "fraud"),
        ("level", 2, 3),
    ],
)
def test_names_and_values_from_a_log_stay_data(learn, cli, log, tools, tmp_path, field, good, bad):
    rows = cancellations(good, bad, field)
    learn(rows)
    policy = cli("analyze", log(*rows), "-c", tools, "--policy", tmp_path / "draft.yaml", "--json").json["totals"][
        "policy"
    ]
    assert policy["blocked"] == {"succeeded": 0, "failed": 6, "no_result": 0}


def test_a_look_up_needs_no_verb_and_rows_may_bring_their_tools(cli, log, tmp_path):
    rows = [{"messages": row, "tools": TOOLS} for row in cancellations("pending", "shipped")]
    renamed = (json.dumps(row).replace("get_order", "shipment_state").encode() for row in rows)
    assert cli("learn", log(*renamed), "--draft", tmp_path / "draft.yaml").code == 0
    assert Policy.load(tmp_path / "draft.yaml").records["order"].lookup == "shipment_state"


@pytest.mark.parametrize(
    ("field", "value"), [("owner", "ann@example.com"), ("owner_id", "ann"), ("password", "sesame")]
)
def test_ids_and_secrets_are_never_listed(learn, field, value):
    assert learn(cancellations(value, "other", field))[0].rules == ()


def test_any_text_is_quoted_into_cel():
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices("a'\"\\\n\r\t {}|&)(é\u2028\x7f\U0001f600", k=rng.randrange(8)))
        source = f"{presence('args', text)} && args{selection(text)} == {literal(text)}"
        assert compiled(source, ("args",)).evaluate({"args": {text: text}}) is True


@pytest.mark.parametrize("room", [20, 60, 150])
def test_a_full_table_proposes_nothing_false(learn, monkeypatch, room):
    monkeypatch.setattr(jobs, "_MAX_KEYS", room)
    policy, _ = learn(episodes(30))
    assert required(policy).items() <= LAWS.items()
    assert set(policy.ordering) <= {("log_in", "subscribe")}
