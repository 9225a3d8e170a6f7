"""One shot, blind retries, Refraction alone and Refine, with a real model on the same tasks. Not run in CI.

    python benchmarks/refine_model.py --base-url URL --model NAME

Equal requests are sent once, so every method starts from the same first reply. `--replies FILE` keeps the replies,
to resume a run or to score it again.

The tools are listed in the prompt, with one example. Attempts are at temperatures 0, 0.5 and 1, and stop at a sound
one.
"""

import argparse
import hashlib
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from openai.types.chat import ChatCompletion

from refraction import Call, Catalog, Guard, Refine
from refraction.integrations.openai_compatible import OpenAIGenerator
from refraction.runtime.refine import Turn

MAX_TOKENS = 48
# Shows a very small model the form of a call. No task uses this tool.
EXAMPLE = [
    {"role": "user", "content": "Translate hello into German."},
    {"role": "assistant", "content": 'translate(text="hello", language="German")'},
]


class Model:
    """The generator, with a seed for each attempt and a memory of its replies."""

    def __init__(self, base_url: str, name: str, file: Path | None) -> None:
        self.generator = OpenAIGenerator(
            name, base_url=base_url, native_tools=False, timeout=600, max_tokens=MAX_TOKENS
        )
        self.file = file
        self.replies = dict(map(json.loads, file.read_text().splitlines())) if file and file.exists() else {}

    def __call__(self, prompt: str, turn: Turn) -> ChatCompletion | str:
        self.generator.options["seed"] = turn.number
        request = self.generator._request(turn, {"messages": EXAMPLE, "prompt": prompt})
        key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        if key not in self.replies:
            reply = self.generator(messages=EXAMPLE, prompt=prompt, turn=turn)
            self.replies[key] = reply if isinstance(reply, str) else reply.model_dump(mode="json")
            if self.file:
                with self.file.open("a") as file:
                    print(json.dumps([key, self.replies[key]]), file=file)
        kept = self.replies[key]
        return kept if isinstance(kept, str) else ChatCompletion.construct(**kept)


def methods(model: Model, catalog: Catalog) -> dict[str, Refine]:
    # The baselines get Refraction's reader and checker, and none of its repairs.
    unrepaired = Guard(catalog, mode="validate")
    return {
        "One shot": Refine(model, N=1, guard=unrepaired),
        "Blind retries": Refine(model, N=3, guard=unrepaired, strategy="best_of_n"),
        "Refraction alone": Refine(model, N=1, catalog=catalog),
        "Refraction with blind retries": Refine(model, N=3, catalog=catalog, strategy="best_of_n"),
        "`Refine`": Refine(model, N=3, catalog=catalog),
    }


def is_correct(calls: list[Call], name: str, arguments: dict[str, Any], catalog: Catalog) -> bool:
    """Exactly the expected call. Case is ignored, and so is an argument that only states its default."""
    properties = catalog[name].input.properties
    defaults = {key: schema.defaults[0] for key, schema in properties.items() if schema.defaults}
    return [(call.name, folded(defaults | call.arguments)) for call in calls] == [(name, folded(defaults | arguments))]


def folded(arguments: dict[str, Any]) -> Any:
    return json.loads(json.dumps(arguments).lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", type=Path, default=Path(__file__).with_name("refine_tasks.yaml"))
    parser.add_argument("--replies", type=Path)
    options = parser.parse_args()
    model = Model(options.base_url, options.model, options.replies)
    totals: dict[str, Counter[str]] = {}
    count = 0
    for group in yaml.safe_load(options.tasks.read_text())["groups"]:
        catalog = Catalog.load(group["tools"])
        loops = methods(model, catalog)
        for prompt, name, arguments in group["tasks"]:
            count += 1
            print(f"task {count}: {prompt}", file=sys.stderr)
            for method, loop in loops.items():
                outcome = loop.update(fail_count=0)(prompt=prompt)
                correct = is_correct(outcome.calls, name, arguments, catalog)
                tally = totals.setdefault(method, Counter())
                tally.update(sound=int(outcome.runnable), correct=int(correct), calls=outcome.model_calls)
    print(f"{options.model}, {count} tasks\n")
    print("| Method | Sound | Correct | Sound but wrong | Model calls |\n|---|---|---|---|---|")
    for method, tally in totals.items():
        shares = (tally["sound"], tally["correct"], tally["sound"] - tally["correct"])
        print(f"| {method} | {' | '.join(f'{n} ({n / count:.0%})' for n in shares)} | {tally['calls']} |")


if __name__ == "__main__":
    main()
