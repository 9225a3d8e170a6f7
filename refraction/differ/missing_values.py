"""Asks for the values that a repair cannot supply, and takes the answers in."""

import zlib
from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.checker import Flow
from refraction.differ.wiring import Wiring
from refraction.gate.signals import is_doubtful
from refraction.model.issues import Issue
from refraction.model.questions import Question, ask_name
from refraction.model.references import is_label
from refraction.model.values import Json, Path, show_path, show_value, strings
from refraction.optimizer.feeds import suggestions
from refraction.optimizer.keys import Need
from refraction.optimizer.moves import Constant
from refraction.optimizer.values import Mend, mend
from refraction.optimizer.workspace import Workspace


class MissingValue(NamedTuple):
    """A place in a call that lacks a value, and the id of the ask for it."""

    id: str
    step: int
    path: Path
    schema: Schema

    @property
    def placeholder(self) -> str:
        return f"${self.id}$"

    def answer(self, flow: Flow, issues: list[Issue]) -> Mend | None:
        """Return the answer, if any, in the type that its schema wants. One that does not fit adds to `issues`."""
        if self.id not in flow.context.answers:
            return None
        answer = flow.context.answers[self.id]
        mended = mend(answer, self.schema, {text for _, text in strings(answer) if flow.syntax.find(text)})
        if not mended.holes and not is_doubtful(mended.signals):
            return mended
        message = f"The answer to {self.id}, {show_value(answer)}, does not fit its schema."
        issues.append(Issue(code="invalid-answer", step=self.step, path=self.path, found=answer, message=message))
        return None

    def question(self, opening: str, suggestions: list[Json]) -> Question:
        described = self.schema.description.strip().rstrip(".")[:200]
        return Question(
            kind="ask",
            id=self.id,
            message=f"{opening}? ({described})" if described else f"{opening}?",
            step=self.step,
            path=self.path,
            value_schema=deepcopy(self.schema.standalone),
            suggestions=suggestions,
        )


class Asker:
    """Makes the questions for missing values, and gives each an id.

    `first_ids` are the ids from the round in which nothing was refused. An answer must never reach another question
    than its own, so those ids keep their meaning, and a new question gets an id with a hash in it.
    """

    def __init__(self, space: Workspace, wiring: Wiring, first_ids: Mapping[Hashable, str] | None) -> None:
        self.space = space
        self.wiring = wiring
        self.ids = dict(first_ids or {})
        self.questions: list[Question] = []
        self.issues: list[Issue] = []
        self._plain = first_ids is None
        self._used = set(self.ids.values())

    def value(
        self, step: int, tool: Tool | None, path: Path, schema: Schema, start: int | None = None
    ) -> tuple[Json, str]:
        """Return the answer or a placeholder for a path, and the reason.

        `start` is set if only a part of a text is asked.
        """
        insertion = self.wiring.inserted[step][0] if step in self.wiring.inserted else None
        owner = (insertion.purpose, insertion.tool.name) if insertion else step
        missing = MissingValue(self._id((owner, path, start), path), step, path, schema if start is None else ANYTHING)
        if answer := missing.answer(self.space.flow, self.issues):
            return answer.value, f"it is the answer to {missing.id}"
        call = f" in the call to {tool.name}" if tool else ""
        wanted = f"What should {show_path(path)} be" if start is None else f"What is missing from {show_path(path)}"
        suggested = self._suggest(insertion.before if insertion else step, tool, path, missing.schema)
        self.questions.append(missing.question(wanted + call, suggested))
        return missing.placeholder, "nothing gives this value, so it is asked for"

    def _id(self, key: Hashable, path: Path) -> str:
        if key not in self.ids:
            name = ask_name(path)
            salt = 0
            while name in self._used or name in self.wiring.taken or (not self._plain and not salt):
                salt += 1
                suffix = salt + 1 if self._plain and salt < 100 else f"{zlib.crc32(ascii((key, salt)).encode()):08x}"
                name = f"{ask_name(path)}_{suffix}"
            self.ids[key] = name
            self._used.add(name)
        return self.ids[key]

    def _suggest(self, index: int, tool: Tool | None, path: Path, schema: Schema) -> list[Json]:
        if tool is None:
            return []
        name = next(key for key in reversed(path) if isinstance(key, str))
        return [
            self.wiring.value(found)
            for found in suggestions(self.space, Need(tool, name, schema, index))
            if isinstance(found, Constant) or is_label(self.wiring.label(found.source) or "")
        ]
