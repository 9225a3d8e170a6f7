"""The records that a trace has looked up, and which of them a call is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from refraction.catalog import Tool
from refraction.history import PastCall
from refraction.model.calls import Step
from refraction.model.names import ToolNames, stems
from refraction.model.rules import Record
from refraction.model.values import Json
from refraction.offline.proposals.conditions import Source
from refraction.offline.proposals.facts import named
from refraction.rules.records import Known, Reading, find

_MAX_RECORDS = 6
"""For one call."""

About: TypeAlias = tuple[tuple[Source, ...], dict[str, Json]]


@dataclass
class _Thing:
    looked_up: dict[str, Json]
    calls: list[PastCall] = field(default_factory=list)
    writers: set[str] = field(default_factory=set)


class Lookups:
    """Any tool that may only read, takes one key and returns an object is taken for a look-up."""

    def __init__(self) -> None:
        self._things: dict[str, dict[tuple[str, str], _Thing]] = {}
        """By the key's value, and then by the look-up and the key's name."""

    def note_read(self, call: PastCall, tool: Tool) -> None:
        keys = (
            [*named(call.args)] if len(call.args) == 1 else [name for name in call.args if name in tool.input.required]
        )
        if len(keys) == 1 and call.succeeded and isinstance(call.result, dict) and _is_key(value := call.args[keys[0]]):
            self._things.setdefault(str(value), {})[call.tool, keys[0]] = _Thing(call.result, [call])

    def note_write(self, call: PastCall, *, may_only_read: bool) -> Iterator[tuple[str, str, bool]]:
        """Yields each look-up and key that it is about, and whether its result can stand in `updated_by`."""
        for name, value in call.args.items():
            for (lookup, key), thing in self._things.get(str(value), {}).items() if _is_key(value) else ():
                if key == name and lookup != call.tool:
                    updates = _updates(call, key, thing.looked_up, may_only_read=may_only_read)
                    if updates and not (call.returned and call.returned.is_amiss):  # here each error is a refusal
                        thing.calls.append(call)
                        thing.writers.add(call.tool)
                    yield from [(lookup, key, updates)] if call.succeeded else ()

    def about(self, step: Step, earlier: Sequence[Step]) -> list[About]:
        """The records that its arguments name, and those that these name in turn. `earlier` are of its reply."""
        direct = [*self._named_by(step.arguments, step.name, earlier)][:_MAX_RECORDS]
        found: list[About] = [((source,), record) for source, record in direct]
        lookups = {source.lookup for source, _ in direct}
        for first, record in direct:
            further = self._named_by(record, step.name, earlier)
            found += (((first, source), value) for source, value in further if source.lookup not in lookups)
        return found[:_MAX_RECORDS]

    def _named_by(
        self, values: dict[str, Json], tool: str, earlier: Sequence[Step]
    ) -> Iterator[tuple[Source, dict[str, Json]]]:
        for name, value in named(values, len(values)).items():
            for (lookup, key), thing in self._things.get(str(value), {}).items() if _is_key(value) else ():
                is_key = len(str(value)) >= 4 or set(stems(key)) <= set(stems(name))  # short ones are equal by chance
                if is_key and not any(step.name == tool and step.arguments.get(key) == value for step in earlier):
                    record = Record(lookup=lookup, key=key, updated_by=ToolNames(thing.writers))
                    if isinstance(state := find(record, value, reversed(thing.calls), Reading()), Known):
                        yield Source(lookup, key, name), thing.looked_up | state.value


def _is_key(value: Json) -> bool:
    return type(value) in (str, int)


def _updates(call: PastCall, key: str, record: dict[str, Json], *, may_only_read: bool) -> bool:
    """The `status` of `{"status": "ok"}` is the call's, and must not be taken for the record's."""
    result = call.result if call.succeeded and isinstance(call.result, dict) else {}
    shared = len(result.keys() & record.keys())
    return 2 * shared >= len(record) or (not may_only_read and (key in result or not shared))
