"""A user may `pay` 500 in a day, and a conversation may `tip` 500."""

import itertools
import json

import sqlalchemy as sql
import yaml

from refraction import Policy
from refraction.runtime import Guard

CAP = 500
_PAYMENT = {
    "type": "object",
    "properties": {"amount": {"type": "number"}, "note": {"type": "string"}},
    "required": ["amount"],
}
TOOLS = [
    *({"name": name, "parameters": _PAYMENT} for name in ("pay", "tip")),
    {"name": "get_balance", "parameters": {"type": "object", "properties": {}}},
]
REFUSAL = "Error: HTTP 422 invalid account"
OVER = "That is over the limit."
SUMMARY = {"role": "user", "content": "Summary of the conversation so far: some bills were paid."}
HELLO = {"role": "user", "content": "Settle my bills."}


def cap_on(name, cap=CAP, amount="{}.args.amount", **more):
    total = f"sum(calls.filter(c, c.tool == '{name}' && !c.failed).map(c, {amount.format('c')}))"
    return {"tools": [name], "require": f"{total} + args.amount <= {cap}", "message": OVER, **more}


POLICY_TEXT = yaml.safe_dump({"rules": [cap_on("pay", per="context.user", within="24h"), cap_on("tip")]})
POLICY = Policy(**yaml.safe_load(POLICY_TEXT))
_NUMBERS = itertools.count()


def new_id():
    return f"call_{next(_NUMBERS)}"


def guard_at(url, policy=POLICY, **options):
    return Guard(TOOLS, policy=policy, ledger=url, **options)


def reply(amount, name="pay", call_id=None, **more):
    function = {"name": name, "arguments": json.dumps({"amount": amount, **more})}
    call = {"id": call_id or new_id(), "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(said, text):
    return {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": text}


def allowed(guard, amount, user="ann", name="pay", call_id=None, **options):
    """The call, or None if it is blocked."""
    decision = guard.check(reply(amount, name, call_id), context={"user": user}, **options)
    assert decision.fault is None
    return next(iter(decision.allowed), None)


def has_left(url, amount, user="ann", **options):
    """Whether a new process could pay exactly so much more. It uses that up."""
    guard = guard_at(url)
    return not allowed(guard, amount + 1, user, **options) and bool(allowed(guard, amount, user, **options))


def run_sql(url, statement):
    engine = sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
    with engine.begin() as connection:
        done = connection.execute(sql.text(statement))
        return done.all() if done.returns_rows else None


def rows(url):
    return run_sql(url, "SELECT * FROM refraction_calls WHERE tool != '' ORDER BY number")


def age(url, hours):
    """As if so much time had passed."""
    seconds = hours * 3600
    earlier = ", ".join(f"{name} = {name} - {seconds}" for name in ("started", "time", "expires"))
    run_sql(url, f"UPDATE refraction_calls SET {earlier}")
    run_sql(url, f"UPDATE refraction_ledger SET created = created - {seconds}")
