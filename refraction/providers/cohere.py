"""Cohere's Chat API, whose calls have the form of Chat Completions."""

from refraction.providers.provider import Provider

COHERE = Provider(
    "cohere",
    reasoning=("tool_plan",),
    unseen_keys=("documents",),
    stop_keys=("finish_reason",),
    out_of_room=("max_tokens", "error_limit", "timeout"),
    interrupted=("error", "error_toxic", "user_cancel"),
    calling=("tool_call",),
)
