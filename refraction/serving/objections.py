"""Objections that hold for one check of a shared guard."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from refraction.model.calls import Step
from refraction.model.policy import Policy

Objector: TypeAlias = Callable[[Step], Iterable[str]]
"""Gives the reasons why a call must not run."""

_objectors: ContextVar[tuple[Objector, ...]] = ContextVar("objectors", default=())


def open_to_objections(policy: Policy) -> Policy:
    """The policy with a check that asks whoever is `objecting` at the time."""
    return policy.model_copy(update={"checks": (*policy.checks, _objections)})


@contextmanager
def objecting(*objectors: Objector) -> Iterator[None]:
    """Within the block, these are asked about each call that this thread or task checks."""
    token = _objectors.set(objectors)
    try:
        yield
    finally:
        _objectors.reset(token)


def _objections(call: Step) -> list[str]:
    return [reason for objector in _objectors.get() for reason in objector(call)]
