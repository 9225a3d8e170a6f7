"""Whether objects that name tools are a plan, or an answer that tells the user about actions.

Steps that read or wait for each other are a plan. Any others are weighed by their structure, in any language: the less
they are written like calls, the fewer signs of an answer it takes.
"""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto

from refraction.messages.parts import ARGUMENT_KEYS
from refraction.model.lexicon import REMARKS, STEP_WORDS
from refraction.model.names import stems
from refraction.model.values import Json, get_at, strings
from refraction.parser.drafts import Reading
from refraction.parser.lookup import is_parameter
from refraction.parser.plans.graph import CONTROL
from refraction.parser.plans.marks import holds_ours
from refraction.parser.plans.nodes import PASSING, StepReader, has_word
from refraction.parser.plans.sightings import Sightings
from refraction.parser.plans.targets import Steps
from refraction.parser.structured.objects import ENVELOPE_KEYS

ASIDE = CONTROL | {"example", "history", "log", "trace", "previous", "past", "alternative", "option", "rejected"}
ASIDE |= {"completed", "done", "executed", "error", "rollback", "undo", "sample", "result"}
"""Steps under a key with such a word are not simply to be run."""
PLAN_WORDS = STEP_WORDS | {"plan", "sequence", "workflow"}
_PLANS_OWN = PLAN_WORDS | REMARKS | {"name"}


class Standing(Enum):
    PLAN = auto()
    DOUBTFUL = auto()
    ANSWER = auto()


class _Form(IntEnum):
    """How a step is written. Its value is how many signs make an answer of such steps. One fewer raises a doubt."""

    DESCRIPTION = 1
    """It says things that its tool does not take."""
    FIELDS = 2
    """It has its tool's parameters, but as any record could."""
    CALL = 3
    """It sets its arguments apart, as a call does."""


def standing_of(readers: Sequence[StepReader], keys: set[str], rest: Json, reading: Reading) -> Standing:
    """`keys` are those that the steps stand under, and `rest` is all that the value says besides them."""
    weight = 1 if any(reader.tool for reader in readers) else 2  # with no tool to go by, the key says more
    signs = _has_prose(rest) + weight * any(map(_qualifies, keys)) + all(reader.has_outcome for reader in readers)
    if not (signs or reading.is_in_message):
        return Standing.PLAN
    lacking = max(_form_of(reader, reading) for reader in readers) - signs - reading.is_in_message
    if lacking > bool(signs) or _are_wired(readers):
        return Standing.PLAN
    if lacking <= 0:
        return Standing.ANSWER
    only_read = all(reader.tool and reader.tool.effects == "read_only" for reader in readers)
    return Standing.PLAN if only_read else Standing.DOUBTFUL


def _has_prose(rest: Json) -> bool:
    """Whether it has something to say, besides a planner's thoughts and its outline of the steps."""
    return any(_is_prose(text) and not any(map(_is_plans_own, path)) for path, text in strings(rest))


def _is_prose(text: str) -> bool:
    """Many scripts have no spaces between their words."""
    return " " in text.strip() or not text.isascii()


def _is_plans_own(key: str | int) -> bool:
    return isinstance(key, str) and _PLANS_OWN.issuperset(stems(key))


def _qualifies(key: str) -> bool:
    """Whether it says something about the steps, as `actions_taken` does, and does not only name them."""
    words = stems(key)
    is_phrase = len(words) > 1 and not PLAN_WORDS.issuperset(words) and words[-1] not in ("plan", "call")
    return (is_phrase and not words[-1].isdecimal()) or has_word((key,), ASIDE)


def _form_of(reader: StepReader, reading: Reading) -> _Form:
    tool, node, given = reader.tool, reader.entry.node, reader.draft.arguments
    if node is None or node.style in ("keyed", "call") or (node.arguments and node.arguments[-1] in ARGUMENT_KEYS):
        return _Form.CALL
    if not reader.has_values:
        is_told = any(_is_prose(text) for _, text in strings(reader.node) if text != reader.draft.name)
        says_more = any(path[-1] not in REMARKS | ENVELOPE_KEYS for path in reader.rest) or reader.has_outcome
        return _Form.DESCRIPTION if says_more or (is_told and (not tool or tool.input.required)) else _Form.FIELDS
    if tool is None:
        is_passed = bool(node.arguments) and has_word(node.arguments, PASSING | {"parameter", "param"})
        fits = is_passed or reading.lookup.takes(given)
        return _Form.DESCRIPTION if not fits else _Form.CALL if node.arguments else _Form.FIELDS
    held = get_at(reader.node, node.arguments) if node.arguments else None
    are_names = isinstance(held, list) and any(isinstance(item, str) and is_parameter(item, tool) for item in held)
    if are_names or reader.has_outcome or not all(is_parameter(key, tool) for key in given):
        return _Form.DESCRIPTION
    is_whole = len(given) + len(reader.entry.unnamed) >= len(tool.input.required)
    if not is_whole and reader.rest:
        return _Form.DESCRIPTION
    return _Form.CALL if node.arguments and is_whole else _Form.FIELDS


def _are_wired(readers: Sequence[StepReader]) -> bool:
    entries = [reader.entry for reader in readers]
    if not any(reader.has_values for reader in readers):
        return False
    values: list[dict[str | int, Json]] = [
        dict([*enumerate(reader.entry.unnamed), *reader.draft.arguments.items()]) for reader in readers
    ]
    if any(entry.waits_for for entry in entries) or any(holds_ours(text) for _, text in strings(values)):
        return True
    return bool(Sightings(Steps(entries, [reader.tool for reader in readers]), values, is_closed=False).references())
