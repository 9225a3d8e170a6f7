"""Repairs a reference against the real result that it reads. Most tools declare no outputs to check it by before."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import ValueShape
from refraction.checker import Flow, Use
from refraction.gate.decision import Clearance, Fix, clear
from refraction.gate.signals import Signal, Signals, reason_of
from refraction.model.edits import Change
from refraction.model.lexicon import ENVELOPES
from refraction.model.memory import Memory, as_data, look_up, result_contents, unwrap_result
from refraction.model.names import fold, stems
from refraction.model.questions import confirm_id
from refraction.model.references import parse_keys
from refraction.model.values import EACH, Path, get_at, show_path
from refraction.optimizer.choices import collapsing
from refraction.optimizer.feeds import found_nothing
from refraction.optimizer.keys import KeyMatch, Wanted, match_keys, names_parameter
from refraction.optimizer.likeness import likeness
from refraction.optimizer.moves import Output, Read
from refraction.optimizer.task import weigh
from refraction.runtime.resolution import can_write, with_keys


class LateRepair(NamedTuple):
    keys: dict[Use, Path]
    """The new key path of each reference that is repaired."""
    cleared: Clearance


def repair_late(flow: Flow, place: int, number: int, known: Memory, answers: Mapping[str, bool]) -> LateRepair | None:
    """None if all references of the step have a value, or one of them is past repair. `number` names it in edits."""
    readings = {}
    for use in flow.uses[place]:
        result = known.get(use.reference.label)
        if ValueShape(result).types_at(use.reference.keys) is None:
            if use.source is None or not (reading := _reading(flow, use, use.source, result)):
                return None
            readings[use] = reading
    if not readings:
        return None
    reads = [
        Read(place, match.signals, "", use, Output(use.source, match.keys))
        for use, (match, _) in readings.items()
        if use.source is not None
    ]
    merged, written = collapsing(flow, reads), flow.steps[place].arguments
    keys: dict[Use, Path] = {}
    fixes, arguments = [], written
    for use, (match, rival) in readings.items():
        keys[use], signals = match.keys, (*match.signals, *[Signal.MERGES_TWO] * (use in merged))
        before, arguments = get_at(arguments, use.path), with_keys(written, keys)
        reason = f"in the real result, {show_path(match.keys) or 'the whole'}: {reason_of(signals)}"
        cost = weigh(flow.policy.costs.key, match.score)
        change = Change("set_reference", number, use.path, before, get_at(arguments, use.path), cost, reason)
        question = confirm_id(("late", flow.steps[place].name, number, use.path, use.reference), match.keys)
        fixes.append(Fix([change], signals, question, rival))
    changes = [fix.edits[0] for fix in fixes]
    return LateRepair(keys, clear(changes, fixes, {number: flow.tools[place]}, flow.policy, answers))


def _reading(flow: Flow, use: Use, source: int | str, result: Any) -> tuple[KeyMatch, int | None] | None:
    """The best other key path, and how much dearer the next one is."""
    written = use.reference.keys
    shape = max(map(ValueShape, result_contents(result) or [result]), key=lambda shape: _reach(shape, written))
    data = as_data(shape.value)
    if (isinstance(data, dict | list) and found_nothing(data)) or _is_only_absent(shape, written):
        return None
    matches = match_keys(written, shape, wanted := _wanted(flow, use, source))
    if not matches:
        return None
    best, *others = matches
    if not best.keys and isinstance(data, list):  # `result[0]`, of a bare list
        best = best._replace(keys=tuple(key for key in written if isinstance(key, int)))
    if shape.types_at(best.keys) is None or not (best.keys or isinstance(data, str | int | float | list)):
        return None
    if not can_write(use.reference.label, best.keys):
        return None
    costs = [weigh(flow.policy.costs.key, match.score) for match in matches]
    doubts = _doubts(written, best.keys, shape) + (Signal.ONLY_OUTPUT,) * _is_only_left(written, best.keys, wanted)
    best = best._replace(signals=best.signals + doubts)
    return best, costs[1] - costs[0] if others else None


def _wanted(flow: Flow, use: Use, source: int | str) -> Wanted:
    reader, producer = flow.tools[use.step], flow.tools[source] if isinstance(source, int) else None
    parameter = next(key for key in reversed(use.path) if isinstance(key, str))
    schema = reader.input.at(use.path) if reader and use.whole else ANYTHING
    if EACH in use.reference.keys and "array" in schema.types:
        schema = schema.items or ANYTHING
    mapped = [
        parse_keys(f".{one.key}")
        for one in flow.context.mappings
        if one.parameter == parameter
        and one.to_tool in (None, reader and reader.name)
        and (not producer or one.from_tool in (None, producer.name))
    ]
    return Wanted(
        parameter if use.whole else "", schema.types, mapped, stems(producer.name if producer else str(source))
    )


def _reach(shape: ValueShape, written: Path) -> int:
    """How many keys of a path lead somewhere."""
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
    """`result` may mean a tool's one declared output. The one key of a real result may be a status or a message."""
    names = tuple(key for key in keys if isinstance(key, str))
    if not names or names in wanted.mapped or names_parameter(names[-1], wanted.parameter):
        return False
    is_alike = any(isinstance(key, str) and likeness(key, name).score for key in written for name in names[-2:])
    return not is_alike and not ENVELOPES.issuperset(stems("_".join(names)))


def _doubts(written: Path, keys: Path, shape: ValueShape) -> Signals:
    """A list of several items, or of none, offers no rival reading, and yet may be what was meant."""
    last = fold(next((key for key in reversed(written) if isinstance(key, str)), ""))
    names = tuple(key for key in keys if isinstance(key, str))
    in_other_list = any(field.in_list and field.keys != names for field in shape.by_key.get(last, ()))
    indexes = [[key for key in path if isinstance(key, int)] for path in (written, keys)]
    lists = (field for field in shape.fields if "array" in field.types and field.keys != names[: len(field.keys)])
    leaves_list = len(indexes[1]) < len(indexes[0]) and (any(indexes[0]) or any(lists) or not names)
    return (Signal.TWO_READINGS,) * (in_other_list or leaves_list)
