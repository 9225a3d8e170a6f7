"""What feeds one call. Parameters of one role tend to share a producer, and opposite roles do not."""

from functools import lru_cache
from itertools import filterfalse, islice
from typing import NamedTuple

from refraction.checker import Use
from refraction.model import lexicon
from refraction.model.lazy import cached_property
from refraction.model.names import stems
from refraction.model.values import Path
from refraction.optimizer.moves import Output
from refraction.optimizer.task import Option, Pair
from refraction.optimizer.workspace import Workspace

_NEIGHBOURS = 6
_MAX_SETTLED = 24


class Feed(NamedTuple):
    """An output, and the parameter that it feeds."""

    parameter: str
    output: Output
    label: str | None = None
    """The label that the model wrote, if the output's source is what that label means."""


def clash(first: Feed, second: Feed) -> int:
    """How much speaks against two feeds of one call, from 0 to 2."""
    # What the model itself feeds from one label belongs together, as a round trip's two ends do.
    if first.parameter == second.parameter or (first.label and first.label == second.label):
        return 0
    mine, theirs = _role(first.parameter, first.output.keys), _role(second.parameter, second.output.keys)
    opposed = lexicon.opposed(mine, theirs)
    if first.output.source == second.output.source:
        return 2 if opposed else int(first.output.keys == second.output.keys)
    shared = bool(mine) and mine[:1] == theirs[:1]
    return int(shared and not opposed and (mine[0] in lexicon.OPPOSITES or mine == theirs))


@lru_cache(maxsize=4096)
def _role(parameter: str, keys: Path) -> tuple[str, ...]:
    """The words of the parameter that its key does not account for: `origin` in `originId` fed from `id`."""
    key = {word for name in keys if isinstance(name, str) for word in stems(name)}
    return tuple(word for word in stems(parameter) if word not in key)


class Feeds:
    """The feeds of one step: those that the model wrote well, and those still being decided."""

    def __init__(self, space: Workspace, uses: list[Use], doubtful: list[Use]) -> None:
        self.space = space
        self._uses, self._doubtful = uses, doubtful
        self._earlier: list[list[tuple[Option, Feed]]] = []

    @cached_property
    def _settled(self) -> list[Feed]:
        sound = islice(filterfalse(set(self._doubtful).__contains__, self._uses), _MAX_SETTLED)
        return [
            Feed(self.space.parameter(use)[0], Output(use.source, use.reference.keys), use.reference.label)
            for use in sound
            if use.source is not None
        ]

    def clashes(self, feed: Feed) -> int:
        if len(self._uses) == len(self._doubtful):
            return 0
        return max([clash(other, feed) for other in self._settled], default=0)

    def weigh(self, options: list[tuple[Option, Feed]]) -> None:
        """Charge the options of one decision for their clashes with the step's other feeds."""
        role = self.space.costs.role
        for option, feed in options:
            if weight := self.clashes(feed):
                option.cost += weight * role
                self.space.clashing.add(option)
            for earlier in self._earlier[-_NEIGHBOURS:]:
                for other_option, other in earlier:
                    if weight := clash(other, feed):
                        self.space.task.pairs.append(Pair(other_option, option, weight * role))
        self._earlier.append(options)
