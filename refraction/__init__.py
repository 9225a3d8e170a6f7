"""Check and repair an LLM's tool calls before they run, with no LLM."""

from importlib import import_module
from typing import Any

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

# Imported on first use, so that a plain `refract` does not pay for them.
_LAZY = {
    "assess": "api.plans",
    "compress": "api.plans",
    "plan": "api.plans",
    "Goal": "model.goals",
    "verify": "api.verification",
    "Guard": "runtime",
    "execute": "runtime",
    "aexecute": "runtime",
    "guarded": "runtime",
    "Refine": "runtime.refine",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'refraction' has no attribute {name!r}")
    return getattr(import_module(f"refraction.{_LAZY[name]}"), name)
