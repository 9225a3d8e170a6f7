"""A CEL expression as a tree, read from the form in which CEL's own parser serialises it.

The field numbers are those of `cel/expr/syntax.proto`. Macros arrive as folds, and are turned back into what was
written. Each bound variable gets a name of its own, so that no reader of the tree has to track scopes.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal, TypeAlias

Node: TypeAlias = "ConstantNode | Name | Select | CallNode | Loop | BindNode"
_Fields: TypeAlias = defaultdict[int, list[Any]]

LIST, MAP, IF_PRESENT = "[]", "{}", "?"
"""The functions of a `Call` that stands for a list, for a map's keys and values in turn, and for an item `?x`."""
_NAMESPACES = ("math", "optional", "strings")


@dataclass(frozen=True, slots=True)
class ConstantNode:
    value: Any


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Select:
    """`x.field` or `x['field']`, or else `has(x.field)` or `x.?field`."""

    operand: Node
    field: str
    kind: Literal["value", "has", "optional"] = "value"


@dataclass(frozen=True, slots=True)
class CallNode:
    """An operator, such as `_+_`, or a function. A method's first operand is its target."""

    function: str
    operands: tuple[Node, ...]
    is_method: bool = False


@dataclass(frozen=True, slots=True)
class Loop:
    """A macro over a list. `filter` is a `map` whose value is its variable."""

    kind: Literal["all", "exists", "exists_one", "map"]
    variable: str
    over: Node
    test: Node
    value: Node


@dataclass(frozen=True, slots=True)
class BindNode:
    variable: str
    value: Node
    body: Node


def read_tree(serialised: bytes) -> Node:
    """The tree of a `ParsedExpr` inside an `Any`. Raises `ValueError` for what a rule cannot use."""
    return _Reader().node(_fields(_fields(serialised)[2][0])[2][0], {})


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Select():
            return (node.operand,)
        case CallNode():
            return node.operands
        case Loop():
            return node.over, node.test, node.value
        case BindNode():
            return node.value, node.body
    return ()


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


class _Reader:
    def __init__(self) -> None:
        self._numbers = count()

    def node(self, data: bytes, bound: dict[str, str]) -> Node:
        """`bound` gives the tree's name for each variable that a macro around it binds."""
        kind, (content,) = max(_fields(data).items())
        fields = _fields(content)
        match kind:
            case 3:
                return ConstantNode(_constant(fields))
            case 4:
                return Name(bound.get(_text(fields, 1), _text(fields, 1).removeprefix(".")))
            case 5:
                return Select(self.node(fields[1][0], bound), _text(fields, 2), "has" if fields[3] else "value")
            case 6:
                return self._call(fields, bound)
            case 7:
                optional = {*_varints(b"".join(fields[2]))}
                return CallNode(LIST, tuple(self._item(one, bound, n in optional) for n, one in enumerate(fields[1])))
            case 8 if not fields[1]:
                entries = map(_fields, fields[2])
                pairs = ((self.node(one[3][0], bound), self._item(one[4][0], bound, bool(one[5]))) for one in entries)
                return CallNode(MAP, tuple(part for pair in pairs for part in pair))
            case 9:
                return self._macro(fields, bound)
        raise ValueError("a rule cannot build a protocol buffer")

    def _item(self, data: bytes, bound: dict[str, str], is_optional: bool) -> Node:
        return CallNode(IF_PRESENT, (self.node(data, bound),)) if is_optional else self.node(data, bound)

    def _call(self, fields: _Fields, bound: dict[str, str]) -> Node:
        function, is_method = _text(fields, 2), bool(fields[1])
        operands = tuple(self.node(one, bound) for one in (*fields[1], *fields[3]))
        match operands:
            case (operand, ConstantNode(str(field))) if function in ("_[_]", "_[?_]", "_?._"):
                return Select(operand, field, "value" if function == "_[_]" else "optional")
            case (Name(space), *rest) if is_method and space in _NAMESPACES:
                return CallNode(f"{space}.{function}", tuple(rest))
        return CallNode(function, operands, is_method)

    def _macro(self, fields: _Fields, bound: dict[str, str]) -> Node:
        item, total, variable = _text(fields, 1), _text(fields, 3), f"#{next(self._numbers)}"
        if item == "#unused":
            return BindNode(
                variable, self.node(fields[4][0], bound), self.node(fields[7][0], bound | {total: variable})
            )
        over, own = self.node(fields[2][0], bound), Name(variable)
        match self.node(fields[6][0], bound | {item: variable}):
            case CallNode("_&&_" | "_||_" as function, (_, test)):
                return Loop("all" if function == "_&&_" else "exists", variable, over, test, own)
            case CallNode("_+_", (_, CallNode(_, (value,)))):
                return Loop("map", variable, over, ConstantNode(True), value)
            case CallNode("_?_:_", (test, CallNode("_+_", (_, CallNode(_, (value,)))), _)):
                return Loop("map", variable, over, test, value)
            case CallNode("_?_:_", (test, CallNode("_+_", (_, ConstantNode(1))), _)):
                return Loop("exists_one", variable, over, test, own)
        raise ValueError("it uses a macro that rules do not have")


def _constant(fields: _Fields) -> Any:
    ((kind, (value,)),) = fields.items()
    match kind:
        case 1:
            return None
        case 2:
            return bool(value)
        case 3:
            return value - (value >> 63 << 64)
        case 5:
            return struct.unpack("<d", value)[0]
        case 6:
            return value.decode()
    return value


def _text(fields: _Fields, number: int) -> str:
    return b"".join(fields[number]).decode()


def _fields(data: bytes) -> _Fields:
    """The values of a protocol buffer by field number: an integer for a varint, and else the bytes."""
    fields: _Fields = defaultdict(list)
    stream = iter(data)
    numbers = _varints(stream)
    for tag in numbers:
        if (wire_type := tag & 7) == 0:
            fields[tag >> 3].append(next(numbers))
        else:
            size = next(numbers) if wire_type == 2 else 8 if wire_type == 1 else 4
            fields[tag >> 3].append(bytes(islice(stream, size)))
    return fields


def _varints(data: Iterable[int]) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0
