"""The chunks of Chat Completions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from refraction.messages.fields import as_object, objects, without
from refraction.messages.streams.stream import FAILS, LOUD, QUIET, Final, Role, Seen, Stream, remainder
from refraction.model.values import Json, grouped

_CALLS = ("tool_calls", "function_call")
_REPEATED = frozenset({"role", "type", "id", "name", "format"})
"""Some servers say these again in each delta."""
SIGNED_THINKING = ("thinking_blocks", "reasoning_details")
"""Where LiteLLM and OpenRouter keep Claude's thinking, whose signature holds only after the same messages."""


def has_signed_thinking(message: Json, key: str) -> bool:
    return any(one.get("signature") or one.get("type") == "redacted_thinking" for one in objects(message.get(key)))


@dataclass(slots=True)
class _Choice:
    deltas: list[Json] = field(default_factory=list)
    calls: list[list[Json]] = field(default_factory=list)
    """The deltas of each call."""
    open_calls: dict[Json, list[Json]] = field(default_factory=dict)
    """By the index that the upstream gives it."""
    others: dict[str, Json] = field(default_factory=dict)
    """What stands beside the deltas, such as the stop reason."""
    shown: list[str] = field(default_factory=list)
    has_begun: bool = False

    def message(self) -> Json:
        message = {"role": "assistant", "content": None} | _merged(self.deltas)
        calls = [{"type": "function"} | without(_merged(deltas), "index") for deltas in self.calls]
        return without(message, "tool_calls") | ({"tool_calls": calls} if calls else {})


class ChatStream(Stream):
    last_word = b"[DONE]"

    def __init__(self) -> None:
        self._choices: dict[int, _Choice] = {}
        self._envelope: dict[str, Json] = {}
        self._usage: Json = None
        self._has_usage_chunk = False

    @property
    def is_recognised(self) -> bool:
        return bool(self._choices)

    def take(self, event: Json) -> Seen:
        if event.get("error"):
            return FAILS
        if "choices" not in event and "usage" not in event:
            return LOUD
        # Azure's content filter sends chunks whose id and object are empty, and a client skips those.
        self._envelope |= {key: value for key, value in event.items() if value or key not in self._envelope}
        choices = event.get("choices") or ()
        if usage := event.get("usage"):
            self._usage, self._has_usage_chunk = usage, not choices
        if not choices:
            return QUIET
        role, texts = Role.QUIET, []
        for choice in choices:
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            state = self._choices.get(index) or self._choices.setdefault(index, _Choice())
            state.deltas.append(delta)
            if isinstance(text := delta.get("content"), str) and text:
                texts.append((index, text))
            if choice.get("finish_reason") or delta.get("tool_calls") or delta.get("function_call"):
                role = Role.HELD
                state.others |= {key: value for key, value in choice.items() if value}
                self._take_calls(state, delta.get("tool_calls") or ())
            elif role is Role.QUIET and (texts or any(value for key, value in delta.items() if key != "role")):
                role = Role.LOUD
            if as_object(choice.get("message")).keys() & _CALLS:  # a client may prefer this to the deltas
                role, self.is_irregular = Role.HELD, True
        if role is Role.HELD or self.is_whole:
            self.is_whole = all("finish_reason" in state.others for state in self._choices.values())
        return Seen(role, tuple(texts))

    def _take_calls(self, state: _Choice, deltas: Sequence[Json]) -> None:
        for delta in deltas:
            index, call = delta.get("index"), state.open_calls.get(delta.get("index"))
            if call is None or _begins_another(delta, call[0]):
                self.is_irregular |= index != len(state.calls)
                state.calls.append(call := [])
                state.open_calls[index] = call
            elif _function(delta).get("name"):  # one SDK joins the names, and another keeps the last
                self.is_irregular = True
            call.append(delta)

    def reply(self) -> Json:
        choices = [
            {"finish_reason": None, **without(state.others, "delta"), "index": index, "message": state.message()}
            for index, state in sorted(self._choices.items())
        ]
        return self._envelope | {"object": "chat.completion", "choices": choices, "usage": self._usage}

    def sent(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            state = self._choices[choice.get("index") or 0]
            state.has_begun = True
            if isinstance(text := as_object(choice.get("delta")).get("content"), str):
                state.shown.append(text)

    def close(self) -> None:
        """Some servers never give a stop reason."""
        self.is_over = self.is_whole = True

    def length_of_text(self, event: Json) -> int:
        return len(event["choices"][0]["delta"]["content"]) if len(event["choices"]) == 1 else 0

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        (first,) = event["choices"]
        text, calls = first["delta"]["content"], {key: first["delta"][key] for key in _CALLS if key in first["delta"]}
        head = {"index": first.get("index") or 0, "delta": without(first["delta"], *calls) | {"content": text[:length]}}
        tail = first | {"delta": calls | {"content": text[length:]}}
        return without(event, "usage") | {"choices": [head | {"finish_reason": None}]}, event | {"choices": [tail]}

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        yield from (event for event in unsent if not event.get("choices") and not event.get("usage"))
        envelope, endings = without(self._envelope, "choices", "usage"), []
        for (index, state), final in zip(sorted(self._choices.items()), finals, strict=True):
            if final.source is not self:
                yield from (event for event in final.unsent if "choices" not in event and "usage" not in event)
            for place, choice in enumerate(self._parts(index, state, final, unsent)):
                role = {} if place or state.has_begun else {"role": "assistant"}
                part = choice | {"index": index, "delta": role | choice["delta"], "finish_reason": None}
                yield envelope | {"choices": [part]}
            last = without(final.choice, "message", "logprobs") | {"index": index, "delta": {}}
            endings.append(envelope | {"choices": [last]})
        if usage and self._has_usage_chunk:
            endings.append(envelope | {"choices": []})
        if usage and endings:
            endings[-1]["usage"] = usage
        yield from endings

    def _parts(self, index: int, state: _Choice, final: Final, unsent: Sequence[Json]) -> Iterator[Json]:
        """The reasoning and whatever else was held, then the text, then each call whole."""
        is_retried, message = final.source is not self, final.choice["message"]
        yield from self._reasoning(index, state, final, unsent)
        shown, text = "".join(state.shown), message.get("content")
        text = text if isinstance(text, str) else "" if final.source else _text_of(text)
        if is_retried:
            text = f"\n\n{text}" if shown and text else text
        elif text.startswith(shown) or not final.notice:
            text = remainder(text, shown)
        else:
            text = f"\n\n{final.notice}"
        if text or not state.has_begun:
            yield {"delta": {"content": text or None}}
        if call := message.get("function_call"):
            yield {"delta": {"function_call": call}}
        for place, call in enumerate(message.get("tool_calls") or ()):
            yield {"delta": {"tool_calls": [_as_delta(call) | {"index": place}]}}

    def _reasoning(self, index: int, state: _Choice, final: Final, unsent: Sequence[Json]) -> Iterator[Json]:
        """The held deltas without their text and calls, and with the signatures that the final message has."""
        message, own = final.choice["message"], _of_choice(unsent, index)
        held = own if final.source is self else _of_choice(final.unsent, 0)
        written, shown = _merged(state.deltas), _merged(state.deltas[: max(len(state.deltas) - len(own), 0)])
        for key in SIGNED_THINKING:
            if message.get(key) and message[key] == written.get(key):  # the rest of what is being shown
                yield from ({"delta": {key: one["delta"][key]}} for one in own if one["delta"].get(key))
            elif parts := [one for one in objects(message.get(key)) if one not in objects(shown.get(key))]:
                yield {"delta": {key: parts}}
        for choice in held:
            delta = without(choice["delta"], "role", *_CALLS, *SIGNED_THINKING)
            if isinstance(delta.get("content"), str):
                del delta["content"]
            if any(delta.values()) or choice.get("logprobs"):
                yield without(choice, "message") | {"delta": delta}
        if message.get("reasoning_content") == "":  # DeepSeek wants it back even so
            yield {"delta": {"reasoning_content": ""}}


def _of_choice(events: Sequence[Json], index: int) -> list[Json]:
    choices = (choice for event in events for choice in event.get("choices") or ())
    return [one | {"delta": one.get("delta") or {}} for one in choices if (one.get("index") or 0) == index]


def _function(call: Json) -> dict[str, Json]:
    return as_object(call.get("function"))


def _begins_another(delta: Json, first: Json) -> bool:
    """Some servers give every call the same index, or none. Those that give no id either send each call whole."""
    new, old = _function(delta), _function(first)
    if not new.get("name"):
        return False
    if delta.get("id") and first.get("id") and delta["id"] != first["id"]:
        return True
    before, now = str(old.get("arguments")), str(new.get("arguments"))
    are_whole = all(text.startswith("{") and text.endswith("}") for text in (before, now))
    # A second copy of one call, or its arguments after a placeholder, is no other call.
    is_other = new["name"] != old.get("name") or (not delta.get("id") and before not in ("{}", now))
    return are_whole and bool(old.get("name")) and is_other


def _text_of(content: Json) -> str:
    return "".join(part.get("text", "") for part in objects(content))


def _as_delta(call: Json) -> Json:
    """Clients join a call's arguments as text."""
    function = _function(call)
    if isinstance(arguments := function.get("arguments"), dict):
        return call | {"function": function | {"arguments": json.dumps(arguments)}}
    return call


def _merged(deltas: Sequence[Json]) -> dict[str, Json]:
    pairs = ((key, value) for delta in deltas for key, value in delta.items() if value is not None)
    return {key: _joined(key, values) for key, values in grouped(pairs).items()}


def _joined(key: str, values: list[Json]) -> Json:
    if key == "tool_calls":
        return []
    if all(isinstance(value, str) for value in values):
        distinct = [*filter(None, dict.fromkeys(values))] if key in _REPEATED else values
        return "".join(distinct[:1] if key in _REPEATED - {"name"} else distinct)
    if all(isinstance(value, dict) for value in values):
        return _merged(values)
    if key == "content":  # Mistral sends its reasoning as parts, and its answer as text
        return "".join(value for value in values if isinstance(value, str))
    if all(isinstance(value, list) for value in values):
        items = [item for value in values for item in value]
        if all("index" in as_object(item) for item in items):
            return [_merged(same) for same in grouped((repr((i["index"], i.get("type"))), i) for i in items).values()]
        return items
    return values[-1]
