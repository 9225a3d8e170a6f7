"""Refraction as the reward of `dspy.Refine`, and a DSPy program as the module of ours."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from refraction.api.functions import refract
from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.errors import OptionError
from refraction.integrations import needs_extra
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.runtime.refine.advice import default_reward
from refraction.runtime.refine.attempts import MisuseError, Turn, mark_final

with needs_extra("dspy"):
    import dspy  # type: ignore[import-untyped]

__all__ = ["as_module", "refract_prediction", "reward_function"]

_USUAL_FIELDS = ("tool_calls", "calls")


def reward_function(
    catalog: Any = None,
    *,
    field: str | None = None,
    memory: Memory | None = None,
    policy: Policy = DEFAULT_POLICY,
    require_call: bool = True,
    repaired: float = 1.0,
) -> Callable[[Mapping[str, Any], Any], float]:
    """A `reward_fn` for `dspy.Refine` and `dspy.BestOfN`.

    They return the prediction as the model wrote it, so take the calls to run from `refract_prediction`.

    Args:
        catalog: By default the `dspy.Tool`s among the program's inputs.
        field: The output field that holds the calls, if it is not the one `ToolCalls` field or the only field.
        repaired: The reward for calls that run only after a repair. Below the threshold, DSPy asks for flawless ones.
    """
    if not 0 <= repaired <= 1:
        raise OptionError(f"repaired must be a reward from 0 to 1, not {repaired!r}")
    tools = None if catalog is None else _catalog(catalog)

    def reward(inputs: Mapping[str, Any], prediction: Any) -> float:
        """1 if every tool call names a real tool and has valid arguments, under 0.5 if one does not."""
        offered = _tools_among(inputs) if tools is None else tools
        result = refract_prediction(prediction, offered, field=field, memory=memory, policy=policy)
        score = default_reward(result, require_call=require_call)
        return score * repaired if result.status == "repaired" else score

    return reward


def refract_prediction(
    prediction: Any,
    catalog: Any,
    *,
    field: str | None = None,
    memory: Memory | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Result:
    """`refract` for the calls in a prediction. The catalog may be a list of `dspy.Tool`s."""
    return refract(_calls(prediction, field), _catalog(catalog), memory=memory, policy=policy)


def as_module(program: Any, *, field: str | None = None) -> Callable[..., Any]:
    """A DSPy program as a module for Refraction's `Refine`, whose advice costs no model call.

    With a catalog the module returns the field that holds the calls, and otherwise the whole prediction.
    """
    if not isinstance(program, dspy.Module):
        raise OptionError(f"as_module takes a dspy.Module, not {type(program).__name__}")

    def module(*, turn: Turn, **inputs: Any) -> Any:
        copy = program.deepcopy()
        for _, predictor in copy.named_predictors():
            if (lm := predictor.lm or dspy.settings.lm) is None:
                raise MisuseError("DSPy has no model: call dspy.configure(lm=...)")
            rollout = (lm.kwargs.get("rollout_id") or 0) + turn.number - 1  # a new one bypasses DSPy's cache
            predictor.lm = lm.copy(temperature=turn.temperature, **({"rollout_id": rollout} if turn.number > 1 else {}))
            if turn.feedback:
                advice = f"An earlier reply was:\n{turn.previous}\nAdvice on it:\n{turn.feedback}"
                signature = predictor.signature
                predictor.signature = signature.with_instructions(f"{signature.instructions}\n\n{advice}")
        with dspy.context(trace=[]):
            try:
                prediction = copy(**inputs)
            except (dspy.LMAuthError, dspy.LMBillingError, dspy.LMInvalidRequestError) as error:
                mark_final(error)
                raise
            return prediction if turn.catalog is None and field is None else _calls(prediction, field)

    module.__name__ = type(program).__name__
    return module


def _calls(prediction: Any, field: str | None) -> Any:
    if not isinstance(prediction, dspy.Example):
        return prediction
    calls = prediction[_field(prediction, field)]
    if _was_cut_off(calls):
        # DSPy closes cut-off JSON before anyone sees it, so the stop reason has to travel with the calls.
        return {"role": "assistant", "content": str(calls), "finish_reason": "length"}
    return calls


def _field(prediction: Any, field: str | None) -> str:
    names: list[str] = prediction.keys()
    typed = [name for name in names if isinstance(prediction[name], dspy.ToolCalls)]
    usual = [name for name in names if name in _USUAL_FIELDS]
    found = typed or usual or [name for name in names if name != "reasoning"]
    if field is not None:
        found = [name for name in names if name == field]
    if len(found) != 1:
        raise MisuseError(f"set field= to the output that holds the calls; the prediction has: {', '.join(names)}")
    return found[0]


def _was_cut_off(calls: Any) -> bool:
    """Known only if the last predictor that ran wrote these calls, and its model keeps a history."""
    for predictor, _, outputs in (dspy.settings.trace or [])[-1:]:
        history = getattr(predictor.lm or dspy.settings.lm, "history", None)
        if history and any(value is calls for value in outputs.values()):
            return getattr(history[-1].get("response"), "finish_reason", None) == "length"
    return False


def _tools_among(inputs: Mapping[str, Any]) -> list[Any]:
    values = (item for value in inputs.values() for item in (value if isinstance(value, list | tuple) else [value]))
    if tools := [value for value in values if isinstance(value, dspy.Tool)]:
        return tools
    raise OptionError("no input holds a dspy.Tool: give reward_function a catalog")


def _catalog(source: Any) -> Catalog:
    if isinstance(source, dspy.Tool):
        source = [source]
    if isinstance(source, list | tuple):
        source = [_spec(entry) if isinstance(entry, dspy.Tool) else entry for entry in source]
    return cached_catalog(source)


def _spec(tool: Any) -> Any:
    """DSPy declares `**options` as one required argument, though it passes such a function any name."""
    declared = tool.as_function_tool()
    if not tool.has_kwargs:
        return declared
    rest = [name for name, one in inspect.signature(tool.func).parameters.items() if one.kind is one.VAR_KEYWORD]
    required = [name for name in declared.parameters["required"] if name not in rest]
    parameters = declared.parameters | {"required": required, "additionalProperties": True}
    return {"name": declared.name, "description": declared.description, "parameters": parameters}
