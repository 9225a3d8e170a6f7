"""The steps that a pointer can point at, by their names and numbers, and the keys that they give."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from refraction.catalog.tool import Tool
from refraction.model.lexicon import OUTPUT_WORDS, STEP_WORDS
from refraction.model.names import fold, stems
from refraction.model.references import split_label
from refraction.model.values import Path, grouped
from refraction.parser.lookup import is_identifier_like
from refraction.parser.plans.notation import Entry
from refraction.parser.plans.pointers import Key, path_of

_WRAPPERS = OUTPUT_WORDS | STEP_WORDS | {"item", "value", "body", "parameter"}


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
        self.by_tool = {name: found for name, found in by_tool.items() if len(found) == 1 and name not in self._named}
        self._named |= self.by_tool
        self.names = frozenset(self._named)
        self.output_keys = OUTPUT_WORDS.union(*(tool.shape.by_key for tool in set(tools) if tool))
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
        earlier = bisect_left(targets, reader, key=lambda target: target.step)
        return targets[max(earlier - 1, 0)]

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
            if not OUTPUT_WORDS.isdisjoint(words) or (declared and (start or words == ("step",))):
                start = place + 1
        return keys[start:]

    def has_keys(self, step: int, keys: Sequence[Key]) -> bool:
        """Whether these are keys that the step is known to give, or a word for its whole result."""
        return self.declares(step, keys) or len(self.unwrapped(step, keys)) < len(keys)

    def declares(self, step: int, keys: Sequence[Key]) -> bool:
        tool, own = self.tool(step), self.unwrapped(step, keys)
        return bool(own and tool and tool.shape.fields and tool.shape.types_at(path_of(own)) is not None)
