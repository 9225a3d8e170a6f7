"""The counts of tokens that a reply reports."""

from collections.abc import Iterable, Sequence

from refraction.model.values import Json


def reported(standing: Json, usages: Sequence[Json]) -> Json:
    """The usage of the attempt that stands, with the sums of all attempts beside it.

    Agents take a reply's input tokens for the size of their context, and would compact it early after a sum.
    """
    return standing | {"refraction_total": _summed(usages)} if isinstance(standing, dict) and usages[1:] else standing


def _summed(usages: Iterable[Json]) -> Json:
    """Counts add up at any depth, and lists join. Of anything else the last holds."""
    given = [usage for usage in usages if usage is not None]
    if given and all(isinstance(usage, dict) for usage in given):
        keys = dict.fromkeys(key for usage in given for key in usage)
        return {key: _summed(usage.get(key) for usage in given) for key in keys}
    if given and all(type(usage) in (int, float) for usage in given):
        return sum(given)
    if given and all(isinstance(usage, list) for usage in given):
        return [item for usage in given for item in usage]
    return given[-1] if given else None
