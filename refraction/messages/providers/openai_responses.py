"""OpenAI's Responses API: its items, requests and stream."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, pairwise, takewhile
from typing import Any, Literal, TypeGuard

from refraction.messages import parts
from refraction.messages.api import (
    FAILURE,
    HELD,
    OPENING,
    SILENT,
    VISIBLE,
    Api,
    BlockStream,
    EventInfo,
    EventKind,
    FinalChoice,
    RequestOptions,
    SchemalessCall,
    as_new_paragraph,
    fill_call_slots,
    remainder,
    replace_part,
)
from refraction.messages.events import Ending, Event, Form, Gap, Stop, ToolCall, ToolChange, ToolName
from refraction.messages.fields import Fields, as_object, fields_of, items_of, objects, text_at, with_field, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, endings, extended, instructions, short_id
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

HOSTED_TYPES = (
    *("mcp_call", "mcp_approval_request", "mcp_list_tools", "tool_search_call", "program"),
    *("web_search_call", "file_search_call", "computer_call", "code_interpreter_call", "image_generation_call"),
    *("shell_call", "local_shell_call", "apply_patch_call"),
    *("multi_agent_call", "agent_message", "clock_call", "video_read_call", "video_metadata_call"),
)
"""The types of the calls to tools that the provider defines."""
_STORED: dict[str, Literal["content", "turns", "conversation"]] = {
    "previous_response_id": "turns",
    "conversation": "conversation",
    "prompt": "content",
}
"""The keys of a request that stand for what the provider keeps."""
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")
_REPEATED_KEYS = ("instructions", "input", "prompt", "tools", "tool_choice", "metadata")
"""The keys of the request that a response repeats."""
_NOT_RUN_YET = "It did not run, because another call of the reply is faulty. Send it again with that one."
_UNANSWERED = lazy_pattern(r"No tool output found for (function|custom tool) call ([\w-]+)")
_UNKNOWN = lazy_pattern(r"No tool call found for (?:function|custom tool) call output with call_id ([\w-]+)")
_MARK = "_refraction"
"""Marks an id that the gateway made up. At the end of a provider's id, it says to drop the reasoning before it."""
_UNKNOWN_NOTICE = "Refraction did not let a tool call run."
_CLIENT_CALL_TYPES = (
    *("function_call", "custom_tool_call", "computer_call"),
    *("local_shell_call", "shell_call", "apply_patch_call", "mcp_approval_request"),
)
_IDENTITY = ("type", "name", "input")
_OPENING_TYPES = ("response.created", "response.queued", "response.in_progress")
_ARGUMENT_TYPES = ("response.function_call_arguments.delta", "response.function_call_arguments.done")
_CLOSING_TYPES = ("response.completed", "response.incomplete")


class Responses(Api):
    name = "responses"
    roles = dict.fromkeys(_RESULT_TYPES, "tool")
    keys = {"status": KeyKind.STOP_REASON, **dict.fromkeys(_REPEATED_KEYS, KeyKind.REQUEST)}
    endings = endings(finished="completed", out_of_room="incomplete", interrupted="failed cancelled in_progress queued")
    history_key = "input"
    answers_by_id = True
    route = "/responses"
    id_key = "call_id"
    background_key = b'"background"'
    id_marker = _MARK.encode()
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
        """Give its type to each reference to a stored item, which may lack one."""
        if type(listed) is not list or not any(type(one) is dict and len(one) < 3 and "id" in one for one in listed):
            return listed
        return [one | {"type": "item_reference"} if _is_reference(as_object(one)) else one for one in listed]

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, message[:-1], calls)

    def with_id(self, node: Any, form: Form, call_id: str, old_id: str | None) -> Any:
        """Set the call's id, and also the item's own id, which must be distinct too."""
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

    def options(self, request: Json) -> RequestOptions:
        choice = request.get("tool_choice")
        is_list = as_object(choice).get("type") == "allowed_tools"
        named = objects(choice.get("tools") if is_list else [choice])
        names = [one.get("name") for one in named if one.get("type") in ("function", "custom")]
        text_format = as_object(as_object(request.get("text")).get("format")).get("type")
        needs_call = choice.get("mode") == "required" if is_list else bool(named) or choice == "required"
        return RequestOptions(
            reads_text=choice != "none" and text_format in (None, "text"),
            needs_call=needs_call and _asks_for_output(request),
            only=frozenset(map(str, names)) if names and len(names) == len(named) else None,
            one_call=request.get("parallel_tool_calls") is False,
            is_stored=bool(request.get("previous_response_id") or request.get("conversation")),
            is_chained=bool(request.get("previous_response_id")),
            previous=text_at(request, "previous_response_id"),
            is_background=bool(request.get("background") and not request.get("stream")),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("output"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [item for item in objects(choice["output"]) if _is_call(item)]

    def trimmed(self, choice: Json) -> Json:
        return without(choice, *_REPEATED_KEYS) | {"object": "response"}  # which some servers leave out

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        return [_schemaless(item) for item in _client_calls(objects(choice["output"])) if not _is_call(item)]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        new = self.new_call(call.node.get("call_id") or call.node.get("id"), name, "{}")
        return choice | {"output": replace_part(choice["output"], call.node, new)}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        items = objects(choice["output"])
        cut_off = () if is_finished else {id(item) for item in _client_calls(items) if _is_client_call(item)}
        kept = [None if id(item) in cut_off else _with_new_texts(item, texts) for item in items]
        given = {text_at(item, "id") for item in items} - {""}
        whole = [
            {"status": "completed"} | (call if text_at(call, "id") in given else _own_call(call)) for call in calls
        ]
        told = _own_message(choice.get("id"), as_new_paragraph(notice, _texts(kept))) if notice else None
        return _with_output(choice, fill_call_slots(kept, [*map(_is_call, items)], whole, told))

    def is_from_program(self, call: Json) -> bool:
        return bool(text_at(call, "caller", "caller_id"))

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        *earlier, last = written = [objects(attempt["output"]) for attempt in attempts]
        # What the provider ran in a hidden attempt has happened, and a later item may be its result.
        kept = [*map(_hosted_items, earlier), objects(choice["output"])]
        idle = _idle_programs([item for items in kept for item in items]) if any(map(_is_call, last)) or earlier else []
        output = [
            item for items, own in zip(kept, written, strict=True) for item in _keep_pairs(_except(items, idle), own)
        ]
        return _with_output(choice, output)

    def without_own_ids(self, request: Json) -> Json:
        items = objects(request.get("input"))
        if not any(_MARK in text_at(item, "id") for item in items):
            return request
        return request | {"input": _without_marks(_except(items, _idle_programs(items)))}

    def stored_id(self, request: Json, choice: Json) -> str:
        return "" if request.get("store") is False else text_at(choice, "id")

    def with_missing_pairs(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        items, missing = _input_of(request), []
        if named := _UNANSWERED.search(refusal):
            kind = "function_call_output" if named[1] == "function" else "custom_tool_call_output"
            missing = [_output_item(named[2], error) | {"type": kind}]
        elif named := _UNKNOWN.search(refusal):
            missing = _with_program(named[1], objects(as_object(delivered).get("output")))
        missing = [item for item in missing if item not in items]
        opening = [*takewhile(lambda item: item.get("type") in ("reasoning", "program"), items)]
        return request | {"input": [*opening, *missing, *items[len(opening) :]]} if missing else None

    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        told = [
            _output_item(call.get("call_id"), error) | ({"caller": call["caller"]} if call.get("caller") else {})
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        told += [{"role": "user", "content": remark}] if remark else []
        items = objects(choice["output"])
        unanswered = [item for item in _client_calls(items) if _is_client_call(item) and not _is_call(item)]
        if request.get("conversation"):  # the upstream has added the input and the reply to it
            in_text = (item.get("call_id") for item in unanswered if item["type"] == "custom_tool_call")
            waited = [_output_item(one, _NOT_RUN_YET) | {"type": "custom_tool_call_output"} for one in in_text]
            return request | {"input": [*waited, *told]}
        said = _without_marks(_keep_pairs(_except(items, unanswered), items))
        if request.get("store") is False:  # its id would be looked up, and not found
            is_kept = [
                one.get("type") != "reasoning" or one.get("encrypted_content") or one.get("content") for one in said
            ]
            if not all(is_kept):
                said = [without(one, "id") if _is_call(one) else one for one in compress(said, is_kept)]
        return request | {"input": [*_input_of(request), *said, *told]}

    def stream(self) -> "ResponsesStream":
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
    """Whether the request wants a reply. It may only warm the cache, or have the conversation compacted."""
    items = request.get("input")
    if isinstance(items, list) and items and text_at(items[-1], "type") == "compaction_trigger":
        return False
    return request.get("generate") is not False and not as_object(request.get("prompt_cache_options")).get("prewarm")


def _with_output(choice: Json, output: list[Json]) -> Json:
    return choice | {"output": output} | ({"output_text": "".join(_texts(output))} if "output_text" in choice else {})


def _except(items: list[Json], left_out: list[Json]) -> list[Json]:
    gone = {*map(id, left_out)}
    return [item for item in items if id(item) not in gone]


def _client_calls(items: list[Json]) -> list[Json]:
    """Return the calls that the client may have to answer. One whose output is in the same reply has already run."""
    has_run = {text_at(item, "call_id") for item in items if text_at(item, "type").endswith("_output")} - {""}
    return [item for item in items if _may_be_client_call(item) and text_at(item, "call_id") not in has_run]


def _hosted_items(items: list[Json]) -> list[Json]:
    """Return a reply's items about what the provider ran, each with the reasoning that may have led to it."""
    kept = [item for item in _except(items, _client_calls(items)) if item.get("type") != "message"]
    while kept and kept[-1].get("type") == "reasoning":
        kept.pop()
    return kept


def _with_program(call_id: str, items: list[Json]) -> list[Json]:
    """Return a reply's call, preceded by the program that made it, if any, and by that program's reasoning."""
    calls = [without(item, "id") for item in items if item.get("call_id") == call_id][:1]
    callers = [text_at(call, "caller", "caller_id") for call in calls]
    kept = [item for item in items if item.get("type") == "reasoning" or item.get("call_id") in callers]
    return [*_without_marks(_keep_pairs(kept, items)), *calls] if any(callers) else calls


def _idle_programs(items: list[Json]) -> list[Json]:
    """Return the programs that have neither an output nor a call, because their call was blocked."""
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
    """Read a reference as a gap. Its id shows whether it is a message, reasoning or a call, which add no tools."""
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
    """Return the tools that references stand for, except those that the provider runs."""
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


def _is_call(block: Json) -> bool:
    return bool(block.get("type") == "function_call")


def _is_client_call(item: Json) -> bool:
    """Whether the client runs this call. Only a function's can be judged, but the others must be whole too."""
    is_call_of_a_kind = str(item.get("type")).endswith("_call")
    return item.get("type") in _CLIENT_CALL_TYPES or (is_call_of_a_kind and item.get("execution") == "client")


def _may_be_client_call(item: Json) -> bool:
    """Whether it is the client's call, or of a new type that may be one."""
    is_new = item.get("type") not in (None, "", "function", "mcp_call")
    return _is_client_call(item) or (is_new and "name" in item and "arguments" in item)


def _with_new_texts(block: Json, texts: Mapping[str, str]) -> Json:
    parts = objects(block.get("content")) if block.get("type") == "message" else []
    if not any(part.get("text") in texts for part in parts):
        return block
    parts = [part | {"text": texts[part["text"]]} if part.get("text") in texts else part for part in parts]
    return block | {"content": parts} if any(part.get("text") != "" for part in parts) else None


# Item ids
#
# The provider looks up the id of each item that a client sends back. It refuses an id that it never gave, and
# reasoning that is not followed by the item that it led to. But clients demand an id on every item, and a stream
# cannot take back reasoning that it has shown. So the gateway marks the ids of such items, and `_without_marks` mends
# the next request by the marks alone.


def _own_id(prefix: str, seed: Json) -> str:
    return f"{prefix}{_MARK}_{short_id(str(seed))}"


def _own_call(call: Json) -> Json:
    return call | {"id": _own_id("fc", call.get("call_id"))}


def _own_message(seed: Json, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": _own_id("msg", seed),
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def _is_reference(item: Json) -> bool:
    """Whether an item refers to a stored one. Its type may be left out."""
    return item.get("type") == "item_reference" or ("id" in item and without(item, "id") in ({}, {"type": None}))


def _keep_pairs(kept: Sequence[Json], written: Sequence[Json]) -> list[Json]:
    """Mend the `kept` items where reasoning has lost the item that followed it in `written`.

    Such reasoning is dropped, unless a marked id follows it. The calls that it led to get ids of the gateway's own.
    """
    if not any(map(_is_opaque_reasoning, written)):
        return [*kept]
    were, are = _followers(written), _followers(kept)
    lost: set[str] = set()
    for reasoning in [item["id"] for item in reversed(written) if _is_opaque_reasoning(item)]:
        if are.get(reasoning) != were[reasoning] or were[reasoning] in lost:
            lost.add(reasoning)
    is_orphaned = False
    for item in written:  # with its id, a call would be refused for the lack of its reasoning
        is_orphaned = item["id"] in lost if _is_opaque_reasoning(item) else is_orphaned
        lost.update([text_at(item, "id")] if is_orphaned and item.get("type") == "function_call" else ())
    backwards: list[Json] = []
    for item in reversed(kept):
        if text_at(item, "id") not in lost:
            backwards.append(item)
        elif not _is_opaque_reasoning(item):
            backwards.append(_own_call(item))
        elif backwards and _MARK in text_at(backwards[-1], "id"):
            backwards.append(item)
    return backwards[::-1]


def _fit_after_shown(shown: Sequence[Json], unshown: Sequence[Json], wanted: Sequence[Json]) -> list[Json]:
    """Adjust the wanted items, so that they can follow the items that a stream has already shown."""
    taken = {text_at(item, "id") for item in shown} - {""}
    items = [
        item | {"id": _own_id(item["id"].partition("_")[0], item["id"])} if text_at(item, "id") in taken else item
        for item in wanted
    ]  # some servers number the items of each reply alike
    if not shown or not _is_opaque_reasoning(shown[-1]) or _ids(items[:1]) == _ids(unshown[:1]):
        return items
    first, *rest = items or [_own_message(shown[-1]["id"], "")]
    return [first if _MARK in text_at(first, "id") else first | {"id": text_at(first, "id") + _MARK}, *rest]


def _without_marks(items: Sequence[Json]) -> list[Json]:
    """Remove the gateway's ids from a request's items, and the reasoning that they cut off."""
    done: list[Json] = []
    for item in items:
        if _MARK not in (item_id := text_at(item, "id")):
            done.append(item)
            continue
        while done and _is_opaque_reasoning(done[-1]):
            done.pop()
        if item_id.endswith(_MARK):
            done.append(item | {"id": item_id.removesuffix(_MARK)})
        elif item.get("type") == "reasoning" or item_id.startswith("rs_"):
            continue
        elif _is_reference(item) or item.get("role") == "assistant":
            done += [{"role": "assistant", "content": text}] if (text := _text_of(item)) else []
        else:
            done.append(without(item, "id"))
    return done


def _text_of(message: Json) -> str:
    """Return the text of a message that the gateway wrote. For a reference, only the gist is known."""
    if _is_reference(message):
        return _UNKNOWN_NOTICE if message["id"].startswith("msg_") else ""
    content = message.get("content")
    return "".join(text_at(part, "text") for part in content) if isinstance(content, list) else str(content or "")


def _is_opaque_reasoning(item: Json) -> bool:
    """Whether it is reasoning that only the provider can read. An open model's is plain text, and stands alone."""
    item_id = text_at(item, "id")
    if item.get("type") == "reasoning":
        return bool(item_id and (item.get("encrypted_content") or not item.get("content")))
    return item_id.startswith("rs_") and _is_reference(item)


def _ids(items: Sequence[Json]) -> list[tuple[Json, Json]]:
    return [(item.get("id"), item.get("call_id")) for item in items]


def _followers(items: Sequence[Json]) -> dict[str, str]:
    return dict(pairwise([*(text_at(item, "id") for item in items), ""]))


# The stream


class ResponsesStream(BlockStream):
    index_key = "output_index"
    blocks_key = "output"
    frame_types = (*_OPENING_TYPES, *_CLOSING_TYPES)
    is_call = staticmethod(_is_call)
    with_new_texts = staticmethod(_with_new_texts)

    def __init__(self) -> None:
        super().__init__()
        self._openers: list[Json] = []
        self._last: dict[str, Json] = {}
        self._items: dict[int, Json] = {}
        self._named: dict[str, int] = {}
        self._arguments: dict[int, list[str]] = {}
        self._said_arguments: dict[int, Json] = {}
        self._shown: dict[tuple[int, int], list[str]] = {}
        self._ended_parts: set[tuple[int, int]] = set()
        self._number = -1

    @property
    def is_recognised(self) -> bool:
        return bool(self._openers or self._items or self._last)

    def is_text(self, block: Json) -> bool:
        return bool(block.get("type") == "message")

    def take(self, event: Json) -> EventInfo:
        kind, index = event.get("type"), self._index_of(event)
        if kind in _ARGUMENT_TYPES and not _is_call(self._items[index]):
            raise ValueError("arguments belong to no call")
        if kind == "response.output_text.delta":
            return EventInfo(
                EventKind.VISIBLE if event["delta"] else EventKind.OPENING, ((_part_of(event), event["delta"]),)
            )
        if kind == "response.function_call_arguments.delta":
            self._arguments.setdefault(index, []).append(event["delta"])
            return HELD
        if kind == "response.function_call_arguments.done":
            self._said_arguments[index] = event.get("arguments")
            return HELD
        if kind in ("response.output_item.added", "response.output_item.done") and (item := event.get("item")):
            return self._take_item(index, item, is_done=kind == "response.output_item.done")
        if kind in ("response.output_text.done", "response.content_part.done"):
            return EventInfo(EventKind.SILENT, ((_part_of(event), None),))
        if kind in _OPENING_TYPES:
            self._openers.append(event)
            self.is_irregular |= any(map(_may_be_client_call, objects(event["response"].get("output"))))
            return HELD if self.is_irregular else OPENING
        if kind in _CLOSING_TYPES:
            self._last, self.is_whole, self.is_over = event, True, True
            return HELD
        if kind in ("error", "response.failed") or (kind is None and event.get("error")):
            return FAILURE
        return OPENING if kind == "response.content_part.added" else SILENT if kind == "keepalive" else VISIBLE

    def _index_of(self, event: Json) -> int:
        """Return the index of the event's item, and add it if it is missing. llama.cpp numbers no items."""
        item = as_object(event.get("item"))
        names = [name for name in (event.get("item_id"), item.get("id"), item.get("call_id")) if name]
        if not isinstance(event.get("output_index"), int):
            if not names:
                return 0
            event["output_index"] = next((self._named[one] for one in names if one in self._named), len(self._items))
        self._named |= dict.fromkeys(names if item else (), event["output_index"])
        return int(event["output_index"])

    def _take_item(self, index: int, item: Json, *, is_done: bool) -> EventInfo:
        earlier = self._items.get(index)
        if earlier and earlier.get("type") != item.get("type"):
            raise ValueError("two items have one index")
        self._items[index] = item
        if earlier and _is_call(earlier):
            self.is_irregular |= not is_done or earlier.get("name") != item.get("name")
        if _may_be_client_call(item):
            return HELD
        return VISIBLE if item.get("type") not in ("message", "reasoning") else SILENT if is_done else OPENING

    def blocks(self) -> dict[int, Json]:
        """Return the items by index. The last event has them all, unless the server leaves that to the client."""
        output = objects(as_object(self._last.get("response")).get("output"))
        if len(output) == len(self._items):
            return dict(zip(sorted(self._items), output, strict=True))
        return dict(enumerate(output)) or self._items

    def reply(self) -> Json:
        blocks = self.blocks()
        for index, item in self._items.items():
            judged = blocks.get(index, {})
            said = ("".join(self._arguments.get(index, ())), self._said_arguments.get(index), item.get("arguments"))
            if _is_call(item):
                self.is_irregular |= item.get("name") != judged.get("name")
                self.is_irregular |= any(one and one != judged.get("arguments") for one in said)
            elif _may_be_client_call(item) and any(item.get(key) and item[key] != judged.get(key) for key in _IDENTITY):
                raise ValueError("a call is not in the reply as it was streamed")
        return self._last["response"] | {"output": [item for _, item in sorted(blocks.items())]}

    def sent(self, event: Json) -> None:
        kind = event.get("type")
        self._has_begun |= kind in _OPENING_TYPES
        if isinstance(number := event.get("sequence_number"), int):
            self._number = number
        if kind in ("response.output_text.delta", "response.content_part.added"):
            self._begun.add(event.get("output_index", 0))
            self._shown.setdefault(_part_of(event), []).append(event.get("delta", ""))
        elif kind == "response.content_part.done":
            self._ended_parts.add(_part_of(event))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._begun.add(index := event.get("output_index", 0))
            self._ended.update([index] if kind == "response.output_item.done" else ())

    def length_of_text(self, event: Json) -> int:
        return len(event["delta"])

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        head = event | {"delta": event["delta"][:length]} | ({"logprobs": []} if "logprobs" in event else {})
        return head, event | {"delta": event["delta"][length:]}

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        for number, event in enumerate(super().ending(unsent, finals, usage), self._number + 1):
            yield event | {"sequence_number": number}

    def failure(self, error: Json) -> Json:
        """Make an error event that is flat, as the API's is, and also has `error`, without which SDKs do not raise."""
        return {**error["error"], "type": "error", "sequence_number": self._number + 1, **error}

    def without_calls(self, failure: Json) -> Json:
        if not isinstance(response := failure.get("response"), dict):
            return failure
        output = [item for item in objects(response.get("output")) if not _may_be_client_call(item)]
        return failure | {"response": response | {"output": output} | self._identity()}

    def _identity(self) -> Json:
        """Return the id that the client has seen, because it refuses a stream whose id changes."""
        return {"id": self._openers[0]["response"].get("id")} if self._has_begun else {}

    def _opening(self, final: FinalChoice) -> Iterator[Json]:
        openers = final.source._openers if isinstance(final.source, ResponsesStream) else self._openers
        for event in openers:
            yield event | {"response": event["response"] | {"id": final.choice.get("id"), "output": []}}

    def _after(self, shown: Sequence[Json], wanted: Sequence[Json]) -> Sequence[Json]:
        written = [item for _, item in sorted(self.blocks().items())]
        return _fit_after_shown(shown, written[len(shown) :], wanted)

    def _closed(self, index: int, block: Json) -> tuple[Json, list[Json]]:
        old = self.blocks()[index]
        parts = []
        for place, part in enumerate(objects((block or old).get("content"))):
            shown = "".join(self._shown.get((index, place), ()))
            parts.append(
                part | {"text": shown + remainder(part["text"] if block else "", shown)} if "text" in part else part
            )
        block = old | {"content": parts}
        return block, [*self._content(index, block), _item_event("done", index, block)]

    def _written(self, index: int, block: Json) -> Iterator[Json]:
        empty: Json = (
            {"arguments": ""} if _is_call(block) else {"content": []} if block.get("type") == "message" else {}
        )
        yield _item_event("added", index, block | empty | ({"status": "in_progress"} if empty else {}))
        if _is_call(block):
            place, arguments = {"item_id": block.get("id"), "output_index": index}, block.get("arguments")
            yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
            yield {
                "type": "response.function_call_arguments.done",
                **place,
                "name": block.get("name"),
                "arguments": arguments,
            }
        elif empty:
            yield from self._content(index, block)
        yield _item_event("done", index, block)

    def _content(self, index: int, message: Json) -> Iterator[Json]:
        for number, part in enumerate(objects(message.get("content"))):
            if (index, number) in self._ended_parts:
                continue
            place = {"item_id": message.get("id"), "output_index": index, "content_index": number}
            is_text = part.get("type") == "output_text"
            if (index, number) not in self._shown:
                yield {"type": "response.content_part.added", **place, "part": part | ({"text": ""} if is_text else {})}
            if is_text:
                if text := remainder(part["text"], "".join(self._shown.get((index, number), ()))):
                    yield {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
                yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}

    def _closing(self, final: FinalChoice, blocks: list[Json], usage: Json) -> Iterator[Json]:
        last = final.source._last if isinstance(final.source, ResponsesStream) else {}
        kind = "response.incomplete" if final.choice.get("status") == "incomplete" else "response.completed"
        response = final.choice | {"output": blocks, "usage": usage} | self._identity()
        yield last | {"type": kind, "response": response}


def _part_of(event: Json) -> tuple[int, int]:
    return event.get("output_index", 0), event.get("content_index", 0)


def _item_event(stage: str, index: int, item: Json) -> Json:
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
