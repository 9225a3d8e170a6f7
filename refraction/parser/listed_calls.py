"""A text that is nothing but a JSON list of plain calls, as many models write and as data sets store them.

Like the readers of `well_formed`, this gives what the general one would, or None to leave the text to it.
"""

import re

from refraction.catalog.catalog import Catalog
from refraction.model.policy import Limits
from refraction.model.values import Json
from refraction.parser.faults import Fault
from refraction.parser.origin import Origin, Place, Wording
from refraction.parser.parsed import Parsed
from refraction.parser.text.noise import NOISE
from refraction.parser.values.literals import Reader
from refraction.parser.values.plain import size_of
from refraction.parser.well_formed import read_plain_calls

_SPACE = r"[ \n]{0,20}+"
_OPENING = re.compile(rf"{_SPACE}\[{_SPACE}")
_CALL = re.compile(rf'\{{{_SPACE}"name": ?"[\w.-]++",{_SPACE}"arguments": ?\{{')
_BETWEEN = re.compile(rf",{_SPACE}")
_CLOSING = re.compile(rf"{_SPACE}\]{_SPACE}\Z")
_KEYS = frozenset({"name", "arguments", "label"})
_WORDING = Wording("object", separator=", ")


def read_listed_calls(text: str, catalog: Catalog, limits: Limits) -> Parsed | None:
    if not (opening := _OPENING.match(text)) or size_of(text) > limits.input_bytes:
        return None
    reader, calls, places = Reader(text, opening.end(), limits.depth), list[Json](), []
    while not calls or reader.take(_BETWEEN):
        if len(calls) == limits.steps or not _CALL.match(text, start := reader.position):
            return None
        try:
            calls.append(call := reader.value())
        except Fault:
            return None
        if reader.notes or reader.fault or not call.keys() <= _KEYS:
            return None
        places.append(Place(span=(start, reader.position), wording=_WORDING))
    if not reader.take(_CLOSING) or NOISE.search(text) or not (parsed := read_plain_calls(calls, catalog, limits)):
        return None
    return Parsed(parsed.steps, [], [], Origin(text, tuple(places), catalog.index.declared_namespaces))
