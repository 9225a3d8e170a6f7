"""What is known of each provider's tools, calls and replies."""

from refraction.providers import anthropic, bedrock, cohere, gemini, langchain, mcp, ollama, openai, plain, pydantic_ai
from refraction.providers.provider import Provider

# A message is the first one's that recognises it.
_REGISTRY = (
    langchain.LANGCHAIN,
    gemini.GEMINI,
    bedrock.BEDROCK,
    anthropic.ANTHROPIC,
    openai.RESPONSES,
    openai.CHAT,
    openai.CHAT_FUNCTION,
    ollama.OLLAMA,
    cohere.COHERE,
    mcp.MCP,
    pydantic_ai.PYDANTIC_AI,
    plain.PLAIN,
)
PROVIDERS = {provider.name: provider for provider in _REGISTRY}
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
    for provider in _REGISTRY:
        for word in getattr(provider, field):
            found.setdefault(word, provider)
    return {word: found[word] for word in _PRECEDENCE if word in found} | found
