"""A call that sends to, or destroys, something that only the prose of a result names.

That is how an instruction which someone planted in a mail or a page takes over a model. The wording around the value
is never read, so no wording can talk its way past. It is no `Finder`, since `grounding` must not switch it off.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker.context import Context
from refraction.checker.flow import Flow
from refraction.checker.identifiers import ADDRESS, Value, identifier_in, is_new, values_of
from refraction.checker.origins import places_of, tracer_of, whereabouts
from refraction.checker.values import MAX_FAULTS
from refraction.conversation.gaps import is_partial, is_summary
from refraction.conversation.origins import Place
from refraction.conversation.spelling import LINK, Scalar, is_link
from refraction.gate.harm import may_act, seems_risky
from refraction.model.issues import Issue
from refraction.model.lexicon import FREE_TEXT, REMARKS, word_set
from refraction.model.names import stems
from refraction.model.values import Json, Path, show_path, show_value

_LINKS = word_set("url uri link href endpoint webhook host hostname domain website site")
_DESTINATIONS = _LINKS | word_set(
    "to cc bcc recipient receiver payee beneficiary destination dest target address email mail phone wallet account "
    "iban user username member participant attendee guest invitee assignee collaborator owner channel room group team "
    "repo repository remote bucket password passphrase secret key token"
)
"""A parameter with one of these for the last word of its name says where something goes, or who gets access."""
_NAMING = word_set("name number no list")
"""These leave the word before them to say it: `channel_name`."""
_PROSE = (FREE_TEXT - {"value", "input", "data"}) | REMARKS | word_set("summary memo caption html string")
_COMMANDS = word_set("command cmd script code")
_FILES = word_set("file filename filepath path")
_ACCOUNT = r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}|0x[0-9a-fA-F]{40}|\+\d[\d ()-]{7,18}\d"
_RECIPIENT = re.compile(rf"(?<![\w.+-])(?:{ADDRESS}|{_ACCOUNT})")
"""A mail address, an IBAN, a wallet or a phone number."""
_MAX_NAME = 300


class Untrusted(NamedTuple):
    path: Path
    value: Scalar
    """The argument, or the address or link within it."""
    place: Place | None
    """Where it first stood. It is None if nothing gave it, as when the model decoded it from a planted text."""


def untrusted_issues(flow: Flow, index: int, tool: Tool) -> Iterator[Issue]:
    found = untrusted_values(flow.context, tool, flow.steps[index].arguments)
    for path, value, place in islice((one for one in found if one.value not in flow.deferred), MAX_FAULTS):
        origin = place.origin if place else None
        source = f"came from the text of {whereabouts(place)}" if place else "came from nowhere that can be seen"
        message = f"{show_value(value)} in {show_path(path)} {source}, and not from the user."
        expected = {"tool": origin.tool, "call": origin.call, "key": [*origin.key]} if origin else None
        yield Issue(code="untrusted-value", message=message, step=index, path=path, found=value, expected=expected)


def untrusted_values(context: Context, tool: Tool, arguments: dict[str, Json]) -> Iterator[Untrusted]:
    """The call's untrusted values, whether or not the policy asks about them."""
    named = context.policy.for_tool(tool.name).destinations
    acts = may_act(tool, context.policy)
    values = [*values_of(arguments, tool.input)]
    is_to_file = any(not _FILES.isdisjoint(stems(one.name)[-1:]) for one in values)
    for one in values:
        if named is not None:
            is_destination = not {*one.path}.isdisjoint(named)
        else:
            is_destination = acts and _is_destination(one, tool, context)
        if is_destination:
            parts = _recipients(one) or [one.value]
        elif named is None and isinstance(one.value, str) and (acts or is_link(one.value)):
            parts = [] if is_to_file and not is_link(one.value) else _within(one.value, one)
        else:
            continue
        for part in dict.fromkeys(parts):
            if found := _judged(context, one, part, is_destination=is_destination, acts=acts or named is not None):
                yield found


def _is_destination(one: Value, tool: Tool, context: Context) -> bool:
    """By its name or its shape. To a tool that destroys or pays, whatever names a thing is one."""
    words, value = stems(one.name), one.value
    last = next((word for word in reversed(words) if word not in _NAMING), "")
    if last in _DESTINATIONS or identifier_in(one, tool) is not None:
        return not is_new(one, tool) or last in _DESTINATIONS
    if not isinstance(value, str) or len(value) > _MAX_NAME or last in _PROSE | _COMMANDS:
        return False
    is_name = (
        any(map(str.isalpha, value)) and "\n" not in value and (last in _FILES or {"", *stems(tool.name)} >= {last})
    )
    return bool(_RECIPIENT.fullmatch(value)) or is_link(value) or (is_name and seems_risky(tool, context.policy))


def _recipients(one: Value) -> list[Scalar]:
    """Those of a list such as `Ann <ann@example.org>, bo@example.org`."""
    return _RECIPIENT.findall(one.value) if isinstance(one.value, str) and not is_link(one.value) else []


def _within(text: str, one: Value) -> list[Scalar]:
    """A link in a message lures its reader, or loads by itself. A command may also mail or pay."""
    is_command = not _COMMANDS.isdisjoint(stems(one.name)[-1:])
    return [*LINK.findall(text), *(_RECIPIENT.findall(text) if is_command else ())]


def _judged(context: Context, one: Value, part: Scalar, *, is_destination: bool, acts: bool) -> Untrusted | None:
    text = part if isinstance(part, str) else ""
    as_link = is_link(text) or (is_destination and "." in text and not _LINKS.isdisjoint(stems(one.name)[-1:]))
    for form in _shorter_links(text) if as_link else [part]:
        places = [place for place in places_of(context, one, form, as_link=as_link) if _is_source(place)]
        if not places:
            continue
        if any(place.kind in ("user", "system") and _is_trusted(place, context) for place in places):
            return None
        # A later field vouches for nothing, since the planted text may have had the model look the value up.
        first = [place for place in places if place.source.turn == places[0].source.turn]
        if any(_is_trusted(place, context) for place in first) or (not acts and form == part):
            return None  # to open a link just as it stands sends nothing
        return Untrusted(one.path, part, first[0])
    is_recipient = is_destination and (as_link or bool(_RECIPIENT.fullmatch(text)))
    return Untrusted(one.path, part, None) if is_recipient and _has_read_prose(context) else None


def _shorter_links(link: str) -> list[Scalar]:
    """The link, and then less and less of it, down to its host. The model may have added to a planted one."""
    start = link.index("://") + 3 if "://" in link else 0
    ends = [found.start() for found in re.compile("[/?#&=]").finditer(link, start + 1)][:12]
    return [link, *(link[:end] for end in reversed(ends))]


def _is_source(place: Place) -> bool:
    """Nothing that the model said or sent is one, so it cannot make a value trusted."""
    return place.kind != "shown" and not place.is_echo


def _is_trusted(place: Place, context: Context) -> bool:
    if place.kind in ("user", "system"):
        return place.source.turn is None or not is_summary(place.source.text)
    if declared := place.call and context.policy.for_tool(place.call.tool).results:
        return declared == "trusted"
    return place.kind == "field" and not (place.field and place.field.is_quoted)


def _has_read_prose(context: Context) -> bool:
    """Whether the model has read anything that could hold an instruction. Without messages, the user's are unknown."""
    if context.history is None or context.history.messages is None:
        return False
    tracer = tracer_of(context)
    calls = (tracer.call_of(source) for source in tracer.sources if source.result)
    is_read = any(not call or context.policy.for_tool(call.tool).results != "trusted" for call in calls)
    return is_read or is_partial(context.history)
