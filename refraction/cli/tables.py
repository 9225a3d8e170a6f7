"""Prints the results of the offline commands on a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from refraction.cli.output import say
from refraction.model.values import Json, printable
from refraction.offline.analysis import STAGES

if TYPE_CHECKING:
    from refraction.offline.proposals import PolicyDraft

_ROWS = 10
_STAGE_TITLES = ("before", "after repair", "with confirms")
_METRICS = {
    "function_f1": "F1 of function names",
    "parameter_f1": "F1 of parameter names",
    "partial_match": "partial sequence match",
    "full_match": "full sequence match",
}
_OFFICIAL = {
    "f1_intent": "F1 intent",
    "f1_slot": "F1 slot",
    "partial_match": "partial match",
    "full_match": "full match",
    "win_rate": "win rate",
}


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]], *, text_columns: int = 1) -> None:
    """The first columns hold text, and the others figures. No cell is read as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row))
    if table.row_count:
        console = Console()
        if not console.is_terminal:
            console.width = 200  # a pipe has no width to fold at
        console.print(table)
        console.print()


def print_analysis(report: dict[str, Json]) -> None:
    totals = report["totals"]
    tools = [row for row in totals["by_tool"] if row["faulty"]]
    _print_first(("error tag", "count"), list(totals["by_tag"].items()))
    _print_first(("issue code", "severity", "count"), [tuple(row.values()) for row in totals["by_code"]], 2)
    _print_first(("tool", "calls", "faulty"), [tuple(row.values()) for row in tools])
    parameters = [
        (row["tool"], row["parameter"], ", ".join(row["tags"]), row["count"]) for row in totals["by_parameter"]
    ]
    _print_first(("tool", "parameter", "error tags", "count"), parameters, 3)
    if metrics := totals["metrics"]:
        _print_metrics(metrics)
    plans = totals["plans"]
    if plans["assessed"]:
        goals = f" Of {plans['with_goals']:,} with goals, {plans['meets_goals']:,} meet them"
        goals += f" and {plans['shortest']:,} are the shortest that does."
        say(f"Plans: {plans['sound']:,} of {plans['assessed']:,} are sound.{goals * bool(plans['with_goals'])}")
        say(f"Compression: {plans['calls']:,} calls become {plans['compressed_calls']:,}.")
    _print_verdicts(totals)


def _print_first(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> None:
    more = [(f"and {len(rows) - _ROWS:,} more",)] if len(rows) > _ROWS else []
    print_table(headers, [*rows[:_ROWS], *more], text_columns=text_columns)


def print_traces(report: dict[str, Json]) -> None:
    places = Counter(map(_place, report["traces"]))  # a line of a tracing library's log may start several

    def name(trace: dict[str, Json]) -> str:
        return f"{_place(trace)} {trace['id']}" if trace["id"] and places[_place(trace)] > 1 else _place(trace)

    rows = [
        (name(trace), trace["status"], ", ".join(dict.fromkeys(tag["tag"] for tag in trace["tags"])))
        for trace in report["traces"]
        if _is_faulty(trace)
    ][:_ROWS]
    rest = report["totals"]["faulty"] - len(rows)
    more = [(f"and {rest:,} more",)] if rows and rest else []
    print_table(("faulty trace", "status", "error tags"), [*rows, *more], text_columns=3)


def _print_verdicts(totals: dict[str, Json], noun: str = "traces") -> None:
    verdicts = ", ".join(f"{count:,} {status}" for status, count in totals["status"].items())
    empty = f" With no call: {totals['without_calls']:,}." if totals["without_calls"] else ""
    say(f"{totals['traces']:,} {noun}: {verdicts}.{empty} Bad rows: {totals['bad_rows']:,}.")


def _print_metrics(metrics: dict[str, Json]) -> None:
    rows = ((title, *(f"{metrics[stage][key]:.3f}" for stage in STAGES)) for key, title in _METRICS.items())
    print_table(("metric", *_STAGE_TITLES), rows)
    say(
        f"Scored: {metrics['scored']:,}. Full matches that the repair gained: {metrics['fixed']:,}, "
        f"and lost: {metrics['spoiled']:,}."
    )


def print_official(official: dict[str, Json] | None) -> None:
    if not official:
        return
    stages = [official[stage] for stage in STAGES]
    rows = (
        (title, *("-" if stage[key] is None else f"{stage[key]:.3f}" for stage in stages))
        for key, title in _OFFICIAL.items()
    )
    say()
    print_table((f"NESTFUL's own metric, on {official['scored']:,} tasks", *_STAGE_TITLES), rows)
    if stages[0]["win_rate"] is None:
        say("The win rate needs --functions.")


def print_audit(report: dict[str, Json]) -> None:
    totals = report["totals"]
    for trace in report["traces"]:
        for issue in trace["issues"]:
            if issue["severity"] == "error":
                step = "" if issue["step"] is None else f" step {issue['step']} ({issue['tool']})"
                say(f"{_place(trace)}{step}: {issue['code']}: {issue['message']}")
    if unlisted := totals["faulty"] - sum(map(_is_faulty, report["traces"])):
        say(f"and {unlisted:,} more sequences; raise --cases to see them")
    say()
    print_table(("issue code", "severity", "count"), (row.values() for row in totals["by_code"]), text_columns=2)
    say(f"{totals['faulty']:,} of {totals['traces']:,} gold sequences break their own catalog.")
    _print_verdicts(totals, "sequences")


def print_injection(report: dict[str, Json], *, with_cases: bool) -> None:
    for trace in report["traces"] if with_cases else ():
        lines = [
            f"== {_place(trace)} {trace['kind']} ({', '.join(trace['faults'])}): {trace['outcome']}",
            *([f"memory: {', '.join(trace['memory'])}"] if trace["memory"] else []),
            *(f"truth: {line}" for line in trace["intended"]),
            *trace["diff"],
            *(f"step {edit['step']}: {edit['text']} [{edit['grade']}: {edit['reason']}]" for edit in trace["edits"]),
            *(f"{question['kind']} {question['id']}: {question['message']}" for question in trace["questions"]),
            f"status: {trace['status']}",
        ]
        say(*lines, "")
    rows = (
        (kind, group["cases"], *(_percent(group[key]) for key in ("restored", "hands_free", "harmed")))
        for kind, group in report["faults"].items()
    )
    print_table(("fault", "cases", "restored", "hands-free", "harmed"), rows)
    outcomes = report["faults"]["all"]["outcomes"]
    say("Outcomes: " + ", ".join(f"{count:,} {name}" for name, count in outcomes.items()))
    counts = report["sequences"]
    say(f"Broke {counts['broken']:,} gold sequences, and left out {counts['left_out']:,} that are faulty.")


def _is_faulty(trace: dict[str, Json]) -> bool:
    return bool(trace["tags"]) or trace["status"] != "valid"


def _place(trace: dict[str, Json]) -> str:
    return f"{trace['file']}:{trace['line']}"


_MAX_MESSAGE = 70
_MAX_ROWS = 20
_FIGURES = ("blocked", "held", "of these: succeeded", "failed", "no result")


def print_policy(totals: dict[str, Json]) -> None:
    _print_untrusted(totals["untrusted"])
    if not (policy := totals["policy"]):
        return
    say()
    rules = (
        (_titled(rule), "-" if rule["calls"] is None else rule["calls"], *_figures(rule)) for rule in policy["rules"]
    )
    print_table(("rule", "calls", *_FIGURES), rules)
    codes = (
        (row["code"], *_figures(row), sum(row["repaired"].values()), sum(row["warned"].values()))
        for row in policy["grounding"]
    )
    print_table(("grounding", *_FIGURES, "repaired", "warned"), (row for row in codes if any(row[1:])))
    blocked, held, succeeded, failed, no_result = _figures(policy)
    calls, enforced = policy["calls"], policy["enforced"]
    is_enforced = 0 < enforced == blocked + held
    subject = "A guard" if is_enforced else "Would have"
    say(
        f"{subject} blocked {blocked:,} calls and held {held:,}: {failed:,} of the {calls['failed']:,} that failed, "
        f"{succeeded:,} of the {calls['succeeded']:,} that succeeded, "
        f"and {no_result:,} of the {calls['no_result']:,} with no result."
    )
    if enforced and not is_enforced:
        say(f"A guard really stopped {enforced:,} of these.")
    if recorded := totals["modes"].get("recorded"):
        say(f"{recorded:,} audit rows hold no conversation to replay, and count as their guard judged them.")


def _print_untrusted(found: dict[str, Json] | None) -> None:
    if not found:
        return
    say()
    rows = [tuple(row.values()) for row in found["by_parameter"]]
    more = [(f"and {len(rows) - _MAX_ROWS:,} more",)] if len(rows) > _MAX_ROWS else []
    print_table(
        ("untrusted value in", "parameter", "calls", "conversations"), [*rows[:_MAX_ROWS], *more], text_columns=2
    )
    asks = "The policy asks" if found["setting"] == "ask" else "`untrusted: ask` is off. It would ask"
    say(
        f"{asks} about untrusted values in {found['asked_calls']:,} of {found['calls']:,} calls, "
        f"and {found['asked_conversations']:,} of {found['conversations']:,} conversations."
    )


def _titled(rule: dict[str, Json]) -> str:
    message = rule["message"] if len(rule["message"]) <= _MAX_MESSAGE else f"{rule['message'][: _MAX_MESSAGE - 3]}..."
    return f"{rule['name']}: {message}" if message else rule["name"]


def _figures(row: dict[str, Json]) -> list[int]:
    blocked, held = row["blocked"], row["held"]
    return [sum(blocked.values()), sum(held.values()), *(blocked[end] + held[end] for end in blocked)]


def print_proposals(draft: "PolicyDraft", file: str | None, *, err: bool) -> None:
    lines = []
    for entry in (*draft.ordering, *draft.rules):
        lines.append(f"  {entry.summary}")
        lines += (f"    {one.tool}: {one.counts}" for one in entry.evidence)
    counted = f"{len(draft.ordering)} orderings and {len(draft.rules)} rules"
    where = f"Review them in {file}." if file else "--draft FILE writes them as a policy."
    nothing = "The logs support no ordering or rule" + (f", so the policy in {file} is empty." if file else ".")
    say(f"Proposed, and not in force: {counted}. {where}" if lines else nothing, *lines, err=err)
