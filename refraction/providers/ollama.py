"""Ollama's own API. Its calls are those of Chat Completions, with an object for the arguments and mostly no id."""

from collections.abc import Mapping

from refraction.providers.fields import Fields, field_at
from refraction.providers.provider import Provider, tool_message


def _owns_call(fields: Fields) -> bool:
    return "type" not in fields and isinstance(field_at(fields, ("function", "arguments")), Mapping)


OLLAMA = Provider(
    "ollama",
    recognises=lambda fields, speaker: (
        "done" in fields or "done_reason" in fields or (bool(speaker) and ("images" in fields or "thinking" in fields))
    ),
    reasoning=("thinking",),
    unseen_keys=("images",),
    result_name_keys=("tool_name",),
    stop_keys=("done_reason",),
    owns_call=_owns_call,
    has_stray_keys=True,
    takes_object=True,
    new_call=lambda id_, name, arguments: {"id": id_, "function": {"name": name, "arguments": arguments}},
    new_calls_at=lambda message, _: (*message, "tool_calls"),
    error_reply=lambda call: {**tool_message(call), "tool_name": call.name},
    answers_by_id=True,
)
