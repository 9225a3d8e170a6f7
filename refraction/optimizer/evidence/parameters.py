"""Whether a stray argument could be meant for a parameter."""

from collections.abc import Container
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.gate.signals import Signal, Signals, is_doubtful, share
from refraction.model import lexicon
from refraction.model.names import stems, words
from refraction.model.values import Json
from refraction.optimizer.evidence.likeness import in_context
from refraction.optimizer.evidence.sources import names_parameter

_FORMATS = {name: Schema({"format": name}) for name in ("date", "time", "email", "uuid")}


class Stray(NamedTuple):
    name: str
    value: Json
    key: str
    """The last key that it reads, if its value is a reference."""
    passed_as: Container[str] = ()
    """The names under which nearby calls pass the same text."""


class ParameterMatch(NamedTuple):
    score: float
    signals: Signals
    by_name: bool = True
    """If not, the value must fit the parameter as it stands."""


def match_parameter(stray: Stray, parameter: str, schema: Schema, tool: Tool, required: bool) -> ParameterMatch | None:
    alike = in_context(stray.name, parameter, set(stems(tool.name)) - {lexicon.verb_of(tool.name)})
    if alike.score and not is_doubtful(alike.signals):
        return ParameterMatch(alike.score, alike.signals)
    belongs = isinstance(stray.value, str) and (stray.value in schema.choices or parameter in stray.passed_as)
    support: Signals = (Signal.VALUE_BELONGS,) * belongs
    unnamed = lexicon.PLACEHOLDERS.issuperset(word for word in words(stray.name) if not word.isdigit())
    if not unnamed and lexicon.opposed(alike.extra, alike.lacking):
        return None
    lacks_kind = alike.score and not alike.extra and alike.lacking == stems(parameter)[-1:]
    if lacks_kind and _is_a(alike.lacking[0], stray.value):
        return ParameterMatch(share(Signal.WORD_IN_CONTEXT), (*alike.matched[1:], Signal.WORD_IN_CONTEXT))
    # A word added to the parameter's own name, or a role, was written to say that this is not that parameter.
    qualifies = alike.extra and (alike.score or not lexicon.OPPOSITES.keys().isdisjoint(alike.extra))
    if stray.key and names_parameter(stray.key, parameter) and (unnamed or not qualifies):
        signals = (Signal.KEY_NAMES_PARAMETER, *support)
        return ParameterMatch(max(alike.score, share(*signals)), signals, by_name=False)
    if unnamed and not alike.score:
        signals = (Signal.PLACEHOLDER, *support)
        return ParameterMatch(share(*signals), signals, by_name=False) if required or belongs else None
    if alike.score and not (alike.extra and alike.lacking):
        return ParameterMatch(alike.score + (1 - alike.score) * share(*support), alike.signals + support)
    if stray.name in lexicon.REMARKS:
        return None
    described = all(word in schema.description_stems for word in alike.extra)
    signals = (Signal.ONLY_ONE_LEFT, *support, *(Signal.DESCRIBED_ALIKE,) * described)
    return ParameterMatch(share(*signals) + alike.score / 2, signals, by_name=False) if required or belongs else None


def _is_a(kind: str, value: Json) -> bool:
    """Whether JSON Schema has a format of this name, and the value is in it: `start="2031-05-04"` is a `start_date`."""
    formats = _FORMATS[kind].format_validator if kind in _FORMATS and isinstance(value, str) else None
    return formats is not None and formats.is_valid(value)
