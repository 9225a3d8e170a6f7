"""How one name resembles another."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Prefix

from refraction.model import lexicon
from refraction.model.names import MAX_NAME, fold, stems


class Likeness(NamedTuple):
    score: float
    """From 0 for nothing in common to 1 for a difference of case and separators only."""
    extra: tuple[str, ...] = ()
    """Written words that the declared name lacks."""
    lacking: tuple[str, ...] = ()
    """Declared words that the written name lacks."""
    loose: bool = False
    """Whether a word was matched with one that is two or more letters away, and no synonymous verb."""

    @property
    def same_words(self) -> bool:
        """Whether the two differ only by a slip of spelling, a plural, a verb's synonym or word order."""
        return self.score > 0 and not (self.extra or self.lacking or self.loose)


_SHORTLIST = 4
_SLIP = 0.9
_SYNONYM = 0.85
_LOOSE = 0.7
_SIGN = re.compile(r"(?<=[^\W_])(?:[<>!]=?|\++|#)$")
"""At the end of a name, this is no separator: `DateSent<` and `DateSent>` are two filters."""


def likeness(written: str, declared: str) -> Likeness:
    return _likeness(written[:MAX_NAME], declared[:MAX_NAME])


@lru_cache(maxsize=32_768)
def _likeness(written: str, declared: str) -> Likeness:
    folded, wanted = fold(written), fold(declared)
    if not folded or not wanted:
        return Likeness(0)
    if folded == wanted:
        signs = [sign[0] if name[0] != "<" and (sign := _SIGN.search(name)) else "" for name in (written, declared)]
        return Likeness(1) if signs[0] == signs[1] else Likeness(0, (written,), (declared,))
    mine, theirs = stems(written), stems(declared)
    if _one_slip(folded, wanted) and not _another_word(set(mine) - set(theirs), set(theirs) - set(mine)):
        return Likeness(_SLIP)
    mine, theirs = _split_like(mine, theirs), _split_like(theirs, mine)
    extra = [word for word in mine if word not in theirs]
    lacking = [word for word in theirs if word not in mine]
    credit, loose = 0.0, False
    for word in tuple(extra):
        weight, match = 0.0, ""
        for other in lacking:
            if (found := _word_likeness(word, other)) > weight:
                weight, match = found, other
        if weight:
            credit, loose = credit + weight, loose or weight < _SYNONYM
            extra.remove(word)
            lacking.remove(match)
    if len(extra) == len(mine):
        return Likeness(0, mine, theirs)
    # Leaving words out is a smaller slip than making words up.
    covered = 0.6 * _share(mine, theirs, credit) + 0.4 * _share(theirs, mine, credit)
    return Likeness(_SLIP * covered, tuple(extra), tuple(lacking), loose)


def similar_names(written: str, folded_names: Collection[str]) -> list[str]:
    """A quick shortlist for `likeness`: the names spelt most like this one, or like one of its words."""
    if len(folded_names) <= _SHORTLIST:
        return list(folded_names)
    words = stems(written)
    probes = [
        fold(written)[:MAX_NAME],
        *(other for word in words[-1:] for other in sorted(lexicon.NOUN_SYNONYMS.get(word, ()))),
    ]
    names = list(folded_names)
    close = process.extract(probes[0], names, scorer=fuzz.ratio, limit=_SHORTLIST, score_cutoff=45)
    parts = [name for name in names if name in probes or name in words or name.endswith(words[-1:])]
    return list(dict.fromkeys([*(name for name, _, _ in close), *parts[: 2 * _SHORTLIST]]))


def _share(words: tuple[str, ...], others: tuple[str, ...], credit: float) -> float:
    weights = [0.4 if word in lexicon.CONNECTIVES else 1.0 for word in words]
    shared = sum(weight for word, weight in zip(words, weights, strict=True) if word in others)
    return min(1.0, (shared + credit) / sum(weights))


def _one_slip(first: str, second: str) -> bool:
    """One letter added, lost, changed, or swapped with the next. Very short words are all a slip apart."""
    longest = max(len(first), len(second))
    if longest < 3 or OSA.distance(first, second, score_cutoff=1) > 1:
        return False
    return longest > 3 or len(first) != len(second) or sorted(first) == sorted(second)


def _another_word(mine: set[str], theirs: set[str]) -> bool:
    """Whether words that are one letter apart still each mean something: `get` and `set`, `v1` and `v2`."""
    if lexicon.opposed(mine, theirs) or any(word.isdigit() for word in mine | theirs):
        return True
    if (
        len(mine) == len(theirs) == 1
        and mine | theirs <= lexicon.UNITS
        and max(mine | theirs).startswith(min(mine | theirs))
    ):
        return False  # `sec` is short for `second`
    known = (lexicon.VERBS, lexicon.UNITS)
    letters = all(len(word) == 1 for word in mine | theirs)  # `point_a` and `point_b`
    return bool(mine and theirs) and (letters or any(mine <= words and theirs <= words for words in known))


@lru_cache(maxsize=32_768)
def _word_likeness(written: str, declared: str) -> float:
    if declared in lexicon.VERB_SYNONYMS.get(written, ()):
        return _SYNONYM
    if _one_slip(written, declared):
        weight = _SLIP
    else:
        shared = Prefix.similarity(written, declared)
        abbreviates = shared >= 3 and shared == min(len(written), len(declared))
        misspelt = len(declared) >= 8 and OSA.distance(written, declared, score_cutoff=2) <= 2
        synonyms = declared in lexicon.NOUN_SYNONYMS.get(written, ())
        weight = _LOOSE if abbreviates or shared >= 6 or misspelt or synonyms else 0
    return weight if weight and not _another_word({written}, {declared}) else 0


def _split_like(words: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    """Split each word that runs several of the other name's words together, as `birthdate` does."""
    openings = others[:-1]
    if not openings or not [word for word in words if word.startswith(openings) and word not in others]:
        return words
    parts: list[str] = []
    for word in words:
        runs = (
            others[start:end]
            for start in range(len(others) - 1)
            if word != others[start] and word.startswith(others[start])
            for end in range(start + 2, len(others) + 1)
        )
        parts += next((run for run in runs if "".join(run) == word), (word,))
    return tuple(parts)
