"""Catalogs for lists of tools that are given anew on each turn, and seldom change."""

import marshal
import threading
from collections import OrderedDict
from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.catalog.loader import issue_warnings

_MAX_CATALOGS = 64
_MAX_BYTES = 8 << 20
"""Of all their specifications together."""

_lock = threading.Lock()
_recent: OrderedDict[bytes, Catalog] = OrderedDict()


def cached_catalog(source: Any) -> Catalog:
    """As `Catalog.load`. It goes by content, so a list that was changed in place is loaded again."""
    if isinstance(source, Catalog):
        return source
    if (content := _content(source)) is None or len(content) > _MAX_BYTES:
        return Catalog.load(source)
    with _lock:
        if (catalog := _recent.get(content)) is not None:
            _recent.move_to_end(content)
    if catalog is not None:
        if catalog.warnings:
            issue_warnings(catalog.warnings)
        return catalog
    copy = marshal.loads(content)  # which its owner cannot change
    if not _are_equal(copy, source):
        return Catalog.load(source)
    catalog = Catalog.load(copy)
    with _lock:
        _recent[content] = catalog
        while len(_recent) > _MAX_CATALOGS or sum(map(len, _recent)) > _MAX_BYTES:
            _recent.popitem(last=False)
    return catalog


def _content(source: Any) -> bytes | None:
    """None unless the source is plain specifications. A file or a function can change behind its name.

    `marshal` is several times as fast as JSON, and takes only the plain types. Equal content may give other bytes if
    its parts are shared differently, which costs one more load.
    """
    entries = source if isinstance(source, list | tuple) else [source]
    if set(map(type, entries)) - {dict}:
        return None
    try:
        return marshal.dumps(source)
    except ValueError:
        return None


def _are_equal(copy: Any, source: Any) -> bool:
    """They are not if the source holds a buffer, such as a scalar of NumPy's, which `marshal` turns into bytes."""
    try:
        return bool(copy == source)
    except (ValueError, RecursionError):  # an array has no truth value
        return False
