"""What `OpenAIGenerator` tells the model: the tools, the inputs, and the advice on an earlier reply."""

import json
from collections.abc import Iterator
from typing import Any

from refraction.catalog import Catalog
from refraction.integrations.extras import needs_extra
from refraction.messages.ids import fit_name
from refraction.model.policy import Policy
from refraction.model.values import Json, map_strings
from refraction.runtime.refine.callbacks import MisuseError
from refraction.runtime.refine.records import Turn, plain

with needs_extra("openai"):
    from openai.types.chat import ChatCompletion

_TOOL_PROMPT = """You can call these tools:
{tools}
Reply with nothing but the calls, one on each line, written as Python calls with keyword arguments."""
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description"}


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


def native_tools_of(catalog: Catalog, policy: Policy) -> list[dict[str, Json]]:
    """The API takes only plain names. Refraction maps `files_read` back to `files.read`."""
    by_name: dict[str, dict[str, Json]] = {}
    for tool in _offered(catalog, policy):
        name = fit_name(tool["name"])
        if by_name.setdefault(name, tool) is not tool:
            clash = f"{by_name[name]['name']!r} and {tool['name']!r}"
            raise MisuseError(f"the API cannot tell the tools {clash} apart: list them in the prompt instead")
    return [{"type": "function", "function": tool | {"name": name}} for name, tool in by_name.items()]


def tool_prompt(catalog: Catalog, policy: Policy) -> str:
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


def messages_for(turn: Turn, inputs: dict[str, Any], system: str) -> list[Any]:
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
    """Many chat templates take only one system message."""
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
    try:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        named = isinstance(call["id"], str) and call["id"] and name and fit_name(name) == name
        return bool(named) and isinstance(arguments, dict)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)
