"""The samples are from Claude Code 2.1.358, Codex 0.177.4 and Gemini CLI 0.72.0, each run against a scripted model.

Their makers' instructions, most bookkeeping and the machine's paths were taken out.
"""

import io
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from refraction.history.gaps import is_partial, missing_calls
from refraction.history.history import framework_history
from refraction.messages import transcripts
from refraction.messages.events import Prompt
from refraction.messages.transcripts import agent_of, read_transcript, subagent_of

SAMPLES = Path(__file__).parent / "transcripts"
NAMES = sorted(path.stem for path in SAMPLES.iterdir())


def data(name):
    return (SAMPLES / f"{name}.jsonl").read_bytes()


def parse_rows(content):
    return transcripts.parse_rows(io.BytesIO(content))


def rows(name):
    return parse_rows(data(name))


def history(given, subagent=""):
    return framework_history([entry.message for entry in read_transcript(given, subagent)])


def calls(given, subagent=""):
    made = (call for call in history(given, subagent).calls if call.tool != "exec")
    return [(call.tool, next(iter(call.args.values())), call.outcome) for call in made]


def said(given, subagent=""):
    return [one.text for one in history(given, subagent).events if type(one) is Prompt and one.role == "user"]


@pytest.mark.parametrize("name", NAMES)
def test_every_row_tells_its_agent(name):
    assert {agent_of(row).replace("-", "_") for row in rows(name)} == {
        "_".join(name.split("_")[: 1 + ("codex" not in name)])
    }


@pytest.mark.parametrize("row", [{"role": "user", "content": "Hi"}, {"type": "message", "id": "1"}, {}, [], None])
def test_other_rows_tell_none(row):
    assert agent_of(row) is None


def test_claude_code_keeps_the_calls_of_compacted_and_rewound_turns():
    assert calls(rows("claude_code")) == [
        ("Read", "/project/notes.txt", "done"),
        ("Bash", "ls", "done"),
        ("Bash", "cat missing.txt", "unknown"),
        ("Bash", "git push --force", "not_run"),
        ("Bash", "echo askme", "not_run"),
        ("Bash", "ls", "unknown"),
        ("mcp__bank__pay", "Bo", "done"),
        ("mcp__bank__pay", "Nobody", "failed"),
        ("Agent", "Count", "done"),
        ("Write", "/project/a.txt", "done"),
        ("Bash", "echo wrong", "unknown"),
        ("Bash", "echo right", "done"),
    ]


def test_the_blocks_of_one_reply_are_one_message():
    reply = next(one for one in read_transcript(rows("claude_code")) if one.message["role"] == "assistant")
    assert [block["type"] for block in reply.message["content"]] == ["text", "tool_use", "tool_use"]


@pytest.mark.parametrize("name", ["codex_direct", "codex_script"])
def test_codex_calls_have_the_names_that_its_hook_gives(name):
    found = [(tool, outcome) for tool, value, outcome in calls(rows(name)) if value != "git push --force"]
    assert found == [
        *[("Bash", "done"), ("Bash", "done"), ("Bash", "unknown"), ("Bash", "done"), ("apply_patch", "done")],
        *[("mcp__bank__pay", "done"), ("mcp__bank__pay", "failed")],
    ]
    patch = next(value for tool, value, _ in calls(rows(name)) if tool == "apply_patch")
    assert patch.replace("/project/", "") == "*** Begin Patch\n*** Add File: a.txt\n+a\n*** End Patch"


def test_a_codex_rollout_without_events_has_the_same_shell_calls():
    whole = rows("codex_direct")
    assert calls([row for row in whole if row["type"] != "event_msg"])[:6] == calls(whole)[:6]


def test_gemini_cli():
    assert [outcome for *_, outcome in calls(rows("gemini_cli"))] == [
        *["done", "done", "unknown", "not_run", "done", "done", "failed", "done"]
    ]


@pytest.mark.parametrize("name", ["claude_code", "codex_direct", "codex_script", "gemini_cli"])
def test_a_result_is_read_without_the_agents_wrapping(name):
    made = history(rows(name)).calls
    assert {"payment_id": "pay_7301", "amount": 40} in [call.result for call in made]
    (blocked,) = (call for call in made if call.was_blocked)
    assert "git push --force" in str(blocked.args)
    assert missing_calls(history(rows(name))) is None


@pytest.mark.parametrize("name", ["claude_code", "codex_compacted", "gemini_cli_compacted"])
def test_a_compaction_is_a_gap_that_hides_no_call_and_repeats_none(name):
    read = history(rows(name))
    assert is_partial(read) and missing_calls(read) is None
    assert len({call.id for call in read.calls}) == len(read.calls) > 5


def test_turns_that_are_in_another_file_may_hide_calls():
    whole = rows("claude_code")
    boundary = next(place for place, row in enumerate(whole) if row.get("subtype") == "compact_boundary")
    assert missing_calls(history(whole[boundary:])) == "turns"
    assert missing_calls(history(rows("codex_fork"))) == "turns"
    assert missing_calls(history(rows("codex_compacted") + rows("codex_fork"))) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude_code_background", ["Tidy the notes. @notes.txt"]),
        ("codex_compacted", ["Tidy the notes."]),
        ("codex_subagent", []),
        ("gemini_cli_compacted", ["Tidy the notes.", "Go on."]),
    ],
)
def test_only_the_users_words_are_the_users(name, expected):
    assert said(rows(name)) == expected


def test_a_subagent_is_read_apart():
    own = rows("claude_code_subagent")
    mixed, name = rows("claude_code") + own, subagent_of(own[0])
    assert calls(mixed) == calls(rows("claude_code"))
    assert calls(mixed, name) == calls(rows("codex_subagent")) == [("Bash", "wc -l notes.txt", "done")]
    assert said(mixed, name) == []


@pytest.mark.parametrize("name", ["claude_code", "codex_script", "gemini_cli"])
def test_times(name):
    times = [entry.time for entry in read_transcript(rows(name))]
    assert all(datetime(2027, 1, 1, tzinfo=UTC) < time < datetime(2027, 1, 2, tzinfo=UTC) for time in times)


def test_a_half_written_last_line_is_left_out_and_a_damaged_one_may_hide_calls():
    whole = data("codex_direct")
    assert parse_rows(whole + b'{"timestamp": "20') == parse_rows(whole.rstrip()) == parse_rows(whole)
    assert missing_calls(history(parse_rows(b'{"timestamp": "20\n' + whole))) == "turns"


def test_lines_as_an_agent_or_an_editor_may_write_them():
    text = '\ufeff{"a": "\u2028"}\r\n\r\n{"a": "\\ud83d"}\n'
    assert parse_rows(text.encode()) == [{"a": "\u2028"}, {"a": "\ud83d"}]
    assert parse_rows(b"") == [] == read_transcript([])


@pytest.mark.parametrize("name", NAMES)
def test_no_value_of_another_type_raises(name):
    rng = random.Random(name)

    def spoilt(value):
        if rng.random() < 0.04:
            return rng.choice([None, 3, "", "x", [], [1], {}, {"type": []}, True])
        if isinstance(value, dict):
            return {key: spoilt(item) for key, item in value.items()}
        return [*map(spoilt, value)] if isinstance(value, list) else value

    for _ in range(25):
        read = history(parse_rows("\n".join(json.dumps(spoilt(row)) for row in rows(name)).encode()))
        assert all(call.outcome in ("done", "failed", "not_run", "unknown") for call in read.calls)
