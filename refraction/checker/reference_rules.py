"""Rules about labels, and the references that read them."""

from collections.abc import Iterator
from itertools import chain, pairwise, zip_longest

from refraction.catalog import Schema
from refraction.catalog.shape import CONTAINERS, Shape, types_agree
from refraction.checker.flow import Flow, Use
from refraction.errors import UnresolvedError
from refraction.model.issues import Issue, Severity, issue_at
from refraction.model.memory import AmbiguousIndexError, look_up
from refraction.model.references import is_label, show_reference
from refraction.model.values import EACH, Json, show_path

_ARRAY, _OBJECT, _NULL = frozenset({"array"}), frozenset({"object"}), frozenset({"null"})
_MAX_LISTS = 4
"""How far lists of lists are followed, since a schema may be recursive."""
_MAX_OFFERED = 20


def references(flow: Flow, *, warnings: bool) -> list[Issue]:
    issues = []
    for use in chain.from_iterable(flow.uses):
        step, path, reference, whole, source = use
        if source is None:
            issues.append(_unbound(flow, use))
        elif (given := flow.shape(source).types_at(keys := reference.keys)) is None:
            issues.append(_unreadable(flow, use, source))
        elif (tool := flow.tools[step]) is None:
            continue
        elif given == _NULL:
            if _refuses_null(use, tool.input):
                issues.append(_issue(use, "is null in the memory, where a value is needed", code="null-reference"))
        elif _may_be_record(given, source) and _wants_text(use, tool.input) and flow.shape(source).has_record_at(keys):
            issues.append(record_as_text(use, flow.shape(source)))
        elif warnings:
            fed = tool.input.properties.get(path[0]) if len(path) == 1 else None  # type: ignore[arg-type]
            may_clash = not fed or EACH in keys or (whole and given != fed.types)
            if may_clash and (warning := _mistyped(use, given, tool.input)):
                issues.append(warning)
    return issues


def _may_be_record(given: frozenset[str], source: int | str) -> bool:
    """A Python object in the memory has no JSON type."""
    return not given.isdisjoint(CONTAINERS) if given else isinstance(source, str)


def _wants_text(use: Use, schema: Schema) -> bool:
    """Whether a reference stands inside a text, or feeds what takes no object, not even as an item of a list."""
    if not use.whole:
        return True
    wanted: Schema | None = schema.at(use.path)
    for _ in range(_MAX_LISTS):
        if wanted is None or not wanted.types or "object" in wanted.types:
            return False
        if "array" not in wanted.types:
            return True
        wanted = wanted.items
    return False


def record_as_text(use: Use, shape: Shape) -> Issue:
    """It offers the record's keys, and none of its values. A key that is no name, such as an address, is a value."""
    label, keys, *_ = use.reference
    names = tuple(key for key in keys if isinstance(key, str))
    is_list = "array" in (shape.types_at(keys) or ())
    fields = (one for one in shape.fields if one.keys[: len(names)] == names and one.types.isdisjoint(CONTAINERS))
    inner = (one.keys[len(names) :] for one in fields)
    paths = ((*keys, *[0] * is_list, *path) for path in inner if path and all(map(is_label, path)))
    offered = [show_reference(label, path) for path in paths if shape.types_at(path) is not None][:_MAX_OFFERED]
    fault = f"is {'a list of records' if is_list else 'a whole record'}, where text is wanted"
    advice = f". Read one of its keys{': ' if offered else ''}{', '.join(offered)}"
    return _issue(use, fault + advice, code="record-as-text", expected=offered)


def _mistyped(use: Use, given: frozenset[str], schema: Schema) -> Issue | None:
    if EACH in use.reference.keys:
        # A step's list is run over by the executor. A remembered one is passed whole, wherever it goes.
        is_whole_list = isinstance(use.source, str) or "array" in schema.at(use.path).types
        given = _ARRAY if is_whole_list else given
    if not (clash := _type_clash(use, given, schema)):
        return None
    wanted = sorted(clash[1])
    fault = f"gives {' or '.join(sorted(clash[0]))} where {' or '.join(wanted)} is wanted"
    return _issue(use, fault, code="reference-type", severity="warning", expected=wanted)


def _refuses_null(use: Use, schema: Schema) -> bool:
    return isinstance(use.source, str) and use.whole and not schema.at(use.path).accepts(None)


def _type_clash(use: Use, given: frozenset[str], schema: Schema) -> tuple[frozenset[str], frozenset[str]] | None:
    """The types given and wanted, where the reference or a list or object around it is of the wrong one."""
    if len(use.path) == 1:
        wanted = schema.at(use.path).types
        return None if not use.whole or given == wanted or types_agree(given, wanted) else (given, wanted)
    for key, inner in zip_longest(use.path, use.path[1:]):
        schema = schema.at((key,))
        found = (
            (given if use.whole else frozenset()) if inner is None else _ARRAY if isinstance(inner, int) else _OBJECT
        )
        if not types_agree(found, schema.types):
            return found, schema.types
    return None


def _unbound(flow: Flow, use: Use) -> Issue:
    if use in flow.placeholders:
        return _issue(use, "stands for a question that has not been answered", code="unanswered-question")
    if flow.definitions.get(use.reference.label, [-1])[-1] > use.step:
        return _issue(use, "reads a step that comes later", code="forward-reference")
    return _issue(use, "names no earlier step and no memory entry", code="unknown-label")


def _unreadable(flow: Flow, use: Use, source: int | str) -> Issue:
    if isinstance(source, str):
        try:
            look_up(flow.memory[source], use.reference.keys)
        except AmbiguousIndexError:
            return _issue(use, "passes through a list of several items without an index", code="ambiguous-index")
        except UnresolvedError:
            pass
    keys = [*flow.shape(source).first_paths]
    return _issue(use, f"reads a key that {use.reference.label} does not have", code="unknown-key", expected=keys)


def miswritten_references(flow: Flow) -> Iterator[Issue]:
    for use in flow.miswritten:
        meant = show_reference(use.reference.label, use.reference.keys)
        message = f"{show_path(use.path)} would be passed as text. As a reference it is written {meant}."
        yield Issue(code="malformed-reference", step=use.step, path=use.path, expected=meant, message=message)


def reused_labels(flow: Flow) -> Iterator[Issue]:
    for label, steps in flow.definitions.items():
        for earlier, later in pairwise(steps):
            if earlier not in flow.read:
                message = f"The label {label} hides an earlier result that nothing has read."
                yield Issue(code="reused-label", severity="warning", step=later, found=label, message=message)


def _issue(use: Use, fault: str, *, code: str, expected: Json = None, severity: Severity = "error") -> Issue:
    found = show_reference(use.reference.label, use.reference.keys)
    message = f"{found[:200]} in {show_path(use.path)} {fault}."
    return issue_at(use.step, use.path, code, message, expected=expected, found=found, severity=severity)
