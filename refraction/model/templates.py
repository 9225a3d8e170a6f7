"""A rule's message, in which `${expression}` stands for a value."""

import re
from functools import lru_cache

from refraction.model.expressions import compiled

_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}]""")


@lru_cache(maxsize=1024)
def template_parts(message: str, variables: tuple[str, ...]) -> tuple[str, ...]:
    """Texts and expressions in turn, from a text to a text. Raises `ValueError` if an expression is faulty."""
    parts: list[str] = []
    rest = message
    while "${" in rest:
        text, _, rest = rest.partition("${")
        end = _closing_brace(rest)
        try:
            compiled(rest[:end], variables)
        except ValueError as error:
            raise ValueError(f"${{{rest[:end]}}} is not sound CEL: {error}") from None
        parts += text, rest[:end]
        rest = rest[end + 1 :]
    return (*parts, rest)


def _closing_brace(text: str) -> int:
    depth = 1
    for piece in _PIECE.finditer(text):
        depth += {"{": 1, "}": -1}.get(piece[0], 0)
        if not depth:
            return piece.start()
    raise ValueError("${ is never closed")
