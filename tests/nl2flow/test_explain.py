import json
import re
import subprocess
import sys

import pytest

from refraction import OptionError, Result, compress, refract
from refraction.api.explanation import explain, write_pddl
from refraction.cli.demo import DEMO
from refraction.errors import FileError
from tests.core.mutations import broken
from tests.core.world import CATALOG, TRIP, repair
from tests.notations.studio import STUDIO, miswired


def command(*options, lines=DEMO):
    arguments = [sys.executable, "-m", "refraction", "explain", "-", "-c", "builtin:travel", *options]
    return subprocess.run(arguments, input="\n".join(lines), capture_output=True, text=True, check=False)


def test_it_shows_the_broken_tokens_the_candidates_and_the_rival():
    explained = explain(refract(DEMO, "builtin:travel"))
    label = next(decision for decision in explained.decisions if decision.subject == "the label var4")
    chosen, rival = label.candidates[label.chosen], label.candidates[label.rival]
    assert (chosen.action, chosen.extra) == ("bind it to step 3 (TripadvisorSearchLocation)", 0)
    assert rival.extra == label.margin > 0
    assert label.grade == "likely"
    assert "!tool=SkyCrapperSearchAirport" in str(explained)
    assert re.search(rf"rival +{rival.cost} +{rival.extra}  {re.escape(rival.action)}", str(explained))


def test_it_explains_the_repair_that_was_made():
    for steps, options in map(broken, range(150)):
        result = refract(steps, CATALOG, **options)
        chosen = [decision.candidates[decision.chosen] for decision in explain(result).decisions]
        assert all(candidate.extra == 0 for candidate in chosen) or not result.optimal, steps
        renamed = [f"call {edit.after}" for edit in result.edits if edit.kind == "rename_tool"]
        assert sorted(renamed) == sorted(c.action for c in chosen if c.action.startswith("call ")), steps


def test_it_explains_each_rewiring_that_was_made():
    rewired = 0
    for plan in map(miswired, range(150)):
        result = refract(plan, STUDIO)
        chosen = [decision.candidates[decision.chosen].action for decision in explain(result).decisions]
        made = [edit.after for edit in result.edits if edit.kind == "set_reference" and edit.after.startswith("$var")]
        if result.status != "rejected":
            reads = filter(None, (re.match(r"read (\w+) of (\w+), step", action) for action in chosen))
            assert sorted(made) == sorted(f"${read[2]}.{read[1]}$".replace(".all", "") for read in reads), plan
            rewired += len(made)
    assert rewired > 150


def test_a_refused_candidate_is_gone():
    result = repair('send_note(recipient="desk", text="hi", colour="red")')
    refused = result.answer({result.questions[0].id: False})
    assert "drop it" in str(explain(result))
    assert "drop it" not in str(explain(refused))


def test_valid_input_has_tokens_and_nothing_to_weigh(tmp_path):
    result = repair(*TRIP)
    explained = explain(result)
    assert explained.decisions == []
    assert {token.enforced for token in explained.tokens} == {True}
    assert write_pddl(result, tmp_path) == []


def test_a_models_text_cannot_steer_the_terminal():
    assert "\x1b" not in str(explain(refract({"name": "send_note", "arguments": {"te\x1b[2Jxt": "a"}}, CATALOG)))


def test_mistakes_are_named(tmp_path):
    result = refract(DEMO, "builtin:travel")
    (tmp_path / "taken").touch()
    with pytest.raises(FileError, match="taken: cannot write"):
        write_pddl(result, tmp_path / "taken")
    with pytest.raises(OptionError, match="not that of compress"):
        explain(compress(DEMO, "builtin:travel"))
    with pytest.raises(OptionError, match="loaded from JSON"):
        explain(Result.model_validate_json(result.model_dump_json()))


def test_the_command_prints_json_and_writes_an_action_for_each_candidate(tmp_path):
    done = command("--json", "--engine", "nl2flow", "--pddl", str(tmp_path / "new"))
    data = json.loads(done.stdout)
    assert (done.returncode, data["format_version"], data["engine"]) == (1, 1, "nl2flow")
    actions = re.findall(r":action (decision\w+)", (tmp_path / "new" / "domain.pddl").read_text())
    assert sorted(actions) == sorted(
        f"decision{number}_option{place}"
        for number, decision in enumerate(data["decisions"])
        for place in range(len(decision["candidates"]))
    )
    assert "(:goal" in (tmp_path / "new" / "problem.pddl").read_text()


def test_the_commands_exit_codes():
    assert command(lines=DEMO[:1]).returncode == 0
    done = command("--engine", "other")
    assert (done.returncode, done.stdout) == (2, "")
    assert "search, nl2flow" in done.stderr
