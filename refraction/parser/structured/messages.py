"""Finding the calls in lists, messages and whole responses."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from refraction.model.values import Path
from refraction.parser.drafts import Reading
from refraction.parser.faults import Fault, ambiguous, limit_exceeded, truncated, unreadable
from refraction.parser.origin import Form
from refraction.parser.structured.objects import form_of, has_arguments
from refraction.providers import PROVIDERS, USUAL, declared
from refraction.providers.fields import Fields, fields_of, text_at

_MAX_DEPTH = 12
CALL_LISTS = tuple(declared("call_lists"))
_LONE_CALLS, _CHOICES = declared("lone_calls"), declared("choice_lists")
PLAN_LISTS = ("steps", "plan", "actions", "sequence")
_PARTS = (*_CHOICES, "message", "messages", "output", "content", "parts")
CONTAINER_KEYS = (*CALL_LISTS, *PLAN_LISTS, *_PARTS)

_STOP_KEYS, _STOP_HOLDERS = declared("stop_keys"), declared("stop_holders")
_OUT_OF_ROOM, _INTERRUPTED, _MALFORMED = declared("out_of_room"), declared("interrupted"), declared("malformed")
_NOT_THE_MODEL = frozenset({"user", "human", "system", "developer", "tool", *declared("result_types")})
_ROLE_TYPES = declared("message_types") | declared("result_types")
_ROLE_KINDS = dict.fromkeys(declared("user_roles"), "user") | dict.fromkeys(declared("model_roles"), "assistant")
_CALL_BLOCKS = frozenset({"", "function", "tool-call", *declared("call_types")})
_TEXT_TYPES, _OTHER_BLOCKS = declared("text_types"), declared("other_blocks")
_PASSED_THROUGH, _PASSED_KEYS = declared("passed_through"), declared("passed_keys")
_HOLDERS, _CALLING = declared("call_holders"), declared("calling")


class Site(NamedTuple):
    """A call object, a line, a message's text, or something else where a call should be."""

    path: Path
    node: Any
    form: Form | None = None
    host: str | None = None
    """Set for a message's text."""
    message: Path = ()


class Finder:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.messages: list[Site] = []
        """Every message and response on the way, of which only the known keys were read."""
        self.blocks: list[Site] = []
        """Those that are neither text nor a call: reasoning, or something unknown."""
        self.explanations: list[str] = []
        """The texts of the messages that have calls of their own."""
        self.passes_calls = False
        """Whether the reply has calls that are not ours to judge."""
        self._promise = ""
        self.faults: list[Fault] = []
        self._interruption = ""
        self._visits = 0

    def report(self, *, has_calls: bool) -> None:
        """Hand on the faults of the whole input."""
        self.reading.faults += self.faults
        if has_calls and self._interruption:
            reason = f"the reply was interrupted: its stop reason is `{self._interruption}`"
            self.reading.faults.append(truncated(reason))
        if self._promise and not (has_calls or self.passes_calls or self.reading.faults):
            reason = f"the reply holds no call, though its stop reason is `{self._promise}`"
            self.reading.faults.append(unreadable(reason))

    def find(self, node: Any, path: Path = (), provider: str = "plain") -> Iterator[Site]:
        """The sites in something that should be a call, or hold calls."""
        self._visit(path)
        if isinstance(node, list | tuple):
            for index in range(_latest_turn(node), len(node)):
                yield from self.find(node[index], (*path, index), provider)
            return
        fields = fields_of(node)
        speaker = _speaker(fields)
        if speaker in _NOT_THE_MODEL or self._passes(fields):
            return
        form = None if speaker else form_of(node, provider)
        if form and "content" in fields and form.name[0] in _LONE_CALLS:
            form = None
        holds_more = bool(speaker) or not fields.keys().isdisjoint(CONTAINER_KEYS)
        if form and (not holds_more or has_arguments(node, form) or not _holds_calls(fields)):
            yield Site(path, node, form)
        elif text_at(fields, "type") == "reasoning":
            self.blocks.append(Site(path, node, None, _host(provider), path))
        elif holds_more:
            yield from self._in_message(fields, path, provider)
        elif not _is_other_block(fields):
            yield Site(path, node)
        else:
            self.blocks.append(Site(path, node))

    def _passes(self, fields: Fields) -> bool:
        kind = text_at(fields, "type")
        is_result = kind.endswith(("_result", "_output")) and "name" not in fields
        passes = is_result or kind in _PASSED_THROUGH or any(map(fields.get, _PASSED_KEYS))
        for key in filter(fields.__contains__, _HOLDERS):
            passes |= text_at(fields[key], "type") in _PASSED_THROUGH
        self.passes_calls |= passes
        return passes

    def _visit(self, path: Path) -> None:
        self._visits += 1
        if len(path) > _MAX_DEPTH:
            raise unreadable("the input is nested too deeply to be a list of calls or a response")
        if self._visits > 50 * self.reading.limits.steps:
            raise limit_exceeded("steps", self.reading.limits.steps)

    def _in_message(self, fields: Fields, path: Path, provider: str) -> Iterator[Site]:
        self._visit(path)
        self._check_stop(fields)
        speaker = _speaker(fields)
        provider = next((name for name, each in PROVIDERS.items() if each.recognises(fields, speaker)), provider)
        if "delta" in fields:
            self.faults.append(truncated("this is one chunk of a stream; pass the whole response"))
        lists = filter(fields.get, (*CALL_LISTS, *PLAN_LISTS))
        listed = [site for key in lists for site in self.find(fields[key], (*path, key), provider)]
        for key, owner in _LONE_CALLS.items():
            if not listed and (form := form_of(fields.get(key), owner.name)):
                listed = [Site((*path, key), fields[key], form)]
        self.messages.append(Site(path, fields, None, _host(provider), path))
        if listed:  # `content` may repeat them
            content = fields.get("content")
            texts = (text_at(one, "text") for one in content) if isinstance(content, list) else [content]
            self.explanations += (text for text in texts if text and isinstance(text, str))
            yield from listed
            return
        for key in _PARTS:
            part = fields.get(key)
            if key in _CHOICES and isinstance(part, list | tuple):
                yield from self._in_choices(part, (*path, key), provider)
            elif key == "messages" or (key == "output" and isinstance(part, list | tuple)):
                yield from self.find(part or (), (*path, key), provider)
            elif isinstance(part, list | tuple):
                for index, block in enumerate(part):
                    yield from self._in_block(block, (*path, key, index), provider, path)
            elif part:
                yield from self._in_block(part, (*path, key), provider, path)

    def _in_block(self, block: Any, path: Path, provider: str, message: Path) -> Iterator[Site]:
        self._visit(path)
        fields = fields_of(block)
        kind = text_at(fields, "type") or text_at(fields, "part_kind")
        aside = Site(path, block, None, _host(provider), message)
        if isinstance(block, str):
            yield aside
        elif text_at(fields, "text") and kind in _TEXT_TYPES and not fields.get("thought"):
            yield aside._replace(path=(*path, "text"), node=fields["text"])
        elif _speaker(fields):
            yield from self.find(block, path, provider)
        elif self._passes(fields):
            return
        elif kind in _CALL_BLOCKS and (form := form_of(block, provider if kind else "plain")):
            yield Site(path, block, form)
        elif kind in _CALL_BLOCKS and not isinstance(path[-1], int):
            yield from self._in_message(fields, path, provider)
        else:
            self.blocks.append(aside)

    def _in_choices(self, choices: Sequence[Any], path: Path, provider: str) -> Iterator[Site]:
        found = [list(self._in_message(fields_of(one), (*path, index), provider)) for index, one in enumerate(choices)]
        calling = [sites for sites in found if any(site.form for site in sites)]
        if len(calling) > 1:
            self.faults.append(ambiguous("several alternative choices hold calls; pass the one to run"))
        for sites in calling or found[:1]:
            yield from sites

    def _check_stop(self, fields: Fields) -> None:
        for holder in (fields, *(fields_of(fields[key]) for key in _STOP_HOLDERS if key in fields)):
            for key in filter(holder.__contains__, _STOP_KEYS):
                reason = text_at(holder, key).lower()
                if reason in _OUT_OF_ROOM:
                    self.faults.append(truncated(f"the reply was cut off: its stop reason is `{reason}`"))
                elif reason in _MALFORMED:
                    self.faults.append(unreadable(f"the provider could not read the call: `{reason}`"))
                elif reason in _INTERRUPTED:
                    self._interruption = reason
                elif reason in _CALLING:
                    self._promise = reason


def _host(provider: str) -> str:
    return USUAL.name if provider == "plain" else provider


def _speaker(fields: Fields) -> str:
    if "role" in fields and (role := text_at(fields, "role")):
        return role
    kind = text_at(fields, "type") if "type" in fields else ""
    if kind in _ROLE_TYPES or (kind in _NOT_THE_MODEL and "content" in fields):
        return kind
    return _ROLE_KINDS.get(text_at(fields, "kind"), "") if "parts" in fields else ""


def is_message(fields: Fields) -> bool:
    """A workflow's node may be of the type `tool`, so without a `role` only the model's own messages count."""
    return "role" in fields or _speaker(fields) not in ("", *_NOT_THE_MODEL)


def _latest_turn(items: Sequence[Any]) -> int:
    """In a conversation, the calls before the last word of a user or a tool have already run."""
    for index in range(len(items), 0, -1):
        if _speaker(fields_of(items[index - 1])) in _NOT_THE_MODEL:
            return index
    return 0


def _holds_calls(fields: Fields) -> bool:
    plans = (plan for key in PLAN_LISTS if isinstance(plan := fields.get(key), list) and plan)
    return any(key in fields for key in CALL_LISTS) or any(form_of(plan[0]) for plan in plans)


def _is_other_block(fields: Fields) -> bool:
    """Text, reasoning and the like, in a list of content blocks or output items."""
    kind = text_at(fields, "type")
    if kind:
        return kind != "function" and "arguments" not in fields
    return any(key in fields for key in _OTHER_BLOCKS)
