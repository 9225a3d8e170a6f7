"""Calls while they are being read, and what the readers of one input share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from refraction.catalog.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.model.policy import Limits
from refraction.model.values import Json, canonical
from refraction.parser.faults import Fault, Note, encodable, excerpt, limit_exceeded
from refraction.parser.literals import Copier
from refraction.parser.lookup import Lookup
from refraction.parser.parsed import CallPlace, Parsed, PlanEntry, Snapshot, SourceMap

_MAX_NOTES = 20


@dataclass(slots=True, eq=False)
class Draft:
    name: str = ""
    arguments: dict[str, Json] = field(default_factory=dict)
    label: str | None = None
    id: str | None = None
    notes: list[Note] = field(default_factory=list)
    fault: Fault | None = None
    raw: str = ""
    """What the model wrote, for the issue if there is a fault."""
    place: CallPlace = field(default_factory=CallPlace)
    entry: PlanEntry | None = None
    is_parallel: bool = False
    """Whether it is one of a provider's calls, which its client runs side by side."""
    has_name_field: bool = False
    """Whether its name is the value of a key, and so may be any text."""

    def note(self, signal: Signal, reason: str) -> None:
        self.notes.append(Note(signal, reason))

    def block(self, fault: Fault | None, raw: str = "") -> "Draft":
        if fault and not self.fault:
            self.fault, self.raw = fault, excerpt(raw)
        return self

    def identity(self, copier: Copier) -> tuple[str, str] | None:
        """Return a key that is equal for the same call written twice, or None if the call cannot be read."""
        try:
            return None if self.fault else (self.name, canonical(copier.copy(self.arguments)))
        except Fault:
            return None


IsQuoted: TypeAlias = Callable[[str, Draft], bool]
"""Given a call's text and what was read from it, whether the conversation already holds it."""


class ParseState:
    """The state of reading one input."""

    def __init__(
        self, catalog: Catalog, limits: Limits, *, has_references: bool = True, is_quoted: IsQuoted | None = None
    ) -> None:
        self.has_references = has_references
        self.is_quoted = is_quoted
        self.lookup = Lookup(catalog)
        self.limits = limits
        self.faults: list[Fault] = []
        """Those of the whole input."""
        self.labels: set[str] = set()
        """The labels so far, which a Python-style call may use as variables."""
        self.constants: dict[str, tuple[Json, int]] = {}
        """The variables that were assigned a literal, each with its value and its size."""
        self.substitutions = Copier(limits)
        """Counts their uses, since each can double the size of the one before."""
        self.texts: list[str] = []
        """All the text that may hold a label."""
        self.is_encoded = False
        """Whether calls were read in a decoded copy of their text, where no place is known."""
        self.is_in_message = False
        """Whether the text being read is that of a provider's message, which has another channel for calls."""
        self.has_prose = False
        """Whether such a text is more than calls."""
        self.quotation = ""
        """Why a call in the text was taken for a quotation, if one was."""
        self._inner_calls = 0

    def check_count(self, count: int) -> None:
        if count > self.limits.steps:
            raise limit_exceeded("steps", self.limits.steps)

    def fresh_label(self) -> str:
        """A label for a nested call, which the input itself does not use."""
        self._inner_calls += 1
        return f"{self._unused_stem}{self._inner_calls}"

    @cached_property
    def _unused_stem(self) -> str:
        stems = ("inner", "nested", "inner_call", "nested_call")
        return next((stem for stem in stems if not any(stem in text for text in self.texts)), "refracted_inner")

    def finish(self, drafts: list[Draft], snapshot: Snapshot) -> Parsed:
        self.check_count(len(drafts))
        copier = Copier(self.limits)
        steps, notes = [], list[tuple[int, Note]]()
        issues = [Issue(code=code, message=text) for code, text in {f.code: str(f) for f in self.faults}.items()]
        if self.quotation:
            issues.append(Issue(code="quoted-call", severity="warning", message=self.quotation))
        for number, draft in enumerate(drafts):
            arguments = _plain_arguments(draft, copier)
            label, call_id = draft.label and encodable(draft.label), draft.id and encodable(draft.id)
            steps.append(Step(name=encodable(draft.name), arguments=arguments, label=label, id=call_id))
            if draft.fault:
                message = encodable(str(draft.fault))
                issues.append(Issue(code=draft.fault.code, message=message, step=number, found=draft.raw or None))
            elif draft.notes:
                notes += ((number, Note(signal, encodable(reason))) for signal, reason in _distinct(draft.notes))
        origin = SourceMap(
            snapshot, tuple(draft.place for draft in drafts), self.lookup.catalog.index.declared_namespaces
        )
        are_parallel = any(draft.is_parallel for draft in drafts)
        return Parsed(steps, notes, issues, origin, are_parallel=are_parallel, has_prose=self.has_prose)


def _plain_arguments(draft: Draft, copier: Copier) -> Json:
    if not draft.fault:
        try:
            return copier.copy(draft.arguments)
        except Fault as fault:
            if copier.room < 0:
                raise
            draft.block(fault)
    return {}


def _distinct(notes: list[Note]) -> list[Note]:
    """Each note once. If there are too many, the most doubtful are kept."""
    distinct = list(dict.fromkeys(notes))
    if len(distinct) > _MAX_NOTES:
        distinct.sort(key=lambda note: (not note.is_doubt, note.signal is Signal.OTHER_NOTATION))
    return distinct[:_MAX_NOTES]
