import gzip
import json
from random import Random

import pytest

from refraction import Guard
from refraction.offline import quality
from refraction.offline.logs import rows as scanning
from refraction.runtime.audit import AuditLog

PLACE, HOTELS = "TripadvisorSearchLocation", "TripadvisorSearchHotels"
DATES = {"checkIn": "2027-05-01", "checkOut": "2027-05-03"}


def tags(trace):
    return [(tag["tag"], tag["step"], tag["parameter"]) for tag in trace["tags"]]


def test_totals(analyze, stay):
    report = analyze(
        stay(), stay(adults="2"), stay(checkOut=None), stay(checkOut=None, check_out="2027-05-03"), "zzz()"
    )
    totals = report["totals"]
    assert [trace["repairable"] for trace in report["traces"][:4]] == [None, True, True, True]
    assert totals["status"] == {"valid": 1, "repaired": 2, "needs_input": 1, "rejected": 1}
    assert totals["by_tool"][0] == {"tool": HOTELS, "calls": 4, "faulty": 3}
    assert totals["by_parameter"][0] == {
        "tool": HOTELS,
        "parameter": "checkOut",
        "count": 2,
        "tags": {"made_up_parameter": 1, "missing_parameter": 1},
    }
    assert totals["by_code"][0] == {"code": "missing-argument", "severity": "error", "count": 2}


def test_a_wrong_tool_name_does_not_hide_the_faults_of_its_arguments(analyze, stay):
    (trace,) = analyze(stay("TripadvisorSearchHotel", checkOut=None, adult=2))["traces"]
    assert set(tags(trace)) == {
        ("made_up_api", 1, None),
        ("made_up_parameter", 1, "adults"),
        ("missing_parameter", 1, "checkOut"),
    }


def test_a_faulty_closing_step_is_one_of_its_calls(analyze, stay):
    report = analyze([*stay(), {"name": "var_result", "arguments": {"hotel": "$var2.titel$"}}])
    assert report["totals"]["by_tool"][0] == {"tool": "var_result", "calls": 1, "faulty": 1}


def test_tags_that_only_the_ground_truth_shows(analyze, stay):
    airport = {"name": "SkyScrapperSearchAirport", "arguments": {"query": "Oslo"}}
    written = [stay(checkIn="2030-01-01", rooms=1), stay()[:1], [*stay(adults=2), stay()[0], airport], stay(adults="2")]
    traces = analyze(*({"calls": calls, "ground_truth": stay(adults=2)} for calls in written))["traces"]
    assert tags(traces[0]) == [
        ("wrong_assignment", 1, "checkIn"),
        ("missing_parameter", 1, "adults"),
        ("new_parameter", 1, "rooms"),
    ]
    assert tags(traces[1]) == [("missing_call", None, None)]
    assert tags(traces[2]) == [("bad_repeat", 2, None), ("new_call", 3, None)]
    assert tags(traces[3]) == [("wrong_assignment", 1, "adults")]
    assert traces[3]["truth"] == {"before": False, "after": True}


def test_a_file_of_truths_must_keep_step(analyze, log, stay):
    truth = log({"id": 1, "output": stay()}, {"id": 9, "output": stay()}, name="truth.jsonl")
    report = analyze(*({"id": n, "calls": stay()} for n in (1, 2, 3)), options=("--truth", truth))
    assert report["totals"]["metrics"]["scored"] == 1
    assert "has the id '2', but the ground truth at its place has '9'" in report["bad_rows"][0]["error"]
    assert "has no ground truth for it" in report["bad_rows"][1]["error"]


def test_truths_that_are_left_over_are_reported(cli, log, stay):
    done = cli("analyze", log(stay()), "-c", "builtin:travel", "--truth", log(stay(), stay(), name="truth.jsonl"))
    assert "truth.jsonl has 1 more rows than the logs" in done.err


def test_plan_quality_and_compression(analyze, stay):
    repeated = [stay()[0] | {"label": "var0"}, *stay()]
    rows = ({"calls": calls, "goals": [HOTELS]} for calls in (stay(), repeated, stay()[:1]))
    report = analyze(*rows, stay(), {"calls": stay(), "goals": ["Nothing"]})
    verdicts = [tuple(trace["plan"].values()) for trace in report["traces"]]
    assert verdicts == [
        (True, True, True, None),
        (True, True, False, 2),
        (True, False, False, None),
        (True, *[None] * 3),
    ]
    assert (report["traces"][1]["compression"]["before"], report["traces"][1]["compression"]["after"]) == (3, 2)
    assert "Nothing" in report["bad_rows"][0]["error"]


def test_compression_is_skipped_only_where_it_would_merge_nothing(analyze, monkeypatch):
    random = Random(3)
    choices = [
        {"query": "Porto"},
        {"query": "Oslo"},
        {"city": "Oslo"},
        {},
        {"query": "$a.name$"},
        {"query": "$b.name$"},
    ]

    def call():
        name = random.choice([PLACE, PLACE, PLACE, PLACE[:-1], "SkyScrapperSearchAirport"])
        arguments = random.choices(choices, [4, 4, 1, 1, 1, 1])[0]
        return {"name": name, "arguments": arguments, "label": random.choice([None, "a", "b", "c"])}

    rows = [[call() for _ in range(random.randint(2, 4))] for _ in range(120)]
    verdicts, told_apart = [], quality._are_distinct

    def never(calls, replay):
        verdicts.append(len(calls) > 1 and told_apart(calls, replay))
        return len(calls) == 1

    report = analyze(*rows)
    monkeypatch.setattr(quality, "_are_distinct", never)
    assert analyze(*rows) == report
    assert sum(verdicts) > 5
    assert report["totals"]["plans"]["compressed_calls"] < report["totals"]["plans"]["calls"] - 20


def chat(name, arguments, result, key):
    call = {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": key, "content": json.dumps(result)},
    ]


def responses(name, arguments, result, key):
    call = {"type": "function_call", "call_id": key, "name": name, "arguments": json.dumps(arguments)}
    return [call, {"type": "function_call_output", "call_id": key, "output": json.dumps(result)}]


def anthropic(name, arguments, result, key):
    answer = {"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": json.dumps(result)}]}
    call = {"type": "tool_use", "id": key, "name": name, "input": arguments}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def gemini(name, arguments, result, _key):
    return [
        {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": name, "response": result}}]},
    ]


def bedrock(name, arguments, result, key):
    return [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": key, "name": name, "input": arguments}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": key, "content": [{"json": result}]}}]},
    ]


def langchain(name, arguments, result, key):
    return [
        {"type": "ai", "data": {"content": "", "tool_calls": [{"name": name, "args": arguments, "id": key}]}},
        {"type": "tool", "data": {"content": json.dumps(result), "tool_call_id": key}},
    ]


@pytest.mark.parametrize("form", [chat, responses, anthropic, gemini, bedrock, langchain])
def test_step_by_step_a_recorded_result_fills_a_gap(analyze, form):
    messages = [
        {"role": "user", "content": "A hotel in Porto."},
        *form(PLACE, {"query": "Porto"}, {"geoId": "189180"}, "a"),
        *form(HOTELS, DATES, {"error": "geoId is required"}, "b"),
        *form(HOTELS, DATES | {"geoId": "189180"}, {"id": "h1"}, "c"),
    ]
    (whole,), (stepwise,) = (analyze({"messages": messages}, options=more)["traces"] for more in ((), ("--steps",)))
    assert tags(whole) == tags(stepwise) == [("missing_parameter", 1, "geoId")]
    assert (whole["request"], whole["status"], stepwise["status"]) == ("A hotel in Porto.", "needs_input", "repaired")
    edges = [(edge["from"], edge["key"], edge["to"], edge["edited"]) for edge in stepwise["flow"]["edges"]]
    assert edges == [("user", "", 0, False), (0, "geoId", 1, True), (0, "geoId", 2, False)]


def test_a_copied_value_equals_the_reference_to_it(analyze, stay):
    found = chat(PLACE, {"query": "Porto"}, {"geoId": "189180"}, "a")
    literal = [{"name": call["name"], "arguments": call["arguments"]} for call in stay(geoId="189180")]
    rows = [
        {"messages": found + chat(HOTELS, DATES | geo, {}, "b"), "ground_truth": truth}
        for truth in (stay(), literal)
        for geo in ({"geoId": "189180"}, {}, {"geoId": "7"})
    ]
    traces = analyze(*rows, options=("--steps",))["traces"]
    assert [tuple(trace["truth"].values()) for trace in traces] == [(True, True), (False, True), (False, False)] * 2


def test_step_by_step_an_ordering_rule_knows_what_has_run(analyze, log):
    policy = log({"ordering": [[PLACE, HOTELS]]}, name="policy.json")
    hotels = chat(HOTELS, DATES | {"geoId": "1"}, {}, "b")
    rows = (chat(PLACE, {"query": "Porto"}, result, "a") + hotels for result in ({}, {"error": "down"}))
    traces = analyze(*rows, options=("--steps", "--policy", policy))["traces"]
    assert [[issue["code"] for issue in trace["issues"]] for trace in traces] == [[], ["missing-prerequisite"]]


def test_step_by_step_a_failed_lookup_hides_the_one_before_it(analyze):
    lookups = chat(PLACE, {"query": "Porto"}, {"geoId": "1"}, "a") + chat(PLACE, {"query": "Faro"}, {"error": "x"}, "b")
    assert analyze(lookups + chat(HOTELS, DATES, {}, "c"), options=("--steps",))["traces"][0]["status"] == "needs_input"


ASKED = [{"role": "user", "content": "Porto?"}]
SAID = chat(PLACE, {"Query": "Porto"}, {}, "a")[0]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": ASKED, "choices": [{"message": SAID}]},
        {"messages": json.dumps([*ASKED, SAID])},
        {"prompt": ASKED, "completion": [SAID]},
        {"request": {"body": {"messages": ASKED}}, "response": {"body": {"choices": [{"message": SAID}]}}},
        {"input": "Porto?", "response": {"status_code": 200, "body": {"choices": [{"message": SAID}]}}},
        {"input": "Porto?", "result": {"type": "succeeded", "message": anthropic(PLACE, {"Query": "P"}, {}, "a")[0]}},
        {"input": "Porto?", "name": "run 1", "output": [{"name": PLACE, "arguments": {"Query": "Porto"}}]},
        {"input": "Porto?", "message": SAID},
    ],
)
def test_a_reply_is_found_wherever_the_row_keeps_it(analyze, row):
    (trace,) = analyze(row)["traces"]
    assert (trace["request"], tags(trace)) == ("Porto?", [("made_up_parameter", 0, "query")])


def test_what_is_no_trace_is_neither_the_models_fault_nor_its_credit(analyze, stay):
    rows = [
        {"name": "root", "level": "info", "message": "started"},
        {"messages": [{"from": "human", "value": "Porto?"}]},
        {"calls": stay(), "ground_truth": "The answer is 4."},
    ]
    report = analyze(*rows, {"messages": ASKED}, stay())
    assert [row["line"] for row in report["bad_rows"]] == [1, 2, 3]
    assert (report["totals"]["traces"], report["totals"]["without_calls"]) == (2, 1)


def test_a_call_that_had_to_be_dug_out_has_a_tag(analyze):
    (trace,) = analyze({"generated_text": f'Sure:\n```\n{PLACE}(query="Porto")\n```'})["traces"]
    assert (trace["status"], tags(trace)) == ("repaired", [("loose_form", 0, None)])


def test_step_by_step_a_key_is_checked_against_the_real_result(analyze, stay):
    inline = [stay()[0] | {"response": {"name": "Porto"}}, stay()[1]]
    rows = inline, {"output": stay(), "results": {"var1": {"geoId": "1"}}}, stay()
    assert analyze(*rows)["totals"]["status"]["valid"] == 3
    traces = analyze(*rows, options=("--steps",))["traces"]
    assert [(trace["mode"], tags(trace)) for trace in traces] == [
        ("steps", [("made_up_assignment", 1, "geoId")]),
        ("steps", []),
        ("whole", []),
    ]


@pytest.mark.parametrize("values", [False, True])
def test_the_audit_log(cli, tmp_path, values):
    audit = AuditLog(tmp_path / "audit.jsonl", values=values)
    guard = Guard("builtin:travel", audit=audit)
    for name, arguments in ((PLACE, {"query": "Porto"}), (PLACE, {"Query": "Porto"}), (PLACE, {}), ("zzz", {"a": 1})):
        guard.check({"name": name, "arguments": arguments}, conversation="c1")
    audit.write("something-else")
    audit.write("decision", status="valid")
    report = cli("analyze", tmp_path / "audit.jsonl", "--json").json
    assert set(report["totals"]["status"].values()) == {1}
    assert report["totals"]["by_parameter"][0]["tags"] == {"made_up_parameter": 1, "missing_parameter": 1}
    assert (report["totals"]["skipped_rows"], report["totals"]["bad_rows"]) == (1, 1)
    assert ("Porto" in json.dumps(report)) == values


def test_bad_rows_are_reported_by_line_and_the_run_goes_on(cli, log, stay, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_ROW", 1 << 20)
    bad = b'{"calls": [', b"42", b'{"weather": 1}', b'"caf\xe9"', b"[" * 100_000, b"1" * (3 << 20)
    path = log(*bad, b"", stay(), {"calls": stay(), "memory": [1]})
    done = cli("analyze", path, "-c", "builtin:travel", "--json", "--out", path.with_name("out.jsonl"))
    assert (done.json["totals"]["traces"], done.json["totals"]["bad_rows"]) == (1, 7)
    assert [row["line"] for row in done.json["bad_rows"]] == [1, 2, 3, 4, 5, 6, 9]
    assert f"{path}, line 4: byte 0xe9 is not valid UTF-8" in done.err
    assert len(path.with_name("out.jsonl").read_text().splitlines()) == 8


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()]).encode(),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2).encode(),
        lambda text: "\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines()).encode(),
    ],
)
def test_a_file_as_people_save_it(analyze, cli, tmp_path, stay, save):
    rows = [{"input": "Évora", "output": calls} for calls in (stay(), stay(adults="2"), stay(checkIn=None))]
    (tmp_path / "saved").write_bytes(save("".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)))
    report = cli("analyze", tmp_path / "saved", "-c", "builtin:travel", "--json").json
    assert report["totals"] == analyze(*rows)["totals"]
    assert report["traces"][0]["request"] == "Évora"


def test_a_rows_tools_are_never_read_as_a_path(cli, log, stay):
    own = {"calls": [{"name": "ping", "arguments": {}}], "tools": [{"name": "ping", "parameters": {}}]}
    report = cli("analyze", log(own, {"calls": stay(), "tools": ["builtin:travel"]}, stay()), "--json").json
    assert report["totals"]["status"]["valid"] == 1
    assert [row["error"] for row in report["bad_rows"]] == [
        "its `tools` cannot be read: expected a list of objects",
        "has no `tools`, and no catalog was given",
    ]


def test_text_from_a_log_stays_text_on_the_terminal(cli, log):
    done = cli("analyze", log([{"name": "[bold]x[/]\x1b[2J", "arguments": {}}]), "-c", "builtin:travel")
    assert "[bold]x[/]\\x1b[2J" in done.out
    assert "\x1b" not in done.out


def test_faulty_traces_come_first_when_there_is_no_room_for_all(analyze, stay):
    report = analyze(stay(), stay(), stay(), stay(adults="2"), options=("--cases", 2))
    assert ([trace["line"] for trace in report["traces"]], report["totals"]["traces"]) == ([1, 4], 4)


def test_file_errors(cli, log, stay, tmp_path):
    path = log(stay())
    for arguments, message in [
        ([tmp_path / "none.jsonl"], "cannot be read"),
        ([tmp_path], "is a folder"),
        ([log(name="empty.jsonl")], "has no rows"),
        ([log(b"a,b", name="table.csv"), "--out", tmp_path / "out"], "no row can be used"),
        (["-", "--truth", "-"], "only one file can be -"),
        ([path, "--html", path], "needs a file of its own"),
        ([path, "--html", tmp_path / "no" / "report.html"], "cannot be written"),
    ]:
        done = cli("analyze", *arguments, "-c", "builtin:travel")
        assert (done.code, message in done.err) == (2, True), done.err
    assert json.loads(path.read_text()) == stay()
    assert not list(tmp_path.glob("out*"))
