"""Which of the input's tokens a repair kept."""

from collections.abc import Iterator, Sequence

from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.references import Syntax
from refraction.model.tokens import Token
from refraction.model.values import canonical
from refraction.parser.tokens import tokenize


def enforced_tokens(
    written: Sequence[Step], calls: Sequence[Call], edits: Sequence[Edit], syntax: Syntax
) -> Iterator[Token]:
    """A token is enforced if the output asserts it too, under its argument's new name if that changed."""
    renamed = {(edit.step, edit.before): edit.after for edit in edits if edit.kind == "rename_argument"}
    moved = {edit.step for edit in edits if edit.kind == "move_call"}
    kept = {
        (token.kind, call.step, token.path, canonical(token.value))
        for call in calls
        for token in tokenize(call.step, call, syntax)
        if token.kind != "order" or call.step not in moved
    }
    for index, step in enumerate(written):
        for token in tokenize(index, step, syntax):
            path = token.path and (renamed.get((index, token.path[0]), token.path[0]), *token.path[1:])
            yield token.model_copy(update={"enforced": (token.kind, index, path, canonical(token.value)) in kept})
