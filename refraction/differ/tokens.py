"""The separate things that a sequence asserts, and which of them a repair kept."""

from collections.abc import Iterator, Sequence
from typing import Literal

from refraction.model.base import FrozenModel
from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.references import Syntax
from refraction.model.values import Json, Path, canonical, show_path, strings


class Token(FrozenModel):
    """One assertion of the input, and whether the repair kept it."""

    kind: Literal["tool", "label", "parameter", "value", "source", "key", "order"]
    step: int
    path: Path = ()
    value: Json = None
    enforced: bool = True


def enforced_tokens(
    written: Sequence[Step], calls: Sequence[Call], edits: Sequence[Edit], syntax: Syntax
) -> Iterator[Token]:
    """Yield the input's tokens. One is enforced if the output has it too, perhaps under a renamed argument."""
    renamed = {(edit.step, edit.before): edit.after for edit in edits if edit.kind == "rename_argument"}
    moved = {edit.step for edit in edits if edit.kind == "move_call"}
    kept = {
        (token.kind, call.step, token.path, canonical(token.value))
        for call in calls
        for token in _tokenize(call.step, call, syntax)
        if token.kind != "order" or call.step not in moved
    }
    for index, step in enumerate(written):
        for token in _tokenize(index, step, syntax):
            path = token.path and (renamed.get((index, token.path[0]), token.path[0]), *token.path[1:])
            yield token.model_copy(update={"enforced": (token.kind, index, path, canonical(token.value)) in kept})


def _tokenize(index: int, step: Step, syntax: Syntax) -> Iterator[Token]:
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
