"""Google's Gemini, in the camel case of its API and the snake case of its SDK."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from refraction.messages import parts
from refraction.messages.events import Event, Form, Gap, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of, items_of
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, Provider, SpecKeys, endings, instructions
from refraction.messages.results import ToolResult
from refraction.model.values import Json, Path

_HOSTED = (
    *("executableCode", "executable_code", "codeExecutionResult", "code_execution_result"),
    *("toolResponse", "tool_response"),
)
_RESULT_KEYS = frozenset({"id", "name", "response", "parts", "scheduling", "willContinue", "will_continue"})
_MORE_FOLLOWS = ("willContinue", "will_continue", "partialArgs", "partial_args")


class Gemini(Provider):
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
        told = request.get("systemInstruction") or request.get("system_instruction")
        is_cached = request.get("cachedContent") or request.get("cached_content")
        return [*instructions(told), *([Gap("turns", may_add_tools=True)] if is_cached else ())]

    def turns(self, listed: Any) -> Any:
        """A turn with no role is the user's."""
        return [*map(_with_role, listed)] if isinstance(listed, list) else listed

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"functionCall": {"id": call_id, "name": name, "args": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        """A turn's first call must go back with a signature. Google documents one for a call that has none."""
        blocks = map(fields_of, items_of(field_at(native, text[: len(message) + 1])))
        gone = next((block for block in blocks if block.get("text") == ""), {})
        signature = gone.get("thoughtSignature") or gone.get("thought_signature") or "skip_thought_signature_validator"
        signed = [call | {"thoughtSignature": signature} for call in calls[:1]]
        return super().add_calls(native, message, text, [*signed, *calls[1:]])

    def error_reply(self, call: Blocked) -> Json:
        response = {"name": call.name, "response": {"error": call.error}} | ({"id": call.id} if call.id else {})
        is_snake_case = call.form and call.form.name[0] == "function_call"
        return {"function_response" if is_snake_case else "functionResponse": response}


GEMINI = Gemini()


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
    if isinstance(turn, str):
        return {"role": "user", "content": turn}
    return {**fields, "role": "user"} if "parts" in (fields := fields_of(turn)) and not fields.get("role") else turn
