"""Which of a text's calls were meant to run, and how sure that is."""

import re
from bisect import bisect
from functools import partial

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.drafts import Reading
from refraction.parser.faults import Note
from refraction.parser.lookup import is_identifier_like
from refraction.parser.text.layout import Layout, Run
from refraction.parser.text.mentions import is_mention
from refraction.parser.text.pieces import Piece, is_glue
from refraction.parser.values.plain import Copier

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


def meant_calls(layout: Layout, reading: Reading) -> list[Piece]:
    """The calls of a text, each with a note on where it stood.

    A message has a channel of its own for calls, so its text is an answer unless it is nothing but calls.
    """
    in_message, is_whole = reading.is_in_message, not layout.has_prose
    for run in layout.runs:
        _settle_intent(run, layout, reading, is_whole=is_whole)
        if in_message:  # it may well be a final answer in JSON or code
            _keep_tools_only(run, layout, reading)
    is_whole &= all(piece.intent == "meant" for run in layout.runs for piece in run.calls)
    if in_message:
        is_whole = is_whole and layout.is_only_calls()
        reading.has_prose |= not is_whole
    doubt = None if is_whole else _doubt_of_text(layout, in_message)
    placed: list[tuple[Run, Piece, Note | None]] = []
    for run in layout.runs:
        doubt_of_run = None if is_whole else _doubt_of_run(run, layout) or doubt
        for piece, on_own_line in zip(run.calls, run.on_own_lines(), strict=True):
            if piece.intent != "meant" or (in_message and not piece.tagged and layout.is_in_program(run)):
                continue
            if is_whole:
                placed.append((run, piece, _WHOLE if layout.is_wrapped or _has_envelope(run, piece) else None))
            elif piece.tagged:
                placed.append((run, piece, _doubt_of_tagged(run, layout) or _set_apart(run, layout, in_message)))
            elif on_own_line:
                placed.append((run, piece, doubt_of_run or _doubt_of_values(piece) or _SET_APART))
            elif _counts_in_sentence(run, piece, layout.text, in_message):
                placed.append((run, piece, _QUOTED))
    for _, piece, note in placed:
        if note:
            piece.note(*note)
    return [piece for _, piece, _ in placed] if len(layout.runs) == 1 else _without_repeats(placed, reading)


def _set_apart(run: Run, layout: Layout, in_message: bool) -> Note:
    """The note on markup that stands with prose."""
    if not in_message:
        return _SET_APART
    return _AFTER_PROSE if layout.ends_in_calls and not layout.is_fenced(run) else _AMID_PROSE


def _settle_intent(run: Run, layout: Layout, reading: Reading, *, is_whole: bool) -> None:
    """Decide, by their company, on the pieces that name no known tool."""
    if all(piece.intent == "meant" for piece in run.calls):
        return
    has_call = any(piece.intent == "meant" for piece in run.calls)
    is_list = "[" in run.punctuation
    is_bare = is_whole and run.fence is None
    for index, (piece, on_own_line) in enumerate(zip(run.calls, run.on_own_lines(), strict=True)):
        draft, is_python = piece.drafts[-1], piece.wording.style == "python"
        shares_line = index > 0 and "\n" not in run.gaps[index]
        if has_call and (is_list or shares_line or piece.is_cut):
            piece.intent = "meant"
        elif piece.intent == "plausible" and run.fence not in layout.code_in:
            is_complete = not draft.fault and not any(note.is_doubt for note in draft.notes)
            if not on_own_line:
                fits = is_complete and reading.lookup.takes(draft.arguments)
                piece.intent = "meant" if fits and not is_mention(layout.text, piece.start, piece.end) else "doubtful"
                continue
            fits = is_complete and ((is_python and is_list) or reading.lookup.takes(draft.arguments))
            stands_alone = is_bare or (is_whole and (piece.is_cut or is_list or not is_python))
            piece.intent = "meant" if has_call or stands_alone or fits else "doubtful"
    others = [piece for piece in run.calls if piece.intent != "meant"]
    if others and (has_call or (run.fence is not None and others[0].wording.style == "python")):
        layout.code_in.add(run.fence)


def _keep_tools_only(run: Run, layout: Layout, reading: Reading) -> None:
    """A made-up name counts if a tool takes its arguments, or if it is all the reply and a step or says `arguments`."""

    def is_tools(piece: Piece) -> bool:
        draft = piece.drafts[-1]
        is_step = draft.entry is not None and draft.entry.is_foreign
        is_plain = not layout.has_prose and (is_step or _ARGUMENTS_KEY.search(layout.text, piece.start, piece.end))
        is_taken = run.fence is None and is_identifier_like(draft.name) and reading.lookup.takes(draft.arguments)
        return bool(piece.tagged or reading.lookup.near(draft.name) or is_plain or is_taken)

    if not any(map(is_tools, run.calls)):
        for piece in run.calls:
            piece.intent = "doubtful"


def _has_envelope(run: Run, piece: Piece) -> bool:
    if piece.wording.style in ("json", "markup"):
        return True
    edges = run.gaps[0] + run.gaps[-1] if len(run.calls) > 50 else "".join(run.gaps)
    return "`" in edges[-400:] or (piece.wording.style == "python" and run.gaps[0][-50:].rstrip().endswith("["))


def _counts_in_sentence(run: Run, piece: Piece, text: str, in_message: bool) -> bool:
    draft = piece.drafts[-1]
    is_anyones = not draft.arguments and not is_identifier_like(draft.name.rpartition(".")[2])  # as `now()` is
    if piece.quotable and not (in_message and (is_anyones or is_mention(text, piece.start, piece.end))):
        return True
    # A line that opens with a call and trails off is no mere mention.
    opens_line = piece is run.calls[0] and is_glue(run.gaps[0].rpartition("\n")[2]) and run.gaps[0][-1:] not in "`*"
    is_first = piece is run.calls[0] and run.before is None and not run.gaps[0].strip(" \n[")
    return bool(draft.fault) and (opens_line or is_first)


def _last_sentence(prose: str) -> str:
    lines, _, last = prose[-400:].strip().rpartition("\n")
    return _SENTENCE_END.split(lines.strip() if is_glue(f"{last} ") else prose[-400:].strip())[-1]


def _doubt_of_text(layout: Layout, in_message: bool) -> Note | None:
    runs = [run for run in layout.runs if any(piece.intent == "meant" for piece in run.calls)]
    if not runs:
        return None
    if in_message:
        return _doubt("the call stands in the prose of a message that made no call of its own")
    if any(piece.tagged for run in runs for piece in run.calls):
        return _doubt("the call stands outside the tags that hold the reply's other calls")
    if _ASKS_LEAVE.search(layout.gaps[-1][:1000]) or _ASKS_LEAVE.search(runs[0].lead_in[-400:]):
        return _doubt("the reply asks for leave to make the call")
    if _ASKS_FOR_VALUES.search(layout.gaps[-1][:1000]):
        return _doubt("the reply ends with a question, so the call may be an example")
    apart = [run for run in runs if any(run.on_own_lines())]
    if any(_ALTERNATIVE.match(_last_sentence(run.lead_in)) for run in apart[1:] if run.lead_in != apart[0].lead_in):
        return _doubt("the reply offers its calls as alternatives, or corrects itself")
    return None


def _doubt_of_run(run: Run, layout: Layout) -> Note | None:
    if run.fence in layout.code_in:
        return _doubt("the call stands amid other code or data, which may change its meaning")
    if _DECLINED.search(_last_sentence(run.lead_in)):
        return _doubt("the sentence before the call quotes it, or says that it is not to be made")
    return _doubt_after_result(run)


def _doubt_of_values(piece: Piece) -> Note | None:
    values = (value for draft in piece.drafts for value in draft.arguments.values())
    if any(isinstance(value, str) and _PLACEHOLDER.fullmatch(value) for value in values):
        return _doubt("a value looks like a placeholder, so the call may be an example")
    return None


def _doubt_of_tagged(run: Run, layout: Layout) -> Note | None:
    first, last = run.calls[0], run.after if run.after and run.after.kind == "close" else run.calls[-1]
    if last.kind == "close" and not is_glue(run.gaps[-1]):
        return _doubt("other text shares the call's tag")
    start = run.before.start if run.before and run.before.kind == "open" else first.start
    before = layout.text[max(start - 200, 0) : start].rpartition("\n")[2].strip()
    after = layout.text[last.end : last.end + 200].partition("\n")[0].strip(" \t\r`")
    if (before[-1:].isalpha() or before[-1:] == "`") and after[:1].isalpha():
        return _QUOTED
    if _DECLINED.search(_last_sentence(run.lead_in)) and run.lead_in.rstrip().endswith(":"):
        return _doubt("the sentence before the call says that it is not to be made")
    return _doubt_after_result(run)


def _doubt_after_result(run: Run) -> Note | None:
    return _doubt("the call follows a tool result that the model wrote itself") if run.after_result else None


def _without_repeats(placed: list[tuple[Run, Piece, Note | None]], reading: Reading) -> list[Piece]:
    """Leave out a call that an explanation repeats. Repeats within one run, or each in a tag, are meant."""
    by_weight = sorted(placed, key=lambda entry: (not entry[1].tagged, entry[2] is _QUOTED))
    firsts: dict[tuple[str, str], tuple[Run, Piece]] = {}
    repeats: dict[Piece, tuple[Piece, Note | None]] = {}
    copier = Copier(reading.limits)
    for run, piece, note in by_weight:
        draft = piece.drafts[-1]
        if len(piece.drafts) > 1 or (key := draft.identity(copier)) is None:
            continue
        first_run, first = firsts.setdefault(key, (run, piece))
        original = first.drafts[-1]
        has_own_label = draft.label and original.label and draft.label != original.label
        if first_run is not run and not piece.tagged and not has_own_label and draft.id in (None, original.id):
            repeats[piece] = first, note
    singles = [piece.start for _, piece, _ in placed if piece not in repeats and _may_change(piece, reading)]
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


def _may_change(piece: Piece, reading: Reading) -> bool:
    tool = reading.lookup.known(piece.drafts[-1].name)
    return tool is None or tool.effects != "read_only"
