"""Reading the calls that come as dicts or SDK objects, from the events that `messages` gives."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.messages.dispatch import read_call
from refraction.messages.events import (
    Ending,
    Event,
    Extra,
    Flaw,
    Form,
    Item,
    OpaqueCall,
    Reasoning,
    Stop,
    Text,
    ToolCall,
    ToolResult,
)
from refraction.messages.fields import Fields, field_at, fields_of
from refraction.messages.parts import ARGUMENT_KEYS, ID_KEYS, USUAL_ARGUMENT_KEYS
from refraction.messages.provider import derived_id
from refraction.messages.providers import PROVIDERS
from refraction.model.calls import Step
from refraction.model.lexicon import REMARKS
from refraction.model.names import fold, words
from refraction.model.policy import Limits
from refraction.model.values import canonical, grouped
from refraction.parser.arguments import read_arguments
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, ambiguous, limit_exceeded, truncated, unreadable
from refraction.parser.literals import read_values
from refraction.parser.parsed import CallPlace

_PARTS_PER_STEP = 50
"""Messages and blocks count against the limit on steps too, at this rate."""
_COMPARISONS_PER_STEP = 200
"""So does the search for each result's call, which is long only if very many calls are waiting."""


def max_parts(limits: Limits) -> int:
    return _PARTS_PER_STEP * limits.steps


class SortedReply:
    """A reply's events, sorted into calls, texts and the rest. Raises `Fault` if the reply is past a limit."""

    def __init__(self, events: Iterable[Event], state: ParseState) -> None:
        self._reading = state
        self.entries: list[ToolCall | Item] = []
        """The calls, and whatever stands among them."""
        self.texts: list[Text] = []
        self.reasoning: list[Reasoning] = []
        self.extras: list[Extra] = []
        self.has_opaque_calls = False
        """Whether it has calls that are not ours to judge, or that have run."""
        self.has_results = False
        self.faults: list[Fault] = []
        """Those of the whole reply, whether it has calls or not."""
        self._stops: dict[Ending, str] = {}
        self._has_unknown_role = False
        self._comparisons = _COMPARISONS_PER_STEP * state.limits.steps
        for event in events:
            self._add(event)

    def _add(self, event: Event) -> None:
        if type(event) is ToolCall and event.may_be_hosted and event.name not in self._reading.lookup.catalog:
            self.has_opaque_calls = True
        elif isinstance(event, ToolCall | Item):
            self.entries.append(event)
        elif type(event) is Text:
            self.texts.append(event)
        elif type(event) is Reasoning:
            self.reasoning.append(event)
        elif type(event) is Extra:
            self.extras.append(event)
        elif type(event) is OpaqueCall:
            self.has_opaque_calls = True
        elif type(event) is ToolResult:
            self._add_result(event)
        elif type(event) is Stop:
            self._add_stop(event)
        elif type(event) is Flaw:
            self._add_flaw(event)

    def _add_result(self, result: ToolResult) -> None:
        """Note a result. The call that it answers has run already, and is not read again."""
        self.has_opaque_calls = self.has_results = True
        for place, call in enumerate(self.entries):
            self._comparisons -= 1
            if self._comparisons < 0:
                raise limit_exceeded("steps", self._reading.limits.steps)
            if type(call) is ToolCall and result.answers(call.id, call.name):
                del self.entries[place]
                return

    def _add_stop(self, stop: Stop) -> None:
        self._stops[stop.ending] = stop.reason
        if stop.ending is Ending.OUT_OF_ROOM:
            self.faults.append(truncated(f"the reply was cut off: its stop reason is `{stop.reason}`"))
        elif stop.ending is Ending.MALFORMED:
            self.faults.append(unreadable(f"the provider could not read the call: `{stop.reason}`"))

    def _add_flaw(self, flaw: Flaw) -> None:
        if flaw is Flaw.TOO_DEEP:
            raise unreadable("the input is nested too deeply to be a list of calls or a response")
        if flaw is Flaw.TOO_LONG:
            raise limit_exceeded("steps", self._reading.limits.steps)
        if flaw is Flaw.CHUNK:
            self.faults.append(truncated("this is one chunk of a stream; pass the whole response"))
        elif flaw is Flaw.UNKNOWN_ROLE:
            self._has_unknown_role = True
        else:
            self.faults.append(ambiguous("several alternative choices hold calls; pass the one to run"))

    def report(self, *, has_calls: bool) -> None:
        """Hand the faults of the whole reply on to the reading."""
        faults, stops = self._reading.faults, self._stops
        faults += self.faults
        if has_calls and (reason := stops.get(Ending.INTERRUPTED) or stops.get(Ending.REFUSED)):
            faults.append(truncated(f"the reply was interrupted: its stop reason is `{reason}`"))
        if has_calls and self._has_unknown_role:
            faults.append(ambiguous("a message has a role that no provider has, so it may be a result and no reply"))
        if Ending.CALLING in stops and not (has_calls or self.has_opaque_calls or faults):
            faults.append(unreadable(f"the reply holds no call, though its stop reason is `{stops[Ending.CALLING]}`"))


# One call object


_OTHER_KEYS = ("label", "type", "index", "status", "step", "error", "meta", "_meta", "namespace")
ENVELOPE_KEYS = frozenset((*ID_KEYS, *_OTHER_KEYS))
_CALL_KEYS = frozenset({"name", "arguments", "args", "parameters", "id", "label", "type"})
NARROWING = frozenset({"filter", "filters", "where", "condition", "only", "except", "exclude", "limit", "dry"})
_PARALLEL = frozenset({"multi_tool_use.parallel", "multi_tool_use_parallel", "multi_tool_use", "parallel"})


def says_only_a_call(node: Fields) -> bool:
    given = node.get("arguments") if "arguments" in node else node.get("args") or node.get("parameters")
    return "name" in node and node.keys() <= _CALL_KEYS and type(given) is not list


def is_ordinary(node: Any) -> bool:
    """Whether it is a call that needs no plan around it to be understood."""
    given = call.arguments if (call := read_call(node)) else []
    return isinstance(given, dict | None) or (isinstance(given, str) and ("{" in given[:20] or not given.strip()))


def is_definition(fields: Fields) -> bool:
    """Whether the object that holds a tool's name describes the tool instead of calling it."""
    if "input_schema" in fields or "inputSchema" in fields:
        return True
    return "description" in fields and "properties" in fields_of(fields.get("parameters"))


def holder_of(node: Any, form: Form) -> Fields:
    return fields_of(field_at(node, form.name[:-1]))


def read_object(call: ToolCall, state: ParseState) -> list[Draft]:
    """The call that an object holds, or the several that it packs."""
    draft = _read_call(call, state)
    draft.place = CallPlace(call.path, call.form, as_written=not draft.notes)
    draft.is_parallel = call.is_parallel
    uses = draft.arguments.get("tool_uses")
    if draft.name.removeprefix("functions.") not in _PARALLEL or draft.name in state.lookup.catalog or not uses:
        return [draft]
    if not isinstance(uses, list) or len(draft.arguments) > 1:
        return [draft.block(unreadable("a parallel call holds something other than a list of calls"))]
    state.check_count(len(uses))
    return [_unpacked(use, number, draft, state) for number, use in enumerate(uses, 1)]


def stub_of(call: ToolCall, state: ParseState) -> Draft:
    """Return a draft with only the call's name and id."""
    draft = Draft(_as_text(call.name) or "", id=_as_text(call.id), place=CallPlace(call.path, call.form))
    return _qualified(draft, call, state)


def _unpacked(use: Any, number: int, pack: Draft, state: ParseState) -> Draft:
    call = read_call(use)
    draft = _read_call(call, state) if call else Draft().block(unreadable("a packed call names no tool"))
    draft.id = pack.id and derived_id(pack.id, f"_{number}")
    draft.notes += [*pack.notes, Note(Signal.OTHER_NOTATION, f"the call was unpacked from `{pack.name}`")]
    draft.place = pack.place._replace(as_written=False, pack_id=pack.id or "")
    return draft.block(pack.fault, pack.raw)


def _read_call(call: ToolCall, state: ParseState) -> Draft:
    return _qualified(_read_bare_call(call, state), call, state)


def _qualified(draft: Draft, call: ToolCall, state: ParseState) -> Draft:
    if draft.name and call.namespace:
        draft.name = state.lookup.qualified(call.namespace, draft.name)
    return draft


def _read_bare_call(call: ToolCall, state: ParseState) -> Draft:
    form, label = call.form, fields_of(call.node).get("label")
    draft = Draft(_as_text(call.name) or "", label=_as_text(label), id=_as_text(call.id), has_name_field=True)
    raw = call.arguments if isinstance(call.arguments, str) else ""
    if not draft.name:
        return draft.block(unreadable("the call names no tool"), raw)
    holder = field_at(call.node, form.name[:-1])
    if is_definition(fields_of(holder)):
        return draft.block(unreadable("this is a tool's definition, not a call to it"))
    if call.is_unfinished:
        return draft.block(truncated("the provider marks the call as unfinished"), raw)
    read_arguments(draft, call.arguments, state)
    if call.taken_from:
        draft.note(Signal.OTHER_NOTATION, f"the call was taken from `{call.taken_from}`")
    provider = PROVIDERS[form.provider]
    usual_keys = (*USUAL_ARGUMENT_KEYS, provider.argument_key)
    if form.name[-1] not in ("name", "tool_name", provider.name_key) or form.arguments[-1] not in usual_keys:
        draft.note(Signal.OTHER_NOTATION, f"`{form.name[-1]}` and `{form.arguments[-1]}` were read as a call")
    if isinstance(holder, dict) and len(holder) > 1 and not draft.fault and provider.takes_stray_keys:
        _read_stray_keys(draft, holder, form, state)
    for text in call.raw_arguments:
        try:
            read_values(text, state.limits.depth)
        except Fault as fault:
            draft.block(fault, text)
    return draft


def _read_stray_keys(draft: Draft, holder: Mapping[Any, Any], form: Form, state: ParseState) -> None:
    """Read the arguments that stand beside the name, so that they are not lost."""
    flat = form.arguments[-1] not in holder
    others = [key for key in holder if key not in (form.name[-1], form.arguments[-1])]
    if not flat and ENVELOPE_KEYS.issuperset(others):
        return
    tool = state.lookup.near(draft.name)
    taken = tool.input.properties if tool else {}
    if any(key in ARGUMENT_KEYS and key not in taken and holder[key] for key in others):
        draft.block(ambiguous("the call has two sets of arguments"))
        return
    if flat:
        stray = {key: holder[key] for key in others if key in taken or key not in ENVELOPE_KEYS}
    else:
        unused = (key for key in others if key not in ENVELOPE_KEYS and key not in draft.arguments)
        stray = {key: holder[key] for key in unused if key in taken or _may_narrow(key, holder[key], tool)}
    if stray:
        draft.arguments = {**draft.arguments, **stray}
        clear = stray.keys() <= taken.keys() and ENVELOPE_KEYS.isdisjoint(stray) and REMARKS.isdisjoint(stray)
        signal = Signal.PLAIN_IN_CONTEXT if clear else Signal.TWO_READINGS
        draft.note(signal, "keys beside the tool's name were read as arguments")


def _may_narrow(key: Any, value: Any, tool: Tool | None) -> bool:
    """Whether a key that is no parameter could still limit what the call does. Any other is the host's own."""
    if not isinstance(key, str) or key in REMARKS or value is None:
        return False
    return not NARROWING.isdisjoint(words(key)) or bool(tool and fold(key) in map(fold, tool.input.properties))


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)
    return str(value) if type(value) is int and value.bit_length() < 200 else None


# Calls that a badly joined stream has split or repeated


def block_split_calls(drafts: list[Draft]) -> None:
    for first, second in pairwise(drafts):
        is_nameless = not second.name and second.place.form is not None and second.place.pack_id is None
        if is_nameless and first.place.form and (not first.arguments or not second.id or second.id == first.id):
            first.block(ambiguous("the next entry names no tool, and may hold the rest of this call's arguments"))
    for part, other in fragments(drafts).items():
        drafts[part].block(ambiguous(f"it has the id of call {other + 1}, and may be only a part of that call"))


def fragments(calls: Sequence[Step | Draft]) -> dict[int, int]:
    """Find the pieces of a call that a stream split, and pair each with the entry that has the same id and name."""
    found: dict[int, int] = {}
    for numbers in grouped(((call.id, call.name), number) for number, call in enumerate(calls) if call.id).values():
        whole = max(numbers, key=lambda number: len(calls[number].arguments))
        entries = calls[whole].arguments.items()
        found |= {number: whole for number in numbers if calls[number].arguments.items() < entries}
        keys = calls[whole].arguments.keys()
        for number in numbers:
            if calls[number].arguments and keys.isdisjoint(calls[number].arguments):
                found |= {number: whole, whole: number}
    return found


def repeated_writes(steps: Sequence[Step], catalog: Catalog) -> list[tuple[int, Note]]:
    """A note for each exact repeat of a call whose tool declares that a repeat acts again."""
    once = (
        number for number, step in enumerate(steps) if (tool := catalog.get(step.name)) and tool.idempotent is False
    )
    copies = grouped(((steps[number].name, canonical(steps[number].arguments)), number) for number in once)
    reason = "it is call {} again, and its tool is not idempotent"
    return [
        (number, Note(Signal.MAY_NOT_BE_MEANT, reason.format(first + 1)))
        for first, *repeats in copies.values()
        for number in repeats
    ]
