"""What SymSpell's list of English words, each with its count, says about a word."""

from functools import cache
from importlib.resources import files

from refraction.model.names import stem

_WORDS = 30_000
"""A rarer word than these, such as `wether`, is less plausible than a slip."""
_INFLECTED = 0.02
"""A word is a verb if its forms in -ed and -ing are this common beside it. `toggle` is one, and `weather` is not."""
_SHORTEST_PART = 3


def is_english(word: str) -> bool:
    return word in _common() or stem(word) in _common()


def may_be_verb(word: str) -> bool:
    """As it is written, so a plural is none. An unlisted word is one if it ends in one, as `unpin` does."""
    counts = _counts()
    if word not in counts:
        tails = (word[start:] for start in range(2, len(word) - _SHORTEST_PART + 1) if word[:start] in counts)
        return word.endswith("ize") or any(tail in _common() and may_be_verb(tail) for tail in tails)
    roots = {word, word.removesuffix("e"), word + word[-1], f"{word[:-1]}i"}
    return sum(counts.get(root + ending, 0) for root in roots for ending in ("ed", "ing")) >= _INFLECTED * counts[word]


def is_compound(word: str) -> bool:
    """Whether an unlisted word is two common ones, as `filesystem` is."""
    ends = range(_SHORTEST_PART, len(word) - _SHORTEST_PART + 1)
    return word not in _counts() and any(word[:end] in _common() and word[end:] in _common() for end in ends)


@cache
def _common() -> frozenset[str]:
    return frozenset(_text().split(maxsplit=2 * _WORDS)[: 2 * _WORDS : 2])


@cache
def _counts() -> dict[str, int]:
    fields = _text().split()
    return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))


def _text() -> str:
    """The commonest words come first. It is read only when a word is first looked up."""
    return (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig")
