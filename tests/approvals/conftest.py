import tests.integrations.frameworks.conftest  # noqa: F401
from tests.ledger.conftest import file_url, server, url  # noqa: F401
from tests.serving.gateway.conftest import api, start, streams, upstream  # noqa: F401
