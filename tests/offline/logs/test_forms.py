"""One conversation, as each real library and agent has recorded it. `record.py` makes the samples."""

import csv
import gzip
import json
import random
from pathlib import Path

import pytest

from refraction.offline.logs import rows as scanning
from refraction.offline.logs.forms import FORMS

SAMPLES = Path(__file__).with_name("samples")
ALL = sorted(path.name.removesuffix(".json.gz") for path in SAMPLES.glob("*.json.gz"))
WITHOUT_CONTENT = [name for name in ALL if name.startswith("no-content")]
UNLINKED = "otel-responses-stored"
"""Its spans do not say which stored response a request follows, so only results link them."""
WITHOUT_RESULTS = "langsmith-gemini"
"""Its histories have blanks in place of the calls and their results."""
WHOLE = [name for name in ALL if name not in (*WITHOUT_CONTENT, UNLINKED, WITHOUT_RESULTS)]
RULES = """rules:
  - {name: long-loan, tools: ["*createLoan"], require: "!has(args.days) || args.days <= 14"}
  - name: after-a-loan
    tools: ["*getLoan"]
    require: calls.exists(c, c.tool.endsWith('createLoan') && !c.failed && now - c.time < duration('1m'))
"""
VERDICTS = [
    ("searchBooks", "valid"),
    ("searchBooks", "repaired"),
    ("createLoan", "rejected"),
    ("createLoan", "rejected"),
    ("getLoan", "valid"),
]


def expected(name):
    """Claude Code makes the "3" a number before it writes the call down."""
    return [(tool, "valid" if (name, status) == ("claude-code", "repaired") else status) for tool, status in VERDICTS]


def path_of(name):
    return SAMPLES / f"{name}.json.gz"


def rows_of(name):
    text, decoder, at, rows = gzip.decompress(path_of(name).read_bytes()).decode(), json.JSONDecoder(), 0, []
    while text[at:].strip():
        row, at = decoder.raw_decode(text, text.index("{", at))
        rows.append(row)
    return rows


def single_rows(name):
    """Each span, log record or observation in a row of its own."""
    for row in rows_of(name):
        for outer, middle, inner in (
            ("resourceSpans", "scopeSpans", "spans"),
            ("resourceLogs", "scopeLogs", "logRecords"),
        ):
            for item in (one for group in row.get(outer, ()) for scope in group[middle] for one in scope[inner]):
                yield {outer: [{middle: [{inner: [item]}]}]}
        if not {"resourceSpans", "resourceLogs"} & row.keys():
            yield from row.get("data") or row.get("batch") or [row]


def verdicts(report):
    nodes = (node for trace in report["traces"] for node in trace["flow"]["nodes"])
    return [(node["tool"].removeprefix("mcp__library__"), node["status"]) for node in nodes]


@pytest.fixture
def judged(cli, tmp_path):
    (tmp_path / "policy.yaml").write_text(RULES)
    return lambda *logs: (
        cli("analyze", *logs, "-c", "builtin:library", "--policy", tmp_path / "policy.yaml", "--json").json
    )


@pytest.mark.parametrize("name", WHOLE)
def test_each_recording_gives_the_same_calls_and_verdicts(judged, name):
    report = judged(path_of(name))
    (trace,) = report["traces"]
    assert (verdicts(report), report["bad_rows"]) == (expected(name), [])
    assert trace["request"] == "Please lend Dune and Emma to member M7 for four weeks."
    assert [(one["step"], one["code"]) for one in trace["issues"] if one["step"] != 1] == [
        (2, "broken-rule"),
        (3, "unseen-id"),
    ]
    assert [entry["role"] for entry in trace["conversation"] if entry["role"] not in ("system", "call")] == [
        *("user", "result", "result", "result", "failure", "assistant", "user", "result", "assistant")
    ]


@pytest.mark.parametrize("name", [name for name in WHOLE if name != "codex"])  # whose rows name no session
def test_rows_may_be_out_of_order_split_over_files_and_given_twice(judged, log, name):
    rows = [*single_rows(name)]
    random.Random(name).shuffle(rows)
    report = judged(log(*rows[::2], name="a"), log(*rows[1::2], name="b"), log(*rows[::3], name="c"))
    assert (verdicts(report), report["totals"]["traces"], report["bad_rows"]) == (expected(name), 1, [])


def test_all_forms_may_be_given_together(cli, log):
    names = ["otel-attributes", "claude-code", "langsmith-chat", "codex", "litellm", "langfuse-chat"]
    plain = {
        "type": "chat",
        "sessionId": "s",
        "calls": [{"name": "ping", "arguments": {}}],
        "tools": [{"name": "ping"}],
    }
    report = cli("analyze", log(*(row for name in names for row in (*rows_of(name), plain))), "--json").json
    assert (report["totals"]["traces"], report["bad_rows"]) == (12, [])
    assert sum(tool["calls"] for tool in report["totals"]["by_tool"]) == 6 * 5 + 6


def test_results_link_the_requests_of_a_stored_conversation(cli):
    report = cli("analyze", path_of(UNLINKED), "--json").json
    assert [len(trace["flow"]["nodes"]) for trace in report["traces"]] == [4, 1]


def test_what_a_history_leaves_blank_is_not_taken_to_be_empty(judged):
    (trace,) = judged(path_of(WITHOUT_RESULTS))["traces"]
    assert len(trace["flow"]["nodes"]) == 5
    assert {one["severity"] for one in trace["issues"] if one["code"] == "unseen-id"} == {"warning"}


def test_tools_that_are_recorded_by_name_alone_take_any_arguments(cli, log):
    spans = rows_of("otel-attributes-console")
    names = json.dumps([{"type": "function", "name": name} for name in ("searchBooks", "createLoan")])
    spans = [span | {"attributes": span["attributes"] | {"gen_ai.tool.definitions": names}} for span in spans]
    report = cli("analyze", log(*spans), "--json").json
    assert [status for _, status in verdicts(report)] == [*["valid"] * 4, "rejected"]
    assert sorted(report["totals"]["unchecked_tools"]) == ["createLoan", "searchBooks"]


def test_rules_read_the_logs_user_unless_one_is_given(cli, log):
    rule = {"tools": ["getLoan"], "require": "context.user == 'u1' && context.session == 's1'"}
    command = "analyze", path_of("langfuse-chat"), "--policy", log({"rules": [rule]}, name="p.json"), "--json"
    assert verdicts(cli(*command).json)[-1] == ("getLoan", "valid")
    assert verdicts(cli(*command, "--context", log({"user": "u2"}, name="c.json")).json)[-1] == ("getLoan", "rejected")


@pytest.mark.parametrize("name", ["claude-code", "codex"])
@pytest.mark.parametrize(("tool", "options"), [("getLoan", ("-c", "builtin:library")), ("mcp__library__getLoan", ())])
def test_a_policy_names_an_mcp_tool_as_the_catalog_does_or_else_as_the_agent_does(cli, log, name, tool, options):
    policy = log({"rules": [{"tools": [tool], "require": "false"}]}, name="p.json")
    report = cli("analyze", path_of(name), *options, "--policy", policy, "--json").json
    assert verdicts(report)[-1] == ("getLoan", "rejected")


def test_a_transcript_is_judged_as_the_hook_would_judge_each_call(cli, log):
    calls = [("Write", {"file_path": "/app/a"}), ("Write", {"file_path": "/etc/a"}), ("Grep", {"pattern": "null"})]
    blocks = [
        {"type": "tool_use", "id": f"t{n}", "name": name, "input": given} for n, (name, given) in enumerate(calls)
    ]
    row = {"type": "assistant", "sessionId": "s", "uuid": "u", "cwd": "/app", "message": {"id": "m", "content": blocks}}
    report = cli("analyze", log(row), "--policy", "builtin:coding", "--json").json
    assert verdicts(report) == [("Write", "valid"), ("Write", "rejected"), ("Grep", "valid")]
    assert [one["code"] for one in report["totals"]["by_code"]] == ["broken-rule"]


def test_a_span_that_lost_its_oldest_attributes_keeps_its_calls(judged, log):
    spans = rows_of("openinference-chat-console")
    filler = {f"metadata.{number}": number for number in range(128)}
    kept = {
        key: value
        for key, value in spans[4]["attributes"].items()
        if not key.startswith(("input.", "llm.input_messages.0"))
    }
    spans[4]["attributes"] = kept | filler
    assert verdicts(judged(log(*spans))) == VERDICTS


@pytest.mark.parametrize("name", WHOLE)
def test_the_logs_own_schemas_are_used_or_their_lack_is_told(cli, name):
    done = cli("analyze", path_of(name), "--json")
    has_none = name in ("claude-code", "codex") or name.startswith(("otel-events", "otel-strands"))
    assert [status for _, status in verdicts(done.json)] == [
        "valid",
        "valid" if has_none else "repaired",
        *["valid"] * 3,
    ]
    assert len(done.json["totals"]["unchecked_tools"]) == 3 * has_none
    assert ("No schema is known for" in done.err and "--catalog" in done.err) == has_none


def test_a_rule_with_a_look_up_applies_without_schemas(cli, log):
    call = {"type": "tool_use", "id": "t1", "name": "cancelLoan", "input": {"loanId": 501}}
    row = {"type": "assistant", "sessionId": "s", "uuid": "u", "message": {"id": "m", "content": [call]}}
    context = log({"role": "member", "today": "2027-01-01"}, name="context.json")
    report = cli("analyze", log(row), "--policy", "builtin:library", "--context", context, "--json").json
    assert report["totals"]["status"]["valid"] == report["totals"]["bad_rows"] == 0


@pytest.mark.parametrize("name", WITHOUT_CONTENT)
def test_a_log_with_no_content_says_how_to_record_it(cli, name):
    done = cli("analyze", path_of(name))
    setting = {"otel": "CAPTURE_MESSAGE_CONTENT", "litellm": "turn_off_message_logging"}.get(
        name.split("-")[2], "HIDE_"
    )
    assert (done.code, "without its messages" in done.err, setting in done.err) == (2, True, True)


def test_learn_and_export_count_a_conversation_once(cli, tmp_path):
    assert "From 1 traces" in cli("learn", path_of("litellm")).err
    assert "Wrote 1 pairs" in cli("export", path_of("otel-langchain"), "-o", tmp_path / "pairs").out
    pair = json.loads((tmp_path / "pairs").read_text())
    assert [message["role"] for message in pair["prompt"]] == ["system", "user"]
    assert pair["completion"][0]["tool_calls"][1]["function"]["arguments"] == {"title": "Emma", "limit": 3}


@pytest.mark.parametrize(
    "name", ["otel-pydantic-ai", "openinference-agents", "langsmith-langchain", "langfuse-langchain"]
)
class TestToolSpans:
    def outcomes(self, cli, log, rows):
        report = cli("analyze", log(*rows), "-c", "builtin:library", "--policy", log({}, name="p.json"), "--json").json
        (trace,) = report["traces"]
        return verdicts(report), [entry["role"] for entry in trace["conversation"] or ()]

    def test_they_give_the_results_that_no_request_holds(self, cli, log, name):
        rows = [
            row for row in single_rows(name) if "I could not" not in json.dumps(row) and "When" not in json.dumps(row)
        ]
        rows = [row for row in rows if "getLoan" not in str(row) or "createLoan" in str(row)]
        calls, roles = self.outcomes(cli, log, rows)
        assert (len(calls), roles[-2:]) == (4, ["call", "failure"])

    def test_they_are_the_calls_where_the_model_was_not_recorded(self, cli, log, name):
        rows = [row for row in single_rows(name) if "Please lend" not in json.dumps(row)]
        report = cli("analyze", log(*rows), "-c", "builtin:library", "--json").json
        assert sorted(status for _, status in verdicts(report)) == ["repaired", *["valid"] * 4]


@pytest.mark.parametrize("name", ["otel-attributes", "langsmith-chat", "langfuse-chat", "litellm-spend"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_document_of_any_size_is_read_as_a_stream(judged, tmp_path, monkeypatch, name, indent):
    rows = rows_of(name)
    (tmp_path / "log").write_text(json.dumps(rows if len(rows) > 1 else rows[0], indent=indent))
    assert verdicts(judged(tmp_path / "log")) == VERDICTS
    monkeypatch.setattr(scanning, "MAX_ROW", (tmp_path / "log").stat().st_size // 2)
    monkeypatch.setattr(scanning, "_CHUNK", 4096)
    report = judged(tmp_path / "log")
    assert (verdicts(report), report["bad_rows"]) == (VERDICTS, [])


def test_a_programs_own_output_may_stand_between_the_spans(judged, tmp_path):
    spans = [json.dumps(row, indent=4) for row in rows_of("otel-attributes-console")]
    cut = spans[1][: spans[1].index('"gen_ai.input')]
    (tmp_path / "log").write_text("\n".join(["Starting", spans[0], "[1] calling", cut, *spans[1:]]))
    report = judged(tmp_path / "log")
    assert (verdicts(report), report["totals"]["traces"], len(report["bad_rows"])) == (VERDICTS, 1, 3)


def test_langfuse_as_its_ui_and_blob_storage_export_it(judged, log, tmp_path):
    rows = rows_of("langfuse-chat")[0]["data"]
    trace = {"id": "t", "timestamp": rows[0]["startTime"], "bookmarked": False, "output": rows[0]["output"]}
    snake = {"traceId": "trace_id", "startTime": "start_time", "endTime": "end_time"}
    stored = [{snake.get(key, key): value for key, value in row.items()} for row in rows]
    stored = [row | {key: row[key].replace("T", " ")[:-1] for key in ("start_time", "end_time")} for row in stored]
    with (tmp_path / "log.csv").open("w", newline="") as out:
        table = csv.DictWriter(out, [*{key: None for row in rows for key in row}])
        table.writeheader()
        table.writerows(rows)
    for logs in (
        [log({"trace": trace, "observations": rows}, name="download")],
        [log(trace | {"observations": rows}, name="api")],
        [log(trace, name="traces"), log(*stored, name="observations")],
        [tmp_path / "log.csv"],
    ):
        report = judged(*logs)
        assert (verdicts(report), report["totals"]["traces"], report["bad_rows"]) == (VERDICTS, 1, [])


def test_langsmith_with_nested_runs_and_as_the_sdk_sends_them(judged, log):
    runs = rows_of("langsmith-langchain")
    roots = [run | {"child_runs": [one for one in runs if one["trace_id"] == run["id"] != one["id"]]} for run in runs]
    posts = [run | {"outputs": None, "end_time": None} for run in runs]
    patches = [{key: run[key] for key in ("id", "trace_id", "dotted_order", "outputs", "end_time")} for run in runs]
    assert verdicts(judged(log(*(run for run in roots if run["child_runs"])))) == VERDICTS
    assert verdicts(judged(log({"patch": patches}, {"post": posts}))) == VERDICTS


def test_langchain_js_tells_a_role_by_the_class_alone(judged, log):
    def untyped(node):
        return node | {"kwargs": node["kwargs"] | {"type": None}} if "kwargs" in node and "lc" in node else node

    text = json.dumps([json.loads(json.dumps(run), object_hook=untyped) for run in rows_of("langsmith-langchain")])
    assert verdicts(judged(log(text.replace(', "type": null', "").encode()))) == VERDICTS


@pytest.mark.parametrize("content", [b'{"level": "info", "msg": "up"}', b"2027-01-01 INFO up", b"PAR1\x15\xff\x04"])
def test_a_file_of_an_unknown_form_gets_the_known_ones(cli, log, content):
    done = cli("analyze", log(content, content))
    assert done.code == 2
    assert [done.err.count(form.title) for form in FORMS] == [1] * len(FORMS)


def test_spans_of_other_things_are_passed_over_and_said_to_be_all_there_is(cli, log):
    span = {"name": "GET", "context": {"trace_id": "0x1", "span_id": "0x2"}, "attributes": {"http.route": "/"}}
    done = cli("analyze", log(span))
    assert (done.code, "no row holds a request to a model" in done.err) == (2, True)
    assert cli("analyze", log(span, *rows_of("otel-attributes")), "--json").json["bad_rows"] == []


def test_a_row_that_is_cut_or_misshapen_is_reported_and_its_calls_come_from_the_next(judged, log):
    spans = rows_of("otel-attributes-console")
    spans[1]["attributes"]["gen_ai.input.messages"] = spans[1]["attributes"]["gen_ai.input.messages"][:99]
    spans[4]["attributes"]["gen_ai.output.messages"] = "[7]"
    report = judged(log(*spans))
    assert [(row["line"], "not whole JSON" in row["error"]) for row in report["bad_rows"]] == [(2, True), (5, False)]
    assert verdicts(report) == VERDICTS


def test_a_resumed_session_and_its_subagent_count_each_call_once(cli, log):
    rows = rows_of("claude-code")
    first = rows[: next(place for place, row in enumerate(rows) if "When is" in str(row))]
    resumed = [row | {"sessionId": "other"} for row in rows]
    subagent = Path(__file__).parents[2] / "messages/transcripts/claude_code_subagent.jsonl"
    report = cli("analyze", log(*first, name="a"), log(*resumed, name="b"), subagent, "--json").json
    assert sorted(len(trace["flow"]["nodes"]) for trace in report["traces"]) == [1, 1, 4]


@pytest.mark.parametrize(
    "keys",
    [
        {"span_id": "1", "attributes": {}},
        {"run_type": "eval", "trace_id": "1"},
        {"id": "1", "type": "chat", "trace_id": "1", "start_time": 1},
    ],
)
def test_a_row_of_ones_own_with_the_keys_of_a_span_is_still_a_trace(analyze, stay, keys):
    assert analyze(keys | {"calls": stay()})["totals"]["status"]["valid"] == 1


def as_span_events(events):
    listed = [
        {key: json.dumps(value) if type(value) in (list, dict) else value for key, value in body.items()}
        for _, body in events
    ]
    return {"events": [{"name": name, "attributes": body} for (name, _), body in zip(events, listed, strict=True)]}


def as_azure_events(events):
    return {
        "events": [{"name": name, "attributes": {"gen_ai.event.content": json.dumps(body)}} for name, body in events]
    }


def as_logfire_attribute(events):
    listed = json.dumps([body | {"event.name": name} for name, body in events])
    return {"attributes": {"gen_ai.operation.name": "chat", "events": listed}}


@pytest.mark.parametrize("moved", [as_span_events, as_azure_events, as_logfire_attribute])
def test_the_older_events_may_stand_in_their_span(judged, log, moved):
    spans, events = [], []
    for row in rows_of("otel-events-console-2025"):
        if "body" in row:
            events.append((row["attributes"]["event.name"], row["body"]))
        else:
            spans.append(row | moved(events) if events else row)
            events = []
    assert verdicts(judged(log(*spans))) == VERDICTS


def test_spans_as_rows_of_a_data_frame(judged, log):
    def listed(attributes, name):
        items = {}
        for key, value in attributes.items():
            if key.startswith(f"{name}."):
                place, _, rest = key.removeprefix(f"{name}.").partition(".")
                items.setdefault(int(place), {})[rest] = value
        return [items[place] for place in sorted(items)]

    rows = []
    for span in rows_of("openinference-chat-console"):
        row = {"name": span["name"], "span_kind": span["attributes"].get("openinference.span.kind", "UNKNOWN")}
        row |= {f"context.{key}": value[2:] for key, value in span["context"].items()}
        for name in ("llm.input_messages", "llm.output_messages"):
            row[f"attributes.{name}"] = [
                {key: value for key, value in one.items() if "tool_calls" not in key}
                | {"message.tool_calls": listed(one, "message.tool_calls")}
                for one in listed(span["attributes"], name)
            ] or None
        rows.append(row | {key: span[key] for key in ("start_time", "end_time")})
    assert verdicts(judged(log(*rows))) == VERDICTS


def test_the_clock_of_a_replay_is_the_end_of_each_reply(cli, log):
    end = rows_of("otel-attributes-console")[0]["end_time"]
    late = f"now > timestamp('{end}') + duration('1ms')"
    policy = log({"rules": [{"tools": ["searchBooks", "getLoan"], "require": late}]}, name="p.json")
    found = verdicts(cli("analyze", path_of("otel-attributes-console"), "--policy", policy, "--json").json)
    assert (found[0], found[-1]) == (("searchBooks", "rejected"), ("getLoan", "valid"))
