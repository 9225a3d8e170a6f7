"""Ways to find a few tools among many, most of them built on first use."""

from collections.abc import Callable, Iterable
from functools import cached_property

from refraction.catalog.tool import Tool
from refraction.model.names import fold, segments, stems, words


class Index:
    def __init__(self, tools: tuple[Tool, ...]) -> None:
        self.tools = tools
        self.by_exact_name = {tool.name: tool for tool in tools}

    @cached_property
    def folded_names(self) -> list[str]:
        """In the order of `tools`."""
        return [fold(tool.name) for tool in self.tools]

    @cached_property
    def by_name(self) -> dict[str, list[Tool]]:
        """By the whole name, folded."""
        return self._group(lambda tool: [fold(tool.name)])

    @cached_property
    def by_short_name(self) -> dict[str, list[Tool]]:
        """By the name with one or more of its namespaces left off, folded."""

        def short_names(tool: Tool) -> list[str]:
            parts = segments(tool.name)
            return [fold("_".join(parts[start:])) for start in range(1, len(parts))]

        return self._group(short_names)

    @cached_property
    def namespaces(self) -> frozenset[str]:
        """Folded. The first word of a name counts, since `slack_post` is as common as `slack.post`."""
        firsts = (word for tool in self.tools for word in (*segments(tool.name)[:-1], *words(tool.name)[:1]))
        return frozenset(map(fold, firsts))

    @cached_property
    def declared_namespaces(self) -> dict[str, str]:
        """By the name of each tool that a namespace declares."""
        return {tool.name: tool.namespace for tool in self.tools if tool.namespace}

    @cached_property
    def acts_on_repeats(self) -> bool:
        """Whether any tool is declared not idempotent."""
        return any(tool.idempotent is False for tool in self.tools)

    @cached_property
    def by_word(self) -> dict[str, list[Tool]]:
        return self._group(lambda tool: stems(tool.name))

    @cached_property
    def by_parameter(self) -> dict[str, list[Tool]]:
        return self._group(lambda tool: map(fold, tool.input.properties))

    @cached_property
    def by_output_key(self) -> dict[str, list[Tool]]:
        """By the last key of each output field, folded."""
        return self._group(lambda tool: tool.shape.by_key)

    def _group(self, keys_of: Callable[[Tool], Iterable[str]]) -> dict[str, list[Tool]]:
        groups: dict[str, list[Tool]] = {}
        for tool in self.tools:
            for key in dict.fromkeys(keys_of(tool)):
                groups.setdefault(key, []).append(tool)
        return groups
