"""The support agent: a plain loop over Chat Completions. For Refraction it only sends a few headers.

Usage: python agent.py URL CHATS [--log FILE]
Each line of CHATS is a customer's id and what they write. Each is a conversation of its own.
"""

import argparse
import json
import os
import urllib.request
import uuid
from pathlib import Path

from pydantic import TypeAdapter
from shop import TOOLS

FUNCTIONS = {tool.__name__: tool for tool in TOOLS}
SPECS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": TypeAdapter(tool).json_schema()},
    }
    for name, tool in FUNCTIONS.items()
]


def complete(url, messages, headers):
    body = json.dumps({"model": os.environ.get("MODEL", "scripted"), "messages": messages, "tools": SPECS}).encode()
    headers = headers | {"content-type": "application/json", "authorization": f"Bearer {os.environ.get('MODEL_KEY')}"}
    with urllib.request.urlopen(urllib.request.Request(f"{url}/v1/chat/completions", body, headers)) as response:
        return json.load(response)


def run(call):
    try:
        result = FUNCTIONS[call["name"]](**json.loads(call["arguments"]))
    except ValueError as error:
        return f"Error: {error}"
    return result if isinstance(result, str) else json.dumps(result)


def ask_a_manager(question):
    """In a real service this goes to a queue, and the conversation goes on when the answer comes."""
    print(f"  to a manager: {question['message']} [y/n]")
    verdict = "approved" if input().strip() == "y" else "refused"
    print(f"  {verdict}")
    return verdict


def chat(url, customer, text):
    messages, answers = [{"role": "user", "content": text}], {}
    # The customer's id comes from your login, and never from the conversation.
    whose = {"x-refraction-context": json.dumps({"customer": customer}), "x-refraction-conversation": str(uuid.uuid4())}
    while True:
        reply = complete(url, messages, whose | answers)
        messages.append(message := reply["choices"][0]["message"])
        for call in message.get("tool_calls") or []:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": run(call["function"])})
        if questions := reply.get("refraction_approvals"):
            verdicts = {question["id"]: ask_a_manager(question) for question in questions}
            answers = {
                f"x-refraction-{verdict}": ",".join(name for name in verdicts if verdicts[name] == verdict)
                for verdict in verdicts.values()
            }
            messages.append({"role": "user", "content": "A manager has answered. Send that call again."})
        elif not message.get("tool_calls"):
            return messages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("chats", type=Path)
    parser.add_argument("--log", type=Path)
    options, rows = parser.parse_args(), []
    for line in options.chats.read_text().splitlines():
        print(line)
        customer, text = line.split(": ", 1)
        messages = chat(options.url, customer, text)
        print(f"  {messages[-1]['content']}".replace("\n", "\n  "))
        rows.append(json.dumps({"context": {"customer": customer}, "messages": messages}) + "\n")
    if options.log:
        options.log.write_text("".join(rows))
