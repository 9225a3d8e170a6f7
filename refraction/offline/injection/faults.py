"""Each fault breaks a sequence in one place, against the catalog, or returns False if it has no such place."""

import json
from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import Any, TypeAlias, TypeVar

from refraction.catalog import Tool
from refraction.catalog.schema import Schema
from refraction.model.references import split_label
from refraction.model.values import Json, Path
from refraction.offline.injection import slips
from refraction.offline.injection.mutant import Mutant, Slot
from refraction.offline.linking import Link, links_in, whole_link

Fault: TypeAlias = Callable[[Mutant, Random], bool]
_Site = TypeVar("_Site")
_Change = TypeVar("_Change")

_EXTRAS: dict[str, Json] = {"max_items": 5, "use_cache": False, "response_language": "en", "reason": "The user asked."}
_WRAPPERS = ("parameters", "input", "kwargs")
_ENVELOPES: tuple[Path, ...] = (("body",), ("payload",), ("records", 0), ("value",))
_NOTATIONS = ("$%s", "{{%s}}", "${%s}", "%s")


def _pick(
    random: Random, sites: Iterable[_Site], changes: Callable[[_Site], Iterable[_Change]]
) -> tuple[_Site, _Change] | None:
    """A site that can be changed, and one of its changes."""
    shuffled = list(sites)
    random.shuffle(shuffled)
    for site in shuffled:
        if possible := list(changes(site)):
            return site, random.choice(possible)
    return None


def _tool_fault(names: Callable[[Tool, Random], Iterable[str]]) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        sites = (site for site in mutant.calls() if (site[0], "<name>") not in mutant.taken)
        picked = _pick(random, sites, lambda site: (new for new in names(site[1], random) if new not in mutant.catalog))
        if picked:
            (step, _), name = picked
            mutant.changes.names[step] = name
            mutant.taken.add((step, "<name>"))
        return bool(picked)

    return fault


def _parameter_fault(names: Callable[[str, Tool, Random], Iterable[str]]) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        def free_names(site: tuple[Slot, Tool, Any]) -> Iterator[str]:
            (step, name), tool, _ = site
            used = {*tool.input.properties, *mutant.truth[step].arguments, *mutant.changes.parameters.values()}
            return (new for new in names(name, tool, random) if new not in used)

        if picked := _pick(random, mutant.slots(), free_names):
            (slot, _, _), name = picked
            mutant.changes.parameters[slot] = name
            mutant.taken.add(slot)
        return bool(picked)

    return fault


def _value_fault(values: Callable[[Json, Schema, Random], Iterable[Json]]) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        def refused(site: tuple[Slot, Tool, Any]) -> Iterator[Json]:
            (_, name), tool, value = site
            schema = tool.input.properties[name]
            return (new for new in values(value, schema, random) if not schema.accepts(new))

        if picked := _pick(random, (site for site in mutant.slots() if not any(links_in(site[2]))), refused):
            (slot, _, _), value = picked
            mutant.changes.values[slot] = value
            mutant.taken.add(slot)
        return bool(picked)

    return fault


def _key_fault(paths: Callable[[Path, str, Random], Iterable[Path]]) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        def absent(site: tuple[Slot, Link]) -> Iterator[Path]:
            (_, parameter), found = site
            shape = mutant.shape(found.source)
            return (keys for keys in paths(found.keys, parameter, random) if shape.types_at(keys) is None)

        sites = ((slot, found) for slot, _, value in mutant.slots() for found in links_in(value))
        if picked := _pick(random, (site for site in sites if site[1].keys), absent):
            mutant.changes.keys[picked[0]] = picked[1]
            mutant.taken.add(picked[0][0])
        return bool(picked)

    return fault


def _last_key(names: Callable[[str, str, Random], Iterable[str]]) -> Callable[[Path, str, Random], Iterator[Path]]:
    def paths(keys: Path, parameter: str, random: Random) -> Iterator[Path]:
        if isinstance(keys[-1], str):
            yield from ((*keys[:-1], name) for name in names(keys[-1], parameter, random))

    return paths


def _renested(keys: Path, _parameter: str, random: Random) -> Iterator[Path]:
    yield (*random.choice(_ENVELOPES), *keys)
    names = [key for key in keys if isinstance(key, str)]
    if len(names) > 1:
        yield from ((names[-1],), ("_".join(names),))


def _retyped(value: Json, _schema: Schema, _random: Random) -> Iterator[Json]:
    if not isinstance(value, str):
        yield json.dumps(value)
    if isinstance(value, bool):
        yield str(value)
    elif isinstance(value, list):
        yield from value if len(value) == 1 else ()
    elif isinstance(value, str):
        yield int(value) if value.isascii() and value.isdigit() and not value.startswith("0") else [value]


def _off_enum(value: Json, schema: Schema, random: Random) -> Iterator[Json]:
    if isinstance(value, str) and value in schema.choices:
        yield from (value.upper(), value.lower(), value.title(), value.replace("_", " "))
        yield from list(slips.misspelt(value, random))[:1]


def _lose_argument(*, reference: bool) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        sites = [
            slot
            for slot, tool, value in mutant.slots()
            if slot[1] in tool.input.required and any(links_in(value)) == reference
        ]
        if sites:
            slot = random.choice(sites)
            mutant.changes.lost.add(slot)
            mutant.taken.add(slot)
        return bool(sites)

    return fault


def _add_argument(mutant: Mutant, random: Random) -> bool:
    picked = _pick(random, mutant.calls(), lambda site: (key for key in _EXTRAS if key not in site[1].input.properties))
    if picked:
        (step, _), name = picked
        mutant.changes.extras[step, name] = _EXTRAS[name]
        mutant.taken.add((step, name))
    return bool(picked)


def _wrap_arguments(mutant: Mutant, random: Random) -> bool:
    sites = (site for site in mutant.calls() if mutant.truth[site[0]].arguments)
    if picked := _pick(random, sites, lambda site: (key for key in _WRAPPERS if key not in site[1].input.properties)):
        (step, _), name = picked
        mutant.changes.wrappers[step] = name
        mutant.taken.add((step, name))
    return bool(picked)


def _miswrite_reference(mutant: Mutant, random: Random) -> bool:
    sites = [
        (slot, found)
        for slot, _, value in mutant.slots()
        if (found := whole_link(value)) and found.keys and (found.source, "<label>") not in mutant.taken
    ]
    if sites:
        slot, found = random.choice(sites)
        mutant.changes.notations[slot] = random.choice(_NOTATIONS)
        # With its label wrong as well, nothing would show that the text is a reference.
        mutant.taken |= {slot, (found.source, "<label>")}
    return bool(sites)


def _other_labels(mutant: Mutant, source: int | str) -> list[str]:
    """Labels that nothing has: counted from the wrong start, in another style, or named after the tool."""
    stem, number = split_label(mutant.label(source))
    number = number or 0
    labels = [f"{stem}{number - 1}" if number else stem, f"{stem}{len(mutant.truth) + len(mutant.memory) + 1}"]
    labels += [f"{stem}_{number}", f"step{number}"]
    if isinstance(source, int):
        labels.append("_".join([*slips.split(mutant.truth[source].name)[-1:], "info"]))
    return [label for label in labels if label not in mutant.labels_in_use()]


def _label_fault(labels: Callable[[Mutant, int], Iterable[str | None]]) -> Fault:
    def fault(mutant: Mutant, random: Random) -> bool:
        steps = (source for source in mutant.sources() if isinstance(source, int))
        if picked := _pick(random, steps, lambda step: labels(mutant, step)):
            mutant.changes.labels[picked[0]] = picked[1]
            mutant.taken.add((picked[0], "<label>"))
        return bool(picked)

    return fault


def _earlier_labels(mutant: Mutant, step: int) -> list[str]:
    return [mutant.label(earlier) for earlier in mutant.order[: mutant.order.index(step)] if mutant.label(earlier)]


def _dangle_reference(mutant: Mutant, random: Random) -> bool:
    if picked := _pick(random, mutant.sources(), lambda source: _other_labels(mutant, source)):
        mutant.changes.read_as[picked[0]] = picked[1]
        mutant.taken.add((picked[0], "<label>"))
    return bool(picked)


def _read_too_early(mutant: Mutant, random: Random) -> bool:
    steps = (source for source in mutant.sources() if isinstance(source, int))
    if picked := _pick(random, steps, lambda step: [reader for reader, _ in mutant.readers(step)][:1]):
        producer, reader = picked
        mutant.order.remove(producer)
        mutant.order.insert(mutant.order.index(reader) + 1, producer)
        mutant.taken.add((producer, "<moved>"))
    return bool(picked)


def _lose_step(mutant: Mutant, random: Random) -> bool:
    touched = {step for step, _ in mutant.taken}
    sources = mutant.sources()
    steps = [
        step
        for step in sources
        if isinstance(step, int)
        and step not in touched
        and not any(found.source in touched for found in links_in(mutant.linked[step].arguments))
    ]
    if steps:
        step = random.choice(steps)
        mutant.order.remove(step)
        mutant.changes.lost_steps.add(step)
    return bool(steps)


FAULTS: dict[str, Fault] = {
    "tool-misspelt": _tool_fault(lambda tool, random: slips.misspelt(tool.name, random)),
    "tool-restyled": _tool_fault(lambda tool, _: slips.restyled(tool.name)),
    "tool-decorated": _tool_fault(lambda tool, _: slips.decorated(tool.name)),
    "tool-reworded": _tool_fault(lambda tool, random: slips.reworded(tool.name, tool.description, random)),
    "tool-made-up": _tool_fault(lambda tool, _: slips.paraphrased(tool.name, tool.description)),
    "label-wrong": _label_fault(_other_labels),
    "label-missing": _label_fault(lambda *_: [None]),
    "label-reused": _label_fault(_earlier_labels),
    "parameter-misspelt": _parameter_fault(lambda name, _, random: slips.misspelt(name, random)),
    "parameter-restyled": _parameter_fault(lambda name, *_: slips.restyled(name)),
    "parameter-reworded": _parameter_fault(lambda name, tool, random: slips.reworded(name, tool.name, random)),
    "parameter-made-up": _parameter_fault(
        lambda name, tool, _: slips.paraphrased(name, str(tool.input.properties[name].node.get("description", "")))
    ),
    "argument-extra": _add_argument,
    "arguments-wrapped": _wrap_arguments,
    "literal-missing": _lose_argument(reference=False),
    "reference-missing": _lose_argument(reference=True),
    "reference-dangling": _dangle_reference,
    "reference-forward": _read_too_early,
    "reference-miswritten": _miswrite_reference,
    "key-misspelt": _key_fault(_last_key(lambda key, _, random: slips.misspelt(key, random))),
    "key-reworded": _key_fault(
        _last_key(lambda key, parameter, random: [parameter, *slips.reworded(key, parameter, random)])
    ),
    "key-nesting": _key_fault(_renested),
    "step-missing": _lose_step,
    "value-type": _value_fault(_retyped),
    "value-enum": _value_fault(_off_enum),
}
