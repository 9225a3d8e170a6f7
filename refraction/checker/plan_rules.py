"""Rules about values that fit their schema, and that the plan around them shows to be wrong."""

from collections.abc import Iterator
from functools import partial

from refraction.catalog.media import output_media_type, value_suits
from refraction.checker.flow import Flow
from refraction.checker.stand_ins import stand_ins
from refraction.checker.wires import Wires, is_plan
from refraction.model.issues import Issue
from refraction.model.values import get_at, show_path, show_value


def unwired_values(flow: Flow) -> Iterator[Issue]:
    if not is_plan(flow):
        return
    wires, found = Wires(flow), set()
    for slot, text, meaning in stand_ins(wires):
        found.add((slot.step, slot.path))
        sources = [flow.steps[source].name for source in meaning.sources]
        what = f"the result of {sources[0]}" if len(sources) == 1 else "a result or a value"
        message = f"{show_path(slot.path)} is {show_value(text)}, which only stands for {what}."
        yield Issue(code="stand-in", step=slot.step, path=slot.path, found=text, message=message)
    if wires.is_planners:
        yield from (issue for issue in _wrong_media(wires) if (issue.step, issue.path) not in found)


def _wrong_media(wires: Wires) -> Iterator[Issue]:
    flow, issue = wires.flow, partial(Issue, code="wrong-medium")
    for use, slot in wires.misfed():
        given = output_media_type(flow.tools[int(use.source or 0)], use.reference.keys)
        text = get_at(flow.steps[use.step].arguments, use.path)
        if given and slot.medium not in (None, given) and text not in wires.given:
            message = f"{show_path(use.path)} reads {given} from {use.reference.label}, where {slot.medium} is wanted."
            yield issue(step=use.step, path=use.path, expected=slot.medium, found=text, message=message)
    for step, call in enumerate(flow.steps):
        for name, schema in wires.signature(step).properties.items():
            value = call.arguments.get(name)
            if not value_suits(value, name, schema) and value not in flow.deferred and value not in wires.given:
                wanted = wires.slot(step, (name,)).medium
                message = f"{name} is {show_value(value)}, where {wanted} is wanted."
                yield issue(step=step, path=(name,), expected=wanted, found=value, message=message)
