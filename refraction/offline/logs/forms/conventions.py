"""Where a span keeps a request, a reply or a tool's run: by OpenTelemetry's GenAI conventions, or a library's own."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from refraction.messages.conversations import is_conversation, listed_tools
from refraction.messages.fields import as_object, objects
from refraction.messages.transcripts.entries import lost_turns
from refraction.model.values import Json
from refraction.offline.logs.forms import langfuse
from refraction.offline.logs.forms.bodies import (
    NO_REQUEST,
    decoded,
    exchange,
    follows_in,
    reply_in,
    request_in,
    stored_name,
    tool_run,
    whole,
)
from refraction.offline.logs.forms.form import Blank, Exchange, Object, Record, Request, Span
from refraction.offline.logs.forms.litellm import REDACTED

CHOICE, DETAILS = "gen_ai.choice", "gen_ai.client.inference.operation.details"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
MESSAGE_EVENTS = (*_ROLES, CHOICE)

_CHAT_OPERATIONS = (
    *(None, "chat", "text_completion", "generate_content"),
    *("completion", "acompletion", "responses", "aresponses", "anthropic_messages"),  # LiteLLM's and OpenLLMetry's
)
_OF_GEN_AI = frozenset(
    {
        "gen_ai.operation.name",
        "gen_ai.system",
        "gen_ai.request.model",
        "gen_ai.response.model",
        "gen_ai.input.messages",
        "gen_ai.tool.name",
    }
)
_CONTENTS = ("content", "arguments", "response", "result", "text", "kwargs")
_MOST_ATTRIBUTES = 128
_FIRST_ROLES = frozenset({"gen_ai.prompt.0.role", "llm.input_messages.0.message.role"})
_HIDDEN = "__REDACTED__"
_GEN_AI_ADVICE = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to SPAN_ONLY. Where it is `true` or EVENT_ONLY, the "
    "messages are log records, so give the file of those too"
)
_INFERENCE_ADVICE = "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and their kin"


class Recorded(NamedTuple):
    """A span, whichever JSON it came in."""

    span: Span
    name: Json
    attributes: Object
    events: list[tuple[str, Json]]
    error: Json
    """Its text, or whether there was one."""


def reader_of(attributes: Object) -> Callable[[Recorded], Iterable[Record]] | None:
    """None for a span that tells of neither a model nor a tool."""
    if kind := attributes.get("openinference.span.kind"):
        return _inference_model if kind == "LLM" else _inference_tool if kind == "TOOL" else None
    if attributes.get("langfuse.observation.type") in ("generation", "tool") and _OF_GEN_AI.isdisjoint(attributes):
        return _langfuse
    if attributes.get("ai.operationId") in _VERCEL:
        return _VERCEL[attributes["ai.operationId"]]
    if attributes.get("gen_ai.operation.name") == "execute_tool" or attributes.get("traceloop.span.kind") == "tool":
        return _gen_ai_tool
    operation = attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type")
    if operation not in _CHAT_OPERATIONS or _OF_GEN_AI.isdisjoint(attributes):
        return None
    return _gen_ai_tool if operation is None and "gen_ai.tool.name" in attributes else gen_ai


def session_and_user(attributes: Object) -> tuple[Json, Json]:
    get = attributes.get
    return get("gen_ai.conversation.id") or get("session.id"), get("user.id") or get("enduser.id")


# OpenTelemetry's GenAI conventions, in each of their versions


def gen_ai(recorded: Recorded) -> Iterable[Record]:
    span, _, given, events, error = recorded
    for name, body in events:
        if name not in MESSAGE_EVENTS:  # the details, or the `gen_ai.content.prompt` of 2024
            given = given | body
    if "gen_ai.input.messages" in given or "gen_ai.output.messages" in given:
        request = Request(whole(given.get("gen_ai.input.messages"), "gen_ai.input.messages") or [])
        reply = whole(given.get("gen_ai.output.messages"), "gen_ai.output.messages") or []
        if reply and not (reply[0].get("parts") or reply[0].get("content") or reply[0].get("tool_calls")):
            reply = []  # LiteLLM leaves the calls out, so only the next request shows them
    elif "gen_ai.prompt" in given or "gen_ai.completion" in given:
        request, reply = request_in(given.get("gen_ai.prompt")), reply_in(given.get("gen_ai.completion"))
    elif events := [one for one in events if one[0] in MESSAGE_EVENTS] or _listed_events(given):
        request, reply = _in_events(events)
    elif "langfuse.observation.input" in given:
        return _langfuse(recorded)
    else:
        listed = _lists(given, ("gen_ai.prompt", "gen_ai.completion"))
        request = Request(_uncut([*map(_indexed_message, listed["gen_ai.prompt"])], given))
        reply = [{"role": "assistant"} | _indexed_message(one) for one in listed["gen_ai.completion"]]
    messages = request.messages
    if int(given.get("gen_ai.request.choice.count") or 1) > 1:
        reply = reply[:1]
    if not (any(map(_has_content, messages)) or any(map(_has_content, reply))):
        return () if error else [Blank(span, _GEN_AI_ADVICE)]
    if told := decoded(given.get("gen_ai.system_instructions")):
        messages = [{"role": "system", "content": told}, *messages]
    follows = request.follows or given.get("gen_ai.request.previous_response.id")
    if str(span.session).startswith("conv_"):
        follows = follows or span.session
    request = Request(messages, given.get("gen_ai.tool.definitions") or request.tools or _older_tools(given), follows)
    return [Exchange(span, request, reply, stored_name(request, given.get("gen_ai.response.id")))]


def _has_content(message: Json) -> bool:
    """With capture off, some libraries still record each message's role, and the names of the tools called."""
    for part in (*(message.get("parts") or ()), message, *(message.get("tool_calls") or ())):
        fields = part.get("function", part)
        for key in _CONTENTS:
            if fields.get(key) not in (None, "", REDACTED):
                return True
    return False


def _listed_events(attributes: Object) -> list[tuple[str, Json]]:
    """Logfire keeps them in an attribute."""
    events = objects(decoded(attributes.get("events")))
    return [(one["event.name"], one) for one in events if one.get("event.name") in MESSAGE_EVENTS]


def _in_events(events: list[tuple[str, Json]]) -> tuple[Request, list[Json]]:
    messages, choices = [], []
    for name, given in events:
        body = as_object(decoded(given))
        body = as_object(decoded(body.get("gen_ai.event.content"))) or body  # Azure's
        said = decoded(body.get("message")) or body
        said = said if type(said) is dict else {"content": said}
        message = {"role": said.get("role") or _ROLES.get(name, "assistant"), "content": _content(said.get("content"))}
        if calls := decoded(said.get("tool_calls") or body.get("tool_calls")):
            message["tool_calls"] = calls
        if name == CHOICE:
            choices.append(message | {"finish_reason": body.get("finish_reason")})
        else:
            messages.append(message | ({"tool_call_id": body.get("id")} if _ROLES[name] == "tool" else {}))
    return Request(messages), choices[:1]


def _content(given: Json) -> Json:
    """A message's blocks are recorded as their JSON."""
    blocks = decoded(given) if type(given) is str and given.startswith("[{") else None
    is_block = (type(one) is dict and not _OF_A_BLOCK.isdisjoint(one) for one in blocks or ())
    return blocks if type(blocks) is list and all(is_block) else given


_OF_A_BLOCK = frozenset({"type", "text", "toolUse", "toolResult", "reasoningContent"})


def _indexed_message(given: Object) -> Object:
    """OpenLLMetry's, whose every field was an attribute."""
    message = {key: given[key] for key in ("role", "tool_call_id", "finish_reason") if given.get(key)}
    message["content"] = given.get("content") if given.get("role") == "tool" else _content(given.get("content"))
    if calls := _items(given.get("tool_calls")) or objects([given.get("function_call")]):
        message["tool_calls"] = [_call(one.get("id"), one.get("function") or one) for one in calls]
    return message


def _older_tools(attributes: Object) -> Json:
    if "llm.request.functions.0.name" in attributes:
        tools = _lists(attributes, ("llm.request.functions",))["llm.request.functions"]
        return [
            {"name": one.get("name"), "description": one.get("description")}
            | {"parameters": decoded(one.get("parameters") or one.get("input_schema"))}
            for one in tools
        ]
    return as_object(decoded(attributes.get("model_request_parameters"))).get("function_tools")  # Pydantic AI's


def _gen_ai_tool(recorded: Recorded) -> Iterable[Record]:
    span, name, given, events, error = recorded
    arguments = _first(given, "gen_ai.tool.call.arguments", "tool_arguments")
    result = _first(given, "gen_ai.tool.call.result", "tool_response")
    if arguments is None and (entity := as_object(decoded(given.get("traceloop.entity.input")))):
        arguments, result = entity.get("inputs", entity.get("kwargs")), given.get("traceloop.entity.output")
    if arguments is None and events:
        arguments, result = events[0][1].get("content"), _content(events[-1][1].get("message"))
    if arguments is None:
        return [Blank(span, _GEN_AI_ADVICE)]
    tool = _first(given, "gen_ai.tool.name", "traceloop.entity.name") or name
    return [tool_run(span, tool, arguments, given.get("gen_ai.tool.call.id"), result, error)]


# OpenInference


def _inference_model(recorded: Recorded) -> Iterable[Record]:
    span, _, given, _, error = recorded
    # The provider's own request is whole, while an SDK drops the oldest attributes of a span that has over 128.
    sent = decoded(given.get("input.value"))
    request = request_in(sent) if type(sent) is dict and "model" in sent else NO_REQUEST
    is_whole = is_conversation(request.messages) or bool(request.follows)
    wanted = ("llm.output_messages", *(() if is_whole else ("llm.input_messages", "llm.tools")))
    listed = _lists(given, wanted)
    if not is_whole:
        messages = [*map(_inference_message, listed["llm.input_messages"])]
        messages = _uncut(messages, given)
        if not messages or ("role" not in messages[0] and is_conversation(request_in(sent).messages)):
            messages = [] if sent == _HIDDEN else request_in(sent).messages
        options = as_object(decoded(given.get("llm.invocation_parameters")))
        specs = [decoded(_field(one, "tool", "json_schema")) for one in listed["llm.tools"]]
        request = Request(messages, listed_tools(options) or specs, follows_in(options))
    reply = [*map(_inference_message, listed["llm.output_messages"])]
    answered = given.get("output.value")
    if any(one.get("content") == _HIDDEN for one in (*request.messages[-1:], *reply)):
        return [Blank(span, _INFERENCE_ADVICE)]
    if not reply:
        return exchange(span, request, answered != _HIDDEN and answered, _INFERENCE_ADVICE, has_failed=bool(error))
    if len(reply) > 1 and '"choices"' in str(answered):
        reply = reply[:1]
    reply[-1] |= {"role": "assistant"} | (
        {"finish_reason": reason} if (reason := given.get("llm.finish_reason")) else {}
    )
    return [Exchange(span, request, reply, stored_name(request, '"resp' in str(answered) and decoded(answered)))]


def _uncut(messages: list[Json], attributes: Object) -> list[Json]:
    """An SDK drops the oldest attributes of a span that has too many, and so the first messages or parts of them."""
    if len(attributes) < _MOST_ATTRIBUTES or not messages or not _FIRST_ROLES.isdisjoint(attributes):
        return messages
    return [lost_turns(None).message, *(one for one in messages if one.get("role"))]


def _inference_message(given: Object) -> Object:
    fields = given.get("message") or _nested(given)["message"]
    message = {"role": fields.get("role"), "content": fields.get("content")}
    if "contents" in fields and not message["content"]:
        parts = [_field(one, "message_content") or {} for one in _items(fields["contents"])]
        blocks = [one for one in parts if one.get("type") not in ("tool_use", None) or "text" in one]
        message["content"] = [{"type": "text"} | one for one in blocks] or None
    if "tool_calls" in fields:
        calls = [_field(one, "tool_call") for one in _items(fields["tool_calls"])]
        message["tool_calls"] = [_call(one.get("id"), one.get("function", {})) for one in calls]
    elif name := fields.get("function_call_name"):
        message["function_call"] = {"name": name, "arguments": fields.get("function_call_arguments_json")}
    if "tool_call_id" in fields:
        message |= {"role": "tool", "tool_call_id": fields["tool_call_id"]}
    if "name" in fields and message["role"] in ("tool", "function"):
        message["name"] = fields["name"]
    return message


def _inference_tool(recorded: Recorded) -> Iterable[Record]:
    span, name, given, _, error = recorded
    if given.get("input.value") in (None, _HIDDEN):
        return [Blank(span, _INFERENCE_ADVICE)]
    tool, call_id = given.get("tool.name") or name, _first(given, "tool.id", "tool_call.id")
    return [tool_run(span, tool, given["input.value"], call_id, given.get("output.value"), error)]


# Langfuse's SDKs, and Vercel's


def _langfuse(recorded: Recorded) -> Iterable[Record]:
    def field(name: str) -> Json:
        return recorded.attributes.get(f"langfuse.observation.{name}")

    error = (field("level") == "ERROR" and (field("status_message") or True)) or recorded.error
    return langfuse.observed(
        recorded.span, field("type"), recorded.name, field("input"), field("output"), error, field("model.parameters")
    )


def _vercel_model(recorded: Recorded) -> Iterable[Record]:
    span, _, given, _, error = recorded
    tools = [*map(decoded, given.get("ai.prompt.tools") or ())]
    request = request_in(whole(given.get("ai.prompt.messages"), "ai.prompt.messages"))._replace(tools=tools)
    calls = [
        _call(one.get("toolCallId"), {"name": one.get("toolName"), "arguments": _first(one, "input", "args")})
        for one in objects(decoded(given.get("ai.response.toolCalls")))
    ]
    text = given.get("ai.response.text")
    reply = (calls or text) and {"role": "assistant", "content": text, "tool_calls": calls}
    return exchange(span, request, reply, "set `recordInputs` and `recordOutputs`", has_failed=bool(error))


def _vercel_tool(recorded: Recorded) -> Iterable[Record]:
    span, _, given, _, error = recorded
    tool, arguments, call_id, result = (given.get(f"ai.toolCall.{key}") for key in ("name", "args", "id", "result"))
    return () if arguments is None else [tool_run(span, tool, arguments, call_id, result, error)]


_VERCEL: dict[Json, Callable[[Recorded], Iterable[Record]]] = {
    "ai.generateText.doGenerate": _vercel_model,
    "ai.streamText.doStream": _vercel_model,
    "ai.toolCall": _vercel_tool,
}


def _call(call_id: Json, function: Object) -> Object:
    named = {"name": function.get("name"), "arguments": function.get("arguments", "{}")}
    return {"id": call_id, "type": "function", "function": named}


def _first(given: Object, *keys: str) -> Json:
    for key in keys:
        if (value := given.get(key)) is not None:
            return value
    return None


# Attributes are flat, so a list of objects is spelt `name.0.key`, `name.1.key`.


def _lists(attributes: Object, names: tuple[str, ...]) -> dict[str, list[Object]]:
    found: dict[str, Object] = {name: {} for name in names}
    for key, value in attributes.items():
        if key.startswith(names):
            name, path, last = _steps(key, names)
            node = found[name]
            for step in path:
                node = node.get(step) or node.setdefault(step, {})
            node[last] = value
    return {name: _items(items.get("", items)) for name, items in found.items()}


@lru_cache(maxsize=4096)
def _steps(key: str, names: tuple[str, ...]) -> tuple[str, list[Json], Json]:
    name = next(filter(key.startswith, names))
    steps = [int(step) if step.isdecimal() else step for step in key[len(name) :].split(".")[1:]] or [""]
    return name, steps[:-1], steps[-1]


def _items(given: Json) -> list[Object]:
    """Of a list, or of an object whose keys are its places."""
    if type(given) is dict:
        return [given[place] for place in sorted(key for key in given if type(key) is int)]
    return objects(decoded(given))


def _field(given: Object, *path: str) -> Json:
    node = given if path[0] in given else _nested(given)
    for key in path:
        node = node.get(key) or {}
    return node


def _nested(flat: Object) -> Object:
    """An export may have put the lists together again, and left the dots in their items' keys."""
    nested: Object = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        node = nested
        for step in path:
            node = node.setdefault(step, {})
        node[last] = value
    return nested
