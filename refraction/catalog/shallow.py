"""Validation that stops at each `$ref`.

A validator lists the errors of every branch of every union, so a recursive schema costs a power of the value's depth.
Its bare verdict has no such cost.
"""

from contextvars import ContextVar
from typing import TypeAlias

from jsonschema_rs import Draft202012Validator, ValidationError

from refraction.model.values import Json

ROOT = "#"

Refusals: TypeAlias = dict[str, tuple[str, Json]]
"""By an error's message, the reference and the very value that it refused. The error has only a copy."""

_refusals: ContextVar[Refusals] = ContextVar("refusals")


class ShallowValidator:
    def __init__(self, schema: dict[str, Json], *, formats: bool) -> None:
        defs = schema.get("$defs", {})
        parts = {f"#/$defs/{name}": node for name, node in defs.items()}
        whole = {"properties": {part: {"$ref": part} for part in parts}, "$defs": defs}
        verdicts = Draft202012Validator(whole, validate_formats=formats, offline=True)

        class Reference:
            def __init__(self, parent: Json, reference: str, path: Json) -> None:
                self._reference = reference

            def validate(self, instance: Json) -> None:
                if not verdicts.is_valid({self._reference: instance}):
                    message = f"{self._reference} {id(instance)}"
                    _refusals.get()[message] = self._reference, instance
                    raise ValueError(message)

        cut = {"properties": {ROOT: schema, **parts}, "$defs": defs}
        self._cut = Draft202012Validator(cut, validate_formats=formats, keywords={"$ref": Reference}, offline=True)

    def errors(self, part: str, value: Json, refusals: Refusals) -> list[ValidationError]:
        """A `$ref` that fails is one error, and is noted in `refusals`.

        `part` is `ROOT` or a reference. It also leads each error's `instance_path`.
        """
        token = _refusals.set(refusals)
        try:
            return list(self._cut.iter_errors({part: value}))
        finally:
            _refusals.reset(token)
