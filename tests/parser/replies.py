"""Ways to write, wrap and damage a call, and replies that hold none."""

import json
import re

import yaml

from tests.core.world import TEXT, WHOLE, record, tool

TOOLS = [
    tool("book_ferry", record(["port"], port=TEXT, seats=WHOLE, cabin={"type": "boolean"})),
    tool("sendLetter", record(["address", "body"], address=TEXT, body=TEXT, labels={"type": "array", "items": TEXT})),
    tool("search", record(["query"], query=TEXT, limit=WHOLE)),
    tool("list_ports", record()),
]
CALLS = [
    ("book_ferry", {"port": "Visby"}),
    ("book_ferry", {"port": "Saint Malo", "seats": 12, "cabin": True}),
    ("sendLetter", {"address": "4 Mill Lane", "body": "We land at six. Bring the car.", "labels": ["air", "urgent"]}),
    ("search", {"query": "night ferries", "limit": 3}),
    ("list_ports", {}),
]


def _each(template, arguments, separator=""):
    texts = ((key, value if isinstance(value, str) else json.dumps(value)) for key, value in arguments.items())
    return separator.join(template.format(key, text) for key, text in texts)


def _keywords(arguments, template="{}={}", separator=", "):
    return separator.join(template.format(key, json.dumps(value)) for key, value in arguments.items())


def native_syntaxes(name, arguments):
    """As each family's chat template writes it."""
    body, python = json.dumps(arguments), f"{name}({_keywords(arguments)})"
    call = json.dumps({"name": name, "arguments": arguments})
    cohere = json.dumps([{"tool_call_id": "0", "tool_name": name, "parameters": arguments}])
    named = _each('<parameter name="{}">{}</parameter>', arguments)
    invoke = f'<invoke name="{name}">{named}</invoke>'
    gemma = _keywords(arguments, "{}:{}", ",").replace('"', "QUOTE")
    items = {
        key: "".join(f"<item>{one}</item>" for one in v) if isinstance(v, list) else v for key, v in arguments.items()
    }
    minimax = f'<tool_call><invoke name="{name}">{_each("<{0}>{1}</{0}>", items)}</invoke></tool_call>'
    qwen = _each("<parameter={}>\n{}\n</parameter>\n", arguments)

    def deepseek(inner):
        tokens = f"<|tool calls begin|><|tool call begin|>{inner}<|tool call end|><|tool calls end|>"
        return re.sub(r"<\|.*?\|>", lambda token: token[0].replace("|", "\uff5c").replace(" ", "\u2581"), tokens)

    return {
        "Hermes": f"<tool_call>{call}</tool_call>",
        "Qwen3-Coder": f"<tool_call>\n<function={name}>\n{qwen}</function>\n</tool_call>",
        "Seed-OSS": f"<seed:tool_call><function={name}>{qwen}</function></seed:tool_call>",
        "Doubao": f'<seed:tool_call><function name="{name}">{named}</function></seed:tool_call>',
        "GLM": f"<tool_call>{name}{_each('<arg_key>{}</arg_key><arg_value>{}</arg_value>', arguments)}</tool_call>",
        "Kimi": f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{body}"
        "<|tool_call_end|><|tool_calls_section_end|>",
        "DeepSeek V3": deepseek(f"function<|tool sep|>{name}\n```json\n{body}\n```"),
        "DeepSeek V3.1": deepseek(f"{name}<|tool sep|>{body}"),
        "DeepSeek V4": re.sub("</?", "\\g<0>\uff5cDSML\uff5c", f"<tool_calls>{invoke}</tool_calls>"),
        "MiniMax M2": f"<minimax:tool_call>{invoke}</minimax:tool_call>",
        "MiniMax M3": minimax.replace("<", "]<]minimax[>[<"),
        "Claude": invoke,
        "Gemma": f"<|tool_call>call:{name}{{{gemma}}}<tool_call|>".replace("QUOTE", '<|"|>'),
        "FunctionGemma": f"<start_function_call>call:{name}{{{gemma}}}<end_function_call>".replace("QUOTE", "<escape>"),
        "Gemini": f"```tool_code\nprint(default_api.{python})\n```",
        "Granite": f"<|tool_call|>[{call}]",
        "Mistral, older": f"[TOOL_CALLS][{call}]",
        "Mistral": f"[TOOL_CALLS]{name}[ARGS]{body}",
        "Harmony": f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{body}<|call|>",
        "Llama 3": "<|python_tag|>" + json.dumps({"name": name, "parameters": arguments}),
        "Llama 4": f"<|python_start|>[{python}]<|python_end|>",
        "LFM": f"<|tool_call_start|>[{python}]<|tool_call_end|>",
        "Cohere": f"<|START_ACTION|>{cohere}<|END_ACTION|>",
        "Command R": f"Action: ```json\n{cohere}\n```",
        "ReAct": f"Action: {name}\nAction Input: {body}",
        "Python": python,
        "JSON": call,
    }


def made_up_syntaxes(name, arguments):
    body = json.dumps(arguments)
    return [
        json.dumps({"invoke": name, "with": arguments}),
        json.dumps({"next": {"step": {"op": name, "args": body}}}),
        json.dumps({"payload": arguments, "command": name}),
        json.dumps({"tool": {"name": name}, "input": arguments}),
        json.dumps({"content": json.dumps({"name": name, "arguments": arguments})}),
        yaml.safe_dump({"tool": name, "arguments": arguments}, sort_keys=False),
        yaml.safe_dump({"tool_calls": [{"name": name, "args": arguments}]}),
        f"```yaml\n{yaml.safe_dump({'call': name} | arguments, sort_keys=False)}```",
        f"<<use {name}>> {body} <<end>>",
        f"[Calling tool: {name} with args {body}]",
        f"I will use the {name} tool with these arguments:\n\n```json\n{body}\n```",
        f"@call {name} {_keywords(arguments, separator=' ')};",
        f"run: {name} {_keywords(arguments, '--{} {}', ' ')}",
        f'[[tool]]\nname = "{name}"\n{_keywords(arguments, "{} = {}", chr(10))}',
        f'<call fn="{name}">{_each("<{0}>{1}</{0}>", arguments)}</call>',
        f"Then call {name}({_keywords(arguments)})",
        f"var2: {name}({_keywords(arguments)})",
    ]


def wrapped(text, rng):
    return rng.choice(
        [
            text,
            f"One moment.\n\n{text}",
            f"Sure thing. {text}",
            f"{text}\n\nI will tell you as soon as that is through.",
            f"\x1b[1;32m{text}\x1b[0m",
            f"<think>\nThat should do.\n{text}\n</think>",
            f"{text}\n</think>",
            f"<reply>{text}</reply>",
            f"> {text}",
            f"**{text}**",
            json.dumps(text),
            text.replace("\n", "\r\n"),
        ]
    )


def damaged(text, name, rng):
    """One slip in its syntax, or in the tool's name."""
    marks = [match.span() for match in re.finditer(r"""\]<\]minimax\[>\[|[][(){}<>"',:=|]""", text)] or [(0, 0)]
    start, end = rng.choice(marks)
    return rng.choice(
        [
            text,
            text[:start] + text[end:],
            text[:end] + text[start:],
            text.replace(text[start:end], " ") if end else text,
            text.replace('"', "'"),
            re.sub(r"<[|\uff5c][^<>=]*>", " ", text),
            text.replace("\uff5c", rng.choice(["|", "\u2016", "\uff5c\uff5c"])),
            text.replace(name, name + name[-1]) if not name.isalpha() or not name.islower() else text,
        ]
    )


def delivered(text, rng):
    """The text in one of the places of a reply where a server may leave it."""
    message = {"role": "assistant", "content": text}
    return rng.choice(
        [
            text,
            message,
            {"choices": [{"finish_reason": "stop", "message": message}]},
            {"choices": [{"finish_reason": "stop", "text": text}]},
            {"role": "assistant", "content": "", "reasoning_content": text},
            {"role": "assistant", "content": [{"type": "text", "text": text}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": text, "signature": "c2ln"}]},
            {
                "object": "response",
                "output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}],
            },
            {"candidates": [{"content": {"role": "model", "parts": [{"text": text, "thought": rng.random() < 0.5}]}}]},
            {"role": "assistant", "content": {"value": text}},
        ]
    )


WITHOUT_CALLS = [
    "I can do that with book_ferry once you tell me the port.",
    "I have book_ferry, sendLetter and search. Which do you need?",
    "My tools:\n- book_ferry\n- list_ports",
    "| Tool | Does |\n|---|---|\n| book_ferry | Books |\n| list_ports | Lists |",
    "book_ferry needs:\n- port: where you sail from\n- seats: how many are travelling",
    "**book_ferry**\n- `port` (string): the harbour\n- `seats` (integer): the number of seats",
    "book_ferry:\n  port: string\n  seats: integer",
    "The signature is book_ferry(port: str, seats: int = 1).",
    '{"book_ferry": {"port": {"type": "string"}, "seats": {"type": "integer"}}}',
    'I called book_ferry with port="Visby", and you have two seats.',
    'I used `search` with query: "ferries" and nothing came up.',
    'book_ferry answered: {"port": "Visby", "reference": "F-12", "price": 80}',
    'Here is what book_ferry gave:\n```json\n{"port": "Visby", "status": "booked", "deck": 4}\n```',
    "Booked through book_ferry.\n\nPort: Visby\nSeats: 2\nPrice: 80",
    '{"best_tool": "list_ports", "confidence": 0.9}',
    '{"tools": ["book_ferry", "list_ports"]}',
    '{"category": "search", "query": "night ferries"}',
    '{"source": "book_ferry", "data": {"port": "Visby", "price": 80}}',
    '{"port": "Visby", "seats": 2}',
    "port: Visby\nseats: 2",
    "Your search found nothing.\nQuery: night ferries\nLimit: 3",
    "Try a broader search",
    "Use `pattern.search()` for that.",
    "search",
    '```js\nconst url = "/search?query=ferry&limit=3";\n```',
    "```sh\napt search --limit 3\n```",
    "Open https://example.org/search?query=ferry to see them.",
    "```python\ndef book_ferry(port='Visby', seats=1):\n    return port\n```",
    "Use `plot_route(colour='red')` to draw the line in another colour.",
    '<form action="search"><input name="q"></form>',
    "Mistral writes `[TOOL_CALLS]` before a name such as book_ferry.",
    "The last tool that I tried was list_ports.",
    "Pour r\u00e9server, j'utilise book_ferry : dites-moi le port.",
]
