"""The separate things that a sequence asserts."""

from typing import Literal, TypeAlias

from refraction.model.calls import Record
from refraction.model.values import Json, Path

TokenKind: TypeAlias = Literal["tool", "label", "parameter", "value", "source", "key", "order"]


class Token(Record):
    """One assertion of the input, and whether the repair kept it."""

    kind: TokenKind
    step: int
    path: Path = ()
    value: Json = None
    enforced: bool = True
