import json
import warnings

import pytest

from refraction.catalog import Catalog, CatalogWarning


@pytest.fixture(scope="session")
def load():
    """`Catalog.load` for sources that warn. Tests read the messages from `catalog.warnings`."""

    def load(source):
        with warnings.catch_warnings(action="ignore", category=CatalogWarning):
            return Catalog.load(source)

    return load


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        path.write_bytes(content)
        return path

    return write
