"""Counts each condition's values among the calls that succeeded, and among those that failed."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from refraction.gate.harm import effects, seems_harmless
from refraction.history import PastCall
from refraction.history.results import Returned
from refraction.model.calls import Step
from refraction.model.lexicon import verb_of
from refraction.model.names import MAX_NAME
from refraction.model.values import Json, strings
from refraction.offline.logs.judged_replies import JudgedReply
from refraction.offline.proposals import facts
from refraction.offline.proposals.conditions import AFTER, KNOWN, Condition
from refraction.offline.proposals.lookups import Lookups
from refraction.offline.replay import Replay, with_values
from refraction.offline.running.jobs import Tally

WORKED, FAILED, FAILED_AGAIN = "worked", "failed", "failed again"
"""Keyed by the tool, the error if there is one, the condition and its value. A retry is no new evidence."""
UPDATES, ENVELOPES, OPTIONAL = "updates", "envelopes", "optional"
TRUE, FALSE = "true", "false"

_WORD = re.compile(r"(?<![\w@#-])[^\W\d_]+(?:[-'][^\W\d_]+)*(?![\w@])")
_MAX_WORDS = 12
_MAX_EARLIER = 50


def observe(replay: Replay, tally: Tally) -> None:
    if not any(turn.returned for turn in replay.turns):
        return
    lookups, done, errors = Lookups(), set[str](), set[tuple[str, str]]()
    for turn in replay.turns:
        made, earlier, ran = [*_made(replay, turn)], list[Step](), set(done)
        for step, outcome, is_stopped in made:
            if outcome and not outcome.is_amiss:
                _count(tally, WORKED, step.name, "", _facts(replay, step, earlier, ran, lookups))
            elif outcome and not (is_stopped or outcome.is_refusal):
                error = step.name, _kind_of_error(outcome, step.arguments)
                table = FAILED_AGAIN if error in errors else FAILED
                _count(tally, table, *error, _facts(replay, step, earlier, ran, lookups))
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


def _made(replay: Replay, turn: JudgedReply) -> Iterator[tuple[Step, Returned | None, bool]]:
    """Each call of a known tool, its result, and whether it is caught already, so that its failure needs no rule."""
    written, edited = turn.result.parsed, {edit.step for edit in turn.result.edits if edit.kind != "parse"}
    for call in sorted(turn.result.calls, key=lambda call: call.step):
        if call.step < len(written):
            step = call if call.runnable else written[call.step]
            if step.name in replay.catalog and len(step.name) <= MAX_NAME and step.name.isprintable():
                step = with_values(step, turn.memory)
                yield step, turn.returned.get(call.step), not call.runnable or call.step in edited


def _facts(replay: Replay, step: Step, earlier: list[Step], ran: set[str], lookups: Lookups) -> Iterator[facts.Fact]:
    tool = replay.catalog[step.name]
    declared = {name: step.arguments[name] for name in tool.input.properties if name in step.arguments}
    arguments = facts.named(declared)
    yield from facts.of_arguments(arguments)
    yield from ((Condition("", AFTER, other=first), True) for first in sorted(ran) if first != step.name)
    if not seems_harmless(tool, replay.policy):
        for sources, record in lookups.about(step.model_copy(update={"arguments": arguments}), earlier):
            yield from facts.of_record(json.dumps(sources), record, arguments)


def _count(tally: Tally, table: str, tool: str, error: str, found: Iterator[facts.Fact]) -> None:
    """Only what speaks for a condition is counted, so one that a full table has left out is never proposed."""
    for condition, value in found:
        if isinstance(value, str):
            tally.count(table, tool, error, *condition, value)
        elif value == (table == WORKED) or condition.form in (KNOWN, AFTER):
            tally.count(table, tool, error, *condition, TRUE if value else FALSE)


def _kind_of_error(outcome: Returned, arguments: dict[str, Json]) -> str:
    """Its first words, without ids and without what it repeats of the call."""
    own = {word for _, text in strings(arguments) for word in _WORD.findall(text[:200].casefold())}
    words = (word for word in _WORD.findall(outcome.text[:400].casefold()) if word not in own)
    return " ".join(islice(words, _MAX_WORDS))
