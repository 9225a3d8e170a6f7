"""Reading the calls in a text: a whole reply, a message's content, or one line of a list."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.references import bare
from refraction.model.values import Json
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, truncated, unreadable
from refraction.parser.literals import NOT_JSON, Copier, read_values, unescaped_json
from refraction.parser.parsed import CallPlace
from refraction.parser.plans.lines import number_items
from refraction.parser.plans.objects import are_text_steps, read_plan
from refraction.parser.syntaxes import (
    NAME,
    NOISE,
    REASONING_CLOSE,
    REASONING_OPEN,
    RESULT_CLOSE,
    RESULT_OPEN,
)
from refraction.parser.text.intent import CallGroup, TextLayout, meant_calls
from refraction.parser.text.json_calls import OBJECT
from refraction.parser.text.markup import OPENS_CALL
from refraction.parser.text.pieces import TextPiece, blanked, is_punctuation
from refraction.parser.text.python_calls import HEAD, read_plain_line
from refraction.parser.text.scanner import TextScanner
from refraction.parser.text.unread_calls import UnreadCallSearch

_ENCODED = lazy_pattern(r"""[\s\ufeff]*+(?:"|\[\s*+["'])""")
_BRACKETED_NAME = lazy_pattern(rf"\s*+\[\s*+({NAME})[^\]\n]*+\]?\s*+\Z")
_CUT_MARKER = lazy_pattern(r"(?:<[|\uff5c]?(?:tool|func|invoke|python|chan)[\w\u2581|]*+|\[TOOL\w*+)\Z")
_ASIDE_MARKS = lazy_pattern(
    "|".join((REASONING_OPEN, REASONING_CLOSE, RESULT_OPEN, RESULT_CLOSE))
    + r"|^[ \t]*+(?:#++|//|(?:Thought|Observation) ?[0-9]*+:)",
    re.MULTILINE,
)


def read_text(text: str, state: ParseState) -> list[Draft]:
    drafts = _read_encoded(text, state) or _read_reply(text, state)
    if not drafts and (start := _BRACKETED_NAME.match(text)) and start[1] in state.lookup.catalog:
        fault = unreadable("a tool's name stands in a list, without arguments in parentheses")
        return [Draft(start[1], place=CallPlace(span=(0, len(text)))).block(fault, text)]
    return drafts


def read_content(text: str, state: ParseState) -> list[Draft]:
    """Read the calls that a server failed to lift out of a message's text."""
    drafts = _read_encoded(text, state) if not text.lstrip().startswith("[") else []  # a list of texts is data
    return drafts or _read_reply(text, state)


def read_line(line: str, state: ParseState) -> list[Draft]:
    """Read an item of a list of lines, which is a call unless it is blank or a comment."""
    if drafts := read_plain_line(line, state):
        return drafts
    layout = TextLayout(line, TextScanner(line, state, forced=True).scan())
    drafts = _drafts(layout, state)
    if not drafts and layout.has_prose:
        return [Draft(place=CallPlace(span=(0, len(line)))).block(unreadable("the line is not a call"), line)]
    return drafts


def _read_encoded(text: str, state: ParseState) -> list[Draft]:
    """Read a reply that is a JSON list of lines, or was encoded as a JSON string."""
    value = unescaped_json(text) or _decoded(text, state)
    drafts: list[Draft] = []
    if isinstance(value, list) and are_text_steps(value) and not HEAD.match(value[0]):
        drafts = read_plan(value, state)
        for draft in drafts:
            draft.place = CallPlace(span=(len(text) - len(text.lstrip()), len(text.rstrip())), wording=OBJECT)
        return drafts
    if isinstance(value, str):
        state.is_in_message = True  # a string in JSON is as likely to be an answer
        drafts = _read_reply(value, state)
        for draft in drafts:
            draft.note(Signal.OTHER_NOTATION, "the reply was encoded as a JSON string")
    elif isinstance(value, list) and all(isinstance(line, str) for line in value) and any(map(HEAD.match, value)):
        for line in value:
            found = read_line(line, state)
            state.labels.update(bare(draft.label) for draft in found if draft.label)
            drafts += found
            state.check_count(len(drafts))
    for draft in drafts:
        draft.place = CallPlace(span=(0, len(text)), as_written=not draft.notes)
        state.is_encoded = True
    return drafts


def _decoded(text: str, state: ParseState) -> Json:
    if _ENCODED.match(text):
        with suppress(Fault):
            (value, *others), notes = read_values(text.strip().lstrip("\ufeff"), state.limits.depth)
            if not others and all(note == NOT_JSON and isinstance(value, list) for note in notes):
                return value
    return None


def _read_reply(text: str, state: ParseState) -> list[Draft]:
    pieces = TextScanner(text, state).scan()
    # Within a call that could be read, a colour code is a part of some value.
    sound = ((one.start, one.end) for one in pieces if one.drafts and not one.drafts[-1].fault and "\x1b" in text)
    is_noisy = NOISE.search(text) and NOISE.search(blanked(text, sound))
    layout = (
        TextLayout(clean := NOISE.sub("", text), TextScanner(clean, state).scan())
        if is_noisy
        else TextLayout(text, pieces)
    )
    drafts = _drafts(layout, state)
    if len(drafts) > 1 and drafts[-1].fault and drafts[-1].fault.code == "truncated":
        state.faults.append(truncated("the reply was cut off, so its calls are not all there"))
    if _CUT_MARKER.search(layout.gaps[-1][-40:]):
        state.faults.append(truncated("the reply ends inside the marker of a call"))
    if not drafts and all(layout.is_prose_free) and layout.asides and not state.faults:
        drafts = read_aside(layout.text, state)
    if is_noisy:
        restore_places(drafts, text)
    return drafts


def read_aside(text: str, state: ParseState) -> list[Draft]:
    """The calls in the reasoning or the comments of a reply that says nothing else. They stay in its text."""
    opened = _ASIDE_MARKS.sub("\n", NOISE.sub("", value if isinstance(value := _decoded(text, state), str) else text))
    drafts = _drafts(TextLayout(opened, TextScanner(opened, state).scan()), state, is_aside=True)
    for draft in drafts:
        draft.place = draft.place._replace(span=(len(text), len(text)), as_written=False)
        draft.note(Signal.MAY_NOT_BE_MEANT, "the call stands in the reasoning or a comment, and there is no answer")
    return drafts


def lone_call(text: str, state: ParseState) -> Draft | None:
    """The call that a text is, if it lacks nothing but the tags around it."""
    for whole in (f"<tool_call>{text}</tool_call>", f"to=functions.{text}"):
        layout = TextLayout(whole, TextScanner(whole, state).scan())
        drafts = [draft for piece in layout.pieces for draft in piece.drafts]
        if len(drafts) == 1 and not drafts[0].fault and drafts[0].arguments and not layout.has_prose:
            return None if any(note.is_doubt for note in drafts[0].notes) else drafts[0]
    return None


def tagged_calls(text: str, state: ParseState) -> list[Draft]:
    """The calls that a tag or a marker declares, and that would run if they were all that a message held."""
    if not OPENS_CALL.search(text):
        return []
    state.is_in_message = True
    pieces = _unquoted(meant_calls(TextLayout(text, TextScanner(text, state).scan()), state), text, state)
    drafts = (draft for piece in pieces if piece.tagged for draft in piece.drafts)
    return [draft for draft in drafts if not any(note.is_doubt for note in draft.notes)]


def _drafts(layout: TextLayout, state: ParseState, *, is_aside: bool = False) -> list[Draft]:
    pieces = meant_calls(layout, state)
    kept = set(pieces)
    for group in layout.groups:
        if not kept.isdisjoint(group.calls):
            pieces += _check_brackets(group, layout)
            _set_separator(group, layout.text)
    pieces += _empty_tags(layout, state)
    if (
        not pieces
        or layout.has_prose
        or layout.statements
        or len(pieces) < sum(len(group.calls) for group in layout.groups)
    ):
        pieces += _unread_calls(layout, pieces, state, in_asides=is_aside)
    drafts = []
    pieces = _unquoted(sorted(pieces, key=lambda piece: piece.start), layout.text, state)
    number_items(layout.text, pieces)
    for piece in pieces:
        for draft in piece.drafts:
            draft.place = CallPlace(span=(piece.start, piece.end), wording=piece.wording, as_written=piece.as_written)
            # Such markup becomes the message's own calls.
            draft.is_parallel |= piece.tagged and state.is_in_message and draft.entry is None
            drafts.append(draft)
    _doubt_nested_repeats(pieces, state)
    _doubt_announced_plans(pieces)
    return drafts


def _unquoted(pieces: list[TextPiece], text: str, state: ParseState) -> list[TextPiece]:
    """Leave out the calls that the conversation holds word for word.

    A step among steps of the model's own is kept and doubted, since the others may need it.
    """
    if not (is_quoted := state.is_quoted):
        return pieces
    quoted = {piece for piece in pieces if is_quoted(text[piece.start : piece.end], piece.drafts[-1])}
    gone = {piece for piece in quoted if piece.tagged or len(quoted) == len(pieces)}
    for piece in quoted - gone:
        piece.note(Signal.MAY_NOT_BE_MEANT, "a prompt or a result holds this call word for word")
    if gone:
        state.quotation = "A prompt or a result holds the call word for word, so it was taken for a quotation."
    return [piece for piece in pieces if piece not in gone]


def _unread_calls(layout: TextLayout, read: list[TextPiece], state: ParseState, *, in_asides: bool) -> list[TextPiece]:
    accounted = (*read, *(() if in_asides else layout.asides), *(layout.envelopes if read else ()))
    accounted += (*(one for one in layout.pieces if one.is_answer or one.kind == "quotation"),)
    rest = blanked(layout.text, [*((one.start, one.end) for one in accounted), *layout.programs(state.lookup)])
    objects = (one for one in layout.pieces if one.wording.style == "object" and rest[one.start : one.start + 1] == "{")
    found = UnreadCallSearch(rest, read, state).find(objects)
    if read and any(piece.start == piece.end for piece in found):
        state.faults.append(unreadable("one call of the reply cannot be read, so none was run: send them all again"))
    return found


def _check_brackets(group: CallGroup, layout: TextLayout) -> list[TextPiece]:
    """Check the brackets around a list of calls.

    A list of calls that is not closed was cut off, or holds something that is no call.
    """
    punctuation, last = group.punctuation, group.calls[-1]
    unclosed = punctuation.count("[") - punctuation.count("]")
    if last.drafts[-1].fault and (last.is_cut or unclosed > 0):
        return []
    rest = group.gaps[-1].strip()
    if unclosed > 0 and (rest or not group.after or group.after.kind not in ("close", "fence")):
        if "]" in rest or group.after:
            fault = unreadable("the list holds something that is not a call")
        else:
            fault = truncated("the list of calls is never closed")
        if rest.strip(","):
            end = last.end + len(group.gaps[-1].partition("\n")[0])
            return [TextPiece("call", last.end, min(end, len(layout.text)), [Draft().block(fault, rest)])]
        last.drafts[-1].block(fault, layout.text[last.start : last.end])
    elif unclosed or "}" in punctuation or _has_stray_parenthesis(group, layout):
        slip = "the list's missing bracket was supplied" if unclosed > 0 else "a closing bracket too many was left out"
        for piece in group.calls:
            piece.note(Signal.SYNTAX_SLIP, slip)
    return []


def _has_stray_parenthesis(group: CallGroup, layout: TextLayout) -> bool:
    return any(
        gap.lstrip(" ").startswith(")") and not layout.text[max(piece.start - 10, 0) : piece.start].endswith("print(")
        for piece, gap in zip(group.calls, group.gaps[1:], strict=True)
    )


def _set_separator(group: CallGroup, text: str) -> None:
    separator = ", " if "[" in group.punctuation else "\n"
    if separator == "\n" and group.before and group.before.kind == "open":
        closing = text[group.calls[-1].end : group.after.end] if group.after and group.after.kind == "close" else ""
        separator = f"{closing}\n{text[group.before.start : group.calls[0].start]}"
    for piece in group.calls if separator != "\n" else ():
        piece.wording = piece.wording._replace(separator=separator)


def _empty_tags(layout: TextLayout, state: ParseState) -> Iterator[TextPiece]:
    """Yield a blocked call for each tag that announces a call and holds nothing readable."""
    pieces = [*layout.pieces, None]
    for index, tag in enumerate(layout.pieces):
        following, gap = pieces[index + 1], layout.gaps[index + 1]
        if tag.kind != "open" or (following and following.kind != "close" and layout.is_prose_free[index + 1]):
            continue
        if layout.text[tag.start : tag.end] == "<tool>" and not state.lookup.near(gap.strip()):
            continue  # ordinary XML has such elements too
        is_closed = following is not None and following.kind == "close"
        if layout.is_prose_free[index + 1] and (is_closed or "]" in gap):
            continue
        if is_closed or layout.is_prose_free[index + 1] or is_punctuation(layout.gaps[index].rpartition("\n")[2]):
            fault = unreadable("the tag holds no call") if following else truncated("the tag's call is not finished")
            end = following.start if following else len(layout.text)
            yield TextPiece("call", tag.end, end, [Draft().block(fault, layout.text[tag.start : end])])


def _doubt_announced_plans(pieces: list[TextPiece]) -> None:
    """Doubt a plan beside a tagged call. A model may set out its plan, and then make only the first call."""
    if any(piece.tagged for piece in pieces):
        for piece in pieces:
            if not piece.tagged and (entry := piece.drafts[0].entry) and entry.node:
                piece.note(Signal.MAY_NOT_BE_MEANT, "the plan stands beside a call, and may only say what comes later")


def _doubt_nested_repeats(pieces: list[TextPiece], state: ParseState) -> None:
    """Doubt a nested call that repeats an earlier one.

    `[f(x), g(f(x))]` may mean one call to `f` or two, which matters if `f` changes anything.
    """
    if all(len(piece.drafts) == 1 for piece in pieces):
        return
    seen: set[tuple[str, str] | None] = set()
    copier = Copier(state.limits)
    for piece in pieces:
        for draft in piece.drafts if piece.wording.style == "python" else ():
            key = draft.identity(copier)
            tool = state.lookup.known(draft.name)
            if key in seen and draft is not piece.drafts[-1] and not (tool and tool.effects == "read_only"):
                draft.note(Signal.MAY_NOT_BE_MEANT, "the nested call repeats an earlier one, and may mean its result")
            seen.add(key)


def restore_places(drafts: list[Draft], text: str) -> None:
    """Give the calls that were read in a text without its noise their places in the text itself."""
    noise = [*NOISE.finditer(text)]
    removed = [0, *accumulate(len(match[0]) for match in noise)]
    positions = [match.start() - before for match, before in zip(noise, removed, strict=False)]
    colours = [0, *accumulate(match[0][0] == "\x1b" for match in noise)]
    for draft in drafts:
        start, end = draft.place.span
        first = bisect_right(positions, start)
        last = max(bisect_left(positions, end), first)
        draft.place = draft.place._replace(span=(start + removed[first], end + removed[last]), as_written=False)
        if colours[last] > colours[first]:
            draft.note(Signal.TWO_READINGS, "colour codes within the call were left out, but may be part of a value")
        else:
            draft.note(Signal.OTHER_NOTATION, "colour codes or stray tokens were left out")
