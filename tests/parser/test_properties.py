import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from refraction import Call, Step
from refraction.parser import read_literal, show_call, to_native, tool_errors

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

awkward = st.lists(st.sampled_from([*"\"'\\()[]{},=$#`_.- \n\x1b\u2028\u201ca1", "get_time()", "```"])).map("".join)
words = st.text(max_size=8) | awkward | st.sampled_from(["print", "await", "dict", "get_time.call", "import", "a\\_b"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
steps = st.builds(
    Step, name=words, arguments=st.dictionaries(words, values, max_size=3), label=st.none() | words, id=st.none()
)


@seeded
@given(st.lists(steps, min_size=1, max_size=3))
def test_printing_and_parsing_round_trip(read, sequence):
    lines = [show_call(step) for step in sequence]
    assert all(line.isprintable() for line in lines)
    for source in (lines, "\n".join(lines)):
        parsed = read(source)
        assert (repr(list(parsed.steps)), *parsed.notes, *parsed.issues) == (repr(sequence),)


@seeded
@given(values)
def test_json_and_python_literals_are_read_exactly(value):
    for text in (json.dumps(value), repr(value)):
        assert repr(read_literal(text)) == repr(value)


def markup(template, arguments):
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    return "".join(template.format(key, text) for key, text in texts.items())


def in_every_style(arguments):
    body, line = json.dumps(arguments), show_call(Step(name="find_train", arguments=arguments))
    call = f'{{"name": "find_train", "arguments": {body}}}'
    return [
        line,
        f"[{line}]",
        f"find_train({arguments!r})",
        f"Sure.\n```python\nvar1 = {line}\n```",
        call,
        f'[{{"arguments": {body}, "name": "find_train"}}]',
        json.dumps({"name": "find_train", "arguments": body}),
        f"<tool_call>\n{call}\n</tool_call>",
        f"<function=find_train>{body}</function>",
        f"[TOOL_CALLS]find_train[ARGS]{body}",
        f"<|channel|>commentary to=functions.find_train json<|message|>{body}<|call|>",
        f"Action: find_train\nAction Input: {body}",
        f"find_train {body}",
        f"<function=find_train>{markup('<parameter={}>{}</parameter>', arguments)}</function>",
        f"<tool_call>find_train{markup('<arg_key>{}</arg_key><arg_value>{}</arg_value>', arguments)}</tool_call>",
        f"<find_train>{markup('<{0}>{1}</{0}>', arguments)}</find_train>",
    ]


def runnable(parsed):
    held = {issue.step for issue in parsed.issues} | {step for step, note in parsed.notes if note.is_doubt}
    return [] if None in held else [(s.name, s.arguments) for n, s in enumerate(parsed.steps) if n not in held]


train_arguments = st.fixed_dictionaries(
    {"to": awkward.map(lambda text: f"x{text[:20]}x")},
    optional={"seats": st.integers(0, 999), "via": st.lists(st.integers(0, 99), max_size=2), "fast": st.booleans()},
)


@settings(seeded, max_examples=10)
@given(train_arguments)
def test_no_prefix_of_a_call_runs_with_other_arguments(read, arguments):
    whole = [("find_train", arguments)]
    roles = [(text, lambda cut: cut) for text in in_every_style(arguments)]
    roles += [(in_every_style(arguments)[0], lambda cut: [cut])]
    roles += [(json.dumps(arguments), lambda cut: {"name": "find_train", "arguments": cut})]
    for text, as_source in roles:
        assert runnable(read(as_source(text))) == whole, text
        for end in range(len(text)):
            assert runnable(read(as_source(text[:end]))) in ([], whole), text[:end]


FRAGMENTS = [
    *("find_train", "get_time()", "(to=", '{"name": "', '", "arguments": ', "<tool_call>", "</tool_call>", "\ud800"),
    *("<function=", "<parameter=to>", "</parameter>", "</function>", "[TOOL_CALLS]", "</think>", "```", "var1 = "),
    *"\"'\\()[]{},>1 \n",
]
KEYS = ["name", "arguments", "function", "tool_calls", "content", "role", "type", "id", "choices", "text", "args"]
junk_text = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)
junk = st.recursive(
    st.none() | st.floats() | junk_text | st.sampled_from(["assistant", "tool_use", "ai"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@settings(seeded, max_examples=250)
@given(junk_text | junk)
def test_any_input_gives_plain_data_and_is_left_alone(read, source):
    before = copy.deepcopy(source)
    parsed = read(source)
    assert all(note.reason.encode() for _, note in parsed.notes)
    for record in (*parsed.steps, *parsed.issues):
        json.dumps(record.model_dump(mode="json"), allow_nan=False, ensure_ascii=False).encode()
    calls = [Call(**dict(step), status="rejected", step=number) for number, step in enumerate(parsed.steps)]
    to_native(parsed, calls)
    assert len(tool_errors(parsed, [(call, "no") for call in calls])) == len(calls)
    assert repr(source) == repr(before)
