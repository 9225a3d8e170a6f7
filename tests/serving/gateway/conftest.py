import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

from refraction.serving.gateway.app import Gateway, GatewaySettings
from refraction.serving.network import origin_of, server_config
from tests.serving.gateway.replies import WIRES
from tests.serving.gateway.upstream import PATIENCE, ScriptedUpstream

POLICY = """
records:
  order: {lookup: get_order, key: order_id}
rules:
  - tools: [cancel_order]
    given: {order: args.order_id}
    require: order.status == 'pending'
    message: Only a pending order can be cancelled.
"""


@contextmanager
def _running(settings):
    server = uvicorn.Server(server_config(Gateway(settings), lifespan="on", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        yield origin_of(bound)
        server.should_exit = True
        thread.join(PATIENCE)


@pytest.fixture(scope="package")
def upstream():
    server = ScriptedUpstream()
    yield server
    server.shutdown()
    server.socket.close()


@pytest.fixture(scope="package")
def policy(tmp_path_factory):
    file = tmp_path_factory.mktemp("gateway") / "policy.yaml"
    file.write_text(POLICY)
    return str(file)


@pytest.fixture(scope="package")
def gateway(upstream, policy):
    with _running(GatewaySettings(upstream=upstream.url, policy=policy)) as url:
        yield url


@pytest.fixture
def start(upstream):
    """Starts a gateway with other settings."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(_running(GatewaySettings(**{"upstream": upstream.url} | settings)))


@pytest.fixture(params=WIRES)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streams(request):
    return request.param
