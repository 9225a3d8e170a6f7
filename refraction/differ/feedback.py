"""A message from which a model can correct itself. It never holds a value from the memory."""

from collections.abc import Iterable, Sequence

from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.issues import APPROVAL_CODES, Issue
from refraction.model.questions import Question
from refraction.model.values import grouped, printable, show_path, show_value
from refraction.parser import show_call

NEEDS_A_PERSON = (
    "Only a person can approve this call, and no message from you can. Tell the user what it waits for. "
    "Do not change it, split it or use another tool to avoid the approval."
)

_MAX_ISSUES = 8
_MAX_CALLS = 10
_MAX_NAMES = 20
_MAX_LINE = 1000
_LISTS = {"unknown-argument": "It takes", "unknown-key": "It has"}


class Feedbacks:
    """Writes the feedback on a result's calls. It groups the issues by step once, so that each call is quick."""

    def __init__(
        self, written: Sequence[Step], issues: Iterable[Issue], questions: Iterable[Question], edits: Iterable[Edit]
    ) -> None:
        self._written = written
        self._doubts = grouped((one.step, one.reason) for one in edits if one.kind == "parse" and one.grade == "unsure")
        self._errors = grouped((issue.step, issue) for issue in issues if issue.severity == "error")
        self._questions = grouped((question.step, question) for question in questions)

    def on(self, *calls: Call) -> str:
        """Return what is wrong with these calls, or an empty text."""
        lines = [_issue_line(issue) for issue in self._errors.get(None, ())]
        faulty = [call for call in calls if call.status != "valid"] if not lines else []
        for call in faulty[:_MAX_CALLS]:
            written = self._written[call.step] if call.step < len(self._written) else None
            issues, questions = self._errors.get(call.step, []), self._questions.get(call.step, [])
            lines += _call_lines(call, written, issues, questions, self._doubts.get(call.step, []))
        if len(faulty) > _MAX_CALLS:
            lines.append(f"{len(faulty) - _MAX_CALLS} more calls have faults.")
        return "\n".join(printable(line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}...") for line in lines)


def _call_lines(
    call: Call, written: Step | None, issues: list[Issue], questions: list[Question], doubts: list[str]
) -> list[str]:
    if written is None:
        lines = ["A call seems to be missing."]
    else:
        verdict = "was corrected" if call.runnable else "was not run"
        lines = [f"Call {call.step + 1} ({written.name[:100] or 'unnamed'}) {verdict}."]
    for issue in issues[:_MAX_ISSUES]:
        lines.append(f"- {_issue_line(issue)}")
        if issue.code == "unknown-tool" and issue.expected and not call.runnable:
            lines[-1] += " These are the nearest. Use one only if it does what you meant:"
            lines += ("  " + ": ".join(filter(None, tool.values())) for tool in issue.expected)
    shown = show_call(call)
    changed = written is None or written.name != call.name or show_call(written) != shown
    if not (issues or questions or changed or call.runnable):
        lines.append("- It depends on a call that has not run. Send it again after that one.")
    lines += (f"- {doubt[0].upper()}{doubt[1:]}." for doubt in doubts if not call.runnable)
    if unanswerable := [ask for ask in questions if (ask.value_schema or {}).get("enum") == []]:
        lines.append(
            f"No value of {show_path(unanswerable[0].path)} is allowed at present, so do without it or the call."
        )
    elif any(question.is_approval for question in questions):
        lines.append(NEEDS_A_PERSON)
    elif call.status != "rejected" and (changed or questions):
        lines.append(f"{'It now reads' if call.runnable else 'If this is what you meant, send'}: {shown}")
        if written and (lost := _dropped(written, call, questions)):
            lines.append(f"That does without {', '.join(lost[:_MAX_NAMES])}. If that makes it wrong, do not send it.")
        lines += (_ask_line(question, issues) for question in questions if question.kind == "ask")
    if lines[-1] != NEEDS_A_PERSON and any(issue.code in APPROVAL_CODES for issue in issues):
        lines.append("A person must approve it as well. Do not change it to avoid that.")
    return lines


def _ask_line(ask: Question, issues: list[Issue]) -> str:
    """Tell the model what to put in a placeholder's place.

    One that missed an enum needs no reminder to ask the user.
    """
    opening = f"Replace ${ask.id}$ with"
    if any(issue.code == "not-in-enum" and issue.path == ask.path for issue in issues):
        return f"{opening} the allowed value of {show_path(ask.path)} that you mean."
    allowed = (ask.value_schema or {}).get("enum")
    choice = f", one of {show_value(allowed, _MAX_LINE // 2)}" if allowed else ""
    return f"{opening} the value of {show_path(ask.path)}{choice}. If you do not know it, ask the user."


def _dropped(written: Step, call: Call, questions: list[Question]) -> list[str]:
    """Return the arguments that the suggested call lacks. They are named, since one of them may be `dry_run`."""
    doubted = {question.path for question in questions if question.kind == "confirm"}
    moved = [value for name, value in call.arguments.items() if name not in written.arguments]
    gone = (name for name in written.arguments if (name,) in doubted and name not in call.arguments)
    return [name for name in gone if written.arguments[name] not in moved]


def _issue_line(issue: Issue) -> str:
    if issue.code in _LISTS and issue.expected:
        return f"{issue.message} {_LISTS[issue.code]}: {', '.join(issue.expected[:_MAX_NAMES])}."
    return issue.message
