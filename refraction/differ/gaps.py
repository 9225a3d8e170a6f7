"""One ask: how it is put, and whether an answer to it will do."""

from copy import deepcopy
from typing import NamedTuple

from refraction.catalog import Schema
from refraction.gate.table import is_doubtful
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.model.references import Syntax
from refraction.model.values import Json, Path, show_value, strings
from refraction.optimizer.evidence.mending import Mend, mend


class Gap(NamedTuple):
    """A place in a call that lacks a value, and the id of the ask for it."""

    id: str
    step: int
    path: Path
    schema: Schema

    @property
    def placeholder(self) -> str:
        return f"${self.id}$"

    def take(self, answer: Json, syntax: Syntax) -> Mend | Issue:
        """The answer as its schema wants it, or why it does not fit."""
        mended = mend(answer, self.schema, {text for _, text in strings(answer) if syntax.find(text)})
        if not mended.holes and not is_doubtful(mended.signals):
            return mended
        message = f"The answer to {self.id}, {show_value(answer)}, does not fit its schema."
        return Issue(code="invalid-answer", step=self.step, path=self.path, found=answer, message=message)

    def question(self, opening: str, suggestions: list[Json]) -> Question:
        described = self.schema.description.strip().rstrip(".")[:200]
        return Question(
            kind="ask",
            id=self.id,
            message=f"{opening} ({described})?" if described else f"{opening}?",
            step=self.step,
            path=self.path,
            value_schema=deepcopy(self.schema.standalone),
            suggestions=suggestions,
        )
