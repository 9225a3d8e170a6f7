"""What is known of each provider's tools, calls and replies."""

from importlib import import_module
from pkgutil import iter_modules

from refraction.providers import anthropic, bedrock, gemini, langchain, ollama, openai, plain
from refraction.providers.provider import Provider

# A message is the first one's that recognises it, and these may recognise each other's.
_FIRST = (
    langchain.LANGCHAIN,
    gemini.GEMINI,
    bedrock.BEDROCK,
    anthropic.ANTHROPIC,
    openai.RESPONSES,
    openai.CHAT,
    openai.CHAT_FUNCTION,
    ollama.OLLAMA,
)


def _registry() -> dict[str, Provider]:
    """Every provider that a module of this package declares, with the catch-all last."""
    modules = (import_module(f"{__name__}.{one.name}") for one in iter_modules(__path__) if not one.ispkg)
    found = (value for module in modules for value in vars(module).values() if isinstance(value, Provider))
    return {one.name: one for one in (*_FIRST, *sorted(found, key=lambda one: one is plain.PLAIN))}


PROVIDERS = _registry()
USUAL = openai.CHAT
"""The form that most servers copy, and so that of a message that no provider recognises."""

# Where one object has two keys for the same thing, these come first. The others follow in the registry's order.
_PRECEDENCE = (
    *("function", "tools", "functions", "choices", "arguments", "call_id", "tool_call_id"),
    *("inputSchema", "input_schema", "outputSchema", "output_schema", "output_parameters"),
    *("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason"),
)


def declared(field: str) -> dict[str, Provider]:
    """Every provider's words for one field, each with the first to declare it. Servers mix them freely."""
    found: dict[str, Provider] = {}
    for provider in PROVIDERS.values():
        for word in getattr(provider, field):
            found.setdefault(word, provider)
    return {word: found[word] for word in _PRECEDENCE if word in found} | found
