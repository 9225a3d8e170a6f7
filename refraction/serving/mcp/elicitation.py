"""Asking the host's user to approve a call, in the terms of both generations of the protocol.

With a handshake, the proxy sends the host a request of its own. Without one, it answers the call with
`input_required`, and the host sends the call again with the user's answer.
"""

import json
import secrets
from contextlib import suppress
from typing import NamedTuple

from refraction.messages.fields import as_object
from refraction.model.questions import APPROVAL_PREFIX, Question
from refraction.model.values import Json
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.messages import Message, read_message, reply

_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_ID_PREFIX = f"refraction-approval-{secrets.token_hex(4)}-"
"""The server may be another such proxy, whose questions must get their answers."""
_STATE_PREFIX = "refraction:"
_RETRY_KEYS = ("inputResponses", "requestState")
_FORM = {"type": "object", "properties": {"approve": {"type": "boolean", "title": "Let it run", "default": True}}}
"""A host may accept a form that has no field without showing it."""


class Retry(NamedTuple):
    """A stateless call that is sent again, split into the call for the server and the answers for the proxy."""

    call: Message
    """As the server is to get it."""
    answers: dict[str, bool]


def offers_forms(request: Message) -> bool:
    """Whether a handshake or a stateless request says that its host can show forms. An empty `elicitation` does."""
    capabilities = request.meta.get(_CAPABILITIES) if request.stateless else request.params.get("capabilities")
    elicitation = as_object(capabilities).get("elicitation")
    return isinstance(elicitation, dict) and (not elicitation or "form" in elicitation)


def request_for(question: Question) -> Message:
    """The request that puts a question to the user. Its id is random, so only the host that gets it can answer."""
    body = {"jsonrpc": "2.0", "id": _ID_PREFIX + secrets.token_hex(16), **_elicitation(question)}
    return Message(raw_json.dump(body), body)


def is_answer(message: Message) -> bool:
    """Whether the message answers a question of the proxy's, and so is not for the server."""
    return message.is_response and isinstance(message.id, str) and message.id.startswith(_ID_PREFIX)


def verdict_in(result: Json) -> bool | None:
    """Whether the user approved, or None if they dismissed the form or the host could not show it."""
    result = as_object(result)
    if result.get("action") == "accept":
        return as_object(result.get("content")).get("approve", True) is True
    return False if result.get("action") == "decline" else None


def cancellation(request: Message) -> bytes:
    return raw_json.dump({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request.id}})


def input_required(call: Message, question: Question) -> bytes:
    """Answer a stateless call with a question. What the call brought for the server returns in `requestState`."""
    brought = {key: call.params[key] for key in _RETRY_KEYS if key in call.params}
    state = _state({"asked": question.id, "params": brought})
    requests = {question.id: _elicitation(question)}
    return reply(call, result={"resultType": "input_required", "inputRequests": requests, "requestState": state})


def with_approval(response: Message, approved: list[str]) -> bytes:
    """Add the approvals to the server's own `input_required`, so that the resent call is not asked about again."""
    result = as_object(response.body.get("result"))
    kept = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
    state = _state({"approved": approved, "params": kept})
    return raw_json.with_nested(response.raw, ("result", "requestState"), raw_json.dump(state))


def has_state_like_ours(response: Message) -> bool:
    """Whether the server's `requestState` has the proxy's prefix, and would be mistaken for the proxy's own."""
    return _is_state(as_object(response.body.get("result")).get("requestState"))


def read_retry(call: Message) -> Retry | None:
    """Read a call that is resent after `input_required` or `with_approval`. Returns None for any other."""
    text: Json = call.params.get("requestState")
    if not (call.stateless and _is_state(text)):
        return None
    state: dict[str, Json] = {}
    with suppress(ValueError, RecursionError):
        state = as_object(json.loads(text.removeprefix(_STATE_PREFIX)))
    responses, theirs = as_object(call.params.get("inputResponses")), as_object(state.get("params"))
    if isinstance(asked := state.get("asked"), str):
        answers = {asked: verdict_in(responses.get(asked))}
    else:
        approved = state.get("approved")
        answers = dict.fromkeys(map(str, approved if isinstance(approved, list) else ()), True)
        theirs = theirs | ({"inputResponses": responses} if responses else {})
    params = {key: raw_json.dump(theirs[key]) for key in _RETRY_KEYS if key in theirs}
    written = raw_json.member(call.raw, "params") or b"{}"
    params |= {key: raw_json.member(written, key) or b"null" for key in call.params if key not in _RETRY_KEYS}
    members = b",".join(raw_json.dump(key) + b":" + value for key, value in params.items())
    return Retry(
        read_message(raw_json.with_member(call.raw, "params", b"{" + members + b"}")),
        {name: answer for name, answer in answers.items() if name.startswith(APPROVAL_PREFIX) and answer is not None},
    )


def was_asked(call: Message, question: Question) -> bool:
    """Whether a stateless call comes back from this very question."""
    return question.id in as_object(call.params.get("inputResponses"))


def _elicitation(question: Question) -> dict[str, Json]:
    return {"method": "elicitation/create", "params": {"message": question.message, "requestedSchema": _FORM}}


def _is_state(text: Json) -> bool:
    return isinstance(text, str) and text.startswith(_STATE_PREFIX)


def _state(state: dict[str, Json]) -> str:
    return _STATE_PREFIX + raw_json.dump(state).decode()
