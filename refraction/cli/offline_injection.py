"""What `refraction eval nestful --inject` prints."""

from collections.abc import Iterable, Iterator

import typer

from refraction.cli.offline_tables import percent, print_table
from refraction.cli.output import print_result
from refraction.model.values import Json, printable
from refraction.offline.injection import KINDS, OUTCOMES, Rates, Trial
from refraction.parser import show_call


def _ordered(groups: dict[str, Rates]) -> Iterator[tuple[str, Rates]]:
    return ((kind, groups[kind]) for kind in (*KINDS, "all") if kind in groups)


def print_rates(groups: dict[str, Rates]) -> None:
    rows = (
        (kind, group.cases, percent(group.restored), percent(group.hands_free), percent(group.harmed))
        for kind, group in _ordered(groups)
    )
    print_table(("fault", "cases", "restored", "hands-free", "harmed"), rows)
    typer.echo("Outcomes: " + ", ".join(f"{groups['all'].outcomes[name]:,} {name}" for name in OUTCOMES))


def rates_data(groups: dict[str, Rates]) -> dict[str, Json]:
    return {
        kind: {
            "cases": group.cases,
            "restored": group.restored,
            "hands_free": group.hands_free,
            "harmed": group.harmed,
            "outcomes": {name: group.outcomes[name] for name in OUTCOMES},
        }
        for kind, group in _ordered(groups)
    }


def print_trials(trials: Iterable[tuple[str, Trial]]) -> None:
    for source, trial in trials:
        case = trial.case
        typer.echo(printable(f"== {source} {case.example}, {case.kind} ({', '.join(case.faults)}): {trial.outcome}"))
        if case.memory:
            typer.echo(printable(f"memory: {', '.join(case.memory)}"))
        for step in case.truth:
            typer.echo(f"truth: {show_call(step)}")
        print_result(trial.result)
        typer.echo()


def trial_data(source: str, trial: Trial) -> dict[str, Json]:
    case = trial.case
    return {
        "set": source,
        "example": case.example,
        "kind": case.kind,
        "faults": case.faults,
        "outcome": trial.outcome,
        "broken": [step.model_dump(mode="json") for step in case.broken],
        "truth": [step.model_dump(mode="json") for step in case.truth],
        "memory": case.memory,
        "result": trial.result.model_dump(mode="json"),
    }
