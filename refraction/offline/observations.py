"""Counts each condition's values among a log's successful calls and among its failed ones, for `proposals.py`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from refraction.catalog import Tool
from refraction.gate.harm import effects, seems_harmless
from refraction.history import PastCall
from refraction.history.calls import Returned
from refraction.model.calls import Step
from refraction.model.lexicon import verb_of
from refraction.model.names import MAX_NAME, ToolNames, stems
from refraction.model.rules import Record
from refraction.model.values import Json, strings
from refraction.offline.conditions import (
    AFTER,
    KNOWN,
    Condition,
    Observation,
    RecordSource,
    named_values,
    observe_arguments,
    observe_record,
)
from refraction.offline.jobs import Tally
from refraction.offline.replay import JudgedReply, Replay, with_values
from refraction.rules.records import Known, Reading, find

WORKED, FAILED, FAILED_AGAIN = "worked", "failed", "failed again"
"""Keyed by the tool, the error if there is one, the condition and its value. A retry is no new evidence."""
UPDATES, ENVELOPES, OPTIONAL = "updates", "envelopes", "optional"
TRUE, FALSE = "true", "false"

_ERROR_WORD = re.compile(r"(?<![\w@#-])[^\W\d_]+(?:[-'][^\W\d_]+)*(?![\w@])")
_MAX_WORDS = 12
_MAX_EARLIER = 50
_MAX_RECORDS = 6
"""For one call."""
RecordWithSources: TypeAlias = tuple[tuple[RecordSource, ...], dict[str, Json]]


def observe(replay: Replay, tally: Tally) -> None:
    """Count the conditions that held for each successful call of a trace, and for each failed one."""
    if not any(turn.returned for turn in replay.turns):
        return
    lookups, done, errors = Lookups(), set[str](), set[tuple[str, str]]()
    for turn in replay.turns:
        made, earlier, ran = [*_known_calls(replay, turn)], list[Step](), set(done)
        for step, outcome, is_stopped in made:
            if outcome and not outcome.looks_failed:
                _count(tally, WORKED, step.name, "", _observations(replay, step, earlier, ran, lookups))
            elif outcome and not (is_stopped or outcome.is_refusal):
                error = step.name, _kind_of_error(outcome, step.arguments)
                table = FAILED_AGAIN if error in errors else FAILED
                _count(tally, table, *error, _observations(replay, step, earlier, ran, lookups))
                errors.add(error)
            earlier = [*earlier[-_MAX_EARLIER:], step]
            ran.add(step.name)
        for step, outcome, _ in made:
            call, tool = PastCall(step.name, step.arguments, returned=outcome), replay.catalog[step.name]
            done.update([step.name] if call.succeeded else ())
            reads = seems_harmless(tool, replay.policy)
            may_only_read = reads or not (effects(tool, replay.policy) or verb_of(tool.name))  # as `order_status`
            for lookup, key, updates in () if reads else lookups.note_write(call, may_only_read=may_only_read):
                tally.count(UPDATES if updates else ENVELOPES, lookup, key, step.name)
            if may_only_read:
                lookups.note_read(call, tool)
            for name in step.arguments.keys() & tool.input.properties.keys() - set(tool.input.required):
                tally.count(OPTIONAL, step.name, name)


def _known_calls(replay: Replay, turn: JudgedReply) -> Iterator[tuple[Step, Returned | None, bool]]:
    """Yield each call of a known tool, its result, and whether the checks already catch it and it needs no rule."""
    written, edited = turn.result.parsed, {edit.step for edit in turn.result.edits if edit.kind != "parse"}
    for call in sorted(turn.result.calls, key=lambda call: call.step):
        if call.step < len(written):
            step = call if call.runnable else written[call.step]
            if step.name in replay.catalog and len(step.name) <= MAX_NAME and step.name.isprintable():
                step = with_values(step, turn.memory)
                yield step, turn.returned.get(call.step), not call.runnable or call.step in edited


def _observations(
    replay: Replay, step: Step, earlier: list[Step], ran: set[str], lookups: "Lookups"
) -> Iterator[Observation]:
    tool = replay.catalog[step.name]
    declared = {name: step.arguments[name] for name in tool.input.properties if name in step.arguments}
    arguments = named_values(declared)
    yield from observe_arguments(arguments)
    yield from ((Condition("", AFTER, other=first), True) for first in sorted(ran) if first != step.name)
    if not seems_harmless(tool, replay.policy):
        for sources, record in lookups.about(step.model_copy(update={"arguments": arguments}), earlier):
            yield from observe_record(json.dumps(sources), record, arguments)


def _count(tally: Tally, table: str, tool: str, error: str, found: Iterator[Observation]) -> None:
    """Count what speaks for each condition. Nothing else is, so one that a full table left out is never proposed."""
    for condition, value in found:
        if isinstance(value, str):
            tally.count(table, tool, error, *condition, value)
        elif value == (table == WORKED) or condition.form in (KNOWN, AFTER):
            tally.count(table, tool, error, *condition, TRUE if value else FALSE)


def _kind_of_error(outcome: Returned, arguments: dict[str, Json]) -> str:
    """Name an error by its first words, without ids and without what it repeats of the call."""
    own = {word for _, text in strings(arguments) for word in _ERROR_WORD.findall(text[:200].casefold())}
    words = (word for word in _ERROR_WORD.findall(outcome.text[:400].casefold()) if word not in own)
    return " ".join(islice(words, _MAX_WORDS))


# The records that a trace has looked up, and which of them a call is about


@dataclass
class _LookedUp:
    looked_up: dict[str, Json]
    calls: list[PastCall] = field(default_factory=list)
    writers: set[str] = field(default_factory=set)


class Lookups:
    """The records that a trace has looked up.

    Any tool that may only read, takes one key and returns an object is taken for a look-up.
    """

    def __init__(self) -> None:
        self._entities: dict[str, dict[tuple[str, str], _LookedUp]] = {}
        """By the key's value, and then by the look-up and the key's name."""

    def note_read(self, call: PastCall, tool: Tool) -> None:
        keys = (
            [*named_values(call.args)]
            if len(call.args) == 1
            else [name for name in call.args if name in tool.input.required]
        )
        if len(keys) == 1 and call.succeeded and isinstance(call.result, dict) and _is_key(value := call.args[keys[0]]):
            self._entities.setdefault(str(value), {})[call.tool, keys[0]] = _LookedUp(call.result, [call])

    def note_write(self, call: PastCall, *, may_only_read: bool) -> Iterator[tuple[str, str, bool]]:
        """Apply a write to its records. Yields each look-up and key, and whether the tool belongs in `updated_by`."""
        for name, value in call.args.items():
            for (lookup, key), entity in self._entities.get(str(value), {}).items() if _is_key(value) else ():
                if key == name and lookup != call.tool:
                    updates = _updates(call, key, entity.looked_up, may_only_read=may_only_read)
                    if updates and not (call.returned and call.returned.looks_failed):  # here each error is a refusal
                        entity.calls.append(call)
                        entity.writers.add(call.tool)
                    yield from [(lookup, key, updates)] if call.succeeded else ()

    def about(self, step: Step, earlier: Sequence[Step]) -> list[RecordWithSources]:
        """The records that a call's arguments name, and those that these name. `earlier` are calls of its reply."""
        direct = [*self._named_by(step.arguments, step.name, earlier)][:_MAX_RECORDS]
        found: list[RecordWithSources] = [((source,), record) for source, record in direct]
        lookups = {source.lookup for source, _ in direct}
        for first, record in direct:
            further = self._named_by(record, step.name, earlier)
            found += (((first, source), value) for source, value in further if source.lookup not in lookups)
        return found[:_MAX_RECORDS]

    def _named_by(
        self, values: dict[str, Json], tool: str, earlier: Sequence[Step]
    ) -> Iterator[tuple[RecordSource, dict[str, Json]]]:
        for name, value in named_values(values, len(values)).items():
            for (lookup, key), entity in self._entities.get(str(value), {}).items() if _is_key(value) else ():
                is_key = len(str(value)) >= 4 or set(stems(key)) <= set(stems(name))  # short ones are equal by chance
                if is_key and not any(step.name == tool and step.arguments.get(key) == value for step in earlier):
                    record = Record(lookup=lookup, key=key, updated_by=ToolNames(entity.writers))
                    if isinstance(state := find(record, value, reversed(entity.calls), Reading()), Known):
                        yield RecordSource(lookup, key, name), entity.looked_up | state.value


def _is_key(value: Json) -> bool:
    return type(value) in (str, int)


def _updates(call: PastCall, key: str, record: dict[str, Json], *, may_only_read: bool) -> bool:
    """Whether a call's result updates the record. The `status` of `{"status": "ok"}` is only the call's."""
    result = call.result if call.succeeded and isinstance(call.result, dict) else {}
    shared = len(result.keys() & record.keys())
    return 2 * shared >= len(record) or (not may_only_read and (key in result or not shared))
