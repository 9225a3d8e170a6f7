"""Fuzz the parser with atheris. Any exception, or an input that takes over five seconds, is a finding.

usage: uv run --with atheris python benchmarks/fuzz_parser.py -max_total_time=600
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["refraction.parser"]):
    import refraction.parser.plans.linking
    import refraction.parser.plans.writing
    import refraction.parser.text.reply  # noqa: F401 (the package imports these late, which would go uninstrumented)
    from refraction import Call, Catalog, Limits
    from refraction.parser import parse, read_literal, show_call, to_native, tool_errors

PROPERTIES = {"to": {"type": "string"}, "n": {"type": "integer"}, "tags": {"type": "array"}, "body": {"type": "object"}}
CATALOG = Catalog.load(
    [
        {"name": "send", "parameters": {"type": "object", "properties": PROPERTIES, "required": ["to"]}},
        {"name": "clock.now", "parameters": {"type": "object", "properties": {}}},
    ]
)
LIMITS = Limits()

SEEDS = [
    'var1 = clock.now()\nvar2 = send(to="$var1.zone$", n=1e3, tags=[1, (2,), None], body={"a": true})',
    "who = 'x'\nt = clock.now()\nsend(f'{who} {t.zone}', n=t['h'], body=dict(a=clock.now().b), **{'tags': []})",
    '[{"name": "send", "arguments": {"to": "a\\u00e9\\n", "n": 2}, "id": "c", "label": "v"}, {"tool": "clock.now"}]',
    '{"to": "a", "body": {"x": [1.5, "\\x41"]}}{"to": "a"}',
    '{"name": "parallel", "arguments": {"tool_uses": [{"recipient_name": "send", "parameters": "{}"}]}}',
    '{"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "send(to=1)"}}]}',
    '{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "send", "arguments": "{}"}}]}',
    '{"type": "ai", "content": [], "invalid_tool_calls": [{"name": "send", "args": "{", "id": "c", "error": null}]}',
    '{"content": [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "c", "name": "send", "input": {}}]}',
    '{"candidates": [{"content": {"role": "model", "parts": [{"functionCall": {"name": "send", "args": {}}}]}}]}',
    "<think>send(to='a')</think>Sure:\n```python\nimport os\nprint(send(to='b'))  # why\n```\nOr `send('c')`.",
    "<tool_call>\n<function=send>\n<parameter=to>\n<![CDATA[a]]>\n</parameter>\n</function>\n</tool_call>",
    '<invoke name="send"><parameter name="n">1</parameter></invoke><send><to>a</to></send>',
    "<tool_call>send<arg_key>to</arg_key><arg_value>a</arg_value></tool_call><tool_response>1</tool_response>",
    '[TOOL_CALLS]send[CALL_ID]abc[ARGS]{"to": "a"}</s>',
    '<|channel|>commentary to=functions.send <|constrain|>json<|message|>{"to": "a"}<|call|>',
    '<|tool_call_begin|>functions.send:0<|tool_call_argument_begin|>{"to": "a"}<|tool_call_end|>',
    'Thought: hm\nAction: send\nAction Input: {"to": \u201ca\u201d}\nObservation: ok',
    '<seed:tool_call><function name="send"><parameter name="to" string="true">a</parameter></function>',
    '<\uff5ctool\u2581calls\u2581begin\uff5c>function<\uff5ctool\u2581sep\uff5c>send\n```json\n{"to": "a"}\n```',
    '<|DSML|invoke name="send"><|DSML|parameter name="n" string="false">1</|DSML|parameter></|DSML|invoke>',
    ']<]minimax[>[<invoke name="send">]<]minimax[>[<tags><item>a</item></tags><body><a>1</a></body></invoke>',
    '<|tool_call>call:send{to:<|"|>a<|"|>,tags:[1],body:{a:true}}<tool_call|>',
    "<start_function_call>call:send{to:<escape>a<escape>}<end_function_call>",
    '```tool_code\nprint(default_api.send(to="a"))\n```\nThen call fax(n=1)',
    '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "send", "parameters": {"to": "a"}}]<|END_ACTION|>',
    "<|tool_call_start|>[send(to='a')]<|tool_call_end|>\n\x1b[32mclock.now()\x1b[0m",
    "- tool: send\n  args:\n    to: &a |\n      b\n    n: 2001-01-01\n    tags: [!!binary YQ==, .inf]",
    'I will use send:\n{"to": "a"}\n{"op": "send", "args": ["a"]}\nrun: send --to a &quot;&#49;',
    '[[tool]]\nname = "send"\nto = "a"\n#E1 = send[a]\n<send>a</send>',
    '{"role": "assistant", "content": "", "reasoning_content": "<function=send></function>", "x": {"send": {"n": 1}}}',
    '[{"type": "function_call", "call_id": "c", "namespace": "clock", "name": "now", "arguments": "{}"}]',
    "send<arg_key>to</arg_key><arg_value>a</arg_value>",
    "Plan: a\n#E1 = clock.now[]\n#E2 = send[at #E1.zone, [b]]",
    '1. clock.now()\n2. send($1, n="${1}.h", tags=[{{step1.a}}, #1]) -> r2\ns3: send(to="$2")\n4. join()<END_OF_PLAN>',
    '[{"task": "clock.now", "id": 0}, {"task": "send", "dep": [0], "args": {"to": "<GENERATED>-0"}}]',
    '{"nodes": [{"task": "send", "args": ["a"]}, {"task": "send", "args": [{"name": "to", "value": "<node-0>"}]}]}',
    '{"flow": {"a": {"use": "send", "with": {"to": "x"}, "out": "b"}, "c": {"use": "send", "to": {"$ref": "a.d"}}}}',
    '{"n": [{"id": "a", "send": {"to": "={{ $(\'b\').json.x }}"}}, {"id": "b", "send": {}}], "e": [["b", "a"]]}',
]


def sources(text: str) -> list[Any]:
    """The text in each role that model output can have."""
    call = {"id": "c", "type": "function", "function": {"name": "send", "arguments": text}}
    found = [text, text.split("\n"), {"role": "assistant", "content": text}, {"tool_calls": [call]}]
    found += [{"role": "assistant", "content": "", "reasoning": text}, {"name": text, "arguments": {}}]
    found.append({"role": "assistant", "content": text, "tool_calls": [call]})
    with contextlib.suppress(ValueError, RecursionError):
        found.append(json.loads(text))
    return found


def check(source: Any, runnable: bool) -> None:
    parsed = parse(source, CATALOG, LIMITS)
    for _, note in parsed.notes:
        note.reason.encode()
    for record in (*parsed.steps, *parsed.issues):
        json.dumps(record.model_dump(mode="json"), allow_nan=False, ensure_ascii=False).encode()
    for step in parsed.steps[:3]:
        (again,) = parse([show_call(step)], CATALOG, LIMITS).steps
        assert again == step.model_copy(update={"id": None}), (step, again)
    status = "repaired" if runnable and not parsed.issues else "rejected"
    calls = [Call(**dict(step), status=status, step=number) for number, step in enumerate(parsed.steps)]
    to_native(parsed, calls)
    tool_errors(parsed, [(call, "blocked") for call in calls])


def test_one_input(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    with contextlib.suppress(ValueError):
        read_literal(text)
    roles = sources(text)
    check(roles[len(data) % len(roles)], runnable=len(data) % 7 > 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed.encode())
        atheris.Setup([sys.argv[0], corpus, "-timeout=5", "-max_len=600", *sys.argv[1:]], test_one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
