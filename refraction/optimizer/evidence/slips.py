"""Whether a difference of one letter is a slip, or could be another word."""

from itertools import accumulate

from rapidfuzz.distance import OSA, Prefix

from refraction.gate.signals import Signal
from refraction.model.lexicon import is_english

_SHORTEST = {True: 4, False: 6}
"""Shorter English words, and shorter jargon, have too many neighbours: `src` and `svc`, `smtp` and `sftp`."""


def slip(written: tuple[str, ...], declared: tuple[str, ...]) -> Signal | None:
    """How two names' words differ, if run together they do by one letter added, lost, changed or swapped."""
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
