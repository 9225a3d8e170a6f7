"""What a tool declares that it does: MCP's hints, or an HTTP method."""

from collections.abc import Mapping

from refraction.catalog.normalise.keywords import read_flag
from refraction.model.policy import Effects
from refraction.model.values import Json

_HINTS = ("readonly", "destructive", "idempotent", "openworld")
# POST, PUT and PATCH are absent on purpose: they do not say whether they search, destroy or pay.
_METHODS: dict[str, Effects] = {"get": "read_only", "head": "read_only", "delete": "destructive"}


def effects_of_method(method: Json) -> Effects | None:
    return _METHODS.get(method.lower()) if isinstance(method, str) else None


def effects_of_hints(annotations: Json) -> Effects | None:
    """The protocol's defaults, under which a tool is destructive, apply only once it gives some hint."""
    if not isinstance(annotations, Mapping):
        return None
    hints = {
        str(key).replace("_", "").lower().removesuffix("hint"): read_flag(value) for key, value in annotations.items()
    }
    if all(hints.get(hint) is None for hint in _HINTS):
        return None
    if hints.get("readonly"):
        return "read_only"
    return "write" if hints.get("destructive") is False else "destructive"
