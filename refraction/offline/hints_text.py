"""Writes a hints file."""

import json
from collections.abc import Iterator

from refraction.model.hints import FORMAT_VERSION, Hint, Hints


def hints_text(hints: Hints, *, as_yaml: bool = False) -> str:
    """One hint a line, so that a person can strike one out, and a diff shows which changed."""
    groups = {name: list(_lines(group)) for name, group in hints if name != "format_version"}
    if as_yaml:
        blocks = (f"{name}:" + ("".join(f"\n  - {line}" for line in lines) or " []") for name, lines in groups.items())
        return "\n".join([f"format_version: {FORMAT_VERSION}", *blocks, ""])
    blocks = (
        f'  "{name}": [' + ",".join(f"\n    {line}" for line in lines) + ("\n  ]" if lines else "]")
        for name, lines in groups.items()
    )
    return ",\n".join([f'{{\n  "format_version": {FORMAT_VERSION}', *blocks]) + "\n}\n"


def _lines(hints: tuple[Hint, ...]) -> Iterator[str]:
    for hint in hints:
        counts = hint.model_dump(include=set(Hint.model_fields))
        fields = hint.model_dump(exclude=set(counts)) | counts
        readable = json.dumps(fields, ensure_ascii=False)
        yield readable if readable.isprintable() else json.dumps(fields)  # an alias is a model's own text
