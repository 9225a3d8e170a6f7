"""Check and repair an LLM's tool calls before they run, with no LLM.

The names here are public, as are those of the few modules that docs/architecture.md lists. The rest is internal.
"""

from typing import TYPE_CHECKING

from refraction.model.lazy import lazy_names

if TYPE_CHECKING:
    from refraction.api.explanation import explain, write_pddl
    from refraction.api.functions import check, refract
    from refraction.api.plans import Assessment, assess, compress, plan
    from refraction.api.result import Result
    from refraction.api.verification import verify
    from refraction.catalog import Catalog, CatalogWarning
    from refraction.differ.tokens import Token
    from refraction.errors import (
        CatalogError,
        EngineError,
        FileError,
        HistoryError,
        LedgerError,
        OptionError,
        PolicyWarning,
        RefractionError,
    )
    from refraction.model.calls import Call, Step
    from refraction.model.edits import Edit
    from refraction.model.goals import Goal
    from refraction.model.issues import Issue
    from refraction.model.policy import Costs, Limits, Mapping, Policy, ToolPolicy
    from refraction.model.questions import Question
    from refraction.runtime import Guard, aexecute, execute, guarded
    from refraction.runtime.refine import Refine, offer_feedback
else:
    # Imported on first use, so that a program or a command pays only for what it needs.
    _LAZY = {
        "api.functions": ("check", "refract"),
        "api.result": ("Result",),
        "catalog": ("Catalog", "CatalogWarning"),
        "differ.tokens": ("Token",),
        "errors": (
            "CatalogError",
            "EngineError",
            "FileError",
            "HistoryError",
            "LedgerError",
            "OptionError",
            "PolicyWarning",
            "RefractionError",
        ),
        "model.calls": ("Call", "Step"),
        "model.edits": ("Edit",),
        "model.goals": ("Goal",),
        "model.issues": ("Issue",),
        "model.policy": ("Costs", "Limits", "Mapping", "Policy", "ToolPolicy"),
        "model.questions": ("Question",),
        "api.explanation": ("explain", "write_pddl"),
        "api.plans": ("Assessment", "assess", "compress", "plan"),
        "api.verification": ("verify",),
        "runtime": ("Guard", "aexecute", "execute", "guarded"),
        "runtime.refine": ("Refine", "offer_feedback"),
    }
    __getattr__, __dir__ = lazy_names(__name__, _LAZY)

__all__ = [
    "Assessment",
    "Call",
    "Catalog",
    "CatalogError",
    "CatalogWarning",
    "Costs",
    "Edit",
    "EngineError",
    "FileError",
    "Goal",
    "Guard",
    "HistoryError",
    "Issue",
    "LedgerError",
    "Limits",
    "Mapping",
    "OptionError",
    "Policy",
    "PolicyWarning",
    "Question",
    "Refine",
    "RefractionError",
    "Result",
    "Step",
    "Token",
    "ToolPolicy",
    "aexecute",
    "assess",
    "check",
    "compress",
    "execute",
    "explain",
    "guarded",
    "offer_feedback",
    "plan",
    "refract",
    "verify",
    "write_pddl",
]
