"""How one name resembles another: which of their words match, in what way, and which are left over."""

import re
from collections.abc import Collection, Container
from functools import lru_cache
from itertools import accumulate, filterfalse
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Prefix

from refraction.gate.signals import Signal, Signals, is_doubtful, share
from refraction.model import lexicon
from refraction.model.lexicon import is_english
from refraction.model.names import MAX_NAME, fold, memoized, stems, words

_SHORTLIST = 4
_WORTH_A_LOOK = 45
_ABBREVIATION = 3
_ROOT = 6
"""Words are similar if one is the first few letters of the other, or they share this many."""
_SIGN = re.compile(r"(?<=[^\W_])(?:[<>!]=?|\++|#)$")
"""At the end of a name, this is no separator: `DateSent<` and `DateSent>` are two filters."""
_SHORTEST = {True: 4, False: 6}
"""Shorter English words, and shorter jargon, have too many neighbours: `src` and `svc`, `smtp` and `sftp`."""


class Likeness(NamedTuple):
    score: float
    """From 0 for nothing in common to 1 for a difference of case and separators only. It ranks, and no more."""
    matched: Signals = ()
    """How the words that match do. If they were compared one by one, the first is `SAME_WORDS`."""
    extra: tuple[str, ...] = ()
    """Written words that the declared name lacks."""
    lacking: tuple[str, ...] = ()
    """Declared words that the written name lacks."""

    @property
    def signals(self) -> Signals:
        return self.matched + (Signal.WORD_EXTRA,) * bool(self.extra) + (Signal.WORD_LACKING,) * bool(self.lacking)

    @property
    def is_whole(self) -> bool:
        """Whether each word has a match, if only a doubtful one."""
        return self.score > 0 and not (self.extra or self.lacking)

    @property
    def same_words(self) -> bool:
        return self.is_whole and not is_doubtful(self.matched)


def likeness(written: str, declared: str) -> Likeness:
    """Compare a name that the model wrote with a declared one."""
    return _likeness(written[:MAX_NAME], declared[:MAX_NAME])


def in_context(written: str, declared: str, context: Container[str]) -> Likeness:
    """Compare two names, excusing words that the context gives: in `write_file`, `path` matches `file_path`.

    Such words must lead the name, since later ones say what it is: a `ticket` is no `ticket_status`. The exception is a
    bare role, such as `from` for `from_currency`.
    """
    alike = likeness(written, declared)
    if not alike.score or bool(alike.extra) == bool(alike.lacking):
        return alike
    own, left = (stems(written), alike.extra) if alike.extra else (stems(declared), alike.lacking)
    leads = own[: len(left)] == left or (not alike.extra and fold(written) in lexicon.OPPOSITES)
    if leads and all(word in context for word in left):
        return Likeness(max(alike.score, share(Signal.WORD_IN_CONTEXT)), (*alike.matched[1:], Signal.WORD_IN_CONTEXT))
    if alike.extra == own[:1] and own[0] in lexicon.LEAD_INS:
        return Likeness(share(Signal.SAME_WORDS), alike.matched)
    return alike


@lru_cache(maxsize=32_768)
def _likeness(written: str, declared: str) -> Likeness:
    (letters, sign, mine), (meant, other_sign, theirs) = _parts(written), _parts(declared)
    if not letters or not meant or sign != other_sign:
        return Likeness(0, (), (written,), (declared,))
    if letters == meant:
        return Likeness(share(Signal.SAME_LETTERS), (Signal.SAME_LETTERS,))
    is_close = mine != theirs and OSA.distance(letters, meant, score_cutoff=1) == 1
    if is_close and (slipped := slip(words(written), words(declared))):
        return Likeness(share(slipped), (slipped,))
    if not _may_be_alike(mine, theirs):  # as with most pairs
        return Likeness(0, (), mine, theirs)
    if mine[1:] or theirs[1:]:
        mine, theirs = _split_like(mine, theirs), _split_like(theirs, mine)
    extra, lacking = list(mine), []
    for word in theirs:
        if word in extra:
            extra.remove(word)
        else:
            lacking.append(word)
    matched = {Signal.SAME_WORDS: None}
    for word in tuple(extra) if lacking else ():
        near = [(found, other) for other in lacking if (found := _word_likeness(word, other))]
        if near:
            found, other = max(near, key=lambda entry: share(entry[0]))
            matched[found] = None
            extra.remove(word)
            lacking.remove(other)
    if len(extra) == len(mine):
        return Likeness(0, (), mine, theirs)
    loss = share(Signal.WORD_EXTRA) * len(extra) / len(mine) + share(Signal.WORD_LACKING) * len(lacking) / len(theirs)
    score = min(map(share, matched)) * (1 + loss)
    return Likeness(score, tuple(matched), tuple(extra), tuple(lacking))


def similar_names(written: str, folded_names: Collection[str]) -> list[str]:
    """Shortlist names for `likeness`: those spelt most like this one, or like one of its words."""
    names, own = list(folded_names), stems(written)
    if len(names) <= _SHORTLIST:
        return names
    probe = fold(written)[:MAX_NAME]
    close = process.extract(probe, names, scorer=fuzz.ratio, limit=_SHORTLIST, score_cutoff=_WORTH_A_LOOK)
    parts = [name for name in names if name in own or name.endswith(own[-1:])]
    return list(dict.fromkeys([*(name for name, _, _ in close), *parts[: 2 * _SHORTLIST]]))


@memoized
def _parts(name: str) -> tuple[str, str, tuple[str, ...]]:
    """Return a name's letters, its closing sign, and its stems less fillers. A last word always stays: `point_a`."""
    sign = None if name[-1:].isalnum() or name[:1] == "<" else _SIGN.search(name)
    *first, last = stems(name) or (name,)
    return fold(name), sign[0] if sign else "", (*filterfalse(lexicon.FILLERS.__contains__, first), last)


def _may_be_alike(mine: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether any two words share an opening or differ little. It is a quick test that rules out most pairs."""
    for word in mine:
        opening = word[:_ABBREVIATION]
        for other in theirs:
            if other.startswith(opening) or opening.startswith(other) or OSA.distance(word, other) <= 2:
                return True
    return False


@lru_cache(maxsize=32_768)
def _word_likeness(written: str, declared: str) -> Signal | None:
    """Return how two stems are alike, if they are.

    The declared one is also tried as a plural, which a slip may hide.
    """
    is_near = OSA.distance(written, declared) <= 2
    if is_near and (slipped := slip((written,), (declared,)) or slip((written,), (f"{declared}s",))):
        return slipped
    shared = Prefix.similarity(written, declared)
    abbreviates = _ABBREVIATION <= shared == min(len(written), len(declared))
    misspelt = len(declared) > _ROOT and shared and is_near
    return Signal.SIMILAR_WORD if written.isalpha() and (abbreviates or shared >= _ROOT or misspelt) else None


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


def slip(written: tuple[str, ...], declared: tuple[str, ...]) -> Signal | None:
    """Grade a difference of one letter added, lost, changed or swapped. Returns None for any other difference."""
    text, meant = "".join(written), "".join(declared)
    if OSA.distance(text, meant, score_cutoff=1) != 1:
        return None
    at, growth = Prefix.similarity(text, meant), len(text) - len(meant)
    # A letter that is added between two words belongs to the one that it is written with.
    at -= growth > 0 and at > 0 and (at == len(meant) or at not in accumulate(map(len, written)))
    word, end = next(pair for pair in zip(declared, accumulate(map(len, declared)), strict=True) if at < pair[1])
    altered = text[end - len(word) : end + growth]
    if sorted(text) == sorted(meant) and text.isascii() and word.isalpha():
        return Signal.DOUBTFUL_SLIP if is_english(altered) and sorted(altered) == sorted(word) else Signal.ONE_SLIP
    if len(word) == 1 or not (word + altered).isalpha():
        return None  # `v1` and `v2`, `point_a` and `point_b`
    is_known = is_english(altered)
    if not (word + altered).isascii() or (altered[0] != word[0] and (altered[1:] == word or (is_known and growth))):
        return Signal.SIMILAR_WORD  # a letter before a whole word makes `umount` and `async`
    # Jargon that no dictionary has grows at its ends (`printf`, `reviewee`), but does not come of losing a letter.
    inner = (altered[0], altered[-1]) == (word[0], word[-1]) or growth < 0
    sure = inner and not is_known and len(word) >= _SHORTEST[is_english(word)]
    return Signal.ONE_SLIP if sure else Signal.DOUBTFUL_SLIP
