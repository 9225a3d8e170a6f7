"""Break sound sequences on purpose, and see whether the repair brings them back."""

from refraction.offline.injection.cases import KINDS, Case, inject
from refraction.offline.injection.scoring import OUTCOMES, Rates, Trial, rates, run_case

__all__ = ["KINDS", "OUTCOMES", "Case", "Rates", "Trial", "inject", "rates", "run_case"]
