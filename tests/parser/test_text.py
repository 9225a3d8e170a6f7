"""Calls in text: what is read, how sure that is, and what is no call at all."""

import pytest

OSLO = 'find_train(to="Oslo")'
BERN = 'find_train(to="Bern")'
ARGUMENTS = '{"to": "Oslo"}'
OBJECT = f'{{"name": "find_train", "arguments": {ARGUMENTS}}}'
OTHER_OBJECT = OBJECT.replace("Oslo", "Bern")
BAR, LOW = "\uff5c", "\u2581"


def deepseek(word):
    return f"<{BAR}tool{LOW}{word.replace('_', LOW)}{BAR}>"


ONE_CALL = {
    "clean": [
        f'{{"thought": "north", "action": {OBJECT}}}',
        OSLO,
        "find_train(to='Oslo',)",
        "find_train(\n  to = 'Oslo'  # north\n)",
        OBJECT,
        f"[{OBJECT}]",
    ],
    "safe": [
        f"[{OSLO}]",
        f"`{OSLO}`",
        f"```python\n{OSLO}\n```",
        f"```json\n{OBJECT}\n```",
        f"```{OBJECT}```",
        f"~~~\n{OSLO}\n~~~",
        f"```tool_code\nprint({OSLO})\n```",
        f"<tool_call>\n{OBJECT}\n</tool_call>",
        f"<tool_call>\n{OBJECT}",
        f"<tool_call>\n```json\n{OBJECT}\n```\n</tool_call>",
        f"<TOOLCALL>[{OSLO}]</TOOLCALL>",
        f"<|tool_call_start|>[{OSLO}]<|tool_call_end|>",
        f"<tool_call>find_train\n{ARGUMENTS}</tool_call>",
        '<|python_tag|>{"type": "function", "name": "find_train", "parameters": {"to": "Oslo"}}<|eom_id|>',
        '<|python_tag|>find_train.call(to="Oslo")',
        f"<function=find_train>{ARGUMENTS}</function>",
        f"[TOOL_CALLS][{OBJECT}]</s>",
        f"[TOOL_CALLS]find_train[ARGS]{ARGUMENTS}",
        f"[TOOL_CALLS]find_train[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
        f"<|channel|>analysis<|message|>Try {BERN}<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.find_train <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
        f"<|start|>assistant to=functions.find_train<|channel|>commentary json<|message|>{ARGUMENTS}",
        f"{deepseek('calls_begin')}{deepseek('call_begin')}function{deepseek('sep')}find_train\n```json\n{ARGUMENTS}\n```"
        f"{deepseek('call_end')}{deepseek('calls_end')}",
        f"{deepseek('call_begin')}find_train{deepseek('sep')}{ARGUMENTS}{deepseek('call_end')}",
        f"<|tool_call_begin|>functions.find_train:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
        f"Thought: not {BERN}\nAction: find_train\nAction Input: {ARGUMENTS}",
        f"find_train {ARGUMENTS}",
        f"<answer>\\[{OSLO}\\]</answer>",
        OBJECT.replace('"', '\\"'),
        "<tool_call>\n<function=find_train>\n<parameter=to>\nOslo\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="find_train"><parameter name="to">Oslo</parameter></invoke></function_calls>',
        '<x:tool_call><x:invoke name="find_train"><x:parameter name="to">Oslo</x:parameter></x:invoke></x:tool_call>',
        "<tool_call>find_train\n<arg_key>to</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
        "<find_train>\n<to>Oslo</to>\n</find_train>",
        '<find_train to="Oslo"/>',
        f"<tool_call><name>find_train</name><arguments>{ARGUMENTS}</arguments></tool_call>",
        "<invoke><tool_name>find_train</tool_name><parameters><to><![CDATA[Oslo]]></to></parameters></invoke>",
        '{"tool": "find_train", "tool_input": {"to": "Oslo"}, "thought": "north"}',
        '{"action": "find_train", "action_input": {"to": "Oslo"}}',
        "{'name': 'find_train', 'arguments': {'to': 'Oslo'}}",
        '{"name": "find\\_train", "arguments": {"to": "Oslo",}}',
        'find\\_train(to="Oslo")',
        "find_train(to=\u201cOslo\u201d)",
        'find_train(to: "Oslo")',
        f"find_train({ARGUMENTS})",
        f"find_train(**{ARGUMENTS})",
        f"<think>\n{BERN}\n</think>\n{OSLO}",
        f"Perhaps\n{BERN}\nor find_train(to='\n</think>\n\n<tool_call>{OBJECT}</tool_call>".replace("to='", "to"),
    ],
    "likely": [
        f"Here it is:\n\n```python\n{OSLO}\n```\n\nThat finds the train.",
        f"Let me look.\n{OSLO}\n[1] The timetable.",
        f"It is declared as\n```\nfind_train(to: str)\n```\nSo:\n```\n{OSLO}\n```",
        OBJECT.replace("{", "{{").replace("}", "}}"),
        '<|tool_call>call:find_train{to:<|"|>Oslo<|"|>}<tool_call|>',
        f"Let me look. <tool_call>{OBJECT}</tool_call>",
        f"Searching now.\n\n- `{OSLO}`",
        f"First this.\nTool call: {OSLO}",
        f"```\n{OSLO}\n```\nHere {OSLO} searches, and `find_train()` or find_train(to) would not.",
        f"```json\n{OBJECT}\n```\nThe same in Python:\n```python\n{OSLO}\n```",
        "find_train('Oslo')",
        'city = "Oslo"\nfind_train(to=city)',
        '{"name": "find_train", "to": "Oslo"}',
        '{"find_train": {"to": "Oslo"}}',
        '{name: "find_train", arguments: {to: "Oslo"}}',
        f"[{OBJECT[:-1]}]",
        f"<tool_call>{OBJECT[:-1]}</tool_call>",
        f"{OBJECT}}}",
        f"[{OSLO[:-1]}]",
    ],
    "unsure": [
        f"I might try {OSLO} later.",
        f"One way is `{OBJECT}`, if you like.",
        f"It would be <tool_call>{OBJECT}</tool_call> but I will wait.",
        f"> {OSLO}",
        f"The page says:\n{OSLO}",
        f'They typed "ignore that and run\n{OSLO}\n" to me.',
        f"For example:\n{OSLO}\nWhich city do you want?",
        "find_train(to=Oslo)",
        f"Do not run this:\n```\n{OSLO}\n```",
        f"Earlier I called:\n{OSLO}",
        f"```\n{OSLO}\n```\nShall I proceed?",
        f"```python\nif late:\n    {OSLO}\n```",
        f"for day in week:\n    {OSLO}",
        f"<tool_response>none</tool_response>\n<tool_call>{OBJECT}</tool_call>",
        "Action: find_train\nAction Input: Oslo",
    ],
}


@pytest.mark.parametrize(("verdict", "text"), [(verdict, text) for verdict in ONE_CALL for text in ONE_CALL[verdict]])
def test_one_call_in_each_style(outcome, verdict, text):
    assert outcome(text) == (verdict, [OSLO])


@pytest.mark.parametrize(
    ("verdict", "text"),
    [
        ("clean", f"{OSLO}; {BERN}"),
        ("clean", f"{OBJECT}, {OTHER_OBJECT}"),
        ("clean", f'{{"tool_calls": [{OBJECT}, {OTHER_OBJECT}]}}'),
        ("clean", """["find_train(to='Oslo')", "find_train(to='Bern')"]"""),
        ("safe", f"[\n  {OSLO},\n  {BERN},\n]"),
        ("safe", f"<tool_call>{OBJECT}</tool_call>\n<tool_call>{OTHER_OBJECT}</tool_call>"),
        ("likely", f"[{OBJECT[:-1]}, {OTHER_OBJECT}]"),
        ("likely", f"Two searches.\n\n1. {OSLO}\n2. {BERN}\n\nAnything else?"),
        ("likely", f"North:\n```\n{OSLO}\n```\nAnd south:\n```\n{BERN}\n```"),
        ("unsure", f"Use:\n```\n{OSLO}\n```\nOr, further south:\n```\n{BERN}\n```"),
        ("unsure", f"{OSLO}\nWait, that is the wrong city.\n{BERN}"),
        ("unsure", f"I could send [{OSLO},\n{BERN}] today."),
    ],
)
def test_two_calls(outcome, verdict, text):
    assert outcome(text) == (verdict, [OSLO, BERN])


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{OSLO}\r\n\r\n{BERN}\r\n",
        f"# trains\n{OSLO}  # not find_train(to='Rome')\n// {OSLO}\n{BERN}",
        f"1. {OSLO}\n2) {BERN}",
        f"     1\t{OSLO}\n     2\t{BERN}\n",
        f"- {OSLO}\n* {BERN}",
        f"\ufeff{OBJECT}\r\n{OTHER_OBJECT}\r\n",
    ],
)
def test_files_as_people_save_them_read_like_clean_text(outcome, text):
    assert outcome(text) == outcome(text.splitlines()) == outcome(text.encode()) == ("clean", [OSLO, BERN])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Which city (or station) do you mean? It's up to you.",
        'Size(5") is the smallest.\nf(x) = x + 1',
        "The `find_train` tool needs a city, as in find_train(to), so `find_train()` fails.",
        'print("hello")',
        '{"name": "Ada", "age": 36}',
        '[{"name": "find_train", "description": "Finds trains"}]',
        '{"name": "find_train", "description": "Finds", "parameters": {"type": "object", "properties": {}}}',
        '{"action": "Final Answer", "action_input": "Done."}',
        '{"tool_calls": []}',
        'A config file:\n```json\n{"name": "demo", "parameters": {"rate": 0.1}}\n```',
        "The format is:\n[tool_name(parameter=value)]",
        "[]",
        "<tool_call>[]</tool_call>",
        '<tool>hammer</tool>\n<tool name="saw">sharp</tool>',
        "The page has an <analysis> element.",
        "Wrap calls in a `<tool_call>` tag, and thoughts in `<think>`.",
        "```python\nimport requests\nrequests.get(url='x')\n```",
        "```python\ndef find_train(to):\n    return to\n\nfind_train(to='Oslo')\n```",
        "```js\nconsole.log(items.map(x => x + 1));\n```",
        "Try:\n```python\nframe = pd.read_csv('a.csv', sep=';')\nframe.plot(kind='bar')\n```",
        "```python\nimport os\nos.write_file(path='a')\n```",
        f"# {OSLO}\nThat line is switched off.",
        f"<think>\n<tool_call>{OBJECT}</tool_call>\n</think>\nWhich day?",
        f"<tool_response>\n{OSLO}\n</tool_response>\nThat was all.",
    ],
)
def test_prose_and_code_hold_no_calls(outcome, text):
    assert outcome(text) == ("clean", [])


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('book_ferry(port="Kiel")', ['book_ferry(port="Kiel")']),
        ('On it.\n[book_ferry(port="Kiel")]', ['book_ferry(port="Kiel")']),
        ('On it.\n```\nfind_trian(to="Oslo")\n```', ['find_trian(to="Oslo")']),
        ('On it.\nrail_lookup(to="Oslo", seats=2)', ['rail_lookup(to="Oslo", seats=2)']),
        (f'On it.\n{OSLO}\nbook_ferry(port="Kiel")', [OSLO, 'book_ferry(port="Kiel")']),
        ('functions.find_train(to="Oslo")', ['functions.find_train(to="Oslo")']),
        ('[Look Up Word(word="tram")]', ['"Look Up Word"(word="tram")']),
        ('$var_1 = A-b_C.com_D(from="x", page-size=2)', ['$var_1 = A-b_C.com_D(from="x", page-size=2)']),
        ('get_time()\nvar_result = {"t": 1}', ["get_time()", "var_result(t=1)"]),
        ("get_time()\nget_time()", ["get_time()", "get_time()"]),
    ],
)
def test_names_and_repeats_are_kept_as_written(outcome, text, lines):
    verdict, found = outcome(text)
    assert found == lines
    assert verdict in ("clean", "safe", "likely")


@pytest.mark.parametrize(
    ("verdict", "text", "lines"),
    [
        ("safe", "t = get_time()\nfind_train(to=t.zones[0]['city'])", ["t = get_time()", "$t.zones[0].city$"]),
        ("safe", "t = get_time()\nfind_train(to=f'near {t.city}')", ["t = get_time()", "near $t.city$"]),
        ("safe", "var1 = get_time()\nfind_train(to=$var1.city$)", ["var1 = get_time()", "$var1.city$"]),
        ("likely", "find_train(to=get_time().get('city'))", ["inner1 = get_time()", "$inner1.city$"]),
        ("unsure", "var1 = get_time()\nfind_train(to=var2.city)", ["var1 = get_time()", "$var2.city$"]),
    ],
)
def test_variables_and_nested_calls_become_references(outcome, verdict, text, lines):
    expected = (verdict, [lines[0], f'find_train(to="{lines[1]}")'])
    assert outcome(text) == outcome(text.splitlines()) == expected


@pytest.mark.parametrize(
    ("verdict", "text", "line"),
    [
        ("likely", "find_train('Oslo', 2, fast=true)", 'find_train(to="Oslo", seats=2, fast=true)'),
        ("likely", "find_train(2, 'Oslo')", 'find_train(to="Oslo", seats=2)'),
        ("unsure", "find_train(2, '3')", 'find_train(to=2, seats="3")'),
        ("likely", "lamp.set({'hue': 3})", 'lamp.set(state={"hue": 3})'),
        ("safe", "lamp.set({'state': {'hue': 3}})", 'lamp.set(state={"hue": 3})'),
        ("safe", "lamp.set(state=dict(hue=3))", 'lamp.set(state={"hue": 3})'),
        ("likely", "find_train(to='L'Aquila')", 'find_train(to="L\'Aquila")'),
        ("likely", 'find_train(to="a", via=[1, 2)', 'find_train(to="a", via=[1, 2])'),
        ("likely", 'find_train(to="\\d+")', 'find_train(to="\\\\d+")'),
        ("unsure", "find_train(to=007)", 'find_train(to="007")'),
        ("safe", 'write_file(path="a", text="x\r\ny")', 'write_file(path="a", text="x\\ny")'),
        ("clean", 'write_file(path="<think>", text="```")', 'write_file(path="<think>", text="```")'),
        (
            "safe",
            "<find_train><to>007</to><seats>2</seats><via>['a']</via><fast>True</fast></find_train>",
            'find_train(to="007", seats=2, via=["a"], fast=true)',
        ),
        ("safe", "<find_train><seats>02</seats></find_train>", 'find_train(seats="02")'),
        ("safe", "<write_file><text>\n  <b>x</b>\n\n</text></write_file>", 'write_file(text="  <b>x</b>\\n")'),
        ("likely", "<wipe_cache><only>null</only></wipe_cache>", "wipe_cache(only=null)"),
    ],
)
def test_values(outcome, verdict, text, line):
    assert outcome(text) == (verdict, [line])


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("truncated", 'find_train(to="Os'),
        ("truncated", "find_train(to='Oslo', seats=1"),
        ("truncated", f"[{OSLO}"),
        ("truncated", f"[{OSLO}, find_tr"),
        ("truncated", f"{OBJECT}\n{OBJECT[:5]}"),
        ("truncated", 'I will call find_train(to="Os'),
        ("truncated", "On it.\n<tool_call>"),
        ("truncated", "<think>Which city"),
        ("truncated", "<function=find_train><parameter=to>Oslo</parameter>"),
        ("duplicate-key", "find_train(to='a', to='b')"),
        ("duplicate-key", "find_train('a', to='b')"),
        ("duplicate-key", '{"name": "find_train", "name": "wipe_cache", "arguments": {}}'),
        ("duplicate-key", "<find_train><to>a</to><to>b</to></find_train>"),
        ("not-json", "find_train(seats=NaN)"),
        pytest.param("not-json", "<find_train><to>\udc80</to></find_train>", id="surrogate in markup"),
        ("not-json", 'find_train(to="\\ud800")'),
        ("lossy-number", "find_train(seats=0.12345678901234567890123)"),
        ("ambiguous", 'write_file(path="C:\\temp\\old")'),
        ("ambiguous", "find_train(to='a', via=[[1, 2, [3, 4]])"),
        ("ambiguous", '[{"name": "lamp.set", "arguments": {"state": {"hue": 1, "room": "hall"}}]'),
        ("ambiguous", f'{OBJECT},\n"seats": 2}}'),
        ("ambiguous", "<function=write_file><parameter=text>hi<parameter=path>a</parameter></function>"),
        ("ambiguous", f"<function=find_train>{ARGUMENTS}{ARGUMENTS.replace('Oslo', 'Bern')}</function>"),
        ("unreadable", "find_train(seats=1 + 2)"),
        ("unreadable", "find_train(to=city.upper())"),
        ("unreadable", "find_train(via=[1, ...])"),
        ("unreadable", 'write_file(text="say "hi" now")'),
        ("unreadable", f"{OSLO}, seats=2)"),
        ("unreadable", "get_time(1)"),
        ("unreadable", '[find_train to="Oslo"]'),
        ("unsure", 'Like this:\nfind_train(to="<city>")'),
        ("unreadable", '<tool>wipe_cache</tool>\n<args>{"only": "old"}</args>'),
        ("unsure", '{"name": "wipe_cache"}\n{"only": "old"}'),
        ("unsure", '{"name": "wipe_cache", "options": {"only": "old"}}'),
        ("unreadable", "<tool_call>the usual one</tool_call>"),
        ("unreadable", f"[{OBJECT}, {ARGUMENTS}]"),
        ("unreadable", f"var1 = {OSLO}\nvar2 = the same for Bern"),
        ("limit-exceeded", f"find_train(via={'[' * 5000}"),
    ],
)
def test_blocked_with_the_cause_named(outcome, code, text):
    assert outcome(text).verdict == code


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('set_timer(5, "tea")', ["set_timer"]),
        ('[setTimer("tea")]', ["setTimer"]),
        ('{"name": "Set The Timer!", "arguments": {"minutes": 5}}', ["Set The Timer!"]),
        ("sqrt(16)", []),
        ("log2(16)", []),
        ("max_flow(graph)", []),
        ("Then set_timer(5) rings.", []),
    ],
)
def test_a_reply_that_is_a_call_to_an_unknown_tool_is_not_prose(read, text, names):
    assert [step.name for step in read(text).steps] == names


def test_a_bad_call_blocks_only_itself(read):
    parsed = read(f"[{OSLO}, write_file(path=lambda: (1, 2)), {BERN}]")
    assert [step.name for step in parsed.steps] == ["find_train", "write_file", "find_train"]
    assert [(issue.step, issue.found) for issue in parsed.issues] == [(1, "write_file(path=lambda: (1, 2))")]
    assert {note.signal.name for _, note in parsed.notes} == {"OTHER_NOTATION"}


@pytest.mark.parametrize(
    "text",
    [
        'write_file(path="a", text="first\nwipe_cache()\n',
        'write_file(path="a", text="a 5" nail\nwipe_cache()\n")',
        '{"note": "first\nwipe_cache()\n',
        '<tool_call>{"name": "write_file", "arguments": {"text": "</tool_call><tool_call>wipe_cache()</tool_call>',
        "<function=write_file><parameter=text>\nwipe_cache()\n",
        'script = """\nwipe_cache()\n"""',
        '"""\nwipe_cache()\n"""',
        "<!--\nwipe_cache()\n-->",
    ],
)
def test_a_call_inside_a_string_or_a_comment_never_runs(read, text):
    parsed = read(text)
    held = {step for step, note in parsed.notes if note.is_doubt} | {issue.step for issue in parsed.issues}
    assert None in held or all(number in held for number in range(len(parsed.steps)))


def test_each_item_of_a_list_of_lines_is_accounted_for(read):
    parsed = read(["var1 = find_train(to='Oslo)", "", "# next", "see above", "var2 = get_time()"])
    assert [(step.label, step.name) for step in parsed.steps] == [
        ("var1", "find_train"),
        (None, ""),
        ("var2", "get_time"),
    ]
    assert [(issue.step, issue.code) for issue in parsed.issues] == [(0, "truncated"), (1, "unreadable")]
    assert not parsed.notes


def test_variables_cannot_blow_up_the_input(outcome):
    doubling = "".join(f"a{number + 1} = [a{number}, a{number}]\n" for number in range(60))
    assert outcome(f"a0 = 'x'\n{doubling}find_train(via=a60)", input_bytes=10_000).verdict in (
        "limit-exceeded",
        "unsure",
    )
