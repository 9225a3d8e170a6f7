"""Ids that the model has made up, or copied from an example."""

import re

from refraction.catalog import Schema, Tool
from refraction.checker.findings import Finding
from refraction.checker.flow import Flow
from refraction.checker.identifiers import Value, is_new, values_of
from refraction.conversation import History, PastCall
from refraction.conversation.gaps import is_partial
from refraction.conversation.mentions import Mentions
from refraction.conversation.spelling import tokens
from refraction.gate.harm import may_act
from refraction.model.grouping import grouped
from refraction.model.lazy import cached_property
from refraction.model.names import stems
from refraction.model.values import show_path, show_value

_NEXT = "Use a tool that finds it, or ask the user."
_PHRASE = re.compile(r"[^\W\d]+(?: [^\W\d]+)+")
_PARTS = re.compile(r"[,;] ?")
_SEGMENTS = re.compile(r"[/:|#]|%2F|(?<=[^\W\d])\.(?!.*@)")
_OFFERS = re.compile(r"\b(?:is|use|defaults?(?: to)?)\W{1,3}\Z", re.IGNORECASE)
_EXPLAINS = re.compile(r"\W? ?(?:for\b|means\b|=|\(\w)")
_LOCAL_DIGITS = 8
_OPEN = Schema({"additionalProperties": True})


class UnseenIds:
    """Give it the values of one flow in their order."""

    def __init__(self, flow: Flow, history: History, mentions: Mentions) -> None:
        self._flow, self._history, self._mentions = flow, history, mentions
        self._made: set[str] = set()

    def finding(self, one: Value, text: str, tool: Tool) -> Finding | None:
        if text in self._made or self._is_seen(text, one):
            return None
        if is_new(one, tool):
            self._made.add(text)
            return None
        is_example = _is_example(text, one, tool)
        if is_example is False or self._has_worked(text, tool, is_example=bool(is_example)):
            return None
        if not is_example and self._mentions.was_reported(text):
            return None
        place = f"{show_path(one.path)} is {show_value(one.value)}"
        blocks = not (self._may_be_known(text, one, tool) or self._is_partial)
        if is_example:
            fact = f"{place}, which is only the example in the tool's description."
            return Finding("example-id", fact, _NEXT, blocks, one.path, one.value)
        nearest = self._mentions.nearest(text)
        hint = f"The nearest there is {show_value(nearest)}, which may be another. " if nearest else ""
        fact = f"{place}, and nothing in the conversation gave that id."
        return Finding("unseen-id", fact, hint + _NEXT, blocks, one.path, one.value, nearest)

    def _is_seen(self, text: str, one: Value) -> bool:
        """A list or a path of ids is seen if each of them is. The words between them may be the API's own."""
        holds = self._mentions.holds
        if _PHRASE.fullmatch(text) and "name" not in one.described:  # a thing's name is not its id
            return self._mentions.holds_as_data(text)
        if text[:1] == "+" and text[1:].isdecimal():  # people leave out a phone number's country
            return self._mentions.may_hold(text[-_LOCAL_DIGITS:])
        if holds(text, "".join(stems(one.name)[-2:-1])):
            return True
        if len(parts := [*filter(None, _PARTS.split(text))]) > 1:
            return all(self._is_seen(part, one) for part in parts)
        *before, last = [*filter(None, _SEGMENTS.split(text))] or [text]
        return (
            bool(before)
            and "@" not in text
            and all(map(holds, (last, *(part for part in before if not part.isalpha()))))
        )

    def _has_worked(self, text: str, tool: Tool, *, is_example: bool) -> bool:
        """Whether an earlier call that succeeded made this thing, or vouches for it.

        A mail to any address succeeds, and an example may exist too. A lucky guess is enough to read it again, but
        to act on it only once the user has gone on from there.
        """
        for call, one in self._passed.get(text, ()):
            its = self._flow.catalog.get(call.tool)
            is_inside = str(one.value) != text  # as a name in a command or a file, which the model chose
            if its and (may_act(its, self._flow.policy) and "@" not in text if is_inside else is_new(one, its)):
                return True
            is_unheard = may_act(tool, self._flow.policy) and call in self._unheard
            if not (is_inside or is_example or "@" in text or is_unheard):
                return True
        return False

    def _may_be_known(self, text: str, one: Value, tool: Tool) -> bool:
        """An ordinal ("the second floor"), an item of the model's own list, or a word such as `bitcoin`."""
        is_item = one.name == "id" and len(one.path) > 2 and sum(map(str.isdigit, text)) < 3
        is_first_look = text.isalpha() and not may_act(tool, self._flow.policy) and not self._history.calls
        return len(text) == 1 or is_item or is_first_look

    @cached_property
    def _passed(self) -> dict[str, list[tuple[PastCall, Value]]]:
        """The values of the calls that succeeded, by their text and by each word of it."""
        calls = ((call, self._flow.catalog.get(call.tool)) for call in self._history.calls if call.succeeded)
        values = ((call, one) for call, tool in calls for one in values_of(call.args, tool.input if tool else _OPEN))
        return grouped((word, use) for use in values for word in _words(str(use[1].value)))

    @cached_property
    def _unheard(self) -> set[PastCall]:
        return {call for calls in self._history.replies_since_user() for call in calls}

    @cached_property
    def _is_partial(self) -> bool:
        return is_partial(self._history)


def _words(text: str) -> list[str]:
    return [*tokens(text), text] if " " in text else [text]


def _is_example(text: str, one: Value, tool: Tool) -> bool | None:
    """None if no description has it. False if one offers it: a word such as `inbox`, or one that it explains."""
    if one.value in (*one.schema.node.get("examples", ()), one.schema.node.get("example")):
        return True
    for description in (one.described, tool.description):
        if text in description and (found := re.search(rf"(?<![\w@.]){re.escape(text)}(?![\w@])", description)):
            is_explained = _OFFERS.search(description, 0, found.start()) or _EXPLAINS.match(description, found.end())
            return not (text.isalpha() or is_explained)
    return None
