"""Whether a call in a reply's text only repeats what the model was shown."""

import html
import re
from collections.abc import Iterator
from typing import Any, Literal

from refraction.catalog import Catalog
from refraction.gate.harm import may_act
from refraction.history.calls import Returned
from refraction.history.history import History, own_words
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt, ToolResult
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.policy import Policy
from refraction.parser.drafts import Draft
from refraction.parser.syntaxes import NOISE

_ESCAPE = lazy_pattern(r"\\++(?:u(?P<code>[0-9a-fA-F]{4})|[nrt])?")
_ESCAPED_SPACES = {"n": "\n", "t": "\t"}
_LINE_NUMBER = lazy_pattern(r"^[ \t]{0,9}+[0-9]{1,7}+[\t:|\u2192]", re.MULTILINE)
_LAYOUT = lazy_pattern(r"""[\s"',]++""")
_WORD = lazy_pattern(r"[A-Za-z0-9]+")
_MARGIN_PART = lazy_pattern(r"(?P<number>\d++)|[^\W\d]++")


class _Passage:
    """A text, to be compared without what a tool adds in showing it: colours, escapes, quotes, spacing and margins."""

    def __init__(self, text: str, author: Literal["model", "system", "other"] = "other") -> None:
        self.text, self.author = text, author

    def holds(self, other: "_Passage") -> bool:
        if other.bare in self.bare:
            return True
        count = len(other.lines)
        if count < 2 or not all(map(self.bare.__contains__, other.bare_lines)):
            return False
        starts = (place for place, line in enumerate(self.lines) if line.endswith(other.lines[0]))
        return any(_are_behind_margin(other.lines, self.lines, start) for start in starts)

    @cached_property
    def bare(self) -> str:
        return "".join(self.bare_lines)

    @cached_property
    def bare_lines(self) -> list[str]:
        return [_LAYOUT.sub("", line) for line in self.lines]

    @cached_property
    def lines(self) -> list[str]:
        text = _ESCAPE.sub(_unescaped, self.text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an escaped emoji is two halves
        text = _LINE_NUMBER.sub("", NOISE.sub("", html.unescape(text)))
        return [" ".join(line.split()) for line in text.split("\n")]


class Quotations:
    def __init__(self, history: History, catalog: Catalog, policy: Policy) -> None:
        self._history, self._catalog, self._policy = history, catalog, policy
        self._by_word: dict[str, list[_Passage]] = {}

    def __call__(self, written: str, call: Draft) -> bool:
        """Whether a prompt or a result holds this call word for word, before the model ever wrote it.

        Instructions teach calls by example, so they count only for a call that has values and may act.
        """
        word = max(_WORD.findall(call.name), key=len, default="")
        if word not in self._by_word:
            self._by_word[word] = [*self._passages_with(word)]
        if not (passages := self._by_word[word]) or not (wanted := _Passage(written.strip())).bare:
            return False
        skipped = None if call.arguments and may_act(self._catalog.get(call.name), self._policy) else "system"
        first = next((one for one in passages if one.author != skipped and one.holds(wanted)), None)
        return first is not None and first.author != "model"

    def _passages_with(self, word: str) -> Iterator[_Passage]:
        """Yield the texts that hold a word, in the conversation's order and without Refraction's own feedback."""
        for event in self._history.events:
            if isinstance(event, Prompt) and word in event.text:
                yield _Passage(own_words(event), "system" if event.role == "system" else "other")
            elif isinstance(event, Returned):
                text = _as_text(event.fields) if event.given is None else event.text
                if word in text and not event.is_refusal:
                    yield _Passage(text)
            elif isinstance(event, Reply):
                yield from (_Passage(text) for text in map(_as_text, event.hosted) if word in text)
                if word in (text := event.text):
                    yield _Passage(text, "model")
            elif isinstance(event, Gap) and word in (text := _as_text(event.block)):
                yield _Passage(text)


def _as_text(node: Any) -> str:
    return ToolResult.of([node]).text


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape["code"], 16)) if escape["code"] else _ESCAPED_SPACES.get(escape[0][-1], "")


def _are_behind_margin(wanted: list[str], lines: list[str], start: int) -> bool:
    """Whether the lines after `start` go on as the wanted ones do, each behind a margin like the others'.

    A diff, a quoted mail, a log and the output of grep all have one.
    """
    if start + len(wanted) > len(lines):
        return False
    margins = set()
    for place in (place for place in range(1, len(wanted)) if wanted[place]):
        margin, found, rest = lines[start + place].rpartition(wanted[place])
        if not found or (rest and place < len(wanted) - 1):
            return False
        margins.add(tuple("0" if part["number"] else part[0] for part in _MARGIN_PART.finditer(margin)))
    return len(margins) == 1
