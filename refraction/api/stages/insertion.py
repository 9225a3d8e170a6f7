"""Writes a chosen chain of calls into the sequence, with a confirm for each and an ask for each missing value."""

import zlib
from collections.abc import Hashable, Sequence
from copy import deepcopy
from itertools import count

from refraction.api.stages.revision import Revision
from refraction.differ.asking import Gap
from refraction.gate.decision import Fix
from refraction.gate.signals import Signal
from refraction.model.edits import Change
from refraction.model.questions import Question, ask_name, confirm_id
from refraction.model.references import is_label, show_reference
from refraction.model.values import Json
from refraction.optimizer.moves import Constant
from refraction.planning.chains import Asked, Planned
from refraction.planning.producers import Link, Node, Slot

_MOST_SUGGESTIONS = 20


def insertion_id(purpose: Hashable, call: Planned) -> str:
    """It covers where each argument comes from, so that a yes to one call never passes for a yes to another."""
    sources = [(slot.need.name, value.name) for slot, value in call.values.items() if isinstance(value, Link)]
    return confirm_id(("insert", purpose, call.node.name), repr(sources))


class Inserter:
    def __init__(self, revision: Revision, purpose: Hashable) -> None:
        self.revision = revision
        self.purpose = purpose
        self._labels: dict[int | str | Node, str | None] = {}
        self._asked: dict[Hashable, Json] = {}

    def insert(self, calls: Sequence[Planned], position: int) -> None:
        revision = self.revision
        self._label(calls, position)
        self._flow, self._taken = revision.flow, {*revision.names_in_use(), *self._labels.values()}
        first = len(revision.request.parsed.steps) + sum(change.kind == "insert_call" for change in revision.changes)
        for offset, call in enumerate(calls):
            number, node = first + offset, call.node
            self._asks: list[Question] = []
            arguments = deepcopy(dict(node.given))
            for slot, value in call.values.items():
                arguments[slot.need.name] = self._value(number, node, slot, value, calls)
            step = {"name": node.tool.name, "arguments": arguments, "label": self._labels[node], "id": None}
            after, reason = {"position": position + offset, "call": step}, "; ".join(dict.fromkeys(call.reasons))
            change = Change("insert_call", number, after=after, cost=call.cost, reason=reason)
            revision.add(Fix([change], (Signal.NEW_CALL,), insertion_id(self.purpose, call)))
            revision.ask(self._asks)

    def _label(self, calls: Sequence[Planned], position: int) -> None:
        """Label what is read. A plain batch of calls gets no label that it does not need."""
        flow, fresh = self.revision.flow, self.revision.fresh_labels()
        read = dict.fromkeys(v.source for call in calls for v in call.values.values() if isinstance(v, Link))
        visible = {label: place for place, label in enumerate(flow.labels[:position]) if label and is_label(label)}
        steps = sorted(source for source in read if isinstance(source, int))
        renamed = {place: next(fresh) for place in steps if visible.get(flow.labels[place] or "") != place}
        labelled = flow.policy.references is not False and (any(flow.labels) or not flow.steps or bool(steps))
        self._labels |= {place: renamed.get(place, flow.labels[place]) for place in steps}
        self._labels |= {entry: entry for entry in read if isinstance(entry, str)}
        self._labels |= {call.node: next(fresh) if labelled or call.node in read else None for call in calls}
        self.revision.add(
            Fix(self.revision.rewiring(renamed, {}, "an inserted call reads it"), (Signal.AS_WRITTEN,), "")
        )

    def _value(
        self, number: int, node: Node, slot: Slot, value: Link | Constant | Asked, calls: Sequence[Planned]
    ) -> Json:
        if isinstance(value, Constant):
            return deepcopy(value.value)
        if isinstance(value, Link):
            return show_reference(self._labels[value.source] or "", value.keys)
        if value.topic not in self._asked:
            users = [call.node.tool.name for call in calls if value in call.values.values()]
            self._asked[value.topic] = self._ask(number, node, slot, self._id(value.topic, slot), users)
        return deepcopy(self._asked[value.topic])

    def _ask(self, number: int, node: Node, slot: Slot, name: str, users: list[str]) -> Json:
        _, parameter, schema = slot.need
        gap = Gap(name, number, (parameter,), schema)
        if answer := gap.answer(self._flow, self.revision.issues):
            return answer.value
        role = f", for the {' '.join(node.role)}" if node.role else ""
        known = [value for value in (*schema.defaults, *schema.choices) if value is not None and schema.accepts(value)]
        suggested = deepcopy(list({repr(value): value for value in known}.values())[:_MOST_SUGGESTIONS])
        self._asks.append(gap.question(f"What is {parameter} of {' and '.join(users)}{role}", suggested))
        return gap.placeholder

    def _id(self, topic: Hashable, slot: Slot) -> str:
        key, stem = (self.purpose, topic), ask_name((slot.need.name,))
        if self.revision.first is None:
            names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = next(name for name in names if name not in self._taken)
        else:
            name = self.revision.first.plan_ids.get(key) or f"{stem}_{zlib.crc32(ascii(key).encode()):08x}"
        self._taken.add(name)
        self.revision.plan_ids[key] = name
        return name
