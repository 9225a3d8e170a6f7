"""`refraction eval`, `analyze`, `learn` and `export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refraction.cli import inputs
from refraction.cli.output import print_json, say, say_text
from refraction.errors import OptionError
from refraction.model.values import Json

if TYPE_CHECKING:
    from refraction.offline.replayer import Replayer

app = typer.Typer()
evaluation = typer.Typer(no_args_is_help=True)
app.add_typer(evaluation, name="eval")

Logs = Annotated[
    list[str],
    typer.Argument(metavar="LOG...", help="Traces, spans, runs or transcripts, in JSON. - is standard input."),
]
Catalogs = Annotated[
    list[str] | None,
    typer.Option("--catalog", "-c", metavar="SOURCE", help="Repeat it to merge. By default, each row's own `tools`."),
]
Truth = Annotated[str | None, typer.Option("--truth", metavar="FILE", help="The right calls, a row for each trace.")]
HintsFile = Annotated[str | None, typer.Option("--hints", metavar="FILE", help="A file from `refraction learn`.")]
Html = Annotated[str | None, typer.Option("--html", metavar="FILE", help="Write a report with charts and cases.")]
Records = Annotated[str | None, typer.Option("--out", "-o", metavar="FILE", help="Write every case, as JSON Lines.")]
Cases = Annotated[int, typer.Option("--cases", min=0, help="How many cases --json and --html hold, faulty ones first.")]
Workers = Annotated[int | None, typer.Option("--workers", "-j", min=1, help="Processes. By default, one a core.")]
Scheduler = Annotated[str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")]
Restart = Annotated[bool, typer.Option("--restart", help="Do not resume an interrupted run.")]


class PairFormat(StrEnum):
    SFT = "sft"
    PREFERENCE = "preference"


@evaluation.command()
def nestful(
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME", help="executable, glaive, sgd (the default three) or complexfuncbench."),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="V2_FILE", help="Tasks that bring their own tools.")] = None,
    predictions: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score these, before and after repair.")
    ] = None,
    functions: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="With --predictions: run NESTFUL's executable_functions, for the win rate."),
    ] = None,
    sound_only: Annotated[
        bool, typer.Option("--sound-only", help="With --predictions: leave out tasks whose gold is faulty.")
    ] = False,
    inject: Annotated[bool, typer.Option("--inject", help="Break the gold sequences, and score the repairs.")] = False,
    seed: Annotated[int | None, typer.Option(help="With --inject: decides the faults. 0 by default.")] = None,
    kind: Annotated[list[str] | None, typer.Option(metavar="FAULT", help="With --inject: only this kind.")] = None,
    show: Annotated[list[str] | None, typer.Option(metavar="OUTCOME", help="With --inject: print such cases.")] = None,
    policy: inputs.PolicyOption = None,
    hints: HintsFile = None,
    as_json: inputs.JsonOption = False,
    html: Html = None,
    out: Records = None,
    cases: Cases = 1000,
    workers: Workers = None,
    scheduler: Scheduler = None,
    restart: Restart = False,
) -> None:
    """Audit NESTFUL's gold sequences, score a model's predictions, or score the repair on injected faults."""
    from refraction.cli import tables
    from refraction.cli.running import RunOptions, output_paths, run_on_rows
    from refraction.offline.analysis import Analysis
    from refraction.offline.injection import KINDS, OUTCOMES, Injection
    from refraction.offline.nestful import Benchmark, Predictions, require_answers
    from refraction.offline.nestful_scores import Functions, Scoring
    from refraction.offline.replayer import Replayer

    if inject and predictions:
        raise OptionError("give --inject or --predictions, not both")
    if not inject and (kind or show or seed is not None):
        raise OptionError("--seed, --kind and --show go with --inject")
    if (sound_only or functions is not None) and not predictions:
        raise OptionError(f"{'--sound-only' if sound_only else '--functions'} goes with --predictions")
    library = None if functions is None else Functions.load(functions)
    html_path, out_path = output_paths([html, out], [data, predictions, policy, hints])
    benchmark = Benchmark(sets or (), data)
    paired = Predictions(predictions, benchmark, with_answers=bool(library)) if predictions else None
    rows = [row for row in paired.rows() if not sound_only or benchmark.is_sound(row)] if paired else benchmark.rows()
    if library:
        require_answers(rows)
    catalogs = benchmark.catalogs if any(row.catalog for row in rows) else {}
    analysis = Analysis(Replayer(catalogs, inputs.read_hinted_policy(policy, hints)), cases, out is not None)
    shown = show or [outcome for outcome in OUTCOMES if html and outcome not in ("hands-free", "asked")]
    scoring = Scoring(analysis, library) if paired else analysis
    job = Injection(analysis, seed or 0, tuple(kind or KINDS), tuple(shown)) if inject else scoring
    report = job.report(run_on_rows(job, rows, out_path, RunOptions(workers, scheduler, restart)))
    report["gold_source"] = "the predictions' own rows" if paired and paired.stand_alone else benchmark.gold_source
    subject = Path(predictions or data or "").name or ", ".join(benchmark.sets)
    _write_html(report, f"NESTFUL {'faults' if inject else 'scores' if paired else 'audit'}: {subject}", html_path)
    if as_json:
        print_json(report)
        return
    if inject:
        tables.print_injection(report, with_cases=bool(show))
    elif paired:
        tables.print_analysis(report)
        tables.print_official(report["totals"]["official"])
    else:
        tables.print_audit(report)
    say(f"Gold data: {report['gold_source']}.")


@app.command()
def analyze(
    logs: Logs,
    catalog: Catalogs = None,
    steps: Annotated[bool, typer.Option("--steps", help="Check step by step, against the recorded results.")] = False,
    truth: Truth = None,
    policy: inputs.PolicyOption = None,
    checks: inputs.CheckOption = None,
    context: inputs.ContextOption = None,
    hints: HintsFile = None,
    as_json: inputs.JsonOption = False,
    html: Html = None,
    out: Records = None,
    cases: Cases = 1000,
    workers: Workers = None,
    scheduler: Scheduler = None,
    restart: Restart = False,
) -> None:
    from refraction.cli import tables
    from refraction.cli.running import RunOptions, output_paths, run_on_logs, with_keyed_calls
    from refraction.offline.analysis import Analysis

    html_path, out_path = output_paths([html, out], [*logs, *(catalog or ()), truth, policy, context, hints])
    replayer = replayer_for(
        catalog, policy, context, hints, stepwise=steps, with_history=policy is not None, checks=checks
    )
    options = RunOptions(workers, scheduler, restart)
    job = Analysis(with_keyed_calls(replayer, logs, options), cases, out is not None)
    report = job.report(run_on_logs(job, logs, truth, out_path, options))
    others = f" and {len(logs) - 1} more" if len(logs) > 1 else ""
    _write_html(report, f"{Path(logs[0]).name}{others}", html_path)
    if as_json:
        print_json(report)
    else:
        tables.print_traces(report)
        tables.print_analysis(report)
        tables.print_policy(report["totals"])


@app.command()
def learn(
    logs: Logs,
    catalog: Catalogs = None,
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="FILE", help="JSON, or YAML by its name. By default, print it.")
    ] = None,
    draft: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the proposed orderings and rules, as a policy to review.")
    ] = None,
    min_support: Annotated[int, typer.Option(min=1, help="How many traces must speak for a hint or a proposal.")] = 2,
    truth: Truth = None,
    policy: inputs.PolicyOption = None,
    context: inputs.ContextOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    restart: Restart = False,
) -> None:
    from refraction.cli.running import RunOptions, output_paths, run_on_logs, with_keyed_calls
    from refraction.cli.tables import print_proposals
    from refraction.files.reading import YAML_SUFFIXES
    from refraction.offline import learning
    from refraction.offline.learning import hints_text
    from refraction.offline.proposals import PolicyDraft
    from refraction.offline.runner import write_atomically

    path, draft_path = output_paths([out, draft], [*logs, *(catalog or ()), truth, policy, context])
    options = RunOptions(workers, scheduler, restart)
    replayer = replayer_for(catalog, policy, context, None, stepwise=True)
    job = learning.Learning(with_keyed_calls(replayer, logs, options))
    tally = run_on_logs(job, logs, truth, None, options)
    hints = learning.hints(tally, min_support)
    if path:
        write_atomically(path, hints_text(hints, as_yaml=path.suffix.lower() in YAML_SUFFIXES))
    elif not draft_path or hints.tool_aliases or hints.parameter_aliases or hints.mappings:
        say_text(hints_text(hints))
    say(
        f"From {tally.total('rows', 'traces'):,} traces: {len(hints.tool_aliases)} tool aliases, "
        f"{len(hints.parameter_aliases)} parameter aliases, {len(hints.mappings)} mappings. "
        f"Bad rows: {tally.total('rows', 'bad'):,}.",
        err=path is None,
    )
    proposed = PolicyDraft(tally, min_support)
    if draft_path:
        write_atomically(draft_path, proposed.as_json() if draft_path.suffix.lower() == ".json" else proposed.as_yaml())
    print_proposals(proposed, draft, err=path is None)


@app.command()
def export(
    logs: Logs,
    out: Annotated[str, typer.Option("--out", "-o", metavar="FILE", help="Where the pairs go, as JSON Lines.")],
    catalog: Catalogs = None,
    form: Annotated[
        PairFormat, typer.Option("--format", help="For SFTTrainer, or for DPOTrainer and its kin.")
    ] = PairFormat.SFT,
    safe_only: Annotated[bool, typer.Option("--safe-only", help="Only confirmed or safe repairs.")] = False,
    truth: Truth = None,
    policy: inputs.PolicyOption = None,
    context: inputs.ContextOption = None,
    hints: HintsFile = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    restart: Restart = False,
) -> None:
    from refraction.cli.running import RunOptions, output_paths, run_on_logs, with_keyed_calls
    from refraction.offline.export import Export

    (path,) = output_paths([out], [*logs, *(catalog or ()), truth, policy, context, hints])
    options = RunOptions(workers, scheduler, restart)
    replayer = with_keyed_calls(replayer_for(catalog, policy, context, hints, stepwise=True), logs, options)
    job = Export(replayer, form is PairFormat.PREFERENCE, safe_only)
    tally = run_on_logs(job, logs, truth, path, options)
    replies = tally.flat("replies")
    written = replies.pop("written", 0)
    others = ", ".join(f"{count:,} {reason}" for reason, count in replies.items()) or "none"
    bad = tally.total("rows", "bad")
    say(f"Wrote {written:,} pairs to {out}. Other replies: {others}. Bad rows: {bad:,}.")


def replayer_for(
    catalog: list[str] | None,
    policy: str | None,
    context: str | None,
    hints: str | None,
    *,
    stepwise: bool,
    with_history: bool = False,
    checks: list[str] | None = None,
) -> "Replayer":
    """Build the replayer from a command's options. Rules always get the history, which their records need."""
    from refraction.api.request import checked_context
    from refraction.offline.replayer import Replayer

    if context is not None and policy is None and not checks:
        raise OptionError("--context goes with --policy")
    catalogs, loaded = {"": inputs.read_catalog(catalog)} if catalog else {}, inputs.read_hinted_policy(policy, hints)
    host = checked_context(inputs.read_object(context))
    loaded = inputs.with_checks(loaded, checks)
    return Replayer(catalogs, loaded, stepwise, with_history or bool(loaded.rules or loaded.checks), host)


def _write_html(report: dict[str, Json], title: str, path: Path | None) -> None:
    from refraction.offline.report import render
    from refraction.offline.runner import write_atomically

    if path:
        write_atomically(path, render(report, title))
