"""The executor on results that no schema has declared: text, wrong keys, lists and failures."""

import asyncio
import io
import json
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from refraction import Catalog, Guard, OptionError, Policy, ToolPolicy, aexecute, execute, refract
from refraction.runtime import AuditLog, read_audit
from tests.runtime import desk_server


class Desk:
    def __init__(self, result=None, failing=()):
        self.result, self.failing, self.ran = result, set(failing), []
        self.tools = [self.get_order, self.get_item, self.ship, self.ship_all, self.label, self.save]

    def get_order(self):
        return self.result

    def get_item(self, id):
        return blocks({"price": f"price of {id}"})

    def ship(self, order_id: str):
        self.ran.append(order_id)
        if order_id in self.failing:
            raise ConnectionError("down")
        return f"shipped {order_id}"

    def ship_all(self, ids: list[str]):
        return ids

    def label(self, id: str, text: str):
        return f"{id}={text}"

    def save(self, record: dict):
        return record


CATALOG = Catalog.load(Desk().tools)
ITEMS = {"items": [{"id": "A", "name": "a"}, {"id": "B", "name": "b"}, {"id": "C", "name": "c"}]}
SHIP_EACH = 'var2 = ship(order_id="$var1.items[*].id$")'


def blocks(*values, **fields):
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return {"content": [{"type": "text", "text": text} for text in texts], **fields}


def plan(*lines, **options):
    return refract(["var1 = get_order()", *lines], CATALOG, **options)


def shipping(reference, **options):
    return plan(f'var2 = ship(order_id="$var1{reference}$")', **options)


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


@pytest.fixture(params=["together", "in turn", "async"])
def run(request):
    def executed(result, desk, **options):
        if request.param == "async":
            return asyncio.run(aexecute(result, desk.tools, **options))
        return execute(result, desk.tools, max_concurrency=1 if request.param == "in turn" else 8, **options)

    return executed


@pytest.mark.parametrize(
    ("result", "reference"),
    [
        ('{"id": "A"}', ".id"),
        ({"body": ' {"id": "A"}'}, ".body.id"),
        (blocks({"id": "A"}), ".id"),
        (blocks({"id": "A"})["content"], ".id"),
        (blocks({"id": "A"}), "[*].id"),
        (blocks({"id": "Z"}, {"id": "A"}), "[1].id"),
        (blocks("Found one:", {"id": "A"}), ".id"),
        (blocks({"content": "A"}), ".content"),
        (blocks("Done.", structuredContent={"id": "A"}), ".id"),
        (blocks("", structuredContent={"result": '{"id": "A"}'}), ".id"),
        (blocks("", structuredContent={"result": "A"}), ".result"),
        (blocks("", structuredContent={"id": "A"}), ".structuredContent.id"),
        (blocks("A"), ""),
        (blocks("A"), ".content"),
        (blocks("A"), ".content[0].text"),
    ],
)
def test_a_reference_reads_into_text_and_blocks(result, reference):
    desk = Desk(result)
    execution = execute(shipping(reference), desk.tools)
    assert desk.ran == ["A"]
    assert execution.outputs["var1"] is result
    assert not execution.outcomes[1].edits


def test_a_whole_result_gives_each_parameter_what_it_takes():
    desk = Desk(blocks({"id": "A"}))
    lines = 'a = save(record="$var1$")', 'b = label(id="$var1$", text="is $var1$")'
    outputs = execute(plan(*lines), desk.tools).outputs
    assert (outputs["a"], outputs["b"]) == ({"id": "A"}, '{"id": "A"}=is {"id": "A"}')


def test_a_remembered_text_result_is_read_into():
    result = refract('ship(order_id="$order.orderId$")', CATALOG, memory={"order": blocks({"order_id": "A"})})
    assert result.to_native() == 'ship(order_id="A")'


def test_an_error_that_an_mcp_tool_returns_is_a_failure(run):
    desk = Desk(blocks("No such order", isError=True))
    execution = run(shipping(""), desk)
    assert statuses(execution.outcomes) == ["failed", "skipped"]
    assert (execution.outcomes[0].reason, desk.ran) == ("No such order", [])


@pytest.mark.parametrize(
    ("result", "written", "repaired"),
    [
        ({"order_id": "A", "user_id": "U"}, ".orderId", ".order_id"),
        ({"id": "A", "state": "new"}, ".order_id", ".id"),
        (blocks({"data": {"order_id": "A"}, "ok": True}), ".order_id", ".data.order_id"),
        ({"id": "A", "state": "new"}, ".result.id", ".id"),
        (blocks("A"), ".output", ""),
        ({"result": "A"}, ".output", ".result"),
        ({"order_id": "A"}, ".output", ".order_id"),
        (blocks({"order_id": "A", "n": 1}), "[*].orderId", "[*].order_id"),
        (["Z", "A"], ".result[1]", "[1]"),
        ({"items": [{"id": "A", "n": 1}]}, ".item[*].ID", ".items[*].id"),
    ],
)
def test_a_wrong_key_is_repaired_against_the_real_result(run, result, written, repaired):
    desk = Desk(result)
    outcome = run(shipping(written), desk).outcomes[1]
    assert desk.ran == ["A"]
    assert [(edit.before, edit.after) for edit in outcome.edits] == [(f"$var1{written}$", f"$var1{repaired}$")]
    assert (outcome.call.status, outcome.call.arguments) == ("repaired", {"order_id": f"$var1{repaired}$"})


@pytest.mark.parametrize(
    ("result", "written"),
    [
        ({"user_id": "U"}, ".order_id"),
        ({"error": "not found"}, ".result"),
        (blocks({"error": "not found"}), ".result"),
        (None, ".result"),
        ("No order was found.", ".order_id"),
        ("No order was found.", ".items[0]"),
        ({"status": "created", "count": 7}, ".result"),
        ({"message": "No order was found."}, ".output"),
        ({"id": "A", "n": 1}, ".data[1].id"),
        ({"data": None, "id": "request"}, ".data.id"),
        ({"items": [], "id": "request"}, ".items[0].id"),
        ({"items": [], "id": "request"}, ".items.id"),
        ({"orders": [], "id": "request"}, ".results[0].id"),
        ({"items": [{"id": "A"}], "id": "request"}, ".items[1].id"),
        ({"items": [{"owner": {"id": "U"}}, {"id": "A", "owner": {"id": "V"}}]}, ".items[*].id"),
        ({"items": [{"owner": {"id": "U"}}, {"id": "A"}]}, ".items[0].id"),
        ({"items": [{"id": "A"}, {"id": "B"}], "page": {"id": "P"}}, ".id"),
        ({"old": {"id": "A"}, "new": {"id": "B"}}, ".id"),
        ({"order$id": "A"}, ".order_id"),
        (ITEMS, ".items.id"),
    ],
)
def test_no_guess_at_a_key_runs(result, written):
    desk = Desk(result)
    outcome = execute(shipping(written), desk.tools).outcomes[1]
    assert (outcome.status, outcome.error, desk.ran) == (
        "skipped" if "not found" in str(result) else "blocked",
        None,
        [],
    )


def test_two_references_are_not_made_one():
    execution = execute(plan('ship(order_id="$var1.id$ to $var1.data.id$")'), Desk({"id": "A", "n": 1}).tools)
    assert execution.outcomes[1].questions


@pytest.mark.parametrize("policy", [Policy(defensive=True), Policy(tools={"ship": ToolPolicy(effects="destructive")})])
def test_the_gate_weighs_the_tool_and_the_policy(policy):
    desk = Desk({"order_id": "A", "n": 1})
    assert execute(shipping(".orderId", policy=policy), desk.tools).ok
    assert not execute(shipping(".data.order_id", policy=policy), desk.tools).ok


@pytest.mark.parametrize(("mode", "ran"), [("repair", ["A"]), ("validate", []), ("probe", [])])
def test_only_a_guard_that_repairs_does_so_late(mode, ran):
    desk = Desk({"order_id": "A"})
    execute(Guard(CATALOG, mode=mode).check(["var1 = get_order()", 'ship(order_id="$var1.orderId$")']), desk.tools)
    assert desk.ran == ran


@pytest.mark.parametrize(("answer", "ran", "open_ones"), [(True, ["A"], 0), (False, [], 0), (None, [], 1), (1, [], 1)])
def test_a_doubtful_repair_is_put_to_the_callback(run, answer, ran, open_ones):
    desk, asked = Desk({"code": "A"}), []
    outcome = run(shipping(".number"), desk, on_question=lambda one: asked.append(one) or answer).outcomes[1]
    assert ["$var1.code$" in question.message for question in asked] == [True]
    assert (desk.ran, len(outcome.questions)) == (ran, open_ones)
    assert isinstance(outcome.error, OptionError) == (type(answer) is int)


def audited(reference, audit):
    reply = ["var1 = get_order()", f'ship(order_id="$var1{reference}$")']
    return Guard(CATALOG, audit=audit).check(reply, conversation="ann")


def test_a_late_repair_is_in_the_audit_log_once_and_before_its_call_starts(run, tmp_path):
    log, seen = tmp_path / "audit.jsonl", []
    desk, decision = Desk({"order_id": "A"}), audited(".orderId", log)
    desk.tools = {"get_order": desk.get_order, "ship": lambda order_id: seen.extend(read_audit(log, "late_repair"))}
    run(decision, desk, previous=run(decision, desk))
    assert [row["kind"] for row in read_audit(log)] == ["decision", "late_repair"]
    (row,) = seen
    assert (row["conversation"], row["step"], row["tool"], row["allowed"]) == ("ann", 1, "ship", True)
    assert [(edit["before"], edit["after"]) for edit in row["edits"]] == [("$var1.orderId$", "$var1.order_id$")]


@pytest.mark.parametrize(("answer", "state"), [(True, "confirmed"), (False, "refused"), (None, "open"), (..., "open")])
def test_the_audit_log_has_the_answer_to_a_doubtful_repair(run, tmp_path, answer, state):
    log, options = tmp_path / "audit.jsonl", {} if answer is ... else {"on_question": lambda _: answer}
    run(audited(".number", log), Desk({"code": "A"}), **options)
    (row,) = read_audit(log, "late_repair")
    assert ([edit["confirmation"] for edit in row["edits"]], row["allowed"]) == ([state], answer is True)


@pytest.mark.parametrize("values", [False, True])
def test_only_a_log_with_values_holds_a_key_that_is_data(values):
    stream = io.StringIO()
    execute(audited(".order_id", AuditLog(stream, values=values)), Desk({"hunter2": {"order_id": "A"}}).tools)
    assert "late_repair" in stream.getvalue()
    assert ("hunter2" in stream.getvalue()) == values


def test_a_late_repair_that_cannot_be_logged_does_not_run(run):
    desk, decision = Desk({"order_id": "A"}), audited(".orderId", stream := io.StringIO())
    stream.close()
    assert [outcome.status for outcome in run(decision, desk).outcomes] == ["done", "blocked"]
    assert desk.ran == []


def test_a_confirm_can_be_given_on_resuming_and_is_kept(run):
    desk, result = Desk({"code": "A"}), shipping(".number")
    second = run(result, desk, previous=run(result, desk), on_question=lambda _: True)
    assert run(result, desk, previous=second).ok
    assert desk.ran == ["A"]


def test_a_list_is_run_over_and_its_outputs_line_up_with_it(run):
    lines = [
        'var2 = get_item(id="$var1.items[*].id$")',
        'var3 = label(id="$var1.items[*].name$", text="$var2[*].Price$!")',
        'var4 = ship_all(ids="$var1.items[*].id$")',
        'var_result(names="$var1.items[*].name$")',
    ]
    execution = run(plan(*lines), Desk(blocks(ITEMS)))
    assert execution.outputs["var3"] == ["a=price of A!", "b=price of B!", "c=price of C!"]
    assert execution.outputs["var4"] == ["A", "B", "C"]
    assert execution.output == {"names": ["a", "b", "c"]}
    assert execution.outcomes[1].items[2].call.arguments == {"id": "$var1.items[2].id$"}


def test_nested_lists_are_run_over_with_their_parents():
    desk = Desk([{"id": "A", "tags": ["x", "y"]}, {"id": "B", "tags": []}, {"id": "C", "tags": ["z"]}])
    lines = 'a = label(id="$var1[*].id$", text="$var1[*].tags[*]$")', 'b = ship_all(ids="$var1[*].tags$")'
    outputs = execute(plan(*lines, 'c = ship_all(ids="$var1[*].tags[*]$")'), desk.tools).outputs
    assert [outputs[name] for name in "abc"] == [["A=x", "A=y", "C=z"], [["x", "y"], [], ["z"]], ["x", "y", "z"]]


@pytest.mark.parametrize(("result", "line"), [({"items": []}, SHIP_EACH), (blocks(), 'ship(order_id="$var1[*].id$")')])
def test_an_empty_list_makes_no_call(run, result, line):
    execution = run(plan(line), Desk(result))
    assert (execution.ok, execution.output) == (True, [])


@pytest.mark.parametrize(
    ("result", "line", "reason"),
    [
        ({"items": [{"id": "A"}] * 101}, SHIP_EACH, "more than 100 calls"),
        ({"items": [{"id": "A"}, {"id": None}]}, SHIP_EACH, "does not fit"),
        ({"a": ["x"], "b": ["y"]}, 'ship(order_id="$var1.a[*]$ $var1.b[*]$")', "two different lists"),
    ],
)
def test_a_fan_out_that_cannot_run_whole_makes_no_call(result, line, reason):
    desk = Desk(result)
    assert reason in execute(plan(line), desk.tools).outcomes[1].reason
    assert desk.ran == []


def test_the_limit_of_a_fan_out_is_the_callers():
    assert [execute(plan(SHIP_EACH), Desk(ITEMS).tools, max_fan_out=limit).ok for limit in (2, 3)] == [False, True]


def test_a_fan_out_over_declared_outputs_is_checked_and_repaired_before_it_runs():
    item = {"type": "object", "properties": {"id": {"type": "string"}, "n": {"type": "integer"}}}
    outputs = {"type": "object", "properties": {"items": {"type": "array", "items": item}}}
    desk = Desk()
    tools = [{"name": "find", "inputSchema": {"type": "object"}, "outputSchema": outputs}, desk.ship, desk.ship_all]
    right = refract(["var1 = find()", SHIP_EACH, 'ship_all(ids="$var1.items[*].id$")'], tools)
    assert (right.status, right.issues) == ("valid", [])
    wrong = refract(["var1 = find()", 'ship_all(ids="$var1.items[*].ids$")'], tools)
    assert (wrong.status, wrong.calls[1].arguments) == ("repaired", {"ids": "$var1.items[*].id$"})


def test_a_run_stops_at_its_first_failure_and_resumes_there(run):
    desk, result = Desk(ITEMS, failing="B"), plan(SHIP_EACH, 'ship(order_id="D")')
    first = run(result, desk, stop_on_failure=True)
    assert desk.ran == ["A", "B"]
    assert statuses(first.outcomes) == ["done", "failed", "skipped"]
    assert [len(first.done), len(first.failed), len(first.not_started)] == [2, 1, 2]
    assert first.outcomes[2].reason == "The run stopped at ship, which did not complete."
    desk.failing.clear()
    second = run(result, desk, stop_on_failure=True, previous=first)
    assert desk.ran == ["A", "B"]
    assert run(result, desk, stop_on_failure=True, previous=second, retry=second.failed).ok
    assert desk.ran == ["A", "B", "B", "C", "D"]


def test_a_blocked_call_stops_what_follows_but_not_what_stands_before(run):
    desk = Desk()
    result = refract(['ship(order_id="A")', "get_item()", 'ship(order_id="B")'], CATALOG)
    assert statuses(run(result, desk, stop_on_failure=True).outcomes) == ["done", "blocked", "skipped"]


def test_a_fan_out_that_is_cancelled_keeps_what_it_did():
    desk, cancel = Desk(ITEMS), threading.Event()
    tools = {"get_order": desk.get_order, "ship": lambda order_id: (cancel.set(), desk.ship(order_id))}
    first = execute(plan(SHIP_EACH), tools, cancel=cancel, max_concurrency=1)
    assert statuses([first.outcomes[1], *first.outcomes[1].items]) == ["cancelled", "done", "skipped", "skipped"]
    assert execute(plan(SHIP_EACH), tools, previous=first, max_concurrency=1).ok
    assert desk.ran == ["A", "B", "C"]


def test_only_a_failed_call_can_be_retried():
    desk, result = Desk(), plan('ship(order_id="A")')
    first = execute(result, desk.tools)
    for options in ({"previous": first, "retry": first.done}, {"retry": True}, {"stop_on_failure": 1}):
        with pytest.raises(OptionError):
            execute(result, desk.tools, **options)
    assert desk.ran == ["A"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from("ABCD"), max_size=3), max_size=4), st.sets(st.sampled_from("ABCD")), st.booleans()
)
def test_however_a_run_fails_and_resumes_each_write_succeeds_once(lists, failing, stop):
    desk = Desk(lists, failing)
    result = plan(*(f'ship(order_id="$var1[{place}][*]$")' for place in range(len(lists))))
    execution, failures = execute(result, desk.tools, stop_on_failure=stop), []
    while failed := execution.failed:
        assert not stop or (len(failed) == 1 and desk.ran[-1] == failed[0].arguments["order_id"])
        failures += [outcome.arguments["order_id"] for outcome in failed]
        desk.failing.discard(failures[-1])
        execution = execute(result, desk.tools, stop_on_failure=stop, previous=execution, retry=failed)
    assert execution.ok
    assert sorted(desk.ran) == sorted([*failures, *(name for names in lists for name in names)])


def test_a_plan_with_a_wrong_key_a_text_result_and_a_fan_out_runs_against_a_real_mcp_server():
    lines = [
        'var1 = find_customer(email="ann@example.com")',
        'var2 = list_tickets(customer_id="$var1.customer_id$")',
        'var3 = close_ticket(ticket_id="$var2[*].ticketId$")',
        'var4 = send_note(text="Closed for $var1.name$", lines="$var3$")',
    ]

    async def scenario():
        async with Client(StdioServerParameters(command=sys.executable, args=[desk_server.__file__])) as client:
            listed = (await client.list_tools()).tools
            assert [tool.output_schema for tool in listed] == [None] * 4

            def function(name):
                return lambda **arguments: client.call_tool(name, arguments)

            tools = {tool.name: function(tool.name) for tool in listed}
            result = refract(lines, listed)
            return [await aexecute(result, tools, stop_on_failure=True, timeout=30) for _ in range(2)]

    first, again = asyncio.run(scenario())
    assert first.output.content[0].text == "Closed for Ann: closed T1, closed T2"
    assert [edit.after for one in first.outcomes for edit in one.edits] == ["$var1.id$", "$var2[*].ticket_id$"]
    assert statuses(again.outcomes) == ["done", "done", "failed", "skipped"]
    assert "T1 is closed already" in again.outcomes[2].reason
