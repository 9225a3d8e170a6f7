"""What a sequence is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from refraction.errors import OptionError
from refraction.model.values import Json, plain_copy, show_value


@dataclass(frozen=True, slots=True)
class Goal:
    """A tool that must be called, perhaps with given arguments, or a key that must be known at the end.

    With both a tool and a key, the key must come from that tool.
    """

    tool: str | None = None
    arguments: Mapping[str, Json] = field(default_factory=dict, hash=False)
    """What the call must pass. It may pass more."""
    key: str | None = None
    """An output key, such as `geoId` or `presentation.title`, or the name of a memory entry."""

    def __post_init__(self) -> None:
        names = [name for name in (self.tool, self.key) if name is not None]
        if not names or not all(isinstance(name, str) and name for name in names):
            raise OptionError(f"a Goal needs the name of a tool or of a key, not tool={self.tool!r}, key={self.key!r}")
        if not isinstance(self.arguments, Mapping) or not all(isinstance(name, str) for name in self.arguments):
            raise OptionError(f"the arguments of the goal {names[0]} must map names to values")
        if self.arguments and self.tool is None:
            raise OptionError(f"the goal {self.key} has arguments, and so needs a tool")
        copied = plain_copy(dict(self.arguments), f"the arguments of the goal {names[0]} are not JSON")
        object.__setattr__(self, "arguments", copied)

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={show_value(value)}" for name, value in self.arguments.items())
        call = f"{self.tool}({arguments})" if arguments else self.tool
        return " from ".join(filter(None, (self.key, call)))
