"""Names each missing value, and puts in its place either the answer or a placeholder."""

import zlib
from collections.abc import Hashable, Mapping
from copy import deepcopy

from refraction.catalog import Tool
from refraction.catalog.schema import ANYTHING, Schema
from refraction.differ.gaps import Gap
from refraction.differ.wiring import Wiring
from refraction.model.issues import Issue
from refraction.model.questions import Question, ask_name
from refraction.model.references import is_label
from refraction.model.values import Json, Path, show_path
from refraction.optimizer.evidence.sources import Need
from refraction.optimizer.moves import Constant
from refraction.optimizer.suggestions import suggestions
from refraction.optimizer.workspace import Workspace


class Asker:
    """`first_ids` are the ids that the repair with nothing refused gave out.

    An answer must never reach another question than its own, so after a refusal those ids keep their meaning and
    no new question gets a plain one.
    """

    def __init__(self, space: Workspace, wiring: Wiring, first_ids: Mapping[Hashable, str] | None) -> None:
        self.space = space
        self.wiring = wiring
        self.answers = space.flow.context.answers
        self.ids = dict(first_ids or {})
        self.questions: list[Question] = []
        self.issues: list[Issue] = []
        self._plain = first_ids is None
        self._used = set(self.ids.values())

    def value(
        self, step: int, tool: Tool | None, path: Path, schema: Schema, start: int | None = None
    ) -> tuple[Json, str]:
        """The value to put at a path, and the reason. `start` is the place in the text if only a part is asked."""
        insertion = self.wiring.inserted[step][0] if step in self.wiring.inserted else None
        owner = (insertion.purpose, insertion.tool.name) if insertion else step
        gap = Gap(self._id((owner, path, start), path), step, path, schema if start is None else ANYTHING)
        if gap.id in self.answers:
            taken = gap.take(self.answers[gap.id], self.space.flow.syntax)
            if not isinstance(taken, Issue):
                return taken.value, f"it is the answer to {gap.id}"
            self.issues.append(taken)
        place = f"{show_path(path)} of {tool.name}" if tool else show_path(path)
        suggested = self._suggest(insertion.before if insertion else step, tool, path, gap.schema)
        self.questions.append(gap.question(f"What {'is' if start is None else 'is missing from'} {place}", suggested))
        return gap.placeholder, "nothing gives this value, so it is asked for"

    def _id(self, key: Hashable, path: Path) -> str:
        if key not in self.ids:
            name = ask_name(path)
            salt = 0
            while not self._is_free(name) or (not self._plain and not salt):
                salt += 1
                suffix = salt + 1 if self._plain and salt < 100 else f"{zlib.crc32(ascii((key, salt)).encode()):08x}"
                name = f"{ask_name(path)}_{suffix}"
            self.ids[key] = name
            self._used.add(name)
        return self.ids[key]

    def _is_free(self, name: str) -> bool:
        return name not in self._used and not self.wiring.is_taken(name)

    def _suggest(self, index: int, tool: Tool | None, path: Path, schema: Schema) -> list[Json]:
        if tool is None:
            return []
        name = next(key for key in reversed(path) if isinstance(key, str))
        return [
            deepcopy(found.value) if isinstance(found, Constant) else self.wiring.reference(found)
            for found in suggestions(self.space, index, Need(tool, name, schema))
            if isinstance(found, Constant) or is_label(self.wiring.label(found.source) or "")
        ]
