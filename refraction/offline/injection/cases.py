"""Broken sequences, by seed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from refraction.api.functions import refract
from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.model.calls import Step
from refraction.model.references import bare
from refraction.model.values import Json
from refraction.offline.datasets import Example
from refraction.offline.injection.faults import FAULTS
from refraction.offline.injection.mutant import Mutant, Slot
from refraction.offline.injection.results import stand_in
from refraction.offline.linking import link, links_in

_FAULT_COUNTS = {"two-faults": 2, "three-faults": 3, "memory-one-fault": 1, "memory-two-faults": 2}
KINDS = (*FAULTS, *_FAULT_COUNTS)


@dataclass(frozen=True)
class Case:
    """One broken sequence, and what it should come back as."""

    example: int
    kind: str
    faults: tuple[str, ...]
    request: str
    broken: list[Step]
    truth: list[Step]
    memory: dict[str, Json]
    lost: frozenset[Slot]
    """The arguments whose values were destroyed, for which a question is fair."""
    lost_steps: frozenset[int]

    @property
    def needs_no_help(self) -> bool:
        """Whether no value was destroyed, and no argument must be dropped."""
        return not (self.lost or self.lost_steps or "argument-extra" in self.faults)


def inject(
    example: Example, catalog: Catalog, *, index: int = 0, seed: int = 0, kinds: Collection[str] = KINDS
) -> Iterator[Case]:
    """One case of each kind that the example has room for, and none if the example is itself faulty.

    A case depends only on the example, its `index`, the seed and the kind.
    """
    check_kinds(kinds)
    gold = refract(example.calls, catalog)
    if gold.status != "valid":
        return
    for kind in (kind for kind in KINDS if kind in kinds):
        random = Random(f"{seed}/{index}/{kind}")
        on_memory = kind.startswith("memory")
        mutant = _one_step(gold.parsed, catalog, random) if on_memory else Mutant(gold.parsed, catalog, {})
        if mutant and (faults := _break(mutant, kind, random)):
            lost, lost_steps = frozenset(mutant.changes.lost), frozenset(mutant.changes.lost_steps)
            yield Case(
                index, kind, faults, example.request, mutant.broken(), [*mutant.truth], mutant.memory, lost, lost_steps
            )


def check_kinds(kinds: Collection[str]) -> None:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise OptionError(f"there is no kind of fault {unknown[0]!r}, only {', '.join(KINDS)}")


def _break(mutant: Mutant, kind: str, random: Random) -> tuple[str, ...]:
    names = [kind] if kind in FAULTS else random.sample(list(FAULTS), len(FAULTS))
    made = []
    for name in names:
        if FAULTS[name](mutant, random):
            made.append(name)
            if len(made) == _FAULT_COUNTS.get(kind, 1):
                return tuple(made)
    return ()


def _one_step(steps: Sequence[Step], catalog: Catalog, random: Random) -> Mutant | None:
    """A step that reads earlier ones, with all of those as its memory."""
    linked = link(steps)
    readers = [place for place, call in enumerate(linked) if call.name in catalog and any(links_in(call.arguments))]
    if not readers:
        return None
    chosen = random.choice(readers)
    links = [found for call in linked for found in links_in(call.arguments)]
    memory = {}
    for place, step in enumerate(steps[:chosen]):
        if step.label and (tool := catalog.get(step.name)):
            label = bare(step.label)
            memory[label] = stand_in(tool.output, (found.keys for found in links if found.source == place), label)
    truth = [steps[chosen]]
    sound = refract([truth[0].model_dump()], catalog, memory=memory).status == "valid"
    return Mutant(truth, catalog, memory) if sound else None
