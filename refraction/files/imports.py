"""Python objects that an operator names on the command line. No data file can name one."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from refraction.errors import OptionError

_REFERENCE = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>[^\W\d][\w.]*)):(?P<name>[^\W\d][\w.]*)")


def is_import_path(text: str) -> bool:
    """Whether it has the form `module:name` or `path/to/module.py:name`."""
    return bool(_REFERENCE.fullmatch(text))


def import_object(reference: str) -> Any:
    """Import the object that `module:name` names, looking in the working folder first. Raises `OptionError`."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise OptionError(f"{reference!r} names no Python object: write module:name, or path/to/module.py:name")
    file = Path(match["file"]).resolve() if match["file"] else None
    if file and not file.is_file():
        raise OptionError(f"{reference}: there is no file {match['file']}")
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output may carry JSON or a protocol
            module = import_module(file.stem if file else match["module"])
    except (Exception, SystemExit) as error:
        raise OptionError(f"{reference}: cannot be imported ({type(error).__name__}: {error})") from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise OptionError(f"{reference}: another module is named {file.stem} already, so rename the file")
    try:
        return reduce(getattr, match["name"].split("."), module)
    except AttributeError:
        raise OptionError(f"{reference}: {module.__name__} has no {match['name']}") from None


def import_checks(references: Iterable[str]) -> tuple[Callable[..., Any], ...]:
    """Import check functions. Each reference names one, or a list of them."""
    checks = []
    for reference in references:
        found = import_object(reference)
        listed = [*found] if isinstance(found, list | tuple) else [found]
        if not listed or not all(map(callable, listed)):
            raise OptionError(f"{reference}: a check must be a function, or a list of functions")
        checks += listed
    return tuple(checks)
