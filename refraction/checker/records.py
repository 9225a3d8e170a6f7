"""What a conversation knows of a record."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from refraction.conversation import PastCall
from refraction.conversation.causes import will_last
from refraction.conversation.kept import KeptCall
from refraction.model.rules import Record
from refraction.model.values import Json


class Known(NamedTuple):
    value: Json
    lost: frozenset[str] | None = None
    """If a tool that changed it gave it, the fields of its last look-up that this lacks."""


class Unknown(NamedTuple):
    is_stale: bool = False
    """Whether something has changed it, or is about to."""
    awaits: str = ""
    """The tool of an earlier call of this reply, whose result is needed."""
    failure: Json = None
    """What its look-up said instead, if trying again will not help."""


def find(record: Record, key: Json, newest: Iterable[PastCall], fields: frozenset[str]) -> Known | Unknown:
    """Among `fields` are those that the rule reads of the record."""
    calls = (call for call in newest if call.tool == record.lookup or call.tool in record.updated_by)
    about = (call for call in calls if _may_be_about(record, key, call))
    for call in about:
        if call.tool == record.lookup:
            if call.succeeded or _only_sounds_amiss(call, fields):
                return Known(call.result)
            if call.returned and call.outcome != "not_run" and will_last(call.returned.error):
                return Unknown(failure=call.result)
        elif not call.failed:  # it has acted, or may have
            if not (call.succeeded and isinstance(call.result, dict) and _gives(record, key, call)):
                return Unknown(is_stale=True, awaits=call.tool if isinstance(call, KeptCall) and call.is_open else "")
            return Known(call.result, frozenset(_looked_up_fields(record, about)).difference(call.result))
    return Unknown()


def may_concern(record: Record, key: Json, arguments: dict[str, Json]) -> bool:
    """A tool that has the key under another name, or not at all, may change any record of the kind."""
    return record.key not in arguments or any(is_key(value, key) for value in arguments.values())


def is_key(value: Json, key: Json) -> bool:
    return str(value).casefold().removesuffix(".0") == str(key).casefold().removesuffix(".0")


def _only_sounds_amiss(call: PastCall, fields: frozenset[str]) -> bool:
    """A job that has failed is a record too, though the result of its look-up speaks of an error."""
    is_answer = call.returned is not None and call.outcome == "unknown" and not call.returned.is_error
    return is_answer and isinstance(call.result, dict) and not fields.isdisjoint(call.result)


def _may_be_about(record: Record, key: Json, call: PastCall) -> bool:
    if call.tool == record.lookup:
        return record.key is None or _gives(record, key, call)
    names_another = isinstance(call.result, dict) and record.key in call.result and not _gives(record, key, call)
    is_passed = any(is_key(value, key) for value in call.args.values())
    return is_passed or (may_concern(record, key, call.args) and not names_another)


def _gives(record: Record, key: Json, call: PastCall) -> bool:
    """A tool that makes the record has its key only in the result."""
    holder = call.args if record.key in call.args or not isinstance(call.result, dict) else call.result
    return record.key is None or (record.key in holder and is_key(holder[record.key], key))


def _looked_up_fields(record: Record, earlier: Iterator[PastCall]) -> Iterable[str]:
    result = next((call.result for call in earlier if call.tool == record.lookup and call.succeeded), None)
    return result if isinstance(result, dict) else ()
