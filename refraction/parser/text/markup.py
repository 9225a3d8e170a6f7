"""Calls that open with a header that names the tool. Their arguments follow as JSON or as XML tags."""

import re

from refraction.catalog.schema import ANYTHING, Schema
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.names import fold
from refraction.model.values import Json
from refraction.parser.arguments import bind_positional, check_slip, read_arguments
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, ambiguous, excerpt, truncated, unreadable
from refraction.parser.literals import LiteralReader, has_surrogate, read_literal
from refraction.parser.parsed import Wording
from refraction.parser.syntaxes import CALL_CLOSE, CALL_OPEN, NAME, NAMESPACE, SEPARATOR
from refraction.parser.text.pieces import TextPiece

# A header, and then a JSON object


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


def read_after_header(header: re.Match[str], draft: Draft, reader: LiteralReader, state: ParseState) -> TextPiece:
    """Read the arguments at the reader's position. Raises `Fault` if their end cannot be found."""
    text = reader.text
    if reader.position == len(text):
        raise truncated("the text ends before the call's arguments")
    if text[reader.position] in "{\"'":
        read_object_arguments(draft, reader, state)
    elif text[reader.position] == "<":
        raise unreadable("no arguments follow the tool's name")
    elif reader.take(_NOTHING):
        read_arguments(draft, "", state)
    elif line := reader.take(_REST_OF_LINE):
        draft.note(Signal.TWO_READINGS, "the rest of the line was read as the only argument")
        bind_positional(draft, [line[0].strip()], state)
    fence_end = reader.take(_FENCE_END) if header.groupdict().get("fence") else None
    head, middle = text[header.start() : header.start("name")], text[header.end("name") : header.end()]
    if draft.id and (numbered := _KIMI_ID.fullmatch(header["name"])):
        head, middle = head + draft.id[: numbered.start(1)], draft.id[numbered.end(1) :] + middle
    wording = Wording("json", head, middle, fence_end[0] if fence_end else "")
    return TextPiece("call", header.start(), reader.position, [draft], wording=wording, tagged=True)


def read_object_arguments(draft: Draft, reader: LiteralReader, state: ParseState) -> None:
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
        bind_positional(draft, [value], state)
    else:
        read_arguments(draft, value, state)
        check_slip(draft, state)


def closed_early(text: str, end: int) -> Fault | None:
    return ambiguous("more keys follow the bracket that closes the call") if _MORE_ENTRIES.match(text, end) else None


# XML styles. Their values carry no types, so the schema gives them.


_NAMED = r"""(?:\s?=\s?|\s++name\s?=\s?)["']?"""
FUNCTION = rf"<{NAMESPACE}(?:function|invoke|tool|tool_call|tool_use|function_call)(?=\s?=|\s+name\s?=)"
OPENS_CALL = lazy_pattern(f"{CALL_OPEN}|{FUNCTION}|to=functions")
FUNCTION_HEADER = lazy_pattern(
    rf"""<(?P<tag>[^\s=<>]++){_NAMED}(?P<name>[^\n"'<>{{]{{1,250}}+)["']?[^\n<>{{]{{0,200}}+>?"""
)
ELEMENT_HEADER = lazy_pattern(r"<(?P<name>(?P<tag>[\w.-]++))>(?=\s*+(?:<|\{|\Z))")
_ATTRIBUTE = lazy_pattern(r"""\s++([\w.-]++)=(?:"([^"<]*+)"|'([^'<]*+)')""")
EMPTY_HEADER = lazy_pattern(rf"<(?P<name>[\w.-]++)(?=(?:{_ATTRIBUTE.pattern})*+\s*+/>)")
CHILD_HEADER = lazy_pattern(
    r"\s*+(?:<server_name>[^<>]{0,200}+</server_name>\s*+)?"
    r"<(?:tool_|function_)?name>\s*+(?P<name>[^\s<>]++)\s*+</\w++>(?:\s*+<(?P<tag>arguments|parameters|args|input)>)?"
)

_PARAMETER_TAG = rf"{NAMESPACE}(?:parameter|param|argument|arg)"
_PARAMETER = lazy_pattern(
    rf"""<(?P<tag>{_PARAMETER_TAG}){_NAMED}(?P<key>[^\n"'<>]{{1,250}}+)["']?(?P<attributes>[^\n<>]{{0,200}}+)>"""
)
_PAIR = lazy_pattern(r"<arg_key>\s*+(?P<key>[^\n<>]{1,250}+)</arg_key>\s*+<(?P<tag>arg_value)>")
_ELEMENT = lazy_pattern(r"<(?P<key>(?P<tag>[\w.-]++))>")
_BOUNDARY = lazy_pattern(rf"</([^\s<>]{{1,250}}+)>|<{_PARAMETER_TAG}(?:\s?=|\s++name\s?=)|<arg_key>|<!\[CDATA\[")
_CLOSE = lazy_pattern(CALL_CLOSE)
_SPACE = lazy_pattern(r"\s*+")
_CDATA = lazy_pattern(r"\s*+<!\[CDATA\[((?:[^\]]++|\](?!\]>))*+)\]\]>\s*+")
_CHILD_TAG = lazy_pattern(r"<(/?)([\w.-]++)>")
_MAX_NESTING = 10
_LOOKS_TYPED = lazy_pattern(r"[\[{0-9-]|(?:true|false|null)\Z")


def read_markup(header: re.Match[str], draft: Draft, reader: LiteralReader, state: ParseState) -> TextPiece:
    """Read from the end of a header to the end of its call. Raises `Fault` if that cannot be found."""
    text, tag = reader.text, header.groupdict().get("tag")
    closing = f"</{tag}>" if tag else ""
    head, middle = text[header.start() : header.start("name")], text[header.end("name") : header.end()]
    reader.take(_SPACE)
    if text.startswith("{", reader.position):
        read_object_arguments(draft, reader, state)
        reader.take(_SPACE)
        wording = Wording("json", head, middle, closing)
    else:
        parameter = _read_parameters(draft, reader, state, tag)
        wording = Wording("markup", head, middle.rstrip(), f"\n{closing}", parameter)
    if header.re == FUNCTION_HEADER and "=" in middle:
        _check_attributes(draft, header, state)
    if closing and text.startswith(closing, reader.position):
        reader.position += len(closing)
    elif _CLOSE.match(text, reader.position):
        if closing:
            draft.note(Signal.SYNTAX_SLIP, f"the missing `{excerpt(closing, 40)}` was supplied")
    elif wording.style == "json" and reader.position == len(text):
        draft.note(Signal.SYNTAX_SLIP, "the arguments are complete, though their tag is not closed")
    elif ">" not in text[reader.position : reader.position + 300] and len(text) - reader.position < 300:
        reader.position = len(text)
        raise truncated("the text ends before the call's closing tag")
    else:
        raise reader.unexpected("a parameter or the call's closing tag")
    if header.re == ELEMENT_HEADER:
        wording = wording._replace(tail=wording.tail.replace(closing, "</{name}>"))
    return TextPiece("call", header.start(), reader.position, [draft], wording=wording, tagged=True)


def _check_attributes(draft: Draft, header: re.Match[str], state: ParseState) -> None:
    tool = state.lookup.near(draft.name)
    for attribute in _ATTRIBUTE.finditer(header.string, header.end("name"), header.end()):
        if tool and attribute[1] in tool.input.properties and attribute[1] not in draft.arguments:
            draft.block(ambiguous(f"`{excerpt(attribute[1], 40)}` is an attribute of the call's tag"), header[0])


def read_empty(header: re.Match[str], draft: Draft, reader: LiteralReader, state: ParseState) -> TextPiece:
    """`<tool key="value"/>`"""
    schemas = state.lookup.catalog[draft.name].input.properties
    while attribute := reader.take(_ATTRIBUTE):
        key, text = attribute[1], attribute[2] or attribute[3] or ""
        reader.put(draft.arguments, key, _typed(text, schemas.get(key, ANYTHING), reader))
    end = reader.text.index("/>", reader.position) + 2
    draft.notes += reader.notes
    draft.block(reader.fault, reader.text[header.start() : end])
    wording = Wording("markup", "<", ">", "\n</{name}>", "\n<{key}>{value}</{key}>")
    return TextPiece("call", header.start(), end, [draft], wording=wording, tagged=True)


def _read_parameters(draft: Draft, reader: LiteralReader, state: ParseState, call_tag: str | None) -> str:
    """Read them into the draft, and return how one is written."""
    tool = state.lookup.near(draft.name)
    schemas = tool.input.properties if tool else {}
    folded = {fold(key): schema for key, schema in schemas.items()}
    template, start = "\n<parameter={key}>\n{value}\n</parameter>", reader.position
    while opening := reader.take(_PARAMETER) or reader.take(_PAIR) or reader.take(_ELEMENT):
        key, raw = reader.unescaped(opening["key"].strip()), _raw_value(reader, opening["tag"], call_tag)
        schema = schemas.get(key) or folded.get(fold(key), ANYTHING)
        is_text = 'string="true"' in opening[0]
        if raw.startswith((">\n", ">\r\n")):
            reader.note(Note(Signal.TWO_READINGS, "the `>` that opens a value may be a part of its tag"))
        reader.put(draft.arguments, key, _trimmed(raw) if is_text else _typed(_trimmed(raw), schema, reader))
        if len(draft.arguments) == 1:
            template = _template(opening, "\n" if raw.startswith(("\n", "\r\n")) else "")
        reader.take(_SPACE)
    draft.notes += reader.notes
    draft.block(reader.fault, reader.text[start : reader.position])
    return template


def _template(opening: re.Match[str], padding: str) -> str:
    if opening.re == _ELEMENT:
        return f"\n<{{key}}>{padding}{{value}}{padding}</{{key}}>"
    before = opening.string[opening.start() : opening.start("key")]
    after = opening.string[opening.end("key") : opening.end()]
    if opening.re == _PARAMETER and opening["attributes"]:
        after = after.replace(opening["attributes"], "")
    return f"\n{before}{{key}}{after}{padding}{{value}}{padding}</{opening['tag']}>"


def _raw_value(reader: LiteralReader, tag: str, call_tag: str | None) -> str:
    text, start = reader.text, reader.position
    while boundary := _BOUNDARY.search(text, reader.position):
        reader.position = boundary.end()
        if boundary[1] == tag:
            return text[start : boundary.start()]
        if boundary[0].startswith("<!"):
            if (end := text.find("]]>", reader.position)) < 0:
                break
            reader.position = end
        elif boundary[1] in (None, call_tag):
            raise ambiguous(f"`<{excerpt(tag, 40)}>` is not closed, so its value may have swallowed what follows")
    reader.position = len(text)
    raise truncated("the text ends inside a value")


def _trimmed(raw: str) -> str:
    """A value without the line breaks that only lay its tags out."""
    if cdata := _CDATA.fullmatch(raw):
        return cdata[1]
    if raw.startswith("\r\n"):
        raw = raw.replace("\r\n", "\n")
    if not raw.startswith("\n"):
        return raw
    body, _, indent = raw[1:].rpartition("\n")
    if indent.strip():
        return raw[1:]
    return body.strip() if indent and "\n" not in body else body


def _children(text: str) -> list[tuple[str, str]] | None:
    """Each element's tag and content, if the text is nothing but elements."""
    children, depth, position, tag = [], 0, 0, ""
    for mark in _CHILD_TAG.finditer(text):
        if not depth:
            if mark[1] or text[position : mark.start()].strip():
                return None
            tag, position = mark[2], mark.end()
        if mark[2] == tag and not (depth := depth + (-1 if mark[1] else 1)):
            children.append((tag, _trimmed(text[position : mark.start()])))
            position = mark.end()
    return None if depth or text[position:].strip() else children


def _nested(children: list[tuple[str, str]], schema: Schema, reader: LiteralReader, depth: int) -> Json:
    """Elements of one name are a list's items, and others an object's entries."""
    if "array" in schema.types and "object" not in schema.types:
        item = schema.items or ANYTHING
        if len({tag for tag, _ in children}) == 1 and children[0][0] not in item.properties:
            return [_typed(text, schema.at((index,)), reader, depth) for index, (_, text) in enumerate(children)]
        schema = item
    entries: dict[str, Json] = {}
    for tag, text in children:
        reader.put(entries, tag, _typed(text, schema.at((tag,)), reader, depth))
    return entries


def _typed(text: str, schema: Schema, reader: LiteralReader, depth: int = 0) -> Json:
    if has_surrogate(text):  # the validator cannot take it, and the call will be blocked for it
        return text
    word = text.strip()
    if "string" in schema.types and schema.accepts(text):
        if "null" not in schema.types or word not in ("null", "None"):
            return text
        reader.note(Note(Signal.PLAIN_IN_CONTEXT, f"`{word}` was read as null, not as text"))
        return None
    if schema.types & {"array", "object"} and depth < _MAX_NESTING and (children := _children(word)):
        return _nested(children, schema, reader, depth + 1)
    if schema.types == {"string"} or not (schema.types or _LOOKS_TYPED.match(word)):
        return text
    try:
        value = read_literal(word)
    except Fault as fault:
        if fault.code in ("duplicate-key", "lossy-number", "limit-exceeded") and schema.types:
            reader.block(fault)
        return text
    if not schema.types:
        reader.note(Note(Signal.PLAIN_IN_CONTEXT, "a value whose type no schema gives was read as JSON"))
    return text if isinstance(value, str) and not schema.accepts(value) else value


def unclosed_header(text: str, start: int) -> Fault:
    if len(text) - start < 300 and ">" not in text[start:]:
        return truncated("the text ends inside the call's opening tag")
    return unreadable("the call's opening tag names no tool")
