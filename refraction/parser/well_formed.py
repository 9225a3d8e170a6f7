"""The two commonest inputs, read directly when nothing in them needs a second look.

Each reader gives what the general one would, or None to leave the input to it.
"""

from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.messages.events import Ending, Event, Form, Stop, ToolCall
from refraction.messages.replies import USUAL_FORM
from refraction.model.calls import Step, new_step
from refraction.model.policy import Limits
from refraction.parser.faults import Fault
from refraction.parser.origin import Origin, Place, snapshot_of
from refraction.parser.parsed import Parsed
from refraction.parser.plans.marks import may_refer
from refraction.parser.structured.entries import fragments
from refraction.parser.structured.names import may_hold_more
from refraction.parser.values.literals import read_values
from refraction.parser.values.plain import Copier

_PLAIN_KEYS = frozenset({"name", "arguments", "label", "id", "status", "step"})
_ALONE = (Place((), Form()),)


def read_plain_calls(source: Any, catalog: Catalog, limits: Limits) -> Parsed | None:
    """A `{name, arguments, label}` dict, or a list of them."""
    if type(items := [source] if type(source) is dict else source) is not list:
        return None
    copier = Copier(limits)
    copies: list[Any] = []
    if not (steps := _plain_steps(items, catalog, copier, copies)):
        return None
    # Flat arguments have been copied exactly, which is all that a snapshot would do.
    snapshot = snapshot_of(source) if not copier.is_flat else copies if items is source else copies[0]
    return Parsed(steps, (), (), Origin(snapshot, None if items is source else _ALONE))


def read_usual_calls(source: Any, events: list[Event], catalog: Catalog, limits: Limits) -> Parsed | None:
    """A reply that is nothing but calls which the reader of messages took on its fast path, each with sound JSON."""
    calls, places, room = [], [], limits.input_bytes
    for event in events:
        if type(event) is Stop and event.ending in (Ending.FINISHED, Ending.CALLING):
            continue
        if type(event) is not ToolCall or event.form is not USUAL_FORM or type(text := event.arguments) is not str:
            return None
        room -= len(text) * (1 if text.isascii() else 4)
        if room < 0 or not event.id or not text.startswith("{"):
            return None
        try:
            values, notes = read_values(text, limits.depth)
        except Fault:
            return None
        if notes or len(values) > 1:
            return None
        calls.append({"name": event.name, "arguments": values[0], "id": event.id})
        places.append(Place(event.path, USUAL_FORM))
    if not calls or not (steps := _plain_steps(calls, catalog, Copier(limits), [])):
        return None
    origin = Origin(snapshot_of(source), tuple(places), catalog.index.declared_namespaces)
    return Parsed(steps, [], [], origin, are_parallel=True)


def _plain_steps(calls: list[Any], catalog: Catalog, copier: Copier, copies: list[Any]) -> list[Step] | None:
    """From `{name, arguments, label}` dicts, each of which is added to `copies` with its step's arguments."""
    if len(calls) > copier.limits.steps:
        return None
    copy, tools, steps, call_id = copier.copy_object, catalog.index.by_exact_name, [], None
    for call in calls:
        if type(call) is not dict or not _PLAIN_KEYS.issuperset(call):
            return None
        name, arguments, label, call_id = call.get("name"), call.get("arguments"), call.get("label"), call.get("id")
        if not (
            type(name) is str
            and type(arguments) is dict
            and 0 < len(name) < 1000
            and name.isascii()
            and (name in tools or not may_hold_more(name))
            and "tool_uses" not in arguments
            and (label is None or (type(label) is str and label.isascii()))
            and (call_id is None or (type(call_id) is str and call_id.isascii()))
        ):
            return None
        try:
            arguments = copy(arguments)
        except Fault:
            return None
        steps.append(new_step({"name": name, "arguments": arguments, "label": label, "id": call_id}))
        copies.append({**call, "arguments": arguments})
    return None if len(steps) > 1 and (may_refer(steps) or (call_id and fragments(steps))) else steps
