"""A call as one line, which the parser reads back as the same call."""

import json
import re

from refraction.model.calls import Step
from refraction.model.values import Json
from refraction.parser.syntax import KEY, NAME, WRITTEN_LABEL

_NAME, _KEY, _LABEL = map(re.compile, (NAME, KEY, WRITTEN_LABEL))


def show_call(step: Step) -> str:
    """`label = Tool(key="value")`. A label, name or key that is not a plain word is quoted."""
    arguments = ", ".join(f"{_word(key, _KEY)}={_literal(value)}" for key, value in step.arguments.items())
    call = f"{_word(step.name, _NAME)}({arguments})"
    return call if step.label is None else f"{_word(step.label, _LABEL)} = {call}"


def _word(text: str, plain: re.Pattern[str]) -> str:
    return text if plain.fullmatch(text) and "\\" not in text and text.isprintable() else _literal(text)


def _literal(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
