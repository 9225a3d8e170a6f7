"""The servers' names that a host has put before its tools' own, as far as the tools show them together."""

import re
from dataclasses import replace

from refraction.catalog.tool import Tool
from refraction.model.lexicon import COMMANDS, NOUNS_TOO, VERBS
from refraction.model.names import MAX_NAME, words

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
