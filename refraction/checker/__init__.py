"""Finds what is wrong with a sequence. It changes nothing."""

from refraction.checker.checks import find_issues
from refraction.checker.context import Context
from refraction.checker.flow import Flow, Use

__all__ = ["Context", "Flow", "Use", "find_issues"]
