"""IBM's Refraction, called through its public functions.

Its own `timeout` inflates its time, so it is stopped from outside. Start-up is not timed.
"""

from collections.abc import Callable
from typing import Any

from altk.pre_tool.refraction.src import refract
from altk.pre_tool.refraction.src.mappings.utils import cache_maps, merge_maps
from nestful import API, Catalog, SequencingData
from serving import serve

Calls = list[dict[str, Any]]


def start(specs: list[dict[str, Any]], gold: list[Calls]) -> Callable[..., dict[str, Any]]:
    catalog = Catalog(apis=[API.model_validate(spec) for spec in specs])
    mappings = merge_maps(cache_maps([SequencingData(output=calls) for calls in gold]))

    def repair(calls: Calls, memory: dict[str, Any], use_given_operators_only: bool) -> dict[str, Any]:
        result = refract(
            SequencingData(output=calls),
            catalog,
            memory_objects=memory,
            mappings=mappings,
            use_given_operators_only=use_given_operators_only,
            max_try=5,
        )
        try:
            corrected = result.corrected_function_call(memory, catalog)
        except Exception as error:  # it prints its plan and parses the text, which some values break
            return {"error": repr(error)}
        if corrected is None:
            return {"error": result.error or "no plan"}
        return {
            "passed": bool(result.report.determination),
            "calls": [step.model_dump(include={"name", "arguments", "label"}) for step in corrected.objectified.output],
            "asks": [action.inputs[0] for action in corrected.backing_steps],
        }

    return repair


if __name__ == "__main__":
    serve(start)
