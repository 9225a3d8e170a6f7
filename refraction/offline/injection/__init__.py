"""Break sound sequences on purpose, and see whether the repair brings them back. For our own benchmarks; not public."""

from refraction.offline.injection.cases import KINDS as KINDS
from refraction.offline.injection.cases import Case as Case
from refraction.offline.injection.cases import inject as inject
from refraction.offline.injection.scoring import OUTCOMES as OUTCOMES
from refraction.offline.injection.scoring import Rates as Rates
from refraction.offline.injection.scoring import Trial as Trial
from refraction.offline.injection.scoring import rates as rates
from refraction.offline.injection.scoring import run_case as run_case
