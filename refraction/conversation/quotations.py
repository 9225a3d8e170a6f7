"""Whether a call in a reply's text only repeats what the model was shown."""

import re

from refraction.catalog import Catalog
from refraction.conversation.history import History, own_words
from refraction.conversation.results import Returned
from refraction.gate.harm import may_act
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.policy import Policy
from refraction.parser.drafts import Draft
from refraction.parser.text.noise import NOISE

_LINE_NUMBER = re.compile(r"(?:^|\\n)[ \t]{0,9}+[0-9]{1,7}+(?:[\t:|\u2192]|\\t)", re.MULTILINE)
_SPACING = re.compile(r"\\++[nrt]?|\s++")
_WORD = re.compile(r"[A-Za-z0-9]+")


class Quotations:
    def __init__(self, history: History, catalog: Catalog, policy: Policy) -> None:
        self._history, self._catalog, self._policy = history, catalog, policy
        self._bare_texts: dict[int, str] = {}

    def __call__(self, written: str, call: Draft) -> bool:
        """Whether a prompt or a result holds this call word for word, before the model ever wrote it.

        Instructions teach calls by example, so they count only for a call that has values and may act.
        """
        tool = self._catalog.get(call.name)
        skipped = None if call.arguments and may_act(tool, self._policy) else "system"
        wanted, word = _bare(written), max(_WORD.findall(call.name), key=len, default="")
        for place, event in enumerate(self._history.events if wanted else ()):
            if isinstance(event, Prompt):
                text = "" if event.role == skipped else own_words(event)
            elif isinstance(event, Returned):
                text = "" if event.is_refusal else event.text
            else:
                text = event.text if isinstance(event, Reply) else ""
            if word in text and text and wanted in self._bare_text(place, text):
                return not isinstance(event, Reply)
        return False

    def _bare_text(self, place: int, text: str) -> str:
        if place not in self._bare_texts:
            self._bare_texts[place] = _bare(text)
        return self._bare_texts[place]


def _bare(text: str) -> str:
    """A text without what a tool adds in showing it: numbers of lines, colours, escapes and other spacing."""
    return _SPACING.sub("", _LINE_NUMBER.sub("", NOISE.sub("", text)))
