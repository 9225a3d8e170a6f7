"""Whether a tool's name stands in a call whose notation has no reader, or is broken."""

import re
from itertools import islice

from refraction.model.lazy import lazy_pattern
from refraction.parser.lookup import Lookup, is_identifier_like, is_parameter
from refraction.parser.structured.unknown_forms import TYPE_NAMES, Named, is_hosts_own
from refraction.parser.text import markers
from refraction.parser.traces.names import REACH, STOP, SYNTAX, Name

KEY = r"[^\W\d][\w-]{0,99}+"

_MAX_BINDINGS = 16
_ENOUGH_SIGNS = 3
_VALUE_REACH = 80
_BINDING = lazy_pattern(
    rf"""(?:(?<![a-z])(?:param|arg(?!_value))\w{{0,9}}+(?: name)?\s?[=>]\s?["']?"""
    rf"""|<?arg_key |<parameter (?!name)|<(?!arg_key>|parameter[ =])|(?<!\S)--)(?P<marked>{KEY})"""
    rf"""|(?:(?<![\w-])(?P<key>{KEY})(?P<quote>[\\"']{{1,3}})?[`*]{{0,3}}+[ \t]{{0,2}}+"""
    r"""(?P<sign>=>?|:=?|-?>|(?=\\?["'`]\w))"""
    rf"""|^[ \t]{{0,20}}+(?P<bare>{KEY}) )[ \t*`]{{0,9}}+(?=(?P<value>[^\n]{{0,40}}))""",
    re.MULTILINE,
)
_OPEN = lazy_pattern(markers.OPEN)
_NEXT_BLOCK = lazy_pattern(rf"\n(?:\n|(?={markers.OPEN}))")
_LITERAL = lazy_pattern(r"""[\\"'\u201c]|[-$]?[0-9]++(?![\w ])|[\[{<$]|(?i:true|false)\b""")
_KEYED_LINE = lazy_pattern(r"^[ -]", re.MULTILINE)
_TEMPLATE_WORD = lazy_pattern("arg|param|tool|.*escape|.*_call")
_MARKUP = lazy_pattern(r"\A[^<>\n]*+>|<[^<>]*+>?")
_FIRST_WORD = lazy_pattern(r"\w++")
_SENTENCE = lazy_pattern(rf"[^\W\d_]++(?:,? [^\W\d_]++){{3}}|{STOP.pattern}|[^\W\x00-\u024f]{{6}}")
_NOT_PROSE = lazy_pattern(r""""[^"\n]*+"|'[^'\n]*+'|<[^<>\n]*+>""")
_LISTED = lazy_pattern(r"\s*+(?:[-*+#|]++|[0-9]++\.) [`*]*+")
_ASSIGNS = lazy_pattern(r".*[#$]\w++ ?= ?")
_ANNOUNCES_OBJECT = lazy_pattern(r"[^.\n]*+\s*+(?:```\w*+\s*+)?[{}]")


def arguments_of(name: Name, text: str) -> list[re.Match[str]]:
    """The keys that are given values beside a tool's name, if they are mostly its parameters."""
    after = _arguments_in(text, name.end, name.end + REACH, name)
    if after or not name.named.is_captioned:
        return after
    start = max(text.rfind("\n\n", max(name.start - REACH, 0), name.start), name.start - REACH, 0)
    lines = (line.start() for line in _KEYED_LINE.finditer(text, start, name.start))
    return _arguments_in(text, next(lines, start), name.start, name)


def has_arguments(text: str, lookup: Lookup) -> bool:
    """Whether the text gives a value to a parameter of any tool."""
    return any(lookup.takes([binding["marked"] or binding["key"] or ""]) for binding in _BINDING.finditer(text))


def value_word(binding: re.Match[str]) -> str:
    """The first word of a key's value. After a marked key, more markup may come before it."""
    value = binding["value"] or ""
    if binding["marked"]:
        value = _MARKUP.sub("", binding.string[binding.end() : binding.end() + _VALUE_REACH])
    word = _FIRST_WORD.search(value)
    return word[0] if word else ""


def _arguments_in(text: str, start: int, end: int, name: Name) -> list[re.Match[str]]:
    own, others = list[re.Match[str]](), 0
    for binding in islice(_BINDING.finditer(text, start, end), _MAX_BINDINGS):
        key, value = binding["marked"] or binding["key"] or binding["bare"], binding["value"] or ""
        if _OPEN.match(text, binding.start()) if own else _is_apart(text[start : binding.start()], name.named):
            break
        if not _binds(binding, name.named):
            continue
        if is_parameter(key, name.named.tool):
            own.append(binding)
            if value.startswith(("[", "{")):
                break  # the keys within are not the tool's
        elif not (binding["bare"] or is_hosts_own(key) or _TEMPLATE_WORD.match(key) or value.startswith("{")):
            others += 1
    is_announced = name.named.is_captioned or text[name.end : name.end + 1] in ("(", "[", "{")
    return own if len(own) + is_announced > others else []


def _is_apart(gap: str, named: Named) -> bool:
    return bool(STOP.search(gap) or (not named.is_captioned and "\n" in gap.strip() and _SENTENCE.search(gap)))


def _binds(binding: re.Match[str], named: Named) -> bool:
    """Prose has colons too, so after one the value must be a literal. A type in its place makes a signature."""
    if not binding["marked"] and value_word(binding) in TYPE_NAMES:
        return False
    if binding["bare"]:
        return named.is_captioned and not _SENTENCE.search(binding["value"])
    is_literal = binding["quote"] or _LITERAL.match(binding["value"] or "")
    return binding["sign"] != ":" or bool(is_literal or (named.is_captioned and binding["value"]))


def stands_as_call(name: Name, text: str, text_end: int) -> bool:
    """Whether a name with no arguments stands in machine text, and not in a sentence or a list."""
    line = text[max(name.start - REACH, 0) : name.start].rpartition("\n")[2]
    head, rest = STOP.split(line)[-1], text[name.end : name.end + REACH]
    tail, later = [*_NEXT_BLOCK.split(rest, maxsplit=1), ""][:2]
    named, is_distinct = name.named, is_identifier_like(name.named.written)
    if named.is_captioned and not named.tool.input.properties and _ANNOUNCES_OBJECT.match(rest):
        return True
    is_element = line.strip() == "<" and rest.startswith(">") and f"</{named.written}>" in rest
    if is_element or (rest.startswith("[") and _ASSIGNS.fullmatch(line)):
        return True
    if _LISTED.fullmatch(line) or line.endswith("`") or _SENTENCE.search(_NOT_PROSE.sub("", f"{head}_{tail}")):
        return False
    if not is_distinct and named.tool.input.required and "<" in head:  # as in `<form action="search">`
        return False
    is_last = text_end - name.end <= REACH and not _SENTENCE.search(later)
    is_all = is_last and not tail.strip() and name.start <= REACH and not text[: name.start].strip()
    marks = named.is_captioned + bool(SYNTAX.search(head + tail)) + is_all
    return marks > 0 and marks + is_distinct + (is_last or not named.tool.input.required) >= _ENOUGH_SIGNS
