import errno
import io
import json
import logging
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from refraction import Catalog, Guard, Policy
from refraction.errors import FileError
from refraction.runtime import AuditLog, read_audit


def rate_team(team: str, size: int = 1, scores: dict[str, int] | None = None, kind: Literal["a", "b"] = "a"): ...


CATALOG = Catalog.load([rate_team])

WITH_SECRETS = [
    'rate_taem(team="SECRET", size="SECRET")',
    'rate_team(teem="SECRET", kind="SECRET", other="SECRET")',
    'rate_team(team="x", scores={"SECRET": "3"})',
    'rate_team(team="SECRET',
    'rate_team(team="Dear SECRET $nobody.name$", size="$known.SECRET x$")',
    {"name": "my SECRET", "arguments": {"a SECRET": 1}},
    {"name": "rate_team", "arguments": '{"team": SECRET'},
    {"name": "rate_team", "arguments": {"arguments": {"team": "SECRET"}}},
    "rate_team()",
]


def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test"), exporter


@pytest.mark.parametrize("reply", WITH_SECRETS)
@pytest.mark.parametrize("values", [False, True])
def test_values_reach_only_a_log_that_asks_for_them(reply, values, caplog):
    stream, (tracer, exporter) = io.StringIO(), traced()
    caplog.set_level(logging.DEBUG, "refraction")
    guard = Guard(CATALOG, audit=AuditLog(stream, values=values), tracer=tracer)
    guard.check(reply, memory={"known": {"id": 1}}, on_question=lambda one: one.kind == "confirm" or "SECRET")
    assert ("SECRET" in stream.getvalue()) == values
    assert json.loads(stream.getvalue())["redacted"] != values
    (record,), (span,) = caplog.records, exporter.get_finished_spans()
    assert "SECRET" not in f"{record.getMessage()} {record.refraction} {span.to_json()}"


@pytest.mark.parametrize(("answer", "confirmation"), [(True, "confirmed"), (False, "refused"), (None, "open")])
def test_a_row_holds_the_names_from_which_aliases_can_be_learnt(answer, confirmation, tmp_path):
    guard = Guard(CATALOG, policy=Policy(defensive=True), audit=tmp_path / "log", on_question=lambda _: answer)
    guard.check('rate_taem(team="x")', conversation="c")
    (row,) = read_audit(tmp_path / "log")
    (edit,) = (edit for edit in row["edits"] if edit["kind"] == "rename_tool")
    assert (row["format_version"], row["kind"], row["conversation"]) == (1, "decision", "c")
    assert (edit["before"], edit["after"], edit["grade"]) == ("rate_taem", "rate_team", "likely")
    assert edit["confirmation"] == confirmation
    assert row["calls"][0]["allowed"] == bool(answer)


def test_a_span_is_a_child_of_the_current_one():
    tracer, exporter = traced()
    with tracer.start_as_current_span("agent") as parent:
        Guard(CATALOG, tracer=tracer).check('rate_taem(team="x")')
    span = exporter.get_finished_spans()[0]
    assert span.parent.span_id == parent.get_span_context().span_id
    assert (span.attributes["refraction.status"], span.attributes["refraction.edits"]) == ("repaired", ("rename_tool",))


def test_threads_and_separate_logs_share_a_file(tmp_path):
    logs = [AuditLog(tmp_path / "log"), AuditLog(tmp_path / "log")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: logs[number % 2].write("note", number=number, text="é\u2028" * 3000), range(100)))
    assert sorted(row["number"] for row in read_audit(tmp_path / "log", "note")) == list(range(100))
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o600


def test_a_row_that_a_crash_cut_short_costs_only_itself(tmp_path):
    path = tmp_path / "log"
    AuditLog(path).write("first")
    path.write_text(path.read_text() + '{"format_version":1,"ki')
    AuditLog(path).write("second")
    assert [row["kind"] for row in read_audit(path)] == ["first", "second"]


OTHERS_ROW = '{"format_version":1,"kind":"other","time":"2026-01-01T00:00:00.000+00:00","redacted":true,"n":[1]}'


@pytest.mark.parametrize("torn", [*(OTHERS_ROW[:end] for end in range(1, len(OTHERS_ROW), 9)), "\0\0", "a note"])
def test_a_row_survives_a_torn_line_between_two_writes(torn, tmp_path):
    log = AuditLog(path := tmp_path / "log")
    log.write("first")
    with path.open("a") as other:
        other.write(torn)
    log.write("second")
    log.write("second")
    assert [row["kind"] for row in read_audit(path)] == ["first", "second", "second"]
    first, _, *rest = path.read_text().splitlines()
    assert [json.loads(line)["kind"] for line in (first, *rest)] == ["first", "second", "second"]  # for other readers


def test_rows_that_ran_into_each_other_are_all_read(tmp_path):
    with (path := tmp_path / "log").open("a") as stream:
        for torn in (OTHERS_ROW, OTHERS_ROW[:30], f'{{"format_version":1,"kind":"cut","rows":[{OTHERS_ROW},'):
            stream.write(torn)
            AuditLog(stream).write("ours")
    assert [row["kind"] for row in read_audit(path)] == ["other", "ours", "ours", "ours"]


def test_no_row_is_lost_or_doubled_beside_a_writer_that_tears(tmp_path):
    path = tmp_path / "log"
    logs = [AuditLog(path) for _ in range(4)]

    def write(number):
        if number % 100 == 50:
            with path.open("a") as other:
                other.write(OTHERS_ROW[:40])
        logs[number % 4].write("note", number=number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(400)))
    assert sorted(row["number"] for row in read_audit(path)) == list(range(400))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named():
    with Path("/dev/full").open("wb", buffering=0) as full:
        for target in ("/dev/full", io.TextIOWrapper(full, write_through=True)):
            with pytest.raises(FileError, match="cannot be written: No space left") as caught:
                AuditLog(target).write("note")
            assert caught.value.__cause__.errno == errno.ENOSPC


@pytest.mark.parametrize(("text", "fault"), [("hello", "not a row"), ('{"format_version":2,"kind":"x"}', "version 2")])
def test_another_kind_of_file_is_refused(text, fault, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(FileError, match=f"line 1: .*{fault}"):
        list(read_audit(tmp_path / "log"))


def test_a_bad_path_fails_at_once(tmp_path):
    with pytest.raises(FileError, match="cannot be written"):
        Guard(CATALOG, audit=tmp_path / "missing" / "log")


@pytest.mark.parametrize("mode", ["probe", "repair"])
def test_a_call_that_cannot_be_logged_runs_only_in_probe(mode):
    stream = io.StringIO()
    guard = Guard(CATALOG, mode=mode, audit=stream)
    stream.close()
    assert guard.check('rate_team(team="x")').runnable == (mode == "probe")
