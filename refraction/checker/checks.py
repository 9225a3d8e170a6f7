"""Checks a sequence's tools, arguments and references against the catalog and the memory."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, pairwise, zip_longest

from jsonschema_rs import ValidationError

from refraction.catalog import Schema, Tool
from refraction.catalog.shape import CONTAINERS, Shape, types_agree
from refraction.checker.flow import UNKNOWN_VALUE, Flow, Use
from refraction.checker.markup import swallowed_arguments
from refraction.checker.policy_fit import policy_problems
from refraction.checker.suspect_values import suspect_values
from refraction.checker.validation import MAX_FAULTS, ValueChecker, conditions_text, is_default, needed_by
from refraction.errors import UnresolvedError
from refraction.model.issues import Issue, Severity, any_error, issue_at
from refraction.model.memory import AmbiguousIndexError, look_up
from refraction.model.references import is_label, show_reference
from refraction.model.values import EACH, Json, Path, show_path, show_value


def find_issues(flow: Flow, *, warnings: bool = True) -> list[Issue]:
    """Return the issues in the order of their steps. Without `warnings`, the checks that only warn are skipped."""
    issues = argument_issues(flow)
    if None in flow.tools or flow.policy.tools or flow.policy.ordering:
        issues[:0] = tool_issues(flow)
    if flow.markup:
        issues += swallowed_arguments(flow)
    issues += suspect_values(flow)
    if flow.may_describe or flow.context.links is not None:
        from refraction.checker.stand_ins import unwired_values  # late, since few sequences need it

        issues += unwired_values(flow)
    issues += reference_issues(flow, warnings=warnings)
    if flow.miswritten:
        issues += miswritten_references(flow)
    if warnings and len(set(flow.labels)) < len(flow.labels):
        issues += reused_labels(flow)
    return sorted(issues, key=lambda issue: issue.step or 0) if issues[1:] else issues


_MAX_CHOICES = 800
"""In characters."""


def tool_issues(flow: Flow) -> Iterator[Issue]:
    policy = flow.policy
    found = policy_problems(policy, flow.catalog) if policy.tools or policy.ordering else ()
    misspelt = {name for problem in found for name in problem.withheld}
    for index, step in enumerate(flow.steps):
        if step.name in misspelt or policy.for_tool(step.name).withheld:
            cause = ", since the policy is faulty" if step.name in misspelt else ""
            message = f"The tool {show_value(step.name)} may not be called{cause}."
            yield issue_at(index, (), "withheld-tool", message, found=step.name)
        elif flow.tools[index] is None and not flow.is_result(index):
            left_out = " that can be called" if step.name in flow.catalog.left_out else ""
            message = f"There is no tool {show_value(step.name)}{left_out}."
            yield issue_at(index, (), "unknown-tool", message, found=step.name)


def argument_issues(flow: Flow) -> list[Issue]:
    issues: list[Issue] = []
    overrides = flow.policy.tools
    for index, tool in enumerate(flow.tools):
        if tool is None:
            continue
        given = flow.steps[index].arguments
        withheld = flow.policy.for_tool(tool.name).withheld_parameters if overrides else ()
        is_declared = not withheld and tool.parameters.issuperset(given)
        if not (is_declared and (tool.input.validator.is_valid(given) or _fits_but_for_references(flow, index, tool))):
            issues += (found := [*_argument_issues(flow, index, tool, withheld)])
            if tool.has_joint_rules and not any_error(found):
                issues += _joint_issues(flow, index, tool, withheld, {issue.path[0] for issue in found})
    return issues


def _fits_but_for_references(flow: Flow, index: int, tool: Tool) -> bool:
    """Whether a call is valid apart from its references, which a validator would take for plain text."""
    given, schema = flow.steps[index].arguments, tool.input
    if not flow.uses[index] or tool.has_joint_rules or not all(map(given.__contains__, schema.required)):
        return False
    for name, value in given.items():
        if not ((type(value) is str and value in flow.deferred) or schema.properties[name].validator.is_valid(value)):
            return False
    return True


def repeats_call(given: dict[str, Json], tool: Tool) -> bool:
    """Whether the arguments are the whole call over again, which a tool that takes any argument would accept."""
    is_bare = given.keys() == {"name", "arguments"} and "arguments" not in tool.input.properties
    return is_bare and given["name"] == tool.name


def _argument_issues(flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...]) -> Iterator[Issue]:
    given = flow.steps[index].arguments
    signature = tool.signature(given)
    extras = None if signature.extras and repeats_call(given, tool) else signature.extras
    for name, value in given.items():
        schema = signature.properties.get(name) or extras or tool.input.properties.get(name)
        if name in withheld:
            message = f"{show_value(name)} may not be passed to {tool.name}."
            yield issue_at(index, (name,), "withheld-argument", message, found=name)
        elif schema is None:
            expected = [other for other in signature.properties if other not in withheld]
            message = f"{tool.name} has no parameter {show_value(name)}."
            yield issue_at(index, (name,), "unknown-argument", message, expected=expected, found=name)
        elif not (isinstance(value, str) and value in flow.deferred) and not schema.accepts(value):
            yield from _value_issues(flow, index, name, schema)
    for name in signature.required:
        if name not in given and name not in withheld:
            conditions = [] if name in tool.input.required else needed_by(name, signature.node, given, ())
            yield _under(conditions, _missing(index, (name,), signature.at((name,))))


def _under(conditions: list[str], issue: Issue) -> Issue:
    return issue.model_copy(update={"message": issue.message + conditions_text(conditions)}) if conditions else issue


def _value_issues(flow: Flow, index: int, name: str, schema: Schema) -> Iterator[Issue]:
    value = flow.steps[index].arguments[name]
    if is_default(schema, value):
        message = f"{name} is its declared default, {show_value(value)}, which its own schema refuses."
        yield issue_at(index, (name,), "off-schema-default", message, found=value, severity="warning")
        return
    judge = ValueChecker(flow.deferred)
    for inner, error in islice(judge.faults(schema, value), MAX_FAULTS):
        issue = _value_issue(index, (name, *inner), schema.at(inner), error)
        yield _under(judge.conditions((inner, error), schema, value, (name,)), issue)


def _value_issue(index: int, path: Path, schema: Schema, error: ValidationError) -> Issue:
    kind, found = error.kind.name, error.instance
    details: dict[str, Json] = dict(error.kind.as_dict())
    place = f"{show_path(path)} is {show_value(found)}"
    issue = partial(issue_at, index, path, found=found)
    if kind == "required":
        return _missing(index, (*path, details["property"]), schema.at((details["property"],)))
    if "unexpected" in details and isinstance(found, dict):
        key = details["unexpected"][0]
        expected, message = [*schema.properties], f"{show_path(path)} has no key {show_value(key)}."
        return issue_at(index, (*path, key), "unknown-argument", message, expected=expected, found=key)
    if kind == "type" or (
        "context" in details and schema.types and not Schema({"type": [*schema.types]}).accepts(found)
    ):
        expected = sorted(details.get("types") or schema.types)
        message = f"{place}, but must be of type {' or '.join(expected)}."
        return issue(code="wrong-type", expected=expected, message=message)
    # `schema` joins the branches of a union, so it has every tag, but also values that only another branch takes.
    choices = schema.choices if kind in ("const", "anyOf", "oneOf") else details.get("options")
    if kind == "const" and (not choices or schema.accepts(found)):  # a condition narrows what is declared
        choices = [details["expected_value"]]
    if choices:
        message = f"{place}, but must be one of {show_value(choices, _MAX_CHOICES)}."
        return issue(code="not-in-enum", expected=[*choices], message=message)
    if kind == "enum":
        return issue(code="not-in-enum", expected=[], message=f"{place}, but its schema allows no value at present.")
    if kind == "falseSchema":
        return issue(code="invalid-value", expected={kind: None}, message=f"{place}, but must be left out.")
    limit = None if "context" in details else next(iter(details.values()), None)
    limit = limit if isinstance(limit, str | int | float) else None
    message = f"{place}, which breaks its schema's {kind}{'' if limit is None else f' of {show_value(limit)}'}."
    return issue(code="invalid-value", expected={kind: limit}, message=message)


def _missing(index: int, path: Path, schema: Schema) -> Issue:
    message = f"The required argument {show_path(path)} is missing."
    return issue_at(index, path, "missing-argument", message, expected=sorted(schema.types) or None)


def _joint_issues(
    flow: Flow, index: int, tool: Tool, withheld: tuple[str, ...], defaulted: set[str | int]
) -> Iterator[Issue]:
    """Yield the faults of the arguments taken together, such as a broken "one of these two"."""
    given = flow.steps[index].arguments
    # What the host will supply, and an off-schema default, count as given and not yet known.
    unjudged = [*defaulted, *(name for name in withheld if name in tool.signature(given).required)]
    judge, judged = ValueChecker(flow.deferred), given | dict.fromkeys(map(str, unjudged), UNKNOWN_VALUE)
    for path, error in islice(judge.faults(tool.input, judged), MAX_FAULTS):
        if path or error.kind.name == "required":
            fault = _value_issue(index, path, tool.input.at(path), error).message
        elif error.kind.name == "not":
            fault = f"They must not fit {show_value(dict(error.kind.as_dict())['schema'], _MAX_CHOICES)}."
        else:
            fault = f"{error.message[-200:]}."
        conditions = conditions_text(judge.conditions((path, error), tool.input, judged))
        message = f"The arguments of {tool.name} do not fit together. {fault}{conditions}"
        yield Issue(code="conflicting-arguments", step=index, expected=error.kind.name, message=message)


_ARRAY, _OBJECT, _NULL = frozenset({"array"}), frozenset({"object"}), frozenset({"null"})
_MAX_LISTS = 4
"""How far lists of lists are followed, since a schema may be recursive."""
_MAX_OFFERED = 20


def reference_issues(flow: Flow, *, warnings: bool) -> list[Issue]:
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
                issues.append(
                    _reference_issue(use, "is null in the memory, where a value is needed", code="null-reference")
                )
        elif _may_be_record(given, source) and _wants_text(use, tool.input) and flow.shape(source).has_record_at(keys):
            issues.append(record_as_text(use, flow.shape(source)))
        elif warnings:
            fed = tool.input.properties.get(path[0]) if len(path) == 1 else None  # type: ignore[arg-type]
            may_clash = not fed or EACH in keys or (whole and given != fed.types)
            if may_clash and (warning := _mistyped(use, given, tool.input)):
                issues.append(warning)
    return issues


def _may_be_record(given: frozenset[str], source: int | str) -> bool:
    """Whether a reference may give an object or a list. A Python object in the memory has no JSON type."""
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
    """Report a record that is read where text is wanted, and offer its keys.

    The message holds no value of the record. A key that is no name, such as an address, counts as a value.
    """
    label, keys, *_ = use.reference
    names = tuple(key for key in keys if isinstance(key, str))
    is_list = "array" in (shape.types_at(keys) or ())
    fields = (one for one in shape.fields if one.keys[: len(names)] == names and one.types.isdisjoint(CONTAINERS))
    inner = (one.keys[len(names) :] for one in fields)
    paths = ((*keys, *[0] * is_list, *path) for path in inner if path and all(map(is_label, path)))
    offered = [show_reference(label, path) for path in paths if shape.types_at(path) is not None][:_MAX_OFFERED]
    fault = f"is {'a list of records' if is_list else 'a whole record'}, where text is wanted"
    advice = f". Read one of its keys{': ' if offered else ''}{', '.join(offered)}"
    return _reference_issue(use, fault + advice, code="record-as-text", expected=offered)


def _mistyped(use: Use, given: frozenset[str], schema: Schema) -> Issue | None:
    if EACH in use.reference.keys:
        # A step's list is run over by the executor. A remembered one is passed whole, wherever it goes.
        is_whole_list = isinstance(use.source, str) or "array" in schema.at(use.path).types
        given = _ARRAY if is_whole_list else given
    if not (clash := _type_clash(use, given, schema)):
        return None
    wanted = sorted(clash[1])
    fault = f"gives {' or '.join(sorted(clash[0]))} where {' or '.join(wanted)} is wanted"
    return _reference_issue(use, fault, code="reference-type", severity="warning", expected=wanted)


def _refuses_null(use: Use, schema: Schema) -> bool:
    return isinstance(use.source, str) and use.whole and not schema.at(use.path).accepts(None)


def _type_clash(use: Use, given: frozenset[str], schema: Schema) -> tuple[frozenset[str], frozenset[str]] | None:
    """Return the given and the wanted types, if the reference or a list or object around it has the wrong one."""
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
        return _reference_issue(use, "stands for a question that has not been answered", code="unanswered-question")
    if flow.definitions.get(use.reference.label, [-1])[-1] > use.step:
        return _reference_issue(use, "reads a step that comes later", code="forward-reference")
    return _reference_issue(use, "names no earlier step and no memory entry", code="unknown-label")


def _unreadable(flow: Flow, use: Use, source: int | str) -> Issue:
    if isinstance(source, str):
        try:
            look_up(flow.memory[source], use.reference.keys)
        except AmbiguousIndexError:
            return _reference_issue(
                use, "passes through a list of several items without an index", code="ambiguous-index"
            )
        except UnresolvedError:
            pass
    keys = [*flow.shape(source).first_paths]
    return _reference_issue(
        use, f"reads a key that {use.reference.label} does not have", code="unknown-key", expected=keys
    )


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


def _reference_issue(use: Use, fault: str, *, code: str, expected: Json = None, severity: Severity = "error") -> Issue:
    found = show_reference(use.reference.label, use.reference.keys)
    message = f"{found[:200]} in {show_path(use.path)} {fault}."
    return issue_at(use.step, use.path, code, message, expected=expected, found=found, severity=severity)
