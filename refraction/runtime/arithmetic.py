"""Evaluates arithmetic around references, as in "5 * $var1.rate$". It is exact and bounded, and never runs Python."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

_MAX_LENGTH = 300
_MAX_BITS = 1100
"""Room for any float."""
_TEXT = re.compile(r"[0-9eE.+\-*/%() \t]*")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?")
_OPERATIONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_NOT_ARITHMETIC = "it is not plain arithmetic"
_TOO_LARGE = "a number in it is too large"


def work_out(pieces: Sequence[str], operands: Sequence[Any]) -> int | float:
    """The value of the text `pieces[0] operands[0] pieces[1] ...`. Raises `ValueError`, which names no operand.

    An operand is never spliced into the text, so a tool's output cannot add an operation.
    """
    text = "".join(f"{piece} _{place} " for place, piece in enumerate(pieces[:-1])) + pieces[-1]
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"it is longer than {_MAX_LENGTH} characters")
    if not all(map(_TEXT.fullmatch, pieces)):
        raise ValueError(_NOT_ARITHMETIC)
    names = {f"_{place}": _exact(operand) for place, operand in enumerate(operands)}
    try:
        value = _value(ast.parse(text.strip(), mode="eval").body, names)
        return int(value) if value.denominator == 1 else float(value)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(_NOT_ARITHMETIC) from None
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None
    except OverflowError:
        raise ValueError(_TOO_LARGE) from None


def _exact(operand: Any) -> Fraction:
    if isinstance(operand, int | Fraction) and not isinstance(operand, bool):
        return _bounded(Fraction(operand))
    if isinstance(operand, float | Decimal) or (isinstance(operand, str) and _NUMBER.fullmatch(operand)):
        number = Decimal(str(operand))  # 0.1 as it was written, not as it is stored
        if not number.is_finite() or abs(number.adjusted()) > 330:
            raise ValueError(_TOO_LARGE)
        return _bounded(Fraction(number))
    raise ValueError("a reference in it is not a number")


def _value(node: ast.AST, names: dict[str, Fraction]) -> Fraction:
    match node:
        case ast.Constant(value=int() | float() as number):
            return _exact(number)
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.UnaryOp(op=sign) if type(sign) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(sign)](_value(node.operand, names)))
        case ast.BinOp(op=sign) if type(sign) in _OPERATIONS:
            left, right = _value(node.left, names), _value(node.right, names)
            if isinstance(sign, ast.Pow) and right.denominator != 1:
                raise ValueError("an exponent in it is not a whole number")
            if isinstance(sign, ast.Pow) and abs(right) * _bits(left) > 2 * _MAX_BITS:
                raise ValueError(_TOO_LARGE)
            return _bounded(Fraction(_OPERATIONS[type(sign)](left, right)))
    raise ValueError(_NOT_ARITHMETIC)


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _bounded(number: Fraction) -> Fraction:
    if _bits(number) > _MAX_BITS:
        raise ValueError(_TOO_LARGE)
    return number
