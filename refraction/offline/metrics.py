"""NESTFUL's metrics: how close a sequence is to the gold one."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq

from refraction.model.calls import RESULT_STEP, Step
from refraction.model.values import canonical
from refraction.offline.linking import Link, link, write

METRICS = ("function_f1", "parameter_f1", "partial_match", "full_match")


class Grounded(NamedTuple):
    """A call with no labels in it: a reference names its producer as the nth call to a tool."""

    name: str
    arguments: dict[str, str]

    @property
    def key(self) -> Hashable:
        return self.name, frozenset(self.arguments.items())


def ground(steps: Sequence[Step], known: Iterable[str] = ()) -> list[Grounded]:
    """One for each step."""
    counts: Counter[str] = Counter()
    producers = []
    for name in (step.name for step in steps):
        counts[name] += 1
        producers.append(f"{name}#{counts[name]}")

    def show(found: Link) -> str:
        return f"\0{producers[found.source] if isinstance(found.source, int) else found.source}{found.keys}\0"

    return [
        Grounded(call.name, {name: canonical(write(_whole(value), show)) for name, value in call.arguments.items()})
        for call in link(steps, known)
    ]


def _whole(value: Any) -> Any:
    """`5.0` is `5`."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def compare(predicted: Sequence[Grounded], gold: Sequence[Grounded]) -> Counter[str]:
    """The counts of one pair. Add them up over a set, and pass the sum to `scores`."""
    sides = [[call for call in side if call.name not in (RESULT_STEP, "")] for side in (predicted, gold)]
    counts: Counter[str] = Counter(pairs=1)
    functions = [[call.name for call in side] for side in sides]
    parameters = [[(call.name, name) for call in side for name in call.arguments] for side in sides]
    for kind, (ours, theirs) in (("functions", functions), ("parameters", parameters)):
        counts[f"{kind} shared"] = _shared(ours, theirs)
        counts[f"{kind} named"] = len(ours) + len(theirs)
    numbers: dict[Hashable, int] = {}
    matched = LCSseq.similarity(*([numbers.setdefault(call.key, len(numbers)) for call in side] for side in sides))
    length = max(map(len, sides))
    # Whole numbers by length, so that the sum is exact in whatever order it is taken.
    counts[f"matched of {length or 1}"] = matched if length else 1
    counts["full"] = matched == length
    return counts


def _shared(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> int:
    return len(ours) if ours == theirs else (Counter(ours) & Counter(theirs)).total()


def scores(counts: Mapping[str, int]) -> dict[str, float]:
    def f1(kind: str) -> float:
        named = counts.get(f"{kind} named", 0)
        return 2 * counts.get(f"{kind} shared", 0) / named if named else 1.0

    shares = sorted(count / int(key.split()[-1]) for key, count in counts.items() if key.startswith("matched of"))
    pairs = counts["pairs"]
    figures = f1("functions"), f1("parameters"), sum(shares) / pairs, counts.get("full", 0) / pairs
    return dict(zip(METRICS, figures, strict=True))


def same_calls(calls: Sequence[Grounded], truth: Sequence[Grounded]) -> bool:
    """Whether they make the same calls, up to labels and the order of calls to different tools."""
    ours, theirs = ([call.key for call in side if call.name != RESULT_STEP] for side in (calls, truth))
    return len(ours) == len(theirs) == _shared(ours, theirs)
