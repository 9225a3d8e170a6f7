"""Threads, deadlines, leftovers and a missing install."""

import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from refraction import Policy, refract, verify
from refraction.cli.demo import DEMO
from refraction.errors import EngineError
from refraction.optimizer.nl2flow import planner
from refraction.optimizer.solving import solve
from refraction.optimizer.task import Decision, Option, Task
from tests.core.world import CATALOG, trip


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    """The working folder holds the files that NL2Flow's stock runner would destroy."""
    work, temporary = tmp_path / "work", tmp_path / "temporary"
    (work / "found_plans").mkdir(parents=True)
    temporary.mkdir()
    mine = [work / "found_plans" / "mine", work / "output.sas"]
    for file in mine:
        file.write_text("mine")
    monkeypatch.chdir(work)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before
    assert list(temporary.iterdir()) == []
    assert {file: file.read_text() for file in work.rglob("*") if file.is_file()} == dict.fromkeys(mine, "mine")


def python(code):
    return subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, check=False)


def test_threads_get_their_own_answers():
    slips = [("find_station", "find_staton"), ("date=", "Date="), ("$var2.", "$var9."), ("trainId$", "train_id$")] * 2

    def repaired(slip):
        result = refract(trip(*slip), CATALOG, engine="nl2flow")
        return result, bool(verify(result, CATALOG))

    with ThreadPoolExecutor(len(slips)) as pool:
        assert list(pool.map(repaired, slips)) == [(refract(trip(*slip), CATALOG), True) for slip in slips]


@pytest.mark.parametrize("size", [pytest.param(14, id="while searching"), pytest.param(40, id="while compiling")])
def test_a_missed_deadline_is_an_error(size):
    """Decisions that all want the same few things, which would take the planner minutes or more."""
    rng = random.Random(0)
    decisions = [
        Decision((n,), [*(Option(rng.randrange(9), claims=(slot,)) for slot in range(size - 2)), Option(900)])
        for n in range(size)
    ]
    with pytest.raises(EngineError, match=r"timeout of 1\.5 s"):
        solve(Task(decisions), Policy(timeout=1.5), "nl2flow")


def test_a_tiny_timeout_is_neither_no_limit_nor_no_solution():
    hurried = Policy(timeout=0.001)
    with pytest.raises(EngineError, match="timeout"):
        refract(DEMO, "builtin:travel", engine="nl2flow", policy=hurried)
    with pytest.raises(EngineError, match="timeout"):
        verify(refract(DEMO, "builtin:travel"), "builtin:travel", policy=hurried)


def test_a_huge_timeout_works():
    assert refract(DEMO, "builtin:travel", engine="nl2flow", policy=Policy(timeout=1e300)).status == "needs_input"


def test_a_broken_planner_is_an_error_and_not_a_fallback(monkeypatch, tmp_path):
    monkeypatch.setattr(planner, "_programs", lambda: tmp_path)
    with pytest.raises(EngineError, match="translator failed"):
        refract(DEMO, "builtin:travel", engine="nl2flow")


def test_it_prints_nothing_and_keeps_the_gpl_planner_out_of_the_process():
    done = python(
        "import sys, refraction\n"
        f"result = refraction.refract({DEMO}, 'builtin:travel')\n"
        "assert 'nl2flow' not in sys.modules\n"
        f"assert refraction.verify(refraction.refract({DEMO}, 'builtin:travel', engine='nl2flow'), 'builtin:travel')\n"
        "assert 'nl2flow' in sys.modules and 'kstar_planner' not in sys.modules"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("missing", ["nl2flow", "kstar_planner"])
def test_a_missing_install_gives_the_commands(monkeypatch, missing):
    result = refract(DEMO, "builtin:travel")
    monkeypatch.setitem(sys.modules, missing, None)
    commands = rf"(?s)missing: {missing}.*uv sync.*pip install --no-deps nl2flow==0\.1\.3"
    with pytest.raises(EngineError, match=commands):
        refract(DEMO, "builtin:travel", engine="nl2flow")
    with pytest.raises(EngineError, match=commands):
        refract(DEMO[1], "builtin:travel", engine="nl2flow")  # valid input needs no planner, but must not hide its lack
    with pytest.raises(EngineError, match=commands):
        verify(result, "builtin:travel")
