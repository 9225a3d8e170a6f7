"""The report as one HTML file that needs nothing else."""

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from refraction.model.values import Json
from refraction.offline.trace_report import fair_length, shortened

_PARTS = ("page.html", "style.css", "nestful.js", "policy.js", "flow.js", "script.js")
_MAX_TEXT = 4000
_MAX_ITEMS = 400
_MAX_ENTRIES, _MAX_CHARACTERS = 40_000, 8_000_000
"""Of all conversations together."""


def render(report: dict[str, Json], title: str) -> str:
    """Make the page. The data goes in as JSON, which the script shows only as text, and the page may load nothing."""
    page, style, *scripts = (resources.files(__name__).joinpath(name).read_text("utf-8") for name in _PARTS)
    script = "".join(scripts)
    data = {name: _clipped(value) for name, value in report.items() if name != "traces"}
    data["traces"] = [_clipped(trace | {"flow": _fit_flow(trace["flow"])}) for trace in report["traces"]]
    _fit_conversations(data["traces"])
    return Template(page).substitute(
        title=html.escape(title),
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _fit_conversations(traces: list[dict[str, Json]]) -> None:
    """Shorten the conversations to fit, longest texts first. A case that gets no room keeps its findings."""
    talks, room = [], _MAX_ENTRIES
    for trace in traces:
        if entries := trace.get("conversation"):
            if (room := room - len(entries)) < 0:
                trace["conversation"] = None
            else:
                talks.append(trace)
    most = fair_length([len(entry["text"]) for trace in talks for entry in trace["conversation"]], _MAX_CHARACTERS)
    for trace in talks:
        trace["conversation"] = shortened(trace["conversation"], most)


def _fit_flow(flow: dict[str, Json]) -> dict[str, Json]:
    """Cut a long graph down to its marked edges with their calls, and as much of its start as there is room for."""
    nodes, edges = flow["nodes"], flow["edges"]
    if max(len(nodes), len(edges)) <= _MAX_ITEMS:
        return flow
    ranked = sorted(edges, key=lambda edge: (not edge["untrusted"], not edge["edited"]))

    def ends(edge: dict[str, Json]) -> set[int]:
        return {edge["to"], edge["from"]} if edge["source"] == "call" else {edge["to"]}

    marked = (end for edge in ranked if edge["untrusted"] or edge["edited"] for end in ends(edge))
    kept = sorted([*dict.fromkeys((*marked, *range(len(nodes))))][:_MAX_ITEMS])
    places = {old: new for new, old in enumerate(kept)}
    drawn = [edge for edge in ranked if ends(edge) <= places.keys()][:_MAX_ITEMS]
    return {
        "nodes": [nodes[place] for place in kept],
        "edges": [edge | {"from": places.get(edge["from"], edge["from"]), "to": places[edge["to"]]} for edge in drawn],
        "left_out": {"nodes": len(nodes) - len(kept), "edges": len(edges) - len(drawn)},
    }


def _clipped(value: Json) -> Json:
    """Clip large values, so that one giant case does not make the page unusable."""
    if isinstance(value, str):
        return value if len(value) <= _MAX_TEXT else f"{value[:_MAX_TEXT]}…"
    if isinstance(value, list | tuple):
        return [_clipped(item) for item in value[:_MAX_ITEMS]]
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items() if key not in ("broken", "memory")}
    return value
