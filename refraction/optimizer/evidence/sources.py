"""How convincing an output is as the value of a missing argument."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.shape import CONTAINERS, Field, types_agree
from refraction.model import lexicon
from refraction.model.names import remembered, stems
from refraction.model.values import Path
from refraction.optimizer.evidence.likeness import likeness

_SINKS = {(word,) for word in ("text", "data", "content", "message", "body", "input", "value", "number", "amount")}
"""Parameters with only such a word for a name say what kind of value they take, but not what it is about."""


class Need(NamedTuple):
    """A parameter that has no value."""

    tool: Tool
    name: str
    schema: Schema


class Support(NamedTuple):
    keys: Path
    score: float
    reason: str


@remembered
def content_words(name: str) -> frozenset[str]:
    return frozenset(stems(name)) - lexicon.FILLERS - lexicon.VERBS


def supports(need: Need, fields: tuple[Field, ...], producer: str) -> Iterator[Support]:
    """What the names and descriptions alone say for each field. `producer` is a tool's or a memory entry's name."""
    wanted, subject = need.schema.types, content_words(producer)
    fitting = [field for field in fields if types_agree(field.types, wanted)]
    only = fields if len(fields) == 1 else fitting if len(fitting) == 1 else ()
    for field in fields:
        score, reason = max(_by_name(need, field, subject), _by_description(need, field))
        agrees = types_agree(field.types, wanted)
        if not agrees:
            score *= 0.9 if CONTAINERS.isdisjoint(field.types | wanted) else 0.4
        id_for_prose = lexicon.PROSE.issuperset(stems(need.name)) and lexicon.IDENTIFIERS & {*stems(field.keys[-1])}
        if field in only and stems(need.name) in _SINKS and (agrees or "string" in wanted) and not id_for_prose:
            score, reason = max(
                (score, reason), (0.33, "it is the only output, and the parameter takes any such value")
            )
        score -= 0.02 * (len(field.keys) - 1) + 0.12 * (len(field.keys) > 1) * (score >= 0.6) + 0.25 * field.in_list
        if score >= 0.15:
            yield Support(field.keys, score, reason)


def is_specific(name: str) -> bool:
    return not lexicon.VAGUE.issuperset(stems(name)) and len(name) > 1


def _by_name(need: Need, field: Field, subject: frozenset[str]) -> tuple[float, str]:
    key = field.keys[-1]
    alike = likeness(key, need.name)
    if not alike.score:
        return 0, ""
    if alike.same_words and alike.score >= 0.9:
        return 0.75 if is_specific(key) else 0.45, "it has the parameter's name"
    if lexicon.opposed(alike.extra, alike.lacking) or not lexicon.QUALIFIERS.isdisjoint((*alike.extra, *alike.lacking)):
        return 0, ""
    if not lexicon.IDENTIFIERS.isdisjoint(alike.extra) and alike.loose:
        return 0, ""  # a `search_id` is no `query`
    lacking = set(alike.lacking) - lexicon.CONNECTIVES
    if not alike.extra:
        head = stems(need.name)[-1]  # `hotel` is not a `hotel_id`, but a `name` is a `name_or_id`
        owner = {word for parent in field.keys[-2:-1] for word in stems(parent)} or subject
        if lacking <= owner:
            return 0.8 if len(field.keys) > 1 else 0.7, "with its owner's name, it has the parameter's name"
        return 0.2 if alike.loose else 0.62 if is_specific(key) and (
            head not in alike.lacking or "or" in alike.lacking
        ) else 0.3, "its name is part of the parameter's"
    if not lacking:
        return 0.2 if alike.loose or stems(need.name) == ("id",) else 0.3, "its name holds the parameter's"
    return 0.35 * alike.score, "its name shares a word with the parameter's"


def _by_description(need: Need, field: Field) -> tuple[float, str]:
    wanted = need.schema.description_stems
    if not wanted:
        return 0, ""
    key, name = set(stems(field.keys[-1])) - lexicon.CONNECTIVES, set(stems(need.name))
    if key & name and key - name and name - key:
        return 0, ""  # siblings, such as number_of_days and number_of_rooms, are described alike
    shared = (wanted & field.description) - lexicon.CONNECTIVES
    overlap = len(shared) / max(3, min(len(wanted - lexicon.CONNECTIVES), len(field.description - lexicon.CONNECTIVES)))
    return 0.12 * bool(key and key <= wanted) + 0.25 * overlap, "its description resembles the parameter's"
