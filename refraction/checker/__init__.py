"""Finds what is wrong with a sequence. It changes nothing."""

from refraction.checker.context import Context
from refraction.checker.flow import Flow, Use
from refraction.checker.rules import find_issues

__all__ = ["Context", "Flow", "Use", "find_issues"]
