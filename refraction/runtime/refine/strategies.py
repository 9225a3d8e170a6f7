"""How the budget is spent. A strategy is plain data, which the loop follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from refraction.api.result import Result
from refraction.errors import OptionError
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.values import Json, canonical
from refraction.parser import Parsed
from refraction.runtime.refine.attempts import MisuseError

Kind: TypeAlias = Literal["calls", "text", "collection"]
Rule: TypeAlias = Callable[[Any], Any]
Merge: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True, slots=True)
class RetryStage:
    """One way to ask the module again."""

    name: str
    builds_on: Literal["latest", "best"] | None
    iterations: int | None
    grows: bool = False
    merge: Merge | None = None

    def __post_init__(self) -> None:
        if self.iterations is not None:
            _check_count(self.name, "iterations", self.iterations)
        if self.merge is not None and not callable(self.merge):
            raise OptionError(f"{self.name}: merge must be a function of the output so far and the new reply")


@dataclass(frozen=True, slots=True)
class Strategy:
    """A way to spend the budget. The functions of this module make one, and `compose` joins several."""

    name: str
    rules: tuple[Rule, ...] = ()
    stages: tuple[RetryStage, ...] = ()
    passes: int = 0

    def schedule(self, retries: int) -> Iterator[RetryStage]:
        """The stage of each attempt after the first. Stages that set no number share what the others leave."""
        spare = max(0, retries - sum(stage.iterations or 0 for stage in self.stages))
        sharing = sum(stage.iterations is None for stage in self.stages)
        for stage in self.stages:
            share = stage.iterations
            if share is None:
                share = -(-spare // sharing)
                spare, sharing = spare - share, sharing - 1
            for _ in range(min(share, retries)):
                retries -= 1
                yield stage


def rewrite_until_fixed(*rules: Rule, passes: int = 20) -> Strategy:
    """Rules alone, with no second call to the module.

    Each `rule(output)` returns a new output. They are applied in turn until a pass changes nothing, at most `passes`
    times, and then Refraction is. Rules are free, so in a composition they apply to every candidate and use no
    iteration.
    """
    for rule in rules:
        if not callable(rule):
            raise OptionError(f"rewrite_until_fixed: a rule must be a function of the output, not {rule!r}")
    _check_count("rewrite_until_fixed", "passes", passes)
    return Strategy("rewrite_until_fixed", rules, passes=passes)


def self_reflection(iterations: int | None = None) -> Strategy:
    """The module sees its latest reply and the advice on it, with a reminder of its earlier faults."""
    return _single(RetryStage("self_reflection", "latest", iterations))


def propose_critique_refine(iterations: int | None = None) -> Strategy:
    """The module revises the best proposal so far from a critique of it. A revision that is no better is set aside."""
    return _single(RetryStage("propose_critique_refine", "best", iterations))


def grow_until_threshold(iterations: int | None = None, *, merge: Merge | None = None) -> Strategy:
    """Each reply is added to the output so far, and stays unless it lowers the score.

    `merge(so_far, reply)` replaces the default, which joins calls, text, lists, sets and dicts.

    Of calls, the runnable ones are kept, the others give way to the new ones, and none is repeated.
    """
    return _single(RetryStage("grow_until_threshold", "best", iterations, grows=True, merge=merge))


def best_of_n(iterations: int | None = None) -> Strategy:
    """Fresh samples at other temperatures, with no advice."""
    return _single(RetryStage("best_of_n", None, iterations))


def compose(*strategies: Any) -> Strategy:
    """One strategy after another, on one budget. Each is a strategy, its function, its name, or a list of those."""
    if not strategies:
        raise OptionError("a composition needs at least one strategy")
    parts = [_as_strategy(strategy) for strategy in strategies]
    return Strategy(
        "+".join(part.name for part in parts),
        tuple(rule for part in parts for rule in part.rules),
        tuple(stage for part in parts for stage in part.stages),
        max((part.passes for part in parts if part.rules), default=0),
    )


def default_strategy(kind: Kind) -> Strategy:
    return {
        "calls": compose(rewrite_until_fixed, self_reflection),
        "text": propose_critique_refine(),
        "collection": grow_until_threshold(),
    }[kind]


_MAKERS: tuple[Callable[[], Strategy], ...] = (
    rewrite_until_fixed,
    self_reflection,
    propose_critique_refine,
    grow_until_threshold,
    best_of_n,
)


def _check_count(strategy: str, name: str, count: int) -> None:
    if type(count) is not int or count < 1:
        raise OptionError(f"{strategy}: {name} must be a whole number from 1, not {count!r}")


def _single(stage: RetryStage) -> Strategy:
    return Strategy(stage.name, (), (stage,))


def _as_strategy(given: Any) -> Strategy:
    if isinstance(given, Strategy):
        return given
    if isinstance(given, list | tuple):
        return compose(*given)
    if isinstance(given, str) and "+" in given:
        return compose(*given.split("+"))
    for make in _MAKERS:
        if given is make or given == make.__name__:
            return make()
    names = ", ".join(make.__name__ for make in _MAKERS)
    raise OptionError(f"there is no strategy {given!r}; the strategies are {names}")


# Adding a reply to the output so far


def merge_values(so_far: Any, reply: Any) -> Any:
    """Both as one value. What the reply only repeats is not added again."""
    if reply is None or so_far is None:
        return so_far if reply is None else reply
    if isinstance(so_far, str) and isinstance(reply, str):
        if reply.startswith(so_far):
            return reply
        return so_far if not reply.strip() or f"\n{reply}\n" in f"\n{so_far}\n" else f"{so_far}\n{reply}"
    if isinstance(so_far, list | tuple):
        merged = list(so_far)
        merged += (item for item in (reply if isinstance(reply, list | tuple) else [reply]) if item not in merged)
        return merged if isinstance(so_far, list) else tuple(merged)
    if any(isinstance(so_far, kind) and isinstance(reply, kind) for kind in (dict, set | frozenset)):
        return so_far | reply
    kinds = f"{type(reply).__name__} to {type(so_far).__name__}"
    raise MisuseError(f"grow_until_threshold cannot add {kinds}: give it a `merge` function")


def merge_calls(so_far: Result, reply: Parsed, refract: Callable[[Any], Result]) -> list[Json] | None:
    """The runnable calls so far and the reply's other calls, or None if it has no others.

    A repeat is known by its repaired form, so that no call is made twice under two spellings.
    """
    kept = [call for call in so_far.calls if call.runnable and call.name != RESULT_STEP]
    ids = {call.id for call in kept}
    added = [step.model_copy(update={"id": None}) if step.id in ids else step for step in reply.steps]
    known = set(map(_meaning, kept))
    repeats = {call.step for call in refract(_plain([*kept, *added])).calls if _meaning(call) in known}
    added = [step for number, step in enumerate(added, len(kept)) if number not in repeats]
    return _plain([*kept, *added]) if added else None


def _meaning(step: Step) -> tuple[str, str]:
    return step.name, canonical(step.arguments)


def _plain(steps: list[Step]) -> list[Json]:
    named = ({"label": step.label, "id": step.id} for step in steps)
    return [
        {"name": step.name, "arguments": step.arguments} | {key: name for key, name in names.items() if name}
        for step, names in zip(steps, named, strict=True)
    ]
