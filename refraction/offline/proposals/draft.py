"""Proposals as a policy file, which has no effect until a person passes it on."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from refraction.errors import OptionError
from refraction.model.lexicon import IDENTIFIERS, VERBS
from refraction.model.names import segments, words
from refraction.model.rules import VARIABLES
from refraction.model.values import Json, grouped, printable
from refraction.offline.conduct import ordering_title
from refraction.offline.proposals.choice import Proposal, proposals
from refraction.offline.proposals.conditions import AFTER, Source, is_word, presence, selection
from refraction.offline.proposals.evidence import ENVELOPES, OPTIONAL, UPDATES
from refraction.offline.running.jobs import Tally
from refraction.planning.ordering import prerequisites

_HEADING = """\
# A draft from `refraction learn`. Nothing in it applies until you pass it as a policy.
# Each entry separates the calls that failed in the logs from those that succeeded. That may be a law, or a habit.
# Strike out what is none, and reword the messages. Without `if_unknown: pass`, a call waits for its look-up.
"""
_TAKEN = frozenset(
    {*VARIABLES, "each", "item", "cel", "math", "optional", "strings"}
    | {"bool", "bytes", "double", "dyn", "int", "list", "map", "null_type", "string", "type", "uint"}
)


class Entry(NamedTuple):
    """A rule or an ordering, and its evidence for each tool."""

    data: Json
    summary: str
    evidence: list[Proposal]


class PolicyDraft:
    def __init__(self, tally: Tally, min_support: int = 2) -> None:
        self._tally = tally
        self._names: dict[tuple[str, str], str] = {}
        found = proposals(tally, min_support)
        self.ordering = [*_orderings([one for one in found if one.condition.form == AFTER])]
        alike = grouped((json.dumps(self._rule(one)), one) for one in found if one.condition.form != AFTER)
        self.rules = [
            Entry({"tools": [one.tool for one in evidence], **(rule := json.loads(text))}, rule["require"], evidence)
            for text, evidence in alike.items()
        ]

    @property
    def records(self) -> dict[str, Json]:
        records = {}
        for (lookup, key), name in self._names.items():
            updates = (one for one in self._tally.counts[UPDATES] if one[:2] == (lookup, key))
            writers = (one for one in updates if self._tally.total(UPDATES, *one) > self._tally.total(ENVELOPES, *one))
            records[name] = {"lookup": lookup, "key": key, "updated_by": sorted(one[2] for one in writers)}
        return records

    def as_json(self) -> str:
        """With no counts, since JSON has no comments."""
        listed = {"ordering": [one.data for one in self.ordering], "rules": [one.data for one in self.rules]}
        return json.dumps({"format_version": 1, "records": self.records, **listed}, indent=2) + "\n"

    def as_yaml(self) -> str:
        parts = [f"{_HEADING}format_version: 1\n", *([_yaml({"records": self.records})] if self.records else ())]
        for name, entries in (("ordering", self.ordering), ("rules", self.rules)):
            parts += [f"{name}:\n" + "\n".join(map(_commented, entries))] if entries else ()
        return "\n".join(parts)

    def _rule(self, proposal: Proposal) -> dict[str, Json]:
        condition, given, holder = proposal.condition, dict[str, str](), "args"
        sources = [Source(*one) for one in json.loads(condition.sources or "[]")]
        read = dict.fromkeys((*(source.given_by for source in sources[:1]), *condition.arguments))
        guards = [presence("args", name) for name in read if self._tally.total(OPTIONAL, proposal.tool, name)]
        for source in sources:
            guards += [presence(holder, source.given_by)] if given else ()
            given[name := self._name(source)] = holder + selection(source.given_by)
            holder = name
        require, message = condition.worded(holder if given else "", proposal.values)
        rule = {"given": given, "when": " && ".join(guards), "require": require, "message": message}
        # The log shows nothing of a call whose record was not looked up.
        return {key: value for key, value in rule.items() if value} | ({"if_unknown": "pass"} if given else {})

    def _name(self, source: Source) -> str:
        """After its key, or else its look-up: `order` for `order_id`, or `order_details`."""
        if source[:2] not in self._names:
            by_key = words(source.key)[:-1] if set(words(source.key)[-1:]) <= IDENTIFIERS else ()
            by_tool = [word for word in words(segments(source.lookup)[-1]) if word not in VERBS]
            names = "_".join(by_key), "_".join(by_tool), *(f"record{n + 1}" for n in range(len(self._names) + 1))
            free = (name for name in names if is_word(name) and name not in {*_TAKEN, *self._names.values()})
            self._names[source[:2]] = next(free)
        return self._names[source[:2]]


def _orderings(found: list[Proposal]) -> Iterator[Entry]:
    """Of those that form a cycle, the weakest is left out."""
    pairs: tuple[tuple[str, str], ...] = ()
    for one in found:
        pair = one.condition.other, one.tool
        try:
            prerequisites((*pairs, pair))
        except OptionError:
            continue
        pairs += (pair,)
        yield Entry([*pair], ordering_title(*pair), [one])


def _commented(entry: Entry) -> str:
    notes = (f'{one.tool}: {one.counts}. Mostly "{one.error}".' for one in entry.evidence)
    return "".join(f"# {printable(note)}\n" for note in notes) + _yaml([entry.data])


def _yaml(data: Json) -> str:
    return yaml.dump(data, Dumper=_Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=10_000)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """In single quotes, those of CEL would be doubled."""
        is_plain = self.analyze_scalar(text).allow_block_plain and not text[:1].isdigit()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
