import json

import pytest

from refraction import Catalog, Guard, Policy, refract
from refraction.findings import finding_codes
from refraction.runtime.audit import AuditLog
from tests.offline.shop import POLICY, TOOLS, UNANSWERED, cancelled, episodes, looked_up, talk

ASK, LATE = "Cancel A1001.", "Error: it cannot be cancelled"


@pytest.fixture
def replay(cli, log):
    def run(*rows, policy=POLICY, options=("--json",), tools=TOOLS):
        catalog = ("-c", log(tools, name="tools.json")) if tools else ()
        return cli("analyze", log(*rows), *catalog, "--policy", log(policy, name="policy.json"), *options)

    return run


def counts(report):
    """By name, each effect and outcome that occurred."""
    policy = report["totals"]["policy"]
    return {
        row.get("name") or row["code"]: {
            (effect, outcome): count
            for effect in ("blocked", "held", "repaired", "warned")
            for outcome, count in row[effect].items()
            if count
        }
        for row in policy["rules"] + policy["grounding"]
    }


def fired(report):
    return {name: found for name, found in counts(report).items() if found}


ROWS = [
    talk(ASK, looked_up("pending"), cancelled("Done.")),
    talk(ASK, looked_up("shipped"), cancelled(LATE)),
    talk(ASK, looked_up("on hold"), cancelled("Done.")),
    talk(ASK, looked_up("shipped"), cancelled(UNANSWERED)),
    talk(ASK, cancelled("Done.")),
    talk(ASK, ("get_order", {"order_id": "B7734"}, "Error: no such order")),
    talk("Subscribe me.", ("subscribe", {}, "Error: not connected")),
]


def test_each_rule_and_code_with_what_became_of_its_calls(replay):
    report = replay(*ROWS).json
    assert counts(report) == {code: {} for code in finding_codes()} | {
        "pending": {
            ("blocked", "failed"): 1,
            ("blocked", "succeeded"): 1,
            ("blocked", "no_result"): 1,
            ("held", "succeeded"): 1,
        },
        "rule 2": {},
        "idle": {},
        "log_in before subscribe": {("held", "failed"): 1},
        "unseen-id": {("blocked", "failed"): 1},
    }
    policy = report["totals"]["policy"]
    assert [rule["calls"] for rule in policy["rules"]] == [5, 0, 0, 1]
    assert policy["calls"] == {"succeeded": 7, "failed": 3, "no_result": 1}
    assert policy["blocked"] == {"succeeded": 1, "failed": 2, "no_result": 1}
    sound, broken, *_ = report["traces"]
    assert (sound["status"], sound["findings"], sound["conversation"]) == ("valid", [], None)
    assert (broken["status"], broken["mode"], broken["tags"][0]["tag"]) == ("rejected", "steps", "against_rule")
    assert [(one["role"], one["step"]) for one in broken["conversation"]] == [
        ("user", None), ("call", 0), ("result", 0), ("call", 1), ("failure", 1)
    ]  # fmt: skip


def test_the_terminal_lists_rules_that_never_fired(replay):
    lines = [" ".join(line.split()) for line in replay(*ROWS, options=()).out.splitlines()]
    assert "pending: Only a pending order can be cancelled. 5 3 1 2 1 1" in lines
    assert "idle: args.card != '' 0 0 0 0 0 0" in lines
    assert "unseen-id 1 0 0 1 0 0 0" in lines
    assert lines[-1] == (
        "Would have blocked 4 calls and held 2: 3 of the 3 that failed, 2 of the 7 that succeeded, "
        "and 1 of the 1 with no result."
    )


def test_with_no_policy_nothing_is_grounded(cli, log):
    totals = cli("analyze", log(*ROWS), "-c", log(TOOLS, name="tools.json"), "--json").json["totals"]
    assert (totals["faulty"], totals["modes"], totals["policy"]) == (0, {"whole": 7}, None)


def test_it_decides_as_refract_does_with_the_messages(replay):
    rows, catalog, policy = [*episodes(12), *ROWS], Catalog.load(TOOLS), Policy(**POLICY)
    context = {"limit": 30}
    traces = replay(*({"messages": row, "context": context} for row in rows)).json["traces"]
    for row, trace in zip(rows, traces, strict=True):
        replies = (place for place, message in enumerate(row) if message["role"] == "assistant")
        live = [refract(row[at], catalog, messages=row[:at], policy=policy, context=context) for at in replies]
        expected = [(step, issue.message) for step, result in enumerate(live) for issue in result.issues]
        assert [(issue["step"], issue["message"]) for issue in trace["issues"]] == expected
    assert sum(len(trace["findings"]) for trace in traces) > 12


def test_a_rows_context_wins_over_the_files(replay, log):
    refund = talk("Refund 40 on A1001.", ("refund", {"order_id": "A1001", "amount": 40}, "Done."))
    rows = refund, {"messages": refund, "context": {"limit": 10}}, {"messages": refund, "context": {"role": "x"}}
    options = "--json", "--context", log({"limit": 50}, name="context.json")
    report = replay(*rows, {"messages": refund, "context": "a passage"}, options=options).json
    assert [trace["status"] for trace in report["traces"]] == ["valid", "rejected", "valid"]
    assert report["bad_rows"][0]["error"] == "`context` must be an object of names and values"
    assert replay(refund).json["traces"][0]["findings"][0]["code"] == "unevaluable-rule"
    assert replay({"messages": refund, "context": "a passage"}, policy={}).json["totals"]["bad_rows"] == 0


def test_a_context_needs_a_policy(cli, log):
    output = cli("analyze", log(*ROWS), "--context", log({}, name="context.json"))
    assert (output.code, "--context goes with --policy" in output.err) == (2, True)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"rules": [{"tools": ["cancel_ordr"], "require": "true"}]}, "does not fit the catalog"),
        ({"ordering": [["pay", "refund"], ["refund", "pay"]]}, "form a cycle"),
    ],
)
def test_a_faulty_policy_is_an_error_at_the_start(replay, policy, cause):
    output = replay(*ROWS, policy=policy)
    assert output.code == 2
    assert cause in output.err
    assert "row" not in output.err


def test_a_rows_own_tools_may_lack_some_of_the_policys(replay):
    messages = talk(ASK, looked_up("shipped"), looked_up("shipped"), cancelled(LATE))
    sound = talk(ASK, looked_up("pending"), cancelled("Done."))
    rows = ({"messages": one, "tools": [TOOLS[1], TOOLS[3]], "goals": ["cancel_order"]} for one in (messages, sound))
    report = replay(*rows, tools=None).json
    assert (report["bad_rows"], fired(report)) == ([], {"pending": {("blocked", "failed"): 1}})
    assert report["traces"][1]["plan"]["meets_goals"]


def test_a_late_result_counts_from_when_it_came(replay):
    user, lookup, found, cancel, done = talk(ASK, looked_up("shipped"), cancelled(LATE))
    again = talk(ASK, looked_up("shipped"), looked_up("shipped"), cancelled("Done."))[-2:]
    report = replay([user, lookup, {"role": "user", "content": "Go on."}, cancel, done, found, user, *again]).json
    assert fired(report) == {"pending": {("held", "failed"): 1, ("blocked", "succeeded"): 1}}
    assert report["totals"]["policy"]["calls"] == {"succeeded": 2, "failed": 1, "no_result": 0}


def test_results_with_no_ids_go_by_the_written_or_the_repaired_name(replay):
    calls = [{"functionCall": {"name": name, "args": {"order_id": "A1001"}}} for name in ("getOrder", "cancel_order")]
    answers = {"cancel_order": {"error": "no"}, "get_order": {"status": "pending"}}
    parts = [{"functionResponse": {"name": name, "response": answer}} for name, answer in answers.items()]
    row = [
        {"role": "user", "parts": [{"text": ASK}]},
        {"role": "model", "parts": calls},
        {"role": "user", "parts": parts},
    ]
    report = replay({"contents": row}).json
    assert fired(report) == {"pending": {("held", "failed"): 1}}
    assert report["totals"]["policy"]["calls"]["succeeded"] == 1


def test_a_sequence_with_results_meets_the_rules_step_by_step(replay):
    steps = [
        {"name": "get_order", "arguments": {"order_id": "A1001"}, "label": "a"},
        {"name": "cancel_order", "arguments": {"order_id": "$a.order_id$"}, "label": "b"},
    ]
    rows = ({"calls": steps, "results": [looked_up(status)[2], "Done."]} for status in ("pending", "shipped"))
    report = replay(*rows).json
    assert fired(report) == {"pending": {("blocked", "succeeded"): 1}}
    assert [one["role"] for one in report["traces"][1]["conversation"]] == ["call", "result"] * 2
    refund = {"name": "refund", "arguments": {"order_id": "A1001", "amount": 99}}
    row = {"calls": [*steps, refund], "results": [looked_up("pending")[2], "Done."], "context": {"limit": 5}}
    assert fired(replay(row, {"calls": [refund], "context": {"limit": 5}}).json) == {
        "rule 2": {("blocked", "no_result"): 2}
    }


def test_what_the_log_does_not_show_is_not_held_against_a_call(replay):
    user, call, result = talk("Show it.", looked_up("pending"))
    rows = call, {"input": [user, call, result], "previous_response_id": "r1"}
    told = {"messages": [user, call, result], "systemInstruction": {"parts": [{"text": "It is A1001."}]}}
    assert fired(replay(*rows, told).json) == {"unseen-id": {("warned", "succeeded"): 1}}
    assert fired(replay({"messages": [user, call], "conversation": "c7"}).json)["unseen-id"] == {
        ("blocked", "no_result"): 1
    }


def test_a_date_that_is_repaired_is_not_stopped(replay):
    day = {"type": "string", "description": "The day, as YYYY-MM-DD."}
    tools = [{"name": "get_day", "inputSchema": {"type": "object", "properties": {"day": day}}}]
    report = replay(talk("25 March 2027", ("get_day", {"day": "25.03.2027"}, "Sunny.")), policy={}, tools=tools).json
    assert fired(report) == {"wrong-date-format": {("repaired", "succeeded"): 1}}


def test_stopped_traces_get_the_room_first(replay):
    report = replay("zzz()", "zzz()", ROWS[1], options=("--json", "--cases", 1)).json
    assert [trace["line"] for trace in report["traces"]] == [3]


def test_a_long_conversation_is_cut_down_to_its_findings(replay):
    reads = [looked_up("pending", note="x" * 5000)] * 150
    row = talk(ASK, *reads, looked_up("shipped", note="y" * 5000, last="seen"), cancelled(LATE), *reads)
    entries = replay(row).json["traces"][0]["conversation"]
    assert [entries[0]["role"], entries[-1]["role"], len(entries)] == ["gap", "gap", 122]
    assert sum(len(entry["text"]) for entry in entries) <= 40_000
    place = next(place for place, entry in enumerate(entries) if entry["text"].startswith("cancel_order("))
    assert entries[place - 1]["text"].endswith('"last": "seen"}')
    refused = replay(row, ROWS[0], policy={"limits": {"messages": 100}}).json["bad_rows"]
    assert refused[0]["error"] == "has 605 messages, and limits.messages is 100"


@pytest.mark.parametrize("values", [False, True])
def test_an_audit_log_names_its_rules_and_hides_its_values(cli, tmp_path, values):
    path, secret = tmp_path / "audit.jsonl", "S3CRET77"
    guard = Guard(TOOLS, policy=Policy(**POLICY), audit=AuditLog(path, values=values))
    missing = "get_order", {"order_id": secret}, f"Error: no such order {secret}"
    for *before, last in [
        talk(secret, looked_up(secret, secret), cancelled(UNANSWERED, secret)),
        talk(secret, cancelled(UNANSWERED, secret)),
        talk(secret, missing, cancelled(UNANSWERED, secret)),
        talk(secret, missing, (*missing[:2], UNANSWERED)),
        talk(f"{secret}1", ("get_order", {"order_id": f"{secret}2"}, UNANSWERED)),
        talk(secret, ("refund", {"order_id": secret, "amount": 987654}, UNANSWERED)),
    ]:
        guard.check(last, messages=before, context={"limit": secret})
    text = path.read_text()
    assert (secret in text, "987654" in text) == (values, values)
    report = cli("analyze", path, "--json").json
    assert fired(report) == {
        "pending": {("blocked", "no_result"): 2, ("held", "no_result"): 1},
        "rule 2": {("blocked", "no_result"): 1},
        "unseen-id": {("blocked", "no_result"): 1},
        "repeated-failure": {("blocked", "no_result"): 1},
    }
    assert "6 audit rows hold no conversation to replay" in cli("analyze", path).out


def test_export_does_not_teach_a_call_that_a_rule_blocks(cli, log, tmp_path):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    slip = "cancelOrder", {"order_id": "A1001"}, UNANSWERED
    rows = log(*([picture, *talk(ASK, looked_up(status), slip)] for status in ("pending", "shipped")))
    files = "-c", log(TOOLS, name="tools.json"), "--policy", log(POLICY, name="policy.json")
    assert "Wrote 1 pairs" in cli("export", rows, *files, "-o", tmp_path / "pairs").out
    pair = json.loads((tmp_path / "pairs").read_text())
    assert [message["role"] for message in pair["prompt"]] == ["user", "assistant", "tool"]
    assert "pending" in pair["prompt"][2]["content"]


DAILY = {
    "tools": ["refund"],
    "per": "context.user",
    "within": "1d",
    "require": "size(calls.filter(c, c.tool == 'refund' && !c.failed)) < 2",
}


def refunded(user, time=None, result="Done."):
    messages = talk("Refund 5 on A1001.", ("refund", {"order_id": "A1001", "amount": 5}, result))
    return {"messages": messages, "context": {"user": user}} | ({"time": f"2027-03-{time}:00:00Z"} if time else {})


def blocked_lines(output):
    return [trace["line"] for trace in output.json["traces"] if trace["status"] == "rejected"]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([refunded("ann"), refunded("bo"), refunded("ann"), refunded("ann")], [4]),
        ([refunded("ann", "01T12"), refunded("ann", "01T09"), refunded("ann", "01T10")], [1]),
        ([refunded("ann", "01T09"), refunded("ann", "01T12"), refunded("ann", "02T10")], []),
        ([refunded("ann", "01T09")] * 3, [3]),
        ([refunded("ann", result="Error: no such order"), refunded("ann"), refunded("ann")], []),
    ],
    ids=["by key", "by time", "within the window", "at one time", "after a failure"],
)
def test_a_limit_with_per_counts_the_calls_of_other_traces(replay, rows, lines):
    assert blocked_lines(replay(*rows, policy={"rules": [DAILY]})) == lines


def test_a_limit_with_per_spans_workers_and_reports_a_bad_row_once(replay):
    rows = [refunded("ann"), b"{", *(refunded(f"user {number}") for number in range(1300)), *[refunded("ann")] * 2]
    output = replay(*rows, policy={"rules": [DAILY]}, options=("--json", "-j", 2))
    assert (blocked_lines(output), output.err.count("bad row")) == ([len(rows)], 1)


def test_a_limit_with_per_refuses_a_pipe(cli, log):
    output = cli("analyze", "-", "--policy", log({"rules": [DAILY]}, name="policy.json"))
    assert (output.code, "cannot come from a pipe" in output.err) == (2, True)


@pytest.mark.parametrize(
    ("modes", "heading", "note"),
    [
        (["validate"], "A guard blocked 1 calls", False),
        (["probe"], "Would have blocked 1 calls", False),
        (["probe", "validate"], "Would have blocked 2 calls", True),
    ],
)
def test_an_audit_log_says_whether_its_guard_enforced(cli, tmp_path, modes, heading, note):
    *before, last = talk(ASK, looked_up("shipped"), cancelled(UNANSWERED))
    for mode in modes:
        Guard(TOOLS, mode=mode, policy=Policy(**POLICY), audit=AuditLog(tmp_path / "log")).check(last, messages=before)
    out = cli("analyze", tmp_path / "log").out
    assert (heading in out, "A guard really stopped 1 of these." in out) == (True, note)


def test_a_guards_refusal_in_a_conversation_is_no_failure_of_the_tool(replay):
    *before, last = talk(ASK, looked_up("shipped"), cancelled(UNANSWERED))
    errors = refract(last, TOOLS, messages=before, policy=Policy(**POLICY)).tool_errors()
    report = replay([*before, last, *errors]).json
    assert fired(report) == {"pending": {("blocked", "no_result"): 1}}
    assert report["totals"]["policy"]["enforced"] == 1
