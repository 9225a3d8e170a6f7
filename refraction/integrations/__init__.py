"""Adapters for agent frameworks. Each needs the extra that installs its framework."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap a framework's imports, so that the error for a missing one names the extra to install."""
    try:
        yield
    except ImportError as error:
        advice = f'This needs the extra "{extra}". In a clone of Refraction: pip install ".[{extra}]"'
        raise type(error)(f"{error}. {advice}", name=error.name) from error
