"""Which calls of a sequence must wait for which."""

from collections.abc import Container, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter

from refraction.api.result import Result
from refraction.checker import Flow
from refraction.gate.harm import Harm, effects, harm
from refraction.model.references import bare
from refraction.model.values import grouped


class Order:
    """Says which steps must end before each one starts.

    A step needs those that it reads, and those that the policy's ordering or the plan's own links put first. It also
    waits its turn if it or an earlier one runs alone. A tool runs alone if it is `ruled`, or is declared to change
    something. With `by_name`, a name that suggests a change is enough.
    """

    def __init__(self, result: Result, flow: Flow, ruled: Container[str], *, by_name: bool) -> None:
        self.needs = flow.prerequisites()
        """For each step, the places of those that must complete first."""
        for place, first in _linked(result, flow.context.links or ()):
            self.needs[place].add(first)
        changing = zip(flow.steps, _changing(flow, by_name=by_name), strict=True)
        self.alone = [changes or step.name in ruled for step, changes in changing]
        waiting = (needs | turn for needs, turn in zip(self.needs, _turns(self.alone), strict=True))
        self._sorter = TopologicalSorter(dict(enumerate(waiting)))  # networkx takes too long to import for a valid plan
        self._sorter.prepare()
        self.first = sorted(self._sorter.get_ready())

    def end(self, place: int) -> Sequence[int]:
        """The places that waited for nothing else."""
        self._sorter.done(place)
        return self._sorter.get_ready()


def _linked(result: Result, links: Iterable[tuple[str, str]]) -> Iterator[tuple[int, int]]:
    """Yield the place of each call, and of an earlier one that the plan says it waits for, as with `depends_on`.

    Links name steps by the labels that they were read with. If the repair has dropped a step, its followers wait for
    what it waited for. If the repair has moved a step behind its follower, the follower does not wait.
    """
    firsts = grouped((then, first) for first, then in links)
    written = (pair for pair in enumerate(result.calls) if firsts and pair[1].step < len(result.parsed))
    labels = {place: bare(result.parsed[call.step].label or "") for place, call in written}
    places = grouped((label, place) for place, label in labels.items())
    for place, label in labels.items():
        waiting, seen = [*firsts.get(label, ())], set()
        while waiting:
            if (first := waiting.pop()) not in seen:
                seen.add(first)
                yield from ((place, other) for other in places.get(first, ()) if other < place)
                waiting += () if first in places else firsts.get(first, ())


def _changing(flow: Flow, *, by_name: bool) -> list[bool]:
    return [
        tool is not None and harm(tool, flow.policy) >= Harm.WRITES and (by_name or bool(effects(tool, flow.policy)))
        for tool in flow.tools
    ]


def _turns(changing: list[bool]) -> Iterator[set[int]]:
    """A tool that changes something runs alone, in its place, since others may see the change."""
    last_change: set[int] = set()
    since: set[int] = set()
    for place, changes in enumerate(changing):
        if changes:
            yield last_change | since
            last_change, since = {place}, set()
        else:
            yield set(last_change)
            since.add(place)
