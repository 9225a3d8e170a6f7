"""Calls written as a header that names the tool, and then a JSON object of arguments."""

import re

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.arguments import bind_positional, check_slip, read_arguments
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, ambiguous, truncated, unreadable
from refraction.parser.origin import Wording
from refraction.parser.syntax import NAME
from refraction.parser.text.markers import SEPARATOR
from refraction.parser.text.pieces import Piece
from refraction.parser.values.literals import Reader

HARMONY_HEADER = lazy_pattern(
    rf"to=(?:functions\.)?(?P<name>{NAME})(?:\s|<\|\w++\|>|commentary|analysis|json|code){{0,16}}"
)

TAGGED_HEADER = lazy_pattern(
    rf"\s*+(?:function{SEPARATOR}|call:)?(?P<name>{NAME})(?:\[CALL_ID\](?P<id>\w++))?\s*+"
    rf"(?:{SEPARATOR}|:)?\s*+(?P<fence>```\w*+\s*+)?"
)
"""A name straight after an opening marker, as Mistral, DeepSeek, Kimi and GLM write it."""

CAPTIONED_HEADER = lazy_pattern(
    rf"[ \t*]*+(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+[*:]++[ \t`\"]*+(?P<name>{NAME})[`\"]?"
    r"(?:\s*+\Z|[ \t\r]*+\n"
    r"[\s*]*+(?:(?:Action |Tool )?Input|Arguments|Args|Parameters) ?[0-9]*+[*:]++\s*+(?P<fence>```\w*+\s*+)?)"
)
"""ReAct's `Action:` and `Action Input:` lines, and their like."""

CAPTIONED_NAME = lazy_pattern(
    rf"[ \t*]*+(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+[*:]++[ \t`]*+(?P<name>{NAME})`?"
    r"(?:\[|[ \t\r]*+\n[ \t-]*+(?P<key>\w++):)"
)
"""Such a caption before arguments in brackets, or on lines of their own."""

_KIMI_ID = lazy_pattern(r"(?:functions\.)?(.+):[0-9]+")
_FENCE_END = lazy_pattern(r"\s*+```")
_REST_OF_LINE = lazy_pattern(r"[^\n]*+")
_NOTHING = lazy_pattern(r"(?:None|null|N/A)(?=[ \t\r]*+$)", re.MULTILINE)
_NEXT_OBJECT = lazy_pattern(r"[ \t]*+(?=\{)")
_MORE_VALUES = lazy_pattern(r"""[ \t]{0,200}+[:=,"'\w]""")
_MORE_ENTRIES = lazy_pattern(r"""[\s}\]]{0,200}+,\s{0,200}+["'][\w -]{1,200}+["']\s*+:""")


def draft_of(header: re.Match[str]) -> Draft:
    name = header["name"].replace("\\_", "_")
    if "<|tool_call_argument_begin|>" in header[0] and (numbered := _KIMI_ID.fullmatch(name)):
        return Draft(numbered[1], id=name)
    return Draft(name, id=header.groupdict().get("id"))


def read_after_header(header: re.Match[str], draft: Draft, reader: Reader, reading: Reading) -> Piece:
    """Read the arguments at the reader's position. Raises `Fault` if their end cannot be found."""
    text = reader.text
    if reader.position == len(text):
        raise truncated("the text ends before the call's arguments")
    if text[reader.position] in "{\"'":
        read_object_arguments(draft, reader, reading)
    elif text[reader.position] == "<":
        raise unreadable("no arguments follow the tool's name")
    elif reader.take(_NOTHING):
        read_arguments(draft, "", reading)
    elif line := reader.take(_REST_OF_LINE):
        draft.note(Signal.TWO_READINGS, "the rest of the line was read as the only argument")
        bind_positional(draft, [line[0].strip()], reading)
    fence_end = reader.take(_FENCE_END) if header.groupdict().get("fence") else None
    head, middle = text[header.start() : header.start("name")], text[header.end("name") : header.end()]
    if draft.id and (numbered := _KIMI_ID.fullmatch(header["name"])):
        head, middle = head + draft.id[: numbered.start(1)], draft.id[numbered.end(1) :] + middle
    wording = Wording("json", head, middle, fence_end[0] if fence_end else "")
    return Piece("call", header.start(), reader.position, [draft], wording=wording, tagged=True)


def read_object_arguments(draft: Draft, reader: Reader, reading: Reading) -> None:
    start = reader.position
    value = reader.value()
    end = reader.position
    while reader.take(_NEXT_OBJECT):  # an echo, or a second set of arguments
        reader.value()
        value, end = reader.text[start : reader.position], reader.position
    draft.notes += reader.notes
    draft.block(reader.fault or closed_early(reader.text, end), reader.text[start:end])
    if isinstance(value, str) and _MORE_VALUES.match(reader.text, end):
        draft.block(unreadable("the arguments lack the bracket that opens them"), reader.text[start : end + 200])
    elif isinstance(value, str) and not value.lstrip().startswith(("{", '"')):
        bind_positional(draft, [value], reading)
    else:
        read_arguments(draft, value, reading)
        check_slip(draft, reading)


def closed_early(text: str, end: int) -> Fault | None:
    return ambiguous("more keys follow the bracket that closes the call") if _MORE_ENTRIES.match(text, end) else None
