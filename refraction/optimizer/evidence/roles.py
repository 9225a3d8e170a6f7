"""Parameters of one role tend to share a producer, and opposite roles do not."""

from typing import NamedTuple

from refraction.model import lexicon
from refraction.model.names import stems
from refraction.optimizer.moves import Output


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
    mine, theirs = _role(first), _role(second)
    opposed = lexicon.opposed(mine, theirs)
    if first.output.source == second.output.source:
        return 2 if opposed else int(first.output.keys == second.output.keys)
    shared = bool(mine) and mine[:1] == theirs[:1]
    return int(shared and not opposed and (mine[0] in lexicon.OPPOSITES or mine == theirs))


def _role(feed: Feed) -> list[str]:
    """The words of the parameter that its key does not account for: `origin` in `originId` fed from `id`."""
    key = {word for name in feed.output.keys if isinstance(name, str) for word in stems(name)}
    return [word for word in stems(feed.parameter) if word not in key]
