"""Scores a candidate, and writes the advice for the next attempt."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal, SupportsFloat, TypeAlias, get_args

from refraction.api.functions import refract
from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.errors import OptionError
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.edits import describe_edit
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.questions import is_placeholder
from refraction.model.values import Path, printable, show_path, show_value, strings
from refraction.runtime.driver import SYNC, Driver, run_sync
from refraction.runtime.refine.attempts import MisuseError, invoke, private, wanted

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


# Advice. Unless a critic writes it, it holds no value from the memory.


Detail: TypeAlias = Literal["issues", "suggestions", "corrected"]

_MAX_LINES = 20
_MAX_LINE = 500
_MAX_NAMES = 20


def offer_feedback(
    inputs: Mapping[str, Any],
    outputs: Any,
    reward: float,
    threshold: float | None,
    *,
    catalog: Any = None,
    memory: Memory | None = None,
    policy: Policy = DEFAULT_POLICY,
    require_call: bool = True,
    detail: Detail = "corrected",
    critic: Callable[..., Any] | None = None,
) -> str:
    """Advice for the next attempt, or "" if these outputs are sound and reach the threshold.

    Args:
        inputs: What the module was asked.
        outputs: A `Result`, or what the module returned. With a catalog it is refracted.
        detail: The `issues` alone, with `suggestions`, or with the `corrected` call too.
        critic: `critic(inputs, outputs, reward, threshold)` writes the advice instead.
    """
    if detail not in get_args(Detail):
        raise OptionError(f"there is no detail {detail!r}; the levels are {', '.join(get_args(Detail))}")
    if not isinstance(reward, SupportsFloat) or not isinstance(threshold, SupportsFloat | None):
        raise OptionError(f"reward and threshold must be numbers, not {reward!r:.40} and {threshold!r:.40}")
    result = outputs if isinstance(outputs, Result) else None
    if catalog is not None:
        catalog = cached_catalog(catalog)
        result = result or refract(outputs, catalog, memory=memory, policy=policy)
    advice = advise(result, reward, threshold, detail=detail, catalog=catalog, policy=policy, require_call=require_call)
    if not (critic and advice):
        return advice
    return run_sync(critique(SYNC, critic, inputs, outputs, reward, threshold, result, advice))


def advise(
    result: Result | None,
    reward: float,
    threshold: float | None,
    *,
    detail: Detail,
    catalog: Catalog | None,
    policy: Policy,
    require_call: bool,
    remark: str = "",
    rewrite: bool = True,
) -> str:
    """The default advice. With `rewrite` it ends by asking for a whole new reply."""
    lines = _faults(result, detail, catalog, policy, require_call=require_call) if result else []
    closing = "Nothing has run yet. Send the whole reply again, corrected."
    if not lines:
        if threshold is not None and reward >= threshold:
            return ""
        aim = "" if threshold is None else f", and it must reach {threshold:g}"
        lines, closing = [f"The reply scored {reward:g}{aim}."], "Write a better one."
    return "\n".join(filter(None, (*lines, remark, closing if rewrite else "")))


def faults_in_brief(result: Result | None, remark: str) -> list[str]:
    """One line for each thing that held a candidate back."""
    blocked = {None, *(call.step for call in result.calls if not call.runnable)} if result else set()
    issues = (issue for issue in result.issues if issue.severity == "error") if result else ()
    return [*_bounded(issue.message for issue in issues if issue.step in blocked), *filter(None, [remark])]


async def critique(
    driver: Driver,
    critic: Callable[..., Any],
    inputs: Mapping[str, Any],
    output: Any,
    reward: float,
    threshold: float | None,
    result: Result | None,
    advice: str,
) -> str:
    """What the critic says. If it says nothing, the default advice stands."""
    extras = wanted(critic, {"result": result, "advice": advice}, after=4)
    said = await invoke(driver, "critic", critic, private(inputs), private(output), reward, threshold, **extras)
    if not isinstance(said, str | None):
        raise MisuseError(f"the critic must return text, but returned a value of type {type(said).__name__}")
    return said or advice


def _faults(
    result: Result, detail: Detail, catalog: Catalog | None, policy: Policy, *, require_call: bool
) -> list[str]:
    """What keeps these calls from running."""
    if result.runnable and (has_calls(result) or not require_call):
        return []
    if result.runnable:
        lines = ["The reply holds no tool call, and one is required."]
    elif detail == "corrected":
        lines = [*result.feedback().splitlines(), *_bounded(_candidates(result))]
    else:
        lines = _bounded(_issues(result))
        if detail == "suggestions":
            lines += _bounded(_changes(result)) + _bounded(_candidates(result))
    if detail != "issues" and any(issue.code.startswith("truncated") for issue in result.issues):
        lines.append("Keep it short: send only the calls that the request needs.")
    elif detail != "issues" and catalog is not None and _lacks_a_tool(result, catalog):
        lines += _tool_names(catalog, policy)
    return lines or ["The calls cannot run as they are written."]


def _issues(result: Result) -> Iterator[str]:
    errors = [issue for issue in result.issues if issue.severity == "error"]
    for issue in errors:
        yield f"{_place(issue.step)}{issue.message}"
    # A doubtful reading has a question and no issue, and so has a bad argument of a misnamed tool.
    covered = {(issue.step, issue.path) for issue in errors}
    for question in result.questions:
        if question.kind == "ask" and (question.step, question.path) not in covered:
            yield f"{_place(question.step)}{show_path(question.path)} has no usable value."
        elif question.edit is not None and (edit := result.edits[question.edit]).kind == "parse":
            yield f"{_place(edit.step)}It is not clearly written: {edit.reason}."


def _changes(result: Result) -> Iterator[str]:
    for edit in result.edits:
        if edit.kind == "move_call":
            yield f"{_place(edit.step)}Move it to position {edit.after + 1}."
        elif edit.kind == "set_label":
            yield f"{_place(edit.step)}Label it {edit.after}."
        elif edit.kind != "parse" and not any(
            (ask.kind, ask.step, ask.path) == ("ask", edit.step, edit.path) for ask in result.questions
        ):
            yield f"{_place(edit.step)}{describe_edit(edit)}."
    for ask in result.questions:
        if ask.kind == "ask":
            yield f"{_place(ask.step)}Give a value for {show_path(ask.path)}. If you do not know it, ask the user."


def _candidates(result: Result) -> Iterator[str]:
    for ask in result.questions:
        if ask.suggestions:
            values = ", ".join(map(show_value, ask.suggestions))
            yield f"{_place(ask.step)}{show_path(ask.path)} could be: {values}."


def _lacks_a_tool(result: Result, catalog: Catalog) -> bool:
    unknown = {issue.step for issue in result.issues if issue.code == "unknown-tool"}
    return not has_calls(result) or any(call.step in unknown and call.name not in catalog for call in result.calls)


def _tool_names(catalog: Catalog, policy: Policy) -> list[str]:
    names = [tool.name for tool in catalog if not policy.for_tool(tool.name).withheld]
    # The first few of a long list would only mislead.
    return [f"The tools are: {', '.join(names)}."] if 0 < len(names) <= _MAX_NAMES else []


def _place(step: int | None) -> str:
    return "" if step is None else f"Call {step + 1}: "


def _bounded(lines: Iterator[str]) -> list[str]:
    kept = [printable(line) for _, line in zip(range(_MAX_LINES + 1), lines, strict=False)]
    shortened = [line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}..." for line in kept[:_MAX_LINES]]
    return [*shortened, "There are more."] if len(kept) > _MAX_LINES else shortened


# A model that is told to fill in "$city$" may send back "$your_city$", which is a valid string and no city.


_PLACEHOLDER = re.compile(r"\$([^\W\d]\w+)\$|<[^\W\d][\w ]+>")


def asked_in(result: Result) -> set[tuple[str, Path]]:
    """The tool and the argument of each ask."""
    tools: dict[int | None, str] = {call.step: call.name for call in result.calls}
    return {(tools[ask.step], ask.path) for ask in result.questions if ask.kind == "ask" and ask.step in tools}


def unfilled_placeholders(asked: Collection[tuple[str, Path]], sources: Collection[str], step: Step) -> Iterator[str]:
    """A check on the arguments that were asked for. `sources` are the names that make `$name$` a reference."""
    for path, text in strings(step.arguments):
        match = _PLACEHOLDER.fullmatch(text) if (step.name, path) in asked else None
        # The checker knows an ask's own placeholder, and asks again.
        if match and match[1] not in sources and not is_placeholder(text, path):
            yield f"{printable(show_path(path))} holds a placeholder, where its value is needed."
