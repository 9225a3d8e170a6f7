"""A call as one line, which the parser reads back as the same call."""

import json
import re

from refraction.model.calls import Step
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, as_json
from refraction.parser.syntaxes import KEY, NAME, WRITTEN_LABEL

_NAME, _KEY, _LABEL = map(lazy_pattern, (NAME, KEY, WRITTEN_LABEL))


class Bare(str):
    """Text that is written without quotes."""

    __slots__ = ()


def show_call(step: Step) -> str:
    """`label = Tool(key="value")`. A label, name or key that is not a plain word is quoted."""
    call = f"{_word(step.name, _NAME)}({show_arguments(step.arguments)})"
    return call if step.label is None else f"{_word(step.label, _LABEL)} = {call}"


def show_arguments(arguments: dict[str, Json]) -> str:
    return ", ".join(f"{_word(key, _KEY)}={show_literal(value)}" for key, value in arguments.items())


def _word(text: str, plain: re.Pattern[str]) -> str:
    return text if plain.fullmatch(text) and "\\" not in text and text.isprintable() else show_literal(text)


def show_literal(value: Json) -> str:
    if isinstance(value, Bare):
        return value
    if isinstance(value, list) and any(isinstance(item, Bare) for item in value):
        return f"[{', '.join(map(show_literal, value))}]"
    if isinstance(value, dict) and any(isinstance(item, Bare) for item in value.values()):
        return f"{{{', '.join(f'{show_literal(key)}: {show_literal(item)}' for key, item in value.items())}}}"
    text = as_json(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
