"""Rewrite the manual's reference tables from the code: the gate's signals, the policy's fields and the issue codes.

It writes the policy file's JSON Schema too.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from comparison.tables import fill
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from refraction import Costs, Limits, Policy, ToolPolicy
from refraction.cli.policy import field_docstrings, policy_schema
from refraction.findings import finding_codes
from refraction.gate.decision import Fix, Grading, gate
from refraction.gate.harm import Harm
from refraction.gate.signals import SIGNALS, Signal
from refraction.model.issues import GROUPS
from refraction.model.policy_tests import PastEvent, PolicyTest
from refraction.model.rules import Record, Rule

DOCS = Path(__file__).parent.parent / "docs"
_TOOLS = {"Reads": Harm.READS, "Writes": Harm.WRITES, "Risky": Harm.RISKY, "Destructive": Harm.DESTROYS}
_WORDS = {Grading.RUN: "runs", Grading.CONFIRM: "asks", Grading.WITHHOLD: "never"}


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    codes_by_group = GROUPS | {"findings": finding_codes()}
    tables = {
        "gate.md": {"signals": signals()},
        "policy.md": {kind.__name__: settings(kind) for kind in (Policy, ToolPolicy, Costs, Limits)},
        "rules.md": {kind.__name__: settings(kind) for kind in (Rule, Record)},
        "policy-tests.md": {kind.__name__: settings(kind) for kind in (PolicyTest, PastEvent)},
        "issue-codes.md": {name: _meanings("Code", codes) for name, codes in codes_by_group.items()},
    }
    schema = {DOCS / "policy.schema.json": json.dumps(policy_schema(), indent=2) + "\n"}
    return schema | {DOCS / name: fill((DOCS / name).read_text("utf-8"), own) for name, own in tables.items()}


def signals() -> str:
    """A row for all the signals that the gate treats alike, the most trusted first."""
    alike: dict[tuple[Grading, ...], list[Signal]] = defaultdict(list)
    for signal, weight in SIGNALS.items():
        if weight.grade:
            alike[tuple(gate(Fix((), (signal,), ""), harm, Policy()) for harm in _TOOLS.values())].append(signal)
    rows = (
        (*map(_WORDS.__getitem__, verdicts), ", ".join(f"`{signal.name}`" for signal in alike[verdicts]))
        for verdicts in sorted(alike, key=lambda verdicts: [verdict.value for verdict in verdicts])
    )
    return _table((*_TOOLS, "Signals"), rows)


def settings(kind: type[BaseModel]) -> str:
    """Raises `KeyError` for a field with no docstring."""
    meanings = field_docstrings(kind)
    named = {f"{name}{_default(field)}": meanings[name] for name, field in kind.model_fields.items()}
    return _meanings(f"`{kind.__name__}`", named)


def _default(field: FieldInfo) -> str:
    """An empty default goes without saying."""
    is_shown = isinstance(field.default, int | str) and field.default != ""
    return f": {json.dumps(field.default)}" if is_shown else ""


def _meanings(heading: str, meanings: dict[str, str]) -> str:
    return _table((heading, "Meaning"), ((f"`{name}`", meaning) for name, meaning in meanings.items()))


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (heading, *rows))
    return "".join([head, "|---" * len(heading) + "|\n", *body])


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
