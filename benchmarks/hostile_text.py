"""Show that parsing is linear on hostile text: four times the text should take about four times as long.

usage: uv run python benchmarks/hostile_text.py [BYTES]    exits 1 if a ratio looks quadratic

Each text is timed in the slowest of six places in a reply.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from refraction import Catalog, Limits
from refraction.parser import parse

CATALOG = Catalog.load([{"name": "send", "parameters": {"type": "object", "properties": {"to": {"type": "string"}}}}])
GROWTH = 4
WORST_RATIO = 9
"""Linear is 4 and quadratic is 16."""
SUSPECT_RATIO = 5
NOISE = 0.05
"""Seconds under which a ratio says nothing."""

# What the text starts with, and what it then repeats.
TEXTS = [
    *(("", unit) for unit in ("$", "(", "[", "{", '"', "'", "\\", "<", "`", " ", "\n", "a", "a.", "1", "1. ", "=")),
    *(
        ("", unit)
        for unit in ("a(", "a(\n", "a(x)\n", "a = \n", "a = [\n", "a = 1\n", '{"', '{"a":', '{"a":1}', '"a\n')
    ),
    *(("", unit) for unit in ("send(", "send(\u201c", "x send(a) ", "send(to=1 2)\n", "x send(to='a') ", "if a:")),
    *(("", unit) for unit in ("<think>", "</think>", "<tool_call>", "<function=", "<send>", "```\n", "Action: a\n")),
    *(("", unit) for unit in ("<function=a><parameter=b>", "<tool_call>{'</tool_call>", "<|a|>", "to=functions.a ")),
    *(("send(to=", unit) for unit in ("[", "$", "a", "1", " ", "/*", "#\n", "a.", "send(")),
    *(("send(to=[", unit) for unit in ("1,", "a,", "$a[,", "'a',", "send(),", "{},", "/*a*/", "(1),")),
    *(('send(to="', unit) for unit in ("a", "\\", "\\u")),
    *(("", unit) for unit in ("send ", "send to=a ", "call send\n", "send_a ", "Send.a:", "send {}\n", "<send ")),
    *(("", unit) for unit in ("send:\n  to: a\n", "- ", "tool: send\n", "\x1b[1m", "]<]minimax[>[", "&lt;send ")),
    *(("send:\n", unit) for unit in (" a:", " - a\n", " a: *b\n", " a: [", "\uff1a")),
    *(("send(to='a')\n", unit) for unit in ("x call a(", "a = 'send'\n", "print(send)\n", "send <to>", "\x1b[")),
    *(("<|tool_call>call:send{to:", unit) for unit in ('<|"|>', "<escape>a", "{a:")),
    ('<invoke name="send"><to>', "<a>"),
    ("<function=send><parameter=to>", "<![CDATA["),
    ("<function=send>", "<a>b</a>"),
    ("send(to='a')", ","),
    ('{"to": "a"}', '{"to": "a"}'),
    *(("", unit) for unit in ("#E1 = ", "#E1 = send[", "#E1 = send[a] ", "1. send[", "a = b[", "s1: send(", " A[b c")),
    *(("", unit) for unit in ('[{"a":1}', '[{"task":"send"},', "send() -> a\n")),
    *(("#E1 = send[a]\n#E2 = send[", unit) for unit in ("[", "]", "#E1 ", "\n a")),
]
# A whole plan, whose `@` is the unit repeated.
PLANS = [
    *(('[{"task": "send", "args": ["a"]}, {"task": "send", "args": ["@"]}]', unit) for unit in ("<", "{{", "{a}", "$")),
    *(('1. send(to="a")\n2. send(to="${1} @")', unit) for unit in ("$1 ", "$20 ", "[1] ", "[[", "#a.b", "<a>", "${")),
    *(('[{"id": "a1", "task": "send", "args": {"to": [@1]}}]', unit) for unit in ('"a1.b",', '{"ref": "a"},', "[],")),
    ('{"steps": [{"id": "a", "task": "send", "args": {"to": "a"}}], "links": [@1]}', '{"from": "a", "to": "a"},'),
    ('{"steps": [{"id": "a", "task": "send", "args": {"to": "a"}, "after": [@1]}]}', '"a",'),
    ('{"groups": [@1]}', '{"steps": [{"task": "send"}]},'),
]
ROLES: dict[str, Callable[[str], Any]] = {
    "reply": lambda text: text,
    "line": lambda text: [text],
    "arguments": lambda text: {"name": "send", "arguments": text},
    "name": lambda text: {"name": text, "arguments": {}},
    "message": lambda text: {"role": "assistant", "content": text},
    "reasoning": lambda text: {"role": "assistant", "content": "", "reasoning": text},
}


def seconds(source: Any) -> float:
    start = time.process_time()
    parse(source, CATALOG, Limits())
    return time.process_time() - start


def main() -> None:
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    seconds("send()")  # imports
    ratios, slowest = [], 0.0
    texts = [*((f"{start}@", unit) for start, unit in TEXTS), *PLANS]
    for frame, unit in texts:
        small, large = (frame.replace("@", unit * ((length - 100) // len(unit))) for length in (size // GROWTH, size))
        long, role = max((seconds(wrap(large)), role) for role, wrap in ROLES.items())
        ratio = long / max(seconds(ROLES[role](small)), 1e-6)
        if ratio > SUSPECT_RATIO:  # on a busy machine, one timing can be twice another
            long = min(long, seconds(ROLES[role](large)))
            ratio = long / max(seconds(ROLES[role](small)), 1e-6)
        ratios += [ratio] if long > NOISE else []
        slowest = max(slowest, long)
        print(f"{frame.replace('@', unit)[-42:]!r:45} {role:10} {long:7.3f} s   x{ratio:.1f}", flush=True)
    print(
        f"{len(texts)} texts of {size:,} characters: worst ratio {max(ratios, default=0):.1f}, slowest {slowest:.1f} s"
    )
    sys.exit(max(ratios, default=0) > WORST_RATIO)


if __name__ == "__main__":
    main()
