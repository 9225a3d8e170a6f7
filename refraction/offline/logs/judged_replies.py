"""One reply of the model, with the verdict on it."""

from dataclasses import dataclass, field

from refraction.api.result import Result
from refraction.history.results import Returned
from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.issues import Issue
from refraction.model.questions import Question, ask_name
from refraction.model.values import Json
from refraction.offline.logs.forms.form import BadRowError
from refraction.runtime.audit import FORMAT_VERSION
from refraction.runtime.redaction import HIDDEN

DECISION = "decision"


@dataclass
class JudgedReply:
    result: Result
    event: int = 0
    """Its place among the trace's events."""
    memory: dict[str, Json] = field(default_factory=dict)
    """What was known when it was written."""
    returned: dict[int, Returned] = field(default_factory=dict)
    """By step, what the log says that the tool returned."""
    confirmed: list[Edit] = field(default_factory=list)
    refused: list[tuple[str, Edit]] = field(default_factory=list)
    """The edits that a person turned down, each with its tool."""
    redacted: bool = False


def recorded_turn(row: dict[str, Json]) -> JudgedReply:
    """The verdict that a guard wrote down. It is not worked out again: the row has neither memory nor answers."""
    if row["format_version"] != FORMAT_VERSION:
        raise BadRowError(f"has format version {row['format_version']!r}, and only {FORMAT_VERSION} is known")
    try:
        return _turn(row)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise BadRowError(f"is not a whole row of an audit log: {cause}") from None


def _turn(row: dict[str, Json]) -> JudgedReply:
    written = {call["step"]: _step(call["written"], call) for call in row["calls"] if call["written"]}
    kept = [edit for edit in row["edits"] if edit["confirmation"] != "refused"]
    for edit in kept:
        if edit["kind"] == "set_label" and edit["step"] in written:
            written[edit["step"]] = written[edit["step"]].model_copy(update={"label": edit.get("before")})
    count = min(max(written, default=-1) + 1, len(row["calls"]) + len(kept))
    result = Result(
        status=row["status"],
        calls=[Call(**dict(_step(call, call)), status=call["status"], step=call["step"]) for call in row["calls"]],
        issues=[_issue(issue) for issue in row["issues"]],
        edits=[_edit(edit) for edit in kept],
        questions=[
            Question(**{"id": ask_name(tuple(question["path"])), "message": "", **question})
            for question in row["questions"]
            if not question["answered"]
        ],
        cost=0,
        optimal=True,
        parsed=[written.get(step, Step(name=HIDDEN, arguments={})) for step in range(count)],
    )
    return JudgedReply(
        result,
        confirmed=[_edit(edit) for edit in kept if edit["confirmation"] == "confirmed"],
        refused=[(str(edit["tool"]), _edit(edit)) for edit in row["edits"] if edit["confirmation"] == "refused"],
        redacted=bool(row.get("redacted", True)),
    )


def _step(signature: dict[str, Json], call: dict[str, Json]) -> Step:
    arguments = signature.get("arguments", dict.fromkeys(signature["parameters"], HIDDEN))
    return Step(name=signature["tool"], arguments=arguments, label=call["label"], id=call["id"])


def _issue(row: dict[str, Json]) -> Issue:
    rules = {"expected": {"rules": [*map(str, row["rules"])]}} if "rules" in row else {}
    return Issue(**{"message": "", **row, **rules})


def _edit(row: dict[str, Json]) -> Edit:
    hidden = {"call": {"name": row["tool"]}} if row["kind"] == "insert_call" else HIDDEN
    return Edit(**{"reason": "", "before": HIDDEN, "after": hidden, **row})
