"""Sound sequences as broken JSON text, which is what json-repair is for."""

import json
import re
from collections.abc import Callable
from random import Random

from comparison.suites import SEED, Problem, case_of, sound_v1, tools_only
from refraction.model.values import Json

Break = Callable[[list[dict[str, Json]], Random], str]

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def _replacing(pattern: str, replacement: str, *, everywhere: bool = False, indent: int | None = None) -> Break:
    """A change to the syntax, which leaves what is inside the strings alone."""

    def change(calls: list[dict[str, Json]], random: Random) -> str:
        text = json.dumps(calls, indent=indent, ensure_ascii=False)
        inside = {place for found in _STRING.finditer(text) for place in range(found.start() + 1, found.end())}
        sites = [found for found in re.finditer(pattern, text) if found.start() not in inside]
        for found in reversed(sites if everywhere else random.sample(sites, min(1, len(sites)))):
            text = text[: found.start()] + found.expand(replacement) + text[found.end() :]
        return text

    return change


def _cut_off(calls: list[dict[str, Json]], random: Random) -> str:
    """In the second half, but before the end of the last call's arguments, so that something is always lost."""
    text = json.dumps(calls, ensure_ascii=False)
    end = len(text[: text.rindex(', "label"')].rstrip('"]}'))
    return text[: random.randrange(end // 2, end - 1)]


BREAKS: dict[str, Break] = {
    "code fence": lambda calls, _: f"```json\n{json.dumps(calls, indent=2)}\n```",
    "prose around it": lambda calls, _: f"I will make these calls:\n{json.dumps(calls)}\nThat should do it.",
    "Python's repr": lambda calls, _: repr(calls),
    "unquoted keys": _replacing(r'"(\w+)":', r"\1:", everywhere=True),
    "curly quotes": _replacing(r'"([^"]*)"', "\N{LEFT DOUBLE QUOTATION MARK}\\1\N{RIGHT DOUBLE QUOTATION MARK}"),
    "trailing comma": _replacing(r"(?<!\{)}", ",}"),
    "comment": _replacing(r",\n", ", // as asked\n", indent=2),
    "comma lost": _replacing(r",\n", "\n", indent=2),
    "closing quote lost": _replacing(r'("[^"]*)"(?=,)', r"\1"),
    "inner brace lost": _replacing(r'}(?=, "label")', ""),
    "last brackets lost": _replacing(r"}]$", ""),
    "cut off": _cut_off,
}


def broken_texts() -> list[Problem]:
    problems = []
    for sound in map(tools_only, sound_v1()):
        truth, example = sound.case.truth, sound.case.example
        for kind, damage in BREAKS.items():
            text = damage(sound.calls, Random(f"{SEED}/{example}/{kind}"))
            problems.append(Problem(sound.suite, case_of(kind, truth, truth, example), text))
    return problems
