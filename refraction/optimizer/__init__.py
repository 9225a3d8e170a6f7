"""Finds the cheapest repair: evidence gives candidates, candidates form a task, and an engine solves it."""

from refraction.optimizer.grading import choices
from refraction.optimizer.proposal import propose
from refraction.optimizer.solving import ENGINES, solve

__all__ = ["ENGINES", "choices", "propose", "solve"]
