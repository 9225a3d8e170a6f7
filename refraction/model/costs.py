"""The one table of weights behind every repair."""

from typing import Annotated

from pydantic import Field

from refraction.model.options import Options

Weight = Annotated[int, Field(ge=0, le=10_000)]


class Costs(Options):
    """What each kind of change costs. The cheapest repair wins.

    Breaking a token costs its weight, less where the replacement resembles it.
    """

    tool: Weight = 120
    """Calling another tool than the one named."""
    parameter: Weight = 60
    """Passing an argument under another name."""
    value: Weight = 30
    """Changing a value."""
    source: Weight = 40
    """Reading from another step or memory entry than the one named."""
    key: Weight = 70
    """Reading another key than the one named."""
    order: Weight = 8
    """Moving a step before one that reads it."""
    drop: Weight = 55
    """Dropping an argument that carries a value."""
    binding: Weight = 100
    """Supplying a missing argument from an output or the memory."""
    ask: Weight = 65
    """Asking for a value."""
    insert: Weight = 50
    """Inserting a call. Doubt about its tool adds to this."""
    role: Weight = 30
    """Feeding parameters of one role from two producers, or of opposite roles from one."""
    margin: Weight = 12
    """Not a cost: how much dearer every rival must be for an inferred edit to count as `likely`."""
