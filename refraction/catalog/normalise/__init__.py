"""Schemas in any dialect, rewritten as the draft 2020-12 that `Schema` expects."""

from refraction.catalog.normalise.normaliser import Normaliser
from refraction.catalog.normalise.pointers import Located, Resolver, UnresolvedRefError

__all__ = ["Located", "Normaliser", "Resolver", "UnresolvedRefError"]
