"""A small catalog, and one plan for it in many planners' notations."""

import json
import random
from itertools import pairwise

from refraction import Catalog
from tests.core.world import REAL, TEXT, WHOLE, many, record, tool

READS = {"readOnlyHint": True}
FILE = TEXT | {"description": "A file."}
STUDIO = Catalog.load(
    [
        tool("find_singer", record(["name"], name=TEXT), record(singer_id=TEXT, section=TEXT, age=WHOLE), **READS),
        tool("get_parts", record(["singer_id"], singer_id=TEXT, year=WHOLE), record(parts=many(TEXT)), **READS),
        tool("post_notice", record(["text"], text=TEXT, pinned={"type": "boolean"})),
        tool("set_fee", record(["singer_id", "price"], singer_id=TEXT, price=TEXT)),
        tool("delete_take", record(["audio"], audio=FILE)),
        tool("Look Up", record(["query"], query=TEXT), TEXT, **READS),
        tool("Reader", record(["prompt"], prompt=TEXT), TEXT, **READS),
        tool("count_seats", record(["hall"], hall=TEXT), WHOLE, **READS),
        tool("divide", record(["top", "bottom"], top=REAL, bottom=REAL), REAL, **READS),
        tool("book_hall", record(["hall", "seats"], hall=TEXT, seats=WHOLE)),
        tool("clean_audio", record(["audio"], audio=FILE), record(audio=FILE)),
        tool("transcribe", record(["audio"], audio=FILE), record(text=TEXT)),
        tool("shorten", record(["text"], text=TEXT), record(text=TEXT)),
        tool("draw_poster", record(["text"], text=TEXT), record(image=FILE)),
        tool("add_caption", record(["text", "image"], text=TEXT, image=FILE), record(image=FILE)),
        tool("run_script", record(["body"], body=TEXT)),
    ]
)
ADA = {"name": "Ada"}


def steps(reference, first=None, second=None, *, tool="tool", args="args"):
    return [
        {**(first or {}), tool: "find_singer", args: ADA},
        {**(second or {}), tool: "get_parts", args: {"singer_id": reference}},
    ]


def with_ids(reference, **second):
    return {"steps": steps(reference, {"id": "who"}, {"id": "what", **second})}


def nodes(*calls, links=()):
    """As TaskBench writes them."""
    plan = {"task_nodes": [{"task": name, "arguments": [*values]} for name, *values in calls]}
    return json.dumps(plan | {"task_links": [{"source": first, "target": then} for first, then in links]})


def said(result):
    """The calls, with each label replaced by its step's place."""
    text = json.dumps([[call.name, *call.arguments.values()] for call in result.calls])
    for place, call in enumerate(result.calls, 1):
        text = text.replace(f"${call.label}.", f"$@{place}.").replace(f"${call.label}$", f"$@{place}$")
    return json.loads(text)


CHAIN = [["find_singer", "Ada"], ["get_parts", "$@1.singer_id$"]]

OBJECTS = {
    **{
        f"ids and {reference}": with_ids(reference)
        for reference in (
            *(
                "{{who.singer_id}}",
                "{{ who.output.singer_id }}",
                "${who.singer_id}",
                "$who.singer_id",
                "@who.singer_id",
            ),
            *("${{ steps.who.outputs.singer_id }}", "{{tasks.who.outputs.parameters.singer_id}}", "<who.singer_id>"),
            *("{who[singer_id]}", "$.steps.who.singer_id", "#/who/singer_id", "ref:who.singer_id", "who.singer_id"),
            *("@{outputs('who')?['singer_id']}", "[[who::singer_id]]", "\u00abwho.singer_id\u00bb", "%who.singer_id%"),
            *("{{who}}", "{{who.output}}", "{{previous.singer_id}}", "steps[0].singer_id", "{{step1.singer_id}}"),
            *("@body('who')?['singer_id']", "{% $who.singer_id %}", "!GetAtt who.singer_id", "FROM(who.singer_id)"),
            *("__who.singer_id__", "step://who/singer_id", "who->singer_id", "{{steps.who.$return_value.singer_id}}"),
            *("previous_step.singer_id", "find_singer.singer_id"),
        )
    },
    "a reference as an object": with_ids({"$ref": "who.singer_id"}),
    "a step and a field": with_ids({"from_step": "who", "field": "singer_id"}),
    "numbers for ids": steps("$1.singer_id", {"step": 1}, {"step": 2, "depends_on": [1]}),
    "numbers with gaps": steps("${10}.singer_id", {"id": 10}, {"id": 20}),
    "no ids": steps("$$PREV[0]", tool="tool_name", args="arguments"),
    "plain calls": steps("<node-0>.singer_id", tool="name", args="arguments"),
    "plain calls with ids": steps("{{a1.singer_id}}", {"id": "a1"}, {"id": "a2"}, tool="name", args="arguments"),
    "HuggingGPT": steps("<GENERATED>-0", {"id": 0, "dep": [-1]}, {"id": 1, "dep": [0]}, tool="task"),
    "TaskBench": json.loads(nodes(("find_singer", "Ada"), ("get_parts", "<node-0>"))),
    "invented keys": {"recette": steps("~~a1~~", {"cle": "a1"}, {"cle": "a2"}, tool="outil", args="avec")},
    "an invented mark": {"todo": steps("<<res:0>>", tool="verb", args="given")},
    "a saved name": steps("{{singer.singer_id}}", {"save_as": "singer"}, {"save_as": "parts"}, tool="use", args="with"),
    "an output key": {"steps": steps("$singer", {"output": "$singer"}, {"output": "$parts"}, tool="tool_id")},
    "a message beside": {"message": "Here it is.", "workflow": steps("<node-0>", tool="op")},
    "captions for ids": steps("$Step1.singer_id", {"step": "Step 1"}, {"step": "Step 2"}),
    "Ansible": [
        {"name": "Find her", "find_singer": ADA, "register": "s"},
        {"name": "Her parts", "get_parts": {"singer_id": "{{ s.singer_id }}"}},
    ],
    "TypeChat": {
        "@steps": [{"@func": "find_singer", "@args": ["Ada"]}, {"@func": "get_parts", "@args": [{"@ref": 0}]}]
    },
    "numbered texts": {"plan": ['1. find_singer(name="Ada")', "2. get_parts(singer_id=$1)"]},
    "a list of texts": ['1. find_singer(name="Ada")', "2. get_parts(singer_id=$1)"],
    "assigned texts": {"steps": ['who = find_singer(name="Ada")', "get_parts(singer_id=who.singer_id)"]},
    "texts with squares": {"steps": ["#E1 = find_singer[Ada]", "#E2 = get_parts[#E1]"]},
    "keyed texts": {"#E1": "find_singer[Ada]", "#E2": "get_parts[#E1]"},
    "named outputs": steps("out_a", {"returns": ["out_a", "out_b", "out_c"]}, tool="api", args="parameters"),
    "keyed by id": {"flow": dict(zip(("who", "what"), steps("${who.singer_id}"), strict=True))},
    "keyed by tool": [{"id": "a1", "find_singer": ADA}, {"id": "a2", "get_parts": {"singer_id": "{{a1.singer_id}}"}}],
    "flat": [{"n": 1, "do": "find_singer", "name": "Ada"}, {"n": 2, "do": "get_parts", "singer_id": "${1.singer_id}"}],
    "stages": {"stages": [[one] for one in steps("{{a1.singer_id}}", {"id": "a1"}, {"id": "a2"})]},
    "groups": {"phases": [{"steps": [one]} for one in steps("{{a1.singer_id}}", {"id": "a1"}, {"id": "a2"})]},
    "one input": [{"op": "find_singer", "input": "Ada"}, {"op": "get_parts", "input": "{{step_1.output}}"}],
    "pairs": [
        {"fn": "find_singer", "slots": [{"k": "name", "v": "Ada"}]},
        {"fn": "get_parts", "slots": [{"k": "singer_id", "v": "{{steps[0].singer_id}}"}]},
    ],
    "lists": [["a1", "find_singer", ADA], ["a2", "get_parts", {"singer_id": "{{a1.singer_id}}"}]],
    "calls as text": {
        "plan": [{"id": 1, "call": 'find_singer(name="Ada")'}, {"id": 2, "call": "get_parts(singer_id=$1)"}]
    },
    "a sign and a link": steps("@1", {"n": 1}, {"n": 2, "needs": [1]}, tool="task"),
    "headings, and tools for names": [
        {"step": "1. Find out who she is", "tool": "null"},
        *steps("<find_singer.singer_id>", {"step": "1.1 Look her up"}, {"step": "1.2 List her parts"}, args="param"),
    ],
    "Airflow": {
        "dag_id": "choir",
        "tasks": steps(
            "{{ ti.xcom_pull(task_ids='who')['singer_id'] }}",
            {"task_id": "who"},
            {"task_id": "what", "upstream": ["who"]},
            tool="python_callable",
            args="op_kwargs",
        ),
    },
    "n8n": {
        "name": "Choir",
        "nodes": [
            {"name": "Start", "type": "n8n-nodes-base.manualTrigger", "parameters": {}, "position": [0, 0]},
            *steps(
                "={{ $('The singer').item.json.singer_id }}",
                {"name": "The singer", "position": [200, 0], "typeVersion": 1},
                {"name": "Her parts", "position": [400, 0], "typeVersion": 1},
                tool="type",
                args="parameters",
            ),
        ],
        "connections": {"The singer": {"main": [[{"node": "Her parts", "type": "main", "index": 0}]]}},
    },
    "n8n, out of order": {
        "nodes": steps("={{ $json.singer_id }}", {"name": "A b"}, {"name": "C d"}, tool="type", args="parameters")[
            ::-1
        ],
        "connections": {"A b": {"main": [[{"node": "C d"}]]}},
    },
    **{
        f"Dify, {kind}": {
            "graph": {
                "nodes": [
                    {"id": "1711", "data": {"type": "start"}},
                    {
                        "id": "1712",
                        "data": {
                            "type": "tool",
                            "tool_name": "find_singer",
                            "tool_parameters": {"name": {"type": "constant", "value": "Ada"}},
                        },
                    },
                    {
                        "id": "1713",
                        "data": {
                            "type": "tool",
                            "tool_name": "get_parts",
                            "tool_parameters": {"singer_id": {"type": kind, "value": value}},
                        },
                    },
                ],
                "edges": [{"source": "1711", "target": "1712"}, {"source": "1712", "target": "1713"}],
            }
        }
        for kind, value in (("mixed", "{{#1712.singer_id#}}"), ("variable", ["1712", "singer_id"]))
    },
    "links that carry values": {
        "nodes": [{"id": "a", "tool": "find_singer", "args": ADA}, {"id": "b", "tool": "get_parts", "args": {}}],
        "wires": [{"from": "a.singer_id", "to": "b.singer_id"}],
    },
}

LINES = {
    "ReWOO": "Plan: Find her.\n#E1 = find_singer[Ada]\nPlan: Get her parts.\n#E2 = get_parts[#E1]",
    "ReWOO on one line": "Plan: Find her. #E1 = find_singer[Ada] Plan: Get her parts. #E2 = get_parts[#E1.singer_id]",
    "ReWOO with keywords": '#E1 = find_singer[name="Ada"]\n#E2 = get_parts[singer_id=#E1.singer_id]',
    "ReWOO with parentheses": '#E1 = find_singer(name="Ada")\n#E2 = get_parts(singer_id=#E1)',
    "LLMCompiler": 'Thought: first her.\n1. find_singer("Ada")\n2. get_parts($1)\n3. join()<END_OF_PLAN>',
    "from zero": '0. find_singer(name="Ada")\n1. get_parts(singer_id="${0}")',
    "assigned numbers": '$1 = find_singer(name="Ada")\n$2 = get_parts(singer_id=$1.singer_id)',
    "captions": 'Step 1: find_singer(name="Ada")\nStep 2: get_parts(singer_id={{step1.singer_id}})',
    "bold captions": '**Step 1:** find_singer(name="Ada")\n**Step 2:** get_parts(singer_id=step1.singer_id)',
    "numbers in brackets": '[1] find_singer(name="Ada")\n[2] get_parts(singer_id=#1)',
    "numbers and squares": "1. find_singer[Ada]\n2. get_parts[$1]",
    "names and squares": "E1 = find_singer[Ada]\nE2 = get_parts[#E1]",
    "colons": 's1: find_singer(name="Ada")\ns2: get_parts(singer_id=s1.singer_id)',
    "colons and words": 'who: find_singer(name="Ada")\nget_parts(singer_id="{{who.singer_id}}")',
    "usual labels and colons": 'var1: find_singer(name="Ada")\nvar2: get_parts(singer_id="$var1.singer_id$")',
    "arrows": 'who <- find_singer(name="Ada")\nparts <- get_parts(singer_id=who.singer_id)',
    "names last": 'find_singer(name="Ada") -> r1\nget_parts(singer_id=@r1.singer_id) -> r2',
    "variables": 'who = find_singer(name="Ada")\nparts = get_parts(singer_id=who["singer_id"])',
    "templates": 'who = find_singer(name="Ada")\nparts = get_parts(singer_id="${who.singer_id}")',
    "actions and squares": "Action 1: find_singer[Ada]\nAction 2: get_parts[$1]",
    "ReWOO with braces": "#E1 = find_singer[Ada]\n#E2 = get_parts[{#E1}]",
    "ReWOO in two cases": "#e1 = find_singer[Ada]\n#e2 = get_parts[#E1]",
    "no numbers": 'find_singer(name="Ada")\nget_parts(singer_id="$1.singer_id")',
    "code spans": '1. `find_singer(name="Ada")`\n2. `get_parts(singer_id="$1")`',
    "items": '1. Find her\n   find_singer(name="Ada")\n2. Her parts\n   get_parts(singer_id="$1")',
    "numbered objects": "\n".join(
        f"{n}. {json.dumps(one)}" for n, one in enumerate(steps("$1", tool="name", args="arguments"), 1)
    ),
    "in a fence": 'Here is the plan:\n```\n1. find_singer(name="Ada")\n2. get_parts(singer_id=$1)\n```',
}
XML = {
    "Semantic Kernel": '<plan><function.find_singer name="Ada" setContextVariable="WHO" />'
    '<function.get_parts singer_id="$WHO" /></plan>',
    "elements": '<plan>\n  <step id="1" tool="find_singer">\n    <arg name="name">Ada</arg>\n  </step>\n'
    '  <step id="2" tool="get_parts">\n    <arg name="singer_id">$1.singer_id</arg>\n  </step>\n</plan>',
    "elements only": "<steps><step><id>s1</id><tool>find_singer</tool><args><name>Ada</name></args></step>"
    '<step><id>s2</id><tool>get_parts</tool><args>{"singer_id": "{{s1.singer_id}}"}</args></step></steps>',
    "calls in elements": '<plan><step id="1">find_singer("Ada")</step>'
    '<step id="2">get_parts(singer_id=$1)</step></plan>',
}
PLANS = {
    **OBJECTS,
    **{f"{name}, as text": json.dumps(plan, ensure_ascii=False) for name, plan in OBJECTS.items()},
    **LINES,
    **XML,
    "amid prose": f"Here it is.\n```json\n{json.dumps(OBJECTS['HuggingGPT'], indent=2)}\n```\nThat is all.",
    "in a message": {"role": "assistant", "content": json.dumps(OBJECTS["TaskBench"])},
    "lines in a message": {"role": "assistant", "content": LINES["ReWOO"]},
}


def miswired(seed):
    """A chain of the studio's tools, in which some references are miscounted, blank or only described."""
    rng, calls = random.Random(seed), [("clean_audio", "take.wav")]
    names = ["clean_audio"] * rng.randrange(2) + ["transcribe"] + ["shorten"] * rng.randrange(3) + ["draw_poster"]
    for place, name in enumerate(names):
        wrong = [f"<node-{place + 1}>", f"<node-{max(place - 1, 0)}>", "", "<output>", f"output of step {place + 1}"]
        calls.append((name, rng.choice([f"<node-{place}>", *wrong])))
    return nodes(*calls, links=[(one[0], other[0]) for one, other in pairwise(calls) if rng.random() < 0.5])
