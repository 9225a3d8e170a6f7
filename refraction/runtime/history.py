"""A reply in a form that a provider takes back."""

import secrets
from collections.abc import Container, Sequence
from typing import Any

from refraction.api.request import Request
from refraction.history.calls import UNREADABLE
from refraction.messages.fields import field_at, fields_of, with_field
from refraction.messages.provider import fit_name, short_id
from refraction.model.calls import Call
from refraction.parser import Parsed


def presentable(request: Request, calls: Sequence[Call]) -> list[Call]:
    """Providers refuse a whole conversation for one call with an ill-formed name or arguments that are not JSON.

    Such a call is written as if it were repaired, but only so far that no tool would take it.
    """
    parsed = request.parsed
    unreadable = {issue.step: issue.found for issue in parsed.issues if issue.severity == "error"}
    reread = {step for step, _ in parsed.notes}
    shown = list(calls)
    for place, call in enumerate(calls):
        if call.runnable or call.id is None or call.step >= len(parsed.steps):
            continue
        origin, step = parsed.origin.place(call.step), parsed.steps[call.step]
        if origin.form is None or not origin.provider.checks_history:
            continue
        name = acceptable_name(step.name, request.catalog)
        is_unreadable = call.step in unreadable and not step.arguments
        if name != step.name or is_unreadable or call.step in reread:
            arguments = {UNREADABLE: unreadable[call.step] or ""} if is_unreadable else step.arguments
            shown[place] = call.model_copy(update={"name": name, "arguments": arguments, "status": "repaired"})
    return shown


def acceptable_name(name: str, tools: Container[str] = ()) -> str:
    """A name that the provider takes, and that is a tool's only if the written one was."""
    if name in tools:
        return name
    name = fit_name(name)
    return fit_name(f"_{name}") if name in tools else name


def distinct_ids(ids: Sequence[str | None]) -> list[str]:
    """Some local models give empty ids, or one id to several calls. Each call needs its own to be answered under."""
    chosen: dict[str, None] = {}
    for call_id in ids:
        chosen[call_id if call_id and call_id not in chosen else short_id(secrets.token_hex(8))] = None
    return list(chosen)


def with_distinct_ids(parsed: Parsed) -> Any:
    """A copy of the reply in which each call has an id of its own, or None if it needs no change."""
    if len({step.id for step in parsed.steps if step.id}) == len(parsed.steps):
        return None
    reply, ids = parsed.origin.source(), {}
    for place in map(parsed.origin.place, range(len(parsed.steps))):
        if place.form and place.form.id and place.provider.answers_by_id:
            path = (*place.path, *place.form.id)
            if not isinstance(call_id := fields_of(field_at(reply, path[:-1])).get(str(path[-1])), int):
                ids[path] = call_id if isinstance(call_id, str) else None
    changed = {
        path: new for (path, old), new in zip(ids.items(), distinct_ids([*ids.values()]), strict=True) if new != old
    }
    for path, call_id in changed.items():
        reply = with_field(reply, path, call_id)
    return reply if changed else None
