"""Ids that the model has made up, or copied from an example."""

import json
import re
from typing import Literal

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
"""What parts a path of ids. A dot does so only after a letter, and not in a mail address."""
_OFFERS = re.compile(r"\b(?:is|use|defaults?(?: to)?)\W{1,3}\Z", re.IGNORECASE)
_EXPLAINS = re.compile(r"\W? ?(?:for\b|means\b|=|\(\w)")
"""In a description, `_OFFERS` stands before a value that is meant to be used, and `_EXPLAINS` after one."""
_LOCAL_DIGITS = 8
_escaped = json.JSONEncoder(ensure_ascii=False).encode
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
        role = _role_in_descriptions(text, one, tool)
        is_example = role == "example"
        if role == "offered" or self._has_worked(text, tool, is_example=is_example):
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
        if not before or "@" in text:
            return False
        return holds(last) and all(holds(part) for part in before if not part.isalpha())

    def _has_worked(self, text: str, tool: Tool, *, is_example: bool) -> bool:
        """Whether an earlier call that succeeded made this thing, or vouches for it.

        A mail to any address succeeds, and an example may exist too. A lucky guess is enough to read it again, but
        to act on it only once the user has gone on from there.
        """
        if _escaped(text)[1:-1] not in self._all_arguments:  # this spares most made-up ids the work of `_passed`
            return False
        policy, is_address = self._flow.policy, "@" in text
        for call, one in self._passed.get(text, ()):
            its_tool = self._flow.catalog.get(call.tool)
            if str(one.value) != text:  # it is a name inside a command or a file, which the model chose
                if its_tool and may_act(its_tool, policy) and not is_address:
                    return True
            elif (its_tool and is_new(one, its_tool)) or not (
                is_example or is_address or (may_act(tool, policy) and call in self._since_user)
            ):
                return True
        return False

    def _may_be_known(self, text: str, one: Value, tool: Tool) -> bool:
        """An ordinal ("the second floor"), an item of the model's own list, or a word such as `bitcoin`."""
        is_item = one.name == "id" and len(one.path) > 2 and sum(map(str.isdigit, text)) < 3
        is_first_look = text.isalpha() and not may_act(tool, self._flow.policy) and not self._history.calls
        return len(text) == 1 or is_item or is_first_look

    @cached_property
    def _all_arguments(self) -> str:
        return _escaped([call.args for call in self._history.calls])

    @cached_property
    def _passed(self) -> dict[str, list[tuple[PastCall, Value]]]:
        """The values of the calls that succeeded, by their text and by each word of it."""
        calls = ((call, self._flow.catalog.get(call.tool)) for call in self._history.calls if call.succeeded)
        values = ((call, one) for call, tool in calls for one in values_of(call.args, tool.input if tool else _OPEN))
        return grouped((word, use) for use in values for word in _words(str(use[1].value)))

    @cached_property
    def _since_user(self) -> set[PastCall]:
        return {call for calls in self._history.replies_since_user() for call in calls}

    @cached_property
    def _is_partial(self) -> bool:
        return is_partial(self._history)


def _words(text: str) -> list[str]:
    return [*tokens(text), text] if " " in text else [text]


def _role_in_descriptions(text: str, one: Value, tool: Tool) -> Literal["example", "offered"] | None:
    """None if no description has it. One offers a word such as `inbox`, and a value that it explains."""
    if one.value in (*one.schema.node.get("examples", ()), one.schema.node.get("example")):
        return "example"
    for description in (one.described, tool.description):
        if text in description and (found := re.search(rf"(?<![\w@.]){re.escape(text)}(?![\w@])", description)):
            is_explained = _OFFERS.search(description, 0, found.start()) or _EXPLAINS.match(description, found.end())
            return "offered" if text.isalpha() or is_explained else "example"
    return None
