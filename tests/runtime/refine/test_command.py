import io
import json
import sys

import pytest

from refraction.cli import main
from refraction.runtime import read_audit

OSLO = ("get_forecast", '{"place": "Oslo"}')
NOWHERE = ("get_forecast", "{}")


@pytest.fixture
def command(endpoint, monkeypatch, capsys):
    def command(*arguments, prompt="Oslo?"):
        common = ["-c", "builtin:weather", "--base-url", endpoint.url, "--model", "tiny", "--retries", "0"]
        monkeypatch.setattr(sys, "argv", ["refraction", "refine", prompt, *common, *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return command


def test_it_shows_each_attempt_and_the_calls(endpoint, command, tmp_path):
    endpoint.replies = [429, endpoint.says("Sunny."), endpoint.says(None, OSLO)]
    code, out, _ = command("--audit", tmp_path / "log")
    assert code == 0
    assert all(text in out for text in ("1: failed", "2: no call", 'get_forecast(place="Oslo")', "threshold_met"))
    assert [(row["target"], row["iterations"]) for row in read_audit(tmp_path / "log")] == [("tiny", 3)]


def test_running_out_exits_with_1(endpoint, command):
    endpoint.replies = [endpoint.says(None, NOWHERE)] * 6
    code, out, _ = command("--effort", "high", "--strategy", "best_of_n", "--strategy", "self_reflection", "--json")
    data = json.loads(out)
    assert (code, data["iterations"], data["exit_reason"], data["runnable"]) == (1, 6, "budget_exhausted", False)


def test_a_repairable_draft_sends_nothing(endpoint, command, tmp_path):
    (tmp_path / "draft.txt").write_text('GetForecast(place="Oslo")\r\n', encoding="utf-16")
    assert command("--draft", tmp_path / "draft.txt")[0] == 0 and not endpoint.requests


def test_the_prompt_and_the_key_can_come_from_outside(endpoint, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Tromsø?\n".encode())))
    monkeypatch.setenv("MY_KEY", "abc")
    endpoint.replies = [endpoint.says(None, OSLO)]
    command("--api-key-env", "MY_KEY", prompt="-")
    assert (endpoint.requests[0]["messages"][0]["content"], endpoint.keys) == ("Tromsø?", ["Bearer abc"])


def test_a_failing_endpoint_is_an_error_and_the_best_so_far_is_shown(endpoint, command):
    endpoint.replies = [endpoint.says(None, NOWHERE), 500]
    code, out, err = command("--fail-count", 0)
    assert code == 2 and "scripted 500" in err and "get_forecast" in out


@pytest.mark.parametrize(
    "bad",
    [("--effort", "huge"), ("--strategy", "guess"), ("--api-key-env", "UNSET_KEY"), ("--base-url", "x"), ("-n", 0)],
    ids=str,
)
def test_a_bad_option_exits_with_2_before_any_request(endpoint, command, bad):
    assert command(*bad)[0] == 2 and not endpoint.requests
