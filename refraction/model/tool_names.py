"""A policy's list of tools, in which `*` stands for any run of characters."""

from fnmatch import fnmatchcase
from functools import cached_property


class ToolNames(tuple[str, ...]):
    """Names and patterns, as they were written. A tool is `in` them if one of them matches its name."""

    @cached_property
    def exact(self) -> tuple[str, ...]:
        return tuple(name for name in self if not is_pattern(name))

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        return tuple(filter(is_pattern, self))

    def __contains__(self, tool: object) -> bool:
        if tool in self.exact:
            return True
        return bool(self.patterns) and isinstance(tool, str) and any(matches(one, tool) for one in self.patterns)


def is_pattern(name: str) -> bool:
    return "*" in name


def matches(pattern: str, tool: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(tool, pattern.replace("[", "[[]").replace("?", "[?]"))
