"""What a conversation adds to a check, as a ratio to `json.dumps` of the same messages.

usage: history.py
"""

import json
import random
import statistics
import time
from functools import partial

from refraction import Catalog, Policy, refract

SIZES = (20, 200, 2000)
ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
CATALOG = Catalog.load([{"name": name, "parameters": ORDER} for name in ("get_order", "cancel_order", "log_in")])
RULES = Policy(
    records={"order": {"lookup": "get_order", "key": "order_id", "updated_by": ["cancel_order"]}},
    rules=[{"tools": ["cancel_order"], "given": {"order": "args.order_id"}, "require": "order.status == 'pending'"}],
)
ORDERING = Policy(ordering=[("get_order", "cancel_order")])
ONCE = "!calls.exists(c, c.tool == 'cancel_order' && !c.failed && c.args.order_id == args.order_id)"
OVER_CALLS = Policy(rules=[{"tools": ["cancel_order"], "require": ONCE}])


def reply(name, order, number=0):
    function = {"name": name, "arguments": json.dumps({"order_id": order})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def conversation(size):
    """Rounds of a request, a look-up, its result of 600 bytes and an answer. Also the orders in it."""
    rng, messages, orders = random.Random(0), [], []
    for number in range(size // 4):
        orders.append(order := f"#W{rng.randrange(10**6, 10**7)}")
        items = [
            {"item_id": str(rng.randrange(10**9)), "name": "Desk lamp", "price": 31.5, "options": {"colour": "grey"}}
            for _ in range(6)
        ]
        result = json.dumps({"order_id": order, "status": "pending", "items": items})
        messages += [
            {"role": "user", "content": f"Could you tell me where my order {order} is? I placed it last week."},
            reply("get_order", order, number),
            {"role": "tool", "tool_call_id": f"call_{number}", "content": result},
            {"role": "assistant", "content": "It is still pending, and holds six desk lamps. Can I do anything else?"},
        ]
    return messages, orders


def as_anthropic(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"].values()
        use = {"type": "tool_use", "id": call["id"], "name": name, "input": json.loads(arguments)}
        return {"role": "assistant", "content": [use]}
    return {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}


def as_responses(message):
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    for call in message.get("tool_calls", ()):
        return {"type": "function_call", "call_id": call["id"], **call["function"]}
    return {"type": "message", **message}


def cases(messages, orders):
    latest = reply("cancel_order", orders[-1])
    return {
        "An id from the last result": ("valid", latest, messages, Policy()),
        "The same in Anthropic's form": ("valid", latest, [*map(as_anthropic, messages)], Policy()),
        "The same in the form of Responses": ("valid", latest, [*map(as_responses, messages)], Policy()),
        "An id from the first message": ("valid", reply("cancel_order", orders[0]), messages, Policy()),
        "With an ordering rule": ("valid", latest, messages, ORDERING),
        "With a rule on a record": ("valid", latest, messages, RULES),
        "With a rule over `calls`": ("valid", latest, messages, OVER_CALLS),
        "A made-up id, with the nearest one": ("rejected", reply("cancel_order", "#W0481516"), messages, Policy()),
    }


def ratio(check, yardstick, rounds):
    """The two take turns, so that a busy machine slows both."""
    times = {check: [], yardstick: []}
    for _ in range(rounds):
        for work, taken in times.items():
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return statistics.median(times[check]) / statistics.median(times[yardstick])


def table(sizes=SIZES, work=40_000):
    rows = {}
    for size in sizes:
        for name, (status, written, messages, policy) in cases(*conversation(size)).items():
            check = partial(refract, written, CATALOG, messages=messages, policy=policy)
            assert check().status == status, name
            rows.setdefault(name, []).append(ratio(check, partial(json.dumps, messages), max(work // size, 3)))
    lines = [f"| Messages | {' | '.join(f'{size:,}' for size in sizes)} |", "|---|" + "--:|" * len(sizes)]
    return "\n".join(lines + [f"| {name} | {' | '.join(f'{one:.1f}' for one in row)} |" for name, row in rows.items()])


if __name__ == "__main__":
    print(table())
