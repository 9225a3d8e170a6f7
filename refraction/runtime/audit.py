"""The audit log: its file of JSON Lines, its rows, and what they may say without showing a value."""

import errno
import json
import logging
import os
import pathlib
import re
import stat
import threading
import traceback
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from refraction.api.result import Result, request_of
from refraction.catalog import Catalog
from refraction.catalog.schema import ANYTHING
from refraction.errors import FileError, OptionError
from refraction.files.reading import file_error, read_text
from refraction.model import lexicon
from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.fuzzy import OSA, process
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.names import fold, stems, text_stems
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.questions import Question
from refraction.model.references import LABEL, bare
from refraction.model.values import Json, Path
from refraction.rules.evaluation import RULE_CODES

logger = logging.getLogger("refraction.guard")

FORMAT_VERSION = 1

_OPENING = '{"format_version":'
_IN_EVERY_ROW = {"format_version", "kind", "time", "redacted"}
_MAX_WRITES = 5

AuditTarget: TypeAlias = "AuditLog | str | os.PathLike[str] | IO[str]"


class AuditLog:
    """Appends rows to a file or a text stream. Threads may share one log, and processes one file.

    A file is opened for each row, so it can be rotated at any time and there is nothing to close. `values` tells
    whoever builds a row whether it may hold argument values; `describe` honours it.
    """

    def __init__(self, target: str | os.PathLike[str] | IO[str], *, values: bool = False) -> None:
        if not isinstance(values, bool):
            raise OptionError(f"values must be true or false, not {values!r}")
        self.values = values
        self._lock = threading.Lock()
        self._refused = 0
        """The length of the last row, if the file did not take it."""
        self._target: pathlib.Path | IO[str]
        if isinstance(target, str | os.PathLike):
            self._target = pathlib.Path(target).expanduser().absolute()
            _append(self._target, b"\n" if _ends_mid_line(self._target) else b"")  # a bad path fails now
        elif callable(getattr(target, "write", None)):
            self._target = target
        else:
            raise OptionError(f"audit must be a path, a text stream or an AuditLog, not {type(target).__name__}")

    @classmethod
    def of(cls, target: AuditTarget) -> "AuditLog":
        """The log itself, or a redacting log on a path or a stream."""
        return target if isinstance(target, AuditLog) else cls(target)

    def write(self, kind: str, /, **fields: Json) -> None:
        """Append one row, with its version, kind and time. The fields are written as given. Raises `FileError`."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        row = {"format_version": FORMAT_VERSION, "kind": kind, "time": time, "redacted": not self.values, **fields}
        line = json.dumps(row, separators=(",", ":"), default=str) + "\n"
        with self._lock:
            if isinstance(self._target, pathlib.Path):
                self._refused = len(line)
                _append_line(self._target, line.encode())
                self._refused = 0
            else:
                try:
                    self._target.write(line)
                    self._target.flush()
                except (OSError, ValueError) as error:  # the latter if it is closed
                    raise file_error("the audit stream", "written", error) from error

    def is_writable(self) -> bool:
        """False while the file that refused the last row has no room for a blank line of that length."""
        with self._lock, suppress(FileError):
            if self._refused and isinstance(self._target, pathlib.Path):
                _append(self._target, b" " * self._refused + b"\n")
                self._refused = 0
        return not self._refused


def conversation_field(conversation: Hashable) -> str | int | None:
    """Return a conversation's id as a row holds it."""
    return conversation if isinstance(conversation, str | int | None) else str(conversation)


def read_audit(path: str | os.PathLike[str], kind: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of a log, or those of one kind. A row that a crash cut short is skipped. Raises `FileError`."""
    for number, row in _values(read_text(path)):
        if not isinstance(row, dict) or not isinstance(row.get("kind"), str) or "format_version" not in row:
            raise FileError(f"{path}, line {number}: is not a row of an audit log")
        if row["format_version"] != FORMAT_VERSION:
            version = row["format_version"]
            raise FileError(
                f"{path}, line {number}: has format version {version!r}, and only {FORMAT_VERSION} is known"
            )
        if kind in (None, row["kind"]):
            yield row


def _values(text: str) -> Iterator[tuple[int, Json]]:
    """Yield each line's number and JSON value. A line that is neither JSON nor a torn row gives None."""
    salvaged: Counter[str] = Counter()
    for number, line in enumerate(text.split("\n"), 1):
        if salvaged[line]:  # its writer saw that it had run into a torn line, and wrote it again
            salvaged[line] -= 1
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError):
            for row, start, end in _whole_rows(line):
                if start > 0 and end == len(line):
                    salvaged[line[start:]] += 1
                yield number, row
            if line.strip() and _OPENING not in line and not _OPENING.startswith(line):
                yield number, None


def _whole_rows(line: str) -> Iterator[tuple[Json, int, int]]:
    """The rows in a line that several writes ran into, each with where it starts and ends."""
    start = 0
    while (start := line.find(_OPENING, start)) >= 0:
        try:
            row, end = json.JSONDecoder().raw_decode(line, start)
        except (ValueError, RecursionError):
            start += 1
            continue
        # A torn row's values may hold rows too, but a comma or a closing bracket follows those.
        if row.keys() >= _IN_EVERY_ROW and not line.startswith((",", "]", "}"), end):
            yield row, start, end
        start = end


def _ends_mid_line(path: pathlib.Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
    except (OSError, ValueError):
        return False


def _append_line(path: pathlib.Path, line: bytes) -> None:
    """Append a line, and again if it ran into a torn one. A look beforehand could be overtaken by the other writer."""
    for _ in range(_MAX_WRITES):
        if _append(path, line):
            return
    raise FileError(f"{path}: cannot be written: another writer keeps leaving its lines unfinished")


def _append(path: pathlib.Path, data: bytes) -> bool:
    """One write in append mode, so that the rows of several processes do not interleave.

    False if it is known to have landed in the middle of a line.
    """
    try:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            written = os.fstat(file.fileno())
            return not stat.S_ISREG(written.st_mode) or _starts_line(path, written, file.raw.tell() - len(data))
    except (OSError, ValueError) as error:
        raise file_error(path, "written", error) from error


def _starts_line(path: pathlib.Path, written: os.stat_result, offset: int) -> bool:
    if offset <= 0:
        return True
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(offset - 1)
            was_rotated = not os.path.samestat(written, os.fstat(file.fileno()))
            return was_rotated or file.read(1) in (b"\n", b"")
    except OSError:  # a log may be open only to writing
        return True


# What a row says. Without values, it is built only from fields that are known to hold none.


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
    """Return the `status`, `calls`, `issues`, `edits` and `questions` of a decision's row."""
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
    """Writes the parts of a row, with values or redacted."""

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
        """Redact a path. The keys of a free-form object are data, such as the names in `{"scores": {"ann": 3}}`."""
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


# Redaction. A model can put a value where a name belongs, and a password can have the shape of a name.
# So a name is kept only if the operator's own words account for it.


HIDDEN = "*"
STAND_IN = "Known only from a call to it."
"""The description of a tool whose name came from the model, and so is none of the operator's words."""

_NAME = lazy_pattern(r"[^\W\d][\w./:-]{0,99}")
_ID = lazy_pattern(r"(?:call|toolu|tooluse|fc|chatcmpl-tool)[_-][\w-]{1,64}|[A-Za-z]{0,2}[0-9]{1,6}", re.ASCII)
_COMMON = frozenset().union(
    *(lexicon.VERBS, lexicon.OPPOSITES, lexicon.STOP_WORDS, lexicon.FACTS, lexicon.PLACEHOLDERS, lexicon.REMARKS),
    *(lexicon.WRAPPERS, lexicon.CHAT_PREFIXES, lexicon.VAGUE, lexicon.FREE_TEXT, lexicon.IDENTIFIERS),
    *(lexicon.LOCATIONS, lexicon.STEP_WORDS, lexicon.OUTPUT_WORDS, lexicon.PREVIOUS),
)
_SHORTEST_VALUE, _LONGEST_VALUE = 4, 100
"""A shorter one is in many names by chance, and a longer one fits in none."""
_vocabularies: WeakKeyDictionary[Catalog, frozenset[str]] = WeakKeyDictionary()


def safe_name(name: Json) -> Json:
    """The name if it has the shape of one, which makes it fit for a line of text."""
    return name if name is None or (isinstance(name, str) and _NAME.fullmatch(name)) else HIDDEN


class Redaction:
    """Says which of the names and ids in one reply a log may hold. `steps` are the reply's calls."""

    def __init__(self, catalog: Catalog, policy: Policy, steps: Sequence[Step] = ()) -> None:
        self._catalog, self._policy, self._steps = catalog, policy, steps

    def name(self, name: Json, known: Collection[str] = ()) -> Json:
        """Return the name of a tool, a parameter or a label, or else `HIDDEN`.

        `known` are the names expected in its place.
        """
        if not isinstance(name, str):
            return safe_name(name)
        tool = self._catalog.get(name)
        if (tool and tool.description != STAND_IN) or name in known or name in self._of_policy:
            return name
        is_kept = _NAME.fullmatch(name) and self._is_accounted_for(name, known) and name not in self._values
        return name if is_kept else HIDDEN

    def id(self, call_id: str | None) -> str | None:
        """Return a call's id if it has a provider's prefix or is a count, and holds no value of the reply.

        Else `HIDDEN`.
        """
        if call_id is None:
            return None
        return call_id if _ID.fullmatch(call_id) and not any(value in call_id for value in self._values) else HIDDEN

    def _is_accounted_for(self, name: str, known: Collection[str]) -> bool:
        """Whether all its words are known, but for one that is a slip of a known word or a small number."""
        vocabulary = self._vocabulary.union(*map(stems, known), map(fold, known))
        if _is_slip(fold(name), vocabulary):
            return True
        strange = [word for word in stems(name) if word not in vocabulary]
        if len(strange) != 1:
            return not strange
        (word,) = strange
        return len(name) == 1 or (len(word) <= 2 if word.isdigit() else _is_slip(word, vocabulary))

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        if (words := _vocabularies.get(self._catalog)) is None:
            words = _vocabularies[self._catalog] = _COMMON.union(_words_of(self._catalog))
        return words.union(*map(stems, self._of_policy))

    @cached_property
    def _of_policy(self) -> set[str]:
        policy = self._policy
        names = {*policy.tools, *(name for pair in policy.ordering for name in pair)}
        names.update(*(rule.tools for rule in policy.rules), policy.prefixes)
        for one in policy.tools.values():
            names.update(one.aliases, one.parameter_aliases, one.withheld_parameters)
        return names

    @cached_property
    def _values(self) -> set[str]:
        texts = set()
        waiting: list[Json] = [step.arguments for step in self._steps]
        while waiting:
            if isinstance(value := waiting.pop(), dict | list):
                waiting += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str) or (type(value) is int and abs(value) < 10**_LONGEST_VALUE):
                texts.add(str(value))
        return {text for text in texts if _SHORTEST_VALUE <= len(text) <= _LONGEST_VALUE}


def _words_of(catalog: Catalog) -> Iterator[str]:
    for tool in catalog:
        if tool.description != STAND_IN:
            yield from text_stems(tool.description)
            for name in (tool.name, *tool.input.properties, *(tool.output.properties if tool.output else ())):
                yield from (fold(name), *stems(name))
            yield from (word for schema in tool.input.properties.values() for word in schema.description_stems)


def _is_slip(word: str, vocabulary: Collection[str]) -> bool:
    edits = 0 if len(word) < 3 else 1 if len(word) < 8 else 2
    return process.extractOne(word, vocabulary, scorer=OSA.distance, score_cutoff=edits) is not None


# Errors in logs, without their messages


_CAUSES, _FRAMES = 5, 4


def name_fault(fault: BaseException) -> str:
    """Name an exception by its type, with the system's words for its error number.

    Its message may hold an argument's value, so only the audit log's own error is told in full.
    """
    frames = traceback.walk_tb(fault.__traceback__)
    if isinstance(fault, FileError) and any(frame.f_code is AuditLog.write.__code__ for frame, _ in frames):
        return f"FileError: {fault}"
    number = fault.errno if isinstance(fault, OSError) and isinstance(fault.errno, int) else 0
    return type(fault).__name__ + (f" ({os.strerror(number)})" if number in errno.errorcode else "")


def trace_fault(fault: BaseException) -> str:
    """Name an exception and each of its causes, with where each was raised. Logs use this in place of `exc_info`."""
    chain: list[BaseException] = []
    link: BaseException | None = fault
    while link is not None and len(chain) < _CAUSES:
        chain.append(link)
        first = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else None
        link = first or link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return ", from ".join(name_fault(one) + _place_of(one) for one in chain)


def _place_of(fault: BaseException) -> str:
    frames = [*traceback.walk_tb(fault.__traceback__)][: -_FRAMES - 1 : -1]
    places = (f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames)
    return f" at {' < '.join(places)}" if frames else ""
