"""What was wrong."""

from operator import attrgetter
from typing import Literal, TypeAlias

from refraction.model.base import FrozenModel, fast_constructor
from refraction.model.values import Json, Path

Severity: TypeAlias = Literal["error", "warning"]

_severity = attrgetter("severity")


class Issue(FrozenModel):
    """One fault of the input. An error blocks its call until it is repaired; a warning never does."""

    code: str
    message: str
    severity: Severity = "error"
    step: int | None = None
    """None for a fault of the whole input."""
    path: Path = ()
    expected: Json = None
    found: Json = None


_new_issue = fast_constructor(Issue)


def issue_at(
    step: int,
    path: Path,
    code: str,
    message: str,
    *,
    expected: Json = None,
    found: Json = None,
    severity: Severity = "error",
) -> Issue:
    """Make an issue without validating it, for the checker's hot path."""
    return _new_issue(
        {
            "code": code,
            "message": message,
            "severity": severity,
            "step": step,
            "path": path,
            "expected": expected,
            "found": found,
        }
    )


def any_error(issues: list[Issue]) -> bool:
    return "error" in map(_severity, issues)


READING = {
    "truncated": "The text ends inside a call, a list of calls or a reasoning block, or the stop reason says that it "
    "was cut off. A missing closing quote looks the same.",
    "unreadable": "Something meant as a call has broken syntax, an unknown notation or an expression such as `1 + 2`.",
    "ambiguous": r'The text has two readings, as with `"C:\temp\old"`, a bracket that fits in two places, or several '
    "`choices` with calls.",
    "duplicate-key": "One argument is given twice.",
    "swallowed-argument": "A value holds the markup of another argument, which is missing.",
    "not-json": "A value has no JSON form: NaN, infinity, half a surrogate pair or a Python object.",
    "lossy-number": "A float would lose digits, or an integer has over 4,000.",
    "limit-exceeded": "The input is past one of the policy's `limits`.",
    "refused-reading": "A confirm about how the text was read was refused.",
    "internal-error": "A guard's check itself failed.",
}

CALLS = {
    "unknown-tool": "The catalog has no such tool. If none is surely meant, `expected` lists the nearest, each with "
    "its `name` and `description`.",
    "withheld-tool": "The policy withholds the tool, or has a guard on a near miss of its name.",
    "unknown-argument": "The tool, or a closed object, has no such key.",
    "withheld-argument": "The policy leaves this parameter to the host.",
    "missing-argument": "A required argument or key is absent.",
    "wrong-type": "A value has another JSON type than its schema's.",
    "not-in-enum": "A value is not among those allowed.",
    "invalid-value": "A value breaks another rule, such as a bound or a pattern.",
    "wrong-format": "A string is not in its `format`. Another notation, such as `4 May 2031` for a date, only warns.",
    "near-miss-key": "A key of an open object is a declared one but for case, separators or one slip.",
    "placeholder": "A value such as `<your_id>` was never filled in.",
    "null-as-text": "The text `null`, `None` or `undefined` stands where no value was meant.",
    "leaked-markup": "A value starts or ends with a token of the chat template, which nothing shows to be its content. "
    "The value without it is offered.",
    "conflicting-arguments": "The arguments break a rule about them together.",
    "unanswered-question": "An ask's placeholder, such as `$date$`, was sent back as a value.",
    "invalid-answer": "An answer does not fit its schema, and is asked for again.",
}

PLANS = {
    "unknown-label": "No earlier step or memory entry has the label.",
    "forward-reference": "The label belongs to a later step.",
    "unknown-key": "The source has no such key path.",
    "ambiguous-index": "The key passes, with no index, through a list in memory that has several items.",
    "null-reference": "The memory holds null there, and the parameter does not take it.",
    "record-as-text": "A record, or a list of them, would be written into a text or passed for a string or a number. "
    "`expected` lists references to its keys.",
    "malformed-reference": "A whole value such as `$var1.id` or `{{var1.id}}` names a label.",
    "stand-in": "Prose, a placeholder, a blank or a made-up file stands where a result belongs.",
    "wrong-medium": "A planner gives a parameter another medium than its own, such as an image for audio.",
    "unmet-goal": "No call or memory entry meets a goal.",
    "out-of-order": "A call comes before the one that an ordering rule puts first.",
    "missing-prerequisite": "The call that an ordering rule puts first is absent.",
}

BY_DESCRIPTION = {
    "wrong-date-format": "The parameter's description states another format. A date with one reading is repaired.",
}
"""It goes with the findings, whose own codes stand in `findings/`."""

RULES = {
    "broken-rule": "A rule's `require` is false.",
    "unevaluable-rule": "A rule cannot be evaluated, or does not fit the tool.",
    "missing-record": 'A rule needs a record that is not known yet. `expected["lookup"]` is the call that gives it, if '
    "none is under way.",
    "pending-rule": "A rule reads an argument that refers to an earlier step's result. `execute` judges it later.",
    "failed-check": "One of the policy's `checks` objects.",
    "approval-refused": "A person would not approve the call.",
    "needs-approval": "A rule with `otherwise: ask` is not met, so a person must approve the call.",
    "untrusted-value": 'Under `untrusted="ask"`, the call sends to or destroys something that only the prose of a '
    "result names, so a person must approve it. `expected` has that result's `tool` and `call`, and the `key`.",
}

APPROVAL_CODES = frozenset({"needs-approval", "untrusted-value"})
"""An error with one of these codes holds its call until a person approves it. The model cannot."""

WAITING_CODES = frozenset({"missing-record", "pending-rule"})
"""With one of these errors, a call has broken no rule, and waits for a result."""

UNMET_GOAL = "unmet-goal"

WARNINGS = {
    "quoted-call": "The text shows a call in a code fence, or repeats one from a prompt or a result. It is not run.",
    "off-schema-default": "A value equals the declared default, which its own schema refuses.",
    "reference-type": "A reference, or the list or object around it, has another type than the parameter.",
    "reused-label": "A label hides an earlier result that nothing has read.",
    "idle-rule": "The policy's `ordering` or `tools` names what is not in the catalog.",
    "approved": "A person has approved the call. The issues that held it are warnings now.",
    "may-have-effects": "A call that seems needless stays, because it is not declared read-only.",
}

GROUPS = {
    "reading": READING,
    "calls": CALLS,
    "plans": PLANS,
    "rules": RULES,
    "warnings": WARNINGS,
}
