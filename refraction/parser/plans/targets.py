"""Whether a pointer is a reference, and to which step."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple
from unicodedata import category

from refraction.catalog.media import split_file
from refraction.catalog.tool import Tool
from refraction.model.grouping import grouped
from refraction.model.lexicon import OUTPUT_WORDS, STEP_WORDS
from refraction.model.names import fold, stems
from refraction.model.references import split_label
from refraction.model.values import Path
from refraction.parser.lookup import is_identifier_like
from refraction.parser.plans.notation import Entry
from refraction.parser.plans.pointers import POINTING, Key, Pointer, path_of

_EVERYDAY = frozenset("([-+*./'\"\u201c\u2018")
_WRAPPERS = OUTPUT_WORDS | STEP_WORDS | {"item", "value", "body", "parameter"}


class Sureness(IntEnum):
    TEXT = 0
    POSSIBLE = 1
    """It is text, unless the plan shows that it writes its references so."""
    PLAUSIBLE = 2
    """It stands in a text, and nothing around it says that it is a price."""
    PROBABLE = 3
    SURE = 4


class Target(NamedTuple):
    step: int
    keys: Path
    """Those that the name itself stands for."""


class Steps:
    """The steps of one plan, by all that they are called."""

    def __init__(self, entries: Sequence[Entry], tools: Sequence[Tool | None]) -> None:
        self.entries = entries
        self.tools = tools
        self.is_foreign = any(entry.is_foreign for entry in entries)
        own = ((fold(name), Target(step, ())) for step, entry in enumerate(entries) for name in entry.names)
        given = [(name, Target(step, keys)) for step, one in enumerate(entries) for name, keys in one.outputs.items()]
        self._named = grouped(sorted((*own, *((fold(name), to) for name, to in given)), key=lambda pair: pair[1].step))
        self.is_nameless = not self._named
        by_tool = grouped((fold(tool.name), Target(step, ())) for step, tool in enumerate(tools) if tool)
        self._by_tool = {name: found for name, found in by_tool.items() if len(found) == 1 and name not in self._named}
        self._named |= self._by_tool
        self.names = frozenset(self._named)
        self._output_keys = OUTPUT_WORDS.union(*(tool.shape.by_key for tool in set(tools) if tool))
        self.written = frozenset(name for entry in entries for name in (*entry.names, *entry.outputs))
        self.outputs = frozenset(name for name, _ in given if is_identifier_like(name))
        """Names that are made up to be used again, and so need no marks."""
        numbered = [(entry.number, step) for step, entry in enumerate(entries) if entry.number is not None]
        self.numbers = dict(sorted(dict(reversed(numbered)).items(), key=lambda pair: pair[1]))
        self.is_numbered = bool(numbered)
        self.repeats_numbers = len(self.numbers) < len(numbered)
        self.stems: dict[str, set[str]] = {}
        """Of names such as `#E1` and `#E2`, each with the signs that are written before it."""
        for entry in entries:
            for stem, number in map(split_label, (*entry.names, *entry.outputs)):
                if number is not None:
                    signs = self.stems.setdefault(stem, {""} if entry.outputs else set())
                    signs.update((entry.line.before,) if entry.line and entry.line.before else ())

    def named(self, name: str, reader: int) -> Target:
        """A later step hides an earlier one of the same name."""
        targets = self._named[fold(name)]
        return next((target for target in reversed(targets[:50]) if target.step < reader), targets[0])

    def tool(self, step: int) -> Tool | None:
        return self.tools[step] if 0 <= step < len(self.tools) else None

    def unwrapped(self, step: int, keys: Sequence[Key]) -> Sequence[Key]:
        """Without the planner's own words for a result, such as `.output` and `.item.json`."""
        declared = tool.shape.by_key if (tool := self.tool(step)) else {}
        start = 0
        for place, key in enumerate(keys[:3]):
            words = stems(str(key.key))
            if not words or fold(str(key.key)) in declared or not _WRAPPERS.issuperset(words):
                break
            if not OUTPUT_WORDS.isdisjoint(words) or (declared and start):
                start = place + 1
        return keys[start:]

    def has_keys(self, step: int, keys: Sequence[Key]) -> bool:
        """Whether these are keys that the step is known to give, or a word for its whole result."""
        tool, own = self.tool(step), self.unwrapped(step, keys)
        is_declared = bool(own and tool and tool.shape.fields and tool.shape.types_at(path_of(own)) is not None)
        return is_declared or len(own) < len(keys)

    def sureness_of_name(self, pointer: Pointer, reader: int, *, is_whole: bool) -> Sureness:
        step, name = self.named(pointer.name, reader).step, pointer.name
        is_numbered, is_quoted = split_label(name)[1] is not None, pointer.head.endswith(("'", '"'))
        if not POINTING.issuperset(pointer.lead) and not (pointer.is_strong and (is_numbered or is_quoted)):
            return Sureness.TEXT
        has_keys = self.has_keys(step, pointer.keys or ())
        if fold(name) in self._by_tool and not (has_keys or self.is_foreign):
            return Sureness.TEXT
        if fold(name) in self._by_tool and has_keys and is_whole and pointer.is_marked:
            return Sureness.SURE
        if pointer.is_strong:
            is_named = (
                is_numbered or has_keys or self.is_foreign or pointer.lead or (pointer.keys and "{{" in pointer.head)
            )
            return Sureness.SURE if is_named else Sureness.POSSIBLE if name.isupper() else Sureness.PROBABLE
        if name not in self.written or pointer.keys is None or (split_file(pointer.text) and not has_keys):
            return Sureness.TEXT
        if pointer.text[pointer.end : pointer.end + 1] in ("_", "/", ":") and not has_keys and not pointer.is_marked:
            return Sureness.TEXT
        if pointer.is_marked:
            is_named = is_numbered or has_keys or pointer.lead or name in self.outputs
            return Sureness.SURE if is_named or (is_whole and self.is_foreign) else Sureness.POSSIBLE
        if step >= reader or " " in pointer.head:
            return Sureness.TEXT
        if has_keys or name in self.outputs or (is_numbered and self.is_foreign):
            return Sureness.SURE
        return Sureness.PROBABLE if name in self.entries[step].outputs else Sureness.TEXT

    def sureness_of_number(self, pointer: Pointer, *, is_whole: bool) -> Sureness:
        lead, marks = pointer.lead, pointer.head.strip()
        if not pointer.is_number:  # the step before
            is_reference = pointer.is_strong or (is_whole and marks == "$")
            return Sureness.SURE if is_reference and POINTING.issuperset(lead) else Sureness.TEXT
        if pointer.keys is None and not pointer.is_strong:
            return Sureness.TEXT
        if len(lead) > 3 or "of" in lead or (pointer.keys and isinstance(pointer.keys[0].key, int) and not lead):
            return Sureness.TEXT  # prose is the checker's, and `$1.50` is a price
        has_output = is_whole and any(fold(str(key.key)) in self._output_keys for key in pointer.keys or ())
        if pointer.says_step and POINTING.issuperset(lead):
            is_subscript = is_whole and pointer.head.endswith("[") and lead
            if pointer.is_strong or is_subscript or has_output:
                return Sureness.SURE
            is_signed = (
                pointer.is_marked or (lead == ("step",) and self.is_foreign and self.is_numbered)
            ) and " " not in pointer.text
            return Sureness.TEXT if not is_signed else Sureness.PROBABLE if is_whole else Sureness.POSSIBLE
        if not pointer.is_marked or not (self.is_numbered or self.is_nameless or self.is_foreign):
            return Sureness.TEXT
        if pointer.is_strong or (has_output and not lead):
            return Sureness.SURE if self.is_foreign or (self.is_numbered and not lead) else Sureness.POSSIBLE
        is_counted = self.is_numbered or (self.is_foreign and self.is_nameless)
        if marks == "#E" or (marks == "$" and (is_whole or self.is_numbered)):
            return Sureness.PROBABLE if is_counted else Sureness.POSSIBLE
        is_odd = is_whole and self.is_foreign and is_counted and _has_odd_marks(pointer.text)
        return Sureness.PROBABLE if is_odd else Sureness.POSSIBLE


def _has_odd_marks(text: str) -> bool:
    """`<res-0>`, `@@1` and `OUT[0]` have no everyday use, as `-1`, `#1`, `(1)` and `<1%` have."""
    first, last = text[0], text[-1]
    if " " in text or first in _EVERYDAY:
        return False
    is_enclosed = first == last or (first, last) == ("<", ">") or category(first) in ("Ps", "Pi")
    return last == "]" if first.isalnum() else is_enclosed or text.startswith(first * 2)
