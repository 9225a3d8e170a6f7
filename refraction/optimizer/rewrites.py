"""Slips in the form of a call. They are undone first, since they hide everything inside them."""

import re
from collections.abc import Iterator
from functools import reduce

from refraction.catalog import Tool
from refraction.catalog.media import output_suits, value_suits
from refraction.checker import Flow, Use
from refraction.checker.checks import repeats_call
from refraction.checker.placeholders import takes_any_text
from refraction.gate.signals import Signal, Signals
from refraction.model.lexicon import WRAPPERS
from refraction.model.names import MAX_NAME, fold, stem
from refraction.model.references import show_reference
from refraction.model.values import Json, Path
from refraction.optimizer.moves import Rewrite
from refraction.optimizer.values import mend
from refraction.parser import read_literal

_MAX_LAYERS = 3
_PATH = re.compile(r"[\w-]++(?:\.[\w-]++|\[[\w-]++\])++")
_PART = re.compile(r"[\w-]++")


def reference_rewrite(flow: Flow, use: Use) -> Rewrite:
    """Rewrite a reference in our syntax. It is confirmed where `{{ user.name }}` may be a template's own text."""
    name = next(key for key in reversed(use.path) if isinstance(key, str))
    may_be_text = not any(flow.labels) and takes_any_text(name) and not flow.syntax.is_numbered(use.reference.label)
    signal = Signal.MAY_BE_MEANT_SO if may_be_text else Signal.PLAIN_IN_CONTEXT
    meant = show_reference(use.reference.label, use.reference.keys)
    reason = "it names a label, so it is a reference"
    return Rewrite(use.step, (signal,), reason, "set_reference", use.path, meant)


def exchange(flow: Flow, index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    """Swap two values if neither fits its own parameter, and each fits the other's as it stands."""
    uses = (use for use in flow.uses[index] if use.whole and len(use.path) == 1 and isinstance(use.source, int))
    sources = {use.path[0]: (flow.tools[int(use.source or 0)], use.reference.keys) for use in uses}
    schemas = tool.input.properties

    def fits(name: str, parameter: str, *, mended: bool = False) -> bool:
        value, schema = arguments[name], schemas[parameter]
        if name in sources:
            return output_suits(*sources[name], parameter, schema)
        is_typed = schema.accepts(value) or (mended and isinstance(value, str) and not mend(value, schema, ()).holes)
        return is_typed and value_suits(value, parameter, schema)

    unfit = [name for name in arguments if name in schemas and not fits(name, name, mended=True)]
    if len(unfit) != 2 or not (fits(*unfit) and fits(*reversed(unfit))):
        return None
    first, second = unfit
    after = arguments | {first: arguments[second], second: arguments[first]}
    return Rewrite(
        index, (Signal.EXCHANGED,), f"{first} and {second} each have the other's value", "set_arguments", (), after
    )


def regroupings(index: int, arguments: dict[str, Json], tool: Tool) -> Iterator[Rewrite]:
    """Take a wrapper off the arguments, or put them into the object that should hold them."""
    for _ in range(_MAX_LAYERS):
        if arguments.keys() <= tool.input.properties.keys():
            return
        rewrite = (
            _unwrapped(index, arguments, tool) or _nested(index, arguments, tool) or _expanded(index, arguments, tool)
        )
        if rewrite is None:
            return
        yield rewrite
        arguments = rewrite.after


def _unwrapped(index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    """Take the arguments out of a wrapper such as `{"parameters": {...}}`."""
    declared = tool.input.properties
    if tool.input.extras and arguments.keys() >= set(tool.input.required) and not repeats_call(arguments, tool):
        return None
    for key in [key for key in arguments if key not in declared]:
        holds_call = key == "function" and isinstance(call := arguments[key], dict) and _names(call.get("name"), tool)
        named = stem(key.lower()) in WRAPPERS or fold(key) == fold(tool.name) or holds_call
        inner = _decoded(arguments[key]) if named else arguments[key]
        if not isinstance(inner, dict) or fold(key) in (known := set(map(fold, declared))):
            continue
        envelope = _envelope_keys(arguments, tool, is_call=holds_call)
        rest = {name: item for name, item in arguments.items() if name != key and name not in envelope}
        fitting = sum(fold(name) in known for name in inner)
        # With nothing beside it, and no parameter that takes an object, a wrapper can be nothing else.
        alone = not rest and not any("object" in schema.types for schema in declared.values())
        layered = holds_call or (len(inner) == 1 and stem(next(iter(inner)).lower()) in WRAPPERS)
        holds_arguments = (
            (2 * fitting >= len(inner) or layered or alone) if named else 0 < fitting == len(inner) and not rest
        )
        if holds_arguments and rest.keys().isdisjoint(inner) and not any(map(_is_schema, inner.values())):
            # A key such as `exclude` may mean something, and a tool's name may be a parameter's value.
            is_plain = named and not (envelope & declared.keys()) - inner.keys()
            signals: Signals = (Signal.OTHER_NOTATION if is_plain else Signal.TWO_READINGS,)
            reason = f"{key} is a wrapper around the arguments"
            return Rewrite(index, signals, reason, "set_arguments", (), rest | inner)
    return None


def _nested(index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    """Put stray arguments into the one unset object that declares them all."""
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


def _expanded(index: int, arguments: dict[str, Json], tool: Tool) -> Rewrite | None:
    """Expand keys such as `lines[0].text` into the nested values that the schema declares."""
    paths = {key: path for key in arguments if (path := _declared_path(key, tool)) and path[0] not in arguments}
    tree = _Branch()
    for key, value in arguments.items() if paths else ():
        *parents, last = paths.get(key, (key,))
        node = reduce(_child, parents, tree)
        if not isinstance(node, _Branch) or last in node:
            return None
        node[last] = value
    try:
        after = {name: _with_lists(value) for name, value in tree.items()}
    except KeyError:  # an index is skipped
        return None
    reason = "the keys are paths into the arguments"
    return Rewrite(index, (Signal.PLAIN_IN_CONTEXT,), reason, "set_arguments", (), after) if paths else None


class _Branch(dict[str | int, Json]):
    """A list or an object that is being built from such keys."""


def _child(node: Json, key: str | int) -> Json:
    return node.setdefault(key, _Branch()) if isinstance(node, _Branch) else None


def _with_lists(node: Json) -> Json:
    if not isinstance(node, _Branch):
        return node
    if any(isinstance(key, int) for key in node):
        return [_with_lists(node[index]) for index in range(len(node))]
    return {key: _with_lists(value) for key, value in node.items()}


def _declared_path(key: str, tool: Tool) -> Path:
    if key in tool.input.properties or len(key) > MAX_NAME or not _PATH.fullmatch(key):
        return ()
    path, schema = list[str | int](), tool.input
    for part in _PART.findall(key):
        is_index = part.isdecimal() and "array" in schema.types
        if not is_index and part not in schema.properties:
            return ()
        path.append(int(part) if is_index else part)
        schema = schema.at((path[-1],))
    return tuple(path)


def _decoded(value: Json) -> Json:
    try:
        return read_literal(value) if isinstance(value, str) and "{" in value else value
    except ValueError:
        return value


def _envelope_keys(arguments: dict[str, Json], tool: Tool, *, is_call: bool) -> set[str]:
    """Return the keys that a model copies along with a wrapper: the schema's type, or the call's type, name and id."""
    names = {key for key, value in arguments.items() if _names(value, tool)}
    is_typed = arguments.get("type") in ("object", "dict", "function", "tool_use")
    others = {"type"} if is_typed else set()
    if is_typed and (names or is_call):  # else an id may be an argument
        others.add("id")
    return (names & {"name"}) | ((names | others) - tool.input.properties.keys())


def _names(value: Json, tool: Tool) -> bool:
    return value in (tool.name, f"functions.{tool.name}")


def _is_schema(value: Json) -> bool:
    return isinstance(value, dict) and "type" in value and value.keys() <= {"type", "title"}
