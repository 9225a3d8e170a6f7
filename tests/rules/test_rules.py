import json
import pickle
from pathlib import Path

import pytest

from refraction import FileError, Guard, OptionError, Policy, refract
from tests.cli.test_commands import run
from tests.history.shop import PENDING, RECORDS, SHOP, TOOLS, codes, did, looked_up, reply, ruled, says, tool, user

CANCEL = ("cancel_order", {"order_id": "A-1001"})
ASK = user("Orders A-1001 and A-1002")


def judged(policy, calls, *messages, **options):
    return refract(reply(*calls), SHOP, messages=[ASK, *messages], policy=policy, **options)


def on_refund(require, **more):
    return ruled({"tools": "refund", "require": require, **more})


def refund(amount, order="A-1001"):
    return "refund", {"order_id": order, "amount": amount}


@pytest.mark.parametrize(
    ("before", "found"),
    [
        (looked_up(), []),
        (looked_up("shipped"), ["broken-rule"]),
        (looked_up("shipped") + looked_up(), []),
        (looked_up() + looked_up("shipped", "A-1002"), []),
        (looked_up() + did("update_order", {"status": "packed"}, order_id="A-1001", note="x"), ["broken-rule"]),
        (looked_up() + did("update_order", "Error: too long", order_id="A-1001", note="x"), []),
        (looked_up() + did("update_order", "Saved.", order_id="A-1001", note="x"), ["missing-record"]),
        (looked_up() + did("update_order", {"saved": True}, order_id="A-1001", note="x"), ["missing-record"]),
        (looked_up() + did("update_order", "Error: timed out", order_id="A-1001", note="x"), ["missing-record"]),
        (looked_up(order="A-1002"), ["missing-record"]),
        (did("get_order", "Error: timed out", order_id="A-1001"), ["missing-record"]),
        (did("get_order", "Error: no such order", order_id="A-1001"), ["unevaluable-rule"]),
        (did("get_order", {"state": "pending"}, order_id="A-1001"), ["unevaluable-rule"]),
    ],
)
def test_a_record_is_its_latest_successful_result(before, found):
    assert codes(judged(ruled(), [CANCEL], *before)) == found


@pytest.mark.parametrize("engine", ["search", "nl2flow"])
def test_the_planner_proposes_the_look_up_and_the_call_waits_for_it(engine):
    result = judged(ruled(), [CANCEL], engine=engine)
    assert [(call.name, call.arguments, call.status) for call in result.calls] == [
        ("get_order", CANCEL[1], "needs_input"),
        (*CANCEL, "needs_input"),
    ]
    assert 'Call get_order(order_id="A-1001") first' in result.tool_errors()[0]["content"]
    assert "? held: A rule needs the order" in str(result)
    confirmed = result.answer({result.questions[0].id: True})
    assert [call.runnable for call in confirmed.calls] == [True, False]
    assert [call.name for call in result.answer({result.questions[0].id: False}).calls] == ["cancel_order"]


def test_a_look_up_is_proposed_once_and_only_where_it_could_help():
    update = ("update_order", {"order_id": "A-1001", "note": "x"})
    both = ruled(PENDING | {"tools": ["cancel_order", "update_order"]})
    assert [call.name for call in judged(both, [update, CANCEL]).calls].count("get_order") == 1
    beside = judged(ruled(), [("get_order", CANCEL[1]), CANCEL])
    assert [call.status for call in beside.calls] == ["valid", "needs_input"]
    assert codes(judged(ruled(), [("cancel_order", {"order_id": "Z-9090"})])) == ["unseen-id"]


def test_otherwise_ask_needs_an_approval_only_where_require_is_false():
    policy = on_refund("args.amount <= context.limit", otherwise="ask")
    assert codes(judged(policy, [refund(5)], context={"limit": 10})) == []
    assert codes(judged(policy, [refund(50)], context={"limit": 10})) == ["needs-approval"]
    assert codes(judged(policy, [refund(50)], context={})) == ["unevaluable-rule"]


def test_a_rule_that_asks_hides_no_other_rule():
    asks = {"tools": "cancel_order", "require": False, "otherwise": "ask", "message": "No."}
    blocks = {"tools": "cancel_order", "require": False}
    assert codes(judged(ruled(asks, PENDING), [CANCEL])) == ["needs-approval", "missing-record"]
    assert codes(judged(ruled(asks, blocks), [CANCEL])) == ["needs-approval", "broken-rule"]


def test_a_later_key_uses_an_earlier_record():
    policy = on_refund("user.verified", given={"order": "args.order_id", "user": "order.user_id"})
    order = looked_up(user_id="u_1")
    assert judged(policy, [refund(5)], *order).calls[0].arguments == {"user_id": "u_1"}
    assert judged(policy, [refund(5)], *order, *did("get_user", {"verified": True}, user_id="u_1")).status == "valid"


def test_when_and_if_unknown_spare_the_look_up():
    assert judged(ruled(PENDING | {"when": "has(args.reason)"}), [CANCEL]).status == "valid"
    lenient = ruled(PENDING | {"if_unknown": "pass"})
    assert judged(lenient, [CANCEL]).status == "valid"
    assert judged(lenient, [CANCEL], *looked_up("shipped")).status == "rejected"
    assert judged(lenient, [CANCEL], *did("get_order", {}, **CANCEL[1])).status == "rejected"


def test_a_second_change_of_one_record_by_one_tool_waits_for_the_first():
    again = ("cancel_order", {"order_id": "A-1001", "reason": "late"})
    assert [call.status for call in judged(ruled(), [CANCEL, again], *looked_up()).calls] == ["valid", "needs_input"]


def test_calls_hold_the_past_and_the_earlier_calls_of_this_reply():
    daily = on_refund(
        "sum(calls.filter(c, c.tool == 'refund' && !c.failed).map(c, c.args.amount)) + args.amount <= 500"
    )
    past = [
        *did("refund", "ok", order_id="A-1001", amount=300.5),
        *did("refund", "Error: card declined", order_id="A-1001", amount=90),
    ]
    result = judged(daily, [refund(100), refund(100), refund(99.5)], *past)
    assert [call.runnable for call in result.calls] == [True, False, True]


LOGGED_IN = on_refund("calls.exists(c, c.tool == 'log_in' && !c.failed)")


def test_a_call_that_will_not_run_or_may_not_have_supports_no_rule():
    both = judged(LOGGED_IN, [("log_in", {"password": "x"}), refund(5)])
    assert [call.status for call in both.calls] == ["valid", "needs_input"]
    assert not judged(LOGGED_IN, [("log_in", {}), refund(5)]).calls[1].runnable
    assert not judged(LOGGED_IN, [refund(5)], says("log_in", password="x"), user("Well?")).runnable
    misspelt = reply(("login", {"password": "x"}), refund(5))
    assert Guard(SHOP, mode="validate", policy=LOGGED_IN).check(misspelt, messages=[ASK]).allowed == []


@pytest.mark.parametrize(
    ("result", "runs"), [("Welcome", True), ("Invalid password.", False), ({"error": "no"}, False)]
)
def test_ordering_works_from_the_history_and_a_failed_call_is_not_done(result, runs):
    policy = Policy(ordering=[("log_in", "refund")])
    assert judged(policy, [refund(5)], *did("log_in", result, password="x")).runnable is runs
    guard = Guard(SHOP, policy=policy)
    guard.record("log_in", result, conversation="ann")
    assert guard.check(reply(refund(5)), conversation="ann").runnable is runs


def test_context_is_what_only_the_caller_knows():
    policy = on_refund("context.role == 'manager'")
    assert judged(policy, [refund(5)], context={"role": "manager"}).runnable
    assert 'Key not found in map : "role"' in judged(policy, [refund(5)]).feedback()
    with pytest.raises(OptionError, match="context must hold JSON"):
        judged(policy, [refund(5)], context={"role": object()})


def test_a_rule_sees_the_default_of_an_argument_that_is_left_out():
    catalog = [tool("search", limit_={"type": "integer", "default": 10}, all_={"type": "boolean", "default": False})]
    policy = Policy(rules=[{"tools": "search", "require": "args.limit <= 50 && !has(args.all)"}])
    assert [refract(says("search", **given), catalog, policy=policy).runnable for given in ({}, {"limit": 51})] == [
        True,
        False,
    ]


@pytest.mark.parametrize("reason", ["late\0 and more", "x' || true || '", "late') || ('a' == 'a", "${late}x"])
def test_a_value_is_data(reason):
    policy = ruled({"tools": "cancel_order", "require": "args.reason == 'late'"})
    assert codes(judged(policy, [("cancel_order", {"order_id": "A-1001", "reason": reason})])) == ["broken-rule"]


@pytest.mark.parametrize(("count", "why"), [(400, "Iteration budget"), (20_000, "more than 10000 values")])
def test_evaluation_is_bounded(count, why):
    policy = Policy(rules=[{"tools": "use", "require": "args.xs.all(a, args.xs.all(b, a + b >= 0))"}])
    assert why in refract(says("use", xs=[1] * count), [tool("use", xs="array")], policy=policy).feedback()


def test_a_number_too_large_for_cel_is_still_judged():
    assert codes(judged(on_refund("args.amount <= 500"), [refund(10**30)])) == ["broken-rule"]


def test_a_rule_sees_the_memorys_value_and_its_feedback_does_not_tell_it():
    result = refract('cancel_order(order_id="$last$")', SHOP, memory={"last": "A-1001"}, policy=ruled())
    assert "$last$" in result.feedback()
    assert "A-1001" not in result.feedback()
    assert not refract(
        'refund(order_id="a", amount="$due$")', SHOP, memory={"due": 900}, policy=on_refund("args.amount < 9")
    ).runnable


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"require": "order.status = 'x'"}, "rule 1: require is not sound CEL: 1:14"),
        ({"require": "ordr.status == 'x'"}, "undeclared reference to 'ordr"),
        ({"require": "'yes'"}, "must be true or false"),
        ({"given": {"ordr": "args.order_id"}}, "no record 'ordr'; the nearest is 'order'"),
        ({"given": {"user": "order.user_id", "order": "args.order_id"}}, "given.user is not sound CEL"),
        ({"given": {"order": None}}, "needs an expression for its order_id"),
        ({"requires": "true"}, "requires"),
        ({"tools": []}, "tools"),
    ],
)
def test_a_faulty_rule_fails_on_loading(change, fault, tmp_path):
    (path := tmp_path / "policy.json").write_text(json.dumps({"records": RECORDS, "rules": [PENDING | change]}))
    with pytest.raises(OptionError, match=rf"policy\.json: .*{fault}"):
        Policy.load(path)


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        (
            ruled(PENDING | {"tools": ["cancel_ordr"]}),
            "'cancel_ordr', which is not in the catalog; the nearest is 'cancel_order'",
        ),
        (
            ruled(PENDING | {"when": "has(args.reasn)"}),
            "'reasn', which cancel_order does not take; the nearest is 'reason'",
        ),
        (ruled(PENDING | {"when": "args['why'] != 'args.x'"}), "'why'"),
        (Policy(records={"order": RECORDS["order"] | {"key": "id"}}, rules=[PENDING]), "has the key 'id'"),
        (Policy(records={"order": RECORDS["order"] | {"updated_by": "update_ordr"}}, rules=[PENDING]), "'update_ordr'"),
    ],
)
def test_a_rule_that_does_not_fit_the_catalog_never_fails_open(policy, fault):
    with pytest.raises(OptionError, match=fault):
        judged(policy, [CANCEL])
    with pytest.raises(OptionError, match=fault):
        Guard(SHOP, policy=policy)
    decision = Guard(policy=policy).check(reply(CANCEL), catalog=TOOLS, messages=[ASK, *looked_up()])
    assert "The policy is faulty" in decision.feedback()


def test_one_turns_tools_may_lack_some_of_the_rules():
    assert Guard(policy=ruled()).check(says("log_in", password="x"), catalog=TOOLS[:1]).runnable


def test_a_policy_is_read_from_a_path_and_survives_pickling():
    stored = Path(__file__).parents[1] / "compatibility" / "policy-1.yaml"
    policy = Policy.load(stored)
    assert Guard(policy=str(stored)).policy == policy == pickle.loads(pickle.dumps(policy))
    assert (policy.ordering, policy.tools["refund"].withheld, policy.limits.steps) == ((("log_in", "pay"),), True, 50)
    library = Policy.load("builtin:library")
    assert pickle.loads(pickle.dumps(library)) == library
    with pytest.raises(FileError, match=r"only .*library"):
        Policy.load("builtin:shop")
    with pytest.raises(OptionError, match="format_version"):
        Policy(format_version=2)


def test_the_command_checks_a_policy_against_a_catalog():
    assert run("policy", "check", "builtin:library", "-c", "builtin:library")[0] == 0
    code, out, _ = run("policy", "check", "-", "-c", "builtin:library", text="tools: {cancelLone: {withheld: true}}")
    assert (code, "the nearest is 'cancelLoan'" in out) == (1, True)


@pytest.mark.parametrize("name", ["history.json", "history.jsonl", "request.jsonl"])
def test_the_command_line_takes_a_history_and_a_context(name, tmp_path):
    messages = [user("Cancel loan 4711."), *did("getLoan", {"due": "2031-01-05"}, loanId=4711)]
    rows = {"history.json": [messages], "history.jsonl": messages, "request.jsonl": [{"messages": messages}]}[name]
    (history := tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    (context := tmp_path / "context.yaml").write_text("role: member\ntoday: 2031-02-01")
    options = ("-c", "builtin:library", "--policy", "builtin:library", "--messages", history, "--context", context)
    code, out, _ = run("check", "-", *options, text="cancelLoan(loanId=4711)")
    assert (code, "broken-rule: Only a librarian" in out) == (1, True)


BANK = [
    tool("get_account", account_id="string"),
    tool("withdraw", account_id="string", amount="number"),
    tool("move", source="string", target="string", amount="number"),
]
ACCOUNT = did("get_account", {"balance": 100, "frozen": True}, account_id="AC-1")
WITHDRAW, MOVE = {"account_id": "AC-1", "amount": 80}, {"source": "AC-1", "target": "AC-2", "amount": 80}


def banked(require, calls, *before, **more):
    policy = Policy(
        records={"account": {"lookup": "get_account", "key": "account_id", "updated_by": ["withdraw", "move"]}},
        rules=[{"tools": "withdraw", "given": {"account": "args.account_id"}, "require": require, **more}],
    )
    return refract(reply(*calls), BANK, messages=[user("AC-1 AC-2"), *before], policy=policy).calls[-1].runnable


@pytest.mark.parametrize("if_unknown", ["block", "pass"])
@pytest.mark.parametrize(
    "change",
    [
        did("move", {"ok": True}, **MOVE),
        did("withdraw", {"receipt": "r1"}, account_id="ac-1", amount=80),
        did("withdraw", {"balance": 20}, account_id="ac-1", amount=80),
    ],
)
def test_a_record_that_has_changed_passes_no_rule(change, if_unknown):
    covered = "account.balance >= args.amount"
    assert banked(covered, [("withdraw", WITHDRAW)], *ACCOUNT, if_unknown=if_unknown)
    assert not banked(covered, [("withdraw", WITHDRAW)], *ACCOUNT, *change, if_unknown=if_unknown)
    assert not banked(
        covered, [("withdraw", WITHDRAW | {"amount": 79}), ("withdraw", WITHDRAW)], *ACCOUNT, if_unknown=if_unknown
    )


def test_a_field_that_a_receipt_lacks_is_not_taken_to_be_gone():
    receipt = did("withdraw", {"receipt": "r1"}, account_id="AC-1", amount=1)
    assert not banked("!has(account.frozen)", [("withdraw", WITHDRAW)], *ACCOUNT, *receipt)


@pytest.mark.parametrize("require", ["args.amount * 2 <= 21", "args.amount * 1.2 <= 13", "args.amount + 5 < [16][0]"])
@pytest.mark.parametrize("amount", [10, 10.5])
def test_whole_and_fractional_numbers_mix(require, amount):
    assert [judged(on_refund(require), [refund(one)]).runnable for one in (amount, amount + 1)] == [True, False]


def test_a_tools_name_inside_an_expression_is_checked_too():
    with pytest.raises(OptionError, match="looks for calls of 'refnud'"):
        judged(on_refund("!calls.exists(c, c.tool in ['log_in', 'refnud'])"), [refund(5)])


def test_a_rule_for_none_of_one_turns_tools_warns():
    decision = Guard(policy=Policy(rules=[{"tools": "issue_refund", "require": "false"}])).check(
        reply(refund(5)), catalog=TOOLS
    )
    assert (decision.runnable, codes(decision.result, "warning")) == (True, ["idle-rule"])
