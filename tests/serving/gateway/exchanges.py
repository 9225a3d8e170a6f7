"""The usual calls, and a plain HTTP exchange with the gateway."""

from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES, Call

RIGHT = Call("get_weather", {"city": "Oslo"})
MISSPELT, LACKING = RIGHT._replace(name="get_wether"), RIGHT._replace(arguments={})
CANCEL = Call("cancel_order", {"order_id": "W1234567"})


def post(gateway, api, headers=None, **options):
    return HTTP.post(
        gateway + WIRES[api].path_for(options.get("stream")), json=body_of(api, **options), headers=headers
    )


def status_of(response):
    return response.headers["x-refraction-status"]


def error_in(response, api):
    body = response.json()
    assert body.keys() == ({"type", "error"} if api == "messages" else {"error"})
    if api == "ollama":
        assert isinstance(body["error"], str)
        return response.status_code, body["error"]
    assert body["error"]["status" if api == "gemini" else "type"]
    return response.status_code, body["error"]["message"]
