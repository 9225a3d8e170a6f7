"""Which tools a wrong name could mean, and how surely."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import Indel

from refraction.catalog import Tool
from refraction.catalog.index import Index
from refraction.gate.harm import effects, seems_harmless, seems_risky
from refraction.model import lexicon
from refraction.model.fixes import Signal, Signals
from refraction.model.names import MAX_NAME, fold, remembered, segments, stems, words
from refraction.model.policy import Policy
from refraction.optimizer.evidence.likeness import Likeness, likeness

_CONTROL_TOKEN = re.compile(r"<[|\uff5c][^<>]*[|\uff5c]>|</?\w+>|\[/?[A-Z_]+\]")
_CALL_NUMBER = re.compile(r":\d+$")
_SPELT_ALIKE = 4
_WORDED_ALIKE = 6
_COMMON = 200
"""A word or a parameter that more tools than this share singles out none of them."""


class NameMatch(NamedTuple):
    score: float
    signals: Signals
    reason: str


@remembered
def undecorate(name: str) -> str:
    """A name without chat-format tokens, and without a provider's namespace such as `functions.`."""
    pieces = [piece for piece in _CONTROL_TOKEN.split(name[: 2 * MAX_NAME]) if piece.strip()]
    parts = segments(_CALL_NUMBER.sub("", pieces[0].strip()).removeprefix("to=") if pieces else name)
    while len(parts) > 1 and lexicon.PROVIDER_NAMESPACES.issuperset(stems(parts[0])):
        del parts[0]
    return ".".join(parts)


def same_names(name: str, index: Index) -> list[Tool]:
    """The tools that have this name but for decoration, case, separators and a namespace on one side."""
    plain = undecorate(name)
    if len(name) > MAX_NAME or not fold(plain):
        return []
    found = index.by_name.get(fold(name)) or index.by_name.get(fold(plain))
    if found := found or index.by_short_name.get(fold(plain)):
        return found
    first, *rest = segments(plain)
    while rest:
        # A verb, or a namespace that the catalog uses, is part of the meaning and not a mere prefix.
        if any(word in lexicon.VERBS or word in lexicon.NEGATIONS for word in stems(first)):
            break
        if fold(first) in index.namespaces:
            break
        if found := index.by_name.get(fold("_".join(rest))):
            return found
        first, *rest = rest
    return []


def similar_tools(name: str, arguments: Iterable[str], index: Index) -> list[Tool]:
    """A few tools worth a closer look: those spelt alike, and those that share rare words or parameters."""
    plain = undecorate(name)
    close = process.extract(
        fold(plain)[:MAX_NAME],
        index.folded_names,
        scorer=Indel.normalized_similarity,
        limit=_SPELT_ALIKE,
        score_cutoff=0.6,
    )
    votes: Counter[Tool] = Counter()
    groups = [(index.by_word.get(word, []), 60) for word in dict.fromkeys(stems(plain))]
    groups += [(index.by_parameter.get(fold(argument), []), 30) for argument in arguments]
    for tools, weight in groups:
        if 0 < len(tools) <= _COMMON:
            votes.update(dict.fromkeys(tools, weight // 6 + weight // len(tools)))
    spelt = [index.tools[position] for _, _, position in close]
    return list(dict.fromkeys([*spelt, *(tool for tool, _ in votes.most_common(_WORDED_ALIKE))]))


def match_name(name: str, tool: Tool, index: Index, policy: Policy) -> NameMatch:
    plain, declared = undecorate(name), undecorate(tool.name)
    mine, theirs = segments(plain), segments(declared)
    alike = likeness(plain, declared)
    score = alike.score
    if len(theirs) > 1 and len(mine) == 1 and (own := likeness(plain, theirs[-1])).score * 0.95 > score:
        alike, score = own, own.score * 0.95
    if len(mine) > 1 and len(theirs) > 1:
        namespaces = likeness(".".join(mine[:-1]), ".".join(theirs[:-1]))
        if namespaces.extra or namespaces.loose:
            return NameMatch(score, (Signal.WORD_UNACCOUNTED,), "the name is similar, but in another namespace")
    if _is_reversed(stems(plain), stems(declared)):
        return NameMatch(score, (Signal.WORD_UNACCOUNTED,), "the name has the tool's words, but may go the other way")
    if _lists_for_one(plain, declared):
        return NameMatch(score, (Signal.WORD_UNACCOUNTED,), "one name lists many things, and the other fetches one")
    if alike.same_words:
        return NameMatch(score, (Signal.SAME_WORDS,), "the name differs only in spelling, word order or a synonym")
    described = sum(word in tool.description_stems for word in alike.extra)
    score += 0.25 * described / max(1, len(stems(plain)))
    if doubt := _doubt(plain, alike, tool, index, policy):
        return NameMatch(score, (Signal.WORD_UNACCOUNTED,), doubt)
    return NameMatch(score, (Signal.SAME_WORDS,), "the name has the tool's words")


def _is_reversed(mine: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """`copy_remote_to_local` for `copy_local_to_remote`. Moving the verb or a service's name changes nothing."""
    start = next((place for place, word in enumerate(theirs) if word in lexicon.DIRECTED), None)
    if start is None:
        return False
    ends = theirs[start + 1 :] if theirs[start] not in ("to", "from", "into") else theirs[max(0, start - 1) :]
    shared = [word for word in ends if word in mine and word not in lexicon.DIRECTED]
    return shared != sorted(shared, key=mine.index)


def _lists_for_one(written: str, declared: str) -> bool:
    """`list_files` for `read_file`: the kind of verb and the number of the noun both differ."""
    first, second = (lexicon.verb_of(name) in lexicon.LISTING_VERBS for name in (written, declared))
    last, other = words(written)[-1:], words(declared)[-1:]
    return first != second and last != other and stems(written)[-1:] == stems(declared)[-1:]


def _doubt(plain: str, alike: Likeness, tool: Tool, index: Index, policy: Policy) -> str | None:
    """Why a name that shares only some words with a tool's may mean something else."""
    mine, theirs = stems(plain), stems(undecorate(tool.name))
    harmless, own_verb = seems_harmless(tool, policy), lexicon.verb_of(tool.name) or ""
    idle = lexicon.FILLERS if harmless else lexicon.FILLERS - lexicon.FACTS
    padding = lexicon.VERB_SYNONYMS.get(own_verb, frozenset()) | {"to"} if own_verb in mine else frozenset()
    extra = [word for word in alike.extra if word not in idle and word not in padding]
    lacking = [word for word in alike.lacking if word not in idle]
    if alike.score < 0.4:
        return "the name has little in common with the tool's"
    if lexicon.opposed(extra, lacking) or not lexicon.NEGATIONS.isdisjoint((*extra, *lacking)):
        return "a word of the name became its opposite"
    if any(word in lexicon.VERBS and word not in lexicon.HARMLESS_VERBS for word in extra):
        return "the name has a verb that the tool's lacks"
    if mine[0] in extra and theirs[0] in lacking and lexicon.VERBS.isdisjoint((mine[0], theirs[0])):
        return "the name is similar, but of another service"
    if effects(tool, policy) == "read_only" or (harmless and set(mine) ^ set(theirs) <= lexicon.FACTS):
        return None
    if alike.loose or (extra and lacking):
        return "a word of the name became another"
    if harmless:
        service = mine[: len(extra)] if not lacking and fold(mine[0]) not in index.namespaces else ()
        inputs = [word for name in tool.input.properties for word in stems(name)]
        known = (tool.description_stems, lexicon.HARMLESS_VERBS, lexicon.MODIFIERS, inputs, service)
        unexplained = [word for word in extra if not any(word in group for group in known)]
        return "the name has a word that the tool's lacks" if unexplained else None
    if mine[0] in alike.extra and words(plain)[0] in lexicon.QUESTIONS:
        return "the name asks a question, where the tool acts"
    # Words that lead to a verb, in several tools, name a service. Any other says what is done, or to what.
    verb = next((place for place, word in enumerate(theirs) if word in lexicon.VERBS), 0)
    if sum(stems(other.name)[:verb] == theirs[:verb] for other in index.by_word.get(theirs[0], ())[:_COMMON]) < 2:
        verb = 0
    spare = set(theirs[:verb])
    if theirs[verb] == own_verb and not seems_risky(tool, policy):
        # So does one before the noun that other tools share, as `calendar` is in `create_calendar_event`.
        inner = set(theirs[verb + 1 : -1]) - lexicon.QUALIFIERS - lexicon.VERBS - lexicon.OPPOSITES.keys()
        spare |= {word for word in inner if len(index.by_word.get(word, ())) > 1}
    return "the name and the tool's differ by a word" if extra or set(lacking) - spare else None
