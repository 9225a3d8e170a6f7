"""Catalogs for tool lists that are given anew on each turn, and seldom change."""

import hashlib
import json
import threading
from collections import OrderedDict
from typing import Any

from refraction.catalog import Catalog
from refraction.runtime.conversations import put

_KEPT = 32


class CatalogCache:
    """Keyed by content, so a list that is changed in place is loaded again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: OrderedDict[bytes, Catalog] = OrderedDict()

    def load(self, source: Any) -> Catalog:
        key = _digest(source)
        if key is None:
            return Catalog.load(source)
        with self._lock:
            catalog = self._recent.get(key)
        if catalog is None:
            catalog = Catalog.load(source)
        with self._lock:
            put(self._recent, key, catalog, _KEPT)
        return catalog


def _digest(source: Any) -> bytes | None:
    """None unless the source is plain specifications. A file or a function can change behind its name."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(entry, dict) for entry in entries):
        return None
    try:
        return hashlib.blake2b(json.dumps(source).encode(), digest_size=16).digest()
    except (TypeError, ValueError, RecursionError):
        return None
