"""The origins of a call's values: in the conversation, and in what the caller and the catalog give beside it."""

from collections.abc import Iterator

from refraction.checker.context import Context
from refraction.checker.identifiers import Value, values_of
from refraction.conversation.origins import tracer_of
from refraction.conversation.spelling import is_in, plain
from refraction.model.memory import as_text
from refraction.model.origins import Origin
from refraction.model.values import Json, Path, as_json


def origins_of_call(context: Context, tool: str, arguments: dict[str, Json]) -> dict[Path, list[Origin]]:
    """For each text and number. A call of no known tool has none."""
    known = context.catalog.get(tool)
    return {one.path: origins_of(context, one) for one in values_of(arguments, known.input)} if known else {}


def origins_of(context: Context, one: Value, part: str | None = None) -> list[Origin]:
    """Of a value, or of a part of it, such as a link in a text. There is none for the model's own."""
    text = str(one.value).removesuffix("" if isinstance(one.value, str) else ".0") if part is None else part
    traced = tracer_of(context.history).origins(text) if context.history else []
    return [*_beside(context, one, plain(text).strip()), *traced]


def _beside(context: Context, one: Value, value: str) -> Iterator[Origin]:
    texts: list[tuple[Origin, str]] = [
        (Origin("user"), f"{context.query or ''}\n{as_json([*context.answers.values()])}"),
        (Origin("system"), as_json([context.host, [goal.arguments for goal in context.goals]])),
        (Origin("system"), as_json([one.described, *one.schema.defaults, *(one.schema.choices or ())])),
        *((Origin("system", key=(name,)), as_text(known)) for name, known in context.memory.items()),
    ]
    yield from dict.fromkeys(origin for origin, text in texts if is_in(value, plain(text)))
