"""Whether a tool's result says that the call failed, and whether trying again could help. The cues are English."""

import re

from refraction.model.values import Json

NOT_RUN = "The call was not run."

_REFUSAL = re.compile(r"^(?:Call \d+(?: \(.*\))?|The call(?: to \S+)?) was not run\b", re.MULTILINE)
_OPENING = 400
"""How far into a result its verdict can stand."""
_ERROR_OPENING = re.compile(
    r"\W{0,3}(?:(?i:(?:an? |tool |tool_use_|mcp |http |internal |unexpected )*(?:error|exception|fatal|failure)"
    r"(?:\s*[:>\]!(]|\.?\s*\Z| -?\d| (?:\w+ing|in|occurred|while|when|from|on|at|code|with)\b)"
    r"|failed(?::| to\b)|traceback \()|[A-Z][\w.]*(?:Error|Exception)\s*[:(]|HTTP [45]\d\d\b)"
)
_COMPLAINT = re.compile(
    r"(?<!no )(?<!0 )\b(?:not (?:found|an? valid|valid|provided|allowed|approved|permitted|authori[sz]ed|authenticated)"
    r"|does ?n[o']t exist|no such|invalid|incorrect|denied|refused|declined|forbidden|unauthori[sz]ed|failed"
    r"|timed out|must be one of|cannot|could not|unable to)\b",
    re.IGNORECASE,
)
_VERDICT = re.compile(r"[^\n{\[]{1,100}?(?:\.\s|\.?\Z)")
_MAX_COMPLAINT = 300
_TRANSIENT = re.compile(
    r"time[d ]{0,2}out|deadline|rate.?limit|too many requests|throttl|quota|unavailable|temporar|transient|overload"
    r"|busy|connect|network|gateway|internal|server error|interrupt|cancell?ed by|deadlock|database is locked"
    r"|not ready|\byet\b|in progress|\bstill\b|\blater\b|(?<!not )\bretry|please try again(?!\. error)"
    r"|try again in|(?:status|code|http|error)\W{0,4}(?:408|425|429|5\d\d)\b|\bE(?:AGAIN|PIPE)\b",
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
    """Whether an object's text has any of the words that `says_failure` goes by."""
    return "rror" in json_text or '"success"' in json_text or '"ok"' in json_text


def says_failure(value: Json) -> bool:
    if isinstance(value, dict):
        is_marked = value.get("success") is False or value.get("ok") is False or value.get("status") == "error"
        return is_marked or bool(value.get("error") or (value.get("errors") and not value.get("data")))
    if not isinstance(value, str):
        return False
    if is_refusal(value) or _ERROR_OPENING.match(value[:_OPENING].lstrip()):
        return True
    # A longer text, or a later sentence, is content that may speak of anything.
    verdict = _VERDICT.match(value.strip()) if len(value) <= _MAX_COMPLAINT else None
    return bool(verdict and _COMPLAINT.search(verdict[0]))


def may_pass(failure: str) -> bool:
    """A failure that gives no reason may pass too."""
    return len(re.findall(r"[^\W\d_]{2,}", failure[:_OPENING])) < 2 or bool(_TRANSIENT.search(failure, 0, 2000))
