"""What a conversation knows of a record."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from refraction.conversation import PastCall
from refraction.conversation.failures import may_pass
from refraction.model.calls import Step
from refraction.model.rules import Record
from refraction.model.values import Json


class Known(NamedTuple):
    value: Json
    by_lookup: bool
    """What another tool returned may be only a part of it."""


class Unknown(NamedTuple):
    awaits: str = ""
    """The tool of an earlier call of this reply, which is about to give it or to change it."""
    failure: Json = None
    """What its look-up said instead, if trying again will not help."""


def find(record: Record, key: Json, tool: str, newest: Iterable[PastCall], earlier: Sequence[Step]) -> Known | Unknown:
    """`earlier` are the calls of this reply that run before a call of `tool`."""
    tools = (record.lookup, *record.updated_by)
    coming = [step.name for step in earlier if step.name in tools and _has_key(record, key, step.arguments)]
    if tool in coming and tool in record.updated_by:  # two refunds must not both pass on one balance
        return Unknown(tool)
    failure = None
    for call in newest:
        if call.tool not in tools or not _is_about(record, key, call):
            continue
        is_lookup = call.tool == record.lookup
        if call.succeeded and (is_lookup or isinstance(call.result, dict)):
            return Known(call.result, is_lookup)
        is_settled = call.outcome and call.failed and (call.outcome.is_refusal or not may_pass(call.outcome.text))
        if not is_lookup and not is_settled:  # it has acted, or may have
            break
        if is_lookup and is_settled and failure is None and call.outcome and not call.outcome.is_refusal:
            failure = call.result
    return Unknown(coming[-1]) if coming else Unknown(failure=failure)


def _is_about(record: Record, key: Json, call: PastCall) -> bool:
    """A tool that makes the record has its key only in the result."""
    holder = call.args if record.key in call.args or not isinstance(call.result, dict) else call.result
    return _has_key(record, key, holder)


def _has_key(record: Record, key: Json, values: dict[str, Json]) -> bool:
    return record.key is None or (record.key in values and str(values[record.key]) == str(key))
