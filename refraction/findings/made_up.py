"""An id that nothing in the conversation gave: the model made it up, or copied it from an example."""

import json
import re
from collections.abc import Iterator
from typing import ClassVar, Literal

from refraction.catalog import Schema, Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.gate.harm import may_act
from refraction.history import PastCall
from refraction.history.gaps import is_partial
from refraction.history.identifiers import Value, identifier_in, is_new, values_of
from refraction.history.origins import Place, describe_place
from refraction.history.spelling import ValueMatcher, pattern, plain, split_prefix, squeezed, tokens
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.lexicon import word_set
from refraction.model.names import stems
from refraction.model.values import show_value

_NEXT = "Use a tool that finds it, or ask the user."
_MIN_CORE = 4
"""Without its prefix, a shorter id is in most conversations by chance. It counts beside its noun, as in `task 7`."""
_PHRASE = lazy_pattern(r"[^\W\d]+(?: [^\W\d]+)+")
_PARTS = lazy_pattern(r"[,;] ?")
_SEGMENTS = lazy_pattern(r"[/:|#]|%2F|(?<=[^\W\d])\.(?!.*@)")
"""What parts a path of ids. A dot does so only after a letter, and not in a mail address."""
_OFFERS = lazy_pattern(r"\b(?:is|use|defaults?(?: to)?)\W{1,3}\Z", re.IGNORECASE)
_EXPLAINS = lazy_pattern(r"\W? ?(?:for\b|means\b|=|\(\w)")
"""In a description, `_OFFERS` stands before a value that is meant to be used, and `_EXPLAINS` after one."""
_REGISTRIES = word_set("cve cwe ghsa rfc doi arxiv pmid pubmed isbn issn imdb wikidata model")
_LOCAL_DIGITS = 8
_escaped = json.JSONEncoder(ensure_ascii=False).encode
_OPEN = Schema({"additionalProperties": True})


class MadeUp(ValueFinder):
    codes: ClassVar = {
        "unseen-id": "Nothing gave this id. The nearest one is in `expected`, and is never put in.",
        "example-id": "The id is the example in the tool's description.",
    }
    _made: frozenset[str] = frozenset()
    """The ids of the things that this reply makes."""

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        text = identifier_in(one, tool)
        if text is None or text in self._made or self._has_origin(text, one):
            return None
        if is_new(one, tool):
            self._made |= {text}
            return None
        role = _role_in_descriptions(text, one, tool)
        is_example = role == "example"
        if role == "offered" or self._has_worked(text, tool, is_example=is_example):
            return None
        if not is_example and self._was_shown(text):
            return None
        blocks = not (self._may_be_known(text, one, tool) or self._is_partial)
        if is_example:
            fact = f"{about(one)}, which is only the example in the tool's description."
            return Finding("example-id", fact, _NEXT, blocks, one.path, one.value)
        fact, hint = f"{about(one)}, and nothing in the conversation gave that id.", ""
        if (nearest := self._tracer.nearest(text)) and (places := self._given(nearest)):
            hint = f"The nearest is {show_value(nearest)}, from {describe_place(places[-1])}, which may be another. "
        return Finding("unseen-id", fact, hint + _NEXT, blocks, one.path, one.value, nearest)

    def _given(self, text: str) -> list[Place]:
        return [place for place in self._tracer.places(text) if place.is_given and place.kind != "shown"]

    def _was_shown(self, text: str) -> bool:
        """Whether the model's own earlier text vouches for the id.

        Many apps keep only the texts of older turns, so every text before the first result does. After that, only a
        question that the user answered does.
        """
        sources, matcher = self._tracer.sources, ValueMatcher(text)
        for shown in (place.source for place in self._tracer.places(text) if place.kind == "shown"):
            asked = "\n".join(line for line in shown.text.split("\n") if "?" in line)
            if not any(one.result for one in sources[: sources.index(shown)]) or matcher.is_in(asked, plain(asked)):
                return True
        return False

    def _has_origin(self, text: str, one: Value) -> bool:
        if _PHRASE.fullmatch(text) and "name" not in one.described:  # a thing's name is not its id
            return self._tracer.gives_as_data(text)
        if self._tracer.copy_of(text) or self._given(text):
            return True
        if text[:1] == "+" and text[1:].isdecimal():  # people leave out a phone number's country
            return any(self._tracer.sources_with(text[-_LOCAL_DIGITS:].encode()))
        if len(listed := [*filter(None, _PARTS.split(text))]) > 1:
            return all(self._has_origin(part, one) for part in listed)
        if not {"call", "use"}.isdisjoint(stems(one.name)) and any(call.id == text for call in self._history.calls):
            return True
        return self._is_put_together(text) or ("@" not in text and self._has_core(text, one))

    def _is_put_together(self, text: str) -> bool:
        """Whether it is made of given parts: the halves of an address, a path of ids, or the fields of one result."""
        if "@" in text:
            halves = {*plain(text).rsplit("@", 1)}
            sources = self._tracer.sources_with(squeezed(max(halves, key=len)))
            said = (source for source in sources if source.kind == "user")
            return any(halves <= {word.lstrip("@") for word in tokens(source.plain)} for source in said)
        *before, last = [*filter(None, _SEGMENTS.split(text))] or [text]
        if before and all(map(self._given, [last, *(part for part in before if not part.isalpha())])):
            return True  # the words between the ids may be the API's own
        parts = re.findall(r"[^\W_]+", text)
        if not 1 < len(parts) < 5:
            return False
        first, *others = ({place.source for place in self._given(part) if place.kind == "field"} for part in parts)
        reordered = (f"{parts[-1]} {' '.join(parts[:-1])}", f"{' '.join(parts[1:])} {parts[0]}")
        return bool(first.intersection(*others)) or any(map(self._given, reordered))

    def _has_core(self, text: str, one: Value) -> bool:
        """Whether it was given without its prefix, as `9502127` gives `#W9502127`, or within a range."""
        prefix, core = split_prefix(plain(text))
        said = (source for source in self._tracer.sources if source.kind in ("user", "system"))
        if core.isdecimal() and len(core) < 20 and any(int(core) in span for it in said for span in it.ranges):
            return True
        if not prefix:
            return False
        if len(core) >= _MIN_CORE:
            alone = pattern(core, alone=True)
            as_value = re.compile(rf"""(?:["'#]|[:=] ?){re.escape(core)}(?!\w)""")  # unlike the number of a line
            sources = {place.source for place in self._given(core)}
            return any(as_value.search(it.plain) or (not it.result and alone.search(it.plain)) for it in sources)
        nouns = (*stems(one.name)[-2:-1], *re.findall(r"[^\W\d_]{2,}", prefix), "id", "no", "number")
        beside = rf"(?:#|\b(?:{'|'.join(map(re.escape, nouns))})s?\W(?:\W|\d|and\b|or\b|is\b){{0,40}}?)"
        found = re.compile(rf"{beside}(?<!\w){re.escape(core)}(?!\w)")  # `#7`, `tasks 3 and 7`
        sources = {it for it in self._tracer.sources_with(squeezed(core)) if it.kind != "shown"}
        return any(found.search(it.plain) for it in sources if not (it.result and it.result.looks_failed))

    def _has_worked(self, text: str, tool: Tool, *, is_example: bool) -> bool:
        """Whether an earlier call that succeeded made this thing, or vouches for it.

        A mail to any address succeeds, and an example may exist too. A lucky guess is enough to read it again, but
        to act on it only once the user has gone on from there.
        """
        policy, is_address = self._flow.policy, "@" in text
        for call, one in self._uses_of(text):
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
        """Whether the model may know the id without being told.

        It may know an ordinal ("the second floor"), an item of its own list, a word such as `INBOX` or `bitcoin`, and
        an entry of a public registry. To read a wrong entry does no harm, and shows the mistake.
        """
        is_item = len(one.path) > 2 and (one.name == "id" or "_" in text) and sum(map(str.isdigit, text)) < 4
        is_first_look = text.isalpha() and not may_act(tool, self._flow.policy) and not self._history.calls
        is_constant = text.isupper() and text.replace("_", "").isalpha() and isinstance(one.path[-1], int)
        is_public = not may_act(tool, self._flow.policy) and not _REGISTRIES.isdisjoint(
            (*stems(one.name), *stems(text)[:1])
        )
        return len(text) == 1 or is_item or is_first_look or is_constant or is_public

    def _uses_of(self, text: str) -> Iterator[tuple[PastCall, Value]]:
        """The values of successful calls that are this text, or have it as a word."""
        escaped = _escaped(text)[1:-1]
        for call in [call for call, arguments in self._arguments if escaped in arguments and call.succeeded]:
            tool = self._flow.catalog.get(call.tool)
            values = values_of(call.args, tool.input if tool else _OPEN)
            yield from ((call, one) for one in values if text in _words(str(one.value)))

    @cached_property
    def _arguments(self) -> list[tuple[PastCall, str]]:
        """Each earlier call, with its arguments as JSON."""
        history = self._history

        def extend(earlier: list[tuple[PastCall, str]], start: int) -> list[tuple[PastCall, str]]:
            return earlier + [(call, _escaped(call.args)) for call in history.calls_from(start)]

        if not history.calls:  # this also gives each late result to its call
            return []
        return history.fold("arguments", list[tuple[PastCall, str]](), extend) + [
            (call, _escaped(call.args)) for call in history.known
        ]

    @cached_property
    def _since_user(self) -> set[PastCall]:
        return {call for calls in self._history.replies_since_user() for call in calls}

    @cached_property
    def _is_partial(self) -> bool:
        return is_partial(self._history)


def _words(text: str) -> list[str]:
    return [*tokens(text), text] if " " in text else [text]


def _role_in_descriptions(text: str, one: Value, tool: Tool) -> Literal["example", "offered"] | None:
    """Say whether a description gives the value as an example or offers it for use, or None if none has it."""
    if one.value in (*one.schema.node.get("examples", ()), one.schema.node.get("example")):
        return "example"
    for description in (one.described, tool.description):
        if text in description and (found := re.search(rf"(?<![\w@.]){re.escape(text)}(?![\w@])", description)):
            is_explained = _OFFERS.search(description, 0, found.start()) or _EXPLAINS.match(description, found.end())
            return "offered" if text.isalpha() or is_explained else "example"
    return None
