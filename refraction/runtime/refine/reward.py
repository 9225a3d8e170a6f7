"""What a candidate is worth."""

import math
from collections import Counter
from typing import Any

from refraction.api.result import Result
from refraction.model.calls import RESULT_STEP
from refraction.runtime.refine.callbacks import MisuseError

_BLOCKED_CEILING = 0.5
_CONFIRM_CREDIT = 0.8
_ASK_CREDIT = 0.6


def has_calls(result: Result) -> bool:
    return any(call.name != RESULT_STEP for call in result.calls)


def default_reward(result: Result, *, require_call: bool = True) -> float:
    """1 if every call may run. Otherwise under a half, however many good calls stand beside the bad one."""
    if not has_calls(result):
        return float(result.runnable and not require_call)
    if result.runnable:
        return 1.0
    asks = Counter(question.step for question in result.questions if question.kind == "ask")
    credit = 0.0
    for call in result.calls:
        if call.status == "needs_input":
            credit += _ASK_CREDIT / asks[call.step] if asks[call.step] else _CONFIRM_CREDIT
        elif call.runnable:
            credit += 1
    return round(_BLOCKED_CEILING * credit / len(result.calls), 6)


def read_reward(value: Any) -> tuple[float, str]:
    """The score and the remark in a number, a pair, or an object with `score` and `feedback`."""
    if isinstance(value, tuple) and len(value) == 2:
        score, remark = value
    else:
        score, remark = getattr(value, "score", value), getattr(value, "feedback", None)
    if isinstance(score, str) or not hasattr(score, "__float__") or not isinstance(remark, str | None):
        raise MisuseError(f"reward_fn must return a number or (number, advice), but returned {value!r:.80}")
    if math.isnan(score):
        raise ValueError("reward_fn returned NaN")
    return float(score), remark or ""
