"""Slips in the form of a call. They are undone first, since they hide everything inside them."""

from collections.abc import Iterator

from refraction.catalog import Tool
from refraction.checker import Use
from refraction.model.fixes import Signal, Signals
from refraction.model.lexicon import WRAPPERS
from refraction.model.names import fold, stem
from refraction.model.references import show_reference
from refraction.model.values import Json
from refraction.optimizer.moves import Rewrite
from refraction.parser import read_literal

_MAX_LAYERS = 3


def reference_rewrite(use: Use) -> Rewrite:
    meant = show_reference(use.reference.label, use.reference.keys)
    reason = "it names a label, so it is a reference"
    return Rewrite(use.step, (Signal.PLAIN_IN_CONTEXT,), reason, "set_reference", use.path, meant)


def regroupings(index: int, arguments: dict[str, Json], tool: Tool) -> Iterator[Rewrite]:
    """Take a wrapper off the arguments, or put them into the object that should hold them."""
    for _ in range(_MAX_LAYERS):
        if arguments.keys() <= tool.input.properties.keys():
            return
        rewrite = _unwrapped(index, arguments, tool) or _nested(index, arguments, tool)
        if rewrite is None:
            return
        yield rewrite
        arguments = rewrite.after


def _unwrapped(index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    declared = tool.input.properties
    if tool.input.extras and arguments.keys() >= set(tool.input.required):
        return None
    for key in [key for key in arguments if key not in declared]:
        named = stem(key.lower()) in WRAPPERS or fold(key) == fold(tool.name)
        inner = _decoded(arguments[key]) if named else arguments[key]
        if not isinstance(inner, dict) or fold(key) in (known := set(map(fold, declared))):
            continue
        rest = {name: item for name, item in arguments.items() if name != key and not _is_envelope(name, item, tool)}
        fitting = sum(fold(name) in known for name in inner)
        # With nothing beside it, and no parameter that takes an object, a wrapper can be nothing else.
        alone = not rest and not any("object" in schema.types for schema in declared.values())
        layered = len(inner) == 1 and stem(next(iter(inner)).lower()) in WRAPPERS
        holds_arguments = (
            (2 * fitting >= len(inner) or layered or alone) if named else 0 < fitting == len(inner) and not rest
        )
        if holds_arguments and rest.keys().isdisjoint(inner) and not any(map(_is_schema, inner.values())):
            signals: Signals = (Signal.OTHER_NOTATION if named else Signal.TWO_READINGS,)  # `exclude={...}`
            reason = f"{key} is a wrapper around the arguments"
            return Rewrite(index, signals, reason, "set_arguments", (), rest | inner)
    return None


def _nested(index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    declared = tool.input.properties
    strays = {name: value for name, value in arguments.items() if name not in declared}
    if not strays or tool.input.extras:
        return None
    unset = ((name, schema) for name, schema in declared.items() if name not in arguments)
    homes = [name for name, schema in unset if "object" in schema.types and schema.properties.keys() >= strays.keys()]
    if len(homes) != 1 or not set(map(fold, strays)).isdisjoint(map(fold, declared)):
        return None
    rest = {name: value for name, value in arguments.items() if name in declared}
    reason = f"these arguments are the keys of {homes[0]}"
    return Rewrite(index, (Signal.PLAIN_IN_CONTEXT,), reason, "set_arguments", (), rest | {homes[0]: strays})


def _decoded(value: Json) -> Json:
    try:
        return read_literal(value) if isinstance(value, str) and "{" in value else value
    except ValueError:
        return value


def _is_envelope(name: str, value: Json, tool: Tool) -> bool:
    """What a model copies along with the wrapper: the schema's type, or the tool's name."""
    copied = ("type", "object"), ("type", "dict"), ("name", tool.name)
    return name not in tool.input.properties and (name, value) in copied


def _is_schema(value: Json) -> bool:
    return isinstance(value, dict) and "type" in value and value.keys() <= {"type", "title"}
