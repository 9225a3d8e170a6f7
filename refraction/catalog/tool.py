"""One tool of a catalog, and how the names of a catalog's tools show their servers' prefixes."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from refraction.catalog.schema import Schema
from refraction.catalog.shape import UNKNOWN_SHAPE, SchemaShape
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import COMMANDS, NOUNS_TOO, READING_VERBS, VERBS, base_forms
from refraction.model.names import MAX_NAME, stem, text_stems, words
from refraction.model.policy import Effects
from refraction.model.values import Json

_PLAIN_KEYWORDS = {"type", "title", "description", "properties", "required", "additionalProperties"}
_WORD = lazy_pattern(r"[^\W\d_]+")
_SENTENCE_END = lazy_pattern(r"[.!?]\s|\n\s*\n")
_MAX_DESCRIPTION = 2000
_ACTIONS = VERBS | COMMANDS
_BEFORE_WORD = re.compile(r"[-_]++(?=([a-z]++)[-_A-Z])")


@dataclass(frozen=True, eq=False)
class Tool:
    """What a tool takes, returns and does, whatever format described it."""

    name: str
    description: str
    input: Schema
    output: Schema | None = None
    effects: Effects | None = None
    """What a call does, or None if the source does not say."""
    namespace: str | None = None
    """The namespace that declares it. `name` starts with it only where the bare name is shared."""
    idempotent: bool | None = None
    """Whether a repeated call has no further effect. None if the source does not say."""
    strict: bool = False
    """Whether its source asks OpenAI to hold calls to the schema."""
    server: str = ""
    """The start of its name, such as `slack-`, if that is known to be a server's prefix. See `with_servers`."""

    @property
    def bare_name(self) -> str:
        """The name within its namespace."""
        return self.name.removeprefix(f"{self.namespace}.") if self.namespace else self.name

    @cached_property
    def shape(self) -> SchemaShape:
        return SchemaShape(self.output) if self.output else UNKNOWN_SHAPE

    @cached_property
    def description_stems(self) -> frozenset[str]:
        return text_stems(self.description)

    @cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset(self.input.properties)

    @cached_property
    def parameter_descriptions(self) -> frozenset[str]:
        return frozenset(filter(None, (schema.description for schema in self.input.properties.values())))

    @cached_property
    def has_joint_rules(self) -> bool:
        """Whether the input schema says more than which arguments there are, and what each must be."""
        return not self.input.node.keys() <= _PLAIN_KEYWORDS

    @cached_property
    def nesting_parameters(self) -> tuple[str, ...]:
        """The parameters that take an object with declared keys, or a list of such objects."""
        declared = self.input.properties.items()
        return tuple(name for name, schema in declared if schema.properties or (schema.items or schema).properties)

    def meant_parameter(self, name: str, arguments: dict[str, Json]) -> str:
        """Return the parameter that an argument is for. An unknown one is for the only required parameter left."""
        missing = [] if name in self.input.properties else [one for one in self.input.required if one not in arguments]
        return missing[0] if len(missing) == 1 else name

    def signature(self, arguments: dict[str, Json]) -> Schema:
        """Return the branch of the input schema that these arguments come closest to. Most tools have only one."""
        branches = self.input.branches
        branch = branches[0] if len(branches) == 1 else min(branches, key=lambda branch: _distance(branch, arguments))
        return branch.given(arguments) if "dependentRequired" in branch.node else branch


def _distance(branch: Schema, arguments: dict[str, Json]) -> tuple[int, int]:
    """Measure how far arguments are from fitting a branch."""
    declared = branch.properties
    refused = [declared[name] for name in arguments if name in declared and not declared[name].accepts(arguments[name])]
    undeclared = sum(name not in declared for name in arguments)
    missing = sum(name not in arguments for name in branch.required)
    # A branch whose tag, such as `mode: "blink"`, has another value is the wrong branch whatever else fits.
    return sum(len(schema.choices) == 1 for schema in refused), len(refused) + 2 * undeclared + missing


def with_servers(tools: list[Tool]) -> list[Tool]:
    """Return the tools, each with its `server` set if the words before its verb are known to be a prefix.

    By its name alone, `archive-list_items` may list an archive's items or archive a list's. Either of two things shows
    that the first word is a prefix: another tool has it before a clear verb, as `archive-create_item` does, or the
    tool's description says that it reads.
    """
    splits = [_prefix_and_verb(tool.name) for tool in tools]
    verbs: dict[str, set[str]] = {}
    for prefix, verb in splits:
        if prefix and verb not in NOUNS_TOO:
            verbs.setdefault(prefix, set()).add(verb)
    servers = (
        prefix if prefix and (verbs.get(prefix, set()) - {verb} or _is_described_as_reading(tool, prefix)) else ""
        for tool, (prefix, verb) in zip(tools, splits, strict=True)
    )
    return [
        one if one.server == server else replace(one, server=server) for one, server in zip(tools, servers, strict=True)
    ]


def _is_described_as_reading(tool: Tool, prefix: str) -> bool:
    """Whether the description opens with a reading verb, and names no other action.

    The prefix may stand in it as a name, as in "List the Slack channels". In "List items to archive" it is a verb.
    """
    sentences = [_WORD.findall(one) for one in _SENTENCE_END.split(tool.description[:_MAX_DESCRIPTION])]
    if not sentences[0] or stem(sentences[0][0].casefold()) not in READING_VERBS:
        return False
    own = frozenset(words(prefix))
    for number, sentence in enumerate(sentences):
        # Later sentences often tell the model what to do next, so only the prefix counts there.
        actions = own if number else own | (_ACTIONS - READING_VERBS)
        for place, word in enumerate(sentence):
            is_name = place > 0 and word.istitle() and word.casefold() in own
            if not is_name and not actions.isdisjoint(base_forms(word.casefold())):
                return False
    return True


def _prefix_and_verb(name: str) -> tuple[str, str]:
    """Split off what stands before a name's first verb. Both are empty if it opens with a verb, or has none."""
    for separator in _BEFORE_WORD.finditer(name, 0, MAX_NAME):
        if separator[1] in VERBS:
            prefix = name[: separator.end()]
            return (prefix, separator[1]) if _ACTIONS.isdisjoint(words(prefix)) else ("", "")
    return "", ""
