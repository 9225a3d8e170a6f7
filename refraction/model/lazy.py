"""Work that is put off until its result is needed."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

__all__ = ["cached_property", "lazy_module", "lazy_names", "lazy_pattern"]

defers_models = False
"""Whether pydantic builds a model only when it is first used. Threads would race in that, so only a brief command sets
this, before it imports any."""

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:
    _set = object.__setattr__

    class cached_property:
        """A cached property without the lock that Python 3.11 shares between all instances of a class."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Reading `__dict__` would make Python build one for the instance, and slow all its attributes.
            _set(instance, self._name, value := self._compute(instance))
            return value


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """`re.compile`, put off until the pattern is first used. A command uses few of them, and must start quickly.

    Call its methods, and compare it by `==`. The functions of `re` do not take it.
    """
    return cast("re.Pattern[str]", _Pattern(source, flags))


def lazy_module(name: str) -> Any:
    """A module that is imported when one of its names is first read."""
    return _Deferred(partial(import_module, name))


def lazy_names(
    package: str, modules: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which import each name from its module when it is first used."""
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names}
    known = vars(sys.modules[package])

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return known.setdefault(name, getattr(import_module(homes[name]), name))

    return get, lambda: sorted({*known, *homes})


class _Deferred:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        """Called once for each name, which the instance then has itself."""
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(self._make(), name))


class _Pattern(_Deferred):
    def __init__(self, source: str, flags: int) -> None:
        super().__init__(partial(re.compile, source, flags))
        self.pattern = source

    def __eq__(self, other: object) -> bool:
        return self.pattern == getattr(other, "pattern", None)

    def __hash__(self) -> int:
        return hash(self.pattern)
