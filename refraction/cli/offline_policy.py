"""What the offline commands print of a policy: what it would have stopped, and what the logs propose."""

from typing import TYPE_CHECKING

from refraction.cli.offline_tables import print_table
from refraction.cli.output import say
from refraction.model.values import Json

if TYPE_CHECKING:
    from refraction.offline.proposals.draft import PolicyDraft

_MAX_MESSAGE = 70
_MAX_ROWS = 20
_FIGURES = ("blocked", "held", "of these: succeeded", "failed", "no result")


def print_conduct(totals: dict[str, Json]) -> None:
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
    calls = policy["calls"]
    say(
        f"Would have blocked {blocked:,} calls and held {held:,}: {failed:,} of the {calls['failed']:,} that failed, "
        f"{succeeded:,} of the {calls['succeeded']:,} that succeeded, "
        f"and {no_result:,} of the {calls['no_result']:,} with no result."
    )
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
    opening = f"Proposed, and not in force: {counted}. {where}" if lines else "The logs support no ordering or rule."
    say(opening, *lines, err=err)
