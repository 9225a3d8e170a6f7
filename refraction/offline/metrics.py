"""Compares sequences of calls whatever labels they use, and scores how close one is to the gold one."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq

from refraction.model.calls import RESULT_STEP, Step
from refraction.model.references import Syntax, bare
from refraction.model.values import Json, Path, canonical, map_strings

METRICS = ("function_f1", "parameter_f1", "partial_match", "full_match")


class StepReference(NamedTuple):
    source: int | str
    """The place of an earlier step, or else the label as written: a memory entry, a question or nothing."""
    keys: Path


@dataclass(frozen=True, slots=True)
class Template:
    """A string that holds references."""

    pieces: tuple[str | StepReference, ...]


class LinkedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    """Plain JSON, with a `Template` for each string that holds a reference."""


def link_calls(steps: Sequence[Step], known: Iterable[str] = ()) -> list[LinkedCall]:
    """Replace each reference by the step that it reads. `known` are the other names that one may use."""
    labels = [bare(step.label or "") for step in steps]
    names = [*filter(None, labels), *known]
    syntax = Syntax(names, guess=bool(names))
    visible: dict[str, int] = {}

    def template(text: str) -> str | Template:
        pieces: list[str | StepReference] = []
        position = 0
        for found in syntax.find(text) if "$" in text else ():
            pieces += [text[position : found.start], StepReference(visible.get(found.label, found.label), found.keys)]
            position = found.end
        return Template(tuple(piece for piece in (*pieces, text[position:]) if piece != "")) if pieces else text

    linked = []
    for place, (step, label) in enumerate(zip(steps, labels, strict=True)):
        linked.append(LinkedCall(step.name, map_strings(step.arguments, template)))
        visible[label] = place
    return linked


def references_in(value: Any) -> Iterator[StepReference]:
    if isinstance(value, Template):
        yield from (piece for piece in value.pieces if isinstance(piece, StepReference))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def whole_reference_in(value: Any) -> StepReference | None:
    """The reference that is all of this value, if there is one."""
    if isinstance(value, Template) and len(value.pieces) == 1 and isinstance(value.pieces[0], StepReference):
        return value.pieces[0]
    return None


def write_references(value: Any, show: Callable[[StepReference], str]) -> Json:
    """Turn a linked value back into plain JSON, with `show` writing each reference."""
    if isinstance(value, Template):
        return "".join(show(piece) if isinstance(piece, StepReference) else piece for piece in value.pieces)
    if isinstance(value, list):
        return [write_references(item, show) for item in value]
    if isinstance(value, dict):
        return {key: write_references(item, show) for key, item in value.items()}
    return value


# Refraction's own measures


class CanonicalCall(NamedTuple):
    """A call with no labels in it: a reference names its producer as the nth call to a tool."""

    name: str
    arguments: dict[str, str]

    @property
    def key(self) -> Hashable:
        return self.name, frozenset(self.arguments.items())


def canonical_calls(steps: Sequence[Step], known: Iterable[str] = ()) -> list[CanonicalCall]:
    """Rewrite the steps without labels, so that two sequences can be compared."""
    counts: Counter[str] = Counter()
    producers = []
    for name in (step.name for step in steps):
        counts[name] += 1
        producers.append(f"{name}#{counts[name]}")

    def show(found: StepReference) -> str:
        return f"\0{producers[found.source] if isinstance(found.source, int) else found.source}{found.keys}\0"

    return [
        CanonicalCall(
            call.name,
            {name: canonical(write_references(_whole(value), show)) for name, value in call.arguments.items()},
        )
        for call in link_calls(steps, known)
    ]


def _whole(value: Any) -> Any:
    """Make a whole float an int, so that `5.0` equals `5`."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def compare(predicted: Sequence[CanonicalCall], gold: Sequence[CanonicalCall]) -> Counter[str]:
    """Count how one prediction matches its gold. Add the counts up over a set, and pass the sum to `scores`."""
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


def same_calls(calls: Sequence[CanonicalCall], truth: Sequence[CanonicalCall]) -> bool:
    """Whether they make the same calls, up to labels and the order of calls to different tools."""
    ours, theirs = ([call.key for call in side if call.name != RESULT_STEP] for side in (calls, truth))
    return len(ours) == len(theirs) == _shared(ours, theirs)
