"""The parser's entry point. `parse` finds out what kind of input it has, and passes each part to its reader."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.messages.dispatch import is_message
from refraction.messages.events import Ending, Event, Extra, Form, Item, Reasoning, Stop, Text, ToolCall
from refraction.messages.fields import field_at, fields_of, text_at
from refraction.messages.parts import NAME_KEYS, USUAL_ARGUMENT_KEYS
from refraction.messages.provider import derived_id, short_id
from refraction.messages.replies import USUAL_FORM, read_reply
from refraction.model.calls import Step, new_step
from refraction.model.lazy import lazy_pattern
from refraction.model.policy import DEFAULT_POLICY, Limits
from refraction.model.references import bare
from refraction.model.values import Path
from refraction.parser.arguments import EMPTY_ARGUMENTS
from refraction.parser.call_objects import (
    SortedReply,
    block_split_calls,
    fragments,
    max_parts,
    read_object,
    repeated_writes,
    says_only_a_call,
    stub_of,
)
from refraction.parser.drafts import Draft, IsQuoted, ParseState
from refraction.parser.faults import Fault, Note, ambiguous, excerpt, limit_exceeded, unreadable
from refraction.parser.literals import Copier, read_values, size_of
from refraction.parser.parsed import CallPlace, Parsed, SourceMap, UnpicklableInput, snapshot_of
from refraction.parser.plans.marks import may_refer
from refraction.parser.syntaxes import NAME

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
    if isinstance(source, Iterator):
        source = [*islice(source, max_parts(limits) + 1)]
    is_text = source is None or isinstance(source, str | bytes | bytearray)
    events = [] if is_text else read_reply(source, max_parts(limits))
    if parsed := read_usual_calls(source, events, catalog, limits):
        return parsed
    state = ParseState(catalog, limits, has_references=has_references, is_quoted=is_quoted)
    snapshot = snapshot_of(source)
    try:
        drafts = _read_raw_text(source, state) if is_text else _read_events(source, events, state)
        parsed = state.finish(drafts, snapshot)
        if any(map(_ENTRY, drafts)) or (drafts[1:] and may_refer(parsed.steps)):
            from refraction.parser.plans.linking import linked  # late, since few inputs are plans

            return linked(parsed, drafts, state)
        return parsed
    except Fault as fault:
        return _refused(source, fault, catalog, snapshot)


def _refused(source: Any, fault: Fault, catalog: Catalog, snapshot: bytes | UnpicklableInput | str) -> Parsed:
    """Return the result for an input that is refused whole. A provider's calls stay, since each must be answered."""
    state = ParseState(catalog, DEFAULT_POLICY.limits)
    calls = (event for event in read_reply(source, max_parts(state.limits)) if type(event) is ToolCall)
    stubs = [stub_of(call, state) for call in calls]
    stubs = [stub.block(fault) for stub in stubs if stub.id or stub.place.provider.checks_history]
    state = ParseState(catalog, DEFAULT_POLICY.limits.model_copy(update={"steps": len(stubs)}))
    state.faults.append(fault)
    return state.finish(stubs, snapshot)


def _read_raw_text(source: str | bytes | bytearray | None, state: ParseState) -> list[Draft]:
    if source is None:
        return []
    try:
        text = source if isinstance(source, str) else source.decode()
    except UnicodeDecodeError:
        raise unreadable("the input is bytes that are not UTF-8") from None
    _admit([text], state)
    return _read_all([Item(text, ())], state)


def _read_events(source: Any, events: list[Event], state: ParseState) -> list[Draft]:
    reply = SortedReply(events, state)
    if (
        not (reply.faults or reply.has_results)
        and _may_be_plan(source, reply)
        and (drafts := _read_as_plan(source, state))
    ):
        return drafts
    if reply.entries:  # beside real calls, a message's text only explains them
        given = (entry.arguments if type(entry) is ToolCall else entry.node for entry in reply.entries)
        _admit([text for text in given if isinstance(text, str)], state)
    else:
        _admit([text.text for text in reply.texts], state)
    drafts = _read_all(reply.entries or reply.texts, state)
    if drafts and not reply.entries:
        drafts = _in_whole_message(drafts, reply, state)
    if not drafts and not reply.has_opaque_calls and not any(text.text.strip() for text in reply.texts):
        _admit([thought.text for thought in reply.reasoning], state)
        drafts = _read_all(reply.reasoning, state)
    if len(drafts) > 1:
        block_split_calls(drafts)
    if not reply.faults and sum(len(text.text) for text in reply.texts) <= state.limits.input_bytes:
        hold_for_lost_calls(reply, drafts, state)
    reply.report(has_calls=bool(drafts))
    return drafts


def _in_whole_message(drafts: list[Draft], reply: SortedReply, state: ParseState) -> list[Draft]:
    """The calls of a message's texts, judged by the blocks around them, one of which may open a fence or a sentence."""
    from refraction.parser.text.reply import read_content  # late, since its patterns are slow to compile

    notes = [_BESIDE_HOSTED] if reply.has_opaque_calls else []
    state.has_prose |= reply.has_opaque_calls
    if len(texts := [text.text for text in reply.texts if text.text.strip()]) > 1:
        whole = ParseState(state.lookup.catalog, state.limits, is_quoted=state.is_quoted)
        whole.is_in_message = True
        found = read_content("\n".join(texts), whole)
        if whole.quotation and not found:
            state.quotation = whole.quotation
            return []
        state.has_prose |= whole.has_prose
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
    """Whether an entry may be a plan's step. A line, a message's call and a call in a provider's form are none."""
    is_parallel = isinstance(entry, ToolCall) and entry.is_parallel
    if is_parallel and (not isinstance(entry.node, dict) or is_message(fields_of(field_at(source, entry.path[:-2])))):
        return False
    if isinstance(entry, ToolCall) and entry.form.provider != "plain":
        return len(entry.form.name) == 1 and "type" not in fields_of(entry.node)
    return not isinstance(entry.node, str) or (len(entry.path) > 1 and all(type(key) is int for key in entry.path[-2:]))


def _read_as_plan(source: Any, state: ParseState) -> list[Draft]:
    from refraction.parser.plans.objects import read_plan  # late, since few inputs are plans

    return read_plan(source, state)


def _admit(texts: list[str], state: ParseState) -> None:
    limit = state.limits.input_bytes
    if sum(map(len, texts)) > limit or sum(map(size_of, texts)) > limit:
        raise limit_exceeded("input_bytes", limit)
    state.texts = texts


def _read_all(events: Sequence[ToolCall | Item | Text | Reasoning], state: ParseState) -> list[Draft]:
    drafts: list[Draft] = []
    for event in events:
        if isinstance(event, ToolCall):
            found = read_object(event, state)
        elif isinstance(event, Item):
            found = _read_line(event.node, event.path, state) if isinstance(event.node, str) else [_no_call(event)]
        else:
            found = _read_said(event, state)
        for draft in found:
            settle_name(draft, state)
        state.labels.update(bare(draft.label) for draft in found if draft.label)
        drafts += found
        state.check_count(len(drafts))
    return drafts


def _no_call(item: Item) -> Draft:
    keys = ", ".join(key for key in list(fields_of(item.node))[:8] if isinstance(key, str))
    fault = unreadable(f"a value of type {type(item.node).__name__} that names no tool is not a call")
    draft = Draft(id=text_at(item.node, "id") or None, place=CallPlace(item.path))
    return draft.block(fault, keys and f"an object with the keys {keys}")


def _read_line(text: str, path: Path, state: ParseState) -> list[Draft]:
    """The calls of an item of a list, or with no path those of a whole text."""
    # Imported here because compiling its patterns would be most of the package's import time.
    from refraction.parser.text.reply import read_line, read_text

    drafts = read_line(text, state) if path else read_text(text, state)
    for draft in drafts:
        draft.place = draft.place._replace(path=path)
    return drafts


def _read_said(event: Text | Reasoning, state: ParseState) -> list[Draft]:
    """The calls that a message has in its text or its reasoning. Each gets an id, to become one of its calls."""
    from refraction.parser.text.reply import read_aside, read_content  # late, as above

    text, at = event
    state.is_in_message = True
    drafts = read_content(text, state) if isinstance(event, Text) else read_aside(text, state)
    seed = short_id(f"{at.path}{text}") if drafts else ""
    for number, draft in enumerate(drafts):
        draft.place = draft.place._replace(path=at.path, host=at.provider, message=at.message)
        draft.id = draft.id or derived_id(seed, str(number))
        draft.note(Signal.OTHER_NOTATION, "the call was written in the message's text")
    return drafts


# The fast path for well-formed call objects. It gives what the general path would, or None.


_PLAIN_KEYS = frozenset({"name", "arguments", "label", "id", "status", "step"})
_BESIDE_ARGUMENTS = frozenset({"type", "id", "call_id", "status", "index"})
_PARALLEL_CALL = ToolCall(None, USUAL_FORM, (), None, None, None, is_parallel=True)
_ALONE = (CallPlace((), Form()),)


def read_plain_calls(source: Any, catalog: Catalog, limits: Limits) -> Parsed | None:
    """Read a `{name, arguments, label}` dict, or a list of them. Return None for any other input."""
    if type(items := [source] if type(source) is dict else source) is not list:
        return None
    copier = Copier(limits)
    copies: list[Any] = []
    if not (steps := _plain_steps(items, catalog, copier, copies)):
        return None
    # Flat arguments have been copied exactly, which is all that a snapshot would do.
    snapshot = snapshot_of(source) if not copier.is_flat else copies if items is source else copies[0]
    return Parsed(steps, (), (), SourceMap(snapshot, None if items is source else _ALONE))


def read_usual_calls(source: Any, events: list[Event], catalog: Catalog, limits: Limits) -> Parsed | None:
    """Read a reply that is only sound calls in the usual form, or one such call in another provider's."""
    calls, places, room = [], [], limits.input_bytes
    for event in events:
        if type(event) is Stop and event.ending in (Ending.FINISHED, Ending.CALLING):
            continue
        if type(event) is not ToolCall:
            return None
        if event.form is USUAL_FORM:
            if not event.id or type(event.arguments) is not str:
                return None
        elif not _is_lone_and_plain(event, events):
            return None
        if type(arguments := event.arguments) is str:
            room -= len(arguments) * (1 if arguments.isascii() else 4)
            if room < 0 or not arguments.startswith("{"):
                return None
            try:
                (arguments, *others), notes = read_values(arguments, limits.depth)
            except Fault:
                return None
            if notes or others:
                return None
        calls.append({"name": event.name, "arguments": arguments, "id": event.id})
        places.append(CallPlace(event.path, event.form))
    if not calls or not (steps := _plain_steps(calls, catalog, Copier(limits), [])):
        return None
    origin = SourceMap(snapshot_of(source), tuple(places), catalog.index.declared_namespaces)
    return Parsed(steps, [], [], origin, are_parallel=True)


def _is_lone_and_plain(call: ToolCall, events: list[Event]) -> bool:
    """Whether it is a message's only call, and has nothing but its name, its arguments and its ids."""
    form, node = call.form, call.node
    if (
        call[6:] != _PARALLEL_CALL[6:]
        or not call.path
        or call.id == ""
        or sum(type(one) is ToolCall for one in events) > 1
    ):
        return False
    holder = field_at(node, form.name[:-1])
    if type(node) is not dict or type(holder) is not dict or "label" in node or form.arguments[:-1] != form.name[:-1]:
        return False
    return form.arguments[-1] in USUAL_ARGUMENT_KEYS and holder.keys() - _BESIDE_ARGUMENTS == {
        "name",
        form.arguments[-1],
    }


def _plain_steps(calls: list[Any], catalog: Catalog, copier: Copier, copies: list[Any]) -> list[Step] | None:
    """Make steps of `{name, arguments, label}` dicts. A copy of each dict is added to `copies`."""
    if len(calls) > copier.limits.steps:
        return None
    copy, tools, steps, call_id = copier.copy_object, catalog.index.by_exact_name, [], None
    for call in calls:
        if type(call) is not dict or not _PLAIN_KEYS.issuperset(call):
            return None
        name, arguments, label, call_id = call.get("name"), call.get("arguments"), call.get("label"), call.get("id")
        if not (
            type(name) is str
            and type(arguments) is dict
            and 0 < len(name) < 1000
            and name.isascii()
            and (name in tools or not may_hold_more(name))
            and "tool_uses" not in arguments
            and (label is None or (type(label) is str and label.isascii()))
            and (call_id is None or (type(call_id) is str and call_id.isascii()))
        ):
            return None
        try:
            arguments = copy(arguments)
        except Fault:
            return None
        steps.append(new_step({"name": name, "arguments": arguments, "label": label, "id": call_id}))
        copies.append({**call, "arguments": arguments})
    return None if len(steps) > 1 and (may_refer(steps) or (call_id and fragments(steps))) else steps


# A name field that holds more than a name, as a server's failing parser or a stream's chunks leave it


_FIRST_NAME = lazy_pattern(rf"(?:\s|<[^<>]{{1,40}}>|\[[A-Z_]{{4,20}}\]|to=)*+{NAME}")
_EMPTY = lazy_pattern(r"<\|(?:channel|constrain)\|>\s?\w*+|<[^<>=]{1,40}>|\[/?[A-Z_]{4,20}\]|\bjson\b")
_ARGUMENT_SYNTAX = lazy_pattern(r"""[<{=:"]|\w\(|\A[(\[]|\s--?\w""")


def may_hold_more(name: str) -> bool:
    """Whether a name field may hold more than a name. It is a quick test for calls that are otherwise plain."""
    return not re.fullmatch(NAME, name) or _period(name) < len(name)


def _period(name: str) -> int:
    return (name + name).find(name, 1)


def settle_name(draft: Draft, state: ParseState) -> None:
    """Take the arguments out of a name, or block the call, since cutting them off would run it with none."""
    name = draft.name
    if not draft.has_name_field or draft.fault or name in state.lookup.catalog:
        return
    if (once := name[: _period(name)]) in state.lookup.catalog:
        draft.name = once
        draft.note(Signal.PLAIN_IN_CONTEXT, "the name was repeated, as each chunk of a stream may repeat it")
    elif _holds_arguments(name) and not state.lookup.is_name(name) and not _has_tools_marks(name, state):
        _read_arguments(draft, state)
    else:
        return
    draft.place = draft.place._replace(as_written=False)


def _has_tools_marks(name: str, state: ParseState) -> bool:
    """Whether the brackets belong to a tool's name.

    `Get_Reveiws(Tips)` is a slip for the tool `Get_Reviews(Tips)`, whose own name has the brackets.
    """
    tool = state.lookup.near(name)
    return tool is not None and _ARGUMENT_SYNTAX.findall(name) == _ARGUMENT_SYNTAX.findall(tool.name)


def _holds_arguments(name: str) -> bool:
    rest = name[first.end() :] if (first := _FIRST_NAME.match(name)) else ""
    return bool(_ARGUMENT_SYNTAX.search(rest) and re.search(r"\w", _EMPTY.sub("", rest)))


def _read_arguments(draft: Draft, state: ParseState) -> None:
    from refraction.parser.text.reply import lone_call  # late, since its patterns are slow to compile

    written = draft.name
    inner = None if draft.arguments else lone_call(written, state)
    if inner is None:
        draft.block(ambiguous("the name field holds arguments too: send the tool's name alone"), written)
        return
    draft.name, draft.arguments = inner.name, inner.arguments
    draft.notes = [*(note for note in draft.notes if note != EMPTY_ARGUMENTS), *inner.notes]
    draft.note(Signal.PLAIN_IN_CONTEXT, "the arguments were taken out of the name field")


# Calls in the parts of a message that no provider's form explains


_LOST = "the reply holds a call to {} outside its tool calls, so none was run: send them all as tool calls"


def hold_for_lost_calls(reply: SortedReply, drafts: list[Draft], state: ParseState) -> None:
    """Reject the reply if it holds a call besides those that were read."""
    texts = [text.text for text in reply.texts]
    unknown = [node for extra in reply.extras if extra.is_block or not drafts for node in _places(extra)]
    has_native = any(draft.place.form for draft in drafts)
    if not unknown and not (has_native and texts):
        return
    from refraction.parser.text.reply import read_content, tagged_calls  # late, since its patterns are slow to compile
    from refraction.parser.unknown_forms import ObjectSearch

    search = ObjectSearch(state)
    lost = [*islice((draft for node in unknown for draft in search.calls(node)), state.limits.steps)]
    if has_native:
        lost += (draft for text in texts for draft in tagged_calls(text, state))
    elif not drafts and not reply.has_opaque_calls and not any(map(str.strip, texts)):
        lost += (draft for text in search.texts if not text.isidentifier() for draft in read_content(text, state))
    if name := _first_unread(lost, drafts, state):
        state.faults.append(unreadable(_LOST.format(excerpt(name, 80))))


def _places(extra: Extra) -> list[object]:
    """Return the values to search for calls. A message may itself be the call, or hold it under any key."""
    if extra.is_block or any(key in extra.node for key in NAME_KEYS):
        return [extra.node]
    return [{key: value} for key, value in extra.node.items()]


def _first_unread(lost: list[Draft], read: list[Draft], state: ParseState) -> str | None:
    """Return the name of the first lost call that is no copy of one that was read. A copy may be broken."""
    copier, near = Copier(state.limits), state.lookup.near
    known = {(near(key[0]) or key[0], key[1]) for draft in read if lost and (key := draft.identity(copier))}
    called = {near(draft.name) for draft in read if lost}
    broken = {near(draft.name) for draft in read if draft.fault}
    for draft in lost:
        key, tool = draft.identity(copier), near(draft.name)
        is_copy = (tool or key[0], key[1]) in known or tool in broken if key else tool in called or (read and not tool)
        if not is_copy:
            return draft.name or "a tool"
    return None
