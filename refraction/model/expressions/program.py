"""Runs an expression's tree, as one Python closure for each node.

CEL's own evaluator takes quadratic time over a `filter` or a `map`, stops after 10,000 iterations whatever the data,
and calculates in floats. This one reads the data in place, and its bound on work grows with `calls`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from refraction.model.expressions.library import call_function
from refraction.model.expressions.tree import (
    IF_PRESENT,
    LIST,
    MAP,
    BindNode,
    CallNode,
    ConstantNode,
    Loop,
    Name,
    Node,
    Select,
    children,
)
from refraction.model.expressions.values import (
    FUNCTIONS,
    TYPE_NAMES,
    Maybe,
    MissingValueError,
    Type,
    UnevaluableError,
    as_maybe,
    entry,
    fault_in,
    kind,
    time_in,
    wrong_types,
)

Scope: TypeAlias = dict[str, Any]
Program: TypeAlias = Callable[[Scope], Any]

_BUDGET, _BUDGET_PER_CALL = 100_000, 25
"""In items visited. A rule may pass over `calls` many times, but not once for each of a thousand arguments."""
_CHARACTERS_PER_ITEM, _SCANNED_PER_ITEM = 256, 16
_LEFT = "#left"
"""The scope's entry for what is left of the budget."""
_TYPES = {name: Type(name) for name in TYPE_NAMES.values()} | {"uint": Type("int")}
_CONSTANT_TIME = frozenset({"size", "_[_]", "_[?_]", "type", "dyn", "hasValue", "value", "optional.of"})
_SIZED = frozenset({str, bytes, list, dict, Maybe})


class _OverBudgetError(Exception):
    """No `||` or `exists` absorbs this, unlike an `UnevaluableError`."""


def run(program: Program, variables: Mapping[str, Any]) -> Any:
    budget = _BUDGET + _BUDGET_PER_CALL * len(variables.get("calls", ()))
    try:
        return program({**variables, _LEFT: budget})
    except _OverBudgetError:
        raise UnevaluableError(f"Iteration budget exceeded: it would visit more than {budget:,} items") from None


def build(node: Node) -> Program:
    match node:
        case ConstantNode(value):
            return lambda _: value
        case Name(name):
            return _variable(name)
        case Select(Select(Name("google"), "protobuf"), name):
            return build(ConstantNode(Type(f"google.protobuf.{name}")))
        case Select(operand, field, "value"):
            return _field(operand, field)
        case Select(operand, field, "optional"):
            return build(CallNode("_[?_]", (operand, ConstantNode(field))))
        case Select(operand, field):
            return build(CallNode("hasValue", (Select(operand, field, "optional"),)))
        case BindNode():
            return _bind(node)
        case Loop():
            return _loop(node)
    assert isinstance(node, CallNode)
    return _call(node)


def _spend(scope: Scope, items: int) -> None:
    scope[_LEFT] -= items
    if scope[_LEFT] < 0:
        raise _OverBudgetError


def _spend_on(scope: Scope, value: Any) -> None:
    """Pay for reading the whole of a value."""
    if type(value) is Maybe:
        _spend_on(scope, value.value)
    elif type(value) is list or type(value) is dict:
        _spend(scope, len(value))
        items = value.values() if type(value) is dict else value
        for item in () if _SIZED.isdisjoint(map(type, items)) else items:
            _spend_on(scope, item)
    elif type(value) in _SIZED and len(value) >= _CHARACTERS_PER_ITEM:
        _spend(scope, len(value) // _CHARACTERS_PER_ITEM)


def _variable(name: str) -> Program:
    fallback = _TYPES.get(name) or UnevaluableError(f"{name} has no value")

    def read(scope: Scope) -> Any:
        if isinstance(value := scope.get(name, fallback), UnevaluableError):
            raise type(value)(*value.args)
        return value

    return read


def _field(operand: Node, field: str) -> Program:
    holder_of = build(operand)

    def select(scope: Scope) -> Any:
        holder = holder_of(scope)
        if type(holder) is dict and field in holder:
            return holder[field]
        if type(holder) is Maybe:
            return entry(holder, field)
        fault = "Key not found in map" if type(holder) is dict else f"a {kind(holder)} has no field"
        raise fault_in([holder], f'{fault} : "{field}"')

    # `c.tool` and `c.args.amount` are read for every entry of `calls`, so they take one step where they can.
    match operand:
        case Name(name):

            def select_quickly(scope: Scope) -> Any:
                try:
                    return scope[name][field]
                except (KeyError, TypeError):
                    return select(scope)

        case Select(Name(name), outer, "value"):

            def select_quickly(scope: Scope) -> Any:
                try:
                    return scope[name][outer][field]
                except (KeyError, TypeError):
                    return select(scope)

        case _:
            return select
    return select_quickly


def _bind(node: BindNode) -> Program:
    name, value, body = node.variable, build(node.value), build(node.body)

    def bind(scope: Scope) -> Any:
        try:
            scope[name] = value(scope)
        except UnevaluableError as error:  # it counts only if the body reads it
            scope[name] = error
        return body(scope)

    return bind


def _not_boolean(value: Any) -> UnevaluableError:
    return UnevaluableError(f"a {kind(value)} is neither true nor false")


def _loop(node: Loop) -> Program:
    name, over, test, value = node.variable, build(node.over), build(node.test), build(node.value)
    keeps_item, settling = node.value == Name(name), node.kind == "exists"

    def items(scope: Scope) -> Any:
        if type(found := over(scope)) not in (list, dict):
            raise wrong_types("iterate over", found)
        _spend(scope, len(found))
        return found

    def collect(scope: Scope) -> list[Any]:
        kept = []
        for item in items(scope):
            scope[name] = item
            if (verdict := test(scope)) is True:
                kept.append(item if keeps_item else value(scope))
            elif verdict is not False:
                raise _not_boolean(verdict)
        return kept

    def transform(scope: Scope) -> list[Any]:
        values = []
        for item in items(scope):
            scope[name] = item
            values.append(value(scope))
        return values

    def search(scope: Scope) -> Any:
        """One item settles it, even if the test fails on another."""
        fault = None
        for item in items(scope):
            scope[name] = item
            try:
                if (verdict := test(scope)) is settling:
                    return settling
                if type(verdict) is not bool:
                    raise _not_boolean(verdict)
            except UnevaluableError as error:
                fault = error if fault is None or type(fault) is MissingValueError else fault
        if fault:
            raise fault
        return not settling

    if node.kind == "exists_one":
        return lambda scope: len(collect(scope)) == 1
    if node.kind == "map":
        return transform if isinstance(node.test, ConstantNode) and node.test.value is True else collect
    return search


def _call(node: CallNode) -> Program:
    match node:
        case CallNode("_&&_" | "_||_" as function, (left, right)):
            return _junction(build(left), build(right), settling=function == "_||_")
        case CallNode("!_", (operand,)):
            return _negation(build(operand))
        case CallNode("_?_:_", operands):
            return _choice(*map(build, operands))
        case CallNode("or" | "orValue" as function, (left, right)):
            return _fallback(build(left), build(right), unwraps=function == "orValue")
        case CallNode("_==_" | "_!=_" as function, (other, ConstantNode(None)) | (ConstantNode(None), other)):
            is_null = _is_null(other)
            return is_null if function == "_==_" else _negation(is_null)
        case CallNode("_==_" | "_!=_" as function, (other, ConstantNode(str(text)))) if not time_in(text):
            return _is_text(build(other), text, expected=function == "_==_")
        case CallNode(function, operands) if function in (LIST, MAP):
            return _collection(operands, is_map=function == MAP)
    return _function(node)


def _junction(left: Program, right: Program, *, settling: bool) -> Program:
    """Build `&&` or `||`. Either side settles `&&` or `||`, even if the other fails."""
    neutral = not settling

    def join(scope: Scope) -> Any:
        try:
            if (first := left(scope)) is settling:
                return settling
        except UnevaluableError:
            if right(scope) is settling:
                return settling
            raise
        if (second := right(scope)) is settling:
            return settling
        if first is neutral and second is neutral:
            return neutral
        raise _not_boolean(second if first is neutral else first)

    return join


def _negation(operand: Program) -> Program:
    def negate(scope: Scope) -> bool:
        if type(value := operand(scope)) is not bool:
            raise _not_boolean(value)
        return not value

    return negate


def _choice(test: Program, then: Program, otherwise: Program) -> Program:
    def choose(scope: Scope) -> Any:
        if type(verdict := test(scope)) is not bool:
            raise _not_boolean(verdict)
        return then(scope) if verdict else otherwise(scope)

    return choose


def _fallback(first: Program, second: Program, *, unwraps: bool) -> Program:
    def choose(scope: Scope) -> Any:
        if not (maybe := as_maybe(first(scope))).has_value:
            return second(scope)
        return maybe.value if unwraps else maybe

    return choose


def _is_null(node: Node) -> Program:
    """Build a test for null. An argument sent as null is absent, so one that is absent must equal null."""
    match node:
        case Select(Name("args") | Select(_, "args") as arguments, field, "value"):
            node = CallNode("orValue", (Select(arguments, field, "optional"), ConstantNode(None)))
    value = build(node)
    return lambda scope: value(scope) is None


def _is_text(operand: Program, text: str, *, expected: bool) -> Program:
    """Build a comparison with a constant text, such as `c.tool == 'pay'`, without the general comparison's work."""

    def compare(scope: Scope) -> bool:
        if type(value := operand(scope)) is not str and value is not None:
            raise wrong_types("compare", value, text)
        return (value == text) is expected

    return compare


def _collection(operands: tuple[Node, ...], *, is_map: bool) -> Program:
    def present(node: Node) -> Program:
        is_optional = isinstance(node, CallNode) and node.function == IF_PRESENT
        return build(children(node)[0] if is_optional else CallNode("optional.of", (node,)))

    parts = [*map(present, operands)]

    def collect(scope: Scope) -> Any:
        found = [as_maybe(part(scope)) for part in parts]
        if not is_map:
            return [one.value for one in found if one.has_value]
        if any(type(key.value) not in (str, int, bool) for key in found[::2]):
            raise UnevaluableError("a map's key must be a text, a whole number, true or false")
        return {key.value: one.value for key, one in zip(found[::2], found[1::2], strict=True) if one.has_value}

    if all(isinstance(one, ConstantNode) for one in operands) and not is_map:
        return build(ConstantNode(collect({})))
    return collect


def _function(node: CallNode) -> Program:
    name, operands = node.function, [*map(build, node.operands)]
    apply = FUNCTIONS.get(name) or partial(call_function, name, node.is_method)
    is_free = name in _CONSTANT_TIME

    def call(scope: Scope) -> Any:
        values = [operand(scope) for operand in operands]
        if not (is_free or _SIZED.isdisjoint(map(type, values))):
            _pay(scope, name, values)
        try:
            return apply(*values)
        except (ArithmeticError, ValueError, TypeError, KeyError, OSError, RuntimeError):
            given = " and ".join(map(kind, values))
            raise UnevaluableError(f"{name.strip('_@')} has no value for this {given}") from None

    return call


def _pay(scope: Scope, function: str, values: list[Any]) -> None:
    """Charge the budget for a function's operands.

    A function reads its operands whole. Joining lists, or finding a plain value in one, only scans them.
    """
    is_scan = function == "_+_" or (function == "@in" and type(values[0]) not in (list, dict))
    for value in values:
        if is_scan and type(value) is list:
            _spend(scope, len(value) // _SCANNED_PER_ITEM)
        elif not (is_scan and type(value) is dict):
            _spend_on(scope, value)
