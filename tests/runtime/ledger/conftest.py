import os

import pytest

from tests.runtime.ledger import postgres
from tests.runtime.ledger.bank import POLICY_TEXT
from tests.serving.gateway.conftest import api, start, streams, upstream  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    if postgres.programs() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need PostgreSQL's server")
    with postgres.running() as running:
        yield running


@pytest.fixture
def server(cluster):
    """Ends the test's connections, since a guard that a traceback or a cycle holds keeps its own open."""
    yield cluster
    cluster.end_connections()


@pytest.fixture
def file_url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, file_url):
    return file_url if request.param == "sqlite" else request.getfixturevalue("server").new_url()


@pytest.fixture
def policy(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(POLICY_TEXT)
    return str(file)
