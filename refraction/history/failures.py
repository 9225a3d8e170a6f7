"""Whether a tool's result is an error, or sounds like one. But for the word itself, the cues are English."""

import re
from collections.abc import Iterator
from http import HTTPStatus

from refraction.model.lazy import lazy_pattern
from refraction.model.names import fold
from refraction.model.values import Json

NOT_RUN = "The call was not run."

_REFUSAL = lazy_pattern(r"^(?:Call \d+(?: \(.*\))?|The call(?: to \S+)?) was not run\b", re.MULTILINE)
"""How Refraction's own feedback opens."""
_OPENING = 400
"""How far into a result its verdict can stand."""

_ERROR_WORD = (
    r"(?:(?:an?|tool|mcp|http|internal|unexpected|input|validation|\d+) |tool_use_)*(?:error|exception|fatal|failure)"
)
_FOREIGN_ERROR = lazy_pattern(
    r"\W{0,3}(?:(?:fehler|erreur|errore?|erro|fout|fel|feil|fejl|virhe|b\u0142\u0105d|chyba|hiba|hata|eroare|\u00e9chec"
    r"|kesalahan|l\u1ed7i|\u043e\u0448\u0438\u0431\u043a\u0430|\u043f\u043e\u043c\u0438\u043b\u043a\u0430"
    r"|\u062e\u0637\u0623|\u05e9\u05d2\u05d9\u05d0\u05d4|\u0924\u094d\u0930\u0941\u091f\u093f)\s?[:!\]]"
    r"|\w{0,8}(?:\u9519\u8bef|\u932f\u8aa4|\u5931[\u8d25\u6557]|\u30a8\u30e9\u30fc|\uc624\ub958|\uc2e4\ud328)"
    r"\s?(?:[:!\]\uff1a\uff01\uff0c\u3002]|\Z))(?! ?0\b)",
    re.IGNORECASE,
)
"""`Fehler: ...`. Its cause cannot be read, so it only sounds like an error."""
_AS_A_VERDICT = (
    r"(?:\s*[:>\]!(]|\.?\s*\Z| -?\d"  # Error: ..., Error 42
    r"| (?:in|occurred|while|when|from|for|on|at|code|with)\b"  # Error in ...
    r"| \w+ing\b(?:[^\n]{0,99}:|(?: \S+){1,4}\Z))"  # Error reading the file
)
"""What follows such a word in a failure, and not in an article on `Error handling`."""
_STATUS_PHRASES = "|".join(
    (*(re.escape(one.phrase) for one in HTTPStatus if one >= 400), "Unprocessable", "\\w+ Error")
)
_ERROR_OPENING = lazy_pattern(
    rf"\W{{0,3}}(?:(?i:{_ERROR_WORD}{_AS_A_VERDICT}"
    r"|failed(?::| to\b)|traceback \(|(?:\w+ failed with )?exit code:? [1-9])"
    r"|[A-Z][\w.]*(?:Error|Exception)\s*[:(]|E[A-Z]{3,}:"  # KeyError: ..., ENOENT: ...
    r"|HTTP [45]\d\d\b|(?P<status>[45]\d\d ))"  # 404 Not Found
)
"""How a program reports an error. It counts however long the text is."""
_STATUS_PHRASE = lazy_pattern(_STATUS_PHRASES, re.IGNORECASE)
"""It must follow a bare status. It stands apart because it is slow to compile, and seldom needed."""

_FAULT_FIRST = r"(?:invalid|incorrect|wrong|insufficient|missing|unknown|no such|no \w+ found)\b"
_SUBJECT = r"(?!\w+ed\b(?<!failed)(?<!denied)(?<!unauthorized)|success)(?:[^\s,;]+(?<!\d:)(?<!ed:) ){0,6}?"
"""Up to six words. A text that opens with what was done, as `Removed the invalid rows.` does, has none."""
_NEGATION = r"(?:can ?not|can't|could ?n[o']t|unable to|must be|does ?n[o']t (?:exist|want))\b"
_FAULT_LAST = (
    r"(?:not (?:found|an? valid|valid|provided|allowed|approved|permitted|authori[sz]ed|authenticated)|went wrong"
    r"|invalid|incorrect|denied|forbidden|unauthori[sz]ed|(?<!\d )failed|unsuccessful|timed out|exceeded)"
    r"(?: (?:for|with|in|on|by|after|because|due)\b|[.:!]|\Z)"
)
_COMPLAINT = lazy_pattern(rf"\W*(?:sorry\W+)?(?:{_FAULT_FIRST}|{_SUBJECT}(?:{_NEGATION}|{_FAULT_LAST}))", re.IGNORECASE)
"""A failure in plain words: `Invalid order id`, `The order cannot be changed`, `User not found.`"""
_MAX_COMPLAINT = 300
_MAX_DEPTH = 6

# The keys, folded, under which an object says how a call went.
_FLAGS = frozenset({"success", "successful", "succeeded", "ok"})
_STATES = frozenset({"status", "state", "code", "statuscode", "httpstatus"})
_EXIT_CODES = frozenset({"exitcode", "returncode"})
_REMARKS = frozenset({"message", "msg", "detail", "details", "reason", "result", "output", "body", "title", "type"})
_NO_ERROR = lazy_pattern(r"0+|none|null|n/a|ok|success|no[ _]?errors?\.?", re.IGNORECASE)
_BAD_STATE = lazy_pattern(r"[45]\d\d\Z|error|fail|denied|not.?found|invalid|unauthori|forbidden", re.IGNORECASE)


def refusal_start(text: str) -> int | None:
    """Where Refraction's own feedback on a call that it blocked starts in a text."""
    match = _REFUSAL.search(text) if " was not run" in text else None
    return match.start() if match else None


def is_refusal(text: str) -> bool:
    """Whether a text opens with that feedback. Further on it may be only a memo that a payment echoes."""
    return _REFUSAL.match(text[:_OPENING].removeprefix("Error: ").removeprefix("Refraction: ")) is not None


def as_refusal(feedback: str) -> str:
    """Most providers' results have no flag for an error, so the text itself must show that the call did not run."""
    return feedback if is_refusal(feedback) else f"{NOT_RUN} {feedback}".strip()


def may_say_failure(json_text: str) -> bool:
    """Quick, and false of most large objects. One that reports a failure and nothing else is small."""
    if len(json_text) < _OPENING or "rror" in json_text or '"success' in json_text or '"ok"' in json_text:
        return True
    return 'ode"' in json_text and ("xit" in json_text or "eturn" in json_text)  # `exit_code`, `returnCode`


def opens_as_error(text: str) -> bool:
    found = _ERROR_OPENING.match(text[:_OPENING].lstrip())
    return found is not None and not (found["status"] and _STATUS_PHRASE.match(found.string, found.end()) is None)


def is_error_object(value: Json) -> bool:
    """Whether a value reports an error and nothing else, or denies its own success. An exit code does neither."""
    report = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(report, dict) or not _reports_failure(report):
        return False
    fields = {fold(str(key)): item for key, item in report.items()}
    flags = [fields[key] for key in _FLAGS & fields.keys()]
    if flags:
        return all(flag in (False, "false") for flag in flags)
    states = (str(fields[key]) for key in _STATES & fields.keys())
    return _is_report(report) and (_has_error(fields) or any(map(_BAD_STATE.match, states)))


def statement_of(value: Json) -> str:
    """What an error says, as one text. Of an object that is its values, with each status named as one."""
    return value if isinstance(value, str) else "; ".join(_said(value, "", 0))


def _said(value: Json, key: str, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list) and depth < _MAX_DEPTH:
        entries = value.items() if isinstance(value, dict) else ((key, item) for item in value)
        yield from (text for inner, item in entries for text in _said(item, str(inner), depth + 1))
    elif fold(key) in _STATES and str(value).isdecimal():
        yield f"code {value}"
    elif isinstance(value, str):
        yield value
    elif fold(key) == "retryable":
        yield f"retryable {value}"


def says_failure(value: Json) -> bool:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return _is_report(value[0]) and _reports_failure(value[0])
    if isinstance(value, dict):
        return _reports_failure(value)
    if not isinstance(value, str):
        return False
    if opens_as_error(value) or _FOREIGN_ERROR.match(value):
        return True
    # A longer text, or a later sentence, is content that may speak of anything.
    return len(value) <= _MAX_COMPLAINT and bool(_COMPLAINT.match(value.strip().partition("\n")[0]))


def _is_report(value: dict[str, Json]) -> bool:
    """Whether an object says only how the call went."""
    keys = {fold(str(key)) for key in value} - _FLAGS - _STATES - _REMARKS
    return all("error" in key for key in keys)


def _reports_failure(value: dict[str, Json]) -> bool:
    """The state of a job or a server that was looked up is not the look-up's own."""
    fields = {fold(str(key)): item for key, item in value.items()}
    has_bad_exit = any((fields.get(key) or "0") != "0" for key in _EXIT_CODES)
    if has_bad_exit or any(fields.get(key) in (False, "false") for key in _FLAGS):
        return True
    states = [str(fields[key]) for key in _STATES & fields.keys() if isinstance(fields[key], str | int)]
    is_bad = any(map(_BAD_STATE.match, states))
    if _is_report(value):
        remarks = (fields[key] for key in _REMARKS & fields.keys() if isinstance(fields[key], str))
        return _has_error(fields) or is_bad or (not states and any(map(says_failure, remarks)))
    if "state" in fields or (states and not is_bad):
        return False
    return _has_error(fields) or ("message" in fields and fields.get("status") == "error")


def _has_error(fields: dict[str, Json]) -> bool:
    """A number under such a key is a count or a rate."""
    if "errors" in fields and fields.get("data"):  # GraphQL's partial success
        return False
    errors = (item for key, item in fields.items() if key.startswith("error"))
    return any(isinstance(item, str | list | dict | bool) and item and not _says_no_error(item) for item in errors)


def _says_no_error(item: Json) -> bool:
    return isinstance(item, str) and _NO_ERROR.fullmatch(item.strip()) is not None
