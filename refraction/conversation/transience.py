"""Whether a call that failed could work if it were simply made again. The cues are English."""

import re

_MAX_READ = 2000
_OPENING = 400
_WORD = re.compile(r"[^\W\d_]{2,}")

# Of these four, the first that a text matches decides.
_FINAL = re.compile(r"retry(?:able)?\W+false|(?:do not|don't|never) (?:retry|try)", re.IGNORECASE)
_PASSING = re.compile(
    r"timed.?out|(?<!['\"`])time.?out"  # in quotes, `timeout` is a parameter
    r"|deadline|rate.?limit|too many requests|throttl|slow.?down|limit.?exceeded|exhausted"
    r"|temporar|transient|overload|deadlock|\block\b|database is locked|concurrent|not ready|\byet\b|\blater\b|\bretry"
    r"|try again (?:in|after|shortly)|(?:status|code|http|error)\W{0,4}(?:408|425|429|5\d\d)\b|\bE(?:AGAIN|PIPE|CONN)",
    re.IGNORECASE,
)
_LASTING = re.compile(
    r"not.?found|not exist|no such|invalid|\bmust\b|cannot|not allowed|denied|required", re.IGNORECASE
)
_UNSTEADY = re.compile(
    r"unavailable|busy|connect|socket|network|gateway|internal|server error|unknown error|went wrong|\beof\b|closed\Z"
    r"|interrupt|cancell?ed by|quota|in progress|pending|processing|queued|running|waiting|being|still"
    r"|try again(?!\. err)",  # `Please try again. Error: ...` is how a framework opens any failure
    re.IGNORECASE,
)


def may_pass(failure: str) -> bool:
    """A failure that gives no reason may pass too. `network not found` has the word, and will not."""
    text = failure[:_MAX_READ].strip()
    if _FINAL.search(text):
        return False
    if len(_WORD.findall(text[:_OPENING])) < 2 or _PASSING.search(text):
        return True
    return not _LASTING.search(text) and bool(_UNSTEADY.search(text))
