"""How sure it is that one pointer is a reference, by its own marks and by what it points at."""

from enum import IntEnum

from refraction.catalog.media import split_file
from refraction.model.names import fold
from refraction.model.references import split_label
from refraction.parser.plans.pointers import POINTING, Pointer
from refraction.parser.plans.shapes import Shape, marked_number
from refraction.parser.plans.targets import Steps

_EVERYDAY = frozenset("([-+*./'\"\u201c\u2018")


class Sureness(IntEnum):
    TEXT = 0
    POSSIBLE = 1
    """It is text, unless the plan shows that it writes its references so."""
    PLAUSIBLE = 2
    """It stands in a text, and nothing around it says that it is a price."""
    PROBABLE = 3
    SURE = 4


def of_name(pointer: Pointer, steps: Steps, reader: int, *, is_whole: bool) -> Sureness:
    """`reader` is the place of the step whose argument it is."""
    step, name = steps.named(pointer.name, reader).step, pointer.name
    is_numbered, is_quoted = split_label(name)[1] is not None, pointer.head.endswith(("'", '"'))
    is_declared = is_whole and step < reader and steps.declares(step, pointer.keys or ())
    if is_declared and name in steps.written and _follows_operator(pointer):
        return Sureness.SURE
    if not POINTING.issuperset(pointer.lead) and not (pointer.is_strong and (is_numbered or is_quoted)):
        return Sureness.TEXT
    has_keys = steps.has_keys(step, pointer.keys or ())
    if fold(name) in steps.by_tool and is_whole and pointer.is_strong and pointer.keys and step < reader:
        return Sureness.SURE  # `{{find_town.id}}`, whether or not the tool declares its result
    if fold(name) in steps.by_tool and not (has_keys or steps.is_foreign):
        return Sureness.TEXT
    if fold(name) in steps.by_tool and has_keys and is_whole and (pointer.is_marked or is_declared):
        return Sureness.SURE
    if pointer.is_strong:  # `{{who}}`, `${who}`
        is_template = bool(pointer.keys) and "{{" in pointer.head
        if is_numbered or has_keys or steps.is_foreign or pointer.lead or is_template:
            return Sureness.SURE
        return Sureness.POSSIBLE if name.isupper() else Sureness.PROBABLE
    is_spelt = name in steps.written or (is_numbered and pointer.head in ("#", "$"))  # `#E1` for `#e1`
    if not is_spelt or pointer.keys is None or (not has_keys and _is_file_or_word(pointer)):
        return Sureness.TEXT
    if pointer.is_marked:  # `@who`, `#E1`
        is_named = is_numbered or has_keys or pointer.lead or name in steps.outputs
        return Sureness.SURE if is_named or (is_whole and steps.is_foreign) else Sureness.POSSIBLE
    if step >= reader or " " in pointer.head:
        return Sureness.TEXT
    if has_keys or name in steps.outputs or (is_numbered and steps.is_foreign):
        return Sureness.SURE
    return Sureness.PROBABLE if name in steps.entries[step].outputs else Sureness.TEXT


def _follows_operator(pointer: Pointer) -> bool:
    """`FROM(who.id)`, `!GetAtt who.id`, unlike a path, an address or a sentence."""
    head = pointer.head
    is_operator = head.rstrip("'\"").endswith(("(", "[", "://")) or (pointer.is_marked and head[:1] not in _EVERYDAY)
    return is_operator and " " not in head.strip() and not head.startswith(("http", "~"))


def _is_file_or_word(pointer: Pointer) -> bool:
    """`who.png`, `who_else` and `who/what` only begin with a step's name."""
    goes_on = pointer.text.startswith(("_", "/", ":"), pointer.end) and not pointer.is_marked
    return goes_on or split_file(pointer.text) is not None


def of_previous(pointer: Pointer, steps: Steps, reader: int, *, is_whole: bool) -> Sureness:
    """`{{previous.id}}`, `$PREV`, `previous_step.id`"""
    has_key = steps.is_foreign and steps.declares(reader - 1, pointer.keys or ())
    is_marked = pointer.is_strong or (is_whole and (has_key or pointer.head.strip() == "$"))
    return Sureness.SURE if is_marked and POINTING.issuperset(pointer.lead) else Sureness.TEXT


def of_number(pointer: Pointer, steps: Steps, *, is_whole: bool) -> Sureness:
    lead, marks, keys = pointer.lead, pointer.head.strip(), pointer.keys or ()
    if pointer.keys is None and not pointer.is_strong:
        return Sureness.TEXT
    if len(lead) > 3 or "of" in lead or (keys and isinstance(keys[0].key, int) and not lead):
        return Sureness.TEXT  # prose is the checker's, and `$1.50` is a price
    has_output = is_whole and any(fold(str(key.key)) in steps.output_keys for key in keys)
    if pointer.says_step and POINTING.issuperset(lead):
        return Sureness.SURE if has_output else _of_step_number(pointer, steps, is_whole=is_whole)
    is_dollar = is_whole and marks in ("$", "${")
    if not pointer.is_marked or not (steps.is_numbered or steps.is_nameless or steps.is_foreign or is_dollar):
        return Sureness.TEXT
    if has_output and not lead and not pointer.is_strong:  # `$1.singer_id`, unlike `./1.json`
        is_path = marks.endswith("/") and marks[0] in _EVERYDAY
        is_plan = steps.is_foreign or steps.is_numbered or marks == "$"
        return Sureness.TEXT if is_path else Sureness.SURE if is_plan else Sureness.POSSIBLE
    if pointer.is_strong:
        return Sureness.SURE if steps.is_foreign or (steps.is_numbered and not lead) else Sureness.POSSIBLE
    is_counted = steps.is_numbered or (steps.is_foreign and steps.is_nameless)
    if marks == "#E" or (marks == "$" and (is_whole or steps.is_numbered)):
        return Sureness.PROBABLE if is_counted else Sureness.POSSIBLE
    is_odd = is_whole and steps.is_foreign and is_counted and _has_odd_marks(pointer.text)
    return Sureness.PROBABLE if is_odd else Sureness.POSSIBLE


def _of_step_number(pointer: Pointer, steps: Steps, *, is_whole: bool) -> Sureness:
    """A word says that the number is a step's: `<node-0>`, `steps[1]`, `@step1`."""
    if pointer.is_strong or (is_whole and pointer.head.endswith("[")):
        return Sureness.SURE
    is_caption = pointer.lead == ("step",) and steps.is_foreign and steps.is_numbered
    if " " in pointer.text or not (pointer.is_marked or is_caption):
        return Sureness.TEXT
    return Sureness.PROBABLE if is_whole else Sureness.POSSIBLE


def _has_odd_marks(text: str) -> bool:
    """`<res-0>`, `@@1` and `OUT[0]`. Words with spaces, or a number after the marks, may be a blank to fill in."""
    marked = marked_number(text)
    return marked is not None and marked.shape in (Shape.ENCLOSED, Shape.INDEXED) and " " not in text
