"""A made-up provider with keys of its own. A test copies it among the real ones."""

from refraction.messages import parts
from refraction.messages.api import Api, RequestOptions
from refraction.messages.events import Form, Prompt, ToolResult
from refraction.messages.provider import KeyKind, endings

FORM = Form("zenith", name=("verb",), arguments=("slots",), id=("ref",))


class Zenith(Api):
    name = "zenith"
    roles = {"oracle": "model", "seeker": "user"}  # noqa: RUF012
    # Plans have `actions` too.
    keys = {"deeds": KeyKind.CALLS, "actions": KeyKind.CALLS, "halt": KeyKind.STOP_REASON}  # noqa: RUF012
    endings = endings(finished="rested", out_of_room="spent")
    history_key = "scroll"
    name_key, argument_key = "verb", "slots"
    takes_object = True
    route = "/consult"
    id_key = "ref"

    def typed_parts(self):
        return {
            "deed": lambda part: [parts.call_in(part, FORM)],
            "echo": lambda part: [
                ToolResult.of(part.fields["heard"], part.fields["ref"], mark="error" if "woe" in part.fields else None)
            ],
        }

    def recognises(self, message, speaker):
        return speaker == "oracle"

    def unwrap(self, message):
        if "utters" in message:
            return {"role": "user", "content": message["utters"]}
        if "bears" in message:
            return {"role": "tool", "tool_call_id": message["ref"], "content": message["bears"]}
        return None

    def opening(self, request):
        return [Prompt("system", request["creed"])] if "creed" in request else []

    def listed_tools(self, request):
        return request.get("powers")

    def new_call(self, call_id, name, arguments):
        return {"type": "deed", "ref": call_id, "verb": name, "slots": arguments}

    def error_reply(self, call):
        return {"type": "echo", "ref": call.id, "heard": call.error, "woe": True}

    def options(self, request):
        return RequestOptions()

    def choices(self, reply):
        return [reply]

    def calls(self, choice):
        return choice.get("deeds", [])

    def rebuilt(self, choice, calls, texts, notice, *, is_finished):
        return choice | {"deeds": [*calls], "content": notice}

    def retry_request(self, request, choice, errors, remark=""):
        told = [{"type": "echo", "ref": one["ref"], "heard": errors[0], "woe": True} for one in self.calls(choice)]
        return request | {"scroll": [*request["scroll"], choice, {"role": "seeker", "content": told}]}

    def stream(self):
        raise NotImplementedError


ZENITH = Zenith()
