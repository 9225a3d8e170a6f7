"""Deciding which of a text's calls were meant to run, from what stands around them."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from refraction.gate.signals import Signal
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.parser.drafts import ParseState
from refraction.parser.faults import Note
from refraction.parser.literals import Copier
from refraction.parser.lookup import Lookup, is_identifier_like
from refraction.parser.text.pieces import (
    DATA_FENCE,
    JOIN,
    LEAD,
    TAIL,
    TextPiece,
    is_mention,
    is_punctuation,
    line_end,
    opens_program,
)

# Calls in groups, with their surroundings


_CODE_LINE = lazy_pattern(
    r"^[ \t]*+(?:(?:if|elif|else|for|while|try|except|with|def|class)\b[^\n]*[:{]|return\b[^\n]*+"
    r"|[\w.\[\]\"']++ ?[-+*/]?= [^\n]*+)[ \t\r]*+$",
    re.MULTILINE,
)
_PROSE_KINDS = ("code", "result", "quotation")
_CALL_FENCE = lazy_pattern(r"[`~]++(?:tool|function)\w*+", re.I)
"""Gemini and Gemma mark their calls with such a fence."""
_ACTION = "Action:"
"""Command R puts this before a fence of calls."""
_BARE_GAP = lazy_pattern(rf"(?:[^\w`]|[0-9]|functools\[|\band\b|{_ACTION})*+")
_PUNCTUATION = lazy_pattern(r"[ \t,;.\\\[\])}`]*+[\s,;\\\])}`]*+")


@dataclass(slots=True, eq=False)
class CallGroup:
    """Calls with only punctuation between them. There is a gap before each, and one after the last."""

    calls: list[TextPiece]
    gaps: list[str]
    before: TextPiece | None
    """The piece that ends the first gap, if any does. `after` is the one that ends the last."""
    after: TextPiece | None = None
    lead_in: str = ""
    """The last prose before the run."""
    fence: int | None = None
    """The number of the code fence that it is in."""
    after_result: bool = False

    @property
    def punctuation(self) -> str:
        """What holds the calls together, and what directly surrounds them."""
        lead = self.gaps[0][-200:].rstrip(" \t\r\n`")
        tail = _PUNCTUATION.match(self.gaps[-1])
        return lead[len(lead.rstrip("[")) :] + "".join(self.gaps[1:-1]) + (tail[0] if tail else "")

    def on_own_lines(self) -> list[bool]:
        """For each call, whether only calls and punctuation share its lines."""
        count = len(self.calls)
        left, right = [False] * count, [False] * count
        for index in range(count):
            _, newline, line = self.gaps[index].rpartition("\n")
            if index and not newline:
                left[index] = left[index - 1]
            else:
                left[index] = bool(LEAD.fullmatch(line)) and bool(newline or not _is_inline(self.before))
        for index in reversed(range(count)):
            line, newline, _ = self.gaps[index + 1].partition("\n")
            if index < count - 1 and not newline:
                right[index] = right[index + 1]
            else:
                right[index] = bool(TAIL.fullmatch(line)) and bool(newline or not _is_inline(self.after))
        return [starts and ends for starts, ends in zip(left, right, strict=True)]


def _is_inline(piece: TextPiece | None) -> bool:
    return piece is not None and piece.kind in ("call", "code")


def _is_aside(piece: TextPiece, text: str) -> bool:
    is_heading = text.startswith("##", piece.start)
    return piece.kind in ("reasoning", "result") or (piece.kind == "comment" and not is_heading)


class TextLayout:
    def __init__(self, text: str, pieces: list[TextPiece]) -> None:
        self.text = text
        self.pieces: list[TextPiece] = []
        self.gaps: list[str] = []
        """The text before each piece, and after the last. A comment or an envelope counts as a line break."""
        self.is_wrapped = any(piece.kind in ("reasoning", "envelope", "fence", "open", "close") for piece in pieces)
        unread = [piece for piece in pieces if piece.kind == "envelope"]
        self.statements = {piece for piece in unread if not text.startswith(("<", "from ", "import "), piece.start)}
        """Constants and what is printed, which may be a call in another notation."""
        self.envelopes = [piece for piece in unread if piece not in self.statements]
        self.asides = [piece for piece in pieces if _is_aside(piece, text)]
        """Reasoning, comments and results, whose calls are not made."""
        self._has_comment = any(piece.kind == "comment" for piece in pieces)
        parts, position = [], 0
        for piece in pieces:
            parts.append(text[position : piece.start])
            position = piece.end
            if piece.kind not in ("comment", "reasoning", "envelope"):
                self.pieces.append(piece)
                self.gaps.append("\n".join(parts))
                parts = []
        self.gaps.append("\n".join([*parts, text[position:]]))
        self.is_prose_free = [is_punctuation(gap) for gap in self.gaps]
        self.code_in: set[int | None] = set()
        """The fences that hold other code, with None for the text outside them."""
        self.groups = self._find_groups()
        self.has_prose = not all(self.is_prose_free) or any(piece.kind in _PROSE_KINDS for piece in self.pieces)

    def is_only_calls(self) -> bool:
        """Whether the text is calls and nothing else: no prose, caption, heading or comment, and no code fence."""
        if self.has_prose or self._has_comment or not all(map(_BARE_GAP.fullmatch, self.gaps)):
            return False
        return not any(map(self.is_fenced, self.groups))

    @cached_property
    def ends_in_calls(self) -> bool:
        """Whether nothing but markup follows its last call."""
        last = max(index for index, piece in enumerate(self.pieces) if piece.kind == "call" and piece.intent == "meant")
        is_quoted = any(piece.kind in _PROSE_KINDS for piece in self.pieces[last:])
        return not is_quoted and all(map(_BARE_GAP.fullmatch, self.gaps[last + 1 :]))

    def is_fenced(self, group: CallGroup) -> bool:
        """Whether it stands in a fence that shows code, unlike one inside a call's tags or one that marks calls."""
        if group.fence is None or (group.fence and self.pieces[group.fence - 1].kind == "open"):
            return False
        fence = self.pieces[group.fence]
        return not (
            _CALL_FENCE.fullmatch(self.text, fence.start, fence.end) or self.gaps[group.fence].strip() == _ACTION
        )

    def is_in_program(self, group: CallGroup) -> bool:
        """Whether it stands amid other code, in a fence that names a programming language."""
        if group.fence is None or group.fence not in self.code_in:
            return False
        return not DATA_FENCE.fullmatch(self.text, self.pieces[group.fence].start, self.pieces[group.fence].end)

    def programs(self, lookup: Lookup) -> Iterator[tuple[int, int]]:
        """The spans of code that is an answer: a fence in a programming language that does not open with a call."""
        fences = [piece for piece in self.pieces if piece.kind == "fence"]
        for opening, closing in zip_longest(fences[::2], fences[1::2]):
            end = closing.start if closing else len(self.text)
            if opens_program(self.text, opening, end, lookup):
                yield opening.end, end
        yield from ((one.start, line_end(self.text, one.end)) for one in self.pieces[:100] if one.kind == "code")

    def _find_groups(self) -> list[CallGroup]:
        groups: list[CallGroup] = []
        fence, lead_in, after_result = None, "", False
        previous: TextPiece | None = None
        for index, piece in enumerate([*self.pieces, None]):
            gap = self.gaps[index]
            joined = self.is_prose_free[index] and ("\n" in gap or JOIN.fullmatch(gap))
            if not self.is_prose_free[index]:
                lead_in = gap
                if fence is not None or _CODE_LINE.search(gap):
                    self.code_in.add(fence)
            if previous and previous.kind == "call":
                groups[-1].gaps.append(gap)
                groups[-1].after = piece
            if piece is None:
                break
            if piece.kind == "call":
                if previous and previous.kind == "call" and joined:
                    groups[-1].calls.append(piece)
                else:
                    groups.append(CallGroup([piece], [gap], previous, None, lead_in, fence, after_result))
            elif piece.kind == "fence":
                fence = index if fence is None else None
            elif piece.kind == "code":
                self.code_in.add(fence)
            after_result |= piece.kind == "result"
            previous = piece
        return groups


# Which calls are meant, and how surely


_RUN = r"(?:run|call|execut|send|invok|us|mak|do)(?:e|n?ing)?"
_DECLINED = lazy_pattern(
    rf"(?:\b(?:not|never|cannot|avoid|refuse to|instead of|rather than)|n['\u2019]t)\s(?:\w++\s){{0,2}}{_RUN}\b"
    r"|\b(?:I|we) (?:have |already |just |previously ){0,2}(?:ran|called|executed|invoked)\b"
    r"|\b(?:said|says|wrote|reads|contains|contained)(?: \w++){0,3}:\Z|(?:^|\s)[\"\u201c][^\"\u201d]*+\Z"
    r"|\b(?:wrong|incorrect|invalid|bad)(?: \w++)?[*:]"
    r"|\b(?:I|we) (?!need|proceed)\w+ed\b[^.:\n]{0,80}\b(?:with|using|via):\Z"
    r"|\bwhat (?:I|we) would\b|\bto (?:undo|revert)\b|\byourself\b|\bfor example\b|\blooks? like\b"
    r"|\b(?:available (?:tools|functions)|(?:tools|functions)(?: available| I have| I can use))(?: are)?:\Z",
    re.IGNORECASE,
)
_ASKS_LEAVE = lazy_pattern(
    r"\b(?:(?:shall|should|may|can) (?:I|we)|(?:like|want) me to) (?:now )?(?:run|proceed|go ahead|execute|continue)\b"
    r"|\b(?:if|once|until|after|when) you (?:confirm|approve|agree)\b|\b(?:for|need) your (?:approval|confirmation)\b"
    r"|\bplease confirm\b|\b(?:reply|type|say|answer) \W?(?:yes|ok|confirm)\b",
    re.IGNORECASE,
)
_ASKS_FOR_VALUES = lazy_pattern(
    r"\b(?:please|could you|can you) (?:please )?(?:provide|tell|specify|confirm)\b|^(?:which|what)\b[^\n.]{0,200}\?",
    re.IGNORECASE | re.MULTILINE,
)
_PLACEHOLDER = lazy_pattern(r"<[\w -]++>|\.\.\.|(?i:your[_ -][\w -]++)")
_ALTERNATIVE = lazy_pattern(
    r"[\W\d]*+(?:or|alternatively|otherwise|if|wait|actually|oops|sorry|correction|option)\b|.*\b(?:instead|I meant)\b",
    re.IGNORECASE,
)
_ARGUMENTS_KEY = lazy_pattern(r"""["']arguments["']\s*+:""")
_SENTENCE_END = lazy_pattern(r"(?<=[.!?])\s++|\n")

_WHOLE = Note(Signal.OTHER_NOTATION, "the reply is wholly calls, in a known envelope")
_SET_APART = Note(Signal.PLAIN_IN_CONTEXT, "the call is set apart from the prose around it")
_AFTER_PROSE = Note(Signal.AFTER_PROSE, "the call follows prose in the message's text, which may only be showing it")
_AMID_PROSE = Note(Signal.AMID_PROSE, "the call stands within the message's text, which may only be showing it")
_doubt = partial(Note, Signal.MAY_NOT_BE_MEANT)
_QUOTED = _doubt("the call is quoted inside a sentence")


def meant_calls(layout: TextLayout, state: ParseState) -> list[TextPiece]:
    """The calls of a text, each with a note on where it stood.

    A message has a channel of its own for calls, so its text is an answer unless it is nothing but calls.
    """
    in_message, is_whole = state.is_in_message, not layout.has_prose
    for group in layout.groups:
        _settle_intent(group, layout, state, is_whole=is_whole)
        if in_message:  # it may well be a final answer in JSON or code
            _keep_tools_only(group, layout, state)
    is_whole &= all(piece.intent == "meant" for group in layout.groups for piece in group.calls)
    if in_message:
        is_whole = is_whole and layout.is_only_calls()
        state.has_prose |= not is_whole
    doubt = None if is_whole else _doubt_of_text(layout, in_message)
    placed: list[tuple[CallGroup, TextPiece, Note | None]] = []
    for group in layout.groups:
        doubt_of_group = None if is_whole else _doubt_of_group(group, layout) or doubt
        for piece, on_own_line in zip(group.calls, group.on_own_lines(), strict=True):
            if piece.intent != "meant" or (in_message and not piece.tagged and layout.is_in_program(group)):
                continue
            if is_whole:
                placed.append((group, piece, _WHOLE if layout.is_wrapped or _has_envelope(group, piece) else None))
            elif piece.tagged:
                placed.append((group, piece, _doubt_of_tagged(group, layout) or _set_apart(group, layout, in_message)))
            elif on_own_line:
                placed.append((group, piece, doubt_of_group or _doubt_of_values(piece) or _SET_APART))
            elif _counts_in_sentence(group, piece, layout.text, in_message):
                placed.append((group, piece, _QUOTED))
    for _, piece, note in placed:
        if note:
            piece.note(*note)
    return [piece for _, piece, _ in placed] if len(layout.groups) == 1 else _without_repeats(placed, state)


def _set_apart(group: CallGroup, layout: TextLayout, in_message: bool) -> Note:
    """The note on markup that stands with prose."""
    if not in_message:
        return _SET_APART
    return _AFTER_PROSE if layout.ends_in_calls and not layout.is_fenced(group) else _AMID_PROSE


def _settle_intent(group: CallGroup, layout: TextLayout, state: ParseState, *, is_whole: bool) -> None:
    """Decide, by their company, on the pieces that name no known tool."""
    if all(piece.intent == "meant" for piece in group.calls):
        return
    has_call = any(piece.intent == "meant" for piece in group.calls)
    is_list = "[" in group.punctuation
    is_bare = is_whole and group.fence is None
    for index, (piece, on_own_line) in enumerate(zip(group.calls, group.on_own_lines(), strict=True)):
        draft, is_python = piece.drafts[-1], piece.wording.style == "python"
        shares_line = index > 0 and "\n" not in group.gaps[index]
        if has_call and (is_list or shares_line or piece.is_cut):
            piece.intent = "meant"
        elif piece.intent == "plausible" and group.fence not in layout.code_in:
            is_complete = not draft.fault and not any(note.is_doubt for note in draft.notes)
            if not on_own_line:
                fits = is_complete and state.lookup.takes(draft.arguments)
                piece.intent = "meant" if fits and not is_mention(layout.text, piece.start, piece.end) else "doubtful"
                continue
            fits = is_complete and ((is_python and is_list) or state.lookup.takes(draft.arguments))
            stands_alone = is_bare or (is_whole and (piece.is_cut or is_list or not is_python))
            piece.intent = "meant" if has_call or stands_alone or fits else "doubtful"
    others = [piece for piece in group.calls if piece.intent != "meant"]
    if others and (has_call or (group.fence is not None and others[0].wording.style == "python")):
        layout.code_in.add(group.fence)


def _keep_tools_only(group: CallGroup, layout: TextLayout, state: ParseState) -> None:
    """Drop a group that calls no real tool.

    A made-up name still counts if a tool takes its arguments, or if it is the whole reply and is a step or has the key
    `arguments`.
    """

    def is_tools(piece: TextPiece) -> bool:
        draft = piece.drafts[-1]
        is_step = draft.entry is not None and draft.entry.is_foreign
        is_plain = not layout.has_prose and (is_step or _ARGUMENTS_KEY.search(layout.text, piece.start, piece.end))
        is_taken = group.fence is None and is_identifier_like(draft.name) and state.lookup.takes(draft.arguments)
        return bool(piece.tagged or state.lookup.near(draft.name) or is_plain or is_taken)

    if not any(map(is_tools, group.calls)):
        for piece in group.calls:
            piece.intent = "doubtful"


def _has_envelope(group: CallGroup, piece: TextPiece) -> bool:
    if piece.wording.style in ("json", "markup"):
        return True
    edges = group.gaps[0] + group.gaps[-1] if len(group.calls) > 50 else "".join(group.gaps)
    return "`" in edges[-400:] or (piece.wording.style == "python" and group.gaps[0][-50:].rstrip().endswith("["))


def _counts_in_sentence(group: CallGroup, piece: TextPiece, text: str, in_message: bool) -> bool:
    draft = piece.drafts[-1]
    is_anyones = not draft.arguments and not is_identifier_like(draft.name.rpartition(".")[2])  # as `now()` is
    if piece.quotable and not (in_message and (is_anyones or is_mention(text, piece.start, piece.end))):
        return True
    # A line that opens with a call and trails off is no mere mention.
    opens_line = (
        piece is group.calls[0] and is_punctuation(group.gaps[0].rpartition("\n")[2]) and group.gaps[0][-1:] not in "`*"
    )
    is_first = piece is group.calls[0] and group.before is None and not group.gaps[0].strip(" \n[")
    return bool(draft.fault) and (opens_line or is_first)


def _last_sentence(prose: str) -> str:
    lines, _, last = prose[-400:].strip().rpartition("\n")
    return _SENTENCE_END.split(lines.strip() if is_punctuation(f"{last} ") else prose[-400:].strip())[-1]


def _doubt_of_text(layout: TextLayout, in_message: bool) -> Note | None:
    groups = [group for group in layout.groups if any(piece.intent == "meant" for piece in group.calls)]
    if not groups:
        return None
    if in_message:
        return _doubt("the call stands in the prose of a message that made no call of its own")
    if any(piece.tagged for group in groups for piece in group.calls):
        return _doubt("the call stands outside the tags that hold the reply's other calls")
    if _ASKS_LEAVE.search(layout.gaps[-1][:1000]) or _ASKS_LEAVE.search(groups[0].lead_in[-400:]):
        return _doubt("the reply asks for leave to make the call")
    if _ASKS_FOR_VALUES.search(layout.gaps[-1][:1000]):
        return _doubt("the reply ends with a question, so the call may be an example")
    apart = [group for group in groups if any(group.on_own_lines())]
    if any(
        _ALTERNATIVE.match(_last_sentence(group.lead_in)) for group in apart[1:] if group.lead_in != apart[0].lead_in
    ):
        return _doubt("the reply offers its calls as alternatives, or corrects itself")
    return None


def _doubt_of_group(group: CallGroup, layout: TextLayout) -> Note | None:
    if group.fence in layout.code_in:
        return _doubt("the call stands amid other code or data, which may change its meaning")
    if _DECLINED.search(_last_sentence(group.lead_in)):
        return _doubt("the sentence before the call quotes it, or says that it is not to be made")
    return _doubt_after_result(group)


def _doubt_of_values(piece: TextPiece) -> Note | None:
    values = (value for draft in piece.drafts for value in draft.arguments.values())
    if any(isinstance(value, str) and _PLACEHOLDER.fullmatch(value) for value in values):
        return _doubt("a value looks like a placeholder, so the call may be an example")
    return None


def _doubt_of_tagged(group: CallGroup, layout: TextLayout) -> Note | None:
    first, last = group.calls[0], group.after if group.after and group.after.kind == "close" else group.calls[-1]
    if last.kind == "close" and not is_punctuation(group.gaps[-1]):
        return _doubt("other text shares the call's tag")
    start = group.before.start if group.before and group.before.kind == "open" else first.start
    before = layout.text[max(start - 200, 0) : start].rpartition("\n")[2].strip()
    after = layout.text[last.end : last.end + 200].partition("\n")[0].strip(" \t\r`")
    if (before[-1:].isalpha() or before[-1:] == "`") and after[:1].isalpha():
        return _QUOTED
    if _DECLINED.search(_last_sentence(group.lead_in)) and group.lead_in.rstrip().endswith(":"):
        return _doubt("the sentence before the call says that it is not to be made")
    return _doubt_after_result(group)


def _doubt_after_result(group: CallGroup) -> Note | None:
    return _doubt("the call follows a tool result that the model wrote itself") if group.after_result else None


def _without_repeats(placed: list[tuple[CallGroup, TextPiece, Note | None]], state: ParseState) -> list[TextPiece]:
    """Leave out a call that an explanation repeats. Repeats within one run, or each in a tag, are meant."""
    by_weight = sorted(placed, key=lambda entry: (not entry[1].tagged, entry[2] is _QUOTED))
    firsts: dict[tuple[str, str], tuple[CallGroup, TextPiece]] = {}
    repeats: dict[TextPiece, tuple[TextPiece, Note | None]] = {}
    copier = Copier(state.limits)
    for group, piece, note in by_weight:
        draft = piece.drafts[-1]
        if len(piece.drafts) > 1 or (key := draft.identity(copier)) is None:
            continue
        first_group, first = firsts.setdefault(key, (group, piece))
        original = first.drafts[-1]
        has_own_label = draft.label and original.label and draft.label != original.label
        if first_group is not group and not piece.tagged and not has_own_label and draft.id in (None, original.id):
            repeats[piece] = first, note
    singles = [piece.start for _, piece, _ in placed if piece not in repeats and _may_change(piece, state)]
    singles = sorted(set(singles) - {first.start for first, _ in repeats.values()})
    for piece, (first, note) in list(repeats.items()):
        original = first.drafts[-1]
        if note is not _QUOTED and bisect(singles, first.start) != bisect(singles, piece.start):
            del repeats[piece]  # tests are run, a file is changed, and the tests are run again
            piece.note(Signal.MAY_NOT_BE_MEANT, "the call is written again after another, and may only be a reminder")
            continue
        original.label = original.label or piece.drafts[-1].label
        signal = Signal.OTHER_NOTATION if note is _QUOTED else Signal.PLAIN_IN_CONTEXT
        original.note(signal, "the call is repeated in the reply, and is read once")
    return [piece for _, piece, _ in placed if piece not in repeats]


def _may_change(piece: TextPiece, state: ParseState) -> bool:
    tool = state.lookup.known(piece.drafts[-1].name)
    return tool is None or tool.effects != "read_only"
