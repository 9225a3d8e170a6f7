"""Whether hints that were learned on one half of a log help on the other half.

    python benchmarks/offline_hints.py

The first log is a simulated agent's, whose habits are ours. The second is ComplexFuncBench's gold sequences, which are
not: the held-out half has one reference taken out of each sequence, or one of its keys reworded.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from offline_agent import traces

from refraction import Catalog, Policy
from refraction.offline import learning
from refraction.offline.analysis import Analysis
from refraction.offline.datasets import get_nestful_catalog, get_nestful_data
from refraction.offline.injection import inject, run_case
from refraction.offline.learning import hints_text
from refraction.offline.logs.rows import LogRow
from refraction.offline.replayer import Replayer
from refraction.offline.runner import Runner


def rows(items: list[Any]) -> list[LogRow]:
    return [LogRow("log", line, json.dumps(item)) for line, item in enumerate(items, 1)]


def policies(items: list[Any], catalog: Catalog) -> dict[str, Policy]:
    hints = learning.hints(Runner().run(learning.Learning(Replayer({"": catalog}, stepwise=True)), rows(items)))
    aliases = len(hints.tool_aliases) + len(hints.parameter_aliases)
    print(f"  {aliases} aliases and {len(hints.mappings)} mappings from {len(items):,} traces")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hints.json")
        path.write_text(hints_text(hints), "utf-8")
        return {"without hints": Policy(), "with hints": Policy(hints=path)}


def print_row(name: str, faulty: int, right: int, wrong: int) -> None:
    print(f"  {name:14} of {faulty} faulty plans, {right} ({right / faulty:.1%}) run right and {wrong} run wrong")


def simulated_agent() -> None:
    print("A simulated agent")
    catalog, log = Catalog.load("builtin:travel"), list(traces(4000))
    held_out = rows([trace for trace in log[2000:] if "generated_text" in trace])
    for name, policy in policies(log[:2000], catalog).items():
        job = Analysis(Replayer({"": catalog}, policy), cases=len(held_out))
        faulty = [trace for trace in job.report(Runner().run(job, held_out))["traces"] if trace["status"] != "valid"]
        ran = [trace["truth"]["after"] for trace in faulty if trace["status"] == "repaired"]
        print_row(name, len(faulty), ran.count(True), ran.count(False))


def complexfuncbench() -> None:
    catalog, examples = get_nestful_catalog(name="complexfuncbench"), get_nestful_data(name="complexfuncbench")
    kinds = ("reference-missing", "key-reworded")
    # The set is sorted by domain, so the halves are the even and the odd rows.
    for learned, half in enumerate(("even", "odd")):
        print(f"ComplexFuncBench, learned on the {half} rows")
        log = [{"input": example.request, "output": example.calls} for example in examples[learned::2]]
        held_out = [(index, example) for index, example in enumerate(examples) if index % 2 != learned]
        cases = [case for index, example in held_out for case in inject(example, catalog, index=index, kinds=kinds)]
        for name, policy in policies(log, catalog).items():
            outcomes = Counter(run_case(case, catalog, policy).outcome for case in cases)
            print_row(name, len(cases), outcomes["hands-free"], outcomes["harmed"])


if __name__ == "__main__":
    simulated_agent()
    complexfuncbench()
