"""The messages of a pydantic-ai run. Each has a `kind` for its role, and each of its parts a `part_kind`."""

from refraction.providers.provider import Provider

PYDANTIC_AI = Provider(
    "pydantic-ai",
    unseen_types=("builtin-tool-call", "builtin-tool-return"),
    model_roles=("response",),
    user_roles=("request", "user-prompt"),
    system_roles=("system-prompt",),
    result_blocks=("tool-return", "retry-prompt"),
    error_states=(
        ("part_kind", "retry-prompt"),
        *(("outcome", end) for end in ("failed", "denied", "interrupted", "retried", "skipped")),
    ),
)
