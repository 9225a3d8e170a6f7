"""What expressions read of `args` and of `calls`, proved from their trees."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from refraction.model.expression_tree import LIST, Bind, Call, Constant, Loop, Name, Node, Select, children, walk

Tools: TypeAlias = frozenset[str] | None
"""None stands for any tool."""

_ARGS, _CALLS = Name("args"), Name("calls")


def parameters(tree: Node) -> Iterator[tuple[str, bool]]:
    """Each use of an argument, and whether that use allows for its absence."""
    for node in walk(tree):
        match node:
            case Select(Name("args"), name, kind):
                yield name, kind != "value"
            case Call("@in", (Constant(str(name)), Name("args"))):
                yield name, True


def fields(tree: Node) -> Iterator[str]:
    """The names of the fields that it selects, but for the call's own arguments, and each text that may name one."""
    for node in walk(tree):
        match node:
            case Select(operand, name) if operand != _ARGS:
                yield name
            case Constant(str(text)):
                yield text


class PastReads(NamedTuple):
    """The part of `calls` that can change the value of some expressions.

    Dropping the entries of other `tools`, or other `arguments` from an entry, changes no value and hides no error.
    """

    tools: Tools
    arguments: frozenset[str] | None
    compared_tools: tuple[str, ...]
    takes_entries_whole: bool
    """Whether an entry goes where its uses cannot be followed, as in `calls[0]`."""


def past_reads(trees: Iterable[Node]) -> PastReads:
    reader = _PastReader()
    for tree in trees:
        reader.read(tree)
    compared = tuple(dict.fromkeys(reader.compared_tools))
    return PastReads(reader.tools, None if reader.is_whole else reader.arguments, compared, reader.is_whole)


class _Entries(NamedTuple):
    """A list of whole entries of `calls`, all of which are calls of these tools."""

    tools: Tools


class _PastReader:
    def __init__(self) -> None:
        self.tools: Tools = frozenset()
        self.arguments: frozenset[str] | None = frozenset()
        self.compared_tools: list[str] = []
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
        match node:
            case Name(name):
                self.is_whole |= name in self._entries
                return self._lists.get(name)
            case Select(Select(entry, "args"), name) | Call("@in", (Constant(str(name)), Select(entry, "args"))) if (
                self._is_entry(entry)
            ):
                self.arguments = _either(self.arguments, frozenset({name}))
            case Select(entry, name) if self._is_entry(entry):
                self.arguments = None if name == "args" else self.arguments
            case Call("size", (operand,)):
                if entries := self._visit(operand):
                    self.tools = _either(self.tools, entries.tools)
            case Bind(variable, value, body):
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


def _tool_test(node: Node) -> _ToolTest | None:
    """`c.tool == 'a'`, `c.tool != 'a'` or `c.tool in ['a', 'b']`."""
    match node:
        case Call(
            "_==_" | "_!=_" as function,
            (Select(entry, "tool", "value"), Constant(str(name)))
            | (Constant(str(name)), Select(entry, "tool", "value")),
        ):
            return _ToolTest(entry, [name], function == "_!=_")
        case Call("@in", (Select(entry, "tool", "value"), Call(function, items))) if function == LIST:
            names = [item.value for item in items if isinstance(item, Constant) and isinstance(item.value, str)]
            return _ToolTest(entry, names, False) if len(names) == len(items) else None
    return None


def _exceptions(test: Node, entry: Name, *, usual: bool) -> Tools:
    """The tools outside which a test surely has the value `usual`."""
    match test:
        case Call("!_", (operand,)):
            return _exceptions(operand, entry, usual=not usual)
        case Call("_&&_" | "_||_" as function, (left, right)):
            # One side settles `false && x` and `true || x`, in either order and even if x fails.
            join = _both if usual == (function == "_||_") else _either
            return join(_exceptions(left, entry, usual=usual), _exceptions(right, entry, usual=usual))
    found = _tool_test(test)
    return frozenset(found.names) if found and found.entry == entry and found.otherwise == usual else None


def _cannot_fail(test: Node, entry: Name) -> bool:
    match test:
        case Call("!_" | "_&&_" | "_||_", operands):
            return all(_cannot_fail(operand, entry) for operand in operands)
        case Select(operand, "failed", "value"):
            return operand == entry
    return (found := _tool_test(test)) is not None and found.entry == entry


def _either(first: Tools, second: Tools) -> Tools:
    return None if first is None or second is None else first | second


def _both(first: Tools, second: Tools) -> Tools:
    return second if first is None else first if second is None else first & second
