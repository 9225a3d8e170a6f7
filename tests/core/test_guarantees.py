"""The guarantees, on seeded damage. The judges here share no code with the library."""

import copy
import json
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refraction import Catalog, Limits, Policy, Result, check, refract
from refraction.api.request import make_request
from refraction.api.result import request_of
from refraction.checker import find_issues
from refraction.optimizer.proposal import propose
from refraction.optimizer.task import UNREPAIRED
from refraction.parser import show_call
from tests.core.mutations import MEMORY, broken, sound
from tests.core.world import CATALOG, SPECS, TEXT, lines, one, record, tool
from tests.optimizer.random_tasks import every_solution
from tests.parser import replies

CASES = int(os.environ.get("REFRACTION_TEST_CASES", "600"))
SCHEMAS = {spec["name"]: spec["inputSchema"] for spec in SPECS}
REFERENCE = re.compile(r"(?<!\\)\$([A-Za-z]\w*)([.\[][^$]*)?\$")
ANY_REFERENCE = re.compile(r"\$[A-Za-z][^$ ]*\$")
FIELDS = ("name", "arguments", "label", "id")


@pytest.fixture(scope="module")
def cases():
    """Each damaged sequence with its result, and with the results of answering its questions at random."""
    found = []
    for seed in range(CASES):
        steps, options = broken(seed)
        rng, result = random.Random(seed), refract(steps, CATALOG, **options)
        found.append((steps, options, result))
        for _ in range(3):
            if result.questions:
                result = result.answer({question.id: any_answer(rng, question) for question in result.questions})
                found.append((steps, options, result))
    assert {result.status for _, _, result in found} == {"valid", "repaired", "needs_input", "rejected"}
    return found


def any_answer(rng, question):
    return rng.random() < 0.7 if question.kind == "confirm" else rng.choice([*question.suggestions, "answer", 7])


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def references(value):
    return [match for leaf in leaves(value) if isinstance(leaf, str) for match in REFERENCE.findall(leaf)]


def plain(steps):
    return [{field: getattr(step, field) for field in FIELDS} for step in steps]


def test_sound(cases):
    for _, options, result in cases:
        runnable = [call for call in result.calls if call.runnable]
        labelled = options["memory"] or any(call.label for call in result.calls)
        policy = Policy(references=bool(labelled))
        assert not [
            i for i in check(runnable, CATALOG, memory=options["memory"], policy=policy) if i.severity == "error"
        ]
        known = set(options["memory"] or ())
        for call in runnable:
            if labelled:
                assert {label for label, _ in references(call.arguments) if re.fullmatch(r"var\d+", label)} <= known
            known.add((call.label or "").strip("$"))
            if call.name != "var_result":
                schema = SCHEMAS[call.name]
                assert set(schema["required"]) <= set(call.arguments) <= set(schema["properties"])
                for name, value in call.arguments.items():
                    assert references(value) or jsonschema.Draft202012Validator(schema["properties"][name]).is_valid(
                        value
                    )
        assert result.runnable == (len(runnable) == len(result.calls))
        assert not (result.runnable and result.questions)


def test_an_unsure_edit_never_runs_unconfirmed(cases):
    for steps, options, _ in cases:
        result = refract(steps, CATALOG, **options)
        doubted = ("unsure", "likely") if options["policy"].defensive else ("unsure",)
        for call in result.calls:
            assert not (call.runnable and any(e.step == call.step and e.grade in doubted for e in result.edits))


def test_harmless():
    for seed in range(100):
        steps = sound(random.Random(seed))
        result = refract(steps, CATALOG, memory=MEMORY if seed % 2 else None)
        assert (result.status, result.edits, result.cost) == ("valid", [], 0)
        assert json.dumps(plain(result.calls)) == json.dumps(steps)


def test_the_callers_objects_are_not_mutated_or_shared():
    for seed in range(200):
        steps, options = broken(seed)
        before = copy.deepcopy((steps, options["memory"]))
        for call in refract(steps, CATALOG, **options).calls:
            for value in call.arguments.values():
                if isinstance(value, list | dict):
                    value.clear()
            call.arguments.clear()
        assert (steps, options["memory"]) == before


def spelling(value):
    """What coercion keeps of a value: its letters and digits."""
    return re.sub(r"[\W_]", "", str(value).lower())


def invented(result, steps, answers):
    """The output's values, and the pieces of text around its references, that came from nowhere."""
    written = leaves([step["arguments"] for step in steps])
    encoded = [
        item for text in written if isinstance(text, str) and text[:1] == "[" for item in leaves(json.loads(text))
    ]
    listed = [
        value for schema in SCHEMAS.values() for node in schema["properties"].values() for value in node.get("enum", ())
    ]
    known = {spelling(value) for value in (*written, *encoded, *listed, *leaves(answers))}
    known |= {spelling(piece) for text in written for piece in ANY_REFERENCE.split(str(text))}
    known |= {spelling(bool(value)) for value in written if value in (0, 1)}
    known |= {spelling(json.dumps(value)) for step in steps for value in containers(step["arguments"])}
    filled = "|".join(sorted({re.escape(str(value)) for value in leaves(answers)}, key=len, reverse=True)) or "$^"
    return [
        leaf
        for leaf in leaves([call.arguments for call in result.calls])
        if spelling(leaf) not in known
        and not all(
            spelling(piece) in known | {""}
            for piece in re.split(filled, ANY_REFERENCE.sub("\0", str(leaf)))
            for piece in piece.split("\0")
        )
    ]


def containers(value):
    inner = [item for item in (value.values() if isinstance(value, dict) else value) if isinstance(item, dict | list)]
    return [value, *(found for item in inner for found in containers(item))]


def test_nothing_invented(cases):
    for steps, _, result in cases:
        assert invented(result, steps, request_of(result).answers) == []


@pytest.mark.parametrize("value", ["Le", "string", "town", 4, True, "{}x", "To $var1.zone$"])
def test_an_invented_value_would_be_found(value):
    steps = [{"name": "find_station", "arguments": {"town": "Leeds"}}]
    result = refract(steps, CATALOG)
    result.calls[0].arguments["town"] = value
    assert invented(result, steps, {}) == [value]


VERBS = ("get", "add", "delete", "update", "dismiss", "append", "write", "lock", "unlock", "mount", "umount")
NOUNS = ("order", "refund", "employer", "employee", "contact", "contract", "follower", "following", "page", "issue")
KINDS = ("", "", "draft", "blocked", "blocking", "org")
BOUNDS = ("", "", "per", "min", "max", "parent")


def lookalike_catalog(rng):
    """Tools and parameters whose names share most of their words, and no two of which mean the same."""
    nouns, hints = rng.sample(NOUNS, 3), [{}, {"readOnlyHint": True}, {"destructiveHint": False}]

    def name(*parts):
        return "_".join(filter(None, parts))

    names = {name(rng.choice(VERBS), rng.choice(KINDS), rng.choice(nouns)) for _ in range(12)}
    parameters = sorted({name(rng.choice(BOUNDS), rng.choice(("size", "count", "state"))) for _ in range(6)})
    schema = record(parameters[:1], **dict.fromkeys(parameters, TEXT))
    prefix = rng.choice(["", "live.", "mcp__live__"])
    specs = [tool(prefix + one, schema, **rng.choice(hints)) for one in sorted(names)]
    return specs + [{**spec, "name": spec["name"].replace("live", "test")} for spec in specs[:2] if prefix]


@pytest.mark.parametrize("seed", range(40))
def test_no_guess_runs(seed):
    specs = lookalike_catalog(random.Random(seed)) if seed else SPECS
    for spec in specs:
        schema = spec["inputSchema"]
        sample = {
            "string": "x",
            "integer": 1,
            "number": 1.5,
            "boolean": True,
            "array": ["x"],
            "object": {"full_name": "x", "age": 1},
        }
        values = {name: sample.get(node.get("type"), "anytime") for name, node in schema["properties"].items()}
        values |= {name: "2031-05-04" for name, node in schema["properties"].items() if node.get("format") == "date"}
        given = {name: values[name] for name in schema["required"]}
        assert refract(one(spec["name"], **given), specs).status == "valid"
        assert not refract(one(spec["name"], **given), [other for other in specs if other is not spec]).runnable
        for name in values.keys() - given.keys():
            kept = {other: node for other, node in schema["properties"].items() if other != name}
            less, stray = [{**spec, "inputSchema": {**schema, "properties": kept}}], {name: values[name]}
            assert not refract(one(spec["name"], **given, **stray), less).runnable
            assert not refract(one(spec["name"], **dict(list(given.items())[1:]), **stray), less).runnable


def replayed(steps, edits):
    calls = [{**step, "step": number} for number, step in enumerate(copy.deepcopy(steps))]
    for edit in copy.deepcopy(edits):
        kind, path, before, after = (edit[key] for key in ("kind", "path", "before", "after"))
        if kind == "insert_call":
            calls.insert(after["position"], {**after["call"], "step": edit["step"]})
            continue
        holder = next(call for call in calls if call["step"] == edit["step"])
        if kind == "move_call":
            assert calls.pop(before) is holder
            calls.insert(after, holder)
            continue
        *way, key = {"rename_tool": ["name"], "set_label": ["label"]}.get(kind, ["arguments", *path])
        for part in way:
            holder = holder[part]
        if kind == "rename_argument":
            assert after not in holder
            holder[after] = holder.pop(key)
        elif kind == "drop_argument":
            assert holder.pop(key) == before
        else:
            assert key not in holder if kind == "add_argument" else holder[key] == before
            holder[key] = after
    return calls


def test_nothing_lost_in_silence(cases):
    for steps, _, result in cases:
        data = result.model_dump(mode="json")
        assert data["parsed"] == steps
        assert replayed(steps, data["edits"]) == [
            {key: call[key] for key in (*FIELDS, "step")} for call in data["calls"]
        ]
        assert sorted(call.id for call in result.calls if call.id) == sorted(step["id"] for step in steps)
        assert [line[2:] for line in result.diff if line[0] in " -"] == list(map(show_call, result.parsed))
        assert lines(result) == list(map(show_call, result.calls))
        for question in result.questions:
            if question.kind == "ask":
                assert f"${question.id}$" in json.dumps([call.arguments for call in result.calls])


FERRIES = Catalog.load(replies.TOOLS)


def unframed(value):
    """Markup has no escaping, so a doubled bracket or a lost token at a value's edge is a part of that value."""
    if isinstance(value, dict):
        return {key: unframed(item) for key, item in value.items()}
    return [*map(unframed, value)] if isinstance(value, list) else value.strip("<> \n") if type(value) is str else value


def has_lost_name(name, text):
    """A name that is an ordinary word is gone once it runs into another."""
    return name.isalpha() and name.islower() and not re.search(rf"\b{name}\b", text)


def test_fails_closed():
    """However a call is damaged, wrapped and delivered, that very call runs or nothing does."""
    statuses = set()
    for seed in range(CASES):
        rng = random.Random(seed)
        name, arguments = rng.choice(replies.CALLS)
        written = [*replies.native_syntaxes(name, arguments).values(), *replies.made_up_syntaxes(name, arguments)]
        text = replies.wrapped(replies.damaged(rng.choice(written), name, rng), rng)
        if has_lost_name(name, text):
            continue
        result = refract(replies.delivered(text, rng), FERRIES)
        ran = [(call.name, unframed(call.arguments)) for call in result.calls if call.runnable]
        assert ran == [(name, arguments)] or not (ran or result.runnable), (seed, text)
        statuses.add(result.status)
    assert statuses >= {"repaired", "needs_input", "rejected"}


def test_a_damaged_call_does_not_vanish_beside_a_sound_one():
    for seed in range(CASES):
        rng = random.Random(seed)
        both = (name, arguments), sound_call = rng.sample(replies.CALLS, 2)
        family, written = rng.choice([*replies.native_syntaxes(name, arguments).items()])
        written = written if rng.random() < 0.7 else rng.choice(replies.made_up_syntaxes(name, arguments))
        if has_lost_name(name, written := replies.damaged(written, name, rng)):
            continue
        text = "\n".join(rng.sample([written, replies.native_syntaxes(*sound_call)[family]], 2))
        result = refract(rng.choice([text, {"role": "assistant", "content": text}]), FERRIES)
        ran = [(call.name, unframed(call.arguments)) for call in result.calls if call.runnable]
        assert all(call in both for call in ran), (seed, text)
        assert not result.runnable or all(call in ran for call in both), (seed, text)


def test_minimal():
    compared = 0
    for seed in range(300):
        steps, options = broken(seed)
        flow = make_request(steps, CATALOG, **options).flow()
        issues = find_issues(flow)
        task = propose(flow, issues, ()).task
        if any(issue.severity == "error" for issue in issues) and len(task.decisions) <= 5:
            result = refract(steps, CATALOG, **options)
            assert result.optimal
            assert result.cost == min(cost for cost, _ in every_solution(task)) % UNREPAIRED, seed
            compared += 1
    assert compared > 100


def test_a_search_that_is_cut_short_is_not_called_optimal():
    narrow = Policy(limits=Limits(search_states=1))
    pairs = [[refract(broken(seed)[0], CATALOG, policy=policy) for policy in (narrow, Policy())] for seed in range(200)]
    assert any(not cut.optimal for cut, _ in pairs)
    assert all(cut.cost == whole.cost for cut, whole in pairs if cut.optimal)


def test_a_repaired_sequence_is_valid(cases):
    for _, options, result in cases:
        if result.runnable:
            assert refract(result.calls, CATALOG, **options).status == "valid"


def test_a_saved_result_opens_whole(cases):
    for _, _, result in cases[:200]:
        loaded = Result.model_validate_json(result.model_dump_json())
        assert loaded == result
        assert loaded.diff == result.diff


def dump(seed):
    steps, options = broken(seed)
    return refract(steps, CATALOG, **options).model_dump_json()


def test_stable_across_threads_and_hash_seeds():
    expected = [dump(seed) for seed in range(150)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(dump, range(150))) == expected
    program = "from tests.core.test_guarantees import dump; print(*map(dump, range(150)), sep='\\n')"
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
        )
        assert printed.stdout.splitlines() == expected


names = st.sampled_from([*SCHEMAS, "town", "traveller", "seats", "extras", "var1", "$var1.zone$"]) | st.text(max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)
calls = st.fixed_dictionaries(
    {"name": names, "arguments": st.dictionaries(names, values, max_size=4), "label": st.none() | names}
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(calls, max_size=4) | values)
def test_nothing_that_a_model_writes_raises(sequence):
    result = refract(sequence, CATALOG)
    assert json.loads(result.model_dump_json())["status"] == result.status
    assert isinstance(str(result) + result.feedback(), str)
    assert all(token.step < len(result.parsed) for token in result.tokens)


def test_the_core_neither_prints_nor_connects_nor_writes_nor_evaluates():
    program = """
import os, sys
from tests.core.test_guarantees import dump, refract, CATALOG
dump(0)
events = []
def watch(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event.startswith(("socket.", "subprocess.", "os.system")):
        events.append(event)
sys.addaudithook(watch)
for seed in range(100):
    dump(seed)
assert refract('lock_locker(locker=__import__("os").system("echo ran"))', CATALOG).status != "valid"
assert not events, events
"""
    ran = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
