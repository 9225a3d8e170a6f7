"""Google's Gemini, in the camel case of its API and the snake case of its SDK."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qsl

from pydantic.alias_generators import to_camel

from refraction.messages import parts
from refraction.messages.api import Api, Layout, Wishes, placed, set_apart
from refraction.messages.events import Event, Form, Gap, ToolCall
from refraction.messages.fields import Fields, as_object, field_at, fields_of, items_of, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, SpecKeys, endings, instructions
from refraction.messages.results import ToolResult
from refraction.messages.streams.gemini import (
    CALL_KEYS,
    SIGNATURE,
    GeminiStream,
    is_answer,
    is_call,
    parts_of,
    with_parts,
)
from refraction.model.values import Json, Path

_in_camel_case = cache(to_camel)
_HOSTED = (
    *("executableCode", "executable_code", "codeExecutionResult", "code_execution_result"),
    *("toolResponse", "tool_response"),
)
_RESULT_KEYS = frozenset({"id", "name", "response", "parts", "scheduling", "willContinue", "will_continue"})
_MORE_FOLLOWS = ("willContinue", "will_continue", "partialArgs", "partial_args")
_NO_SIGNATURE = "skip_thought_signature_validator"
"""Google documents it for a call that the model did not sign."""
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    **dict.fromkeys((408, 504), "DEADLINE_EXCEEDED"),
    **dict.fromkeys((502, 503), "UNAVAILABLE"),
}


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
    keys = {"candidates": Holds.CHOICES, "finishReason": Holds.STOP_REASON}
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
        """A result outside any turn names its tool, as a call does."""
        is_bare = "response" in message and "name" in message and message.keys() <= _RESULT_KEYS
        return "tool" if is_bare or message.get("type") == "function_result" else ""

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        if not type(part.node).__module__.startswith("google."):
            return None
        call = parts.call_in(part, parts.find_form(part.fields, self.name, self.argument_key))
        return call._replace(is_unfinished=_is_unfinished(part.node))

    def opening(self, request: Fields) -> Iterable[Event]:
        """A cache may hold tools, and the functions of computer use are not listed."""
        events = instructions(request.get("systemInstruction") or request.get("system_instruction"))
        if request.get("cachedContent") or request.get("cached_content"):
            events.append(Gap("turns", may_add_tools=True))
        if any(_field(tool, "computer_use") is not None for tool in self.listed_tools(request) or ()):
            events.append(Gap(may_add_tools=True))
        return events

    def listed_tools(self, request: Fields) -> Any:
        return _listed(request.get("tools")) if "contents" in request else None

    def turns(self, listed: Any) -> Any:
        """A turn with no role is the user's."""
        return [*map(_with_role, _listed(listed))] if isinstance(listed, list | dict) else listed

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"functionCall": ({"id": call_id} if call_id else {}) | {"name": name, "args": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        """A turn's first call must go back with a signature."""
        blocks = map(fields_of, items_of(field_at(native, text[: len(message) + 1])))
        gone = next((block for block in blocks if block.get("text") == ""), {})
        signature = gone.get(SIGNATURE) or gone.get("thought_signature") or _NO_SIGNATURE
        signed = [call | {SIGNATURE: signature} for call in calls[:1]]
        return super().add_calls(native, message, text, [*signed, *calls[1:]])

    def error_reply(self, call: Blocked) -> Json:
        is_snake_case = call.form and call.form.name[0] == "function_call"
        return {"function_response" if is_snake_case else "functionResponse": _error(call.name, call.id, call.error)}

    def claims(self, path: str, headers: Iterable[bytes]) -> bool:
        return any(name.startswith(b"x-goog-") for name in headers) or path.startswith(("/v1beta", "/upload/v1"))

    def layout(self, path: str, query: str) -> Layout:
        is_sse = any(name in ("alt", "$alt") and value.lower().startswith("sse") for name, value in parse_qsl(query))
        return Layout.ARRAY if self.streams(path, {}) and not is_sse else Layout.DATA_EVENTS

    def streams(self, path: str, request: Json) -> bool:
        return ":streamgeneratecontent" in path.lower()

    def id_of(self, call: Json) -> Json:
        return call[_call_key(call)].get("id")

    def identified(self, call: Json, call_id: str) -> Json:
        key = _call_key(call)
        return call | {key: without(call[key], "id")}

    def tokens_written(self, choice: Json) -> int:
        return count if isinstance(count := as_object(self.usage(choice)).get("candidatesTokenCount"), int) else 0

    def wishes(self, request: Json) -> Wishes:
        calling, config = (
            _field(request, "tool_config", "function_calling_config"),
            _field(request, "generation_config"),
        )
        mode, names = text_at(calling, "mode").upper(), _listed(_field(calling, "allowed_function_names"))
        is_plain = _field(config, "response_mime_type") in (None, "text/plain") and not _field(
            config, "response_format"
        )
        only = frozenset(name for name in names if isinstance(name, str)) if mode in ("ANY", "VALIDATED") else None
        return Wishes(reads_text=mode != "NONE" and is_plain, needs_call=mode == "ANY", only=only or None)

    def choices(self, reply: Json) -> list[Json]:
        """No candidate, as for a prompt that is blocked, is a refusal like any other."""
        refused = [{"finishReason": "SAFETY"}] if "promptFeedback" in reply or "usageMetadata" in reply else []
        return [reply | {"candidates": [candidate]} for candidate in objects(reply.get("candidates")) or refused]

    def joined(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        olds = objects(reply["candidates"])
        indexes = ({"index": old.get("index", 0)} if olds[1:] else {} for old in olds)
        return choices[0] | {
            "candidates": [_candidate(new) | index for new, index in zip(choices, indexes, strict=True)]
        }

    def calls(self, choice: Json) -> list[Json]:
        return [*filter(is_call, parts_of(_candidate(choice)))]

    def essence(self, choice: Json) -> Json:
        candidate = _candidate(choice)
        return {"candidates": [{key: candidate[key] for key in ("content", "finishReason") if key in candidate}]}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        candidate = _candidate(choice)
        written = parts_of(candidate)
        kept = [_retexted(part, texts) for part in written]
        left = (part["text"] for part in kept if part and is_answer(part))
        told = {"text": set_apart(notice, left)} if notice else None
        if is_finished:  # which it also is after a malformed call
            candidate = without(candidate, "finishMessage") | {"finishReason": "STOP"}
        return choice | {"candidates": [with_parts(candidate, placed(kept, [*map(is_call, written)], calls, told))]}

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        """Of parallel calls only the first is signed, and whichever is now the first must be."""
        calls, written = self.calls(choice), self.calls(attempts[-1])
        signature = written[0].get(SIGNATURE) if written else _NO_SIGNATURE
        if not calls or not signature or (calls[0].get(SIGNATURE) and not written):
            return choice
        moved = [without(call, SIGNATURE) if call.get(SIGNATURE) == signature else call for call in calls[1:]]
        return self.rebuilt(choice, [calls[0] | {SIGNATURE: signature}, *moved], {}, "", is_finished=False)

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        said = [_finished(part) for part in parts_of(_candidate(choice)) if part != {"text": ""}]
        told = [_error_part(call, error) for call, error in zip(self.calls(choice), errors, strict=True)]
        turns = (("model", said), ("user", told), ("user", [{"text": remark}] if remark else []))
        contents = [*_listed(request.get("contents")), *({"role": role, "parts": own} for role, own in turns if own)]
        configs = (key for key in ("generationConfig", "generation_config") if isinstance(request.get(key), dict))
        single = {key: without(request[key], "candidateCount", "candidate_count") for key in configs}
        return request | single | {"contents": contents}

    def error(self, status: int, message: str) -> Json:
        kind = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": kind}}

    def stream(self) -> GeminiStream:
        return GeminiStream()


GEMINI = Gemini()


def _field(node: Json, *path: str) -> Json:
    """The API takes each key in snake case or in camel case."""
    for key in path:
        fields = as_object(node)
        node = fields[key] if key in fields else fields.get(_in_camel_case(key))
    return node


def _listed(value: Json) -> list[Json]:
    """The API takes one item in place of a list."""
    return [value] if isinstance(value, dict | str) else [*items_of(value)]


def _candidate(choice: Json) -> Json:
    return choice["candidates"][0]


def _call_key(call: Json) -> str:
    return next(key for key in CALL_KEYS if isinstance(call.get(key), dict))


def _retexted(part: Json, texts: Mapping[str, str]) -> Json:
    """None if nothing is left of its text."""
    if not is_answer(part) or part["text"] not in texts:
        return part
    return part | {"text": texts[part["text"]]} if texts[part["text"]] else None


def _finished(part: Json) -> Json:
    """A history cannot hold a call of which more is to follow."""
    return part | {key: without(part[key], *_MORE_FOLLOWS) for key in CALL_KEYS if isinstance(part.get(key), dict)}


def _error(name: Json, call_id: Json, error: str) -> Json:
    return {"name": name, "response": {"error": error}} | ({"id": call_id} if call_id else {})


def _error_part(call: Json, error: str) -> Json:
    held = call[_call_key(call)]
    return {"functionResponse": _error(held.get("name"), held.get("id"), error)}


def _is_unfinished(call: Any) -> bool:
    return any(map(fields_of(call).get, _MORE_FOLLOWS))


def _result(key: str, part: Part) -> list[Event]:
    """A response must be an object, so the SDKs wrap whatever is none."""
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
