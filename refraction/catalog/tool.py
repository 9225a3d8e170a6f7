"""One tool of a catalog."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from refraction.catalog.schema import Schema
from refraction.catalog.shape import UNKNOWN_SHAPE, SchemaShape
from refraction.model.lexicon import COMMANDS, NOUNS_TOO, VERBS
from refraction.model.names import MAX_NAME, text_stems, words
from refraction.model.policy import Effects
from refraction.model.values import Json

_PLAIN_KEYWORDS = {"type", "title", "description", "properties", "required", "additionalProperties"}


@dataclass(frozen=True, eq=False)
class Tool:
    """What a tool takes, returns and does, whatever format described it."""

    name: str
    description: str
    input: Schema
    output: Schema | None = None
    effects: Effects | None = None
    """None if the source does not declare them."""
    namespace: str | None = None
    """The namespace that declares it. `name` starts with it only where the bare name is shared."""
    idempotent: bool | None = None
    """Whether a repeated call has no further effect. None if the source does not say."""
    strict: bool = False
    """Whether its source asks OpenAI to hold calls to the schema."""
    server: str = ""
    """The start of its name, such as `slack-`, if the catalog's other names show that to be a server's."""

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
        """Those that take an object with declared keys, or a list of such."""
        declared = self.input.properties.items()
        return tuple(name for name, schema in declared if schema.properties or (schema.items or schema).properties)

    def meant_parameter(self, name: str, arguments: dict[str, Json]) -> str:
        """An argument that the tool does not take is judged as the one parameter that lacks a value."""
        missing = [] if name in self.input.properties else [one for one in self.input.required if one not in arguments]
        return missing[0] if len(missing) == 1 else name

    def signature(self, arguments: dict[str, Json]) -> Schema:
        """The branch of the input schema that these arguments come closest to. Most tools have only one."""
        branches = self.input.branches
        branch = branches[0] if len(branches) == 1 else min(branches, key=lambda branch: _misfit(branch, arguments))
        return branch.given(arguments) if "dependentRequired" in branch.node else branch


def _misfit(branch: Schema, arguments: dict[str, Json]) -> tuple[int, int]:
    declared = branch.properties
    refused = [declared[name] for name in arguments if name in declared and not declared[name].accepts(arguments[name])]
    undeclared = sum(name not in declared for name in arguments)
    missing = sum(name not in arguments for name in branch.required)
    # A branch whose tag, such as `mode: "blink"`, has another value is the wrong branch whatever else fits.
    return sum(len(schema.choices) == 1 for schema in refused), len(refused) + 2 * undeclared + missing


_JOINT = re.compile(r"[-_]++(?=([a-z]++)[-_A-Z])")
_ACTIONS = VERBS | COMMANDS


def with_servers(tools: list[Tool]) -> list[Tool]:
    """The tools, each with its `server` if another has the same words before a different verb that is no noun.

    `slack-list_channels` alone might slacken a list. Beside `slack-post_message`, it lists channels.
    """
    splits = [_split(tool.name) for tool in tools]
    verbs: dict[str, set[str]] = {}
    for prefix, verb in splits:
        if prefix and verb not in NOUNS_TOO:
            verbs.setdefault(prefix, set()).add(verb)
    servers = (prefix if any(other != verb for other in verbs.get(prefix, ())) else "" for prefix, verb in splits)
    return [
        one if one.server == server else replace(one, server=server) for one, server in zip(tools, servers, strict=True)
    ]


def _split(name: str) -> tuple[str, str]:
    """What stands before the name's first verb, and that verb. Both are empty if it opens with one, or has none."""
    for joint in _JOINT.finditer(name, 0, MAX_NAME):
        if joint[1] in VERBS:
            prefix = name[: joint.end()]
            return (prefix, joint[1]) if _ACTIONS.isdisjoint(words(prefix)) else ("", "")
    return "", ""
