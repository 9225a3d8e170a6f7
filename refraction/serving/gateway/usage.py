"""The counts of tokens that a reply reports."""

from collections.abc import Iterable

from refraction.model.values import Json


def summed(usages: Iterable[Json]) -> Json:
    """Counts add up at any depth, and lists join. Of anything else the last holds."""
    given = [usage for usage in usages if usage is not None]
    if given and all(isinstance(usage, dict) for usage in given):
        keys = dict.fromkeys(key for usage in given for key in usage)
        return {key: summed(usage.get(key) for usage in given) for key in keys}
    if given and all(type(usage) in (int, float) for usage in given):
        return sum(given)
    if given and all(isinstance(usage, list) for usage in given):
        return [item for usage in given for item in usage]
    return given[-1] if given else None
