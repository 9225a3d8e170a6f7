"""`verify`: NL2Flow's validator checks the data flow of a result's calls."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from refraction.api.request import make_request
from refraction.api.result import Result, request_of
from refraction.catalog import Catalog, Tool
from refraction.catalog.shape import UNKNOWN_SHAPE, Shape, ValueShape
from refraction.errors import EngineError, OptionError
from refraction.model.base import FrozenModel
from refraction.model.calls import RESULT_STEP, Call
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.questions import is_placeholder
from refraction.model.references import Reference, Syntax, bare, show_reference
from refraction.model.values import Path, printable, show_path, show_value, strings
from refraction.optimizer.nl2flow.engine import StepItems, runs_in_order
from refraction.optimizer.nl2flow.planner import Deadline, require_installed

FORMAT_VERSION = 1


class UnmetNeed(FrozenModel):
    """Something that a call needs, and that nothing before it provides."""

    step: int | None
    path: Path = ()
    message: str


class Verification(FrozenModel):
    """The verdict of NL2Flow's validator. It is true if the data flow is sound."""

    format_version: int = FORMAT_VERSION
    sound: bool
    gaps: list[UnmetNeed]
    assumed: list[str]
    """The ids of the open questions. The verdict holds once they are answered."""

    def __bool__(self) -> bool:
        return self.sound

    def __str__(self) -> str:
        if self.sound:
            pending = f", given answers to: {', '.join(self.assumed)}" if self.assumed else "."
            return printable(f"NL2Flow: the data flow is sound{pending}")
        gaps = (f"  {'' if gap.step is None else f'step {gap.step}: '}{gap.message}" for gap in self.gaps)
        return "\n".join(map(printable, ("NL2Flow: the data flow is not sound.", *gaps)))


def verify(result: Result, catalog: Any, *, memory: Memory | None = None, policy: Policy | None = None) -> Verification:
    """Ask NL2Flow whether each call of a result has what it needs when its turn comes.

    It judges tools, parameters, labels, keys and order, but neither types nor values. A rejected result never passes.

    Args:
        result: What `refract` returned.
        catalog: A `Catalog`, or anything that `Catalog.load` takes.
        memory: By default the result's own. A result that was loaded from JSON has none.
        policy: By default the result's own. It gives the timeout and the withheld names.

    Raises:
        EngineError: If NL2Flow is not installed, or misses the deadline.
    """
    if not isinstance(result, Result):
        raise OptionError(f"verify takes the Result of refract, not a {type(result).__name__}")
    require_installed()
    if own := request_of(result):
        memory, policy = own.memory if memory is None else memory, policy or own.policy
    setting = make_request([], catalog, memory, policy or DEFAULT_POLICY)
    flow = _DataFlow(result, setting.catalog, setting.memory, setting.policy)
    sound = runs_in_order(flow.links(), flow.known, Deadline(setting.policy.timeout))
    gaps = flow.gaps()
    if sound == bool(gaps):  # the validator gives a bare verdict, and the gaps must account for it
        raise EngineError(f"NL2Flow calls the data flow {'sound' if sound else 'unsound'}, but it has {len(gaps)} gaps")
    return Verification(sound=sound, gaps=gaps, assumed=[question.id for question in result.questions])


class _Need(NamedTuple):
    item: Hashable
    path: Path
    lack: str
    """What to say if nothing provides it."""


class _CallItems(NamedTuple):
    step: int | None
    needs: list[_Need]
    gives: list[Hashable]
    shape: Shape = UNKNOWN_SHAPE


class _DataFlow:
    """Restates the calls as items that each needs and gives.

    It shares nothing with the checker, to be a second opinion.

    The catalog, the memory, the arguments and the open questions make up what is known at the start.
    """

    def __init__(self, result: Result, catalog: Catalog, memory: Memory, policy: Policy) -> None:
        self.catalog, self.memory, self.policy = catalog, memory, policy
        self.asked = {question.id for question in result.questions if question.kind == "ask"}
        # The input's labels count too: a reference to a step that has gone must not pass for text.
        labels = {bare(step.label) for step in (*result.parsed, *result.calls) if step.label}
        on = bool(labels or memory) if policy.references is None else policy.references
        self.syntax = Syntax((*labels, *memory, *self.asked) if on else self.asked, guess=on)
        self.known: set[Hashable] = set()
        self.turns: list[_CallItems] = []
        self._producers: dict[str, int] = {}
        for call in result.calls:
            self._add(call)
        if result.status == "rejected" and all(call.status != "rejected" for call in result.calls):
            self.turns.append(_CallItems(None, [_Need("accepted", (), "The input was rejected.")], []))

    def links(self) -> Sequence[StepItems]:
        return [StepItems([need.item for need in turn.needs], turn.gives) for turn in self.turns]

    def gaps(self) -> list[UnmetNeed]:
        known, gaps = set(self.known), list[UnmetNeed]()
        for turn in self.turns:
            lacking = (need for need in turn.needs if need.item not in known)
            gaps += (UnmetNeed(step=turn.step, path=need.path, message=need.lack) for need in lacking)
            known.update(turn.gives)
        return gaps

    def _add(self, call: Call) -> None:
        tool = self.catalog.get(call.name)
        needs = [*self._signature_needs(call, tool), *self._reference_needs(call)]
        if call.status == "rejected":
            needs.append(_Need("accepted", (), "The call was rejected."))
        if call.label:
            self._producers[bare(call.label)] = len(self.turns)
        self.turns.append(_CallItems(call.step, needs, [], tool.shape if tool else UNKNOWN_SHAPE))

    def _signature_needs(self, call: Call, tool: Tool | None) -> Iterator[_Need]:
        if tool is None and call.name == RESULT_STEP:
            return
        yield _Need(("tool", call.name), (), f"There is no tool {show_value(call.name)} that may be called.")
        overrides = self.policy.for_tool(call.name)
        if tool is None or overrides.withheld:
            return
        turn, signature = len(self.turns), tool.signature(call.arguments)
        taken = call.arguments if signature.extras else tool.input.properties
        self.known.add(("tool", call.name))
        self.known.update(("takes", turn, name) for name in taken if name not in overrides.withheld_parameters)
        self.known.update(("passed", turn, name) for name in (*call.arguments, *overrides.withheld_parameters))
        for name in call.arguments:
            yield _Need(("takes", turn, name), (name,), f"{tool.name} takes no argument {show_value(name)}.")
        for name in signature.required:
            yield _Need(("passed", turn, name), (name,), f"Nothing supplies the required argument {name}.")

    def _reference_needs(self, call: Call) -> Iterator[_Need]:
        for path, text in strings(call.arguments):
            references = self.syntax.find(text)
            if not references and is_placeholder(text, path):
                references = [Reference(text[1:-1], (), 0, len(text))]
            for reference in references:
                yield self._read(reference.label, reference.keys, path)

    def _read(self, label: str, keys: Path, path: Path) -> _Need:
        """Need a key of what the label names at this point, and have that source provide it if it can."""
        producer = self._producers.get(label)
        item = ("value", label, producer, keys)
        lack = f"reads a key that {label} does not have"
        if producer is not None:
            if self.turns[producer].shape.types_at(keys) is not None:
                self.turns[producer].gives.append(item)
        elif label in self.asked or (
            label in self.memory and ValueShape(self.memory[label]).types_at(keys) is not None
        ):
            self.known.add(item)
        elif label not in self.memory:
            lack = "names no earlier step, memory entry or open question"
        return _Need(item, path, f"{show_reference(label, keys)[:200]} in {show_path(path)} {lack}.")
