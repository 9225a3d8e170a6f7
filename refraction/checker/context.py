"""All that a sequence is judged against."""

from dataclasses import dataclass, field

from refraction.catalog import Catalog
from refraction.model.goals import Goal
from refraction.model.memory import Memory
from refraction.model.policy import Mapping, Policy
from refraction.model.values import Json, strings


@dataclass(slots=True)
class Context:
    """It goes down the pipeline whole, and no stage changes it."""

    catalog: Catalog
    policy: Policy
    memory: Memory
    query: str | None = None
    mappings: tuple[Mapping, ...] = ()
    answers: dict[str, Json] = field(default_factory=dict)
    engine: str = "search"
    goals: tuple[Goal, ...] = ()
    called: frozenset[str] = frozenset()
    """The tools that have run already."""

    def has_said(self, text: str) -> bool:
        """Whether the user wrote this text, in the request or in an answer."""
        return text in (self.query or "") or any(text == said for _, said in strings(self.answers))
