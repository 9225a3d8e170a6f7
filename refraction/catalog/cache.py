"""The one cache of catalogs, for tool lists that arrive again with each turn, request or log row.

Entries are found by content, so a list that its owner has changed in place is loaded again. The cache is shared by
all threads, and drops the least recently used entries when it holds too many or too much.
"""

import marshal
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from refraction.catalog.catalog import Catalog
from refraction.catalog.loader import issue_warnings

S = TypeVar("S")
T = TypeVar("T")

_MAX_CATALOGS = 128
_MAX_BYTES = 16 << 20
"""For all their specifications together. The newest entry stays even if it is larger by itself."""

_lock = threading.Lock()
_recent: OrderedDict[tuple[object, bytes], Any] = OrderedDict()


def cached_catalog(source: Any) -> Catalog:
    """Do what `Catalog.load` does, from the cache if the source is plain specifications.

    A file or a function can change behind its name, so it is read each time.
    """
    if isinstance(source, Catalog):
        return source
    if set(map(type, source if isinstance(source, list | tuple) else [source])) - {dict}:
        return Catalog.load(source)
    if (catalog := _load.get(source)) is None:
        return _load(source)
    if catalog.warnings:
        issue_warnings(catalog.warnings)
    return catalog


class CachedLoader(Generic[S, T]):
    """Decorates a function that makes a catalog from plain data, so that its results are kept in the cache."""

    def __init__(self, load: Callable[[S], T]) -> None:
        self._load = load

    def __call__(self, specs: S) -> T:
        if (content := _content(specs)) is None:
            return self._load(specs)
        if (loaded := self._find(content)) is not None:
            return loaded
        copy = marshal.loads(content)  # the caller may change its own later
        if not _is_faithful(copy, specs):
            return self._load(specs)
        loaded = self._load(copy)
        with _lock:
            _recent[self, content] = loaded
            while len(_recent) > _MAX_CATALOGS or (len(_recent) > 1 and _size() > _MAX_BYTES):
                _recent.popitem(last=False)
        return loaded

    def get(self, specs: S) -> T | None:
        """Return the kept result, or None. It never loads, so an event loop can call it."""
        return None if (content := _content(specs)) is None else self._find(content)

    def _find(self, content: bytes) -> T | None:
        with _lock:
            loaded: T | None = _recent.get(key := (self, content))
            if loaded is not None:
                _recent.move_to_end(key)
        return loaded


_load = CachedLoader(Catalog.load)


def _size() -> int:
    return sum(len(content) for _, content in _recent)


def _content(specs: Any) -> bytes | None:
    """Serialise plain data as a key, or return None if it holds other objects.

    `marshal` is several times as fast as JSON. Equal content may give other bytes if its parts are shared differently,
    which costs one more load.
    """
    try:
        return marshal.dumps(specs)
    except ValueError:
        return None


def _is_faithful(copy: Any, specs: Any) -> bool:
    """Whether the copy equals the original. `marshal` turns buffers, such as NumPy's scalars, into bytes."""
    try:
        return bool(copy == specs)
    except (ValueError, RecursionError):  # an array has no truth value
        return False
