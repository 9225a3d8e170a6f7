"""The four figures that compare a prediction's text with the gold's."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

from refraction.model.calls import RESULT_STEP
from refraction.model.values import Json


class Scored(NamedTuple):
    """A call as the scorer sees it."""

    name: str
    slots: list[str] | None
    """Each argument as `name = value`, sorted. None if it has no object of arguments, and so matches nothing."""
    place: int
    """Where it stands in the list as written."""


Task: TypeAlias = tuple[Sequence[Scored], Sequence[Scored]]
"""The gold calls, and the predicted ones."""


def listed(text: str) -> list[Json]:
    """The entries of a reply that is a list in strict JSON. Any other reply has none."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return entries if isinstance(entries, list) else []


def gold_calls(entries: list[Json]) -> list[Scored]:
    return _grounded(entries, predicted=False)


def predicted_calls(text: str) -> list[Scored]:
    entries = listed(text)
    if "label" in text:
        return _grounded(entries, predicted=True)
    return [
        Scored(str(entry["name"]), _slots(entry.get("arguments"), predicted=True), place)
        for place, entry in enumerate(entries)
        if _is_named(entry)
    ]


def _grounded(entries: list[Json], *, predicted: bool) -> list[Scored]:
    """With the name of a call in place of its label. One malformed call voids all."""
    if not all(map(_is_named, entries)):
        return []
    calls = {place: entry for place, entry in enumerate(entries) if entry["name"] != RESULT_STEP}
    given = {place: call.get("arguments", call.get("parameters", {})) for place, call in calls.items()}
    if not all(isinstance(given[at], dict) and isinstance(call.get("label", ""), str) for at, call in calls.items()):
        return []
    names = {call["label"].replace("$", ""): str(call["name"]) for call in calls.values() if "label" in call}

    def named(value: Json) -> Json:
        if not isinstance(value, str) or not value.startswith("$var") or "." not in value:
            return value
        label = value.partition(".")[0].replace("$", "")
        return value.replace(label, names.get(label, label))

    def grounded(arguments: dict[str, Json]) -> dict[str, Json]:
        return {key: [*map(named, one)] if isinstance(one, list) else named(one) for key, one in arguments.items()}

    return [
        Scored(str(call["name"]), _slots(grounded(given[place]), predicted=predicted), place)
        for place, call in calls.items()
    ]


def _is_named(entry: Json) -> bool:
    return isinstance(entry, dict) and "name" in entry


def _slots(arguments: Json, *, predicted: bool) -> list[str] | None:
    def closed(value: Json) -> Json:
        is_open = predicted and isinstance(value, str) and value.startswith("$") and not value.endswith("$")
        return f"{value}$" if is_open else value

    return sorted(f"{key} = {closed(one)}" for key, one in arguments.items()) if isinstance(arguments, dict) else None


def pairs(gold: Sequence[Scored], predicted: Sequence[Scored]) -> list[tuple[Scored | None, Scored | None]]:
    """By position if they are equally long. Else each gold call takes the next predicted one, if it has its name."""
    if len(gold) == len(predicted):
        return list(zip(gold, predicted, strict=True))
    found: list[tuple[Scored | None, Scored | None]] = []
    taken = 0
    for call in gold:
        agrees = taken < len(predicted) and predicted[taken].name == call.name
        found.append((call, predicted[taken] if agrees else None))
        taken += agrees
    return found + [(None, call) for call in predicted[taken:]]


def matches(gold: Sequence[Scored], predicted: Sequence[Scored]) -> list[Scored]:
    """The predicted calls that equal the gold ones with which they are paired."""
    return [ours for theirs, ours in pairs(gold, predicted) if ours and theirs and ours[:2] == theirs[:2]]


def partial_match(gold: Sequence[Scored], predicted: Sequence[Scored]) -> float:
    return len(matches(gold, predicted)) / (len(pairs(gold, predicted)) or 1)


def figures(tasks: Sequence[Task]) -> dict[str, float]:
    shares = [partial_match(*task) for task in tasks]
    return {
        "f1_intent": _macro_f1(({call.name for call in gold}, {call.name for call in ours}) for gold, ours in tasks),
        "f1_slot": _macro_f1(pair for task in tasks for pair in _slots_by_tool(task)),
        "partial_match": fmean(shares),
        "full_match": fmean(share == 1 for share in shares),
    }


def _slots_by_tool(task: Task) -> list[tuple[set[str], set[str]]]:
    """Only each side's last call to a tool counts."""
    gold, predicted = ({call.name: set(call.slots or ()) for call in side} for side in task)
    return [(gold.get(name, set()), predicted.get(name, set())) for name in gold | predicted]


def _macro_f1(sets: Iterable[tuple[set[str], set[str]]]) -> float:
    """The mean over the items of the gold sets. An item that no gold set has costs nothing."""
    wanted, given, shared = Counter[str](), Counter[str](), Counter[str]()
    for gold, predicted in sets:
        wanted.update(gold)
        given.update(predicted)
        shared.update(gold & predicted)
    return fmean(2 * shared[item] / (count + given[item]) for item, count in wanted.items()) if wanted else 0.0
