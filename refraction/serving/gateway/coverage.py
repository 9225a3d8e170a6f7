"""The tools whose calls a policy may forbid, so that none of them may pass unjudged."""

import re
from collections.abc import Iterable

from refraction.model.names import MAX_NAME, ToolNames, fold, matches, segments
from refraction.model.policy import Mode, Policy
from refraction.runtime.modes import mode_of, only_observes

_BREAK = "[-._:/]+"
_NAME = re.compile(r"\w+(?:[-.:/]+\w+)*")
_PREFIX_END = re.compile("__|[.:/]")


class Coverage:
    def __init__(self, policy: Policy, mode: Mode, *, has_checks: bool = False) -> None:
        guarded = {
            *(name for rule in policy.rules if rule.is_enforced for name in rule.tools),
            *(second for _, second in policy.ordering),
            *(name for name, one in policy.tools.items() if one.withheld or one.withheld_parameters),
        }
        # A tool that a pattern matches may have a mode of its own.
        guarded |= {name for name in policy.tools if name in ToolNames(guarded)}
        self.named = guarded.union(*(rule.tools for rule in policy.rules))
        """The tools that have a rule, must follow another, or are withheld in whole or in part. Some are patterns."""
        self.enforced = sorted(name for name in guarded if mode_of(name, mode, policy) != "probe")
        """Those of them that are not only observed."""
        self.has_checks = has_checks
        """Whether the operator has given functions, which may forbid a call to any tool and take any time."""
        is_general = has_checks or policy.untrusted == "ask"
        self.has_a_say = bool(self.named) or is_general
        """Whether anything but a schema may be against a call."""
        self.may_forbid = bool(self.enforced) or (is_general and not only_observes(mode, policy))
        enforced = ToolNames(self.enforced)
        self._by_fold = {fold(name): name for name in enforced.exact}
        self._patterns = enforced.patterns
        self._mentions = [(name, _mention(name)) for name in enforced.exact]

    def among(self, names: Iterable[str]) -> str | None:
        """The enforced tool or pattern that one of these names means, in any spelling and under any prefix."""
        spellings = [spelling for name in names for spelling in (name, segments(name)[-1])]
        return next(filter(None, map(self._by_fold.get, map(fold, spellings))), None) or self._matched(spellings)

    def named_in(self, text: str) -> str | None:
        """An enforced tool whose name is a word of the text, or a pattern that matches one."""
        if named := next((name for name, mention in self._mentions if mention.search(text)), None):
            return named
        found = {*_NAME.findall(text)} if self._patterns else set()
        return self._matched(own for name in found for own in _own_names(name[-MAX_NAME:]))

    def _matched(self, names: Iterable[str]) -> str | None:
        spelt = {*map(_plain, names)}
        return next((one for one in self._patterns if any(matches(_plain(one), name) for name in spelt)), None)


def _plain(name: str) -> str:
    return re.sub(_BREAK, "_", name).casefold()


def _own_names(name: str) -> list[str]:
    """It, and what follows each prefix that it may have."""
    return [name, *(name[prefix.end() :] for prefix in _PREFIX_END.finditer(name))]


def _mention(name: str) -> re.Pattern[str]:
    """In a program, `bank.send-money` may be written `tools.mcp__bank__send_money`."""
    parts = _BREAK.join(map(re.escape, filter(None, re.split(_BREAK, name))))
    return re.compile(
        rf"(?:(?<!\w)|(?<=__)){parts}(?!\w)" if name[:1].isalnum() and name[-1].isalnum() else re.escape(name)
    )
