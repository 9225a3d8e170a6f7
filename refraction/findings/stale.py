"""A version, such as an etag, that a later result has replaced."""

from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.gate.harm import may_act
from refraction.history import PastCall
from refraction.history.fields import fields_in
from refraction.history.identifiers import Value
from refraction.model.lexicon import FREE_TEXT, VERB_SYNONYMS, verb_of, word_set
from refraction.model.names import fold, stems
from refraction.model.values import Json, show_value

_VERSIONS = word_set("etag revision rev version generation sha")
_IS_UNIQUE = 6
"""A version this long belongs to one thing. Many things are at version 3."""


class Stale(ValueFinder):
    codes: ClassVar = {"stale-value": "A later result replaced this version or etag. The new one is in `expected`."}

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        word = _version_word(one.name)
        if word is None or not may_act(tool, self._flow.policy):
            return None
        places = [place for place in self._tracer.places(one.value) if place.kind != "shown" and not place.is_echo]
        if not places or any(place.kind == "user" for place in places):
            return None
        old, arguments = str(one.value), self._flow.steps[index].arguments
        givers = [it.call for it in places if it.call and it.field and _version_word(it.field.name) == word]
        is_unique = len(old) >= _IS_UNIQUE and word != "version"
        givers = [call for call in givers if is_unique or _agree(call.args, arguments, one.name)]
        if not givers:
            return None
        # To restore or deploy an older version is no mistake, unless a write has used it up.
        must_be_latest = word == "etag" or (word != "version" and verb_of(tool.name) in VERB_SYNONYMS["update"])
        calls, newer, tools = self._history.calls, None, (givers[-1].tool, tool.name)
        for call in calls[calls.index(givers[-1]) + 1 :]:
            versions = _versions(call, word) if call.succeeded else []
            is_read_again = givers[-1].args.keys() <= call.args.keys() and (givers[-1].args or call.tool in tools)
            is_this_thing = _agree(call.args, arguments, one.name)
            is_same_thing = is_read_again and is_this_thing and _agree(givers[-1].args, call.args, one.name)
            has_used = str(call.args.get(one.name)) == old and (is_unique or is_this_thing)
            has_used = has_used and (must_be_latest or call.tool == tool.name)
            is_seen_again = must_be_latest and is_same_thing and len(versions) == 1 == len(_versions(givers[-1], word))
            if versions and (has_used or is_seen_again or (newer and str(call.args.get(one.name)) == newer[0])):
                newer = None if old in versions else (versions[0], call)
        if newer is None:
            return None
        fact = f"{about(one)}, which the result of {newer[1].tool} has since replaced with {show_value(newer[0])}."
        return Finding("stale-value", fact, "Send that, or look it up again.", True, one.path, one.value, newer[0])


def _version_word(name: str) -> str | None:
    if fold(name) in ("ifmatch", "etag", "resourceversion", "lockversion"):
        return "etag"
    words = [word for word in stems(name) if word not in ("id", "number")]
    return words[-1] if words and words[-1] in _VERSIONS else None


def _versions(call: PastCall, word: str) -> list[str]:
    return [field.text for field in fields_in(call.result) if _version_word(field.name) == word]


def _agree(first: dict[str, Json], second: dict[str, Json], version: str) -> bool:
    """Whether two calls may be about one thing: they differ at most in the version and in their content."""
    shared = (name for name in first.keys() & second.keys() if name != version and FREE_TEXT.isdisjoint(stems(name)))
    return all(first[name] == second[name] or isinstance(first[name], dict | list) for name in shared)
