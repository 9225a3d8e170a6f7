"""What a tool declares that it does: MCP's hints, or an HTTP method."""

from collections.abc import Mapping

from refraction.catalog.normalise.keywords import read_flag
from refraction.model.policy import Effects
from refraction.model.values import Json

_HINTS = ("readonly", "destructive", "idempotent", "openworld")
# POST, PUT and PATCH are absent on purpose: they do not say whether they search, destroy or pay.
_METHODS: dict[str, Effects] = {"get": "read_only", "head": "read_only", "delete": "destructive"}
_IDEMPOTENT_METHODS = ("get", "head", "options", "trace", "put", "delete", "query")


def effects_of_method(method: Json) -> Effects | None:
    return _METHODS.get(method.lower()) if isinstance(method, str) else None


def effects_of_hints(annotations: Json) -> Effects | None:
    """The protocol's defaults, under which a tool is destructive, apply only once it gives some hint."""
    hints = _hints(annotations)
    if all(hints.get(hint) is None for hint in _HINTS):
        return None
    if hints.get("readonly"):
        return "read_only"
    return "write" if hints.get("destructive") is False else "destructive"


def idempotence(annotations: Json, method: Json) -> bool | None:
    """The protocol's default is no declaration, and neither is a method of which HTTP promises nothing."""
    hints = _hints(annotations)
    declared = hints.get("idempotent")
    # The protocol gives the hint no meaning on a read-only tool, where a false one is only a default written out.
    if declared or (declared is False and not hints.get("readonly")):
        return declared
    return True if isinstance(method, str) and method.lower() in _IDEMPOTENT_METHODS else None


def _hints(annotations: Json) -> dict[str, bool | None]:
    given = annotations.items() if isinstance(annotations, Mapping) else ()
    return {str(key).replace("_", "").lower().removesuffix("hint"): read_flag(value) for key, value in given}
