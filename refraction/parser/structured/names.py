"""A name field that holds more than a name, as a server's failing parser or a stream's chunks leave it."""

import re

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.arguments import EMPTY_ARGUMENTS
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import ambiguous
from refraction.parser.syntax import NAME

_FIRST_NAME = lazy_pattern(rf"(?:\s|<[^<>]{{1,40}}>|\[[A-Z_]{{4,20}}\]|to=)*+{NAME}")
_EMPTY = lazy_pattern(r"<\|(?:channel|constrain)\|>\s?\w*+|<[^<>=]{1,40}>|\[/?[A-Z_]{4,20}\]|\bjson\b")
_ARGUMENT_SYNTAX = lazy_pattern(r"""[<{=:"]|\w\(|\A[(\[]|\s--?\w""")


def may_hold_more(name: str) -> bool:
    """A quick test, for the calls that are otherwise plain."""
    return not re.fullmatch(NAME, name) or _period(name) < len(name)


def _period(name: str) -> int:
    return (name + name).find(name, 1)


def settle_name(draft: Draft, reading: Reading) -> None:
    """Take the arguments out of a name, or block the call, since cutting them off would run it with none."""
    name = draft.name
    if not draft.has_name_field or draft.fault or name in reading.lookup.catalog:
        return
    if (once := name[: _period(name)]) in reading.lookup.catalog:
        draft.name = once
        draft.note(Signal.PLAIN_IN_CONTEXT, "the name was repeated, as each chunk of a stream may repeat it")
    elif _holds_arguments(name) and not reading.lookup.is_name(name) and not _has_tools_marks(name, reading):
        _read_arguments(draft, reading)
    else:
        return
    draft.place = draft.place._replace(as_written=False)


def _has_tools_marks(name: str, reading: Reading) -> bool:
    """`Get_Reveiws(Tips)` is a slip for the tool `Get_Reviews(Tips)`, whose own name has the brackets."""
    tool = reading.lookup.near(name)
    return tool is not None and _ARGUMENT_SYNTAX.findall(name) == _ARGUMENT_SYNTAX.findall(tool.name)


def _holds_arguments(name: str) -> bool:
    rest = name[first.end() :] if (first := _FIRST_NAME.match(name)) else ""
    return bool(_ARGUMENT_SYNTAX.search(rest) and re.search(r"\w", _EMPTY.sub("", rest)))


def _read_arguments(draft: Draft, reading: Reading) -> None:
    from refraction.parser.text.reply import lone_call  # late, since its patterns are slow to compile

    written = draft.name
    inner = None if draft.arguments else lone_call(written, reading)
    if inner is None:
        draft.block(ambiguous("the name field holds arguments too: send the tool's name alone"), written)
        return
    draft.name, draft.arguments = inner.name, inner.arguments
    draft.notes = [*(note for note in draft.notes if note != EMPTY_ARGUMENTS), *inner.notes]
    draft.note(Signal.PLAIN_IN_CONTEXT, "the arguments were taken out of the name field")
