"""What a parameter reads of a result that it cannot take whole."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from refraction.catalog.media import keys_for, output_suits
from refraction.catalog.schema import Schema
from refraction.catalog.shape import CONTAINERS
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.names import fold
from refraction.model.references import Reference, show_reference, whole_reference
from refraction.model.values import Path, strings, with_value
from refraction.parser.drafts import Draft
from refraction.parser.faults import excerpt
from refraction.parser.parsed import PlanEntry, Spelling
from refraction.parser.plans.marks import is_ours
from refraction.parser.plans.references import StepIndex


class _Feed(NamedTuple):
    keys: Path
    is_declared: bool = True
    """If not, the key is only the parameter's name. The search then offers a real one for it, or asks."""


class Feeder:
    """`$label$` says exactly what it reads, where a planner's mark or a variable may only say which step is meant.

    So in a plan that is written with `$label$`, `marked` holds the references that were not. In any other it is None.
    """

    def __init__(
        self,
        steps: StepIndex,
        labels: Sequence[str],
        spellings: dict[tuple[str, Path], Spelling],
        marked: Container[str] | None,
    ) -> None:
        self._steps = steps
        self._labels = labels
        self._spellings = spellings
        self._marked = marked
        self._places = {label: place for place, label in reversed([*enumerate(labels)])}
        """The latest step so far of each label, or else the first."""

    def feed(self, place: int, draft: Draft) -> None:
        """Call it for each step in turn, once its arguments have their names."""
        tool = None if draft.fault else self._steps.tools[place]
        for path, text in strings(draft.arguments):
            if tool and (reference := whole_reference(text)):
                self._feed_one(draft, self._steps.entries[place], tool, path, text, reference)
        self._places[self._labels[place]] = place

    def _feed_one(
        self, draft: Draft, entry: PlanEntry, tool: Tool, path: Path, text: str, reference: Reference
    ) -> None:
        label, keys, *_ = reference
        place = self._places.get(label, -1)
        if not (source := self._steps.tool(place)):
            return
        is_exact = self._marked is not None and text not in self._marked and text not in entry.variables
        if is_exact and not self._steps.entries[place].is_nested:
            return
        meant = (tool.meant_parameter(str(path[0]), draft.arguments), *path[1:])
        name = next(key for key in reversed(meant) if isinstance(key, str))
        feed = _feed_of(source, keys, name, tool.input.at(meant))
        if feed is None:
            reason = f"{excerpt(text, 80)} is a list or an object, and `{excerpt(name, 60)}` takes one value"
            draft.note(Signal.TWO_READINGS, reason)
        elif feed.keys != keys:
            draft.arguments = with_value(draft.arguments, path, show_reference(label, feed.keys))
            self._spell(draft, entry, text, reference, feed)

    def _spell(self, draft: Draft, entry: PlanEntry, text: str, reference: Reference, feed: _Feed) -> None:
        """A planner's marks may leave the key out, and so stay as they are. Python would pass the whole object."""
        label, key = reference.label, str(feed.keys[-1])
        if spelling := self._spellings.get((label, reference.keys)):
            self._spellings.setdefault((label, feed.keys), spelling)
        elif written := entry.variables.get(text):
            entry.variables[show_reference(label, feed.keys)] = written + f'["{key}"]' * feed.is_declared
        shown, wanted = excerpt(text, 80), excerpt(key, 60)
        if not feed.is_declared:
            draft.note(Signal.TWO_READINGS, f"{shown} is an object, and does not say which key is for `{wanted}`")
        elif not spelling:
            draft.note(Signal.PLAIN_IN_CONTEXT, f"{shown} is an object, so its key `{wanted}` was read")
        entry.is_sound &= feed.is_declared and spelling is not None


def _feed_of(source: Tool, keys: Path, name: str, schema: Schema) -> _Feed | None:
    """`keys` are those that were written. It is None if they give an object or a list, and no key can mend that."""
    if not keys and (own := keys_for(source, name, schema)):
        return _Feed(own)
    if not _is_too_much(source, keys, name, schema):
        return _Feed(keys)
    alike = [field.keys for field in source.shape.by_key.get(fold(name), ()) if field.keys[:-1] == keys]
    named: Path = alike[0] if len(alike) == 1 else (*keys, name)
    if "array" in (source.shape.types_at(keys) or ()) or not is_ours(show_reference("step", named)):
        return None
    given = source.shape.types_at(named)
    if given is None:
        return _Feed(named, is_declared=False)
    return _Feed(named) if given and not _is_too_much(source, named, name, schema) else None


def _is_too_much(source: Tool, keys: Path, name: str, schema: Schema) -> bool:
    """Catalogs often describe one item in place of its list, so an object for a list is not."""
    given = source.shape.types_at(keys) or frozenset()
    is_container = not given.isdisjoint(CONTAINERS) and given <= CONTAINERS | {"null"}
    return is_container and schema.types.isdisjoint(CONTAINERS) and not output_suits(source, keys, name, schema)
