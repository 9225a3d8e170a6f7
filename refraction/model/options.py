"""The base of everything that a caller configures."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from refraction.errors import OptionError
from refraction.model import lazy
from refraction.model.values import show_path


class Options(BaseModel):
    """Immutable settings. A misspelt or mistyped one raises `OptionError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=lazy.defers_models)

    if not TYPE_CHECKING:  # type checkers should go on seeing the fields as the signature

        def __init__(self, /, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                faults = "; ".join(f"{show_path(fault['loc'])}: {fault['msg']}" for fault in error.errors())
                raise OptionError(f"bad {type(self).__name__} option: {faults}") from None
