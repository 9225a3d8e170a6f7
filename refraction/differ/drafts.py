"""An edit in the making, and the choices that stand behind it."""

from dataclasses import dataclass, field

from refraction.model.edits import EditKind
from refraction.model.values import Json, Path
from refraction.optimizer.moves import Choice


@dataclass(slots=True)
class Draft:
    kind: EditKind
    step: int
    path: Path
    before: Json
    after: Json
    choices: list[Choice] = field(default_factory=list)
    reason: str | None = None
    """Replaces the choices' own reasons."""
