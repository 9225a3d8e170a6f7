"""Whether hints that were learned on one half of a log help on the other half.

    python benchmarks/offline_hints.py

The first log is a simulated agent's, whose habits are ours. The second is ComplexFuncBench's gold sequences, which are
not: the held-out half has one reference taken out of each sequence, or one of its keys reworded.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from offline_agent import traces

from refraction import Catalog, Policy
from refraction.offline import learning
from refraction.offline.analysis import Analysis
from refraction.offline.datasets import get_nestful_catalog, get_nestful_data
from refraction.offline.injection import inject, rates, run_case
from refraction.offline.logs.lines import Row
from refraction.offline.replay import Replayer
from refraction.offline.running.runner import Runner


def rows(items: list[Any]) -> list[Row]:
    return [Row("log", line, json.dumps(item)) for line, item in enumerate(items, 1)]


def policies(items: list[Any], catalog: Catalog) -> dict[str, Policy]:
    hints = learning.hints(Runner().run(learning.Learning(Replayer({"": catalog}, stepwise=True)), rows(items)))
    aliases = len(hints.tool_aliases) + len(hints.parameter_aliases)
    print(f"  {aliases} aliases and {len(hints.mappings)} mappings from {len(items):,} traces")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hints.json")
        path.write_text(hints.to_text(), "utf-8")
        return {"without hints": Policy(), "with hints": Policy(hints=path)}


def simulated_agent() -> None:
    print("A simulated agent")
    catalog, log = Catalog.load("builtin:travel"), list(traces(4000))
    held_out = rows([trace for trace in log[2000:] if "generated_text" in trace])
    for name, policy in policies(log[:2000], catalog).items():
        job = Analysis(Replayer({"": catalog}, policy), cases=len(held_out))
        faulty = [trace for trace in job.report(Runner().run(job, held_out))["traces"] if trace["status"] != "valid"]
        ran = [trace["truth"]["after"] for trace in faulty if trace["status"] == "repaired"]
        right, harmed = sum(ran) / len(faulty), ran.count(False) / len(faulty)
        print(f"  {name:14} of {len(faulty)} faulty plans, {right:.1%} right unattended, {harmed:.1%} harmed")


def complexfuncbench() -> None:
    print("ComplexFuncBench")
    catalog, examples = get_nestful_catalog(name="complexfuncbench"), get_nestful_data(name="complexfuncbench")
    kinds = ("reference-missing", "key-reworded")
    # The set is sorted by domain, so the halves are the even and the odd rows.
    cases = [case for n, one in enumerate(examples) if n % 2 for case in inject(one, catalog, index=n, kinds=kinds)]
    for name, policy in policies([example.calls for example in examples[::2]], catalog).items():
        found = rates(run_case(case, catalog, policy) for case in cases)["all"]
        right = found.outcomes["hands-free"] / found.cases
        print(f"  {name:14} of {found.cases} broken sequences, {right:.1%} right unattended, {found.harmed:.1%} harmed")


if __name__ == "__main__":
    simulated_agent()
    complexfuncbench()
