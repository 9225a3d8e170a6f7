"""Google's Gemini: its messages, requests and stream. The API writes keys in camel case, and the SDK in snake case."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic.alias_generators import to_camel

from refraction.messages import parts
from refraction.messages.api import (
    FAILURE,
    VISIBLE,
    Api,
    EventInfo,
    EventKind,
    FinalChoice,
    RequestOptions,
    Stream,
    StreamFormat,
    as_new_paragraph,
    fill_call_slots,
    remainder,
)
from refraction.messages.events import Event, Form, Gap, ToolCall, ToolResult
from refraction.messages.fields import Fields, as_object, field_at, fields_of, items_of, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, SpecKeys, endings, instructions
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

_in_camel_case = cache(to_camel)
_HOSTED = (
    *("executableCode", "executable_code", "codeExecutionResult", "code_execution_result"),
    *("toolResponse", "tool_response"),
)
_RESULT_KEYS = frozenset({"id", "name", "response", "parts", "scheduling", "willContinue", "will_continue"})
_MORE_FOLLOWS = ("willContinue", "will_continue", "partialArgs", "partial_args")
_NO_SIGNATURE = "skip_thought_signature_validator"
"""The value that Google documents for a call that the model did not sign."""
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    **dict.fromkeys((408, 504), "DEADLINE_EXCEEDED"),
    **dict.fromkeys((502, 503), "UNAVAILABLE"),
}
_CALL_KEYS = ("functionCall", "function_call")
_SIGNATURE = "thoughtSignature"
_STEP = lazy_pattern(r"""\.([^.\[]+)|\[(?:([0-9]+)|'([^'\\]*)'|"([^"\\]*)")\]""")
"""One step of the JSON path of an argument that comes in pieces."""


class Gemini(Api):
    name = "gemini"
    spec_keys = SpecKeys(
        holders=("functionDeclarations", "function_declarations"),
        inputs=("parametersJsonSchema", "parameters_json_schema"),
        outputs=("responseJsonSchema", "response_json_schema"),
        others=("behavior",),
        switches=(
            r"google_?(search(_?retrieval)?|maps)|(file|enterprise_?web|\w+ai)_?search",
            r"code_?execution|url_?context|retrieval|computer_?use",
        ),
    )
    roles = {"model": "model", "function_result": "tool"}
    keys = {"candidates": KeyKind.CHOICES, "finishReason": KeyKind.STOP_REASON}
    endings = endings(
        out_of_room="max_tokens continuation",
        interrupted="safety recitation language other blocklist prohibited_content spii escalation image_safety "
        "image_prohibited_content image_recitation image_other no_image model_armor too_many_tool_calls "
        "missing_thought_signature pup_limited_disabled",
        malformed="malformed_function_call malformed_response unexpected_tool_call",
    )
    history_key = "contents"
    argument_key = "args"
    takes_object = True
    route = (":generatecontent", ":streamgeneratecontent")
    keeps_ids = False
    choices_key = "candidates"
    usage_key = "usageMetadata"

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {
            **{key: partial(self._call, key) for key in ("functionCall", "function_call")},
            **{key: partial(_result, key) for key in ("functionResponse", "function_response")},
            **dict.fromkeys(_HOSTED, parts.opaque),
            "thought": lambda part: parts.reasoning(part) if part.fields["thought"] is True else None,
        }

    def _call(self, key: str, part: Part) -> list[ToolCall] | None:
        calls = parts.held_call(part, self.name, key, self.argument_key)
        return calls and [calls[0]._replace(is_unfinished=_is_unfinished(part.fields[key]))]

    def recognises(self, message: Fields, speaker: str) -> bool:
        return "candidates" in message or speaker == "model"

    def speaker(self, message: Fields) -> str:
        """Recognise a result outside any turn. It names its tool, as a call does."""
        is_bare = "response" in message and "name" in message and message.keys() <= _RESULT_KEYS
        return "tool" if is_bare or message.get("type") == "function_result" else ""

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        if not type(part.node).__module__.startswith("google."):
            return None
        call = parts.call_in(part, parts.find_form(part.fields, self.name, self.argument_key))
        return call._replace(is_unfinished=_is_unfinished(part.node))

    def opening(self, request: Fields) -> Iterable[Event]:
        """Read the instructions. A cache may hold tools, and the functions of computer use are never listed."""
        events = instructions(request.get("systemInstruction") or request.get("system_instruction"))
        if request.get("cachedContent") or request.get("cached_content"):
            events.append(Gap("turns", may_add_tools=True))
        if any(_field(tool, "computer_use") is not None for tool in self.listed_tools(request) or ()):
            events.append(Gap(may_add_tools=True))
        return events

    def listed_tools(self, request: Fields) -> Any:
        return _listed(request.get("tools")) if "contents" in request else None

    def turns(self, listed: Any) -> Any:
        """Give the user's role to each turn that has none."""
        return [*map(_with_role, _listed(listed))] if isinstance(listed, list | dict) else listed

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"functionCall": ({"id": call_id} if call_id else {}) | {"name": name, "args": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        """Add the calls and sign the first, because a turn's first call must go back with a signature."""
        blocks = map(fields_of, items_of(field_at(native, text[: len(message) + 1])))
        gone = next((block for block in blocks if block.get("text") == ""), {})
        signature = gone.get(_SIGNATURE) or gone.get("thought_signature") or _NO_SIGNATURE
        signed = [call | {_SIGNATURE: signature} for call in calls[:1]]
        return super().add_calls(native, message, text, [*signed, *calls[1:]])

    def error_reply(self, call: Blocked) -> Json:
        is_snake_case = call.form and call.form.name[0] == "function_call"
        return {"function_response" if is_snake_case else "functionResponse": _error(call.name, call.id, call.error)}

    def is_own_client(self, path: str, headers: Iterable[bytes]) -> bool:
        return any(name.startswith(b"x-goog-") for name in headers) or path.startswith(("/v1beta", "/upload/v1"))

    def stream_format(self, path: str, query: str) -> StreamFormat:
        is_sse = any(name in ("alt", "$alt") and value.lower().startswith("sse") for name, value in parse_qsl(query))
        return StreamFormat.ARRAY if self.streams(path, {}) and not is_sse else StreamFormat.DATA_EVENTS

    def streams(self, path: str, request: Json) -> bool:
        return ":streamgeneratecontent" in path.lower()

    def id_of(self, call: Json) -> Json:
        return call[_call_key(call)].get("id")

    def with_new_id(self, call: Json, call_id: str) -> Json:
        key = _call_key(call)
        return call | {key: without(call[key], "id")}

    def output_tokens(self, choice: Json) -> int:
        return count if isinstance(count := as_object(self.usage(choice)).get("candidatesTokenCount"), int) else 0

    def options(self, request: Json) -> RequestOptions:
        calling, config = (
            _field(request, "tool_config", "function_calling_config"),
            _field(request, "generation_config"),
        )
        mode, names = text_at(calling, "mode").upper(), _listed(_field(calling, "allowed_function_names"))
        is_plain = _field(config, "response_mime_type") in (None, "text/plain") and not _field(
            config, "response_format"
        )
        only = frozenset(name for name in names if isinstance(name, str)) if mode in ("ANY", "VALIDATED") else None
        return RequestOptions(reads_text=mode != "NONE" and is_plain, needs_call=mode == "ANY", only=only or None)

    def choices(self, reply: Json) -> list[Json]:
        """Split the candidates. A reply with none, as for a blocked prompt, counts as a refusal."""
        refused = [{"finishReason": "SAFETY"}] if "promptFeedback" in reply or "usageMetadata" in reply else []
        return [reply | {"candidates": [candidate]} for candidate in objects(reply.get("candidates")) or refused]

    def with_choices(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        olds = objects(reply["candidates"])
        indexes = ({"index": old.get("index", 0)} if olds[1:] else {} for old in olds)
        return choices[0] | {
            "candidates": [_candidate(new) | index for new, index in zip(choices, indexes, strict=True)]
        }

    def calls(self, choice: Json) -> list[Json]:
        return [*filter(_is_call, _parts_of(_candidate(choice)))]

    def trimmed(self, choice: Json) -> Json:
        candidate = _candidate(choice)
        return {"candidates": [{key: candidate[key] for key in ("content", "finishReason") if key in candidate}]}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        candidate = _candidate(choice)
        written = _parts_of(candidate)
        kept = [_with_new_texts(part, texts) for part in written]
        left = (part["text"] for part in kept if part and _is_answer(part))
        told = {"text": as_new_paragraph(notice, left)} if notice else None
        if is_finished:  # which it also is after a malformed call
            candidate = without(candidate, "finishMessage") | {"finishReason": "STOP"}
        return choice | {
            "candidates": [_with_parts(candidate, fill_call_slots(kept, [*map(_is_call, written)], calls, told))]
        }

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        """Move the signature to whichever call is first now. Gemini signs only the first of parallel calls."""
        calls, written = self.calls(choice), self.calls(attempts[-1])
        signature = written[0].get(_SIGNATURE) if written else _NO_SIGNATURE
        if not calls or not signature or (calls[0].get(_SIGNATURE) and not written):
            return choice
        moved = [without(call, _SIGNATURE) if call.get(_SIGNATURE) == signature else call for call in calls[1:]]
        return self.rebuilt(choice, [calls[0] | {_SIGNATURE: signature}, *moved], {}, "", is_finished=False)

    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        said = [_finished(part) for part in _parts_of(_candidate(choice)) if part != {"text": ""}]
        told = [_error_part(call, error) for call, error in zip(self.calls(choice), errors, strict=True)]
        turns = (("model", said), ("user", told), ("user", [{"text": remark}] if remark else []))
        contents = [*_listed(request.get("contents")), *({"role": role, "parts": own} for role, own in turns if own)]
        configs = (key for key in ("generationConfig", "generation_config") if isinstance(request.get(key), dict))
        single = {key: without(request[key], "candidateCount", "candidate_count") for key in configs}
        return request | single | {"contents": contents}

    def error(self, status: int, message: str) -> Json:
        kind = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": kind}}

    def stream(self) -> "GeminiStream":
        return GeminiStream()


GEMINI = Gemini()


def _field(node: Json, *path: str) -> Json:
    """Look up a path whose keys may each be in snake case or in camel case."""
    for key in path:
        fields = as_object(node)
        node = fields[key] if key in fields else fields.get(_in_camel_case(key))
    return node


def _listed(value: Json) -> list[Json]:
    """Return a list, also where the API takes one item in place of one."""
    return [value] if isinstance(value, dict | str) else [*items_of(value)]


def _candidate(choice: Json) -> Json:
    return choice["candidates"][0]


def _call_key(call: Json) -> str:
    return next(key for key in _CALL_KEYS if isinstance(call.get(key), dict))


def _with_new_texts(part: Json, texts: Mapping[str, str]) -> Json:
    """Return the part with its new text, or None if nothing is left of it."""
    if not _is_answer(part) or part["text"] not in texts:
        return part
    return part | {"text": texts[part["text"]]} if texts[part["text"]] else None


def _finished(part: Json) -> Json:
    """Remove the marks of an unfinished call, which a history may not hold."""
    return part | {key: without(part[key], *_MORE_FOLLOWS) for key in _CALL_KEYS if isinstance(part.get(key), dict)}


def _error(name: Json, call_id: Json, error: str) -> Json:
    return {"name": name, "response": {"error": error}} | ({"id": call_id} if call_id else {})


def _error_part(call: Json, error: str) -> Json:
    held = call[_call_key(call)]
    return {"functionResponse": _error(held.get("name"), held.get("id"), error)}


def _is_unfinished(call: Any) -> bool:
    return any(map(fields_of(call).get, _MORE_FOLLOWS))


def _result(key: str, part: Part) -> list[Event]:
    """Read a function response. It must be an object, so the SDKs wrap any other value in one."""
    held = fields_of(part.fields[key])
    response = held.get("response")
    if isinstance(response, dict) and response.keys() in ({"output"}, {"result"}):
        (response,) = response.values()
    return [ToolResult.of(response, held.get("id"), held.get("name"))]


def _with_role(turn: Any) -> Any:
    if type(turn) is dict and turn.get("role"):
        return turn
    if isinstance(turn, str):
        return {"role": "user", "content": turn}
    return {**fields, "role": "user"} if "parts" in (fields := fields_of(turn)) and not fields.get("role") else turn


def _is_call(part: Json) -> bool:
    return any(isinstance(part.get(key), dict) for key in _CALL_KEYS)


def _is_answer(part: Json) -> bool:
    """Whether it is text for the user."""
    return isinstance(part.get("text"), str) and not part.get("thought")


def _parts_of(candidate: Json) -> list[Json]:
    return objects(as_object(candidate.get("content")).get("parts"))


def _with_parts(candidate: Json, parts: Sequence[Json]) -> Json:
    """Give a candidate these parts, and at least one. Google's clients drop a turn if a chunk of it has none."""
    content = {"role": "model"} | as_object(candidate.get("content"))
    return candidate | {"content": content | {"parts": [*parts] or [{"text": ""}]}}


# The stream


class _StreamedCandidate(NamedTuple):
    """What a stream has delivered of one candidate. `others` has the fields beside the content."""

    parts: list[Json]
    shown: list[Json]
    others: dict[str, Json]


class GeminiStream(Stream):
    """Each chunk is a response with the next parts of its candidates. No event marks the end."""

    def __init__(self) -> None:
        self._candidates: dict[int, _StreamedCandidate] = {}
        self._envelope: dict[str, Json] = {}

    @property
    def is_recognised(self) -> bool:
        return bool(self._envelope)

    def take(self, event: Json) -> EventInfo:
        if event.get("error"):
            return FAILURE
        if _is_unknown(event):
            return VISIBLE
        self._envelope |= event
        kind, texts = EventKind.SILENT, []
        for candidate in event.get("candidates") or ():
            index, parts = candidate.get("index") or 0, _parts_of(candidate)
            state = self._candidates.get(index) or self._candidates.setdefault(index, _StreamedCandidate([], [], {}))
            state.parts.extend(parts)
            state.others.update({key: value for key, value in candidate.items() if value})
            texts += [(index, part["text"]) for part in parts if _is_answer(part) and part["text"]]
            if candidate.get("finishReason") or any(map(_is_call, parts)):
                kind = EventKind.HELD
                self.is_irregular |= any(map(_is_piece, parts))  # so the client gets the call as it was judged
            elif kind is EventKind.SILENT and any(part.get("text", True) for part in parts):
                kind = EventKind.VISIBLE
        ended = ["finishReason" in state.others for state in self._candidates.values()]
        self.is_whole = all(ended) if ended else "blockReason" in as_object(self._envelope.get("promptFeedback"))
        return EventInfo(kind, tuple(texts))

    def reply(self) -> Json:
        states = sorted(self._candidates.items())
        candidates = [_with_parts(state.others | {"index": index}, _joined(state.parts)) for index, state in states]
        return self._envelope | {"candidates": candidates}

    def sent(self, event: Json) -> None:
        for candidate in event.get("candidates") or ():
            self._candidates[candidate.get("index") or 0].shown.extend(_parts_of(candidate))

    def length_of_text(self, event: Json) -> int:
        texts = [part["text"] for part in _parts_of(event["candidates"][0]) if _is_answer(part) and part["text"]]
        is_alone = len(event["candidates"]) == len(texts) == 1
        return len(texts[0]) if is_alone and not any(map(_is_call, _around_text(event)[0])) else 0

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        (candidate,), (before, part, after) = event["candidates"], _around_text(event)
        head = _with_parts({"index": candidate.get("index") or 0}, [*before, {"text": part["text"][:length]}])
        tail = _with_parts(candidate, [part | {"text": part["text"][length:]}, *after])
        return without(event, "usageMetadata") | {"candidates": [head]}, event | {"candidates": [tail]}

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        """End in one chunk, because clients keep each chunk as a turn, and parallel calls must share one."""
        retried = (event for final in finals if final.source is not self for event in final.unsent)
        yield from filter(_is_unknown, [*unsent, *retried])
        candidates = [
            _with_parts(final.choice | {"index": index}, [*self._unshown(state.shown, final)])
            for (index, state), final in zip(sorted(self._candidates.items()), finals, strict=True)
        ]
        yield self._envelope | {"candidates": candidates} | ({"usageMetadata": usage} if usage else {})

    def _unshown(self, shown: list[Json], final: FinalChoice) -> Iterator[Json]:
        texts = {kind: "".join(text_at(one, "text") for one in shown if _is_answer(one) == kind) for kind in (0, 1)}
        signatures = [one.get(_SIGNATURE) for one in shown]
        for part in _parts_of(final.choice):
            kind, text = _is_answer(part), text_at(part, "text")
            if final.source is not self or (final.notice and text.endswith(final.notice)):
                yield part | {"text": f"\n\n{text.lstrip()}"} if kind and text and texts[kind] else part
                texts[kind] = "" if text else texts[kind]
            elif "text" in part:
                rest, texts[kind] = remainder(text, texts[kind][: len(text)]), texts[kind][len(text) :]
                part = without(part, _SIGNATURE) if part.get(_SIGNATURE) in signatures else part
                if rest or part.get(_SIGNATURE):
                    yield part | {"text": rest}
            elif part not in shown:
                yield part


def _is_unknown(event: Json) -> bool:
    return not any(key in event for key in ("candidates", "usageMetadata", "promptFeedback"))


def _around_text(event: Json) -> tuple[list[Json], Json, list[Json]]:
    parts = _parts_of(event["candidates"][0])
    place = next(place for place, part in enumerate(parts) if _is_answer(part) and part["text"])
    return parts[:place], parts[place], parts[place + 1 :]


def _joined(parts: Sequence[Json]) -> list[Json]:
    """Join streamed parts into those that a whole response would have."""
    joined: list[Json] = []
    for (is_text, _), run in groupby(parts, lambda part: (isinstance(part.get("text"), str), _is_answer(part))):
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
    """Join the calls that Vertex sends in pieces: the name, then each argument by its path, while `willContinue`."""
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
    """Set the value at a JSON path. Raises `ValueError` or `LookupError` if the path cannot be followed."""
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
