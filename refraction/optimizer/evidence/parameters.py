"""Whether a stray argument could be meant for a parameter."""

from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.model.edits import Grade
from refraction.model.names import stems
from refraction.model.values import Json, Path
from refraction.optimizer.evidence import lexicon
from refraction.optimizer.evidence.likeness import Likeness, likeness


class Stray(NamedTuple):
    name: str
    value: Json
    keys: Path | None
    """The key path that it reads, if its value is a reference."""


class ParameterMatch(NamedTuple):
    score: float
    """Below zero if the name speaks against it."""
    grade: Grade
    reason: str
    guessed: bool = False
    """Whether the names have too little in common to count."""


def match_parameter(
    stray: Stray, parameter: str, schema: Schema, tool: Tool, *, required: bool, alias: bool
) -> ParameterMatch | None:
    if alias:
        return ParameterMatch(1, "safe", "the policy declares this alias")
    alike = likeness(stray.name, parameter)
    if alike.score == 1:
        return ParameterMatch(1, "safe", "the name is the same but for case and separators")
    if alike.same_words:
        return ParameterMatch(alike.score, "likely", "the name differs only in spelling or word order")

    key = next((key for key in reversed(stray.keys or ()) if isinstance(key, str)), "")
    by_key = likeness(key, parameter).score if key else 0
    listed = isinstance(stray.value, str) and stray.value in schema.choices
    support = max(by_key**2, 0.8 * listed)
    if _contradicts(stray, alike, schema):
        return (
            ParameterMatch(
                alike.score / 4 - 0.4, "unsure", "it fits, but its name means something else", alike.score < 0.45
            )
            if required
            else None
        )

    if alike.score >= 0.45 and not (alike.extra and alike.lacking):
        explained = all(
            word in lexicon.MODIFIERS or word in schema.description_stems or word in stems(tool.name)
            for word in alike.extra
        )
        narrowed = not lexicon.QUALIFIERS.isdisjoint(alike.lacking)
        sure = required or support > 0.5 or (explained and not narrowed)
        score = alike.score + 0.6 * (1 - alike.score) * support
        return ParameterMatch(score, "likely" if sure else "unsure", "the name has the parameter's words")

    own = [word for word in alike.extra or stems(stray.name) if not word.isdigit()]
    unnamed = lexicon.PLACEHOLDERS.issuperset(own)
    described = all(word in schema.description_stems for word in own)
    score = max(0.6 * alike.score, 0.25 * unnamed, 0.35 * described) or -0.3
    score += 0.6 * (1 - score) * support
    if required:
        return ParameterMatch(score, "likely", "it fits a required parameter that has no value", guessed=True)
    if support > 0.5 or (described and not unnamed and (alike.score >= 0.4 or len(own) > 1)):
        return ParameterMatch(
            score,
            "likely" if unnamed and support > 0.5 else "unsure",
            "its value belongs to this parameter",
            guessed=True,
        )
    return None


def _contradicts(stray: Stray, alike: Likeness, schema: Schema) -> bool:
    """An opposite, a unit or a bound that the parameter lacks; or a remark or a credential not meant for it."""
    qualifiers = lexicon.QUALIFIERS.intersection(alike.extra)
    if qualifiers and qualifiers != lexicon.UNITS & schema.description_stems:
        return True
    if lexicon.opposed(alike.extra, alike.lacking):
        return True
    if not lexicon.NEGATIONS.isdisjoint(alike.lacking) or lexicon.COMMENTARY.issuperset(stems(stray.name) or ("",)):
        return True
    return (
        not lexicon.SECRETS.isdisjoint(alike.extra) and lexicon.SECRETS.isdisjoint(alike.lacking) and stray.keys is None
    )
