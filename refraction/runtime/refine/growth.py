"""Adding a reply to the output so far."""

from collections.abc import Callable
from typing import Any

from refraction.api.result import Result
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.values import Json, canonical
from refraction.parser import Parsed
from refraction.runtime.refine.callbacks import MisuseError


def merge_values(so_far: Any, reply: Any) -> Any:
    """Both as one value. What the reply only repeats is not added again."""
    if reply is None or so_far is None:
        return so_far if reply is None else reply
    if isinstance(so_far, str) and isinstance(reply, str):
        if reply.startswith(so_far):
            return reply
        return so_far if not reply.strip() or f"\n{reply}\n" in f"\n{so_far}\n" else f"{so_far}\n{reply}"
    if isinstance(so_far, list | tuple):
        merged = list(so_far)
        merged += (item for item in (reply if isinstance(reply, list | tuple) else [reply]) if item not in merged)
        return merged if isinstance(so_far, list) else tuple(merged)
    if any(isinstance(so_far, kind) and isinstance(reply, kind) for kind in (dict, set | frozenset)):
        return so_far | reply
    kinds = f"{type(reply).__name__} to {type(so_far).__name__}"
    raise MisuseError(f"grow_until_threshold cannot add {kinds}: give it a `merge` function")


def merge_calls(so_far: Result, reply: Parsed, refract: Callable[[Any], Result]) -> list[Json] | None:
    """The runnable calls so far and the reply's other calls, or None if it has no others.

    A repeat is known by its repaired form, so that no call is made twice under two spellings.
    """
    kept = [call for call in so_far.calls if call.runnable and call.name != RESULT_STEP]
    ids = {call.id for call in kept}
    added = [step.model_copy(update={"id": None}) if step.id in ids else step for step in reply.steps]
    known = set(map(_meaning, kept))
    repeats = {call.step for call in refract(_plain([*kept, *added])).calls if _meaning(call) in known}
    added = [step for number, step in enumerate(added, len(kept)) if number not in repeats]
    return _plain([*kept, *added]) if added else None


def _meaning(step: Step) -> tuple[str, str]:
    return step.name, canonical(step.arguments)


def _plain(steps: list[Step]) -> list[Json]:
    named = ({"label": step.label, "id": step.id} for step in steps)
    return [
        {"name": step.name, "arguments": step.arguments} | {key: name for key, name in names.items() if name}
        for step, names in zip(steps, named, strict=True)
    ]
