"""Generated catalogs and sequences of any size, in which each step reads the one before it."""

from functools import cache
from random import Random

from comparison.suites import SOUND, Problem, Suite, case_of
from refraction import Catalog, Step

SLIP_EVERY = 5
WRONG_TOOL = "tool-misspelt"
WRONG_PARAMETER = "parameter-misspelt"

_SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in "aeiou"]


def chain(tools: int, steps: int, *slips: str) -> Problem:
    """The second step, and every fifth after it, has the slips. Tools repeat only if there are more steps."""
    suite, truth, broken = _suite(tools), [], []
    for place in range(steps):
        spec = suite.specs[place % tools]
        (parameter,) = spec["query_parameters"]
        name, label, value = spec["name"], f"var{place + 1}", f"$var{place}.{parameter}$" if place else "A17"
        truth.append(Step(name=name, arguments={parameter: value}, label=label))
        if place % SLIP_EVERY == 1:
            name = _misspelt(name) if WRONG_TOOL in slips else name
            parameter = _misspelt(parameter) if WRONG_PARAMETER in slips else parameter
        broken.append(Step(name=name, arguments={parameter: value}, label=label))
    return Problem(suite, case_of("+".join(slips) or SOUND, broken, truth))


@cache
def _suite(tools: int) -> Suite:
    random = Random(0)
    nouns = ["".join(random.choices(_SYLLABLES, k=5)) for _ in range(tools)]
    specs = [
        {
            "name": f"get_{noun}",
            "description": f"Look up a {noun}.",
            "query_parameters": {f"{noun}_id": {"type": "string", "required": True}},
            "output_parameters": {f"{following}_id": {"type": "string"}},
        }
        for noun, following in zip(nouns, [*nouns[1:], nouns[0]], strict=True)
    ]
    # Keys and parameters have the same names, so no peer needs examples to learn mappings from.
    return Suite(f"chain-{tools}", Catalog.load(specs), specs, examples=[])


def _misspelt(name: str) -> str:
    return name[:6] + name[7:]
