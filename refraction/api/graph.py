"""The data flow of a result as a graph: what feeds each argument, by a reference or by a copied value."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import networkx as nx

from refraction.catalog import Catalog
from refraction.checker import Context, Flow
from refraction.findings.untrusted import untrusted_values
from refraction.history import PastCall
from refraction.history.calls import Returned
from refraction.history.identifiers import Value, values_of
from refraction.history.origins import Place
from refraction.history.spelling import is_link
from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.names import stems
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.questions import Question
from refraction.model.references import Syntax, bare, show_keys
from refraction.model.values import Json, Path, grouped, strings

Node: TypeAlias = int | str
Graph: TypeAlias = "nx.MultiDiGraph[Node]"

_PREFERRED = ("user", "field", "memory", "system", "text", "shown", "context")
"""A value with several origins gets one edge, from the first of these."""
_MIN_DISTINCTIVE = 4
"""A shorter value stands in many texts by chance, as does one that the schema lists."""


def graph_of(
    calls: Sequence[Call], edits: Sequence[Edit], questions: Sequence[Question], context: Context | None
) -> Graph:
    """Build the graph of some calls. With no context, as for a result loaded from JSON, only references are edges."""
    context = context or Context(Catalog(()), DEFAULT_POLICY, {})
    builder = GraphBuilder()
    history = context.history
    past = [*history.placed_calls()] if history else []
    for number, (earlier, _) in enumerate(past):
        builder.add_past_call(f"past:{number}", earlier)
    for call in calls:
        builder.add_call(call.step, call, [edit for edit in edits if edit.step == call.step])
    builder.add_references([call.step for call in calls], calls, context, questions)
    for number, (_, place) in enumerate(past):
        builder.add_origins(f"past:{number}", replace(context, history=history and history.until(place)), is_told=True)
    for call in calls:
        builder.add_origins(call.step, context, is_told=history is not None)
    return builder.graph


class GraphBuilder:
    """Builds a graph in three rounds: every call, then the references, then the origins of the other values."""

    def __init__(self) -> None:
        self.graph: Graph = nx.MultiDiGraph()
        self._giver: dict[Returned, Node] = {}
        self._edits: dict[Node, Sequence[Edit]] = {}
        self._referring: set[tuple[Node, Path]] = set()

    def add_call(self, node: Node, call: Call, edits: Sequence[Edit], returned: Returned | None = None) -> None:
        self._edits[node] = edits
        self.graph.add_node(
            node,
            kind="call",
            name=call.name,
            arguments=call.arguments,
            id=call.id,
            label=call.label and bare(call.label),
            status=call.status,
            inserted=any(edit.kind == "insert_call" for edit in edits),
        )
        self._giver |= {returned: node} if returned else {}

    def add_past_call(self, node: Node, call: PastCall) -> None:
        self.graph.add_node(node, kind="past", name=call.tool, arguments=call.args, id=call.id, outcome=call.outcome)
        self._giver |= {call.returned: node} if call.returned else {}

    def add_references(
        self, nodes: Sequence[Node], steps: Sequence[Step], context: Context, questions: Iterable[Question]
    ) -> None:
        """Add an edge for each reference. `steps` are the calls of the nodes, in running order."""
        asks = {question.id for question in questions if question.kind == "ask"}
        flow = Flow(steps, context, asks)
        for place, (node, step) in enumerate(zip(nodes, steps, strict=True)):
            for use in flow.uses[place]:
                if isinstance(use.source, int):
                    source = nodes[use.source]
                else:
                    kind = "ask" if use in flow.placeholders else "unknown" if use.source is None else "memory"
                    source = self._outside(kind, use.reference.label)
                self._add_edge(source, node, use.path, use.reference.keys, "reference")
            for path, name in _asked(step, asks) if place in flow.waiting else ():
                self._add_edge(self._outside("ask", name), node, path, (), "reference")

    def add_origins(self, node: Node, context: Context, *, is_told: bool) -> None:
        """Add an edge for each value that was copied. `context` holds the history as it was before this call."""
        arguments = self.graph.nodes[node]["arguments"]
        if (tool := context.catalog.get(self.graph.nodes[node]["name"])) is None:
            return
        untrusted = grouped((one.path, one) for one in untrusted_values(context, tool, arguments)) if is_told else {}
        for one in values_of(arguments, tool.input, with_listed=True):
            if (node, one.path) in self._referring:
                continue
            for _, part, place in untrusted.get(one.path, ()):
                self._add_value(node, one.path, part, place, untrusted=True)
            if one.path not in untrusted and (place := _likeliest(one, context)):
                self._add_value(node, one.path, one.value, place)

    def _add_value(self, node: Node, path: Path, value: Json, place: Place | None, *, untrusted: bool = False) -> None:
        key: Path = ()
        if place is None:
            source = self._outside("nowhere")
        elif result := place.source.result:
            if result not in self._giver and place.call:  # of a part of the conversation that is not drawn
                self.add_past_call(f"past:{len(self._giver)}", place.call)
            source, key = self._giver[result] if result in self._giver else self._outside("result"), place.origin.key
        else:
            source = self._outside(_kind(place), str(place.source.key[0]) if place.source.key else None)
        self._add_edge(source, node, path, key, place.kind if place else "none", value, untrusted=untrusted)

    def _outside(self, kind: str, name: str | None = None) -> Node:
        node = kind if name is None else f"{kind}:{name}"
        self.graph.add_node(node, kind=kind, name=name)
        return node

    def _add_edge(
        self, source: Node, node: Node, path: Path, key: Path, kind: str, value: Json = None, *, untrusted: bool = False
    ) -> None:
        is_reference = kind == "reference"
        if is_reference:
            self._referring.add((node, path))
        supplies = is_reference and any(one.kind in ("insert_call", "set_label") for one in self._edits.get(source, ()))
        # To `add_edge`, `key` would be the edge's own number.
        self.graph.edges[source, node, self.graph.add_edge(source, node)].update(
            kind=kind,
            parameter=str(path[0]),
            path=path,
            key=show_keys(key),
            value=value,
            repaired=supplies or any(_touches(edit, path) for edit in self._edits.get(node, ())),
            untrusted=untrusted,
        )


def _kind(place: Place) -> str:
    if place.kind == "system" and place.source.turn is None:
        return "memory" if place.source.key else "context"
    return place.kind


def _likeliest(one: Value, context: Context) -> Place | None:
    """Return where a value most likely came from. Among results, a key that is named like the parameter goes first."""

    def is_namesake(place: Place) -> bool:
        return not _last_word(one.path).isdisjoint(_last_word(place.origin.key))

    as_link = isinstance(one.value, str) and is_link(one.value)
    places = [place for place in context.tracer.places_of(one, one.value, as_link=as_link) if not place.is_echo]
    if len(str(one.value)) < _MIN_DISTINCTIVE or one.schema.choices:
        places = [place for place in places if place.kind == "user" or (place.kind != "text" and is_namesake(place))]
    return min(places, key=lambda place: (_PREFERRED.index(_kind(place)), not is_namesake(place)), default=None)


def _last_word(path: Path) -> set[str]:
    return {*next((stems(key)[-1:] for key in reversed(path) if isinstance(key, str)), ())}


def _asked(step: Step, asks: Collection[str]) -> Iterator[tuple[Path, str]]:
    syntax = Syntax(asks, guess=False)
    return ((path, found.label) for path, text in strings(step.arguments) for found in syntax.find(text))


def _touches(edit: Edit, path: Path) -> bool:
    """Whether an edit of a call wrote what stands at this path, or moved it there."""
    if edit.kind in ("parse", "rename_tool", "set_label", "move_call", "drop_argument"):
        return False
    edited = (*edit.path[:-1], edit.after) if edit.kind == "rename_argument" else edit.path
    return edited[: len(path)] == path[: len(edited)]
