"""The two commonest inputs, read directly when nothing in them needs a second look.

Each reader gives what the general one would, or None to leave the input to it.
"""

from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.messages.events import Ending, Event, Form, Stop, ToolCall
from refraction.messages.fields import field_at
from refraction.messages.parts import USUAL_ARGUMENT_KEYS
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
_BESIDE_ARGUMENTS = frozenset({"type", "id", "call_id", "status", "index"})
_PARALLEL_CALL = ToolCall(None, USUAL_FORM, (), None, None, None, is_parallel=True)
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
    """A reply that is nothing but sound calls in the usual form, or one such call in another provider's."""
    calls, places, room = [], [], limits.input_bytes
    for event in events:
        if type(event) is Stop and event.ending in (Ending.FINISHED, Ending.CALLING):
            continue
        if type(event) is not ToolCall:
            return None
        if event.form is USUAL_FORM:
            if not event.id or type(event.arguments) is not str:
                return None
        elif not _is_lone_and_plain(event, events):
            return None
        if type(arguments := event.arguments) is str:
            room -= len(arguments) * (1 if arguments.isascii() else 4)
            if room < 0 or not arguments.startswith("{"):
                return None
            try:
                (arguments, *others), notes = read_values(arguments, limits.depth)
            except Fault:
                return None
            if notes or others:
                return None
        calls.append({"name": event.name, "arguments": arguments, "id": event.id})
        places.append(Place(event.path, event.form))
    if not calls or not (steps := _plain_steps(calls, catalog, Copier(limits), [])):
        return None
    origin = Origin(snapshot_of(source), tuple(places), catalog.index.declared_namespaces)
    return Parsed(steps, [], [], origin, are_parallel=True)


def _is_lone_and_plain(call: ToolCall, events: list[Event]) -> bool:
    """Whether it is a message's only call, and has nothing but its name, its arguments and its ids."""
    form, node = call.form, call.node
    if (
        call[6:] != _PARALLEL_CALL[6:]
        or not call.path
        or call.id == ""
        or sum(type(one) is ToolCall for one in events) > 1
    ):
        return False
    holder = field_at(node, form.name[:-1])
    if type(node) is not dict or type(holder) is not dict or "label" in node or form.arguments[:-1] != form.name[:-1]:
        return False
    return form.arguments[-1] in USUAL_ARGUMENT_KEYS and holder.keys() - _BESIDE_ARGUMENTS == {
        "name",
        form.arguments[-1],
    }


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
