"""Expressions in CEL. A value is only ever bound to a variable, and never becomes a part of an expression."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from refraction.errors import OptionError, RefractionError
from refraction.model.expression_tree import Node, read_tree
from refraction.model.values import Json

_MAX_INT = 2**63
_MAX_DEPTH = 102
_STATUS = re.compile(r"\A[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]\Z| \(in container ''\)")
_WHOLE_NUMBER = re.compile(r""""(?:\\.|[^"])*"|'(?:\\.|[^'])*'|(?<=[\w\])])\[\d+\]|(?<![\w.])(\d+)(?![\w.])""")
"""It passes over texts and indexes."""
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
"""CEL would take a NUL for the end of its text, and refuses a lone surrogate."""


class UnevaluableError(RefractionError):
    """An expression has no value on these data."""


class Expression(NamedTuple):
    program: Any
    reads: frozenset[str]
    """The variables that it uses."""
    may_be_boolean: bool
    in_doubles: Any
    """The program with fractions for its whole numbers, if that is sound too."""
    tree: Node

    def evaluate(self, variables: Mapping[str, Json]) -> Json:
        """The values are those of `as_data`. CEL itself stops after 10,000 iterations."""
        try:
            return _run(self.program, variables)
        except UnevaluableError as error:
            if "overload" not in str(error):
                raise
            # To JSON, 2 and 2.5 are both numbers. CEL adds only like to like.
            doubles = {name: _as_doubles(value) for name, value in variables.items()}
            for program in filter(None, (self.program, self.in_doubles)):
                with suppress(UnevaluableError):
                    return _run(program, doubles)
            raise


def _run(program: Any, variables: Mapping[str, Json]) -> Json:
    try:
        value = program.eval(data=variables)
    except RuntimeError as error:
        raise UnevaluableError(_STATUS.sub("", str(error))) from None
    if value.type().name() == "ERROR":
        raise UnevaluableError(_STATUS.sub("", str(value.value())))
    return value.plain_value()


@lru_cache(maxsize=4096)
def compiled(text: str, variables: tuple[str, ...]) -> Expression:
    """Raises `ValueError` if it is faulty."""
    programs, fault = {}, ""
    for form in dict.fromkeys((text, _WHOLE_NUMBER.sub(lambda one: f"{one[0]}.0" if one[1] else one[0], text))):
        try:
            programs[form] = _environment(variables).compile(form)
        except RuntimeError as error:
            fault = fault or _STATUS.sub("", str(error)).partition("\n")[0]
    if not programs:
        raise ValueError(fault)
    (text, program), *others = programs.items()
    reads = frozenset(name for name in variables if name in text and not _compiles_without(text, variables, name))
    return Expression(
        program,
        reads,
        program.return_type().name() in ("BOOL", "DYN"),
        others[0][1] if others else None,
        read_tree(_environment(variables).compile(text, disable_check=True).serialize()),
    )


def as_data(value: Json, depth: int = _MAX_DEPTH) -> Json:
    """Plain JSON that CEL reads whole. What lies deeper than any call's arguments may is left out."""
    if isinstance(value, str):
        return value if value.isprintable() else _UNREADABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {as_data(key): as_data(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [as_data(item, depth - 1) for item in value] if depth else None
    if type(value) is int and not -_MAX_INT <= value < _MAX_INT:
        return float(value) if value.bit_length() < 1000 else math.inf if value > 0 else -math.inf
    return value


def _as_doubles(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _as_doubles(item) for key, item in value.items()}
    return [*map(_as_doubles, value)] if isinstance(value, list) else float(value) if type(value) is int else value


def _compiles_without(text: str, variables: tuple[str, ...], name: str) -> bool:
    try:
        _environment(tuple(other for other in variables if other != name)).compile(text)
    except RuntimeError:
        return False
    return True


@lru_cache(maxsize=256)
def _environment(variables: tuple[str, ...]) -> Any:
    try:
        from cel_expr_python import cel
        from cel_expr_python.ext import ext_bindings, ext_math, ext_optional, ext_strings
    except ImportError:
        raise OptionError("rules need the extra `rules`: install refraction-core[rules]") from None
    sums = [
        cel.Overload(f"sum_{member}", cel.Type.DYN, [cel.Type.LIST], is_member=member, impl=math.fsum)
        for member in (False, True)
    ]
    extensions = [ext_bindings.ExtBindings(), ext_math.ExtMath(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    functions = [cel.FunctionDecl("sum", sums)]
    return cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.DYN), extensions=extensions, functions=functions)
