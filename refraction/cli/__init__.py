"""Starts the `refraction` command, and turns a caller's mistake into a message and exit code 2."""

import atexit
import gc
import io
import os
import sys
import warnings

from refraction.errors import RefractionError
from refraction.model import lazy

_LONG_LIVED = ("serve", "mcp", "refine")
"""The commands that serve requests or wait for a model. Their start matters little, and they use threads."""
_OBJECTS_PER_COLLECTION = 100_000


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a legacy console must not crash on a user's text
    is_embedded = "refraction.cli.app" in sys.modules
    if not is_embedded and next(iter(sys.argv[1:]), "") not in _LONG_LIVED:
        _start_quickly()
    from refraction.cli.app import app

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            app(prog_name="refraction")
        except RefractionError as error:
            _complain("error", error)
            sys.exit(2)


def _start_quickly() -> None:
    """Set up the process for a command that does one job and ends. Imports are most of such a command's time."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)  # imports make many objects, and next to no garbage
    atexit.register(gc.freeze)  # skips the collection at exit
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it reads every installed package's metadata
    lazy.defers_models = True


def _complain(kind: str, message: object) -> None:
    from refraction.cli.output import say

    say(f"{kind}: {message}", err=True)
