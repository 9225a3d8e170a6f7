"""Reading known values: a key path into one, and every reference in an argument."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from refraction.errors import UnresolvedError
from refraction.model.references import Reference, Syntax, is_escaped, show_reference
from refraction.model.values import EACH, Json, Path, map_strings

_STRUCTURED = ("structuredContent", "structured_content")
_IS_ERROR = ("isError", "is_error")
_RESULT_FIELDS = frozenset({"content", *_STRUCTURED, *_IS_ERROR, "resultType", "result_type", "_meta", "meta"})


def result_contents(result: Any) -> list[Any]:
    """Return the ways to read into a tool's result, best first. There are none if it is plain data."""
    if isinstance(result, str):
        return [] if (data := _parsed(result)) is result else [data]
    if type(result) in (int, float, bool) or (type(result) is dict and "content" not in result):
        return []
    fields = _mcp_fields(result)
    found = [fields[key] for key in _STRUCTURED if fields.get(key) is not None]
    if found and isinstance(found[0], dict) and found[0].keys() == {"result"}:  # the SDK's wrapper of a non-object
        found.insert(0, _parsed(found[0]["result"]))
    texts = _texts(result)
    if texts is None:
        return found
    items = [_parsed(text) for text in texts]
    data = [item for item in items if not isinstance(item, str)]
    # The SDK sends a list as a block for each item, so one block may be a list of one. Prose may stand beside JSON.
    return [*found, *(items if len(items) == 1 else data if len(data) == 1 else ()), items]


def unwrap_result(result: Any) -> Any:
    return next(iter(result_contents(result)), result)


def text_of_blocks(result: Any) -> str | None:
    """Return the text of a result that is made of text blocks."""
    return "\n".join(texts) if (texts := _texts(result)) else None


def is_mcp_result(result: Any) -> bool:
    return bool(_mcp_fields(result))


def reported_error(result: Any) -> str | None:
    """Return the failure that an MCP result reports, since such a tool does not raise."""
    fields = _mcp_fields(result)
    return (
        (text_of_blocks(result) or "It gave no reason.") if any(fields.get(key) is True for key in _IS_ERROR) else None
    )


def _mcp_fields(result: Any) -> Mapping[str, Any]:
    fields = _fields(result)
    blocks = fields.get("content")
    if not isinstance(blocks, list) or not fields.keys() <= _RESULT_FIELDS:
        return {}
    return fields if all("type" in _fields(block) for block in blocks) else {}


def _texts(result: Any) -> list[str] | None:
    """Return the texts of a result that is content blocks, or None. An image or a link beside text is passed over."""
    if fields := _mcp_fields(result):
        texts = [text for block in fields["content"] if (text := _text(block)) is not None]
        return texts if texts or not fields["content"] else None
    if isinstance(result, list) and result and all(_text(block) is not None for block in result):
        return [_fields(block)["text"] for block in result]
    return None


def _text(block: Any) -> str | None:
    fields = _fields(block)
    kind, text = fields.get("type"), fields.get("text")
    return text if isinstance(kind, str) and kind == "text" and isinstance(text, str) else None


def _fields(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else vars(value) if isinstance(value, BaseModel) else {}


def _parsed(text: Any) -> Any:
    """Parse a text that holds a JSON list or object. Whether "42" is a number is for its reader's schema to say."""
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


Memory: TypeAlias = Mapping[str, Any]


class AmbiguousIndexError(UnresolvedError):
    """A key passes through a list of several items, with no index to choose one."""


def as_data(value: Any) -> Any:
    """Return one level of a tool's result as a mapping or a list, if it is a record or a tuple."""
    if isinstance(value, (dict, list, str)) or type(value) in (int, float, bool):
        return value
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value


def look_up(value: Any, keys: Path) -> Any:
    """Return the value at a key path. A key may pass through a list of one item without an index.

    With `[*]` it is the list of every item's value. JSON in text is read into, and so is an MCP result.
    """
    for place, key in enumerate(keys):
        faults = []
        for content in result_contents(value):
            try:
                return look_up(content, keys[place:])
            except UnresolvedError as fault:
                faults.append(fault)
        try:
            if key == EACH:
                return _of_each(as_data(value), keys[place + 1 :])
            value = _child(as_data(value), key)
        except UnresolvedError as fault:
            raise [*faults, fault][0] from None
    return value


def _of_each(items: Any, keys: Path) -> list[Any]:
    if not isinstance(items, list):
        raise UnresolvedError("there is no list for [*]")
    values = [look_up(item, keys) for item in items]
    return [value for inner in values for value in inner] if EACH in keys else values


def _child(value: Any, key: str | int) -> Any:
    if isinstance(key, int):
        if not isinstance(value, list) or not -len(value) <= key < len(value):
            raise UnresolvedError(f"there is no item [{key}]")
        return value[key]
    if isinstance(value, list) and value:
        count, value = len(value), as_data(unwrap_result(value[0]))
        if count > 1 and isinstance(value, dict) and key in value:
            raise AmbiguousIndexError(f"`{key}` is in a list of {count} items, and no index picks one")
    if not isinstance(value, dict) or key not in value:
        raise UnresolvedError(f"there is no key `{key}`")
    return value[key]


def has_value(entry: Any, keys: Path, accepts: Callable[[Json], bool] | None = None) -> bool:
    """Whether there is a value other than null at a key path, and one that passes the test if there is a test."""
    try:
        value = look_up(entry, keys)
        return value is not None and (accepts is None or accepts(as_data(value)))
    except (UnresolvedError, ValueError):  # the second is a value that is not JSON
        return False


def holds_record(value: Any, *, may_be_wrapped: bool = False) -> bool:
    """Whether a value is a record, or a list with one at any depth. As text it would show all its fields.

    With `may_be_wrapped`, an object with one key only wraps that key's value, as a tool's result often does.
    """
    waiting, seen = [value], dict[int, Any]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | int | float) or id(value) in seen or text_of_blocks(value) is not None:
            continue
        seen[id(value)] = value  # kept, so that no other value takes its id
        data = as_data(value)
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
        has_only_repr = hasattr(data, "__dict__") and all(
            "__str__" not in vars(kind) for kind in type(data).__mro__[:-1]
        )
        if isinstance(data, list | Set) and not is_named_tuple:
            waiting += data
        elif may_be_wrapped and isinstance(data, dict) and len(data) < 2:
            waiting += data.values()
        elif isinstance(data, dict) or is_named_tuple or has_only_repr:
            return True
    return False


def resolve(value: Json, memory: Memory, syntax: Syntax) -> Any:
    """Replace each reference by its value, or raise `UnresolvedError`.

    A whole reference keeps its value's type. One inside text becomes text, and an escaped one loses its backslash.
    """

    def value_of(reference: Reference) -> Any:
        try:
            if reference.label not in memory:
                raise UnresolvedError(f"`{reference.label}` is not known yet")
            return look_up(memory[reference.label], reference.keys)
        except UnresolvedError as error:
            raise UnresolvedError(f"{show_reference(reference.label, reference.keys)} has no value: {error}") from None

    def fill(text: str) -> Any:
        pieces, position = [], 0
        for reference in syntax.scan(text):
            if reference.is_whole(text):
                return value_of(reference)
            if is_escaped(text, reference):
                pieces += [text[position : reference.start - 1], text[reference.start : reference.end]]
            else:
                pieces += [text[position : reference.start], as_text(value_of(reference))]
            position = reference.end
        return "".join(pieces) + text[position:]

    return map_strings(value, fill)


def as_text(value: Any) -> str:
    """Write a value as it stands inside a longer text. A date or a path has no quotes there."""
    if (text := value if type(value) is str else text_of_blocks(value)) is not None:
        return text
    data = to_jsonable_python(as_data(value), fallback=str, bytes_mode="base64")
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
