"""What an audit row says of a result. Without values, it is built from a list of what may be said."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from refraction.api.result import Result, request_of
from refraction.catalog import Catalog
from refraction.catalog.schema import ANYTHING
from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.questions import Question
from refraction.model.references import LABEL, bare
from refraction.model.values import Json, Path
from refraction.rules.evaluation import RULE_CODES
from refraction.runtime.redaction import HIDDEN, Redaction

_REFERENCE = lazy_pattern(rf"\$({LABEL})(?:\.{LABEL}|\[-?[0-9]{{1,3}}\]|\[\*\])*+\$")
_RENAMES = ("rename_tool", "rename_argument", "set_label")


class Answered(NamedTuple):
    """A question that was put and answered. `edit` is what a confirm was about."""

    question: Question
    answer: Json
    edit: Edit | None = None


class LateEdits(NamedTuple):
    """The executor's repair of one step's references against real results."""

    step: int
    is_allowed: bool
    edits: Sequence[Edit]
    questions: Sequence[Question]
    """The confirms that are still open."""
    answered: Sequence[Answered]


def describe(result: Result, *, values: bool = False, answered: Sequence[Answered] = ()) -> dict[str, Json]:
    """The `status`, `calls`, `issues`, `edits` and `questions` of a row."""
    writer = _Writer(result, values)
    return {
        "status": result.status,
        "calls": [writer.call(call) for call in result.calls],
        "issues": [writer.issue(issue) for issue in result.issues],
        **writer.repair(result.edits, result.questions, answered),
    }


def describe_late_repair(result: Result, late: LateEdits, *, values: bool) -> dict[str, Json]:
    """Return the `step`, `tool`, `allowed`, `edits` and `questions` of a row of kind `late_repair`."""
    writer = _Writer(result, values)
    where = {"step": late.step, "tool": writer.place(late.step, ())["tool"], "allowed": late.is_allowed}
    return where | writer.repair(late.edits, late.questions, late.answered)


def _identity(edit: Edit) -> tuple[Json, ...]:
    return edit.kind, edit.step, edit.path, edit.after


class _Writer:
    def __init__(self, result: Result, values: bool) -> None:
        request = request_of(result)
        catalog = request.catalog if request else Catalog(())
        self._parsed = result.parsed
        self._catalog = catalog
        self._values = values
        self._tools: dict[int | None, str] = {call.step: call.name for call in result.calls}
        self._memory = request.memory if request else {}
        self._sources = {*(bare(call.label) for call in result.calls if call.label), *self._memory}
        self._redaction = Redaction(catalog, request.policy if request else DEFAULT_POLICY, result.parsed)

    def repair(
        self, edits: Sequence[Edit], questions: Sequence[Question], answered: Sequence[Answered]
    ) -> dict[str, Json]:
        """Return a row's `edits` and `questions`. A refused edit is listed too."""
        verdicts = [(item.edit, bool(item.answer)) for item in answered if item.edit]
        confirmed = [_identity(edit) for edit, verdict in verdicts if verdict]
        waiting = {question.edit for question in questions}
        rows = []
        for place, edit in enumerate(edits):
            answer = "confirmed" if _identity(edit) in confirmed else None
            rows.append(self.edit(edit, "open" if place in waiting else answer))
        return {
            "edits": [*rows, *(self.edit(edit, "refused") for edit, verdict in verdicts if not verdict)],
            "questions": [
                *(self.question(item.question, item) for item in answered),
                *(self.question(question, None) for question in questions),
            ],
        }

    def call(self, call: Call) -> dict[str, Json]:
        written = self._parsed[call.step] if call.step < len(self._parsed) else None
        return {
            "step": call.step,
            "id": call.id if self._values else self._redaction.id(call.id),
            "label": self._name(call.label),
            "status": call.status,
            **self._signature(call.name, call.arguments),
            "written": written and self._signature(written.name, written.arguments),
        }

    def issue(self, issue: Issue) -> dict[str, Json]:
        row = issue.model_dump(mode="json", include=None if self._values else {"code", "severity", "step"})
        rules = {"rules": issue.expected["rules"]} if issue.code in RULE_CODES else {}  # the policy's own words
        return row | self.place(issue.step, issue.path) | rules

    def edit(self, edit: Edit, confirmation: str | None) -> dict[str, Json]:
        row = edit.model_dump(mode="json", include=None if self._values else {"kind", "step", "grade", "cost"})
        if not self._values and edit.kind in _RENAMES:
            tool = self._catalog.get(self._tools.get(edit.step, ""))
            known = tool.input.at(edit.path[:-1]).properties if tool else ()
            row |= {key: self._redaction.name(getattr(edit, key), known) for key in ("before", "after")}
        elif not self._values and edit.kind in ("set_reference", "add_argument"):
            row |= {key: value for key in ("before", "after") if self._is_reference(value := getattr(edit, key))}
        return row | self.place(edit.step, edit.path) | {"confirmation": confirmation}

    def question(self, question: Question, answered: Answered | None) -> dict[str, Json]:
        row: dict[str, Json] = {"kind": question.kind, "step": question.step, "answered": answered is not None}
        if self._values:  # a confirm's id is a digest of values
            row |= {"id": question.id, "message": question.message, "answer": answered and answered.answer}
        return row | self.place(question.step, question.path)

    def place(self, step: int | None, path: Path) -> dict[str, Json]:
        name = self._tools.get(step)
        return {"tool": self._name(name), "path": list(path) if self._values else self._path(name, path)}

    def _signature(self, name: str, arguments: dict[str, Json]) -> dict[str, Json]:
        row = {"tool": self._name(name), "parameters": [self._parameter(name, key) for key in arguments]}
        return row | {"arguments": arguments} if self._values else row

    def _parameter(self, name: str, key: str) -> str | int:
        return key if self._values else self._path(name, (key,))[0]

    def _name(self, name: Json) -> Json:
        return name if self._values else self._redaction.name(name)

    def _path(self, name: str | None, path: Path) -> list[str | int]:
        """The keys of a free-form object are data, such as the addresses in `{"scores": {"ann": 3}}`."""
        tool = self._catalog.get(name or "")
        schema = tool.input if tool else ANYTHING
        keys: list[str | int] = []
        for depth, key in enumerate(path):
            is_record = (depth == 0 or schema.properties) and schema.extras is None
            if isinstance(key, int) or key in schema.properties:
                keys.append(key)
            else:
                keys.append(self._redaction.name(key, schema.properties) if is_record else HIDDEN)
            schema = schema.at((key,))
        return keys

    def _is_reference(self, value: Json) -> bool:
        match = _REFERENCE.fullmatch(value) if isinstance(value, str) and len(value) < 200 else None
        if match is None or match[1] not in self._sources:
            return False
        return all(self._redaction.name(name, self._memory) != HIDDEN for name in re.findall(LABEL, value))
