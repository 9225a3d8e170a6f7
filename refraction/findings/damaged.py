"""A text that is written back with what a reader did to it, or with what a broken escape left in it."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder
from refraction.gate.harm import may_act
from refraction.history.identifiers import Value
from refraction.history.origins import Source
from refraction.history.spelling import squeezed
from refraction.model.lazy import lazy_pattern
from refraction.model.values import as_json, show_path, show_value, strings

_CONTROL = lazy_pattern(r"[\x00-\x08\x0b\x0c\x0e-\x1a](?:[^\W_]{2}|(?<=[^\W\d_].)[^\W_])")
"""A control character within a word, as `\\u0000fc` for `ü` or `\\frac` leaves. Alone, it is a separator or a key."""
_NUMBER = lazy_pattern(r"^ {0,7}(?:L?(\d{1,6})(?:[\t|\u2192]|: | \| ?))", re.MULTILINE)
_TABLES = (".csv", ".tsv", ".psv")
_MASK = lazy_pattern(
    r"[\[<]?\b(?:REDACTED|MASKED)\w*[\]>]?|[\[<](?:redacted|masked|hidden)[^\]>\n]{0,30}[\]>]|[*\u2022]{3,}"
)
_ASSIGNED = lazy_pattern(r"""([\w.-]+)["']? ?[:=] ?["']?[\w-]{0,12}\Z""")
_CUT = lazy_pattern(
    r"[\[<(][^\n\[<(]{0,60}\b(?:truncat|clipp|omitt|more (?:line|char|byte|row)|cut off)[^\n\]>)]{0,80}[\]>)]",
    re.IGNORECASE,
)
_ASIDE = lazy_pattern(r"(?:#|//|--|;|%|\{?/\*|<!--|\[|\(|\.\.\.|\u2026).{0,120}")
"""A line that is a comment, or stands in brackets."""
_ELIDES = lazy_pattern(
    r"\A\W{0,6}(?:\.\.\.|\u2026)(?!\w)"
    r"|\b(?:rest of (?:the )?|existing |remaining |previous )(?:file|code|content|function|method|class|text|document)"
    r"|\A(?:\W{0,6}[\[(]|\W*(?:the )?(?:rest|everything else)\b).*\b(?:unchanged|same|omitted|as before)\b"
    r"|unver\u00e4ndert|inchang|sin cambios|inalterad|invariat|\u4e0d\u53d8|\u7701\u7565",
    re.IGNORECASE,
)
"""It opens with an ellipsis, or speaks of the text itself and not of what the code does."""
_SECRET = lazy_pattern(r"(?i)pass|pwd|secret|key|token|credential|auth|card|dsn")
_MAX_MARKS = 100
_LEAD = 20
"""So much text before a cut shows that it was copied with it."""


class Damaged(ValueFinder):
    """Finds damage in a text. A file may really hold such text, so a model that was told and insists gets through."""

    codes: ClassVar = {
        "damaged-content": "A text has a reader's line numbers, mask or cut, a remark in place of lines that it would "
        "remove, or a control character within a word."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        if not isinstance(text := one.value, str):
            return None
        damage = self._control(text) if not text.isprintable() else None
        if damage is None and _may_be_marked(text) and may_act(tool, self._flow.policy):
            beside = islice(strings(self._flow.steps[index].arguments), _MAX_MARKS)
            others = [other for path, other in beside if path != one.path]
            found = (*self._mask(text, others), *self._cut(text))
            if "\n" in text:
                found += (*self._numbering(text, others), *self._elision(text, others))
            # An edit that has the mark in the text that it replaces, too, fails unless the file really has it.
            given = (*others, one.described, tool.description)
            damage = next((it for it in found if not any(it[0].strip("#/ ") in other for other in given)), None)
        if damage is None or self._flow.context.has_said(damage[0]) or self._history.has_sent(damage[0]):
            return None
        mark, what, advice = damage
        fact = f"{show_path(one.path)} holds {show_value(mark)}, {what}."
        return Finding("damaged-content", fact, advice, blocks=True, path=one.path, found=mark, is_doubt=True)

    def _control(self, text: str) -> tuple[str, str, str] | None:
        found = _CONTROL.search(text)
        if found is None or any(found[0] in it.text or as_json(found[0])[1:-1] in it.text for it in self._results("")):
            return None
        return found[0], "with a control character that a broken escape may have left", "Write the text as it is meant."

    def _mask(self, text: str, others: list[str]) -> Iterator[tuple[str, str, str]]:
        """Find a masked field that is sent on whole, or a masked setting that is written back to where it was read."""
        for found in islice(_MASK.finditer(text), _MAX_MARKS):
            if text == found[0] or (len(text) < 60 and len(text.split()) == 1 and "=" not in text):
                mark, sources = text, self._results(text)
            elif (assigned := _ASSIGNED.search(text, max(found.start() - 80, 0), found.start())) and (
                found[0][0] in "[<" or _SECRET.search(assigned[1]) or text.startswith("@", found.end())
            ):
                mark, sources = assigned[0] + found[0], self._read(others)
            else:
                continue
            shown = (text for source in sources for text in (source.text, *(field.text for field in source.fields)))
            if any(mark == other if mark == text else mark in other for other in shown):
                yield mark, "which a result showed in place of a hidden value", "It would replace the real one."
                return

    def _cut(self, text: str) -> Iterator[tuple[str, str, str]]:
        for found in islice(_CUT.finditer(text), _MAX_MARKS):
            lead = text[max(found.start() - _LEAD, 0) : found.start()].rpartition("\n")[2]
            copied, is_own_line = lead + found[0], not lead.strip(" .\u2026")
            ends = (field.text.rstrip() for source in self._results(copied) for field in source.fields)
            if any(end.endswith(copied) or (is_own_line and copied in end) for end in ends):
                yield found[0], "which marks where a result was cut short", "Read the whole text first."
                return

    def _numbering(self, text: str, others: list[str]) -> Iterator[tuple[str, str, str]]:
        if not _NUMBER.match(text) or any(other.endswith(_TABLES) for other in others):
            return
        lines, numbers = text.strip("\n").split("\n"), [*map(int, _NUMBER.findall(text))]
        if len(numbers) < max(3, len(lines) - 2) or any(later < first for first, later in pairwise(numbers)):
            return
        for shown in self._texts_read(others):
            # A reader numbers every line. A numbered list within a file has other lines around it.
            read = shown.split("\n")
            same = [*filter({*read}.__contains__, lines)]
            if same[1:] and len(_NUMBER.findall(shown)) >= len(read) - 4:
                yield same[0], "with the line number that the reading tool put before it", "Leave the numbers out."
                return

    def _elision(self, text: str, others: list[str]) -> Iterator[tuple[str, str, str]]:
        """Find a new remark such as `# ... rest unchanged`, in a text that loses lines of the original."""
        lines = _lines(text)
        remarks = {line: None for line in lines if _ASIDE.fullmatch(line) and _ELIDES.search(line)}
        if not remarks:
            return
        replaced = [other for other in others if "\n" in other]
        originals = [{*_lines(_NUMBER.sub("", it))} for it in (*replaced, *self._texts_read(others))]
        new = next((line for line in remarks if not any(line in original for original in originals)), None)
        kept = {*lines} - remarks.keys()
        if new and any(kept & old and len(old) - len(kept) >= 2 for old in originals[: len(replaced) or None]):
            yield new, "in place of lines that would be lost", "Write the text in full."

    def _results(self, text: str) -> list[Source]:
        """The successful results that may hold this text."""
        return [it for it in self._tracer.sources_with(squeezed(text)) if it.result and not it.result.looks_failed]

    def _read(self, others: list[str]) -> list[Source]:
        """The results about the thing that the call writes to: their calls share a value with it, such as a path."""
        names = {other for other in others if other and "\n" not in other}
        calls = ((source, self._tracer.call_of(source)) for source in self._results("")) if names else ()
        paths = {name for name in names if "." in name}  # it may stand in a command, such as `cat`
        sent = ((source, text) for source, call in calls if call for _, text in strings(call.args))
        return [*{it: None for it, text in sent if text in names or not paths.isdisjoint(text[:500].split())}]

    def _texts_read(self, others: list[str]) -> Iterator[str]:
        """The texts of that thing that were read, or that an earlier call wrote."""
        for source in reversed(self._read(others)):
            call = self._tracer.call_of(source)
            written = (text for _, text in strings(call.args if call else None))
            yield from (text for text in (*(field.text for field in source.fields), *written) if "\n" in text)


def _may_be_marked(text: str) -> bool:
    return not text.isalnum() and bool(_MASK.search(text) or _CUT.search(text) or "\n" in text)


def _lines(text: str) -> list[str]:
    return [*filter(None, map(str.strip, text.split("\n")))]
