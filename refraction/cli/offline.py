"""`refraction eval`, `analyze`, `learn` and `export`."""

from typing import Annotated

import typer

from refraction.cli import inputs
from refraction.cli.output import print_json
from refraction.model.errors import OptionError

app = typer.Typer()
evaluation = typer.Typer(no_args_is_help=True, help="Evaluate on a public data set.")
app.add_typer(evaluation, name="eval")


@evaluation.command()
def nestful(
    sets: Annotated[list[str] | None, typer.Option("--set", metavar="NAME", help="A set. Repeatable.")] = None,
    inject: Annotated[bool, typer.Option("--inject", help="Break the gold sequences, and score the repairs.")] = False,
    seed: Annotated[int, typer.Option(help="With --inject: which faults are made.")] = 0,
    kind: Annotated[list[str] | None, typer.Option(metavar="FAULT", help="With --inject: only this kind.")] = None,
    show: Annotated[list[str] | None, typer.Option(metavar="OUTCOME", help="With --inject: print such cases.")] = None,
    policy: inputs.PolicyOption = None,
    as_json: inputs.JsonOption = False,
) -> None:
    """Break NESTFUL's gold sequences, and score the repairs."""
    from refraction.cli import offline_injection as view
    from refraction.offline import injection
    from refraction.offline.datasets import get_nestful_catalog, get_nestful_data

    if not inject:
        raise OptionError("pass --inject")
    rules = inputs.read_policy(policy)
    trials = []
    for name in sets or ("executable", "glaive", "sgd"):
        catalog = get_nestful_catalog(name=name)
        for index, example in enumerate(get_nestful_data(name=name)):
            cases = injection.inject(example, catalog, index=index, seed=seed, kinds=kind or injection.KINDS)
            trials += [(name, injection.run_case(case, catalog, rules)) for case in cases]
    groups = injection.rates(trial for _, trial in trials)
    shown = [pair for pair in trials if pair[1].outcome in (show or ())]
    if as_json:
        print_json({"faults": view.rates_data(groups), "cases": [view.trial_data(*pair) for pair in shown]})
    else:
        view.print_trials(shown)
        view.print_rates(groups)
