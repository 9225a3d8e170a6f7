"""Whether a stray argument could be meant for a parameter."""

import re
from collections.abc import Container
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.model import lexicon
from refraction.model.fixes import Signal, Signals
from refraction.model.names import stems
from refraction.model.values import Json, Path
from refraction.optimizer.evidence.likeness import Likeness, likeness

_NUMBERED = lexicon.IDENTIFIERS | {"number"}
_MARKS = {
    word: re.compile(mark)
    for names, mark in (
        ("date time year phone latitude longitude lat lon lng amount price", r"\d|(?i:now|day|night|morrow|noon|next)"),
        ("email", "@"),
        ("url uri", r"[.:/]"),
    )
    for word in names.split()
}
"""What some text must hold to be a value for a parameter whose name ends in the word."""


class Stray(NamedTuple):
    name: str
    value: Json
    keys: Path | None
    """The key path that it reads, if its value is a reference."""
    passed_as: Container[str] = ()
    """The names under which nearby calls pass the same text."""


class ParameterMatch(NamedTuple):
    score: float
    """Below zero if the name speaks against it."""
    signals: Signals
    reason: str
    guessed: bool = False
    """Whether the names have too little in common to count."""


def match_parameter(
    stray: Stray, parameter: str, schema: Schema, tool: Tool, *, required: bool, alias: bool
) -> ParameterMatch | None:
    if alias:
        return ParameterMatch(1, (Signal.SAME_LETTERS,), "the policy declares this alias")
    alike = likeness(stray.name, parameter)
    if alike.score == 1:
        return ParameterMatch(1, (Signal.SAME_LETTERS,), "the name is the same but for case and separators")
    if alike.same_words:
        return ParameterMatch(alike.score, (Signal.SAME_WORDS,), "the name differs only in spelling or word order")

    key = next((key for key in reversed(stray.keys or ()) if isinstance(key, str)), "")
    by_key = likeness(key, parameter).score if key else 0
    listed = isinstance(stray.value, str) and (stray.value in schema.choices or parameter in stray.passed_as)
    support = max(by_key**2, 0.8 * listed)
    remark = lexicon.COMMENTARY.issuperset(stems(stray.name) or ("",))
    if remark and not alike.score and lexicon.PROSE.isdisjoint(stems(parameter)):
        return None
    if remark or _contradicts(stray, parameter, alike, schema):
        return (
            ParameterMatch(
                alike.score / 4 - 0.4,
                (Signal.WORD_UNACCOUNTED,),
                "it fits, but its name means something else",
                alike.score < 0.45,
            )
            if required
            else None
        )

    counted = {"n", "num", "number"}.intersection(stems(stray.name)[:1])
    known = (lexicon.MODIFIERS, schema.description_stems, stems(tool.name), counted)
    explained = all(any(word in group for group in known) for word in alike.extra)
    if support <= 0.5 and _is_of_another_thing(stems(stray.name), stems(parameter), alike, explained=explained):
        reason = "it fits, but its name is that of another thing"
        return (
            ParameterMatch(0.3 * alike.score - 0.3, (Signal.WORD_UNACCOUNTED,), reason, guessed=True)
            if required
            else None
        )

    if alike.score >= 0.45 and not (alike.extra and alike.lacking):
        narrowed = not lexicon.QUALIFIERS.isdisjoint(alike.lacking)
        sure = (required and not _lacks_unit(stray, alike)) or support > 0.5 or (explained and not narrowed)
        score = alike.score + 0.6 * (1 - alike.score) * support
        return ParameterMatch(
            score, (Signal.SAME_WORDS,) if sure else (Signal.WORD_UNACCOUNTED,), "the name has the parameter's words"
        )

    own = [word for word in alike.extra or stems(stray.name) if not word.isdigit()]
    unnamed = lexicon.PLACEHOLDERS.issuperset(own)
    described = all(word in schema.description_stems for word in own)
    score = max(0.6 * alike.score, 0.25 * unnamed, 0.35 * described) or -0.3
    score += 0.6 * (1 - score) * support
    if _looks_unlike(stray, parameter, schema):
        reason = "it has the type, but not the look, of this parameter's values"
        return ParameterMatch(score - 0.8, (Signal.WORD_UNACCOUNTED,), reason, guessed=True) if required else None
    is_setting = bool(own) and own[-1] in lexicon.SETTINGS and not alike.score and not explained
    if required and not (described or support > 0.5) and (is_setting or (not unnamed and _lacks_unit(stray, alike))):
        return ParameterMatch(
            score, (Signal.WORD_UNACCOUNTED,), "it fits, but its name has a meaning of its own", guessed=True
        )
    if required:
        return ParameterMatch(
            score, (Signal.SAME_WORDS,), "it fits a required parameter that has no value", guessed=True
        )
    if support > 0.5 or (described and not unnamed and (alike.score >= 0.4 or len(own) > 1)):
        return ParameterMatch(
            score,
            (Signal.SAME_WORDS,) if unnamed and support > 0.5 else (Signal.WORD_UNACCOUNTED,),
            "its value belongs to this parameter",
            guessed=True,
        )
    return None


def _is_of_another_thing(mine: tuple[str, ...], theirs: tuple[str, ...], alike: Likeness, *, explained: bool) -> bool:
    """A `project_id` is no `issue_id`, a `hotel_name` no `hotel_id`, and a `price` no `quantity`."""
    if not mine or not theirs:
        return False
    if theirs[-1] in _NUMBERED and len(mine) > 1:
        return (mine[-1] in _NUMBERED and not explained) or (mine[-1] == "name" and bool(alike.score))
    return not alike.score and lexicon.MEASURES.issuperset((mine[-1], theirs[-1]))


def _lacks_unit(stray: Stray, alike: Likeness) -> bool:
    """An `amount` of 20 may not be 20 `amount_cents`. A parameter that only counts, such as `days`, has no scale."""
    scales = lexicon.UNITS.intersection(alike.lacking) - {"day", "week", "month", "year"}
    return bool(scales) and type(stray.value) in (int, float)


def _looks_unlike(stray: Stray, parameter: str, schema: Schema) -> bool:
    """Any text fits a string, but a `date` or a `latitude` has a digit, and an `email` has an @."""
    if not isinstance(stray.value, str) or stray.keys is not None or schema.choices or "$" in stray.value:
        return False
    if (formats := schema.format_validator) and not formats.is_valid(stray.value):
        return True
    mark = _MARKS.get("".join(stems(parameter)[-1:]))
    return mark is not None and not mark.search(stray.value)


def _contradicts(stray: Stray, parameter: str, alike: Likeness, schema: Schema) -> bool:
    """An opposite, a unit, a bound or a relation that the parameter lacks; or a credential not meant for it."""
    head = [word for word in stems(stray.name) if not word.isdigit()][-1:]
    qualifiers = lexicon.QUALIFIERS.intersection(alike.extra) - {"no"}.intersection(head)  # `issue_no` negates nothing
    if qualifiers and qualifiers != lexicon.UNITS & schema.description_stems:
        return True
    if lexicon.opposed(alike.extra, alike.lacking):
        return True
    carriers = lexicon.CARRIERS.intersection(head if lexicon.PROSE.issuperset(stems(parameter)) else ())
    if alike.score and (lexicon.RELATIONS | carriers).intersection(alike.extra) - schema.description_stems:
        return True
    if not lexicon.NEGATIONS.isdisjoint(alike.lacking):
        return True
    return (
        not lexicon.SECRETS.isdisjoint(alike.extra) and lexicon.SECRETS.isdisjoint(alike.lacking) and stray.keys is None
    )
