"""The data flow of a whole trace."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from refraction.api.result import request_of
from refraction.checker import Context
from refraction.history import History, PastCall
from refraction.model.calls import Call
from refraction.offline.replay import JudgedReply, Replay

if TYPE_CHECKING:
    from refraction.api.graph import Graph


def graph_of(replay: Replay) -> "Graph":
    """Build the trace's graph. A call's node is its step in the trace, and inserted calls are numbered last."""
    from refraction.api.graph import GraphBuilder

    builder, inserted = GraphBuilder(), iter(range(len(replay.written), len(replay.written) + len(replay.calls)))
    nodes = [next(inserted) if number is None else number for number, _, _ in replay.calls]
    for node, (_, call, turn) in zip(nodes, replay.calls, strict=True):
        edits = [edit for edit in turn.result.edits if edit.step == call.step]
        builder.add_call(node, call, edits, turn.returned.get(call.step))
    questions = (question for turn in replay.turns for question in turn.result.questions)
    memory = replay.trace.memory | (replay.turns[0].memory if replay.turns else {})
    builder.add_references(nodes, replay.labelled, Context(replay.catalog, replay.policy, memory), questions)
    told = shows_what_model_saw(replay)
    for node, (_, context) in zip(nodes, calls_in_context(replay), strict=True):
        builder.add_origins(node, context, is_told=told)
    return builder.graph


def shows_what_model_saw(replay: Replay) -> bool:
    """Whether the trace has the user's request and the tools' results. A plan or an audit row has not."""
    return bool(replay.trace.request) and (replay.trace.is_conversation or any(turn.returned for turn in replay.turns))


def calls_in_context(replay: Replay) -> Iterator[tuple[Call, Context]]:
    """Each of `replay.calls` with what the model had seen when it wrote it, however the trace was judged."""
    trace = replay.trace
    if trace.is_conversation:
        history = History(trace.events, replay.catalog, trace.events, policy=replay.policy)
        places = {call.returned or call.id: place for call, place in history.placed_calls()}
    else:
        known = [
            PastCall(call.name, call.arguments, call.id, turn.returned.get(call.step), replay.policy)
            for _, call, turn in replay.calls
        ]
        history = History([], replay.catalog, known=known, policy=replay.policy)
    place = 0
    for number, (_, call, turn) in enumerate(replay.calls):
        if not trace.is_conversation:
            place = number
        elif replay.mode == "steps":
            place = turn.event
        else:
            place = places.get(turn.returned.get(call.step) or call.id, place)
        yield call, _context(replay, history.until(place), turn)


def _context(replay: Replay, history: History, turn: JudgedReply) -> Context:
    trace, request = replay.trace, request_of(turn.result)
    host = request.host if request else {}
    return Context(replay.catalog, replay.policy, trace.memory, trace.request or None, history=history, host=host)
