"""The NESTFUL loaders. An installed package has them in `refraction.offline.datasets`."""

from refraction.offline.datasets import Example, get_nestful_catalog, get_nestful_data

__all__ = ["Example", "get_nestful_catalog", "get_nestful_data"]
