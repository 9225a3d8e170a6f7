import tests.integrations.frameworks.conftest  # noqa: F401
from tests.gateway.conftest import api, start, streams, upstream  # noqa: F401
from tests.ledger.conftest import cluster, file_url, server, url  # noqa: F401
