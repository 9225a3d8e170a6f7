"""Which calls of a sequence must wait for which."""

from collections.abc import Container, Iterator, Sequence
from graphlib import TopologicalSorter

from refraction.checker import Flow
from refraction.gate.harm import Harm, effects, harm


class Order:
    """A step waits for its prerequisites, and for its turn if it or an earlier one runs alone.

    Those run alone that are among the `ruled` tools, or are declared to change something or, with `by_name`, may do so.
    """

    def __init__(self, flow: Flow, ruled: Container[str], *, by_name: bool) -> None:
        self.needs = flow.prerequisites()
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
