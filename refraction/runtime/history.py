"""Blocked calls in a form that a provider takes back."""

import re
from collections.abc import Sequence

from refraction.api.request import Request
from refraction.model.calls import Call

_REFUSED_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64


def presentable(request: Request, calls: Sequence[Call]) -> list[Call]:
    """Providers refuse a whole conversation for one call with an ill-formed name or arguments that are not JSON.

    Such a call is written as if it were repaired, but only so far that no tool would take it.
    """
    parsed = request.parsed
    unreadable = {issue.step: issue.found for issue in parsed.issues if issue.severity == "error"}
    reread = {edit.step for edit in parsed.edits}
    shown = list(calls)
    for place, call in enumerate(calls):
        if call.runnable or call.id is None or call.step >= len(parsed.steps):
            continue
        form, step = parsed.origin.place(call.step).form, parsed.steps[call.step]
        if form is None or form.provider in ("plain", "mcp"):
            continue
        name = step.name
        if name not in request.catalog:
            name = _REFUSED_IN_NAMES.sub("_", name)[:_MAX_NAME]
            name = f"_{name}"[:_MAX_NAME] if name in request.catalog else name
        is_unreadable = call.step in unreadable and not step.arguments
        if name != step.name or is_unreadable or call.step in reread:
            arguments = {"unreadable_arguments": unreadable[call.step] or ""} if is_unreadable else step.arguments
            shown[place] = call.model_copy(update={"name": name, "arguments": arguments, "status": "repaired"})
    return shown
