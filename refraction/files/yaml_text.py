"""YAML as plain JSON values.

PyYAML's own loaders follow YAML 1.1, in which `no` is false, `2024-08-15` a date and `010` eight, and they put no bound
on nesting or aliases. So the values are built here, from its events.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import yaml

from refraction.errors import FileError
from refraction.files.json_text import BuildObject

_MAX_DEPTH = 256
_MAX_ALIASED_NODES = 2_000_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = tuple(_STANDARD_TAG + name for name in ("int", "float", "bool", "null"))
_WORDS = {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,999})")
_DECIMAL = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,299})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_FALSE_SPACE = re.compile(r"^ *(\t)|(?:^ *-?|:)\u00a0")
_MERGE_KEY = "<<"
_TEXT_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?P<comment>//.*)|(?P<open>["'])""")
_AS_BLOCK = "Write `{key}: |`, and the expression indented on the lines below it."


class _Node(NamedTuple):
    value: Any
    text: str | None = None
    """A scalar as it was written, which is what it means as a key."""
    size: int = 1
    height: int = 0


class _UnreadableError(Exception):
    pass


def parse_yaml(text: str, place: str, build_object: BuildObject, code_keys: Collection[str] = ()) -> list[Any]:
    """Return the value of each document that is not empty. `code_keys` hold expressions, which YAML must not alter."""
    builder = _Builder(build_object)
    line = 0
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            line = event.start_mark.line if event.start_mark else line
            if code_keys and (key := builder.key_among(code_keys)) and (change := _change_to_code(event, text)):
                raise _UnreadableError(f"{change}. {_AS_BLOCK.format(key=key)}")
            builder.take(event)
    except _UnreadableError as error:
        raise FileError(f"{place}, line {line + 1}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else line
        cause = f"{error.problem}{_invisible_cause(text, line) or _code_cause(text, line, code_keys)}"
        raise FileError(f"{place}, line {line + 1}: neither JSON nor valid YAML: {cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise FileError(f"{place}: neither JSON nor valid YAML: {str(error).splitlines()[0]}") from None
    return [node.value for node in builder.documents if node.value is not None]


def _invisible_cause(text: str, line: int) -> str:
    """Name a tab or a no-break space as an error's cause. The parser may report it only on the next line."""
    start = max(line - 1, 0)
    for number, content in enumerate(text.split("\n")[start : line + 1], start + 1):
        if blank := _FALSE_SPACE.search(content):
            return f". Line {number} has a {'tab' if blank[1] else 'no-break space'} where YAML needs plain spaces."
    return ""


def _code_cause(text: str, line: int, code_keys: Collection[str]) -> str:
    """Advise a block for an expression that broke the YAML, as one that starts with `!` or holds `: ` does."""
    key = "".join(text.split("\n")[line : line + 1]).lstrip(" -").partition(":")[0]
    return f". {_AS_BLOCK.format(key=key)}" if key in code_keys else ""


def _change_to_code(event: yaml.Event, text: str) -> str:
    """Say how YAML would alter the expression that this event gives, if it would."""
    if getattr(event, "tag", None) not in (None, f"{_STANDARD_TAG}str", *_TYPED_TAGS):
        return "YAML takes the `!` that starts this expression for a tag, and drops it"
    if not (isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark):
        return ""
    lines = text.split("\n")[event.start_mark.line : event.end_mark.line + 1]
    for part in _TEXT_OR_COMMENT.finditer(event.value):
        if part["open"] and not event.style and lines[-1][event.end_mark.column :].lstrip().startswith("#"):
            return "YAML takes the ` #` in this expression for a comment, and drops the rest"
        if part["comment"] and len(lines) > 1 and not any(part["comment"].rstrip() in line for line in lines):
            return "YAML joins the lines of this expression, so its `//` comment would hide what follows"
    return ""


class _Builder:
    def __init__(self, build_object: BuildObject) -> None:
        self.documents: list[_Node] = []
        self._build_object = build_object
        self._open: list[tuple[yaml.CollectionStartEvent, list[_Node]]] = []
        self._anchors: dict[str | None, _Node] = {}
        self._aliased = 0

    def take(self, event: yaml.Event) -> None:
        tag = getattr(event, "tag", None)
        if tag not in (None, "!") and (not tag.startswith(_STANDARD_TAG) or "python/" in tag):
            raise _UnreadableError(f"the tag {tag} has no meaning in JSON")
        if isinstance(event, yaml.ScalarEvent):
            self._add(_Node(_scalar(event), event.value), event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(1)
            self._open.append((event, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            start, children = self._open.pop()
            self._add(self._close(start, children), start.anchor)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._aliased_node(event.anchor), None)

    def key_among(self, keys: Collection[str]) -> str | None:
        """Return the key of the next value, if it or a key around it is one of these."""
        awaiting = (
            nodes for start, nodes in self._open if isinstance(start, yaml.MappingStartEvent) and len(nodes) % 2
        )
        path = [nodes[-1].text for nodes in awaiting]
        return path[-1] if any(key in keys for key in path) else None

    def _add(self, node: _Node, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node
        (self._open[-1][1] if self._open else self.documents).append(node)

    def _check_depth(self, height: int) -> None:
        if len(self._open) + height > _MAX_DEPTH:
            raise _UnreadableError(f"is nested deeper than the limit of {_MAX_DEPTH}")

    def _aliased_node(self, anchor: str | None) -> _Node:
        if anchor not in self._anchors:
            raise _UnreadableError(f"the alias *{anchor} is undefined, or stands inside its own anchor")
        node = self._anchors[anchor]
        self._aliased += node.size
        if self._aliased > _MAX_ALIASED_NODES:
            raise _UnreadableError(f"aliases expand past the limit of {_MAX_ALIASED_NODES:,} values")
        self._check_depth(node.height)
        return node

    def _close(self, start: yaml.CollectionStartEvent, children: list[_Node]) -> _Node:
        is_list = isinstance(start, yaml.SequenceStartEvent)
        return _Node(
            [child.value for child in children] if is_list else self._object(children),
            size=1 + sum(child.size for child in children),
            height=1 + max((child.height for child in children), default=0),
        )

    def _object(self, children: list[_Node]) -> Any:
        pairs: list[tuple[str, Any]] = []
        merged: dict[str, Any] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if key.text is None:
                raise _UnreadableError("a key is a list or an object, which JSON does not allow")
            bases = node.value if isinstance(node.value, list) else [node.value]
            if key.text == _MERGE_KEY and all(isinstance(base, dict) for base in bases):
                for base in bases:
                    merged.update({name: value for name, value in base.items() if name not in merged})
            else:
                pairs.append((key.text, node.value))
        return {**merged, **self._build_object(pairs)}


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag not in _TYPED_TAGS and (event.style or event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    # A word processor's quotes, which YAML would take for part of the value.
    return text[1:-1] if text[0] + text[-1] == "\u201c\u201d" and text.count("\u201c") == 1 else text
