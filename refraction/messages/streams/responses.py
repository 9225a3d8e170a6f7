"""The events of OpenAI's Responses."""

from collections.abc import Iterator, Mapping, Sequence

from refraction.messages import item_ids
from refraction.messages.fields import as_object, objects
from refraction.messages.streams.blocks import BlockStream
from refraction.messages.streams.stream import FAILS, HELD, LOUD, OPENS, QUIET, Final, Role, Seen, remainder
from refraction.model.values import Json

_CLIENTS = (
    *("function_call", "custom_tool_call", "computer_call"),
    *("local_shell_call", "shell_call", "apply_patch_call", "mcp_approval_request"),
)
_IDENTITY = ("type", "name", "input")
_OPENING = ("response.created", "response.queued", "response.in_progress")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.function_call_arguments.done")
_CLOSING = ("response.completed", "response.incomplete")


def is_call(block: Json) -> bool:
    return bool(block.get("type") == "function_call")


def is_clients(item: Json) -> bool:
    """Whether it is a call that the client runs. Those that are no function's cannot be judged, but must be whole."""
    is_call_of_a_kind = str(item.get("type")).endswith("_call")
    return item.get("type") in _CLIENTS or (is_call_of_a_kind and item.get("execution") == "client")


def may_be_clients(item: Json) -> bool:
    """Whether it is the client's call, or of a new type that may be one."""
    is_new = item.get("type") not in (None, "", "function", "mcp_call")
    return is_clients(item) or (is_new and "name" in item and "arguments" in item)


def retexted(block: Json, texts: Mapping[str, str]) -> Json:
    parts = objects(block.get("content")) if block.get("type") == "message" else []
    if not any(part.get("text") in texts for part in parts):
        return block
    parts = [part | {"text": texts[part["text"]]} if part.get("text") in texts else part for part in parts]
    return block | {"content": parts} if any(part.get("text") != "" for part in parts) else None


class ResponsesStream(BlockStream):
    index_key = "output_index"
    blocks_key = "output"
    frame_types = (*_OPENING, *_CLOSING)
    is_call = staticmethod(is_call)
    retexted = staticmethod(retexted)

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

    def take(self, event: Json) -> Seen:
        kind, index = event.get("type"), self._index_of(event)
        if kind in _ARGUMENTS and not is_call(self._items[index]):
            raise ValueError("arguments belong to no call")
        if kind == "response.output_text.delta":
            return Seen(Role.LOUD if event["delta"] else Role.OPENS, ((_part_of(event), event["delta"]),))
        if kind == "response.function_call_arguments.delta":
            self._arguments.setdefault(index, []).append(event["delta"])
            return HELD
        if kind == "response.function_call_arguments.done":
            self._said_arguments[index] = event.get("arguments")
            return HELD
        if kind in ("response.output_item.added", "response.output_item.done") and (item := event.get("item")):
            return self._take_item(index, item, is_done=kind == "response.output_item.done")
        if kind in ("response.output_text.done", "response.content_part.done"):
            return Seen(Role.QUIET, ((_part_of(event), None),))
        if kind in _OPENING:
            self._openers.append(event)
            self.is_irregular |= any(map(may_be_clients, objects(event["response"].get("output"))))
            return HELD if self.is_irregular else OPENS
        if kind in _CLOSING:
            self._last, self.is_whole, self.is_over = event, True, True
            return HELD
        if kind in ("error", "response.failed") or (kind is None and event.get("error")):
            return FAILS
        return OPENS if kind == "response.content_part.added" else QUIET if kind == "keepalive" else LOUD

    def _index_of(self, event: Json) -> int:
        """llama.cpp numbers no items, so an event that lacks the number is given it."""
        item = as_object(event.get("item"))
        names = [name for name in (event.get("item_id"), item.get("id"), item.get("call_id")) if name]
        if not isinstance(event.get("output_index"), int):
            if not names:
                return 0
            event["output_index"] = next((self._named[one] for one in names if one in self._named), len(self._items))
        self._named |= dict.fromkeys(names if item else (), event["output_index"])
        return int(event["output_index"])

    def _take_item(self, index: int, item: Json, *, is_done: bool) -> Seen:
        earlier = self._items.get(index)
        if earlier and earlier.get("type") != item.get("type"):
            raise ValueError("two items have one index")
        self._items[index] = item
        if earlier and is_call(earlier):
            self.is_irregular |= not is_done or earlier.get("name") != item.get("name")
        if may_be_clients(item):
            return HELD
        return LOUD if item.get("type") not in ("message", "reasoning") else QUIET if is_done else OPENS

    def blocks(self) -> dict[int, Json]:
        """The last event has them all, unless the server leaves that to the client."""
        output = objects(as_object(self._last.get("response")).get("output"))
        if len(output) == len(self._items):
            return dict(zip(sorted(self._items), output, strict=True))
        return dict(enumerate(output)) or self._items

    def reply(self) -> Json:
        blocks = self.blocks()
        for index, item in self._items.items():
            judged = blocks.get(index, {})
            said = ("".join(self._arguments.get(index, ())), self._said_arguments.get(index), item.get("arguments"))
            if is_call(item):
                self.is_irregular |= item.get("name") != judged.get("name")
                self.is_irregular |= any(one and one != judged.get("arguments") for one in said)
            elif may_be_clients(item) and any(item.get(key) and item[key] != judged.get(key) for key in _IDENTITY):
                raise ValueError("a call is not in the reply as it was streamed")
        return self._last["response"] | {"output": [item for _, item in sorted(blocks.items())]}

    def sent(self, event: Json) -> None:
        kind = event.get("type")
        self._has_begun |= kind in _OPENING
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

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        for number, event in enumerate(super().ending(unsent, finals, usage), self._number + 1):
            yield event | {"sequence_number": number}

    def failure(self, error: Json) -> Json:
        """The API's own event is flat. Its SDKs raise only for one that has `error`."""
        return {**error["error"], "type": "error", "sequence_number": self._number + 1, **error}

    def without_calls(self, failure: Json) -> Json:
        if not isinstance(response := failure.get("response"), dict):
            return failure
        output = [item for item in objects(response.get("output")) if not may_be_clients(item)]
        return failure | {"response": response | {"output": output} | self._identity()}

    def _identity(self) -> Json:
        """A client refuses a stream whose id changes."""
        return {"id": self._openers[0]["response"].get("id")} if self._has_begun else {}

    def _opening(self, final: Final) -> Iterator[Json]:
        openers = final.source._openers if isinstance(final.source, ResponsesStream) else self._openers
        for event in openers:
            yield event | {"response": event["response"] | {"id": final.choice.get("id"), "output": []}}

    def _after(self, shown: Sequence[Json], wanted: Sequence[Json]) -> Sequence[Json]:
        written = [item for _, item in sorted(self.blocks().items())]
        return item_ids.after_shown(shown, written[len(shown) :], wanted)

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
        empty: Json = {"arguments": ""} if is_call(block) else {"content": []} if block.get("type") == "message" else {}
        yield _item_event("added", index, block | empty | ({"status": "in_progress"} if empty else {}))
        if is_call(block):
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

    def _closing(self, final: Final, blocks: list[Json], usage: Json) -> Iterator[Json]:
        last = final.source._last if isinstance(final.source, ResponsesStream) else {}
        kind = "response.incomplete" if final.choice.get("status") == "incomplete" else "response.completed"
        response = final.choice | {"output": blocks, "usage": usage} | self._identity()
        yield last | {"type": kind, "response": response}


def _part_of(event: Json) -> tuple[int, int]:
    return event.get("output_index", 0), event.get("content_index", 0)


def _item_event(stage: str, index: int, item: Json) -> Json:
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
