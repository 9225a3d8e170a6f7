"""Which key of a result a wrong key path could mean, and which fits a parameter that has no value."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.shape import CONTAINERS, OutputField, Shape, ValueShape, types_agree
from refraction.gate.signals import Signal, Signals, is_certain, is_doubtful, share
from refraction.model import lexicon
from refraction.model.lexicon import is_identifier
from refraction.model.memory import as_data, look_up, result_contents, unwrap_result
from refraction.model.names import fold, memoized, stems
from refraction.model.references import can_write
from refraction.model.values import EACH, Path
from refraction.optimizer.likeness import Likeness, in_context, likeness, similar_names

_BEST = 3
_FEW = 6


class KeyMatch(NamedTuple):
    keys: Path
    score: float
    signals: Signals


class Wanted(NamedTuple):
    """What is known of the parameter that a reference feeds."""

    parameter: str
    types: frozenset[str] = frozenset()
    mapped: Sequence[Path] = ()
    producer: tuple[str, ...] = ()
    """The words of the name of the tool whose result is read."""


def as_written(keys: Path) -> KeyMatch:
    return KeyMatch(keys, 1, (Signal.AS_WRITTEN,))


def match_keys(written: Path, shape: Shape, wanted: Wanted) -> list[KeyMatch]:
    """Return the best few key paths that a written one may mean, best first."""
    if shape.types_at(written) is not None:
        return [as_written(written)]
    names = [key for key in written if isinstance(key, str)]
    if not shape.fields:
        signal = Signal.OTHER_NESTING if names and all(map(_is_envelope, names)) else Signal.ONLY_OUTPUT
        is_scalar = (types := shape.types_at(())) and "object" not in types
        return [KeyMatch((), share(Signal.ONLY_OUTPUT), (signal,))] if is_scalar else []
    if not names:
        return []
    fitting = [field for field in shape.fields if types_agree(field.types, wanted.types)]
    only = shape.fields[0] if len(shape.fields) == 1 else fitting[0] if len(fitting) == 1 else None
    scored = []
    for field in _worth_a_look(names, shape, wanted, only):
        if (match := _match(names, field, wanted, shape, field is only)) and match.score > 0:
            scored.append(match)
    if not scored[1:]:
        return [indexed] if scored and (indexed := _indexed(written, scored[0], shape)) else []
    scored.sort(key=attrgetter("score"), reverse=True)
    if any(match.keys[-1] == names[-1] for match in scored):
        # The key is spelt right for one place and nested right for another.
        for place, match in enumerate(scored):
            if is_certain(match.signals) and match.keys[-1] != names[-1]:
                scored[place] = match._replace(signals=(Signal.TWO_READINGS,))
    return list(filter(None, (_indexed(written, match, shape) for match in scored[:_BEST])))


def _worth_a_look(names: list[str], shape: Shape, wanted: Wanted, only: OutputField | None) -> list[OutputField]:
    """Return the fields to compare. Of a large result, only those spelt most like the key or the parameter."""
    if len(shape.fields) <= _FEW:
        return list(shape.fields)
    keys = dict.fromkeys(key for name in (*names[-2:], wanted.parameter) for key in similar_names(name, shape.by_key))
    found = [field for key in keys for field in shape.by_key[key]]
    return found + [one for one in shape.fields if (one is only or one.keys in wanted.mapped) and one not in found]


def _match(names: list[str], field: OutputField, wanted: Wanted, shape: Shape, only: bool) -> KeyMatch | None:
    """Score one field as the meaning of a key path, by its last key and then by its parents."""
    alike, written_parents, parents = _align(names, field.keys, wanted.producer)
    named = field.keys in wanted.mapped or names_parameter(field.keys[-1], wanted.parameter)
    if not (alike.score or named or only):
        return None
    signals = alike.signals
    is_part = alike.score and not alike.extra
    # A model that does not know the key often writes the parameter's own name for it.
    is_borne_out = named and (is_part or likeness(names[-1], wanted.parameter).same_words)
    if is_doubtful(signals) and (is_borne_out or (is_part and len(shape.fields) == 1)):
        signals = (Signal.KEY_NAMES_PARAMETER if named else Signal.PART_OF_ONLY_KEY,)
    elif only and _is_envelope(names[-1]):
        signals = (Signal.OTHER_NESTING,)
    nesting: list[Signal] = []
    unmatched = list(parents)
    for name in written_parents:
        if (parent := next((one for one in unmatched if likeness(name, one).is_whole), None)) is not None:
            unmatched.remove(parent)
            signals += likeness(name, parent).signals
        else:
            is_idle = _is_envelope(name) or (named and set(stems(name)) <= set(wanted.producer))
            nesting.append(Signal.OTHER_NESTING if is_idle else Signal.STRANGE_PARENT)
    nesting += [Signal.PARENT_SKIPPED] * len(unmatched)
    if unmatched and lexicon.opposed(stems(names[-1]), stems("_".join(unmatched))):
        nesting.append(Signal.STRANGE_PARENT)
    # Catalogs are loose about whether an id is a string or a number, but not about what is a list.
    mistyped = not (types_agree(field.types, wanted.types) or CONTAINERS.isdisjoint(field.types | wanted.types))
    nesting += [Signal.OTHER_TYPE] * (mistyped and not alike.same_words)
    lift = share(Signal.KEY_NAMES_PARAMETER) / 2
    score = max((1 - lift) * alike.score + lift * named, share(Signal.ONLY_OUTPUT) * only)
    return KeyMatch(field.keys, score + share(*nesting), (*signals, *nesting))


def _align(
    names: list[str], keys: tuple[str, ...], context: Sequence[str]
) -> tuple[Likeness, list[str], Sequence[str]]:
    """Match the ends of two paths in the best way, and return that with the parents that are left of each."""
    best: tuple[Likeness, list[str], Sequence[str]] = in_context(names[-1], keys[-1], context), names[:-1], keys[:-1]
    if best[0].score == 1 or len(names) == len(keys) == 1:
        return best
    others = []
    if len(names) > 1 and len(names[-1]) > 1:
        others.append((likeness("_".join(names[-2:]), keys[-1]), names[:-2], keys[:-1]))  # `user.id` for `user_id`
        if _is_envelope(names[-1]):
            others.append((likeness(names[-2], keys[-1]), names[:-2], keys[:-1]))  # `id.value` for `id`
    if len(keys) > 1:
        others.append((likeness(names[-1], "_".join(keys[-2:])), names[:-1], keys[:-2]))  # `user_id` for `user.id`
    for alike, mine, theirs in others:
        if alike.same_words and alike.score > best[0].score:
            best = alike._replace(matched=(*alike.matched, Signal.OTHER_NESTING)), mine, theirs
    return best


def _indexed(written: Path, match: KeyMatch, shape: Shape) -> KeyMatch | None:
    """Carry the written indexes over to the lists of the new path."""
    names, keys, exact = match.keys, [*match.keys], True
    if indexes := [key for key in written if isinstance(key, int)]:
        ends = range(len(names) + 1)
        lists = [end for end in ends if "array" in (shape.types_at(_firsts(names[:end], shape)) or ())]
        for end, index in reversed(list(zip(lists, indexes, strict=False))):
            keys.insert(end, index)
        exact = len(indexes) == len(lists) or not any(indexes)
    if shape.types_at(path := tuple(keys)) is None:
        return None
    doubts = (Signal.OTHER_NESTING,) * (len(keys) != len(written)) + (Signal.TWO_READINGS,) * (not exact)
    return KeyMatch(path, match.score, match.signals + doubts) if indexes or doubts else match


def _firsts(names: Path, shape: Shape) -> Path:
    """Return a path that takes the first item of each list on its way."""
    keys: Path = ()
    for name in names:
        keys += (0, name) if "array" in (shape.types_at(keys) or ()) else (name,)
    return keys


def _is_envelope(key: str) -> bool:
    return lexicon.ENVELOPES.issuperset(stems(key))


def match_real_keys(written: Path, result: Any, wanted: Wanted) -> list[KeyMatch]:
    """Match a key path against a real result, which unlike a schema may merely lack what the path rightly names."""
    shape = max(map(ValueShape, result_contents(result) or [result]), key=lambda shape: _reach(shape, written))
    data = as_data(shape.value)
    if (isinstance(data, dict | list) and found_nothing(data)) or _is_only_absent(shape, written):
        return []
    matches: list[KeyMatch] = []
    for keys, score, signals in match_keys(written, shape, wanted):
        if not keys and isinstance(data, list):  # `result[0]`, of a bare list
            keys = tuple(key for key in written if isinstance(key, int))
        is_value = bool(keys) or isinstance(data, str | int | float | list)
        if is_value and shape.types_at(keys) is not None and can_write(keys):
            doubts = _list_doubts(written, keys, shape) + (Signal.ONLY_OUTPUT,) * _is_only_left(written, keys, wanted)
            matches.append(KeyMatch(keys, score, signals + doubts))
        elif not matches:  # the next best must not pass for the best
            break
    return matches


def found_nothing(result: Any) -> bool:
    """Whether a result is empty or an error. It then lacks every key, and may still be the one that was meant."""
    data = as_data(unwrap_result(result))
    if isinstance(data, dict) and data:
        return any(str(key).lower() in ("error", "errors", "exception") and data[key] for key in data)
    return not isinstance(data, list) or not data


def _reach(shape: ValueShape, written: Path) -> int:
    """Count the keys of a path that lead somewhere."""
    return max(end for end in range(len(written)) if shape.types_at(written[:end]) is not None)


def _is_only_absent(shape: ValueShape, written: Path) -> bool:
    """Whether the path is right, and this result has nothing there. Another key would then give another thing.

    That is so with a null on the way, with no such item, and with an item that lacks what others have.
    """
    result, end = shape.value, _reach(shape, written)
    reached, key = as_data(unwrap_result(look_up(result, written[:end]))), written[end]
    if reached is None or (isinstance(reached, dict | list) and not reached):
        return True
    if isinstance(reached, list) and isinstance(key, int):
        return True
    index = max((place for place in range(end) if isinstance(written[place], int)), default=None)
    if index is None:
        return False
    items = look_up(result, (*written[:index], EACH))
    return any(ValueShape(item).types_at(written[index + 1 : end + 1]) is not None for item in items)


def _is_only_left(written: Path, keys: Path, wanted: Wanted) -> bool:
    """Whether nothing speaks for a key but that it is the only one. In a real result it may be a mere status."""
    names = tuple(key for key in keys if isinstance(key, str))
    if not names or names in wanted.mapped or names_parameter(names[-1], wanted.parameter):
        return False
    is_alike = any(isinstance(key, str) and likeness(key, name).score for key in written for name in names[-2:])
    return not is_alike and not lexicon.ENVELOPES.issuperset(stems("_".join(names)))


def _list_doubts(written: Path, keys: Path, shape: ValueShape) -> Signals:
    """Return a doubt if the path may mean a list of several items or of none, which offers no rival reading."""
    last = fold(next((key for key in reversed(written) if isinstance(key, str)), ""))
    names = tuple(key for key in keys if isinstance(key, str))
    in_other_list = any(field.in_list and field.keys != names for field in shape.by_key.get(last, ()))
    indexes = [[key for key in path if isinstance(key, int)] for path in (written, keys)]
    lists = (field for field in shape.fields if "array" in field.types and field.keys != names[: len(field.keys)])
    leaves_list = len(indexes[1]) < len(indexes[0]) and (any(indexes[0]) or any(lists) or not names)
    return (Signal.TWO_READINGS,) * (in_other_list or leaves_list)


class Need(NamedTuple):
    """A parameter that has no value."""

    tool: Tool
    name: str
    schema: Schema
    step: int
    """The place of its call. A source must come before it."""
    is_planned: bool = False
    """Whether the call is yet to be inserted, so that no other argument says anything of it."""


@memoized
def content_words(name: str) -> frozenset[str]:
    """Return the words of a name that say what it is about: no verbs and no fillers."""
    return frozenset(stems(name)) - lexicon.STOP_WORDS - lexicon.FACTS - lexicon.CHAT_PREFIXES - lexicon.VERBS


def is_specific(name: str) -> bool:
    """Whether a name says more than `id` or `value` does."""
    return not lexicon.VAGUE.issuperset(stems(name)) and len(name) > 1


def names_parameter(key: str, parameter: str) -> bool:
    """Whether a key is the parameter's name, that less a role (`origin_id`), or one half of a `name_or_id`."""
    alike = likeness(key, parameter)
    if not alike.score or alike.extra or is_doubtful(alike.matched):
        return False
    roles = lexicon.OPPOSITES.keys() >= set(alike.lacking) - {"up", "off"}
    return not alike.lacking or (is_specific(key) and (roles or "or" in alike.lacking))


def supports(need: Need, fields: tuple[OutputField, ...], producer: str) -> Iterator[tuple[Path, Signals]]:
    """Yield the fields whose name or description fits a parameter. `producer` names their tool or memory entry."""
    wanted = need.schema.types
    own = stems(need.name)
    only = (
        _only_output(fields, wanted) if lexicon.FREE_TEXT.issuperset(own) or own in (("number",), ("amount",)) else None
    )
    subject, described = content_words(producer), need.schema.description_stems - lexicon.STOP_WORDS
    for field in fields:
        signals = _name_signals(need, field, subject)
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
    """Return the one field of the wanted type. Where text is wanted, a lone field of any type will do."""
    fitting = (
        fields if len(fields) == 1 and "string" in wanted else [one for one in fields if types_agree(one.types, wanted)]
    )
    return fitting[0] if len(fitting) == 1 else None


def _name_signals(need: Need, field: OutputField, subject: frozenset[str]) -> Signals:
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
    """Compare a field's name and description with `wanted`, the words that describe the parameter."""
    key, described = stems(field.keys[-1]), field.schema.description_stems
    is_described, shared = wanted.issuperset(key), len(wanted & described)
    overlaps = shared > 1 and 2 * shared >= min(len(wanted), len(described - lexicon.STOP_WORDS))
    if not (overlaps or is_described):
        return ()
    own, name = set(key), set(stems(parameter))
    are_siblings = own & name and own - name and name - own  # number_of_days and number_of_rooms are described alike
    return () if are_siblings else (Signal.DESCRIBED_ALIKE,) * (overlaps + is_described)
