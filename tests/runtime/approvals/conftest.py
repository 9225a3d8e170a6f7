import tests.integrations.conftest  # noqa: F401
from tests.runtime.ledger.conftest import cluster, file_url, server, url  # noqa: F401
from tests.serving.gateway.conftest import api, start, streams, upstream  # noqa: F401
