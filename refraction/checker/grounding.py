"""Values that nothing in the conversation gave."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.checker.flow import Flow
from refraction.checker.identifiers import Value, is_identifier, is_new, makes, values_of
from refraction.checker.stated_choices import stated_choices
from refraction.checker.values import MAX_FAULTS
from refraction.conversation import History
from refraction.conversation.gaps import is_partial
from refraction.conversation.mentions import Mentions
from refraction.gate.harm import may_act
from refraction.model.lazy import cached_property
from refraction.model.memory import as_text
from refraction.model.names import stems
from refraction.model.values import Json, Path, show_path, show_value

_NEXT = "Use a tool that finds it, or ask the user."
_EXAMPLE_CUE = re.compile(r"\b(?:e\.?g\b|examples?\b|such as|for instance|like\b|format\b)|>>>", re.IGNORECASE)
_PHRASE = re.compile(r"[^\W\d]+(?: [^\W\d]+)+")
_PARTS = re.compile(r"[,;] ?")
_SEGMENTS = re.compile(r"[/:|#]")
_OPEN = Schema({"additionalProperties": True})
_FILES = frozenset({"file", "filename", "filepath", "path"})
_AMOUNTS = frozenset({"amount", "price", "cost", "total", "fee", "budget"})
_DATED = re.compile(r"((?:19|20)\d\d)-\d\d-\d\d")


class Finding(NamedTuple):
    code: str
    fact: str
    """What is so. It is the same each time, so that a history shows whether the model was told it."""
    advice: str
    blocks: bool
    path: Path = ()
    found: Json = None
    expected: Json = None


class Grounds:
    """Give it the steps of one flow in their order."""

    def __init__(self, flow: Flow, history: History) -> None:
        self._flow, self._history = flow, history
        self._mentions = Mentions(history, _outside_texts(flow))
        self._made: set[Json] = set()

    def findings(self, index: int, tool: Tool) -> Iterator[Finding]:
        arguments = self._flow.steps[index].arguments
        values = (one for one in values_of(arguments, tool.input) if one.value not in self._flow.deferred)
        return islice(filter(None, (self._finding(one, tool) for one in values)), MAX_FAULTS)

    def _finding(self, one: Value, tool: Tool) -> Finding | None:
        if not is_identifier(one):
            return self._unlisted(one) or self._unmentioned(one, tool)
        text = str(one.value)
        if one.value in self._made:
            return None
        if is_new(one, tool):
            self._made.add(one.value)
            return None
        if self._is_seen(text, "".join(stems(one.name)[-2:-1])):
            return None
        is_example = _is_example(text, one, tool)
        if is_example is False or self._has_worked(text, tool, is_example=bool(is_example)):
            return None
        if not is_example and self._mentions.was_reported(text):
            return None
        place = f"{show_path(one.path)} is {show_value(one.value)}"
        is_ordinal = len(text) == 1  # "the second floor"
        blocks = not (is_ordinal or self._is_partial)
        if is_example:
            fact = f"{place}, which is only the example in the tool's description."
            return Finding("example-id", fact, _NEXT, blocks, one.path, one.value)
        nearest = self._mentions.nearest(text)
        hint = f"The nearest there is {show_value(nearest)}, which may be another. " if nearest else ""
        fact = f"{place}, and nothing in the conversation gave that id."
        return Finding("unseen-id", fact, hint + _NEXT, blocks, one.path, one.value, nearest)

    @cached_property
    def _is_partial(self) -> bool:
        return is_partial(self._history)

    def _has_worked(self, text: str, tool: Tool, *, is_example: bool) -> bool:
        """Whether an earlier call that succeeded made this thing, or vouches for it.

        A mail to any address succeeds, and an example may exist too. A lucky guess is enough to read it again, but
        to act on it only once the user has gone on from there.
        """
        history = self._history
        for call in (call for call in history.calls if call.has_text(text) and call.succeeded):
            its = self._flow.catalog.get(call.tool)
            uses = [one for one in values_of(call.args, its.input if its else _OPEN) if str(one.value) == text]
            if its and any(is_new(one, its) for one in uses):
                return True
            is_unheard = may_act(tool, self._flow.policy) and any(
                call in calls for calls in history.replies_since_user()
            )
            if uses and not (is_example or "@" in text or is_unheard):
                return True
        return False

    def _is_seen(self, text: str, noun: str) -> bool:
        """A list or a path of ids is seen if each of them is. The words between them may be the API's own."""
        if _PHRASE.fullmatch(text):  # a thing's name is in the conversation, but is not its id
            return self._mentions.holds_as_data(text)
        if self._mentions.holds(text, noun):
            return True
        if len(parts := [*filter(None, _PARTS.split(text))]) > 1:
            return all(self._is_seen(part, noun) for part in parts)
        *before, last = [*filter(None, _SEGMENTS.split(text))] or [text]
        return bool(before) and all(map(self._mentions.holds, (last, *(one for one in before if not one.isalpha()))))

    def _unlisted(self, one: Value) -> Finding | None:
        """A description may be out of date, so a value that a result holds passes."""
        choices, value = stated_choices(one.described), one.value
        if not choices or not isinstance(value, str) or not value or self._mentions.holds_as_data(value):
            return None
        if all(part.casefold() in one.described.casefold() for part in _PARTS.split(value)):
            return None
        fact = f"{show_path(one.path)} is {show_value(value)}, which its description does not list."
        return Finding(
            "unlisted-value", fact, f"It lists {show_value(choices, 800)}.", True, one.path, value, [*choices]
        )

    def _unmentioned(self, one: Value, tool: Tool) -> Finding | None:
        """These are often computed or new, so they only warn."""
        words, value = stems(one.name), one.value
        if isinstance(value, str) and (dated := _DATED.match(value)):
            kind, text = "year", dated[1]
        elif words[-1:] == ("year",):
            kind, text = "year", str(value)
        elif isinstance(value, str) and not _FILES.isdisjoint(words[-2:]) and "." in value[1:][-6:] and not makes(tool):
            kind, text = "file", re.split(r"[/\\]", value)[-1]
        elif not isinstance(value, str) and value and not _AMOUNTS.isdisjoint(words[-1:]):
            kind, text = "amount", str(value).removesuffix(".0")
        else:
            return None
        if self._mentions.may_hold(text):
            return None
        fact = f"{show_path(one.path)} is {show_value(value)}, and nothing in the conversation gave that {kind}."
        return Finding("unseen-value", fact, "Check it, or ask the user.", False, one.path, value)


def _is_example(text: str, one: Value, tool: Tool) -> bool | None:
    """None if no description has it, and false if one offers it as a value of its own, such as `inbox`."""
    listed = (*one.schema.node.get("examples", ()), one.schema.node.get("example"))
    if one.value in listed:
        return True
    for description in (one.described, tool.description):
        if text in description and (found := re.search(rf"(?<![\w@.]){re.escape(text)}(?![\w@])", description)):
            return bool(_EXAMPLE_CUE.search(description, 0, found.start()))
    return None


def _outside_texts(flow: Flow) -> Iterator[str]:
    context = flow.context
    yield context.query or ""
    yield json.dumps([context.host, context.answers, [goal.arguments for goal in context.goals]], ensure_ascii=False)
    yield from map(as_text, context.memory.values())
