"""Schemas in any dialect, rewritten as the draft 2020-12 that `Schema` expects."""

from refraction.catalog.normalise.normaliser import Normaliser
from refraction.catalog.normalise.pointers import UnresolvedRefError
from refraction.catalog.normalise.scopes import Located

__all__ = ["Located", "Normaliser", "UnresolvedRefError"]
