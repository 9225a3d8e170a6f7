"""Which tool a step meant."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse, takewhile
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Indel, Prefix

from refraction.catalog import Tool
from refraction.catalog.catalog import ToolIndex
from refraction.gate.harm import seems_harmless
from refraction.gate.signals import Signal, Signals, is_doubtful, reason_of, share
from refraction.model import lexicon
from refraction.model.calls import Step
from refraction.model.lexicon import is_english
from refraction.model.names import MAX_NAME, fold, memoized, segments, stem, stems, words
from refraction.model.values import Json, Path
from refraction.optimizer.likeness import Likeness, likeness
from refraction.optimizer.moves import CallTool
from refraction.optimizer.task import Option, weigh
from refraction.optimizer.workspace import Workspace

_BEST = 3
_MAX_NAMESAKES = 20
_MAX_DESCRIPTION = 120
_CONTROL_TOKEN = re.compile(r"<[|\uff5c][^<>]*[|\uff5c]>|</?\w+>|\[/?[A-Z_]+\]")
_CALL_NUMBER = re.compile(r":\d+$")
_SELECTORS = lexicon.word_set("all current latest recent")
_SPELT_ALIKE = 4
_WORDED_ALIKE = 6
_COMMON = 200
"""A word or a parameter that more tools than this share singles out none of them."""


class NameMatch(NamedTuple):
    score: float
    signals: Signals


def tool_options(space: Workspace, index: int, keys_read: Sequence[Path]) -> list[Option]:
    """Return the tools that a step may mean, best first. `keys_read` are the paths that later steps read from it."""
    step = space.flow.steps[index]
    matches = _matches(space, step, keys_read)
    if (history := space.flow.context.history) and history.may_lack_tools:
        matches = [(tool, _doubted(match)) for tool, match in matches]
    matches = [(tool, match) for tool, match in matches if space.may_offer(match.signals, tool)]
    if len(matches) > 1:
        matches.sort(key=lambda one: (_fit(step, one, keys_read), _tie_break(space, index, one[0])), reverse=True)
    return [
        Option(weigh(space.costs.tool, score), tool.name, move=CallTool(index, signals, reason_of(signals), tool.name))
        for tool, (score, signals) in matches[:_BEST]
    ]


def nearest_tools(space: Workspace, step: Step) -> list[Json]:
    """Return a few tools for the model to choose from, each with the first line of its description."""
    plain = undecorate(step.name)
    tools = sorted(_similar(space, step, plain), key=lambda tool: -_fit(step, (tool, _match(space, plain, tool)), ()))
    return [
        {"name": tool.name, "description": tool.description.strip().partition("\n")[0].strip()[:_MAX_DESCRIPTION]}
        for tool in tools[:_BEST]
    ]


def _fit(step: Step, candidate: tuple[Tool, NameMatch], keys_read: Sequence[Path]) -> float:
    tool, match = candidate
    return match.score + share(Signal.CALL_MISMATCH) * min(_mismatches(step, tool, keys_read), _BEST)


def _mismatches(step: Step, tool: Tool, keys_read: Sequence[Path]) -> int:
    return _argument_mismatches(step.arguments, tool) + [*map(tool.shape.types_at, set(keys_read))].count(None)


def _tie_break(space: Workspace, index: int, tool: Tool) -> tuple[int, float]:
    """Break a tie: prefer a tool named like one that the step reads, and then one styled like the written name."""
    sources = (use.source for use in space.flow.uses[index] if isinstance(use.source, int))
    shared = max((Prefix.similarity(tool.name, space.flow.steps[source].name) for source in sources), default=0)
    return shared, fuzz.ratio(tool.name.lower(), space.flow.steps[index].name[:MAX_NAME].lower())


def _matches(space: Workspace, step: Step, keys_read: Sequence[Path]) -> list[tuple[Tool, NameMatch]]:
    catalog, policy = space.flow.catalog, space.policy
    plain = without_prefix(step.name, policy.prefixes)
    if any(_means(plain, name) for name in catalog.left_out):
        return []
    for name, overrides in policy.tools.items():
        aliased = not {fold(step.name), fold(plain)}.isdisjoint(map(fold, overrides.aliases))
        if overrides.withheld and (aliased or _means(plain, name)):
            return []
        if aliased and name in catalog:
            return [(catalog[name], NameMatch(share(Signal.ALIAS), (Signal.ALIAS,)))]

    namesakes, signal = same_names(step.name, plain, catalog.index)
    if namesakes:
        # Which of several is meant is an inference, and with too many not all can be weighed.
        doubts = (Signal.NAMESPACE_LEFT_OFF,) * bool(namesakes[1:])
        doubts += (Signal.SEARCH_CUT_SHORT,) * bool(namesakes[_MAX_NAMESAKES:])
        match = NameMatch(share(signal), (signal, *doubts))
        return [(tool, match) for tool in namesakes[:_MAX_NAMESAKES] if not policy.for_tool(tool.name).withheld]

    similar = _similar(space, step, plain)
    # A slip of one letter beats every other likeness, so the others need not be worked out.
    near = ((tool, _match(space, plain, tool)) for tool in similar if is_one_letter_off(plain, tool))
    if slips := [entry for entry in near if entry[1].signals == (Signal.ONE_SLIP,)]:
        return slips
    matches = [(tool, _match(space, plain, tool)) for tool in similar]
    # `search_place` lacks a word of `taxi_search_place` no less than it does of `search_hotel_place`.
    fuller = (tool for tool, (_, found) in matches if Signal.WORD_LACKING in found and Signal.WORD_EXTRA not in found)
    if any(not _mismatches(step, tool, keys_read) for tool in fuller):
        matches = [(tool, _as_lacking(match)) for tool, match in matches]
    # A name that is all of one tool's is not a part of another's, however well the arguments fit that.
    whole = [entry for entry in matches if {Signal.WORD_EXTRA, Signal.WORD_LACKING}.isdisjoint(entry[1].signals)]
    whole = [entry for entry in whole if not is_doubtful(entry[1].signals)] or whole
    return whole or [
        entry for entry in matches if 2 * _argument_mismatches(step.arguments, entry[0]) <= max(len(step.arguments), 2)
    ]


def _doubted(match: NameMatch) -> NameMatch:
    """Add the doubt that the name belongs to a tool which the catalog lacks. An alias in the policy has none."""
    return match if Signal.ALIAS in match.signals else NameMatch(match.score, (*match.signals, Signal.MAY_BE_UNLISTED))


def _as_lacking(match: NameMatch) -> NameMatch:
    lacking = (Signal.WORD_LACKING,) * (Signal.NAMESPACE_LEFT_OFF in match.signals)
    return NameMatch(match.score, match.signals + lacking)


def _match(space: Workspace, plain: str, tool: Tool) -> NameMatch:
    return match_name(plain, tool, reads=seems_harmless(tool, space.policy))


def _similar(space: Workspace, step: Step, plain: str) -> list[Tool]:
    tools = similar_tools(plain, step.arguments, space.flow.catalog.index)
    return [tool for tool in tools if not space.policy.for_tool(tool.name).withheld]


def _means(written: str, unavailable: str) -> bool:
    """Whether a name means a tool that is withheld or failed to load. Such a call must not become another tool's."""
    alike = likeness(written, undecorate(unavailable))
    return alike.score > 0 and not alike.extra and len(alike.lacking) <= 1


def _argument_mismatches(arguments: dict[str, Json], tool: Tool) -> int:
    """Count the arguments with no parameter, or else the required parameters with no argument if they are more."""
    signature, unplaced = tool.signature(arguments), 0
    declared, missing = signature.properties, [*filterfalse(arguments.__contains__, signature.required)]
    for stray in filterfalse(declared.__contains__, arguments):
        for name in declared:
            if likeness(stray, name).is_whole:
                if name in missing:
                    missing.remove(name)
                break
        else:
            unplaced += not signature.extras
    return max(unplaced, len(missing))


@memoized
def undecorate(name: str) -> str:
    """Strip a name of a chat format's tokens, and of a prefix such as `functions.`."""
    pieces = [piece for piece in _CONTROL_TOKEN.split(name[: 2 * MAX_NAME]) if piece.strip()]
    parts = segments(_CALL_NUMBER.sub("", pieces[0].strip()).removeprefix("to=") if pieces else name)
    while len(parts) > 1 and lexicon.CHAT_PREFIXES.issuperset(stems(parts[0]) or ("",)):
        del parts[0]
    return ".".join(parts)


def without_prefix(name: str, prefixes: Iterable[str]) -> str:
    """Undecorate a name, and strip a prefix that is known to be this server's."""
    own = words(plain := undecorate(name))
    for prefix in map(words, map(undecorate, prefixes)):
        if prefix and own[: len(prefix)] == prefix and own[len(prefix) :]:
            return "_".join(own[len(prefix) :])
    return plain


def same_names(name: str, plain: str, index: ToolIndex) -> tuple[list[Tool], Signal]:
    """Return the tools that have this name but for case, separators and a namespace on one side."""
    if len(name) > MAX_NAME or not fold(plain):
        return [], Signal.SAME_LETTERS
    if found := index.by_name.get(fold(name)) or index.by_name.get(fold(plain)) or index.by_short_name.get(fold(plain)):
        return found, Signal.SAME_LETTERS
    parts = segments(plain)
    tails = (index.by_name.get(fold("_".join(parts[start:]))) for start in range(1, len(parts)))
    # A verb there is part of the meaning, as in `undo.send_mail`.
    return next(filter(None, tails), []) if lexicon.VERBS.isdisjoint(stems(parts[0])) else [], Signal.FOREIGN_PREFIX


def similar_tools(plain: str, arguments: Iterable[str], index: ToolIndex) -> list[Tool]:
    """Shortlist tools: those spelt alike, and those that share rare words or parameters with the call."""
    probe = fold(plain)[:MAX_NAME]
    close = process.extract(probe, index.folded_names, scorer=Indel.normalized_similarity, limit=_SPELT_ALIKE)
    votes: defaultdict[Tool, float] = defaultdict(float)
    groups = [(index.by_word.get(word, []), 2) for word in dict.fromkeys(stems(plain))]
    groups += [(index.by_parameter.get(fold(argument), []), 1) for argument in arguments]
    for tools, weight in groups:
        if 0 < len(tools) <= _COMMON:
            vote = weight / _WORDED_ALIKE + weight / len(tools)
            for tool in tools:
                votes[tool] += vote
    voted = sorted(votes, key=votes.__getitem__, reverse=True)[:_WORDED_ALIKE]
    return list(dict.fromkeys([*(index.tools[position] for _, _, position in close), *voted]))


def is_one_letter_off(plain: str, tool: Tool) -> bool:
    return OSA.distance(fold(plain[:MAX_NAME]), fold(undecorate(tool.name)[:MAX_NAME]), score_cutoff=1) == 1


def match_name(plain: str, tool: Tool, *, reads: bool) -> NameMatch:
    """Compare a name with a tool's.

    Its namespace may be left off in whole or in part, and the best comparison counts.
    """
    declared = undecorate(tool.name)
    best = _compare(plain, declared)
    may_be_short = Signal.WORD_LACKING in best.signals or is_doubtful(best.signals)
    for short in _short_names(declared, reads) if may_be_short else ():
        score, signals = _compare(plain, short)
        score *= share(Signal.NAMESPACE_LEFT_OFF)
        if (is_doubtful(best.signals) and not is_doubtful(signals)) or score > best.score:
            best = NameMatch(score, (*signals, Signal.NAMESPACE_LEFT_OFF))
    return best


@lru_cache(maxsize=4096)
def _short_names(name: str, reads: bool) -> list[str]:
    """Return a tool's name less the words before its verb, which name a service.

    If the tool acts, an English word is not left off, since it may qualify the verb as `force` does.
    """
    own, parts = words(name), segments(name)
    first = len(own) - len(words(parts[-1]))
    verbs = (place for place in range(first, len(own) - 1) if own[place] in lexicon.VERBS)
    names = []
    for start in range(1, next(verbs, first + (reads and len(own) - first > 2)) + 1):
        left_off = (word for word in own[first:start] if len(word) > 1 and word not in own[start:])
        if reads or not any(map(is_english, left_off)):
            names.append("_".join(own[start:]))
    return names


@lru_cache(maxsize=4096)
def _compare(written: str, declared: str) -> NameMatch:
    """Compare two tools' names, allowing for a synonym of the verb and for a closing filler."""
    my_verb, verb = lexicon.verb_of(written), lexicon.verb_of(declared)
    alike = likeness(written, declared)
    found: list[Signal] = []
    same_action = my_verb == verb or None in (my_verb, verb)
    is_one_word = alike.matched and Signal.SAME_WORDS not in alike.matched
    if alike.matched == (Signal.ONE_SLIP,) or (is_one_word and same_action):
        return NameMatch(alike.score, alike.matched + _doubts(alike.matched))
    mine, theirs = [*words(written)], [*words(declared)]
    if verb and my_verb != verb and my_verb in lexicon.VERB_SYNONYMS.get(verb, ()):
        mine[list(map(stem, mine)).index(my_verb)] = my_verb = verb
        # With a change of number it is another call: `list_files` for `read_file`.
        renumbered = any(word not in theirs and stem(word) in map(stem, theirs) for word in mine)
        found += [Signal.VERB_SYNONYM, *[Signal.NAMES_A_PART] * renumbered]
    for own, other in ((mine, theirs), (theirs, mine)):
        last = stem(own[-1]) if own[2:] else ""
        is_filler = last in lexicon.FACTS or (own is mine and last in lexicon.CHAT_PREFIXES)
        if is_filler and last not in map(stem, other):
            own.pop()
            found.append(Signal.LOOK_UP_FILLER if last in lexicon.FACTS else Signal.SAME_WORDS)
    if found or not (written[-1:].isalnum() and declared[-1:].isalnum()):  # else the words are those just compared
        alike = likeness("_".join(mine), "_".join(theirs))
    found += _doubts(alike.signals)
    is_unrelated = _has_own_subject(mine, my_verb, alike.extra) and _has_own_subject(theirs, verb, alike.lacking)
    is_opposed = _acts_otherwise(my_verb, verb, alike) or lexicon.opposed(alike.extra, alike.lacking)
    if not alike.score or is_unrelated or is_opposed:
        found.append(Signal.OTHER_ACTION)
    else:
        found += _by_order(list(map(stem, mine)), list(map(stem, theirs)), verb)
    scale = min([1, *(share(signal) for signal in found if share(signal) > 0)])
    return NameMatch(min(alike.score, scale), (*alike.signals, *found))


def _has_own_subject(name: list[str], verb: str | None, unmatched: tuple[str, ...]) -> bool:
    """Whether the other name has none of the words that say what this one acts on.

    Those follow the verb, or else stand before it. Where no verb is known, the first word is taken for it. Words that
    only say which ones are meant, as in `get_all_users_by_id`, are not among them.
    """
    own = [*map(stem, name)]
    place = own.index(verb) if verb in own else 0
    after = set(takewhile("by".__ne__, own[place + 1 :])) or set(own[place + 1 :])
    subject = (after - {verb} or set(own[:place])) - lexicon.STOP_WORDS - lexicon.FACTS - _SELECTORS
    return bool(subject) and subject.issubset(unmatched)


def _acts_otherwise(mine: str | None, theirs: str | None, alike: Likeness) -> bool:
    """Whether the name has an action that the tool's lacks, or some other word in place of the tool's verb."""
    if mine == theirs or lexicon.READING_VERBS.issuperset((mine, theirs)):
        return False
    acts = mine is not None and mine not in lexicon.READING_VERBS
    return acts or bool(mine and theirs) or (theirs in alike.lacking and bool(alike.extra))


def _doubts(signals: Signals) -> Signals:
    """Add the doubts that limit a loose match to harmless tools. A wrong tool does more harm than a wrong parameter."""
    if Signal.WORD_EXTRA in signals or Signal.SIMILAR_WORD in signals:
        return (Signal.NAMES_ANOTHER_THING,)
    return (Signal.NAMES_A_PART,) * (Signal.WORD_LACKING in signals or Signal.DOUBTFUL_SLIP in signals)


def _by_order(mine: list[str], theirs: list[str], verb: str | None) -> Signals:
    """Add a doubt if the words come in an order that may reverse the meaning, as in `remote_to_local`.

    Moving the verb, or moving one end of the name to the other, changes nothing.
    """
    mine, theirs = [word for word in mine if word in theirs], [word for word in theirs if word in mine]
    if mine == theirs or list(dict.fromkeys(w for w in mine if w != verb)) == list(
        dict.fromkeys(w for w in theirs if w != verb)
    ):
        return ()
    if any(mine[start:] + mine[:start] == theirs for start in range(len(mine))):
        return () if verb else (Signal.NAMES_A_PART,)
    return (Signal.NAMES_ANOTHER_THING,)
