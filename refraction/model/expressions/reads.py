"""What expressions read of `args`, of `calls` and of records, proved from their trees."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from refraction.model.expressions.tree import (
    LIST,
    BindNode,
    CallNode,
    ConstantNode,
    Loop,
    Name,
    Node,
    Select,
    children,
    walk,
)

Tools: TypeAlias = frozenset[str] | None
"""None stands for any tool."""

_ARGS, _CALLS = Name("args"), Name("calls")


def parameters(tree: Node) -> Iterator[tuple[str, bool]]:
    """Each use of an argument or of its origins, and whether that use allows for its absence."""
    for node in walk(tree):
        match node:
            case Select(Name("args" | "origins"), name, kind):
                yield name, kind != "value"
            case CallNode("@in", (ConstantNode(str(name)), Name("args"))):
                yield name, True


def fields(tree: Node) -> Iterator[str]:
    """The names of the fields that it selects, but for the call's own arguments, and each text that may name one."""
    for node in walk(tree):
        match node:
            case Select(operand, name) if operand != _ARGS:
                yield name
            case ConstantNode(str(text)):
                yield text


def record_fields(trees: Iterable[Node], record: str, *, is_list: bool) -> frozenset[str] | None:
    """The fields that some expressions read of a record, or of each in a list of them. None stands for any field."""
    found: set[str | None] = set()
    depths = {record: int(is_list)}

    def use(node: Node) -> None:
        if depth_of(node) is not None:
            found.add(None)

    def depth_of(node: Node) -> int | None:
        """Note what a node reads. It gives 0 if its value is a record, 1 if it is a list of them, and else None."""
        match node:
            case Name(name):
                return depths.get(name)
            case Select(operand, field) | CallNode("@in", (ConstantNode(str(field)), operand)):
                if depth_of(operand) is not None:
                    found.add(field)
            case CallNode("size" | "_[_]" as function, (operand, *others)):
                for other in others:
                    use(other)
                if (depth := depth_of(operand)) == 0:
                    found.add(None)
                return 0 if depth and function != "size" else None
            case BindNode(variable, value, body):
                if (depth := depth_of(value)) is not None:
                    depths[variable] = depth
                return depth_of(body)
            case Loop(kind, variable, over, test, value):
                if (depth := depth_of(over)) == 0:
                    found.add(None)
                elif depth:
                    depths[variable] = 0
                use(test)
                if value != Name(variable):
                    use(value)
                elif depth and kind == "map":
                    return 1
            case _:
                for child in children(node):
                    use(child)
        return None

    for tree in trees:
        depths = {record: int(is_list)}  # each tree numbers its own bound variables
        use(tree)
    return None if None in found else frozenset(field for field in found if field is not None)


class PastReads(NamedTuple):
    """The part of `calls` that can change the value of some expressions.

    Dropping the entries of other `tools`, or other `arguments` from an entry, changes no value and hides no error.
    """

    tools: Tools
    arguments: frozenset[str] | None
    compared_tools: tuple[str, ...]
    takes_entries_whole: bool
    """Whether an entry goes where its uses cannot be followed, as in `calls[0]`."""
    fields: tuple[str, ...]
    compared_outcomes: tuple[str, ...]


def past_reads(trees: Iterable[Node]) -> PastReads:
    reader = _PastReader()
    for tree in trees:
        reader.read(tree)
    compared = tuple(dict.fromkeys(reader.compared_tools))
    arguments = None if reader.is_whole else reader.arguments
    return PastReads(reader.tools, arguments, compared, reader.is_whole, (*reader.fields,), (*reader.outcomes,))


class _Entries(NamedTuple):
    """A list of whole entries of `calls`, all of which are calls of these tools."""

    tools: Tools


class _PastReader:
    def __init__(self) -> None:
        self.tools: Tools = frozenset()
        self.arguments: frozenset[str] | None = frozenset()
        self.compared_tools: list[str] = []
        self.fields: dict[str, None] = {}
        self.outcomes: dict[str, None] = {}
        self.is_whole = False

    def read(self, tree: Node) -> None:
        self._lists = {_CALLS.name: _Entries(None)}
        self._entries: set[str] = set()
        self._use(tree)

    def _use(self, node: Node) -> None:
        """Note a node whose whole value may matter."""
        if entries := self._visit(node):
            self.tools, self.is_whole = _either(self.tools, entries.tools), True

    def _visit(self, node: Node) -> _Entries | None:
        """Note what a node reads. A list of entries is returned instead, since a later filter may narrow it."""
        if (test := _tool_test(node)) and (self._is_entry(test.entry) or _CALLS in walk(test.entry)):
            self.compared_tools += test.names
        if (test := _tool_test(node, "outcome")) and self._is_entry(test.entry):
            self.outcomes |= dict.fromkeys(test.names)
        match node:
            case Name(name):
                self.is_whole |= name in self._entries
                return self._lists.get(name)
            case Select(Select(entry, "args"), name) | CallNode(
                "@in", (ConstantNode(str(name)), Select(entry, "args"))
            ) if self._is_entry(entry):
                self.arguments = _either(self.arguments, frozenset({name}))
            case Select(entry, name) if self._is_entry(entry):
                self.fields[name] = None
                self.arguments = None if name == "args" else self.arguments
            case CallNode("size", (operand,)):
                if entries := self._visit(operand):
                    self.tools = _either(self.tools, entries.tools)
            case BindNode(variable, value, body):
                if entries := self._visit(value):
                    self._lists[variable] = entries
                return self._visit(body)
            case Loop():
                return self._loop(node)
            case _:
                for child in children(node):
                    self._use(child)
        return None

    def _loop(self, loop: Loop) -> _Entries | None:
        entry = Name(loop.variable)
        if entries := self._visit(loop.over):
            self._entries.add(loop.variable)
        self._use(loop.test)
        if loop.value != entry:
            self._use(loop.value)
        if entries is None:
            return None
        tools = _both(entries.tools, _exceptions(loop.test, entry, usual=loop.kind == "all"))
        is_filter = loop.kind == "map" and loop.value == entry
        # An entry on which a filter's test fails spoils the value, even if a later filter would drop it.
        if not (is_filter and _cannot_fail(loop.test, entry)):
            self.tools = _either(self.tools, tools)
        return _Entries(tools) if is_filter else None

    def _is_entry(self, node: Node) -> bool:
        return isinstance(node, Name) and node.name in self._entries


class _ToolTest(NamedTuple):
    entry: Node
    names: list[str]
    otherwise: bool
    """Its value for any other tool."""


def _tool_test(node: Node, field: str = "tool") -> _ToolTest | None:
    """`c.tool == 'a'`, `c.tool != 'a'` or `c.tool in ['a', 'b']`, or the same of another field."""
    match node:
        case CallNode(
            "_==_" | "_!=_" as function,
            (Select(entry, own, "value"), ConstantNode(str(name)))
            | (ConstantNode(str(name)), Select(entry, own, "value")),
        ) if own == field:
            return _ToolTest(entry, [name], function == "_!=_")
        case CallNode("@in", (Select(entry, own, "value"), CallNode(function, items))) if (
            function == LIST and own == field
        ):
            names = [item.value for item in items if isinstance(item, ConstantNode) and isinstance(item.value, str)]
            return _ToolTest(entry, names, False) if len(names) == len(items) else None
    return None


def _exceptions(test: Node, entry: Name, *, usual: bool) -> Tools:
    """The tools outside which a test surely has the value `usual`."""
    match test:
        case CallNode("!_", (operand,)):
            return _exceptions(operand, entry, usual=not usual)
        case CallNode("_&&_" | "_||_" as function, (left, right)):
            # One side settles `false && x` and `true || x`, in either order and even if x fails.
            join = _both if usual == (function == "_||_") else _either
            return join(_exceptions(left, entry, usual=usual), _exceptions(right, entry, usual=usual))
    found = _tool_test(test)
    return frozenset(found.names) if found and found.entry == entry and found.otherwise == usual else None


def _cannot_fail(test: Node, entry: Name) -> bool:
    match test:
        case CallNode("!_" | "_&&_" | "_||_", operands):
            return all(_cannot_fail(operand, entry) for operand in operands)
        case Select(operand, "failed", "value"):
            return operand == entry
    return (found := _tool_test(test)) is not None and found.entry == entry


def _either(first: Tools, second: Tools) -> Tools:
    return None if first is None or second is None else first | second


def _both(first: Tools, second: Tools) -> Tools:
    return second if first is None else first if second is None else first & second
