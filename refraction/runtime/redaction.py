"""Which of the names and ids that a model wrote a log may hold.

A model can put a value where a name belongs, and a password can have the shape of a name. So a name is kept only if
the operator's own words account for it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from weakref import WeakKeyDictionary

from refraction.catalog import Catalog
from refraction.model import lexicon
from refraction.model.calls import Step
from refraction.model.fuzzy import OSA, process
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.names import fold, stems, text_stems
from refraction.model.policy import Policy
from refraction.model.values import Json

HIDDEN = "*"
STAND_IN = "Known only from a call to it."
"""The description of a tool whose name came from the model, and so is none of the operator's words."""

_NAME = lazy_pattern(r"[^\W\d][\w./:-]{0,99}")
_ID = lazy_pattern(r"(?:call|toolu|tooluse|fc|chatcmpl-tool)[_-][\w-]{1,64}|[A-Za-z]{0,2}[0-9]{1,6}", re.ASCII)
_COMMON = frozenset().union(
    *(lexicon.VERBS, lexicon.OPPOSITES, lexicon.STOP_WORDS, lexicon.FACTS, lexicon.PLACEHOLDERS, lexicon.REMARKS),
    *(lexicon.WRAPPERS, lexicon.CHAT_PREFIXES, lexicon.VAGUE, lexicon.FREE_TEXT, lexicon.IDENTIFIERS),
    *(lexicon.LOCATIONS, lexicon.STEP_WORDS, lexicon.OUTPUT_WORDS, lexicon.PREVIOUS),
)
_SHORTEST_VALUE, _LONGEST_VALUE = 4, 100
"""A shorter one is in many names by chance, and a longer one fits in none."""
_vocabularies: WeakKeyDictionary[Catalog, frozenset[str]] = WeakKeyDictionary()


def safe_name(name: Json) -> Json:
    """The name if it has the shape of one, which makes it fit for a line of text."""
    return name if name is None or (isinstance(name, str) and _NAME.fullmatch(name)) else HIDDEN


class Redaction:
    """For one reply, whose calls are `steps`."""

    def __init__(self, catalog: Catalog, policy: Policy, steps: Sequence[Step] = ()) -> None:
        self._catalog, self._policy, self._steps = catalog, policy, steps

    def name(self, name: Json, known: Collection[str] = ()) -> Json:
        """A tool's name, a parameter's or a label, or else `HIDDEN`. `known` are names that its place may have."""
        if not isinstance(name, str):
            return safe_name(name)
        tool = self._catalog.get(name)
        if (tool and tool.description != STAND_IN) or name in known or name in self._of_policy:
            return name
        is_kept = _NAME.fullmatch(name) and self._is_accounted_for(name, known) and name not in self._values
        return name if is_kept else HIDDEN

    def id(self, call_id: str | None) -> str | None:
        """It is kept if it has a provider's prefix or is a count, and holds none of the reply's values."""
        if call_id is None:
            return None
        return call_id if _ID.fullmatch(call_id) and not any(value in call_id for value in self._values) else HIDDEN

    def _is_accounted_for(self, name: str, known: Collection[str]) -> bool:
        """Whether all its words are known, but for one that is a slip of a known word or a small number."""
        vocabulary = self._vocabulary.union(*map(stems, known), map(fold, known))
        if _is_slip(fold(name), vocabulary):
            return True
        strange = [word for word in stems(name) if word not in vocabulary]
        if len(strange) != 1:
            return not strange
        (word,) = strange
        return len(name) == 1 or (len(word) <= 2 if word.isdigit() else _is_slip(word, vocabulary))

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        if (words := _vocabularies.get(self._catalog)) is None:
            words = _vocabularies[self._catalog] = _COMMON.union(_words_of(self._catalog))
        return words.union(*map(stems, self._of_policy))

    @cached_property
    def _of_policy(self) -> set[str]:
        policy = self._policy
        names = {*policy.tools, *(name for pair in policy.ordering for name in pair)}
        names.update(*(rule.tools for rule in policy.rules), policy.prefixes)
        for one in policy.tools.values():
            names.update(one.aliases, one.parameter_aliases, one.withheld_parameters)
        return names

    @cached_property
    def _values(self) -> set[str]:
        texts = set()
        waiting: list[Json] = [step.arguments for step in self._steps]
        while waiting:
            if isinstance(value := waiting.pop(), dict | list):
                waiting += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str) or (type(value) is int and abs(value) < 10**_LONGEST_VALUE):
                texts.add(str(value))
        return {text for text in texts if _SHORTEST_VALUE <= len(text) <= _LONGEST_VALUE}


def _words_of(catalog: Catalog) -> Iterator[str]:
    for tool in catalog:
        if tool.description != STAND_IN:
            yield from text_stems(tool.description)
            for name in (tool.name, *tool.input.properties, *(tool.output.properties if tool.output else ())):
                yield from (fold(name), *stems(name))
            yield from (word for schema in tool.input.properties.values() for word in schema.description_stems)


def _is_slip(word: str, vocabulary: Collection[str]) -> bool:
    edits = 0 if len(word) < 3 else 1 if len(word) < 8 else 2
    return process.extractOne(word, vocabulary, scorer=OSA.distance, score_cutoff=edits) is not None
