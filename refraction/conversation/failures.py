"""Whether a tool's result says that the call failed, and whether trying again could help. The cues are English."""

import re

from refraction.model.names import fold
from refraction.model.values import Json

NOT_RUN = "The call was not run."

_REFUSAL = re.compile(r"^(?:Call \d+(?: \(.*\))?|The call(?: to \S+)?) was not run\b", re.MULTILINE)
_OPENING = 400
"""How far into a result its verdict can stand."""
_ERROR_OPENING = re.compile(
    r"\W{0,3}(?:(?i:(?:(?:an?|tool|mcp|http|internal|unexpected|input|validation|\d+) |tool_use_)*"
    r"(?:error|exception|fatal|failure)(?:\s*[:>\]!(]|\.?\s*\Z| -?\d"
    r"| (?:in|occurred|while|when|from|for|on|at|code|with)\b"
    r"| \w+ing\b(?:[^\n]{0,99}:|(?: \S+){1,4}\Z))"
    r"|failed(?::| to\b)|traceback \(|(?:\w+ failed with )?exit code:? [1-9])"
    r"|[A-Z][\w.]*(?:Error|Exception)\s*[:(]|E[A-Z]{3,}:|(?:HTTP )?[45]\d\d [A-Z]|HTTP [45]\d\d\b)"
)
_NEGATION = r"(?:can ?not|can't|could ?n[o']t|unable to|must be|does ?n[o']t (?:exist|want))"
_COMPLAINT = re.compile(
    r"\W*(?:sorry\W+)?(?:(?:invalid|incorrect|wrong|insufficient|missing|unknown|no such|no \w+ found)\b"
    # A subject and what is wrong with it. A text that opens with what was done is no complaint.
    rf"|(?!\w+ed\b(?<!failed)(?<!denied)(?<!unauthorized)|success)(?:[^\s,;]+(?<!\d:)(?<!ed:) ){{0,6}}?(?:{_NEGATION}\b"
    r"|(?:not (?:found|an? valid|valid|provided|allowed|approved|permitted|authori[sz]ed|authenticated)|went wrong"
    r"|invalid|incorrect|denied|forbidden|unauthori[sz]ed|(?<!\d )failed|unsuccessful|timed out|exceeded)"
    r"(?: (?:for|with|in|on|by|after|because|due)\b|[.:!]|\Z))|(?:the )?user (?:rejected|refused|declined|denied))",
    re.IGNORECASE,
)
_MAX_COMPLAINT = 300
_FLAGS = frozenset({"success", "successful", "succeeded", "ok"})
_STATES = frozenset({"status", "state", "code", "statuscode", "httpstatus"})
_EXIT_CODES = frozenset({"exitcode", "returncode"})
_REMARKS = frozenset({"message", "msg", "detail", "details", "reason", "result", "output", "body", "title", "type"})
_BAD_STATE = re.compile(r"[45]\d\d\Z|error|fail|denied|not.?found|invalid|unauthori|forbidden", re.IGNORECASE)

_FINAL = re.compile(r"retry(?:able)?\W+false|(?:do not|don't|never) (?:retry|try)", re.IGNORECASE)
_PASSING = re.compile(
    r"timed.?out|(?<!['\"`])time.?out|deadline|rate.?limit|too many requests|throttl|slow.?down"
    r"|limit.?exceeded|exhausted"
    r"|temporar|transient|overload|deadlock|\block\b|database is locked|concurrent|not ready|\byet\b|\blater\b|\bretry"
    r"|try again (?:in|after|shortly)|(?:status|code|http|error)\W{0,4}(?:408|425|429|5\d\d)\b|\bE(?:AGAIN|PIPE|CONN)",
    re.IGNORECASE,
)
_LASTING = re.compile(
    r"not.?found|not exist|no such|invalid|\bmust\b|cannot|not allowed|denied|required", re.IGNORECASE
)
_UNSTEADY = re.compile(
    r"unavailable|busy|connect|socket|network|gateway|internal|server error|unknown error|went wrong|\beof\b|closed\Z"
    r"|interrupt|cancell?ed by|quota|in progress"
    r"|pending|processing|queued|running|waiting|being|still|try again(?!\. err)",
    re.IGNORECASE,
)


def refusal_start(text: str) -> int | None:
    """Where Refraction's own feedback on a call that it blocked starts in a text."""
    match = _REFUSAL.search(text) if " was not run" in text else None
    return match.start() if match else None


def is_refusal(text: str) -> bool:
    return refusal_start(text[:_OPENING]) is not None


def as_refusal(feedback: str) -> str:
    """Most providers' results have no flag for an error, so the text itself must show that the call did not run."""
    return feedback if is_refusal(feedback) else f"{NOT_RUN} {feedback}".strip()


def may_say_failure(json_text: str) -> bool:
    """Quick, and false of most large objects. One that reports a failure and nothing else is small."""
    return len(json_text) < _OPENING or "rror" in json_text or '"success' in json_text or '"ok"' in json_text


def says_failure(value: Json) -> bool:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return _is_report(value[0]) and _reports_failure(value[0])
    if isinstance(value, dict):
        return _reports_failure(value)
    if not isinstance(value, str):
        return False
    if is_refusal(value) or _ERROR_OPENING.match(value[:_OPENING].lstrip()):
        return True
    # A longer text, or a later sentence, is content that may speak of anything.
    return len(value) <= _MAX_COMPLAINT and bool(_COMPLAINT.match(value.strip().partition("\n")[0]))


def may_pass(failure: str) -> bool:
    """A failure that gives no reason may pass too. `network not found` has the word, and will not."""
    text = failure[:2000].strip()
    if _FINAL.search(text):
        return False
    if len(re.findall(r"[^\W\d_]{2,}", text[:_OPENING])) < 2 or _PASSING.search(text):
        return True
    return not _LASTING.search(text) and bool(_UNSTEADY.search(text))


def _is_report(value: dict[str, Json]) -> bool:
    """Whether an object says only how the call went."""
    keys = {fold(str(key)) for key in value} - _FLAGS - _STATES - _REMARKS
    return all("error" in key for key in keys)


def _reports_failure(value: dict[str, Json]) -> bool:
    """The state of a job or a server that was looked up is not the look-up's own."""
    fields = {fold(str(key)): item for key, item in value.items()}
    if any(fields.get(key) in (False, "false") for key in _FLAGS) or any(fields.get(key) for key in _EXIT_CODES):
        return True
    errors = [
        item for key, item in fields.items() if key.startswith("error") and isinstance(item, str | list | dict | bool)
    ]
    has_error = any(item and item not in ("none", "0") for item in errors) and not (
        "errors" in fields and fields.get("data")
    )
    states = [str(fields[key]) for key in _STATES & fields.keys() if isinstance(fields[key], str | int)]
    is_bad = any(map(_BAD_STATE.match, states))
    if _is_report(value):
        remarks = (fields[key] for key in _REMARKS & fields.keys() if isinstance(fields[key], str))
        return has_error or is_bad or (not states and any(map(says_failure, remarks)))
    if "state" in fields or (states and not is_bad):
        return False
    return has_error or (is_bad and "message" in fields and fields.get("status") == "error")
