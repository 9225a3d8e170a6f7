"""What the name and the type of an output say for it as the value of a missing argument."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.shape import CONTAINERS, OutputField, types_agree
from refraction.gate.signals import Signal, Signals, is_doubtful, share
from refraction.model import lexicon
from refraction.model.lexicon import is_identifier
from refraction.model.names import memoized, stems
from refraction.model.values import Path
from refraction.optimizer.evidence.likeness import likeness


class Need(NamedTuple):
    """A parameter that has no value."""

    tool: Tool
    name: str
    schema: Schema


@memoized
def content_words(name: str) -> frozenset[str]:
    return frozenset(stems(name)) - lexicon.STOP_WORDS - lexicon.FACTS - lexicon.CHAT_PREFIXES - lexicon.VERBS


def is_specific(name: str) -> bool:
    return not lexicon.VAGUE.issuperset(stems(name)) and len(name) > 1


def names_parameter(key: str, parameter: str) -> bool:
    """The key is the parameter's name, or that less a role (`origin_id`), or one of its alternatives (`name_or_id`)."""
    alike = likeness(key, parameter)
    if not alike.score or alike.extra or is_doubtful(alike.matched):
        return False
    roles = lexicon.OPPOSITES.keys() >= set(alike.lacking) - {"up", "off"}
    return not alike.lacking or (is_specific(key) and (roles or "or" in alike.lacking))


def supports(need: Need, fields: tuple[OutputField, ...], producer: str) -> Iterator[tuple[Path, Signals]]:
    """The fields that anything speaks for. `producer` is a tool's or a memory entry's name."""
    wanted = need.schema.types
    own = stems(need.name)
    only = (
        _only_output(fields, wanted) if lexicon.FREE_TEXT.issuperset(own) or own in (("number",), ("amount",)) else None
    )
    subject, described = content_words(producer), need.schema.description_stems - lexicon.STOP_WORDS
    for field in fields:
        signals = _by_name(need, field, subject)
        if not signals and field is only:
            if not (is_identifier(field.keys[-1]) and "string" in wanted):
                yield field.keys, (Signal.ONLY_OUTPUT,)
            continue
        if not signals:
            signals = _by_description(need.name, described, field)
        elif is_doubtful(signals):
            signals = max(signals, _by_description(need.name, described, field), key=lambda found: share(*found))
        if signals:
            mistyped = not (types_agree(field.types, wanted) or CONTAINERS.isdisjoint(field.types | wanted))
            doubts = (Signal.OTHER_TYPE,) * mistyped + (Signal.IN_A_LIST,) * field.in_list
            yield field.keys, signals + doubts + (Signal.NESTED,) * (len(field.keys) > 1 and not is_doubtful(signals))


def _only_output(fields: tuple[OutputField, ...], wanted: frozenset[str]) -> OutputField | None:
    """The one field of the type that is wanted. Where that is text, a lone field of any type will do."""
    fitting = (
        fields if len(fields) == 1 and "string" in wanted else [one for one in fields if types_agree(one.types, wanted)]
    )
    return fitting[0] if len(fitting) == 1 else None


def _by_name(need: Need, field: OutputField, subject: frozenset[str]) -> Signals:
    key = field.keys[-1]
    alike = likeness(key, need.name)
    if not alike.score or lexicon.opposed(alike.extra, alike.lacking):
        return ()
    if alike.same_words:
        return (Signal.OUTPUT_NAMED if is_specific(key) else Signal.VAGUE_NAME,)
    owner = {word for parent in field.keys[-2:-1] for word in stems(parent)} or subject
    if not (alike.extra or is_doubtful(alike.matched)) and owner.issuperset(alike.lacking):
        return (Signal.OUTPUT_NAMED,)
    if names_parameter(key, need.name):
        return (Signal.NAMED_BUT_FOR_ROLE,)
    return () if alike.extra and alike.lacking else (Signal.SHARES_A_WORD,)


def _by_description(parameter: str, wanted: frozenset[str], field: OutputField) -> Signals:
    """`wanted` are the words that describe the parameter."""
    key, described = stems(field.keys[-1]), field.schema.description_stems
    is_described, shared = wanted.issuperset(key), len(wanted & described)
    overlaps = shared > 1 and 2 * shared >= min(len(wanted), len(described - lexicon.STOP_WORDS))
    if not (overlaps or is_described):
        return ()
    own, name = set(key), set(stems(parameter))
    are_siblings = own & name and own - name and name - own  # number_of_days and number_of_rooms are described alike
    return () if are_siblings else (Signal.DESCRIBED_ALIKE,) * (overlaps + is_described)
