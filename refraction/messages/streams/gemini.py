"""The chunks of Gemini's `streamGenerateContent`. Each is a response with the next parts of its candidates."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from refraction.messages.fields import as_object, objects, text_at, without
from refraction.messages.streams.stream import FAILS, LOUD, Final, Role, Seen, Stream, remainder
from refraction.model.values import Json

CALL_KEYS = ("functionCall", "function_call")
SIGNATURE = "thoughtSignature"
_STEP = re.compile(r"""\.([^.\[]+)|\[(?:([0-9]+)|'([^'\\]*)'|"([^"\\]*)")\]""")
"""Of the JSON path of an argument that comes in pieces."""


def is_call(part: Json) -> bool:
    return any(isinstance(part.get(key), dict) for key in CALL_KEYS)


def is_answer(part: Json) -> bool:
    """Whether it is text for the user."""
    return isinstance(part.get("text"), str) and not part.get("thought")


def parts_of(candidate: Json) -> list[Json]:
    return objects(as_object(candidate.get("content")).get("parts"))


def with_parts(candidate: Json, parts: Sequence[Json]) -> Json:
    """Google's clients drop a turn from their history if one of its chunks has no part."""
    content = {"role": "model"} | as_object(candidate.get("content"))
    return candidate | {"content": content | {"parts": [*parts] or [{"text": ""}]}}


@dataclass(slots=True)
class _Candidate:
    parts: list[Json] = field(default_factory=list)
    shown: list[Json] = field(default_factory=list)
    others: dict[str, Json] = field(default_factory=dict)
    """What stands beside the content, such as the stop reason."""


class GeminiStream(Stream):
    """It has no last event, since the usage may follow the stop reason."""

    def __init__(self) -> None:
        self._candidates: dict[int, _Candidate] = {}
        self._envelope: dict[str, Json] = {}

    @property
    def is_recognised(self) -> bool:
        return bool(self._envelope)

    def take(self, event: Json) -> Seen:
        if event.get("error"):
            return FAILS
        if _is_unknown(event):
            return LOUD
        self._envelope |= event
        role, texts = Role.QUIET, []
        for candidate in event.get("candidates") or ():
            index, parts = candidate.get("index") or 0, parts_of(candidate)
            state = self._candidates.get(index) or self._candidates.setdefault(index, _Candidate())
            state.parts += parts
            state.others |= {key: value for key, value in candidate.items() if value}
            texts += [(index, part["text"]) for part in parts if is_answer(part) and part["text"]]
            if candidate.get("finishReason") or any(map(is_call, parts)):
                role = Role.HELD
                self.is_irregular |= any(map(_is_piece, parts))  # so the client gets the call as it was judged
            elif role is Role.QUIET and any(part.get("text", True) for part in parts):
                role = Role.LOUD
        ended = ["finishReason" in state.others for state in self._candidates.values()]
        self.is_whole = all(ended) if ended else "blockReason" in as_object(self._envelope.get("promptFeedback"))
        return Seen(role, tuple(texts))

    def reply(self) -> Json:
        states = sorted(self._candidates.items())
        candidates = [with_parts(state.others | {"index": index}, _joined(state.parts)) for index, state in states]
        return self._envelope | {"candidates": candidates}

    def sent(self, event: Json) -> None:
        for candidate in event.get("candidates") or ():
            self._candidates[candidate.get("index") or 0].shown += parts_of(candidate)

    def length_of_text(self, event: Json) -> int:
        texts = [part["text"] for part in parts_of(event["candidates"][0]) if is_answer(part) and part["text"]]
        is_alone = len(event["candidates"]) == len(texts) == 1
        return len(texts[0]) if is_alone and not any(map(is_call, _around_text(event)[0])) else 0

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        (candidate,), (before, part, after) = event["candidates"], _around_text(event)
        head = with_parts({"index": candidate.get("index") or 0}, [*before, {"text": part["text"][:length]}])
        tail = with_parts(candidate, [part | {"text": part["text"][length:]}, *after])
        return without(event, "usageMetadata") | {"candidates": [head]}, event | {"candidates": [tail]}

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        """One chunk, since clients keep each as a turn of its own, and parallel calls must share theirs."""
        retried = (event for final in finals if final.source is not self for event in final.unsent)
        yield from filter(_is_unknown, [*unsent, *retried])
        candidates = [
            with_parts(final.choice | {"index": index}, [*self._unshown(state.shown, final)])
            for (index, state), final in zip(sorted(self._candidates.items()), finals, strict=True)
        ]
        yield self._envelope | {"candidates": candidates} | ({"usageMetadata": usage} if usage else {})

    def _unshown(self, shown: list[Json], final: Final) -> Iterator[Json]:
        texts = {kind: "".join(text_at(one, "text") for one in shown if is_answer(one) == kind) for kind in (0, 1)}
        signatures = [one.get(SIGNATURE) for one in shown]
        for part in parts_of(final.choice):
            kind, text = is_answer(part), text_at(part, "text")
            if final.source is not self or (final.notice and text.endswith(final.notice)):
                yield part | {"text": f"\n\n{text.lstrip()}"} if kind and text and texts[kind] else part
                texts[kind] = "" if text else texts[kind]
            elif "text" in part:
                rest, texts[kind] = remainder(text, texts[kind][: len(text)]), texts[kind][len(text) :]
                part = without(part, SIGNATURE) if part.get(SIGNATURE) in signatures else part
                if rest or part.get(SIGNATURE):
                    yield part | {"text": rest}
            elif part not in shown:
                yield part


def _is_unknown(event: Json) -> bool:
    return not any(key in event for key in ("candidates", "usageMetadata", "promptFeedback"))


def _around_text(event: Json) -> tuple[list[Json], Json, list[Json]]:
    parts = parts_of(event["candidates"][0])
    place = next(place for place, part in enumerate(parts) if is_answer(part) and part["text"])
    return parts[:place], parts[place], parts[place + 1 :]


def _joined(parts: Sequence[Json]) -> list[Json]:
    """The parts as a whole response has them."""
    joined: list[Json] = []
    for (is_text, _), run in groupby(parts, lambda part: (isinstance(part.get("text"), str), is_answer(part))):
        same = [*run]
        if is_text:
            fields = {key: value for part in same for key, value in part.items()}
            joined.append(fields | {"text": "".join(part["text"] for part in same)})
        else:
            joined += same
    return _with_whole_calls(joined)


def _is_piece(part: Json) -> bool:
    return not as_object(part.get("functionCall")).keys().isdisjoint(("partialArgs", "willContinue"))


def _with_whole_calls(parts: Sequence[Json]) -> list[Json]:
    """Vertex can send a call in pieces: its name, then each argument by its path, until nothing says `willContinue`."""
    done: list[Json] = []
    whole: Json = None
    texts: dict[str, list[str]] = {}
    for part in parts:
        if "functionCall" not in part or not (whole or _is_piece(part)):
            done.append(part)
            continue
        piece = part["functionCall"]
        if whole is None or piece.get("name"):
            done.append(whole := {"functionCall": {"args": {}}})
            texts = {}
        call = whole["functionCall"]
        whole |= without(part, "functionCall")
        call |= without(piece, "partialArgs", "args") | {"willContinue": True}
        call["args"] |= piece.get("args") or {}
        for one in piece.get("partialArgs") or ():
            if "stringValue" in one:
                texts.setdefault(one["jsonPath"], []).append(one["stringValue"])
            if given := one.keys() & {"stringValue", "numberValue", "boolValue", "nullValue"}:
                _put(call["args"], one["jsonPath"], None if "nullValue" in given else one[given.pop()])
        if not piece.get("willContinue"):
            for path, pieces in texts.items():
                _put(call["args"], path, "".join(pieces))
            del call["willContinue"]
            whole = None
    return done


def _put(arguments: Json, path: str, value: Json) -> None:
    """Raises `ValueError` or `LookupError` for a path that cannot be followed."""
    if _STEP.sub("", path) != "$":
        raise ValueError("no JSON path")
    keys = [int(step[2]) if step[2] else step[step.lastindex or 0] for step in _STEP.finditer(path)]
    node = arguments
    for key, following in zip(keys, [*keys[1:], None], strict=True):
        if isinstance(node, list) != isinstance(key, int):
            raise ValueError("the path does not fit the arguments so far")
        if key == len(node) if isinstance(node, list) else key not in node:
            empty: Json = [] if isinstance(following, int) else {}
            node.append(empty) if isinstance(node, list) else node.update({key: empty})
        if following is None:
            node[key] = value
        node = node[key]
