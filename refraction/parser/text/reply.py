"""Calls in text: a whole reply, a message's content, or one line of a list."""

import re
from collections.abc import Iterator
from contextlib import suppress

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.references import bare
from refraction.model.values import Json
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, truncated, unreadable
from refraction.parser.origin import Place
from refraction.parser.plans.lines import number_items
from refraction.parser.plans.objects import are_text_steps, read_plan
from refraction.parser.syntax import NAME
from refraction.parser.text import markers, markup
from refraction.parser.text.intent import meant_calls
from refraction.parser.text.json_calls import OBJECT
from refraction.parser.text.layout import Layout, Run
from refraction.parser.text.noise import NOISE, restore_places
from refraction.parser.text.pieces import Piece, blanked, is_glue
from refraction.parser.text.python_calls import HEAD, read_plain_line
from refraction.parser.text.scanner import Scanner
from refraction.parser.traces.search import Traces
from refraction.parser.values.literals import read_values, unescaped_json
from refraction.parser.values.plain import Copier
from refraction.parser.values.scalars import NOT_JSON

_ENCODED = lazy_pattern(r"""[\s\ufeff]*+(?:"|\[\s*+["'])""")
_BRACKETED_NAME = lazy_pattern(rf"\s*+\[\s*+({NAME})[^\]\n]*+\]?\s*+\Z")
_CUT_MARKER = lazy_pattern(r"(?:<[|\uff5c]?(?:tool|func|invoke|python|chan)[\w\u2581|]*+|\[TOOL\w*+)\Z")
_ASIDE_MARKS = lazy_pattern(
    "|".join((markers.REASONING, markers.REASONING_END, markers.RESULT, markers.RESULT_END))
    + r"|^[ \t]*+(?:#++|//|(?:Thought|Observation) ?[0-9]*+:)",
    re.MULTILINE,
)


def read_text(text: str, reading: Reading) -> list[Draft]:
    drafts = _read_encoded(text, reading) or _read_reply(text, reading)
    if not drafts and (start := _BRACKETED_NAME.match(text)) and start[1] in reading.lookup.catalog:
        fault = unreadable("a tool's name stands in a list, without arguments in parentheses")
        return [Draft(start[1], place=Place(span=(0, len(text)))).block(fault, text)]
    return drafts


def read_content(text: str, reading: Reading) -> list[Draft]:
    """Calls that a server failed to lift out of a message's text."""
    drafts = _read_encoded(text, reading) if not text.lstrip().startswith("[") else []  # a list of texts is data
    return drafts or _read_reply(text, reading)


def read_line(line: str, reading: Reading) -> list[Draft]:
    """An item of a list of lines, which is a call unless it is blank or a comment."""
    if drafts := read_plain_line(line, reading):
        return drafts
    layout = Layout(line, Scanner(line, reading, forced=True).scan())
    drafts = _drafts(layout, reading)
    if not drafts and layout.has_prose:
        return [Draft(place=Place(span=(0, len(line)))).block(unreadable("the line is not a call"), line)]
    return drafts


def _read_encoded(text: str, reading: Reading) -> list[Draft]:
    """A reply that is a JSON list of lines, or was encoded as a JSON string."""
    value = unescaped_json(text) or _decoded(text, reading)
    drafts: list[Draft] = []
    if isinstance(value, list) and are_text_steps(value) and not HEAD.match(value[0]):
        drafts = read_plan(value, reading)
        for draft in drafts:
            draft.place = Place(span=(len(text) - len(text.lstrip()), len(text.rstrip())), wording=OBJECT)
        return drafts
    if isinstance(value, str):
        reading.is_in_message = True  # a string in JSON is as likely to be an answer
        drafts = _read_reply(value, reading)
        for draft in drafts:
            draft.note(Signal.OTHER_NOTATION, "the reply was encoded as a JSON string")
    elif isinstance(value, list) and all(isinstance(line, str) for line in value) and any(map(HEAD.match, value)):
        for line in value:
            found = read_line(line, reading)
            reading.labels.update(bare(draft.label) for draft in found if draft.label)
            drafts += found
            reading.check_count(len(drafts))
    for draft in drafts:
        draft.place = Place(span=(0, len(text)), as_written=not draft.notes)
        reading.is_encoded = True
    return drafts


def _decoded(text: str, reading: Reading) -> Json:
    if _ENCODED.match(text):
        with suppress(Fault):
            (value, *others), notes = read_values(text.strip().lstrip("\ufeff"), reading.limits.depth)
            if not others and all(note == NOT_JSON and isinstance(value, list) for note in notes):
                return value
    return None


def _read_reply(text: str, reading: Reading) -> list[Draft]:
    pieces = Scanner(text, reading).scan()
    # Within a call that could be read, a colour code is a part of some value.
    sound = ((one.start, one.end) for one in pieces if one.drafts and not one.drafts[-1].fault and "\x1b" in text)
    is_noisy = NOISE.search(text) and NOISE.search(blanked(text, sound))
    layout = Layout(clean := NOISE.sub("", text), Scanner(clean, reading).scan()) if is_noisy else Layout(text, pieces)
    drafts = _drafts(layout, reading)
    if len(drafts) > 1 and drafts[-1].fault and drafts[-1].fault.code == "truncated":
        reading.faults.append(truncated("the reply was cut off, so its calls are not all there"))
    if _CUT_MARKER.search(layout.gaps[-1][-40:]):
        reading.faults.append(truncated("the reply ends inside the marker of a call"))
    if not drafts and all(layout.glue) and layout.asides and not reading.faults:
        drafts = read_aside(layout.text, reading)
    if is_noisy:
        restore_places(drafts, text)
    return drafts


def read_aside(text: str, reading: Reading) -> list[Draft]:
    """The calls in the reasoning or the comments of a reply that says nothing else. They stay in its text."""
    opened = _ASIDE_MARKS.sub("\n", NOISE.sub("", value if isinstance(value := _decoded(text, reading), str) else text))
    drafts = _drafts(Layout(opened, Scanner(opened, reading).scan()), reading, is_aside=True)
    for draft in drafts:
        draft.place = draft.place._replace(span=(len(text), len(text)), as_written=False)
        draft.note(Signal.MAY_NOT_BE_MEANT, "the call stands in the reasoning or a comment, and there is no answer")
    return drafts


def lone_call(text: str, reading: Reading) -> Draft | None:
    """The call that a text is, if it lacks nothing but the tags around it."""
    for whole in (f"<tool_call>{text}</tool_call>", f"to=functions.{text}"):
        layout = Layout(whole, Scanner(whole, reading).scan())
        drafts = [draft for piece in layout.pieces for draft in piece.drafts]
        if len(drafts) == 1 and not drafts[0].fault and drafts[0].arguments and not layout.has_prose:
            return None if any(note.is_doubt for note in drafts[0].notes) else drafts[0]
    return None


def tagged_calls(text: str, reading: Reading) -> list[Draft]:
    """The calls that a tag or a marker declares, and that would run if they were all that a message held."""
    if not markup.OPENS_CALL.search(text):
        return []
    reading.is_in_message = True
    pieces = _unquoted(meant_calls(Layout(text, Scanner(text, reading).scan()), reading), text, reading)
    drafts = (draft for piece in pieces if piece.tagged for draft in piece.drafts)
    return [draft for draft in drafts if not any(note.is_doubt for note in draft.notes)]


def _drafts(layout: Layout, reading: Reading, *, is_aside: bool = False) -> list[Draft]:
    pieces = meant_calls(layout, reading)
    kept = set(pieces)
    for run in layout.runs:
        if not kept.isdisjoint(run.calls):
            pieces += _check_brackets(run, layout)
            _set_separator(run, layout.text)
    pieces += _empty_tags(layout, reading)
    if not pieces or layout.has_prose or layout.statements or len(pieces) < sum(len(run.calls) for run in layout.runs):
        pieces += _traces(layout, pieces, reading, in_asides=is_aside)
    drafts = []
    pieces = _unquoted(sorted(pieces, key=lambda piece: piece.start), layout.text, reading)
    number_items(layout.text, pieces)
    for piece in pieces:
        for draft in piece.drafts:
            draft.place = Place(span=(piece.start, piece.end), wording=piece.wording, as_written=piece.as_written)
            # Such markup becomes the message's own calls.
            draft.is_parallel |= piece.tagged and reading.is_in_message and draft.entry is None
            drafts.append(draft)
    _doubt_nested_repeats(pieces, reading)
    _doubt_announced_plans(pieces)
    return drafts


def _unquoted(pieces: list[Piece], text: str, reading: Reading) -> list[Piece]:
    """Without the calls that the conversation holds word for word.

    A step among steps of the model's own is kept and doubted, since the others may need it.
    """
    if not (is_quoted := reading.is_quoted):
        return pieces
    quoted = {piece for piece in pieces if is_quoted(text[piece.start : piece.end], piece.drafts[-1])}
    gone = {piece for piece in quoted if piece.tagged or len(quoted) == len(pieces)}
    for piece in quoted - gone:
        piece.note(Signal.MAY_NOT_BE_MEANT, "a prompt or a result holds this call word for word")
    if gone:
        reading.quotation = "A prompt or a result holds the call word for word, so it was taken for a quotation."
    return [piece for piece in pieces if piece not in gone]


def _traces(layout: Layout, read: list[Piece], reading: Reading, *, in_asides: bool) -> list[Piece]:
    accounted = (*read, *(() if in_asides else layout.asides), *(layout.envelopes if read else ()))
    accounted += (*(one for one in layout.pieces if one.is_answer or one.kind == "quotation"),)
    rest = blanked(layout.text, [*((one.start, one.end) for one in accounted), *layout.programs(reading.lookup)])
    objects = (one for one in layout.pieces if one.wording.style == "object" and rest[one.start : one.start + 1] == "{")
    found = Traces(rest, read, reading).find(objects)
    if read and any(piece.start == piece.end for piece in found):
        reading.faults.append(unreadable("one call of the reply cannot be read, so none was run: send them all again"))
    return found


def _check_brackets(run: Run, layout: Layout) -> list[Piece]:
    """A list of calls that is not closed was cut off, or holds something that is no call."""
    punctuation, last = run.punctuation, run.calls[-1]
    unclosed = punctuation.count("[") - punctuation.count("]")
    if last.drafts[-1].fault and (last.is_cut or unclosed > 0):
        return []
    rest = run.gaps[-1].strip()
    if unclosed > 0 and (rest or not run.after or run.after.kind not in ("close", "fence")):
        if "]" in rest or run.after:
            fault = unreadable("the list holds something that is not a call")
        else:
            fault = truncated("the list of calls is never closed")
        if rest.strip(","):
            end = last.end + len(run.gaps[-1].partition("\n")[0])
            return [Piece("call", last.end, min(end, len(layout.text)), [Draft().block(fault, rest)])]
        last.drafts[-1].block(fault, layout.text[last.start : last.end])
    elif unclosed or "}" in punctuation or _has_stray_parenthesis(run, layout):
        slip = "the list's missing bracket was supplied" if unclosed > 0 else "a closing bracket too many was left out"
        for piece in run.calls:
            piece.note(Signal.SYNTAX_SLIP, slip)
    return []


def _has_stray_parenthesis(run: Run, layout: Layout) -> bool:
    return any(
        gap.lstrip(" ").startswith(")") and not layout.text[max(piece.start - 10, 0) : piece.start].endswith("print(")
        for piece, gap in zip(run.calls, run.gaps[1:], strict=True)
    )


def _set_separator(run: Run, text: str) -> None:
    separator = ", " if "[" in run.punctuation else "\n"
    if separator == "\n" and run.before and run.before.kind == "open":
        closing = text[run.calls[-1].end : run.after.end] if run.after and run.after.kind == "close" else ""
        separator = f"{closing}\n{text[run.before.start : run.calls[0].start]}"
    for piece in run.calls if separator != "\n" else ():
        piece.wording = piece.wording._replace(separator=separator)


def _empty_tags(layout: Layout, reading: Reading) -> Iterator[Piece]:
    """A tag that announces a call, and holds nothing readable."""
    pieces = [*layout.pieces, None]
    for index, tag in enumerate(layout.pieces):
        following, gap = pieces[index + 1], layout.gaps[index + 1]
        if tag.kind != "open" or (following and following.kind != "close" and layout.glue[index + 1]):
            continue
        if layout.text[tag.start : tag.end] == "<tool>" and not reading.lookup.near(gap.strip()):
            continue  # ordinary XML has such elements too
        is_closed = following is not None and following.kind == "close"
        if layout.glue[index + 1] and (is_closed or "]" in gap):
            continue
        if is_closed or layout.glue[index + 1] or is_glue(layout.gaps[index].rpartition("\n")[2]):
            fault = unreadable("the tag holds no call") if following else truncated("the tag's call is not finished")
            end = following.start if following else len(layout.text)
            yield Piece("call", tag.end, end, [Draft().block(fault, layout.text[tag.start : end])])


def _doubt_announced_plans(pieces: list[Piece]) -> None:
    """A model may set out its plan, and then make only the first call."""
    if any(piece.tagged for piece in pieces):
        for piece in pieces:
            if not piece.tagged and (entry := piece.drafts[0].entry) and entry.node:
                piece.note(Signal.MAY_NOT_BE_MEANT, "the plan stands beside a call, and may only say what comes later")


def _doubt_nested_repeats(pieces: list[Piece], reading: Reading) -> None:
    """`[f(x), g(f(x))]` may mean one call to `f` or two, which matters if `f` changes anything."""
    if all(len(piece.drafts) == 1 for piece in pieces):
        return
    seen: set[tuple[str, str] | None] = set()
    copier = Copier(reading.limits)
    for piece in pieces:
        for draft in piece.drafts if piece.wording.style == "python" else ():
            key = draft.identity(copier)
            tool = reading.lookup.known(draft.name)
            if key in seen and draft is not piece.drafts[-1] and not (tool and tool.effects == "read_only"):
                draft.note(Signal.MAY_NOT_BE_MEANT, "the nested call repeats an earlier one, and may mean its result")
            seen.add(key)
