"""One plan in many notations, and what only looks like a plan or a reference."""

import json
import random

import pytest

from refraction import Policy, refract
from refraction.runtime import execute
from tests.core import world
from tests.core.world import REAL, record
from tests.notations.studio import ADA, CHAIN, OBJECTS, PLANS, STUDIO, XML, nodes, said, steps, with_ids

FIND = 'find_singer(name="Ada")'


@pytest.mark.parametrize("name", PLANS)
def test_every_notation_gives_the_same_calls(name):
    result = refract(PLANS[name], STUDIO)
    assert (result.status, said(result)) == ("repaired", CHAIN)
    assert refract(result.calls, STUDIO).status == "valid"


def test_a_plan_runs_to_its_end():
    asked = []
    tools = {
        "find_singer": lambda name: {"singer_id": f"S-{name}", "section": "alto", "age": 30},
        "get_parts": lambda singer_id: asked.append(singer_id) or {"parts": []},
    }
    for name in ("ReWOO", "LLMCompiler", "TaskBench", "n8n, out of order"):
        execute(refract(PLANS[name], STUDIO), tools)
    assert asked == ["S-Ada"] * 4


def test_invented_keys_and_marks():
    rng = random.Random(7)
    marks = ["{{%s}}", "${%s}", "<<%s>>", "@%s", "$%s", "[[%s]]", "&%s", "^%s^", "\u27e6%s\u27e7", "!%s!", "#{%s}"]
    for _ in range(150):
        outer, tool, args, key = ("".join(rng.choices("bdgkmpvz", k=4)) + "a" for _ in range(4))
        first, second = (f"{rng.choice(['n', 'op_', 'K'])}{number}" for number in rng.sample(range(1, 99), 2))
        reference = rng.choice(marks) % f"{first}{rng.choice(['.', '.output.'])}singer_id"
        calls = steps(reference, {key: first}, {key: second}, tool=tool, args=args)
        plan = {outer: [dict(rng.sample([*call.items()], 3)) for call in calls]}
        for source in (plan, json.dumps(plan)):
            result = refract(source, STUDIO)
            assert (result.status, said(result), result.to_native()) == ("repaired", CHAIN, source)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("[#E1, #E2]", "[$E1$, $E2$]"),
        ("#E1/2 - #E2-5", "$E1$/2 - $E2$-5"),
        ("out/#E1.png", "out/$E1$.png"),
        ("Is it #E1.Then say so", "Is it $E1$.Then say so"),
        ("#E1E1E1 or #E2?", "#E1E1E1 or $E2$?"),
        ("a [b] c] #E1", "a [b] c] $E1$"),
        ("two\nlines #E2", "two\nlines $E2$"),
    ],
)
def test_references_within_a_text(written, read):
    plan = f"#E1 = Look Up[a]\n#E2 = Look Up[b]\n#E3 = Reader[{written}]"
    result = refract(plan, STUDIO)
    assert (result.status, result.calls[2].arguments, result.to_native()) == ("repaired", {"prompt": read}, plan)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("/tmp/{{who.section}}.txt", "/tmp/$who.section$.txt"),
        ('{"id": "{{who.singer_id}}"}', '{"id": "$who.singer_id$"}'),
        ("{{who.section}}_{{who.output.age}}", "$who.section$_$who.age$"),
        ("${HOME} of ${who.age}", "${HOME} of $who.age$"),
    ],
)
def test_the_text_around_a_reference_is_kept(written, read):
    assert refract(with_ids(written), STUDIO).calls[1].arguments == {"singer_id": read}


TEXTS = [
    *("Tea is $1 and cake is $2", "$1.50", "$1,000", "Costs $20", "#1", "See issue #1", "[1]", "as in [1] and [2]"),
    *("<h1>Hi</h1>", "[Step 1] warm up", "@ada", "#room1", "Dear {{singer.name}}", '{"a": 1}', "%1", "hello_world"),
    *("Search results", "Step 1 is to breathe", "Done!", "-1", "<1%", "\u20ac1", "(1)", ">=1", ".1"),
    *("./1.json", "/1/output", "$tsla", "https://example.com/var1/age"),
]


@pytest.mark.parametrize("text", TEXTS)
def test_what_points_at_nothing_stays_text(text):
    notice = f"post_notice(text={json.dumps(text)})"
    for plan in (
        f"1. {FIND}\n2. {notice}",
        f"var1 = {FIND}\nvar2 = {notice}",
        [{"name": "find_singer", "arguments": ADA}, {"name": "post_notice", "arguments": {"text": text}}],
        nodes(("find_singer", "Ada"), ("post_notice", text), links=[("find_singer", "post_notice")]),
    ):
        result = refract(plan, STUDIO)
        assert (result.runnable, result.calls[1].arguments) == (True, {"text": text})


@pytest.mark.parametrize(
    ("status", "step"),
    [
        ("repaired", 'Reader(prompt="Halve $1")'),
        ("repaired", 'post_notice(text="Tea is $1")\n3. join()'),
        ("needs_input", 'Reader(prompt="Gifts under $1")'),
        ("needs_input", 'run_script(body="cp $1 kept/")'),
        ("needs_input", 'set_fee(singer_id="s", price="$1")'),
    ],
)
def test_a_dollar_that_may_be_a_price_runs_only_on_evidence(status, step):
    result = refract(f'1. count_seats(hall="Aula")\n2. {step}', STUDIO)
    assert (result.status, len(result.calls)) == (status, 2)
    assert "$var1$" in json.dumps(result.calls[1].arguments)


@pytest.mark.parametrize("value", ["OUTPUT_OF_STEP_1", "previous_result", "$.singer_id", "$singer_id"])
def test_words_for_a_result_are_wired_among_steps_that_look_like_calls(value):
    assert said(refract(with_ids(value), STUDIO)) == CHAIN


def test_a_file_that_is_named_like_a_step_stays_text():
    result = refract(
        {
            "steps": [
                {"id": "s1", "tool": "find_singer", "args": ADA},
                {"id": "s2", "tool": "post_notice", "args": {"text": "data/s1.json"}},
            ]
        },
        STUDIO,
    )
    assert (result.runnable, said(result)[1]) == (True, ["post_notice", "data/s1.json"])


def test_a_name_that_is_saved_again_and_again_is_the_latest_result():
    finds = [{"use": "find_singer", "with": {"name": f"Ada {number}"}, "save_as": "singer"} for number in range(60)]
    result = refract([*finds, {"use": "get_parts", "with": {"singer_id": "{{singer.singer_id}}"}}], STUDIO)
    assert said(result)[-1] == ["get_parts", "$@60.singer_id$"]


def test_a_first_step_may_read_a_later_one():
    assert said(refract(steps("{{1.singer_id}}", {"order": 1}, {"order": 2})[::-1], STUDIO)) == CHAIN


def test_numbers_in_the_prose_are_not_relied_on_once_steps_move():
    plan = f'1. Her parts\n   get_parts(singer_id="$2.singer_id")\n2. Find her\n   {FIND}'
    result = refract(plan, STUDIO)
    assert said(result) == said(refract(result.to_native(), STUDIO)) == CHAIN


def test_a_price_in_a_lone_call_is_text():
    assert refract('1. post_notice(text="$1")', STUDIO).status == "valid"


def named(tool, **arguments):
    return {"steps": [with_ids("")["steps"][0], {"id": "what", "tool": tool, "args": arguments}]}


def calls(first, then, **arguments):
    return [{"name": first[0], "arguments": first[1]}, {"name": then, "arguments": arguments}]


@pytest.mark.parametrize(
    ("status", "plan"),
    [
        ("repaired", with_ids("$0")),
        ("repaired", with_ids("$1")),
        ("repaired", "#E1 = find_singer[Ada]\n#E2 = get_parts[$0]"),
        ("repaired", f'who = {FIND}\nget_parts(singer_id="$0.singer_id")'),
        ("needs_input", with_ids("$2")),
        ("needs_input", f'who = {FIND}\nget_parts(singer_id="$0")'),
        ("needs_input", f'who = {FIND}\nget_parts(singer_id="${{0}}")'),
    ],
)
def test_a_number_among_named_steps_is_a_place(status, plan):
    result = refract(plan, STUDIO)
    assert (result.status, said(result)) == (status, CHAIN)


def test_such_a_number_is_confirmed_where_its_parameter_could_take_a_price():
    result = refract(named("post_notice", text="$0"), STUDIO)
    assert ([question.kind for question in result.questions], said(result)[1]) == (["confirm"], ["post_notice", "$@1$"])
    assert not result.runnable


@pytest.mark.parametrize(
    "plan",
    [
        named("set_fee", singer_id="s", price="$0"),
        named("post_notice", text="Entry is $0"),
        named("post_notice", text="$20"),
        named("add_caption", image="{{who.section}}", text="$0"),
        f'who = {FIND}\npost_notice(text="$0")',
        calls(("find_singer", ADA), "post_notice", text="$0"),
    ],
)
def test_a_price_among_named_steps_is_text(plan):
    result = refract(plan, STUDIO)
    assert result.runnable
    assert said(result)[1][-1].endswith(("$0", "$20"))


@pytest.mark.parametrize(
    ("is_run", "tool", "parameter"), [(False, "pay", "amount"), (False, "tip", "total"), (True, "halve", "number")]
)
def test_a_dollar_for_a_number_in_plain_calls_feeds_only_a_tool_that_reads(is_run, tool, parameter):
    tools = [world.tool("get_balance", record(), REAL), world.tool(tool, record(**{parameter: REAL}))]
    tools[1]["annotations"] = {"readOnlyHint": is_run}
    result = refract(calls(("get_balance", {}), tool, **{parameter: "$1"}), tools)
    assert result.runnable == is_run
    assert not is_run or said(result)[1] == [tool, "$@1$"]


@pytest.mark.parametrize("keys", [("tool", "args"), ("name", "arguments")])
def test_our_own_references_may_name_a_step_by_its_id(keys):
    plan = steps("$who.singer_id$", {"id": "who"}, {"id": "what"}, tool=keys[0], args=keys[1])
    for source in (plan, {"steps": plan}, json.dumps(plan)):
        result = refract(source, STUDIO)
        assert (result.runnable, said(result)) == (True, CHAIN)
        assert said(refract(result.to_native(), STUDIO)) == CHAIN


def test_a_count_that_nothing_settles_is_confirmed():
    plan = nodes(("Look Up", "a"), ("Look Up", "b"), ("Reader", "<<res:1>>"))
    assert refract(plan, STUDIO).status == "needs_input"


def test_a_link_settles_the_count():
    plan = nodes(("Look Up", "a"), ("Reader", "b"), ("shorten", "<<res:1>>"), links=[("Look Up", "shorten")])
    result = refract(plan, STUDIO)
    assert (result.status, said(result)[2]) == ("repaired", ["shorten", "$@1$"])


def parallel(reference):
    entries = [
        {"id": f"call_{number}", "type": "function", "function": {"name": step["tool"], "arguments": step["args"]}}
        for number, step in enumerate(steps(reference))
    ]
    return {"role": "assistant", "tool_calls": entries}


NOTICE = {"tool": "post_notice", "args": {"text": "a"}}
HELD = {
    "a filter": with_ids("{{who.singer_id | upper}}"),
    "a sum": with_ids("{{who.age + 1}}"),
    "a name that no step has": with_ids("{{nobody.singer_id}}"),
    "such a name in a text": with_ids("{{who.section}} {{nobody.section}}"),
    "a name in the planner's state": with_ids("{{context.customer}}"),
    "XML that is cut off": XML["elements"].removesuffix("</plan>"),
    "a condition in XML": XML["Semantic Kernel"].replace("</plan>", '<if test="a"><Reader prompt="b"/></if></plan>'),
    "a value twice in XML": XML["elements only"].replace("</name>", "</name><name>Bo</name>"),
    "a text step with two calls": json.dumps({"plan": [f"1. {FIND}", "2. Reader[a] and Reader[b]"]}),
    "a plan before its first call": f"{XML['elements']}\n<tool_call>{json.dumps(NOTICE)}</tool_call>",
    "markup within a value": XML["elements only"].replace("Ada", "A<b>d</b>a"),
    "keyed options": json.dumps({"option1": FIND, "option2": 'post_notice(text="a")'}),
    "a condition": with_ids("a", when="{{who.age}} > 3"),
    "a loop": with_ids("a", for_each="parts"),
    "a step that is switched off": with_ids("a", enabled=False),
    "an argument among other keys": with_ids("a", settings={"year": 3}, depends_on=["who"]),
    "a record": with_ids("a", result={"parts": []}),
    "a step within a step": with_ids("a", on_error=NOTICE),
    "a call beside the steps": with_ids("{{who.singer_id}}") | {"finally": NOTICE},
    "a step with no tool": {"steps": [*with_ids("{{who.singer_id}}")["steps"], {"id": "c", "args": {}}]},
    "a circle": steps("a", {"id": 1, "after": [2]}, {"id": 2, "after": [1]}),
    "a history": {"history": steps("<node-0>", tool="task")},
    "two plans": {"plan": steps("<node-0>", tool="task"), "plan_b": steps("<node-0>", tool="task")},
    "a place among headings": [{"step": "First", "tool": None}, *steps("<node-1>")],
    "a value that is not known yet": nodes(("book_hall", "<venue>", 3)),
    "a sign with no link": "Step 1: find_singer[Ada]\nStep 2: get_parts[#1]",
    "a number that no line has": f'{FIND}\nget_parts(singer_id="${{1}}")',
    "made-up tools": nodes(("OCR", "a.png"), ("Speak", "<node-0>")),
    "a made-up tool first": "1. Google[Ada]\n2. Reader[$1]",
    "a made-up tool last": "#E1 = Look Up[a]\n#E2 = Google[b]",
    "a line with no call": "#E1 = Look Up[a]\n#E2 = Reader what",
    "an open bracket": "#E1 = Look Up[a]\n#E2 = Reader[what is",
    "no such step": "#E1 = Look Up[a]\n#E2 = Reader[What is #E6?]",
    "an expression": f"1. {FIND}\n2. get_parts(singer_id=$1 + 1)",
    "a reference after two stars": f"who = {FIND}\nget_parts(**{{who}})",
    "a reference in a lone call": "get_parts(singer_id=$1)",
    "a number twice": f"1. {FIND}\n1. {FIND}\n2. get_parts(singer_id=$1)",
    "YAML": "steps:\n  - {id: who, tool: find_singer, args: {name: Ada}}\n  - id: b\n    tool: get_parts\n    args:\n"
    '      singer_id: "{{who.singer_id}}"',
    "parallel calls": parallel("{{call_0.singer_id}}"),
    "parallel calls with our marks": parallel("$call_0.singer_id$"),
    "parallel calls with a number": parallel("$1.singer_id"),
}


@pytest.mark.parametrize("name", HELD)
def test_what_cannot_be_kept_does_not_run(name):
    for source in (HELD[name], json.dumps(HELD[name])) if not isinstance(HELD[name], str) else [HELD[name]]:
        assert not refract(source, STUDIO).runnable


@pytest.mark.parametrize("name", ["HuggingGPT", "TaskBench", "keyed by id", "n8n", "flat"])
def test_a_plan_that_is_cut_off_does_not_run(name):
    text = json.dumps(OBJECTS[name])
    for end in range(text.index("find_singer") + 12, len(text), 5):
        assert not refract(text[:end], STUDIO).runnable, text[:end]


@pytest.mark.parametrize(
    "text",
    [
        '{"tools": [{"task": "find_singer"}, {"task": "get_parts"}]}',
        '[{"word": "shorten", "count": 3}, {"word": "divide", "count": 1}]',
        '{"containers": [{"image": "web", "args": ["-v"]}, {"image": "db", "args": []}]}',
        "x = shorten[0]",
        "a1 = Matrix[0]\na2 = Matrix[1]",
        '{"steps": ["1. f(x)", "2. g(x)"]}',
        '<steps><step id="1">Mix</step><step id="2">divide</step></steps>',
        "1. See the table[2] below.",
    ],
)
def test_data_is_no_plan(text):
    assert refract(text, STUDIO).calls == []


def test_texts_beside_a_call_only_announce_it():
    reply = {"plan": ['post_notice(text="a")', FIND], "action": NOTICE}
    assert said(refract(json.dumps(reply), STUDIO)) == [["post_notice", "a"]]


def test_tagged_calls_within_a_plan_element_are_calls():
    result = refract('<plan><invoke name="Reader"><parameter name="prompt">a</parameter></invoke></plan>', STUDIO)
    assert (result.runnable, said(result)) == (True, [["Reader", "a"]])


def test_a_commented_call_stays_a_comment():
    assert said(refract(f'#old1 = {FIND}\npost_notice(text="a")', STUDIO)) == [["post_notice", "a"]]


def test_a_plan_among_the_arguments_is_a_value():
    call = {"tool": "run_script", "args": {"body": json.loads(nodes(("find_singer", "Ada"), ("get_parts", "x")))}}
    assert [one.name for one in refract(call, STUDIO).calls] == ["run_script"]


def test_a_label_before_a_colon():
    result = refract('var2: postNotice(text="a")', STUDIO)
    assert (result.status, result.calls[0].label) == ("repaired", "var2")
    assert result.to_native() == 'var2: post_notice(text="a")'


def test_with_references_off_a_plan_that_needs_them_is_rejected():
    assert refract(OBJECTS["TaskBench"], STUDIO, policy=Policy(references=False)).status == "rejected"


def test_the_memory_is_read_in_the_plans_notation():
    result = refract(with_ids("{{inputs.singer}}"), STUDIO, memory={"inputs": {"singer": "S-1"}})
    assert (result.status, result.calls[1].arguments) == ("repaired", {"singer_id": "$inputs.singer$"})
