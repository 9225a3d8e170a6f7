"""A plan in XML as the objects that it amounts to, and such objects as XML again."""

import json
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, indent, tostring

from refraction.model.lexicon import STEP_WORDS
from refraction.model.values import Json

_TAG, _FUNCTION_TAG, _TEXT = "#tag", "#function", "#text"
_TAGS = (_TAG, _FUNCTION_TAG)
_FUNCTION = "function."
"""Semantic Kernel writes this before the tool in a step's tag."""
_MAX_DEPTH = 10


def from_xml(text: str) -> Json:
    """Turn XML into objects. Raises `ValueError` if it is no XML, or says something that objects cannot."""
    try:
        root = fromstring(text)  # it starts at its root, so it declares no entities
    except ParseError as error:
        raise ValueError(error) from None
    if _own_text(root):
        raise ValueError("text stands between the steps")
    return {root.tag: [*map(_step, root)]}


def _step(element: Element) -> Json:
    if element.tag.lower() in STEP_WORDS:
        return _value(element, 0)
    key = _FUNCTION_TAG if element.tag.startswith(_FUNCTION) else _TAG
    return {key: element.tag.removeprefix(_FUNCTION), **_fields(element, 0)}


def _value(element: Element, depth: int) -> Json:
    is_leaf = not len(element) and (not element.attrib or (depth and _is_named(element)))
    text = element.text or ""
    return _fields(element, depth) if not is_leaf else text.strip() if text.startswith("\n") else text


def _fields(element: Element, depth: int) -> dict[str, Json]:
    if depth > _MAX_DEPTH:
        raise ValueError("the elements are nested too deeply")
    pairs = [*element.attrib.items(), *((_key(child), _value(child, depth + 1)) for child in element)]
    if text := _own_text(element):
        if len(element):
            raise ValueError("an element has both text and elements")
        pairs.append((_TEXT, text))
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an element has one name twice")
    return fields


def _own_text(element: Element) -> str:
    return "".join((element.text or "", *(child.tail or "" for child in element))).strip()


def _is_named(element: Element) -> bool:
    """Whether an element gives its key in an attribute, as `<arg name="city">Oslo</arg>` does."""
    return element.attrib.keys() == {"name"} and not len(element) and bool(element.text)


def _key(element: Element) -> str:
    return element.attrib["name"] if _is_named(element) else element.tag


def to_xml(plan: Json, like: str) -> str:
    """Write objects as XML.

    `like` is the text that the plan was read from. Each step takes the form of the one most like it there.
    """
    old = fromstring(like)
    root, forms = Element(old.tag, old.attrib), [(element, _step(element)) for element in old]
    for step in plan[old.tag]:
        form, _ = max(forms, key=lambda pair: len({*pair[1]} & {*step}))
        tag = _FUNCTION + step[_FUNCTION_TAG] if _FUNCTION_TAG in step else step.get(_TAG, form.tag)
        _fill(SubElement(root, tag), step, form)
    if "\n" in like:
        indent(root)
    return tostring(root, encoding="unicode")


def _fill(element: Element, value: Json, form: Element) -> None:
    if not isinstance(value, dict):
        element.text = _as_text(value)
        return
    children = {_key(child): child for child in form}
    for key, item in value.items():
        if key == _TEXT:
            element.text = _as_text(item)
        elif key in form.attrib or (not children and form.attrib and key not in _TAGS):
            element.set(key, _as_text(item))
        elif key not in _TAGS:
            like = children.get(key, next(filter(_is_named, form), Element(key)))
            child = SubElement(element, like.tag, {"name": key} if _is_named(like) else {})
            _fill(child, item, like)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
