"""Finds what is wrong with a sequence. It changes nothing."""

from refraction.checker.flow import Flow, Use
from refraction.checker.rules import find_issues

__all__ = ["Flow", "Use", "find_issues"]
