"""The ids of items in OpenAI's Responses, which the provider looks up when a client sends them back.

It refuses an id that it never gave, and reasoning that is not followed by the item that it led to. Clients demand an
id on every item, and a stream cannot take back reasoning that it has shown. So the gateway marks the ids of such
items, and `without_marks` mends the next request by the marks alone.
"""

from collections.abc import Sequence
from itertools import pairwise

from refraction.messages.fields import text_at, without
from refraction.messages.ids import short_id
from refraction.model.values import Json

MARK = "_refraction"
"""It stands within an id that the gateway made up. At the end of the provider's id, it disowns the reasoning before."""
_UNKNOWN_NOTICE = "Refraction did not let a tool call run."


def own_id(prefix: str, seed: Json) -> str:
    return f"{prefix}{MARK}_{short_id(str(seed))}"


def own_call(call: Json) -> Json:
    return call | {"id": own_id("fc", call.get("call_id"))}


def own_message(seed: Json, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": own_id("msg", seed),
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def is_reference(item: Json) -> bool:
    """Its type may be left out."""
    return item.get("type") == "item_reference" or ("id" in item and without(item, "id") in ({}, {"type": None}))


def paired(kept: Sequence[Json], written: Sequence[Json]) -> list[Json]:
    """What is kept of the items that the provider wrote. Reasoning that lost the item after it is disowned, or goes."""
    if not any(map(_is_bound, written)):
        return [*kept]
    were, are = _followers(written), _followers(kept)
    lost: set[str] = set()
    for reasoning in [item["id"] for item in reversed(written) if _is_bound(item)]:
        if are.get(reasoning) != were[reasoning] or were[reasoning] in lost:
            lost.add(reasoning)
    is_orphaned = False
    for item in written:  # with its id, a call would be refused for the lack of its reasoning
        is_orphaned = item["id"] in lost if _is_bound(item) else is_orphaned
        lost.update([text_at(item, "id")] if is_orphaned and item.get("type") == "function_call" else ())
    backwards: list[Json] = []
    for item in reversed(kept):
        if text_at(item, "id") not in lost:
            backwards.append(item)
        elif not _is_bound(item):
            backwards.append(own_call(item))
        elif backwards and MARK in text_at(backwards[-1], "id"):
            backwards.append(item)
    return backwards[::-1]


def after_shown(shown: Sequence[Json], unshown: Sequence[Json], wanted: Sequence[Json]) -> list[Json]:
    """The wanted items, to follow the part of a reply that a stream has shown in place of the rest."""
    taken = {text_at(item, "id") for item in shown} - {""}
    items = [
        item | {"id": own_id(item["id"].partition("_")[0], item["id"])} if text_at(item, "id") in taken else item
        for item in wanted
    ]  # some servers number the items of each reply alike
    if not shown or not _is_bound(shown[-1]) or _ids(items[:1]) == _ids(unshown[:1]):
        return items
    first, *rest = items or [own_message(shown[-1]["id"], "")]
    return [first if MARK in text_at(first, "id") else first | {"id": text_at(first, "id") + MARK}, *rest]


def without_marks(items: Sequence[Json]) -> list[Json]:
    """A request's items as the provider takes them."""
    done: list[Json] = []
    for item in items:
        if MARK not in (item_id := text_at(item, "id")):
            done.append(item)
            continue
        while done and _is_bound(done[-1]):
            done.pop()
        if item_id.endswith(MARK):
            done.append(item | {"id": item_id.removesuffix(MARK)})
        elif item.get("type") == "reasoning" or item_id.startswith("rs_"):
            continue
        elif is_reference(item) or item.get("role") == "assistant":
            done += [{"role": "assistant", "content": text}] if (text := _text_of(item)) else []
        else:
            done.append(without(item, "id"))
    return done


def _text_of(message: Json) -> str:
    """Of a message that the gateway wrote. The provider has no copy, so a reference can give only the gist."""
    if is_reference(message):
        return _UNKNOWN_NOTICE if message["id"].startswith("msg_") else ""
    content = message.get("content")
    return "".join(text_at(part, "text") for part in content) if isinstance(content, list) else str(content or "")


def _is_bound(item: Json) -> bool:
    """Whether it is reasoning that only the provider can read. An open model's is plain text, and stands alone."""
    item_id = text_at(item, "id")
    if item.get("type") == "reasoning":
        return bool(item_id and (item.get("encrypted_content") or not item.get("content")))
    return item_id.startswith("rs_") and is_reference(item)


def _ids(items: Sequence[Json]) -> list[tuple[Json, Json]]:
    return [(item.get("id"), item.get("call_id")) for item in items]


def _followers(items: Sequence[Json]) -> dict[str, str]:
    return dict(pairwise([*(text_at(item, "id") for item in items), ""]))
