"""CEL's own implementation: its parser, its type checker, and the functions that need no other meaning here."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from refraction.errors import OptionError
from refraction.model.expressions.tree import Node, read_tree
from refraction.model.expressions.values import UnevaluableError, kind, time_in, timestamp
from refraction.model.lazy import lazy_pattern

_MAX_INT = 2**63
_STATUS = lazy_pattern(r" \[[A-Z_]+\]\Z| \(in container ''\)")
_FAULT = lazy_pattern(r"ERROR: <input>:(.*)")
_MIXED_NUMBERS = lazy_pattern(
    r"no matching overload for (?:.* applied to '(?=.*\bint\b)(?=.*\bdouble\b)"
    r"|'(?:_%_|math\.\w+)' applied to '\((?:int|double|dyn|, )+\))"
)
_UNREADABLE = lazy_pattern("[\0\ud800-\udfff]")
"""CEL would take a NUL for the end of its text, and refuses a lone surrogate."""


def parse(text: str, variables: tuple[str, ...]) -> tuple[Node, bool]:
    """The tree, and whether its value may be true or false. Raises `ValueError` if the text is faulty."""
    environment, may_be_boolean = _environment(variables), True
    try:
        may_be_boolean = environment.compile(text).return_type().name() in ("BOOL", "DYN")
    except RuntimeError as error:
        for fault in _FAULT.findall(str(error)) or [str(error)]:
            if not _MIXED_NUMBERS.search(fault):  # to a rule, 2 and 2.5 are of one type
                raise ValueError(_STATUS.sub("", fault)) from None
    return read_tree(environment.compile(text, disable_check=True).serialize()), may_be_boolean


def readable(text: str) -> str:
    return text if text.isprintable() else _UNREADABLE.sub("\ufffd", text)


def call_function(function: str, is_method: bool, *operands: Any) -> Any:
    """The value of one of CEL's functions. A number is passed as the type that the function takes."""
    if is_method and function.startswith("get") and time_in(operands[0]):
        operands = (timestamp(operands[0]), *operands[1:])
    program = _program(function, is_method, tuple(map(kind, operands)))
    for number in (None, float, int):
        value = program.eval(data={f"a{place}": _passed(one, number) for place, one in enumerate(operands)})
        if value.type().name() != "ERROR":
            result = value.plain_value()
            if function == "duration":
                return timedelta(seconds=float(result[:-1]))
            return bytes(result) if isinstance(result, bytearray) else result
    raise UnevaluableError(f"{function} has no value for this {' and '.join(map(kind, operands))}")


def _passed(value: Any, number: type | None) -> Any:
    """Times go as texts, which `_program` turns back."""
    match value:
        case str():
            return readable(value)
        case list():
            return [_passed(item, number) for item in value]
        case dict():
            return {_passed(key, None): _passed(item, number) for key, item in value.items()}
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
        case timedelta():
            return f"{value.total_seconds():f}s"
        case int() | float() | Decimal() if not isinstance(value, bool):
            is_whole = math.isfinite(value) and value == int(value) and -_MAX_INT <= value < _MAX_INT
            return int(value) if is_whole and (number or type(value)) is int else float(value)
    return value


@lru_cache(maxsize=1024)
def _program(function: str, is_method: bool, kinds: tuple[str, ...]) -> Any:
    names = tuple(f"a{place}" for place in range(len(kinds)))
    shown = [
        f"{one}({name})" if one in ("timestamp", "duration") else name for name, one in zip(names, kinds, strict=True)
    ]
    target = f"{shown.pop(0)}." if is_method else ""
    text = f"{target}{function}({', '.join(shown)})"
    return _environment(names).compile(f"string({text})" if function == "duration" else text)


@lru_cache(maxsize=256)
def _environment(variables: tuple[str, ...]) -> Any:
    try:
        from cel_expr_python import cel
        from cel_expr_python.ext import ext_bindings, ext_math, ext_optional, ext_strings
    except ImportError:
        raise OptionError("rules need the extra `rules`: install refraction-core[rules]") from None
    sums = [cel.Overload(f"sum_{member}", cel.Type.DYN, [cel.Type.LIST], is_member=member) for member in (False, True)]
    extensions = [ext_bindings.ExtBindings(), ext_math.ExtMath(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    functions = [cel.FunctionDecl("sum", sums)]
    return cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.DYN), extensions=extensions, functions=functions)
