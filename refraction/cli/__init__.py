"""The `refraction` command."""

from refraction.cli.start import main

__all__ = ["main"]
