"""A chat template's tokens in a value. They have either leaked from the call around it, or are the value's content."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from refraction.checker.flow import Flow
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Path, show_path, show_value
from refraction.parser.syntaxes import BAR, BARRED, NAMESPACE, pattern_of, tokens

_MAX_TOKENS = 8
"""At one end of a value: those of a value, a function, a call, a list of calls and a turn, with some to spare."""
_MAX_TOKEN = 60
_TAG = lazy_pattern(rf"</?{NAMESPACE}([\w.-]++)>")
_OPENS_ARGUMENT = lazy_pattern(
    r"""<(?:\w{1,20}:)?(?:parameter|param|arg_key)(?: name=["']?|=|>)\s{0,9}(?P<name>[\w.-]{1,99})"""
    r"""|</(?P<closed>[\w.-]{1,99})>\s{0,99}(?=<(?P<next>[\w.-]{1,99})>)"""
)
_OPENS_ELEMENT = lazy_pattern(r"<([^\s<>/=]{1,99}+)")
_ENDS_IN_CLOSER = lazy_pattern(r"</([^\s<>]{1,99})>\s*+\Z")
_CLOSES_ARGUMENT = lazy_pattern(rf"</{NAMESPACE}(?:parameter|param|arg_value)>")
_ENDS_TAG = lazy_pattern(r"""["']?>|\s{0,9}</arg_key>|["']?\Z""")
"""What follows the name in a call's tag. A document's may have more attributes, or close itself."""
_AROUND_A_MENTION = ("''", '""', "``", "  ")
"""On both sides of a tag, these show that code or prose only speaks of it."""
_MAY_BE_MEANT = "If that markup belongs to the text, send the same text again."


class _Patterns(NamedTuple):
    opening: re.Pattern[str]
    """A token with which a call opens a value."""
    closing: re.Pattern[str]
    """A token with which it closes a value, itself or the turn, at the end of a text."""
    call_tag: re.Pattern[str]
    """The start of any tag that calls are written in."""
    special: re.Pattern[str]
    """A token that only chat templates have. HTML's `<s>` and XML's `<parameter>` are not among them."""


@cache
def _patterns() -> _Patterns:
    closers = (*tokens("quotes"), *tokens("values", 1), *tokens("calls", 1), "</function>")
    names = "|".join(tag[1] for tag in map(_TAG.fullmatch, (*closers, *tokens("calls", 0))) if tag)
    paired = (token for field in ("calls", "reasoning", "results") for side in (0, 1) for token in tokens(field, side))
    special = (token for token in (*paired, *tokens("turns")) if not re.fullmatch(r"</?[a-z]+>", token))
    return _Patterns(
        re.compile(rf"({pattern_of((*tokens('quotes'), *tokens('values', 0)))})\n?"),
        re.compile(rf"(?:{pattern_of(closers)}|{BARRED})\Z"),
        re.compile(rf"</?{NAMESPACE}(?i:{names})[\s=>]"),
        re.compile(rf"<{BAR}[^\s<>]{{1,40}}>|{pattern_of(special)}"),
    )


def leak_in(flow: Flow, step: int, path: Path, text: str, name: str) -> Issue | None:
    """Report a template's tokens at the ends of a text, unless they are content. `expected` is the text without them.

    They are content if the rest of the text uses such markup, if the conversation holds them, or if the model sends
    the text again after it was asked about them.
    """
    core, found = _peeled(text, name, lambda token: True)
    if not found or not core.strip():
        return None
    context = flow.context

    def is_content(token: str) -> bool:
        return _uses(core, token) or context.holds(token) or bool(context.history and context.history.has_sent(token))

    clean, leaked = _peeled(text, name, lambda token: not is_content(token))
    if not leaked or context.has_said(text) or context.insists_on(text, _MAY_BE_MEANT):
        return None
    shown = show_value("".join(dict.fromkeys(leaked)))
    message = f"{show_path(path)} is {show_value(text)}, which has the call's own markup {shown} around it."
    return Issue(
        code="leaked-markup", step=step, path=path, expected=clean, found=text, message=f"{message} {_MAY_BE_MEANT}"
    )


def _peeled(text: str, name: str, may_go: Callable[[str], bool]) -> tuple[str, list[str]]:
    """Strip the tokens that may go from the ends of a text. Returns the rest, and those tokens in their order."""
    patterns, first, last = _patterns(), list[str](), list[str]()
    is_element = text.startswith("<parameter>") and "</parameter>" in text  # as many an XML document has
    while len(last) < _MAX_TOKENS:
        stripped = text.rstrip()
        end = patterns.closing.search(stripped, max(len(stripped) - _MAX_TOKEN, 0))
        is_own_tag = stripped.endswith(f"</{name}>") and stripped.count("<") == 1
        token = end[0] if end else f"</{name}>" if is_own_tag else ""
        if not token or not may_go(token):
            break
        last.insert(0, token)
        text = stripped.removesuffix(token).rstrip("\n")
    while len(first) < _MAX_TOKENS and not is_element and (start := patterns.opening.match(text)):
        if not may_go(start[1]):
            break
        first.append(start[1])
        text = text[start.end() :]
    return text, first + last


def _uses(text: str, token: str) -> bool:
    """Whether a text has markup of the token's kind: the tags of calls, or a template's special tokens."""
    patterns = _patterns()
    return bool((patterns.call_tag if _TAG.fullmatch(token) else patterns.special).search(text))


def swallowed_arguments(flow: Flow) -> Iterator[Issue]:
    """Report each argument that a wrong closing tag has pulled into another's value. It would get its default."""
    for index, path, text in flow.markup:
        if (tool := flow.tools[index]) is None:
            continue
        missing = tool.parameters.difference(flow.steps[index].arguments)
        matches = _OPENS_ARGUMENT.finditer(text) if missing else ()
        if not (suspects := [match for match in matches if (match["name"] or match["next"]) in missing]):
            continue
        outline = _Outline(text)
        tags = {one[0]: one["name"] or one["next"] for one in suspects if outline.leaves_value(one, str(path[0]))}
        if name := next((name for tag, name in tags.items() if not flow.context.holds(tag)), None):
            message = f"The value of {show_path(path)} holds the markup of the argument {name}."
            advice = f"Send {name} as an argument of its own, also if that markup belongs to the text."
            yield Issue(code="swallowed-argument", step=index, path=path, expected=name, message=f"{message} {advice}")


class _Outline:
    """Where a text opens and closes its elements. It is read once, however many of its tags are in doubt."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._first_opened = {match[1]: match.start() for match in reversed([*_OPENS_ELEMENT.finditer(text)])}
        self._first_call_tag = found.start() if (found := _patterns().call_tag.search(text)) else len(text)
        self._last_closer = max((match.start() for match in _CLOSES_ARGUMENT.finditer(text)), default=-1)

    def leaves_value(self, match: re.Match[str], parameter: str) -> bool:
        """Whether a tag is the call's: it follows the end of an element that was never opened, or is left open."""
        text, start = self._text, match.start()
        before = _ENDS_IN_CLOSER.search(text, max(start - _MAX_TOKEN, 0), start)
        closed = match["closed"] or (before[1] if before else "")
        ends_value = closed == parameter or _CLOSES_ARGUMENT.fullmatch(f"</{closed}>")
        if ends_value and self._first_opened.get(closed, start) >= start:
            return True
        if not match["name"] or not (end := _ENDS_TAG.match(text, match.end())):
            return False
        is_mention = text[start - 1 : start] + text[end.end() : end.end() + 1] in _AROUND_A_MENTION
        return not is_mention and self._last_closer < start <= self._first_call_tag
