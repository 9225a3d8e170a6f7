"""What a provider's module declares. It gives only the fields that apply to it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from refraction.model.values import Json, Path
from refraction.providers.fields import Fields

Words: TypeAlias = tuple[str, ...]


class Blocked(NamedTuple):
    """A call to answer with an error, and where it stands in the input."""

    id: str | None
    name: str
    error: str
    source: Any
    path: Path
    message: Path
    holder: str | int | None  # the first key on the way to its name


def tool_message(call: Blocked) -> Json:
    return {"role": "tool", **({"tool_call_id": call.id} if call.id else {"name": call.name}), "content": call.error}


class Provider(NamedTuple):
    name: str

    # Tool specs
    tool_holders: Words = ()  # keys that hold a tool, or a list of them
    free_text_holders: Words = ()  # keys that hold a tool which has no parameters, only text
    input_keys: Words = ()
    output_keys: Words = ()
    schema_holders: Words = ()  # keys that stand alone around a schema
    other_spec_keys: Words = ()  # known to hold no parameters
    switches: Words = ()  # patterns for the keys that switch on a tool which the provider runs
    object_spec: Callable[[Any], Json] = lambda tool: None  # the spec of a tool object, if it is this provider's

    # Messages
    recognises: Callable[[Fields, str], bool] = lambda fields, speaker: False
    choice_lists: Words = ()  # keys that hold alternative replies
    call_lists: Words = ()
    lone_calls: Words = ()  # keys that hold a message's only call
    message_types: Words = ()  # types that stand for the model's role
    result_types: Words = ()  # types that stand for a tool's
    text_types: Words = ()
    other_blocks: Words = ()  # keys that mark a block with no type as no call
    reasoning: Words = ()  # keys and types under which the model's reasoning stands
    passed_through: Words = ()  # types of calls that the provider runs, or that are free text
    passed_keys: Words = ()  # keys that mark such a call, or its result
    request_keys: Words = ()  # keys of a response that repeat the request

    # Histories
    history_keys: Words = ()  # keys of a request that hold the conversation
    system_keys: Words = ()  # those that hold the instructions
    unseen_keys: Words = ()  # keys of a request or a message whose value gives the model more than its text
    unseen_types: Words = ()  # types of items that stand for messages which are kept elsewhere
    model_roles: Words = ()
    user_roles: Words = ()
    system_roles: Words = ()
    tool_roles: Words = ()
    result_blocks: Words = ()  # types of the blocks that hold a call's result
    result_holders: Words = ()  # keys that do
    result_id_keys: Words = ()
    result_name_keys: Words = ()
    result_keys: Words = ()  # keys of the result itself
    result_wrappers: Words = ()  # keys that stand alone around it
    error_flags: Words = ()
    error_states: tuple[tuple[str, str], ...] = ()  # keys, each with a value that marks a result as an error

    # Stop reasons, in lower case
    stop_keys: Words = ()
    stop_holders: Words = ()  # keys of a message under which the stop keys may also stand
    finished: Words = ()
    out_of_room: Words = ()  # the reply is cut off, even if it has no calls
    interrupted: Words = ()  # any calls that the reply has are cut off
    malformed: Words = ()  # the provider could not read the call
    calling: Words = ()  # the reply has calls
    stop_for_calls: str = ""  # in place of `finished`, once it has

    # Calls
    call_holders: Words = ()  # keys that hold a call's name and arguments
    method: str = ""  # what `method` must say beside such a key
    call_types: Words = ()
    invalid_types: Words = ()  # of calls that the provider could not read
    invalid_keys: Words = ()  # keys that only those have
    chunk_types: Words = ()  # of calls whose arguments are text, whatever `takes_object` says
    modules: Words = ()  # of its SDK, for a call that has nothing but its class to tell it by
    bare_keys: Words = ()  # argument keys that, beside an id, tell a call that has no type
    argument_keys: Words = ("arguments",)
    id_keys: Words = ()
    namespace_key: str = ""
    owns_call: Callable[[Fields], bool] = lambda fields: False  # for a holder that another provider has too
    unfinished: Words = ()  # a call's own statuses
    unfinished_keys: Words = ()  # flags that say that more of a call follows
    has_stray_keys: bool = False  # whether keys beside the name may be arguments that the model put there
    raw_arguments: tuple[tuple[Words, Words], ...] = ()  # paths to a list of calls, and in each to the model's text

    # Writing back
    takes_object: bool = False  # for arguments, and not JSON text
    new_call: Callable[[str | None, str, Json], Json] = lambda call_id, name, arguments: None
    new_calls_at: Callable[[Path, Path], Path] = lambda message, text: text[: len(message) + 1]
    lifted: Callable[[Json, Fields], Json] = lambda call, gone: call  # a turn's first call, given the part it ousts
    nulls_empty_text: bool = False
    item_id: str = ""  # the key of a second id, which must be distinct too
    copies: tuple[Words, ...] = ()  # paths to a message's other lists of its calls
    settle: Callable[[Any], Any] = lambda message: message  # what else a message needs once its calls are written
    error_reply: Callable[[Blocked], Any] = tool_message
    answers_by_id: bool = False
    checks_history: bool = True  # whether it refuses a conversation that holds an ill-formed call

    def fit_name(self, name: str) -> str:
        """The nearest name that it accepts."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
