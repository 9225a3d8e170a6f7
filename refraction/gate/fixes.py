"""What a stage knows of a change that it proposes. What follows from that is the gate's to say."""

from collections.abc import Sequence
from typing import NamedTuple

from refraction.gate.signals import Signals
from refraction.model.edits import Change


class Fix(NamedTuple):
    """Edits that stand or fall together. One edit may be part of several fixes, and must pass with each."""

    edits: Sequence[Change]
    signals: Signals
    question: str
    """The id by which it is confirmed or refused."""
    rival: int | None = None
    """How much dearer the whole repair is with the best option that means something else."""
    affects: Sequence[int] | None = None
    """The steps whose calls then do something else. By default, those that it edits."""
    holds: Sequence[int | None] | None = None
    """The steps that each get a confirm, if it needs one. By default, those that it edits. None is every step."""
    prompt: str = ""
    """The confirm's own words, where the edit would not explain it."""
