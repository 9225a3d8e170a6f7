"""Finds the cheapest repair: evidence gives candidates, candidates form a task, and an engine solves it."""

from refraction.optimizer.choosing import choices
from refraction.optimizer.proposal import propose
from refraction.optimizer.solving import require_engine, solve

__all__ = ["choices", "propose", "require_engine", "solve"]
