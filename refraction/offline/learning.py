"""Learns aliases and mappings from logs, and writes them as a hints file.

Against an alias speak a refused confirm, and a ground truth or a next try in which the name meant something else.
Against a mapping speaks a sound call that takes the parameter from elsewhere, or from the user's own words.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from refraction.errors import UnresolvedError
from refraction.history.calls import Returned
from refraction.history.origins import Place
from refraction.model.edits import Edit
from refraction.model.hints import FORMAT_VERSION, Hint, Hints, MappingHint, ParameterAlias, ToolAlias
from refraction.model.memory import look_up
from refraction.model.names import MAX_NAME
from refraction.model.references import show_keys
from refraction.model.values import Json, Path
from refraction.offline.graph import calls_in_context
from refraction.offline.jobs import OTHER, CountKey, LogJob, Tally, count_unchecked
from refraction.offline.logs.rows import LogRow
from refraction.offline.metrics import link_calls, whole_reference_in
from refraction.offline.observations import observe
from refraction.offline.replay import CallEvidence, Replay, call_evidence, intended_calls
from refraction.offline.replayer import Replayer
from refraction.runtime.audit import HIDDEN

# A hint lets a repair run unasked, so the evidence must be this many times that against it.
_ALIAS_ODDS = 9
_MAPPING_ODDS = 4
_MIN_DISTINCTIVE = 4
"""Shorter numbers and words are often equal by chance."""

_Evidence = Iterator[tuple[str, CountKey]]


@dataclass(frozen=True)
class Learning(LogJob):
    """Counts the evidence. A trace counts once for each thing that it shows, however often it shows it."""

    replayer: Replayer

    def identity(self) -> Json:
        return self.replayer.identity()

    def add(self, row: LogRow, tally: Tally) -> None:
        if (replay := self.replayer(row)) is None:
            return
        judged = list(call_evidence(replay))
        evidence = dict.fromkeys((*_aliases(replay, judged), *_meanings(replay, judged), *_mappings(replay, judged)))
        observe(replay, tally)
        count_unchecked(replay.trace, tally)
        tally.count("rows", "traces")
        for table, key in evidence:
            if all(0 < len(name) <= MAX_NAME and name.isprintable() and name != HIDDEN for name in key):
                tally.count(table, *key)


def _aliases(replay: Replay, judged: list[CallEvidence]) -> _Evidence:
    """Yield the renames that the log confirms, and those that a person refused."""
    for judged_call in judged:
        renames = [edit for edit in judged_call.edits if edit.kind in ("rename_tool", "rename_argument")]
        # A parameter's alias is for one tool, so the tool must be certain too.
        if all(judged_call.trusts(edit) for edit in renames if edit.kind == "rename_tool"):
            trusted = (edit for edit in renames if judged_call.trusts(edit))
            yield from (("aliases", key) for edit in trusted for key in _alias(judged_call.call.name, edit))
        if not renames and judged_call.call.name not in replay.catalog:
            # No guess was worth offering, but the log may show the same arguments given to the right tool.
            right = {
                step.name
                for step in intended_calls(replay, judged_call) or ()
                if step.arguments == judged_call.call.arguments
            }
            yield from (("aliases", (judged_call.call.name, name)) for name in right if name in replay.catalog)
    for turn in replay.turns:
        yield from (("refused", key) for tool, edit in turn.refused for key in _alias(tool, edit))


def _meanings(replay: Replay, judged: list[CallEvidence]) -> _Evidence:
    """Yield each wrong name whose meaning the log narrows down, and all that it may mean there.

    The repair gives a name the same meaning each time, so only this shows a name that means several things.
    """
    for judged_call in judged:
        call, parsed = judged_call.call, judged_call.turn.result.parsed
        if call.status == "valid" or call.step >= len(parsed) or (right := intended_calls(replay, judged_call)) is None:
            continue
        written = parsed[call.step]
        if written.name not in replay.catalog:
            yield "narrowed", (written.name,)
            yield from (("possible", (written.name, step.name)) for step in right)
        passed = [name for step in right if step.name == call.name for name in step.arguments]
        if passed and (tool := replay.catalog.get(call.name)):
            for unknown in (name for name in written.arguments if name not in tool.input.properties):
                yield "narrowed", (call.name, unknown)
                yield from (("possible", (call.name, unknown, name)) for name in passed)


def _alias(tool: str, edit: Edit) -> Iterator[CountKey]:
    """Yield a rename as `(alias, tool)`, or as `(tool, alias, parameter)`."""
    if edit.kind == "rename_tool":
        yield str(edit.before), str(edit.after)
    elif edit.kind == "rename_argument" and len(edit.path) == 1:
        yield tool, str(edit.before), str(edit.after)


def _mappings(replay: Replay, judged: list[CallEvidence]) -> _Evidence:
    """Yield for each argument the result that fed it, whether the user stated it, and the results that did not."""
    sound = [one.is_sound and one.call.name in replay.catalog for one in judged]
    asks = [question.id for turn in replay.turns for question in turn.result.questions if question.kind == "ask"]
    linked = link_calls(replay.labelled, [*replay.trace.memory, *asks])
    givers: dict[Returned | int, str] = {}  # the tool of each sound call so far, by its result and by its place
    readable: dict[str, None] = {}
    for place, (call, context) in enumerate(calls_in_context(replay)):
        if not sound[place]:
            continue
        for parameter, value in linked[place].arguments.items():
            from_tool, origins = None, context.tracer.places(value) if type(value) in (str, int, float) else []
            if reference := whole_reference_in(value):
                sources: Iterable[tuple[Returned | int | str, Path]] = [(reference.source, reference.keys)]
            elif any(one.kind == "user" for one in origins):
                yield "stated", (call.name, parameter)
                sources = ()
            else:
                sources = _copied_from(value, origins)
            for source, keys in sources:
                if keys and not isinstance(source, str) and (from_tool := givers.get(source)):
                    yield "mappings", (from_tool, call.name, parameter, show_keys(keys))
                    break
            yield from (("unmapped", (tool, call.name, parameter)) for tool in readable if tool != from_tool)
        givers[place] = call.name
        if result := judged[place].turn.returned.get(call.step):
            givers[result] = call.name
        if call.label or result:
            readable[call.name] = None


def _copied_from(value: Json, origins: list[Place]) -> Iterator[tuple[Returned, Path]]:
    """The results and keys from which a mapping would have read exactly this value, newest and shallowest first.

    An item of a longer list is the model's choice, which no mapping can make for it.
    """
    if len(str(value)) < _MIN_DISTINCTIVE:
        return
    order = {origin.source: number for number, origin in enumerate(origins)}
    for origin in sorted(origins, key=lambda one: (-order[one.source], len(one.origin.key))):
        if origin.kind == "field" and not origin.is_echo and (result := origin.source.result):
            keys = tuple(key for key in origin.origin.key if isinstance(key, str))
            with suppress(UnresolvedError):
                if look_up(result.value, keys) == value:
                    yield result, keys


def hints(tally: Tally, min_support: int = 2) -> Hints:
    """Choose the hints that enough traces support, and few speak against."""
    tools, parameters = [], []
    for key, support, against in _with_rivals(tally.counts["aliases"]):
        against = max(against, tally.total("narrowed", *key[:-1]) - tally.total("possible", *key))
        against += tally.total("refused", *key)
        if support >= max(min_support, _ALIAS_ODDS * against):
            if len(key) == 2:
                tools.append(ToolAlias(alias=key[0], tool=key[1], support=support, against=against))
            else:
                parameters.append(
                    ParameterAlias(tool=key[0], alias=key[1], parameter=key[2], support=support, against=against)
                )
    mappings = []
    for (from_tool, to_tool, parameter, path), support, against in _with_rivals(tally.counts["mappings"]):
        # What users often state themselves should be asked for when it is missing.
        against += max(
            tally.total("unmapped", from_tool, to_tool, parameter), tally.total("stated", to_tool, parameter)
        )
        if support >= max(min_support, _MAPPING_ODDS * against):
            mappings.append(
                MappingHint(
                    from_tool=from_tool,
                    key=path,
                    to_tool=to_tool,
                    parameter=parameter,
                    support=support,
                    against=against,
                )
            )
    return Hints(tool_aliases=tuple(tools), parameter_aliases=tuple(parameters), mappings=tuple(mappings))


def _with_rivals(counts: Counter[CountKey]) -> Iterator[tuple[CountKey, int, int]]:
    """Each key, best first, with its count and that of its rivals: the keys that differ only in their last part."""
    totals: Counter[CountKey] = Counter()
    for key, count in counts.items():
        totals[key[:-1]] += count
    for key, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if OTHER not in key:
            yield key, count, totals[key[:-1]] - count


def hints_text(hints: Hints, *, as_yaml: bool = False) -> str:
    """Write the hints one to a line, so that a person can strike one out, and a diff shows which changed."""
    groups = {name: list(_lines(group)) for name, group in hints if name != "format_version"}
    if as_yaml:
        blocks = (f"{name}:" + ("".join(f"\n  - {line}" for line in lines) or " []") for name, lines in groups.items())
        return "\n".join([f"format_version: {FORMAT_VERSION}", *blocks, ""])
    blocks = (
        f'  "{name}": [' + ",".join(f"\n    {line}" for line in lines) + ("\n  ]" if lines else "]")
        for name, lines in groups.items()
    )
    return ",\n".join([f'{{\n  "format_version": {FORMAT_VERSION}', *blocks]) + "\n}\n"


def _lines(hints: tuple[Hint, ...]) -> Iterator[str]:
    for hint in hints:
        counts = hint.model_dump(include=set(Hint.model_fields))
        fields = hint.model_dump(exclude=set(counts)) | counts
        readable = json.dumps(fields, ensure_ascii=False)
        yield readable if readable.isprintable() else json.dumps(fields)  # an alias is a model's own text
