"""Traffic that the gateway cannot check: whether the policy lets it pass, and how it is logged."""

import asyncio
import logging
import re
from collections.abc import Iterable, Sequence
from enum import Enum

from refraction.errors import FileError
from refraction.model.names import MAX_NAME, ToolNames, fold, matches, segments
from refraction.model.policy import Mode, Policy
from refraction.model.values import Json
from refraction.runtime import Guard
from refraction.runtime.modes import mode_of, only_observes
from refraction.serving.gateway.monitoring import Metrics
from refraction.serving.gateway.route import Route
from refraction.serving.gateway.wire import RefusalError

_BREAK = "[-._:/]+"
_NAME = re.compile(r"\w+(?:[-.:/]+\w+)*")
_PREFIX_END = re.compile("__|[.:/]")


class PolicyCoverage:
    """The tools whose calls the policy may forbid, and which therefore must never pass unchecked."""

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
        self.has_restrictions = bool(self.named) or is_general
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
    """The name, and what follows each prefix that it may have."""
    return [name, *(name[prefix.end() :] for prefix in _PREFIX_END.finditer(name))]


def _mention(name: str) -> re.Pattern[str]:
    """A pattern for a tool's name in a program, where `bank.send-money` may be `tools.mcp__bank__send_money`."""
    parts = _BREAK.join(map(re.escape, filter(None, re.split(_BREAK, name))))
    return re.compile(
        rf"(?:(?<!\w)|(?<=__)){parts}(?!\w)" if name[:1].isalnum() and name[-1].isalnum() else re.escape(name)
    )


_log = logging.getLogger("refraction.gateway")


class UncheckedCause(Enum):
    """Why something was not checked. The name goes into the audit log and metrics, and the value into messages."""

    ROUTE = "the answer on this route may carry a tool call, and the gateway does not judge it"
    BACKGROUND = "its reply is fetched later, with `background`"
    TOOL_LIST = "its list of tools cannot be loaded"
    REQUEST = "the request cannot be read"
    REPLY = "the reply cannot be read as one of its API"
    NO_TOOLS = "the reply has a call, and the request lists no tools"
    NO_SCHEMA = "a call is in free text, or to a built-in tool"


_ADVICE = {
    UncheckedCause.ROUTE: " Use a route that it judges, such as a chat's, or start the gateway with --allow-route.",
    UncheckedCause.BACKGROUND: " Send it with `stream`, or without `background`.",
}


class UncheckedTraffic:
    """Passes or refuses what cannot be checked, and records each case."""

    def __init__(self, guard: Guard, coverage: PolicyCoverage, metrics: Metrics) -> None:
        self._guard, self._coverage, self._metrics = guard, coverage, metrics
        self._has_told_of_conversation = False

    def note_unused_conversation(self) -> None:
        if not self._has_told_of_conversation:
            self._has_told_of_conversation = True
            _log.warning("x-refraction-conversation is ignored, since only a gateway with --ledger keeps conversations")

    async def admit(self, route: Route, cause: UncheckedCause, *, is_exempt: bool = False) -> None:
        """Let a request pass unjudged. Raises `RefusalError` if the policy may forbid a call of its reply."""
        passes = is_exempt or not self._coverage.may_forbid
        await asyncio.to_thread(self.note, route, cause, passes=passes)
        if not passes:
            reason = f"The gateway's policy cannot be held for {route.shown}, because {cause.value}."
            raise RefusalError(502 if cause is UncheckedCause.REPLY else 400, reason + _ADVICE.get(cause, ""))
        route.status = "unchecked"

    def note(self, route: Route, cause: UncheckedCause, tools: Sequence[Json] = (), *, passes: bool = True) -> None:
        """Record a case in the log, the metrics and the audit log. It may block on the file."""
        guard, code = self._guard, cause.name.lower()
        level, outcome = (logging.INFO, "passed") if passes else (logging.WARNING, "refused")
        _log.log(level, "%s was %s unchecked, because %s", route.shown, outcome, cause.value)
        self._metrics.unchecked.labels(code, outcome).inc()
        if guard.audit:
            row = {"conversation": route.name, "mode": guard.mode, "allowed": passes}
            try:
                guard.audit.write("unchecked", **row, cause=code, route=route.shown, tools=[*tools])
            except FileError as error:
                _log.warning("%s", error)
