"""What the text of an error says of its cause. Most cues are English, and a text with none has no known cause."""

import re
from http import HTTPStatus

from refraction.model.lazy import lazy_pattern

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
_REFUSAL = lazy_pattern(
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
    return bool(_FINAL.search(text) or (_REFUSAL.search(text) and not may_pass(text)))


def is_only_refusal(error: str) -> bool:
    """Whether it refuses the call, and says nothing else that leaves room for the call to have acted.

    A limit is lifted on this, so any doubt counts against it: a deed, a later stage, or words that we cannot read.
    """
    text = _QUOTED.sub("", error[:_MAX_READ])
    if len(error) > _MAX_READ or not _REFUSAL.search(text[:_MAX_STATEMENT]) or _TIMEOUT.search(text):
        return False
    rest = _REFUSAL.sub(lambda found: " be" * found[0].lower().endswith(" be"), text)  # `cannot be sent` is no deed
    if _AFTERWARDS.search(rest) or _DEED.search(rest):
        return False
    return not _OTHER_LETTER.search(rest) or _CLIENT_ERROR_FIRST.match(text) is not None
