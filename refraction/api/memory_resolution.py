"""The calls of a result as they can be handed to tools that know nothing of references."""

from collections.abc import Sequence

from pydantic_core import to_jsonable_python

from refraction.api.request import Request
from refraction.checker import Flow
from refraction.model.calls import Call
from refraction.model.memory import resolve
from refraction.model.references import Syntax
from refraction.model.statuses import decide


def deliverable(request: Request, calls: Sequence[Call]) -> list[Call]:
    """Resolve references to the memory.

    References between steps stay in a labelled sequence, whose runner resolves them. In a plain batch of calls
    nothing would, so there a call that reads another is held back until that one has run.
    """
    flow = Flow(calls, request)
    sequenced = not request.parsed.steps or any(step.label for step in request.parsed.steps)
    delivered, waiting = [], []
    for call, uses in zip(calls, flow.uses, strict=True):
        if call.runnable and flow.references_on:
            reads_steps = any(isinstance(use.source, int) for use in uses)
            if reads_steps and not sequenced:
                waiting.append(call.step)
            else:
                remembered = Syntax((use.source for use in uses if isinstance(use.source, str)), guess=False)
                arguments = resolve(call.arguments, request.memory, remembered if sequenced else flow.syntax)
                call = call.model_copy(update={"arguments": to_jsonable_python(arguments, fallback=str)})
        delivered.append(call)
    return decide(delivered, waiting=waiting)[1] if waiting else delivered
