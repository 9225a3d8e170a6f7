"""A history as facts: what the user said, and each call with its result and whether it failed."""

from refraction.history.calls import PastCall
from refraction.history.history import History

__all__ = ["History", "PastCall"]
