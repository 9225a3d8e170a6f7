"""The tools whose calls a policy may forbid, so that none of them may pass unjudged."""

import re
from collections.abc import Iterable

from refraction.model.names import fold, segments
from refraction.model.policy import Mode, Policy
from refraction.runtime.modes import mode_of

_BREAK = "[-._:/]+"


class Coverage:
    def __init__(self, policy: Policy, mode: Mode) -> None:
        self.named = {
            *(name for rule in policy.rules for name in rule.tools),
            *(second for _, second in policy.ordering),
            *(name for name, one in policy.tools.items() if one.withheld or one.withheld_parameters),
        }
        """The tools that have a rule, must follow another, or are withheld in whole or in part."""
        self.enforced = sorted(name for name in self.named if mode_of(name, mode, policy) != "probe")
        """Those of them that are not only observed."""
        self._by_fold = {fold(name): name for name in self.enforced}
        self._mentions = [(name, _mention(name)) for name in self.enforced]

    def among(self, names: Iterable[str]) -> str | None:
        """The enforced tool that one of these names means, in any spelling and under any prefix."""
        spellings = (fold(spelling) for name in names for spelling in (name, segments(name)[-1]))
        return next(filter(None, map(self._by_fold.get, spellings)), None)

    def named_in(self, text: str) -> str | None:
        """An enforced tool whose name is a word of the text."""
        return next((name for name, mention in self._mentions if mention.search(text)), None)


def _mention(name: str) -> re.Pattern[str]:
    """In a program, `bank.send-money` may be written `tools.mcp__bank__send_money`."""
    parts = _BREAK.join(map(re.escape, filter(None, re.split(_BREAK, name))))
    return re.compile(
        rf"(?:(?<!\w)|(?<=__)){parts}(?!\w)" if name[:1].isalnum() and name[-1].isalnum() else re.escape(name)
    )
