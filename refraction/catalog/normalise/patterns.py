"""Regular expressions from Python, Java, PCRE, Go or a browser, in the dialect that the validator reads."""

import re
from functools import lru_cache

import jsonschema_rs

from refraction.model.lazy import lazy_pattern

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\x5b-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9a-fA-F",
}
_QUOTED = r"\\Q(?P<quoted>.*?)(?:\\E|\Z)"
_ESCAPE = r"\\[pPxu]\{[^{}]*+\}|\\."
_CLASS = r"\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:\w++:\]|\\.|[^\]\\])*+)\]"
_TOKEN = lazy_pattern(rf"{_QUOTED}|{_ESCAPE}|\[\^\]|{_CLASS}|\{{(?:\d++,?+\d*+|,\d++)\}}|[{{}}]", re.DOTALL)
_MEMBER = lazy_pattern(rf"\[:\w++:\]|{_ESCAPE}|.", re.DOTALL)
_SET_ESCAPE = lazy_pattern(r"\\[dDsSwWpP]|\[:")
_JAVASCRIPT_LITERAL = lazy_pattern(r"/(\^.*)/([gimsu]*)", re.DOTALL)
_REWRITES = {r"\A": "^", r"\Z": "$", r"\z": "$", r"\<": "<", r"\>": ">", "[^]": r"[\s\S]", "{": r"\{", "}": r"\}"}
_MAX_LENGTH = 10_000


def translate_pattern(pattern: str) -> str | None:
    """A pattern that the validator compiles, or None if there is none that surely means the same."""
    return _translate(pattern) if len(pattern) <= _MAX_LENGTH else None


@lru_cache(maxsize=1024)
def _translate(pattern: str) -> str | None:
    if literal := _JAVASCRIPT_LITERAL.fullmatch(pattern):
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        pattern = f"(?{flags}){literal[1]}" if flags else literal[1]
    if "&&[" in pattern:  # Java's intersection of classes would compile, with another meaning
        return None
    translated = _TOKEN.sub(_rewrite, pattern)
    try:
        jsonschema_rs.Draft202012Validator({"pattern": translated}, offline=True)
    except ValueError:
        return None
    return translated


def _rewrite(match: re.Match[str]) -> str:
    token = match[0]
    if match["quoted"] is not None:
        return re.escape(match["quoted"])
    if match["members"] is not None:
        return f"[{match['negated']}{_rewrite_members(match['members'])}]"
    if token.startswith("{,"):
        return "{0" + token[1:]
    if members := _named_class(token):
        return f"[{members}]"
    return _REWRITES.get(token, token)


def _rewrite_members(text: str) -> str:
    members = _MEMBER.findall(text)
    rewritten = []
    for place, member in enumerate(members):
        neighbours = members[max(place - 1, 0) : place + 2]
        # Most dialects read the dash of `[\w-.]` as itself, since a set cannot end a range.
        if member == "]" or (member == "-" and any(_SET_ESCAPE.match(other) for other in neighbours)):
            rewritten.append("\\" + member)
        else:
            rewritten.append(member[1] if member in (r"\<", r"\>") else _named_class(member) or member)
    return "".join(rewritten)


def _named_class(token: str) -> str | None:
    if token.startswith("[:"):
        return _POSIX_CLASSES.get(token[2:-2])
    # The validator reads the other names in `\p{...}` itself.
    return _POSIX_CLASSES[token[3:-1].lower()] if token in (r"\p{XDigit}", r"\p{Print}", r"\p{Punct}") else None
