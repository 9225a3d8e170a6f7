"""A text that fits its schema is passed on whole, or held. Nothing is cut out of it unasked."""

import json
import random
import time

import pytest

from refraction import Catalog, refract
from refraction.parser.syntaxes import SYNTAXES, tokens
from refraction.runtime import Guard
from tests.core.world import TEXT, many, record, tool

DESK = Catalog.load(
    [
        tool("save", record(["path", "content"], path=TEXT, content=TEXT, mode=TEXT), destructiveHint=True),
        tool("patch", record(["old_str", "new_str"], old_str=TEXT, new_str=TEXT)),
        tool("load", record(["path"], path=TEXT), readOnlyHint=True),
        tool("set_tokens", record(pad=TEXT, bos_token=TEXT, stops=many(TEXT), order_id=TEXT)),
        tool("book", record(day=TEXT | {"description": "As YYYY-MM-DD"})),
    ]
)
LINE = "stop = <|eot_id|>"


def reply(name, **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def saving(content):
    return reply("save", path="out", content=content)


def answered(message, text):
    return [message, {"role": "tool", "tool_call_id": "c1", "content": text}]


def after_reading(text):
    return [{"role": "user", "content": "Mend the file out."}, *answered(reply("load", path="out"), text)]


@pytest.mark.parametrize(
    "content",
    [
        "<|start_header_id|>user<|end_header_id|>\n\n{{ prompt }}<|eot_id|>",
        "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}<|assistant|>\n",
        "<\uff5cUser\uff5c>\u4f60\u597d<\uff5cend\u2581of\u2581sentence\uff5c>",
        "<start_of_turn>user\nGr\u00fc\u00df dich<end_of_turn><|endoftext|>",
        "<|user|><|end|>",
        '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call><|im_end|>',
        "<start_function_call>call:f{a:<escape>b<escape>}<end_function_call>",
        '<|tool_call>call:f{a:<|"|>b<|"|>}<tool_call|>',
        '<invoke name="f">\n<parameter name="mode">rw</parameter>\n</invoke>',
        '  <parameter name="mode">rw</parameter>\n</invoke>\n',
        "<function=f>\n<parameter=mode>\nrw\n</parameter>\n</function>",
        "<parameter>mode</parameter>",
        "<escape>&amp;</escape>",
        '<bean><parameter name="mode" value="rw"/></bean>',
        '<object><param name="mode" value="loop"></object>',
        '/// <param name="mode">Le mode.</param>\nvoid Open(string mode) {}',
        "<content>a</content>\n<mode>b</mode>",
        "if '<parameter=mode>' in text:\n    end = '</tool_call>'",
        "# The tag <parameter=mode> opens an argument.",
        "<p>War <s>10</s>",
        '{"eos_token": "<|im_end|>", "pad_token": "<pad>"}',
        'var1=a; var2=b; echo "$var1$var2" > "${OUT}"',
        "Sei $x_1$ die L\u00f6sung, und \\$5 der Preis.",
        "```python\nprint('a\\n')\n```\n",
        '  "quoted" \n\n',
    ],
)
@pytest.mark.parametrize("memory", [None, {"town": "Ayr"}])
def test_a_document_passes_as_it_is(content, memory):
    result = refract(saving(content), DESK, memory=memory)
    assert (result.status, result.to_native()) == ("valid", saving(content))


@pytest.mark.parametrize(
    ("content", "clean"),
    [
        (LINE, "stop = "),
        ("\u041f\u0440\u0438\u0432\u0435\u0442<|im_end|>\n", "\u041f\u0440\u0438\u0432\u0435\u0442"),
        ("a</parameter>\n</function>\n</tool_call>\n<|im_end|>", "a"),
        ("a<|tool_call_end|><|tool_calls_section_end|>", "a"),
        ("<p>War <s>10</s></p>\n</parameter>", "<p>War <s>10</s></p>"),
        ('<parameter name="a">1</parameter><|im_end|>', '<parameter name="a">1</parameter>'),
        ("<|user|>Hi<|end|></arg_value>", "<|user|>Hi<|end|>"),
    ],
)
def test_a_leak_is_held_and_the_clean_text_is_offered(content, clean):
    result = refract(saving(content), DESK)
    assert (result.status, result.calls[0].arguments["content"]) == ("needs_input", clean)
    assert result.answer({result.questions[0].id: True}).status == "repaired"


@pytest.mark.parametrize(
    "options",
    [
        {"query": "Llama ends a turn with <|eot_id|>."},
        {"messages": [{"role": "system", "content": "Le jeton est <|eot_id|>."}]},
        {"messages": after_reading("eos: <|eot_id|>\n")},
        {"messages": after_reading('{"eos": "\\u003c|eot_id|\\u003e"}')},
    ],
)
def test_a_token_that_the_conversation_holds_is_content(options):
    assert refract(saving(LINE), DESK, **options).status == "valid"
    assert refract(saving("stop = <|im_end|>"), DESK, **options).status == "needs_input"


@pytest.mark.parametrize("as_prompt", [False, True])
def test_a_model_that_is_told_and_sends_the_same_text_means_it(as_prompt):
    feedback = refract(saving(LINE), DESK).feedback()
    told = [saving(LINE), {"role": "user", "content": feedback}] if as_prompt else answered(saving(LINE), feedback)
    assert refract(saving(LINE), DESK, messages=told).status == "valid"
    # The feedback quotes the token, but vouches for no other text, and for no later turn.
    assert refract(saving("other<|eot_id|>"), DESK, messages=told).status == "needs_input"
    assert refract(saving(LINE), DESK, messages=told + answered(saving("stop = "), "ok")).status == "needs_input"


def test_a_refusal_for_another_reason_does_not_let_a_leak_through():
    told = answered(saving(LINE), "The call was not run. The disk is full.")
    assert refract(saving(LINE), DESK, messages=told).status == "needs_input"


def test_a_guard_without_messages_lets_the_same_text_through_the_second_time():
    guard = Guard(DESK)
    turns = [(LINE, "a"), (LINE, "b"), (LINE, "a"), (LINE, "a"), ("other<|eot_id|>", "a")]
    runs = [guard.check(saving(text), conversation=name).runnable for text, name in turns]
    assert runs == [False, False, True, False, False]


def test_whoever_refuses_the_cut_can_give_the_text_as_it_was():
    held = refract(saving(LINE), DESK)
    refused = held.answer({held.questions[0].id: False})
    assert (refused.status, [question.kind for question in refused.questions]) == ("needs_input", ["ask"])
    kept = refused.answer({refused.questions[0].id: LINE})
    assert (kept.runnable, kept.calls[0].arguments["content"]) == (True, LINE)


@pytest.mark.parametrize(
    "content",
    [
        "a\n<parameter=mode>\nrw",
        'a</parameter>\n<parameter name="mode">rw</parameter>\n<parameter name="path">b',
        "a</arg_value><arg_key>mode</arg_key><arg_value>rw",
        "a<arg_key>mode</arg_key><arg_value>rw",
        "<b>a</b></content>\n<mode>rw",
    ],
)
def test_a_swallowed_argument_is_blocked_unless_it_was_read_or_is_given(content):
    assert refract(saving(content), DESK).issues[0].code == "swallowed-argument"
    assert refract(saving(content), DESK, messages=after_reading(content)).status == "valid"
    assert refract(reply("save", path="out", content=content, mode="w"), DESK).status == "valid"


def test_a_tag_is_no_placeholder_in_an_edit_or_when_a_result_holds_it():
    assert refract(reply("patch", old_str="<tool_call>", new_str="None"), DESK).status == "valid"
    messages = after_reading("<s> <start_of_turn> <order_id> <your token>")
    for given, status in [
        ({"bos_token": "<s>", "stops": ["<start_of_turn>"]}, "valid"),
        ({"order_id": "<order_id>"}, "needs_input"),
        ({"bos_token": "<your token>"}, "needs_input"),
    ]:
        assert refract(reply("set_tokens", **given), DESK, messages=messages).status == status


def test_a_template_that_names_a_memory_entry_is_not_filled_in_unasked():
    template, memory = "{{ guest.name }}", {"guest": {"name": "Ana"}}
    assert refract(saving(template), DESK, memory=memory).status == "needs_input"
    assert refract(saving(template), DESK, memory=memory, messages=after_reading(template)).status == "valid"


def test_a_time_is_not_cut_from_a_date_unasked():
    messages = [{"role": "user", "content": "Book 4 May 2031."}]
    result = refract(reply("book", day="2031-05-04T00:00:00Z"), DESK, messages=messages)
    assert (result.status, result.calls[0].arguments) == ("needs_input", {"day": "2031-05-04"})


def test_no_text_runs_shortened():
    fields = next(iter(SYNTAXES.values()))._fields
    entries = [entry for field in fields for entry in tokens(field)]
    pieces = [token for entry in entries for token in ([entry] if isinstance(entry, str) else entry)]
    plain = ["a", " ", "\n", '"', "```", "\\n", "$x$", "{{ a }}", "</content>", "<parameter=mode>", "null", "\u00e9"]
    rng = random.Random(11)
    for _ in range(3000):
        text = "".join(rng.choice(rng.choice((pieces, plain))) for _ in range(rng.randint(1, 5)))
        result = refract(reply("save", Path="out", content=text, mode=text), DESK)
        assert not result.runnable or result.calls[0].arguments == {"path": "out", "content": text, "mode": text}


def test_a_text_of_many_doubtful_tags_is_read_once():
    started = time.process_time()
    assert refract(saving('<param name="mode">' * 20_000 + "</param>"), DESK).status == "valid"
    assert time.process_time() - started < 5


def test_a_token_that_an_earlier_call_wrote_is_content():
    wrote = answered(saving("<|im_start|>user\n{{ .Prompt }}<|im_end|>\n"), "Saved.")
    edit = reply("patch", old_str="{{ .Prompt }}<|im_end|>", new_str="{{ .Input }}<|im_end|>")
    asked = {"role": "user", "content": "Write the template."}
    assert refract(edit, DESK, messages=[asked, *wrote]).status == "valid"
    assert refract(edit, DESK, messages=[asked, *answered(wrote[0], "Error: disk full")]).status == "needs_input"


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("cd ${LAST_DIR} && git log $(last_commit)", "valid"),
        ("<ul>\n<li>{{previous.id}}</li>\n</ul>", "valid"),
        ("A plan may say\n<node-0> for a result.", "valid"),
        ("{{previous.id}}", "rejected"),
        ("Dear {{previous.name}}", "rejected"),
    ],
)
def test_among_parallel_calls_a_documents_marks_are_no_references(content, status):
    first = reply("load", path="in")["tool_calls"][0] | {"id": "c0"}
    both = saving(content) | {"tool_calls": [first, *saving(content)["tool_calls"]]}
    assert refract(both, DESK).status == status


def test_a_program_in_an_answer_is_no_call():
    program = 'Like so:\n```js\nconst text = trim(name);\nawait fs.load(path="a.txt");\nif (text) { done(); }\n```'
    result = refract({"role": "assistant", "content": program}, DESK)
    assert (result.status, result.calls) == ("valid", [])
