"""What is left of a reply's texts when they held calls. Each function gives new texts for old ones.

A stream has shown a text up to where it was held, so a whole reply keeps just as much, to the character.
"""

from collections.abc import Iterable

from refraction.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.messages.fields import field_at
from refraction.model.values import Json, grouped
from refraction.parser import Parsed
from refraction.parser.text.pieces import is_punctuation
from refraction.parser.writing import without_calls
from refraction.serving.gateway.holdback import start_of_call


def only_shows_calls(choice: Json, parsed: Parsed) -> bool:
    """Whether the text is an answer with examples: none is clearly meant, and it goes on after them."""
    doubted = {step for step, note in parsed.notes if note.signal is Signal.MAY_NOT_BE_MEANT}
    if not doubted.issuperset(range(len(parsed.steps))):
        return False
    spans = _spans(choice, parsed)
    return bool(spans) and all(not is_punctuation(text[found[-1][1] :]) for text, found in spans.items())


def without_lifted(choice: Json, parsed: Parsed, catalog: Catalog) -> dict[str, str]:
    texts = {}
    for text, spans in _spans(choice, parsed).items():
        held = start_of_call(text, catalog)
        start = held if held is not None and held <= spans[0][0] else 0
        rest = without_calls(text[start:], [(first - start, last - start) for first, last in spans])
        gap = " " if rest and text[:start] and not text[start - 1].isspace() else ""
        texts[text] = f"{text[:start]}{gap}{rest}"
    return texts


def up_to_calls(texts: Iterable[str], choice: Json, parsed: Parsed | None, catalog: Catalog) -> dict[str, str]:
    """Some clients look for calls in the text themselves, so a blocked one must not stay there."""
    spans, cut = _spans(choice, parsed) if parsed else {}, {}
    for text in texts:
        held = start_of_call(text, catalog)
        if starts := [*(() if held is None else (held,)), *(start for start, _ in spans.get(text, ())[:1])]:
            cut[text] = text[: min(starts)]
    return cut


def _spans(choice: Json, parsed: Parsed) -> dict[str, list[tuple[int, int]]]:
    """Of the calls that stand in a text. Those in the reasoning, and those that only left a trace, have no width."""
    places = (place for place in map(parsed.origin.place, range(len(parsed.steps))) if place.host)
    wide = ((field_at(choice, place.path), place.span) for place in places if place.span[0] < place.span[1])
    return {text: sorted(set(spans)) for text, spans in grouped(wide).items()}
