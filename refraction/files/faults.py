"""The operating system's refusals, as a `FileError` that names the file and the cause."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from refraction.errors import FileError

Action: TypeAlias = Literal["read", "written"]


def file_error(place: str | os.PathLike[str], action: Action, cause: Exception) -> FileError:
    """Raise it `from` its cause, where a caller can find the `errno`."""
    told = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return FileError(f"{place}: cannot be {action}: {told}")


@contextmanager
def as_file_errors(place: str | os.PathLike[str], action: Action) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(place, action, error) from error
