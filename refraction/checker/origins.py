"""The origins of a call's values: in the conversation, and in what the caller and the catalog give beside it."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from refraction.checker.context import Context
from refraction.checker.identifiers import Value, values_of
from refraction.history.history import History, known_calls
from refraction.history.origins import Place, Source, Tracer
from refraction.history.results import returned
from refraction.history.spelling import Scalar, Sought, is_link, plain
from refraction.model.memory import Memory, as_text
from refraction.model.origins import Origin
from refraction.model.values import Json, Path, as_json, show_path


def origins_of_call(context: Context, tool: str, arguments: dict[str, Json]) -> dict[Path, list[Origin]]:
    """The origins of each text and number, by its path. A call of no known tool has none."""
    known = context.catalog.get(tool)
    values = values_of(arguments, known.input, with_listed=True) if known else ()
    return {one.path: origins_of(context, one) for one in values}


def origins_of(context: Context, one: Value) -> list[Origin]:
    """Where a value came from, oldest first. The model's own has no origin."""
    places = places_of(context, one, one.value, as_link=isinstance(one.value, str) and is_link(one.value))
    return [*dict.fromkeys(place.origin for place in places if not place.is_echo)]


def places_of(context: Context, one: Value, part: Scalar, *, as_link: bool = False) -> list[Place]:
    """Everywhere that a value or a part of it stands, in its own schema too."""
    stated = as_json([one.described, *one.schema.defaults, *(one.schema.choices or ())])
    is_stated = Sought(part, is_link=as_link).is_in(stated, plain(stated))
    places = tracer_of(context).places(part, is_link=as_link)
    return [Place("system", Source("system", stated)), *places] if is_stated else places


def tracer_of(context: Context) -> Tracer:
    """The context's one tracer, so that each value is traced once."""
    if context.tracer is None:
        said = [context.query or "", *context.answers.values()]
        given = [context.host, [goal.arguments for goal in context.goals]]
        history = context.history or known_calls(())
        context.tracer = Tracer(history, partial(_beside, said, given, context.memory, history))
    return context.tracer


def _beside(said: Json, given: Json, memory: Memory, history: History) -> Iterator[Source]:
    yield Source("user", as_json(said))
    yield Source("system", as_json(given))
    unmatched = {*map(id, memory.values())}
    for call in takewhile(lambda _: unmatched, history.newest_calls()) if memory else ():
        unmatched.discard(id(call.result))
    for name, known in memory.items():
        if id(known) not in unmatched and isinstance(known, dict | list | str):
            continue  # it is traced as the result that it is
        text = as_text(known)
        is_output = name in history.output_names
        yield Source("field", text, None, returned(text)) if is_output else Source("system", text, key=(name,))


def whereabouts(place: Place) -> str:
    """Where a value stood, in words."""
    if place.kind in ("user", "system", "shown"):
        return {"user": "the user's words", "system": "the instructions", "shown": "an earlier reply"}[place.kind]
    result = f"the result of {place.call.tool}" if place.call else "a result"
    return f"{show_path(place.field.key)} in {result}" if place.field and place.field.key else result
