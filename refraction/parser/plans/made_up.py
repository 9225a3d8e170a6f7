"""Steps none of whose tools exist. Only their keys and their arguments can tell them from data."""

from collections.abc import Iterator, Sequence

from refraction.messages.parts import ARGUMENT_KEYS
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import STEP_WORDS, WRAPPERS
from refraction.model.names import stems
from refraction.model.values import Json, Path
from refraction.parser.lookup import Lookup, is_identifier_like
from refraction.parser.plans.answers import PLAN_WORDS
from refraction.parser.plans.nodes import AWAITING, NAMING, PASSING, YIELDING, has_word
from refraction.parser.structured.unknown_forms import describes
from refraction.parser.syntax import NAME

_CALLED = frozenset({"tool", "function", "func", "fn", "api", "callable"})
_TOOL_NAME = lazy_pattern(r"[^\W\d][\w./:-]*+(?: [\w.&/-]++){0,4}")
_CALL_WITH_LITERAL = lazy_pattern(rf"""({NAME})(?:\([^"'=$#]*+["'=$#]|\[)""")
"""Unlike pseudocode, such as `train(data)`."""
_MAX_KEYS = 50
_MAX_NAME = 80


def made_up_tool_path(nodes: Sequence[dict[str, Json]], under: Path, lookup: Lookup) -> Path:
    """Where each of these objects names a tool to call, if they do. `under` is the path of their list."""
    is_listed = any(isinstance(key, str) and not PLAN_WORDS.isdisjoint(stems(key)[-1:]) for key in under)
    paths = sorted(_texts_in(nodes[0]), key=lambda path: not _names_tool(path)) if nodes else []
    return next((path for path in paths if all(_calls(node, path, lookup, is_listed) for node in nodes)), ())


def _texts_in(node: dict[str, Json]) -> Iterator[Path]:
    """A tool's name may stand one level down, but only under a key that says so."""
    for key, value in [*node.items()][:_MAX_KEYS]:
        if isinstance(value, str):
            yield (key,)
        elif isinstance(value, dict) and not has_word((key,), PASSING):
            yield from ((key, inner) for inner in [*value][:_MAX_KEYS] if _names_tool((inner,)))


def _names_tool(path: Path) -> bool:
    words = stems(str(path[-1]))
    return path[-1] == "#tag" or (not _CALLED.isdisjoint(words) and WRAPPERS.isdisjoint(words))


def _calls(node: dict[str, Json], path: Path, lookup: Lookup, is_listed: bool) -> bool:
    """The less the name's key says that it is a tool's, the more the arguments and the step's setting must show."""
    holder = node.get(str(path[0])) if path[1:] else node
    if not isinstance(holder, dict) or not isinstance(name := holder.get(key := str(path[-1])), str):
        return False
    is_listed |= any(has_word((other,), AWAITING | YIELDING) for other in [*node][:_MAX_KEYS])
    if call := _CALL_WITH_LITERAL.match(name):
        is_like_tool = is_identifier_like(call[1]) or call[1][0].isupper()
        return is_like_tool and (is_listed or "id" in node) and key in ("call", "#text")
    if len(name) > _MAX_NAME or not _TOOL_NAME.fullmatch(name):
        return False
    others = {other: value for other, value in [*holder.items()][:_MAX_KEYS] if other != key}
    given = {other: value for other, value in others.items() if _may_hold_arguments(other, value)}
    is_passed = any(has_word((other,), PASSING) for other in given)
    objects = [value for value in given.values() if isinstance(value, dict)]
    if _names_tool(path) and (is_listed or "tool" in stems(key)):  # a `function` may be one in a listing of code
        flat = [other for other in others if other not in ("id", "step") and not has_word((other,), YIELDING)]
        is_flat = is_listed and is_identifier_like(name) and lookup.takes(flat)
        return is_passed or bool(objects) or is_flat or key == "#function"  # `<function.f/>` in XML
    fits = is_listed and any(map(lookup.takes, objects))
    if key in STEP_WORDS:
        return is_passed or (fits and " " not in name)
    return fits and is_identifier_like(name) and not has_word(path, NAMING | YIELDING | AWAITING)


def _may_hold_arguments(key: str, value: Json) -> bool:
    """A manual has such keys too, with types in place of the values."""
    if isinstance(value, dict):
        return has_word((key,), WRAPPERS) and not any(map(describes, value.values()))
    return has_word((key,), PASSING) and (isinstance(value, list) or key in ARGUMENT_KEYS)
