"""How much harm a wrong call of a tool can do."""

from enum import IntEnum

from refraction.catalog import Tool
from refraction.gate.own_names import own_words, without_server
from refraction.model.lexicon import READING_VERBS, RISKY_WORDS, verb_of
from refraction.model.names import memoized, segments, stem, stems
from refraction.model.policy import Effects, Policy


class Harm(IntEnum):
    """`NONE` and `DESTROYS` are only ever declared. Where nothing is, the tool's name is all there is to go by."""

    NONE = 0
    READS = 1
    WRITES = 2
    RISKY = 3
    DESTROYS = 4


_DECLARED: dict[Effects, Harm] = {"read_only": Harm.NONE, "write": Harm.WRITES, "destructive": Harm.DESTROYS}


def effects(tool: Tool, policy: Policy) -> Effects | None:
    return (policy.tools and policy.for_tool(tool.name).effects) or tool.effects


def harm(tool: Tool, policy: Policy) -> Harm:
    if declared := effects(tool, policy):
        return _DECLARED[declared]
    name = tool.name
    for prefix in policy.prefixes:
        name = name.removeprefix(prefix)
    by_name = _by_name(name)
    if tool.server and by_name is Harm.WRITES and _by_name(without_server(name, tool.server)) is Harm.READS:
        return Harm.READS
    return by_name


@memoized
def _by_name(name: str) -> Harm:
    """A name reads only if it opens with a reading verb, and has no second: not `mark_read`, nor `find_and_replace`."""
    own = own_words(name)
    joined = not {"and", "or"}.isdisjoint(stems(segments(name)[-1])[1:])
    if own and stem(own[0]) in READING_VERBS and not joined:
        return Harm.READS
    may_act = joined or (verb_of("_".join(own)) or verb_of(name)) not in READING_VERBS
    return Harm.RISKY if may_act and not RISKY_WORDS.isdisjoint(stems(name)) else Harm.WRITES


def seems_harmless(tool: Tool, policy: Policy) -> bool:
    """A looser test, for choosing among calls that will be confirmed anyway: the verb may follow a service's name."""
    declared = effects(tool, policy)
    return (
        declared == "read_only" if declared else verb_of(tool.name) in READING_VERBS and not seems_risky(tool, policy)
    )


def seems_risky(tool: Tool, policy: Policy) -> bool:
    return harm(tool, policy) >= Harm.RISKY


def may_act(tool: Tool | None, policy: Policy) -> bool:
    return tool is None or harm(tool, policy) >= Harm.WRITES
