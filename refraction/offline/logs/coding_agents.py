"""Judging a transcript as the hook would have judged its calls."""

from collections.abc import Iterator

from refraction.catalog import Catalog
from refraction.history.calls import PastCall
from refraction.history.history import Event
from refraction.messages.conversations import Reply
from refraction.messages.events import Text, ToolCall
from refraction.messages.fields import with_field
from refraction.model.policy import Policy
from refraction.model.values import Json
from refraction.offline.logs.traces import Trace
from refraction.serving.hook import agents
from refraction.serving.hook.tools import MCP_PREFIX, context_of


def adapt(trace: Trace, given: Catalog, policy: Policy) -> None:
    """Gives an MCP tool's calls the name that the catalog has for it, which is without its server's.

    If a rule reads the files that a call names, each call also becomes a reply of its own, to have its own context.
    """
    reads_files = any("files" in rule.words for rule in policy.rules)
    events: list[Event] = []
    counted = 0
    for place, event in enumerate(trace.events):
        if type(event) is Reply:
            reply = _renamed(event, given)
            events += _one_by_one(reply) if reads_files else [reply]
        else:
            events.append(event)
        counted = len(events) if place < trace.counted else counted
    trace.events, trace.counted = events, counted


def context_for(reply: Reply, policy: Policy, known: dict[str, Json]) -> dict[str, Json]:
    """What the hook adds to the `known` context. Where the working folder is not known, no file can be placed."""
    call = next((one for one in reply.events if type(one) is ToolCall), None)
    if call is None or known.get("agent") not in agents.AGENTS or not (cwd := known.get("cwd") or known.get("project")):
        return known
    fields = {"cwd": cwd, "tool_name": call.name, "tool_input": PastCall(call.name, call.arguments).written}
    return context_of(agents.Event(agents.AGENTS[known["agent"]], fields), policy, {"project": cwd} | known)


def _renamed(reply: Reply, given: Catalog) -> Reply:
    parts = reply.parts
    for call in reply.events:
        if type(call) is not ToolCall or not isinstance(call.name, str) or call.name in given:
            continue
        if (bare := MCP_PREFIX.sub("", call.name, 1)) in given:
            parts = with_field(parts, (*call.path, *call.form.name), bare)
    return reply if parts is reply.parts else _at(reply.time, parts)


def _one_by_one(reply: Reply) -> Iterator[Reply]:
    calls = [one.node for one in reply.events if type(one) is ToolCall]
    if len(calls) < 2:
        yield reply
        return
    said = [{"role": "assistant", "content": one.text} for one in reply.events if type(one) is Text]
    for place, call in enumerate(calls):
        yield _at(reply.time, [*(() if place else said), call])


def _at(time: float | None, parts: list[Json]) -> Reply:
    reply = Reply(parts)
    reply.time = time
    return reply
