"""How much harm a wrong call of a tool can do."""

from enum import IntEnum

from refraction.catalog import Tool
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import (
    COMMANDS,
    NOUNS_TOO,
    READING_VERBS,
    RISKY_WORDS,
    SERVER_WORDS,
    VERB_SYNONYMS,
    VERBS,
    is_compound,
    is_english,
    may_be_verb,
    verb_of,
)
from refraction.model.names import MAX_NAME, memoized, segments, stem, stems, words
from refraction.model.policy import Effects, Policy


class Harm(IntEnum):
    """How much harm a tool can do. `NONE` and `DESTROYS` must be declared. The others may be inferred from its name."""

    NONE = 0
    READS = 1
    WRITES = 2
    RISKY = 3
    DESTROYS = 4


_DECLARED: dict[Effects, Harm] = {"read_only": Harm.NONE, "write": Harm.WRITES, "destructive": Harm.DESTROYS}


def effects(tool: Tool, policy: Policy) -> Effects | None:
    """Return a tool's declared effects. The policy overrides the catalog."""
    return (policy.tools and policy.for_tool(tool.name).effects) or tool.effects


def harm(tool: Tool, policy: Policy) -> Harm:
    """Return a tool's harm: by its declared effects, or else by its name."""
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
    """Infer harm from a name. It only reads if it opens with a reading verb and has no second, unlike `mark_read`."""
    own = own_words(name)
    joined = not {"and", "or"}.isdisjoint(stems(segments(name)[-1])[1:])
    if own and stem(own[0]) in READING_VERBS and not joined:
        return Harm.READS
    may_act = joined or (verb_of("_".join(own)) or verb_of(name)) not in READING_VERBS
    return Harm.RISKY if may_act and not RISKY_WORDS.isdisjoint(stems(name)) else Harm.WRITES


def seems_harmless(tool: Tool, policy: Policy) -> bool:
    """Whether a tool probably only reads. It is looser than `harm`, and only ranks calls that get confirmed anyway."""
    declared = effects(tool, policy)
    return (
        declared == "read_only" if declared else verb_of(tool.name) in READING_VERBS and not seems_risky(tool, policy)
    )


def seems_risky(tool: Tool, policy: Policy) -> bool:
    return harm(tool, policy) >= Harm.RISKY


def may_act(tool: Tool | None, policy: Policy) -> bool:
    """Whether a call may change something. One to an unknown tool may."""
    return tool is None or harm(tool, policy) >= Harm.WRITES


_CHANGES_OF_STYLE = (lazy_pattern(r"(.*)\W(\w+)"), lazy_pattern(r"(.*)_([^_]+)"))
"""`files-read_all` and `files_read-all` join a prefix in another way than their own words."""
_ADDS_OR_DELETES = VERB_SYNONYMS["add"] | VERB_SYNONYMS["delete"]


def without_server(name: str, server: str) -> str:
    """Strip a server's prefix from a name, unless the next words may be a thing and a verb."""
    own = words(rest := name.removeprefix(server))
    if not own[1:] or _acts(own[1]):
        return name
    is_plural = stem(own[-1]) != own[-1]  # `slack-list_channels`, unlike `todo-list_archive`
    return rest if own[0] not in NOUNS_TOO or (is_plural and not _may_act(own[1])) else name


def own_words(name: str) -> tuple[str, ...]:
    """Return the words of a tool's name, less a prefix that only names its server."""
    last = segments(name)[-1][:MAX_NAME]
    whole = words(last)
    for match in filter(None, (style.fullmatch(last) for style in _CHANGES_OF_STYLE)):
        prefix, own = words(match[1]), words(match[2])
        if prefix and own[1:] and _is_prefix(prefix, own):
            return own
    if whole[1:] and whole[0] in NOUNS_TOO and whole[1] in _ADDS_OR_DELETES:  # `list_add_item`
        return whole[1:]
    start = next((place for place, word in enumerate(whole[:-1]) if word in VERBS), 0)
    return whole[start:] if start and _is_unmarked_prefix(whole[:start], whole[start:]) else whole


def _is_prefix(prefix: tuple[str, ...], own: tuple[str, ...]) -> bool:
    """Whether the words before a change of separator only name a server."""
    if own[0] not in READING_VERBS:
        return not NOUNS_TOO.isdisjoint(prefix) and _may_act(own[0])  # a server named `search` may have any tool
    if any(map(_acts, prefix)):
        return False
    if own[0] not in NOUNS_TOO:
        return True
    # `todo-list_archive` and `archive-list_item` both archive. So the words on neither side may be verbs.
    is_named = prefix[-1] in SERVER_WORDS or not any(map(_may_act, prefix))
    return is_named and not _acts(own[1]) and (own[0] == "read" or not _may_act(own[1]))


def _is_unmarked_prefix(prefix: tuple[str, ...], own: tuple[str, ...]) -> bool:
    """Whether the words before a name's first verb only name a server. No other word may then be a verb."""
    if own[0] not in READING_VERBS or any(map(_may_act, (*prefix, *own[1:]))):
        return False
    is_server = not SERVER_WORDS.isdisjoint(prefix) or is_compound(prefix[0])
    return own[0] not in NOUNS_TOO or (is_server and all(map(is_english, own[1:])))


def _acts(word: str) -> bool:
    return word in COMMANDS or (word in VERBS and word not in READING_VERBS)


def _may_act(word: str) -> bool:
    return word not in READING_VERBS and (_acts(word) or may_be_verb(word))
