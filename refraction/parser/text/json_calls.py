"""Telling the JSON that is a call from the JSON that is only data."""

from refraction.gate.signals import Signal
from refraction.messages.dispatch import form_of, has_arguments
from refraction.messages.events import Item, ToolCall
from refraction.messages.fields import field_at
from refraction.messages.parts import ARGUMENT_KEYS, NAME_KEYS
from refraction.messages.replies import CALL_LISTS, CONTAINER_KEYS, read_reply
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json
from refraction.parser.arguments import check_slip
from refraction.parser.call_objects import SortedReply, holder_of, is_definition, max_parts, read_object
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, excerpt, unreadable
from refraction.parser.literals import LiteralReader
from refraction.parser.parsed import Wording
from refraction.parser.plans.objects import Plan, are_text_steps, plan_in, read_plan
from refraction.parser.syntaxes import CALL_OPEN, NAME
from refraction.parser.text.markup import FUNCTION, closed_early
from refraction.parser.text.pieces import Intent, TextPiece
from refraction.parser.unknown_forms import describes

OBJECT = Wording("object")

_HOLDER_KEYS = ("tool_call", "toolCall", "tool_use", "tool", "call", "action", "command")
_CALL_TAG = lazy_pattern(rf"(?!<function\.)(?:{CALL_OPEN}|{FUNCTION})(?<!<tool>)")
_NAME = lazy_pattern(NAME)
_NAME_ENTRY = lazy_pattern(rf"""\b(?:{"|".join(NAME_KEYS)})["']?\s*+:\s*+["']({NAME})""")
_ID_ENTRY = lazy_pattern(r"""\b(?:call_)?id["']\s*+:\s*+["']([\w-]++)["']""")
_ARGUMENTS_ENTRY = lazy_pattern(rf"""\b(?:{"|".join(ARGUMENT_KEYS)})["']?\s*+:""")


def read_json(reader: LiteralReader, state: ParseState, tagged: bool) -> TextPiece:
    """Read the object at the reader's position. Raises `Fault` if its end cannot be found."""
    start = reader.position
    value = reader.value()
    raw = reader.text[start : reader.position]
    plan = plan_in(value, state, may_be_answer=not tagged) if _has_parts(value) else Plan([])
    if plan.is_answer:
        return _answer(start, reader)
    if not (drafts := plan.steps or _calls_in(value, state, tagged)):
        data = Draft().block(unreadable("this object names no tool"), raw)
        is_empty_reply = any(key in value for key in CONTAINER_KEYS) and not any(value.values())
        intent: Intent = "meant" if tagged and not is_empty_reply else "doubtful"
        return TextPiece("call", start, reader.position, [data], intent, OBJECT)
    fault = reader.fault or closed_early(reader.text, reader.position)
    for draft in drafts:
        draft.notes += reader.notes
        try:
            check_slip(draft, state)
        except Fault as slip:
            fault = fault or slip
        draft.block(fault, raw)
        draft.raw = draft.raw or (excerpt(raw) if draft.fault else "")
    # A configuration file can have a name and parameters too.
    is_call = tagged or len(drafts) > 1 or "parameters" not in value or state.lookup.near(drafts[0].name)
    return TextPiece("call", start, reader.position, drafts, "meant" if is_call else "plausible", OBJECT)


def _answer(start: int, reader: LiteralReader) -> TextPiece:
    data = Draft().block(unreadable("this value only tells of actions"), reader.text[start : reader.position])
    return TextPiece("call", start, reader.position, [data], "doubtful", OBJECT, is_answer=True)


def read_listed_plan(reader: LiteralReader, state: ParseState, tagged: bool) -> TextPiece | None:
    """Read the list at the reader's position, if it is whole, and a plan or an answer."""
    start = reader.position
    try:
        value = reader.value()
    except Fault:
        return None
    drafts, is_answer = plan_in(value, state, may_be_answer=not tagged)
    if is_answer:
        return _answer(start, reader)
    for draft in drafts:
        draft.notes += reader.notes
        draft.block(reader.fault, reader.text[start : reader.position])
    return TextPiece("call", start, reader.position, drafts, wording=OBJECT) if drafts else None


def read_xml_plan(text: str, start: int, end: int, state: ParseState) -> TextPiece | None:
    from refraction.parser.plans.elements import from_xml  # late, since few replies are XML

    if _CALL_TAG.search(text, start, end):
        return None
    try:
        drafts = read_plan(from_xml(text[start:end]), state, may_be_calls=False)
    except ValueError:
        return None
    return TextPiece("call", start, end, drafts, wording=OBJECT) if drafts else None


def _has_parts(value: dict[str, Json]) -> bool:
    return "arguments" not in value and (any(map(_holds_steps, value, value.values())) or are_text_steps(value))


def _holds_steps(key: str, part: Json) -> bool:
    if are_text_steps(part, key):
        return True
    items = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return any(isinstance(item, dict | list) for item in items) or (isinstance(part, dict) and len(part) > 1)


def _calls_in(value: dict[str, Json], state: ParseState, tagged: bool) -> list[Draft]:
    if value and all(_is_keyed_by_name(*entry, state) for entry in value.items()):
        note = Note(Signal.PLAIN_IN_CONTEXT, "an object under a tool's name was read as its arguments")
        return [Draft(name, arguments, notes=[note]) for name, arguments in value.items()]
    held = [value[key] for key in _HOLDER_KEYS if form_of(value.get(key))]
    if len(held) == 1 and form_of(value) is None and value.keys().isdisjoint(CALL_LISTS):
        value = held[0]
    reply = SortedReply(read_reply(value, max_parts(state.limits)), state)
    if not any(type(entry) is ToolCall and _is_call(entry, state, tagged) for entry in reply.entries):
        return []
    reply.report(has_calls=True)
    return [draft for entry in reply.entries for draft in _read_entry(entry, state)]


def _read_entry(entry: ToolCall | Item, state: ParseState) -> list[Draft]:
    if isinstance(entry, ToolCall):
        return read_object(entry, state)
    return [Draft().block(unreadable("an item among the calls names no tool"))]


def _is_keyed_by_name(name: str, arguments: Json, state: ParseState) -> bool:
    """Whether an entry is a call under its tool's name, as in `{"get_time": {"zone": "UTC"}}`."""
    tool = state.lookup.catalog.get(name)
    if not tool or not isinstance(arguments, dict) or name in NAME_KEYS:
        return False
    return not arguments or any(key in tool.input.properties and not describes(arguments[key]) for key in arguments)


def _is_call(call: ToolCall, state: ParseState, tagged: bool) -> bool:
    node, form, name = call.node, call.form, call.name if isinstance(call.name, str) else ""
    if tagged or is_definition(holder_of(node, form)):
        return tagged
    if has_arguments(node, form):
        key, is_object = form.arguments[-1], isinstance(call.arguments, dict)
        # Only a call has one of these shapes, however odd its name.
        if form.provider != "plain" or (key == "arguments" and is_object):
            return True
        usual = key == "arguments" or (is_object and key in ("parameters", "args", "action_input", "tool_input"))
        return bool((usual and _NAME.fullmatch(name)) or state.lookup.near(name))
    tool = state.lookup.catalog.get(name)
    others = field_at(node, form.name[:-1]).keys() - {form.name[-1], "type", "id", "label"}
    return tool is not None and ("description" not in others or "description" in tool.input.required)


def salvage(raw: str, state: ParseState) -> tuple[Draft, bool]:
    """The name and id in an object that cannot be read, and whether it looks like a call."""
    name, arguments = _NAME_ENTRY.search(raw), _ARGUMENTS_ENTRY.search(raw)
    call_id = _ID_ENTRY.search(raw, 0, arguments.start() if arguments else len(raw))
    draft = Draft(name[1] if name else "", id=call_id[1] if call_id else None)
    return draft, bool(name and (arguments or state.lookup.known(name[1])))
