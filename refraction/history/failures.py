"""Reads a tool's result for whether it is an error, and for the error's cause."""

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
    """Whether JSON may report a failure. It quickly rules out most large objects, since such a report is small."""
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
    """Whether an object says that the call failed.

    The state of a job or a server that was looked up is not the look-up's own.
    """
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
    """Whether a key such as `error` holds one. A number there is a count or a rate."""
    if "errors" in fields and fields.get("data"):  # GraphQL's partial success
        return False
    errors = (item for key, item in fields.items() if key.startswith("error"))
    return any(isinstance(item, str | list | dict | bool) and item and not _says_no_error(item) for item in errors)


def _says_no_error(item: Json) -> bool:
    return isinstance(item, str) and _NO_ERROR.fullmatch(item.strip()) is not None


_MAX_READ = 2000
_MAX_STATEMENT = 400

_CLIENT_ERRORS = [status for status in HTTPStatus if 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT]
_CODES = "|".join(str(status.value) for status in _CLIENT_ERRORS)
_PHRASES = "|".join((*(re.escape(status.phrase) for status in _CLIENT_ERRORS), "Unprocessable", "Client Error"))
_CLIENT_ERROR = (
    rf"(?:status|code|http(?:/[\d.]+)?|error)\W{{1,4}}(?:{_CODES})(?=\s*(?:[-:,;)\]]|\.?\Z|\.\s)| (?:{_PHRASES}))"
    rf"|(?<![\w.,])(?:{_CODES})(?:\W{{1,3}}(?:{_PHRASES})|:)|\A(?:{_CODES})\Z"
)
"""A number is a status only beside a word for one, or its phrase. `450 USD` is an amount."""
_REFUSES = lazy_pattern(
    rf"{_CLIENT_ERROR}|not[ _]?found|no such|no \w+ found|(?:not|n't) (?:exist|match|valid|an? valid|enough|sufficient)"
    r"|unknown (?!error|state|status|outcome|result|exception|failure)|unrecogni[sz]ed|unexpected (?:keyword|argument)"
    r"|invalid|incorrect|malformed|validation|missing|required|\b(?:must|should) (?:be|not|have|match|equal)\b"
    r"|insufficient"
    r"|not (?:allowed|permitted|authori[sz]ed|supported|eligible|available)|denied|forbidden|unauthori[sz]ed"
    r"|declined|rejected|(?<!connection )refused|can(?:not|'t| not) be|\bexceeds\b|(?:limit|quota)[ _]exceeded"
    r"|too (?:low|high|large|small|long|short)|\b(?:is|are|has) (?:closed|frozen|locked|expired|suspended|disabled)",
    re.IGNORECASE,
)
_TIMEOUT = lazy_pattern(
    r"timed.?out|(?<!['\"`])time.?out"  # in quotes, `timeout` is a parameter
    r"|deadline|(?<![\w.,])(?:408|50[24])(?![\w.,])|no (?:response|reply|answer)"
    r"|hang.?up|broken.?pipe|\bE(?:CONNRESET|PIPE)"
    r"|connection.{0,12}(?:reset|closed|lost|aborted)|may (?:still )?(?:have|take effect)"
    r"|zeit\u00fcberschreitung|d\u00e9lai|tiempo de espera|tempo (?:limite|scaduto)"
    r"|\u0442\u0430\u0439\u043c.?\u0430\u0443\u0442"
    r"|\u8d85\u65f6|\u903e\u6642|\u30bf\u30a4\u30e0\u30a2\u30a6\u30c8|\uc2dc\uac04 ?\ucd08\uacfc",
    re.IGNORECASE,
)
_PASSING = lazy_pattern(
    r"rate.?limit|too many requests|throttl|slow.?down|limit.?exceeded|exhausted|temporar|transient|overload|deadlock"
    r"|\block\b|database is locked|concurrent|not ready|\byet\b|\blater\b|\bretry|try again (?:in|after|shortly)"
    r"|(?:status|code|http|error)\W{0,4}(?:425|429|5\d\d)\b|\bE(?:AGAIN|CONN)",
    re.IGNORECASE,
)
_FINAL = lazy_pattern(r"retry(?:able)?\W+false|(?:do not|don't|never) (?:retry|try|repeat)", re.IGNORECASE)

_AFTERWARDS = lazy_pattern(
    r"respon[sd]|reply|upstream|receipt|confirm|acknowledg|notif|callback|webhook|verif|json|decod|pars(?:e|ing)|literal"
    r"|serial|\boutput|\bresult|\bstatus (?!code|\d)|traceback|exit code|connection"
    r"|internal|server error|\bundo|roll.?back"
    r"|\b(?:but|however|although|though|after|already|partial\w*|while|yet|only \d)\b"
    r"|(?:status|code|http|error)\W{0,4}5\d\d\b|(?<![\w.,])5\d\d (?:bad|service|gateway|not)"
    r"|\b(?:key|attribute|index)error",
    re.IGNORECASE,
)
"""These tell of what follows an action, so that the refusal may be of that and not of the call."""
_DEED = lazy_pattern(
    r"\b(?<!not )(?<!n't )(?<!\bbe )(?<!\bis )(?<!are )(?<!not been )(?<!non-)"
    r"(?:(?!expected|failed|occurred|need|exceed|proceed|requested|provided|specified)[a-z]{3,}ed|sent|paid|made|done|went"
    r"|taken|took|wrote|written|success\w*|ok)\b",
    re.IGNORECASE,
)
"""A word that says that something was done."""
_QUOTED = lazy_pattern(r"""(?<!\w)'[^'\n]{0,200}'|`[^`\n]{0,200}`|https?://\S+""")
_OTHER_LETTER = lazy_pattern(r"[^\W\d_A-Za-z]")
_CLIENT_ERROR_FIRST = lazy_pattern(rf"[\w .:<>-]{{0,60}}?(?:{_CLIENT_ERROR})", re.IGNORECASE)

_BY_HOST = (
    r"(?:the )?user (?:has )?(?:(?:rejected|refused|declined|denied|cancell?ed)"
    r"(?:\W*\Z| (?:this|the|to|permission|approval|tool)\b(?: \w+)? ?"
    r"(?:tool|call|action|request|operation|run|exec|\W*\Z))"
    r"|does ?n[o']t want to (?:proceed|take))"
    r"|(?:the |this )?tool(?: call| use| execution)? (?:was |has been )?(?:not approved|denied|rejected|declined)"
)
_WRAPPER = r"\W*(?:(?:tool_use_)?error\W+)?"
_DECLINED = lazy_pattern(rf"{_WRAPPER}(?:{_BY_HOST})", re.IGNORECASE)
_SKIPPED = lazy_pattern(
    rf"{_WRAPPER}(?:(?:skipped|cancell?ed)\W+(?:\w+ ){{0,4}}(?:call|tool)\b"
    r"|(?:the )?tool(?: call)? (?:was )?not executed)",
    re.IGNORECASE,
)


def is_declined(text: str) -> bool:
    """Whether the host says that a person would not let the call run."""
    return _DECLINED.match(text[:_MAX_STATEMENT]) is not None


def is_skipped(text: str) -> bool:
    """Whether the host says that it left the call out, as it may when another of its batch has failed."""
    return _SKIPPED.match(text[:_MAX_STATEMENT]) is not None


def is_timeout(error: str) -> bool:
    """Whether the answer was lost, so that the call may well have acted."""
    return _TIMEOUT.search(error[:_MAX_READ]) is not None


def may_pass(error: str) -> bool:
    """Whether it says that the same call could work later."""
    text = error[:_MAX_READ]
    return not _FINAL.search(text) and bool(_PASSING.search(text) or _TIMEOUT.search(text))


def will_last(error: str) -> bool:
    """Whether it shows that the same call would fail again."""
    text = error[:_MAX_READ]
    return bool(_FINAL.search(text) or (_REFUSES.search(text) and not may_pass(text)))


def is_only_refusal(error: str) -> bool:
    """Whether it refuses the call, and says nothing else that leaves room for the call to have acted.

    A limit is lifted on this, so any doubt counts against it: a deed, a later stage, or words that we cannot read.
    """
    text = _QUOTED.sub("", error[:_MAX_READ])
    if len(error) > _MAX_READ or not _REFUSES.search(text[:_MAX_STATEMENT]) or _TIMEOUT.search(text):
        return False
    rest = _REFUSES.sub(lambda found: " be" * found[0].lower().endswith(" be"), text)  # `cannot be sent` is no deed
    if _AFTERWARDS.search(rest) or _DEED.search(rest):
        return False
    return not _OTHER_LETTER.search(rest) or _CLIENT_ERROR_FIRST.match(text) is not None
