"""The way in: any input to steps."""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.messages.dispatch import is_message
from refraction.messages.events import Event, Item, Reasoning, Text, ToolCall
from refraction.messages.fields import field_at, fields_of, text_at
from refraction.messages.provider import derived_id, short_id
from refraction.messages.replies import read_reply
from refraction.model.policy import DEFAULT_POLICY, Limits
from refraction.model.references import bare
from refraction.model.values import Path
from refraction.parser.drafts import Draft, IsQuoted, Reading
from refraction.parser.faults import Fault, Note, limit_exceeded, unreadable
from refraction.parser.origin import Held, Place, snapshot_of
from refraction.parser.parsed import Parsed
from refraction.parser.plans.marks import may_refer
from refraction.parser.structured.entries import block_split_calls, repeated_writes
from refraction.parser.structured.leftovers import hold_for_lost_calls
from refraction.parser.structured.names import settle_name
from refraction.parser.structured.objects import read_object, says_only_a_call, stub_of
from refraction.parser.structured.reply import SortedReply, max_parts
from refraction.parser.values.plain import size_of
from refraction.parser.well_formed import read_plain_calls, read_usual_calls

_ENTRY = attrgetter("entry")
_OF_SETTING = (Signal.AFTER_PROSE, Signal.AMID_PROSE, Signal.MAY_NOT_BE_MEANT)
_AMID_BLOCKS = Note(Signal.AMID_PROSE, "the call stands in a message whose other blocks may only be showing it")
_BESIDE_HOSTED = Note(Signal.AFTER_PROSE, "the message's text may only be showing what one of its tools returned")


def parse(
    source: Any, catalog: Catalog, limits: Limits, has_references: bool = True, is_quoted: IsQuoted | None = None
) -> Parsed:
    """The calls in a text, a list, a message or a response. What cannot be read is an issue, never an exception."""
    parsed = read_plain_calls(source, catalog, limits) or _parse(source, catalog, limits, has_references, is_quoted)
    if catalog.index.acts_on_repeats and (repeats := repeated_writes(parsed.steps, catalog)):
        unread = {issue.step for issue in parsed.issues}
        parsed.notes = sorted((*parsed.notes, *(one for one in repeats if one[0] not in unread)), key=itemgetter(0))
    return parsed


def _parse(source: Any, catalog: Catalog, limits: Limits, has_references: bool, is_quoted: IsQuoted | None) -> Parsed:
    if type(source) is str and not is_quoted and source.lstrip().startswith("["):
        from refraction.parser.listed_calls import read_listed_calls  # late, since most inputs are no text

        if parsed := read_listed_calls(source, catalog, limits):
            return parsed
    if isinstance(source, Iterator):
        source = [*islice(source, max_parts(limits) + 1)]
    is_text = source is None or isinstance(source, str | bytes | bytearray)
    events = [] if is_text else read_reply(source, max_parts(limits))
    if parsed := read_usual_calls(source, events, catalog, limits):
        return parsed
    reading = Reading(catalog, limits, has_references=has_references, is_quoted=is_quoted)
    snapshot = snapshot_of(source)
    try:
        drafts = _read_raw_text(source, reading) if is_text else _read_events(source, events, reading)
        parsed = reading.finish(drafts, snapshot)
        if any(map(_ENTRY, drafts)) or (drafts[1:] and may_refer(parsed.steps)):
            from refraction.parser.plans.linking import linked  # late, since few inputs are plans

            return linked(parsed, drafts, reading)
        return parsed
    except Fault as fault:
        return _refused(source, fault, catalog, snapshot)


def _refused(source: Any, fault: Fault, catalog: Catalog, snapshot: bytes | Held | str) -> Parsed:
    """An input that is refused whole. A provider's calls stay, unread, since each must be answered."""
    reading = Reading(catalog, DEFAULT_POLICY.limits)
    calls = (event for event in read_reply(source, max_parts(reading.limits)) if type(event) is ToolCall)
    stubs = [stub_of(call, reading) for call in calls]
    stubs = [stub.block(fault) for stub in stubs if stub.id or stub.place.provider.checks_history]
    reading = Reading(catalog, DEFAULT_POLICY.limits.model_copy(update={"steps": len(stubs)}))
    reading.faults.append(fault)
    return reading.finish(stubs, snapshot)


def _read_raw_text(source: str | bytes | bytearray | None, reading: Reading) -> list[Draft]:
    if source is None:
        return []
    try:
        text = source if isinstance(source, str) else source.decode()
    except UnicodeDecodeError:
        raise unreadable("the input is bytes that are not UTF-8") from None
    _admit([text], reading)
    return _read_all([Item(text, ())], reading)


def _read_events(source: Any, events: list[Event], reading: Reading) -> list[Draft]:
    reply = SortedReply(events, reading)
    if (
        not (reply.faults or reply.has_results)
        and _may_be_plan(source, reply)
        and (drafts := _read_as_plan(source, reading))
    ):
        return drafts
    if reply.entries:  # beside real calls, a message's text only explains them
        given = (entry.arguments if type(entry) is ToolCall else entry.node for entry in reply.entries)
        _admit([text for text in given if isinstance(text, str)], reading)
    else:
        _admit([text.text for text in reply.texts], reading)
    drafts = _read_all(reply.entries or reply.texts, reading)
    if drafts and not reply.entries:
        drafts = _in_whole_message(drafts, reply, reading)
    if not drafts and not reply.has_opaque_calls and not any(text.text.strip() for text in reply.texts):
        _admit([thought.text for thought in reply.reasoning], reading)
        drafts = _read_all(reply.reasoning, reading)
    if len(drafts) > 1:
        block_split_calls(drafts)
    if not reply.faults and sum(len(text.text) for text in reply.texts) <= reading.limits.input_bytes:
        hold_for_lost_calls(reply, drafts, reading)
    reply.report(has_calls=bool(drafts))
    return drafts


def _in_whole_message(drafts: list[Draft], reply: SortedReply, reading: Reading) -> list[Draft]:
    """The calls of a message's texts, judged by the blocks around them, one of which may open a fence or a sentence."""
    from refraction.parser.text.reply import read_content  # late, since its patterns are slow to compile

    notes = [_BESIDE_HOSTED] if reply.has_opaque_calls else []
    reading.has_prose |= reply.has_opaque_calls
    if len(texts := [text.text for text in reply.texts if text.text.strip()]) > 1:
        whole = Reading(reading.lookup.catalog, reading.limits, is_quoted=reading.is_quoted)
        whole.is_in_message = True
        found = read_content("\n".join(texts), whole)
        if whole.quotation and not found:
            reading.quotation = whole.quotation
            return []
        reading.has_prose |= whole.has_prose
        notes += {note: None for draft in found for note in draft.notes if note.signal in _OF_SETTING}
        if whole.has_prose and len(found) != len(drafts):
            notes.append(_AMID_BLOCKS)
    for draft in drafts:
        draft.notes += notes
    return drafts


def _may_be_plan(source: Any, reply: SortedReply) -> bool:
    if not reply.entries and not reply.texts:
        return not reply.has_opaque_calls
    if not reply.texts and all(map(_is_only_a_call, reply.entries)):
        return False
    # A step may have an `output` or a `content` too, but no speaker.
    is_spoken = any(is_message(fields_of(field_at(source, text.at.message))) for text in reply.texts)
    return not is_spoken and all(_may_be_step(entry, source) for entry in reply.entries)


def _is_only_a_call(entry: ToolCall | Item) -> bool:
    return not entry.path[1:] and type(entry.node) is dict and says_only_a_call(entry.node)


def _may_be_step(entry: ToolCall | Item, source: Any) -> bool:
    """Unlike a line, one of a message's calls, or a call that only a provider writes so."""
    is_parallel = isinstance(entry, ToolCall) and entry.is_parallel
    if is_parallel and (not isinstance(entry.node, dict) or is_message(fields_of(field_at(source, entry.path[:-2])))):
        return False
    if isinstance(entry, ToolCall) and entry.form.provider != "plain":
        return len(entry.form.name) == 1 and "type" not in fields_of(entry.node)
    return not isinstance(entry.node, str) or (len(entry.path) > 1 and all(type(key) is int for key in entry.path[-2:]))


def _read_as_plan(source: Any, reading: Reading) -> list[Draft]:
    from refraction.parser.plans.objects import read_plan  # late, since few inputs are plans

    return read_plan(source, reading)


def _admit(texts: list[str], reading: Reading) -> None:
    limit = reading.limits.input_bytes
    if sum(map(len, texts)) > limit or sum(map(size_of, texts)) > limit:
        raise limit_exceeded("input_bytes", limit)
    reading.texts = texts


def _read_all(events: Sequence[ToolCall | Item | Text | Reasoning], reading: Reading) -> list[Draft]:
    drafts: list[Draft] = []
    for event in events:
        if isinstance(event, ToolCall):
            found = read_object(event, reading)
        elif isinstance(event, Item):
            found = _read_line(event.node, event.path, reading) if isinstance(event.node, str) else [_no_call(event)]
        else:
            found = _read_said(event, reading)
        for draft in found:
            settle_name(draft, reading)
        reading.labels.update(bare(draft.label) for draft in found if draft.label)
        drafts += found
        reading.check_count(len(drafts))
    return drafts


def _no_call(item: Item) -> Draft:
    keys = ", ".join(key for key in list(fields_of(item.node))[:8] if isinstance(key, str))
    fault = unreadable(f"a value of type {type(item.node).__name__} that names no tool is not a call")
    draft = Draft(id=text_at(item.node, "id") or None, place=Place(item.path))
    return draft.block(fault, keys and f"an object with the keys {keys}")


def _read_line(text: str, path: Path, reading: Reading) -> list[Draft]:
    """The calls of an item of a list, or with no path those of a whole text."""
    # Imported here because compiling its patterns would be most of the package's import time.
    from refraction.parser.text.reply import read_line, read_text

    drafts = read_line(text, reading) if path else read_text(text, reading)
    for draft in drafts:
        draft.place = draft.place._replace(path=path)
    return drafts


def _read_said(event: Text | Reasoning, reading: Reading) -> list[Draft]:
    """The calls that a message has in its text or its reasoning. Each gets an id, to become one of its calls."""
    from refraction.parser.text.reply import read_aside, read_content  # late, as above

    text, at = event
    reading.is_in_message = True
    drafts = read_content(text, reading) if isinstance(event, Text) else read_aside(text, reading)
    seed = short_id(f"{at.path}{text}") if drafts else ""
    for number, draft in enumerate(drafts):
        draft.place = draft.place._replace(path=at.path, host=at.provider, message=at.message)
        draft.id = draft.id or derived_id(seed, str(number))
        draft.note(Signal.OTHER_NOTATION, "the call was written in the message's text")
    return drafts
