"""A framework that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports, so that a missing one names the extra that brings it."""
    try:
        yield
    except ImportError as error:
        advice = f'This needs the extra "{extra}". In a clone of Refraction: pip install ".[{extra}]"'
        raise type(error)(f"{error}. {advice}", name=error.name) from error
