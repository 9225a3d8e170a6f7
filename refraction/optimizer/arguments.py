"""Which parameter each argument is for, and with what value."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.checker.flow import UNKNOWN_VALUE
from refraction.checker.suspect_values import suspect_value_issues
from refraction.checker.validation import is_default
from refraction.gate.signals import Signal, Signals, is_certain, is_doubtful, reason_of, share
from refraction.model import lexicon
from refraction.model.issues import any_error
from refraction.model.names import stems, words
from refraction.model.values import Json, canonical, type_name
from refraction.optimizer.keys import names_parameter
from refraction.optimizer.likeness import in_context, likeness
from refraction.optimizer.moves import Drop, Pass
from refraction.optimizer.task import UNREPAIRED, Option, cost_of, weigh
from refraction.optimizer.values import Mend, as_unset, cleared, mend
from refraction.optimizer.workspace import Workspace

_BEST = 4
_NEAR = 10
_FORMATS = {name: Schema({"format": name}) for name in ("date", "time", "email", "uuid")}


def propose_arguments(space: Workspace, index: int, faulty: Container[str | int]) -> dict[str, list[Option]]:
    """Add a decision for each argument in doubt. Returns the options that fill each parameter.

    `faulty` are the arguments in which the check found an error. It has not seen those of an unknown tool.
    """
    variants, known = space.variants(index), space.flow.tools[index]
    fillers: dict[str, list[Option]] = {}
    arguments = space.flow.steps[index].arguments
    signatures = [tool.signature(arguments) for tool, _ in variants if tool]
    checked = known.parameters if known and not known.has_joint_rules else ()
    for name in arguments:
        if name not in faulty and name in checked:
            continue
        if name not in faulty and not space.policy.tools and _is_sound(space, index, name, signatures):
            continue
        options = []
        for tool, needs in variants:
            for option in _options(space, index, name, tool) if tool else [Option(0, name)]:
                option.needs = needs
                options.append(option)
        if not any(option.move for option in options):
            continue
        options.sort(key=cost_of)
        for option in space.decide(("argument", index, name), [*options, Option(UNREPAIRED)]):
            if isinstance(move := option.move, Pass) and move.parameter != name:
                fillers.setdefault(move.parameter, []).append(option)
                space.meant.setdefault((index, name), (move.parameter, move.schema))
            elif isinstance(move, Drop):
                space.droppable.add((index, name))
    return fillers


def _is_sound(space: Workspace, index: int, name: str, signatures: list[Schema]) -> bool:
    value = space.value(index, name)
    for signature in signatures:
        schema = signature.properties.get(name)
        if schema is None or not schema.accepts(value):
            return False
        found = suspect_value_issues(space.flow, index, name, value, schema, required=name in signature.required)
        if found and any_error(found):
            return False
    return True


def _mended(space: Workspace, index: int, name: str, value: Json, schema: Schema, *, required: bool) -> Mend:
    """Mend a value for a parameter. What cannot be mended is left as a hole, to be asked for."""
    if holes := space.unfounded.get((index, name)):
        return Mend(value, holes=tuple(holes))
    mended = Mend(value) if is_default(schema, value) else mend(value, schema, space.flow.deferred)
    found = (
        ()
        if mended.hopeless
        else suspect_value_issues(space.flow, index, name, mended.value, schema, required=required)
    )
    if not found:
        return mended
    mended = cleared(mended, found, schema)
    if mended.holes:
        return mended
    again = mend(mended.value, schema, space.flow.deferred)  # a renamed key now has a schema of its own
    return again._replace(signals=mended.signals + again.signals, reason=f"{mended.reason}; {again.reason}".strip("; "))


def _options(space: Workspace, index: int, name: str, tool: Tool) -> Iterator[Option]:
    arguments = space.flow.steps[index].arguments
    signature, value = tool.signature(arguments), arguments[name]
    if name in space.policy.for_tool(tool.name).withheld_parameters:
        yield _drop(space, index, name, (Signal.VALUE_LOST,), "the host supplies this parameter")
    elif schema := signature.properties.get(name) or signature.extras:
        yield from _value_options(space, index, name, schema, required=name in signature.required)
        if name not in signature.properties and not arguments.keys() >= set(signature.required):
            yield from _renamings(space, index, name, tool)
    else:
        yield from _renamings(space, index, name, tool)
        given = filter(arguments.__contains__, signature.properties)
        twin = next((other for other in given if likeness(name, other).same_words), None)
        if value is None:
            yield _drop(space, index, name, as_unset(value, name), f"{tool.name} has no such parameter, and it is null")
        elif twin and canonical(arguments[twin]) == canonical(value):
            yield _drop(space, index, name, (Signal.SAYS_NOTHING,), f"it repeats {twin}")
        else:
            signal = Signal.POLICY_DROPS if space.policy.drop_unknown and not twin else Signal.VALUE_LOST
            yield _drop(space, index, name, (signal,), f"{tool.name} has no such parameter")


def _value_options(space: Workspace, index: int, name: str, schema: Schema, *, required: bool) -> Iterator[Option]:
    value = space.value(index, name)
    mended = _mended(space, index, name, value, schema, required=required)
    if not mended.reason and not mended.holes:
        yield Option(0, name)
        return
    if not required and (mended.holes or is_doubtful(mended.signals)) and (unset := as_unset(value, name, schema)):
        yield _drop(space, index, name, unset, "the parameter is optional, and this is a blank")
        if not space.refused:
            return
    move = Pass(index, mended.signals or (Signal.ASKED,), "", name, name, schema, mended)
    yield Option(_mend_cost(space, mended), (name, canonical(mended.value)), move=move)
    if space.refused and Signal.MAY_BE_MEANT_SO in mended.signals:
        # Whoever refuses the cut is asked for the value, and may give it as it was written.
        asked = Mend(value, holes=((),))
        move = Pass(index, (Signal.ASKED,), "", name, name, schema, asked)
        yield Option(_mend_cost(space, mended) + _mend_cost(space, asked), (name, "ask"), move=move)


def _renamings(space: Workspace, index: int, name: str, tool: Tool) -> list[Option]:
    """Return the options that pass an argument to a parameter that has no value."""
    arguments, overrides = space.flow.steps[index].arguments, space.policy.for_tool(tool.name)
    signature, value = tool.signature(arguments), space.value(index, name)
    free = [one for one in signature.properties if one not in arguments and one not in overrides.withheld_parameters]
    uses = [use for use in space.flow.uses[index] if use.path == (name,) and use.whole]
    keys = [key for key in uses[0].reference.keys if isinstance(key, str)] if uses else []
    stray = Stray(name, value, keys[-1] if keys else "", _passed_as(space, index, value))
    alias = overrides.parameter_aliases.get(name)
    same = [alias] if alias in free else [other for other in free if likeness(name, other).score == 1]

    options = []
    for parameter in same or free:
        schema, required = signature.properties[parameter], parameter in signature.required
        if value is None and not required and not schema.accepts(None):
            continue
        aliased = ParameterMatch(share(Signal.ALIAS), (Signal.ALIAS,)) if parameter == alias else None
        match = aliased or match_parameter(stray, parameter, schema, tool, required)
        if match is None or not space.may_offer(match.signals, tool):
            continue
        mended = _mended(space, index, parameter, value, schema, required=required)
        sure_of_name = match.by_name and not is_doubtful(match.signals)
        if not (sure_of_name or not mended.holes if match.by_name else _fits_unaided(value, mended, schema)):
            continue
        signals = match.signals + mended.signals + (Signal.SAME_WORDS,) * (len(same) > 1)
        move = Pass(index, signals, reason_of(match.signals), name, parameter, schema, mended, match.by_name)
        slot = (("argument", index, parameter),)
        cost = weigh(space.costs.parameter, match.score) + _mend_cost(space, mended)
        options.append(Option(cost, parameter, gives=slot, claims=slot, move=move))
    if len(options) < 2:
        return options
    # An argument with evidence for one parameter is not for another that merely lacks a value.
    options = [one for one in options if not is_doubtful(one.move.signals)] or options
    options = [one for one in options if one.move.by_name or Signal.VALUE_BELONGS in one.move.signals] or options
    return sorted(options, key=cost_of)[:_BEST]


def _passed_as(space: Workspace, index: int, value: Json) -> set[str]:
    """Return the names under which nearby calls pass this text. A short one, such as "en", recurs by chance."""
    steps = space.flow.steps[max(0, index - _NEAR) : index] if isinstance(value, str) and len(value) > 3 else ()
    return {name for step in steps for name, other in step.arguments.items() if other == value}


def _fits_unaided(value: Json, mended: Mend, schema: Schema) -> bool:
    """Whether a value fits a parameter nearly as it stands.

    That anything can become a text or a list is no evidence.
    """
    if (formats := schema.format_validator) and isinstance(value, str) and "$" not in value and value != UNKNOWN_VALUE:
        return formats.is_valid(value) and not mended.reason and not mended.holes
    if isinstance(value, bool) and "boolean" not in schema.types:
        return False
    if isinstance(value, list | dict) and schema.types and type_name(value) not in schema.types:
        return False
    is_retyped = is_certain(mended.signals) and isinstance(value, str) and mended.value != [value]
    return not mended.holes and (is_retyped or not mended.reason)


def _mend_cost(space: Workspace, mended: Mend) -> int:
    changed = weigh(space.costs.value, min(map(share, mended.signals))) if mended.reason else 0
    return changed + space.costs.ask * len(mended.holes)


def _drop(space: Workspace, index: int, name: str, signals: Signals, reason: str) -> Option:
    cost = weigh(space.costs.drop, share(*signals))
    return Option(cost, ("drop",), gives=(("dropped", index, name),), move=Drop(index, signals, reason, name))


class Stray(NamedTuple):
    """An argument whose name the tool does not declare."""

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
    """Return the evidence that a stray argument was meant for a parameter, or None if there is none."""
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
