"""Rewrite the manual's table of what runs unattended, from the gate itself."""

from pathlib import Path

from comparison.tables import fill

from refraction import Policy
from refraction.gate.decision import Verdict, gate
from refraction.gate.harm import Harm
from refraction.gate.table import SIGNALS
from refraction.model.fixes import Fix, Signal

PAGE = Path(__file__).parent.parent / "docs" / "gate.md"
_TOOLS = {"Reads": Harm.READS, "Writes": Harm.WRITES, "Risky": Harm.RISKY, "Destructive": Harm.DESTROYS}
_WORDS = {Verdict.RUN: "runs", Verdict.CONFIRM: "asks", Verdict.WITHHOLD: "never"}


def table() -> str:
    lines = [f"| Signal | Share | Grade | {' | '.join(_TOOLS)} |", "|---|--:|---|" + "---|" * len(_TOOLS)]
    return "\n".join([*lines, *map(_row, SIGNALS), ""])


def _row(signal: Signal) -> str:
    share, grade, _ = SIGNALS[signal]
    verdicts = [_WORDS[gate(Fix((), (signal,), ""), harm, Policy())] if grade else "" for harm in _TOOLS.values()]
    return f"| {signal.value[0].upper()}{signal.value[1:]} | {share or ''} | {grade or ''} | {' | '.join(verdicts)} |"


if __name__ == "__main__":
    PAGE.write_text(fill(PAGE.read_text("utf-8"), {"signals": table()}), "utf-8")
