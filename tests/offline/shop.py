"""A shop with laws of its own, and the logs of an agent that sometimes breaks them."""

import json
import random

from tests.core.world import TEXT, record

NUMBER, TEXTS = {"type": "number"}, {"type": "array", "items": TEXT}
TOOLS = [
    {"name": name, "description": "", "inputSchema": record(required, **properties)}
    for name, required, properties in [
        ("log_in", [], {}),
        ("get_order", ["order_id"], {"order_id": TEXT}),
        ("get_customer", ["customer_id"], {"customer_id": TEXT}),
        ("cancel_order", ["order_id"], {"order_id": TEXT, "reason": TEXT}),
        ("refund", ["order_id", "amount"], {"order_id": TEXT, "amount": NUMBER}),
        ("pay", ["order_id", "card"], {"order_id": TEXT, "card": TEXT}),
        ("return_items", ["order_id", "item_ids"], {"order_id": TEXT, "item_ids": TEXTS}),
        ("send_voucher", ["worth"], {"worth": NUMBER}),
        ("subscribe", [], {"plan": TEXT}),
    ]
]
POLICY = {
    "ordering": [["log_in", "subscribe"]],
    "records": {"order": {"lookup": "get_order", "key": "order_id", "updated_by": ["cancel_order"]}},
    "rules": [
        {
            "name": "pending",
            "tools": ["cancel_order"],
            "given": {"order": "args.order_id"},
            "require": "order.status == 'pending'",
            "message": "Only a pending order can be cancelled.",
        },
        {"tools": ["refund"], "require": "args.amount <= context.limit"},
        {"name": "idle", "tools": ["pay"], "require": "args.card != ''"},
    ],
}
UNANSWERED = object()


def talk(request, *calls):
    """Each call is a tool, its arguments and its result."""
    messages = [{"role": "user", "content": request}]
    for number, (tool, arguments, result) in enumerate(calls):
        call = {"id": f"c{number}", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        if result is not UNANSWERED:
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return messages


def looked_up(status, order_id="A1001", **more):
    return "get_order", {"order_id": order_id}, {"order_id": order_id, "status": status, **more}


def cancelled(result, order_id="A1001"):
    return "cancel_order", {"order_id": order_id}, result


def episodes(count, seed=0, *, is_lawless=False):
    """In a lawless shop, calls fail as often, but by chance."""
    rng = random.Random(seed)
    for number in range(count):
        order_id, customer_id = f"A{1000 + number}", f"C{rng.randrange(1000, 9999)}"
        cards, items = ([f"{kind}_{rng.randrange(1000, 9999)}" for _ in range(3)] for kind in ("card", "item"))
        order = {
            "order_id": order_id,
            "customer_id": customer_id,
            "status": rng.choice(["pending", "pending", "on hold", "shipped"]),
            "total": rng.randrange(2000, 9000) / 100,
            "items": [{"item_id": item, "colour": rng.choice(["red", "blue"])} for item in items[:2]],
        }
        customer = {"tier": rng.choice(["gold", "plain"]), "cards": {card: {} for card in cards[:2]}}
        is_in, amount, worth = rng.random() < 0.7, rng.randrange(500, 6000) / 100, rng.choice([5, 20, 45, 45, 80])
        card, item, plan = rng.choice(cards), rng.choice(items), rng.choice(["weekly", "monthly", "weekly", "daily"])
        key = {"order_id": order_id}
        writes = [
            ("refund", key | {"amount": amount}, amount <= order["total"], "too much"),
            ("pay", key | {"card": card}, card in cards[:2], f"{card} is unknown"),
            ("return_items", key | {"item_ids": [item]}, item in items[:2], "no such item"),
            ("send_voucher", {"worth": worth}, worth <= 50, "over the limit"),
            ("subscribe", {"plan": plan}, is_in and plan != "daily", "no such plan" if is_in else "not connected"),
            ("cancel_order", key, order["status"] != "shipped", "it is too late"),
        ]
        calls = [("log_in", {}, "Welcome.")] if is_in else []
        calls += [("get_order", key, order), ("get_customer", {"customer_id": customer_id}, customer)]
        for tool, arguments, is_lawful, error in writes:
            works = rng.random() < 0.75 if is_lawless else is_lawful
            done = order | {"status": "cancelled"} if tool == "cancel_order" else {"status": "ok"}
            calls.append((tool, arguments, done if works else f"Error: {error}"))
        yield talk(f"About {order_id}, with {card} and {item}.", *calls)
