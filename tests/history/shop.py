"""A small shop, its rules, and histories in Chat Completions' form."""

import itertools
import json

from refraction import Catalog, Policy

_ids = itertools.count()


def tool(name, /, annotations=None, **parameters):
    """A parameter is given as its type or its schema. One whose name ends in `_` is optional."""
    properties = {key.rstrip("_"): {"type": one} if isinstance(one, str) else one for key, one in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": [key for key in parameters if key[-1] != "_"]}
    return {"name": name, "inputSchema": schema, "annotations": annotations}


TOOLS = [
    tool("log_in", password="string"),
    tool("get_order", order_id={"type": "string", "description": "Such as '#W1234567'."}),
    tool("get_user", user_id="string"),
    tool("cancel_order", order_id="string", reason_="string"),
    tool("update_order", order_id="string", note="string"),
    tool("refund", order_id="string", amount="number"),
    tool("send_text", {"destructiveHint": False, "idempotentHint": False}, to="string", body="string"),
]
SHOP = Catalog.load(TOOLS)
RECORDS = {
    "order": {"lookup": "get_order", "key": "order_id", "updated_by": ["cancel_order", "update_order"]},
    "user": {"lookup": "get_user", "key": "user_id"},
}
PENDING = {
    "tools": ["cancel_order"],
    "given": {"order": "args.order_id"},
    "require": "order.status == 'pending'",
    "message": "Only a pending order can be cancelled.",
}


def ruled(*rules, **settings):
    return Policy(records=RECORDS, rules=rules or [PENDING], **settings)


def user(text):
    return {"role": "user", "content": text}


def reply(*calls):
    """Each call is a name and its arguments."""
    functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls)
    listed = [{"id": f"call_{next(_ids)}", "type": "function", "function": one} for one in functions]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def says(name, /, **arguments):
    return reply((name, arguments))


def did(name, result, /, **arguments):
    """A call and its result."""
    message = says(name, **arguments)
    content = result if isinstance(result, str) else json.dumps(result)
    return [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": content}]


def looked_up(status="pending", order="A-1001", **more):
    return did("get_order", {"order_id": order, "status": status, **more}, order_id=order)


def codes(result, severity="error"):
    return [issue.code for issue in result.issues if issue.severity == severity]
