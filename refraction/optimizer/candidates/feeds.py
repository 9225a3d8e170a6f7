"""Puts the evidence of roles on the options that feed one call."""

from collections import deque

from refraction.checker import Use
from refraction.optimizer.evidence.roles import Feed, clash
from refraction.optimizer.moves import Output
from refraction.optimizer.task import Option, Pair
from refraction.optimizer.workspace import Workspace

_NEIGHBOURS = 6
_MAX_SETTLED = 24


class Feeds:
    """The feeds of one step: those that the model wrote well, and those still being decided."""

    def __init__(self, space: Workspace, settled: list[Use]) -> None:
        self.space = space
        self._uses = settled[:_MAX_SETTLED]
        self._settled: list[Feed] | None = None
        self._earlier: deque[list[tuple[Option, Feed]]] = deque(maxlen=_NEIGHBOURS)

    def clashes(self, feed: Feed) -> int:
        if self._settled is None:
            self._settled = [
                Feed(self.space.parameter(use)[0], Output(use.source, use.reference.keys), use.reference.label)
                for use in self._uses
                if use.source is not None
            ]
        return max([clash(other, feed) for other in self._settled], default=0)

    def weigh(self, options: list[tuple[Option, Feed]]) -> None:
        """Charge the options of one decision for their clashes with the step's other feeds."""
        role = self.space.costs.role
        for option, feed in options:
            if weight := self.clashes(feed):
                option.cost += weight * role
                self.space.clashing.add(option)
            for earlier in self._earlier:
                for other_option, other in earlier:
                    if weight := clash(other, feed):
                        self.space.task.pairs.append(Pair(other_option, option, weight * role))
        self._earlier.append(options)
