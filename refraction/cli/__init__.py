"""Starts the `refraction` command, and turns a caller's mistake into a message and exit code 2."""

import atexit
import gc
import io
import os
import sys
import warnings

from refraction.errors import RefractionError
from refraction.model import lazy

_BRIEF = ("check", "hook", "repair")
"""The commands that judge one input and end, so that their start is nearly all of their time."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a legacy console must not crash on a user's text
    if "refraction.cli.app" not in sys.modules:
        _import_command(sys.argv[1] if sys.argv[1:] else "")
    from refraction.cli.app import app

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            app(prog_name="refraction")
        except RefractionError as error:
            _complain("error", error)
            sys.exit(2)


def _import_command(name: str) -> None:
    """Imports make many objects and next to no garbage, so the collector is kept from them, now and at the exit."""
    gc.disable()
    atexit.register(gc.freeze)
    if name in _BRIEF:
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it reads every installed package's metadata
        lazy.defers_models = True
    from refraction.cli.app import module_of

    module_of(name)
    if name not in _BRIEF:
        gc.freeze()
        gc.enable()


def _complain(kind: str, message: object) -> None:
    from refraction.cli.output import say

    say(f"{kind}: {message}", err=True)
