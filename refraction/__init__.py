"""Check and repair an LLM's tool calls before they run, with no LLM."""

from refraction.api.functions import check, refract
from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.model.calls import Call, Step
from refraction.model.costs import Costs
from refraction.model.edits import Edit
from refraction.model.errors import CatalogError, OptionError, RefractionError
from refraction.model.issues import Issue
from refraction.model.policy import Limits, Mapping, Policy, ToolPolicy
from refraction.model.questions import Question
from refraction.model.tokens import Token

__all__ = [
    "Call",
    "Catalog",
    "CatalogError",
    "Costs",
    "Edit",
    "Issue",
    "Limits",
    "Mapping",
    "OptionError",
    "Policy",
    "Question",
    "RefractionError",
    "Result",
    "Step",
    "Token",
    "ToolPolicy",
    "check",
    "refract",
]
