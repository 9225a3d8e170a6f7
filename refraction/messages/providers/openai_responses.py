"""OpenAI's Responses API."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, takewhile
from typing import Any, Literal, TypeGuard

from refraction.messages import item_ids, parts
from refraction.messages.api import Api, SchemalessCall, Wishes, openai_error, placed, set_apart, swapped
from refraction.messages.events import Ending, Event, Form, Gap, Stop, ToolCall, ToolChange, ToolName
from refraction.messages.fields import Fields, as_object, fields_of, items_of, objects, text_at, with_field, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, endings, extended, instructions
from refraction.messages.streams.responses import ResponsesStream, is_call, is_clients, may_be_clients, retexted
from refraction.model.values import Json, Path

HOSTED_TYPES = (
    *("mcp_call", "mcp_approval_request", "mcp_list_tools", "tool_search_call", "program"),
    *("web_search_call", "file_search_call", "computer_call", "code_interpreter_call", "image_generation_call"),
    *("shell_call", "local_shell_call", "apply_patch_call"),
    *("multi_agent_call", "agent_message", "clock_call", "video_read_call", "video_metadata_call"),
)
"""Calls to tools that the provider defines."""
_STORED: dict[str, Literal["content", "turns", "conversation"]] = {
    "previous_response_id": "turns",
    "conversation": "conversation",
    "prompt": "content",
}
"""The keys of a request that stand for what the provider keeps."""
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")
_REPEATED_KEYS = ("instructions", "input", "prompt", "tools", "tool_choice", "metadata")
"""Of the request, which a response repeats."""
_WAITED = "It did not run, because another call of the reply is faulty. Send it again with that one."
_UNANSWERED = re.compile(r"No tool output found for (function|custom tool) call ([\w-]+)")
_UNKNOWN = re.compile(r"No tool call found for (?:function|custom tool) call output with call_id ([\w-]+)")


class Responses(Api):
    name = "responses"
    roles = dict.fromkeys(_RESULT_TYPES, "tool")
    keys = {"status": Holds.STOP_REASON, **dict.fromkeys(_REPEATED_KEYS, Holds.REQUEST)}
    endings = endings(finished="completed", out_of_room="incomplete", interrupted="failed cancelled in_progress queued")
    history_key = "input"
    answers_by_id = True
    route = "/responses"
    id_key = "call_id"
    deferring_key = b'"background"'
    own_mark = item_ids.MARK.encode()
    history_routes = ("/responses/compact", "/responses/input_tokens")

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {
            "function_call": self._call,
            "custom_tool_call": parts.opaque,
            "refusal": lambda _: [Stop(Ending.REFUSED, "refusal")],
            **dict.fromkeys(("reasoning", "reasoning_text", "summary_text"), parts.reasoning),
            **dict.fromkeys(HOSTED_TYPES, parts.opaque),
        }

    def context_parts(self) -> Mapping[str, PartReader]:
        return {
            "additional_tools": _added_tools,
            "tool_search_output": _added_tools,
            "configuration_update": _updated_tools,
            "compaction": lambda _: [Gap("turns", may_add_tools=True)],
            "item_reference": _stored_item,
        }

    def _call(self, part: Part) -> list[Event]:
        call = parts.call_in(part, parts.find_form(part.fields, self.name))
        is_unfinished = part.fields.get("status") in ("incomplete", "in_progress")
        return [call._replace(namespace=text_at(part.fields, "namespace"), is_unfinished=is_unfinished)]

    def recognises(self, message: Fields, speaker: str) -> bool:
        return text_at(message, "object") == "response"

    def speaker(self, message: Fields) -> str:
        return kind if (kind := message.get("type")) in _RESULT_TYPES else ""

    def amend(self, message: Fields, events: list[Event]) -> list[Event]:
        if text_at(message, "incomplete_details", "reason") == "content_filter":
            events = [*events, Stop(Ending.REFUSED, "content_filter")]
        # Providers keep adding tools that they run themselves, each with a type of item of its own.
        return [event._replace(may_be_hosted=True) if _has_other_type(event) else event for event in events]

    def opening(self, request: Fields) -> Iterable[Event]:
        gaps = (Gap(hides, may_add_tools=True) for key, hides in _STORED.items() if request.get(key))
        return [*instructions(request.get("instructions")), *gaps]

    def turns(self, listed: Any) -> Any:
        """A reference to a stored item may lack its type."""
        if type(listed) is not list or not any(type(one) is dict and len(one) < 3 and "id" in one for one in listed):
            return listed
        return [one | {"type": "item_reference"} if item_ids.is_reference(as_object(one)) else one for one in listed]

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, message[:-1], calls)

    def with_id(self, node: Any, form: Form, call_id: str, old_id: str | None) -> Any:
        """An item has an id beside its call's, which must be distinct too."""
        if form.id != ("id",) and (item_id := text_at(node, "id")):
            node = with_field(node, ("id",), f"{item_id}_{call_id.removeprefix(f'{old_id}_')}")
        return super().with_id(node, form, call_id, old_id)

    def with_namespace(self, node: Any, name: str, namespaces: Mapping[str, str], *, is_renamed: bool) -> Any:
        written = text_at(node, "namespace")
        stays = name.startswith(f"{written}.") or not namespaces or not is_renamed
        namespace = namespaces.get(name) or (written if stays else "")
        if namespace != written:
            node = with_field(node, ("namespace",), namespace or None)
        return with_field(node, ("name",), name.removeprefix(f"{namespace}.")) if namespace and name else node

    def error_reply(self, call: Blocked) -> Json:
        return _output_item(call.id, call.error)

    def wishes(self, request: Json) -> Wishes:
        choice = request.get("tool_choice")
        is_list = as_object(choice).get("type") == "allowed_tools"
        named = objects(choice.get("tools") if is_list else [choice])
        names = [one.get("name") for one in named if one.get("type") in ("function", "custom")]
        text_format = as_object(as_object(request.get("text")).get("format")).get("type")
        needs_call = choice.get("mode") == "required" if is_list else bool(named) or choice == "required"
        return Wishes(
            reads_text=choice != "none" and text_format in (None, "text"),
            needs_call=needs_call and _asks_for_output(request),
            only=frozenset(map(str, names)) if names and len(names) == len(named) else None,
            one_call=request.get("parallel_tool_calls") is False,
            is_stored=bool(request.get("previous_response_id") or request.get("conversation")),
            is_chained=bool(request.get("previous_response_id")),
            previous=text_at(request, "previous_response_id"),
            is_deferred=bool(request.get("background") and not request.get("stream")),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("output"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [item for item in objects(choice["output"]) if is_call(item)]

    def essence(self, choice: Json) -> Json:
        return without(choice, *_REPEATED_KEYS) | {"object": "response"}  # which some servers leave out

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        return [_schemaless(item) for item in _for_the_client(objects(choice["output"])) if not is_call(item)]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        new = self.new_call(call.node.get("call_id") or call.node.get("id"), name, "{}")
        return choice | {"output": swapped(choice["output"], call.node, new)}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        items = objects(choice["output"])
        cut_off = () if is_finished else {id(item) for item in _for_the_client(items) if is_clients(item)}
        kept = [None if id(item) in cut_off else retexted(item, texts) for item in items]
        given = {text_at(item, "id") for item in items} - {""}
        whole = [
            {"status": "completed"} | (call if text_at(call, "id") in given else item_ids.own_call(call))
            for call in calls
        ]
        told = item_ids.own_message(choice.get("id"), set_apart(notice, _texts(kept))) if notice else None
        return _with_output(choice, placed(kept, [*map(is_call, items)], whole, told))

    def is_awaited(self, call: Json) -> bool:
        return bool(text_at(call, "caller", "caller_id"))

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        *earlier, last = written = [objects(attempt["output"]) for attempt in attempts]
        # What the provider ran in a hidden attempt has happened, and a later item may be its result.
        kept = [*map(_of_the_provider, earlier), objects(choice["output"])]
        idle = _idle_programs([item for items in kept for item in items]) if any(map(is_call, last)) or earlier else []
        output = [
            item
            for items, own in zip(kept, written, strict=True)
            for item in item_ids.paired(_except(items, idle), own)
        ]
        return _with_output(choice, output)

    def restored(self, request: Json) -> Json:
        items = objects(request.get("input"))
        if not any(item_ids.MARK in text_at(item, "id") for item in items):
            return request
        return request | {"input": item_ids.without_marks(_except(items, _idle_programs(items)))}

    def stored_id(self, request: Json, choice: Json) -> str:
        return "" if request.get("store") is False else text_at(choice, "id")

    def completed(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        items, missing = _input_of(request), []
        if named := _UNANSWERED.search(refusal):
            kind = "function_call_output" if named[1] == "function" else "custom_tool_call_output"
            missing = [_output_item(named[2], error) | {"type": kind}]
        elif named := _UNKNOWN.search(refusal):
            missing = _with_program(named[1], objects(as_object(delivered).get("output")))
        missing = [item for item in missing if item not in items]
        opening = [*takewhile(lambda item: item.get("type") in ("reasoning", "program"), items)]
        return request | {"input": [*opening, *missing, *items[len(opening) :]]} if missing else None

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        told = [
            _output_item(call.get("call_id"), error) | ({"caller": call["caller"]} if call.get("caller") else {})
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        told += [{"role": "user", "content": remark}] if remark else []
        items = objects(choice["output"])
        unanswered = [item for item in _for_the_client(items) if is_clients(item) and not is_call(item)]
        if request.get("conversation"):  # the upstream has added the input and the reply to it
            in_text = (item.get("call_id") for item in unanswered if item["type"] == "custom_tool_call")
            waited = [_output_item(one, _WAITED) | {"type": "custom_tool_call_output"} for one in in_text]
            return request | {"input": [*waited, *told]}
        said = item_ids.without_marks(item_ids.paired(_except(items, unanswered), items))
        if request.get("store") is False:  # its id would be looked up, and not found
            is_kept = [
                one.get("type") != "reasoning" or one.get("encrypted_content") or one.get("content") for one in said
            ]
            if not all(is_kept):
                said = [without(one, "id") if is_call(one) else one for one in compress(said, is_kept)]
        return request | {"input": [*_input_of(request), *said, *told]}

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def stream(self) -> ResponsesStream:
        return ResponsesStream()


RESPONSES = Responses()


def _has_other_type(event: Event) -> TypeGuard[ToolCall]:
    if type(event) is not ToolCall or event.form.provider != Responses.name:
        return False
    return text_at(event.node, "type") not in ("", "function", "function_call")


def _input_of(request: Json) -> list[Json]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)


def _asks_for_output(request: Json) -> bool:
    """A request may only warm the cache, or have the conversation compacted."""
    items = request.get("input")
    if isinstance(items, list) and items and text_at(items[-1], "type") == "compaction_trigger":
        return False
    return request.get("generate") is not False and not as_object(request.get("prompt_cache_options")).get("prewarm")


def _with_output(choice: Json, output: list[Json]) -> Json:
    return choice | {"output": output} | ({"output_text": "".join(_texts(output))} if "output_text" in choice else {})


def _except(items: list[Json], left_out: list[Json]) -> list[Json]:
    gone = {*map(id, left_out)}
    return [item for item in items if id(item) not in gone]


def _for_the_client(items: list[Json]) -> list[Json]:
    """The calls that the client may have to answer. The provider has run one whose output is in the same reply."""
    has_run = {text_at(item, "call_id") for item in items if text_at(item, "type").endswith("_output")} - {""}
    return [item for item in items if may_be_clients(item) and text_at(item, "call_id") not in has_run]


def _of_the_provider(items: list[Json]) -> list[Json]:
    """A reply's items about what the provider ran, each with the reasoning that may have led to it."""
    kept = [item for item in _except(items, _for_the_client(items)) if item.get("type") != "message"]
    while kept and kept[-1].get("type") == "reasoning":
        kept.pop()
    return kept


def _with_program(call_id: str, items: list[Json]) -> list[Json]:
    """A reply's call, after the program that made it, if one did, and the reasoning that led to that."""
    calls = [without(item, "id") for item in items if item.get("call_id") == call_id][:1]
    callers = [text_at(call, "caller", "caller_id") for call in calls]
    kept = [item for item in items if item.get("type") == "reasoning" or item.get("call_id") in callers]
    return [*item_ids.without_marks(item_ids.paired(kept, items)), *calls] if any(callers) else calls


def _idle_programs(items: list[Json]) -> list[Json]:
    """The programs that have neither an output nor a call, since that was blocked."""
    programs = [item for item in items if item.get("type") == "program"]
    known = {text_at(item, "caller", "caller_id") for item in items if programs}
    known |= {text_at(item, "call_id") for item in items if programs and item.get("type") == "program_output"}
    return [item for item in programs if text_at(item, "call_id") not in known]


def _schemaless(item: Json) -> SchemalessCall:
    kind, name = text_at(item, "type"), text_at(item, "name")
    if not name:
        kinds = (kind.removesuffix("_call"), kind, *(["shell"] if "shell" in kind else ()))
        return SchemalessCall(item, kinds, is_named_by_type=True)
    owner = text_at(item, "namespace") or text_at(item, "server_label")
    names = (name, f"{owner}.{name}") if owner else (name,)
    return SchemalessCall(item, names, text_at(item, "input") if kind == "custom_tool_call" else None)


def _stored_item(part: Part) -> list[Event]:
    """Its id shows whether it is a message, reasoning or a call, none of which adds a tool."""
    kind = text_at(part.fields, "id").partition("_")[0]
    return [Gap() if kind in ("msg", "rs") else Gap("turns", may_add_tools=kind != "fc")]


def _added_tools(part: Part) -> list[Event]:
    return [ToolChange(defined=tuple(items_of(part.fields.get("tools"))))]


def _updated_tools(part: Part) -> list[Event]:
    if not (update := fields_of(part.fields.get("tools"))):
        return []
    entries = [*map(fields_of, (*items_of(update.get("add")), *items_of(update.get("replace"))))]
    defined = tuple(entry["definition"] for entry in entries if entry.get("definition"))
    restored, removed = _named(entry.get("reference") for entry in entries), _named(items_of(update.get("remove")))
    return [ToolChange(defined, restored, removed, removes_others=update.get("replace") is not None)]


def _named(references: Iterable[Any]) -> tuple[ToolName, ...]:
    """The tools that references stand for, but for those that the provider runs."""
    return tuple(
        (text_at(one, "name"), None)
        if kind == "namespace"
        else (text_at(one, "namespace") or None, text_at(one, "name"))
        for one in references
        if (kind := text_at(one, "type")) in ("function", "custom", "namespace")
    )


def _output_item(call_id: Json, output: str) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _texts(items: list[Json]) -> list[str]:
    messages = (item for item in objects(items) if item.get("type") == "message")
    return [text_at(part, "text") for message in messages for part in objects(message.get("content"))]
