"""Values that nothing in the conversation gave."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

from refraction.catalog import Tool
from refraction.checker.findings import Finder, Finding
from refraction.checker.flow import Flow
from refraction.checker.identifiers import Value, identifier_in, makes, values_of
from refraction.checker.stated_choices import stated_choices
from refraction.checker.unseen_ids import UnseenIds
from refraction.checker.values import MAX_FAULTS
from refraction.conversation import History
from refraction.conversation.mentions import Mentions
from refraction.model.memory import as_text
from refraction.model.names import stems
from refraction.model.values import as_json, show_path, show_value

_FILES = frozenset({"file", "filename", "filepath", "path"})
_AMOUNTS = frozenset({"amount", "price", "cost", "total", "fee", "budget"})
_DATED = re.compile(r"((?:19|20)\d\d)-\d\d-\d\d")


class Grounds(Finder):
    codes: ClassVar = {
        "unseen-id": "Nothing gave this id. The nearest one is in `expected`, and is never put in.",
        "example-id": "The id is the example in the tool's description.",
        "unlisted-value": "The parameter's description ends in a quoted list of values, which lacks this one.",
        "unseen-value": "Nothing gave this file, amount or year. It only warns.",
    }

    def __init__(self, flow: Flow, history: History) -> None:
        super().__init__(flow, history)
        self._mentions = Mentions(history, _outside_texts(flow))
        self._ids = UnseenIds(flow, history, self._mentions)

    def findings(self, index: int, tool: Tool) -> Iterator[Finding]:
        arguments = self._flow.steps[index].arguments
        values = (one for one in values_of(arguments, tool.input) if one.value not in self._flow.deferred)
        return islice(filter(None, (self._finding(one, tool) for one in values)), MAX_FAULTS)

    def _finding(self, one: Value, tool: Tool) -> Finding | None:
        if (text := identifier_in(one, tool)) is not None:
            return self._ids.finding(one, text, tool)
        return self._unlisted(one) or self._unmentioned(one, tool)

    def _unlisted(self, one: Value) -> Finding | None:
        """A description may be out of date, so a value that a result holds passes."""
        choices, value = stated_choices(one.described), one.value
        if not choices or not isinstance(value, str) or not value or self._mentions.holds_as_data(value):
            return None
        if all(part.casefold() in one.described.casefold() for part in re.split("[,;] ?", value)):
            return None
        fact = f"{show_path(one.path)} is {show_value(value)}, which its description does not list."
        advice = f"It lists {show_value(choices, 800)}."
        return Finding("unlisted-value", fact, advice, blocks=True, path=one.path, found=value, expected=[*choices])

    def _unmentioned(self, one: Value, tool: Tool) -> Finding | None:
        """These are often computed or new, so they only warn."""
        words, value = stems(one.name), one.value
        if isinstance(value, str) and (dated := _DATED.match(value)):
            kind, text = "year", dated[1]
        elif words[-1:] == ("year",):
            kind, text = "year", str(value)
        elif isinstance(value, str) and not _FILES.isdisjoint(words[-2:]) and _has_extension(value) and not makes(tool):
            kind, text = "file", re.split(r"[/\\]", value)[-1]
        elif not isinstance(value, str) and value and not _AMOUNTS.isdisjoint(words[-1:]):
            kind, text = "amount", str(value).removesuffix(".0")
        else:
            return None
        if self._mentions.may_hold(text):
            return None
        fact = f"{show_path(one.path)} is {show_value(value)}, and nothing in the conversation gave that {kind}."
        return Finding("unseen-value", fact, "Check it, or ask the user.", blocks=False, path=one.path, found=value)


def _has_extension(path: str) -> bool:
    return "." in path[1:][-6:]


def _outside_texts(flow: Flow) -> Iterator[str]:
    context = flow.context
    yield context.query or ""
    yield as_json([context.host, context.answers, [goal.arguments for goal in context.goals]])
    yield from map(as_text, context.memory.values())
