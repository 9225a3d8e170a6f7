"""A model that is told to fill in `"$city$"` may send back `"$your_city$"`, which is a valid string and no city."""

import re
from collections.abc import Collection, Iterator

from refraction.api.result import Result
from refraction.model.calls import Step
from refraction.model.questions import is_placeholder
from refraction.model.values import Path, printable, show_path, strings

_PLACEHOLDER = re.compile(r"\$([^\W\d]\w+)\$|<[^\W\d][\w ]+>")


def asked_in(result: Result) -> set[tuple[str, Path]]:
    """The tool and the argument of each ask."""
    tools: dict[int | None, str] = {call.step: call.name for call in result.calls}
    return {(tools[ask.step], ask.path) for ask in result.questions if ask.kind == "ask" and ask.step in tools}


def unfilled_placeholders(asked: Collection[tuple[str, Path]], sources: Collection[str], step: Step) -> Iterator[str]:
    """A check on the arguments that were asked for. `sources` are the names that make `$name$` a reference."""
    for path, text in strings(step.arguments):
        match = _PLACEHOLDER.fullmatch(text) if (step.name, path) in asked else None
        # The checker knows an ask's own placeholder, and asks again.
        if match and match[1] not in sources and not is_placeholder(text, path):
            yield f"{printable(show_path(path))} holds a placeholder, where its value is needed."
