"""Tools and their schemas, read from any supported format."""

from refraction.catalog.catalog import Catalog
from refraction.catalog.collector import CatalogWarning
from refraction.catalog.schema import Schema
from refraction.catalog.tool import Tool

__all__ = ["Catalog", "CatalogWarning", "Schema", "Tool"]
