"""A data flow's graph as the text of a Mermaid or Graphviz diagram."""

import re
from typing import NamedTuple

from refraction.api.graph import Graph, Node
from refraction.model.values import Json, grouped, printable, show_path, show_value

_MAX_NAME, _MAX_VALUE, _MAX_LINES = 60, 44, 6
_TITLES = {
    "user": "user",
    "system": "instructions",
    "shown": "the model's earlier reply",
    "context": "catalog or context",
    "result": "a result with no call",
    "nowhere": "no visible source",
    "memory": "memory: {}",
    "ask": "ask({})",
    "unknown": "no such step: {}",
}
_COLOURS = {
    "plain": ("#667085", "#f5f6f8"),
    "valid": ("#1f8558", "#ecf7f1"),
    "repaired": ("#3b63d1", "#eef2fd"),
    "needs_input": ("#a86400", "#fdf4e6"),
    "rejected": ("#c43d3d", "#fcefef"),
}
"""Of a line, and of what it encloses."""
_INK = "#1b2230"
_SPECIAL_IN_MERMAID = re.compile(r"(?![^\W_]|[ ,=→]|(?<=[^\W_])[-_.](?=[^\W_])).")
"""These are written as entities, since Mermaid reads HTML and Markdown in a label."""
_MARKUP_IN_MERMAID = re.compile(r"\$(?=\$)|\\(?=n)|:(?=fa-)|[\ufb02\u00b6]")
"""Mermaid 11 finds formulas, line breaks, icons and its own marks even in entities. A space of no width parts them."""


class _Box(NamedTuple):
    id: str
    lines: list[str]
    tone: str
    is_call: bool


class _Arrow(NamedTuple):
    """The edges between two nodes that are marked alike."""

    source: str
    target: str
    lines: list[str]
    tone: str


def to_mermaid(graph: Graph) -> str:
    def label(lines: list[str]) -> str:
        lines = [_MARKUP_IN_MERMAID.sub("\\g<0>\u200b", line) for line in lines]
        return "<br>".join(_SPECIAL_IN_MERMAID.sub(lambda char: f"#{ord(char[0])};", line) for line in lines)

    boxes, arrows = _parts(graph)
    out = []
    for box in boxes:
        out.append(f'{box.id}["{label(box.lines)}"]' if box.is_call else f'{box.id}(["{label(box.lines)}"])')
    for arrow in arrows:
        line = {"plain": "-->", "rejected": "-.->"}.get(arrow.tone, "==>")
        out.append(f'{arrow.source} {line}|"{label(arrow.lines)}"| {arrow.target}')
    for tone, ids in grouped((box.tone, box.id) for box in boxes).items():
        out.append(f"classDef {tone} stroke:{_COLOURS[tone][0]},fill:{_COLOURS[tone][1]},color:{_INK}")
        out.append(f"class {','.join(ids)} {tone}")
    for tone, places in grouped((arrow.tone, str(place)) for place, arrow in enumerate(arrows)).items():
        if tone != "plain":
            out.append(f"linkStyle {','.join(places)} stroke:{_COLOURS[tone][0]},stroke-width:3px")
    return "\n  ".join(["flowchart TD", *out])


def to_dot(graph: Graph) -> str:
    def label(lines: list[str]) -> str:
        """Graphviz reads HTML's entities even in a quoted label."""
        return "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)

    boxes, arrows = _parts(graph)
    out = ['node [fontname="Helvetica", fontsize=12, shape=box]', 'edge [fontname="Helvetica", fontsize=10]']
    for box in boxes:
        (line, fill), style = _COLOURS[box.tone], "filled" if box.is_call else "filled,rounded"
        out.append(f'{box.id} [label="{label(box.lines)}", style="{style}", color="{line}", fillcolor="{fill}"]')
    for arrow in arrows:
        style = {"plain": "solid", "rejected": "bold,dashed"}.get(arrow.tone, "bold")
        looks = 'style="{0}", color="{1}", fontcolor="{1}"'.format(style, _COLOURS[arrow.tone][0])
        padded = label([f" {line} " for line in arrow.lines])  # or it would touch its line
        out.append(f'{arrow.source} -> {arrow.target} [label="{padded}", {looks}]')
    return "\n  ".join(["digraph {", *out]) + "\n}"


def _parts(graph: Graph) -> tuple[list[_Box], list[_Arrow]]:
    """Return the nodes and arrows to draw. Users' text goes only into labels, and without control characters."""
    ids = {node: f"n{place}" for place, node in enumerate(graph)}
    boxes = [_box(ids[node], node, data) for node, data in graph.nodes(data=True)]
    edges = grouped(
        ((ids[source], ids[target], _mark(data, graph.nodes[source])), _caption(data))
        for source, target, data in graph.edges(data=True)
    )
    arrows = []
    for (source, target, (mark, tone)), lines in edges.items():
        if len(lines) > _MAX_LINES and mark != "untrusted":
            lines[_MAX_LINES - 1 :] = [f"and {len(lines) - _MAX_LINES + 1:,} more"]
        arrows.append(_Arrow(source, target, [*lines, *filter(None, [mark])], tone))
    return boxes, arrows


def _box(box_id: str, node: Node, data: dict[str, Json]) -> _Box:
    kind, name = data["kind"], _short(data["name"] or "")
    if kind == "past":
        return _Box(box_id, [name, f"earlier, {data['outcome'].replace('_', ' ')}"], "plain", True)
    if kind != "call":
        tone = {"ask": "needs_input", "unknown": "rejected", "nowhere": "rejected"}.get(kind, "plain")
        return _Box(box_id, [_TITLES[kind].format(name)], tone, False)
    title = " = ".join(filter(None, [_short(data["label"] or ""), name or "(unreadable)"]))
    place = "inserted" if data["inserted"] else f"step {node}"
    return _Box(box_id, [title, f"{place}, {data['status'].replace('_', ' ')}"], data["status"], True)


def _mark(edge: dict[str, Json], source: dict[str, Json]) -> tuple[str, str]:
    """Return how an arrow is marked, so that its meaning shows in words as well as by its colour."""
    if edge["untrusted"]:
        return "untrusted", "rejected"
    if source["kind"] == "ask":
        return "", "needs_input"
    return ("repaired", "repaired") if edge["repaired"] else ("", "plain")


def _caption(edge: dict[str, Json]) -> str:
    key = " in ".join(filter(None, ["text" * (edge["kind"] == "text"), _short(edge["key"])]))
    value = "" if edge["value"] is None else f" = {show_value(edge['value'], _MAX_VALUE)}"
    return " → ".join(filter(None, [key, _short(show_path(edge["path"]))])) + value


def _short(text: str) -> str:
    return printable(text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 3]}...")
