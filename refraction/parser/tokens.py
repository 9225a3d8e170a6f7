"""Splits calls into the separate things that they assert."""

from collections.abc import Iterator

from refraction.model.calls import Step
from refraction.model.references import Syntax
from refraction.model.tokens import Token
from refraction.model.values import show_path, strings


def tokenize(index: int, step: Step, syntax: Syntax) -> Iterator[Token]:
    yield Token(kind="order", step=index, value=index)
    yield Token(kind="tool", step=index, value=step.name)
    if step.label:
        yield Token(kind="label", step=index, value=step.label)
    for name, value in step.arguments.items():
        yield Token(kind="parameter", step=index, path=(name,), value=name)
        found = [(path, reference) for path, text in strings(value, (name,)) for reference in syntax.find(text)]
        for path, reference in found:
            yield Token(kind="source", step=index, path=path, value=reference.label)
            if reference.keys:
                yield Token(kind="key", step=index, path=path, value=show_path(reference.keys))
        if not found:
            yield Token(kind="value", step=index, path=(name,), value=value)
