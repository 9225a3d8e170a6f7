"""One call for each item of a list, where a reference such as `$var1.items[*].id$` feeds a single value."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from refraction.checker import Flow, Use
from refraction.errors import UnresolvedError
from refraction.model.memory import Memory, look_up
from refraction.model.references import show_reference
from refraction.model.values import EACH, Json, Path
from refraction.runtime.python_values import json_view
from refraction.runtime.resolution import UnfitError, with_keys

Axis: TypeAlias = tuple[int | str | None, Path]
"""A list, by its source and its key path there."""


class FanOut(NamedTuple):
    items: list[dict[str, Json]]
    """The arguments of each call, with an index in place of every `[*]` that it runs over."""
    axis: Axis | None
    """The list with which the calls' outputs line up, item for item."""


def fan_out(
    flow: Flow, place: int, keys: Mapping[Use, Path], known: Memory, axes: Mapping[Axis, Axis], limit: int
) -> FanOut | None:
    """None if the step is one call. `keys` has what each use reads, and `axes` the lists that line up with others."""
    tool, arguments = flow.tools[place], flow.steps[place].arguments
    starred = {use: path for use, path in keys.items() if EACH in path}
    if tool is None or not starred:
        return None
    spread = {}
    for use, path in starred.items():
        values, schema = _list_at(use, path, known), tool.signature(arguments).at(use.path)
        # A list of lists that does not fit as a whole may fit one at a time. A list that is only too long is refused.
        is_nested = any(isinstance(value, list) for value in values) and not schema.accepts(json_view(values))
        if not use.whole or "array" not in schema.types or is_nested:
            spread[use] = path
    if not spread:
        return None
    picks = list(islice(_picks(spread, known, axes), limit + 1))
    if len(picks) > limit:
        raise UnfitError(f"It would make more than {limit} calls, one for each item of a list. None was made.")
    is_flat = all(path.count(EACH) == 1 for path in spread.values())
    axis = _axis(*next(iter(spread.items())), axes) if is_flat else None
    return FanOut([with_keys(arguments, {**keys, **pick}) for pick in picks], axis)


def _picks(keys: dict[Use, Path], known: Memory, axes: Mapping[Axis, Axis]) -> Iterator[dict[Use, Path]]:
    """References to one list take the same item. Over two lists, pairs and all combinations are both likely."""
    starred = {use: path for use, path in keys.items() if EACH in path}
    if not starred:
        yield keys
        return
    if len({_axis(use, path, axes) for use, path in starred.items()}) > 1:
        raise UnfitError("It runs over two different lists with [*], and nothing says how their items pair up.")
    use, path = next(iter(starred.items()))
    for index in range(len(_list_at(use, path[: path.index(EACH) + 1], known))):
        yield from _picks(keys | {use: _at_item(path, index) for use, path in starred.items()}, known, axes)


def _axis(use: Use, path: Path, axes: Mapping[Axis, Axis]) -> Axis:
    axis = use.source, path[: path.index(EACH)]
    return axes.get(axis, axis)


def _at_item(path: Path, index: int) -> Path:
    place = path.index(EACH)
    return (*path[:place], index, *path[place + 1 :])


def _list_at(use: Use, path: Path, known: Memory) -> Any:
    try:
        return look_up(known[use.reference.label], path)
    except UnresolvedError as error:
        raise UnfitError(f"{show_reference(use.reference.label, path)} has no value: {error}.") from None
