"""Which key of a result a wrong key path could mean."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from refraction.catalog.shape import CONTAINERS, Field, Shape, types_agree
from refraction.model import lexicon
from refraction.model.fixes import Signal, Signals
from refraction.model.names import stems
from refraction.model.values import Path, show_path
from refraction.optimizer.evidence.likeness import Likeness, likeness, similar_names

_BEST = 3
_FEW = 6
_WEAKEST = 0.2


class KeyMatch(NamedTuple):
    keys: Path
    score: float
    signals: Signals
    reason: str


class Wanted(NamedTuple):
    """What the reference feeds."""

    parameter: str
    types: frozenset[str]
    mapped: Sequence[Path] = ()
    harmless: bool = False
    """Whether its tool only reads, so that a wrong key costs no more than a wrong answer."""
    context: Container[str] = ()
    """The words of the two tools' names."""


def match_keys(written: Path, shape: Shape, wanted: Wanted) -> list[KeyMatch]:
    """The best few readings of a key path, best first."""
    if shape.types_at(written) is not None:
        return [KeyMatch(written, 1, (Signal.SAME_LETTERS,), "")]
    names = [key for key in written if isinstance(key, str)]
    if not shape.fields:
        signals: Signals = (
            (Signal.SAME_WORDS,) if names and all(map(_is_envelope, names)) else (Signal.WORD_UNACCOUNTED,)
        )
        return [KeyMatch((), 0.5, signals, "the result is a single value")] if _is_scalar(shape.types_at(())) else []
    if not names:
        return []
    fitting = [field for field in shape.fields if types_agree(field.types, wanted.types)]
    only = shape.fields[0] if len(shape.fields) == 1 else fitting[0] if len(fitting) == 1 else None
    scored = [
        _match(names, field, wanted, shape, field is only)
        for field in _worth_a_look(names, shape, wanted, only)
        if field is only or not _is_unrelated(names, field, wanted)
    ]
    if any(match.keys[-1] == names[-1] for match in scored):
        # The key is spelt right for one place and nested right for another.
        scored = [
            match._replace(signals=(Signal.WORD_UNACCOUNTED,))
            if match.signals == (Signal.SAME_LETTERS,) and match.keys[-1] != names[-1]
            else match
            for match in scored
        ]
    best = sorted((match for match in scored if match.score >= _WEAKEST), key=lambda match: -match.score)
    return list(filter(None, (_indexed(written, match, shape) for match in best[:_BEST])))


def _worth_a_look(names: list[str], shape: Shape, wanted: Wanted, only: Field | None) -> list[Field]:
    """Of a large result, the fields that are spelt most like the key or the parameter."""
    if len(shape.fields) <= _FEW:
        return list(shape.fields)
    keys = dict.fromkeys(key for name in (*names[-2:], wanted.parameter) for key in similar_names(name, shape.by_key))
    found = [field for key in keys for field in shape.by_key[key]]
    return found + [
        field for field in shape.fields if (field is only or field.keys in wanted.mapped) and field not in found
    ]


def _is_unrelated(names: list[str], field: Field, wanted: Wanted) -> bool:
    """A quick no for most of the fields of a flat result."""
    if len(names) > 1 or len(field.keys) > 1 or field.keys in wanted.mapped:
        return False
    return not likeness(names[0], field.keys[0]).score and not likeness(field.keys[0], wanted.parameter).score


def _match(names: list[str], field: Field, wanted: Wanted, shape: Shape, only: bool) -> KeyMatch:
    alike, written_parents, parents = _align(names, field.keys)
    parent_scores = [max((likeness(name, parent).score for parent in parents), default=0) for name in written_parents]
    strange = [
        name for name, best in zip(written_parents, parent_scores, strict=True) if best < 0.6 and not _is_envelope(name)
    ]
    skipped = [parent for parent in parents if all(likeness(name, parent).score < 0.6 for name in written_parents)]
    named = max(
        likeness(field.keys[-1], wanted.parameter).score, likeness("_".join(field.keys[-2:]), wanted.parameter).score
    )
    named = 1 if field.keys in wanted.mapped else named
    agrees = types_agree(field.types, wanted.types)
    score = max(0.7 * alike.score + 0.3 * named**2, 0.42 * named**2, 0.4 * only)
    score -= 0.2 * len(strange) + (0.17 + 0.03 * len(skipped) if skipped else 0) + 0.1 * (not agrees)
    score -= 0.3 * sum(1 - best for best in parent_scores if best >= 0.6)
    # Catalogs are loose about whether an id is a string or a number, but not about what is a list.
    agrees = agrees or CONTAINERS.isdisjoint(field.types | wanted.types)

    changed = (*alike.extra, *alike.lacking)
    reworded = alike.score >= 0.5 and not (alike.extra and alike.lacking) and lexicon.QUALIFIERS.isdisjoint(changed)
    shown = show_path(field.keys)
    foreign = [word for name in strange for word in stems(name)]
    misplaced = bool(strange) and (bool(skipped) or named < 1 or _is_about_another(foreign, field, wanted, shape))
    if misplaced or lexicon.opposed(alike.extra, (*alike.lacking, *stems("_".join(skipped)))):
        return KeyMatch(
            field.keys,
            score,
            (Signal.WORD_UNACCOUNTED,),
            f"{shown} is the nearest key, but may be about something else",
        )
    if (
        alike.score == 1
        and len(names) == len(field.keys)
        and all(likeness(*pair).score == 1 for pair in zip(names, field.keys, strict=True))
    ):
        return KeyMatch(field.keys, score, (Signal.SAME_LETTERS,), f"the key is spelt {shown}")
    if not alike.same_words and _is_about_another(alike.extra, field, wanted, shape):
        return KeyMatch(
            field.keys,
            score,
            (Signal.WORD_UNACCOUNTED,),
            f"{shown} is the nearest key, but may be about something else",
        )
    if alike.same_words or (reworded and agrees):
        return KeyMatch(field.keys, score, (Signal.SAME_WORDS,), f"{shown} is the key that it resembles")
    if named >= 0.7 and agrees and lexicon.QUALIFIERS.isdisjoint(alike.extra):
        return KeyMatch(field.keys, score, (Signal.SAME_WORDS,), f"{shown} is the key that matches the parameter")
    if only and (alike.score > 0.5 or _is_envelope(names[-1])):
        return KeyMatch(field.keys, score, (Signal.SAME_WORDS,), f"{shown} is the only output that fits")
    return KeyMatch(field.keys, score, (Signal.WORD_UNACCOUNTED,), f"{shown} is the nearest key")


def _is_about_another(extra: Sequence[str], field: Field, wanted: Wanted, shape: Shape) -> bool:
    """Whether the written key has a word that nothing accounts for: a `manager_email` is not the `email`."""
    known = (lexicon.MODIFIERS, lexicon.ENVELOPES, field.description, stems(wanted.parameter), wanted.context)
    words = {word for word in extra if not word.isdigit() and not any(word in group for group in known)}
    if not words or not wanted.harmless:
        return bool(words)
    siblings = (word for other in shape.fields if other.keys[:-1] == field.keys[:-1] for word in stems(other.keys[-1]))
    return not (words.isdisjoint(lexicon.RELATIONS | lexicon.QUALIFIERS) and words.isdisjoint(siblings))


def _align(names: list[str], keys: tuple[str, ...]) -> tuple[Likeness, list[str], Sequence[str]]:
    """The best way to lay the ends of two paths on each other, and what is left of each before that."""
    best: tuple[Likeness, list[str], Sequence[str]] = likeness(names[-1], keys[-1]), names[:-1], keys[:-1]
    if best[0].score == 1:
        return best
    others = []
    if len(names) > 1 and len(names[-1]) > 1:
        others.append((likeness("_".join(names[-2:]), keys[-1]), names[:-2], keys[:-1]))  # `user.id` for `user_id`
        if _is_envelope(names[-1]):
            others.append((likeness(names[-2], keys[-1]), names[:-2], keys[:-1]))  # `id.value` for `id`
    if len(keys) > 1:
        others.append((likeness(names[-1], "_".join(keys[-2:])), names[:-1], keys[:-2]))  # `user_id` for `user.id`
    return max([best, *(other for other in others if other[0].same_words)], key=lambda way: way[0].score)


def _indexed(written: Path, match: KeyMatch, shape: Shape) -> KeyMatch | None:
    """Carry the written indexes over to the lists of the new path."""
    names = match.keys
    lists = [end for end in range(len(names) + 1) if "array" in (shape.types_at(_firsts(names[:end], shape)) or ())]
    indexes = [key for key in written if isinstance(key, int)]
    keys = list(names)
    for end, index in reversed(list(zip(lists, indexes, strict=False))):
        keys.insert(end, index)
    if shape.types_at(tuple(keys)) is None:
        return None
    exact = len(indexes) in (0, len(lists)) or not any(indexes)
    signals = (
        match.signals
        if len(keys) == len(written)
        else (Signal.SAME_WORDS,)
        if match.signals == (Signal.SAME_LETTERS,)
        else match.signals
    )
    return match._replace(keys=tuple(keys), signals=signals if exact else (Signal.WORD_UNACCOUNTED,))


def _firsts(names: Path, shape: Shape) -> Path:
    """A path that takes the first item of each list on its way."""
    keys: Path = ()
    for name in names:
        keys += (0, name) if "array" in (shape.types_at(keys) or ()) else (name,)
    return keys


def _is_envelope(key: str) -> bool:
    return lexicon.ENVELOPES.issuperset(stems(key))


def _is_scalar(types: frozenset[str] | None) -> bool:
    return bool(types and "object" not in types)
