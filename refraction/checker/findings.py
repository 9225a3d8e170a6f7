"""What the conversation shows to be wrong with a call."""

from typing import NamedTuple

from refraction.conversation.results import Returned
from refraction.model.values import Json, Path


class Finding(NamedTuple):
    code: str
    fact: str
    """What is so. It is the same each time, so that a history shows whether the model was told it."""
    advice: str
    blocks: bool
    path: Path = ()
    found: Json = None
    expected: Json = None
    since: Returned | None = None
    """The result that it is about. What the model was told before that does not count."""
