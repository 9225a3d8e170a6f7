"""RapidFuzz, imported on first use. It takes a tenth of a command's start, and a valid call never needs it."""

from typing import TYPE_CHECKING

from refraction.model.lazy import lazy_module

__all__ = ["OSA", "fuzz", "process", "utils"]

if TYPE_CHECKING:
    from rapidfuzz import fuzz, process, utils
    from rapidfuzz.distance import OSA
else:
    OSA, fuzz, process, utils = (
        lazy_module(f"rapidfuzz.{name}") for name in ("distance.OSA", "fuzz", "process", "utils")
    )
