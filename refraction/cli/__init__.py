"""The `refraction` command."""

from refraction.cli.app import main

__all__ = ["main"]
