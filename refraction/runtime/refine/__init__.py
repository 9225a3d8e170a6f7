"""A loop for what only the model can fix: generate, refract, score, advise, and try again within a budget."""

from refraction.runtime.refine.advice import offer_feedback
from refraction.runtime.refine.attempts import Attempt, RefineResult, Turn
from refraction.runtime.refine.loop import Refine
from refraction.runtime.refine.strategies import (
    Strategy,
    best_of_n,
    compose,
    grow_until_threshold,
    propose_critique_refine,
    rewrite_until_fixed,
    self_reflection,
)

__all__ = [
    "Attempt",
    "Refine",
    "RefineResult",
    "Strategy",
    "Turn",
    "best_of_n",
    "compose",
    "grow_until_threshold",
    "offer_feedback",
    "propose_critique_refine",
    "rewrite_until_fixed",
    "self_reflection",
]
