"""What a gateway is started with, and its limits."""

from dataclasses import dataclass, field

from refraction.model.policy import Mode
from refraction.serving.context_file import ContextFile

MIB = 1024 * 1024
MAX_BODY_BYTES = 128 * MIB
"""A request or a reply, once it is decompressed."""
MAX_BODY_VALUES = 2_000_000
"""Counted as commas and opening brackets outside strings. Reading JSON stops other threads, and costs by the value."""
MAX_HELD_BYTES = 32 * MIB
CLIENT_PATIENCE = 60
KEEP_ALIVE = 5


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Plain data, so that each worker can build its own gateway from it."""

    upstream: str = field(repr=False)
    mode: Mode = "repair"
    policy: str | None = None
    checks: tuple[str, ...] = ()
    """Each as `module:name`."""
    context: ContextFile = field(default_factory=ContextFile)
    ledger: str | None = field(default=None, repr=False)
    retries: int = 2
    timeout: float = 600
    audit: str | None = None
    audit_values: bool = False
    token: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    """Those that may pass unjudged under any policy."""
    quiet: bool = False
