"""Breaks a sound sequence in the ways that models do.

Each entry of `FAULTS` makes one fault that the catalog can show, or returns False if the sequence has no place for it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, TypeAlias, TypeVar

from refraction.catalog import Catalog, Tool
from refraction.catalog.schema import Schema
from refraction.catalog.shape import UNKNOWN_SHAPE, Shape, ValueShape
from refraction.model.calls import Step
from refraction.model.references import bare, show_reference, split_label
from refraction.model.values import Json, Path
from refraction.offline.metrics import StepReference, link_calls, references_in, whole_reference_in, write_references

ArgumentKey: TypeAlias = tuple[int, str]
"""A step and one of its parameters, both as the truth has them."""


@dataclass
class Changes:
    """The faults applied so far. They are keyed by places in the sound sequence, so that several can be combined."""

    names: dict[int, str] = field(default_factory=dict)
    labels: dict[int, str | None] = field(default_factory=dict)
    read_as: dict[int | str, str] = field(default_factory=dict)
    parameters: dict[ArgumentKey, str] = field(default_factory=dict)
    values: dict[ArgumentKey, Json] = field(default_factory=dict)
    keys: dict[tuple[ArgumentKey, StepReference], Path] = field(default_factory=dict)
    notations: dict[ArgumentKey, str] = field(default_factory=dict)
    extras: dict[ArgumentKey, Json] = field(default_factory=dict)
    wrappers: dict[int, str] = field(default_factory=dict)
    lost: set[ArgumentKey] = field(default_factory=set)
    lost_steps: set[int] = field(default_factory=set)


class Mutant:
    """A sound sequence that is being broken."""

    def __init__(self, truth: Sequence[Step], catalog: Catalog, memory: dict[str, Json]) -> None:
        self.truth = truth
        self.catalog = catalog
        self.memory = memory
        self.linked = link_calls(truth, memory)
        self.order = list(range(len(truth)))
        self.changes = Changes()
        self.taken: set[tuple[int | str, str]] = set()
        """What a fault has touched, so that the next does not undo it. `<name>` and `<label>` stand for those."""

    def calls(self) -> Iterator[tuple[int, Tool]]:
        return ((step, tool) for step in self.order if (tool := self.catalog.get(self.truth[step].name)))

    def slots(self) -> Iterator[tuple[ArgumentKey, Tool, Any]]:
        """The arguments that no fault has touched."""
        for step, tool in self.calls():
            for name, value in self.linked[step].arguments.items():
                if (step, name) not in self.taken and name in tool.input.properties:
                    yield (step, name), tool, value

    def readers(self, source: int | str) -> list[ArgumentKey]:
        """The arguments of tools that read a step or a memory entry."""
        return [
            (step, name)
            for step, _ in self.calls()
            for name, value in self.linked[step].arguments.items()
            if (step, name) not in self.changes.lost and any(found.source == source for found in references_in(value))
        ]

    def sources(self) -> list[int | str]:
        """The steps and memory entries that are read, and whose labels no fault has touched."""
        every: list[int | str] = [*self.order, *self.memory]
        return [source for source in every if (source, "<label>") not in self.taken and self.readers(source)]

    def label(self, source: int | str) -> str:
        return source if isinstance(source, str) else bare(self.truth[source].label or "")

    def labels_in_use(self) -> set[str | None]:
        true_labels = map(self.label, range(len(self.truth)))
        return {*true_labels, *self.memory, *self.changes.labels.values(), *self.changes.read_as.values()}

    def shape(self, source: int | str) -> Shape:
        if isinstance(source, str):
            return ValueShape(self.memory[source]) if source in self.memory else UNKNOWN_SHAPE
        tool = self.catalog.get(self.truth[source].name)
        return tool.shape if tool else UNKNOWN_SHAPE

    def broken(self) -> list[Step]:
        return [self._step(step) for step in self.order]

    def _step(self, step: int) -> Step:
        changes, arguments = self.changes, {}
        for name, value in self.linked[step].arguments.items():
            slot = step, name
            if slot not in changes.lost:
                written = write_references(changes.values.get(slot, value), partial(self._reference, slot))
                arguments[changes.parameters.get(slot, name)] = written
        arguments |= {name: value for (owner, name), value in changes.extras.items() if owner == step}
        return Step(
            name=changes.names.get(step, self.truth[step].name),
            arguments={changes.wrappers[step]: arguments} if step in changes.wrappers else arguments,
            label=changes.labels.get(step, self.truth[step].label),
        )

    def _reference(self, slot: ArgumentKey, found: StepReference) -> str:
        label = self.changes.read_as.get(found.source) or self.label(found.source)
        text = show_reference(label, self.changes.keys.get((slot, found), found.keys))
        return self.changes.notations.get(slot, "$%s$") % text[1:-1]


# The faults


Injector: TypeAlias = Callable[[Mutant, Random], bool]
_Site = TypeVar("_Site")
_Change = TypeVar("_Change")

_EXTRAS: dict[str, Json] = {"max_items": 5, "use_cache": False, "response_language": "en", "reason": "The user asked."}
_WRAPPERS = ("parameters", "input", "kwargs")
_ENVELOPES: tuple[Path, ...] = (("body",), ("payload",), ("records", 0), ("value",))
_NOTATIONS = ("$%s", "{{%s}}", "${%s}", "%s")


def _pick(
    random: Random, sites: Iterable[_Site], changes: Callable[[_Site], Iterable[_Change]]
) -> tuple[_Site, _Change] | None:
    """Pick a site that can be changed, and one of its changes."""
    shuffled = list(sites)
    random.shuffle(shuffled)
    for site in shuffled:
        if possible := list(changes(site)):
            return site, random.choice(possible)
    return None


def _tool_fault(names: Callable[[Tool, Random], Iterable[str]]) -> Injector:
    def fault(mutant: Mutant, random: Random) -> bool:
        sites = (site for site in mutant.calls() if (site[0], "<name>") not in mutant.taken)
        picked = _pick(random, sites, lambda site: (new for new in names(site[1], random) if new not in mutant.catalog))
        if picked:
            (step, _), name = picked
            mutant.changes.names[step] = name
            mutant.taken.add((step, "<name>"))
        return bool(picked)

    return fault


def _parameter_fault(names: Callable[[str, Tool, Random], Iterable[str]]) -> Injector:
    def fault(mutant: Mutant, random: Random) -> bool:
        def free_names(site: tuple[ArgumentKey, Tool, Any]) -> Iterator[str]:
            (step, name), tool, _ = site
            used = {*tool.input.properties, *mutant.truth[step].arguments, *mutant.changes.parameters.values()}
            return (new for new in names(name, tool, random) if new not in used)

        if picked := _pick(random, mutant.slots(), free_names):
            (slot, _, _), name = picked
            mutant.changes.parameters[slot] = name
            mutant.taken.add(slot)
        return bool(picked)

    return fault


def _value_fault(values: Callable[[Json, Schema, Random], Iterable[Json]]) -> Injector:
    def fault(mutant: Mutant, random: Random) -> bool:
        def refused(site: tuple[ArgumentKey, Tool, Any]) -> Iterator[Json]:
            (_, name), tool, value = site
            schema = tool.input.properties[name]
            return (new for new in values(value, schema, random) if not schema.accepts(new))

        if picked := _pick(random, (site for site in mutant.slots() if not any(references_in(site[2]))), refused):
            (slot, _, _), value = picked
            mutant.changes.values[slot] = value
            mutant.taken.add(slot)
        return bool(picked)

    return fault


def _key_fault(paths: Callable[[Path, str, Random], Iterable[Path]]) -> Injector:
    def fault(mutant: Mutant, random: Random) -> bool:
        def absent(site: tuple[ArgumentKey, StepReference]) -> Iterator[Path]:
            (_, parameter), found = site
            shape = mutant.shape(found.source)
            return (keys for keys in paths(found.keys, parameter, random) if shape.types_at(keys) is None)

        sites = ((slot, found) for slot, _, value in mutant.slots() for found in references_in(value))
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
        yield from list(misspelt(value, random))[:1]


def _lose_argument(*, reference: bool) -> Injector:
    def fault(mutant: Mutant, random: Random) -> bool:
        sites = [
            slot
            for slot, tool, value in mutant.slots()
            if slot[1] in tool.input.required and any(references_in(value)) == reference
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
        if (found := whole_reference_in(value)) and found.keys and (found.source, "<label>") not in mutant.taken
    ]
    if sites:
        slot, found = random.choice(sites)
        mutant.changes.notations[slot] = random.choice(_NOTATIONS)
        # With its label wrong as well, nothing would show that the text is a reference.
        mutant.taken |= {slot, (found.source, "<label>")}
    return bool(sites)


def _other_labels(mutant: Mutant, source: int | str) -> list[str]:
    """Wrong labels for a step: counted from the wrong start, in another style, or named after the tool."""
    stem, number = split_label(mutant.label(source))
    number = number or 0
    labels = [f"{stem}{number - 1}" if number else stem, f"{stem}{len(mutant.truth) + len(mutant.memory) + 1}"]
    labels += [f"{stem}_{number}", f"step{number}"]
    if isinstance(source, int):
        labels.append("_".join([*split(mutant.truth[source].name)[-1:], "info"]))
    return [label for label in labels if label not in mutant.labels_in_use()]


def _label_fault(labels: Callable[[Mutant, int], Iterable[str | None]]) -> Injector:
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
        and not any(found.source in touched for found in references_in(mutant.linked[step].arguments))
    ]
    if steps:
        step = random.choice(steps)
        mutant.order.remove(step)
        mutant.changes.lost_steps.add(step)
    return bool(steps)


# The ways in which a model gets a name nearly right. Each gives the candidates for one name.


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_NAMESPACES = ("functions.", "default_api.", "tool:", "client.", "mcp__toolbox__", "plugins/")
_SUFFIXES = ("Endpoint", "Function", "Request", "V1")
_DULL_WORD = re.compile("a|an|and|api|by|endpoint|for|from|given|in|is|it|its|of|on|or|that|the|this|to|with|[0-9]+")

# Written apart from the repair's own lexicon, and partly beyond it, so that the score is not a test of one table.
_OTHER_WORDS = {
    "get": ("fetch", "load", "request"),
    "search": ("find", "lookup", "locate"),
    "find": ("search", "discover"),
    "list": ("get", "enumerate"),
    "create": ("make", "register"),
    "generate": ("create", "produce"),
    "calculate": ("compute", "estimate"),
    "reserve": ("book",),
    "buy": ("purchase", "order"),
    "send": ("post", "deliver"),
    "details": ("info", "overview"),
    "reviews": ("ratings", "feedback"),
    "query": ("q", "keyword", "phrase"),
    "location": ("place", "area"),
    "destination": ("dest", "target"),
    "origin": ("source", "start"),
    "city": ("town",),
    "date": ("day",),
    "name": ("title",),
    "id": ("identifier", "code", "ref"),
    "number": ("num", "count"),
    "amount": ("sum", "value"),
    "price": ("cost",),
    "text": ("content",),
    "message": ("body", "msg"),
    "latitude": ("lat",),
    "longitude": ("lon", "long"),
    "arrival": ("checkin",),
    "departure": ("depart",),
    "car": ("vehicle",),
    "hotel": ("accommodation",),
    "movie": ("film",),
    "song": ("track",),
}


def split(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def join_like(name: str, words: list[str]) -> str:
    """Join the words in the case, and with the separator, that `name` has."""
    if "_" in name or name.islower():
        return "_".join(word.capitalize() if name[0].isupper() else word for word in words)
    joined = "".join(word.capitalize() for word in words)
    return joined if name[0].isupper() else joined[:1].lower() + joined[1:]


def misspelt(name: str, random: Random) -> Iterator[str]:
    """Yield the name with one letter lost, doubled, swapped with the next, or replaced by a neighbouring key."""
    places = [place for place in range(1, len(name) - 1) if name[place : place + 2].isalpha() and name[place].islower()]
    if len(name) < 4 or not places:
        return
    place = random.choice(places)
    head, letter, tail = name[:place], name[place], name[place + 1 :]
    yield from (head + tail, head + letter * 2 + tail, head + tail[0] + letter + tail[1:])
    yield from (head + row[abs(row.index(letter) - 1)] + tail for row in _KEYBOARD if letter in row)


def restyled(name: str) -> Iterator[str]:
    if words := split(name):
        pascal = "".join(word.capitalize() for word in words)
        yield from ("_".join(words), "-".join(words), pascal, pascal[0].lower() + pascal[1:])


def decorated(name: str) -> Iterator[str]:
    yield from (namespace + name for namespace in _NAMESPACES)
    yield from (f"{name}_{suffix.lower()}" if "_" in name else name + suffix for suffix in _SUFFIXES)


def reworded(name: str, context: str, random: Random) -> Iterator[str]:
    """Yield the name with a word replaced, lost, moved, made plural, or borrowed from `context`."""
    words = split(name)
    if not words:
        return
    variants = [
        [*words[:place], random.choice(_OTHER_WORDS[word]), *words[place + 1 :]]
        for place, word in enumerate(words)
        if word in _OTHER_WORDS
    ]
    variants.append([*words[:-1], words[-1][:-1] if words[-1].endswith("s") else f"{words[-1]}s"])
    if len(words) > 1:
        lost = random.randrange(len(words))
        variants += [words[:lost] + words[lost + 1 :], [*words[1:], words[0]]]
    if borrowed := [word for word in _telling_words(context) if word not in words]:
        variants.append([random.choice(borrowed), *words])
    yield from (join_like(name, variant) for variant in variants if any(variant))


def paraphrased(name: str, description: str) -> Iterator[str]:
    """The name that a model makes up when it remembers only what the thing is for."""
    words = _telling_words(description)
    yield from (join_like(name, words[:count]) for count in (2, 3) if len(words) >= count)


def _telling_words(text: str) -> list[str]:
    return list(dict.fromkeys(word for word in split(text[:200]) if not _DULL_WORD.fullmatch(word)))


FAULTS: dict[str, Injector] = {
    "tool-misspelt": _tool_fault(lambda tool, random: misspelt(tool.name, random)),
    "tool-restyled": _tool_fault(lambda tool, _: restyled(tool.name)),
    "tool-decorated": _tool_fault(lambda tool, _: decorated(tool.name)),
    "tool-reworded": _tool_fault(lambda tool, random: reworded(tool.name, tool.description, random)),
    "tool-made-up": _tool_fault(lambda tool, _: paraphrased(tool.name, tool.description)),
    "label-wrong": _label_fault(_other_labels),
    "label-missing": _label_fault(lambda *_: [None]),
    "label-reused": _label_fault(_earlier_labels),
    "parameter-misspelt": _parameter_fault(lambda name, _, random: misspelt(name, random)),
    "parameter-restyled": _parameter_fault(lambda name, *_: restyled(name)),
    "parameter-reworded": _parameter_fault(lambda name, tool, random: reworded(name, tool.name, random)),
    "parameter-made-up": _parameter_fault(
        lambda name, tool, _: paraphrased(name, str(tool.input.properties[name].node.get("description", "")))
    ),
    "argument-extra": _add_argument,
    "arguments-wrapped": _wrap_arguments,
    "literal-missing": _lose_argument(reference=False),
    "reference-missing": _lose_argument(reference=True),
    "reference-dangling": _dangle_reference,
    "reference-forward": _read_too_early,
    "reference-miswritten": _miswrite_reference,
    "key-misspelt": _key_fault(_last_key(lambda key, _, random: misspelt(key, random))),
    "key-reworded": _key_fault(
        _last_key(lambda key, parameter, random: [parameter, *reworded(key, parameter, random)])
    ),
    "key-nesting": _key_fault(_renested),
    "step-missing": _lose_step,
    "value-type": _value_fault(_retyped),
    "value-enum": _value_fault(_off_enum),
}
