"""Clears a value of what the checker suspects in it, or says which parts must be asked for."""

from collections.abc import Iterable

from refraction.catalog import Schema
from refraction.gate.signals import Signal
from refraction.model.issues import Issue
from refraction.model.values import Json, Path, get_at, with_value
from refraction.optimizer.evidence.coercion import Mend
from refraction.optimizer.evidence.likeness import likeness


def cleared(mended: Mend, suspicions: Iterable[Issue], schema: Schema) -> Mend:
    """The paths of the suspicions start with the parameter's name. Keys come last, so that the paths hold."""
    for issue in sorted(suspicions, key=lambda issue: (issue.code == "near-miss-key", -len(issue.path))):
        path = issue.path[1:]
        if issue.severity == "error" and not any(path[: len(hole)] == hole for hole in mended.holes):
            value, signals, reason, holes = _cleared(mended.value, path, issue, schema)
            reason = "; ".join(dict.fromkeys(filter(None, (*mended.reason.split("; "), reason))))
            earlier = (_renamed_hole(hole, path, issue) for hole in mended.holes)
            mended = Mend(value, (*mended.signals, *signals), reason, (*earlier, *holes))
    return mended


def _cleared(value: Json, path: Path, issue: Issue, schema: Schema) -> Mend:
    if issue.code == "near-miss-key":
        key, meant = str(path[-1]), issue.expected
        entries = {meant if name == key else name: item for name, item in get_at(value, path[:-1]).items()}
        alike = likeness(key, meant)
        signals = alike.signals if alike.is_whole else (Signal.DOUBTFUL_SLIP,)
        return Mend(with_value(value, path[:-1], entries), signals, f"the key {key} is spelt {meant}")
    if issue.code == "leaked-markup":
        reason = "a token of the chat template may have been left in the value"
        return Mend(with_value(value, path, issue.expected), (Signal.MAY_BE_MEANT_SO,), reason)
    if issue.code == "wrong-date-format" and issue.expected:
        if ":" in issue.found and ":" not in issue.expected:
            return Mend(with_value(value, path, issue.expected), (Signal.OTHER_VALUE,), "the date loses its time")
        return Mend(with_value(value, path, issue.expected), (Signal.LOSSLESS,), "the date has only this reading")
    if issue.code == "null-as-text" and "null" in schema.at(path).types:
        return Mend(with_value(value, path, None), (Signal.OTHER_VALUE,), "the text may stand for a null")
    return Mend(value, holes=(path,))


def _renamed_hole(hole: Path, path: Path, issue: Issue) -> Path:
    is_within = issue.code == "near-miss-key" and hole[: len(path)] == path
    return (*path[:-1], issue.expected, *hole[len(path) :]) if is_within else hole
