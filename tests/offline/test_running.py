import io
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import Client, LocalCluster

from refraction import Catalog, Policy, RefractionError
from refraction.offline import jobs, runner
from refraction.offline.analysis import Analysis
from refraction.offline.learning import Learning
from refraction.offline.logs.rows import LogFiles
from refraction.offline.proposals import PolicyDraft
from refraction.offline.replayer import Replayer
from refraction.offline.runner import Observer, Runner, Spool
from tests.offline import shop

JOB = Analysis(Replayer({"": Catalog.load("builtin:travel")}), cases=5, every_trace=True)


@pytest.fixture
def source(log, stay, monkeypatch):
    monkeypatch.setattr(Analysis, "chunk_rows", 5)
    kinds = stay(), stay(adults="2"), stay(checkIn=None), b"{", stay()[:1]
    return LogFiles([log(*(kinds[number * number % 7 % 5] if number % 9 else b"{" for number in range(300)))])


def run(source, output, **options):
    tally = Runner(**options).run(JOB, source, identity=source.identity(), output=output)
    return JOB.report(tally), output.read_bytes()


def with_rules(source, **options):
    """The report of a replay, and the draft that is learned."""
    catalogs, runner = {"": Catalog.load(shop.TOOLS)}, Runner(**options)
    job = Analysis(Replayer(catalogs, Policy(**shop.POLICY), with_history=True, context={"limit": 30}), cases=8)
    learned = runner.run(Learning(Replayer(catalogs, stepwise=True)), source)
    return job.report(runner.run(job, source)), PolicyDraft(learned).as_yaml()


class Watcher(Observer):
    def __init__(self, action=None):
        self.action = action
        self.skipped = 0

    def resumed(self, rows):
        self.skipped = rows

    def advanced(self, rows):
        if rows == 50 and self.action:
            self.action()


def interrupt(source, output):
    with pytest.raises(KeyboardInterrupt):
        run(source, output, observer=Watcher(lambda: signal.default_int_handler(signal.SIGINT, None)))


def test_two_processes_give_the_same_bytes(source, tmp_path):
    assert run(source, tmp_path / "two", workers=2) == run(source, tmp_path / "one")


@pytest.mark.parametrize("prelude", ["", "threading.Thread(target=time.sleep, args=[600], daemon=True).start()"])
def test_forked_and_spawned_workers_give_the_same_report(cli, log, stay, prelude):
    """Only a process with one thread is forked. Standard input is a file here, whose position a fork shares."""
    path, options = log(*[stay()[:1]] * 1500, stay(adults="2")), ["-c", "builtin:travel", "--json", "--cases", "1"]
    script = f"import threading, time, refraction.cli\n{prelude}\nrefraction.cli.main()"
    with path.open() as rows:
        report = subprocess.check_output([sys.executable, "-c", script, "analyze", "-", "-j2", *options], stdin=rows)
    assert json.loads(report)["totals"] == cli("analyze", path, "-j1", *options).json["totals"]


@pytest.mark.parametrize("arguments", [["~nobody-at-all/log"], ["log.jsonl", "-o", "~nobody-at-all/out"]])
def test_a_path_in_the_home_of_no_user(cli, arguments):
    done = cli("analyze", *arguments, "-c", "builtin:travel")
    assert done.code == 2
    assert done.err.startswith("error: ~nobody-at-all/")


def test_standard_input_cannot_be_both_the_policy_and_the_log(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"{}"))))
    done = cli("analyze", "-", "-c", "builtin:travel", "--policy", "-")
    assert done.code == 2
    assert "only one file can be -" in done.err


def test_an_interrupted_run_keeps_the_old_output_and_resumes(source, tmp_path, checkpoints):
    output, watcher = tmp_path / "out", Watcher()
    output.write_text("old")
    interrupt(source, output)
    assert output.read_text() == "old"
    with (tmp_path / "out.partial").open("a") as partial:
        partial.write('{"written after the last checkp')
    assert json.dumps(run(source, output, observer=watcher), default=str) == json.dumps(
        run(source, tmp_path / "straight"), default=str
    )
    assert watcher.skipped == 50
    assert not [*checkpoints.iterdir(), *tmp_path.glob("*.partial")]


@pytest.mark.parametrize("change", ["log", "partial", "checkpoint", "restart"])
def test_a_run_starts_afresh_when_it_cannot_trust_what_was_left(source, tmp_path, checkpoints, change):
    watcher = Watcher()
    interrupt(source, tmp_path / "out")
    if change == "log":
        (tmp_path / "log.jsonl").write_text((tmp_path / "log.jsonl").read_text().replace("Porto", "Oslo"))
    elif change != "restart":
        (tmp_path / "out.partial" if change == "partial" else next(checkpoints.iterdir())).write_text("{")
    assert run(source, tmp_path / "out", observer=watcher, resume=change != "restart") == run(source, tmp_path / "new")
    assert watcher.skipped == 0


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_resumes_after_a_signal(cli, log, stay, tmp_path, checkpoints, stop):
    command = [
        "analyze",
        str(log(*[stay()[:1]] * 600)),
        "-c",
        "builtin:travel",
        "-j",
        "1",
        "-o",
        str(tmp_path / "out"),
    ]
    # It saves after its first chunk and then waits, so that the signal always comes midway.
    script = (
        "import time, refraction.cli, refraction.offline.runner as r, refraction.cli.running as c\n"
        "r.CHECKPOINT_SECONDS = 0; c._Terminal.advanced = lambda *_: time.sleep(600); refraction.cli.main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *command], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(checkpoints.glob("*.json")):
            time.sleep(0.02)
        process.send_signal(stop)
        assert ("Run the same command" in process.communicate()[1]) == (stop == signal.SIGTERM)
    assert not (tmp_path / "out").exists()
    done = cli(*command)
    assert "Resuming after 250 rows" in done.err
    assert [json.loads(line)["line"] for line in (tmp_path / "out").read_text().splitlines()] == list(range(1, 601))


def test_two_runs_cannot_write_one_file(source, tmp_path):
    other = Spool(tmp_path / "out")
    with pytest.raises(RefractionError, match="another run is writing it"):
        run(source, tmp_path / "out")
    other.discard()


def test_made_up_names_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(jobs, "_MAX_KEYS", 2)
    total, chunk = jobs.Tally({}), jobs.Tally({})
    for name in "abcda":
        chunk.count("tools", name)
    total.merge(chunk)
    assert total.flat("tools") == {"a": 2, "b": 1, jobs.OTHER: 2}


def test_a_dask_cluster_gives_the_same_also_when_a_worker_is_ended(source, log, tmp_path, monkeypatch):
    monkeypatch.setattr(Learning, "chunk_rows", 5)
    talks = LogFiles([log(*shop.episodes(25), name="shop.jsonl")])
    monkeypatch.setattr(runner, "_CONNECT_SECONDS", 120)  # for a busy machine
    expected = run(source, tmp_path / "local")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path), **loopback) as cluster,
        Client(cluster) as client,
    ):
        assert run(source, tmp_path / "whole", scheduler=cluster.scheduler_address) == expected
        report, draft = with_rules(talks, scheduler=cluster.scheduler_address)
        assert (report, draft) == with_rules(talks)
        assert report["totals"]["policy"]["blocked"]["failed"]
        assert "require:" in draft
        processes, ended = client.run(os.getpid), []

        def end_a_worker():
            holding = client.has_what()
            ended.append(max(holding, key=lambda worker: len(holding[worker])))
            os.kill(processes[ended[0]], signal.SIGKILL)

        observer = Watcher(end_a_worker)
        assert run(source, tmp_path / "hit", scheduler=cluster.scheduler_address, observer=observer) == expected
        assert len(ended) == 1


def test_a_scheduler_that_is_not_there(source, tmp_path):
    with pytest.raises(RefractionError, match="no Dask scheduler at nonsense://"):
        run(source, tmp_path / "out", scheduler="nonsense://")
    assert not list(tmp_path.glob("out*"))
