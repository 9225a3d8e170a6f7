"""One module for each provider. Every `Provider` object in one of these modules is registered automatically."""

from importlib import import_module
from pkgutil import iter_modules

from refraction.messages.provider import Provider

# A message or a call is the first one's that recognises it, and these may recognise each other's.
_FIRST = ("opentelemetry", "langchain", "gemini", "bedrock", "anthropic", "responses", "ollama", "chat")


def _rank(provider: Provider) -> int:
    return _FIRST.index(provider.name) if provider.name in _FIRST else len(_FIRST) + (provider.name == "plain")


def _registry() -> dict[str, Provider]:
    modules = (import_module(f"{__name__}.{one.name}") for one in iter_modules(__path__))
    found = (value for module in modules for value in vars(module).values() if isinstance(value, Provider))
    return {provider.name: provider for provider in sorted(found, key=_rank)}


PROVIDERS = _registry()
USUAL = PROVIDERS["chat"]
"""The form that most servers copy. A message that no provider recognises is taken to be in it."""

# Where one specification has two keys for the same thing, these come first.
_PRECEDENCE = (
    *("function", "tools", "functions", "inputSchema", "input_schema"),
    *("outputSchema", "output_schema", "output_parameters"),
)


def spec_keys(field: str) -> tuple[str, ...]:
    """Return every provider's keys for one field of `SpecKeys`."""
    found = [key for provider in PROVIDERS.values() for key in getattr(provider.spec_keys, field)]
    return tuple(dict.fromkeys((*filter(found.__contains__, _PRECEDENCE), *found)))
