"""Which tool a written name points at. The name itself is never changed here: this only guides reading."""

import re
from collections.abc import Collection

from refraction.catalog.catalog import Catalog
from refraction.catalog.tool import Tool
from refraction.model.fuzzy import fuzz, process
from refraction.model.names import MAX_NAME, fold, segments, words

_CHAT_PREFIX = re.compile(r"\A(?:functions|default_api)\.")
_SIMILAR = 82
_SLIPS = 2
_MAX_SEARCHES = 200
"""A search by spelling reads every name of the catalog, so one input gets only this many."""


def is_identifier_like(name: str) -> bool:
    """Whether no sentence has it as an ordinary word."""
    return len(words(name)) > 1 and " " not in name


def is_parameter(key: str, tool: Tool) -> bool:
    """Whether a key is one of the tool's parameters, perhaps misspelt."""
    names = map(fold, tool.input.properties)
    return key in tool.input.properties or any(fuzz.ratio(fold(key), name, score_cutoff=_SIMILAR) for name in names)


class Lookup:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._known: dict[str, Tool | None] = {}
        self._nearest: dict[str, Tool | None] = {}

    def known(self, name: str) -> Tool | None:
        """The one tool of this name, apart from case, separators and namespaces."""
        if name not in self._known:
            self._known[name] = self._find(name)
        return self._known[name]

    def _find(self, name: str) -> Tool | None:
        if (tool := self.catalog.get(name)) or len(name) > MAX_NAME:
            return tool
        index, name = self.catalog.index, name.partition("<|")[0]
        parts = segments(name)
        tools = index.by_name.get(fold(name)) or index.by_short_name.get(fold(name))
        for start in range(1, min(len(parts), 4)):
            tools = tools or index.by_name.get(fold("_".join(parts[start:])))
        return tools[0] if tools and len(tools) == 1 else None

    def qualified(self, namespace: str, name: str) -> str:
        """The name in the catalog of a call within a namespace. A catalog that declares none has only bare names."""
        declared, whole = self.catalog.index.declared_namespaces, f"{namespace}.{name}"
        if whole in self.catalog:
            return whole
        tool = self.near(name)
        if not declared or (tool and tool.namespace == namespace) or (namespace == name and name not in declared):
            return name
        return whole

    def is_name(self, text: str) -> bool:
        """Whether all of a text is a tool's name, but for case and separators."""
        return fold(text) in self.catalog.index.by_name

    def near(self, name: str) -> Tool | None:
        """The known tool, or else the closest by spelling."""
        if tool := self.known(name):
            return tool
        if name not in self._nearest and len(self._nearest) < _MAX_SEARCHES and 3 < len(name) <= MAX_NAME:
            index = self.catalog.index
            match = process.extractOne(
                fold(_CHAT_PREFIX.sub("", name)), index.folded_names, scorer=fuzz.ratio, score_cutoff=_SIMILAR
            )
            shared = index.by_short_name.get(fold(name))
            self._nearest[name] = shared[0] if shared else index.tools[match[2]] if match else None
        return self._nearest.get(name)

    def spelt(self, word: str) -> Tool | None:
        """The tool that a word of any text names. Only what is shaped like an identifier may be misspelt."""
        if (tool := self.known(word)) or not is_identifier_like(word):
            return tool
        tool = self.near(word)
        return tool if tool and abs(len(fold(word)) - len(fold(tool.name))) <= _SLIPS else None

    def takes(self, keys: Collection[str]) -> bool:
        """Whether some tool declares all of these parameters."""
        groups = [self.catalog.index.by_parameter.get(fold(key), []) for key in keys]
        return bool(groups) and any(
            all(key in tool.input.properties for key in keys) for tool in min(groups, key=len)[:50]
        )
