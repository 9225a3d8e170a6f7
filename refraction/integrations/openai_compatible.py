"""A module for `Refine` that asks any OpenAI-compatible endpoint, through the official SDK."""

import asyncio
import inspect
import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from refraction.catalog import Catalog
from refraction.errors import OptionError, RefractionError
from refraction.integrations import needs_extra
from refraction.messages.events import Ending
from refraction.messages.provider import fit_name
from refraction.messages.providers.openai_chat import CHAT
from refraction.model.policy import Policy
from refraction.model.values import Json, map_strings, printable, show_value
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.refine.attempts import MisuseError, Turn, mark_final, plain

with needs_extra("openai"):
    import openai
    from openai.types.chat import ChatCompletion

__all__ = ["OpenAIGenerator", "ReplyError"]

_FIRST_TURN = Turn()
_TRANSIENT_STATUSES = (408, 409, 429)
_MAX_REFUSAL = 300
_TOOL_PROMPT = """You can call these tools:
{tools}
Reply with nothing but the calls, one on each line, written as Python calls with keyword arguments."""
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description"}


class ReplyError(RefractionError):
    """The endpoint answered, but with a refusal, or not with a whole reply."""


ENDPOINT_ERRORS = (openai.OpenAIError, ReplyError)


class OpenAIGenerator:
    """Call it with `prompt="..."` or `messages=[...]`. Other inputs are written into the user's message.

    With native tools, `Refine`'s or its own, it returns the whole `ChatCompletion`, and otherwise the reply's text.
    Text that was cut off is never returned: with a catalog the completion is, for Refraction to reject, and without
    one `ReplyError` is raised. So it is for a refusal, with or without a catalog.

    Args:
        model: The model's name at the endpoint.
        base_url: The endpoint. There is no default.
        api_key: By default `OPENAI_API_KEY`, or a placeholder for servers that want none.
        client: An `OpenAI` client of your own, or an `AsyncOpenAI` one for `acall`, in place of `base_url`.
        catalog: The tools to offer, if they are not those of the `Refine`.
        native_tools: False lists the tools in the system prompt, for models and servers with no tool calling.
        system: A system prompt.
        timeout: Seconds for one request.
        max_retries: How often the SDK repeats a request after a 429, a 5xx or a timeout, within one attempt.
        options: Passed on with each request, such as `max_tokens`. `temperature=None` sends no temperature, and a
            number fixes it.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: openai.OpenAI | openai.AsyncOpenAI | None = None,
        catalog: Any = None,
        native_tools: bool = True,
        system: str | None = None,
        timeout: float = 60.0,
        max_retries: int = 2,
        **options: Any,
    ) -> None:
        if (base_url is None) == (client is None):
            raise OptionError("OpenAIGenerator needs either a base_url or a client")
        if base_url is not None and not _is_url(base_url):
            raise OptionError(f"base_url must be an http:// or https:// address, not {base_url!r}")
        if not timeout > 0 or timeout == float("inf") or max_retries < 0:
            raise OptionError("timeout must be a positive number of seconds, and max_retries 0 or more")
        known = inspect.signature(openai.resources.chat.Completions.create).parameters
        if unknown := [name for name in options if name not in known]:
            raise OptionError(f"a request has no option {unknown[0]!r}; a server's own options go in extra_body")
        if options.get("stream") or options.get("n", 1) != 1 or "messages" in options:
            raise OptionError("OpenAIGenerator asks for one whole reply: leave out stream, n and messages")
        self.__name__ = self.model = model
        self.catalog = None if catalog is None else Catalog.load(catalog)
        self.native_tools = native_tools
        self.system = system
        self.options = options
        key = api_key or os.environ.get("OPENAI_API_KEY") or "none"
        if not (key := key.strip()).isascii() or not key.isprintable():
            raise OptionError("the API key holds a character that cannot go in a header")
        self._connection: dict[str, Any] = {"base_url": base_url, "api_key": key}
        self._connection |= {"timeout": timeout, "max_retries": max_retries}
        self._owns_client = client is None
        self._client = client or openai.OpenAI(**self._connection)

    def __call__(self, /, *, turn: Turn = _FIRST_TURN, **inputs: Any) -> ChatCompletion | str:
        if isinstance(self._client, openai.AsyncOpenAI):
            raise MisuseError("this generator has an async client: use `acall`")
        return run_sync(self._ask(SYNC, self._client, turn, inputs))

    async def acall(self, /, *, turn: Turn = _FIRST_TURN, **inputs: Any) -> ChatCompletion | str:
        if isinstance(self._client, openai.AsyncOpenAI):
            return await self._ask(ASYNC, self._client, turn, inputs)
        if not self._owns_client:
            return await asyncio.to_thread(self, turn=turn, **inputs)
        # An async client belongs to one event loop, and the next call may come from another.
        async with openai.AsyncOpenAI(**self._connection) as client:
            return await self._ask(ASYNC, client, turn, inputs)

    async def _ask(
        self, driver: Driver, client: openai.OpenAI | openai.AsyncOpenAI, turn: Turn, inputs: dict[str, Any]
    ) -> ChatCompletion | str:
        create: Any = client.chat.completions.create
        try:
            return self._reply(await driver.either(create, create, **self._request(turn, inputs)), turn)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ReplyError(f"the answer from {self.model} is not readable JSON") from error
        except openai.APIStatusError as error:
            if not _is_transient(error):
                mark_final(error)
            raise

    def _catalog(self, turn: Turn) -> Catalog | None:
        return turn.catalog if self.catalog is None else self.catalog

    def _request(self, turn: Turn, inputs: dict[str, Any]) -> dict[str, Any]:
        request = {"model": self.model, "temperature": turn.temperature, **self.options}
        system = [self.system] if self.system else []
        if catalog := self._catalog(turn):
            if self.native_tools:
                request.setdefault("tools", _native_tools(catalog, turn.policy) or None)
            else:
                system.append(_tool_prompt(catalog, turn.policy))
        request["messages"] = _request_messages(turn, inputs, "\n\n".join(system))
        return {name: value for name, value in request.items() if value is not None}

    def _reply(self, completion: Any, turn: Turn) -> ChatCompletion | str:
        # The SDK does not validate what a server sends.
        choices = completion.choices if isinstance(completion, ChatCompletion) else None
        if not isinstance(choices, list) or not choices or not hasattr(getattr(choices[0], "message", None), "content"):
            raise ReplyError(f"the answer from {self.model} is not a chat completion")
        message, reason = choices[0].message, choices[0].finish_reason
        if refusal := getattr(message, "refusal", None):
            raise ReplyError(f"{self.model} refused: {printable(show_value(refusal, _MAX_REFUSAL))}")
        whole = CHAT.endings.get(str(reason)) not in (Ending.OUT_OF_ROOM, Ending.INTERRUPTED)
        if self._catalog(turn) is not None and (self.native_tools or message.tool_calls or not whole):
            return completion  # type: ignore[no-any-return]
        if not whole:
            raise ReplyError(f"the reply of {self.model} was cut off: its stop reason is `{reason}`")
        if not isinstance(message.content, str | None):
            raise ReplyError(f"the reply of {self.model} is not text")
        return message.content or ""


def _is_transient(error: openai.APIStatusError) -> bool:
    """Whether the request is worth repeating, by the SDK's own rule."""
    if (advice := error.response.headers.get("x-should-retry")) in ("true", "false"):
        return bool(advice == "true")
    return error.status_code in _TRANSIENT_STATUSES or error.status_code >= 500


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return text.isprintable() and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError):
        return False


def _offered(catalog: Catalog, policy: Policy) -> Iterator[dict[str, Json]]:
    """The tools as the model may see them: without what the policy withholds."""
    for tool in catalog:
        overrides = policy.for_tool(tool.name)
        if not overrides.withheld:
            schema: dict[str, Json] = {"type": "object", "properties": {}} | tool.input.standalone
            hidden = overrides.withheld_parameters
            schema["properties"] = {name: node for name, node in schema["properties"].items() if name not in hidden}
            if "required" in schema:
                schema["required"] = [name for name in schema["required"] if name not in hidden]
            strict = {"strict": True} if tool.strict else {}
            yield {"name": tool.name, "description": tool.description, "parameters": schema, **strict}


def _native_tools(catalog: Catalog, policy: Policy) -> list[dict[str, Json]]:
    """Write the tools for the request. The API takes only plain names, so `files.read` becomes `files_read`."""
    by_name: dict[str, dict[str, Json]] = {}
    for tool in _offered(catalog, policy):
        name = fit_name(tool["name"])
        if by_name.setdefault(name, tool) is not tool:
            clash = f"{by_name[name]['name']!r} and {tool['name']!r}"
            raise MisuseError(f"the API cannot tell the tools {clash} apart: list them in the prompt instead")
    return [{"type": "function", "function": tool | {"name": name}} for name, tool in by_name.items()]


def _tool_prompt(catalog: Catalog, policy: Policy) -> str:
    return _TOOL_PROMPT.format(tools="\n".join(map(_signature, _offered(catalog, policy))))


def _signature(tool: dict[str, Json]) -> str:
    """A tool in the form in which it is called. What a signature cannot say stays JSON Schema."""
    schema = tool["parameters"]
    if schema.keys() <= _PLAIN_OBJECT:
        required = schema.get("required", ())
        parameters = ", ".join(
            f"{name}: {_type(node)}{'' if name in required else ' (optional)'}"
            for name, node in schema["properties"].items()
        )
    else:
        parameters = _json(schema)
    return f"{tool['name']}({parameters})  # {' '.join(tool['description'].split())}".removesuffix("  # ")


def _type(node: Json) -> str:
    if not isinstance(node, dict) or not isinstance(node.get("type"), str):
        return _json(node)
    shown = " | ".join(map(_json, node["enum"])) if "enum" in node else node["type"]
    rest = {key: value for key, value in node.items() if key not in ("type", "enum", "title")}
    return f"{shown} {_json(rest)}" if rest else shown


def _request_messages(turn: Turn, inputs: dict[str, Any], system: str) -> list[Any]:
    """Build the request's messages from the inputs and any advice on an earlier reply."""
    messages = _with_system(_opening(inputs), system)
    if turn.feedback:
        # A model can write half a surrogate pair, which cannot be sent back as UTF-8.
        exchange = _exchange(turn.previous, turn.feedback)
        messages += map_strings(exchange, lambda text: text.encode(errors="replace").decode())
    return messages


def _opening(inputs: dict[str, Any]) -> list[Any]:
    messages = inputs.pop("messages", [])
    if not isinstance(messages, list | tuple):
        raise MisuseError(f"messages must be a list, not {type(messages).__name__}")
    if not messages and not inputs:
        raise MisuseError("there is nothing to ask: pass prompt=... or messages=[...]")
    texts = {name: value if isinstance(value, str) else _json(value) for name, value in inputs.items()}
    alone = len(texts) == 1
    lines = [text if alone or name == "prompt" else f"{name}: {text}" for name, text in texts.items()]
    return [*messages, {"role": "user", "content": "\n\n".join(lines)}] if lines else list(messages)


def _with_system(messages: list[Any], system: str) -> list[Any]:
    """Add the system prompt, joined to an existing one because many chat templates take only one."""
    first = messages[0]
    if not system:
        return messages
    if isinstance(first, dict) and first.get("role") == "system" and isinstance(first.get("content"), str):
        return [first | {"content": f"{system}\n\n{first['content']}"}, *messages[1:]]
    return [{"role": "system", "content": system}, *messages]


def _exchange(previous: Any, feedback: str) -> list[dict[str, Json]]:
    """The earlier reply and the advice on it, as a history that servers accept."""
    if not isinstance(previous, ChatCompletion):
        said = previous if isinstance(previous, str | None) else _json(previous)
    else:
        message = previous.choices[0].message.model_dump(warnings=False)
        calls = message["tool_calls"] if isinstance(message.get("tool_calls"), list) else []
        if calls and all(map(_is_replayable, calls)) and len({call["id"] for call in calls}) == len(calls):
            texts = [feedback, *["Not run. See the first result."] * (len(calls) - 1)]
            return [
                {"role": "assistant", "content": message["content"], "tool_calls": calls},
                *({"role": "tool", "tool_call_id": c["id"], "content": t} for c, t in zip(calls, texts, strict=True)),
            ]
        # Servers refuse a history that holds broken arguments, so those are quoted as text.
        said = "\n".join(str(part) for part in (message["content"], *map(_written, calls)) if part)
    reply = [] if previous is None else [{"role": "assistant", "content": said or "(no reply)"}]
    return [*reply, {"role": "user", "content": feedback}]


def _written(call: Json) -> str:
    try:
        return f"{call['function']['name']}({call['function']['arguments']})"
    except (KeyError, TypeError):
        return _json(call)


def _is_replayable(call: dict[str, Json]) -> bool:
    """Whether a server would accept this call in a history."""
    try:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        named = isinstance(call["id"], str) and call["id"] and name and fit_name(name) == name
        return bool(named) and isinstance(arguments, dict)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)
